"""Sweeps of zero-order collapsed variational Bayes (CVB0; Asuncion et al. 2009) on the CPU.

Each entry x_dw of the matrix is shared out over the topics as m_dwk. With N the sums of those shares, and o
the part of m_dwk that belongs to one token, a sweep moves each entry's shares towards

    m_dwk ∝ (N_wk - o + eta)(N_dk - o + alpha_k) / (N_k + V eta)
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .dirichlet import lanes_kernel, topic_sizes
from .grid import grid_size, sweep_grid, word_cuts
from .lanes import LANES, at_least, load, padded, prefetch, scratch_tables, spread, store, table, total
from .workers import Workers

_RUN = LANES  # entries weighed before any is written back, which hides the wait for their sums
# Rows of the kernel's scratch table. The last is the first of _RUN.
_ALPHA, _IS_TOPIC, _INVERSE_SIZE, _FLOOR, _PIECE, _CHANGE, _SCALES, _WEIGHTS = range(8)


class Move(NamedTuple):
    """How a sweep updates an entry. The defaults are plain CVB0."""

    stride: float = 1.0  # how far towards the target; above 1 is over-relaxation
    own_tokens: float = 1.0  # how many of the entry's tokens o stands for


class CpuSweeps:
    """Shares that start at zero, beside the given tables of counts, which sweeps update in place."""

    def __init__(self, counts: sparse.csr_array, piece_topics: np.ndarray, word_topics: np.ndarray) -> None:
        work = counts.nnz * word_topics.shape[1]
        self.counts, self.piece_topics, self.word_topics = counts, piece_topics, word_topics
        self.shares = table(counts.nnz, word_topics.shape[1])
        self.cuts = word_cuts(counts, grid_size(counts, work))
        self.workers = Workers(work)
        self.scratch = scratch_tables(len(self.cuts) - 1, _WEIGHTS + _RUN, word_topics.shape[1])

    def sweep(self, alpha: np.ndarray, eta: float, move: Move) -> None:
        k, cuts = len(alpha), self.cuts
        numbers = np.array([eta, *move], dtype=np.float32)
        tables = self.shares, self.piece_topics, self.word_topics

        self.scratch[:, _ALPHA, :k], self.scratch[:, _IS_TOPIC, :k] = alpha, 1

        def update(group: int, words: int, sizes: np.ndarray) -> None:
            cell = group, len(cuts) - 1, cuts[words], cuts[words + 1]
            _sweep(*cell, self.counts.indices, self.counts.data, numbers, self.scratch[group], *tables, sizes)

        sweep_grid(len(cuts) - 1, table(1, padded(k), topic_sizes(self.piece_topics)), update, self.workers)


@lanes_kernel
def _sweep(
    group: int,
    groups: int,
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    numbers: np.ndarray,
    work: np.ndarray,
    shares: np.ndarray,
    piece_topics: np.ndarray,
    word_topics: np.ndarray,
    sizes: np.ndarray,
) -> None:
    eta, stride, own_tokens = numbers[0], numbers[1], numbers[2]
    width, last_entry = shares.shape[1], np.uint64(len(words) - 1)
    for piece in range(group, len(starts), groups):
        # The piece's own counts stay fixed over its entries, so that no entry waits for the one before.
        for j in range(0, width, LANES):
            size = at_least(load(sizes, 0, j), 0) + eta * len(word_topics)
            inverse_size = load(work, _IS_TOPIC, j) / size
            store(work, _INVERSE_SIZE, j, inverse_size)
            store(work, _FLOOR, j, load(work, _ALPHA, j) * inverse_size)
            store(work, _PIECE, j, (load(piece_topics, piece, j) + load(work, _ALPHA, j)) * inverse_size)
            store(work, _CHANGE, j, 0)
        for first in range(starts[piece], ends[piece], _RUN):
            run = range(min(_RUN, ends[piece] - first))
            for place in run:
                i = np.uint64(first + place)
                word, next_word = words[i], words[min(i + np.uint64(_RUN), last_entry)]
                own_part = min(own_tokens / counts[i], np.float32(1))
                norm = spread(0)
                for j in range(0, width, LANES):
                    prefetch(word_topics, next_word, j)
                    prefetch(shares, i + np.uint64(2 * _RUN), j)
                    own = load(shares, i, j) * own_part
                    in_word = at_least(load(word_topics, word, j) - own, 0) + eta
                    in_piece = load(work, _PIECE, j) - own * load(work, _INVERSE_SIZE, j)
                    weight = in_word * at_least(in_piece, load(work, _FLOOR, j))
                    store(work, _WEIGHTS + place, j, weight)
                    norm += weight
                work[_SCALES, place] = stride * counts[i] / total(norm)
            for place in run:
                i = np.uint64(first + place)
                word, scale = words[i], work[_SCALES, place]
                for j in range(0, width, LANES):
                    old = load(shares, i, j)
                    new = at_least(
                        load(work, _WEIGHTS + place, j) * scale + old * (np.float32(1) - stride), 0
                    )
                    store(shares, i, j, new)
                    store(word_topics, word, j, load(word_topics, word, j) + (new - old))
                    store(work, _CHANGE, j, load(work, _CHANGE, j) + (new - old))
        for j in range(0, width, LANES):
            store(sizes, 0, j, load(sizes, 0, j) + load(work, _CHANGE, j))
            store(piece_topics, piece, j, load(piece_topics, piece, j) + load(work, _CHANGE, j))
