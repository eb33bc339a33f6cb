"""The one interface for whatever turns pieces into features: tf-idf, topic models, a user's network."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from muselets.score import Piece
from muselets.tables import Table

if TYPE_CHECKING:
    from muselets.corpus import Corpus
    from muselets.words.occurrences import Occurrences


class FeatureModel(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer with the abilities that a study can use. All of them are optional.

    `fit(X, y)` and `transform(X)` get what `reads` names:

    - "counts": a sparse matrix, pieces x words.
    - "sequences": for each piece, the vocabulary columns of its words in order of time.
    - "pieces": rows of `prepare(pieces)`.
    - "corpus": rows of `prepare(corpus)`, for features that come from paths or the label table.

    `y` holds the labels, with "" for none, or is None. `fit` also gets those of these that it names:
    `groups` (an id per piece), `metadata` (the label table's other columns, a dict of arrays), `n_words` (the
    size of the vocabulary) and `monitor` (where to log). All are limited to the training pieces.

    A model that is quicker at many fits than at one after another may add `fit_each(training_sets)`, which a
    study calls for its folds. For each `(X, y, groups)` it gives a fitted copy, the same as `fit` would make.
    """

    reads: Literal["counts", "sequences", "pieces", "corpus"] = "counts"

    def check(self) -> None:
        """Raise `MuseletsError` for a setting that cannot work. It is called before any score is read."""

    def prepare(self, pieces: Any, /) -> Any:
        """For a model that reads pieces or a corpus: the work that learns nothing, done once.

        Each row depends on its piece alone, and an array of row numbers must index the result.
        """
        return pieces

    def locate(
        self, piece: Piece, X: Any, words: "Occurrences", columns: np.ndarray
    ) -> "tuple[Occurrences, np.ndarray | sparse.csr_array] | None":
        """Say which notes each feature of one piece came from, or None if that cannot be said.

        `X` is the piece's one row of input, `words` are its occurrences of known words, and `columns` their
        places in the vocabulary. Returns stretches of the piece, and a non-negative matrix, stretches x
        features, of how much each adds to each feature.
        """
        return None

    def tables(self, corpus: "Corpus", X: Any) -> dict[str, Table]:
        """The model's own results on a corpus, by name. A command writes each as NAME.csv."""
        return {}
