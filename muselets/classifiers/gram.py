"""Inner products of sparse pieces: the Gram matrix K = XX', formed where that pays and implicit elsewhere."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numba.extending import get_cython_function_address
from scipy import sparse
from torch import Tensor

from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.training.devices import torch_csr

from . import submatrix
from .submatrix import SharedMatrix, Submatrix

_FEW_ROWS = 1000
_COST_PER_VALUE = 10_000  # measured, for about ten classes
_MAX_RANK = 1200
_LAPACK = "scipy.linalg.cython_lapack"
_DENSE_VALUES = 1 << 26  # the most that are made dense at a time
_BLAS_GAIN = 100  # multiply-adds that BLAS does in the time of one scattered one


@dataclass(frozen=True, eq=False)
class ImplicitGram:
    """K as two sparse products, over the columns in `read`."""

    by_piece: Tensor
    by_word: Tensor
    read: np.ndarray
    approximation: Callable[[], tuple[Tensor, Tensor]]
    kept: Tensor | float = 1.0

    @classmethod
    def of(cls, shared: SharedMatrix, scales: np.ndarray, device: str) -> Self:
        read, by_piece, by_word = np.flatnonzero(scales), shared.by_piece, shared.by_word
        if np.any(scales != 1):
            by_word = Submatrix(shared, np.arange(0), scales=scales).columns(read)
            by_piece = by_word.tocsr()

        @cache
        def approximation() -> tuple[Tensor, Tensor]:
            """Nyström's: L such that K is near LL', and a column for the diagonal of the rest."""
            pieces = by_piece.shape[0]
            rank = min(pieces, _MAX_RANK, 1 + by_piece.nnz // pieces // 2)  # so it is no larger than X
            landmarks = np.sort(np.random.default_rng(0).permutation(pieces)[:rank])
            products = inner_products(by_word, by_piece[landmarks], device)
            own = products[torch.as_tensor(landmarks, device=device)]
            factor = cholesky(own, 1e-4 * own.diagonal().mean() + 1e-12)
            low_rank = torch.linalg.solve_triangular(factor, products.double().T, upper=False).T
            norms = torch.as_tensor(by_piece.power(2).sum(axis=1), device=device)
            return low_rank, (norms - low_rank.square().sum(1)).clamp(min=0)[:, None] / 2

        return cls(as_tensor(by_piece, device), as_tensor(by_word.T, device), read, approximation)

    def of_columns(self, kept: np.ndarray | None) -> Self:
        """Without the columns that are not `kept`."""
        if kept is None:
            return self
        return replace(self, kept=torch.as_tensor(kept[self.read, None], device=self.by_piece.device))

    def __matmul__(self, vectors: Tensor) -> Tensor:
        return (self.by_piece @ (self.by_word @ vectors.float().contiguous()).mul_(self.kept)).to(
            vectors.dtype
        )


def gram_pays(features: sparse.csr_array) -> bool:
    """Factoring K costs the cube of the pieces, where iterating costs a multiple of the non-zeros."""
    pieces = features.shape[0]
    is_small = pieces <= _FEW_ROWS or pieces**3 <= _COST_PER_VALUE * features.nnz
    return is_small and pieces <= submatrix.MAX_GRAM_ROWS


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
    if not gram_pays(shared.by_piece):
        shared.grams.update(
            {(name, device): ImplicitGram.of(shared, each, device) for name, each in scales.items()}
        )
        return
    masks = {name: each > 0 for name, each in scales.items() if np.isin(each, (0, 1)).all()}
    families = sum((mask << bit for bit, mask in enumerate(masks.values())), np.zeros(features.shape[1], int))
    parts = [([name], each) for name, each in scales.items() if name not in masks]
    for family in np.flatnonzero(np.bincount(families)).tolist():
        if names := [name for bit, name in enumerate(masks) if family >> bit & 1]:
            parts.append((names, (families == family).astype(np.float32)))

    def products(scale: np.ndarray) -> Tensor:
        part = replace(features, scales=scale).columns(np.flatnonzero(scale))
        return inner_products(part, part, device)

    pieces, on_threads = shared.by_piece.shape[0], None if device == "cpu" else 1
    grams = {name: torch.zeros(pieces, pieces, device=device) for name in scales}
    found = map_on_cores(products, [scale for _, scale in parts], max_threads=on_threads)
    for (names, _), gram in zip(parts, found, strict=True):
        for name in names:
            grams[name] += gram
    shared.grams.update({(name, device): gram for name, gram in grams.items()})


def cholesky(gram: Tensor, ridge: Tensor | float, dtype: torch.dtype = torch.float64) -> Tensor:
    """The factor of K + ridge. The ridge is raised above K's rounding error, as pieces may repeat."""
    system = gram.to(dtype, copy=True, memory_format=torch.contiguous_format)
    diagonal = system.diagonal(dim1=-2, dim2=-1)
    diagonal.add_((200 * torch.finfo(gram.dtype).eps * diagonal).clamp(min=ridge))
    return torch.linalg.cholesky(system) if system.is_cuda else _lapack("potrf", system, b"L").triu_().mT


def triangular_inverse(factor: Tensor) -> Tensor:
    """Of lower triangles. On a CPU LAPACK skips the zeros, which are two thirds of the work of a solve."""
    if factor.is_cuda:
        identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        return torch.linalg.solve_triangular(factor, identity, upper=False)
    return _lapack("trtri", factor.mT.clone(memory_format=torch.contiguous_format), b"L", b"N").mT


def _lapack(name: str, matrices: Tensor, *flags: bytes) -> Tensor:
    """Run a routine in place on each matrix's transpose. SciPy's own wrappers would hold the GIL."""
    address = get_cython_function_address(_LAPACK, ("s" if matrices.dtype == torch.float32 else "d") + name)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(flags) + 4))(address)
    size, failure = ctypes.byref(ctypes.c_int(matrices.shape[-1])), ctypes.c_int()
    for matrix in matrices.view(-1, *matrices.shape[-2:]):
        routine(*flags, size, matrix.data_ptr(), size, ctypes.byref(failure))
        if failure.value:
            raise ValueError("the features' inner products are too large or too small to solve with")
    return matrices


def as_tensor(matrix: sparse.csr_array, device: str) -> Tensor:
    parts = matrix.indptr, matrix.indices, matrix.data
    starts, columns, values = (
        torch.asarray(part, device=device, copy=None if part.flags.writeable else True) for part in parts
    )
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
