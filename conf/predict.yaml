defaults:
  - common
  - _self_

checkpoint: null
classifier: null # null is the checkpoint's best
passages: 3 # to show for the winner and for the runner-up; 0 skips the evidence
