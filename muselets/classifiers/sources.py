"""Ridge for pieces that may come from another source than the training pieces."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils import gen_batches

from muselets.errors import MuseletsError
from muselets.matrices import Matrix
from muselets.training.splits import tuning_sample
from muselets.words.style.views import EDITION, VIEWS

from .base import Contributions, Problem
from .calibration import Calibration
from .linear import Ridge, fit_ridges, times_weights
from .submatrix import DualWeights, Submatrix

ALL, NO_STAVES, NO_LENGTHS, PORTABLE = "all", "without staves", "without note lengths", "portable"
# By view number. The last place is for other words than style words, which may depend on anything.
_READS_STAVES = np.array([*(view.reads_staves for view in VIEWS), True])
_READS_LENGTHS = np.array([*(view.reads_lengths for view in VIEWS), True])
_PORTABLE_SCALES = np.sqrt([*(view.portable_weight / view.weight for view in VIEWS), 0], dtype=np.float32)
_NUMBERS = {view.name: number for number, view in enumerate(VIEWS)}

_HEAD_PENALTY = 0.05  # not tuned: left-out groups of one source say little about another
_EXAMPLES = 3000  # the most training pieces that a new piece's edition is compared with
_BATCH = 200  # pieces, whose distances then stay in the cache
# A piece is unlike a label's pieces if it is further from them all than this share of pieces are from the
# nearest of their own label. These are squared Hellinger distances, and the limit is kept in this range.
_USUAL_SHARE, _LIMIT_RANGE = 0.95, (0.1, 0.3)
_PLAUSIBLE = 0.1  # the probability that the labels whose edition a piece matches must have together
_STRAY_SHARE = 0.1  # so few played files among a label's scores do not teach how its performances look


class SourceAwareRidge(Ridge):
    """Ridge regressions on style words, of which each new piece gets the one that suits its source.

    One head reads every view. A piece whose staves or note lengths differ from the training pieces' gets a
    head without the views that read those. If both differ, or the timing does, it gets the portable head. A
    piece is compared only with the labels that the portable head finds plausible, so that it does not get a
    label merely for sharing that label's edition. On other features than style words this is `Ridge`.

    Parameters
    ----------
    penalties, calibrate, seed, accelerator
        As in `Ridge`.

    Attributes
    ----------
    penalty_, weights_, intercept_
        Of the head on every view.
    heads_
        The other heads by name, each as its columns, their weights and the intercept.
    editions_
        For each view of the edition: its columns, their values in the training pieces (in rows of length 1),
        and the distance beyond which a piece differs.
    example_labels_
        The label number of each of those pieces.

    Examples
    --------
    >>> import muselets
    >>> corpus = muselets.load_corpus()
    >>> model = muselets.MusicModel(muselets.StyleWords(), None, {"ridge": SourceAwareRidge()})
    >>> features = model.fit(corpus).transform(corpus.pieces[:1])
    >>> model.classifiers_["ridge"].source_differences(features)
    ['']
    """

    heads_: dict[str, Any]
    editions_: dict[str, tuple[np.ndarray, np.ndarray, float]]
    example_labels_: np.ndarray
    views_: np.ndarray
    view_baselines_: dict[str, np.ndarray]

    def __init__(
        self,
        penalties: Sequence[float] = (0.03, 0.1, 0.3),
        calibrate: bool = True,
        seed: int = 0,
        accelerator: str = "auto",
    ) -> None:
        super().__init__(penalties, calibrate, seed, accelerator)

    def fit(
        self, X: Any, y: Any, groups: Any = None, views: Any = None, view_names: Sequence[str] = ()
    ) -> Self:
        """`views` has each column's view, as an index into `view_names`."""
        return self._fit_models([self], [(X, y, groups, views, view_names)])[0]

    def source_differences(self, X: Any) -> list[str]:
        """For each piece, how it differs from the training pieces, as in "staves and bars", or ""."""
        X = self._checked(X)
        differs = self._differences(X, EDITION)
        found = ([EDITION[name] for name in differs if differs[name][row]] for row in range(X.shape[0]))
        return [" and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) for names in found]

    def chosen_heads(self, X: Any) -> np.ndarray:
        """For each piece, the head that judges it: "all", or a key of `heads_`."""
        return self._chosen_heads(self._checked(X))

    def _problem(
        self, X: Any, y: Any, groups: Any = None, views: Any = None, view_names: Sequence[str] = ()
    ) -> Problem:
        """Its views are the style views' own numbers, or None where there can be no other heads."""
        problem = super()._problem(X, y, groups, views)
        if views is None or not len(view_names) or not problem.is_sparse:
            return problem._replace(views=None)
        if not np.isin(views, range(len(view_names))).all():
            raise MuseletsError("Each column's view must be an index into view_names.")
        numbers = np.array([_NUMBERS.get(name, -1) for name in view_names])[np.asarray(views, int)]
        has_edition = np.isin(numbers, [_NUMBERS[name] for name in EDITION]).any()
        return problem._replace(views=numbers if has_edition and _PORTABLE_SCALES[numbers].any() else None)

    def _scalings(self, problem: Problem) -> dict[str, Any]:
        """For each head, what multiplies each column: 0 for those that it does not read."""
        if problem.views is None:
            return {ALL: None}
        return {
            ALL: None,
            NO_STAVES: (~_READS_STAVES[problem.views]).astype(np.float32),
            NO_LENGTHS: (~_READS_LENGTHS[problem.views]).astype(np.float32),
            PORTABLE: _PORTABLE_SCALES[problem.views],
        }

    def _fit_stack(self, models: list[Self], problems: list[Problem]) -> None:
        from .gram import share_grams

        scalings, first = self._scalings(problems[0]), problems[0].features
        if sparse.issparse(first):
            problems = [problems[0]._replace(features=(first := Submatrix.of(first)))]
            share_grams(first, scalings, models[0].device_)
        super()._fit_stack(models, problems)
        for model in models:
            model.heads_, model.editions_ = {}, {}
        if problems[0].views is None:
            return
        for name in (NO_STAVES, NO_LENGTHS, PORTABLE):
            fit = partial(self._fit_heads, name, scalings[name], models, problems)
            if name != PORTABLE and len(models) == 1 and problems[0].features.kept is not None:
                models[0].heads_[name] = fit  # many a fold has no piece that needs this head
            else:
                fit()
        for model, problem in zip(models, problems, strict=True):
            kept = problem.features.kept
            model._fit_editions(problem, True if kept is None else kept)
            if kept is None:  # a fold's model gives no evidence
                model._fit_baselines(problem)

    def _fit_heads(self, name: str, scales: np.ndarray, models: list[Self], problems: list[Problem]) -> None:
        scaled = [
            each._replace(features=replace(each.features, name=name, scales=scales)) for each in problems
        ]
        # Calibration is most of the work, and a head that has most of the views can do with the first one's.
        columns, first = np.flatnonzero(scales), [Calibration(m.slope_, m.offsets_, np.nan) for m in models]
        given = None if self.calibrate and name == PORTABLE else first
        fits = fit_ridges(scaled, [_HEAD_PENALTY], given, self.seed, models[0].device_)
        for model, (weights, intercept, *_) in zip(models, fits, strict=True):
            model.heads_[name] = (
                columns,
                weights if isinstance(weights, DualWeights) else weights[columns],
                intercept,
            )

    def _fit_editions(self, problem: Problem, kept: np.ndarray | bool) -> None:
        rows, groups = tuning_sample(problem.labels, problem.groups, _EXAMPLES, self.seed)
        self.example_labels_ = problem.labels[rows]
        for name in EDITION:
            if not len(columns := np.flatnonzero((problem.views == _NUMBERS[name]) & kept)):
                continue
            examples, nearest = _unit_rows(problem.features, columns)[rows], []
            for label in np.unique(self.example_labels_):
                own = self.example_labels_ == label
                is_other_work = groups[own] != groups[own, None]
                distances = _distances(examples[own], examples[own])
                nearest += distances.min(1, where=is_other_work, initial=1)[is_other_work.any(1)].tolist()
            limit = np.clip(np.quantile(nearest or [0], _USUAL_SHARE), *_LIMIT_RANGE)
            self.editions_[name] = columns, examples, float(limit)

    def _fit_baselines(self, problem: Problem) -> None:
        """Every piece has much of the same words, so against an empty piece those would outweigh the rest."""
        balance = 1 / (problem.classes * np.bincount(problem.labels))
        features: Any = problem.features
        shares = np.bincount(features.rows, balance[problem.labels], features.shared.by_piece.shape[0])
        mean = shares.astype(np.float32) @ features.shared.by_piece
        self.views_ = np.unique(np.asarray(problem.views), return_inverse=True)[1].astype(np.int8)
        by_view = sparse.csc_array((mean, self.views_, np.arange(len(mean) + 1)))
        heads = {name: self._head(name) for name in (ALL, *self.heads_)}
        self.view_baselines_ = {name: by_view[:, head[0]] @ head[1] for name, head in heads.items()}

    def _head(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if callable(fit := self.heads_.get(name)):
            fit()
        return self.heads_.get(name) or (np.arange(len(self.weights_)), self.weights_, self.intercept_)

    def _differences(self, X: Matrix, names: Iterable[str]) -> dict[str, np.ndarray]:
        """For each of these views of the edition, which pieces differ in it."""
        if not self.heads_ or not X.shape[0]:
            return {}
        plausibility = special.softmax(self._head_scores(PORTABLE, X), axis=1)
        members = np.eye(len(self.classes_), dtype=np.float32)[self.example_labels_]
        differs = {}
        for name in filter(self.editions_.__contains__, names):
            columns, examples, limit = self.editions_[name]
            too_few = _STRAY_SHARE * members.sum(axis=0) if name == "timing" else 0
            pieces = _unit_rows(X, columns)
            batches = (pieces[batch] for batch in gen_batches(len(pieces), _BATCH))
            matches = np.vstack([(_distances(batch, examples) <= limit) @ members for batch in batches])
            differs[name] = (plausibility * (matches > too_few)).sum(axis=1) <= _PLAUSIBLE
        return differs

    def _chosen_heads(self, X: Matrix) -> np.ndarray:
        """No default view reads note values or bars, so those choose nothing."""
        names = "staves", "note_lengths", "timing"
        differs, none = self._differences(X, names), np.zeros(X.shape[0], bool)
        staves, lengths, timing = (differs.get(name, none) for name in names)
        return np.select(
            [timing | (staves & lengths), staves, lengths], [PORTABLE, NO_STAVES, NO_LENGTHS], ALL
        )

    def _head_scores(self, name: str, X: Matrix) -> np.ndarray:
        columns, weights, intercept = self._head(name)
        return times_weights(X, weights, columns) + intercept

    def _scores(self, X: Matrix) -> np.ndarray:
        scores, chosen = super()._scores(X), self._chosen_heads(X)
        for name in self.heads_:
            if len(rows := np.flatnonzero(chosen == name)):
                scores[rows] = self._head_scores(name, X[rows])
        return scores

    def _contributions(self, columns: np.ndarray, values: np.ndarray) -> Contributions:
        if not self.heads_:
            return super()._contributions(columns, values)
        row = sparse.csr_array((values, columns, [0, len(columns)]), (1, self.n_features_in_), np.float32)
        name = self._chosen_heads(row)[0]
        read, weights, intercept = self._head(name)
        at = read.searchsorted(columns).clip(max=len(read) - 1) if name != ALL else columns
        in_row = read[at] == columns
        shares = np.zeros((len(columns), len(self.classes_)))
        shares[in_row] = values[in_row, None] * weights[at[in_row]]
        # A squared value is the word's share of its view, so each occurrence bears as much of the baseline.
        views = self.views_[columns]
        mass = values**2 / np.bincount(views, values**2)[views]
        baselines = mass[:, None] * self.view_baselines_[name][views]
        return Contributions(intercept + baselines.sum(axis=0), columns, shares - baselines)


def _unit_rows(X: Any, columns: np.ndarray) -> np.ndarray:
    dense = X.columns(columns).toarray()[X.rows] if isinstance(X, Submatrix) else X[:, columns].toarray()
    norms = np.linalg.norm(dense, axis=1, keepdims=True)
    return dense / np.where(norms > 0, norms, 1)


def _distances(pieces: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Half the squared distances between the rows, as one product."""
    own, other = ((rows**2).sum(axis=1) / 2 for rows in (pieces, examples))
    return np.c_[-pieces, own, np.ones_like(own)] @ np.c_[examples, np.ones_like(other), other].T
