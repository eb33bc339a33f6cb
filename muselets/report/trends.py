"""The section of a report that sets topics and words against a column."""

from typing import NamedTuple

import numpy as np

from muselets.evaluation.topic_summary import TopicSummary, largest
from muselets.report.figures.curves import Course, category_panels, course_panels
from muselets.report.figures.drawing import Drawing
from muselets.report.page import Page, Word
from muselets.studies.trends import WORDS_SHOWN, Family, Trends

_MAX_TOPICS = 40
_MAX_CATEGORIES = 24
_TOPIC_WORDS = 5


class TrendSection(NamedTuple):
    trends: Trends
    topics: dict[str, list[Word]]  # the distinctive words of each topic that has a trend, by a heading
    words: dict[str, list[Word]]  # by direction


def trend_section(page: Page, trends: Trends | None, summaries: list[TopicSummary]) -> TrendSection | None:
    """Adds the figures `trends_topics`, and `trends_rises` and so on for words."""
    if trends is None:
        return None
    topics, words, name = {}, {}, trends.design.column.name
    if family := trends.topics:
        page.limit(len(family.names), _MAX_TOPICS, "Courses are drawn for {} topics", "see trend_curves.csv")
        drawn = sorted(largest(family.effects.explained + (family.effects.trend != ""), _MAX_TOPICS))
        page.figures["trends_topics"] = _panels(page, trends, family, drawn, f"Topics against {name}")
        for direction in trends.directions:
            for at in trends.shown(family, direction):
                own = summaries[at].distinctive[:_TOPIC_WORDS]
                topics[f"{family.names[at]} {direction}"] = [page.word(w.name, w.phrase) for w in own]
    for direction in trends.directions:
        if (family := trends.words) and (shown := trends.shown(family, direction)):
            total = len(family.effects.strongest(direction))
            page.limit(total, WORDS_SHOWN, "Clear examples are shown for {} words", "trends.csv has all")
            title, phrase = f"Words against {name}", trends.tokeniser.phrase
            page.figures[f"trends_{direction}"] = _panels(page, trends, family, shown, title)
            words[direction] = [
                page.word(family.names[at], phrase(family.columns[at]), _note(trends, family, at))
                for at in shown
            ]
    return TrendSection(trends, topics, words)


def _note(trends: Trends, family: Family, at: int) -> str:
    effect, category = trends.effect_in_words(family, at), trends.category(family, at)
    return f"{category[:40]}: {effect}" if category else effect


def _panels(page: Page, trends: Trends, family: Family, members: list[int], title: str) -> Drawing:
    design, courses = trends.design, []
    for at in members:
        observed, trend = trends.observed(family, at), str(family.effects.trend[at])
        name = f"{family.names[at]} {trend}" if family.kind == "topic" else family.names[at]
        note, curve = _note(trends, family, at), design.curve(observed)
        courses.append(Course(name.strip(), note, trend, curve, observed))
    if design.categories is None:
        return course_panels(courses, design.x[:, 0], design.column.name, design.column.is_year, title)
    sizes = np.asarray(design.values.sum(axis=0))
    page.limit(len(sizes), _MAX_CATEGORIES, "Courses have {} categories", "trend_curves.csv has all")
    sizes[family.effects.category[members]] += sizes.max()  # those that stand out come first
    return category_panels(courses, sorted(largest(sizes, _MAX_CATEGORIES)), title)
