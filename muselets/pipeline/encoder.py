"""From pieces to what classifiers see: word counts, then the features that a model makes of them."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, starmap
from operator import getitem
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from muselets.classifiers.submatrix import Submatrix
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.features import FeatureModel
from muselets.matrices import Matrix, checked_matrix
from muselets.score import Piece
from muselets.score.batch import Batch, batches, numbers_of
from muselets.tables import Table
from muselets.topics.base import TopicModel
from muselets.training.devices import threads_for
from muselets.training.monitor import Monitor
from muselets.words.base import BatchTokeniser, Tokeniser, require_pieces
from muselets.words.occurrences import MAX_VIEWS, Occurrences
from muselets.words.vocabulary import UNKNOWN, Tally
from muselets.words.weights import Counts, TfIdf, capped

_MAX_DENSE_VALUES = 250_000_000  # for an estimator that takes no sparse input


@dataclass(frozen=True, eq=False)
class Prepared:
    """Pieces after the work that learns nothing, which is done once for all folds."""

    pieces: Sequence[Piece]
    words: Any  # from `Tokeniser.prepare`
    own_input: Any  # from `FeatureModel.prepare`; None for a model that reads words
    labels: np.ndarray | None = None  # "" for a piece without one
    groups: np.ndarray | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, rows: np.ndarray) -> "Prepared":
        columns = self.pieces, self.words, self.own_input, self.labels, self.groups
        metadata = {name: column[rows] for name, column in self.metadata.items()}
        return Prepared(*(take_rows(column, rows) for column in columns), metadata)  # type: ignore[call-arg]


@dataclass(frozen=True, eq=False)
class Encoded:
    """Pieces as a fitted encoder sees them. What no caller asks for is not computed."""

    encoder: "Encoder"
    prepared: Prepared
    counts: sparse.csr_array  # pieces x vocabulary
    lengths: np.ndarray  # words in each piece, known or not

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: np.ndarray) -> "Encoded":
        chosen = Encoded(self.encoder, self.prepared[rows], self.counts[rows], self.lengths[rows])
        if "features" in vars(self):
            vars(chosen)["features"] = self.features[rows]
        return chosen

    def shared(self) -> "Encoded":
        """The same pieces, in matrices of which each `fold` is a part."""
        shared = Encoded(
            self.encoder, replace(self.prepared, words=None), Submatrix.of(self.counts), self.lengths
        )
        vars(shared)["features"] = Submatrix.of(self.weights)
        return shared

    def fold(self, train: np.ndarray, test: np.ndarray) -> tuple["Encoded", "Encoded"]:
        """Of `shared` pieces, these two sets as an encoder that was fitted on the first would see them."""
        kept = self.counts[train].column_sizes() >= self.encoder.words.min_pieces
        if not kept.any():
            raise TooLittleDataError("The vocabulary of a training fold is empty. Lower words.min_pieces")
        within = replace(self, counts=replace(self.counts, kept=kept))
        vars(within)["features"] = replace(vars(self)["features"], kept=kept)
        return within[train], within[test]

    @cached_property
    def inputs(self) -> Any:
        """What the feature model reads."""
        if self.encoder.reads == "sequences":
            known = chain.from_iterable(map(self.encoder.known_words, batches(self.prepared.pieces)))
            return list(starmap(_in_time_order, known))
        if self.encoder.reads != "counts":
            return self.prepared.own_input
        is_topics = isinstance(self.encoder.topics, TopicModel)
        return self.encoder.words.topic_counts(self.counts) if is_topics else self.counts

    @property
    def fitted_on(self) -> Any:
        """`inputs` as a fit weighs them."""
        is_capped = isinstance(self.encoder.topics, TopicModel) and self.encoder.reads == "counts"
        return capped(self.inputs, self.encoder.length_cap) if is_capped else self.inputs

    @cached_property
    def features(self) -> Matrix:
        if (model := self.encoder.topics) is None:
            return self.weights
        with errors_named_after(model):
            features = model.transform(acceptable_to(model, self.inputs))
            features = checked_matrix(None, features, reset=False, as_sparse=sparse.issparse(features))
            if features.shape[0] != len(self):
                raise ValueError(f"it gave {features.shape[0]:,} rows of features for {len(self):,} pieces")
        return features

    @property
    def mixtures(self) -> np.ndarray | None:
        """The features, if they are proportions of topics."""
        return self.features if isinstance(self.encoder.topics, TopicModel) else None

    @property
    def topic_names(self) -> list[str]:
        if self.mixtures is None:
            return []
        return self.encoder.topics.topic_names() or [f"Topic {n + 1}" for n in range(self.mixtures.shape[1])]

    def topic_columns(self) -> dict[str, np.ndarray]:
        """Each piece's proportions, as the columns of a table."""
        names = (name.replace("Topic ", "topic_") for name in self.topic_names)
        return {} if self.mixtures is None else dict(zip(names, self.mixtures.T, strict=True))

    def own_tables(self, corpus: Corpus) -> dict[str, Table]:
        """What the feature model itself has to say of these pieces."""
        model = self.encoder.topics
        return model.tables(corpus, self.inputs) if isinstance(model, FeatureModel) else {}

    @cached_property
    def weights(self) -> sparse.csr_array:
        return self.encoder.weights_.transform(self.counts)

    @cached_property
    def unknown(self) -> np.ndarray:
        """How many of each piece's words the model does not know. One that reads no words knows all."""
        return (self.lengths - self.counts.sum(axis=1, dtype=np.float64)) * self.encoder.reads_words

    @property
    def unknown_share(self) -> np.ndarray:
        """The share of each piece that the model cannot read: 1 for a piece without words."""
        is_empty = (self.lengths == 0) & self.encoder.reads_words
        return np.where(is_empty, 1.0, self.unknown / np.maximum(self.lengths, 1))

    def input_of(self, classifier: Any) -> Matrix:
        wants_counts = getattr(classifier, "wants_counts", False)
        return acceptable_to(classifier, self.counts if wants_counts else self.features)

    def locate(
        self, row: int, known: tuple[Occurrences, np.ndarray] | None = None
    ) -> tuple[Occurrences, Matrix] | None:
        """Stretches of one piece, and how much each adds to each feature; None if the model cannot say."""
        model, piece = self.encoder.feature_model, self.prepared.pieces[row]
        if not hasattr(model, "locate"):
            return None
        at_hand = {} if self.mixtures is None else {"mixture": self.mixtures[row]}
        X = take_rows(self.inputs, np.array([row]))
        return model.locate(piece, X, *(known or next(self.encoder.known_words(Batch([piece])))), **at_hand)


class Encoder(BaseEstimator):
    """Fits `words` and the feature model `topics` in place. Without one, the features are tf-idf weights."""

    weights_: TfIdf

    def __init__(self, words: Tokeniser, topics: Any, length_cap: float | None) -> None:
        self.words = words
        self.topics = topics
        self.length_cap = length_cap

    @property
    def feature_model(self) -> Any:
        return self.weights_ if self.topics is None else self.topics

    @property
    def reads(self) -> str:
        return getattr(self.topics, "reads", "counts")

    @property
    def reads_words(self) -> bool:
        return self.reads in ("counts", "sequences")

    def for_fold(self) -> Self:
        """Set the feature model to one fit in one process, as the folds already keep every core busy."""
        if hasattr(self.topics, "num_nodes"):
            self.set_params(topics__devices=1, topics__num_nodes=1)
        if isinstance(self.topics, TopicModel):
            self.topics.single_fit()
        return self

    def prepare(self, source: Corpus | Sequence[Piece]) -> Prepared:
        """A corpus brings its labels, groups and metadata along."""
        pieces = source.pieces if isinstance(source, Corpus) else require_pieces(source)
        if self.reads == "corpus" and not isinstance(source, Corpus):
            raise MuseletsError(f"{type(self.topics).__name__} needs a corpus, and not a list of pieces")
        own_input: Any = None if self.reads_words else source if self.reads == "corpus" else pieces
        if own_input is not None and hasattr(self.topics, "prepare"):
            own_input = self.topics.prepare(own_input)
        words = self.words.prepare(pieces)
        if not isinstance(source, Corpus):
            return Prepared(pieces, words, own_input)
        metadata = {name: np.array(column, object) for name, column in source.metadata.items()}
        return Prepared(pieces, words, own_input, np.array(source.labels, str), source.groups, metadata)

    def fit_encode(self, prepared: Prepared, monitor: Monitor | None = None) -> Encoded:
        encoded = self.fit_words(prepared)
        self.fit_features(encoded, monitor)
        return encoded

    def fit_words(self, prepared: Prepared) -> Encoded:
        encoded = self._encoded(self.words.fit_tally(prepared.words), prepared)
        self.weights_ = self.words.weighting().fit(encoded.counts)
        return encoded

    def fit_features(self, encoded: Encoded, monitor: Monitor | None = None) -> None:
        if (model := self.topics) is None:
            return
        encoded = _taught(model, encoded)
        with errors_named_after(model):
            X = acceptable_to(model, encoded.fitted_on)
            model.fit(X, encoded.prepared.labels, **fit_arguments(model, encoded, monitor))

    def encode(self, prepared: Prepared) -> Encoded:
        return self._encoded(self.words.tally(prepared.words), prepared)

    def encode_stretches(self, batch: Batch, first: np.ndarray, last: np.ndarray) -> Encoded:
        """Stretches of the batch's bars as pieces of their own. Each has the words that start in it."""
        if self.reads == "corpus":
            raise MuseletsError(
                f"{type(self.topics).__name__} reads no notes, so it cannot judge parts of a piece"
            )
        excerpts = _Excerpts(batch, first, last)
        own_input = None if self.reads_words else getattr(self.topics, "prepare", list)(list(excerpts))
        lots = [
            (batch.first_bar[piece] + found.bar, found.view, columns)
            for found, columns, piece in self._lots(batch)
        ]
        bar, view, columns = map(np.concatenate, zip(*lots, strict=True))
        known, size = columns != UNKNOWN, len(batch.bars)
        by_bar = np.ones(known.sum(), np.float32), (columns[known], bar[known])
        starts = np.append(0, np.cumsum(last + 1 - first))
        bars = np.arange(starts[-1]) + np.repeat(first - starts[:-1], np.diff(starts))
        covers = sparse.csr_array((np.ones(len(bars), np.float32), bars, starts), (len(first), size))
        by_word = sparse.csr_array(by_bar, (len(self.words.vocabulary_), size)) @ covers.T
        counts = Counts(by_word.T.tocsr())  # transposing sorts each row's columns
        counts.totals = (
            covers @ sparse.coo_array((np.ones(len(bar)), (bar, view)), (size, MAX_VIEWS + 1)).toarray()
        )
        return Encoded(self, Prepared(excerpts, None, own_input), counts, counts.totals.sum(axis=1))

    def known_words(self, batch: Batch) -> Iterator[tuple[Occurrences, np.ndarray]]:
        """Each piece's occurrences of the vocabulary's words, and their columns.

        They are sorted lot by lot, since a lot fits in the cache and the whole batch does not.
        """
        symbols, tables, spans = list[np.ndarray](), [], []
        for found, columns, piece in self._lots(batch):
            rows = np.flatnonzero(columns != UNKNOWN)
            rows = rows[np.argsort(piece[rows], kind="stable")]
            own, first, *others = vars(found[rows]).values()
            tables.append([first + sum(map(len, symbols)), *others, columns[rows]])
            symbols.append(own)
            ends = piece[rows].searchsorted(np.arange(len(batch) + 1)).tolist()
            spans.append(map(slice, ends, ends[1:]))
        joined = np.concatenate(symbols)
        for own in zip(*spans, strict=True):
            *places, columns = (
                np.concatenate([*map(getitem, each, own)]) for each in zip(*tables, strict=True)
            )
            yield Occurrences(joined, *places), columns

    def _lots(self, batch: Batch) -> Iterator[tuple[Occurrences, np.ndarray, np.ndarray]]:
        """All the words of a batch, with their columns and pieces."""
        words = self.words
        if isinstance(words, BatchTokeniser) and type(words).occurrences is BatchTokeniser.occurrences:
            lots: Any = ((lot.occurrences(), lot.piece) for lot in words.find(batch))
        else:
            lots = [
                (Occurrences.joined(parts := list(map(words.occurrences, batch.pieces))), numbers_of(parts))
            ]
        return ((found, words.vocabulary_.columns(found.codes()), piece) for found, piece in lots)

    def _encoded(self, tally: Tally, prepared: Prepared) -> Encoded:
        return Encoded(self, prepared, self.words.counts(tally), tally.lengths)


@dataclass(frozen=True)
class _Excerpts(Sequence[Piece]):
    """Cut only when asked for, as most models need just their words."""

    batch: Batch
    first: np.ndarray
    last: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, row: Any) -> Any:
        piece = self.batch.first_bar.searchsorted(self.first[row], side="right") - 1
        start = self.batch.first_bar[piece]
        return self.batch.pieces[piece].excerpt(self.first[row] - start, self.last[row] - start)


def fit_features_of_each(trains: Sequence[Encoded], max_threads: int | None = None) -> Iterator[None]:
    """Fit the feature models of encoders that were set alike, at once if they can. Yields after each."""
    model = trains[0].encoder.topics
    if not hasattr(model, "fit_each") or fit_arguments(model, trains[0]).keys() - {"groups", "monitor"}:
        yield from map_on_cores(lambda each: each.encoder.fit_features(each), trains, max_threads=max_threads)
        return
    taught = (_taught(model, each) for each in trains)
    sets = [(each.fitted_on, each.prepared.labels, each.prepared.groups) for each in taught]
    with errors_named_after(model):
        for train, fitted in zip(trains, model.fit_each(sets), strict=True):
            train.encoder.topics = fitted
            yield


def _taught(model: Any, encoded: Encoded) -> Encoded:
    """The pieces that a feature model learns from. One that needs labels would take "" for a class."""
    needs_labels = hasattr(model, "__sklearn_tags__") and get_tags(model).target_tags.required
    return labelled(encoded) if needs_labels else encoded


def threads_among(*parts: Any) -> int | None:
    """`max_threads` for using fitted parts side by side. One from outside may keep state between calls."""
    is_ours = all(part is None or type(part).__module__.startswith("muselets.") for part in parts)
    return threads_for(*parts) if is_ours else 1


def labelled(encoded: Encoded) -> Encoded:
    """The pieces that have a label."""
    labels = encoded.prepared.labels
    if labels is None or not len(rows := np.flatnonzero(labels != "")):
        raise MuseletsError("This model learns from labels, and no piece has one")
    return encoded if len(rows) == len(labels) else encoded[rows]


def fit_arguments(estimator: Any, encoded: Encoded, monitor: Monitor | None = None) -> dict[str, Any]:
    """What a study knows of the training pieces, as far as the estimator's `fit` asks for it by name."""
    words, prepared = encoded.encoder.words, encoded.prepared
    offered = {
        "groups": prepared.groups,
        "metadata": prepared.metadata,
        "views": words.vocabulary_.words.view,
        "view_names": words.views,
        "n_words": len(words.vocabulary_),
        "monitor": monitor,
    }
    asked = set(inspect.signature(estimator.fit).parameters)
    if "Group" in type(getattr(estimator, "cv", None)).__name__:  # a search passes groups on to its splitter
        asked.add("groups")
    return {name: value for name, value in offered.items() if name in asked}


def acceptable_to(estimator: Any, X: Any) -> Any:
    """`X`, made dense for a scikit-learn estimator that says that it takes no sparse input."""
    has_tags = type(estimator).__module__.startswith("sklearn.")  # others seldom set theirs
    if not has_tags or not sparse.issparse(X) or get_tags(estimator).input_tags.sparse:
        return X
    if X.shape[0] * X.shape[1] > _MAX_DENSE_VALUES:
        raise MuseletsError(
            f"{type(estimator).__name__} takes no sparse input, and {X.shape[0]:,} pieces by {X.shape[1]:,} "
            "words are too many to make dense. Set words.max_words"
        )
    return X.toarray()


@contextmanager
def errors_named_after(part: Any) -> Iterator[None]:
    """A ValueError is how an estimator refuses its input or settings, so the user gets it as one line."""
    try:
        yield
    except MuseletsError:
        raise
    except ValueError as error:
        raise MuseletsError(f"{type(part).__name__}: {error}") from error


def take_rows(column: Any, rows: np.ndarray) -> Any:
    if column is None:
        return None
    if isinstance(column, list | tuple):
        return [column[row] for row in rows.tolist()]
    takes = hasattr(column, "take") and not isinstance(column, np.ndarray)  # pieces, a corpus, a DataFrame
    return column.take(rows) if takes else column[rows]


def _in_time_order(found: Occurrences, columns: np.ndarray) -> np.ndarray:
    return columns[np.argsort(found.start, kind="stable")]
