"""MuseScore's own files, `.mscx` and zipped `.mscz`, of versions 2 to 4.

A file lists each staff with all its bars. Version 2 runs a bar's voices together and jumps between them by
`<tick>`; later versions wrap each in `<voice>` and skip by `<location>`. Pitches are stored at concert pitch,
but without their octave lines.
"""

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

import numpy as np

from muselets.errors import ReadError
from muselets.readers import staves
from muselets.readers.archive import open_zip, unpack
from muselets.readers.staves import AFTER, CLOSE, CUE, GRACE, KOMA, TIED_BACK, TIED_ON, UNPITCHED, BarError
from muselets.readers.xml import Element, parse_xml, text_of
from muselets.score import Bars, Piece
from muselets.score.assemble import consecutive_bars, joined_title, one_line
from muselets.score.limits import MAX_BARS, MAX_PARTS, check_limit
from muselets.score.piece import UNSPELLED

_GRACES = {
    **dict.fromkeys(("acciaccatura", "appoggiatura", "grace4", "grace16", "grace32"), GRACE),
    **dict.fromkeys(("grace8after", "grace16after", "grace32after"), GRACE | AFTER),
}
_HEADS = dict.fromkeys(("diamond", "2", "diamond-old"), staves.DIAMOND) | {"slash": UNPITCHED, "5": UNPITCHED}
_NOTE_MARKS = ("small", "1", CUE), ("visible", "0", staves.HIDDEN), ("dead", "1", UNPITCHED)
_OCTAVE_LINES = {"8va": 12, "8vb": -12, "15ma": 24, "15mb": -24, "22ma": 36, "22mb": -36}
_OCTAVE_LINES |= {str(index): semitones for index, semitones in enumerate(_OCTAVE_LINES.values())}
_PITCHES = {str(pitch): pitch for pitch in range(128)}
_TPCS = {str(tpc): tpc for tpc in range(-8, 41)}  # tonal pitch classes: the line of fifths, with C at 14
_NO_TPC = -99
_COUNTS_ANEW = "LayoutBreak[subtype='section'][not(startWithMeasureOne=0)]"
# Older versions round tuplets to 480ths of a quarter note, and then jump by what they lost.
_ROUNDING = 7 / 480

# MuseScore stores a note with one of these accidentals as a natural. The first names are SMuFL's.
_MICROTONES = {
    **{"accidentalBakiyeFlat": -4 * KOMA, "accidentalBuyukMucennebFlat": -8 * KOMA},
    **{"accidentalKucukMucennebSharp": 5 * KOMA, "accidentalBuyukMucennebSharp": 8 * KOMA},
    **{"accidentalKoron": -0.5, "accidentalSori": 0.5, "koron": -0.5, "sori": 0.5},
    **{"flat-slash": -4 * KOMA, "flat-slash2": -8 * KOMA, "mirrored-flat": -0.5, "mirrored-flat2": -1.5},
    **{"sharp-slash": 0.5, "sharp-slash2": 8 * KOMA, "sharp-slash3": 5 * KOMA, "sharp-slash4": 1.5},
    **{"flat arrow up": -0.5, "natural arrow up": 0.5, "sharp arrow up": 1.5, "flat-flat-slash": -1.5},
    **{"flat arrow down": -1.5, "natural arrow down": -0.5, "sharp arrow down": 0.5},
}
_QUARTER_TONES = re.compile(r"accidental(Three|Five)?QuarterTones?(Flat|Sharp)")
_PLAIN_ACCIDENTAL = re.compile(r"(?i)(accidental)?((double|triple)? ?(sharp|flat|natural))*|none")
_LEAST_TUNING = 0.35  # semitones: less than this is a temperament, and not another note


def parse(data: bytes) -> list[Piece]:
    warnings: list[str] = []
    score = _load_score(data, warnings)
    names, layout = _parts(score)
    # Linked parts are Scores inside this one, and are never visited.
    contents = [_measures(staff) for staff in score.iterchildren("Staff")]
    if not any(contents):
        raise ReadError("the score has no bars")
    if len(contents) != len(layout):
        raise ReadError(f"it describes {len(layout)} staves, and has music for {len(contents)}")
    bars = _bars(contents, warnings)
    reader = _Reader(bars, _number(score.findtext("Division"), 480) or 480, len(layout), warnings)
    for staff, measures in zip(layout, contents, strict=True):
        reader.read_staff(staff, measures)
    if reader.fault and not reader.rows:
        raise ReadError(reader.fault)
    table = _sounding(staves.table_of(reader.rows), layout, bars)
    part_of = [staff.part for staff in layout]
    return [staves.piece_of(table, bars, part_of, names, title=_title(score), warnings=warnings)]


def _load_score(data: bytes, warnings: list[str]) -> Element:
    is_zipped = data.startswith(b"PK")
    root = parse_xml(_unzip(data) if is_zipped else data, warnings)
    if root.tag != "museScore":
        raise ReadError(f"it is XML but not a MuseScore file: its root is <{root.tag[-60:]}>")
    version, score = _number(root.get("version"), 3), root.find("Score")
    if version < 2:
        raise ReadError("it is from MuseScore 1: open it in a later MuseScore, and save it again")
    if score is None:
        raise ReadError("it is a MuseScore file with no score in it")
    if version >= 5 or score.find("SpannerMap") is not None:
        raise ReadError("it is from a MuseScore later than 4: there, choose File > Export > MusicXML")
    # A score saved as a folder has a file like this for each part, which would count its music again.
    is_part = score.xpath("(name | initialPartId | metaTag[@name='partName']) and Part/Staff/linkedTo")
    if is_part and version >= 4 and not is_zipped:
        raise ReadError("it is a linked part of a MuseScore score: read the score itself")
    return score


def _unzip(data: bytes) -> bytes:
    """The score nearest the top of the archive. MuseScore 4 keeps the linked parts in folders below it."""
    with open_zip(data) as archive:
        paths = {name: name.lower().replace("\\", "/").split("/") for name in archive.namelist()}
        names = [name for name, path in paths.items() if path[-1].endswith(".mscx") and path[-1][:2] != "._"]
        if not names:
            raise ReadError("its zip archive holds no MuseScore score")
        return unpack(archive, min(names, key=lambda name: len(paths[name])))


def _title(score: Element) -> str:
    tags = {tag.get("name"): text_of(tag) for tag in score.iterchildren("metaTag")}
    if title := joined_title(tags.get(name, "") for name in ("workTitle", "movementTitle")):
        return title
    for text in score.iterfind("Staff/VBox/Text"):
        if text_of(text.find("style")).lower() == "title":
            return joined_title([_plain_text(text.find("text"))])
    return ""


def _plain_text(text: Element | None) -> str:
    """Without its formatting, and with the names of symbols left out, but for accidentals."""
    if text is None:
        return ""
    for symbol in text.iter("sym", "br"):
        symbol.text = {"accidentalFlat": "♭", "accidentalSharp": "♯"}.get(symbol.text, " ")
    return one_line("".join(text.itertext()))


@dataclass(slots=True)
class _Staff:
    index: int
    part: int
    flags: int  # of all its notes
    is_drums: bool
    is_tablature: bool
    is_linked: bool
    is_ossia: bool
    is_small: bool
    is_muted: bool
    octave_lines: list[staves.OctaveLine] = field(default_factory=list)
    played: int = 0  # notes that are not muted


def _parts(score: Element) -> tuple[list[str], list[_Staff]]:
    """The names of the parts, and all their staves from the top."""
    names: list[str] = []
    layout: list[_Staff] = []
    for part in score.iterchildren("Part"):
        paths = ("Instrument/longName", "Instrument/InstrumentLabel/longName", "trackName", "*/trackName")
        name = next(filter(None, (_plain_text(part.find(path)) for path in paths)), "")
        flags = staves.HIDDEN if part.findtext("show") == "0" else 0
        has_drums, is_named_ossia = part.findtext("Instrument/useDrumset") == "1", "ossia" in name.lower()
        for staff in part.iterchildren("Staff"):
            kind = staff.find("StaffType")
            group = "" if kind is None else kind.get("group")
            is_small = "1" in (staff.findtext("small"), staff.findtext("StaffType/small"))
            # MuseScore has no ossia as such. Its handbook makes one from a small staff that is cut away.
            is_cut_away = staff.findtext("cutaway") == "1"
            layout.append(
                _Staff(
                    index=len(layout),
                    part=len(names),
                    flags=flags,
                    is_drums=has_drums or group == "percussion",
                    is_tablature=group == "tablature",
                    is_linked=staff.find("linkedTo") is not None,
                    is_ossia=is_named_ossia or (is_small and is_cut_away),
                    is_small=is_small,
                    is_muted=staff.findtext("playbackVoice1") == "0",
                )
            )
            check_limit(len(layout), MAX_PARTS, "staves")
        names.append(name)
        check_limit(len(names), MAX_PARTS, "parts")
    return names, layout


def _measures(staff: Element) -> list[Element]:
    """A staff's bars, without the extra ones that only draw a run of rests as one."""
    drawn = {count.getparent() for count in staff.iter("multiMeasureRest")}
    return [measure for measure in staff.iterchildren("Measure") if measure not in drawn]


def _bars(contents: list[list[Element]], warnings: list[str]) -> Bars:
    """The top staff sets the bars of all. A bar lasts its meter, unless it states a length of its own."""
    measures = max(contents, key=len)
    check_limit(len(measures), MAX_BARS, "bars")
    lengths, meters, numbers = [], [], []
    meter, count = (4, 4), 0
    for measure in measures:
        signs = {sign.tag: sign for sign in measure.iterchildren("irregular", "noOffset", "LayoutBreak")}
        count += int(_number(signs["noOffset"].text, 0)) if "noOffset" in signs else 0
        count += "irregular" not in signs or signs["irregular"].text == "0"
        numbers.append(str(count))
        if "LayoutBreak" in signs and measure.xpath(_COUNTS_ANEW):
            count = 0
        length = 0.0
        try:
            sign = next(measure.iter("TimeSig"), None)
            # A time signature after a bar's notes only announces the next.
            if sign is not None and next(sign.itersiblings("Chord", "Rest", preceding=True), None) is None:
                meter = _meter(sign)
            length = _quarters(measure.get("len", "0/1"))
        except BarError as error:
            warnings.append(f"bar {numbers[-1]}: {error}")
        lengths.append(length if length > 0 else 4 * meter[0] / meter[1])
        meters.append(meter)
    numerators, denominators = zip(*meters, strict=True)
    return consecutive_bars(lengths, numerators, denominators, numbers)


def _meter(sign: Element) -> tuple[int, int]:
    """The score's meter, even where this staff has another that is stretched to fit."""
    count, unit = _whole(sign.findtext("sigN"), "sigN"), _whole(sign.findtext("sigD"), "sigD")
    over, under = (_whole(sign.findtext(name, "1"), name) for name in ("stretchN", "stretchD"))
    if over == under:
        return count, unit
    common = math.gcd(count * under, unit * over, over)
    return count * under // common, unit * over // common


class _Reader:
    """Collects `rows`, one staff after another."""

    def __init__(self, bars: Bars, division: float, n_staves: int, warnings: list[str]) -> None:
        self.rows: list[staves.Row] = []
        self.fault = ""  # the first that cost a bar
        self._warnings, self._numbers = warnings, bars.number
        self._division, self._n_staves = division, n_staves
        self._lengths: list[float] = bars.duration.tolist()
        self._starts: list[float] = [0.0, *accumulate(self._lengths)]
        self._tuplets: dict[str, float] = {}  # version 2 refers to tuplets and lines by id
        self._open_lines: dict[str, tuple[_Staff, float, int]] = {}
        self._line_ends: dict[str, float] = {}

    def read_staff(self, staff: _Staff, measures: list[Element]) -> None:
        rows = self.rows
        self._staff, self._stretch = staff, 1.0
        self._flags = staff.flags | (UNPITCHED if staff.is_drums else 0)
        self._repeats: dict[tuple[int, int], int] = {}  # by staff and bar: how many bars back
        self._tied_microtones: dict[int, float] = {}
        spans: list[range] = []
        for bar, measure in enumerate(measures):
            first = len(rows)
            self._microtones: dict[int, tuple[float, float]] = {}  # by natural pitch: since when, and how far
            try:
                self._read_voice(measure, bar, 0)
            except BarError as error:
                del rows[first:]
                fault = f"bar {self._numbers[bar]}, staff {staff.index + 1}: {error}"
                self.fault = self.fault or fault
                self._warnings.append(f"{fault}, so the bar is left out")
            spans.append(range(first, len(rows)))
        if self._repeats:
            held = {(staff.index, bar): list(span) for bar, span in enumerate(spans)}
            staves.repeat_bars(rows, held, self._repeats, self._lengths)

    def _read_voice(self, events: Element, bar: int, voice: int) -> None:
        """Read a `<voice>`, or a `<Measure>` and the voices in it."""
        now, drift, voices = 0.0, 0.0, 0
        ratios = [1.0]  # of the open tuplets
        afters: list[Element] = []
        for event in events:
            tag = event.tag
            if tag == "Chord" or tag == "Rest":
                length = self._read_chord(event, bar, now, voice, ratios[-1])
                if length is None:
                    afters.append(event)
                elif length:
                    now += length
                    while afters:
                        self._read_chord(afters.pop(0), bar, now, voice, None)
            elif tag == "voice":
                if events.tag == "Measure" and voices < 4:
                    self._read_voice(event, bar, voices)
                voices += 1
            elif tag == "Spanner":
                if event.get("type") == "Ottava":
                    self._add_octave_line(event, bar, now)
            elif tag == "location":
                drift += _quarters(event.findtext("fractions", "0/1"))
                if abs(drift) > _ROUNDING:
                    now, drift = now + drift, 0.0
            elif tag == "Tuplet":
                normal = _whole(event.findtext("normalNotes"), "normalNotes")
                ratio = normal / _whole(event.findtext("actualNotes"), "actualNotes")
                if event.get("id") is None:
                    ratios.append(ratios[-1] * ratio)
                else:
                    self._tuplets[event.get("id")] = ratio * self._tuplets.get(event.findtext("Tuplet"), 1.0)
            elif tag == "endTuplet":
                ratios = ratios[:-1] or [1.0]
            elif tag == "tick":
                now = self._at_tick(event.text, bar, now)
            elif tag == "move":  # only in files from before the release of 3.0
                now = _quarters(event.text)
            elif tag in _SIGNS:
                _SIGNS[tag](self, event, bar, now)

    def _read_chord(
        self, chord: Element, bar: int, now: float, voice: int, ratio: float | None
    ) -> float | None:
        """Add the notes of a chord, and give its length or a rest's.

        Grace notes that belong after the next chord give None, and are added when there is no `ratio`.
        """
        home = staff = self._staff.index
        flags, notes, value, dots, length = self._flags, [], "", None, None
        for child in chord:
            tag = child.tag
            if tag == "Note":
                notes.append(child)
            elif tag == "durationType":
                value = child.text
            elif tag not in _CHORD_TAGS:
                continue
            elif tag == "dots":
                dots = child.text
            elif tag == "duration":  # of a whole-bar rest, or of half a two-note tremolo
                length = _quarters(child.text or f"{child.get('z')}/{child.get('n')}")
            elif tag == "track":
                voice = int(_number(child.text, 0)) % 4
            elif tag == "Tuplet":
                ratio = ratio and self._tuplets.get(child.text, 1.0)
            elif tag == "staffMove" or tag == "move":
                staff = min(max(home + int(_number(child.text, 0)), 0), self._n_staves - 1)
            elif tag == "small":
                flags |= CUE if child.text == "1" else 0
            else:
                flags |= _GRACES[tag]
        if flags & GRACE:
            if flags & AFTER and ratio is not None:
                return None
            length = 0.0
        else:
            if length is None or length <= 0:
                length = _written_length(value or "measure", dots) or self._lengths[bar] * self._stretch
            length *= (ratio or 1.0) / self._stretch
        if not notes:
            return length
        end = self._lengths[bar]
        if not -CLOSE < now < (end + CLOSE if flags & GRACE else end - CLOSE):
            where = f"bar {self._numbers[bar]}, staff {home + 1}"
            self._warnings.append(f"{where}: notes that start outside the bar are left out")
            return length
        if now < 0:
            now = 0.0
        for note in notes:
            key, tpc, marks, details = "", _NO_TPC, flags, False
            for child in note:
                tag = child.tag
                if tag == "pitch":
                    key = child.text
                elif tag == "tpc":
                    tpc = _TPCS.get(child.text, _NO_TPC)
                elif tag == "Spanner":
                    if child.get("type") == "Tie":
                        marks |= TIED_BACK if child.find("prev") is not None else TIED_ON
                elif tag == "Accidental":
                    details = details or _microtone(child.findtext("subtype")) != 0
                elif tag in _NOTE_TAGS:
                    details = True
            pitch: float | None = _PITCHES.get(key)
            if pitch is None:
                raise BarError(f"<pitch> cannot be {(key or '').strip()[:20]!r}")
            # A spelling that does not fit the pitch is dropped, as MuseScore does.
            step = (tpc - 14) * 4 % 7 if tpc != _NO_TPC and ((tpc - 14) * 7 - pitch) % 12 == 0 else UNSPELLED
            if details or self._microtones or self._tied_microtones:
                pitch, marks = self._detailed(note, int(pitch), now, marks)
            else:
                self._staff.played += 1
            if marks & UNPITCHED:
                step = UNSPELLED
            self.rows.append((bar, now, length, pitch, step, staff, home, voice, marks))
        return length

    def _detailed(self, note: Element, pitch: int, now: float, marks: int) -> tuple[float, int]:
        """The pitch and flags of a note that has more to it than most."""
        texts = {child.tag: child.text for child in note}
        self._staff.played += texts.get("play") != "0"
        marks |= _HEADS.get(texts.get("head") or "", 0)
        marks |= sum(flag for name, value, flag in _NOTE_MARKS if texts.get(name) == value)
        marks |= TIED_ON * ("Tie" in texts) | TIED_BACK * ("endSpanner" in texts)  # version 2
        if marks & UNPITCHED:
            return pitch, marks
        if "Accidental" in texts:
            name = note.findtext("Accidental/subtype")
            if (size := _microtone(name)) is None and not {"tuning", "centOffset"} & texts.keys():
                self._warnings.append(f"the accidental {name[:40]!r} is read as a natural")
            self._microtones[pitch] = now, size or 0.0
        since, alter = self._microtones.get(pitch, (0.0, 0.0))
        if since > now + CLOSE:
            alter = 0.0
        if marks & TIED_BACK:
            alter = self._tied_microtones.pop(pitch, alter)
        if alter and marks & TIED_ON:
            self._tied_microtones[pitch] = alter
        # A note that was tuned by hand says what its accidental means in this music.
        tuning = (_number(texts.get("tuning"), 0) or _number(texts.get("centOffset"), 0)) / 100
        if 0 < abs(tuning) <= 12 and (alter or abs(tuning) >= _LEAST_TUNING):
            alter = tuning
        return pitch + alter, marks

    def _at_tick(self, text: str | None, bar: int, now: float) -> float:
        time = _number(text, math.nan) / self._division - self._starts[bar]
        if math.isnan(time):
            raise BarError(f"<tick> cannot be {(text or '').strip()[:20]!r}")
        return now if time and abs(time - now) <= _ROUNDING else time

    def _add_octave_line(self, spanner: Element, bar: int, now: float) -> None:
        line, end = spanner.find("Ottava"), spanner.find("next/location")
        if line is not None and end is not None:
            last = min(max(bar + int(_number(end.findtext("measures"), 0)), 0), len(self._lengths))
            until = self._starts[last] + now + _quarters(end.findtext("fractions", "0/1"))
            self._staff.octave_lines.append((self._starts[bar] + now, until, _semitones(line)))

    def _open_octave_line(self, line: Element, bar: int, now: float) -> None:
        self._open_lines[line.get("id", "")] = self._staff, self._starts[bar] + now, _semitones(line)
        self._close_line(line.get("id", ""))

    def _end_line(self, end: Element, bar: int, now: float) -> None:
        self._line_ends[end.get("id", "")] = self._starts[bar] + now
        self._close_line(end.get("id", ""))

    def _close_line(self, name: str) -> None:
        if name in self._open_lines and name in self._line_ends:  # the end may come first, in another voice
            staff, start, semitones = self._open_lines.pop(name)
            staff.octave_lines.append((start, self._line_ends.pop(name), semitones))

    def _set_stretch(self, sign: Element, bar: int, now: float) -> None:
        if now < CLOSE:
            over, under = (_whole(sign.findtext(name, "1"), name) for name in ("stretchN", "stretchD"))
            self._stretch = over / under

    def _add_repeat(self, sign: Element, bar: int, now: float) -> None:
        """A sign for several bars stands in one of them, and each of them gives its place in the group."""
        size = min(_whole(sign.findtext("subtype", "1"), "subtype"), 16) if sign.tag == "MeasureRepeat" else 1
        if (self._staff.index, bar) not in self._repeats:
            place = sign.getparent().getparent().findtext("measureRepeatCount") if size > 1 else None
            first = bar - min(_whole(place or "1", "measureRepeatCount"), size) + 1
            self._repeats |= {(self._staff.index, first + ahead): size for ahead in range(size)}

    def _change_instrument(self, change: Element, bar: int, now: float) -> None:
        if change.find("Instrument") is not None:
            is_drums = change.findtext("Instrument/useDrumset") == "1"
            self._flags = self._staff.flags | (UNPITCHED if is_drums else 0)


_SIGNS = {
    "TimeSig": _Reader._set_stretch,
    "RepeatMeasure": _Reader._add_repeat,
    "MeasureRepeat": _Reader._add_repeat,
    "InstrumentChange": _Reader._change_instrument,
    "Ottava": _Reader._open_octave_line,
    "endSpanner": _Reader._end_line,
}
_CHORD_TAGS = frozenset(("dots", "duration", "track", "Tuplet", "staffMove", "move", "small", *_GRACES))
_NOTE_TAGS = frozenset(
    ("head", "small", "visible", "dead", "play", "tuning", "centOffset", "Tie", "endSpanner")
)


def _sounding(table: np.ndarray, layout: list[_Staff], bars: Bars) -> np.ndarray:
    """The notes that are heard, once each, at the pitch that is heard."""
    ossias = [s.index for s in layout if s.is_ossia or (s.is_small and (s.is_muted or not s.played))]
    table = staves.without_ossias(table, ossias)
    suspects = sorted((s for s in layout if s.is_linked or s.is_tablature), key=lambda s: s.is_tablature)
    table = staves.without_doubles(table, [s.index for s in suspects], [s.part for s in layout])
    lines = {staff.index: staff.octave_lines for staff in layout if staff.octave_lines}
    return staves.with_harmonics(staves.with_octave_lines(table, bars, lines, by="home"))


def _semitones(line: Element) -> int:
    return _OCTAVE_LINES.get(text_of(line.find("subtype")), 12)


@lru_cache(maxsize=256)
def _microtone(accidental: str | None) -> float | None:
    """The semitones that an accidental adds to the stored pitch, or None for one of unknown size."""
    if match := _QUARTER_TONES.match(accidental or ""):
        return {None: 0.5, "Three": 1.5, "Five": 2.5}[match[1]] * (1 if match[2] == "Sharp" else -1)
    is_plain = len(accidental or "") < 40 and _PLAIN_ACCIDENTAL.fullmatch(accidental or "")
    return 0.0 if is_plain else _MICROTONES.get(accidental or "")


@lru_cache(maxsize=256)
def _written_length(value: str, dots: str | None) -> float:
    """In quarter notes, or 0 for a whole bar."""
    if value == "measure":
        return 0.0
    if value not in staves.QUARTERS:
        raise BarError(f"<durationType> cannot be {value.strip()[:20]!r}")
    return staves.QUARTERS[value] * (2 - 0.5 ** _whole(dots or "0", "dots", lowest=0))


@lru_cache(maxsize=1024)
def _quarters(fraction: str | None) -> float:
    """A fraction of a whole note, such as -3/8."""
    match = re.fullmatch(r"\s*(-?[0-9]{1,9})/(0|[1-9][0-9]{0,8})\s*", fraction or "")
    if not match or (match[2] == "0" and match[1] != "0"):
        raise BarError(f"{(fraction or '').strip()[:20]!r} is not a length of time")
    return 4 * int(match[1]) / max(int(match[2]), 1)


def _whole(text: str | None, name: str, lowest: int = 1) -> int:
    value = _number(text, -1)
    if not lowest <= value <= 10_000:
        raise BarError(f"<{name}> cannot be {(text or '').strip()[:20]!r}")
    return int(value)


def _number(text: str | None, default: float) -> float:
    try:
        value = float(text or "")
    except ValueError:
        return default
    return value if abs(value) < 1e12 else default
