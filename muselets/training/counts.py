"""The one form in which models receive word counts."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from muselets.errors import MuseletsError

MAX_COUNT = 2**24  # float32 holds whole numbers exactly up to here


def checked_counts(counts: Any) -> sparse.csr_array:
    """Any sparse or dense matrix as float32 CSR with sorted, distinct int32 columns and no stored zeros.

    The result may share memory with `counts`, so its arrays are never to be written to.
    """
    try:
        matrix = counts if sparse.issparse(counts) else np.asarray(counts)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError
    except ValueError:
        raise MuseletsError(
            "Counts must be a matrix of numbers: a row per piece, a column per word."
        ) from None
    if matrix.dtype != np.float32:  # before duplicates are summed, which would overflow small integers
        with np.errstate(over="ignore"):
            matrix = matrix.astype(np.float32)
    matrix = sparse.csr_array(matrix)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if matrix.nnz and not 0 < matrix.data.min() <= matrix.data.max() <= MAX_COUNT:
        raise MuseletsError(f"Counts must be finite numbers from 0 to {MAX_COUNT:,}.")
    if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
        raise MuseletsError("The sparse matrix has entries outside its columns.")  # kernels do not check
    index_type = np.int32 if matrix.nnz < 2**31 else np.int64
    matrix.data = np.ascontiguousarray(matrix.data)
    matrix.indices = np.ascontiguousarray(matrix.indices, dtype=index_type)
    matrix.indptr = np.ascontiguousarray(matrix.indptr, dtype=index_type)
    return matrix


def piece_lengths(counts: sparse.csr_array) -> np.ndarray:
    """Tokens per piece."""
    return counts.sum(axis=1).astype(np.float64)


def row_batches(counts: sparse.csr_array, entries: int) -> Iterator[tuple[slice, sparse.csr_array]]:
    """Runs of pieces with about `entries` stored values each, which share the memory of `counts`."""
    cuts = np.unique(np.searchsorted(counts.indptr, np.arange(entries, counts.nnz, entries)))
    for first, last in pairwise([0, *cuts[cuts < counts.shape[0]], counts.shape[0]]):
        batch = sparse.csr_array((last - first, counts.shape[1]), dtype=counts.dtype)
        stored = slice(counts.indptr[first], counts.indptr[last])
        # Slicing the matrix, or passing these to the constructor, would copy them.
        batch.data, batch.indices = counts.data[stored], counts.indices[stored]
        batch.indptr = counts.indptr[first : last + 1] - stored.start
        yield slice(first, last), batch
