"""What sets the labels apart: their topics, their tree, and the passages and words that mark them."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from muselets.corpus import Corpus
from muselets.evaluation.likeness import LabelTree, label_members
from muselets.evaluation.topic_summary import largest
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.evidence import explain_each
from muselets.report.figures.diagrams import chord_diagram, dendrogram, shaded_grid
from muselets.report.page import Page, Word, distinct_titles
from muselets.report.pieces import finds_keys
from muselets.report.predict import Telling, telling
from muselets.sentences import counted
from muselets.studies.dictionary import Marker
from muselets.words.base import Tokeniser

if TYPE_CHECKING:  # `analyze` uses this module, and needs no torch
    from muselets.studies.study import Study

_CHORD_LABELS, _CHORD_TOPICS = 20, 16
_GRID_LABELS, _GRID_TOPICS = 40, 36
_MARKED_LABELS, _MARKERS = 40, 6
_PASSAGE_LABELS, _PASSAGES = 24, 2


class Example(NamedTuple):
    row: int
    title: str
    telling: Telling


def add_label_figures(page: Page, corpus: Corpus, encoded: Encoded) -> None:
    """Each label's mean mixture, as a chord diagram and as a table."""
    members = label_members(corpus.labels)
    if encoded.mixtures is None or len(members) < 2:
        return
    labels, topics = list(members), encoded.topic_names
    sizes = np.array([len(rows) for rows in members.values()])
    means = np.array([encoded.mixtures[rows].mean(axis=0) for rows in members.values()])

    def chosen(most_labels: int, most_topics: int, figure: str) -> tuple[np.ndarray, list[str], list[str]]:
        rows = sorted(largest(sizes, most_labels))
        columns = sorted(largest(means[rows].sum(axis=0), most_topics))
        for what, total, most in (("labels", len(labels), most_labels), ("topics", len(topics), most_topics)):
            page.limit(total, most, f"The {figure} has the largest {{}} {what}", "see piece_topics.csv")
        return means[np.ix_(rows, columns)], [labels[at] for at in rows], [topics[at] for at in columns]

    page.figures["chord"] = chord_diagram(*chosen(_CHORD_LABELS, _CHORD_TOPICS, "chord diagram"))
    shares, rows, columns = chosen(_GRID_LABELS, _GRID_TOPICS, "table of labels and topics")
    page.figures["label_topics"] = shaded_grid(
        shares,
        rows,
        [name.removeprefix("Topic ") for name in columns],
        title="The topics of each label",
        row_title="Label",
        column_title=f"{'Key' if finds_keys(encoded) else 'Topic'}, % of the label's mixture",
        darkest=shares.max(),
    )


def add_label_tree(page: Page, corpus: Corpus, tree: LabelTree | None) -> None:
    if tree:
        page.figures["label_tree"] = dendrogram(tree)
        rest = "it takes the largest, of those with three or more groups"
        page.limit(len(set(corpus.labels) - {""}), len(tree.labels), "The tree has {} labels", rest)


def label_passages(page: Page, study: "Study") -> dict[str, list[Example]]:
    """Each label's strongest passage in each of its works that were recognised most surely when unseen."""
    if (found := study.out_of_fold()) is None:
        return {}
    corpus, rows = study.corpus, study.folds.rows
    filed, title_of = np.array(corpus.labels)[rows], distinct_titles(corpus)
    labels, sizes = np.unique(filed, return_counts=True)
    rest = "the predict command shows them for any piece"
    page.limit(len(labels), _PASSAGE_LABELS, "Telling passages are engraved for the largest {} labels", rest)
    examples: dict[str, list[Example]] = {}
    chosen: dict[int, str] = {}
    for label in labels[sorted(largest(sizes, _PASSAGE_LABELS))].tolist():
        right = np.flatnonzero((filed == label) & (found.labels == label) & ~found.is_refused)
        surest = rows[right[np.argsort(-found.confidence[right], kind="stable")]]
        first_of_group = np.sort(np.unique(corpus.groups[surest], return_index=True)[1])
        examples[label] = []
        chosen |= dict.fromkeys(surest[first_of_group[:_PASSAGES]].tolist(), label)
    own = study.encoded[np.array([*chosen], int)]
    explained = explain_each(study.model, own, range(len(own)), None, 1, against_all=True) if chosen else ()
    for (row, label), evidence in zip(chosen.items(), explained, strict=True):
        if evidence.winner == label and evidence.for_winner:
            shown = telling(page, corpus.pieces[row], evidence.for_winner[0])
            examples[label].append(Example(row, title_of(row), shown))
    return examples if any(examples.values()) else {}


def marker_words(
    page: Page, corpus: Corpus, words: Tokeniser, markers: dict[str, list[Marker]]
) -> dict[str, list[Word]]:
    if not markers:
        return {}
    labels, pieces = list(markers), Counter(corpus.labels)
    sizes = np.array([pieces[label] for label in labels])
    what = "Words are engraved for the largest {} labels"
    page.limit(len(labels), _MARKED_LABELS, what, "data.classes picks others")
    return {
        labels[at]: [
            page.word(
                words.name(each.column),
                words.phrase(each.column),
                f"{each.contrast}; in {each.pieces:,} of {counted(int(sizes[at]), 'piece')}",
            )
            for each in markers[labels[at]][:_MARKERS]
        ]
        for at in sorted(largest(sizes, _MARKED_LABELS))
    }
