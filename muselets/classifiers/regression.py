"""Ridge regression on a number, tuned for pieces from groups that it has not seen."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from muselets.checks import check_choice, check_number
from muselets.errors import MuseletsError
from muselets.matrices import checked_matrix
from muselets.training.devices import wants_gpu

from .base import check_grid

_TUNING_ROWS = 1000  # leaving groups out costs their cube
_MIN_TUNING_GROUPS = 3
_MIN_CALIBRATION_GROUPS = 8
_PERIODS = 24
_PERIOD_WIDTH = 0.4  # in standard deviations of the number
_FLOOR = 1e-6  # a piece that is near no period gets their middle
_PATH_STEPS = 64
_NUDGE = 1e-4


class RidgeRegression(RegressorMixin, BaseEstimator):
    """Least squares with a penalty that is chosen on left-out groups, each of which counts equally.

    Style does not move along one line: a figure can rise, flourish and go out of fashion. So besides the
    number itself, the regression can learn a piece's nearness to each of 24 overlapping periods. The
    estimate is then a mean of the periods' centres, weighted by the square of that nearness.

    Parameters
    ----------
    penalties : sequence of float, default=(0.03, 0.3, 3.0, 30.0)
        Candidates, in units of the pieces' mean squared distance from their centre. Dense columns are
        standardised first.
    form : "auto", "linear" or "periods", default="auto"
        "auto" takes the one with the smaller mean error on left-out groups.
    calibrate : bool, default=True
        Whether to correct the estimates by those for left-out, familiar and training pieces. The regression
        draws an unfamiliar piece towards the middle, and this undoes that. It needs eight groups.
    seed : int, default=0
        Seeds the sample of pieces that tuning uses.
    accelerator : str, default="auto"
        "cpu", "gpu", or "auto" for a GPU on large problems only.

    Attributes
    ----------
    weights_, intercept_ : ndarray of shape (n_features, n_outputs), and of shape (n_outputs,)
        There is one output, or one for each period.
    centres_ : ndarray of shape (n_outputs,) or None
        Of the periods, less the mean of the training numbers; None for the linear form.
    calibration_ : ndarray of shape (4,)
        The coefficients that turn the raw estimate into the final one.
    penalty_ : float
        The chosen candidate, in the units of the features.

    Examples
    --------
    >>> model = RidgeRegression(penalties=[1e-6]).fit([[0.1], [0.2], [0.4]], [1700, 1750, 1850])
    >>> model.predict([[0.3]]).round().tolist()
    [1800.0]
    """

    weights_: np.ndarray
    intercept_: np.ndarray
    centres_: np.ndarray | None
    mean_outputs_: np.ndarray
    calibration_: np.ndarray
    penalty_: float
    device_: str

    def __init__(
        self,
        penalties: Sequence[float] = (0.03, 0.3, 3.0, 30.0),
        form: str = "auto",
        calibrate: bool = True,
        seed: int = 0,
        accelerator: str = "auto",
    ) -> None:
        self.penalties = penalties
        self.form = form
        self.calibrate = calibrate
        self.seed = seed
        self.accelerator = accelerator

    def check(self) -> None:
        check_grid("penalties", self.penalties, check_number, 0)
        check_choice("form", self.form, ("auto", "linear", "periods"))
        check_choice("calibrate", self.calibrate, (False, True))

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit and tune. Tuning never splits the pieces of one group, if there are three groups or more."""
        import torch

        from .least_squares import KernelRidge, regression, spread_of

        self.check()
        X, y = checked_matrix(self, X, reset=True), np.asarray(y, np.float64)
        if y.shape != X.shape[:1] or len(y) < 2 or not np.isfinite(y).all():
            raise MuseletsError("A regression needs two pieces or more, and one finite number for each.")
        self.device_ = "cuda" if wants_gpu(self.accelerator, 50.0 * X.size) else "cpu"
        solver, mean = regression(X, self.device_), float(y.mean())
        centres = np.linspace(y.min(), y.max(), _PERIODS) - mean
        nearness = np.exp(-(((y[:, None] - mean - centres) / (_PERIOD_WIDTH * y.std() or 1)) ** 2) / 2)
        targets = torch.as_tensor(np.c_[y - mean, nearness], device=self.device_)
        ones = torch.ones_like(targets[:, :1])

        rows = np.sort(np.random.default_rng(self.seed).permutation(len(y))[:_TUNING_ROWS])
        group = np.unique(rows if groups is None else np.asarray(groups)[rows], return_inverse=True)[1]
        if group.max() + 1 < _MIN_TUNING_GROUPS:
            group = np.arange(len(rows))
        gram, truth, weights = solver.gram_of(rows), y[rows] - mean, 1 / np.bincount(group)[group]
        calibrates = self.calibrate and group.max() + 1 >= _MIN_CALIBRATION_GROUPS
        forms = {"linear": (slice(1), None), "periods": (slice(1, None), centres)}
        candidates = []
        for penalty in (np.unique(self.penalties)[::-1] * spread_of(gram)).tolist():
            # The outputs for each piece without its group, without the piece alone, and with it.
            ridge = KernelRidge(gram, ones[rows], targets[rows], penalty)
            seen = [ridge.left_out(group)]
            if calibrates:
                seen += [ridge.left_out(np.arange(len(rows))), ridge.solution.outputs]
            for form in forms if self.form == "auto" else [self.form]:
                terms = [_terms(each[:, forms[form][0]].cpu().numpy(), forms[form][1]) for each in seen]
                calibration = _calibration(terms, truth, weights) if calibrates else np.array([0.0, 1, 0, 0])
                error = weights @ np.abs(terms[0] @ calibration - truth)
                candidates.append((error, penalty, form, calibration))
        _, self.penalty_, form, self.calibration_ = min(candidates, key=lambda each: each[0])
        self.calibration_[0] += mean

        columns, self.centres_ = forms[form]
        solution = solver.solve(ones, targets[:, columns], self.penalty_)
        self.weights_, self.intercept_ = solver.linear_form(solution.coefficients, solution.intercept)
        self.mean_outputs_ = solution.outputs.mean(0).cpu().numpy()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._estimates(self._outputs(X))

    def local_weights(self, row: Any) -> np.ndarray:
        """Each feature's effect on one piece's estimate, averaged along the way from the mean piece to it.

        These are integrated gradients (Sundararajan, Taly and Yan 2017); for a linear form, its weights.
        """
        steps = (np.arange(_PATH_STEPS)[:, None] + 0.5) / _PATH_STEPS
        path = self.mean_outputs_ + steps * (self._outputs(row) - self.mean_outputs_)
        nudged = path + _NUDGE * np.eye(path.shape[1])[:, None]  # outputs x steps x outputs
        changes = self._estimates(np.vstack(nudged)).reshape(-1, _PATH_STEPS) - self._estimates(path)
        return self.weights_ @ (changes.mean(axis=1) / _NUDGE).astype(self.weights_.dtype)

    def _estimates(self, outputs: np.ndarray) -> np.ndarray:
        return _terms(outputs, self.centres_) @ self.calibration_

    def _outputs(self, X: Any) -> np.ndarray:
        return checked_matrix(self, X, reset=False) @ self.weights_ + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _terms(outputs: np.ndarray, centres: np.ndarray | None) -> np.ndarray:
    """Pieces x 4: 1, the raw estimate, the nearness to the nearest period, and the product of those two.

    A piece in a familiar style is near some period, and its raw estimate is right. Others' are too central.
    """
    raw, peak = outputs[:, 0], np.zeros(len(outputs))
    if centres is not None:
        weights = np.maximum(outputs, _FLOOR) ** 2
        raw, peak = weights @ centres / weights.sum(axis=1), np.clip(outputs.max(axis=1), 0, 1)
    return np.c_[np.ones(len(raw)), raw, peak, raw * peak]


def _calibration(terms: list[np.ndarray], truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares over several sets of terms for the same pieces."""
    roots = np.sqrt(np.tile(weights, len(terms)))
    weighted = np.vstack(terms) * roots[:, None]
    norms = np.maximum(np.linalg.norm(weighted, axis=0), 1e-300)
    return np.linalg.lstsq(weighted / norms, np.tile(truth, len(terms)) * roots, rcond=1e-3)[0] / norms
