"""The last step of every reader: check the limits, put time on the grid, merge ties, and sort."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import Bars, Notes, Piece
from muselets.score.time import TICK_TOLERANCE, TICKS_PER_QUARTER, snapped, ticks


def consecutive_bars(
    durations: ArrayLike, numerators: ArrayLike, denominators: ArrayLike, numbers: Sequence[str]
) -> Bars:
    check_limit(len(numbers), MAX_BARS, "bars")
    check_limit(float(np.sum(durations)), MAX_QUARTERS, "quarter notes of time")
    lengths = ticks(durations)
    return Bars(
        onset=(np.cumsum(lengths) - lengths) / TICKS_PER_QUARTER,
        duration=lengths / TICKS_PER_QUARTER,
        numerator=np.asarray(numerators, np.int32),
        denominator=np.asarray(denominators, np.int32),
        number=tuple(numbers),
    )


def assemble(
    notes: Notes,
    bars: Bars,
    parts: Sequence[str],
    *,
    tied_on: ArrayLike | None = None,
    title: str = "",
    tune: str = "",
    warnings: Sequence[str] = (),
) -> Piece:
    """Make a piece from notes in any order. `tied_on` marks the notes from which a tie leads on."""
    check_limit(len(notes), MAX_NOTES, "notes")
    check_limit(len(parts), MAX_PARTS, "parts")
    check_limit(np.max(notes.onset + notes.duration, initial=0), MAX_QUARTERS, "quarter notes of time")
    notes = replace(notes, onset=snapped(notes.onset), duration=snapped(notes.duration))
    order = np.lexsort((notes.pitch, notes.part, notes.onset))
    notes = notes[order]
    if tied_on is not None and np.any(tied_on):
        notes = _merge_ties(notes, np.asarray(tied_on, bool)[order])
    return Piece(notes, bars, tuple(parts), title, tune, tuple(dict.fromkeys(warnings)))


def _merge_ties(notes: Notes, tied_on: np.ndarray) -> Notes:
    """Join each tied note to one of its part and pitch that starts as it ends, its own voice first."""
    starts, lengths = ticks(notes.onset), ticks(notes.duration)
    heads = np.flatnonzero(tied_on & (lengths > 0))
    ends = starts[heads] + lengths[heads]
    firsts = np.searchsorted(starts, ends - TICK_TOLERANCE).tolist()
    lasts = np.searchsorted(starts, ends + TICK_TOLERANCE, side="right").tolist()
    pitch, part, voice = notes.pitch.tolist(), notes.part.tolist(), notes.voice.tolist()
    grace = notes.grace.tolist()

    follower: dict[int, int] = {}
    taken: set[int] = set()
    for same_voice in (True, False):
        for head, first, last in zip(heads.tolist(), firsts, lasts, strict=True):
            if head in follower:
                continue
            for row in range(max(first, head + 1), last):
                matches = pitch[row] == pitch[head] and part[row] == part[head] and not grace[row]
                if matches and row not in taken and (voice[row] == voice[head] or not same_voice):
                    follower[head] = row
                    taken.add(row)
                    break

    for head in sorted(follower, reverse=True):
        lengths[head] += lengths[follower[head]]
    kept = np.ones(len(notes), bool)
    kept[list(taken)] = False
    return replace(notes, duration=lengths / TICKS_PER_QUARTER)[kept]
