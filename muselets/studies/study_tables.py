"""A study as tables, and as the entries of `metrics.json`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from muselets.corpus import Corpus
from muselets.evaluation.scores import Comparison
from muselets.evaluation.strangers import stranger_metrics
from muselets.evaluation.topic_summary import TopicSummary, largest, topic_word
from muselets.pipeline.encoder import Encoded
from muselets.studies.result import corpus_metrics, corpus_tables
from muselets.tables import Table, piece_table

if TYPE_CHECKING:
    from muselets.studies.study import Study

_WORDS_PER_TOPIC = 200
_SCORES = ["accuracy", "accuracy_low", "accuracy_high", "balanced_accuracy", "balanced_low", "balanced_high"]
_SCORES += ["macro_f1", "training_accuracy", "accuracy_among_all_labels"]


def comparisons(study: "Study") -> dict[str, Comparison]:
    """Each set of scores, by the pieces that it was measured on."""
    test = study.test
    found = {
        "cv" if study.is_cross_validated else "valid": study.validation,
        "test": test and test.unseen_scores,
        "test_seen": test and test.seen_scores,
    }
    return {name: each for name, each in found.items() if each}


def study_metrics(study: "Study") -> dict[str, Any]:
    counts, folds, heldout = study.encoded.counts, study.folds, study.heldout
    metrics: dict[str, Any] = {
        "corpus": corpus_metrics(study.whole_corpus),
        "words": {"vocabulary": counts.shape[1], "tokens": int(counts.sum(dtype=np.float64))},
    }
    if study.topics:
        metrics["topics"] = {
            "k": len(study.topics),
            "perplexity": heldout and heldout.perplexity,
            "perplexity_per": study.model.encoder_.topics.token_name,
            "heldout_pieces": heldout and heldout.pieces,
            "unseen_share": heldout and heldout.unseen_share,
        }
    if study.model.classifiers_:
        metrics["best_classifier"] = study.model.classifier_name()
        metrics |= stranger_metrics(study.model)
    for pieces, each in comparisons(study).items():
        own, others = ("classifiers", "baselines") if pieces == "cv" else (pieces, f"{pieces}_baselines")
        metrics[own] = {name: outcome.metrics() for name, outcome in each.classifiers.items()}
        metrics[others] = {name: outcome.scores.metrics() for name, outcome in each.baselines.items()}
        if pieces in ("cv", "test"):
            metrics.setdefault("headline", each.headline.scores.metrics())
    if study.validation and study.is_cross_validated:
        metrics["cv"] = {
            "folds": folds.count,
            "repeats": len(folds.fold),
            "grouped": getattr(study.cv, "grouped", not folds.splits_groups),
            "pieces": len(folds.rows),
            "classes": list(study.validation.headline.scores.recall),
            "left_out": folds.too_small,
            "unseen_share": study.validation.unseen_share,
        }
    if study.test:
        seen = sum(map(bool, study.test.seen))
        metrics["test_corpus"] = corpus_metrics(study.test.corpus) | {"seen_in_training": seen}
        if len(strangers := study.test.strangers) and "strangers" in metrics:
            metrics["strangers"]["accepted_in_test"] = float(
                np.mean(~study.test.predictions.is_refused[strangers])
            )
    if study.grid:
        metrics["grid"] = {name: np.asarray(values).tolist() for name, values in vars(study.grid).items()}
    metrics |= study.trends.metrics() if study.trends else {}
    return metrics | {name: table.metrics for name, table in study.tables().items() if table.metrics}


def study_tables(study: "Study") -> dict[str, Table]:
    corpus, folds, scored = study.corpus, study.folds, comparisons(study)
    tables = corpus_tables(study.whole_corpus) | {"folds": _folds(study)}
    if study.topics:
        tables |= topic_tables(corpus, study.encoded, study.topics)
    if scored:
        tables["scores"] = Table(["pieces", "name", "kind", *_SCORES], list(_score_rows(scored)))
    if study.validation and (predictions := study.out_of_fold()):
        tables["predictions"] = piece_table(corpus, predictions.columns(), folds.rows)
        tables["confusion"] = _confusions({"test": study.validation})
    if test := study.test:
        columns = test.predictions.columns() | {"seen_in_training": test.seen}
        columns |= test.predictions.probability_columns() | test.encoded.topic_columns()
        tables["test_predictions"] = piece_table(test.corpus, columns)
        tables["test_confusion"] = _confusions(
            {name: scored[name] for name in scored if name.startswith("test")}
        )
        tables |= {} if test.is_split else corpus_tables(test.corpus, "test_")
    if grid := study.grid:
        rows = [[n, *row] for n, row in zip(grid.n, grid.accuracy.tolist(), strict=True)]
        tables["profile_grid"] = Table(["n", *map(str, grid.sizes)], rows)
    tables |= {"label_tree": study.label_tree.table()} if study.label_tree else {}
    tables |= study.trends.tables() if study.trends else {}
    return tables | study.encoded.own_tables(corpus)


def _score_rows(scored: dict[str, Comparison]) -> Iterator[list[object]]:
    for pieces, comparison in scored.items():
        for name, kind, outcome in comparison.outcomes():
            each = outcome.scores
            rates = (
                each.accuracy,
                *each.accuracy_interval,
                each.balanced_accuracy,
                *each.balanced_accuracy_interval,
            )
            if pieces != "valid" or kind != "headline":
                yield [
                    pieces,
                    name,
                    kind,
                    *rates,
                    each.macro_f1,
                    outcome.training_accuracy,
                    outcome.accuracy_among_all_labels,
                ]


def _confusions(scored: dict[str, Comparison]) -> Table:
    rows = [
        [name, kind, str(each.classes[true]), str(each.classes[predicted]), int(table[true, predicted])]
        for pieces, each in scored.items()
        for name, outcome in each.classifiers.items()
        for kind, table in ((pieces, outcome.scores.confusion), ("training", outcome.training_confusion))
        if table is not None
        for true, predicted in np.argwhere(table)
    ]
    return Table(["classifier", "pieces", "label", "predicted", "count"], rows)


def _folds(study: "Study") -> Table:
    """Every piece's group, and its fold from 1, or 0 if it is never tested."""
    corpus, folds = study.whole_corpus, study.folds
    groups = corpus.groups if getattr(study.cv, "grouped", True) else corpus.versions
    columns: dict[str, Any] = {"group": groups + 1}
    if any(corpus.splits):
        columns["split"] = corpus.splits
    for repeat, fold in enumerate(folds.fold if study.is_cross_validated else (), start=1):
        columns[f"fold_in_repeat_{repeat}"] = numbers = np.zeros(len(corpus), int)
        numbers[folds.rows] = fold + 1
    return piece_table(corpus, columns)


def topic_tables(corpus: Corpus, encoded: Encoded, summaries: list[TopicSummary]) -> dict[str, Table]:
    measures = ["tracks", "label", "by_label", "key", "by_key", "by_length", "length_correlation"]
    measures += ["by_mode", "column", "by_column"]
    topics = [
        [
            *(topic.number, topic.name, topic.share, "; ".join(word.name for word in topic.probable)),
            *(getattr(topic, name) for name in measures),
            *(corpus.paths[topic.top_piece], corpus.tunes[topic.top_piece], topic.top_piece_share),
            *(topic.description, topic.recurs),
        ]
        for topic in summaries
    ]

    def words() -> Iterator[list[object]]:
        for topic, probabilities in enumerate(encoded.encoder.topics.topic_words_):
            for rank, column in enumerate(largest(probabilities, _WORDS_PER_TOPIC), start=1):
                yield [topic + 1, rank, topic_word(encoded, topic, column)[0], probabilities[column]]

    header = [
        "topic",
        "name",
        "share",
        "top_words",
        *measures,
        "top_piece",
        "top_piece_tune",
        "top_piece_share",
        "description",
        "recurs",
    ]
    return {
        "topics": Table(header, topics),
        "topic_words": Table(["topic", "rank", "word", "probability"], words),
        "piece_topics": piece_table(corpus, encoded.topic_columns()),
    }
