"""Held-out perplexity by document completion, the same for every engine.

Each held-out piece's tokens are split at random into halves. One half gives the piece's topic proportions,
and the other is scored under them. Words that training never saw are left out of both.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from muselets.compiled import kernel
from muselets.errors import MuseletsError

_PRIOR = 0.1  # the same whatever the model's own alpha, so that only the topics are judged
_SETTLED = 1e-5  # largest change in a proportion
_MAX_STEPS = 1000


@dataclass(frozen=True)
class Halves:
    observed: sparse.csr_array
    scored: sparse.csr_array
    unseen_share: float  # of the held-out tokens

    def perplexity(self, topic_words: np.ndarray) -> float:
        """The perplexity of the scored halves under topics (k x V) whose rows sum to 1."""
        word_topics = np.ascontiguousarray(topic_words.T, dtype=np.float64)
        probabilities = np.empty(self.scored.nnz)
        work = np.empty((2, len(topic_words)))
        _complete(*_arrays(self.observed), *_arrays(self.scored)[:2], word_topics, work, probabilities)
        return self.perplexity_of(probabilities)

    def perplexity_of(self, probabilities: np.ndarray) -> float:
        """The perplexity, given the probability that a model gives to each entry of `scored.data`."""
        counts = self.scored.data
        return float(np.exp(-np.sum(counts * np.log(probabilities)) / counts.sum()))


def split_halves(heldout: sparse.csr_array, seen: np.ndarray, seed: int = 0) -> Halves:
    """Split held-out counts (pieces x V). `seen` marks the words that occur in training."""
    counts = heldout.data.astype(np.float64)
    known = np.where(seen[heldout.indices], counts, 0)
    rng = np.random.default_rng(seed)
    fraction, whole = np.modf(known)  # a fraction goes to one side, like a token
    observed = rng.binomial(whole.astype(np.int64), 0.5) + fraction * rng.integers(2, size=len(known))
    if not (known > observed).any():
        raise MuseletsError("The held-out pieces have too few known words to measure perplexity.")
    return Halves(
        observed=_with_values(heldout, observed),
        scored=_with_values(heldout, known - observed),
        unseen_share=float(1 - known.sum() / counts.sum()),
    )


def _with_values(pattern: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    matrix = sparse.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


@kernel(fastmath=True, error_model="numpy")
def _complete(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    scored_starts: np.ndarray,
    scored_words: np.ndarray,
    word_topics: np.ndarray,
    work: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    k = word_topics.shape[1]
    theta, pull = work[0], work[1]
    for piece in range(len(starts) - 1):
        for j in range(k):
            theta[j] = 1 / k
        for _ in range(_MAX_STEPS):
            total = k * _PRIOR
            for j in range(k):
                pull[j] = 0
            for i in range(starts[piece], starts[piece + 1]):
                topics = word_topics[words[i]]
                probability = 0.0
                for j in range(k):
                    probability += theta[j] * topics[j]
                ratio = counts[i] / probability
                for j in range(k):
                    pull[j] += ratio * topics[j]
                total += counts[i]
            is_settled = True
            for j in range(k):
                updated = (_PRIOR + theta[j] * pull[j]) / total
                is_settled &= abs(updated - theta[j]) < _SETTLED
                theta[j] = updated
            if is_settled:
                break
        for i in range(scored_starts[piece], scored_starts[piece + 1]):
            probabilities[i] = 0
            for j in range(k):
                probabilities[i] += theta[j] * word_topics[scored_words[i], j]
