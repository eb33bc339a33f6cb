"""A piece: its notes, bars, tempo and pedal as NumPy columns.

Times are floats in quarter notes that lie on a fine grid, so a triplet has the same value however it was
summed. Compare sums of times as `ticks`.
"""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

UNSPELLED = -1
NATURALS = (0, 2, 4, 5, 7, 9, 11)  # the pitch class of each step
STEP_PITCH_CLASSES = np.array(NATURALS)

NOTE_COLUMNS: dict[str, type] = {
    "onset": np.float64,
    "duration": np.float64,
    "pitch": np.float64,
    "bar": np.int32,
    "part": np.int16,
    "staff": np.int16,
    "voice": np.int16,
    "step": np.int8,
    "grace": np.bool_,
    "unpitched": np.bool_,
    "cue": np.bool_,
    "hidden": np.bool_,
    "velocity": np.int16,
}

TICKS_PER_QUARTER = 2**10 * 3**3 * 5**2 * 7 * 11 * 13
# A tuplet of 17 or 19 falls between ticks: times this close count as equal.
TICK_TOLERANCE = 64


@dataclass(frozen=True, slots=True, eq=False)
class Notes:
    """One row per note, ties merged, sorted by onset, then part, then pitch. Rests have no row."""

    onset: np.ndarray  # quarter notes from the start of the first bar, pickup or not
    duration: np.ndarray  # quarter notes; 0 for a grace note
    pitch: np.ndarray  # sounding MIDI pitch, fractional for microtones
    bar: np.ndarray  # index into `Piece.bars` of the bar in which the note starts
    part: np.ndarray  # index into `Piece.parts`; 0 is the top of the score
    staff: np.ndarray  # within the part, from 0
    voice: np.ndarray  # within the part, from 0
    step: np.ndarray  # letter of the sounding pitch, 0 to 6 for C to B, or UNSPELLED (MIDI)
    grace: np.ndarray
    unpitched: np.ndarray
    cue: np.ndarray
    hidden: np.ndarray
    velocity: np.ndarray  # how hard the key is struck, 1 to 127; 0 where the file does not say

    @classmethod
    def from_columns(cls, **columns: ArrayLike) -> Self:
        """Build the table. A column left out is all 0 or False; `step` is UNSPELLED."""
        size = np.size(columns["onset"])
        if "step" not in columns:
            columns["step"] = np.full(size, UNSPELLED)
        absent: dict[str, np.ndarray] = {
            name: np.zeros(size, dtype) for name, dtype in NOTE_COLUMNS.items() if name not in columns
        }
        return cls(**{name: np.asarray(v, NOTE_COLUMNS[name]) for name, v in columns.items()}, **absent)

    def __len__(self) -> int:
        return len(self.onset)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def alter(self) -> np.ndarray:
        """Semitones from the natural letter: 1 for a sharp, -0.5 for a half flat, NaN where unspelled."""
        alter = (self.pitch - STEP_PITCH_CLASSES[self.step] + 6) % 12 - 6
        return np.where(self.step == UNSPELLED, np.nan, alter)

    @property
    def has_velocity(self) -> bool:
        return bool(self.velocity.any())

    @property
    def overhang(self) -> np.ndarray:
        """A played note that crosses a barline by no more quarter notes than this belongs to one side."""
        half = np.where(self.duration > 0, self.duration / 2, np.inf)
        return np.where(self.step == UNSPELLED, np.minimum(half, 0.1), 1e-6)

    def pitched(self) -> Self:
        """The notes that make words: all but grace and unpitched ones."""
        left_out = self.grace | self.unpitched
        return self[~left_out] if left_out.any() else self


@dataclass(frozen=True, slots=True, eq=False)
class Bars:
    """One row per bar as written, the same for all parts."""

    onset: np.ndarray  # float64 quarter notes
    duration: np.ndarray  # float64; a pickup is shorter than its meter
    numerator: np.ndarray  # int32; 0 where there is no meter
    denominator: np.ndarray  # int32; 0 where there is no meter
    number: tuple[str, ...]  # as printed: "0" for a pickup, "12a"

    def __len__(self) -> int:
        return len(self.onset)

    def index_at(self, quarters: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self.onset, quarters, side="right") - 1, 0)

    def frames(self, sizes: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The downbeat and length of the whole bar that each bar belongs to.

        That is the bar as written, unless it is a pickup, the last bar that makes up for one, or either half
        of a bar split by a repeat sign. Files with wrong meters are common, so neighbours decide too.
        For the bars of a batch, `sizes` says how many each piece has.
        """
        start, length, written = self.onset.copy(), self.duration.copy(), self.duration
        meter = np.where(self.denominator > 0, 4.0 * self.numerator / np.maximum(self.denominator, 1), np.inf)
        size = np.atleast_1d(len(self) if sizes is None else sizes)
        piece, last = np.repeat(np.arange(len(size)), size), size.cumsum() - 1

        pair = written[1:-2] + written[2:-1]
        split = (np.abs(pair - meter[1:-2]) < 1e-6) & (np.abs(pair - written[:-3]) < 1e-6)
        heads = np.flatnonzero(split & (written[3:] > written[2:-1]) & (piece[3:] == piece[:-3])) + 1
        start[heads + 1] = start[heads]
        length[heads] = length[heads + 1] = meter[heads]

        first, last = (last - size + 1)[size > 1], last[size > 1]
        by_meter = (last == first + 1) & (self.denominator[first] != 0)
        whole = np.minimum(meter[first], np.where(by_meter, np.inf, written[first + 1]))
        is_pickup = written[first] < whole - 1e-6
        first, last, whole = first[is_pickup], last[is_pickup], whole[is_pickup]
        start[first], length[first] = start[first] + written[first] - whole, whole
        length[last] = np.where(np.abs(written[first] + written[last] - whole) < 1e-6, whole, length[last])
        return start, length


class Tempo(NamedTuple):
    """One row per change of tempo, the first at 0."""

    onset: np.ndarray  # quarter notes
    beat: np.ndarray  # seconds per quarter note from then on

    def seconds(self, quarters: ArrayLike) -> np.ndarray:
        """The time in seconds of places given in quarter notes, such as `notes.onset`."""
        last = np.maximum(self.onset.searchsorted(quarters, "right") - 1, 0)
        return self._reached()[last] + (quarters - self.onset[last]) * self.beat[last]

    def quarters(self, seconds: ArrayLike) -> np.ndarray:
        reached = self._reached()
        last = np.maximum(reached.searchsorted(seconds, "right") - 1, 0)
        return self.onset[last] + (seconds - reached[last]) / self.beat[last]

    def _reached(self) -> np.ndarray:
        return np.append(0.0, np.cumsum(np.diff(self.onset) * self.beat[:-1]))


class Pedal(NamedTuple):
    """One row per movement of a part's sustain pedal, part after part, each in order of time."""

    onset: np.ndarray  # quarter notes
    depth: np.ndarray  # 0 to 127; from 64 the dampers are raised
    part: np.ndarray

    def presses(self, part: int) -> tuple[np.ndarray, np.ndarray]:
        """When the pedal goes down and comes up, in quarter notes. If it stays down, the last is infinite."""
        rows = self.part == part
        is_down = np.concatenate(([False], self.depth[rows] >= 64, [False]))
        changes = np.append(self.onset[rows], np.inf)[is_down[1:] != is_down[:-1]]
        return changes[::2], changes[1::2]

    def ends(self, notes: Notes) -> np.ndarray:
        """When each note stops sounding, in quarter notes: once both its key and the pedal are up."""
        ends = notes.onset + notes.duration
        last = max(ends.max(initial=0), self.onset.max(initial=0))
        for part in np.unique(self.part).tolist():
            (down, up), rows = self.presses(part), notes.part == part
            ends[rows] = np.maximum(ends[rows], np.append(0.0, up)[down.searchsorted(ends[rows])])
        return np.minimum(ends, last)


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    notes: Notes = field(repr=False)
    bars: Bars = field(repr=False)
    parts: tuple[str, ...]  # names, "" where the file gives none
    title: str = ""
    tune: str = ""  # tells apart the pieces of one file: an ABC tune's X: number
    warnings: tuple[str, ...] = ()  # faults in the file that the reader worked around
    tempo: Tempo | None = field(default=None, repr=False)  # None where the file has no clock
    pedal: Pedal | None = field(default=None, repr=False)  # None where the file has no sustain pedal
    has_bars: bool = True  # False for a performance, whose `bars` are stretches of time, named as "1:05.2"

    def excerpt(self, first: int, last: int) -> Self:
        """The bars from index `first` to `last`, and the notes that start in them. Times stay as they are."""
        notes = self.notes[(self.notes.bar >= first) & (self.notes.bar <= last)]
        bars = Bars(*(getattr(self.bars, column.name)[first : last + 1] for column in fields(Bars)))
        return replace(self, notes=replace(notes, bar=notes.bar - np.int32(first)), bars=bars)

    def part_name(self, part: int) -> str:
        """A part as users know it, numbered from 1. A negative index stands for all parts."""
        return "all" if part < 0 else f"{part + 1} {self.parts[part]}".rstrip()


def ticks(quarters: ArrayLike) -> np.ndarray:
    return np.rint(np.multiply(quarters, TICKS_PER_QUARTER, dtype=np.float64)).astype(np.int64)


def snapped(quarters: ArrayLike) -> np.ndarray:
    return ticks(quarters) / TICKS_PER_QUARTER
