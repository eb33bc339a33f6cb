"""The report of `muselets analyze`."""

from collections.abc import Sequence

import numpy as np

from muselets.report.figures.curves import entropy_classes, zipf_plot
from muselets.report.labels import marker_words
from muselets.report.page import Page, Report, Word, explain_words
from muselets.report.trends import trend_section
from muselets.sentences import Finding
from muselets.studies.dictionary import ENTROPY_CLASSES, Dictionary

_FREQUENT_WORDS = 24
_WORDS_PER_ROW = 6
_KINDS_DRAWN = 7


def analyze_report(dictionary: Dictionary, findings: Sequence[Finding]) -> Report:
    page, words, ranked = Page(), dictionary.words, dictionary.by_frequency

    def engraved(columns: np.ndarray) -> list[Word]:
        return [page.word(words.name(at), words.phrase(at), f"{dictionary.totals[at]:,} ×") for at in columns]

    kinds = [each for each in dictionary.zipf if len(each.counts)]
    page.limit(len(kinds), _KINDS_DRAWN, "The Zipf plot has {} kinds of word", "zipf.csv has all")
    page.figures["zipf"] = zipf_plot({each.view: each.counts for each in kinds[:_KINDS_DRAWN]})
    # Rhythms are far fewer than melodies, and would fill a single list.
    views = words.vocabulary_.words.view[ranked]
    each_kind = _WORDS_PER_ROW if len(words.views) > 1 else _FREQUENT_WORDS
    frequent = {
        name: engraved(ranked[views == at][:each_kind])
        for at, name in enumerate(words.views or ["all words"])
    }
    classes = {}
    if dictionary.entropies:
        names, kind = [f"{name} words" for name in ENTROPY_CLASSES], dictionary.entropies.kind[ranked]
        page.figures["entropy_classes"] = entropy_classes(kind, names)
        classes = {name: engraved(ranked[kind == at][:_WORDS_PER_ROW]) for at, name in enumerate(names)}
    return page.render(
        "analyze",
        dictionary.corpus,
        findings,
        {"Words": words},
        zipf=kinds,
        course=trend_section(page, dictionary.trends, []),
        about_words=explain_words(words),
        frequent=frequent,
        classes=classes,
        label_words=marker_words(page, dictionary.corpus, words, dictionary.markers),
    )
