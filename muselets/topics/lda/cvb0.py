"""Zero-order collapsed variational Bayes (Asuncion et al. 2009), which is also the start of the other methods.

Each entry of the matrix keeps its shares q of the k topics. With N the expected counts, a sweep sets

    q_dwk ∝ (N_wk - q + eta)(N_dk - q + alpha_k) / (N_k + V eta)
"""

import numpy as np
from scipy import sparse

from .dirichlet import lanes_kernel, topic_sizes
from .grid import grid_size, sweep_grid, word_cuts
from .lanes import LANES, at_least, load, padded, spread, store, table, total
from .workers import Workers


class CpuSweeps:
    def __init__(self, counts: sparse.csr_array, piece_topics: np.ndarray, word_topics: np.ndarray, k: int):
        work = counts.nnz * padded(k)
        self.counts, self.k, self.workers = counts, k, Workers(work)
        self.cuts = word_cuts(counts, grid_size(counts, work))
        self.shares = table(counts.nnz, k)
        self.piece_topics = table(len(piece_topics), k)
        self.word_topics = table(len(word_topics), k)
        self.sizes = table(1, k)
        parts = len(self.cuts) - 1

        def update(group: int, words: int, sizes: np.ndarray) -> None:
            _seed(
                group,
                parts,
                self.cuts[words],
                self.cuts[words + 1],
                counts.indices,
                counts.data,
                piece_topics,
                word_topics,
                self.shares,
                self.piece_topics,
                self.word_topics,
            )

        sweep_grid(self.cuts, self.sizes, update, self.workers)
        self.sizes[0] = topic_sizes(self.piece_topics)

    def sweep(self, alpha: np.ndarray, eta: float) -> None:
        parts, counts = len(self.cuts) - 1, self.counts

        def update(group: int, words: int, sizes: np.ndarray) -> None:
            work = table(6, self.k)
            work[0, : self.k], work[1, : self.k] = alpha, 1
            _sweep(
                group,
                parts,
                self.cuts[words],
                self.cuts[words + 1],
                counts.indices,
                counts.data,
                np.float32(eta),
                work,
                self.shares,
                self.piece_topics,
                self.word_topics,
                sizes,
            )

        sweep_grid(self.cuts, self.sizes, update, self.workers)


@lanes_kernel
def _seed(group, groups, starts, ends, words, counts, left, right, shares, piece_topics, word_topics):
    width = shares.shape[1]
    for piece in range(group, len(starts), groups):
        for i in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, count = words[i], counts[i]
            norm = spread(0)
            for j in range(0, width, LANES):
                norm += load(left, piece, j) * load(right, word, j)
            scale = np.float32(1) / total(norm)
            for j in range(0, width, LANES):
                share = load(left, piece, j) * load(right, word, j) * scale
                store(shares, i, j, share)
                store(word_topics, word, j, load(word_topics, word, j) + share * count)
                store(piece_topics, piece, j, load(piece_topics, piece, j) + share * count)


@lanes_kernel
def _sweep(group, groups, starts, ends, words, counts, eta, work, shares, piece_topics, word_topics, sizes):
    width = shares.shape[1]
    smoothing = eta * len(word_topics)
    for piece in range(group, len(starts), groups):
        for j in range(0, width, LANES):
            store(work, 2, j, load(work, 1, j) / (at_least(load(sizes, 0, j), 0) + smoothing))
            store(work, 4, j, 0)
        for i in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, count = words[i], counts[i]
            token = min(count, np.float32(1))
            norm = spread(0)
            for j in range(0, width, LANES):
                own = load(shares, i, j) * token
                weight = (
                    (at_least(load(word_topics, word, j) - own, 0) + eta)
                    * (at_least(load(piece_topics, piece, j) - own, 0) + load(work, 0, j))
                    * load(work, 2, j)
                )
                store(work, 3, j, weight)
                norm += weight
            scale = np.float32(1) / total(norm)
            for j in range(0, width, LANES):
                share = load(work, 3, j) * scale
                change = (share - load(shares, i, j)) * count
                store(shares, i, j, share)
                store(word_topics, word, j, load(word_topics, word, j) + change)
                store(work, 4, j, load(work, 4, j) + change)
        for j in range(0, width, LANES):
            store(sizes, 0, j, load(sizes, 0, j) + load(work, 4, j))
            store(piece_topics, piece, j, load(piece_topics, piece, j) + load(work, 4, j))
