"""Turning held-out class scores into probabilities that mean what they say."""

from typing import NamedTuple

import numpy as np
from scipy import special

_SLOPE_PRIOR = 0.01
_OFFSET_PRIOR = 0.25
_MAX_STEPS = 100
_TOLERANCE = 1e-10  # of the loss


class Calibration(NamedTuple):
    """Probabilities are softmax(slope * scores + offsets)."""

    slope: float
    offsets: np.ndarray
    loss: float


def calibrate(scores: np.ndarray, targets: np.ndarray, min_slope: float, offsets: bool) -> Calibration:
    """Minimise the cross-entropy to `targets`, pieces x classes, whose rows sum to the pieces' weights.

    `min_slope` is per standard deviation of the scores. `offsets` adds one for each class, and weak priors.
    """
    spread = float(scores.std(axis=1).mean())
    spread = max(spread, 1e-3) if offsets else spread or 1.0
    # Classes x pieces, as sums over a short last axis are slow.
    scores, targets = np.ascontiguousarray(scores.T / spread), np.ascontiguousarray(targets.T)
    weights, classes = targets.sum(axis=0), len(scores)
    priors = np.array([_SLOPE_PRIOR] + [_OFFSET_PRIOR] * classes) * offsets
    observed = np.append((targets * scores).sum(), targets.sum(axis=1))

    def loss_and_chances(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = point[0] * scores + point[1:, None]
        highest = logits.max(axis=0)
        totals = (chances := np.exp(logits - highest)).sum(axis=0)
        return priors @ point**2 - observed @ point + weights @ (highest + np.log(totals)), chances / totals

    point = np.append(max(1.0, min_slope), np.zeros(classes))
    loss, chances = loss_and_chances(point)
    for _ in range(_MAX_STEPS):  # of Newton's method; the loss is convex
        expected, centred = weights * chances, scores - (chances * scores).sum(axis=0)
        gradient = np.append((expected * scores).sum(), expected.sum(axis=1)) - observed + 2 * priors * point
        hessian = np.diag(np.append((expected * centred**2).sum(), expected.sum(axis=1)) + 2 * priors + 1e-12)
        hessian[1:, 1:] -= expected @ chances.T
        hessian[0, 1:] = hessian[1:, 0] = (expected * centred).sum(axis=1)
        is_free = np.append(point[0] > min_slope or gradient[0] < 0, np.full(classes, offsets))
        step = np.zeros(len(point))
        step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], -gradient[is_free])
        while -gradient @ step > _TOLERANCE * abs(loss):
            trial = point + step
            trial[0] = max(trial[0], min_slope)
            if (tried := loss_and_chances(trial))[0] < loss:
                point, (loss, chances) = trial, tried
                break
            step /= 2
        else:
            break
    return Calibration(float(point[0]) / spread, point[1:], float(loss))


def fit_temperature(scores: np.ndarray, truth: np.ndarray, groups: int) -> float:
    """The softmax temperature under which out-of-fold `scores` give `truth` the highest likelihood.

    As in Platt scaling, the targets allow for one error in `groups` + 2: a few pieces that were all labelled
    rightly do not show that the next one certainly will be.
    """
    targets = np.full(scores.shape, 1 / (groups + 2) / (scores.shape[1] - 1))
    targets[np.arange(len(truth)), truth] = 1 - 1 / (groups + 2)
    return 1 / calibrate(scores.astype(np.float64), targets, min_slope=1e-4, offsets=False).slope


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    return special.softmax(scores.astype(np.float64) / temperature, axis=-1)
