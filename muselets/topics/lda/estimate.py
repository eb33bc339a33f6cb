"""What the inference methods hand to each other and to the estimator."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Estimate:
    word_topics: np.ndarray  # expected counts, a V x k table
    seen_words: np.ndarray  # V flags
    alpha: np.ndarray  # k
    eta: float
    learns_alpha: bool
    learns_eta: bool

    @property
    def k(self) -> int:
        return len(self.alpha)

    def components(self) -> np.ndarray:
        """lambda, k x V. Counts kept by adding and subtracting can end a rounding error below zero."""
        return self.word_topics.T[: self.k].clip(min=0) + np.float32(self.eta)
