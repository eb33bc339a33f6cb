"""The solvers under the classifiers: ridge regression and linear discriminants.

For each column of targets y, the regression minimises sum_i s_i (y_i - w.x_i - b)^2 + penalty |w|^2.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from muselets.matrices import Matrix

from .base import standardiser
from .gram import ImplicitGram, cholesky, inner_products, share_grams, triangular_inverse
from .submatrix import DualWeights, Submatrix

_TOLERANCE = 1e-3  # of the residuals, as a share of the targets
_MAX_ITERATIONS = 500
_ITERATIONS_PER_CHECK = 5  # on a GPU, where a check waits for the device
_SINGLE_ROWS, _SINGLE_RIDGE = 500, 3e-4  # float32 pays above this size, and is enough above this share


class Solution(NamedTuple):
    """One column per target."""

    coefficients: Tensor  # w itself, or the dual a with w = X'a
    intercept: Tensor
    outputs: Tensor  # Xw + b


class DenseRegression:
    """Solves for the weights of standardised columns, by the normal equations."""

    gram = None

    def __init__(self, features: np.ndarray, device: str) -> None:
        self.mean, self.scale = standardiser(features)
        self.features = torch.as_tensor((features - self.mean) * self.scale, device=device)

    def solve(self, weights: Tensor, targets: Tensor, penalty: float, start: object = None) -> Solution:
        """`weights` is a column of sample weights. A direct method needs no `start`."""
        centre = (weights * self.features).sum(0) / weights.sum()
        weighted = (weights * (self.features - centre)).T
        normal = weighted @ self.features
        normal.diagonal().add_(penalty)
        solved = torch.linalg.solve_ex(normal, weighted @ targets)[0]
        intercept = (weights * targets).sum(0) / weights.sum() - centre @ solved
        return Solution(solved, intercept, self.features @ solved + intercept)

    def gram_of(self, rows: np.ndarray) -> Tensor:
        return self.features[rows] @ self.features[rows].T

    def linear_form(self, coefficients: Tensor, intercept: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept for the features as given."""
        weights = coefficients.cpu().numpy() * self.scale[:, None]
        return weights, intercept.cpu().numpy() - self.mean @ weights


class DualRegression:
    """Solves for a coefficient per piece: by factoring the Gram matrix, or else by conjugate gradients."""

    def __init__(self, features: Submatrix, device: str) -> None:
        self.features, self.device, self.gram = features, device, None
        self.rows = torch.as_tensor(features.rows, device=device)
        share_grams(features, {features.name: features.scales}, device)
        self.products = features.shared.grams[features.name, device]  # of every piece of the corpus
        if isinstance(self.products, ImplicitGram):
            self.products = self.products.of_columns(features.kept)
            return
        self.gram = self.products[self.rows].index_select(1, self.rows)
        if features.kept is not None:  # take out the few rare words that the fold's vocabulary lacks
            self.lacking = features.columns(np.flatnonzero(~features.kept)).tocsr()
            excess = ((own := self.lacking[features.rows]) @ own.T).tocoo()
            places = torch.as_tensor(excess.row.astype(np.int64) * own.shape[0] + excess.col, device=device)
            self.gram.view(-1).index_add_(0, places, torch.as_tensor(-excess.data, device=device))

    def solve(
        self, weights: Tensor, targets: Tensor, penalty: float, start: Solution | None = None
    ) -> Solution:
        """`weights` is a column of sample weights, which must be positive if the Gram matrix is formed."""
        if self.gram is not None:
            return KernelRidge(self.gram, weights, targets, penalty).solution
        first = torch.zeros_like(targets) if start is None else start.coefficients
        found = conjugate_gradients(self.products, penalty, *map(self._for_corpus, (weights, targets, first)))
        outputs = (self.products @ found)[self.rows]
        intercept = (weights * (targets - outputs)).sum(0) / weights.sum()
        return Solution(found[self.rows], intercept, outputs + intercept)

    def gram_of(self, rows: np.ndarray) -> Tensor:
        if self.gram is None:
            chosen = self.features[rows].tocsr()
            return inner_products(chosen, chosen, self.device)
        if len(rows) == len(self.gram):
            return self.gram
        at = torch.as_tensor(rows, device=self.device)
        return self.gram[at].index_select(1, at)

    def linear_form(self, coefficients: Tensor, intercept: Tensor) -> tuple[Any, np.ndarray]:
        """The weights and intercept for the features as given."""
        weights: Any = DualWeights(
            self.features, (own := self._for_corpus(coefficients.float())).cpu().numpy()
        )
        if self.features.kept is None:
            return weights.primal, intercept.cpu().numpy()
        outputs = (self.products @ own).cpu().numpy()
        if self.gram is not None:
            outputs -= self.lacking @ (self.lacking.T @ weights.coefficients)
        return replace(weights, outputs=outputs), intercept.cpu().numpy()

    def _for_corpus(self, values: Tensor) -> Tensor:
        """With rows of 0 for the pieces that are not trained on."""
        pieces = self.features.shared.by_piece.shape[0]
        return values.new_zeros(pieces, values.shape[1]).index_copy_(0, self.rows, values)


def conjugate_gradients(
    gram: ImplicitGram, penalty: float, weights: Tensor, targets: Tensor, start: Tensor
) -> Tensor:
    """`KernelRidge`'s coefficients. Every step sums to 0, and leaves out the pieces of weight 0.

    The preconditioner is the Gram matrix's low-rank part plus a diagonal, inverted by Woodbury's identity.
    """
    (low_rank, remainder), is_active = gram.approximation(), weights > 0
    ridge = penalty / torch.where(is_active, weights, 1.0)
    scaling = is_active / (ridge + remainder)
    core = cholesky(low_rank.T @ (scaling * low_rank), 1.0)

    def preconditioned(vectors: Tensor) -> Tensor:
        return scaling * (vectors - low_rank @ torch.cholesky_solve(low_rank.T @ (scaling * vectors), core))

    per_intercept = preconditioned(is_active.double())
    per_intercept /= per_intercept.sum()

    def centred(residual: Tensor) -> Tensor:
        return (residual - per_intercept.T @ residual) * is_active

    coefficients = start * is_active
    coefficients -= per_intercept * coefficients.sum(0)
    residual = centred(targets - gram @ coefficients - ridge * coefficients)
    direction = preconditioned(residual)
    size, enough = (direction * residual).sum(0), _TOLERANCE**2 * (is_active * targets**2).sum(0)
    for iteration in range(_MAX_ITERATIONS):
        is_open = residual.square().sum(0) > enough
        if (iteration % _ITERATIONS_PER_CHECK == 0 or not is_open.is_cuda) and not is_open.any():
            break
        image = (gram @ direction).addcmul_(ridge, direction)
        step = torch.where(is_open, size / (direction * image).sum(0), 0.0)
        coefficients.addcmul_(step, direction)
        residual = centred(residual.addcmul_(step, image, value=-1))
        steepest = preconditioned(residual)
        size, before = (steepest * residual).sum(0), size
        direction = steepest.addcmul_(size / before.clamp(min=1e-300), direction)
    return coefficients


class KernelRidge:
    """The dual form: (K + penalty / s) a + b = y, with sum(a) = 0.

    Leading dimensions stack problems, which a GPU then solves at once. A row of weight 0 is padding.
    """

    def __init__(self, gram: Tensor, weights: Tensor, targets: Tensor, penalty: Tensor | float) -> None:
        self.targets, is_piece = targets, weights > 0
        ridge = torch.where(is_piece, penalty / weights, 1.0)
        is_enough = (
            gram.shape[-1] > _SINGLE_ROWS and ridge.min() > _SINGLE_RIDGE * gram.diagonal(0, -2, -1).max()
        )
        self.factor = cholesky(gram, ridge[..., 0], gram.dtype if is_enough else torch.float64)
        solved = torch.cat([targets, is_piece.double()], dim=-1).to(self.factor.dtype)
        solved = torch.linalg.solve_triangular(self.factor, solved, upper=False)
        solved = torch.linalg.solve_triangular(self.factor.mT, solved, upper=True).double()
        free, self.per_intercept = solved[..., :-1], solved[..., -1:]
        intercept = free.sum(-2, keepdim=True) / self.per_intercept.sum(-2, keepdim=True)
        coefficients = free - self.per_intercept * intercept
        self.solution = Solution(coefficients, intercept[..., 0, :], targets - ridge * coefficients)

    def left_out(self, groups: np.ndarray) -> Tensor:
        """What the regression would give each group if it were left out, without fitting again.

        With G the matrix that takes the targets to the coefficients a, a group's residuals are inv(G_gg) a_g.
        No two stacked problems may have a group's number in common, and padding has -1.
        """
        roots, groups = self._roots.flatten(0, -2), groups.ravel()
        frees_intercept = (self.per_intercept / self.per_intercept.sum(-2, keepdim=True).sqrt()).flatten(
            0, -2
        )
        coefficients, outputs = self.solution.coefficients.flatten(0, -2), self.targets.flatten(0, -2).clone()
        size_of = np.bincount(groups + 1)[groups + 1] * (groups >= 0)
        sizes, counts = np.unique(size_of, return_counts=True)
        order = torch.as_tensor(np.lexsort((groups, size_of)), device=roots.device)
        for size, rows in zip(sizes.tolist(), order.split(counts.tolist()), strict=True):
            if size:  # all the groups of one size at once
                own, shift = roots[rows := rows.view(-1, size)], frees_intercept[rows]
                blocks = (own @ own.mT).double() - shift * shift.mT
                outputs[rows] -= torch.linalg.solve_ex(blocks, coefficients[rows])[0]
        return outputs.view_as(self.targets)

    @cached_property
    def _roots(self) -> Tensor:
        return triangular_inverse(self.factor).mT.contiguous()


def padded_stack(arrays: Sequence[Any], shape: tuple[int, ...], fill: int = 0) -> Tensor:
    """One tensor of all the arrays, each padded to `shape`."""
    tensors = list(map(torch.as_tensor, arrays))
    if len(tensors) == 1 and tensors[0].shape == shape:
        return tensors[0][None]
    stack = tensors[0].new_full((len(tensors), *shape), fill)
    for slot, tensor in zip(stack, tensors, strict=True):
        slot[tuple(map(slice, tensor.shape))] = tensor
    return stack


def spread_of(gram: Tensor) -> float:
    """The pieces' mean squared distance from their centre: the unit of the penalties."""
    mean = gram.mean()
    return max(float(torch.maximum(gram.diagonal().mean() - mean, 1e-3 * mean)), 1e-12)


def regression(features: Matrix | Submatrix, device: str) -> DenseRegression | DualRegression:
    """The solver that suits these features."""
    if isinstance(features, np.ndarray):
        return DenseRegression(features, device)
    return DualRegression(features if isinstance(features, Submatrix) else Submatrix.of(features), device)


def discriminant(features: Tensor, members: Tensor, ridge: Tensor) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis: weights and intercept. `members` (one-hot) and `ridge` may be batched."""
    centre = features.mean(0, keepdim=True)
    centred = features - centre
    sizes = members.sum(-2, keepdim=True)
    pieces = sizes.sum(-1, keepdim=True)
    means = centred.T @ members / sizes.clamp(min=1)
    residuals = centred * members.sum(-1, keepdim=True) - members @ means.mT
    # Proportions sum to 1, so their scatter is singular.
    precision = torch.linalg.pinv((residuals.mT @ residuals + ridge) / pieces, rtol=1e-10, hermitian=True)
    weights = precision @ means
    intercept = (sizes / pieces).log() - (means * weights).sum(-2, keepdim=True) / 2 - centre @ weights
    return weights, intercept
