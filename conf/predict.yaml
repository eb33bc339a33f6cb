defaults:
  - common
  - _self_
  - classifier: null # null is the checkpoint's best; only the name is used

checkpoint: null
passages: 3 # to show for the winner and for the runner-up; 0 skips the evidence
