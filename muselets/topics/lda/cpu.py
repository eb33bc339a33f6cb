"""LDA's kernels on the CPU. The numbered equations are those of `variational`."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse, special

from muselets.cores import KernelPool
from muselets.matrices import piece_lengths

from .collapsed import CpuCvb0, word_cuts
from .lanes import (
    LANES,
    at_least,
    binary_parts,
    broadcast,
    lanes_kernel,
    load,
    padded,
    scratch_tables,
    store,
    table,
    total,
)
from .variational import Array, Expectations, Steps, Sums

_TASKS_PER_THREAD = 4
_ROWS_PER_SUM = 128  # float32 sums stay this short; float64 adds them up
_ROWS_PER_TASK = 32 * _ROWS_PER_SUM
_MOST_ROWS = 2000  # of a count table that Minka's fixed point looks at


class Cpu:
    """The threads for a job of `work` multiply-adds. Only CVB0 takes a stack of more than one fit."""

    name, xp, special = "cpu", np, special
    batch_entries = 2**22  # bounds the temporary arrays, and the length of float32 sums
    stack_bytes = 2**22  # of CVB0's shares, which should stay in the cache
    cheap_sweep = 1e6  # multiply-adds

    def __init__(self, work: float = 0) -> None:
        self.pool = KernelPool(work)

    def put(self, array: Array) -> Array:
        return array

    get = put

    def zeros(self, fits: int, rows: int, k: int) -> np.ndarray:
        return table(fits * rows, k).reshape(fits, rows, padded(k))

    def batch(self, counts: sparse.csr_array, fits: int) -> "CpuBatch":
        return CpuBatch(counts, self.pool)

    def cvb0(self, matrices: Sequence[sparse.csr_array]) -> CpuCvb0:
        return CpuCvb0(matrices)

    def some_rows(self, tables: np.ndarray) -> np.ndarray:
        return tables if tables.shape[1] <= _MOST_ROWS else tables.take(_sample(tables.shape[1]), axis=1)

    def root_products(self, tables: np.ndarray) -> Array:
        """r.T @ r for each table's square roots r."""
        products = self.zeros(len(tables), tables.shape[2], tables.shape[2])
        for roots, own in zip(np.sqrt(np.maximum(tables, 0)), products, strict=True):
            _add_products(roots, own)
        return products

    def exp_digamma(self, counts: np.ndarray, eta: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """exp psi(counts + eta) times the first row of `limits`, but at least the second."""
        weights = self.zeros(*counts.shape)

        def fill(start: int) -> None:
            rows = 0, slice(start, start + _ROWS_PER_TASK)
            _exp_log_topics(counts[rows], np.float32(eta.item()), limits[0], weights[rows])

        self.pool.map(fill, range(0, counts.shape[1], _ROWS_PER_TASK))
        return weights

    def column_sums(self, counts: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> Sums:
        (_, size, width), priors = counts.shape, _among_ones(prior)
        parts = table(3 * -(-size // _ROWS_PER_SUM), width)

        def add_up(start: int) -> None:
            rows = 0, slice(start, start + _ROWS_PER_TASK)
            _column_sums(counts[rows], priors, weights[rows], parts[3 * start // _ROWS_PER_SUM :])

        self.pool.map(add_up, range(0, size, _ROWS_PER_TASK))
        return Sums(*parts.reshape(-1, 3, 1, width).sum(axis=0, dtype=np.float64)[..., : prior.shape[1]])


class CpuBatch:
    def __init__(self, counts: sparse.csr_array, pool: KernelPool) -> None:
        self.counts, self.pool, self.lengths = counts, pool, piece_lengths(counts)[None]

    @cached_property
    def cuts(self) -> np.ndarray:
        return word_cuts(self.counts, min(self.pool.threads, 16))

    def settle(
        self, piece_topics: np.ndarray, exp_log_beta: np.ndarray, alpha: np.ndarray, steps: Steps
    ) -> tuple[np.ndarray, np.ndarray]:
        """Iterate equation (1) on `piece_topics` (n), in place. Returns the t and z of the last step."""
        counts, (_, pieces, width), alphas = self.counts, piece_topics.shape, _among_ones(alpha)
        exp_log_theta, norms = table(pieces, width), np.empty(counts.nnz, dtype=np.float32)
        tasks = 1 if self.pool.threads == 1 else self.pool.threads * _TASKS_PER_THREAD
        edges = [*np.searchsorted(counts.indptr, np.arange(tasks) * counts.nnz // tasks), pieces]
        scratch = scratch_tables(tasks, 1, width)

        def update(task: int) -> None:
            first, last = edges[task : task + 2]
            matrix = counts.indptr[first : last + 1], counts.indices, counts.data
            results = piece_topics[0, first:last], exp_log_theta[first:last], norms
            _update_pieces(*matrix, exp_log_beta[0], alphas, *steps, scratch[task], *results)

        self.pool.map(update, range(tasks))
        return exp_log_theta, norms

    def expect(
        self, piece_topics: np.ndarray, exp_log_beta: np.ndarray, alpha: np.ndarray, steps: Steps
    ) -> Expectations:
        """`settle`, and then the sum in equation (2)."""
        counts, cuts, suff_stats = self.counts, self.cuts, table(*exp_log_beta.shape[1:])
        theta, norms = self.settle(piece_topics, exp_log_beta, alpha, steps)

        # Each thread takes a range of words, so every sum runs in the order of the pieces.
        def gather(part: int) -> None:
            _add_suff_stats(cuts[part], cuts[part + 1], counts.indices, counts.data, norms, theta, suff_stats)

        self.pool.map(gather, range(len(cuts) - 1))
        log_norms = np.log(norms, out=norms)
        log_norms *= counts.data
        return Expectations(theta[None], suff_stats[None], log_norms.sum(dtype=np.float64))


def _among_ones(prior: np.ndarray) -> np.ndarray:
    """A table whose padding is harmless to the special functions."""
    priors = table(1, padded(prior.shape[1]), 1)
    priors[:, : prior.shape[1]] = prior
    return priors


@lru_cache
def _sample(rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)


@lanes_kernel
def _add_products(roots: np.ndarray, products: np.ndarray) -> None:
    """roots.T @ roots. BLAS would round differently on each number of threads, and leave them spinning."""
    for word in range(len(roots)):
        for topic in range(len(products)):
            root = roots[word, topic]
            if root > 0:
                for j in range(0, roots.shape[1], LANES):
                    store(products, topic, j, load(products, topic, j) + root * load(roots, word, j))


# SciPy's digamma and log-gamma take 20 ns a number, which on a topic-word table is longer than the E-step.
# These shift the argument up by four and use the asymptotic series, and are good to float32.
@lanes_kernel
def _digamma_parts(x: Any) -> tuple[Any, Any]:
    """r and s such that psi(x) = ln r - s."""
    y = x + 3.5
    inverse = 1 / y
    square = inverse * inverse
    r = y + inverse * (1 / 24 + square * (-37 / 5760 + square * (10313 / 2903040)))
    return r, (2 * x + 1) / (x * (x + 1)) + (2 * x + 5) / ((x + 2) * (x + 3))


@lanes_kernel
def exp_digamma(x: Any) -> Any:
    """exp(psi(x)), but never below about 1e-10."""
    r, s = _digamma_parts(x)
    u = at_least(s * (-1 / 32), -24 / 32)
    power = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120 + u * (1 / 720 + u / 5040))))))
    for _ in range(5):
        power = power * power
    return r * power


@lanes_kernel
def _log(x: Any) -> Any:
    mantissa, exponent = binary_parts(x)
    z = (mantissa - 2**0.5) / (mantissa + 2**0.5)
    square = z * z
    return z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))) + (exponent + 0.5) * np.log(2)


@lanes_kernel
def _log_gamma(x: Any) -> Any:
    """lnG(x), up to a constant."""
    y = x + 4
    inverse = 1 / y
    series = inverse * (1 / 12 + inverse * inverse * (-1 / 360 + inverse * inverse * (1 / 1260)))
    shift = (x * inverse) * ((x + 1) * inverse) * ((x + 2) * inverse) * ((x + 3) * inverse)
    return (x - 0.5) * _log(y) - x + series - _log(shift)


@lanes_kernel
def _exp_log_topics(counts: np.ndarray, eta: float, scales: np.ndarray, weights: np.ndarray) -> None:
    for row in range(len(counts)):
        for j in range(0, counts.shape[1], LANES):
            weight = exp_digamma(load(counts, row, j) + eta) * load(scales, 0, j)
            store(weights, row, j, at_least(weight, load(scales, 1, j)))


@lanes_kernel
def _column_sums(counts: np.ndarray, priors: np.ndarray, weights: np.ndarray, parts: np.ndarray) -> None:
    for start in range(0, len(counts), _ROWS_PER_SUM):
        for j in range(0, counts.shape[1], LANES):
            prior = load(priors, 0, j)
            empty = _log_gamma(prior)
            size = digamma = bound = broadcast(0)
            for row in range(start, min(start + _ROWS_PER_SUM, len(counts))):
                n = load(counts, row, j)
                r, s = _digamma_parts(prior + n)
                size += n
                digamma += _log(r) - s
                bound += _log_gamma(prior + n) - empty - n * _log(load(weights, row, j))
            part = 3 * start // _ROWS_PER_SUM
            store(parts, part, j, size)
            store(parts, part + 1, j, digamma)
            store(parts, part + 2, j, bound)


@lanes_kernel
def _before(index: int, end: int) -> np.uint64:
    return np.uint64(min(index, end - 1))


@lanes_kernel
def _update_pieces(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    beta: np.ndarray,
    alphas: np.ndarray,
    most_steps: int,
    tolerance: float,
    sums: np.ndarray,
    piece_topics: np.ndarray,
    theta: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Equation (1), with t as `theta` and b as `beta`."""
    width = beta.shape[1]
    for piece in range(len(piece_topics)):
        for _ in range(most_steps):
            for j in range(0, width, LANES):
                store(theta, piece, j, exp_digamma(load(piece_topics, piece, j) + load(alphas, 0, j)))
                store(sums, 0, j, 0)
            # Four entries at a time, so that their sums overlap. The last pads, with count 0.
            end = starts[piece + 1]
            for i in range(starts[piece], end, 4):
                a, b, c, d = np.uint64(i), _before(i + 1, end), _before(i + 2, end), _before(i + 3, end)
                word_a, word_b, word_c, word_d = words[a], words[b], words[c], words[d]
                sum_a = sum_b = sum_c = sum_d = broadcast(0)
                for j in range(0, width, LANES):
                    t = load(theta, piece, j)
                    sum_a += t * load(beta, word_a, j)
                    sum_b += t * load(beta, word_b, j)
                    sum_c += t * load(beta, word_c, j)
                    sum_d += t * load(beta, word_d, j)
                z_a, z_b, z_c, z_d = total(sum_a), total(sum_b), total(sum_c), total(sum_d)
                norms[a], norms[b], norms[c], norms[d] = z_a, z_b, z_c, z_d
                r_a, r_b = counts[a] / z_a, counts[b] * np.float32(b > a) / z_b
                r_c, r_d = counts[c] * np.float32(c > b) / z_c, counts[d] * np.float32(d > c) / z_d
                for j in range(0, width, LANES):
                    more = r_a * load(beta, word_a, j) + r_b * load(beta, word_b, j)
                    more += r_c * load(beta, word_c, j) + r_d * load(beta, word_d, j)
                    store(sums, 0, j, load(sums, 0, j) + more)
            moved = length = broadcast(0)
            for j in range(0, width, LANES):
                updated = load(theta, piece, j) * load(sums, 0, j)
                moved += at_least(updated - load(piece_topics, piece, j), 0)
                length += updated
                store(piece_topics, piece, j, updated)
            if total(moved) <= tolerance * total(length):
                break


@lanes_kernel
def _add_suff_stats(
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    norms: np.ndarray,
    theta: np.ndarray,
    suff_stats: np.ndarray,
) -> None:
    for piece in range(len(starts)):
        for i in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, ratio = words[i], counts[i] / norms[i]
            for j in range(0, suff_stats.shape[1], LANES):
                store(suff_stats, word, j, load(suff_stats, word, j) + ratio * load(theta, piece, j))
