"""Reweighting counts: tf-idf for classifiers, and a cap on length for topic models."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin


class TfIdf(TransformerMixin, BaseEstimator):
    """Sublinear tf-idf in which each view has its own L2 norm, and a row with all views has norm 1.

    The views share the squared norm equally, or in proportion to `view_weights`.
    """

    idf_: np.ndarray
    views_: np.ndarray

    def __init__(self, use_idf: bool = True, view_weights: Sequence[float] | None = None) -> None:
        self.use_idf = use_idf
        self.view_weights = view_weights

    def fit(self, counts: sparse.csr_array, y: object = None, views: np.ndarray | None = None) -> Self:
        """`views` gives each column's view; without it there is one."""
        pieces, words = counts.shape
        frequency = np.bincount(counts.indices, minlength=words) if self.use_idf else np.full(words, pieces)
        self.idf_ = (np.log((1 + pieces) / (1 + frequency)) + 1).astype(np.float32)
        self.views_ = np.zeros(words, np.int8) if views is None else views
        return self

    def transform(self, counts: sparse.csr_array) -> sparse.csr_array:
        shares = np.array(self.view_weights or np.ones(int(self.views_.max()) + 1))
        pieces, views = counts.shape[0], len(shares)
        weights = (1 + np.log(counts.data, dtype=np.float32)) * self.idf_[counts.indices]
        cell = np.repeat(np.arange(pieces) * views, np.diff(counts.indptr)) + self.views_[counts.indices]
        squares = np.bincount(cell, weights**2, pieces * views).reshape(pieces, views)
        scales = np.sqrt(shares / shares.sum() / np.where(squares > 0, squares, 1)).astype(np.float32).ravel()
        return sparse.csr_array((weights * scales[cell], counts.indices, counts.indptr), shape=counts.shape)


def capped(counts: sparse.csr_array, times_median: float | None) -> sparse.csr_array:
    """Scale down each row that is longer than `times_median` median rows to that length."""
    lengths = counts.sum(axis=1, dtype=np.float64)
    if times_median is None or not lengths.any():
        return counts
    cap = times_median * np.median(lengths[lengths > 0])
    scale = np.repeat((cap / np.maximum(lengths, cap)).astype(np.float32), np.diff(counts.indptr))
    return sparse.csr_array((counts.data * scale, counts.indices, counts.indptr), shape=counts.shape)
