"""The report of `muselets train`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muselets.corpus import Corpus
from muselets.evaluation.baselines import BASELINES
from muselets.evaluation.cross_validation import Validation
from muselets.evaluation.likeness import label_members
from muselets.evaluation.strangers import stranger_metrics
from muselets.evaluation.topic_summary import largest
from muselets.report.figures.bars import error_boxes
from muselets.report.figures.diagrams import confusion_matrix, shaded_grid
from muselets.report.labels import add_label_figures, add_label_tree, label_passages, marker_words
from muselets.report.page import Page, Report, Word, explain_words, piece_file, piece_title, steps_of
from muselets.report.pieces import Answer, add_key_figures, finds_keys, piece_data, piece_keys
from muselets.report.topics import topic_cards
from muselets.report.trends import trend_section
from muselets.sentences import Finding
from muselets.studies.dictionary import markers
from muselets.studies.study import Study

_CONFUSION_LABELS = 24
_LISTED_LABELS = 500
_LISTED_PAIRS = 200


class LabelResult(NamedTuple):
    label: str
    pieces: int
    recall: float
    mistaken_for: str  # "" if it never is
    how_often: float


class Version(NamedTuple):
    title: str
    file: str
    label: str


def train_report(study: Study, findings: Sequence[Finding]) -> Report:
    page = Page()
    validation = study.validation if study.is_cross_validated else None
    _add_classifier_figures(page, study, validation)
    if grid := study.grid:
        page.figures["profile_grid"] = shaded_grid(
            grid.accuracy,
            list(map(str, grid.n)),
            [f"{size:,}" for size in grid.sizes],
            title="Accuracy by length of n-gram and size of profile",
            row_title="n",
            column_title="Profile size; accuracy in %",
            lightest=grid.accuracy.min(),
            darkest=grid.accuracy.max(),
        )
    cards = topic_cards(page, study)
    add_label_figures(page, study.corpus, study.encoded)
    keys = piece_keys(study.corpus, study.encoded)
    add_key_figures(page, study.corpus, study.encoded, keys)
    typical = [piece.row for card in cards for piece in card.typical]
    passages = {} if cards else label_passages(page, study)
    typical += [each.row for examples in passages.values() for each in examples]
    add_label_tree(page, study.corpus, study.label_tree)
    best = validation.best if validation else "second_corpus"
    return page.render(
        "train",
        study.corpus,
        findings,
        steps_of(study.model),
        main=["errors", f"confusion_{best}", "chord", "map", "profile_grid"],
        study=study,
        baselines=BASELINES,
        validation=validation,
        label_results=_label_results(page, validation) if validation else [],
        cards=cards,
        course=trend_section(page, study.trends, study.topics),
        label_words={} if cards else _label_words(page, study),
        by_key=finds_keys(study.encoded),
        about_words=explain_words(study.encoded.encoder.words),
        pieces=piece_data(page, study.corpus, study.encoded, keys, _answers(study), typical),
        versions=_versions(page, study.whole_corpus),
        strangers=_strangers(page, study),
        passages=passages,
        tree=study.label_tree,
    )


def _answers(study: Study) -> dict[int, Answer]:
    if (found := study.out_of_fold()) is None:
        return {}
    columns = study.folds.rows.tolist(), found.labels.tolist(), found.confidence.tolist()
    return {
        row: Answer(label, confidence, label != study.corpus.labels[row])
        for row, label, confidence in zip(*columns, strict=True)
    }


def _versions(page: Page, corpus: Corpus) -> list[tuple[Version, Version, float]]:
    """First the pairs that disagree about the label, and then the least alike."""
    labels = corpus.labels
    pairs = sorted(corpus.version_pairs, key=lambda p: (labels[p.first] == labels[p.second], p.likeness))
    page.limit(len(pairs), _LISTED_PAIRS, "{} pairs of versions are listed", "versions.csv has all")

    def version(row: int) -> Version:
        return Version(piece_title(corpus, row), piece_file(corpus, row), labels[row])

    return [(version(first), version(second), likeness) for first, second, likeness in pairs[:_LISTED_PAIRS]]


def _strangers(page: Page, study: Study) -> list[tuple[str, float]]:
    """For each label, the share of its pieces that a model without it accepted. The highest come first."""
    if not study.model.classifiers_:
        return []
    rates = stranger_metrics(study.model).get("strangers", {}).get("accepted_by_label", {})
    page.limit(len(rates), _LISTED_LABELS, "Strangers are listed for {} labels", "metrics.json has all")
    return sorted(rates.items(), key=lambda each: -each[1])[:_LISTED_LABELS]


def _add_classifier_figures(page: Page, study: Study, validation: Validation | None) -> None:
    classes = study.folds.classes

    def add(name: str, counts: np.ndarray, title: str) -> None:
        tested = int(np.count_nonzero(counts.sum(axis=1)))
        what = "Confusion matrices have the largest {} labels"
        page.limit(tested, _CONFUSION_LABELS, what, "confusion.csv has all")
        shown = np.sort(largest(counts.sum(axis=1), min(tested, _CONFUSION_LABELS)))
        page.figures[name] = confusion_matrix(counts, classes.tolist(), shown, title)

    if validation:
        compared = validation.classifiers, validation.distinct_baselines
        errors = ({name: 1 - validation.fold_accuracies(own[name]) for name in own} for own in compared)
        page.figures["errors"] = error_boxes(*errors)
        for name, outcome in validation.classifiers.items():
            assert outcome.training_confusion is not None
            add(f"confusion_{name}", outcome.scores.confusion, f"Confusion of {name} on unseen pieces")
            add(f"confusion_{name}_training", outcome.training_confusion, f"Confusion of {name} in training")
    if study.test and (test := study.test.unseen_scores):
        add("confusion_second_corpus", test.headline.scores.confusion, f"Confusion on {study.test.name}")


def _label_results(page: Page, validation: Validation) -> list[LabelResult]:
    """How the best classifier does on each label, the largest first."""
    classes, scores = validation.folds.classes.tolist(), validation.classifiers[validation.best].scores
    sizes = np.bincount(validation.truth, minlength=len(classes))
    mistakes = scores.confusion / scores.confusion.sum(axis=1, keepdims=True).clip(min=1)
    np.fill_diagonal(mistakes, 0)
    page.limit(
        len(classes), _LISTED_LABELS, "Results are listed for the largest {} labels", "metrics.json has all"
    )
    return [
        LabelResult(
            classes[at],
            int(sizes[at]),
            scores.recall[classes[at]],
            classes[mistakes[at].argmax()] if mistakes[at].any() else "",
            float(mistakes[at].max()),
        )
        for at in largest(sizes, _LISTED_LABELS)
        if sizes[at]
    ]


def _label_words(page: Page, study: Study) -> dict[str, list[Word]]:
    encoded, members = study.encoded, label_members(study.corpus.labels)
    words = encoded.encoder.words
    found = markers(encoded.counts, encoded.lengths, members, study.corpus.groups, words)
    return marker_words(page, study.corpus, words, found)
