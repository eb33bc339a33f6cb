"""Verdicts on pieces, with how far to trust them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from muselets.pipeline.typicality import REFUSED_BELOW

UNDECIDED, NONE_OF_THESE = "undecided", "none of these"
SMALL_MARGIN = 0.2
MOSTLY_UNKNOWN = 0.5


@dataclass(frozen=True, eq=False)
class Predictions:
    classes: np.ndarray
    given_a_label: np.ndarray  # pieces x classes: the probabilities, supposing that the piece has one of them
    unknown_share: np.ndarray  # of each piece's words; 1 for a piece without words
    typicality: np.ndarray | None = None  # NaN where it is not measured
    own_typicalities: Mapping[str, np.ndarray] = field(default_factory=dict)  # of each label's held-out works
    source_differences: list[str] | None = None  # how each piece's encoding differs from the training pieces'

    def __getitem__(self, rows: slice) -> "Predictions":
        names = "given_a_label", "unknown_share", "typicality", "source_differences"
        return replace(
            self, **{name: own[rows] for name in names if (own := getattr(self, name)) is not None}
        )

    @cached_property
    def is_refused(self) -> np.ndarray:
        if self.typicality is None:
            return np.zeros(len(self.unknown_share), bool)
        return self.typicality < REFUSED_BELOW

    @cached_property
    def ranking(self) -> np.ndarray:
        """Pieces x 2: the indices of the winner and the runner-up."""
        return np.argsort(-self.given_a_label, axis=1, kind="stable")[:, :2]

    @cached_property
    def labels(self) -> np.ndarray:
        return self.classes[self.ranking[:, 0]]

    @cached_property
    def runners_up(self) -> np.ndarray:
        return self.classes[self.ranking[:, 1]]

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Rows sum to 1. A refused piece's are all but even, as the model knows nothing of such music."""
        return self._belief * self.given_a_label + (1 - self._belief) / len(self.classes)

    @cached_property
    def confidence(self) -> np.ndarray:
        """For a refused piece, no more than its typicality."""
        return np.take_along_axis(self._belief * self.given_a_label, self.ranking[:, :1], axis=1)[:, 0]

    @cached_property
    def runner_up_confidence(self) -> np.ndarray:
        return np.take_along_axis(self._belief * self.given_a_label, self.ranking[:, 1:], axis=1)[:, 0]

    @cached_property
    def doubts(self) -> list[str]:
        """Why each label is unsure, or "" where it is not."""
        margin = self.confidence - self.runner_up_confidence
        reasons = [self.unknown_share > MOSTLY_UNKNOWN, self.is_refused, margin < SMALL_MARGIN]
        names = ["most words are unknown", "unlike the training pieces", "small margin"]
        return np.select(reasons, names, "").tolist()

    @cached_property
    def verdicts(self) -> list[str]:
        return [
            NONE_OF_THESE if is_refused else UNDECIDED if doubt else str(label)
            for label, doubt, is_refused in zip(self.labels, self.doubts, self.is_refused, strict=True)
        ]

    def comparison(self, row: int) -> str:
        """A piece's typicality in words, or "" if it has none."""
        own = self.own_typicalities.get(label := str(self.labels[row]), ())
        if self.typicality is None or np.isnan(self.typicality[row]) or not len(own):
            return ""
        above, works = int(np.sum(own > self.typicality[row])), f"known works of {label}"
        if above == len(own):
            return f"less typical than all {len(own):,} {works}"
        if above > len(own) / 2:
            return f"less typical than {above:,} of the {len(own):,} {works}"
        return f"at least as typical as {len(own) - above:,} of the {len(own):,} {works}"

    def columns(self) -> dict[str, Any]:
        """Those of `predictions.csv`."""
        typicality = np.full(len(self.labels), np.nan) if self.typicality is None else self.typicality
        columns = {
            "verdict": self.verdicts,
            "typicality": [None if np.isnan(each) else each for each in typicality.tolist()],
            "predicted": self.labels.tolist(),
            "confidence": self.confidence,
            "runner_up": self.runners_up.tolist(),
            "runner_up_confidence": self.runner_up_confidence,
            "unsure": ["unsure" if doubt else "" for doubt in self.doubts],
            "why_unsure": self.doubts,
        }
        if self.source_differences is not None:
            columns["source_differs_in"] = self.source_differences
        return columns

    def probability_columns(self) -> dict[str, np.ndarray]:
        return {f"probability_{c}": p for c, p in zip(self.classes, self.probabilities.T, strict=True)}

    @cached_property
    def _belief(self) -> np.ndarray:
        return np.where(self.is_refused, 1 if self.typicality is None else self.typicality, 1.0)[:, None]
