# Settings that every command takes.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

data:
  path: null # a score or a folder; null is the demo corpus
  labels: null # a label table kept elsewhere
  classes: null # keep only these labels, as in [Bach,Haydn]
  test_path: null # train: a second corpus to score

trainer:
  accelerator: auto # cpu or gpu
  devices: 1
  num_nodes: 1

seed: 0
report: true
output_dir: null # null is a new dated folder under outputs/
cache_dir: null # null is the user's cache folder

# The commands write their own files, so Hydra leaves none but a sweep's multirun.yaml.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
  job:
    chdir: false
