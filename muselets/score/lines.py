"""Melody lines: the highest sounding note of each staff.

Every tolerance is a ratio of the piece's own note lengths, so the lines are the same at any tempo.
The notes may be those of a batch.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from muselets.compiled import kernel
from muselets.score.batch import begins, medians, piece_of, spans, stable_order
from muselets.score.piece import Notes

# A played chord is spread by less than this share of the piece's median note length...
_SPREAD_OF_TYPICAL = 0.24
# ...and of its own notes' lengths, which keeps a quick run from being heard as a chord.
_SPREAD_OF_OWN = 0.45
# A higher note hides a new one only if it sounds through more than half of it; legato overlaps do not.
_MASKING = 0.501


Table = TypeVar("Table", bound=Notes)


class Lines(NamedTuple, Generic[Table]):
    """The notes of all lines, line after line, each in order of time."""

    notes: Table
    line: np.ndarray  # equal for the notes of one line
    length: np.ndarray  # quarter notes to the line's next onset; the last note's own duration
    rows: np.ndarray  # of the notes that the lines were taken from


def staff_lines(notes: Table) -> Lines[Table]:
    """One line per part and staff. Pass `notes.pitched()`."""
    return _top_lines(notes, staff_keys(notes))


def voice_lines(notes: Table) -> Lines[Table]:
    """One line per part and written voice."""
    return _top_lines(notes, _part_keys(notes) | notes.voice)


def top_line(notes: Table) -> Lines[Table]:
    """A single line over all parts."""
    return _top_lines(notes, piece_of(notes))


def chord_numbers(notes: Notes) -> np.ndarray:
    """Number the onsets in order, with the notes of a played chord sharing one number."""
    return _chords(piece_of(notes), notes.onset.copy(), notes.duration.copy(), _spread(notes))


def staff_keys(notes: Notes) -> np.ndarray:
    """Equal for the notes of one staff, and ascending down the score."""
    return _part_keys(notes) | notes.staff


def _part_keys(notes: Notes) -> np.ndarray:
    return (piece_of(notes) << 16 | notes.part) << 16


def _spread(notes: Notes) -> np.ndarray:
    return _SPREAD_OF_TYPICAL * medians(notes.duration, piece_of(notes))


def _top_lines(notes: Table, line: np.ndarray) -> Lines[Table]:
    order = stable_order(line)  # which leaves each piece where it is
    line, onset, duration = line[order], notes.onset[order], notes.duration[order]
    chord = _chords(line, onset, duration, _spread(notes))
    kept = np.flatnonzero(_tops(line, chord, onset, duration, notes.pitch[order]))
    tops, line, length = notes[order[kept]], line[kept], duration[kept]
    length[:-1] = np.where(begins(line)[1:], length[:-1], np.diff(tops.onset))
    if not (length > 0).all():  # only a line's last note can have no length; it takes that of the note before
        (first, size), before = spans(piece_of(tops)), np.roll(length, 1)
        before[first] = length[first + size - 1]
        length = np.where(length > 0, length, np.maximum(before, 1e-3))
    return Lines(tops, line, length, order[kept])


@kernel()
def _chords(line: np.ndarray, onset: np.ndarray, duration: np.ndarray, spread: np.ndarray) -> np.ndarray:
    chord = np.empty(len(onset), np.int64)
    first, number = 0, 0
    for row in range(len(onset)):
        gap = onset[row] - onset[first]
        allowed = min(spread[row], _SPREAD_OF_OWN * min(duration[first], duration[row]))
        if line[row] != line[first] or (gap > allowed and onset[row] > onset[row - 1] + 1e-7):
            first, number = row, number + 1
        chord[row] = number
    return chord


@kernel()
def _tops(
    line: np.ndarray, chord: np.ndarray, onset: np.ndarray, duration: np.ndarray, pitch: np.ndarray
) -> np.ndarray:
    kept = np.zeros(len(onset), np.bool_)
    held, top = -1, 0
    for row in range(len(onset)):
        higher = pitch[row] > pitch[top] or (pitch[row] == pitch[top] and duration[row] > duration[top])
        if chord[row] != chord[top] or higher:
            top = row
        if row + 1 < len(onset) and chord[row + 1] == chord[row]:
            continue
        under = held >= 0 and line[held] == line[top] and pitch[held] > pitch[top]
        if not (under and onset[held] + duration[held] - onset[top] > _MASKING * duration[top] + 1e-7):
            kept[top] = True
            held = top
    return kept
