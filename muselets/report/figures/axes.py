"""Scales, axes and legends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from muselets.report.figures.drawing import FAINT, MUTED, Drawing, text_width

LEGEND_LINE = 18
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def plain(value: float) -> str:
    return f"{round(value, 10) + 0.0:,.8g}".replace("-", "−")


def percent(value: float) -> str:
    return plain(100 * value) + "%"


def power_of_ten(value: float) -> str:
    return (
        plain(value)
        if 0.1 <= value <= 1000
        else "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)
    )


@dataclass(frozen=True)
class Scale:
    """Maps `low` to `high` onto the pixels `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[float]
    log: bool = False

    @classmethod
    def linear(cls, low: float, high: float, start: float, end: float, count: int = 5) -> "Scale":
        """Widened to round numbers."""
        rough = (high - low or abs(high) or 1) / count
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough * 0.999)
        first = math.floor(low / step + 1e-9)
        ticks = [at * step for at in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        return cls(ticks[0], ticks[-1], start, end, ticks)

    @classmethod
    def logarithmic(cls, low: float, high: float, start: float, end: float) -> "Scale":
        high = max(high, 10 * low)
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        return cls(low, high, start, end, [10.0**power for power in powers], log=True)

    def __call__(self, value: float) -> float:
        warp = math.log if self.log else float
        share = (warp(value) - warp(self.low)) / ((warp(self.high) - warp(self.low)) or 1)
        return self.start + share * (self.end - self.start)


def x_axis(
    drawing: Drawing, x: Scale, top: float, bottom: float, title: str, name: Callable[[float], str] = plain
) -> None:
    taken = -math.inf
    for tick in x.ticks:
        drawing.line([(x(tick), top), (x(tick), bottom)], FAINT)
        if x(tick) - text_width(name(tick), 11) / 2 > taken + 3:
            drawing.text(x(tick), bottom + 11, name(tick), "middle", size=11, colour=MUTED)
            taken = x(tick) + text_width(name(tick), 11) / 2
    drawing.line([(x.start, bottom), (x.end, bottom)], MUTED)
    drawing.text((x.start + x.end) / 2, bottom + 30, title, "middle")


def y_axis(
    drawing: Drawing,
    y: Scale,
    left: float,
    right: float,
    title: str = "",
    name: Callable[[float], str] = plain,
) -> None:
    for tick in y.ticks:
        drawing.line([(left, y(tick)), (right, y(tick))], FAINT)
        drawing.text(left - 6, y(tick), name(tick), "end", size=11, colour=MUTED)
    if title:
        drawing.text(left - 46, (y.start + y.end) / 2, title, "middle", angle=-90)


def legend(
    drawing: Drawing,
    left: float,
    top: float,
    entries: Sequence[tuple[str, str]],
    marker: Callable[[float, float, int], None] | None = None,
) -> None:
    """Names and colours in lines across the drawing, which grows if they reach below it."""
    x, y, room = left, top, drawing.width - left - 15
    for index, (name, colour) in enumerate(entries):
        width = min(text_width(name), room) + 28
        if x + width > drawing.width + 12 and x > left:
            x, y = left, y + LEGEND_LINE
        if marker:
            marker(x + 5, y, index)
        else:
            drawing.box(x, y - 5, 10, 10, colour)
        drawing.text(x + 15, y, name, room=room)
        x += width
    drawing.height = max(drawing.height, round(y + 12))
