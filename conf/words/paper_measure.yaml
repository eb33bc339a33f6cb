# Measure words as the dictionary paper makes them.
defaults:
  - measure
  - _self_

transpose: false
empty_bars: true
