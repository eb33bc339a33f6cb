"""The linear algebra under the classifiers: Gram matrices, ridge regression and linear discriminants.

For each column of targets y, the regression minimises sum_i s_i (y_i - w.x_i - b)^2 + penalty |w|^2.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.matrices import Matrix
from muselets.training.devices import torch_csr

from . import submatrix
from .base import standardiser
from .submatrix import FoldWeights, Submatrix

_FEW_ROWS = 1000
_COST_PER_VALUE = 10_000  # measured, for about ten classes
_TOLERANCE = 1e-4
_MAX_ITERATIONS = 500
_ITERATIONS_PER_CHECK = 5  # a check waits for the device
_DENSE_VALUES = 1 << 26  # the most that are made dense at a time
_INVERSE_BLOCK = 384
_SINGLE_ROWS, _SINGLE_RIDGE = 500, 3e-4  # float32 pays above this size, and is enough above this share
_BLAS_GAIN = 100  # multiply-adds that BLAS does in the time of one scattered one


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


class GramRegression:
    """Solves for a coefficient per piece, by factoring the Gram matrix."""

    def __init__(self, features: Submatrix, device: str) -> None:
        self.features, self.rows = features, torch.as_tensor(features.rows, device=device)
        share_grams(features, {features.name: features.scales}, device)
        products = features.shared.grams[features.name, device]
        if features.kept is not None:  # take out the few rare words that the fold's vocabulary lacks
            lacking = features.columns(np.flatnonzero(~features.kept))
            excess = (lacking.tocsr() @ lacking.T).tocoo()
            places = torch.as_tensor(excess.row.astype(np.int64) * len(products) + excess.col, device=device)
            values = torch.as_tensor(-excess.data, device=device)
            products = products.flatten().index_add(0, places, values).view_as(products)
        self.products = products[self.rows]  # of the training pieces with every piece
        self.gram = self.products.index_select(1, self.rows)

    def solve(self, weights: Tensor, targets: Tensor, penalty: float, start: object = None) -> Solution:
        """`weights` is a positive column of sample weights. A direct method needs no `start`."""
        return KernelRidge(self.gram, weights, targets, penalty).solution

    def gram_of(self, rows: np.ndarray) -> Tensor:
        if len(rows) == len(self.gram):
            return self.gram
        chosen = torch.as_tensor(rows, device=self.gram.device)
        return self.gram[chosen].index_select(1, chosen)

    def linear_form(self, coefficients: Tensor, intercept: Tensor) -> tuple[Any, np.ndarray]:
        """The weights and intercept for the features as given."""
        features, own = self.features, coefficients.float()
        spread = np.zeros((self.products.shape[1], own.shape[1]), np.float32)
        spread[features.rows] = own.cpu().numpy()
        if features.kept is None:
            return features.primal(spread), intercept.cpu().numpy()
        return FoldWeights(features, spread, (own.T @ self.products).T.cpu().numpy()), intercept.cpu().numpy()


class SparseRegression:
    """Solves for a coefficient per piece by conjugate gradients, with K = XX' as two sparse products."""

    gram = None

    def __init__(self, features: sparse.csr_array, device: str) -> None:
        self.features, self.device = features, device
        self.rows, self.columns = as_tensor(features, device), as_tensor(features.T.tocsr(), device)

    def solve(
        self, weights: Tensor, targets: Tensor, penalty: float, start: Solution | None = None
    ) -> Solution:
        """`weights` is a column of sample weights."""
        first = torch.zeros_like(targets) if start is None else start.coefficients
        coefficients = self._by_conjugate_gradients(weights, targets, penalty, first)
        outputs = self._times_gram(coefficients)
        intercept = (weights * (targets - outputs)).sum(0) / weights.sum()
        return Solution(coefficients, intercept, outputs + intercept)

    def gram_of(self, rows: np.ndarray) -> Tensor:
        chosen = self.features[rows]
        return inner_products(chosen, chosen, self.device)

    def linear_form(self, coefficients: Tensor, intercept: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept for the features as given."""
        return (self.columns @ coefficients.float().contiguous()).cpu().numpy(), intercept.cpu().numpy()

    def _times_gram(self, vectors: Tensor) -> Tensor:
        return (self.rows @ (self.columns @ vectors.float().contiguous())).double()

    def _by_conjugate_gradients(
        self, weights: Tensor, targets: Tensor, penalty: float, first: Tensor
    ) -> Tensor:
        """Every step is projected to sum to 0 and to leave out the pieces of weight 0."""
        is_active = weights > 0
        ridge = penalty / torch.where(is_active, weights, 1.0)
        scaling = is_active / (float(self.features.data @ self.features.data) / len(weights) + ridge)
        part = scaling / scaling.sum(0)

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


class KernelRidge:
    """The dual form: (K + penalty / s) a + b = y, with sum(a) = 0.

    Leading dimensions stack problems, which a GPU then solves at once. A row of weight 0 is padding.
    """

    def __init__(self, gram: Tensor, weights: Tensor, targets: Tensor, penalty: Tensor | float) -> None:
        self.targets, is_piece = targets, weights > 0
        ridge = torch.where(is_piece, penalty / weights, 1.0)
        is_enough = gram.shape[-1] > _SINGLE_ROWS and ridge.min() > _SINGLE_RIDGE * _diagonal(gram).max()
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
        roots, groups = _inverse_transpose(self.factor).flatten(0, -2), groups.ravel()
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


def stacked(arrays: Sequence[Any], shape: tuple[int, ...], fill: int = 0) -> Tensor:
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


def gram_pays(features: sparse.csr_array) -> bool:
    """Factoring K costs the cube of the pieces, where iterating costs a multiple of the non-zeros."""
    pieces = features.shape[0]
    is_small = pieces <= _FEW_ROWS or pieces**3 <= _COST_PER_VALUE * features.nnz
    return is_small and pieces <= submatrix.MAX_GRAM_ROWS


def regression(
    features: Matrix | Submatrix, device: str
) -> DenseRegression | GramRegression | SparseRegression:
    """The solver that suits these features."""
    if isinstance(features, np.ndarray):
        return DenseRegression(features, device)
    if isinstance(features, Submatrix):
        return GramRegression(features, device)
    if gram_pays(features):
        return GramRegression(Submatrix.of(features), device)
    return SparseRegression(features, device)


def share_grams(features: Submatrix, scalings: Mapping[str, np.ndarray | None], device: str) -> None:
    """Make the shared matrix's Gram matrix under each scaling of its columns, unless it has that already.

    Scalings often have columns in common, whose products are then made once.
    """
    shared = features.shared
    scales = {
        name: np.ones(features.shape[1], np.float32) if each is None else each
        for name, each in scalings.items()
        if (name, device) not in shared.grams
    }
    masks = {name: each > 0 for name, each in scales.items() if np.isin(each, (0, 1)).all()}
    families = sum((mask << bit for bit, mask in enumerate(masks.values())), np.zeros(features.shape[1], int))
    parts = [([name], each) for name, each in scales.items() if name not in masks]
    for family in np.flatnonzero(np.bincount(families)).tolist():
        if names := [name for bit, name in enumerate(masks) if family >> bit & 1]:
            parts.append((names, (families == family).astype(np.float32)))

    def products(scale: np.ndarray) -> Tensor:
        part = Submatrix(shared, features.rows, scales=scale).columns(np.flatnonzero(scale))
        return inner_products(part, part, device)

    pieces, on_threads = shared.by_word.shape[0], None if device == "cpu" else 1
    grams = {name: torch.zeros(pieces, pieces, device=device) for name in scales}
    found = map_on_cores(products, [scale for _, scale in parts], max_threads=on_threads)
    for (names, _), gram in zip(parts, found, strict=True):
        for name in names:
            grams[name] += gram
    shared.grams.update({(name, device): gram for name, gram in grams.items()})


def cholesky(gram: Tensor, ridge: Tensor | float, dtype: torch.dtype = torch.float64) -> Tensor:
    """The factor of K + ridge. The ridge is raised above K's rounding error, as pieces may repeat."""
    system = gram.to(dtype, copy=True)
    _diagonal(system).add_((200 * torch.finfo(gram.dtype).eps * _diagonal(system)).clamp(min=ridge))
    return torch.linalg.cholesky(system.mT, out=system.mT)  # LAPACK's own layout, so it copies nothing


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


def _inverse_transpose(factor: Tensor) -> Tensor:
    """Of a lower triangle. Solving a block at a time skips the zeros, which are two thirds of the work."""
    inverse, size = factor.new_zeros(factor.shape), factor.shape[-1]
    for start in range(0, size, _INVERSE_BLOCK):
        width = min(_INVERSE_BLOCK, size - start)
        identity = torch.eye(size - start, width, dtype=factor.dtype, device=factor.device)
        block = torch.linalg.solve_triangular(factor[..., start:, start:], identity, upper=False)
        inverse[..., start : start + width, start:] = block.mT
    return inverse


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


def as_tensor(matrix: sparse.csr_array, device: str) -> Tensor:
    parts = matrix.indptr, matrix.indices, matrix.data
    starts, columns, values = (torch.asarray(part, device=device, copy=True) for part in parts)
    return torch_csr(starts, columns, values, matrix.shape[1])


def inner_products(left: Any, right: Any, device: str) -> Tensor:
    """`left @ right.T`, dense, of two sparse matrices. Pass one object twice for a Gram matrix."""
    if device == "cpu":
        return torch.from_numpy(_split_products(left, right))
    return blockwise_products(left, right, device)


def blockwise_products(left: Any, right: Any, device: str) -> Tensor:
    """The form for a GPU: sparse rows times dense blocks of rows. Each matrix is sent once."""
    by_piece = right.tocsr()
    others, ends = as_tensor(by_piece, device), by_piece.indptr.tolist()
    rows, step = others if left is right else as_tensor(left.tocsr(), device), _DENSE_VALUES // right.shape[1]
    blocks = []
    for start in range(0, right.shape[0], step := max(1, step)):
        stored = slice(ends[start], ends[min(start + step, right.shape[0])])
        starts = others.crow_indices()[start : start + step + 1] - stored.start
        block = torch_csr(starts, others.col_indices()[stored], others.values()[stored], right.shape[1])
        blocks.append(rows @ block.to_dense().T)
    return torch.cat(blocks, dim=1)


def _split_products(left: Any, right: Any) -> np.ndarray:
    """The form for a CPU: BLAS for the frequent words, which are most of the work; a loop for the rest."""
    is_gram, left = left is right, left.tocsc()
    right = left if is_gram else right.tocsc()
    pairs = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    is_frequent = pairs * _BLAS_GAIN > left.shape[0] * right.shape[0]
    products = np.zeros((left.shape[0], right.shape[0]), np.float32)
    _add_products(_parts(left[:, ~is_frequent].tocsr()), _parts(right[:, ~is_frequent]), is_gram, products)
    if is_gram:
        products += np.tril(products, -1).T
    frequent, step = np.flatnonzero(is_frequent), max(1, _DENSE_VALUES // 4 // max(products.shape))
    for start in range(0, len(frequent), step):
        dense = left[:, frequent[start : start + step]].toarray()
        products += dense @ (dense if is_gram else right[:, frequent[start : start + step]].toarray()).T
    return products


def _parts(matrix: sparse.csr_array | sparse.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One signature for the kernel. Unsigned indices spare it the test for negative ones."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), indices, matrix.data


@kernel()
def _add_products(rows: tuple, words: tuple, is_gram: bool, products: np.ndarray) -> None:
    """Add the products of a CSR matrix's rows with a CSC matrix's; of a Gram matrix, the lower half."""
    row_starts, row_words, row_values = rows
    word_starts, word_rows, word_values = words
    for row in range(len(products)):
        sums = products[row]
        last = row if is_gram else len(sums)
        for entry in range(row_starts[row], row_starts[row + 1]):
            word, value = row_words[entry], row_values[entry]
            for other in range(word_starts[word], word_starts[word + 1]):
                if word_rows[other] > last:
                    break
                sums[word_rows[other]] += value * word_values[other]
