"""Variational EM for key-profile LDA, on whatever device holds the notes.

With x_np the notes of pitch class p in bar n, and beta the two profiles b in their twelve rotations:

    ln phi_nk = psi(gamma_k) + sum_p x_np ln beta_kp + const;    gamma_k = alpha + sum_n phi_nk
    b_m[j] ∝ prior_m[j] + sum over bars n and tonics t of phi_n,(m,t) x_n,(j+t) mod 12

Batches are pieces x bars x 12. A bar without notes has no key and takes no part.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from muselets.cores import torch_threads
from muselets.score.key import KRUMHANSL_KESSLER

from ..base import EM, split_halves
from . import checked_bars, count_bars

_BARS_PER_BATCH = 2**14  # padding included; the E-step's tables then stay in the cache
_STEPS = 5  # of the E-step; the next round goes on from there
_FINAL_STEPS = 40  # for new pieces
_TOLERANCE = 2e-4  # largest change in a profile's probability
_SMALLEST_WEIGHT = 1e-20  # so that no bar's normaliser is 0, however small alpha is


class Posterior(NamedTuple):
    gamma: Tensor  # pieces x 24
    phi: Tensor  # pieces x bars x 24; all 0 for a bar without notes
    bound: Tensor  # the batch's terms of the evidence lower bound


def capped_bars(notes: Tensor, bar_notes: float | None) -> Tensor:
    """Scale each bar that has more than `bar_notes` notes down to that many."""
    if bar_notes is None:
        return notes
    return notes * (bar_notes / notes.sum(-1, keepdim=True).clamp(min=bar_notes))


def rotated(profiles: Tensor) -> Tensor:
    """2 x 12 profiles as 24 x 12, in the order of `Key.number`."""
    return torch.stack([profiles.roll(tonic, 1) for tonic in range(12)], 1).flatten(0, 1)


def degree_counts(key_counts: Tensor) -> Tensor:
    """Add up 24 x 12 counts by mode and by distance from the tonic: the transpose of `rotated`."""
    by_tonic = key_counts.unflatten(0, (2, 12))
    return torch.stack([by_tonic[:, tonic].roll(-tonic, 1) for tonic in range(12)]).sum(0)


def e_step(
    notes: Tensor, log_keys: Tensor, alpha: float, steps: int, gamma: Tensor | None = None
) -> Posterior:
    """Update phi and gamma, from `gamma` or else from equal shares. `log_keys` is ln beta.

    The number of steps is fixed, so a piece's result does not depend on the others in its batch.
    """
    has_notes = (notes.sum(-1) > 0).to(notes.dtype).unsqueeze(1)  # pieces x 1 x bars
    log_likelihood = log_keys @ notes.mT  # pieces x 24 x bars: with bars innermost, products vectorise
    best = log_likelihood.amax(1, keepdim=True)
    likelihood = (log_likelihood - best).clamp_(min=math.log(_SMALLEST_WEIGHT)).exp_()
    gamma = notes.new_ones(len(notes), 24) if gamma is None else gamma
    for _ in range(steps):
        weights = gamma.digamma().exp().clamp(min=_SMALLEST_WEIGHT)
        norms = weights.unsqueeze(1) @ likelihood
        gamma = alpha + weights * ((has_notes / norms) @ likelihood.mT).squeeze(1)

    phi = likelihood.mul_(weights.unsqueeze(2)).mul_(has_notes / norms)
    shares = gamma.double()  # the terms below nearly cancel
    bound = (
        (has_notes * (norms.log() + best)).sum(dtype=shares.dtype)
        + (shares.lgamma() - math.lgamma(alpha) - (shares - alpha) * weights.log()).sum()
        + (math.lgamma(24 * alpha) - shares.sum(1).lgamma()).sum()
    )
    return Posterior(gamma, phi.mT, bound)


class KeyEM(EM):
    def __init__(self, notes: sparse.csr_array, settings: dict[str, Any], device: str) -> None:
        super().__init__(notes, settings)
        self.alpha, self.bar_notes, self.device = settings["alpha"], settings["bar_notes"], device

    def initialise(self, rounds: int) -> None:
        start = KRUMHANSL_KESSLER / KRUMHANSL_KESSLER.sum(axis=1, keepdims=True)
        self.profiles = torch.tensor(start, dtype=torch.float32, device=self.device)
        self.prior = self.settings["eta"] + self.settings["prior_notes"] * self.profiles
        self.gamma = self.profiles.new_ones(self.counts.shape[0], 24)  # in the order of the batches
        tensors = (torch.from_numpy(batch).to(self.device) for _, batch in batches(self.counts))
        self.batches = [capped_bars(batch, self.bar_notes) for batch in tensors]

    @torch_threads(1)
    def round(self) -> float:
        log_keys = rotated(self.profiles.log())
        key_counts, bound = torch.zeros_like(log_keys), (self.prior * self.profiles.log()).sum().double()
        for notes, gamma in zip(self.batches, self.gamma.split(list(map(len, self.batches))), strict=True):
            posterior = e_step(notes, log_keys, self.alpha, _STEPS, gamma)
            gamma.copy_(posterior.gamma)
            key_counts += (posterior.phi.mT @ notes).sum(0)
            bound += posterior.bound
        weights = self.prior + degree_counts(key_counts)  # the M-step
        before, self.profiles = self.profiles, weights / weights.sum(1, keepdim=True)
        value, self.change = torch.stack([bound, (self.profiles - before).abs().max()]).tolist()
        return value

    def has_converged(self) -> bool:
        return self.change < _TOLERANCE

    def heldout_perplexity(self, X: Any) -> float:
        keys = rotated(self.profiles).cpu().numpy()
        return completion_perplexity(checked_bars(X), keys, self.alpha, self.bar_notes)

    def arrays(self) -> dict[str, Any]:
        return {"profiles": self.profiles, "gamma": self.gamma}


def batches(notes: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of about equal length, and their notes as pieces x bars x 12, padded with empty bars."""
    lengths = count_bars(notes).clip(min=1)
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        bars = lengths[waiting[0]]
        rows, waiting = np.split(waiting, [max(1, _BARS_PER_BATCH // bars)])
        yield rows, by_bar(notes[rows], bars)


def by_bar(notes: sparse.csr_array, bars: int) -> np.ndarray:
    """The first bars of each row: pieces x bars x 12."""
    return notes[:, : 12 * bars].toarray().reshape(-1, bars, 12)


def infer(
    notes: sparse.csr_array, keys: np.ndarray, alpha: float, bar_notes: float | None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows of each batch, with their gamma and phi. `keys` is beta, 24 x 12."""
    log_keys = torch.from_numpy(np.log(keys, dtype=np.float32))
    for rows, batch in batches(notes):
        with torch_threads(1):
            posterior = e_step(capped_bars(torch.from_numpy(batch), bar_notes), log_keys, alpha, _FINAL_STEPS)
        yield rows, posterior.gamma.numpy(), posterior.phi.numpy()


def completion_perplexity(
    notes: sparse.csr_array, keys: np.ndarray, alpha: float, bar_notes: float | None, seed: int = 0
) -> float:
    halves = split_halves(notes, np.ones(notes.shape[1], bool), seed)
    log_probability = 0.0
    for rows, gamma, phi in infer(halves.observed.astype(np.float32), keys, alpha, bar_notes):
        scored = halves.scored[rows].tocoo()
        (bar, pitch_class), width = np.divmod(scored.col, 12), phi.shape[1]
        mixture = phi[scored.row, bar.clip(max=width - 1)] * (bar < width)[:, None]
        unobserved = ~mixture.any(axis=1)  # all of the bar's notes fell into the scored half
        mixture[unobserved] = (gamma / gamma.sum(axis=1, keepdims=True))[scored.row[unobserved]]
        log_probability += scored.data @ np.log(np.sum(mixture * keys.T[pitch_class], axis=1))
    return float(np.exp(-log_probability / halves.scored.data.sum()))
