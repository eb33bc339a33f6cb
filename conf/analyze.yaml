defaults:
  - common
  - _self_
  - words: pitch_class

export: true # each piece's words bar by bar, and the matrix of counts
