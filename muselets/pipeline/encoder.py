"""From pieces to what classifiers see: word counts, then topic proportions or weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from muselets.classifiers.base import Classifier
from muselets.score import Piece
from muselets.topics.base import TopicModel
from muselets.training.monitor import Monitor
from muselets.words.base import Tokeniser
from muselets.words.vocabulary import Tally
from muselets.words.weights import TfIdf, capped


@dataclass(frozen=True, eq=False)
class Prepared:
    """Pieces after the work that learns nothing, which is done once for all folds."""

    words: Any  # from `Tokeniser.prepare`
    notes: sparse.csr_array | None  # for a topic model that reads notes and not words

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: np.ndarray) -> "Prepared":
        return Prepared(self.words[rows], None if self.notes is None else self.notes[rows])


@dataclass(frozen=True, eq=False)
class Encoded:
    """Pieces as a fitted encoder sees them. What no caller asks for is not computed."""

    encoder: "Encoder"
    counts: sparse.csr_array  # pieces x vocabulary
    lengths: np.ndarray  # words in each piece, known or not
    notes: sparse.csr_array | None

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: np.ndarray) -> "Encoded":
        notes = None if self.notes is None else self.notes[rows]
        return Encoded(self.encoder, self.counts[rows], self.lengths[rows], notes)

    @property
    def topic_input(self) -> sparse.csr_array:
        return self.counts if self.notes is None else self.notes

    @property
    def fitted_on(self) -> sparse.csr_array:
        """`topic_input` as a fit weighs it."""
        return capped(self.counts, self.encoder.length_cap) if self.notes is None else self.notes

    @cached_property
    def mixtures(self) -> np.ndarray | None:
        topics = self.encoder.topics
        return None if topics is None else topics.transform(self.topic_input)

    @cached_property
    def weights(self) -> sparse.csr_array:
        return self.encoder.weights_.transform(self.counts)

    @cached_property
    def unknown(self) -> np.ndarray:
        """How many of each piece's words are not in the vocabulary."""
        return self.lengths - self.counts.sum(axis=1, dtype=np.float64)

    @property
    def unknown_share(self) -> np.ndarray:
        """The share of each piece that the model cannot read: 1 for a piece without words."""
        if self.notes is not None:
            return (np.diff(self.notes.indptr) == 0).astype(float)
        return np.where(self.lengths > 0, self.unknown / np.maximum(self.lengths, 1), 1.0)

    def features(self, classifier: Classifier) -> Any:
        if classifier.wants_counts:
            return self.counts
        return self.weights if self.mixtures is None else self.mixtures


class Encoder(BaseEstimator):
    """Fits `words` and `topics` in place.

    While topics are fitted, a piece longer than `length_cap` median pieces is scaled down to that length, so
    that a few long pieces cannot own them.
    """

    weights_: TfIdf

    def __init__(self, words: Tokeniser, topics: TopicModel | None, length_cap: float | None) -> None:
        self.words = words
        self.topics = topics
        self.length_cap = length_cap

    @property
    def views(self) -> np.ndarray:
        return self.words.vocabulary_.words.view

    @property
    def reads_notes(self) -> bool:
        return hasattr(self.topics, "observe")

    @cached_property
    def word_topics(self) -> np.ndarray:
        """Words x topics: the fitted topics' probabilities, kept for work that is done piece by piece."""
        assert self.topics is not None
        return np.ascontiguousarray(self.topics.topic_words_.T)

    def prepare(self, pieces: Sequence[Piece]) -> Prepared:
        words = self.words.prepare(pieces)
        return Prepared(words, self.topics.observe(pieces) if self.reads_notes else None)  # type: ignore[union-attr]

    def fit_encode(self, prepared: Prepared, monitor: Monitor | None = None) -> Encoded:
        encoded = self.fit_words(prepared)
        self.fit_topics(encoded, monitor)
        return encoded

    def fit_words(self, prepared: Prepared) -> Encoded:
        encoded = self._encoded(self.words.fit_tally(prepared.words), prepared)
        self.weights_ = self.words.weighting().fit(encoded.counts, views=self.views)
        return encoded

    def fit_topics(self, encoded: Encoded, monitor: Monitor | None = None) -> None:
        if self.topics is not None:
            self.topics.fit(encoded.fitted_on, monitor=monitor)

    def encode(self, prepared: Prepared) -> Encoded:
        return self._encoded(self.words.tally(prepared.words), prepared)

    def _encoded(self, tally: Tally, prepared: Prepared) -> Encoded:
        return Encoded(self, tally.restricted(self.words.vocabulary_), tally.lengths, prepared.notes)
