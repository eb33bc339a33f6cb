"""Engraving with verovio, and shrinking its SVG: a page defines each glyph once for all its excerpts."""

import re
import textwrap
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import verovio
from lxml import etree
from markupsafe import Markup, escape

from muselets.report.notation.excerpts import excerpt
from muselets.report.notation.mei import to_mei
from muselets.report.notation.sheet import Sheet
from muselets.score import Piece
from muselets.sentences import counted

_SVG = "{http://www.w3.org/2000/svg}"
_MARGIN, _LEFT_MARGIN = 6, 22  # the left one holds the bracket
_OPTIONS = {
    "inputFrom": "mei",
    "breaks": "none",
    "header": "none",
    "footer": "none",
    "adjustPageHeight": True,
    "pageMarginTop": _MARGIN,
    "pageMarginBottom": _MARGIN,
    "pageMarginLeft": _LEFT_MARGIN,
    "pageMarginRight": _MARGIN,
    "spacingStaff": 7,
    "minLastJustification": 1.0,
    "mmOutput": True,  # which has no style sheet: preparing that takes longer than engraving a word
    "svgFormatRaw": True,
    "svgRemoveXlink": True,
}
# Horizontal room for notes: a word is set tighter than real bars.
_BAR_SPACING = {"spacingLinear": 0.33, "spacingNonLinear": 0.54, "measureMinWidth": 15}
_WORD_SPACING = {"spacingLinear": 0.3, "spacingNonLinear": 0.44, "measureMinWidth": 1}
_STAFF_SPACE = 180  # in the SVG's units
_NAME_SIZE = 330  # of the font for staff names, in the same units
_NAME_GAP = 100
_NAME_COLUMNS = 12
_PLACEMENT = re.compile(r"translate\((\S+), (\S+)\) scale\(([\d.]+)")
_LINE = re.compile(r"M(-?\d+) (-?\d+) L(-?\d+) (-?\d+)")
_HIDDEN: Any = etree.XPath(".//*[contains(@class, 'placeholder') or @visibility='hidden']")
_TELLING: Any = etree.XPath(".//*[contains(@class, 'telling')]//*")
_FIRST_STAVES: Any = etree.XPath("(.//*[@class='measure'])[1]/*[@class='staff']")


class Engraving(NamedTuple):
    svg: Markup
    width: float  # in staff spaces
    sounds: str  # "start,length,pitch" for each note, in quarter notes and MIDI numbers
    telling_sounds: str  # the same for the coloured notes alone

    @property
    def size(self) -> int:
        return len(self.svg) + len(self.sounds)


class Draft(NamedTuple):
    """An engraving that belongs to no page yet, so its SVG numbers the glyphs in its own way."""

    engraving: Engraving
    outlines: dict[str, str]  # by code and scale, in the order of those numbers


Drafted = tuple[str, Draft | None]  # which bars are shown, and their draft


class Stretch(NamedTuple):
    """The arguments of `excerpt`."""

    piece: Piece
    first: int
    last: int
    telling: np.ndarray | None = None


class Engraver:
    def __init__(self) -> None:
        verovio.enableLog(verovio.LOG_OFF)
        # verovio's default path to its fonts holds only in the thread that imported it.
        self._toolkit = verovio.toolkit(False)
        self._toolkit.setResourcePath(str(Path(verovio.__file__).with_name("data")))
        self._toolkit.setOptions(_OPTIONS)
        self._glyphs: dict[str, tuple[str, str]] = {}  # code and scale -> id and outline
        self._barlines: bool | None = None

    def glyphs(self) -> Markup:
        """The definitions that the engravings so far refer to."""
        paths = "".join(
            f'<path id="{name}" transform="scale({scale},-{scale})" d="{outline}"/>'
            for glyph, (name, outline) in self._glyphs.items()
            for scale in glyph.split()[1:]
        )
        return Markup(f'<svg class="glyphs" aria-hidden="true"><defs>{paths}</defs></svg>')

    def engrave(self, sheet: Sheet) -> Engraving | None:
        return self.adopt(self.draft(sheet))

    def adopt(self, draft: Draft | None) -> Engraving | None:
        """Take over a draft from any engraver."""
        if draft is None:
            return None
        svg = str(draft.engraving.svg)
        for number, (glyph, outline) in enumerate(draft.outlines.items()):
            name, _ = self._glyphs.setdefault(glyph, (f"g{len(self._glyphs)}", outline))
            svg = svg.replace(f'"#{number}"', f'"#{name}"')
        return draft.engraving._replace(svg=Markup(svg))

    def draft_bars(self, stretch: Stretch) -> Drafted:
        sheet, place, shown = excerpt(*stretch)
        if stretch.telling is not None and (missing := len({*stretch.telling.tolist()} - {*shown.tolist()})):
            place += f" (without {counted(missing, 'telling note')}, for lack of room)"
        return place, self.draft(sheet)

    def draft(self, sheet: Sheet) -> Draft | None:
        """None if verovio did not draw every note."""
        if sheet.barlines != self._barlines:
            self._barlines = sheet.barlines
            self._toolkit.setOptions(_BAR_SPACING if sheet.barlines else _WORD_SPACING)
        mei = to_mei(sheet)
        if not self._toolkit.loadData(mei):
            return None
        svg = self._toolkit.renderToSVG(1).replace(' stroke="currentColor"', "")
        if svg.count('class="notehead"') != mei.count("<note "):
            return None
        sounds = _sound_text(sheet.sounds()), _sound_text(sheet.sounds(telling_only=True))
        shrunk, width, outlines = _shrunk(etree.fromstring(svg.encode()), sheet)
        return Draft(Engraving(shrunk, width, *sounds), outlines)


@cache
def _own_engraver() -> Engraver:
    return Engraver()


def draft_batch(job: tuple[int, list[Stretch]]) -> list[Drafted]:
    """A numbered job of a worker process."""
    return list(map(_own_engraver().draft_bars, job[1]))


def _shrunk(root: Any, sheet: Sheet) -> tuple[Markup, float, dict[str, str]]:
    """The SVG, its width in staff spaces, and the outlines of its glyphs."""
    outlines = {glyph.get("id"): glyph[0].get("d") for glyph in root.find(f"{_SVG}defs")}
    used: dict[str, str] = {}
    page = root.find(f"{_SVG}svg")
    _, _, width, height = map(float, page.get("viewBox").split())
    for hidden in _HIDDEN(page):
        hidden.clear()
    telling = set(_TELLING(page))
    shapes = list(
        page.iter(*(_SVG + tag for tag in ("use", "path", "polygon", "polyline", "ellipse", "rect")))
    )
    plain = _merged([shape for shape in shapes if shape not in telling], outlines, used)
    marked = _merged([shape for shape in shapes if shape in telling], outlines, used)
    left, top = -10 * _LEFT_MARGIN, -10.0 * _MARGIN
    middles = [_middle(staff) for staff in _FIRST_STAVES(page)]
    if not sheet.barlines:  # centre a word on its staff, so that the staves of a row of words line up
        reach = max(middles[0] - top, top + height - middles[0])
        top, height = middles[0] - reach, 2 * reach
    names, margin = _staff_names([staff.name for staff in sheet.staves], middles, left)
    left, width = left - margin, width + margin
    content = f'{plain}<g class="telling">{marked}</g>' if marked else plain
    svg = f'<svg class="music" viewBox="{left} {top:g} {width:g} {height:g}">{content}{names}</svg>'
    return Markup(svg), round(width / _STAFF_SPACE, 1), used


def _merged(shapes: list[Any], outlines: dict[str, str], used: dict[str, str]) -> str:
    """The shapes without ids or groups, and all straight lines of one width as one path."""
    text, lines = [], defaultdict(list)
    for shape in shapes:
        tag = shape.tag.removeprefix(_SVG)
        if tag == "use" and (place := _PLACEMENT.match(shape.get("transform"))):
            source = shape.get("href")[1:]
            used[glyph := f"{source.partition('-')[0]} {place[3]}"] = outlines[source]
            text.append(f'<use href="#{list(used).index(glyph)}" x="{place[1]}" y="{place[2]}"/>')
        elif tag == "path" and (line := _LINE.fullmatch(shape.get("d"))):
            x1, y1, x2, y2 = line.groups()
            to = f"H{x2}" if y1 == y2 else f"V{y2}" if x1 == x2 else f"L{x2} {y2}"
            lines[shape.get("stroke-width")].append(f"M{x1} {y1}{to}")
        else:
            text.append(f"<{tag}{''.join(f' {name}={value!r}' for name, value in shape.items())}/>")
    paths = (f'<path d="{"".join(parts)}" stroke-width="{width}"/>' for width, parts in lines.items())
    return "".join([*paths, *text])


def _sound_text(sounds: list[tuple[float, float, float]]) -> str:
    return " ".join(
        f"{round(start, 3):g},{round(length, 3):g},{round(pitch, 3):g}" for start, length, pitch in sounds
    )


def _middle(staff: Any) -> float:
    heights = [int(line.get("d").split()[1]) for line in staff if line.get("d")]
    return sum(heights) / len(heights)


def _staff_names(names: list[str], middles: list[float], right: int) -> tuple[str, int]:
    """The names as SVG text that ends at `right`, and its width. Users' text never goes through verovio."""
    texts, widest = [], 0
    for name, middle in zip(names, middles, strict=True):
        lines = textwrap.wrap(name, _NAME_COLUMNS, max_lines=3, placeholder="…")
        for at, line in enumerate(lines):
            baseline = middle + _NAME_SIZE * (at - len(lines) / 2 + 0.85)
            texts.append(f'<text x="{right - _NAME_GAP}" y="{baseline:.0f}">{escape(line)}</text>')
            # Characters of East Asian scripts are about twice as wide.
            widest = max(widest, sum(2 if ord(character) >= 0x2E80 else 1 for character in line))
    if not texts:
        return "", 0
    style = f'font-size="{_NAME_SIZE}" text-anchor="end" stroke="none"'
    return f"<g {style}>{''.join(texts)}</g>", round(0.56 * _NAME_SIZE * widest) + _NAME_GAP
