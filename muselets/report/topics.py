"""Each topic's words and typical pieces, in notation."""

from typing import NamedTuple

import numpy as np

from muselets.evaluation.topic_summary import TopicSummary, TopicWord
from muselets.report.figures.bars import top_words
from muselets.report.figures.drawing import TOPICS, topic_colour
from muselets.report.notation.engraver import Stretch
from muselets.report.page import Bars, Page, Word, distinct_titles
from muselets.report.pieces import bar_topics, finds_keys
from muselets.studies.study import Study
from muselets.words.in_place import WordsInPlace

MAX_TOPICS = 100
_WORDS = 7
_MANY_TOPICS = 24  # with more, each gets one excerpt and not two
_LEAST_SHARE = 0.05
_EXCERPT_ONSETS = 22
_EXCERPT_BARS = (2, 4)


class Typical(NamedTuple):
    row: int
    title: str
    label: str
    share: float
    bars: Bars | None


class Card(NamedTuple):
    topic: TopicSummary
    colour: str | None  # None where there are more topics than colours
    probable: list[Word]
    distinctive: list[Word]
    typical: list[Typical]


def topic_cards(page: Page, study: Study) -> list[Card]:
    """In the topics' own order, or for keys the commonest first."""
    topics = study.topics
    if finds_keys(study.encoded):
        topics = sorted(topics, key=lambda topic: -topic.share)
    page.limit(len(topics), MAX_TOPICS, "The first {} topics are shown", "topics.csv has all")
    topics = topics[:MAX_TOPICS]
    if topics:
        words = {topic.name: [(word.name, word.probability) for word in topic.probable] for topic in topics}
        page.figures["top_words"] = top_words(words)

    def engraved(words: list[TopicWord]) -> list[Word]:
        return [page.word(word.name, word.phrase, f"{word.probability:.1%}") for word in words[:_WORDS]]

    def typical(topic: TopicSummary, row: int, engrave: bool) -> Typical:
        share = float(study.encoded.features[row, topic.number - 1])
        bars = _best_bars(page, study, topic.number - 1, row) if engrave else None
        return Typical(row, title_of(row), study.corpus.labels[row], share, bars)

    title_of = distinct_titles(study.corpus)
    excerpts = 1 if len(topics) >= _MANY_TOPICS else 2
    return [
        Card(
            topic,
            topic_colour(topic.number - 1) if len(topics) <= len(TOPICS) else None,
            engraved(topic.probable),
            engraved(topic.distinctive),
            [typical(topic, row, rank < excerpts) for rank, row in enumerate(_truly_typical(study, topic))],
        )
        for topic in topics
    ]


def _truly_typical(study: Study, topic: TopicSummary) -> list[int]:
    """Where few pieces have the topic, the next in rank have hardly any of it."""
    assert study.encoded.mixtures is not None
    shares = study.encoded.mixtures[topic.typical, topic.number - 1]
    least = max(shares.max() / 3, _LEAST_SHARE)
    return [row for row, share in zip(topic.typical, shares, strict=True) if share >= least]


def _best_bars(page: Page, study: Study, topic: int, row: int) -> Bars | None:
    """The few bars in a row that belong most to the topic, with their most typical word marked."""
    piece = study.corpus.pieces[row]
    found, posteriors = study.encoded.locate(row)  # type: ignore[misc]
    if not len(found):
        return None
    onsets_per_bar = len(np.unique(piece.notes.onset.round(1))) / len(np.unique(piece.notes.bar))
    length = min(int(np.clip(round(_EXCERPT_ONSETS / onsets_per_bar), *_EXCERPT_BARS)), len(piece.bars))
    shares = bar_topics(len(piece.bars), found.bar, posteriors)[:, topic]
    first = int(np.convolve(shares, np.ones(length), "valid").argmax())
    within = (found.bar >= first) & (found.bar < first + length)
    whole = piece.bars.index_at(found.end - 1e-6) < first + length
    best = np.argmax(np.where(within, posteriors[:, topic] + whole, -1), keepdims=True)
    in_place = WordsInPlace(study.encoded.encoder.words, piece)
    telling = None if finds_keys(study.encoded) else in_place.rows(found[best])
    return page.bars(Stretch(piece, first, first + length - 1, telling))
