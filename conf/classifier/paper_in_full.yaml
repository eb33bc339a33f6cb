# The five of the dictionary paper, with its slow forest.
defaults:
  - paper
  - _self_

forest:
  trees: 500
  tune: true
