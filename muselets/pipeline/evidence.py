"""Which bars speak for a label.

A classifier shares its scores among its features; here they pass on to each occurrence of a word. What is
shared is the margin, the winner's score minus the runner-up's, since a score alone means nothing.
"""

from dataclasses import dataclass

import numpy as np

from muselets.pipeline.encoder import Encoded
from muselets.pipeline.model import MusicModel
from muselets.score import Piece
from muselets.score.phrase import phrase_in
from muselets.words.occurrences import ALL_PARTS, Occurrences
from muselets.words.vocabulary import UNKNOWN

_TELLING_WORDS = 3
_MAX_PASSAGE_BARS = 4


@dataclass(frozen=True, eq=False)
class Passage:
    """The words that start in one bar of one part."""

    label: str  # the one that it speaks for
    part: int  # an index, or ALL_PARTS
    bar: int  # an index
    last_bar: int  # where its telling words end
    share: float  # of all the evidence for that label
    words: tuple[str, ...]  # the most telling, by name
    rows: np.ndarray  # the notes of `piece.notes` that those words cover
    notes: str  # the same, by name


@dataclass(frozen=True, eq=False)
class Evidence:
    """`base + contributions.sum()` is `margin`. Positive values speak for the winner."""

    winner: str
    runner_up: str
    margin: float
    base: float  # the margin of a piece that says nothing
    parts: np.ndarray  # with `bars`, the place of each contribution
    bars: np.ndarray
    contributions: np.ndarray
    for_winner: list[Passage]  # strongest first
    for_runner_up: list[Passage]


def explain(model: MusicModel, piece: Piece, classifier: str | None = None, passages: int = 3) -> Evidence:
    """The evidence for the piece's label against the runner-up, with the strongest passages for each."""
    encoded = model.encode([piece])
    predictions = model.predictions(encoded, classifier)
    chosen = model.classifiers_[model.classifier_name(classifier)]
    direction = np.zeros(len(predictions.classes))
    direction[predictions.ranking[0]] = 1, -1
    features = encoded.features(chosen)
    base, columns, shares = chosen.contributions(features)
    by_feature = np.zeros(features.shape[1])
    by_feature[columns] = shares @ direction

    found, posteriors = occurrence_topics(encoded, piece)
    if posteriors is None:
        column = model.encoder_.words.vocabulary_.columns(found.codes())
        values = by_feature[column] / np.bincount(column)[column]
    else:
        values = _through_topics(by_feature, features[0], posteriors)

    places, place = np.unique(np.c_[found.part, found.bar], axis=0, return_inverse=True)
    contributions = np.bincount(place, values, len(places))
    bar_totals = np.bincount(places[:, 1], contributions)[places[:, 1]]
    margin = float(chosen.class_scores(features)[0] @ direction)

    def strongest(label: str, sign: int) -> list[Passage]:
        support = np.maximum(sign * contributions, 0)
        # Bars whose parts together speak for the other label come last, or one bar would top both lists.
        order = np.lexsort((-support, sign * bar_totals <= 0))
        return [
            _passage(
                model,
                piece,
                label,
                support[at] / support.sum(),
                found[place == at],
                sign * values[place == at],
            )
            for at in order[support[order] > 0][:passages]
        ]

    winner, runner_up = str(predictions.labels[0]), str(predictions.runners_up[0])
    return Evidence(
        winner=winner,
        runner_up=runner_up,
        margin=margin,
        base=float(base @ direction) if len(found) else margin,
        parts=places[:, 0],
        bars=places[:, 1],
        contributions=contributions,
        for_winner=strongest(winner, 1),
        for_runner_up=strongest(runner_up, -1),
    )


def occurrence_topics(encoded: Encoded, piece: Piece, row: int = 0) -> tuple[Occurrences, np.ndarray | None]:
    """The known words of the piece in `row` and, with a topic model, each one's probabilities of the topics.

    For a model that reads notes, the words are the piece's bars, and have no symbols.
    """
    words, topics = encoded.encoder.words, encoded.encoder.topics
    if encoded.notes is not None:
        notes = encoded.notes[[row]]
        bar = np.unique(notes.indices // 12)
        start = piece.bars.onset[bar]
        found = Occurrences.of(
            bar[:0], 0 * bar, 0, bar=bar, start=start, end=start + piece.bars.duration[bar]
        )
        return found, topics.bar_posteriors(notes)[bar]  # type: ignore[union-attr]
    found = words.occurrences(piece)
    column = words.vocabulary_.columns(found.codes())
    found, column = found[column != UNKNOWN], column[column != UNKNOWN]
    if topics is None or encoded.mixtures is None:
        return found, None
    joint = encoded.encoder.word_topics[column] * encoded.mixtures[row] + np.finfo(float).tiny
    return found, joint / joint.sum(axis=1, keepdims=True)


def covered_notes(piece: Piece, found: Occurrences) -> np.ndarray:
    """A mask of the pitched notes that sound within these occurrences."""
    notes = piece.notes
    covered = np.zeros(len(notes), bool)
    for part, staff, start, end in zip(found.part, found.staff, found.start, found.end, strict=True):
        in_time = (notes.onset < end - 1e-6) & (notes.onset + notes.duration > start + 1e-6)
        in_part = (part == ALL_PARTS) | (notes.part == part)
        covered |= in_time & in_part & ((staff == ALL_PARTS) | (notes.staff == staff))
    return covered & ~notes.grace & ~notes.unpitched


def _through_topics(by_topic: np.ndarray, mixture: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    """Each word gets an equal part of the total, plus what its topics are worth beyond the average.

    The second terms sum to zero, so the total is kept.
    """
    if not len(posteriors):
        return np.zeros(0)
    worth = posteriors.astype(np.float64) @ (by_topic / np.maximum(mixture, 1e-12))
    return (by_topic.sum() + worth - worth.mean()) / len(posteriors)


def _passage(
    model: MusicModel, piece: Piece, label: str, share: float, found: Occurrences, support: np.ndarray
) -> Passage:
    best = np.argsort(-support, kind="stable")[:_TELLING_WORDS]
    telling = found[best[support[best] > 0]]
    bar = int(found.bar[0])
    last_bar = int(np.clip(piece.bars.index_at(telling.end.max() - 1e-6), bar, bar + _MAX_PASSAGE_BARS - 1))
    rows = np.flatnonzero(covered_notes(piece, telling) & (piece.notes.bar <= last_bar))
    spell = model.encoder_.words.spell
    names = (spell(int(telling.view[at]), telling.word(at)) for at in np.flatnonzero(telling.length).tolist())
    return Passage(
        label,
        int(found.part[0]),
        bar,
        last_bar,
        float(share),
        tuple(dict.fromkeys(names)),
        rows,
        str(phrase_in(piece, rows)),
    )
