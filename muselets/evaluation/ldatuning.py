"""The four metrics of R's ldatuning 1.0.2. Topics are k x V word probabilities, with k at least 2."""

import numpy as np
from scipy.special import logsumexp

_SMALLEST = np.finfo(np.float64).tiny


def cao_juan_2009(topic_words: np.ndarray) -> float:
    """The mean cosine similarity of two topics. Lower is better."""
    units = topic_words / np.linalg.norm(topic_words, axis=1, keepdims=True)
    return float((units @ units.T)[np.triu_indices(len(units), 1)].mean())


def arun_2010(topic_words: np.ndarray, mixtures: np.ndarray, lengths: np.ndarray) -> float:
    """The divergence between the topics' singular values and their sizes. Lower is better.

    As in R, the sizes are taken in the order of the topics, so pass the largest topic first.
    """
    singular = np.linalg.svd(topic_words, compute_uv=False).clip(min=_SMALLEST)
    sizes = (lengths @ mixtures / lengths.max()).clip(min=_SMALLEST)
    return float(np.sum((singular - sizes) * (np.log(singular) - np.log(sizes))))


def deveaud_2014(topic_words: np.ndarray) -> float:
    """Half the symmetric divergence, summed over pairs and divided by k(k - 1). Higher is better."""
    k = len(topic_words)
    cross = topic_words @ np.log(topic_words.clip(min=_SMALLEST)).T
    return float((k * np.trace(cross) - cross.sum()) / (2 * k * (k - 1)))


def griffiths_2004(log_likelihoods: np.ndarray) -> float:
    """The log of the harmonic mean of p(words | topic assignments) over Gibbs samples. Higher is better.

    Leave the burn-in out: the lowest value decides the result.
    """
    return float(np.log(len(log_likelihoods)) - logsumexp(-np.asarray(log_likelihoods)))
