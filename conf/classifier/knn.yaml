name: knn
_target_: muselets.KNN
neighbours: [5, 7, 9]
seed: ${seed}
accelerator: ${trainer.accelerator}
