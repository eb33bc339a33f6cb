"""An SVG picture and its colours. All text enters through `Drawing.add`, which escapes it."""

import importlib.util
import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from muselets.errors import NotFiniteError

FONT_SIZE = 12
WIDTH = 400  # about one column of a journal. A phone shows it at nearly full size, and a desktop enlarges it
_FONTS = "Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"
_LONGEST_NAME = 200
_NOT_FINITE = re.compile(r"(?<![a-z])(nan|inf)(?![a-z])")
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
INK, MUTED, RULE, FAINT = "#222222", "#666666", "#bbbbbb", "#e8e8e8"
# Okabe and Ito's colours, but for the yellow, which is too pale for dots.
LABELS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#222222")
BLUE, ORANGE = LABELS[:2]
# Petroff's sequence of ten.
TOPICS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
_RAMP = np.array([[247, 250, 253], [158, 202, 225], [49, 130, 189], [8, 48, 107]])


class Drawing:
    def __init__(self, width: float, height: float, title: str) -> None:
        self.width, self.height, self.title = round(width), round(height), title
        self.narrow: Drawing | None = None  # the same in one column, for a phone
        self._elements: list[str] = []
        # By element, the whole text that the saved file has, and the corner that it reaches.
        self._whole: dict[int, tuple[str, float, float]] = {}
        self._footnotes: dict[str, None] = {}
        self._at_left_edge: set[int] = set()

    @property
    def is_shortened(self) -> bool:
        return bool(self._whole or self._footnotes)

    def add(self, tag: str, text: str = "", *, tip: str = "", **attributes: object) -> None:
        """Underscores in attribute names stand for hyphens. `tip` shows when the element is pointed at."""
        pairs = []
        for name, value in attributes.items():
            if isinstance(value, float) and math.isfinite(value):
                pairs.append(f' {name.replace("_", "-")}="{round(value, 2)}"')
            elif ("nan" in (written := str(value)) or "inf" in written) and _NOT_FINITE.search(written):
                raise NotFiniteError(f"A value in the figure '{self.title}'")
            elif value is not None:
                pairs.append(f' {name.replace("_", "-")}="{_clean(written)}"')
        inner = f"<title>{_clean(tip)}</title>{_clean(text)}" if tip else _clean(text)
        self._elements.append(f"<{tag}{''.join(pairs)}" + (f">{inner}</{tag}>" if inner else "/>"))

    def box(self, x: float, y: float, width: float, height: float, fill: str, **more: object) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=fill, **more)  # type: ignore[arg-type]

    def line(
        self, points: Iterable[tuple[float, float]], colour: str, width: float = 1, dash: str | None = None
    ) -> None:
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add(
            "polyline", points=joined, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dash
        )

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str = "start",
        *,
        room: float = 1e9,
        size: int = FONT_SIZE,
        angle: float = 0,
        colour: str | None = None,
        bold: bool = False,
        at_left_edge: bool = False,
    ) -> None:
        """Centred on `y`. On the page, text wider than `room` is shortened, and kept whole as a tip.

        The saved file grows to hold all of a row's name or a slanted one, and gives others in a footnote.
        """
        shown = shortened(text, room, size)
        text = shown if shown == text else text[:_LONGEST_NAME]
        style: dict[str, Any] = {
            "x": x,
            "y": y + 0.35 * size,
            "text_anchor": None if anchor == "start" else anchor,
            "font_size": None if size == FONT_SIZE else size,
            "font_weight": "bold" if bold else None,
            "fill": colour,
            "transform": f"rotate({angle:.1f} {x:.1f} {y:.1f})" if angle else None,
        }
        if shown != text and (anchor == "end" or angle):
            self.add("text", text, **style)
            reach = (text_width(text, size) + size) * (-1 if anchor == "end" else 1)
            corner = x + reach * math.cos(math.radians(angle)), y + reach * math.sin(math.radians(angle))
            whole = self._elements.pop()
            self._whole[len(self._elements)] = whole, *corner
        elif shown != text:
            self._footnotes[f"{shown} = {text}"] = None
        if at_left_edge:
            self._at_left_edge.add(len(self._elements))
        self.add("text", shown, tip=text if shown != text else "", **style)

    def svg(self, whole: bool = True) -> str:
        """With every name whole, or else at the drawing's own size."""
        elements, left, top, right, bottom = list(self._elements), 0, 0, self.width, self.height
        if whole:
            for at, (element, x, y) in self._whole.items():
                elements[at] = element
                left, right = min(left, math.floor(x) - 20), max(right, math.ceil(x))
                top, bottom = min(top, math.floor(y) - 8), max(bottom, math.ceil(y) + 8)
            for at in self._at_left_edge if left else ():
                elements[at] = f'<g transform="translate({left})">{elements[at]}</g>'
            for note in self._footnotes:
                right, bottom = max(right, left + math.ceil(text_width(note, 11))), bottom + 16
                elements.append(
                    f'<text x="{left}" y="{bottom - 4}" font-size="11" fill="{MUTED}">{_clean(note)}</text>'
                )
        width, height = right - left, bottom - top
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="{left} {top} {width} {height}" role="img" aria-label="{_clean(self.title)}" '
            f'font-family="{_FONTS}" font-size="{FONT_SIZE}" fill="{INK}">{"".join(elements)}</svg>'
        )

    def png(self) -> bytes:
        import resvg_py

        # A server may have no fonts of its own, but music21 brings some with its plotting library.
        library = importlib.util.find_spec("matplotlib")
        spare = (
            [str(Path(library.origin).parent / "mpl-data/fonts/ttf")] if library and library.origin else []
        )
        return resvg_py.svg_to_bytes(svg_string=self.svg(), zoom=1.5, background="white", font_dirs=spare)


def text_width(text: str, size: int = FONT_SIZE) -> float:
    """A generous estimate: the viewer chooses the font."""
    return size * sum(map(_ems, text))


def widest(texts: Iterable[str], most: float, size: int = FONT_SIZE) -> float:
    return min(max((text_width(text[:200], size) for text in texts), default=0.0), most)


def shortened(text: str, room: float, size: int = FONT_SIZE) -> str:
    """Cut in the middle, since long names often differ only at the end."""
    if text_width(text[:200], size) <= room + 1e-6:
        return text

    def fitting(characters: str, share: float) -> str:
        widths = accumulate(size * _ems(each) for each in characters[:200])
        return characters[: sum(width <= share * (room - size) for width in widths)]

    return f"{fitting(text, 0.7).rstrip()}…{fitting(text[::-1], 0.3)[::-1].lstrip()}"


@lru_cache(maxsize=1024)
def _ems(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw%@":
        return 1.0 if character > "z" else 0.88
    return 0.3 if character in " .,:;'()/|ijlftrI-" else 0.72 if character.isupper() else 0.57


@lru_cache(maxsize=1024)
def _clean(text: str) -> str:
    return escape(_NOT_IN_XML.sub(" ", text))


def topic_colour(index: int) -> str:
    return TOPICS[index % len(TOPICS)]


def shade(share: float) -> str:
    """From nearly white at 0 to dark blue at 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _RAMP.T)
