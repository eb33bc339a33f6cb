"""A study as terminal tables."""

from muselets.commands.terminal import Terminal
from muselets.corpus import Corpus
from muselets.evaluation.cross_validation import Validation
from muselets.evaluation.profile_grid import ProfileGrid
from muselets.evaluation.scores import Scores
from muselets.evaluation.study import Study
from muselets.evaluation.topic_summary import TopicSummary

_LINES_PER_TOPIC = 4
_TOPICS_SHOWN = 24
_TITLE_LENGTH = 36


def show_study(terminal: Terminal, study: Study, grid: ProfileGrid | None) -> None:
    if study.topics:
        title = "Topics" + ", with pieces moved to C major or A minor" * (
            getattr(study.model.words, "transpose", False) and not study.encoded.encoder.reads_notes
        )
        title += f" (the largest {_TOPICS_SHOWN}; all are in topics.csv)" * (
            len(study.topics) > _TOPICS_SHOWN
        )
        # Of several kinds of word, the likeliest are the same few rhythms in every topic.
        is_mixed = len(study.model.words.views) > 1 and not study.encoded.encoder.reads_notes
        rows = (_topic_row(topic, study.corpus, is_mixed) for topic in study.topics[:_TOPICS_SHOWN])
        terminal.table(
            title,
            ["topic", "share", "distinctive words" if is_mixed else "top words", "typical pieces", "tracks"],
            rows,
            spaced=True,
        )
    if study.validation:
        _show_scores(terminal, study, study.validation)
    if grid:
        cells = ([n, *(f"{cell:.0%}" for cell in row)] for n, row in zip(grid.n, grid.accuracy, strict=True))
        terminal.table("Accuracy by n and profile size", ["n", *map(str, grid.sizes)], cells)


def _topic_row(topic: TopicSummary, corpus: Corpus, distinctive: bool) -> list[str]:
    words = topic.distinctive if distinctive else topic.probable
    titles = (" ".join(corpus.titles[row].split()) for row in topic.typical[:_LINES_PER_TOPIC])
    tracked = {
        "label": f"label: {topic.label}",
        "key": f"key: {topic.key}",
        "length": "long pieces" if topic.length_correlation > 0 else "short pieces",
    }
    return [
        topic.name.removeprefix("Topic "),
        f"{topic.share:.0%}",
        "\n".join(word.name for word in words[:_LINES_PER_TOPIC]),
        "\n".join(
            title[: _TITLE_LENGTH - 1] + "…" if len(title) > _TITLE_LENGTH else title for title in titles
        ),
        tracked.get(topic.tracks, topic.tracks),
    ]


def _show_scores(terminal: Terminal, study: Study, validation: Validation) -> None:
    rows = [
        [name, *_cells(each.scores), f"{each.training_accuracy:.1%}"]
        for name, each in validation.classifiers.items()
    ]
    rows += [[f"{name} (baseline)", *_cells(each.scores), ""] for name, each in validation.baselines.items()]
    header = ["classifier", "accuracy", "balanced", "macro F1"]
    title = f"Cross-validation: {study.folds.count} folds x {study.cv.repeats}, with 95% intervals"
    terminal.table(title, [*header, "on training"], rows)
    if second := study.second:
        rows = [
            [name, *_cells(scores), f"{second.unlimited_accuracy[name]:.1%}"]
            for name, scores in second.classifiers.items()
        ]
        rows += [[f"{name} (baseline)", *_cells(scores), ""] for name, scores in second.baselines.items()]
        title = f"Second corpus, among its {len(second.classes)} shared labels"
        terminal.table(title, [*header, "among all labels"], rows)


def _cells(scores: Scores) -> list[str]:
    def ranged(rate: float, interval: tuple[float, float]) -> str:
        return f"{rate:.1%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"

    return [
        ranged(scores.accuracy, scores.accuracy_interval),
        ranged(scores.balanced_accuracy, scores.balanced_accuracy_interval),
        f"{scores.macro_f1:.1%}",
    ]
