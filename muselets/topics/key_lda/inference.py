"""Variational EM for key-profile LDA, on whatever device holds the notes.

With x_np the notes of pitch class p in bar n, and beta the two profiles b in their twelve rotations:

    ln phi_nk = psi(gamma_k) + sum_p x_np ln beta_kp + const;    gamma_k = alpha + sum_n phi_nk
    b_m[j] ∝ prior_m[j] + sum over bars n and tonics t of phi_n,(m,t) x_n,(j+t) mod 12

Batches are pieces x bars x 12. A bar without notes has no key and takes no part.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_SMALLEST_WEIGHT = 1e-20  # so that no bar's normaliser is 0, however small alpha is


class Posterior(NamedTuple):
    gamma: Tensor  # pieces x 24
    phi: Tensor  # pieces x bars x 24; all 0 for a bar without notes
    bound: Tensor  # the batch's terms of the evidence lower bound


def weighed(notes: Tensor, bar_notes: float | None) -> Tensor:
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


def expect(
    notes: Tensor, log_keys: Tensor, alpha: float, steps: int, gamma: Tensor | None = None
) -> Posterior:
    """The E-step, from `gamma` or else from equal shares. `log_keys` is ln beta.

    The number of steps is fixed, so a piece's result does not depend on the others in its batch.
    """
    sounds = (notes.sum(-1) > 0).to(notes.dtype).unsqueeze(1)  # pieces x 1 x bars
    fit = log_keys @ notes.mT  # pieces x 24 x bars: with bars innermost the products below vectorise
    best = fit.amax(1, keepdim=True)
    likelihood = (fit - best).clamp_(min=math.log(_SMALLEST_WEIGHT)).exp_()
    gamma = notes.new_ones(len(notes), 24) if gamma is None else gamma
    for _ in range(steps):
        weights = gamma.digamma().exp().clamp(min=_SMALLEST_WEIGHT)
        norms = weights.unsqueeze(1) @ likelihood
        gamma = alpha + weights * ((sounds / norms) @ likelihood.mT).squeeze(1)

    phi = likelihood.mul_(weights.unsqueeze(2)).mul_(sounds / norms)
    shares = gamma.double()  # the terms below nearly cancel
    bound = (
        (sounds * (norms.log() + best)).sum(dtype=shares.dtype)
        + (shares.lgamma() - math.lgamma(alpha) - (shares - alpha) * weights.log()).sum()
        + (math.lgamma(24 * alpha) - shares.sum(1).lgamma()).sum()
    )
    return Posterior(gamma, phi.mT, bound)
