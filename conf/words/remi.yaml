_target_: muselets.RemiWords
size: 2000 # words to learn; single tokens are words too
max_length: 48 # tokens
transpose: true # to C major or A minor
parts: all # top, or a list such as [1,2] or [Violin]
min_pieces: 1
max_share: 1.0
max_words: null
