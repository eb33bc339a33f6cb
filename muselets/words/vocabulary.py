"""The vocabulary, and the sparse matrix of pieces by words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from muselets.compiled import kernel
from muselets.words.occurrences import Runs

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct words in order of their codes, an order that no other word or piece affects."""

    words: Runs
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, columns: np.ndarray) -> "Vocabulary":
        return Vocabulary(self.words[columns].packed(), self.codes[columns])

    def columns(self, codes: np.ndarray) -> np.ndarray:
        """The column of each code, or UNKNOWN."""
        return _find(self._slots, self.codes, np.ascontiguousarray(codes))

    @cached_property
    def _slots(self) -> np.ndarray:
        return _hash_table(self.codes)


@kernel()
def _hash_table(codes: np.ndarray) -> np.ndarray:
    """Columns by open addressing. Codes are hashes already, and a binary search takes five times as long."""
    size = 2
    while size < 3 * len(codes):
        size *= 2
    slots = np.full(size, UNKNOWN, np.int32)
    for column, code in enumerate(codes):
        slot = code & size - 1
        while slots[slot] != UNKNOWN:
            slot = slot + 1 & size - 1
        slots[slot] = column
    return slots


@kernel()
def _find(slots: np.ndarray, known: np.ndarray, codes: np.ndarray) -> np.ndarray:
    columns = np.empty(len(codes), np.int64)
    for row, code in enumerate(codes):
        slot = code & len(slots) - 1
        while slots[slot] != UNKNOWN and known[slots[slot]] != code:
            slot = slot + 1 & len(slots) - 1
        columns[row] = slots[slot]
    return columns


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts of every word that occurs. It involves no learning, so all folds can share one."""

    counts: sparse.csr_array  # pieces x words, float32
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return self.counts.shape[0]

    def __getitem__(self, rows: np.ndarray) -> "Tally":
        return Tally(self.counts[rows], self.vocabulary)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.float64)

    def view_totals(self) -> np.ndarray:
        """Pieces x views: how many words each has."""
        views = self.vocabulary.words.view
        return view_sums(self.counts, self.counts.data, views, int(views.max(initial=0)) + 1)

    def frequent(self, min_pieces: int, max_share: float, max_words: int | None) -> Vocabulary:
        """The words in at least `min_pieces` and at most `max_share` of the pieces; the commonest first."""
        pieces = column_sizes(self.counts)
        kept = np.flatnonzero((pieces >= min_pieces) & (pieces <= max_share * len(self) + 1e-9))
        if max_words is not None and len(kept) > max_words:
            totals = self.counts.sum(axis=0, dtype=np.float64)[kept]
            kept = np.sort(kept[np.argsort(-totals, kind="stable")[:max_words]])
        return self.vocabulary[kept]

    def restricted(self, vocabulary: Vocabulary) -> sparse.csr_array:
        """The counts in the columns of another vocabulary."""
        counts, column_of = self.counts, vocabulary.columns(self.vocabulary.codes).astype(np.int32)
        stored = _renumbered(counts.indptr, counts.indices, counts.data, column_of)
        return sparse.csr_array(stored, (len(self), len(vocabulary)))


@kernel()
def _renumbered(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, column_of: np.ndarray) -> tuple:
    """A CSR matrix without its unknown columns. Vocabularies are in order of codes, so rows stay sorted."""
    new_starts, new_columns, new_values = np.zeros_like(starts), np.empty_like(columns), np.empty_like(values)
    kept = 0
    for piece in range(len(starts) - 1):
        for entry in range(starts[piece], starts[piece + 1]):
            new_columns[kept], new_values[kept] = column_of[columns[entry]], values[entry]
            kept += new_columns[kept] != UNKNOWN
        new_starts[piece + 1] = kept
    return new_values[:kept], new_columns[:kept], new_starts


def column_sizes(counts: sparse.csr_array) -> np.ndarray:
    """In how many pieces each word is."""
    return _sums(np.array([0, counts.nnz], counts.indptr.dtype), counts.indices, None, None, counts.shape[1])[
        0
    ]


def view_sums(counts: sparse.csr_array, values: np.ndarray, views: np.ndarray, width: int) -> np.ndarray:
    """Pieces x views: the sums of `values`, of which there is one for each stored count."""
    return _sums(counts.indptr, counts.indices, values, views.astype(np.int32), width)


@kernel(boundscheck=True)
def _sums(starts: np.ndarray, columns: np.ndarray, values: Any, views: Any, width: int) -> np.ndarray:
    """`bincount` would first make several 64-bit copies of the matrix."""
    sums = np.zeros((len(starts) - 1, width))
    for piece in range(len(sums)):
        for entry in range(starts[piece], starts[piece + 1]):
            sums[piece, columns[entry] if views is None else views[columns[entry]]] += (
                1 if values is None else values[entry]
            )
    return sums
