"""The variational E-step on the CPU.

With t_dk = exp psi(alpha_k + n_dk) and b_wk the word weights, one step for a piece is

    z_dw = sum_k t_dk b_wk;    n_dk = t_dk sum_w b_wk x_dw / z_dw

and afterwards the topics' expected counts are N_wk = b_wk sum_d t_dk x_dw / z_dw.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .dirichlet import exp_digamma, lanes_kernel
from .grid import word_cuts
from .lanes import LANES, at_least, load, scratch_tables, spread, store, table, total
from .workers import Workers

_TASKS_PER_THREAD = 4


class Steps(NamedTuple):
    """A piece stops after `most` steps, or once a step moves less than `tolerance` of its tokens."""

    most: int
    tolerance: float


COLD_STEPS = Steps(30, 3e-3)  # for training, from even proportions


class Expectations(NamedTuple):
    piece_weights: np.ndarray  # t
    word_pulls: np.ndarray  # N / b
    log_norms: float  # sum of x ln z


def even_topics(lengths: np.ndarray, k: int) -> np.ndarray:
    return table(len(lengths), k, lengths[:, None] / k)


def settle_pieces(
    counts: sparse.csr_array,
    piece_topics: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray,
    steps: Steps,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray]:
    """Update `piece_topics` (n) in place. Returns the t and z of the last step."""
    piece_weights = table(len(piece_topics), len(alpha))
    norms = np.empty(counts.nnz, dtype=np.float32)
    alphas = table(1, weights.shape[1], 1)
    alphas[0, : len(alpha)] = alpha
    tasks = 1 if workers.threads == 1 else workers.threads * _TASKS_PER_THREAD
    edges = [*np.searchsorted(counts.indptr, np.arange(tasks) * counts.nnz // tasks), len(piece_topics)]

    scratch = scratch_tables(tasks, 1, len(alpha))

    def settle(task: int) -> None:
        first, last = edges[task : task + 2]
        matrix = counts.indptr[first : last + 1], counts.indices, counts.data
        results = piece_topics[first:last], piece_weights[first:last], norms
        _settle(*matrix, weights, alphas, *steps, scratch[task], *results)

    workers.map(settle, range(tasks))
    return piece_weights, norms


class CpuEStep:
    """The E-step over one batch of pieces."""

    def __init__(self, counts: sparse.csr_array, workers: Workers) -> None:
        self.counts = counts
        self.workers = workers
        self.cuts = word_cuts(counts, min(workers.threads, 16))

    def __call__(
        self, piece_topics: np.ndarray, weights: np.ndarray, alpha: np.ndarray, steps: Steps
    ) -> Expectations:
        counts, cuts = self.counts, self.cuts
        piece_weights, norms = settle_pieces(counts, piece_topics, weights, alpha, steps, self.workers)
        pulls = table(len(weights), len(alpha))

        # Each thread takes a range of words, so every sum runs in the order of the pieces.
        def gather(part: int) -> None:
            _add_pulls(cuts[part], cuts[part + 1], counts.indices, counts.data, norms, piece_weights, pulls)

        self.workers.map(gather, range(len(cuts) - 1))
        log_norms = np.log(norms, out=norms)
        log_norms *= counts.data
        return Expectations(piece_weights, pulls, float(log_norms.sum(dtype=np.float64)))


@lanes_kernel
def _before(index: int, end: int) -> np.uint64:
    return np.uint64(min(index, end - 1))


@lanes_kernel
def _settle(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    alphas: np.ndarray,
    most_steps: int,
    tolerance: float,
    pull: np.ndarray,
    piece_topics: np.ndarray,
    piece_weights: np.ndarray,
    norms: np.ndarray,
) -> None:
    width = weights.shape[1]
    for piece in range(len(piece_topics)):
        for _ in range(most_steps):
            for j in range(0, width, LANES):
                store(piece_weights, piece, j, exp_digamma(load(piece_topics, piece, j) + load(alphas, 0, j)))
                store(pull, 0, j, 0)
            # Four entries at a time, so that their sums overlap. The last one pads, with no count.
            end = starts[piece + 1]
            for i in range(starts[piece], end, 4):
                a, b, c, d = np.uint64(i), _before(i + 1, end), _before(i + 2, end), _before(i + 3, end)
                word_a, word_b, word_c, word_d = words[a], words[b], words[c], words[d]
                sum_a = sum_b = sum_c = sum_d = spread(0)
                for j in range(0, width, LANES):
                    t = load(piece_weights, piece, j)
                    sum_a += t * load(weights, word_a, j)
                    sum_b += t * load(weights, word_b, j)
                    sum_c += t * load(weights, word_c, j)
                    sum_d += t * load(weights, word_d, j)
                z_a, z_b, z_c, z_d = total(sum_a), total(sum_b), total(sum_c), total(sum_d)
                norms[a], norms[b], norms[c], norms[d] = z_a, z_b, z_c, z_d
                r_a, r_b = counts[a] / z_a, counts[b] * np.float32(b > a) / z_b
                r_c, r_d = counts[c] * np.float32(c > b) / z_c, counts[d] * np.float32(d > c) / z_d
                for j in range(0, width, LANES):
                    more = r_a * load(weights, word_a, j) + r_b * load(weights, word_b, j)
                    more += r_c * load(weights, word_c, j) + r_d * load(weights, word_d, j)
                    store(pull, 0, j, load(pull, 0, j) + more)
            moved = length = spread(0)
            for j in range(0, width, LANES):
                updated = load(piece_weights, piece, j) * load(pull, 0, j)
                moved += at_least(updated - load(piece_topics, piece, j), 0)
                length += updated
                store(piece_topics, piece, j, updated)
            if total(moved) <= tolerance * total(length):
                break


@lanes_kernel
def _add_pulls(
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    norms: np.ndarray,
    piece_weights: np.ndarray,
    pulls: np.ndarray,
) -> None:
    for piece in range(len(starts)):
        for i in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, ratio = words[i], counts[i] / norms[i]
            for j in range(0, pulls.shape[1], LANES):
                store(pulls, word, j, load(pulls, word, j) + ratio * load(piece_weights, piece, j))
