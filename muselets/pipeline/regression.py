"""The whole way from pieces to a number, such as a year, with an interval and the bars that speak for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from muselets.classifiers.base import Contributions, sampled_shares
from muselets.classifiers.regression import RidgeRegression
from muselets.corpus import Corpus
from muselets.corpus.columns import read_column
from muselets.errors import MuseletsError
from muselets.matrices import Matrix
from muselets.pipeline.encoder import (
    Encoded,
    Encoder,
    Prepared,
    acceptable_to,
    errors_named_after,
    fit_arguments,
)
from muselets.pipeline.evidence import Evidence, explain_each
from muselets.pipeline.model import Music, MusicModel
from muselets.pipeline.network import Network, is_lightning_module
from muselets.pipeline.predictions import MOSTLY_UNKNOWN
from muselets.score import Piece
from muselets.topics.base import TopicModel
from muselets.training.monitor import Monitor
from muselets.words.base import Tokeniser

COVERAGE = 0.9
_RANGE_MARGIN = 0.05  # of the training range: the first and last pieces' own estimates scatter about its ends


@dataclass(frozen=True, eq=False)
class Estimates:
    """One entry per piece."""

    values: np.ndarray
    half_widths: np.ndarray  # of the 90% intervals; NaN if the model has none
    doubts: list[str]  # why each is unsure, or ""

    def columns(self) -> dict[str, Any]:
        """Those of `predictions.csv`."""
        low, high = (
            [None if np.isnan(end) else end for end in (self.values + sign * self.half_widths).tolist()]
            for sign in (-1, 1)
        )
        return {
            "predicted": self.values,
            "predicted_low": low,
            "predicted_high": high,
            "unsure": ["unsure" if doubt else "" for doubt in self.doubts],
            "why_unsure": self.doubts,
        }


class MusicRegressor(RegressorMixin, BaseEstimator):
    """Words, then features such as topics, then a regression: `MusicModel` for a number.

    `run_regression` also cross-validates it, which gives its estimates their intervals. Every method takes
    a list of pieces or a whole corpus.

    Parameters
    ----------
    words : Tokeniser
    topics : transformer, LightningModule or None, default=None
        As in `MusicModel`. A scikit-learn transformer gets the numbers as its `y`.
    regressor : regressor or None, default=None
        Any scikit-learn regressor. None is `RidgeRegression()`.
    length_cap : float or None, default=2.0
        As in `MusicModel`.

    Attributes
    ----------
    encoder_ : Encoder
        Holds the fitted `words` and `topics`.
    regressor_ : regressor
    target_ : str
        The name of the number.
    mean_, range_ : float, and list of two
        Of the training numbers. Bars speak for a value above or below that mean.
    half_width_, median_error_ : float or None
        Half of the 90% interval, and the median error, both from held-out composers or groups.

    Examples
    --------
    >>> import muselets
    >>> pieces = muselets.load_corpus().pieces[::20]
    >>> model = MusicRegressor(muselets.NgramWords(n=2)).fit(pieces, [len(each.bars) for each in pieces])
    >>> model.predict(pieces[:3]).shape
    (3,)
    """

    encoder_: Encoder
    regressor_: Any
    mean_: float
    range_: list[float]
    mean_features_: np.ndarray | None
    target_: str = "value"
    is_year_: bool = False
    half_width_: float | None = None
    median_error_: float | None = None

    def __init__(
        self, words: Tokeniser, topics: Any = None, regressor: Any = None, length_cap: float | None = 2.0
    ) -> None:
        self.words = words
        self.topics = topics
        self.regressor = regressor
        self.length_cap = length_cap

    @property
    def chosen_regressor(self) -> Any:
        return RidgeRegression() if self.regressor is None else self.regressor

    @property
    def sides(self) -> tuple[str, str]:
        """What bars can speak for."""
        return ("earlier", "later") if self.is_year_ else ("lower", "higher")

    def check(self) -> None:
        """Refuse bad settings, before any work."""
        regressor = self.chosen_regressor
        if is_lightning_module(regressor) or (
            isinstance(regressor, BaseEstimator) and is_classifier(regressor)
        ):
            raise MuseletsError(
                f"{type(regressor).__name__} is no regressor, which a number needs. Leave it out, or name "
                "one, as in classifier._target_=sklearn.svm.SVR"
            )
        self._with(regressor).check()

    def new_encoder(self) -> Encoder:
        return self._with(None).new_encoder()

    def fit(self, X: Music, y: Any, groups: Any = None) -> Self:
        """Fit on pieces and their numbers, with NaN for none. With a corpus, `y` may name a column."""
        self.check()
        self.target_, self.is_year_ = "value", False
        if isinstance(y, str):
            if not isinstance(X, Corpus) or (column := read_column(X, y, "y")).numbers is None:
                raise MuseletsError(f"y={y!r} needs a corpus with numbers in that column")
            self.target_, self.is_year_, y = column.name, column.is_year, column.numbers
        prepared, numbers = self.new_encoder().prepare(X), np.asarray(y, np.float64)
        if numbers.shape != (len(prepared),) or (groups is not None and len(groups) != len(prepared)):
            raise MuseletsError(f"y and groups need one value for each of the {len(prepared):,} pieces")
        if groups is not None:
            prepared = replace(prepared, groups=np.asarray(groups))
        rows = np.flatnonzero(~np.isnan(numbers))
        self.fit_prepared(self.new_encoder(), prepared[rows], numbers[rows])
        return self

    def fit_prepared(
        self, encoder: Encoder, prepared: Prepared, numbers: np.ndarray, monitor: Monitor | None = None
    ) -> Encoded:
        """Fit every step, and return the training pieces as the encoder sees them."""
        self.encoder_, self.half_width_, self.median_error_ = encoder, None, None
        if not isinstance(self.encoder_.topics, TopicModel | Network):  # those take labels as classes
            prepared = replace(prepared, labels=numbers)
        encoded = self.encoder_.fit_encode(prepared, monitor)
        self.regressor_ = regressor = clone(self.chosen_regressor, safe=False)
        with errors_named_after(regressor):
            regressor.fit(encoded.input_of(regressor), numbers, **fit_arguments(regressor, encoded))
        self.mean_, self.range_ = float(numbers.mean()), [float(numbers.min()), float(numbers.max())]
        self.mean_features_ = None if sparse.issparse(encoded.features) else encoded.features.mean(axis=0)
        return encoded

    def encode(self, X: Music) -> Encoded:
        check_is_fitted(self)
        return self.encoder_.encode(self.encoder_.prepare(X))

    def transform(self, X: Music) -> Matrix:
        """The features: topic proportions, or sparse weights where there is no model."""
        return self.encode(X).features

    def predict(self, X: Music) -> np.ndarray:
        return self.estimates(self.encode(X)).values

    def predict_interval(self, X: Music) -> np.ndarray:
        """Pieces x 2: the ends of an interval that held the true value for 90% of held-out pieces."""
        if self.half_width_ is None:
            raise MuseletsError("This model has no intervals. They come from `run_regression`")
        return self.predict(X)[:, None] + [-self.half_width_, self.half_width_]

    def estimates(self, encoded: Encoded) -> Estimates:
        values = _predicted(self.regressor_, encoded.input_of(self.regressor_))
        reasons = [
            encoded.unknown_share > MOSTLY_UNKNOWN,
            np.abs(values - np.mean(self.range_)) > (0.5 + _RANGE_MARGIN) * np.ptp(self.range_),
        ]
        doubts = np.select(reasons, ["most words are unknown", "outside the training range"], "").tolist()
        half_width = np.nan if self.half_width_ is None else self.half_width_
        return Estimates(values, np.full(len(values), half_width), doubts)

    def explain(self, piece: Piece, passages: int = 3) -> Evidence:
        """The bars that put the estimate above or below `mean_`. The margin is in the number's own unit."""
        return next(self.explain_each(self.encode([piece]), passages))

    def explain_each(self, encoded: Encoded, passages: int) -> Iterator[Evidence]:
        """`explain` for pieces that are already encoded."""
        model = self._with(None)
        model.encoder_, model.classifiers_ = self.encoder_, {"sides": _Sides(self)}
        return explain_each(model, encoded, range(len(encoded)), None, passages)

    def shown(self, number: float) -> str:
        """A value, with as many digits as its range deserves."""
        if self.is_year_:
            return f"{number:.0f}"
        digits = int(np.clip(2 - np.floor(np.log10(self.range_[1] - self.range_[0] or 1)), 0, 12))
        return f"{number:,.{digits}f}"

    def shown_error(self, number: float) -> str:
        return f"{number:.1f}" if self.is_year_ else self.shown(number)

    def _with(self, last_step: Any) -> MusicModel:
        return MusicModel(self.words, self.topics, last_step, self.length_cap)


class _Sides:
    """A regression as a classifier of two sides, whose margin is the estimate's distance from the mean."""

    _HALVES = np.array([-0.5, 0.5])

    def __init__(self, model: MusicRegressor) -> None:
        self.model, self.classes_ = model, np.array(model.sides)

    def class_scores(self, X: Matrix) -> np.ndarray:
        regressor = self.model.regressor_
        return np.outer(_predicted(regressor, acceptable_to(regressor, X)) - self.model.mean_, self._HALVES)

    def contributions(self, row: Matrix) -> Contributions:
        """From the regressor's weights if it has any, and otherwise sampled Shapley values."""
        stored, regressor = sparse.csr_array(row), self.model.regressor_
        columns, values = stored.indices, stored.data.astype(np.float64)
        score, weights = self.class_scores(row)[0], getattr(regressor, "coef_", None)
        if not len(columns):
            return Contributions(score, columns, np.zeros((0, 2)))
        if hasattr(regressor, "local_weights"):
            weights = regressor.local_weights(row)
        if isinstance(weights, np.ndarray) and weights.shape == row.shape[1:]:
            shares = np.outer(values * weights[columns], self._HALVES)
        else:
            mean = self.model.mean_features_
            shares = sampled_shares(self.class_scores, columns, values, row.shape[1], mean, 0).shares
        # Each feature also displaces its part of an average piece, so the shares add up to the score.
        shares += np.outer(np.abs(values) / np.abs(values).sum(), score - shares.sum(axis=0))
        return Contributions(np.zeros(2), columns, shares)


def _predicted(regressor: Any, X: Matrix) -> np.ndarray:
    with errors_named_after(regressor):
        values = np.asarray(regressor.predict(X), np.float64).ravel()
        if values.shape != X.shape[:1] or not np.isfinite(values).all():
            raise ValueError("it did not give one finite number for each piece")
    return values
