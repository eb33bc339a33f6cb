"""Which bars speak for a label.

A classifier shares its scores among its features; here they pass on to each occurrence of a word. What is
shared is the margin, the winner's score minus the runner-up's, since a score alone means nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from muselets.classifiers.base import sampled_shares
from muselets.matrices import Matrix
from muselets.pipeline.encoder import Encoded, acceptable_to
from muselets.pipeline.model import MusicModel, class_scores
from muselets.score import Piece
from muselets.score.batch import batches
from muselets.score.phrase import phrase_in
from muselets.words.in_place import WordsInPlace
from muselets.words.occurrences import ALL_PARTS, Occurrences

_TELLING_WORDS = 3
_MAX_PASSAGE_BARS = 4
_OCCLUDED_STRETCHES = 32


@dataclass(frozen=True, eq=False)
class Passage:
    """The words that start in one bar of one part."""

    label: str  # the one that it speaks for
    part: int  # an index, or ALL_PARTS
    bar: int  # an index
    last_bar: int  # where its telling words end
    share: float  # of all the evidence for that label
    words: tuple[str, ...]  # the most telling, named by the passage's own notes
    rows: np.ndarray  # the notes of `piece.notes` that those words cover
    notes: str  # the same, by name


@dataclass(frozen=True, eq=False)
class Evidence:
    """`base + contributions.sum()` is `margin`. Positive values speak for the winner."""

    winner: str
    runner_up: str
    margin: float
    base: float  # the baseline: the margin of an empty or an average piece
    parts: np.ndarray  # with `bars`, the place of each contribution
    bars: np.ndarray
    contributions: np.ndarray
    for_winner: list[Passage]  # strongest first
    for_runner_up: list[Passage]


def explain(model: MusicModel, piece: Piece, classifier: str | None = None, passages: int = 3) -> Evidence:
    """The evidence for the piece's label against the runner-up, with the strongest passages for each."""
    return next(explain_each(model, model.encode([piece]), [0], classifier, passages))


def explain_each(
    model: MusicModel,
    encoded: Encoded,
    rows: Sequence[int],
    classifier: str | None,
    passages: int,
    against_all: bool = False,
) -> Iterator[Evidence]:
    """`explain` for these rows in turn. With `against_all`, the margin is over the other labels' mean."""
    chosen = model.classifiers_[model.classifier_name(classifier)]
    scores = class_scores(chosen, encoded.input_of(chosen))
    pieces = (encoded.prepared.pieces[row] for row in rows)
    known = chain.from_iterable(map(model.encoder_.known_words, batches(pieces)))
    for row, words in zip(rows, known, strict=True):
        yield _explain(model, chosen, encoded[np.array([row])], words, scores[row], passages, against_all)


def _explain(
    model: MusicModel,
    chosen: Any,
    encoded: Encoded,
    known: tuple[Occurrences, np.ndarray],
    scores: np.ndarray,
    passages: int,
    against_all: bool,
) -> Evidence:
    piece = encoded.prepared.pieces[0]
    first, second = np.argsort(-scores, kind="stable")[:2]
    rivals = np.delete(np.arange(len(scores)), first) if against_all else [second]
    direction, margin = np.zeros(len(scores)), float(scores[first]) - float(np.mean(scores[rivals]))
    direction[first], direction[rivals] = 1, -1 / len(rivals)
    if located := encoded.locate(0, known):
        found, values = located[0], _passed_on(_feature_shares(model, chosen, encoded, direction), located[1])
    else:
        found, values = _by_occlusion(model, chosen, encoded, known[0], direction, margin)

    place = (found.part.astype(np.int64) - ALL_PARTS) * len(piece.bars) + found.bar
    places = np.flatnonzero(np.bincount(place))
    parts, bars = np.divmod(places, len(piece.bars))
    contributions = np.bincount(place, values)[places]
    bar_totals = np.bincount(bars, contributions)[bars]
    in_place = WordsInPlace(model.encoder_.words, piece)

    def strongest(label: str, sign: int) -> list[Passage]:
        support = np.maximum(sign * contributions, 0)
        # Bars whose parts together speak for the other label come last, or one bar would top both lists.
        order = np.lexsort((-support, sign * bar_totals <= 0))
        best = order[support[order] > 0][:passages]
        members = (np.flatnonzero(place == each) for each in places[best])
        return [
            _passage(in_place, label, share, found[own], sign * values[own])
            for share, own in zip(support[best] / support.sum(), members, strict=True)
        ]

    winner, runner_up = str(model.classes_[first]), str(model.classes_[second])
    return Evidence(
        winner=winner,
        runner_up=runner_up,
        margin=margin,
        base=margin - float(contributions.sum()),
        parts=parts + ALL_PARTS,
        bars=bars,
        contributions=contributions,
        for_winner=strongest(winner, 1),
        for_runner_up=strongest(runner_up, -1),
    )


def _feature_shares(
    model: MusicModel, classifier: Any, encoded: Encoded, direction: np.ndarray
) -> np.ndarray:
    """Each feature's share of the margin: the classifier's own account, or else sampled Shapley values."""
    row = encoded.input_of(classifier)
    if hasattr(classifier, "contributions"):
        _, columns, shares = classifier.contributions(row)
    elif len(columns := (stored := sparse.csr_array(row)).indices):

        def score(rows: Any) -> np.ndarray:
            return class_scores(classifier, acceptable_to(classifier, rows))

        _, _, shares = sampled_shares(score, columns, stored.data, row.shape[1], model.mean_features_, 0)
    else:
        shares = np.zeros((0, len(model.classes_)))
    return np.bincount(columns, shares @ direction, row.shape[1]).astype(np.float64, copy=False)


def _passed_on(by_feature: np.ndarray, sources: Matrix) -> np.ndarray:
    """Divide each feature's share among the stretches that it came from, or evenly if there are none."""
    totals = np.ones(sources.shape[0]) @ sources
    is_traced = totals > 1e-9
    values = sources @ np.divide(by_feature, totals, out=np.zeros(len(totals)), where=is_traced)
    return values + by_feature[~is_traced].sum() / max(len(values), 1)


def _by_occlusion(
    model: MusicModel,
    classifier: Any,
    encoded: Encoded,
    found: Occurrences,
    direction: np.ndarray,
    margin: float,
) -> tuple[Occurrences, np.ndarray]:
    """For a model that cannot trace its features: what the margin loses without each stretch of bars."""
    piece = encoded.prepared.pieces[0]
    bars = len(piece.bars)
    stretch_of_bar = np.arange(bars) * _OCCLUDED_STRETCHES // max(bars, _OCCLUDED_STRETCHES)
    stretches, stretch = np.unique(stretch_of_bar[found.bar], return_inverse=True)
    if len(stretches) < 2 or encoded.encoder.reads == "corpus":  # such a model does not read the notes
        return found[:0], np.zeros(0)
    silenced = [replace(piece, notes=piece.notes[stretch_of_bar[piece.notes.bar] != at]) for at in stretches]
    losses = margin - class_scores(classifier, model.encode(silenced).input_of(classifier)) @ direction
    return found, (losses / np.bincount(stretch))[stretch]


def _passage(
    in_place: WordsInPlace, label: str, share: float, found: Occurrences, support: np.ndarray
) -> Passage:
    piece, best = in_place.piece, np.argsort(-support, kind="stable")[:_TELLING_WORDS]
    telling = found[best[support[best] > 0]]
    bar = int(found.bar[0])
    last_bar = int(np.clip(piece.bars.index_at(telling.end.max() - 1e-6), bar, bar + _MAX_PASSAGE_BARS - 1))
    rows, names = np.zeros(0, int), []
    for word in (telling[at : at + 1] for at in range(len(telling))):
        own = in_place.rows(word)
        own = own[piece.notes.bar[own] <= last_bar]
        rows = np.union1d(rows, own)
        if word.length[0] and (name := in_place.name(word, own)):
            names.append(name)
    part, words, notes = (
        int(found.part[0]),
        tuple(dict.fromkeys(names)),
        str(phrase_in(piece, rows, in_place.key)),
    )
    return Passage(label, part, bar, last_bar, float(share), words, rows, notes)
