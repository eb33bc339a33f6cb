name: ridge
_target_: muselets.Ridge
penalties: [0.03, 0.1, 0.3, 1.0, 3.0]
seed: ${seed}
accelerator: ${trainer.accelerator}
