from collections import Counter
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pytest
from sklearn.base import clone

from muselets.errors import MuseletsError
from muselets.score.batch import Batch
from muselets.words.merged_words import apply_merges, learn_merges
from muselets.words.muselets import MuseletWords
from muselets.words.remi import RemiWords
from tests.pieces import melody, piece_of, random_piece

KINDS = [MuseletWords, RemiWords]
CORPUS = [random_piece(seed, parts=2, scale=(0, 4, 7), lengths=(0.5, 1.0)) for seed in range(6)]


def plain_merges(lines, alphabet, most, longest):
    """The textbook algorithm, which recounts everything after each merge."""
    merges, length = [], [1] * alphabet
    while len(merges) < most:
        pairs = Counter(p for line in lines for p in pairwise(line) if length[p[0]] + length[p[1]] <= longest)
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if best is None or pairs[best] < 2:
            break
        for line in lines:
            at = 0
            while at < len(line):
                if tuple(line[at : at + 2]) == best:
                    line[at : at + 2] = [len(length)]
                at += 1
        merges.append(list(best))
        length.append(length[best[0]] + length[best[1]])
    return merges, [length[token] for line in lines for token in line]


def spelled(words, piece):
    found = words.occurrences(piece)
    return [words.spell(0, found.word(row)) for row in range(len(found))]


@pytest.mark.parametrize("seed", range(30))
def test_merging_equals_the_textbook_algorithm(seed):
    rng = np.random.default_rng(seed)
    alphabet, most, longest = rng.integers(1, [5, 40, 12]).tolist()
    lines = [rng.integers(0, alphabet, rng.integers(1, 60)).tolist() for _ in range(5)]
    tokens, opens = np.concatenate(lines), np.concatenate([np.arange(len(line)) == 0 for line in lines])
    merges, begins = learn_merges(tokens, opens, alphabet, most, longest)
    lengths = np.diff(np.flatnonzero(begins), append=len(tokens))
    assert (merges.tolist(), lengths.tolist()) == plain_merges(lines, alphabet, most, longest)
    assert apply_merges(tokens, opens, alphabet, merges).tolist() == begins.tolist()


def test_a_repeated_figure_becomes_a_muselet_and_an_unseen_step_a_word_of_its_own():
    words = MuseletWords(kind="melodic").fit([melody("C4 D4 E4 G4"), melody("F4 G4 A4 C5")])
    piece = melody("D4 E4 F#4 A4 D#4 F4 G4 A#4")
    found = words.occurrences(piece)
    assert spelled(words, piece) == ["C4 D4 E4 G4", "F5 B4", "C4 D4 E4 G4"]
    assert (found.bar.tolist(), found.start.tolist(), found.end.tolist()) == ([0, 0, 1], [0, 3, 4], [4, 5, 8])
    assert words.transform([piece]).toarray().tolist() == [[2]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_dictionary_is_repeatable_in_any_order_and_has_the_size_asked_for(kind):
    words = kind(size=25).fit(CORPUS)
    assert len(words.merges_) == 25
    assert clone(words).fit(CORPUS[::-1]).merges_.tolist() == words.merges_.tolist()
    assert kind(size=0).fit(CORPUS).vocabulary_.words.length.max() == 1
    assert kind(max_length=3).fit(CORPUS).vocabulary_.words.length.max() == 3


@pytest.mark.parametrize("kind", KINDS)
def test_prepared_rows_learn_from_those_pieces_alone(kind):
    prepared, words = kind().prepare(CORPUS), kind(size=40)
    counts = words.fit_transform(prepared[np.array([4, 1, 2])])
    alone = kind(size=40).fit([CORPUS[4], CORPUS[1], CORPUS[2]])
    assert words.merges_.tolist() == alone.merges_.tolist()
    assert (words.transform(prepared)[[4, 1, 2]] != counts).nnz == 0
    columns = words.vocabulary_.columns(words.occurrences(CORPUS[1]).codes())
    assert np.bincount(columns, minlength=counts.shape[1]).tolist() == counts.toarray()[1].tolist()


@pytest.mark.parametrize(("kind", "tempo"), [(MuseletWords, 1.7), (RemiWords, 1)])
@pytest.mark.parametrize("shift", [-13, -5, 1, 6, 12])
def test_words_do_not_change_with_key_nor_muselets_with_tempo(kind, tempo, shift):
    words, notes = kind(size=40).fit(CORPUS), CORPUS[0].notes
    moved = piece_of(np.c_[notes.onset * tempo, notes.duration * tempo, notes.pitch + shift], part=notes.part)
    assert spelled(words, moved) == spelled(words, CORPUS[0])


def test_each_muselet_turns_into_notes_that_give_it_back():
    words = MuseletWords(size=60).fit(CORPUS)
    for column in range(len(words.vocabulary_)):
        events = words.phrase(column).events
        onsets = accumulate((event.duration for event in events), initial=0)
        piece = piece_of([(at, e.duration, e.pitches[0].midi) for at, e in zip(onsets, events, strict=False)])
        assert words.transform([piece])[0, column] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_piece_without_notes_has_no_words(kind):
    silent = replace(CORPUS[0], notes=CORPUS[0].notes[:0])
    words = kind().fit([silent, *CORPUS, silent])
    assert (len(words.occurrences(silent)), words.transform([silent]).nnz) == (0, 0)
    with pytest.raises(MuseletsError, match="no words"):
        kind().fit([silent])


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_size_is_refused(kind):
    with pytest.raises(MuseletsError, match=r"words\.size"):
        kind(size=-1).fit(CORPUS)


def test_remi_tokens_are_those_of_miditok_on_the_same_midi():
    import miditok
    import symusic

    rng = np.random.default_rng(0)  # chords, and every length up to beyond the longest token
    piece = piece_of(np.c_[rng.integers(0, 300, 110) / 8, np.arange(1, 111) / 8, rng.integers(30, 100, 110)])
    score, track = symusic.Score(480), symusic.Track()
    for onset, duration, pitch in zip(
        piece.notes.onset, piece.notes.duration, piece.notes.pitch, strict=True
    ):
        track.notes.append(symusic.Note(int(480 * onset), int(480 * duration), int(pitch), 90))
    score.tracks.append(track)
    config = miditok.TokenizerConfig(use_velocities=False, use_time_signatures=False)
    tokens = miditok.REMI(config).encode(score)[0].tokens
    tokens = [token for token, after in pairwise([*tokens, ""]) if not token == after == "Bar_None"]

    def symbol(token):
        kind, value = token.split("_")
        if kind == "Duration":
            beats, part, whole = map(int, value.split("."))
            return 3072 + 8 * (beats + part / whole)
        return 0 if kind == "Bar" else {"Position": 1024, "Pitch": 2048}[kind] + int(value)

    assert RemiWords(transpose=False).units(Batch([piece]))[0].words.symbols.tolist() == list(
        map(symbol, tokens)
    )


def test_remi_words_follow_written_bars_and_read_as_notes():
    piece = melody("G4 C5:1.5 D5:0.5 E5", meter=(3, 4), pickup=1)
    words = RemiWords(transpose=False).fit([piece, piece])
    assert spelled(words, piece) == [
        "| beat 3: G4(1/4)",
        "| beat 1: C5(3/8) beat 2.5: D5(1/8) beat 3: E5(1/4)",
    ]
    found = words.occurrences(piece)
    assert (found.bar.tolist(), found.start.tolist(), found.end.tolist()) == ([0, 1], [0, 1], [1, 4])
    assert str(words.decode(0, found.word(1))) == "C5(3/8) D5(1/8) E5(1/4)"


def test_every_fragment_of_remi_tokens_decodes_to_the_notes_that_it_names():
    words = RemiWords(transpose=False)
    piece = piece_of([(0, 1, 60), (0, 2, 64), (1, 0.5, 67), (3, 1, 72)])
    symbols = words.units(Batch([piece]))[0].words.symbols
    for first in range(len(symbols)):
        for stop in range(first + 1, len(symbols) + 1):
            phrase, word = words.decode(0, symbols[first:stop]), symbols[first:stop]
            named = [pitch.midi for event in phrase.events for pitch in event.pitches if phrase.has_pitch]
            assert named == [symbol - 2048 for symbol in word if symbol // 1024 == 2]
            assert all(event.duration > 0 for event in phrase.events) and str(phrase)
