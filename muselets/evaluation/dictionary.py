"""The dictionary itself: Zipf's law, entropy classes, and the words that mark each label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from sklearn.base import clone

from muselets.corpus import Corpus
from muselets.words.base import Tokeniser

ENTROPY_CLASSES = ("key", "stop", "noise")
NOISE_BELOW = 0.25  # of the entropy within a label
STOP_FROM = 0.75  # of the entropy across labels
_DISTINCTIVE_WORDS = 20


class Zipf(NamedTuple):
    """ln(count) = intercept + slope * ln(rank), over all words of one view, rare ones included."""

    view: str
    counts: np.ndarray  # by rank
    slope: float | None  # None for fewer than two words
    intercept: float | None


class Entropies(NamedTuple):
    """One entry per word."""

    within: np.ndarray
    across: np.ndarray
    kind: np.ndarray  # indices into ENTROPY_CLASSES

    def take(self, columns: np.ndarray) -> "Entropies":
        return Entropies(*(values[columns] for values in self))


class Marker(NamedTuple):
    """A word that marks a label."""

    column: int
    correlation: float
    rate_inside: float  # its mean share of a piece's words, in the label's pieces
    rate_outside: float


@dataclass(frozen=True, eq=False)
class Dictionary:
    corpus: Corpus
    words: Tokeniser  # fitted: `name(column)` and `phrase(column)` show a word
    counts: sparse.csr_array  # pieces x vocabulary
    totals: np.ndarray  # per word of the vocabulary
    pieces: np.ndarray  # likewise: how many have it
    distinct: int  # words, those outside the vocabulary's limits included
    zipf: list[Zipf]
    entropies: Entropies | None  # per word of the vocabulary; None without two labels
    entropy_classes: dict[str, int]  # how many of all `distinct` words are in each
    markers: dict[str, list[Marker]]  # by label, strongest first

    @property
    def by_frequency(self) -> np.ndarray:
        return np.argsort(-self.totals, kind="stable")


def analyze(corpus: Corpus, words: Tokeniser) -> Dictionary:
    words = clone(words).set_params(min_pieces=min(words.min_pieces, len(corpus)))
    tally = words.fit_tally(corpus.pieces)
    kept, counts = tally.vocabulary.columns(words.vocabulary_.codes), tally.restricted(words.vocabulary_)
    totals, view = tally.counts.sum(axis=0, dtype=np.float64).astype(np.int64), tally.vocabulary.words.view
    labels = np.array(corpus.labels)
    members = {str(label): np.flatnonzero(labels == label) for label in np.unique(labels) if label}
    entropies = word_entropies(tally.counts, list(members.values())) if len(members) > 1 else None
    sizes = [] if entropies is None else np.bincount(entropies.kind, minlength=3).tolist()
    return Dictionary(
        corpus=corpus,
        words=words,
        counts=counts,
        totals=totals[kept],
        pieces=np.bincount(counts.indices, minlength=len(kept)),
        distinct=len(totals),
        zipf=[fit_zipf(name, totals[view == at]) for at, name in enumerate(words.views or ["all words"])],
        entropies=entropies and entropies.take(kept),
        entropy_classes=dict(zip(ENTROPY_CLASSES, sizes, strict=False)),
        markers=markers(counts, tally.lengths, members) if len(members) > 1 else {},
    )


def fit_zipf(view: str, totals: np.ndarray) -> Zipf:
    """Least squares in which each decade of ranks weighs the same, or the rare words would set the slope."""
    counts, rank = np.sort(totals)[::-1], np.arange(1, len(totals) + 1)
    if len(counts) < 2:
        return Zipf(view, counts, None, None)
    slope, intercept = np.polyfit(np.log(rank), np.log(counts), 1, w=rank**-0.5)
    return Zipf(view, counts, float(slope), float(intercept))


def word_entropies(counts: sparse.csr_array, members: list[np.ndarray]) -> Entropies:
    """Normalised entropies: the largest over one label's pieces, and that over the labels' rates."""
    width = counts.shape[1]
    within, rates, rate_logs = np.zeros((3, width))
    for rows in members:
        own = counts[rows].astype(np.float64)
        total = np.bincount(own.indices, own.data, width)
        logs = np.bincount(own.indices, xlogy(own.data, own.data), width)
        within = np.maximum(within, _entropy(total, logs, len(rows)))
        rate = total / max(total.sum(), 1)
        rates += rate
        rate_logs += xlogy(rate, rate)
    across = _entropy(rates, rate_logs, len(members))
    return Entropies(within, across, np.select([within < NOISE_BELOW, across >= STOP_FROM], [2, 1], 0))


def _entropy(total: np.ndarray, logs: np.ndarray, outcomes: int) -> np.ndarray:
    """From the sums of x and of x ln x, as a share of the largest entropy possible; 0 where undefined."""
    total = np.where(total > 0, total, 1)
    return np.clip((np.log(total) - logs / total) / np.log(outcomes), 0, 1) if outcomes > 1 else 0 * total


def markers(
    counts: sparse.csr_array, lengths: np.ndarray, members: dict[str, np.ndarray]
) -> dict[str, list[Marker]]:
    """Rank words by the correlation of having the label with the square root of the word's rate in a piece.

    Every piece counts once, so neither a long piece nor one that repeats a word can make a marker alone.
    """
    rates = counts.data / np.repeat(lengths, np.diff(counts.indptr))
    roots = sparse.csr_array((np.sqrt(rates), counts.indices, counts.indptr), shape=counts.shape)
    labelled = roots[np.concatenate(list(members.values()))]
    size = labelled.shape[0]
    mean = labelled.sum(axis=0) / size
    all_rates = labelled.power(2).sum(axis=0)
    deviation = np.sqrt(np.maximum(all_rates / size - mean**2, 1e-18))
    found = {}
    for label, rows in members.items():
        own, others = roots[rows], size - len(rows)
        correlation = (own.sum(axis=0) / len(rows) - mean) / deviation * np.sqrt(len(rows) / others)
        inside = own.power(2).sum(axis=0)
        candidates = np.flatnonzero(correlation > 1e-4)
        best = candidates[np.argsort(-correlation[candidates], kind="stable")[:_DISTINCTIVE_WORDS]]
        found[label] = [
            Marker(
                int(at),
                float(correlation[at]),
                float(inside[at] / len(rows)),
                float((max(all_rates[at] - inside[at], 0)) / others),
            )
            for at in best
        ]
    return found
