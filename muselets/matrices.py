"""Checking the matrices that estimators receive: a row per piece, a column per word or feature."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from muselets.errors import MuseletsError

Matrix: TypeAlias = np.ndarray | sparse.csr_array

MAX_COUNT = 2**24  # float32 holds whole numbers exactly up to here
# Dense solvers cost the cube of the width, so anything wider is taken for word weights.
MAX_DENSE_COLUMNS = 1000


class _NotNumbersError(MuseletsError, TypeError):
    """Also a TypeError, which scikit-learn's conventions ask for."""


def checked_matrix(
    estimator: BaseEstimator | None,
    X: Any,
    *,
    reset: bool,
    counts: bool = False,
    as_sparse: bool | None = None,
) -> Matrix:
    """`X` as a finite float64 array, or as float32 CSR with sorted, distinct columns and no stored zeros.

    With `reset`, as in `fit`, the estimator gets `n_features_in_` and any `feature_names_in_`. Without it the
    estimator must be fitted and `X` must match those, but may have no rows. `counts` must not be negative,
    and always come as CSR. Other features follow `as_sparse`: by default, CSR if `X` is sparse or wide.

    The result may share memory with `X`, so it is never to be written to.
    """
    if estimator is not None and not reset:
        check_is_fitted(estimator)
    is_training = estimator is not None and reset
    rules = {
        "accept_sparse": ("csr", "csc", "coo"),
        "ensure_all_finite": False,  # checked below, after the cast to float32
        "ensure_min_samples": int(is_training),
        "ensure_min_features": int(is_training),
    }
    # scikit-learn's checks take longer than scoring a fold, and what a study passes needs none of them.
    is_plain = (
        (type(X) is np.ndarray or isinstance(X, sparse.csr_array)) and X.ndim == 2 and X.dtype.kind == "f"
    )
    is_known = is_plain and not reset and not hasattr(estimator, "feature_names_in_")
    try:
        if not is_known or X.shape[1] != getattr(estimator, "n_features_in_", X.shape[1]):
            X = (
                check_array(X, **rules)
                if estimator is None
                else validate_data(estimator, X, reset=reset, **rules)
            )
        if X.dtype == object:  # a list with None in it
            X = X.astype(np.float64)
    except (TypeError, ValueError) as error:
        kind = _NotNumbersError if isinstance(error, TypeError) else MuseletsError
        reason = re.sub(r":?\narray=.*\n|\n\[.*", ". ", str(error), flags=re.DOTALL)  # drop the data
        raise kind(f"Expected a matrix of numbers, with a row per piece. {reason}".strip()) from None

    if as_sparse is None:
        as_sparse = sparse.issparse(X) or X.shape[1] > MAX_DENSE_COLUMNS
    if counts or as_sparse:
        X = _canonical_csr(X)
        values = X.data
    else:
        X = values = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    if counts and not 0 <= low <= high <= MAX_COUNT:
        fault = "Negative values in data" if low < 0 else "NaN, infinity or too large a value in data"
        raise MuseletsError(f"{fault}: counts must be finite numbers from 0 to {MAX_COUNT:,}.")
    if not -np.inf < low <= high < np.inf:
        raise MuseletsError("Features hold NaN or infinity.")
    return X


def checked_counts(X: Any) -> sparse.csr_array:
    """`checked_matrix` for counts that go to a function rather than an estimator."""
    return checked_matrix(None, X, reset=False, counts=True)


def _canonical_csr(X: Any) -> sparse.csr_array:
    if X.dtype != np.float32:  # before duplicates are summed, which would overflow small integers
        with np.errstate(over="ignore"):
            X = X.astype(np.float32)
    X = sparse.csr_array(X)
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    if X.nnz and not 0 <= X.indices.min() <= X.indices.max() < X.shape[1]:
        raise MuseletsError("The sparse matrix has entries outside its columns.")  # kernels do not check
    index_type = np.int32 if X.nnz < 2**31 else np.int64
    X.data = np.ascontiguousarray(X.data)
    X.indices = np.ascontiguousarray(X.indices, dtype=index_type)
    X.indptr = np.ascontiguousarray(X.indptr, dtype=index_type)
    return X


def piece_lengths(counts: sparse.csr_array) -> np.ndarray:
    """Tokens per piece."""
    return counts.sum(axis=1).astype(np.float64)


def block_diagonal(
    blocks: Sequence[sparse.csr_array], shape: tuple[int, int] | None = None
) -> sparse.csr_array:
    """The blocks as one matrix, with each padded to `shape`, by default that of the largest."""
    if len(blocks) == 1 and shape is None:
        return blocks[0]
    rows, columns = shape or np.max([block.shape for block in blocks], axis=0)
    sizes = np.zeros((len(blocks), rows), np.int64)
    for size, block in zip(sizes, blocks, strict=True):
        size[: block.shape[0]] = np.diff(block.indptr)
    indices = np.concatenate([block.indices + place * columns for place, block in enumerate(blocks)])
    values = np.concatenate([block.data for block in blocks], dtype=np.float32)
    return sparse.csr_array(
        (values, indices, np.append(0, sizes.cumsum())), (sizes.size, len(blocks) * columns)
    )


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
