"""A trained ProdLDA as plain arrays: applying it needs neither torch nor Pyro."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from muselets.training.perplexity import Halves

_CELLS_PER_BLOCK = 2**20
_INPUT_NORM = 5


class Fitted(NamedTuple):
    """Batch norm is folded into the weights."""

    weights: list[np.ndarray]  # the encoder's three layers, inputs x outputs; the last gives the mean
    biases: list[np.ndarray]
    topic_words: np.ndarray  # k x V: the word probabilities of a piece that has only that topic
    decoder: str

    def mixtures(self, counts: sparse.csr_array) -> np.ndarray:
        """The softmax of each piece's posterior mean. A piece without known words gets equal shares."""
        means = np.empty((counts.shape[0], len(self.topic_words)))
        for rows in _blocks(len(means), len(self.biases[0])):
            block = counts[rows]
            layer = sparse.csr_array((encoder_input(block), block.indices, block.indptr), block.shape)
            for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
                layer = np.logaddexp(0, layer @ weight + bias, dtype=np.float64)
            means[rows] = layer @ self.weights[-1] + self.biases[-1]
        means[np.diff(counts.indptr) == 0] = 0
        return softmax(means, axis=1)

    def perplexity(self, halves: Halves) -> float:
        """Encode the observed halves, and score the others through the decoder."""
        mixtures, probabilities = self.mixtures(halves.observed), []
        is_product = self.decoder == "product"
        table = np.log(self.topic_words) if is_product else self.topic_words
        for rows in _blocks(len(mixtures), table.shape[1]):
            words = mixtures[rows] @ table
            words = softmax(words, axis=1) if is_product else words
            probabilities.append(words[halves.scored[rows].tocoo().coords])
        return halves.perplexity_of(np.concatenate(probabilities))


def encoder_input(counts: sparse.csr_array) -> np.ndarray:
    """For each entry, the square root of its share of the piece: long and short pieces read alike."""
    lengths = np.repeat(counts.sum(axis=1, dtype=np.float64), np.diff(counts.indptr))
    return _INPUT_NORM * np.sqrt(counts.data / lengths).astype(np.float32)


def _blocks(rows: int, width: int) -> list[slice]:
    step = max(1, _CELLS_PER_BLOCK // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
