name: ridge
_target_: muselets.Ridge
penalties: [0.1, 0.3, 1.0, 3.0]
calibrate: true # class offsets, fitted on left-out groups
seed: ${seed}
accelerator: ${trainer.accelerator}
