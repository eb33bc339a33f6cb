"""Folds as parts of one matrix, so that one Gram matrix serves them all.

That is possible, and leaks nothing, where a piece's weights depend on that piece alone. A fold is then some
rows of the corpus's matrix, and those columns that the vocabulary of its training pieces would have.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from muselets.words.vocabulary import column_sizes

MAX_GRAM_ROWS = 4000  # above this it is not formed


@dataclass(frozen=True, eq=False)
class SharedMatrix:
    """A sparse matrix, and what is computed from it once for all its parts."""

    by_piece: sparse.csr_array
    grams: dict[tuple[str, str], Any] = field(default_factory=dict)  # by name and device

    @cached_property
    def by_word(self) -> sparse.csc_array:
        return self.by_piece.tocsc()

    @cached_property
    def column_sizes(self) -> np.ndarray:
        return column_sizes(self.by_piece)


@dataclass(frozen=True, eq=False)
class Submatrix:
    """Some rows of a shared matrix, in which the columns that are not `kept` count as 0. It copies nothing.

    `scales` multiplies each column, and `name` tells one such scaling's Gram matrix from another's.
    """

    shared: SharedMatrix
    rows: np.ndarray
    kept: np.ndarray | None = None  # None outside a fold
    name: str = "all"
    scales: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Submatrix":
        return cls(SharedMatrix(matrix), np.arange(matrix.shape[0]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.shared.by_piece.shape[1]

    @property
    def size(self) -> int:
        """The stored values of its rows."""
        return int(np.diff(self.shared.by_piece.indptr)[self.rows].sum())

    def __getitem__(self, rows: np.ndarray) -> "Submatrix":
        return replace(self, rows=self.rows[rows])

    def sum(self, axis: int, dtype: Any) -> np.ndarray:
        """Each row's."""
        return self.shared.by_piece[self.rows] @ self.factors().astype(dtype)

    def column_sizes(self) -> np.ndarray:
        """In how many of its rows each column has a value. The other rows are fewer, so they are counted."""
        others = np.setdiff1d(np.arange(self.shared.by_piece.shape[0]), self.rows)
        elsewhere = column_sizes(self.shared.by_piece[others])
        return self.shared.column_sizes - elsewhere

    def columns(self, columns: np.ndarray) -> sparse.csc_array:
        """A few columns of every piece of the corpus, scaled, whether they are kept or not."""
        chosen = self.shared.by_word[:, columns]
        if self.scales is not None:
            chosen.data *= np.repeat(self.scales[columns], np.diff(chosen.indptr))
        return chosen

    def tocsr(self) -> sparse.csr_array:
        chosen = self.shared.by_piece[self.rows]
        chosen.data *= self.factors()[chosen.indices]
        chosen.eliminate_zeros()
        return chosen

    def factors(self) -> np.ndarray:
        """What multiplies each column."""
        scales = np.ones(self.shape[1], np.float32) if self.scales is None else self.scales
        return scales if self.kept is None else scales * self.kept


@dataclass(frozen=True, eq=False)
class DualWeights:
    """The weights X'a. A fold seldom needs them, as the Gram matrix gives its `outputs` for the corpus."""

    trained_on: Submatrix
    coefficients: np.ndarray  # pieces x classes, with 0 outside the training rows
    outputs: Any = None  # the same shape

    @cached_property
    def primal(self) -> np.ndarray:
        """For the columns as they are before scaling."""
        import torch

        from .gram import as_tensor  # torch multiplies twice as fast as SciPy

        sums = as_tensor(self.trained_on.shared.by_word.T, "cpu") @ torch.from_numpy(self.coefficients)
        return sums.numpy() * self.trained_on.factors()[:, None] ** 2
