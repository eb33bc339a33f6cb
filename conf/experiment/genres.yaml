# @package _global_
# The dictionary paper's study of genres. Pick a pair with data.classes=[jazz,chinese].
defaults:
  - override /words: paper_pitch_class
  - override /classifier: paper_in_full
