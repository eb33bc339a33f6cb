"""Steps from one note of a line to the next (Wołkowicz & Kulka, equation 1), and back to notes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate, count
from operator import mul
from typing import Any

import numpy as np

from muselets.score.batch import BatchNotes
from muselets.score.lines import Lines
from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.occurrences import ALL_PARTS, Found

KINDS = ("melodic", "rhythmic", "combined")
_HALF_RANGE = 512


def unigrams(lines: Lines, kind: str, step: float) -> np.ndarray:
    """Symbol i leads from note i to note i + 1, also where that one begins another line.

    Intervals count quarter tones. Ratios are round(log2(ratio of lengths) / step).
    """
    if kind == "combined":
        return paired(unigrams(lines, "melodic", step), unigrams(lines, "rhythmic", step))
    changes = 2 * np.diff(lines.notes.pitch) if kind == "melodic" else np.diff(np.log2(lines.length)) / step
    return np.clip(np.floor(changes + 0.500001), -_HALF_RANGE, _HALF_RANGE - 1).astype(np.int32)


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One symbol from two, each within -512 to 511."""
    return first * 2 * _HALF_RANGE + second


def unpaired(symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.divmod(symbols + _HALF_RANGE, 2 * _HALF_RANGE)
    return first, second - _HALF_RANGE


def ngrams(lines: Lines[BatchNotes], symbols: np.ndarray, n: int) -> Found:
    """Every run of n steps that stays within one line."""
    first = run_starts(lines.line, n + 1)
    return Found.of(symbols, first, n, lines.notes.piece[first], lambda: places_in(lines, first, first + n))


def run_starts(keys: np.ndarray, length: int) -> np.ndarray:
    """The first of every so many successive rows that have one key. Keys ascend."""
    return np.flatnonzero(keys[length - 1 :] == keys[: max(len(keys) - length + 1, 0)])


def places_in(lines: Lines, first: np.ndarray, last: np.ndarray) -> dict[str, Any]:
    notes = lines.notes
    one_staff = (notes.part[first] == notes.part[last]) & (notes.staff[first] == notes.staff[last])
    part, staff = (np.where(one_staff, column[first], ALL_PARTS) for column in (notes.part, notes.staff))
    end = notes.onset[last] + np.minimum(notes.duration[last], lines.length[last])
    return {"part": part, "staff": staff, "bar": notes.bar[first], "start": notes.onset[first], "end": end}


def phrase_of(symbols: np.ndarray, kind: str, step: float) -> Phrase:
    """Notes that give these steps: on white keys where they can be, in plain note values."""
    nothing = np.zeros_like(symbols)
    alone = {"melodic": (symbols, nothing), "rhythmic": (nothing, symbols)}
    intervals, ratios = alone.get(kind) or unpaired(symbols)
    notes = zip(pitches_of_intervals(intervals), _durations(tuple(ratios.tolist()), step), strict=True)
    events = tuple(Event((pitch,), duration) for pitch, duration in notes)
    return Phrase(events, has_pitch=kind != "rhythmic", has_rhythm=kind != "melodic")


def pitches_of_intervals(quarter_tones: np.ndarray) -> list[Pitch]:
    """A melody with these intervals, mid-staff, from the starting note that needs fewest accidentals."""
    contour = list(accumulate((interval / 2 for interval in quarter_tones.tolist()), initial=0.0))
    start = plainest_shift(contour, 69)
    return [_spelled(start + offset) for offset in contour]


def plainest_shift(pitches: Sequence[float], middle: int) -> int:
    """The semitones that move these pitches around `middle`, into the key with fewest accidentals."""
    white = (0, 7, 2, 9, 4, 5, 11)
    shift = min(white, key=lambda start: sum((start + pitch) % 12 not in white for pitch in pitches))
    return shift + 12 * round((middle - shift - (max(pitches) + min(pitches)) / 2) / 12)


_spelled = cache(Pitch.spelled)


@lru_cache(maxsize=2**16)
def _durations(ratios: tuple[int, ...], step: float) -> list[Fraction]:
    lengths = list(accumulate((simplest_ratio(r, step) for r in ratios), mul, initial=Fraction(1)))
    whole = math.lcm(*(length.denominator for length in lengths))
    scale = Fraction(whole, 2 ** (int(max(lengths) * whole).bit_length() - 1))
    return [length * scale for length in lengths]


@cache
def simplest_ratio(symbol: int, step: float) -> Fraction:
    """The fraction with the smallest terms that rounds to this symbol."""
    exact = 2 ** (abs(symbol) * step)
    candidates = (Fraction(round(exact * denominator), denominator) for denominator in count(1))
    ratio = next(c for c in candidates if round(math.log2(c) / step) == abs(symbol))
    return ratio if symbol >= 0 else 1 / ratio
