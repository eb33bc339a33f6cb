"""How pieces and labels relate: the map, the chord diagram (Wu & Fokoué, figures 17, 18), the tree, and
shaded tables such as confusion matrices.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list
from sklearn.utils.extmath import randomized_svd

from muselets.evaluation.likeness import LabelTree
from muselets.report.figures.axes import Scale, legend, x_axis
from muselets.report.figures.drawing import (
    BLUE,
    INK,
    LABELS,
    MUTED,
    RULE,
    WIDTH,
    Drawing,
    shade,
    text_width,
    widest,
)

_MAP_HEIGHT = 320
_SPARSE_RANK = 6
# Outlines about a centre, in units of the radius, so that labels differ in shape as well as in colour.
_SHAPES = (
    "m-{r} 0a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0-{d} 0",
    "m-{r}-{r}h{d}v{d}h-{d}z",
    "m0-{r}l{r} {d}h-{d}z",
    "m0-{r}l{r} {r}-{r} {r}-{r}-{r}z",
)
_RADIUS, _BAND = 112, 7
_NAME_ROOM = 110
_THINNEST = 0.002  # of all the flow; thinner ribbons only blur the picture
_MIN_NAME_ANGLE = 0.09
_LEVEL_NAMES = 6  # more radiate from the centre, and need room above and below
_FIRM = 0.7  # the support from which a branch is usually trusted
_ROW = 24
_LEAF_ROOM = 170
_HEADING_ROOM = 130
_SLANT = 50


def project(features: Any) -> np.ndarray:
    """Pieces x 2: the principal components of sparse word weights, or of the roots of topic mixtures."""
    if sparse.issparse(features):
        left, strengths, _ = randomized_svd(
            features, min(_SPARSE_RANK, *features.shape), n_iter=2, random_state=0
        )
        points = left * strengths
    else:
        points = np.sqrt(features)  # distances between roots are Hellinger's
    points = points - points.mean(axis=0)
    axes = np.linalg.eigh(points.T @ points)[1][:, :-3:-1]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), range(axes.shape[1])])
    return np.pad(points @ axes, [(0, 0), (0, 2 - axes.shape[1])])


def piece_map(points: np.ndarray, labels: Sequence[str], rows: Sequence[int]) -> Drawing:
    """The commonest labels get a colour each. Each mark carries its piece's row, for the page's script."""
    counts = Counter(label for label in labels if label)
    coloured = sorted(label for label, _ in counts.most_common(len(LABELS)))
    index = {label: at for at, label in enumerate(coloured)}
    drawing = Drawing(WIDTH, _MAP_HEIGHT + 2, "Map of the pieces")
    drawing.box(0.5, 0.5, WIDTH - 1, _MAP_HEIGHT, "none", stroke=RULE)
    reach = np.ptp(points, axis=0)
    placed = np.where(reach > 1e-9, (points - points.min(axis=0)) / np.maximum(reach, 1e-9), 0.5)
    placed = 12 + placed * [WIDTH - 24, _MAP_HEIGHT - 24]
    radius = 3 if len(points) <= 600 else 2.2 if len(points) <= 3000 else 1.3

    def mark(x: float, y: float, style: int, size: float = 4.5, **more: Any) -> None:
        named = style < len(coloured)
        shape = _SHAPES[style % len(_SHAPES) if named else 0].format(r=size, d=2 * size)
        colour = LABELS[style] if named else RULE if coloured else BLUE
        drawing.add("path", d=f"M{x:.1f} {y:.1f}{shape}", fill=colour, **more)

    # Shuffled, so that no label lies on top of all others; the grey ones lie below.
    for at in sorted(np.random.default_rng(0).permutation(len(points)), key=lambda at: labels[at] in index):
        mark(*placed[at], index.get(labels[at], len(coloured)), radius, opacity=0.75, data_row=rows[at])  # type: ignore[call-arg]
    entries = [(label, "") for label in coloured]
    if coloured and any(label not in index for label in labels):
        others = sorted({label or "no label" for label in labels if label not in index})
        entries.append((others[0] if len(others) == 1 else f"{len(others)} others", ""))
    legend(drawing, 2, _MAP_HEIGHT + 16, entries, mark)
    return drawing


def chord_diagram(shares: np.ndarray, labels: Sequence[str], topics: Sequence[str]) -> Drawing:
    """`shares` is labels x topics. Labels run down the left, topics down the right."""
    left, right = widest(labels, _NAME_ROOM) + 18, widest(topics, _NAME_ROOM) + 18
    margin = max(24, 0.9 * left * (len(labels) > _LEVEL_NAMES), 0.9 * right * (len(topics) > _LEVEL_NAMES))
    cx, cy = left + _RADIUS + _BAND, margin + _RADIUS + _BAND
    drawing = Drawing(cx + _RADIUS + _BAND + right, 2 * cy, "Chord diagram of labels and topics")
    shares = shares / shares.sum()

    def point(angle: float, radius: float = _RADIUS) -> str:
        return f"{cx + radius * math.sin(angle):.1f} {cy - radius * math.cos(angle):.1f}"

    def arc(start: float, end: float, radius: float = _RADIUS) -> str:
        return f"{point(start, radius)}A{radius} {radius} 0 0 {int(end > start)} {point(end, radius)}"

    label_edges, topic_edges = -_edges(shares), _edges(shares.T)
    for label, topic in sorted(np.argwhere(shares > _THINNEST).tolist(), key=lambda at: shares[tuple(at)]):
        (a, b), (c, d) = label_edges[label, topic : topic + 2], topic_edges[topic, label : label + 2]
        drawing.add(
            "path",
            d=f"M{arc(a, b)}Q{cx:.1f} {cy:.1f} {arc(d, c)}Q{cx:.1f} {cy:.1f} {point(a)}Z",
            fill=LABELS[label % len(LABELS)],
            fill_opacity=0.55,
            tip=f"{labels[label][:60]}: {shares[label, topic] / shares[label].sum():.0%} {topics[topic]}",
        )

    for names, edges in ((labels, label_edges), (topics, topic_edges)):
        named: list[float] = []
        crowded = len(names) > _LEVEL_NAMES
        for index in np.argsort(-np.ptp(edges, axis=1)).tolist():  # where names collide, the larger wins
            name, start, end = names[index], edges[index, 0], edges[index, -1]
            colour = LABELS[index % len(LABELS)] if start < 0 else MUTED
            band = f"M{arc(start, end, _RADIUS + _BAND / 2 + 1)}"
            drawing.add("path", d=band, fill="none", stroke=colour, stroke_width=_BAND, tip=name)
            middle = (start + end) / 2
            if all(abs(middle - other) > _MIN_NAME_ANGLE for other in named):
                x, y = map(float, point(middle, _RADIUS + _BAND + 7).split())
                angle = math.degrees(middle - math.copysign(math.pi / 2, middle)) if crowded else 0
                y -= 0 if crowded else 5 * math.cos(middle)
                drawing.text(x, y, name, "end" if start < 0 else "start", angle=angle, room=_NAME_ROOM)
                named.append(middle)
    return drawing


def _edges(shares: np.ndarray) -> np.ndarray:
    """For each row, the angles from the top at which its ribbons meet, within half a circle."""
    gap, blank = min(0.05, 0.5 / len(shares)), 0.16
    spans = shares * (math.pi - 2 * blank - gap * (len(shares) - 1))
    starts = blank + np.cumsum(spans.sum(axis=1) + gap) - spans.sum(axis=1) - gap
    return starts[:, None] + np.c_[np.zeros(len(spans)), spans.cumsum(axis=1)]


def dendrogram(tree: LabelTree) -> Drawing:
    """Each branch has its support in percent, and is dashed if that is weak. The root has none."""
    count, left = len(tree.labels), widest(tree.labels, _LEAF_ROOM) + 10
    bottom = _ROW * count + 8
    drawing = Drawing(WIDTH, bottom + 42, "Tree of the labels by likeness")
    x = Scale.linear(0, float(tree.merges[:, 2].max()), left, WIDTH - 26, 5)
    x_axis(drawing, x, bottom, bottom, "Difference in style")
    nodes, supports = {}, []
    for place, leaf in enumerate(leaves_list(tree.merges).tolist()):
        nodes[leaf] = x(0), 4 + _ROW * (place + 0.5)
        drawing.text(left - 6, nodes[leaf][1], tree.labels[leaf], "end", room=_LEAF_ROOM)
    for at, (first, second, height, _) in enumerate(tree.merges.tolist()):
        (x1, y1), (x2, y2), fork = nodes[int(first)], nodes[int(second)], x(height)
        nodes[count + at] = fork, (y1 + y2) / 2
        is_firm = tree.support[at] >= _FIRM
        colour = INK if is_firm else MUTED
        drawing.line([(x1, y1), (fork, y1), (fork, y2), (x2, y2)], colour, 1.3, None if is_firm else "3 2")
        if at < count - 2:
            supports.append((*nodes[count + at], int(100 * tree.support[at] + 1e-9), colour))
    for fork, y, support, colour in supports:  # last, and on white, since forks may lie close together
        drawing.box(fork + 2, y - 13, text_width(str(support), 11) + 1, 11, "white")
        drawing.text(fork + 2.5, y - 7.5, str(support), size=11, colour=colour, bold=colour == INK)
    return drawing


def shaded_grid(
    shares: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    title: str,
    row_title: str,
    column_title: str,
    darkest: float = 1.0,
    lightest: float = 0.0,
    diagonal: bool = False,
) -> Drawing:
    """Each cell shows its share as a percentage, where that is not 0. `diagonal` outlines that."""
    left = widest(rows, _HEADING_ROOM) + 30
    width = float(np.clip((WIDTH - left - 50) / len(columns), 20, 88))
    height = float(np.clip(250 / len(rows), 17, min(width, 44)))
    heading = widest(columns, _HEADING_ROOM * 0.8)
    slanted = heading > width - 3
    top = 30 + (heading * np.sin(np.radians(_SLANT)) if slanted else 10)
    overhang = max(heading * np.cos(np.radians(_SLANT)) - width / 2, 0) if slanted else 0
    drawing = Drawing(left + width * len(columns) + overhang + 6, top + height * len(rows) + 4, title)
    drawing.text(left + width * len(columns) / 2, 9, column_title, "middle", colour=MUTED)
    drawing.text(
        8, top + height * len(rows) / 2, row_title, "middle", angle=-90, colour=MUTED, at_left_edge=True
    )
    for at, name in enumerate(columns):
        anchor, angle = ("start", -_SLANT) if slanted else ("middle", 0)
        drawing.text(left + width * (at + 0.5), top - 9, name, anchor, angle=angle, room=heading)
    for at, name in enumerate(rows):
        drawing.text(left - 7, top + height * (at + 0.5), name, "end", room=_HEADING_ROOM)
    for row, column in np.argwhere(shares > 0).tolist():
        share, x, y = shares[row, column], left + width * column, top + height * row
        depth = (share - lightest) / ((darkest - lightest) or 1)
        tip = f"{rows[row][:60]}, {columns[column][:60]}: {share:.1%}"
        drawing.box(x, y, width, height, shade(depth), stroke="white", tip=tip)
        if share >= 0.005:
            colour, size = "white" if depth > 0.6 else None, 12 if width > 30 else 11
            drawing.text(
                x + width / 2, y + height / 2, f"{100 * share:.0f}", "middle", size=size, colour=colour
            )
    for at in range(len(rows) * diagonal):
        drawing.box(left + width * at, top + height * at, width, height, "none", stroke=MUTED)
    drawing.box(left, top, width * len(columns), height * len(rows), "none", stroke=RULE)
    return drawing


def confusion_matrix(counts: np.ndarray, classes: Sequence[str], shown: np.ndarray, title: str) -> Drawing:
    """The `shown` rows and columns of true x predicted counts. Other answers share a last column."""
    shares = counts[shown] / np.maximum(counts[shown].sum(axis=1, keepdims=True), 1)
    names = columns = [classes[at] for at in shown]
    table = shares[:, shown]
    if len(shown) < len(classes):
        table, columns = np.c_[table, np.delete(shares, shown, axis=1).sum(axis=1)], [*names, "(any other)"]
    return shaded_grid(
        table,
        names,
        columns,
        title=title,
        row_title="True label",
        column_title="Predicted label, % of the row",
        diagonal=True,
    )
