name: forest
_target_: muselets.Forest
trees: 50
tune: false # features per split, by out-of-bag error
seed: ${seed}
