"""Curves: choosing k (Wu & Fokoué, figure 13), Zipf's law and entropy classes (Wołkowicz & Kulka), shares
against a column, and estimates against true numbers.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from muselets.evaluation.trends import Curve
from muselets.report.figures.axes import Scale, legend, percent, plain, power_of_ten, x_axis, y_axis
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
    widest,
)

_LEFT = 62
_DASHES = (None, "6 3", "2 2", "8 3 2 3")
_RANKS_DRAWN = 160
_RANK_BINS = 24
_PAGE_WIDTH = 1000
_ACROSS = 4
_MAX_DOTS = 200
_MAX_PIECES = 4000
_ROW = 14
_COLOURS = {"rises": ORANGE, "falls": BLUE, "differs": BLUE, "": MUTED}


class Panel(NamedTuple):
    title: str
    curves: dict[str, np.ndarray]  # a value for each k; several curves get a legend
    higher_is_better: bool


def k_curves(
    k_values: Sequence[int], panels: Sequence[Panel], best: int, title: str, across: int = 2
) -> Drawing:
    """A ring marks each curve's optimum, and a dashed line the chosen k."""
    height = 240
    drawing = Drawing(WIDTH * min(len(panels), across), height * math.ceil(len(panels) / across), title)
    if min(len(panels), across) > 1:
        drawing.narrow = k_curves(k_values, panels, best, title, across=1)
    for index, panel in enumerate(panels):
        left, top = index % across * WIDTH + _LEFT, index // across * height + 28
        right, bottom = left + WIDTH - _LEFT - 20, top + height - 92
        values = np.concatenate(list(panel.curves.values()))
        x = Scale(k_values[0], k_values[-1], left + 10, right - 10, k_values)
        y = Scale.linear(values.min(), values.max(), bottom, top, 4)
        better = "higher" if panel.higher_is_better else "lower"
        drawing.text(left - 50, top - 18, f"{panel.title} ({better} is better)", bold=True)
        y_axis(drawing, y, left, right)
        x_axis(drawing, x, top, bottom, "Number of topics")
        drawing.line([(x(best), top), (x(best), bottom)], INK, dash="4 3")
        for colour, dash, (name, curve) in zip(LABELS, _DASHES, panel.curves.items(), strict=False):
            points = list(zip(k_values, curve.tolist(), strict=True))
            drawing.line([(x(k), y(value)) for k, value in points], colour, 1.6, dash)
            for k, value in points:
                drawing.add(
                    "circle", cx=x(k), cy=y(value), r=2.8, fill=colour, tip=f"{name} at k={k}: {value:.5g}"
                )
            k, value = (max if panel.higher_is_better else min)(points, key=lambda point: point[1])
            drawing.add("circle", cx=x(k), cy=y(value), r=6.5, fill="none", stroke=colour)
        if len(panel.curves) > 1:
            legend(drawing, left, bottom + 50, list(zip(panel.curves, LABELS, strict=False)))
    return drawing


def zipf_plot(counts: dict[str, np.ndarray]) -> Drawing:
    """For each kind of word, its counts by rank."""
    top, bottom, right = 10, 250, WIDTH - 16
    drawing = Drawing(WIDTH, bottom + 40, "Words' counts against their ranks")
    most = max(float(each[0]) for each in counts.values())
    x = Scale.logarithmic(1, max(map(len, counts.values())), _LEFT, right)
    y = Scale.logarithmic(1, most * 1.2, bottom, top)
    y_axis(drawing, y, _LEFT, right, "Occurrences", power_of_ten)
    x_axis(drawing, x, top, bottom, "Rank", power_of_ten)
    reach = min(x.high, most)
    drawing.line([(x(1), y(most)), (x(reach), y(most / reach))], MUTED, dash="4 3")
    entries = [(name, LABELS[at % len(LABELS)]) for at, name in enumerate(counts)]
    for name, colour in entries:
        ranks = np.unique(np.geomspace(1, len(counts[name]), _RANKS_DRAWN).round().astype(int))
        drawing.line([(x(rank), y(counts[name][rank - 1])) for rank in ranks], colour, 1.8)
    if len(entries) > 1:
        legend(drawing, _LEFT, bottom + 52, entries)
    return drawing


def entropy_classes(kinds: np.ndarray, names: Sequence[str]) -> Drawing:
    """`kinds` holds each word's class, by rank. Each band of ranks is shared out among the classes."""
    top, bottom, right = 10, 250, WIDTH - 16
    drawing = Drawing(WIDTH, bottom + 40, "Entropy classes by rank")
    x, y = Scale.logarithmic(1, len(kinds) + 1, _LEFT, right), Scale.linear(0, 1, bottom, top)
    y_axis(drawing, y, _LEFT, right, "Share of the words", percent)
    x_axis(drawing, x, top, bottom, "Rank", power_of_ten)
    colours = (BLUE, ORANGE, RULE)
    edges = np.unique(np.geomspace(1, len(kinds) + 1, _RANK_BINS).round().astype(int)).tolist()
    for first, stop in pairwise(edges):
        shares = np.bincount(kinds[first - 1 : stop - 1], minlength=len(names)) / (stop - first)
        for name, colour, share, level in zip(names, colours, shares, shares.cumsum(), strict=True):
            if share:
                box = x(first), y(level), x(stop) - x(first), y(level - share) - y(level)
                drawing.box(*box, colour, stroke="white", stroke_width=0.5, tip=f"{share:.0%} {name}")
    legend(drawing, _LEFT, bottom + 52, list(zip(names, colours, strict=True)))
    return drawing


class Course(NamedTuple):
    name: str
    note: str
    trend: str
    curve: Curve
    observed: np.ndarray  # the share in each observation


def course_panels(
    courses: Sequence[Course], x: np.ndarray, column: str, is_year: bool, title: str
) -> Drawing:
    """A panel for each share, on its own scale: the curve, its band, and a dot for each observation."""
    width, height = _PAGE_WIDTH // _ACROSS, 196
    drawing = Drawing(width * min(len(courses), _ACROSS), height * math.ceil(len(courses) / _ACROSS), title)
    dots = _sample(len(x), _MAX_DOTS)
    for index, (name, note, trend, curve, observed) in enumerate(courses):
        corner, top = index % _ACROSS * width, index // _ACROSS * height + 44
        left, right, bottom, colour = corner + 46, corner + width - 20, top + 104, _COLOURS[trend]
        _heading(drawing, corner + 4, top - 44, name, note, width - 16)
        across = Scale.linear(x.min(), x.max(), left, right, 4)
        most = np.nanmax([*curve.share, *curve.high, np.quantile(observed, 0.98)])
        y = Scale.linear(0, float(most) or 0.01, bottom, top, 4)
        y_axis(drawing, y, left, right, name=percent)
        x_axis(drawing, across, top, bottom, column[:36], _tick_name(is_year))
        banded = ~np.isnan(curve.low)
        edge = [*zip(curve.at[banded], curve.high[banded], strict=True)]
        edge += reversed([*zip(curve.at[banded], curve.low[banded], strict=True)])
        points = " ".join(f"{across(at):.1f},{y(share):.1f}" for at, share in edge)
        drawing.add("polygon", points=points, fill=colour, opacity=0.2)
        inside = dots[(observed[dots] >= 0) & (observed[dots] <= y.high)]
        _dots(drawing, [(across(x[at]), y(observed[at])) for at in inside], INK, 4.5 if len(x) < 60 else 2.5)
        drawing.line(
            [(across(at), y(share)) for at, share in zip(curve.at, curve.share, strict=True)], colour, 2
        )
    return drawing


def category_panels(courses: Sequence[Course], shown: Sequence[int], title: str) -> Drawing:
    """A panel for each share, on its own scale: its mean and interval in each of the `shown` categories."""
    names = [str(courses[0].curve.at[at]) for at in shown]
    margin = widest(names, 150, 11) + 12
    width, height = (_PAGE_WIDTH - margin) // _ACROSS, _ROW * len(shown) + 76
    drawing = Drawing(
        margin + width * min(len(courses), _ACROSS), height * math.ceil(len(courses) / _ACROSS), title
    )
    for index, (name, note, trend, curve, _) in enumerate(courses):
        left, top = margin + index % _ACROSS * width, index // _ACROSS * height + 40
        bottom, colour = top + _ROW * len(shown), _COLOURS[trend]
        _heading(drawing, left, top - 40, name, note, width - 16)
        shares = curve.share[shown]
        most = min(np.nanmax([*shares, *curve.high[shown]]), 2 * shares.max())
        x = Scale.linear(0, float(most) or 0.01, left, left + width - 36, 3)
        x_axis(drawing, x, top, bottom, "", percent)
        for row, (at, category) in enumerate(zip(shown, names, strict=True)):
            y = top + _ROW * (row + 0.5)
            if index % _ACROSS == 0:
                drawing.text(left - 8, y, category, "end", room=margin - 12, size=11)
            drawing.line([(x.start, y), (x.end, y)], FAINT, 0.5)
            if not np.isnan(curve.low[at]):
                drawing.line([(x(curve.low[at]), y), (x(min(curve.high[at], x.high)), y)], colour, 1.5)
            tip = f"{category[:80]}: {curve.share[at]:.2%}"
            drawing.add("circle", cx=x(curve.share[at]), cy=y, r=3, fill=colour, tip=tip)
    return drawing


def estimate_scatter(
    truth: np.ndarray, estimates: np.ndarray, half_width: float, column: str, is_year: bool
) -> Drawing:
    """Each piece's estimate against its true value. The band is what lies within an interval."""
    left, right, top, bottom = 62, WIDTH - 24, 10, 404
    drawing = Drawing(WIDTH, bottom + 42, f"Estimated against true {column}")
    low, high = min(truth.min(), estimates.min()), max(truth.max(), estimates.max())
    x, y = Scale.linear(low, high, left, right, 8), Scale.linear(low, high, bottom, top, 8)
    y_axis(drawing, y, left, right, f"Estimated {column[:40]}", _tick_name(is_year))
    x_axis(drawing, x, top, bottom, f"True {column[:40]}", _tick_name(is_year))
    low, high, reach = x.low, x.high, min(half_width, x.high - x.low)
    corners = [(low, low), (low, low + reach), (high - reach, high), (high, high), (high, high - reach)]
    points = " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in [*corners, (low + reach, low)])
    drawing.add("polygon", points=points, fill=BLUE, opacity=0.1)
    drawing.line([(x(low), y(low)), (x(high), y(high))], MUTED, dash="4 3")
    _dots(drawing, [(x(truth[at]), y(estimates[at])) for at in _sample(len(truth), _MAX_PIECES)], BLUE, 4)
    return drawing


def _heading(drawing: Drawing, left: float, top: float, name: str, note: str, room: float) -> None:
    drawing.text(left, top + 12, name, room=room / 1.06, bold=True)
    drawing.text(left, top + 27, note, room=room, size=11, colour=MUTED)


def _dots(drawing: Drawing, points: Sequence[tuple[float, float]], colour: str, size: float) -> None:
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points)
    drawing.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round", opacity=0.55)


def _sample(count: int, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:most]


def _tick_name(is_year: bool) -> Callable[[float], str]:
    return "{:g}".format if is_year else plain
