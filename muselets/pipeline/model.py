"""The whole way from pieces to labels, as one estimator."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from muselets.checks import check_choice, check_number
from muselets.classifiers.base import Classifier
from muselets.classifiers.calibration import probabilities
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.matrices import Matrix
from muselets.pipeline.encoder import Encoded, Encoder, errors_named_after, fit_arguments, labelled, take_rows
from muselets.pipeline.network import Network, NetworkClassifier, is_lightning_module
from muselets.pipeline.predictions import Predictions
from muselets.pipeline.typicality import Typicality
from muselets.score import Piece
from muselets.training.devices import threads_for
from muselets.training.monitor import Monitor
from muselets.words.base import Tokeniser, check_tokeniser

Music = Corpus | Sequence[Piece]

_LEAST_PROBABILITY = 1e-6  # trees and neighbours give exact zeros


class MusicModel(ClassifierMixin, BaseEstimator):
    """Words, then features such as topics, then one classifier or several.

    `fit` leaves each classifier's own probabilities. `run_study` also cross-validates, which picks the best
    classifier and calibrates them all. Every method takes a list of pieces or a whole corpus.

    Parameters
    ----------
    words : Tokeniser
    topics : transformer, LightningModule or None, default=None
        What makes the features: a topic model, any scikit-learn transformer of word counts, a
        `FeatureModel`, or a network. With None, the features are tf-idf weights.
    classifiers : classifier, LightningModule, dict of those by name, or None, default=None
        Any scikit-learn classifier works.
    length_cap : float or None, default=2.0
        While topics are fitted, a longer piece is scaled down to this many median pieces, so that a few long
        pieces cannot own them.

    Attributes
    ----------
    encoder_ : Encoder
        Holds the fitted `words` and `topics`.
    classifiers_ : dict
        The fitted classifiers by name. The first is the default.
    classes_ : ndarray of shape (n_classes,)
    temperatures_ : dict
        Each calibrated classifier's softmax temperature.
    typicality_ : Typicality or None
        What refuses strangers. None for a format-1 checkpoint, or a corpus of very few works.
    foreign_stretches_ : dict
        From a study: for each classifier and size of window, how each held-out work's windows fared.
    candidate_ : dict or None
        From a study of one candidate: the `name`, and the rates of true and false acceptance.

    Examples
    --------
    >>> import muselets
    >>> corpus = muselets.load_corpus()
    >>> model = MusicModel(muselets.NgramWords(), None, muselets.Ridge()).fit(corpus)
    >>> model.predict(corpus.pieces[:1]).tolist()
    ['Bach chorale']
    """

    encoder_: Encoder
    classifiers_: dict[str, Any]
    temperatures_: dict[str, float]
    mean_features_: np.ndarray | None = None  # of dense training features: the baseline of the evidence
    typicality_: Typicality | None = None
    foreign_stretches_: Mapping[str, dict[int, np.ndarray]] = MappingProxyType({})
    candidate_: dict[str, Any] | None = None

    def __init__(
        self, words: Tokeniser, topics: Any = None, classifiers: Any = None, length_cap: float | None = 2.0
    ) -> None:
        self.words = words
        self.topics = topics
        self.classifiers = classifiers
        self.length_cap = length_cap

    @property
    def feature_model(self) -> Any:
        return Network(self.topics) if is_lightning_module(self.topics) else self.topics

    @property
    def named_classifiers(self) -> dict[str, Any]:
        given = self.classifiers
        if not isinstance(given, Mapping):
            given = {} if given is None else {type(given).__name__.lower(): given}
        return {
            n: NetworkClassifier(each) if is_lightning_module(each) else each for n, each in given.items()
        }

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.classifiers_[self.classifier_name()].classes_)

    @property
    def accelerator(self) -> str:
        """That of the first step that has one; the baselines follow it."""
        steps = [self.feature_model, *self.named_classifiers.values()]
        return next((step.accelerator for step in steps if hasattr(step, "accelerator")), "cpu")

    def check(self) -> None:
        """Refuse bad settings, before any work."""
        if self.length_cap is not None:
            check_number("length_cap", self.length_cap, 0)
        check_tokeniser(self.words)
        if self.topics is not None:
            _check_part(self.feature_model, "a model", "transform")
            check_choice(
                "A model's reads", self.new_encoder().reads, ("counts", "sequences", "pieces", "corpus")
            )
        for classifier in self.named_classifiers.values():
            _check_part(classifier, "a classifier", "predict")
            if self.topics is not None and getattr(classifier, "wants_counts", False):
                raise MuseletsError("The profile classifier compares word counts, not topics: add model=none")

    def new_encoder(self) -> Encoder:
        return clone(Encoder(self.words, self.feature_model, self.length_cap))

    def fit(self, X: Music, y: Any = None, groups: Any = None, metadata: Any = None) -> Self:
        """Fit on pieces, their labels, their groups and a dict or DataFrame of other columns.

        A corpus has all of these itself. Pieces labelled "" shape the words and features only.
        """
        self.check()
        encoder = self.new_encoder()
        prepared = encoder.prepare(X)

        def column(name: str, values: Any) -> np.ndarray:
            if len(values) != len(prepared):
                raise MuseletsError(f"There are {len(prepared):,} pieces but {len(values):,} {name}")
            return np.array(np.asarray(values).tolist())  # text from pandas comes as objects

        given: dict[str, Any] = {"labels": y, "groups": groups}
        given = {name: column(name, values) for name, values in given.items() if values is not None}
        if metadata is not None:
            given["metadata"] = {name: column(f"values of {name}", metadata[name]) for name in metadata}
        encoded = encoder.fit_encode(replace(prepared, **given))
        self.fit_encoded(encoded).fit_typicality(encoded)
        return self

    def for_folds(self, encoded: Encoded) -> Encoded:
        """`encoded`, in a form that lets all folds share one Gram matrix if that changes no result."""
        words, classifiers = encoded.encoder.words, self.named_classifiers.values()
        is_possible = (
            self.topics is None
            and encoded.encoder.weights_.by_piece_alone_
            and all(getattr(each, "takes_submatrix", False) for each in classifiers)
            # Then a fold's words are those of the corpus, less the rarest.
            and (type(words).learn, words.max_share, words.max_words) == (Tokeniser.learn, 1, None)
        )
        return encoded.shared() if is_possible else encoded

    def fit_encoded(self, encoded: Encoded, monitors: Mapping[str, Monitor] | None = None) -> Self:
        """Adopt the fitted encoder of `encoded`, and fit the classifiers on its labelled pieces."""
        self.encoder_, self.classifiers_, self.temperatures_ = encoded.encoder, {}, {}
        if encoded.prepared.labels is None or not np.any(encoded.prepared.labels != ""):
            return self
        for name, classifier in self.named_classifiers.items():
            [self.classifiers_[name]] = fit_classifier(classifier, [encoded], (monitors or {}).get(name))
        if self.classifiers_ and isinstance(encoded.features, np.ndarray):
            self.mean_features_ = labelled(encoded).features.mean(axis=0)
        return self

    def fit_typicality(self, encoded: Encoded, authors: np.ndarray | None = None) -> np.ndarray:
        """Returns two rows: each piece's typicality without its group, and without its author; or NaN."""
        self.typicality_, found = None, np.full((2, len(encoded)), np.nan)
        if self.classifiers_:
            rows, judge = np.flatnonzero(encoded.prepared.labels != ""), Typicality()
            known = encoded.prepared[rows]
            with suppress(TooLittleDataError):
                found[:, rows] = judge.fit_held_out(
                    known.pieces, known.labels, known.groups, take_rows(authors, rows)
                )
                self.typicality_ = judge
        return found

    def encode(self, X: Music) -> Encoded:
        check_is_fitted(self)
        return self.encoder_.encode(self.encoder_.prepare(X))

    def transform(self, X: Music) -> Matrix:
        """The features: topic proportions, or sparse weights where there is no model."""
        return self.encode(X).features

    def predict(self, X: Music, classifier: str | None = None) -> np.ndarray:
        """Each piece's likeliest training label."""
        best = self.predict_proba(X, classifier).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Music, classifier: str | None = None) -> np.ndarray:
        """Each label's probability, supposing that the piece has one of them."""
        return self._probabilities(self.encode(X), classifier)

    def verdicts(self, X: Music, classifier: str | None = None) -> list[str]:
        """For each piece a label, "undecided" or "none of these"."""
        return self.predictions(self.encode(X), classifier).verdicts

    def predictions(
        self, encoded: Encoded, classifier: str | None = None, temperature: Any = None
    ) -> Predictions:
        """`temperature`, one number or a column of them, replaces the one for whole pieces."""
        chosen, judge = self.classifiers_[self.classifier_name(classifier)], self.typicality_
        differences = getattr(chosen, "source_differences", None)
        return Predictions(
            self.classes_,
            self._probabilities(encoded, classifier, temperature),
            encoded.unknown_share,
            None if judge is None else judge.score_samples(encoded.prepared.pieces),
            {} if judge is None else judge.own_,
            differences and differences(encoded.input_of(chosen)),
        )

    def classifier_name(self, name: str | None = None) -> str:
        """The default classifier's name, or `name` if this model has such a classifier."""
        check_is_fitted(self)
        if not self.classifiers_:
            raise MuseletsError(
                "This model was fitted without labels or classifiers, so it cannot label pieces"
            )
        if name is not None:
            check_choice("classifier", name, self.classifiers_)
        return name or next(iter(self.classifiers_))

    def _probabilities(self, encoded: Encoded, classifier: str | None, temperature: Any = None) -> np.ndarray:
        name = self.classifier_name(classifier)
        chosen = self.classifiers_[name]
        temperature = self.temperatures_.get(name, 1.0) if temperature is None else temperature
        return probabilities(class_scores(chosen, encoded.input_of(chosen)), temperature)


def fit_classifier(
    classifier: Any, training_sets: Sequence[Encoded], monitor: Monitor | None = None
) -> list[Any]:
    """A fitted copy for each training set. A classifier with `fit_each` gets them all at once."""
    sets = [labelled(each) for each in training_sets]
    extras = [fit_arguments(classifier, each, monitor) for each in sets]
    views = [
        name for name in ("views", "view_names") if name in extras[0] and isinstance(classifier, Classifier)
    ]

    def fit_one(encoded: Encoded, arguments: dict[str, Any]) -> Any:
        fitted = clone(classifier, safe=False)
        fitted.fit(encoded.input_of(classifier), encoded.prepared.labels, **arguments)
        return fitted

    with errors_named_after(classifier):
        if (
            hasattr(classifier, "fit_each")
            and not monitor
            and extras[0].keys() <= {"groups", "monitor", *views}
        ):
            return classifier.fit_each(
                [
                    (
                        each.input_of(classifier),
                        each.prepared.labels,
                        each.prepared.groups,
                        *map(own.get, views),
                    )
                    for each, own in zip(sets, extras, strict=True)
                ]
            )
        return list(map_on_cores(fit_one, sets, extras, max_threads=threads_for(classifier)))


def class_scores(classifier: Any, X: Matrix) -> np.ndarray:
    """Pieces x classes, from any classifier: log-probabilities, else margins, else 1 for its answer."""
    with errors_named_after(classifier):
        if hasattr(classifier, "class_scores"):
            scores = classifier.class_scores(X)
        elif hasattr(classifier, "predict_proba"):
            scores = np.log(np.maximum(classifier.predict_proba(X), _LEAST_PROBABILITY))
        elif hasattr(classifier, "decision_function"):
            scores = np.asarray(classifier.decision_function(X))
            scores = scores if scores.ndim == 2 else np.c_[-scores, scores] / 2
        else:
            scores = np.asarray(classifier.predict(X))[:, None] == np.asarray(classifier.classes_)
        scores = np.asarray(scores, np.float64)
        if scores.shape != (X.shape[0], len(classifier.classes_)) or not np.isfinite(scores).all():
            raise ValueError("it did not give one finite score for each piece and label")
    return scores


def _check_part(part: Any, role: str, method: str) -> None:
    if isinstance(part, type) or not (hasattr(part, "fit") and hasattr(part, method)):
        name = getattr(part, "__name__", type(part).__name__)
        raise MuseletsError(f"{name} cannot be {role}: that needs an object with fit and {method}")
    with errors_named_after(part):
        if hasattr(part, "check"):
            part.check()
        elif hasattr(part, "_parameter_constraints"):  # what scikit-learn would check in the first fold
            part._validate_params()
