# @package _global_
# Our best recipe for telling who wrote or played a piece; see docs/attribution.md.
defaults:
  - override /words: style
  - override /model: none
  - override /classifier: ridge

classifier:
  penalties: [0.03, 0.1, 0.3] # style words want less shrinkage than n-grams
