"""Sweeps of zero-order collapsed variational Bayes (CVB0; Asuncion et al. 2009) on the CPU.

Each entry x_dw of the matrix is shared out over the topics as m_dwk. With N the sums of those shares, and o the
part of m_dwk that belongs to one token, a sweep moves each entry's shares towards

    m_dwk ∝ (N_wk - o + eta)(N_dk - o + alpha_k) / (N_k + V eta)
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .dirichlet import lanes_kernel, topic_sizes
from .grid import grid_size, sweep_grid, word_cuts
from .lanes import LANES, at_least, load, padded, spread, store, table, total
from .workers import Workers

_ALPHA, _IS_TOPIC, _INVERSE_SIZE, _WEIGHT, _CHANGE = range(5)  # rows of the kernel's scratch table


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

    def sweep(self, alpha: np.ndarray, eta: float, move: Move) -> None:
        k, cuts = len(alpha), self.cuts
        numbers = np.array([eta, *move], dtype=np.float32)
        tables = self.shares, self.piece_topics, self.word_topics

        def update(group: int, words: int, sizes: np.ndarray) -> None:
            work = table(5, k)
            work[_ALPHA, :k], work[_IS_TOPIC, :k] = alpha, 1
            cell = group, len(cuts) - 1, cuts[words], cuts[words + 1]
            _sweep(*cell, self.counts.indices, self.counts.data, numbers, work, *tables, sizes)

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
    width = shares.shape[1]
    for piece in range(group, len(starts), groups):
        for j in range(0, width, LANES):
            size = at_least(load(sizes, 0, j), 0) + eta * len(word_topics)
            store(work, _INVERSE_SIZE, j, load(work, _IS_TOPIC, j) / size)
            store(work, _CHANGE, j, 0)
        # The piece's own counts stay fixed over its entries, so that the CPU can overlap them.
        for i in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, count = words[i], counts[i]
            own_part = min(own_tokens / count, np.float32(1))
            norm = spread(0)
            for j in range(0, width, LANES):
                own = load(shares, i, j) * own_part
                in_word = at_least(load(word_topics, word, j) - own, 0) + eta
                in_piece = at_least(load(piece_topics, piece, j) - own, 0) + load(work, _ALPHA, j)
                weight = in_word * (in_piece * load(work, _INVERSE_SIZE, j))
                store(work, _WEIGHT, j, weight)
                norm += weight
            scale = stride * count / total(norm)
            for j in range(0, width, LANES):
                old = load(shares, i, j)
                new = at_least(load(work, _WEIGHT, j) * scale + old * (np.float32(1) - stride), 0)
                store(shares, i, j, new)
                store(word_topics, word, j, load(word_topics, word, j) + (new - old))
                store(work, _CHANGE, j, load(work, _CHANGE, j) + (new - old))
        for j in range(0, width, LANES):
            store(sizes, 0, j, load(sizes, 0, j) + load(work, _CHANGE, j))
            store(piece_topics, piece, j, load(piece_topics, piece, j) + load(work, _CHANGE, j))
