"""Classifiers whose scores are linear in the features. Only fitting them needs torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from muselets.checks import check_choice, check_number
from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.errors import MuseletsError
from muselets.matrices import Matrix
from muselets.training.monitor import Monitor, check_trainer_options
from muselets.training.splits import inner_folds, tuning_sample

from .base import Classifier, Contributions, GradientClassifier, Problem, check_grid, check_penalty
from .calibration import Calibration, calibrate
from .submatrix import DualWeights, Submatrix

_INNER_FOLDS = 5
_TUNING_ROWS = 1000  # leaving groups out costs their cube
_STACK_VALUES = 1 << 27  # of the Gram matrices that a GPU factors at once
_PDA_TUNING_ROWS = 5000
_PDA_PENALTIES = (0.0, 1e-4, 0.1)
_PDA_SPARSE_PENALTIES = (0.1, 1.0, 3.0)
_MIN_SPARSE_PENALTY = 1e-4  # with more words than pieces, no penalty means no within-class variance
_MIN_SLOPE = 0.1  # so that calibration never discards the regression, however weak it looks


class LinearClassifier(Classifier):
    """Scores are `X @ weights_ + intercept_`."""

    weights_: np.ndarray
    intercept_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """`class_scores` in scikit-learn's shape: with two classes, the second's score less the first's."""
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _scores(self, X: Matrix) -> np.ndarray:
        return times_weights(X, self.weights_) + self.intercept_

    def _contributions(self, columns: np.ndarray, values: np.ndarray) -> Contributions:
        """The exact values of what `sampled_shares` estimates."""
        at_mean = 0 if self.mean_piece_ is None else self.mean_piece_ @ self.weights_
        mass = np.abs(values) / np.abs(values).sum()
        shares = values[:, None] * self.weights_[columns] - mass[:, None] * at_mean
        return Contributions(self.intercept_ + at_mean, columns, shares)


class SVM(GradientClassifier, LinearClassifier):
    """A linear support vector machine, one class against the rest. Scores are the margins.

    L-BFGS minimises |w|^2 / 2 + cost * sum(max(0, 1 - y (w.x + b))^2). Dense columns are standardised first.

    Parameters
    ----------
    cost : float, default=1.0
        The weight of the squared hinge loss, usually called C.
    seed : int, default=0
        Has no effect, as the minimum is unique.
    accelerator : str, default="auto"
        "cpu", "gpu", or "auto" for a GPU on large problems only.
    trainer : dict or None, default=None
        Arguments for Lightning's Trainer. An epoch is 10 iterations, and the default limit 200.

    Attributes
    ----------
    weights_, intercept_
        Columns x classes, and classes. See `Classifier` for the rest.

    Examples
    --------
    >>> SVM().fit([[0.9, 0.1], [0.2, 0.8]], ["Bach", "Monk"]).predict([[0.7, 0.3]]).tolist()
    ['Bach']
    """

    def __init__(
        self,
        cost: float = 1.0,
        seed: int = 0,
        accelerator: str = "auto",
        trainer: dict[str, Any] | None = None,
    ) -> None:
        self.cost = cost
        self.seed = seed
        self.accelerator = accelerator
        self.trainer = trainer

    def check(self) -> None:
        super().check()
        check_trainer_options(self.trainer, refused={"precision"})  # the line search needs float32
        check_number("cost", self.cost, 0)

    def _fit_together(self, models: list[Self], problems: list[Problem], monitor: Monitor | None) -> None:
        from .networks import Run, train_svms

        fitted = train_svms(problems, self.cost, Run(models[0].device_, self.trainer, monitor))
        for model, (weights, intercept) in zip(models, fitted, strict=True):
            model.weights_, model.intercept_ = weights, intercept


class Ridge(LinearClassifier):
    """Least squares on targets of +1 and -1, each piece weighted by the inverse of its class's size.

    Parameters
    ----------
    penalties : sequence of float, default=(0.1, 0.3, 1.0, 3.0)
        Candidates, in units of the pieces' mean squared distance from their centre, so that one grid suits
        any features. Dense columns are standardised first.
    calibrate : bool, default=True
        Whether to fit one slope and an offset per class on left-out groups, which makes the scores logits.
        With more words than pieces, the plain regression favours large classes.
    seed : int, default=0
        Seeds the sample of pieces that tuning uses.
    accelerator : str, default="auto"
        "cpu", "gpu", or "auto" for a GPU on large problems only.

    Attributes
    ----------
    penalty_
        The candidate that did best on left-out groups, in the units of the features.
    slope_, offsets_
        The calibration, which the weights and intercept include.
    weights_, intercept_
        Columns x classes, and classes. See `Classifier` for the rest.

    Examples
    --------
    >>> Ridge().fit([[0.9], [0.8], [0.2], [0.1]], list("aabb")).predict([[0.7]]).tolist()
    ['a']
    """

    takes_submatrix = True
    penalty_: float
    slope_: float
    offsets_: np.ndarray

    def __init__(
        self,
        penalties: Sequence[float] = (0.1, 0.3, 1.0, 3.0),
        calibrate: bool = True,
        seed: int = 0,
        accelerator: str = "auto",
    ) -> None:
        self.penalties = penalties
        self.calibrate = calibrate
        self.seed = seed
        self.accelerator = accelerator

    def check(self) -> None:
        check_grid("penalties", self.penalties, check_number, 0)
        check_choice("calibrate", self.calibrate, (False, True))

    def _fit_together(self, models: list[Self], problems: list[Problem], monitor: Monitor | None) -> None:
        """A CPU takes a fold on each core, and a GPU a stack of folds at a time."""
        from .gram import gram_pays, share_grams

        device, first, size = models[0].device_, problems[0].features, 1
        if isinstance(first, Submatrix):
            share_grams(first, self._scalings(problems[0]), device)
            if device == "cuda" and gram_pays(first.shared.by_piece):
                size = max(1, _STACK_VALUES // first.shared.by_piece.shape[0] ** 2)
        stacks = [[each[at : at + size] for at in range(0, len(each), size)] for each in (models, problems)]
        list(map_on_cores(self._fit_stack, *stacks, max_threads=None if device == "cpu" else 1))

    def _scalings(self, problem: Problem) -> dict[str, np.ndarray | None]:
        """The scalings of the columns whose Gram matrices a fit needs."""
        return {"all": None}

    def _fit_stack(self, models: list[Self], problems: list[Problem]) -> None:
        fits = fit_ridges(
            problems, self.penalties, None if self.calibrate else [], self.seed, models[0].device_
        )
        for model, fit in zip(models, fits, strict=True):
            model.weights_, model.intercept_, model.penalty_, (model.slope_, model.offsets_, _) = fit


class RidgeFit(NamedTuple):
    weights: Any
    intercept: np.ndarray
    penalty: float
    calibration: Calibration


def fit_ridges(
    problems: list[Problem], penalties: Any, calibrations: list[Calibration] | None, seed: int, device: str
) -> list[RidgeFit]:
    """Tune and solve one problem, or several folds as one stack.

    `calibrations` has one for each problem, or is empty for none, or None to fit them on left-out groups.
    """
    import torch

    from .least_squares import KernelRidge, Solution, padded_stack, regression, spread_of

    solvers, classes = [regression(each.features, device) for each in problems], [p.classes for p in problems]
    balances = [(sizes := np.bincount(each.labels)).mean() / sizes for each in problems]
    # A column of sample weights, then the targets.
    tables = [np.c_[own[p.labels], 2 * p.one_hot - 1] for p, own in zip(problems, balances, strict=True)]

    def sampled(most: int) -> tuple[list[np.ndarray], np.ndarray]:
        rows, groups = zip(*(tuning_sample(p.labels, p.groups, most, seed) for p in problems), strict=True)
        size = max(map(len, rows))
        return list(rows), padded_stack(
            [own + at * size for at, own in enumerate(groups)], (size,), -1
        ).numpy()

    def system(grams: list[Any], rows: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        size = max(map(len, rows))
        table = padded_stack(list(map(np.ndarray.__getitem__, tables, rows)), (size, 1 + max(classes))).to(
            device
        )
        return padded_stack(grams, (size, size)), table[..., :1], table[..., 1:]

    def calibrated(outputs: torch.Tensor, rows: list[np.ndarray]) -> list[Calibration]:
        # The pieces' weights are half-way between what is best for accuracy and for balanced accuracy.
        return [
            calibrate(found[: len(own), : p.classes], p.one_hot[own] * balance**0.5, _MIN_SLOPE, offsets=True)
            for found, own, p, balance in zip(outputs.cpu().numpy(), rows, problems, balances, strict=True)
        ]

    def column(values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values[:, None, None], device=device)

    rows, groups = sampled(_TUNING_ROWS)
    grams = [solver.gram_of(own) for solver, own in zip(solvers, rows, strict=True)]
    grid = np.unique(penalties)[::-1, None] * list(map(spread_of, grams))  # candidates x problems
    largest, best = max(map(len, tables)), np.zeros(len(problems), int)
    if len(grid) > 1 or (calibrations is None and largest <= _TUNING_ROWS):
        sample = system(grams, rows)
        trials = [calibrated(KernelRidge(*sample, column(each)).left_out(groups), rows) for each in grid]
        best = np.argmin([[each.loss for each in trial] for trial in trials], axis=0)
        # The best penalty hardly depends on the number of pieces, but the offsets do.
        if calibrations is None and largest <= _TUNING_ROWS:
            calibrations = [trials[choice][at] for at, choice in enumerate(best)]
    chosen, (rows, groups) = grid[best, np.arange(len(problems))], sampled(largest)

    if solvers[0].gram is not None:
        whole = KernelRidge(*system([solver.gram for solver in solvers], rows), column(chosen))
        calibrations = calibrated(whole.left_out(groups), rows) if calibrations is None else calibrations
        solutions = list(map(Solution, *whole.solution))
    else:  # too many pieces to leave each group out, so a fifth of them are
        [solver], [problem], table, start = solvers, problems, torch.as_tensor(tables[0], device=device), None
        if calibrations is None:
            is_held = inner_folds(problem.labels, groups[0], _INNER_FOLDS, seed)[0]
            held = torch.as_tensor(is_held.nonzero()[0], device=device)
            start = solver.solve(table[:, :1].index_fill(0, held, 0), table[:, 1:], chosen.item())
            calibrations = calibrated(start.outputs[None, held], [is_held.nonzero()[0]])
        solutions = [solver.solve(table[:, :1], table[:, 1:], chosen.item(), start)]

    fits = []
    for at, (solver, (coefficients, intercept, _)) in enumerate(zip(solvers, solutions, strict=True)):
        calibration = calibrations[at] if calibrations else Calibration(1.0, np.zeros(classes[at]), np.nan)
        own = coefficients if solver.gram is None else coefficients[: len(tables[at]), : classes[at]]
        weights, offsets = solver.linear_form(
            calibration.slope * own, calibration.slope * intercept[: classes[at]]
        )
        fits.append(RidgeFit(weights, offsets + calibration.offsets, float(chosen[at]), calibration))
    return fits


def times_weights(X: Any, weights: Any, columns: np.ndarray | None = None) -> np.ndarray:
    """`X[:, columns] @ weights` in float64, where the weights may be a fold's."""
    if isinstance(weights, DualWeights):
        return weights.outputs[X.rows] if isinstance(X, Submatrix) else times_weights(X, weights.primal)
    if isinstance(X, np.ndarray):
        return X @ weights
    row_of = np.arange(X.shape[1]) if columns is None else np.full(X.shape[1], -1)
    if columns is not None:
        row_of[columns] = np.arange(len(columns))
    if row_of.max() >= len(weights):
        raise MuseletsError("The classifier lacks weights for some words: its checkpoint is damaged")
    return _weighted_sums(X.indptr, X.indices, X.data, row_of, np.ascontiguousarray(weights))


@kernel(fastmath=True)
def _weighted_sums(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, row_of: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """SciPy would copy the columns that are read, and all the weights as float64."""
    sums = np.zeros((len(starts) - 1, weights.shape[1]))
    for piece in range(len(sums)):
        for entry in range(starts[piece], starts[piece + 1]):
            row, value = row_of[columns[entry]], np.float64(values[entry])
            for label in range(weights.shape[1] if row >= 0 else 0):
                sums[piece, label] += value * weights[row, label]
    return sums


class PDA(LinearClassifier):
    """Penalised discriminant analysis: LDA with covariance (within-class scatter + penalty * I) / pieces.

    Scores are log-posteriors, up to a constant for each piece (Hastie, Buja and Tibshirani 1995).

    Parameters
    ----------
    penalties : default=None
        Candidates. None is 0, 1e-4 and 0.1, or for sparse features 0.1, 1 and 3.
    seed : int, default=0
        Seeds the sample and the folds that tuning uses.
    accelerator : str, default="auto"
        "cpu", "gpu", or "auto" for a GPU on large problems only.

    Attributes
    ----------
    penalty_
        The candidate that was most accurate on held-out groups.
    weights_, intercept_
        Columns x classes, and classes. See `Classifier` for the rest.

    Examples
    --------
    >>> PDA().fit([[0.9], [0.8], [0.2], [0.1]], list("aabb")).predict([[0.7]]).tolist()
    ['a']
    """

    penalty_: float

    def __init__(
        self, penalties: Sequence[float] | None = None, seed: int = 0, accelerator: str = "auto"
    ) -> None:
        self.penalties = penalties
        self.seed = seed
        self.accelerator = accelerator

    def check(self) -> None:
        if self.penalties is not None:
            check_grid("penalties", self.penalties, check_penalty)

    def _fit(self, problem: Problem) -> None:
        default = _PDA_SPARSE_PENALTIES if problem.is_sparse else _PDA_PENALTIES
        penalties = np.unique(default if self.penalties is None else self.penalties)
        penalties = penalties[::-1].astype(np.float64)  # a tie goes to the strongest
        (self._fit_sparse if problem.is_sparse else self._fit_dense)(problem, penalties)

    def _fit_dense(self, problem: Problem, penalties: np.ndarray) -> None:
        import torch

        from .least_squares import discriminant

        rows, groups = tuning_sample(problem.labels, problem.groups, _PDA_TUNING_ROWS, self.seed)
        folds = inner_folds(problem.labels[rows], groups, _INNER_FOLDS, self.seed)[:, None, :, None]
        identity = np.eye(self.n_features_in_)
        arrays = problem.features, problem.one_hot, penalties[:, None, None] * identity, folds
        features, members, ridges, held = (torch.tensor(array, device=self.device_) for array in arrays)
        weights, intercept = discriminant(features[rows], members[rows] * ~held, ridges)  # folds x penalties
        is_right = (features[rows] @ weights + intercept).argmax(-1) == members[rows].argmax(-1)
        best = int((is_right & held[..., 0]).sum((0, 2)).argmax())

        weights, intercept = discriminant(features, members, ridges[best])
        self.penalty_ = float(penalties[best])
        self.weights_, self.intercept_ = weights.cpu().numpy(), intercept[0].cpu().numpy()

    def _fit_sparse(self, problem: Problem, penalties: np.ndarray) -> None:
        """Optimal scoring: the discriminant directions are in the span of a ridge regression on labels."""
        import torch

        from .least_squares import KernelRidge, discriminant, regression

        solver = regression(problem.features, self.device_)
        members = torch.as_tensor(problem.one_hot, device=self.device_)
        ones = torch.ones_like(members[:, :1])
        rows, groups = tuning_sample(problem.labels, problem.groups, _TUNING_ROWS, self.seed)
        gram = solver.gram_of(rows)

        def hits(penalty: float) -> int:
            outputs = KernelRidge(gram, ones[rows], members[rows], penalty).left_out(groups)
            return int((outputs.argmax(1) == members[rows].argmax(1)).sum())

        self.penalty_ = max(np.maximum(penalties, _MIN_SPARSE_PENALTY).tolist(), key=hits)

        # The outputs for all classes add up to 1, so the last is redundant.
        span = solver.solve(ones, members[:, :-1], self.penalty_)
        projected = span.outputs - span.intercept
        weights, intercept = discriminant(projected, members, self.penalty_ * span.coefficients.T @ projected)
        self.weights_, self.intercept_ = solver.linear_form(span.coefficients @ weights, intercept[0])
