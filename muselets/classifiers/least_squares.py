"""Weighted ridge regression with a free intercept: the step that ridge, the SVM and PDA are built on.

Each column of targets y has its own problem: minimise sum_i s_i (y_i - w.x_i - b)^2 + penalty |w|^2.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from .problem import Features, standardiser
from .products import as_tensor, inner_products

MAX_GRAM_ROWS = 4000
_FEW_ROWS = 1000
_COST_PER_VALUE = 10_000  # measured, for about ten classes
_CHUNK_VALUES = 1 << 22
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 500
_ITERATIONS_PER_CHECK = 5  # a check waits for the device


class Solution(NamedTuple):
    """One column per target."""

    coefficients: Tensor  # w itself, or a with w = X'a
    image: Tensor  # such that |w|^2 = sum(coefficients * image)
    intercept: Tensor
    outputs: Tensor  # Xw + b


class DenseRegression(nn.Module):
    """Solves for the weights of standardised columns, by the normal equations."""

    features: Tensor  # with a last column of ones

    def __init__(self, features: np.ndarray, device: torch.device) -> None:
        super().__init__()
        self.mean, self.scale = standardiser(features)
        standard = np.column_stack([(features - self.mean) * self.scale, np.ones(len(features))])
        self.register_buffer("features", torch.as_tensor(standard, device=device))

    def solve(
        self, weights: Tensor, targets: Tensor, penalty: float, start: Solution | None = None
    ) -> Solution:
        """`weights` has one column for each target, or one for all. A direct method needs no `start`."""
        width = self.features.shape[1]
        step = max(1, _CHUNK_VALUES // (width * weights.shape[1]))
        normal = self.features.new_zeros(weights.shape[1], width, width)
        for rows, row_weights in zip(self.features.split(step), weights.split(step), strict=True):
            normal += (row_weights.T.contiguous()[:, None] * rows.T.contiguous()) @ rows
        diagonal = normal.diagonal(dim1=1, dim2=2)
        diagonal[:, :-1] += penalty
        diagonal[:, -1].clamp_(min=1e-12)  # all the weights may be 0
        moments = (weights * targets).T @ self.features
        solved = torch.linalg.solve_ex(normal, moments[:, :, None])[0][:, :, 0].T
        return Solution(solved[:-1], solved[:-1], solved[-1], self.features @ solved)

    def gram_of(self, rows: np.ndarray) -> Tensor:
        chosen = self.features[rows, :-1]
        return chosen @ chosen.T

    def linear_form(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept for the features as given."""
        weights = solution.coefficients.cpu().numpy() * self.scale[:, None]
        return weights, solution.intercept.cpu().numpy() - self.mean @ weights


class SparseRegression(nn.Module):
    """Solves for a coefficient per piece: (K + penalty / s) a + b = y with sum(a) = 0, where K = XX'.

    K is formed only where that pays. Otherwise it is applied as two sparse products.
    """

    gram: Tensor | None
    rows: Tensor
    columns: Tensor
    diagonal: Tensor

    def __init__(self, features: sparse.csr_array, device: torch.device) -> None:
        super().__init__()
        self.features = features
        if gram_pays(features):
            gram = inner_products(features, features, device)
            self.register_buffer("gram", gram)
            diagonal = gram.diagonal()
        else:
            self.register_buffer("gram", None)
            self.register_buffer("rows", as_tensor(features, device))
            self.register_buffer("columns", as_tensor(features.T.tocsr(), device))
            diagonal = torch.as_tensor(features.power(2).sum(axis=1), device=device)
        self.register_buffer("diagonal", diagonal.double()[:, None])

    def solve(
        self, weights: Tensor, targets: Tensor, penalty: float, start: Solution | None = None
    ) -> Solution:
        """`weights` has one column for each target, or one for all, which must then be positive."""
        if self.gram is not None and weights.shape[1] == 1:
            coefficients = self._by_cholesky(self.gram, weights, targets, penalty)
        else:
            first = torch.zeros_like(targets) if start is None else start.coefficients
            coefficients = self._by_conjugate_gradients(weights, targets, penalty, first)
        image = self._times_gram(coefficients)
        intercept = (weights * (targets - image)).sum(0) / weights.sum(0).clamp(min=1e-12)
        return Solution(coefficients, image, intercept, image + intercept)

    def gram_of(self, rows: np.ndarray) -> Tensor:
        if self.gram is not None:
            return self.gram if len(rows) == len(self.gram) else self.gram[rows][:, rows]
        chosen = self.features[rows]
        return inner_products(chosen, chosen, self.diagonal.device)

    def linear_form(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept for the features as given."""
        return self.features.T @ solution.coefficients.float().cpu().numpy(), solution.intercept.cpu().numpy()

    def _times_gram(self, vectors: Tensor) -> Tensor:
        if self.gram is None:
            return (self.rows @ (self.columns @ vectors.float().contiguous())).double()
        return (self.gram @ vectors.float()).double()

    @staticmethod
    def _by_cholesky(gram: Tensor, weights: Tensor, targets: Tensor, penalty: float) -> Tensor:
        sides = torch.cat([targets, torch.ones_like(weights)], dim=1)
        solved = torch.cholesky_solve(sides, _factor(gram, weights, penalty))
        free, per_intercept = solved[:, :-1], solved[:, -1:]
        return free - per_intercept * (free.sum(0) / per_intercept.sum())

    def _by_conjugate_gradients(
        self, weights: Tensor, targets: Tensor, penalty: float, first: Tensor
    ) -> Tensor:
        """Every step is projected to sum to 0 and to leave out the pieces of weight 0."""
        is_active = weights > 0
        ridge = penalty / torch.where(is_active, weights, 1.0)
        scaling = is_active / (self.diagonal.mean() + ridge)
        part = scaling / scaling.sum(0).clamp(min=1e-30)

        def centred(residual: Tensor) -> Tensor:
            return residual - (part * residual).sum(0)

        coefficients = first * is_active
        coefficients -= part * coefficients.sum(0)
        residual = centred(targets - self._times_gram(coefficients) - ridge * coefficients)
        direction = scaling * residual
        size = (direction * residual).sum(0)
        enough = _TOLERANCE**2 * (scaling * targets**2).sum(0)
        for iteration in range(_MAX_ITERATIONS):
            if iteration % _ITERATIONS_PER_CHECK == 0 and (size <= enough).all():
                break
            image = self._times_gram(direction).addcmul_(ridge, direction)
            step = torch.where(size > enough, size / (direction * image).sum(0), 0.0)
            coefficients.addcmul_(step, direction)
            residual = centred(residual.addcmul_(step, image, value=-1))
            steepest = scaling * residual
            size, before = (steepest * residual).sum(0), size
            direction = steepest.addcmul_(size / before.clamp(min=1e-300), direction)
        return coefficients


def gram_pays(features: sparse.csr_array) -> bool:
    """Factoring K costs the cube of the pieces, where iterating costs a multiple of the non-zeros."""
    pieces = features.shape[0]
    return pieces <= MAX_GRAM_ROWS and (pieces <= _FEW_ROWS or pieces**3 <= _COST_PER_VALUE * features.nnz)


def regression(features: Features, device: torch.device) -> DenseRegression | SparseRegression:
    if isinstance(features, np.ndarray):
        return DenseRegression(features, device)
    return SparseRegression(features, device)


def left_out_outputs(
    gram: Tensor, weights: Tensor, targets: Tensor, groups: np.ndarray, penalty: float
) -> Tensor:
    """What the regression would give each group if it were left out, without fitting again.

    With G the matrix that takes the targets to the coefficients a, a group's residuals are inv(G_gg) a_g.
    `weights` is one positive column.
    """
    inverse = torch.cholesky_inverse(_factor(gram, weights, penalty))
    sums = inverse.sum(0)
    inverse.addr_(sums, sums / sums.sum(), alpha=-1)  # frees the intercept
    coefficients = inverse @ targets
    order = np.argsort(groups, kind="stable")
    size_of = np.bincount(groups)[groups[order]]
    outputs = targets.clone()
    for size in np.unique(size_of):  # all the groups of one size at once
        rows = torch.as_tensor(order[size_of == size].reshape(-1, size), device=gram.device)
        outputs[rows] -= torch.linalg.solve_ex(inverse[rows[:, :, None], rows[:, None]], coefficients[rows])[
            0
        ]
    return outputs


def _factor(gram: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """The Cholesky factor of K + penalty / s. The ridge must exceed K's rounding error, as pieces repeat."""
    system = gram.to(torch.float64, copy=True)
    rounding = 200 * torch.finfo(gram.dtype).eps * system.diagonal()
    system.diagonal().add_(torch.maximum(penalty / weights[:, 0], rounding))
    return torch.linalg.cholesky(system)
