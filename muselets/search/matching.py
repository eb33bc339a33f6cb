"""Finding a row of pitches, in any key, on a tape of melody lines.

A near match has a few wrong notes, or else one note more or one fewer. Pitches are quarter tones in a byte,
and differences wrap around, which lets NumPy scan millions of notes in a millisecond.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

KINDS = ("exact", "wrong note", "extra note", "missing note")
_NOTES_PER_WRONG_NOTE = 5
_MAX_WRONG_NOTES = 3
_SHORTEST_FOR_NEAR = 4
_SHORTEST_FOR_GAPS = 5


class Alignment(NamedTuple):
    """Query note `notes[i]` lies `offsets[i]` notes after each of `starts`."""

    kind: str
    notes: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    differences: int


def wrong_notes_allowed(notes: int) -> int:
    return 0 if notes < _SHORTEST_FOR_NEAR else min(max(notes // _NOTES_PER_WRONG_NOTE, 1), _MAX_WRONG_NOTES)


def alignments(tape: np.ndarray, query: np.ndarray, near: bool) -> Iterator[Alignment]:
    """Every place where the query fits. Places that run past the end of a line are the caller's to drop."""
    size, every = len(query), np.arange(len(query))
    allowed = wrong_notes_allowed(size) * near
    starts, wrong = _with_wrong_notes(tape, query, allowed)
    for count in range(allowed + 1):
        yield Alignment(KINDS[count > 0], every, every, starts[wrong == count], count)
    if not near or size < _SHORTEST_FOR_GAPS:
        return
    openings: dict[bytes, np.ndarray] = {}
    gaps = [("extra note", every, every + (every >= at)) for at in range(1, size)]
    gaps += [("missing note", np.delete(every, at), every[:-1]) for at in range(1, size - 1)]
    for kind, notes, offsets in gaps:
        pitches = query[notes]
        opening = pitches[:3].tobytes() + offsets[:3].tobytes()  # most gaps come later, and share it
        if opening not in openings:
            openings[opening] = np.flatnonzero(_misses(tape, pitches[:3], offsets[:3], 0) == 0)
        starts = openings[opening][openings[opening] < len(tape) - offsets[-1]]
        for offset, interval in zip(offsets[3:], (pitches - pitches[0])[3:], strict=True):
            starts = starts[tape[starts + offset] - tape[starts] == interval]
        yield Alignment(kind, notes, offsets, starts, 1)


def _with_wrong_notes(tape: np.ndarray, query: np.ndarray, allowed: int) -> tuple[np.ndarray, np.ndarray]:
    # One of the first `allowed` + 1 notes must be right, and fixes the key.
    fewest = _misses(tape, query, np.arange(len(query)), 0)
    for anchor in range(1, allowed + 1):
        np.minimum(fewest, _misses(tape, query, np.arange(len(query)), anchor), out=fewest)
    starts = np.flatnonzero(fewest <= allowed)
    return starts, fewest[starts]


def _misses(tape: np.ndarray, pitches: np.ndarray, offsets: np.ndarray, anchor: int) -> np.ndarray:
    """For each start, how many notes are wrong in the key that makes the `anchor` note right."""
    places = max(len(tape) - int(offsets[-1]), 0)
    shift = tape[offsets[anchor] :][:places] - pitches[anchor]
    misses, expected = np.zeros(places, np.uint8), np.empty(places, np.uint8)
    for offset, pitch in zip(np.delete(offsets, anchor), np.delete(pitches, anchor), strict=True):
        np.add(shift, pitch, out=expected)
        misses += np.not_equal(tape[offset:][:places], expected, out=expected.view(bool)).view(np.uint8)
    return misses
