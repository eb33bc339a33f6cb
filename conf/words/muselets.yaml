_target_: muselets.MuseletWords
size: 2000 # figures to learn; single steps are words too
max_length: 16 # steps
kind: combined # melodic or rhythmic
step: 1.0 # 0.2 tells 3:2 from 2:1
parts: all # top, or a list such as [1,2] or [Violin]
min_pieces: 1
max_share: 1.0
max_words: null
