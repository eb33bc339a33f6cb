name: pda
_target_: muselets.PDA
penalties: null # null is [0, 0.0001, 0.1] on topics, and [0.1, 1, 3] on words
seed: ${seed}
accelerator: ${trainer.accelerator}
