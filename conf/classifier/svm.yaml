name: svm
_target_: muselets.SVM
cost: 1.0
seed: ${seed}
accelerator: ${trainer.accelerator}
