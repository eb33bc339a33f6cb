"""Simple rules that a model must beat before its accuracy says anything about style."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muselets.classifiers.knn import KNN
from muselets.classifiers.linear import Ridge
from muselets.corpus import Corpus
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.model import MusicModel

BASELINES = {
    "majority": "always the commonest label",
    "length": "the numbers of bars and notes alone",
    "key": "the estimated key alone",
    "words": "the same words, weighted, with ridge regression",
}
_KEYS = 24


class Sample(NamedTuple):
    """Some pieces of a corpus, and the same as a fitted encoder sees them."""

    corpus: Corpus
    rows: np.ndarray
    encoded: Encoded


def same_as_classifier(model: MusicModel) -> dict[str, str]:
    """The baselines that need no fit of their own, each with the classifier that already is that baseline."""
    ridges = [name for name, each in model.named_classifiers.items() if isinstance(each, Ridge)]
    return {"words": ridges[0]} if ridges and model.topics is None else {}


def baseline_scores(
    name: str, trials: Sequence[tuple[Sample, Sample]], classes: np.ndarray, seed: int, accelerator: str
) -> list[np.ndarray]:
    """For each pair of training and test pieces, the test pieces' scores for each class."""
    if name in ("majority", "key"):
        return [_by_key(train, test, classes, use_key=name == "key") for train, test in trials]

    def features(sample: Sample) -> Any:
        corpus, rows, encoded = sample
        sizes = np.c_[corpus.bar_counts[rows], corpus.note_counts[rows]]
        return np.log1p(sizes) if name == "length" else encoded.weights

    learner = KNN() if name == "length" else Ridge(penalties=[1.0])
    fitted = learner.set_params(seed=seed, accelerator=accelerator).fit_each(
        [
            (features(train), train.encoded.prepared.labels, train.encoded.prepared.groups)
            for train, _ in trials
        ]
    )
    return [
        for_all_classes(each.class_scores(features(test)), each.classes_, classes)
        for each, (_, test) in zip(fitted, trials, strict=True)
    ]


def for_all_classes(scores: np.ndarray, known: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Give the classes that training lacked a score below every other."""
    padded = np.repeat(scores.min(axis=1, keepdims=True) - 1, len(classes), axis=1)
    padded[:, np.searchsorted(classes, known)] = scores
    return padded


def _by_key(train: Sample, test: Sample, classes: np.ndarray, use_key: bool) -> np.ndarray:
    """Training pieces of each class in the same key, with the overall shares to break ties."""
    table, labels = np.zeros((_KEYS, len(classes))), np.asarray(train.encoded.prepared.labels)
    np.add.at(table, (train.corpus.keys[train.rows], np.searchsorted(classes, labels)), 1)
    return (use_key * table + table.sum(axis=0) / len(labels))[test.corpus.keys[test.rows]]
