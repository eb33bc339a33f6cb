"""Sharing a piece's scores among its columns, for any classifier.

A word that is taken out of a piece leaves nothing. A topic that is taken out leaves its part of the piece to
the mean mixture, so that what is scored is still a mixture.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .problem import Features

_ORDERS = 8  # each is also walked backwards
_MAX_STEPS = 32


class Contributions(NamedTuple):
    base: np.ndarray  # classes: the scores of a piece that says nothing
    columns: np.ndarray  # the piece's non-zero columns, ascending
    shares: np.ndarray  # columns x classes


def masses(values: np.ndarray) -> np.ndarray:
    """The part of the piece that each column holds."""
    return np.abs(values) / np.abs(values).sum()


def sampled_shares(
    score: Callable[[Features], np.ndarray],
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    mean_piece: np.ndarray | None,
    seed: int,
) -> Contributions:
    """Sampled Shapley values: put the columns back in random orders, and credit each with the change.

    Many columns go back in blocks, which share a change by mass. Each order's changes add up to the whole.
    """
    rng = np.random.default_rng(seed)
    steps = min(len(columns), _MAX_STEPS)
    mass = masses(values)
    step_of = np.array([rng.permutation(len(columns)) for _ in range(_ORDERS)]) * steps // len(columns)
    step_of = np.concatenate([step_of, steps - 1 - step_of])
    is_back = (step_of[:, None, :] < np.arange(steps + 1)[:, None]).reshape(-1, len(columns))

    rows, kept = is_back.nonzero()
    pieces = sparse.csr_array((values[kept], (rows, columns[kept])), shape=(len(is_back), width))
    if mean_piece is None:
        scores = score(pieces.astype(np.float32))
    else:
        scores = score(pieces.toarray() + np.outer(~is_back @ mass, mean_piece))

    shares = np.zeros((len(columns), scores.shape[1]))
    for step, path in zip(step_of, scores.reshape(len(step_of), steps + 1, -1), strict=True):
        shares += np.diff(path, axis=0)[step] * (mass / np.bincount(step, mass)[step])[:, None]
    return Contributions(scores[0], columns, shares / len(step_of))
