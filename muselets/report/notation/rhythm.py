"""From times to note values: choosing a grid with its tuplets, and cutting lengths into tied values.

Written times are whole ticks, which are exact like fractions and many times quicker. Heard times are floats,
in quarter notes.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import sub
from typing import NamedTuple

from muselets.score.piece import TICKS_PER_QUARTER

QUARTER = TICKS_PER_QUARTER
SHORTEST = QUARTER // 32
# The length of each single note, plain or dotted, with its MEI attributes.
_PLAIN = {SHORTEST << at: f'dur="{128 >> at or "breve"}"' for at in range(9)}
VALUES = _PLAIN | {plain * 3 // 2: f'{dur} dots="1"' for plain, dur in _PLAIN.items()}
# What it costs to divide a span in so many parts, against 1 for halving it.
_DIVISION_COSTS = {1: 0.0, 3: 2.0, 5: 7.0, 6: 4.5, 7: 10.0}
_COLLISION_COST = 6.0


class Precision(NamedTuple):
    error_cost: float  # per quarter note by which a time is moved
    shortest: int


WRITTEN = Precision(10_000, SHORTEST)
PLAYED = Precision(14, QUARTER // 8)
PLAYED_QUICKLY = Precision(150, SHORTEST)


class Meter(NamedTuple):
    numerator: int = 0  # 0 where there is none
    denominator: int = 0

    @property
    def beat(self) -> int:
        """The span of a beam."""
        compound = self.numerator % 3 == 0 and self.denominator in (8, 16)
        return 12 * QUARTER // self.denominator if compound else QUARTER


class Cell(NamedTuple):
    """A span in equal parts: one part, or a tuplet."""

    start: int
    length: int
    parts: int = 1

    @property
    def end(self) -> int:
        return self.start + self.length

    @property
    def in_time_of(self) -> int:
        return 1 << (self.parts.bit_length() - 1)

    def nearest(self, time: float) -> int:
        step = round((time - self.start / QUARTER) * self.parts / (self.length / QUARTER))
        return self.start + self.length * min(max(step, 0), self.parts) // self.parts


def fit_grid(
    start: int, end: int, downbeat: int, meter: Meter, times: Sequence[float], precision: Precision
) -> list[Cell]:
    """Cells from `start` to `end`: the simplest that hold these rising times closely enough."""
    # Two quarters, for triplet quarters to fit in; a compound beat is three spans.
    span = 2 * QUARTER if meter.beat == QUARTER else meter.beat // 3
    cells, at = [], start
    while at < end:
        length = span
        while length > SHORTEST and ((at - downbeat) % length or at + length > end):
            length //= 2
        cells += _divide(at, length, times, precision)[1]
        at += length
    return cells


def _divide(
    start: int, length: int, every: Sequence[float], precision: Precision
) -> tuple[float, list[Cell]]:
    low, width, shortest = start / QUARTER, length / QUARTER, precision.shortest / QUARTER
    first, stop = bisect_left(every, low - 1e-6), bisect_left(every, low + width - 1e-6)
    times = every[first:stop]
    if times in ([], [low]):
        return 0.0, [Cell(start, length)]
    # A time that moves to the span's end meets the next one, if that is about there.
    end_is_taken = stop < len(every) and every[stop] - low - width < shortest / 2

    def cost(parts: int) -> float:
        steps = [(time - low) * parts / width for time in times]
        places = [*map(round, steps), parts if end_is_taken else -1]
        error = sum(map(abs, map(sub, steps, places))) * width / parts
        collisions = len(places) - len(set(places))
        return _DIVISION_COSTS[parts] + precision.error_cost * error + _COLLISION_COST * collisions

    if (whole := cost(1)) <= 1 or length <= precision.shortest:
        return whole, [Cell(start, length)]
    left, right = (_divide(at, length // 2, every, precision) for at in (start, start + length // 2))
    halved, finest = 1 + left[0] + right[0], shortest * 2 / 3 - 1e-9
    # Across two beats only a plain triplet is easier to read than a tuplet on each.
    choices = [3] if length > QUARTER else [parts for parts in _DIVISION_COSTS if width / parts >= finest][1:]
    least, best = min([(whole, 1), *((cost(n), n) for n in choices if _DIVISION_COSTS[n] < halved)])
    return (least, [Cell(start, length, best)]) if least < halved else (halved, left[1] + right[1])


def longest_values(length: int) -> Iterator[int]:
    """The fewest values that add up to `length`, a multiple of the shortest."""
    while length:
        value = length if length in VALUES else max(plain for plain in _PLAIN if plain <= length)
        yield value
        length -= value


def metrical_values(position: int, length: int, meter: Meter, rest: bool) -> Iterator[int]:
    """Values that add up to `length` from `position` in the bar, cut where they would hide the beat."""
    beat, half = meter.beat, 2 * QUARTER
    while length:
        to_beat = -position % beat
        syncopated = beat == QUARTER == 2 * to_beat and length in (QUARTER, 1.5 * QUARTER) and not rest
        if to_beat and not (syncopated and (meter.numerator != 4 or position % half < QUARTER)):
            part = min(length, to_beat)
        elif beat != QUARTER and length > beat:
            part = beat * min(1 << (length // beat).bit_length() - 1, 4)
        elif rest and length >= QUARTER == beat:
            part = half if length >= half and position % half == 0 else QUARTER
        else:
            part = length if length in VALUES or length < QUARTER else length - length % QUARTER
        yield from longest_values(part)
        position, length = position + part, length - part
