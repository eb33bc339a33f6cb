"""Whether topics make sense: coherence, diversity and stability. Topics are k x V word probabilities."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

TOP_WORDS = 10


def top_words(topic_words: np.ndarray, count: int = TOP_WORDS) -> np.ndarray:
    """The columns of each topic's likeliest words, in no order."""
    count = min(count, topic_words.shape[1])
    return np.argpartition(-topic_words, count - 1, axis=1)[:, :count]


def npmi(topic_words: np.ndarray, counts: sparse.csr_array, count: int = TOP_WORDS) -> np.ndarray:
    """Each topic's mean normalised pointwise mutual information over pairs of its top words.

    Two words go together if they share a piece of `counts`: never is -1, by chance 0, and always 1.
    """
    top = top_words(topic_words, count)
    if top.shape[1] < 2:
        return np.zeros(len(top))
    words, places = np.unique(top, return_inverse=True)
    occurs = (sparse.csr_array(counts)[:, words] > 0).astype(np.float64).tocsc()
    first, second = np.triu_indices(top.shape[1], 1)
    shared = np.array([(occurs[:, own].T @ occurs[:, own]).toarray() for own in places.reshape(top.shape)])
    shared /= counts.shape[0]
    both = shared[:, first, second]
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.log(both / (shared[:, first, first] * shared[:, second, second])) / -np.log(both)
    return np.select([both == 0, both == 1], [-1.0, 1.0], values).mean(axis=1)


def diversity(topic_words: np.ndarray, count: int = TOP_WORDS) -> float:
    """The share of all topics' top words that are distinct."""
    top = top_words(topic_words, count)
    return len(np.unique(top)) / top.size


def matched_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pair the topics of two fits one to one. For each pair, the probability mass that both have: 0 to 1."""
    overlaps = np.array([np.minimum(topic, second).sum(axis=1) for topic in first])
    return overlaps[linear_sum_assignment(overlaps, maximize=True)]


def stability(fits: Sequence[np.ndarray]) -> float:
    """The mean overlap of matched topics, over all pairs of fits. It is 1 if all find the same topics."""
    return float(np.mean([matched_overlaps(*pair) for pair in combinations(fits, 2)]))
