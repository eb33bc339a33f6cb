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
    is_from_sample: bool = False  # the start saw only some pieces, and no round has yet seen all

    @property
    def k(self) -> int:
        return len(self.alpha)

    @property
    def smoothing(self) -> float:
        """What the E-step adds to the counts.

        exp psi(x) is about x - 1/2, which would lock a word out of a topic where a sample merely missed it.
        """
        return self.eta + 0.5 * self.is_from_sample

    def components(self) -> np.ndarray:
        """lambda, k x V. Counts kept by adding and subtracting can end a rounding error below zero."""
        return self.word_topics.T[: self.k].clip(min=0) + np.float32(self.eta)
