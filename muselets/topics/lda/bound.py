"""The variational bound, and the M-step for the priors.

With gamma = alpha + n and lambda = eta + N the expected logarithms cancel, and the bound is

    sum x ln z + sum_d [ln DM(n_d | alpha) - sum_k n_dk ln t_dk]
               + sum_k [ln DM(N_k | eta) - sum_w N_wk ln b_wk]

where DM is the Dirichlet-multinomial. It holds for whichever t and b the E-step used, settled or not.
"""

import numpy as np
from scipy.special import gammaln, psi

from .dirichlet import column_sums
from .estep import Expectations
from .estimate import Estimate
from .priors import newton
from .workers import Workers


def piece_terms(
    piece_topics: np.ndarray, lengths: np.ndarray, found: Expectations, alpha: np.ndarray, workers: Workers
) -> np.ndarray:
    """The pieces' part of the bound, their tokens, and k sums of E[ln theta]. All add up over batches."""
    sums = column_sums(piece_topics, alpha, found.piece_weights, workers)
    totals = alpha.sum() + lengths
    bound = found.log_norms + sums.bound.sum() + np.sum(gammaln(alpha.sum()) - gammaln(totals))
    return np.array([bound, lengths.sum(), *(sums.digamma - psi(totals).sum())])


def finish_topics(estimate: Estimate, weights: np.ndarray, workers: Workers) -> float:
    """Return the topics' part of the bound, and then update eta if it is learned."""
    words, eta = len(weights), estimate.eta
    sums = column_sums(estimate.word_topics, np.full(estimate.k, eta), weights, workers)
    totals = words * eta + sums.counts
    if estimate.learns_eta:
        mean_log = np.mean(sums.digamma / words - psi(totals))
        estimate.eta = float(newton(np.array([eta]), np.array([mean_log]), repeats=words)[0])
    return sums.bound.sum() + np.sum(gammaln(words * eta) - gammaln(totals))
