name: profile
_target_: muselets.Profile
size: 10000
aging: 0.96
similarity: frequencies # counts or keselj
seed: ${seed}
