"""The dictionary itself: Zipf's law, entropy classes, and the words that mark each label."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy
from sklearn.base import clone

from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.evaluation.likeness import label_members
from muselets.pipeline.encoder import Encoder
from muselets.score.batch import batches
from muselets.sentences import Finding
from muselets.studies.result import Result
from muselets.studies.trends import Trends, design_for, word_family
from muselets.tables import Table, piece_table
from muselets.words.base import Tokeniser

ENTROPY_CLASSES = ("key", "stop", "noise")
NOISE_BELOW = 0.25  # of the entropy within a label
STOP_FROM = 0.75  # of the entropy across labels
_DISTINCTIVE_WORDS = 20
_LEAST_GROUPS = 3
_LEAST_WEIGHT = 1e-3  # of the heaviest view's
_LISTED_WITHOUT_EXPORT = 10_000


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
    pieces: int  # of the label, that have it

    @property
    def contrast(self) -> str:
        """How its rate compares with that in the other labels' pieces."""
        if not self.rate_outside:
            return "in no other label"
        ratio = self.rate_inside / self.rate_outside
        return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 1.1 else 2}f} times as frequent"


@dataclass(frozen=True, eq=False)
class Dictionary(Result):
    """What `analyze` found. `to_frames()` has it as DataFrames, and `write(folder)` as files."""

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
    export: bool  # whether the tables hold every word, and every bar's words
    trends: Trends | None = None

    @property
    def by_frequency(self) -> np.ndarray:
        return np.argsort(-self.totals, kind="stable")

    @cached_property
    def _names(self) -> np.ndarray:
        return self.words.get_feature_names_out()

    def tables(self) -> dict[str, Table]:
        header = ["rank", "word", "kind", "count", "pieces"]
        header += ["entropy_class", "entropy_within", "entropy_across"] if self.entropies else []
        fits = [[each.view, len(each.counts), each.slope, each.intercept] for each in self.zipf]
        tables = {
            "words": Table(header, self._word_rows),
            "zipf": Table(["kind", "words", "slope", "intercept"], fits),
        }
        if self.markers:
            header = ["label", "rank", "word", "correlation", "rate_in_its_pieces", "rate_in_other_pieces"]
            rows = [
                [label, rank, self.words.name(marker.column), *marker[1:]]
                for label, its_markers in self.markers.items()
                for rank, marker in enumerate(its_markers, start=1)
            ]
            tables["distinctive_words"] = Table([*header, "pieces"], rows)
        if self.export:
            documents = piece_table(self.corpus, {"group": self.corpus.groups + 1})
            tables["vocabulary"] = Table(["column", "word"], list(enumerate(self._names, start=1)))
            tables["documents"] = Table(
                ["row", *documents.header], lambda: ([n, *row] for n, row in enumerate(documents, 1))
            )
            tables["words_by_bar"] = Table(["path", "tune", "label", "part", "bar", "words"], self._bar_rows)
        return tables | (self.trends.tables() if self.trends else {})

    def metrics(self) -> dict[str, Any]:
        words = {"vocabulary": len(self.totals), "distinct": self.distinct, "tokens": int(self.totals.sum())}
        return {
            "words": words,
            "zipf": {each.view: {"slope": each.slope, "words": len(each.counts)} for each in self.zipf},
            "entropy_classes": self.entropy_classes,
        } | (self.trends.metrics() if self.trends else {})

    def findings(self) -> list[Finding]:
        texts = [
            f"There are {self.distinct:,} distinct words. The vocabulary keeps "
            f"{len(self.totals):,}, which occur {self.totals.sum():,} times."
        ]
        if slopes := sorted(each.slope for each in self.zipf if each.slope is not None):
            span = f"{slopes[0]:.2f}" + (f" to {slopes[-1]:.2f}, by kind" if len(slopes) > 1 else "")
            texts.append(
                f"From the commonest word to the rarest, frequency falls at a slope of {span}. "
                "A language has about -1 (Zipf's law)."
            )
        if classes := self.entropy_classes:
            texts.append(
                f"Of all, {classes['key']:,} are key words (common within a label, but not in all), "
                f"{classes['stop']:,} are stop words (common in all) and {classes['noise']:,} are noise "
                "(confined to a few pieces)."
            )
        findings = list(map(Finding, texts))
        if not classes:
            findings.append(Finding("Entropy classes and distinctive words need two or more labels.", True))
        return findings + (self.trends.findings() if self.trends else [])

    def _word_rows(self) -> Iterator[list[object]]:
        words, entropies, views = self.words, self.entropies, self.words.views or [""]
        listed = self.by_frequency[: None if self.export else _LISTED_WITHOUT_EXPORT]
        for rank, at in enumerate(listed.tolist(), start=1):
            view = views[words.vocabulary_.words.view[at]]
            name = self._names[at] if self.export else words.name(at)
            row = [rank, name, view, self.totals[at], self.pieces[at]]
            if entropies:
                row += [ENTROPY_CLASSES[entropies.kind[at]], entropies.within[at], entropies.across[at]]
            yield row

    def _bar_rows(self) -> Iterator[list[object]]:
        """One row per part and bar, with the vocabulary's words that start there."""
        corpus, encoder = self.corpus, Encoder(self.words, None, None)
        known = (
            zip(batch.pieces, encoder.known_words(batch), strict=True) for batch in batches(corpus.pieces)
        )
        for row, (piece, (found, column)) in enumerate(chain.from_iterable(known)):
            order = np.lexsort((found.start, found.view, found.bar, found.part))
            part, bar, named = found.part[order], found.bar[order], self._names[column[order]].tolist()
            starts = np.flatnonzero(np.diff(part, prepend=-2) | np.diff(bar, prepend=-1)).tolist()
            for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
                place = part[start] + 1 if part[start] >= 0 else "all", piece.bars.number[bar[start]]
                yield [
                    corpus.paths[row],
                    corpus.tunes[row],
                    corpus.labels[row],
                    *place,
                    "; ".join(named[start:stop]),
                ]


def analyze(
    corpus: Corpus, words: Tokeniser, export: bool = True, *, by: str | None = None, unit: str | None = None
) -> Dictionary:
    """Study a corpus's words, as `muselets analyze` does, and with `by` their trends. Nothing is written."""
    words, design = clone(words), design_for(corpus, by, unit)
    words.min_pieces = min(words.min_pieces, len(corpus))
    tally = words.fit_tally(corpus.pieces)
    kept, counts = tally.vocabulary.columns(words.vocabulary_.codes), tally.restricted(words.vocabulary_)
    totals, view = tally.counts.sum(axis=0, dtype=np.float64).astype(np.int64), tally.vocabulary.words.view
    members = label_members(corpus.labels)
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
        markers=markers(counts, tally.lengths, members, corpus.groups, words),
        export=export,
        trends=Trends(corpus, design, words, None, word_family(design, words, tally)) if design else None,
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
    counts: sparse.csr_array,
    lengths: np.ndarray,
    members: dict[str, np.ndarray],
    groups: np.ndarray | None = None,
    words: Tokeniser | None = None,
) -> dict[str, list[Marker]]:
    """Rank words by the correlation of having the label with the square root of the word's rate in a piece.

    Every piece counts once, so neither a long piece nor one that repeats a word can make a marker alone.
    A marker must occur in three of the label's `groups`, or in most of fewer than five. `words` rules out the
    views that it hardly weighs, which describe the edition and not the music.
    """
    if len(members) < 2:
        return {}
    width, size = counts.shape[1], sum(map(len, members.values()))
    group = np.arange(len(lengths)) if groups is None else np.unique(groups, return_inverse=True)[1]
    is_eligible = np.ones(width, bool)
    if words is not None and (weights := words.weighting().view_weights) is not None:
        is_eligible = (np.array(weights) > _LEAST_WEIGHT * max(weights))[words.vocabulary_.words.view]

    def sums(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The words that these pieces have, and four rows: their roots, rates, pieces and groups."""
        rows = rows[np.argsort(group[rows], kind="stable")]
        totals = _word_sums(counts.data, counts.indices, counts.indptr, width, rows, group, lengths)
        return (columns := np.flatnonzero(totals[:, 2])), totals[columns].T

    by_label = list(map_on_cores(sums, list(members.values())))
    everywhere, found = np.zeros((4, width)), {}
    for columns, own in by_label:
        everywhere[:, columns] += own
    for (label, rows), (columns, (roots, inside, pieces, works)) in zip(
        members.items(), by_label, strict=True
    ):
        all_roots, all_rates, all_pieces, _ = everywhere[:, columns]
        mean, others = all_roots / size, size - len(rows)
        deviation = np.sqrt(np.maximum(all_rates / size - mean**2, 1e-18))
        correlation = (roots / len(rows) - mean) / deviation * np.sqrt(len(rows) / others)
        outside = np.where(pieces < all_pieces, np.maximum(all_rates - inside, 0) / others, 0)
        is_spread = works >= min(_LEAST_GROUPS, len(np.unique(group[rows])) // 2 + 1)
        is_commoner = (correlation > 1e-4) & (inside / len(rows) > 1.01 * outside)
        candidates = np.flatnonzero(is_commoner & is_spread & is_eligible[columns])
        best = candidates[np.argsort(-correlation[candidates], kind="stable")[:_DISTINCTIVE_WORDS]]
        if words is not None:  # two views may name one pattern alike
            names = [words.name(at) for at in columns[best].tolist()]
            best = best[np.sort(np.unique(names, return_index=True)[1])]
        figures = columns, correlation, inside / len(rows), outside, pieces.astype(int)
        found[label] = list(map(Marker, *(each[best].tolist() for each in figures)))
    return found


@kernel()
def _word_sums(
    counts: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    width: int,
    rows: np.ndarray,
    groups: np.ndarray,
    lengths: np.ndarray,
) -> np.ndarray:
    """Over `rows` of a CSR matrix, which come group by group."""
    totals, last_group, group = np.zeros((width, 4)), np.zeros(width, np.int32), 0
    for at, row in enumerate(rows):
        group += at == 0 or groups[row] != groups[rows[at - 1]]
        for entry in range(starts[row], starts[row + 1]):
            word, rate = columns[entry], counts[entry] / lengths[row]
            totals[word, 0] += np.sqrt(rate)
            totals[word, 1] += rate
            totals[word, 2] += 1
            totals[word, 3] += last_group[word] != group
            last_group[word] = group
    return totals
