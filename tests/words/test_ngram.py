from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest

from muselets.score.lines import staff_lines
from muselets.words.ngram import NgramWords
from muselets.words.unigrams import unpaired
from tests.pieces import melody, piece_of, random_piece


def words_of(piece, **options):
    found = NgramWords(**options).occurrences(piece)
    return [found.word(row).tolist() for row in range(len(found))]


def test_unigrams_follow_equation_1():
    piece = melody("C4:1 E4:2 D4:0.5 D4:0.75")
    assert words_of(piece, n=3, kind="melodic") == [[8, -4, 0]]  # quarter tones
    assert words_of(piece, n=3, kind="rhythmic") == [[1, -2, 1]]
    assert words_of(piece, n=3, kind="rhythmic", step=0.2) == [[5, -10, 3]]
    intervals, ratios = unpaired(np.array(words_of(piece, n=3, kind="combined")[0]))
    assert (intervals.tolist(), ratios.tolist()) == ([8, -4, 0], [1, -2, 1])


def test_a_duration_runs_to_the_next_onset():
    assert words_of(melody("C4 r D4:2"), n=1, kind="rhythmic") == [[0]]


def test_ngrams_overlap_and_stay_within_a_staff():
    rows = [(0, 1, 72), (1, 1, 74), (2, 1, 76), (4, 1, 77), (0, 4, 48), (4, 1, 43), (5, 1, 48)]
    piano = piece_of(rows, staff=[0, 0, 0, 0, 1, 1, 1])
    assert words_of(piano, n=2, kind="melodic") == [[4, 4], [4, 2], [-10, 10]]
    found = NgramWords(n=1, kind="melodic").occurrences(piano)
    assert (found.staff.tolist(), found.bar.tolist()) == ([0, 0, 0, 1, 1], [0, 0, 0, 0, 1])
    assert words_of(piano, n=12) == []


def test_a_held_top_note_hides_the_notes_below_it():
    piece = piece_of([(0, 2, 72), (0, 1, 60), (1, 1, 62), (2, 1, 64)])
    assert staff_lines(piece.notes).notes.pitch.tolist() == [72, 64]


@pytest.mark.parametrize("seed", range(10))
def test_words_do_not_change_with_key_or_tempo(seed):
    piece = random_piece(seed, parts=3, lengths=(0.25, 1 / 3, 0.5, 1, 1.5))
    notes, tempo = piece.notes, np.random.default_rng(seed).uniform(0.2, 5)
    rows = np.c_[notes.onset * tempo, notes.duration * tempo, notes.pitch + seed - 4.5]
    assert words_of(piece_of(rows), n=[1, 4], step=0.2) == words_of(
        piece_of(np.c_[notes.onset, notes.duration, notes.pitch]), n=[1, 4], step=0.2
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_performance_gives_the_words_of_its_score(seed):
    tune = random_piece(seed, lengths=(0.5, 1.0)).notes
    rows = np.concatenate([np.c_[tune.onset, tune.duration, tune.pitch - below] for below in (0, 5, 9)])
    rng = np.random.default_rng(seed)
    played = rows.copy()
    played[:, 0] += rng.uniform(0, 0.07, len(rows))  # chords spread by 35 ms at 120 beats a minute
    played[:, 1] *= rng.uniform(0.85, 1.1, len(rows))
    assert words_of(piece_of(played), n=2) == words_of(piece_of(rows), n=2)


@pytest.mark.parametrize("step", [1.0, 0.2])
def test_each_word_turns_into_notes_that_give_it_back(step):
    words = NgramWords(n=4, step=step, min_pieces=1).fit([random_piece(0, lengths=(0.25, 1 / 3, 0.75, 1, 3))])
    for column in range(len(words.vocabulary_)):
        events = words.phrase(column).events
        onsets = accumulate((event.duration for event in events), initial=0)
        piece = piece_of([(at, e.duration, e.pitches[0].midi) for at, e in zip(onsets, events, strict=False)])
        assert words.transform([piece])[0, column] == 1


def test_words_read_as_notes_and_rhythms():
    piece = melody("F#4:3 G#4:1 A#4:4")
    names = NgramWords(n=2, step=0.2, min_pieces=1).fit([piece]).get_feature_names_out()
    assert names.tolist() == ["C5 D5 E5", "3/16 1/16 1/4", "C5(3/16) D5(1/16) E5(1/4)"]


def test_a_piece_without_notes_has_no_words():
    piece = melody("C4")
    assert words_of(replace(piece, notes=piece.notes[:0])) == []
