"""The last steps of every reader: making and numbering bars, tidying names, and assembling the piece.

`assemble` checks the limits, puts time on the grid, merges ties, and sorts.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase

import numpy as np
from numpy.typing import ArrayLike

from muselets.errors import ReadError
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import TICK_TOLERANCE, TICKS_PER_QUARTER, Bars, Notes, Piece, ticks

NO_METER = (0, 0)
ROUNDING = 1e-6  # quarter notes
MOST_WARNINGS = 20
_LARGEST_METER = 10_000

_BLANKS = re.compile(r"[\s\0-\x1f\x7f-\x9f]+")
# What notation programs write when the user gave no title.
_PLACEHOLDERS = frozenset(("", "title", "[title]", "untitled", "untitled score", "music21 fragment"))


def consecutive_bars(
    durations: ArrayLike, numerators: ArrayLike, denominators: ArrayLike, numbers: Sequence[str]
) -> Bars:
    check_limit(len(numbers), MAX_BARS, "bars")
    quarters = np.asarray(durations, np.float64)
    check_limit(quarters.sum(), MAX_QUARTERS, "quarter notes of time")
    lengths = ticks(quarters)
    return Bars(
        onset=(lengths.cumsum() - lengths) / TICKS_PER_QUARTER,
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
    tied_back: ArrayLike | None = None,
    title: str = "",
    tune: str = "",
    warnings: Sequence[str] = (),
) -> Piece:
    """Make a piece from notes in any order.

    `tied_on` marks the notes from which a tie leads on. Where a format also marks the notes at which a tie
    arrives, `tied_back` gives those, and a tie needs both ends.
    """
    check_limit(len(notes), MAX_NOTES, "notes")
    check_limit(len(parts), MAX_PARTS, "parts")
    check_limit((notes.onset + notes.duration).max(initial=0), MAX_QUARTERS, "quarter notes of time")
    if notes.duration.min(initial=0) < 0 or not np.isfinite(notes.pitch).all():
        raise ReadError("a note has an impossible length or pitch")
    starts, lengths = ticks(notes.onset), ticks(notes.duration)
    order = np.lexsort((notes.pitch, notes.part, starts))
    if tied_on is not None and np.count_nonzero(tied_on):
        heads = np.asarray(tied_on, bool) & (lengths > 0)
        tails = ~notes.grace if tied_back is None else ~notes.grace & np.asarray(tied_back, bool)
        ties = _ties(notes, starts, lengths, order[heads[order]], order[tails[order]])
        kept = np.ones(len(notes), bool)
        for head, tail in reversed(ties):
            lengths[head] = starts[tail] + lengths[tail] - starts[head]
            kept[tail] = False
        order = order[kept[order]]
    notes = replace(notes, onset=starts / TICKS_PER_QUARTER, duration=lengths / TICKS_PER_QUARTER)
    return Piece(notes[order], bars, tuple(parts), title, tune, tuple(dict.fromkeys(warnings)))


def _ties(
    notes: Notes, starts: np.ndarray, lengths: np.ndarray, heads: np.ndarray, tails: np.ndarray
) -> list[tuple[int, int]]:
    """Pair each head with a tail of its part and pitch that starts as it ends, its own voice first.

    `heads` and `tails` are rows in order of time, and so are the pairs.
    """
    if not len(tails):
        return []
    # Number the moments at which tails start, so that times which differ by rounding share a key.
    times = starts[tails]
    moments = np.zeros(len(times), np.intp)
    (times[1:] - times[:-1] > TICK_TOLERANCE).cumsum(out=moments[1:])
    ends = starts[heads] + lengths[heads]
    nearest = np.minimum(times.searchsorted(ends - TICK_TOLERANCE), len(tails) - 1)
    arrives = np.abs(times[nearest] - ends) <= TICK_TOLERANCE
    arrives &= times[moments.searchsorted(moments[nearest])] > starts[heads]
    heads, wanted = heads[arrives], moments[nearest[arrives]]
    is_wanted = np.bincount(wanted, minlength=len(tails))[moments] > 0

    def keyed(rows: np.ndarray, when: np.ndarray) -> list[tuple[int, tuple]]:
        columns = (when, notes.part[rows], notes.pitch[rows], notes.voice[rows])
        return list(zip(rows.tolist(), zip(*(c.tolist() for c in columns), strict=True), strict=True))

    head_keys, tail_keys = keyed(heads, wanted), keyed(tails[is_wanted], moments[is_wanted])
    tail_of: dict[int, int] = {}
    for width in (4, 3):  # with the voice, then without
        taken = set(tail_of.values())
        free = defaultdict(list)
        for tail, key in reversed(tail_keys):
            if tail not in taken:
                free[key[:width]].append(tail)
        for head, key in head_keys:
            if head not in tail_of and (candidates := free.get(key[:width])):
                tail_of[head] = candidates.pop()
        if len(tail_of) == len(head_keys):
            break
    return [(head, tail_of[head]) for head, _ in head_keys if head in tail_of]


def steps_in(semitones: int) -> int:
    """The usual interval of this size, in letters: 2 semitones are a major second, 6 an augmented fourth."""
    return (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6)[semitones % 12] + 7 * (semitones // 12)


def full_length(meter: tuple[int, int]) -> float:
    """Of a bar, in quarter notes; 0 with no meter."""
    return 4 * meter[0] / meter[1] if meter[1] else 0.0


def summed_meter(terms: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """2/4 + 3/8 is 7/8. A term with a 0 in it makes no meter."""
    numerator, denominator = 0, 1
    for beats, unit in terms:
        if not beats or not unit:
            return NO_METER
        common = math.lcm(denominator, unit)
        numerator, denominator = numerator * common // denominator + beats * common // unit, common
        if max(numerator, denominator) > _LARGEST_METER:
            return NO_METER
    return (numerator, denominator) if numerator else NO_METER


def numbered_bars(
    lengths: Sequence[float], meters: Sequence[tuple[int, int]], printed: Mapping[int, str]
) -> Bars:
    """Bars that count on from those whose index is in `printed`, such as {0: "12", 1: "13a"}.

    A pickup is bar 0. The second half of a bar that a repeat sign splits keeps the first half's number.
    """
    upbeats = _upbeats(lengths, meters)
    given = {bar: int(text.rstrip(ascii_lowercase)) for bar, text in printed.items()}
    # A number on the first bar line also names the bar before it.
    count = max(given.get(1, 0) - 1 - (not upbeats[0]), 0)
    numbers = []
    for bar, upbeat in enumerate(upbeats):
        if bar in given:
            count = given[bar]
        elif not upbeat and given.get(bar + 1) != count + 1:
            count += 1
        numbers.append(printed.get(bar) or str(count))
    numerators, denominators = zip(*meters, strict=True)
    return consecutive_bars(lengths, numerators, denominators, numbers)


def _upbeats(lengths: Sequence[float], meters: Sequence[tuple[int, int]]) -> list[bool]:
    """Which bars are a short first bar, or complete the short bar before them."""
    full = list(map(full_length, meters))
    upbeats = [len(lengths) > 1 and lengths[0] < full[0] - ROUNDING]
    for bar in range(1, len(lengths)):
        upbeats.append(not upbeats[-1] and abs(lengths[bar - 1] + lengths[bar] - full[bar]) < ROUNDING)
    return upbeats


def one_line(text: str) -> str:
    """Without line breaks, padding or control characters."""
    return text.strip() if text.isprintable() and "  " not in text else _BLANKS.sub(" ", text).strip()


def joined_title(titles: Iterable[str]) -> str:
    """Such as "Work: Movement", without repeats or placeholders."""
    return ": ".join(title for title in dict.fromkeys(titles) if title.lower() not in _PLACEHOLDERS)
