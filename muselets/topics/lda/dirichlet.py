"""Dirichlet expectations over tables of expected counts, on lanes.

SciPy's digamma and log-gamma take 20 ns a number, which on a topic-word table is longer than the E-step.
These shift the argument up by four and use the asymptotic series, and are good to float32.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import psi

from muselets.compiled import kernel

from .lanes import LANES, at_least, binary_parts, load, spread, store, table
from .workers import Workers

_ROWS_PER_SUM = 128  # float32 sums stay this short; float64 adds them up
_ROWS_PER_TASK = 32 * _ROWS_PER_SUM
_SMALLEST_WEIGHT = 1e-22  # keeps products with a piece's weights above float32's smallest normal number

lanes_kernel = kernel(fastmath={"contract"}, error_model="numpy")


class Sums(NamedTuple):
    """Sums down each of the k columns of a table of counts n."""

    counts: np.ndarray
    digamma: np.ndarray  # of psi(prior + n)
    bound: np.ndarray  # of lnG(prior + n) - lnG(prior) - n ln(weight)


def column_sums(counts: np.ndarray, prior: np.ndarray, weights: np.ndarray, workers: Workers) -> Sums:
    priors = table(1, counts.shape[1], 1)
    priors[0, : len(prior)] = prior
    parts = table(3 * -(-len(counts) // _ROWS_PER_SUM), len(prior))

    def add_up(start: int) -> None:
        rows = slice(start, start + _ROWS_PER_TASK)
        _column_sums(counts[rows], priors, weights[rows], parts[3 * start // _ROWS_PER_SUM :])

    workers.map(add_up, range(0, len(counts), _ROWS_PER_TASK))
    return Sums(*parts.reshape(-1, 3, counts.shape[1]).sum(axis=0, dtype=np.float64)[:, : len(prior)])


def word_weights(word_topics: np.ndarray, k: int, eta: float, workers: Workers) -> np.ndarray:
    """b_wk = exp E[ln beta_kw] as a table, given expected counts (a V x k table)."""
    # The least size keeps an empty topic's weights, which are mere floors, from being scaled up.
    sizes = topic_sizes(word_topics)[:k] + len(word_topics) * eta
    scales = table(2, k, np.stack([np.exp(-psi(sizes.clip(min=0.5))), np.full(k, _SMALLEST_WEIGHT)]))
    weights = table(len(word_topics), k)

    def fill(start: int) -> None:
        rows = slice(start, start + _ROWS_PER_TASK)
        _word_weights(word_topics[rows], np.float32(eta), scales, weights[rows])

    workers.map(fill, range(0, len(weights), _ROWS_PER_TASK))
    return weights


def topic_sizes(counts: np.ndarray) -> np.ndarray:
    return counts.sum(axis=0, dtype=np.float64)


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
def _word_weights(counts: np.ndarray, eta: float, scales: np.ndarray, weights: np.ndarray) -> None:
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
            size = digamma = bound = spread(0)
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
