"""Learning the Dirichlet priors."""

import numpy as np
from scipy.special import gammaln, psi, zeta

SMALLEST, LARGEST = 1e-3, 1e3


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
            candidate = (prior + scale * step).clip(SMALLEST, LARGEST)
            if (value := objective(candidate)) >= best:
                break
        else:
            break
        prior, best = candidate, value
        if np.abs(step / prior).max() < 1e-2:  # the next would be the square of that
            break
    return prior
