"""The variational E-step, bound and prior updates of LDA on the CPU (Blei et al. 2003).

With n (pieces x k) and N (words x k) the expected counts, gamma = alpha + n and lambda = eta + N. Write
t = exp psi(gamma), which is exp E[ln theta] up to a factor that cancels, and b = exp E[ln beta]. Then

    z_dw = sum_k t_dk b_wk;    n_dk = t_dk sum_w b_wk x_dw / z_dw        (1) one step for piece d
    N_wk = b_wk sum_d t_dk x_dw / z_dw                                   (2) the M-step

The expected logarithms cancel in the bound. With DM the Dirichlet-multinomial, and any t and b, it is

    sum x ln z + sum_d [ln DM(n_d | alpha) - sum_k n_dk ln t_dk]         (3) the pieces' terms
               + sum_k [ln DM(N_k | eta) - sum_w N_wk ln b_wk]           (4) the topics' terms

In the code t is `exp_log_theta`, b is `exp_log_beta`, and the sum in (2) is `suff_stats`.

This runs on NumPy arrays or on torch tensors, whichever the device holds. Their first dimension is the fit,
so that small fits can share their operations. Each is padded with empty pieces and words to the largest.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import gammaln, psi, zeta

from muselets.matrices import row_batches

if TYPE_CHECKING:
    from .cpu import Cpu
    from .gpu import Gpu

Array: TypeAlias = Any
Device: TypeAlias = "Cpu | Gpu"
PRIOR_LIMITS = 1e-3, 1e2  # of a learned alpha or eta
_SMALLEST_WEIGHT = 1e-22  # of b: keeps its products with t above float32's smallest normal number


@dataclass
class Estimate:
    """The parameters of a stack of fits, which every inference method updates in place."""

    device: Device
    word_topics: Array  # expected counts: fits x V x k, as a table; None before the start
    priors: Array  # for each fit: k alphas, eta, and its number of words. One array is one transfer.
    learns_alpha: bool
    learns_eta: bool
    is_from_sample: bool = False  # no piece has proportions yet: the start was a sample or a consensus

    @property
    def k(self) -> int:
        return self.priors.shape[1] - 2

    @property
    def alpha(self) -> Array:
        return self.priors[:, :-2]

    @property
    def eta(self) -> Array:
        return self.priors[:, -2:-1]

    @property
    def words(self) -> Array:
        return self.priors[:, -1:]

    def on(self, device: Device, fit: int = 0) -> "Estimate":
        """One of the fits, on that device."""
        word_topics, priors = (
            self.device.get(each[fit : fit + 1]) for each in (self.word_topics, self.priors)
        )
        word_topics = device.put(word_topics[:, : int(priors[0, -1])])
        return replace(self, device=device, word_topics=word_topics, priors=device.put(priors))

    def components(self) -> np.ndarray:
        """lambda, k x V, of one fit on the CPU. Running sums can end a rounding error below zero."""
        return self.word_topics[0].T[: self.k].clip(min=0) + np.float32(self.eta.item())

    def sizes(self) -> Array:
        """Each topic's tokens."""
        return self.word_topics.sum(axis=1, dtype=self.device.xp.float64)[:, : self.k]

    def table(self, values: Array) -> Array:
        """`values`, fits x rows x k or 1, padded with empty topics."""
        result = self.device.zeros(len(values), values.shape[1], self.k)
        result[..., : self.k] = values
        return result

    def uniform_topics(self, lengths: Array) -> Array:
        return self.table(lengths[..., None] / self.k)

    def exp_log_topics(self) -> Array:
        """b as a table."""
        # exp psi(x) is about x - 1/2, which would lock a word out of a topic where a sample merely missed it.
        eta, device = self.eta + 0.5 * self.is_from_sample, self.device
        # An empty topic's b is only `exp_digamma`'s floor, which a size below 0.5 would scale up.
        scales = device.xp.exp(-device.special.psi((self.sizes() + self.words * eta).clip(min=0.5)))
        limits = self.table(device.xp.stack([scales, device.xp.full_like(scales, _SMALLEST_WEIGHT)], axis=1))
        return device.exp_digamma(self.word_topics, eta, limits)


class Steps(NamedTuple):
    """A piece stops after `most` steps, or once a step moves less than `tolerance` of its tokens."""

    most: int
    tolerance: float


class Expectations(NamedTuple):
    exp_log_theta: Array  # t
    suff_stats: Array  # N / b
    log_norms: Array  # sum of x ln z


class Sums(NamedTuple):
    """Sums down each of the k columns of a table of counts n."""

    counts: Array
    digamma: Array  # of psi(prior + n)
    bound: Array  # of lnG(prior + n) - lnG(prior) - n ln(weight)


def piece_topics_of(counts: sparse.csr_array, estimate: Estimate, steps: Steps) -> np.ndarray:
    """n of one fit, pieces x k, from uniform proportions."""
    device, exp_log_beta = estimate.device, estimate.exp_log_topics()
    found = np.empty((counts.shape[0], estimate.k), np.float32)
    for rows, some in row_batches(counts, device.batch_entries):
        batch = device.batch(some, fits=1)
        piece_topics = estimate.uniform_topics(batch.lengths)
        batch.settle(piece_topics, exp_log_beta, estimate.alpha, steps)
        found[rows] = device.get(piece_topics)[0, :, : estimate.k]
    return found


def piece_terms(estimate: Estimate, piece_topics: Array, lengths: Array, expected: Expectations) -> Array:
    """For each fit: equation (3), the tokens, and k sums of E[ln theta] less its prior mean.

    All add up over batches, and an empty piece adds nothing.
    """
    device, alpha, special = estimate.device, estimate.alpha, estimate.device.special
    sums, total = device.column_sums(piece_topics, alpha, expected.exp_log_theta), _sum(alpha)
    bound = _sum(sums.bound) + _sum(special.gammaln(total) - special.gammaln(total + lengths))
    logs = sums.digamma - lengths.shape[1] * special.psi(alpha)
    logs -= _sum(special.psi(total + lengths) - special.psi(total))
    return device.xp.concatenate([expected.log_norms + bound, _sum(lengths), logs], axis=1)


def topic_terms(estimate: Estimate, exp_log_beta: Array) -> Array:
    """For each fit: equation (4), and the mean of E[ln beta]."""
    device, eta, words, special = estimate.device, estimate.eta, estimate.words, estimate.device.special
    sums = device.column_sums(estimate.word_topics, eta + 0 * estimate.alpha, exp_log_beta)
    digamma = sums.digamma - (exp_log_beta.shape[1] - words) * special.psi(eta)  # less the padding's
    totals = words * eta + sums.counts
    bound = _sum(sums.bound + special.gammaln(words * eta) - special.gammaln(totals))
    return device.xp.concatenate([bound, _sum(digamma / words - special.psi(totals)) / estimate.k], axis=1)


def _sum(values: Array) -> Array:
    return values.sum(axis=1, keepdims=True)


def best_alpha(alpha: np.ndarray, terms: np.ndarray, pieces: int) -> np.ndarray:
    """For one fit, given its `piece_terms`."""
    return newton(alpha, terms[2:] / pieces + psi(alpha) - psi(alpha.sum()))


def newton(prior: np.ndarray, mean_logs: np.ndarray, repeats: float = 1) -> np.ndarray:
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
            candidate = (prior + scale * step).clip(*PRIOR_LIMITS)
            if (value := objective(candidate)) >= best:
                break
        else:
            break
        prior, best = candidate, value
        if np.abs(step / prior).max() < 1e-2:  # the next would be the square of that
            break
    return prior
