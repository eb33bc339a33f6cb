"""Reweighting counts: tf-idf for classifiers, and a cap on length for topic models."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from muselets.compiled import kernel
from muselets.errors import MuseletsError
from muselets.features import FeatureModel
from muselets.matrices import checked_matrix
from muselets.score import Piece
from muselets.words.occurrences import Occurrences
from muselets.words.vocabulary import column_sizes, view_sums

_BALANCED_LENGTH = 50_000  # so long that a topic model's priors do not drown the rarer words


class Counts(sparse.csr_array):
    """Word counts that tell a `TfIdf` later in a pipeline how their tokeniser wants them weighed."""

    views: np.ndarray | None = None  # of each column
    totals: np.ndarray | None = None  # pieces x views: their words, in the vocabulary or not
    weighting: "TfIdf | None" = None

    def __getitem__(self, key: Any) -> Any:
        chosen = super().__getitem__(key)
        rows, columns = (key[0], key[-1]) if isinstance(key, tuple) else (key, ...)
        keeps_columns = columns is ... or (isinstance(columns, slice) and columns == slice(None))
        if isinstance(chosen, Counts) and keeps_columns:
            chosen.views, chosen.weighting = self.views, self.weighting
            chosen.totals = None if self.totals is None else self.totals[rows]
        return chosen


class SparseOutput:
    """Keeps a transformer's output sparse when scikit-learn is set to give DataFrames, which cannot be."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options | {"auto_wrap_output_keys": None})

    def set_output(self, *, transform: str | None = None) -> Self:
        return self


class TfIdf(SparseOutput, OneToOneFeatureMixin, FeatureModel):
    """Sublinear tf-idf in which each view has its own L2 norm, and a row with all views has norm 1.

    A count c becomes 1 + ln c, or stays as it is below 1. On a tokeniser's own output, the views and the
    settings left at None are the tokeniser's. With square roots and no idf, the norms there also count the
    words outside the vocabulary, so that a piece's weights depend on that piece alone.

    Parameters
    ----------
    use_idf : bool or None, default=None
        Whether rare words weigh more. None is the tokeniser's choice, or else True.
    view_weights : sequence of float or None, default=None
        Each view's share of the squared norm. None is the tokeniser's choice, or else equal shares.
    square_root : bool or None, default=None
        Whether a count becomes its square root instead, which gives a piece the same weights when it is
        repeated. None is the tokeniser's choice, or else False.

    Attributes
    ----------
    idf_ : ndarray of shape (n_words,)
    views_ : ndarray of shape (n_words,)
        The view of each word.
    view_weights_ : ndarray of shape (n_views,)
    square_root_ : bool
    by_piece_alone_ : bool
        Whether the norms count every word.

    Examples
    --------
    >>> TfIdf(use_idf=False).fit_transform([[1, 0, 1, 1, 1]]).toarray().tolist()
    [[0.5, 0.0, 0.5, 0.5, 0.5]]
    """

    idf_: np.ndarray
    views_: np.ndarray
    view_weights_: np.ndarray
    square_root_: bool = False
    by_piece_alone_: bool = False

    def __init__(
        self,
        use_idf: bool | None = None,
        view_weights: Sequence[float] | None = None,
        square_root: bool | None = None,
    ) -> None:
        self.use_idf = use_idf
        self.view_weights = view_weights
        self.square_root = square_root

    def fit(self, X: Any, y: object = None, views: np.ndarray | None = None) -> Self:
        """`views` gives each column's view."""
        advised = getattr(X, "weighting", None) or self
        views = getattr(X, "views", None) if views is None else views
        counts: Any = checked_matrix(self, X, reset=True, counts=True)
        pieces, words = counts.shape
        self.views_ = np.zeros(words, np.int8) if views is None else np.asarray(views)
        weights = advised.view_weights if self.view_weights is None else self.view_weights
        self.view_weights_ = (
            np.ones(int(self.views_.max()) + 1) if weights is None else np.array(weights, float)
        )
        if self.views_.shape != (words,) or self.views_.max() >= len(self.view_weights_):
            raise MuseletsError("TfIdf needs one view for each column, and one weight for each view")
        self.square_root_ = bool(advised.square_root if self.square_root is None else self.square_root)
        use_idf = (advised.use_idf if self.use_idf is None else self.use_idf) in (None, True)
        has_totals = getattr(X, "totals", None) is not None and np.array_equal(self.views_, X.views)
        self.by_piece_alone_ = self.square_root_ and not use_idf and has_totals
        if use_idf:
            frequency = column_sizes(counts)
            self.idf_ = (np.log((1 + pieces) / (1 + frequency)) + 1).astype(np.float32)
        else:
            self.idf_ = np.ones(words, np.float32)
        return self

    def transform(self, X: Any) -> sparse.csr_array:
        counts: Any = checked_matrix(self, X, reset=False, counts=True)
        pieces, shares, views = counts.shape[0], self.view_weights_, len(self.view_weights_)
        if self.square_root_:
            weights = np.sqrt(counts.data)
        else:
            weights = np.log(np.maximum(counts.data, 1)) + np.minimum(counts.data, 1)
        if self.by_piece_alone_ and (totals := getattr(X, "totals", None)) is not None:
            squares = np.zeros((pieces, views))
            squares[:, : totals.shape[1]] = totals[:, :views]
        else:
            weights *= self.idf_[counts.indices]
            squares = view_sums(counts, weights**2, self.views_, views)
        scales = np.sqrt(shares / shares.sum() / np.where(squares > 0, squares, 1))
        return _scaled(counts, weights, self.views_, scales)

    def locate(
        self, piece: Piece, X: Any, words: Occurrences, columns: np.ndarray
    ) -> tuple[Occurrences, sparse.csr_array]:
        parts = np.ones(len(words)), columns, np.arange(len(words) + 1)
        return words, sparse.csr_array(parts, shape=(len(words), len(self.idf_)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def balanced(counts: sparse.csr_array, views: np.ndarray, shares: np.ndarray) -> sparse.csr_array:
    """Square roots of counts, scaled so that each view has its share of a length that all pieces have."""
    totals = view_sums(counts, roots := np.sqrt(counts.data), views, len(shares))
    return _scaled(
        counts, roots, views, _BALANCED_LENGTH * shares / shares.sum() / np.where(totals, totals, 1)
    )


def _scaled(counts: sparse.csr_array, values: np.ndarray, views: np.ndarray, scales: Any) -> sparse.csr_array:
    """A matrix like `counts` of the `values`, which are multiplied in place by their piece's view's scale."""
    _scale(counts.indptr, counts.indices, values, views.astype(np.int32), scales.astype(np.float32))
    return sparse.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


@kernel(boundscheck=True)
def _scale(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, views: np.ndarray, scales: np.ndarray
) -> None:
    for piece in range(len(scales)):
        for entry in range(starts[piece], starts[piece + 1]):
            values[entry] *= scales[piece, views[columns[entry]]]


def capped(counts: sparse.csr_array, times_median: float | None) -> sparse.csr_array:
    """Scale down each row that is longer than `times_median` median rows to that length."""
    lengths = counts.sum(axis=1, dtype=np.float64)
    if times_median is None or not lengths.any():
        return counts
    cap = times_median * np.median(lengths[lengths > 0])
    scale = np.repeat((cap / np.maximum(lengths, cap)).astype(np.float32), np.diff(counts.indptr))
    return sparse.csr_array((counts.data * scale, counts.indices, counts.indptr), shape=counts.shape)
