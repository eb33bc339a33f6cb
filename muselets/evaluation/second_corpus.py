"""Scoring a fitted model on a corpus from another source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from muselets.corpus import Corpus
from muselets.corpus.duplicates import find_copies, signature
from muselets.errors import MuseletsError
from muselets.evaluation.baselines import BASELINES, Sample, baseline_scores, same_as_classifier
from muselets.evaluation.scores import Scores, score
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.model import MusicModel
from muselets.score import Piece


@dataclass(frozen=True, eq=False)
class SecondCorpus:
    """Both the pieces and the answers are limited to the labels that the two corpora share."""

    classes: np.ndarray
    pieces: int
    other_labels: int  # pieces left out for a label that the model lacks, or none
    copies: int  # pieces left out for having the notes of a training piece
    unseen_share: float
    classifiers: dict[str, Scores]
    baselines: dict[str, Scores]
    unlimited_accuracy: dict[str, float]  # when a classifier may answer with any label that it knows


def scorable_rows(second: Corpus, first: Corpus, classes: np.ndarray) -> np.ndarray:
    """The pieces of `second` that have one of these labels and are no copy of a piece in `first`."""
    shared = np.isin(second.labels, classes)
    if len(set(second.labels) & set(classes)) < 2:
        raise MuseletsError(
            f"data.test_path needs two or more of the training labels ({', '.join(classes[:6]) or 'none'}); "
            "use `muselets predict` to label other pieces"
        )
    both = _Joined(first.pieces, second.pieces)
    copies = find_copies([signature(piece.notes.pitched()) for piece in both], both)
    rows = np.flatnonzero(shared & ~np.isin(copies[len(first) :], copies[: len(first)]))
    if len({second.labels[row] for row in rows}) < 2:
        raise MuseletsError("data.test_path tests nothing: its pieces are also in the training corpus")
    return rows


def score_second_corpus(
    model: MusicModel, first: Corpus, trained: Encoded, second: Corpus, rows: np.ndarray, seed: int
) -> SecondCorpus:
    """Score the `rows` of `second`. The model was fitted on `first`, which it encodes as `trained`."""
    known = model.classes_
    classes, truth = np.unique(np.array(second.labels)[rows], return_inverse=True)
    shared, groups = np.searchsorted(known, classes), second.groups[rows]
    encoded = model.encode(second.pieces.take(rows))

    def scored(class_scores: np.ndarray) -> Scores:
        return score(class_scores[:, shared].argmax(axis=1)[None], truth, groups, len(classes))

    own = {name: each.class_scores(encoded.features(each)) for name, each in model.classifiers_.items()}
    used = np.flatnonzero(np.isin(first.labels, known))
    first_truth = np.searchsorted(known, np.array(first.labels)[used])
    trial = Sample(first, used, trained[used]), first_truth, first.groups[used], Sample(second, rows, encoded)
    same = same_as_classifier(model)
    other_labels = int(np.sum(~np.isin(second.labels, known)))
    return SecondCorpus(
        classes=classes,
        pieces=len(rows),
        other_labels=other_labels,
        copies=len(second) - len(rows) - other_labels,
        unseen_share=float(encoded.unknown.sum() / max(encoded.lengths.sum(), 1)),
        classifiers={name: scored(scores) for name, scores in own.items()},
        baselines={
            name: scored(
                own[same[name]]
                if name in same
                else baseline_scores(name, [trial], len(known), seed, model.accelerator)[0]
            )
            for name in BASELINES
        },
        unlimited_accuracy={
            name: float(np.mean(s.argmax(axis=1) == shared[truth])) for name, s in own.items()
        },
    )


class _Joined(Sequence[Piece]):
    """Two lazy sequences as one, so that no notes are held."""

    def __init__(self, first: Sequence[Piece], second: Sequence[Piece]) -> None:
        self.first, self.second = first, second

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, row: Any) -> Any:
        return self.first[row] if row < len(self.first) else self.second[row - len(self.first)]
