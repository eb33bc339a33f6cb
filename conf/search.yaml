defaults:
  - common
  - _self_

query: null # note names or ABC
rhythm: false # true keeps only matches with the query's rhythm
near: 200 # near matches to list after the exact ones
like: null # a score, to rank the corpus by likeness to it
