"""Cross-validation in which everything that learns is fitted inside the training fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from muselets.classifiers.base import Classifier
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.evaluation.baselines import (
    BASELINES,
    Sample,
    Trial,
    baseline_scores,
    for_all_classes,
    same_as_classifier,
)
from muselets.evaluation.folds import Folds
from muselets.evaluation.scores import Scores, confusion, score
from muselets.evaluation.watcher import Watcher
from muselets.pipeline.encoder import Encoded, Prepared
from muselets.pipeline.model import MusicModel, fit_classifier

# Folds are fitted together, which is faster, while they hold no more than this many numbers between them.
_BATCH_NUMBERS = 40_000_000
_TRAINING_PIECES_SCORED = 2_000


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one classifier or baseline did on the test pieces."""

    scores: Scores
    class_scores: np.ndarray  # repeats x pieces x classes, out of fold
    fold_accuracies: np.ndarray
    training_confusion: np.ndarray | None  # on the folds' own training pieces; None for a baseline

    @property
    def predicted(self) -> np.ndarray:
        return self.class_scores.argmax(axis=-1)

    @property
    def training_accuracy(self) -> float | None:
        table = self.training_confusion
        return None if table is None else float(np.trace(table) / table.sum())


@dataclass(frozen=True, eq=False)
class Validation:
    folds: Folds
    classifiers: dict[str, Outcome]
    baselines: dict[str, Outcome]
    unseen_share: float  # of the test pieces' words, those outside the training vocabulary
    unknown_shares: np.ndarray  # the same per piece, in the first repeat

    @property
    def best(self) -> str:
        """By balanced accuracy, which does not reward ignoring small classes."""
        return max(self.classifiers, key=lambda name: self.classifiers[name].scores.balanced_accuracy)


@dataclass(eq=False)
class FittedFold:
    repeat: int
    train_rows: np.ndarray  # into `Folds.rows`
    test_rows: np.ndarray
    train: Encoded
    test: Encoded
    classifiers: dict[str, Classifier] = field(default_factory=dict)


def cross_validate(
    model: MusicModel,
    corpus: Corpus,
    whole: Encoded,
    prepared: Prepared,
    folds: Folds,
    seed: int,
    watcher: Watcher,
) -> Validation:
    """Score the classifiers and the baselines on the same folds. `whole` only gives the job's size."""
    splits, classes = folds.splits(), len(folds.classes)
    shape = (*folds.fold.shape, classes)
    own = {name: np.zeros(shape, np.float32) for name in model.named_classifiers}
    same = same_as_classifier(model)
    baselines = {name: np.zeros(shape, np.float32) for name in BASELINES if name not in same}
    training = {name: np.zeros((classes, classes), np.int64) for name in own}
    unknown, words, unknown_shares = 0.0, 0.0, np.zeros(len(folds.rows))
    done = 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        watcher.progress("Cross-validating", done, 3 * len(splits))

    size = max(1, _BATCH_NUMBERS // (whole.counts.nnz + whole.counts.shape[1] * classes))
    for start in range(0, len(splits), size):
        batch = fit_folds(model, prepared, folds, splits[start : start + size], advance)
        for fold in batch:
            for name, classifier in fold.classifiers.items():
                scores = classifier.class_scores(fold.test.features(classifier))
                own[name][fold.repeat, fold.test_rows] = for_all_classes(scores, classifier.classes_, classes)
                training[name] += _training_confusion(classifier, fold, folds)
            unknown, words = unknown + fold.test.unknown.sum(), words + fold.test.lengths.sum()
            if fold.repeat == 0:
                unknown_shares[fold.test_rows] = fold.test.unknown_share
        trials = [_trial(corpus, folds, fold) for fold in batch]
        for name, table in baselines.items():
            found = baseline_scores(name, trials, classes, seed, model.accelerator)
            for fold, scores in zip(batch, found, strict=True):
                table[fold.repeat, fold.test_rows] = scores
        advance(len(batch))

    baselines |= {name: own[classifier] for name, classifier in same.items()}
    return Validation(
        folds=folds,
        classifiers={name: _outcome(scores, folds, training[name]) for name, scores in own.items()},
        baselines={name: _outcome(scores, folds, None) for name, scores in baselines.items()},
        unseen_share=float(unknown / max(words, 1)),
        unknown_shares=unknown_shares,
    )


def fit_folds(
    model: MusicModel,
    prepared: Prepared,
    folds: Folds,
    splits: Sequence[tuple[int, np.ndarray, np.ndarray]],
    advance: Callable[[int], None] = lambda steps: None,
) -> list[FittedFold]:
    """Fit words, topics and classifiers on each split's training pieces. A split is two steps."""

    def encode(split: tuple[int, np.ndarray, np.ndarray]) -> FittedFold:
        repeat, train_rows, test_rows = split
        encoder = model.new_encoder()
        if hasattr(encoder.topics, "devices"):  # the folds already keep every core busy
            encoder.set_params(topics__devices=1, topics__num_nodes=1)
        train = encoder.fit_encode(prepared[folds.rows[train_rows]])
        test = encoder.encode(prepared[folds.rows[test_rows]])
        _ = train.mixtures, train.weights, test.mixtures  # computed here, on this thread
        return FittedFold(repeat, train_rows, test_rows, train, test)

    batch = []
    for fold in map_on_cores(encode, splits):
        batch.append(fold)
        advance(1)
    problems = [(fold.train, folds.truth[fold.train_rows], folds.groups[fold.train_rows]) for fold in batch]
    for name, classifier in model.named_classifiers.items():
        for fold, fitted in zip(batch, fit_classifier(classifier, problems), strict=True):
            fold.classifiers[name] = fitted
    advance(len(batch))
    return batch


def _trial(corpus: Corpus, folds: Folds, fold: FittedFold) -> Trial:
    train = Sample(corpus, folds.rows[fold.train_rows], fold.train)
    test = Sample(corpus, folds.rows[fold.test_rows], fold.test)
    return train, folds.truth[fold.train_rows], folds.groups[fold.train_rows], test


def _training_confusion(classifier: Classifier, fold: FittedFold, folds: Folds) -> np.ndarray:
    rows = np.arange(0, len(fold.train), -(-len(fold.train) // _TRAINING_PIECES_SCORED))
    predicted = classifier.predict(fold.train.features(classifier)[rows])
    return confusion(predicted, folds.truth[fold.train_rows][rows], len(folds.classes))


def _outcome(class_scores: np.ndarray, folds: Folds, training_confusion: np.ndarray | None) -> Outcome:
    predicted = class_scores.argmax(axis=-1)
    right = predicted == folds.truth
    return Outcome(
        scores=score(predicted, folds.truth, folds.groups, len(folds.classes)),
        class_scores=class_scores,
        fold_accuracies=np.array([right[repeat, test].mean() for repeat, _, test in folds.splits()]),
        training_confusion=training_confusion,
    )
