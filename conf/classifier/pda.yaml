name: pda
_target_: muselets.PDA
penalties: [0.0, 0.0001, 0.1]
seed: ${seed}
accelerator: ${trainer.accelerator}
