import numpy as np
import pytest

from muselets import ReadError
from muselets.score import Notes
from muselets.score.assemble import assemble, consecutive_bars
from muselets.score.limits import MAX_BARS

BAR = consecutive_bars([4], [4], [4], ["1"])


def assembled(rows, tied_on=None, tied_back=None, **columns):
    onset, duration, pitch = np.array(rows, float).T
    notes = Notes.from_columns(onset=onset, duration=duration, pitch=pitch, **columns)
    return assemble(notes, BAR, ["", ""], tied_on=tied_on, tied_back=tied_back).notes


def test_notes_are_sorted_by_onset_then_part_then_pitch():
    notes = assembled([(1, 1, 50), (0, 1, 40), (0, 1, 72), (0, 1, 60)], part=[0, 1, 0, 0])
    assert notes.pitch.tolist() == [60, 72, 40, 50]


def test_sums_of_triplets_land_on_the_grid():
    assert assembled([(sum([1 / 3] * 6), 0.1 + 0.2, 60)]).onset.tolist() == [2]
    assert consecutive_bars([1 / 3] * 7, [1] * 7, [12] * 7, "1234567").onset[-1] == 2


def test_a_chain_of_ties_given_in_any_order_is_one_note():
    assert assembled([(3, 1, 60), (0, 1, 60), (1, 2, 60)], [False, True, True]).duration.tolist() == [4]


@pytest.mark.parametrize(
    ("second", "options"),
    [
        ((2, 1, 60), {}),
        ((1, 1, 61), {}),
        ((1, 1, 60), {"part": [0, 1]}),
        ((1, 0, 60), {"grace": [False, True]}),
        ((1, 1, 60), {"tied_back": [False, False]}),
    ],
)
def test_a_tie_to_nothing_is_dropped(second, options):
    assert assembled([(0, 1, 60), second], [True, False], **options).duration.tolist() == [1, second[1]]


def test_a_tie_prefers_its_own_voice_but_may_cross():
    notes = assembled([(0, 1, 60), (0, 1, 60), (1, 2, 60), (1, 3, 60)], [1, 1, 0, 0], voice=[2, 1, 1, 0])
    assert dict(zip(notes.voice.tolist(), notes.duration.tolist(), strict=True)) == {1: 3, 2: 4}


def test_ties_hold_across_tuplets_that_fall_between_ticks():
    rows = [(n / 17, 1 / 17, 60) for n in range(17)]
    assert assembled(rows, [True] * 17).duration.tolist() == [1]


def test_a_note_too_short_to_tell_from_rounding_is_not_tied_to_itself():
    assert len(assembled([(0, 1e-8, 60)], [True])) == 1


def test_a_huge_tied_unison_is_merged():
    size = 30_000
    notes = assembled([(0, 1, 60)] * size + [(1, 1, 60)] * size, [True] * size + [False] * size)
    assert notes.duration.tolist() == [2] * size


@pytest.mark.parametrize("row", [(0, 1e12, 60), (np.nan, 1, 60), (0, -1, 60), (0, 1, np.inf)])
def test_impossible_notes_are_refused(row):
    with pytest.raises(ReadError):
        assembled([row])


def test_too_many_bars_are_refused():
    with pytest.raises(ReadError, match="100,000 bars"):
        consecutive_bars(*[np.ones(MAX_BARS + 1)] * 3, ["1"] * (MAX_BARS + 1))
