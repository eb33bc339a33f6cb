"""What every classifier shares: checking and batching its fits, and explaining its scores.

Features are dense (such as topic proportions) or sparse (word weights, each row of length about 1).
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import column_or_1d

from muselets.checks import check_number, check_whole
from muselets.cores import map_on_cores, serial_operations
from muselets.errors import MuseletsError
from muselets.matrices import Matrix, checked_matrix
from muselets.training.devices import threads_for, wants_gpu
from muselets.training.monitor import VALIDATION_OPTIONS, Monitor, check_trainer_options
from muselets.training.splits import tuning_sample

from .submatrix import MAX_GRAM_ROWS, Submatrix

_LARGE_VALUES = 4_000_000
_SHAPLEY_ORDERS = 8  # each is also walked backwards
_MAX_SHAPLEY_STEPS = 32
# Training is full-batch, in one process, on the device that the estimator's own `accelerator` picks.
_REFUSED_OPTIONS = VALIDATION_OPTIONS | {"accelerator", "devices", "num_nodes", "strategy", "sync_batchnorm"}
_REFUSED_OPTIONS |= {"accumulate_grad_batches", "limit_train_batches", "use_distributed_sampler"}
_REFUSED_OPTIONS |= {"gradient_clip_algorithm", "gradient_clip_val", "overfit_batches"}


class Problem(NamedTuple):
    """One checked training set. Labels and groups are numbered from 0."""

    features: Any  # a Matrix, or for a classifier that takes one, a Submatrix
    labels: np.ndarray
    groups: np.ndarray
    classes: int
    views: np.ndarray | None = None  # each column's kind of word

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.features, np.ndarray)

    @property
    def one_hot(self) -> np.ndarray:
        return np.eye(self.classes)[self.labels]

    def sample(self, max_rows: int, seed: int) -> "Problem":
        """At most `max_rows` of the pieces, to tune on."""
        rows, groups = tuning_sample(self.labels, self.groups, max_rows, seed)
        features = self.features[rows] if len(rows) < len(self.labels) else self.features
        return self._replace(features=features, labels=self.labels[rows], groups=groups)


class Contributions(NamedTuple):
    base: np.ndarray  # classes: the scores of the baseline piece
    columns: np.ndarray  # the piece's non-zero columns, ascending
    shares: np.ndarray  # columns x classes


class Classifier(ClassifierMixin, BaseEstimator):
    """The base of the classifiers. A subclass gives `_fit` (or `_fit_together`) and `_scores`.

    Attributes
    ----------
    classes_
        The labels, sorted.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    mean_piece_
        The baseline of `contributions`: the mean of dense features, or None for the empty piece.
    device_
        Where the fit ran: "cpu" or "cuda".
    """

    wants_counts: ClassVar[bool] = False  # raw word counts, in place of proportions or weights
    takes_submatrix: ClassVar[bool] = False  # so that folds can share one Gram matrix
    _large_rows: ClassVar[int] = 5000  # a larger problem keeps every core busy, so it is fitted alone

    seed: int
    classes_: np.ndarray
    n_features_in_: int
    mean_piece_: np.ndarray | None
    device_: str

    def check(self) -> None:
        """Raise `MuseletsError` for a setting that cannot work."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit and tune. Tuning never splits the pieces of one group."""
        return self._fit_models([self], [(X, y, groups)])[0]

    def fit_each(self, problems: Sequence[tuple[Any, ...]]) -> list[Self]:
        """A fitted clone for each `(X, y, groups)`, exactly what `fit` gives on each, but sooner."""
        parameters = self.get_params()
        return self._fit_models([type(self)(**parameters) for _ in problems], problems)

    def class_scores(self, X: Any) -> np.ndarray:
        """Pieces x classes: log-probabilities or margins. The highest in a row is the prediction."""
        X = self._checked(X)
        return self._scores(X) if X.shape[0] else np.empty((0, len(self.classes_)))

    def predict(self, X: Any) -> np.ndarray:
        best = self.class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of `class_scores`, not calibrated."""
        return special.softmax(self.class_scores(X), axis=1)

    def contributions(self, row: Any) -> Contributions:
        """Share one piece's scores among its non-zero columns: they are `base + shares.sum(0)`."""
        row = self._checked(row)
        if row.shape[0] != 1:
            raise MuseletsError(f"Contributions are for one piece at a time, not {row.shape[0]}.")
        columns = row.nonzero()[1].astype(np.int64)
        if not len(columns):
            return Contributions(self._scores(row)[0], columns, np.empty((0, len(self.classes_))))
        values = row[0, columns] if isinstance(row, np.ndarray) else row.data
        return self._contributions(columns, values.astype(np.float64))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = self.wants_counts
        return tags

    def _fit(self, problem: Problem) -> None:
        raise NotImplementedError

    def _fit_together(self, models: list[Self], problems: list[Problem], monitor: Monitor | None) -> None:
        """Fit each model on its problem. All are for one device."""
        list(map_on_cores(type(self)._fit, models, problems, max_threads=threads_for(models[0])))

    def _work(self, problem: Problem) -> float:
        """Roughly, the multiply-adds of a fit: by default, those of one linear solve."""
        passes = 50 if problem.is_sparse else problem.features.shape[1]
        return float(problem.features.size) * problem.classes * passes

    def _scores(self, X: Matrix) -> np.ndarray:
        raise NotImplementedError

    def _contributions(self, columns: np.ndarray, values: np.ndarray) -> Contributions:
        return sampled_shares(self._scores, columns, values, self.n_features_in_, self.mean_piece_, self.seed)

    def _fit_models(
        self, models: list[Self], arguments: Sequence[tuple[Any, ...]], monitor: Monitor | None = None
    ) -> list[Self]:
        check_whole("seed", self.seed, 0, 2**32 - 1)
        self.check()
        together: dict[str, dict[int, Problem]] = {"cpu": {}, "cuda": {}}
        for index, (model, given) in enumerate(zip(models, arguments, strict=True)):
            problem = model._problem(*given)
            is_large = len(problem.labels) > self._large_rows or problem.features.size > _LARGE_VALUES
            if isinstance(problem.features, Submatrix):  # it holds no values, and its Gram matrix is shared
                is_large = problem.features.shared.by_piece.shape[0] > MAX_GRAM_ROWS
            if is_large:
                self._fit_together([model], [problem], monitor)
            else:
                together[model.device_][index] = problem
        for problems in filter(None, together.values()):
            with serial_operations():
                self._fit_together([models[index] for index in problems], list(problems.values()), monitor)
        return models

    def _problem(self, X: Any, y: Any, groups: Any = None, views: Any = None) -> Problem:
        """Check a training set, and set the attributes that every classifier has."""
        if not isinstance(X, Submatrix):
            X = checked_matrix(self, X, reset=True, counts=self.wants_counts)
        rows, self.n_features_in_ = X.shape
        if y is None:
            raise MuseletsError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = np.asarray(y)
        y = column_or_1d(y, warn=True) if y.shape == (rows, 1) else y
        classes, labels = _numbered(y, rows, "label per piece")
        if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == classes.round())).all():
            raise MuseletsError("Unknown label type: continuous. Labels are texts or whole numbers.")
        if len(classes) < 2:
            raise MuseletsError("A classifier needs two labels or more, and got one class.")
        groups = np.arange(rows) if groups is None else _numbered(groups, rows, "group per piece")[1]
        views = None if views is None else _numbered(views, X.shape[1], "view per column")[1]
        problem = Problem(X, labels, groups, len(classes), views)
        self.classes_, self.mean_piece_ = classes, None if problem.is_sparse else X.mean(axis=0)
        on_gpu = wants_gpu(getattr(self, "accelerator", "cpu"), self._work(problem))
        self.device_ = "cuda" if on_gpu else "cpu"
        return problem

    def _checked(self, X: Any) -> Matrix:
        if isinstance(X, Submatrix):
            return X
        is_sparse = getattr(self, "mean_piece_", None) is None
        return checked_matrix(self, X, reset=False, counts=self.wants_counts, as_sparse=is_sparse)


class GradientClassifier(Classifier):
    """A classifier that Lightning trains. Several problems are stacked in one module."""

    _large_rows = 20_000
    trainer: dict[str, Any] | None

    def check(self) -> None:
        check_trainer_options(self.trainer, refused=_REFUSED_OPTIONS)

    def fit(self, X: Any, y: Any, groups: Any = None, monitor: Monitor | None = None) -> Self:
        """Fit and tune. Tuning never splits the pieces of one group. `monitor` says where to log."""
        return self._fit_models([self], [(X, y, groups)], monitor)[0]

    def fit_each(self, problems: Sequence[tuple[Any, ...]]) -> list[Self]:
        if not self.trainer:
            return super().fit_each(problems)
        # A user's callback or limit on steps must act on one problem, so each gets its own Trainer.
        return [type(self)(**self.get_params()).fit(*problem) for problem in problems]


def sampled_shares(
    score: Callable[[Matrix], np.ndarray],
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    mean_piece: np.ndarray | None,
    seed: int,
) -> Contributions:
    """Sampled Shapley values: add the columns in random orders, and credit each with the change in `score`.

    A missing word leaves nothing. A missing topic leaves its mass to `mean_piece`, so that what is scored is
    still a mixture. Many columns are added in blocks, which share a change by mass.
    """
    rng = np.random.default_rng(seed)
    steps = min(len(columns), _MAX_SHAPLEY_STEPS)
    mass = np.abs(values) / np.abs(values).sum()
    step_of = (
        np.array([rng.permutation(len(columns)) for _ in range(_SHAPLEY_ORDERS)]) * steps // len(columns)
    )
    step_of = np.concatenate([step_of, steps - 1 - step_of])
    is_added = (step_of[:, None, :] < np.arange(steps + 1)[:, None]).reshape(-1, len(columns))

    rows, kept = is_added.nonzero()
    pieces = sparse.csr_array((values[kept], (rows, columns[kept])), shape=(len(is_added), width))
    if mean_piece is None:
        scores = score(pieces.astype(np.float32))
    else:
        scores = score(pieces.toarray() + np.outer(~is_added @ mass, mean_piece))

    shares = np.zeros((len(columns), scores.shape[1]))
    for step, path in zip(step_of, scores.reshape(len(step_of), steps + 1, -1), strict=True):
        shares += np.diff(path, axis=0)[step] * (mass / np.bincount(step, mass)[step])[:, None]
    return Contributions(scores[0], columns, shares / len(step_of))


def standardiser(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `mean` and `scale` that make `(features - mean) * scale` standard, and constant columns 0."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    varies = spread > 1e-7 * np.abs(mean)
    return mean, np.divide(1, spread, out=np.zeros_like(spread), where=varies)


def heaviest_columns(features: sparse.csr_array, count: int) -> np.ndarray:
    """The `count` columns with the largest sums of squares, ascending."""
    weight = np.bincount(features.indices, features.data**2, features.shape[1])
    return np.sort(np.argsort(-weight, kind="stable")[:count])


def check_grid(name: str, values: Any, check: Callable[..., None], *bounds: float) -> None:
    """Apply one of `muselets.checks` to a value, or to each of a list of values to tune over."""
    listed = list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]
    if not listed:
        raise MuseletsError(f"{name} needs at least one value")
    for value in listed:
        check(name, value, *bounds)


def check_penalty(name: str, value: object) -> None:
    if value != 0:
        check_number(f"{name}, unless 0,", value, 0)


def _numbered(values: Any, length: int, what: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(values)
    if values.dtype == object:  # as from pandas; a checkpoint holds no objects
        values = np.array(values.tolist())
    if values.shape != (length,):
        raise MuseletsError(f"Expected one {what} ({length}), and got shape {values.shape}.")
    if values.dtype == object or (values != values).any():
        raise MuseletsError(f"Expected one {what}, and some are missing.")
    return np.unique(values, return_inverse=True)
