"""Finding a row of pitches, in any key, on a tape of melody lines.

A near match has a few wrong notes, or else one note more or one fewer. Pitches are quarter tones in a byte,
and differences wrap around, which lets NumPy scan millions of notes in a millisecond.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

KINDS = ("exact", "wrong note", "extra note", "missing note")
_NOTES_PER_WRONG_NOTE = 5
_MAX_WRONG_NOTES = 3
_SHORTEST_FOR_NEAR = 4
_SHORTEST_FOR_GAPS = 5
_OPENING = 3  # notes compared along the whole tape; the rest only where those fit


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
    size, every, scan = len(query), np.arange(len(query)), _Scan(tape)
    allowed = wrong_notes_allowed(size) * near
    starts, wrong = scan.with_wrong_notes(query, allowed)
    for count in range(allowed + 1):
        yield Alignment(KINDS[count > 0], every, every, starts[wrong == count], count)
    if not near or size < _SHORTEST_FOR_GAPS:
        return
    gaps = [("extra note", every, every + (every >= at)) for at in range(1, size)]
    gaps += [("missing note", np.delete(every, at), every[:-1]) for at in range(1, size - 1)]
    for kind, notes, offsets in gaps:
        yield Alignment(kind, notes, offsets, scan.exact(query[notes], offsets), 1)


class _Scan:
    """One query's passes over the tape. Patterns that open alike share the work."""

    def __init__(self, tape: np.ndarray) -> None:
        self._tape = tape
        self._found: dict[bytes, np.ndarray] = {}

    def exact(self, pitches: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The starts after which, in some key, each pitch lies at its offset."""
        tape, intervals = self._tape, pitches - pitches[0]
        if (pattern := intervals.tobytes() + offsets.tobytes()) not in self._found:
            if len(pitches) <= _OPENING:
                starts = np.flatnonzero(_misses(self._everywhere(offsets), pitches, 0) == 0)
            else:
                starts = self.exact(pitches[:-1], offsets[:-1])
                starts = starts[: np.searchsorted(starts, len(tape) - offsets[-1])]
                starts = starts[tape[offsets[-1] :].take(starts) - tape.take(starts) == intervals[-1]]
            self._found[pattern] = starts
        return self._found[pattern]

    def with_wrong_notes(self, query: np.ndarray, allowed: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts with at most `allowed` wrong notes, and how many each has."""
        every = np.arange(len(query))
        # Of `allowed` + 1 stretches, one must be wholly right. Short ones are too common to help.
        stretches = np.array_split(every, allowed + 1)
        if len(stretches[-1]) < _OPENING:
            starts, columns = None, self._everywhere(every)
        else:
            found = np.concatenate([self.exact(query[each], each - each[0]) - each[0] for each in stretches])
            found = np.sort(found[(found >= 0) & (found + len(query) <= len(self._tape))])
            starts = found[np.diff(found, prepend=-1) > 0]
            columns = [self._tape[offset:].take(starts) for offset in every]
        # Likewise one of the first `allowed` + 1 notes is right, and fixes the key.
        fewest = reduce(np.minimum, (_misses(columns, query, anchor) for anchor in range(allowed + 1)))
        kept = np.flatnonzero(fewest <= allowed)
        return kept if starts is None else starts[kept], fewest[kept]

    def _everywhere(self, offsets: np.ndarray) -> list[np.ndarray]:
        places = max(len(self._tape) - int(offsets[-1]), 0)
        return [self._tape[offset:][:places] for offset in offsets]


def _misses(columns: list[np.ndarray], pitches: np.ndarray, anchor: int) -> np.ndarray:
    """For each start, how many notes are wrong in the key that makes the `anchor` note right."""
    misses, expected = np.zeros((2, len(columns[anchor])), np.uint8)
    for note, (column, interval) in enumerate(zip(columns, pitches - pitches[anchor], strict=True)):
        if note != anchor:
            np.add(columns[anchor], interval, out=expected)
            misses += np.not_equal(column, expected, out=expected.view(bool)).view(np.uint8)
    return misses
