# The n-gram paper's best words.
defaults:
  - ngram
  - _self_

n: 6
min_pieces: 1
