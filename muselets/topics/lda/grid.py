"""Cutting a matrix into cells that threads can update at once.

Pieces are dealt into P groups, and words are cut into P ranges. Cells on one diagonal share no piece and no
word, so they update the count tables in place without locks, and the result does not depend on the threads.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .workers import Workers

_MOST_PARTS = 16
_WORK_PER_CELL = 150_000  # multiply-adds
_ENTRIES_PER_STRETCH = 24  # a piece's entries in one cell; with fewer, the cost per piece dominates


def word_cuts(counts: sparse.csr_array, parts: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Where each piece's entries cross into each of `parts` equally busy ranges: (parts + 1) x pieces."""
    cuts = np.tile(counts.indptr[:-1].astype(np.int64), (parts + 1, 1))
    if parts > 1 and counts.nnz:
        load = np.bincount(counts.indices, weights, minlength=counts.shape[1])
        ranges = ((load.cumsum() - load / 2) * (parts / load.sum())).astype(np.int32).clip(max=parts - 1)
        ones = np.ones(counts.nnz, dtype=np.int32)
        entries = sparse.csr_array((ones, ranges[counts.indices], counts.indptr), (counts.shape[0], parts))
        cuts[1:] += entries.toarray().T.cumsum(axis=0)
    cuts[-1] = counts.indptr[1:]
    return cuts


def grid_size(counts: sparse.csr_array, work: float) -> int:
    """P: a power of two that depends on the data alone."""
    by_work = (work / _WORK_PER_CELL) ** 0.4  # not the square root: each further diagonal is also a wait
    by_length = max(2, counts.nnz / counts.shape[0] / _ENTRIES_PER_STRETCH)
    most = min(_MOST_PARTS, by_work, by_length)
    return 2 ** int(np.log2(max(most, 1)))


def sweep_grid(
    parts: int, sizes: np.ndarray, update: Callable[[int, int, np.ndarray], None], workers: Workers
) -> None:
    """Call `update(group, word_range, sizes)` for every cell.

    Topic sizes are all that cells share. Each cell changes a copy, and the changes meet after each diagonal.
    """

    def update_copy(cell: tuple[int, int]) -> np.ndarray:
        copy = sizes.copy()
        update(*cell, copy)
        return copy - sizes

    for diagonal in range(parts):
        sizes += sum(
            workers.map(update_copy, [(group, (group + diagonal) % parts) for group in range(parts)])
        )
