"""Bars and boxes: top words, pitch classes, evidence, error rates (Wu & Fokoué, figures 2-4, 9-12, 14-16)."""

import math
from collections.abc import Sequence

import numpy as np

from muselets.report.figures.axes import Scale, legend, percent, x_axis, y_axis
from muselets.report.figures.drawing import (
    BLUE,
    FAINT,
    INK,
    LABELS,
    MUTED,
    ORANGE,
    RULE,
    WIDTH,
    Drawing,
    topic_colour,
    widest,
)

_ROW = 15
_BAR_ROOM = 110
_PAGE_WIDTH = 1000
_MAX_COLUMNS = 120
_MAX_WINDOWS = 60
_BOX_ROW = 28
_OWN, _BASELINE = "#9ecae1", "#dddddd"


def top_words(topics: dict[str, list[tuple[str, float]]]) -> Drawing:
    """A panel for each topic with its words' probabilities, all on one scale."""
    words = [word for each in topics.values() for word in each]
    room = widest((name for name, _ in words), 800, 11)
    width, height = room + _BAR_ROOM + 24, _ROW * max(map(len, topics.values())) + 38
    across = min(len(topics), int(_PAGE_WIDTH // width))
    drawing = Drawing(across * width, math.ceil(len(topics) / across) * height, "Top words of each topic")
    scale = (_BAR_ROOM - 38) / max(probability for _, probability in words)
    for index, (topic, own) in enumerate(topics.items()):
        left, top = index % across * width + room + 8, index // across * height
        drawing.text(left, top + 10, topic, bold=True)
        for row, (name, probability) in enumerate(own):
            y = top + 28 + _ROW * row
            drawing.text(left - 5, y, name, "end", room=room, size=11)
            drawing.box(left, y - 5.5, scale * probability, 11, topic_colour(index))
            drawing.text(left + scale * probability + 4, y, f"{probability:.1%}", size=11, colour=MUTED)
    return drawing


def pitch_class_bars(
    shares: np.ndarray, names: Sequence[str], title: str, measure: str, reference: np.ndarray | None = None
) -> Drawing:
    """Twelve bars. `reference` is Krumhansl and Kessler's profile, drawn over them."""
    left, bottom = 58, 180
    drawing = Drawing(WIDTH, bottom + 24, title)
    drawing.text(4, 9, title, room=WIDTH - 30, bold=True)
    y = Scale.linear(0, max(shares.max(), 0 if reference is None else reference.max()), bottom, 28, 4)
    y_axis(drawing, y, left, WIDTH - 8, measure, percent)
    step = (WIDTH - 8 - left) / 12
    centres = left + step * (np.arange(12) + 0.5)
    for x, share, name in zip(centres, shares.tolist(), names, strict=True):
        drawing.box(
            x - 0.35 * step, y(share), 0.7 * step, bottom - y(share), BLUE, tip=f"{name}: {share:.1%}"
        )
        drawing.text(x, bottom + 12, name, "middle")
    if reference is not None:

        def dot(x: float, y: float, _: int = 0) -> None:
            drawing.add("circle", cx=x, cy=y, r=3.5, fill="white", stroke=INK, stroke_width=1.3)

        for x, share in zip(centres, reference.tolist(), strict=True):
            dot(x, y(share))
        legend(drawing, WIDTH - 150, 9, [("Krumhansl and Kessler", INK)], dot)
    return drawing


def evidence_bars(by_bar: np.ndarray, numbers: Sequence[str], winner: str, runner_up: str) -> Drawing:
    """Bar by bar, the evidence for the winner (upwards) and for the runner-up. Long pieces are pooled."""
    starts = np.arange(0, len(by_bar), math.ceil(len(by_bar) / _MAX_COLUMNS))
    values = np.add.reduceat(by_bar, starts)
    width, top, bottom = WIDTH, 4, 84
    drawing = Drawing(width, bottom + 22, "Evidence bar by bar")
    legend(drawing, 30, bottom + 32, [(f"for {winner}", BLUE), (f"for {runner_up}", ORANGE)])
    y = Scale(min(values.min(), 0), max(values.max(), 0), bottom, top, ())
    step, every = min((width - 40) / len(starts), 40), math.ceil(len(starts) / 9)
    drawing.text(0, bottom + 13, "Bar", size=11, colour=MUTED)
    for at, (start, value) in enumerate(zip(starts.tolist(), values.tolist(), strict=True)):
        x, colour = 30 + step * at, BLUE if value > 0 else ORANGE
        height, tip = abs(y(value) - y(0)), f"bar {numbers[start][:20]}"
        drawing.box(x + 0.1 * step, y(max(value, 0)), 0.8 * step, height, colour, tip=tip)
        if at % every == 0:
            drawing.text(x + step / 2, bottom + 13, numbers[start], "middle", room=36, size=11, colour=MUTED)
    drawing.line([(30, y(0)), (width - 10, y(0))], MUTED)
    return drawing


def window_bands(
    probabilities: np.ndarray,
    is_refused: np.ndarray,
    classes: Sequence[str],
    places: Sequence[str],
    first: Sequence[int] = (),
) -> Drawing:
    """Window by window, the labels' probabilities stacked. `places` name each window's bars, as "3–26".

    The labels in `first` get the first colours, which are those of `evidence_bars`.
    """
    kept = slice(None, None, math.ceil(len(places) / _MAX_WINDOWS))
    wins = np.bincount(probabilities[~is_refused].argmax(axis=1), minlength=len(classes))
    shown = list(dict.fromkeys([*first, *np.lexsort((-probabilities.sum(axis=0), -wins)).tolist()]))[
        : len(LABELS) - 1
    ]
    entries = [(classes[at], colour) for at, colour in zip(shown, LABELS, strict=False)]
    entries += [("other labels", RULE)] if len(shown) < len(classes) else []
    entries += [("none of these", FAINT)] if is_refused.any() else []
    width, top, bottom = WIDTH, 4, 84
    drawing = Drawing(width, bottom + 22, "Labels along the piece")
    legend(drawing, 30, bottom + 32, entries)
    step, every = min((width - 40) / len(places[kept]), 80), math.ceil(len(places[kept]) / 5)
    drawing.text(0, bottom + 13, "Bars", size=11, colour=MUTED)
    for at, (chances, refused, place) in enumerate(
        zip(probabilities[kept], is_refused[kept], places[kept], strict=True)
    ):
        x, y = 30 + step * at, float(bottom)
        drawing.box(x, top, step * 0.94, bottom - top, FAINT if refused else RULE, tip=place)
        for label, colour in () if refused else zip(shown, LABELS, strict=False):
            if chances[label] < 0.005:
                continue
            height = float(chances[label]) * (bottom - top)
            y -= height
            drawing.box(
                x, y, step * 0.94, height, colour, tip=f"{place}: {classes[label]} {chances[label]:.0%}"
            )
        if at % every == every // 2:
            drawing.text(x + step / 2, bottom + 13, place, "middle", room=66, size=11, colour=MUTED)
    return drawing


def error_boxes(classifiers: dict[str, np.ndarray], baselines: dict[str, np.ndarray]) -> Drawing:
    """Each value is one fold's error rate. Whiskers reach 1.5 times the box's length, as Tukey's do."""
    rows = [(name, errors, _OWN) for name, errors in classifiers.items()]
    rows += [(f"{name} (baseline)", errors, _BASELINE) for name, errors in baselines.items()]
    left, bottom = widest((name for name, _, _ in rows), 150) + 14, _BOX_ROW * len(rows) + 8
    drawing = Drawing(WIDTH, bottom + 42, "Error rates of the classifiers and baselines over the folds")
    rates = np.concatenate([errors for _, errors, _ in rows])
    x = Scale.linear(rates.min(), rates.max(), left, WIDTH - 18, 6)
    x_axis(drawing, x, 4, bottom, "Error rate in a fold", percent)
    for index, (name, errors, colour) in enumerate(rows):
        y = 6 + _BOX_ROW * (index + 0.5)
        low, median, high = np.quantile(errors, [0.25, 0.5, 0.75])
        near = (errors >= low - 1.5 * (high - low)) & (errors <= high + 1.5 * (high - low))
        drawing.text(left - 10, y, name, "end", room=150, colour=MUTED if colour == _BASELINE else None)
        drawing.line([(x(errors[near].min()), y), (x(errors[near].max()), y)], INK)
        tip = f"{name}: median {median:.1%}, middle half {low:.1%} to {high:.1%}"
        drawing.box(x(low), y - 8, x(high) - x(low), 16, colour, stroke=INK, stroke_width=0.7, tip=tip)
        drawing.line([(x(median), y - 8), (x(median), y + 8)], INK, 2)
        for outlier in np.unique(errors[~near]):
            drawing.add("circle", cx=x(outlier), cy=y, r=2, fill="none", stroke=INK)
    return drawing
