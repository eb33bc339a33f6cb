defaults:
  - common
  - _self_
  - words: pitch_class
  - model: lda
  - classifier: paper
  - experiment: null

k: 10
length_cap: 2.0 # while topics are fitted, no piece outweighs this many median pieces; null is no cap

cv:
  folds: 10
  repeats: 3
  grouped: true

grid: null # n-gram sizes against profile sizes; see experiment=profiles
checkpoint_dir: checkpoints
resume: null # the unfinished checkpoint of an interrupted run
