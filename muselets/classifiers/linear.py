"""Classifiers whose scores are a linear function of the features."""

import numpy as np

from .base import Classifier
from .problem import Features, used_columns
from .shares import Contributions, masses


class LinearClassifier(Classifier):
    """Scores are `features @ weights_ + intercept_`, with `weights_` columns x classes."""

    weights_: np.ndarray
    intercept_: np.ndarray

    def _scores(self, features: Features) -> np.ndarray:
        if isinstance(features, np.ndarray):
            return features @ self.weights_ + self.intercept_
        columns, used = used_columns(features)
        return used @ self.weights_[columns].astype(np.float64) + self.intercept_

    def _contributions(self, columns: np.ndarray, values: np.ndarray) -> Contributions:
        """The exact values of what `sampled_shares` estimates."""
        at_mean = 0 if self.mean_piece_ is None else self.mean_piece_ @ self.weights_
        shares = values[:, None] * self.weights_[columns] - masses(values)[:, None] * at_mean
        return Contributions(self.intercept_ + at_mean, columns, shares)
