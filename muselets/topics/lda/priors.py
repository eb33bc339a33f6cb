"""Learning the Dirichlet priors."""

import numpy as np
from scipy.special import gammaln, psi, zeta

from .estimate import Estimate

_SMALLEST, _LARGEST = 1e-3, 1e2
_MOST_ROWS = 2000  # of a count table that the fixed point looks at


def newton(prior: np.ndarray, mean_logs: np.ndarray, repeats: int = 1) -> np.ndarray:
    """The Dirichlet that maximises the bound, given the mean of E[ln p] for each of its components.

    Each component stands for `repeats` equal ones: one component and V repeats is the symmetric eta.
    """

    def objective(a: np.ndarray) -> float:
        return gammaln(repeats * a.sum()) + repeats * np.sum(a * mean_logs - gammaln(a))

    if len(prior) * repeats == 1:  # a Dirichlet over one outcome has nothing to learn
        return prior
    best = objective(prior)
    for _ in range(20):
        # The Hessian is diagonal plus a constant, so it inverts in linear time (Blei et al. 2003, A.2).
        gradient = psi(repeats * prior.sum()) - psi(prior) + mean_logs
        diagonal, constant = zeta(2, prior), repeats * zeta(2, repeats * prior.sum())
        step = (gradient + np.sum(gradient / diagonal) / (1 / constant - np.sum(1 / diagonal))) / diagonal
        for scale in 0.5 ** np.arange(10):
            candidate = (prior + scale * step).clip(_SMALLEST, _LARGEST)
            if (value := objective(candidate)) >= best:
                break
        else:
            break
        prior, best = candidate, value
        if np.abs(step / prior).max() < 1e-2:  # the next would be the square of that
            break
    return prior


def fixed_point_step(estimate: Estimate, piece_topics: np.ndarray, are_expected: bool) -> None:
    """Move the learned priors by one step of Minka's iteration, for the methods that have no bound."""
    k = estimate.k
    if k == 1 or not (estimate.learns_alpha or estimate.learns_eta):
        return
    if estimate.learns_alpha:
        counts, alpha = _some_rows(piece_topics, k), estimate.alpha
        growth = np.mean(psi(counts.sum(axis=1) + alpha.sum()) - psi(alpha.sum()))
        estimate.alpha = _scaled(alpha, _digamma_growth(counts, alpha, are_expected).mean(axis=0), growth)
    if estimate.learns_eta:
        eta, smoothing = estimate.eta, estimate.eta * len(estimate.word_topics)
        sizes = estimate.word_topics.sum(axis=0, dtype=np.float64)[:k].clip(min=0)
        growth = np.mean(psi(sizes + smoothing) - psi(smoothing))
        counts = _some_rows(estimate.word_topics, k)
        estimate.eta = float(_scaled(eta, _digamma_growth(counts, eta, are_expected).mean(), growth))


def _some_rows(counts: np.ndarray, k: int) -> np.ndarray:
    rows = np.random.default_rng(0).choice(len(counts), min(len(counts), _MOST_ROWS), replace=False)
    return counts[rows, :k].astype(np.float64).clip(min=0)


def _digamma_growth(counts: np.ndarray, prior: np.ndarray | float, are_expected: bool) -> np.ndarray:
    """psi(prior + n) - psi(prior). An expected count stands for an n that is zero with a Poisson's chance."""
    present = -np.expm1(-counts) if are_expected else counts > 0
    return present * (psi(prior + counts / np.maximum(present, 1e-30)) - psi(prior))


def _scaled(prior: np.ndarray | float, numerator: np.ndarray, denominator: np.floating) -> np.ndarray:
    return np.clip(prior * numerator / max(denominator, 1e-30), _SMALLEST, _LARGEST)
