"""Ridge regression on the labels, with every class given equal weight."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from muselets.training.devices import choose_device

from .base import check_grid
from .linear import LinearClassifier
from .problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

_TUNING_ROWS = 1200


class Ridge(LinearClassifier):
    """Least squares on targets of +1 and -1, each piece weighted by the inverse of its class's size.

    `penalties` are in units of the pieces' mean squared distance from their centre, so one grid suits any
    number of views side by side. `penalty_` is the one chosen by leaving out each group in turn, in the units of
    the features. Dense columns are standardised first.
    """

    penalty_: float

    def __init__(
        self,
        penalties: Sequence[float] = (0.03, 0.1, 0.3, 1.0, 3.0),
        seed: int = 0,
        accelerator: str = "auto",
    ) -> None:
        self.penalties = penalties
        self.seed = seed
        self.accelerator = accelerator

    def _check_parameters(self) -> None:
        check_grid("penalties", self.penalties)

    def _fit(self, problem: Problem) -> None:
        import torch  # here, so that prediction does without it

        from .least_squares import regression
        from .leave_out import left_out_outputs

        device = choose_device(self.accelerator, problem.work)
        solver = regression(problem.features, device)
        sizes = np.bincount(problem.labels)
        weights = torch.as_tensor((sizes.mean() / sizes)[problem.labels, None], device=device)
        targets = torch.as_tensor(2 * problem.indicators - 1, device=device)

        rows, groups = problem.tuning_rows(_TUNING_ROWS, self.seed)
        gram = solver.gram_of(rows)
        spread = max(float(gram.diagonal().mean() - gram.mean()), 1e-3 * float(gram.mean()), 1e-12)
        penalties = (np.unique(self.penalties)[::-1] * spread).tolist()
        best = 0
        if len(penalties) > 1:
            outputs = left_out_outputs(gram, weights[rows], targets[rows], groups, penalties)
            best = int(_losses(outputs, targets[rows], weights[rows]).argmin())
        self.penalty_ = penalties[best]
        self.weights_, self.intercept_ = solver.linear_form(solver.solve(weights, targets, self.penalty_))


def _losses(outputs: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
    return (weights * (outputs - targets) ** 2).sum((1, 2))
