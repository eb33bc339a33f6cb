"""Whether a piece belongs to any training label at all: a conformal test on left-out groups.

The margin between labels is no such test, as a stranger can be far nearer to one label than to the others. A
piece's conformity instead joins three scores, each standardised for its nearest label and for length: its
similarity to that label's three nearest works, the label's kernel ridge output, and its variety of registers
and scale degrees. Its typicality is the share of held-out works and excerpts, of about its length, that
conform no better.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches

from muselets.cores import map_on_cores, serial_blas
from muselets.errors import TooLittleDataError
from muselets.score import Piece
from muselets.words.performance import is_performed
from muselets.words.style.tokeniser import tally_views
from muselets.words.style.views import VIEWS
from muselets.words.vocabulary import Tally, Vocabulary, column_sizes, view_sums
from muselets.words.weights import Counts, TfIdf

REFUSED_BELOW = 0.06  # so about this share of the labels' own unseen works is refused

# The style views, with their weights in two kernels. Views of few words are steady even in short pieces, so
# they lead. The second kernel needs no staves or note values: it is for a piece that is played, or on one
# staff, where the training pieces are not.
_WEIGHTS = {
    "register": (6, 4),
    "degree": (4, 4),
    "struck_spacing": (2, 1),
    "scale": (6, 0),
    "fifths": (3, 0),
    "compass": (2, 0),
    "ensemble": (3, 0),
    **dict.fromkeys(["turn", "pitch_pairs", "gesture", "role", "distance", "proportions"], (1, 0)),
    "dialogue": (1, 0),  # with `beat`, enough to tell eras apart, and too little to mind halved values
    "beat": (0.5, 0),
    "chromaticism": (0, 2),
    "cell": (0, 1),
    "figuration": (0, 1),
}
# Plain music is near to everything, so it takes a lack of variety in these to tell it from richer music.
_VARIETY_VIEWS = [number for number, view in enumerate(VIEWS) if view.name in ("register", "degree")]
_SCORE_WEIGHTS = (4, 1, 1.5)  # of similarity, ridge output, and variety where that is below the label's

_REFERENCES = 1200  # the most works that a model keeps to compare with
_MEASURED = 5000  # the most training pieces that get a typicality of their own
_EXCERPTS = 250  # join the held-out works, so that short pieces have peers
_MAX_NOTES = 30_000  # of a piece
_MAX_LEFT_OUT = 30
_NEIGHBOURS, _PENALTY = 3, 0.02
_PRIOR_PIECES = 10  # a label's mean and spread are shrunk towards those of all labels by this many pieces
_LEAST_PIECES, _LEAST_PEERS, _MOST_PEERS = 10, 60, 200
_RARE_SOURCE = 0.1
_BATCH, _KERNEL_ROWS = 500, 250


class _Sample(NamedTuple):
    """Pieces or excerpts as one kernel sees them."""

    kernel: np.ndarray  # their similarities to the reference works
    lengths: np.ndarray  # logarithms of their numbers of words
    varieties: np.ndarray

    def take(self, rows: np.ndarray, references: np.ndarray) -> "_Sample":
        return _Sample(self.kernel[rows].take(references, axis=1), *(column[rows] for column in self[1:]))


@dataclass(frozen=True, eq=False)
class Calibration:
    """What turns a piece's similarities to the reference works into its typicality."""

    labels: np.ndarray  # of the reference works
    dual: np.ndarray  # references x labels: the kernel ridge regression
    trend: np.ndarray  # the expected scores' coefficients for the columns of `_design`
    spread: np.ndarray  # labels x scores
    lengths: np.ndarray  # of the held-out sample, ascending
    conformities: np.ndarray  # in the same order

    @classmethod
    def fit(
        cls, sample: _Sample, inverse: np.ndarray, all_labels: np.ndarray, all_groups: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """The sample's first rows are the reference works, and `inverse` is that of their penalised kernel.

        Also returns the sample's held-out typicalities.
        """
        references = np.arange(sample.kernel.shape[1])
        labels = all_labels[references]
        classes = np.eye(all_labels.max() + 1)
        dual = inverse @ classes[labels]
        outputs = sample.kernel @ dual
        order = np.argsort(all_groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(all_groups[order])) + 1):
            own = rows[: rows.searchsorted(len(references))]
            if len(own):  # the closed form of a fit without that group
                block = inverse[own]
                residuals = (
                    dual[own] / block[:, own] if len(own) == 1 else np.linalg.solve(block[:, own], dual[own])
                )
                outputs[rows] -= sample.kernel[rows] @ block.T @ residuals
        nearest, scores = _scores(sample, outputs, labels, all_groups)

        # A work whose label has no other group would count as a stranger.
        pairs = all_groups * len(classes) + all_labels
        in_own_group = np.bincount(pairs[references], minlength=pairs.max() + 1)[pairs]
        usable = np.flatnonzero(np.bincount(labels, minlength=len(classes))[all_labels] > in_own_group)
        if np.isin(references, usable).sum() < _LEAST_PIECES:
            raise TooLittleDataError(
                f"Judging strangers needs {_LEAST_PIECES} pieces in labels of several groups"
            )
        usable = usable[np.argsort(sample.lengths[usable], kind="stable")]
        lengths, members = sample.lengths[usable], classes[nearest[usable]]
        design = _design(members, lengths, lengths)
        prior = np.diag([1.0] * len(classes) + [5.0] * len(classes) + [1e-9, 0.1, 0.1])
        trend = np.linalg.solve(design.T @ design + prior, design.T @ scores[usable])
        squares = (scores[usable] - design @ trend) ** 2 + 1e-12
        spread = np.sqrt(
            (members.T @ squares + _PRIOR_PIECES * squares.mean(axis=0))
            / (members.sum(axis=0) + _PRIOR_PIECES)[:, None]
        )
        fitted = cls(labels, dual, trend, spread, lengths, np.zeros(len(usable)))
        conformities = fitted._conformities(nearest, scores, sample.lengths)
        fitted.conformities[:] = conformities[usable]
        return fitted, fitted._ranks(conformities, sample.lengths, extra=0)

    def typicality(self, sample: _Sample) -> np.ndarray:
        nearest, scores = _scores(sample, sample.kernel @ self.dual, self.labels)
        return self._ranks(self._conformities(nearest, scores, sample.lengths), sample.lengths, extra=1)

    def _conformities(self, nearest: np.ndarray, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        expected = _design(np.eye(len(self.spread))[nearest], lengths, self.lengths) @ self.trend
        return np.minimum((scores - expected) / self.spread[nearest], [np.inf, np.inf, 0]) @ _SCORE_WEIGHTS

    def _ranks(self, conformities: np.ndarray, lengths: np.ndarray, extra: int) -> np.ndarray:
        """Conformal p-values among the part of the sample nearest in length. A new piece is `extra`."""
        size = len(self.lengths)
        peers = min(size, max(size // 3, _LEAST_PEERS), _MOST_PEERS)
        starts = np.clip(np.searchsorted(self.lengths, lengths) - peers // 2, 0, size - peers)
        compared = np.lib.stride_tricks.sliding_window_view(self.conformities, peers)[starts]
        return ((compared <= conformities[:, None]).sum(axis=1) + extra) / (peers + extra)


class Typicality(BaseEstimator):
    """Says how typical a piece is of the training labels, from 0 to 1, on style words of its own.

    Every `MusicModel` with labels fits one, whatever its words, features and classifiers.

    Attributes
    ----------
    own_ : dict
        For each label, the typicalities of its held-out works, ascending.
    strangers_ : dict
        For each label that was left out in turn, the share of its pieces that the others accepted.

    Examples
    --------
    >>> import muselets
    >>> corpus = muselets.load_corpus()
    >>> songs = corpus.take([label.endswith("song") for label in corpus.labels])
    >>> judge = Typicality().fit(songs.pieces, songs.labels, songs.groups)
    >>> bool(judge.score_samples(corpus.pieces[:1])[0] < REFUSED_BELOW)  # a chorale
    True
    """

    vocabulary_: Vocabulary
    view_weights_: np.ndarray  # kernels x views: the usual kernel, then the portable one
    references_: list[sparse.csr_array]  # for each kernel, the reference works' weights
    calibrations_: list[Calibration]
    sources_: np.ndarray  # the share of the training pieces that have each `_source`
    own_: dict[str, np.ndarray]
    strangers_: dict[str, float]

    def fit(self, X: Sequence[Piece], y: Any, groups: Any = None) -> Self:
        self.fit_held_out(X, y, groups)
        return self

    def fit_held_out(
        self, X: Sequence[Piece], y: Any, groups: Any = None, authors: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit, and return each piece's typicality without its group, and without its author; or NaN.

        The authors are the labels, unless one label holds several.
        """
        names, labels = np.unique(y, return_inverse=True)
        groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
        rows = _spread_over_labels(labels, _MEASURED)
        references, rng = np.arange(min(len(rows), _REFERENCES)), np.random.default_rng(0)
        self.view_weights_ = np.array([_WEIGHTS.get(view.name, (0, 0)) for view in VIEWS], float).T
        sources = []

        def measured() -> Iterator[Piece]:
            for row in rows.tolist():
                piece = X[row]
                sources.append(_source(piece))
                yield piece
            for row in rows[:_EXCERPTS].tolist():
                yield _random_excerpt(X[row], rng)

        counted, of_row = self._tally(measured()), np.append(rows, rows[:_EXCERPTS])
        self.vocabulary_ = counted.vocabulary[np.flatnonzero(column_sizes(counted.counts[references]))]
        self.sources_ = np.bincount(sources, minlength=4) / len(rows)
        weights = self._weights(counted)
        self.references_ = [sparse.csr_array(each[references]) for each in weights]
        samples, labels_of, groups_of = self._samples(counted, weights), labels[of_row], groups[of_row]
        with serial_blas():
            inverses = list(map_on_cores(_penalised_inverse, samples))
            fits = list(map_on_cores(Calibration.fit, samples, inverses, [labels_of] * 2, [groups_of] * 2))
        self.calibrations_ = [calibration for calibration, _ in fits]

        held_out, as_stranger = np.full((2, len(labels)), np.nan)
        held_out[rows] = fits[0][1][: len(rows)]
        self.own_ = {str(name): np.sort(held_out[rows][labels[rows] == at]) for at, name in enumerate(names)}
        self.strangers_, author = {}, np.asarray(y if authors is None else authors)[of_row]
        hidden = sorted(list(dict.fromkeys(author.tolist()))[:_MAX_LEFT_OUT])
        without = partial(_without, samples, inverses, labels_of, groups_of, np.array(sources))
        with serial_blas():
            strangers = list(map_on_cores(without, [author != name for name in hidden]))
        for name, found in zip(hidden, strangers, strict=True):
            if found is not None:
                as_stranger[rows[author[: len(rows)] == name]] = found
                self.strangers_[str(name)] = float(np.mean(found >= REFUSED_BELOW))
        return held_out, as_stranger

    def score_samples(self, X: Sequence[Piece]) -> np.ndarray:
        """Each piece's typicality."""
        found = [np.zeros(0)]
        for start in range(0, len(X), _BATCH):
            pieces = [X[row] for row in range(start, min(start + _BATCH, len(X)))]
            counted = self._tally(pieces)
            samples = self._samples(counted, self._weights(counted))
            usual, portable = map(Calibration.typicality, self.calibrations_, samples)
            is_foreign = self.sources_[list(map(_source, pieces))] < _RARE_SOURCE
            found.append(np.where(is_foreign, portable, usual) * (counted.lengths > 0))
        return np.concatenate(found)

    def _tally(self, pieces: Iterable[Piece]) -> Tally:
        openings = (replace(piece, notes=piece.notes[:_MAX_NOTES]) for piece in pieces)
        return tally_views(openings, np.flatnonzero(self.view_weights_.any(axis=0)).tolist())

    def _weights(self, counted: Tally) -> list[sparse.csr_array]:
        """For each kernel, weights that depend on their piece alone: unknown words count in its norms."""
        counts = Counts(counted.restricted(self.vocabulary_))
        counts.views, counts.totals = self.vocabulary_.words.view, counted.view_totals()

        def weights(shares: np.ndarray) -> sparse.csr_array:
            weighting = TfIdf(use_idf=False, view_weights=shares.tolist(), square_root=True)
            found = weighting.fit_transform(counts).copy()
            found.eliminate_zeros()
            return found

        return list(map_on_cores(weights, self.view_weights_)) if counts.nnz else [counts] * 2

    def _samples(self, counted: Tally, weights: list[sparse.csr_array]) -> list[_Sample]:
        counts, views = counted.counts, counted.vocabulary.words.view
        roots, totals = (
            view_sums(counts, values, views, len(VIEWS))[:, _VARIETY_VIEWS]
            for values in (np.sqrt(counts.data), counts.data)
        )
        varieties = np.log(np.maximum(roots / np.sqrt(totals.clip(min=1)), 1)).sum(
            axis=1
        )  # half the Rényi entropy
        kernels = map(_kernel, weights, self.references_)
        return [_Sample(kernel, np.log1p(counted.lengths), varieties) for kernel in kernels]


def _penalised_inverse(sample: _Sample) -> np.ndarray:
    size = sample.kernel.shape[1]
    return linalg.inv(sample.kernel[:size] + _PENALTY * np.eye(size))


def _without(
    samples: list[_Sample],
    inverses: list[np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    sources: np.ndarray,
    kept: np.ndarray,
) -> np.ndarray | None:
    """The typicalities of the whole pieces that are not `kept`, under a fit to the rows that are, if any."""
    stays, is_kept = kept[: len(inverses[0])], kept[: len(sources)]
    columns = np.flatnonzero(stays)
    if len(columns) < _LEAST_PIECES:
        return None
    is_foreign = np.bincount(sources[is_kept], minlength=4)[sources[~is_kept]] < _RARE_SOURCE * is_kept.sum()
    found = np.zeros(len(is_foreign))
    for sample, whole, chosen in zip(samples, inverses, (~is_foreign, is_foreign), strict=True):
        if not chosen.any():
            continue
        gone = whole[~stays]  # the rest's inverse is a Schur complement, which costs far less than inverting
        inverse = whole[stays].take(columns, axis=1)
        inverse -= gone[:, stays].T @ np.linalg.solve(gone[:, ~stays], gone[:, stays])
        try:
            fitted, _ = Calibration.fit(
                sample.take(np.flatnonzero(kept), columns), inverse, labels[kept], groups[kept]
            )
        except TooLittleDataError:
            return None
        found[chosen] = fitted.typicality(sample.take(np.flatnonzero(~is_kept)[chosen], columns))
    return found


def _scores(
    sample: _Sample, outputs: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's nearest label, and its three scores for that. With `groups`, it may not see its own."""
    known, kernel = np.unique(labels), sample.kernel
    nearest = known[outputs[:, known].argmax(axis=1)]
    similarity = np.zeros(len(kernel))
    for label in np.unique(nearest):
        rows, columns = np.flatnonzero(nearest == label), np.flatnonzero(labels == label)
        own = kernel[np.ix_(rows, columns)]
        if groups is not None:
            own[groups[rows, None] == groups[columns]] = np.nan
        closest = -np.sort(-own, axis=1)[:, :_NEIGHBOURS]
        similarity[rows] = np.nansum(closest, axis=1) / np.isfinite(closest).sum(axis=1).clip(min=1)
    # Distance falls as a power of length, so its logarithm has a steady trend and spread.
    closeness = -np.log(np.maximum(1 - similarity, 1e-4))
    return nearest, np.c_[closeness, outputs[np.arange(len(kernel)), nearest], sample.varieties]


def _design(members: np.ndarray, lengths: np.ndarray, known_lengths: np.ndarray) -> np.ndarray:
    """Each label's level and slope over length, and a parabola for all, within the lengths seen."""
    centred = np.clip(lengths, known_lengths[0], known_lengths[-1]) - known_lengths.mean()
    return np.c_[members, members * centred[:, None], np.ones(len(lengths)), centred, centred**2]


def _kernel(pieces: sparse.csr_array, references: sparse.csr_array) -> np.ndarray:
    """Inner products: dense for the words that many references have, and sparse for the rest."""
    is_common = column_sizes(references) > 0.05 * references.shape[0]
    common, rare = np.flatnonzero(is_common), np.flatnonzero(~is_common)
    dense, scattered = references[:, common].toarray().T, references[:, rare].T.tocsr()

    def products(rows: slice) -> np.ndarray:
        own = pieces[rows]
        return own[:, common].toarray() @ dense + (own[:, rare] @ scattered).toarray().astype(np.float64)

    with serial_blas():
        return np.vstack(list(map_on_cores(products, list(gen_batches(pieces.shape[0], _KERNEL_ROWS)))))


def _source(piece: Piece) -> int:
    """1 if the piece is played, plus 2 if it has chords but only one staff."""
    notes = piece.notes
    if not len(notes):
        return 0
    span = np.max(notes.onset + notes.duration) - notes.onset[0]
    is_merged = not (np.ptp(notes.part) or np.ptp(notes.staff)) and notes.duration.sum() > 1.3 * span
    return int(is_performed(piece)) + 2 * int(is_merged)


def _spread_over_labels(labels: np.ndarray, most: int) -> np.ndarray:
    """Rows in a seeded order in which the labels take turns, so that any first few hold all labels."""
    order = np.random.default_rng(0).permutation(len(labels))
    by_label = order[np.argsort(labels[order], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_label], labels[by_label])
    return by_label[np.argsort(turn, kind="stable")[:most]]


def _random_excerpt(piece: Piece, rng: np.random.Generator) -> Piece:
    """From 3 bars to half of the piece. One in three is an opening."""
    bars = np.unique(piece.notes.bar)
    if len(bars) < 2:
        return piece
    size = min(round(np.exp(rng.uniform(np.log(3), np.log(max(len(bars) / 2, 3))))), len(bars) - 1)
    first = 0 if rng.random() < 1 / 3 else rng.integers(len(bars) - size + 1)
    return piece.excerpt(bars[first], bars[first + size - 1])
