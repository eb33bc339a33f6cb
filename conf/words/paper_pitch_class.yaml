# Pitch-class words as the dictionary paper makes them.
defaults:
  - pitch_class
  - _self_

transpose: false
empty_bars: true
