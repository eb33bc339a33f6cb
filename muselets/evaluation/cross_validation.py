"""Cross-validation in which everything that learns is fitted inside the training fold."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from muselets.classifiers.submatrix import Submatrix
from muselets.cores import available_cores, map_on_cores, serial_operations
from muselets.corpus import Corpus
from muselets.evaluation.baselines import (
    BASELINES,
    Sample,
    baseline_scores,
    for_all_classes,
    same_as_classifier,
)
from muselets.evaluation.finished_folds import FinishedFolds, FoldResult
from muselets.evaluation.folds import UNTESTED, Folds, Split
from muselets.evaluation.scores import Comparison, Outcome, confusion, score
from muselets.pipeline.encoder import Encoded, fit_features_of_each, threads_among
from muselets.pipeline.model import MusicModel, class_scores, fit_classifier
from muselets.pipeline.sections import most_foreign_windows
from muselets.training.devices import threads_for

# Folds are fitted together, which is faster and changes no result, while they hold no more than this many
# numbers between them, and would take no longer than this, which is what an interruption costs.
_BATCH_NUMBERS = 40_000_000
BATCH_SECONDS = 30
LONG_SECONDS = 180
_TRAINING_PIECES_SCORED = 2_000
_WINDOWED_PIECES = 100  # about this many held-out works show how foreign a stretch of an own work can be

Progress = Callable[[str, int, int | None], None]  # a stage, the steps done, and their total if it is known


@dataclass(frozen=True, eq=False)
class Validation(Comparison):
    """`best` has the highest balanced accuracy, which does not reward ignoring small classes."""

    folds: Folds
    class_scores: dict[str, np.ndarray]  # each classifier's, out of fold: repeats x pieces x classes
    unseen_share: float  # of the test pieces' words, those outside the training vocabulary
    unknown_shares: np.ndarray  # the same per piece
    foreign_stretches: dict[str, dict[int, np.ndarray]]  # as `MusicModel.foreign_stretches_`

    def fold_accuracies(self, outcome: Outcome) -> np.ndarray:
        right = outcome.predicted == self.truth
        return np.array([right[repeat, test].mean() for repeat, _, test in self.folds.splits])


class FittedFold(NamedTuple):
    split: Split
    train: Encoded
    test: Encoded
    classifiers: dict[str, Any]


def cross_validate(
    model: MusicModel,
    whole: Encoded,
    finished: FinishedFolds,
    seed: int,
    on_progress: Progress,
    seconds: float,
) -> Validation:
    """Score the classifiers and the baselines on the same folds, going on from those that are `finished`.

    `whole` comes from `MusicModel.for_folds`. `seconds` is about what one fold takes.
    """
    folds, same = finished.folds, same_as_classifier(model)
    classes, done = folds.classes, 3 * len(finished.results)

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        on_progress("Cross-validating", done, 3 * len(folds.splits))

    stored = 0 if isinstance(whole.counts, Submatrix) else whole.counts.size
    most = max(1, _BATCH_NUMBERS // (stored + whole.counts.shape[1] * len(classes)))
    threads, is_announced = _fold_threads(model) or available_cores(), False
    while left := folds.splits[len(finished.results) :]:
        started, rounds = time.monotonic(), max(1, int(BATCH_SECONDS / max(seconds, 1e-3)))
        batch = fit_folds(model, whole, folds, left[: min(most, rounds * threads)], advance)
        results = _results_of(batch, model, finished.corpus, folds, seed)
        seconds = (time.monotonic() - started) / -(-len(batch) // threads)
        finished.add(*results, save=seconds * len(folds.splits) / threads > BATCH_SECONDS / 2)
        advance(len(batch))
        # Only folds show how long folds take: the first fit also compiles kernels, and may be a consensus.
        if not is_announced and (wait := seconds * (len(left) - len(batch)) / threads) > LONG_SECONDS:
            is_announced = True
            finished.on_warning(
                f"The other {len(left) - len(batch)} folds may take {wait / 60:,.0f} minutes. For a shorter "
                "run, set cv.repeats=1 cv.folds=5, or choose one classifier; classifier=none skips them."
            )

    def gathered(key: str) -> dict[str, np.ndarray]:
        shape = (*folds.fold.shape, len(classes))
        tables = {name: np.zeros(shape, np.float32) for name in finished.results[0][key]}
        for (repeat, _, at), result in zip(folds.splits, finished.results, strict=True):
            for name, table in tables.items():
                table[repeat, at] = result[key][name]
        return tables

    own, baselines = gathered("scores"), gathered("baselines")
    training = {name: np.sum([each["training"][name] for each in finished.results], axis=0) for name in own}
    unknown, lengths, unknown_shares = words = np.zeros((3, *folds.fold.shape))
    stretches: dict[str, dict[int, list[float]]] = {name: defaultdict(list) for name in own}
    for (repeat, _, at), result in zip(folds.splits, finished.results, strict=True):
        words[:, repeat, at] = result["words"]
        for name, size, lead in result["stretches"]:
            stretches[name][size].append(lead)

    def outcome(predicted: np.ndarray, training_confusion: np.ndarray | None = None) -> Outcome:
        predicted = np.where(folds.fold == UNTESTED, UNTESTED, predicted)
        return Outcome(score(predicted, folds.truth, folds.groups, classes), predicted, training_confusion)

    outcomes = {name: outcome(scores.argmax(axis=-1), training[name]) for name, scores in own.items()}
    best = max(outcomes, key=lambda name: outcomes[name].scores.balanced_accuracy)
    answers = np.array([each.predicted for each in outcomes.values()])
    return Validation(
        classes=classes,
        truth=folds.truth,
        groups=folds.groups,
        classifiers=outcomes,
        baselines={name: outcome(scores.argmax(axis=-1)) for name, scores in baselines.items()}
        | {name: Outcome(outcomes[kept].scores, outcomes[kept].predicted) for name, kept in same.items()},
        best=best,
        headline=outcome(chosen_out_of_fold(answers, folds)) if len(outcomes) > 1 else outcomes[best],
        folds=folds,
        class_scores=own,
        unseen_share=float(unknown.sum() / max(lengths.sum(), 1)),
        unknown_shares=first_tested(unknown_shares, folds),
        foreign_stretches={
            name: {n: np.array(leads) for n, leads in each.items()} for name, each in stretches.items()
        },
    )


def _results_of(
    batch: list[FittedFold], model: MusicModel, corpus: Corpus, folds: Folds, seed: int
) -> list[FoldResult]:
    """All that a validation keeps of these folds."""
    classes, same = folds.classes, same_as_classifier(model)

    def result_of(fold: FittedFold) -> FoldResult:
        (repeat, _, at), train, test, classifiers = fold
        sample = train[np.arange(0, len(train), -(-len(train) // _TRAINING_PIECES_SCORED))]
        truth = np.searchsorted(classes, np.asarray(sample.prepared.labels))
        scores, training, stretches = {}, {}, list[tuple[str, int, float]]()
        for name, classifier in classifiers.items():
            scores[name] = scores_for(classifier, test, classes).astype(np.float32)
            predicted = scores_for(classifier, sample, classes).argmax(axis=1)
            training[name] = confusion(predicted, truth, len(classes))
        if repeat == 0 and test.encoder.reads != "corpus":
            rows = _evenly(len(at), _WINDOWED_PIECES / len(folds.rows))
            pieces, labels = [test.prepared.pieces[row] for row in rows], classes[folds.truth[at[rows]]]
            stretches += most_foreign_windows(test.encoder, classifiers, pieces, labels)
        words = np.array([test.unknown, test.lengths, test.unknown_share])
        return {
            "scores": scores,
            "training": training,
            "words": words,
            "stretches": stretches,
            "baselines": {},
        }

    threads = threads_among(model.words, batch[0].train.encoder.topics, *batch[0].classifiers.values())
    with nullcontext() if threads == 1 else serial_operations():
        results = list(map_on_cores(result_of, batch, max_threads=threads))
    trials = [
        (Sample(corpus, split.train, train), Sample(corpus, folds.rows[split.test], test))
        for split, train, test, _ in batch
    ]
    for name in (name for name in BASELINES if name not in same):
        found = baseline_scores(name, trials, classes, seed, model.accelerator)
        for result, table in zip(results, found, strict=True):
            result["baselines"][name] = table.astype(np.float32)
    return results


def _fold_threads(model: MusicModel) -> int | None:
    """With accelerator=auto, the fit to all pieces shows whether the folds need the GPU."""
    return threads_for(model.feature_model, model.encoder_.topics if hasattr(model, "encoder_") else None)


def fit_folds(
    model: MusicModel,
    whole: Encoded,
    folds: Folds,
    splits: Sequence[Split],
    advance: Callable[[int], None] = lambda steps: None,
) -> list[FittedFold]:
    """Fit words, features and classifiers on each split's training pieces. A split is two steps."""

    def encode(split: Split) -> FittedFold:
        if isinstance(whole.counts, Submatrix):
            return FittedFold(split, *whole.fold(split.train, folds.rows[split.test]), {})
        encoder, prepared = model.new_encoder().for_fold(), whole.prepared
        train = encoder.fit_words(prepared[split.train])
        return FittedFold(split, train, encoder.encode(prepared[folds.rows[split.test]]), {})

    def transform(fold: FittedFold) -> None:
        _ = fold.train.features, fold.test.features  # computed here, on this thread

    batch, threads = list(map_on_cores(encode, splits)), _fold_threads(model)
    for _ in fit_features_of_each([fold.train for fold in batch], threads):
        advance(1)
    list(map_on_cores(transform, batch, max_threads=threads))
    for name, classifier in model.named_classifiers.items():
        for fold, fitted in zip(
            batch, fit_classifier(classifier, [fold.train for fold in batch]), strict=True
        ):
            fold.classifiers[name] = fitted
    advance(len(batch))
    return batch


def chosen_out_of_fold(answers: np.ndarray, folds: Folds) -> np.ndarray:
    """Label each fold by the classifier that does best on all other pieces.

    The best of several scores is too high, as luck helped to pick it. This one has no such luck in it.
    Classifiers within a standard error of the best take turns, since a strict choice among equals would pick
    whichever is unlucky on this fold. `answers` is classifiers x repeats x pieces.
    """
    right = (answers == folds.truth).sum(axis=1) / (folds.fold != UNTESTED).sum(axis=0)
    weights = 1 / np.bincount(folds.truth)[folds.truth]
    chosen = np.full(folds.fold.shape, UNTESTED)
    for repeat, _, test in folds.splits:
        elsewhere = weights.copy()
        elsewhere[test] = 0
        elsewhere /= elsewhere.sum() or 1
        balanced = right @ elsewhere
        error = np.sqrt(abs(balanced.max() * (1 - balanced.max())) * np.sum(elsewhere**2))
        level = np.flatnonzero(balanced >= balanced.max() - error)
        chosen[repeat, test] = answers[level[(test + repeat) % len(level)], repeat, test]
    return chosen


def first_tested(values: np.ndarray, folds: Folds) -> np.ndarray:
    """From values by repeat and piece, each piece's in the first repeat that tests it."""
    return values[(folds.fold != UNTESTED).argmax(axis=0), np.arange(len(folds.rows))]


def _evenly(count: int, share: float) -> list[int]:
    return np.unique(
        np.linspace(0, count - 1, min(count, int(np.ceil(count * share)))).round().astype(int)
    ).tolist()


def scores_for(classifier: Any, encoded: Encoded, classes: np.ndarray) -> np.ndarray:
    scores = class_scores(classifier, encoded.input_of(classifier))
    return for_all_classes(scores, classifier.classes_, classes)
