"""Words as runs of integer symbols, and where in a piece they occur.

Every kind of word has this one form, so counting, topics, evidence and notation need no special cases.
A word's *view* tells apart the families of one tokeniser, such as melodic and rhythmic n-grams.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from muselets.compiled import kernel

ALL_PARTS = -1
_VIEW_SHIFT = 56
MAX_VIEWS = 127
Places = Callable[[], dict[str, Any]]  # gives the keywords of `Occurrences.of`


@dataclass(frozen=True, eq=False)
class Runs:
    """Word i is `symbols[first[i] : first[i] + length[i]]`. Runs may overlap."""

    symbols: np.ndarray  # int32
    first: np.ndarray  # int64
    length: np.ndarray  # int32
    view: np.ndarray  # int8

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.symbols, *(getattr(self, column.name)[rows] for column in fields(self)[1:]))

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> Self:
        columns = {c.name: np.concatenate([getattr(part, c.name) for part in parts]) for c in fields(cls)}
        sizes = np.array([len(part.symbols) for part in parts])
        columns["first"] += np.repeat(np.cumsum(sizes) - sizes, [len(part) for part in parts])
        return cls(**columns)

    def runs(self) -> "Runs":
        """The words without whatever a subclass adds."""
        return Runs(self.symbols, self.first, self.length, self.view)

    def word(self, row: int) -> np.ndarray:
        return self.symbols[self.first[row] : self.first[row] + self.length[row]]

    def codes(self) -> np.ndarray:
        """Each word's identity: its view above a 56-bit hash of its symbols. Checkpoints depend on it."""
        return _hash(self.symbols, self.first, self.length, self.view)

    def packed(self) -> "Runs":
        """The same words, holding no symbols but their own."""
        first = np.cumsum(self.length, dtype=np.int64) - self.length
        return Runs(self.symbols[rows_of(self.first, self.length)], first, self.length, self.view)


@dataclass(frozen=True, eq=False)
class Occurrences(Runs):
    """The words of one piece. Each covers the notes of its part and staff from `start` to before `end`."""

    part: np.ndarray  # int16; ALL_PARTS for a word made of several
    staff: np.ndarray  # int16; ALL_PARTS likewise
    bar: np.ndarray  # int32, the bar in which it starts
    start: np.ndarray  # float64 quarter notes
    end: np.ndarray

    @classmethod
    def of(
        cls,
        symbols: np.ndarray,
        first: np.ndarray,
        length: np.ndarray | int,
        *,
        bar: np.ndarray,
        start: np.ndarray,
        end: np.ndarray,
        view: np.ndarray | int = 0,
        part: np.ndarray | int = ALL_PARTS,
        staff: np.ndarray | int = ALL_PARTS,
    ) -> Self:
        size = len(first)
        return cls(
            np.asarray(symbols, np.int32),
            np.asarray(first, np.int64),
            np.full(size, length, np.int32),
            np.full(size, view, np.int8),
            np.full(size, part, np.int16),
            np.full(size, staff, np.int16),
            np.asarray(bar, np.int32),
            start,
            end,
        )


class Found(NamedTuple):
    """Words of a batch of pieces. Counting them does not ask for their places."""

    words: Runs
    piece: np.ndarray  # int64, each word's
    places: Places = dict

    @classmethod
    def of(
        cls,
        symbols: np.ndarray,
        first: np.ndarray,
        length: np.ndarray | int,
        piece: np.ndarray,
        places: Places,
    ) -> Self:
        lengths, views = np.full(len(first), length, np.int32), np.zeros(len(first), np.int8)
        return cls(Runs(np.asarray(symbols, np.int32), first, lengths, views), piece, places)

    @classmethod
    def in_columns(cls, symbols: Sequence[np.ndarray], piece: np.ndarray, places: Places) -> Self:
        """From arrays of symbols whose last axis follows the words."""
        rows = [row for each in symbols for row in (each if each.ndim > 1 else [each])]
        table = np.empty((len(piece), len(rows)), np.int32)
        for column, row in enumerate(rows):
            table[:, column] = row
        return cls.of(table.ravel(), np.arange(0, table.size, len(rows)), len(rows), piece, places)

    def take(self, rows: np.ndarray) -> "Found":
        """Every one of the places must be an array."""
        words, piece, places = self
        return Found(words[rows], piece[rows], lambda: {name: each[rows] for name, each in places().items()})

    def in_view(self, view: int) -> Self:
        self.words.view[:] = view
        return self

    def occurrences(self) -> Occurrences:
        words = self.words
        return Occurrences.of(words.symbols, words.first, words.length, view=words.view, **self.places())


def rows_of(first: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The rows of run after run."""
    shifts = np.repeat(first - (length.cumsum() - length), length)
    return shifts + np.arange(len(shifts))


def shared(column: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The part or staff of the rows from each in `first` to the next, or ALL_PARTS where they differ."""
    is_one = np.minimum.reduceat(column, first) == np.maximum.reduceat(column, first)
    return np.where(is_one, column[first], ALL_PARTS)


@kernel()
def _hash(symbols: np.ndarray, first: np.ndarray, length: np.ndarray, view: np.ndarray) -> np.ndarray:
    codes = np.empty(len(first), np.int64)
    for row in range(len(first)):
        state = np.uint64(0)
        for at in range(first[row], first[row] + length[row]):
            # One round of SplitMix64 per symbol.
            state += np.uint64(np.uint32(symbols[at])) + np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state ^= state >> np.uint64(31)
        codes[row] = np.int64(view[row]) << _VIEW_SHIFT | np.int64(state >> np.uint64(64 - _VIEW_SHIFT))
    return codes
