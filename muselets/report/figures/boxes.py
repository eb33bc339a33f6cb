"""Box plots of error rates (Wu & Fokoué, figures 9 to 12)."""

import numpy as np

from muselets.report.figures.axes import Scale, percent, x_axis
from muselets.report.figures.drawing import WIDTH, Drawing, widest
from muselets.report.figures.palette import INK, MUTED

_ROW = 28
_OWN, _BASELINE = "#9ecae1", "#dddddd"


def error_boxes(classifiers: dict[str, np.ndarray], baselines: dict[str, np.ndarray]) -> Drawing:
    """Each value is one fold's error rate. Whiskers reach 1.5 times the box's length, as Tukey's do."""
    rows = [(name, errors, _OWN) for name, errors in classifiers.items()]
    rows += [(f"{name} (baseline)", errors, _BASELINE) for name, errors in baselines.items()]
    left, bottom = widest((name for name, _, _ in rows), 150) + 14, _ROW * len(rows) + 8
    drawing = Drawing(WIDTH, bottom + 42, "Error rates of the classifiers and baselines over the folds")
    rates = np.concatenate([errors for _, errors, _ in rows])
    x = Scale.linear(rates.min(), rates.max(), left, WIDTH - 18, 6)
    x_axis(drawing, x, 4, bottom, "Error rate in a fold", percent)
    for index, (name, errors, colour) in enumerate(rows):
        y = 6 + _ROW * (index + 0.5)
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
