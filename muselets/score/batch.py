"""Pieces end to end, so that one array operation serves them all.

On a short piece, calling NumPy takes longer than its work, and holds the GIL. Here `piece` always means an
ascending array that gives each row's place in the batch.
"""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from muselets.score.piece import NOTE_COLUMNS, Bars, Notes, Piece

# Enough that calls to NumPy, and passing the GIL between them, take little of the time.
_BATCH_NOTES, _BATCH_PIECES = 40_000, 1_000


@dataclass(frozen=True, slots=True, eq=False)
class BatchNotes(Notes):
    """The notes of piece after piece. Times and bars are each piece's own."""

    piece: np.ndarray


class Batch:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def notes(self) -> BatchNotes:
        tables = [piece.notes for piece in self.pieces]
        return BatchNotes(**_joined(tables, NOTE_COLUMNS), piece=numbers_of(tables))

    @cached_property
    def bars(self) -> Bars:
        """Without their printed numbers."""
        names = "onset", "duration", "numerator", "denominator"
        return Bars(**_joined([piece.bars for piece in self.pieces], names), number=())

    @cached_property
    def piece_of_bar(self) -> np.ndarray:
        return numbers_of([piece.bars for piece in self.pieces])

    @cached_property
    def first_bar(self) -> np.ndarray:
        """Each piece's first row in `bars`."""
        return self.piece_of_bar.searchsorted(np.arange(len(self)))

    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        return self.bars.frames([len(piece.bars) for piece in self.pieces])

    def bar_at(self, quarters: np.ndarray, piece: np.ndarray) -> np.ndarray:
        """Rows of `bars`."""
        after = in_order(self.bars.onset, self.piece_of_bar).searchsorted(in_order(quarters, piece), "right")
        return np.maximum(after - 1, self.first_bar[piece])


def batches(pieces: Iterable[Piece]) -> Iterator[Batch]:
    batch: list[Piece] = []
    notes = 0
    for piece in pieces:
        if notes >= _BATCH_NOTES or len(batch) >= _BATCH_PIECES:
            yield Batch(batch)
            batch, notes = [], 0
        batch.append(piece)
        notes += len(piece.notes) + len(piece.bars)
    yield Batch(batch)


def numbers_of(tables: Sequence[Sized]) -> np.ndarray:
    """For the rows of table after table, the number of each row's table."""
    return np.repeat(np.arange(len(tables)), list(map(len, tables)))


def piece_of(notes: Notes) -> np.ndarray:
    return notes.piece if isinstance(notes, BatchNotes) else np.zeros(len(notes), np.int64)


def begins(keys: np.ndarray) -> np.ndarray:
    """Whether each key differs from the one before."""
    mask = np.ones(len(keys), bool)
    mask[1:] = keys[1:] != keys[:-1]
    return mask


def spans(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the size of each stretch of equal keys."""
    first = np.flatnonzero(begins(keys))
    return first, np.append(first[1:], len(keys))[: len(first)] - first


def first_rows(piece: np.ndarray) -> np.ndarray:
    """For each row, the first of its piece."""
    return np.repeat(*spans(piece))


def in_order(values: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Keys that sort by piece and then by value, as complex numbers do."""
    keys = np.empty(len(values), complex)
    keys.real, keys.imag = piece, values
    return keys


def medians(values: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """For each row, the median of its piece."""
    (first, size), ordered = spans(piece), values.copy()
    for start, stop in zip(first.tolist(), (first + size).tolist(), strict=True):
        ordered[start:stop].sort()
    return np.repeat((ordered[first + (size - 1) // 2] + ordered[first + size // 2]) / 2, size)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of whole numbers. Sorting them with their rows in the low bits is faster."""
    bits = len(keys).bit_length()
    if np.abs(keys).max(initial=0) >> 63 - bits:
        return np.argsort(keys, kind="stable")
    return np.sort(keys << bits | np.arange(len(keys))) & (1 << bits) - 1


def ranks(keys: np.ndarray) -> np.ndarray:
    """Each key's place among the distinct keys."""
    order, found = stable_order(keys), np.empty(len(keys), np.int64)
    found[order] = begins(keys[order]).cumsum() - 1
    return found


def _joined(tables: Sequence[object], names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([getattr(table, name) for table in tables]) for name in names}
