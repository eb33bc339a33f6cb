"""The start, which decides how good an optimum the fit ends in.

It is CVB0 with two changes. Sweeps overshoot, which more than halves the number needed. And an entry's whole
count is left out of its own update, not one token of it (as in belief propagation, Zeng et al. 2013), so a
figure that one piece repeats hundreds of times cannot hold itself in a topic.
"""

import numpy as np
import torch
from scipy import sparse

from muselets.training.counts import piece_lengths

from .cvb0_sweep import CpuSweeps, Move
from .estimate import Estimate
from .lanes import padded, table
from .priors import fixed_point_step
from .torch_sweep import TorchSweeps

MEMORY_BUDGET = 2**29  # bytes of shares
_STRIDES = [2.3] * 18 + [1.7] * 8 + [1.0]
_PRIOR_SWEEPS = range(8, len(_STRIDES), 3)


def start(
    counts: sparse.csr_array, estimate: Estimate, rng: np.random.Generator, device: torch.device
) -> CpuSweeps | TorchSweeps:
    """Fill in `estimate`. Returns the sweeps, which hold the pieces' counts and can go on."""
    k, (pieces, words) = estimate.k, counts.shape
    # Pieces lean to random topics and words to none: a rare word would keep its random topic for good.
    leanings = table(pieces, k, rng.random((pieces, k)) * piece_lengths(counts)[:, None] * (6 / k))
    ballast = table(words, k, counts.sum(axis=0)[:, None] * (3 / k))
    tables = table(pieces, k, leanings[:, :k]), table(words, k, ballast[:, :k])
    sweeps = CpuSweeps(counts, *tables) if device.type == "cpu" else TorchSweeps(counts, *tables, device)
    sweeps.sweep(estimate.alpha, estimate.eta, Move())
    sweeps.piece_topics -= leanings
    sweeps.word_topics -= ballast
    estimate.word_topics = sweeps.word_topics
    for number, stride in enumerate(_STRIDES):
        sweeps.sweep(estimate.alpha, estimate.eta, Move(stride, own_tokens=np.inf))
        if number in _PRIOR_SWEEPS:
            fixed_point_step(estimate, sweeps.piece_topics, are_expected=True)
    return sweeps


def start_from_sample(
    counts: sparse.csr_array, estimate: Estimate, rng: np.random.Generator, device: torch.device
) -> np.ndarray:
    """Start on as many random pieces as fit the budget. Returns the expected counts of those pieces."""
    most_entries = MEMORY_BUDGET // (4 * padded(estimate.k))
    if counts.nnz > most_entries:
        order = rng.permutation(counts.shape[0])
        entries = np.diff(counts.indptr)[order].cumsum()
        counts = counts[np.sort(order[: np.searchsorted(entries, most_entries) + 1])]
    piece_topics = start(counts, estimate, rng, device).piece_topics
    np.maximum(estimate.word_topics, 0, out=estimate.word_topics)  # sums of changes drift
    return np.maximum(piece_topics, 0, out=piece_topics)
