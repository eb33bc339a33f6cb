"""One movement, read bar by bar. Accidentals and octave lines come last, as they need the order of time."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from lxml import etree

from muselets.errors import ReadError
from muselets.readers import staves
from muselets.readers.mei.layer import (
    BAR_SIGNS,
    ON_OWN_STAFF,
    TABLATURE,
    Attributes,
    Event,
    Head,
    LayerReader,
    Staff,
    decimal,
    displacement,
    flags_of,
    integer,
    name_of,
    outermost,
    plain_text,
    refusal,
    target,
    tuplet_ratio,
)
from muselets.readers.staves import CLOSE, GRACE, MOST_VOICES, TIED_ON, UNPITCHED, BarError
from muselets.readers.xml import Element
from muselets.score import Bars, Piece
from muselets.score.assemble import MOST_WARNINGS, NO_METER, full_length, numbered_bars, one_line
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, check_limit
from muselets.score.piece import UNSPELLED

_COLUMNS = ("bar", "offset", "duration", "home", "voice", "head")
_REPEAT_SIGNS = ["{*}" + sign for sign in ("beatRpt", "halfmRpt", "mRpt", "mRpt2", "multiRpt")]
_OFFSET, _VOICE = _COLUMNS.index("offset"), _COLUMNS.index("voice")
_NO_NOTES = frozenset(("dir", "dynam", "harm", "tempo", "annot", "reh", "slur", "div"))
_DEEPEST_TUPLET = 8
_MOST_REPEATED = 256  # notes that a beat's repeat sign looks back over
_TSTAMP_ROUNDING = 0.01  # quarter notes: beats are written as decimals, such as 2.33


class _TupletSpan(NamedTuple):
    ratio: float
    end: str  # the id of its last note
    first_bar: int = 0


class _Place(NamedTuple):
    bar: int
    offset: float
    staff: int | None = None


class Movement:
    """Collects `rows`, and the `lengths` of the bars. `before` is a movement whose staves this one keeps."""

    def __init__(self, warnings: list[str], before: "Movement | None") -> None:
        self.rows: list[staves.Row] = []
        self.lengths: list[float] = []  # 0 for a bar that is silent throughout
        self._warnings = warnings[:MOST_WARNINGS]
        self._fault = ""  # the first that cost notes
        self._meters: list[tuple[int, int]] = []
        self._numbers: dict[int, str] = {}
        self._bar, self._number = 0, ""  # the index of the bar being read, and its name in warnings
        self._layout: list[Staff] = []
        self._staves: dict[str, Staff] = {}  # of the score, or of the <part> being read, by number
        self._shared = Staff(-1)  # what a new staff starts from
        self._definitions: int = before._definitions if before else 0
        self._before = before
        self._held: defaultdict[tuple[int, int], list[int]] = defaultdict(list)  # rows, by staff and bar
        self._repeats: dict[tuple[int, int], int] = {}  # by staff and bar: how many bars back to copy from
        self._has_repeats = False
        self._tie_starts: set[str] = set()  # ids
        self._timed_ties: set[tuple[float, ...]] = set()  # staff, bar and offset, of those that give no id
        self._tuplet_starts: defaultdict[str, list[_TupletSpan]] = defaultdict(list)
        self._open_tuplets: dict[tuple[int, int], list[_TupletSpan]] = {}  # by staff and voice
        self._octave_lines: list[tuple[Attributes, int, list[Staff]]] = []  # with their bars
        self._places: dict[str, _Place] = {}  # of the notes with ids, at which those may start or end
        self._layers = LayerReader(self._tie_starts, self._spanned)
        self._voice = 0, 0  # the staff and the number of the layer being read
        self._reaches: list[tuple[float, float]] = []  # where each layer of the bar ends, and its last note
        self._signs: list[Event] = []  # of the bar, that stand for all of it

    def read(self, score: Element) -> None:
        """Read a `<score>`, or `<parts>`, which are laid over each other bar by bar."""
        self._gather_spans(score)
        if name_of(score.tag) == "score":
            if before := self._before:
                self._layout, self._staves, self._shared = before._layout, before._staves, before._shared
                self._count_definitions(1)
            self._layers.staves = self._staves
            self._read_section(score)
        else:
            for part in outermost(score, "part"):
                self._bar = 0
                self._staves = self._layers.staves = {}
                self._read_section(part)
        self._before = None

    def _gather_spans(self, score: Element) -> None:
        """Ties and tuplets name their notes, and may stand anywhere."""
        for span in score.iter("{*}tie", "{*}tupletSpan", "{*}neume", "{*}syllable", *_REPEAT_SIGNS):
            kind, start, end = name_of(span.tag), target(span.get("startid")), target(span.get("endid"))
            if kind == "tie":
                if start and (end or span.get("tstamp2")):
                    self._tie_starts.add(start)
            elif kind == "tupletSpan":
                listed = [target(name) for name in span.get("plist", "").split()] or [""]
                start, end, ratio = start or listed[0], end or listed[-1], tuplet_ratio(span.attrib)
                # Copies of a bar have the same ids, and each has the span.
                if start and end and ratio and len(spans := self._tuplet_starts[start]) < _DEEPEST_TUPLET:
                    spans += {_TupletSpan(ratio, end)} - {*spans}
            elif "Rpt" in kind:
                self._has_repeats = True
            else:
                raise refusal("neumes")

    def _read_section(self, section: Element) -> None:
        unbarred: list[Element] = []
        for child in section:
            kind = name_of(child.tag)
            if kind == "measure":
                self._read_measure(child)
            elif kind == "scoreDef" or kind == "staffDef":
                self._define(child)
            elif kind == "staff":
                unbarred.append(child)
            elif len(child) and kind not in _NO_NOTES:
                self._read_section(child)
        for measure in _barred(unbarred):
            self._read_measure(measure)

    def _staff(self, number: str) -> Staff:
        if number not in self._staves:
            staff = replace(
                self._shared, index=len(self._layout), defaults=dict(self._shared.defaults), inherited={}
            )
            self._staves[number] = staff
            self._layout.append(staff)
            check_limit(len(self._layout), MAX_PARTS, "staves")
        return self._staves[number]

    def _count_definitions(self, each: int) -> None:
        self._definitions += len(self._staves) * each
        check_limit(self._definitions, MAX_BARS * 10, "changes of key, meter or clef on its staves")

    def _define(self, definition: Element) -> None:
        if name_of(definition.tag) == "scoreDef":
            self._count_definitions(
                1 + len(definition.attrib) // 16 + len(definition.xpath("*|*/*[not(@n)]"))
            )
            for staff in (self._shared, *self._staves.values()):
                staff.define(definition)
        names: dict[Element, str | None] = {}
        for element in definition.iter("{*}staffDef"):
            number, group = element.get("n", "1").strip(), element.getparent()
            is_new, staff = number not in self._staves, self._staff(number)
            staff.define(element)
            staff.name = staff.name or _label(element)
            staff.is_ossia |= "ossia" in f"{element.get('type')} {staff.name}".lower()
            if is_new and name_of(group.tag) == "staffGrp":
                if group not in names:
                    names[group] = _label(group) if _is_one_instrument(group) else None
                if names[group] is not None:
                    staff.group, staff.name = group, names[group] or staff.name

    def _read_measure(self, measure: Element) -> None:
        bar = self._bar
        number = next(filter(_is_bar_number, (measure.get("label", ""), measure.get("n", ""))), "")
        self._number = number or str(bar + 1)
        self._reaches, self._signs = [], []
        reaches, signs = self._reaches, self._signs
        meter, count = NO_METER, 0
        for count, element in enumerate(self._contents(measure), 1):
            name, flags = _number_and_flags(*element.items())
            staff, first = self._staves.get(name) or self._staff(name or str(count)), len(self.rows)
            staff.is_used = True
            try:
                self._read_staff(element, staff, flags)
            except BarError as error:
                del self.rows[first:]
                fault = f"bar {self._number}, staff {staff.index + 1}: {error}"
                self._fault = self._fault or fault
                self._warnings.append(f"{fault}, so the bar is left out")
            if self._has_repeats:
                self._held[staff.index, bar] += range(first, len(self.rows))
            if meter == NO_METER:
                meter = staff.meter
        meter = meter if count else self._shared.meter
        full, length = full_length(meter), max(reaches)[0] if reaches else 0.0
        # Rests do not overfill a bar that another layer fills exactly.
        if length > full + CLOSE > CLOSE and (signs or any(abs(end - full) < CLOSE for end, _ in reaches)):
            length = max(full, *(sounded for _, sounded in reaches))
            if length > full + CLOSE and not signs and measure.get("metcon") != "false":
                self._warnings.append(f"bar {self._number}: a layer is longer than the bar")
        if number:
            self._numbers.setdefault(bar, number)
        self._bar += _bars_meant(measure, signs) if len(signs) >= count > 0 else 1
        check_limit(self._bar, MAX_BARS, "bars")
        check_limit(len(self.rows), MAX_NOTES, "notes")
        self._meters += [meter] * (self._bar - len(self.lengths))
        self.lengths += [0.0] * (self._bar - len(self.lengths))
        self.lengths[bar] = max(self.lengths[bar], length)

    def _contents(self, measure: Element) -> Iterator[Element]:
        """A bar's staves. Its definitions, octave lines and ties without ids are taken on the way."""
        for child in measure:
            kind = name_of(child.tag)
            if kind == "staff":
                yield child
            elif kind == "staffDef" or kind == "scoreDef":
                self._define(child)
            elif kind == "octave":
                under = [self._staves[n] for n in child.get("staff", "").split()[:16] if n in self._staves]
                # A line that does not say which way it goes follows the clef.
                place = child.get("place", "below" if under and under[0].clef == "F" else "above")
                self._octave_lines.append(({"dis.place": place, **child.attrib}, self._bar, under))
            elif kind == "tie":
                if child.get("startid") is None and (staff := self._staves.get(child.get("staff"))):
                    offset = _offset(child.get("tstamp"), staff.meter)
                    self._timed_ties.add((staff.index, self._bar, round(offset, 1)))
            elif kind not in _NO_NOTES and len(child):
                yield from self._contents(child)

    def _read_staff(self, element: Element, staff: Staff, flags: int) -> None:
        for position, child in enumerate(element, 1):
            kind = name_of(child.tag)
            if kind == "layer":
                number, own = _number_and_flags(*child.items())
                self._voice = voice = staff.index, integer(number, position % MOST_VOICES, 0, MOST_VOICES - 1)
                layers = self._layers
                self._place(layers.read(child, staff, flags | own, voice in self._open_tuplets), *voice)
                if layers.remarks:
                    where = f"bar {self._number}, staff {staff.index + 1}"
                    self._warnings += [f"{where}: {remark}" for remark in set(layers.remarks)]
                    if TABLATURE in layers.remarks:
                        self._fault = refusal("tablature").reason
                    layers.remarks.clear()
            elif kind == "staffDef":
                staff.define(child)
            elif kind not in _NO_NOTES:
                self._read_staff(child, staff, flags)

    def _spanned(self, events: list[Event]) -> list[float] | None:
        """The ratio that `<tupletSpan>`s give each event of the present voice, if any do."""
        if not self._tuplet_starts:
            return None
        # A span may cross one bar line.
        spans = [span for span in self._open_tuplets.pop(self._voice, ()) if span.first_bar == self._bar - 1]
        ratios = []
        for event in events:
            for start in sorted(event.ids):
                spans += [span._replace(first_bar=self._bar) for span in self._tuplet_starts.get(start, ())]
            ratios.append(math.prod(span.ratio for span in spans[:_DEEPEST_TUPLET]))
            spans = [span for span in spans[:_DEEPEST_TUPLET] if span.end not in event.ids]
        if spans:
            self._open_tuplets[self._voice] = spans
        return ratios if any(ratio != 1 for ratio in ratios) else None

    def _place(self, events: list[Event], home: int, voice: int) -> None:
        """Add the rows of a layer's events."""
        rows, bar = self.rows, self._bar
        first, now, sounded = len(rows), 0.0, 0.0
        for event in events:
            length, heads, kind, _, ids, _ = event
            if heads:
                for head in heads:
                    rows.append((bar, now, length, home, voice, head))
                sounded = now + length
            elif kind in BAR_SIGNS:
                self._signs.append(event)
                if "Rpt" in kind and (home, bar) not in self._repeats:
                    back = _bars_in(event)
                    self._repeats |= {(home, bar + ahead): back for ahead in range(back)}
                    check_limit(len(self._repeats), MAX_NOTES, "repeated bars on its staves")
            elif "Rpt" in kind:
                self._repeat_beats(first, home, voice, now, length)
                sounded = now + length
            if ids:
                printed = self._layers.heads[heads[0]].staff if heads else ON_OWN_STAFF
                place = _Place(bar, now, home if printed == ON_OWN_STAFF else printed)
                for name in ids:
                    self._places.setdefault(name, place)
            now += length
        self._reaches.append((now, sounded))

    def _repeat_beats(self, first: int, home: int, voice: int, now: float, length: float) -> None:
        """Play the layer's last `length` again, from the bar before if nothing precedes it in this one."""
        if now > CLOSE or not self._bar:
            source, start = self.rows[max(first, len(self.rows) - _MOST_REPEATED) :], now - length
        else:
            source = [self.rows[row] for row in self._held[home, self._bar - 1][-_MOST_REPEATED:]]
            start = self.lengths[self._bar - 1] - length
        for row in source:
            if -CLOSE < row[_OFFSET] - start < length - CLOSE and row[_VOICE] == voice:
                self.rows.append((self._bar, now + max(row[_OFFSET] - start, 0.0), *row[_OFFSET + 1 :]))
        check_limit(len(self.rows), MAX_NOTES, "notes")

    def piece(self, title: str, tune: str) -> Piece:
        lengths = [
            own or full_length(meter) or 4.0 for own, meter in zip(self.lengths, self._meters, strict=True)
        ]
        bars = numbered_bars(lengths, self._meters, self._numbers)
        staves.repeat_bars(self.rows, self._held, self._repeats, lengths)
        table = self._table()
        flags = table["flags"].astype(np.intp)
        if self._fault and (flags & UNPITCHED).all():
            raise ReadError(self._fault)
        if self._timed_ties and len(table):
            places = zip(table["home"], table["bar"], table["offset"].round(1), strict=True)
            table["flags"] = flags | [TIED_ON if place in self._timed_ties else 0 for place in places]
        _apply_accidentals(table, bars)
        table = staves.with_octave_lines(table, bars, self._lines(bars), by="staff")
        layout, part_of, names = self._layout, [], []
        for above, staff in zip([None, *layout], layout, strict=False):
            if not (above and (not staff.is_used if staff.group is None else staff.group is above.group)):
                names.append(staff.name)
            part_of.append(len(names) - 1)
        table = staves.without_ossias(table, [staff.index for staff in layout if staff.is_ossia])
        tablatures = [staff.index for staff in layout if staff.is_tablature]
        table = staves.with_harmonics(staves.without_doubles(table, tablatures, [0] * len(layout)))
        return staves.piece_of(table, bars, part_of, names, title=title, tune=tune, warnings=self._warnings)

    def _table(self) -> np.ndarray:
        """Each row beside its head."""
        rows, heads = staves.table_of(self.rows, _COLUMNS), staves.table_of(self._layers.heads, Head._fields)
        cells = heads.view(np.float64).reshape(-1, len(Head._fields))[rows["head"].astype(np.intp)]
        cells = np.hstack((rows.view(np.float64).reshape(-1, len(_COLUMNS)), cells))
        table = cells.ravel().view(rows.dtype.descr + heads.dtype.descr)
        table["duration"] *= table["share"]
        table["staff"] = np.where(table["staff"] == ON_OWN_STAFF, table["home"], table["staff"])
        return table

    def _lines(self, bars: Bars) -> dict[int, list[staves.OctaveLine]]:
        """The octave lines of each staff. A line takes in the note at which it ends."""
        lines = defaultdict(list)
        for given, bar, under in self._octave_lines:
            start, end = (self._places.get(target(given.get(name))) for name in ("startid", "endid"))
            start = start or _Place(bar, _offset(given.get("tstamp"), self._meters[bar]))
            if not end and (match := re.fullmatch(r"(?:([0-9]{1,6})m *\+ *)?(.+)", given.get("tstamp2", ""))):
                last = min(bar + int(match[1] or 0), len(bars) - 1)
                end = _Place(last, _offset(match[2], self._meters[last]))
            indices = [staff.index for staff in under] or ([] if start.staff is None else [start.staff])
            if not end or not indices:
                self._warnings.append(
                    f"bar {bars.number[bar]}: an octave line with no end or staff is ignored"
                )
                continue
            since = bars.onset[start.bar] + start.offset - _TSTAMP_ROUNDING
            until = bars.onset[end.bar] + end.offset + _TSTAMP_ROUNDING
            for index in indices:
                lines[index].append((since, until, displacement(given, "")))
        return lines


def _apply_accidentals(table: np.ndarray, bars: Bars) -> None:
    """Give each note its sounding pitch.

    A note that states no accidental takes that of the note tied to it, or else the last one printed on its
    line in the bar, or else the key signature's.
    """
    alters, times = table["alter"].copy(), staves.onsets(table, bars)
    flags = table["flags"].astype(np.intp)
    lines = table["staff"] * 1024 + table["pitch"]
    is_open = np.isnan(alters)
    alters[is_open] = table["key"][is_open]
    # Only the lines on which something happens need be followed.
    is_sign = ~np.isnan(table["sign"])
    rows = np.flatnonzero(np.isin(lines, lines[is_sign | (flags & TIED_ON > 0)]) & (flags & UNPITCHED == 0))
    rows = rows[np.lexsort((~is_sign[rows], flags[rows] & GRACE == 0, times[rows].round(5), lines[rows]))]
    ends = np.where(flags & TIED_ON > 0, (times + table["duration"]), -1.0)
    columns = (lines, table["bar"], times.round(3), ends.round(3), table["sign"], is_open, alters)
    found, printed, printed_at = [], 0.0, None
    tied: dict[tuple[float, float], float] = {}
    for line, bar, time, end, sign, has_none, alter in zip(*(c[rows].tolist() for c in columns), strict=True):
        if not math.isnan(sign):
            printed, printed_at = alter, (line, bar)
        elif has_none:
            alter = tied.get((line, time), printed if printed_at == (line, bar) else alter)
        if end > time:
            tied[line, end] = alter
        found.append(alter)
    alters[rows] = found
    table["pitch"] += alters + table["semitones"]
    table["step"] = np.where(table["step"] < 0, UNSPELLED, (table["step"] + table["letters"]) % 7)


def _bars_meant(measure: Element, signs: list[Event]) -> int:
    """How many bars a measure of signs stands for. The bars of a longer repeat may be there, but empty."""
    sign = max(signs, key=_bars_in)
    if sign.kind in ("mRpt2", "multiRpt"):
        after = next(measure.itersiblings(measure.tag), None)
        before = next(measure.itersiblings(measure.tag, preceding=True), None)
        is_first = after is not None and after.find(".//{*}note") is None
        if is_first or (before is not None and before.find(".//{*}" + sign.kind) is not None):
            return 1
    return _bars_in(sign)


def _bars_in(sign: Event) -> int:
    if sign.kind.startswith("multi"):
        bars = integer(sign.given.get("num"), 1, 1, 10**15)
        check_limit(bars, MAX_BARS, "bars")
        return bars
    return 2 if sign.kind == "mRpt2" else 1


def _barred(unbarred: list[Element]) -> list[Element]:
    """Measures for staves that have none, cut at their `<barLine>`s."""
    measures: list[Element] = []
    starts: defaultdict[str, int] = defaultdict(int)  # a staff may go on in a later element
    for staff in unbarred:
        number, last = staff.get("n", "1"), 0
        for voice, layer in enumerate(outermost(staff, "layer"), 1):
            bar, target = starts[number], None
            for child in list(layer):
                if name_of(child.tag) == "barLine":
                    bar, target = bar + (target is not None), None
                    continue
                if target is None:
                    check_limit(bar, MAX_BARS, "bars")
                    if bar == len(measures):
                        measures.append(etree.Element("measure"))
                    inner = etree.SubElement(measures[bar], "staff", n=number)
                    target = etree.SubElement(inner, "layer", n=layer.get("n", str(voice)))
                target.append(child)
                last = max(last, bar + 1)
        starts[number] = max(starts[number], last)
    return measures


def _is_one_instrument(group: Element) -> bool:
    """A braced or named group whose staves have no different names, such as a piano's."""
    members = list(group.iterchildren("{*}staffDef"))
    symbols = {group.get("symbol"), *(symbol.get("symbol") for symbol in group.iterchildren("{*}grpSym"))}
    names = set(filter(None, map(_label, members)))
    if group.find("{*}staffGrp") is not None or len(members) > 4:
        return False
    if "brace" in symbols:
        return len(names) <= 1
    return not names and "bracket" not in symbols and bool(_label(group))


def _label(definition: Element) -> str:
    label = plain_text(definition.find("{*}label")) or one_line(definition.get("label", ""))
    return "" if label == "MusicXML Part" else label


@lru_cache(maxsize=256)
def _number_and_flags(*attributes: tuple[str, str]) -> tuple[str, int]:
    """Of a staff or a layer."""
    given = dict(attributes)
    return given.get("n", "").strip(), flags_of(given)


def _is_bar_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,6}[a-z]{0,2}", text) is not None


def _offset(tstamp: str | None, meter: tuple[int, int]) -> float:
    """Quarter notes into the bar, of a beat that counts from 1."""
    return max(decimal(tstamp, 1) - 1, 0) * 4 / (meter[1] or 4)
