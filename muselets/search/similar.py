"""Ranking pieces by likeness: the cosine between tf-idf weights of n-grams, so in any key and tempo."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.search.stored import Arrays, Collection, cached_index
from muselets.words.ngram import NgramWords
from muselets.words.weights import TfIdf

_WORDS = NgramWords(n=[2, 4], kind=["melodic", "combined"])


class SimilarityIndex:
    """Built on first use and then read from the cache. The arguments are those of `load_corpus`."""

    def __init__(self, path: Any = None, **options: Any) -> None:
        self.corpus, self._arrays = cached_index("similarity", Collection(path, **options), _build)

    def similarities(self, piece: Piece) -> np.ndarray:
        """For each piece of the corpus, from 0 for no shared n-gram to 1 for the same ones."""
        arrays, own = self._arrays, _WORDS.prepare([piece])
        if not own.counts.nnz:
            raise MuseletsError("The piece to compare with has no line of three or more notes")
        codes, at = own.vocabulary.codes, np.searchsorted(arrays["codes"], own.vocabulary.codes)
        known = np.append(arrays["codes"], -1)[at] == codes
        # N-grams that the corpus lacks count against the likeness, at the weight of the rarest.
        weighing = TfIdf()
        weighing.idf_ = np.where(known, np.append(arrays["idf"], 0)[at], np.log(1 + len(self.corpus)) + 1)
        weighing.views_ = own.vocabulary.words.view
        shape = len(self.corpus), len(arrays["codes"])
        pieces = sparse.csc_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=shape)
        weights = weighing.transform(own.counts).toarray()[0]
        return np.minimum(pieces[:, at[known]] @ (weights[known] / np.linalg.norm(weights)), 1)


def _build(corpus: Corpus, collection: Collection) -> Arrays:
    collection.on_progress("Indexing", 0, 1)
    tally = _WORDS.prepare(corpus.pieces)
    if not tally.counts.nnz:
        raise MuseletsError("No piece of the corpus has a line of three or more notes")
    weighing = TfIdf().fit(tally.counts, views=tally.vocabulary.words.view)
    weights = normalize(weighing.transform(tally.counts)).tocsc()
    collection.on_progress("Indexing", 1, 1)
    matrix = {"data": weights.data, "indices": weights.indices, "indptr": weights.indptr}
    return matrix | {"codes": tally.vocabulary.codes, "idf": weighing.idf_}
