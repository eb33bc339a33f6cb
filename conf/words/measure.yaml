_target_: muselets.MeasureWords
slots: 8
spelling: written # sharps or flats
transpose: true # to C major or A minor
empty_bars: false
parts: all # top, or a list such as [1,2] or [Violin]
min_pieces: 1
max_share: 1.0
max_words: null
