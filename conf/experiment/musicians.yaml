# @package _global_
# The dictionary paper's study of jazz musicians.
defaults:
  - override /words: paper_measure
  - override /classifier: paper_in_full
