_target_: muselets.NgramWords
n: 3 # or a list
kind: [melodic, rhythmic, combined]
step: 1.0 # 0.2 tells 3:2 from 2:1
parts: all # top, or a list such as [1,2] or [Violin]
min_pieces: 2
max_share: 1.0
max_words: null
