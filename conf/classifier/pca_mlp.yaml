name: pca_mlp
_target_: muselets.PCAMLP
hidden: null # null is [1, 3, 5], or larger for many classes
decays: [0.0, 0.0001, 0.1]
seed: ${seed}
accelerator: ${trainer.accelerator}
