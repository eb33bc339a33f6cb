"""A study as `metrics.json` entries and tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from muselets.commands.piece_tables import IDENTITY, identity, topic_columns, write_predictions
from muselets.commands.run import Run
from muselets.evaluation.cross_validation import Outcome, Validation
from muselets.evaluation.profile_grid import ProfileGrid
from muselets.evaluation.scores import Scores
from muselets.evaluation.study import Study
from muselets.evaluation.topic_summary import largest, topic_word

_WORDS_PER_TOPIC = 200


def study_metrics(study: Study, grid: ProfileGrid | None) -> dict[str, Any]:
    counts = study.encoded.counts
    metrics: dict[str, Any] = {
        "words": {"vocabulary": counts.shape[1], "tokens": int(counts.sum(dtype=np.float64))}
    }
    if study.topics:
        heldout = study.heldout
        metrics["topics"] = {
            "k": len(study.topics),
            "perplexity": heldout and heldout.perplexity,
            "heldout_pieces": heldout and heldout.pieces,
            "unseen_share": heldout and heldout.unseen_share,
        }
    if validation := study.validation:
        classes = study.folds.classes
        metrics["best_classifier"] = validation.best
        metrics["classifiers"] = {
            name: _outcome(each, classes) for name, each in validation.classifiers.items()
        }
        metrics["baselines"] = {name: _outcome(each, classes) for name, each in validation.baselines.items()}
        metrics["cv"] = {
            "folds": study.folds.count,
            "repeats": study.cv.repeats,
            "grouped": study.cv.grouped,
            "pieces": len(study.folds.rows),
            "classes": classes.tolist(),
            "left_out": list(study.folds.left_out),
            "unseen_share": validation.unseen_share,
        }
    if second := study.second:
        metrics["test"] = {
            name: _scores(scores, second.classes)
            | {"accuracy_among_all_labels": second.unlimited_accuracy[name]}
            for name, scores in second.classifiers.items()
        }
        metrics["test_baselines"] = {
            name: _scores(each, second.classes) for name, each in second.baselines.items()
        }
    if grid:
        metrics["grid"] = {"n": grid.n, "sizes": grid.sizes, "accuracy": grid.accuracy.tolist()}
        metrics["grid"]["balanced_accuracy"] = grid.balanced_accuracy.tolist()
    return metrics


def write_study_tables(run: Run, study: Study, grid: ProfileGrid | None) -> None:
    if study.topics:
        _write_topics(run, study)
    if study.validation:
        write_predictions(run, study.corpus, study.folds.rows, study.out_of_fold())
        _write_validation(run, study, study.validation)
    if grid:
        rows = ([n, *row] for n, row in zip(grid.n, grid.accuracy.tolist(), strict=True))
        run.write_table("profile_grid.csv", ["n", *map(str, grid.sizes)], rows)


def _scores(scores: Scores, classes: np.ndarray) -> dict[str, Any]:
    return {
        "accuracy": scores.accuracy,
        "accuracy_interval": scores.accuracy_interval,
        "balanced_accuracy": scores.balanced_accuracy,
        "balanced_accuracy_interval": scores.balanced_accuracy_interval,
        "macro_f1": scores.macro_f1,
        "recall": dict(zip(classes.tolist(), scores.recall.tolist(), strict=True)),
    }


def _outcome(outcome: Outcome, classes: np.ndarray) -> dict[str, Any]:
    training = {} if outcome.training_accuracy is None else {"training_accuracy": outcome.training_accuracy}
    return _scores(outcome.scores, classes) | training


def _write_topics(run: Run, study: Study) -> None:
    corpus, encoded = study.corpus, study.encoded
    assert encoded.mixtures is not None and encoded.encoder.topics is not None
    run.write_table(
        "topics.csv",
        [
            "topic",
            "name",
            "share",
            "top_words",
            "tracks",
            "label",
            "by_label",
            "key",
            "by_key",
            "by_length",
            "length_correlation",
            "top_piece",
            "top_piece_tune",
            "top_piece_share",
        ],
        (
            [
                *(topic.number, topic.name, topic.share, "; ".join(word.name for word in topic.probable)),
                *(topic.tracks, topic.label, topic.by_label, topic.key, topic.by_key, topic.by_length),
                *(topic.length_correlation, *identity(corpus, topic.top_piece)[:2], topic.top_piece_share),
            ]
            for topic in study.topics
        ),
    )
    words = (
        [number, rank, topic_word(encoded, number - 1, column)[0], probabilities[column]]
        for number, probabilities in enumerate(encoded.encoder.topics.topic_words_, start=1)
        for rank, column in enumerate(largest(probabilities, _WORDS_PER_TOPIC), start=1)
    )
    run.write_table("topic_words.csv", ["topic", "rank", "word", "probability"], words)
    pieces = ([*identity(corpus, row), *mixture.tolist()] for row, mixture in enumerate(encoded.mixtures))
    run.write_table("piece_topics.csv", IDENTITY + topic_columns(encoded), pieces)


def _write_validation(run: Run, study: Study, validation: Validation) -> None:
    folds = study.folds
    classes = folds.classes.tolist()

    def confusions() -> Iterator[list[object]]:
        for name, outcome in validation.classifiers.items():
            for pieces, table in (
                ("test", outcome.scores.confusion),
                ("training", outcome.training_confusion),
            ):
                assert table is not None
                yield from (
                    [name, pieces, classes[i], classes[j], table[i, j]] for i, j in np.argwhere(table)
                )

    run.write_table("confusion.csv", ["classifier", "pieces", "label", "predicted", "count"], confusions())
    run.write_table(
        "folds.csv",
        [*IDENTITY, "group", *(f"fold_in_repeat_{repeat + 1}" for repeat in range(len(folds.fold)))],
        (
            [*identity(study.corpus, row), group + 1, *(fold + 1)]
            for row, group, fold in zip(folds.rows, folds.groups, folds.fold.T, strict=True)
        ),
    )
