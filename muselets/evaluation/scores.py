"""Accuracy and its relatives, with 95% intervals that respect groups and repeats."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import t as student
from torchmetrics.functional import classification as metrics


@dataclass(frozen=True, eq=False)
class Scores:
    accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float  # the mean recall over classes
    balanced_accuracy_interval: tuple[float, float]
    macro_f1: float
    recall: np.ndarray  # per class
    confusion: np.ndarray  # true x predicted, summed over repeats


def score(predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray, classes: int) -> Scores:
    """Score class indices: `predicted` is repeats x pieces. Every class must occur in `truth`."""
    guesses, target = torch.tensor(predicted.ravel()), torch.tensor(np.tile(truth, len(predicted)))
    recall = metrics.multiclass_recall(guesses, target, classes, average="none").double().numpy()
    right = (predicted == truth).astype(float)
    return Scores(
        accuracy=float(metrics.multiclass_accuracy(guesses, target, classes, average="micro")),
        accuracy_interval=_wilson(right, np.zeros_like(truth), groups),
        balanced_accuracy=float(recall.mean()),
        balanced_accuracy_interval=_wilson(right, truth, groups),
        macro_f1=float(metrics.multiclass_f1_score(guesses, target, classes, average="macro")),
        recall=recall,
        confusion=confusion(predicted, truth, classes),
    )


def confusion(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    target = torch.tensor(np.broadcast_to(truth, predicted.shape).ravel())
    return metrics.multiclass_confusion_matrix(torch.tensor(predicted.ravel()), target, classes).numpy()


def clearly_better(first: np.ndarray, second: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the 95% interval of the gain in balanced accuracy, piece by piece, lies above zero."""
    gain, variance = _mean_and_variance((first == truth).astype(float) - (second == truth), truth, groups)
    return bool(gain > _quantile(groups) * np.sqrt(variance))


def _mean_and_variance(values: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The mean of the strata's means, and its variance with groups, not pieces, as the independent units.

    Repeats see the same pieces, so they are averaged and add only the spread between them.
    """
    sizes = np.bincount(strata)
    weights = 1 / (len(sizes) * sizes[strata])
    per_piece, per_repeat = values.mean(axis=0), values @ weights
    residuals = weights * (per_piece - (np.bincount(strata, per_piece) / sizes)[strata])
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    variance = np.sum(totals**2) * len(totals) / max(len(totals) - len(sizes), 1)
    if len(values) > 1:
        variance += per_repeat.var(ddof=1) / len(values)
    return float(per_repeat.mean()), float(variance)


def _wilson(right: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's interval at the effective sample size, which stays honest at rates near 0 and 1."""
    rate, variance = _mean_and_variance(right, strata, groups)
    sizes = np.bincount(strata)
    if variance > 1e-12:
        effective = min(rate * (1 - rate) / variance, len(sizes) ** 2 / np.sum(1 / sizes))
    else:  # nothing shows how alike a group's pieces are, so each group counts once
        weights = np.bincount(np.unique(groups, return_inverse=True)[1], 1 / (len(sizes) * sizes[strata]))
        effective = 1 / np.sum(weights**2)
    pull = _quantile(groups) ** 2 / effective
    reach = np.sqrt(pull * max(rate * (1 - rate), 0) + pull**2 / 4)
    low, high = np.clip((rate + pull / 2 + np.array([-reach, reach])) / (1 + pull), 0, 1).round(6)
    return float(low), float(high)


def _quantile(groups: np.ndarray) -> float:
    return float(student.ppf(0.975, max(len(np.unique(groups)) - 1, 1)))
