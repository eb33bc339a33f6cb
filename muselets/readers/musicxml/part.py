"""One <part>, read in a single pass into notes that are timed from the start of their bar."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from muselets.errors import ReadError
from muselets.readers import staves
from muselets.readers.staves import CUE, GRACE, HIDDEN, KOMA, TIED_BACK, TIED_ON, UNPITCHED
from muselets.readers.xml import Element
from muselets.score.assemble import NO_METER, full_length, steps_in, summed_meter
from muselets.score.limits import MAX_BARS, MAX_NOTES, check_limit
from muselets.score.piece import NATURALS

LONGEST_LABEL = 32  # of a bar

Fields = dict[str, str]

COLUMNS = ("onset", "duration", "pitch", "step", "bar", "staff", "voice", "flags")
ONSET, DURATION, PITCH, STEP, BAR, STAFF, VOICE, FLAGS = range(len(COLUMNS))
# What the note's staff is. An ossia or cue staff is not played, and an alternate one shows another again.
TABLATURE, NOT_PLAYED, ALTERNATE, _DRUM_CLEF = (1 << bit for bit in range(6, 10))
_REST, _CHORD, _HARMONIC, _SOUNDING, _DIAMOND, _SLASH = (1 << bit for bit in range(10, 16))

# Directions and chord symbols are visited only so that their <staff> and <voice> do not pass for a note's.
_EVENTS = frozenset(
    ("measure", "note", "backup", "forward", "attributes", "direction", "harmony", "figured-bass")
)
_TEXTS = frozenset(("step", "alter", "octave", "duration", "voice", "staff", "actual-notes", "accidental"))
_MARKS = {
    **{"grace": GRACE, "unpitched": UNPITCHED, "cue": CUE, "rest": _REST, "chord": _CHORD},
    **{"harmonic": _HARMONIC, "touching-pitch": _DIAMOND, "sounding-pitch": _SOUNDING},
}
_NOTEHEADS = {"diamond": _DIAMOND, "slash": _SLASH}
_CLEFS = {"percussion": _DRUM_CLEF, "TAB": TABLATURE}
_STAFF_TYPES = {"ossia": NOT_PLAYED, "cue": NOT_PLAYED, "alternate": ALTERNATE}
_TIES = {"start": TIED_ON, "stop": TIED_BACK, "continue": TIED_ON | TIED_BACK}
_SEMITONES = dict(zip("CDEFGAB", NATURALS, strict=True))
_CLOSE = 1e-9

_TYPE_QUARTERS = {"maxima": 32.0, **staves.QUARTERS}
ACCIDENTALS = {
    **{"natural": 0, "sharp": 1, "flat": -1, "natural-sharp": 1, "natural-flat": -1},
    **{"double-sharp": 2, "sharp-sharp": 2, "flat-flat": -2, "triple-sharp": 3, "triple-flat": -3},
    **{"quarter-sharp": 0.5, "quarter-flat": -0.5, "three-quarters-sharp": 1.5, "three-quarters-flat": -1.5},
    **{"sori": 0.5, "koron": -0.5, "arrow-up": 0.5, "arrow-down": -0.5},
    **{"slash-quarter-sharp": 5 * KOMA, "slash-sharp": 8 * KOMA},
    **{"slash-flat": -4 * KOMA, "double-slash-flat": -8 * KOMA},
    **{f"sharp-{commas}": commas * KOMA for commas in (1, 2, 3, 5)},
    **{f"flat-{commas}": -commas * KOMA for commas in (1, 2, 3, 4)},
}
ACCIDENTALS |= {
    f"{name}-{arrow}": ACCIDENTALS[name] + quarter_tone
    for name in ("natural", "sharp", "flat", "double-sharp", "flat-flat")
    for arrow, quarter_tone in (("up", 0.5), ("down", -0.5))
}
# Each clef's note, in letters from C0, and its usual line.
_CLEF_NOTES = {"G": (32, 2), "F": (24, 4), "C": (28, 3)}


@dataclass(slots=True)
class Measure:
    element: Element
    number: str
    meter: tuple[int, int]
    filled: float = 0.0  # where its last note or rest ends
    sounded: float = 0.0  # where its last note ends
    skipped: float = 0.0  # how far <forward> went
    bar_rest: float = 0.0  # the length of a rest that stands for the whole bar
    is_faulty: bool = False  # it was read only as far as a fault


class Instrument(NamedTuple):
    """What the part list says of a part."""

    name: str = ""
    drums: Mapping[str, float] = {}  # MIDI keys by instrument id
    on_drum_channel: bool = False
    is_drum_kit: bool = False


@dataclass(slots=True)
class _Staff:
    clef: tuple[str, int, int] = ("G", 2, 0)  # sign, line and octaves
    has_pitched_clef: bool = False  # now or at any time before
    kind: int = 0
    in_slashes: bool = False
    repeats: int = 0  # how many bars back a repeat sign points


class Part:
    """`cells` holds one number for each of COLUMNS, note after note."""

    def __init__(self, element: Element, instrument: Instrument, divisions: float, by_sibelius: bool) -> None:
        self.cells: list[float] = []
        self.measures: list[Measure] = []
        self.voices: dict[str, int] = {}  # numbered in order of appearance
        self.warnings: list[str] = []
        self.divisions = divisions
        self.fault = ""  # the first that cost a bar
        self._instrument = instrument
        self._by_sibelius = by_sibelius
        self._staves: defaultdict[int, _Staff] = defaultdict(_Staff)
        self._staff_flags: dict[int, int] = {}  # of the staves that have any
        self._repeats: list[tuple[int, int, int]] = []  # bar, staff and bars back, for each repeat sign
        self._meter = NO_METER
        self._transpositions: dict[int | None, tuple[float, int]] = {}  # by staff; None is for all
        self._tuplet = 1  # the last tuplet that the divisions could not express
        self._drift = 0.0  # how far such rounding has put the file's own clock behind ours in this bar
        try:
            self._read(element)
        except ReadError as error:
            where = f"bar {self.measures[-1].number}: " if 0 < len(self.measures) <= MAX_BARS else ""
            raise ReadError(where + error.reason) from None

    def _read(self, part: Element) -> None:
        cells, voices = self.cells, self.voices
        transpositions, staff_flags = self._transpositions, self._staff_flags
        measure = Measure(part, "", NO_METER)
        now = onset = full = head_length = 0.0
        head = part  # the first note of the last chord
        bar, layer, voice = -1, "1", "1"  # notes that name no voice get a new one after each backup
        tied_alters: dict[float, float] = {}  # of tied notes that had only a printed accidental
        has_styles = False
        for tag, element, fields, flags in _events(part):
            if tag == "note" or tag == "backup" or tag == "forward":
                if measure.is_faulty:
                    continue
            elif tag == "measure":
                if has_styles:
                    self._end(bar)
                measure = self._begin(element)
                bar, layer, now, onset, full = bar + 1, "1", 0.0, 0.0, full_length(self._meter)
                continue
            else:
                if tag == "attributes":
                    self._set_attributes(element)
                    has_styles = has_styles or element.find("measure-style") is not None
                    if not measure.filled and not measure.bar_rest:
                        measure.meter, full = self._meter, full_length(self._meter)
                continue
            try:
                if tag == "backup":
                    now = self._move(now, -_duration(fields.get("duration") or "0", signed=True))
                    layer = str(int(layer) + 1)
                    continue
                if tag == "forward":
                    now = self._move(now, _duration(fields.get("duration") or "0", signed=True))
                    measure.skipped = max(measure.skipped, now)
                    continue
                if flags & GRACE:
                    length = 0.0
                elif "actual-notes" in fields or "duration" not in fields:
                    length, now = self._uneven_length(element, fields, flags, now)
                else:
                    length = _duration(fields["duration"]) / self.divisions
                if flags & _CHORD:
                    voice = fields.get("voice") or voice
                    if 0 < length < head_length and _lost_its_dots(element, length, head):
                        length = head_length
                else:
                    voice = fields.get("voice") or layer
                    head, head_length, onset = element, length, now
                    now += length
                    # Dolet for Sibelius writes the whole-bar rests of two voices one after the other.
                    if flags & _REST and 0 < full <= length and onset in (0, measure.bar_rest):
                        measure.bar_rest = length
                    elif now > measure.filled:
                        measure.filled = now
                if flags & _REST or bar < 0:
                    continue
                if now > measure.sounded:
                    measure.sounded = now
                staff = _staff(fields.get("staff"))
                if flags & UNPITCHED:
                    pitch, step = self._unpitched(element)
                else:
                    pitch, step = _pitch(fields.get("step"), fields.get("alter"), fields.get("octave"))
                    if (tied_alters or "accidental" in fields) and "alter" not in fields:
                        pitch += self._printed_alter(fields.get("accidental"), pitch, flags, tied_alters)
                    if flags & _SLASH and self._is_beat_slash(element, staff, pitch):
                        flags, step = flags | UNPITCHED, -1
                    elif transpositions:
                        semitones, letters = self._transposition(staff)
                        pitch, step = pitch + semitones, (step + letters) % 7
            except ReadError as error:
                measure.is_faulty = True
                self.fault = self.fault or f"bar {measure.number}: {error.reason}"
                self.warnings.append(f"bar {measure.number}: {error.reason}, so the rest of it is left out")
                continue
            if element.get("print-object") == "no":
                flags |= HIDDEN
            if staff_flags:
                flags |= staff_flags.get(staff, 0)
            if voice not in voices:
                voices[voice] = len(voices)
            cells += (onset, length, pitch, step, bar, staff, voices[voice], flags)
        self._end(bar)

    def _printed_alter(self, name: str | None, natural: float, flags: int, tied: dict[float, float]) -> float:
        """The accidental of a note with no <alter>. It is not printed again at the end of a tie."""
        alter = tied.pop(natural, 0.0) if flags & TIED_BACK else 0.0
        if name := (name or "").strip():
            alter = ACCIDENTALS.get(name, math.nan)
            if math.isnan(alter) or (alter % 1 and not self._states_pitches):
                self.warnings.append(f"the accidental {name[:20]!r} has no <alter>, and is read as a natural")
                alter = 0.0
        if alter and flags & TIED_ON:
            tied[natural] = alter
        return alter

    @cached_property
    def _states_pitches(self) -> bool:
        """Whether the score alters any note or key by name. If not, a microtonal sign has no size."""
        score = self.measures[-1].element.getroottree()
        return next(score.iter("alter", "key-accidental"), None) is not None

    def _begin(self, element: Element) -> Measure:
        number = element.get("number", "").strip()[:LONGEST_LABEL] or str(len(self.measures) + 1)
        self.measures.append(Measure(element, number, self._meter))
        check_limit(len(self.measures), MAX_BARS, "bars")
        self._drift = 0.0
        return self.measures[-1]

    def _end(self, bar: int) -> None:
        for number, staff in self._staves.items():
            if 0 < staff.repeats <= bar:
                self._repeats.append((bar, number, staff.repeats))
                check_limit(len(self._repeats), MAX_BARS, "bars")

    def _set_attributes(self, attributes: Element) -> None:
        has_time = False
        for element in attributes:
            tag = element.tag
            if tag == "divisions":
                self.divisions = _number(element.text, "divisions", lowest=1e-6)
            elif tag == "time" and not has_time:
                self._meter, has_time = _meter(element), True
            elif tag in ("clef", "staff-details", "measure-style"):
                self._describe_staff(element)
            elif tag == "transpose":
                staff = _staff(element.get("number")) if element.get("number") else None
                if staff is None:
                    self._transpositions.clear()
                self._transpositions[staff] = _transposition(element)

    def _describe_staff(self, element: Element) -> None:
        number = _staff(element.get("number"))
        staff = self._staves[number]
        if element.tag == "clef":
            staff.clef = _clef(element)
            staff.has_pitched_clef |= staff.clef[0] in ("G", "F", "C")
        elif (kind := element.findtext("staff-type")) is not None:
            staff.kind = _STAFF_TYPES.get(kind.strip(), 0)
        for style in element.iterchildren("slash", "measure-repeat"):
            starts = style.get("type") == "start"
            for styled in [staff] if element.get("number") else self._staves.values():
                if style.tag == "slash":
                    styled.in_slashes = starts
                else:
                    styled.repeats = _count(style.text) or 1 if starts else 0
        if flags := staff.kind | _CLEFS.get(staff.clef[0], 0):
            self._staff_flags[number] = flags
        else:
            self._staff_flags.pop(number, None)

    def _transposition(self, staff: int) -> tuple[float, int]:
        semitones, letters = self._transpositions.get(staff) or self._transpositions.get(None, (0, 0))
        # Sibelius writes the pitches as an octave clef shows them, and that octave again as a transposition.
        octaves = self._staves[staff].clef[2] if self._by_sibelius else 0
        if octaves * semitones > 0 and abs(semitones) >= 12 * abs(octaves):
            semitones -= 12 * octaves
        return semitones, letters

    def _is_beat_slash(self, note: Element, staff: int, pitch: float) -> bool:
        """Whether a slash notehead stands for a beat or a rhythm, and not for its pitch."""
        state = self._staves[staff]
        return state.in_slashes or note.findtext("stem") == "none" or pitch == _middle_line(*state.clef)

    def _uneven_length(self, note: Element, fields: Fields, flags: int, now: float) -> tuple[float, float]:
        """The length and start of a note that has no duration, or whose tuplet may have been rounded."""
        if "duration" not in fields:
            length = _written_length(note)
            if length is None and not flags & _REST:
                raise ReadError("a note has neither <duration> nor <type>")
            return length or 0.0, now
        length, tuplet = _duration(fields["duration"]) / self.divisions, _tuplet(fields["actual-notes"])
        if self.divisions % tuplet == 0:
            return length, now
        written = _written_length(note)
        # The last note of a tuplet may take up all the rounding of the others.
        if written is None or not _CLOSE < abs(written - length) < self._slack():
            return length, now
        self._tuplet = tuplet
        if not flags & _CHORD:
            now = self._settle(now)
            self._drift += written - length
        return written, now

    def _move(self, now: float, duration: float) -> float:
        target = now + duration / self.divisions
        if self._tuplet > 1:
            # Some exporters count the way in their rounded durations, and some in exact ones.
            by_file = target - self._drift
            exact = [time for time in (by_file, target) if abs(self._on_grid(time) - time) < _CLOSE]
            target = self._on_grid(exact[0]) if exact else self._settle(by_file)
            self._drift = 0.0
        if target < -_CLOSE and self.measures:
            self.warnings.append(f"bar {self.measures[-1].number}: <backup> goes past the start of the bar")
        return target if target > _CLOSE else 0.0

    def _slack(self) -> float:
        return 1 / self.divisions + abs(self._drift) - _CLOSE

    def _on_grid(self, time: float) -> float:
        return round(time * 8 * self._tuplet) / (8 * self._tuplet)

    def _settle(self, time: float) -> float:
        nearest = self._on_grid(time)
        return nearest if abs(nearest - time) < self._slack() else time

    def _unpitched(self, note: Element) -> tuple[float, int]:
        """The General MIDI drum, or failing that the place on the staff."""
        instrument = note.find("instrument")
        drum = self._instrument.drums.get("" if instrument is None else instrument.get("id"))
        if drum is not None:
            return drum, -1
        step, octave = note.findtext("unpitched/display-step"), note.findtext("unpitched/display-octave")
        return _pitch(step or "B", None, octave or "4")[0], -1

    def table(self) -> np.ndarray:
        """(notes, COLUMNS), with drums marked, one note for each harmonic, and repeat signs filled."""
        table = np.fromiter(self.cells, np.float64, len(self.cells)).reshape(-1, len(COLUMNS))
        step, staff, flags = table[:, STEP], table[:, STAFF], table[:, FLAGS].astype(np.int64)
        drums = flags & _DRUM_CLEF > 0
        if self._instrument.is_drum_kit:
            drums[:] = True
        elif drums.any() and not self._instrument.on_drum_channel:
            drums &= np.isin(staff, [n for n, state in self._staves.items() if not state.has_pitched_clef])
        step[drums], table[drums, FLAGS] = -1, flags[drums] | UNPITCHED
        if (flags & (_DIAMOND | _SOUNDING)).any():
            table = _with_harmonics(table, flags)
        return self._with_repeats(table) if self._repeats else table

    def _with_repeats(self, table: np.ndarray) -> np.ndarray:
        """A bar with a repeat sign should hold its notes. Copy them in where it has only the sign."""
        bars: defaultdict[tuple[int, int], list[list[float]]] = defaultdict(list)
        for row in table.tolist():
            bars[row[BAR], row[STAFF]].append(row)
        total = len(table)
        for bar, staff, back in self._repeats:
            if not bars[bar, staff]:
                check_limit(total := total + len(bars[bar - back, staff]), MAX_NOTES, "notes")
                bars[bar, staff] = [[*row[:BAR], bar, *row[BAR + 1 :]] for row in bars[bar - back, staff]]
                ends = (row[ONSET] + row[DURATION] for row in bars[bar, staff])
                measure = self.measures[bar]
                measure.sounded = max(measure.sounded, max(ends, default=0.0))
                measure.skipped = max(measure.skipped, full_length(measure.meter))
                measure.filled = max(measure.filled, measure.sounded)
        return np.array([row for rows in bars.values() for row in rows]).reshape(-1, len(COLUMNS))


def _with_harmonics(table: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Replace the stopped, touched and sounding noteheads of each harmonic by the note that is heard."""
    touched = flags & (_DIAMOND | _SOUNDING | UNPITCHED) == _DIAMOND
    chords = staves.chords_with(flags & (_DIAMOND | _SOUNDING), flags & _CHORD == 0)
    kept = staves.sound_harmonics(table[:, PITCH], table[:, STEP], touched, chords)
    for rows in chords:
        if (flags[rows] & _SOUNDING).any():
            kept[rows] &= ~(touched[rows] | (flags[rows] & (_HARMONIC | _SOUNDING) == _HARMONIC))
    return table[kept]


def _events(part: Element) -> Iterator[tuple[str, Element, Fields, int]]:
    """Each note, backup and so on, with the texts and flags inside it.

    One filtered walk in C, as making a Python object for every element would take most of the time.
    """
    kind, event, flags = "", None, 0
    fields: Fields = {}
    for element in part.iter(*_EVENTS, *_TEXTS, *_MARKS, "tie", "tied", "notehead"):
        tag = element.tag
        if tag in _TEXTS:
            fields[tag] = element.text
        elif tag in _EVENTS:
            yield kind, event, fields, flags
            kind, event, fields, flags = tag, element, {}, 0
        elif tag == "notehead":
            flags |= _NOTEHEADS.get(element.text, 0)
        else:
            flags |= _MARKS.get(tag) or _TIES.get(element.get("type"), 0)
    yield kind, event, fields, flags


@lru_cache(maxsize=1024)
def _duration(text: str | None, signed: bool = False) -> float:
    return _number(text, "duration", lowest=-1e18 if signed else 0)


@lru_cache(maxsize=1024)
def _staff(text: str | None) -> int:
    return max(int(_number(text or "1", "staff", highest=1000)) - 1, 0)


@lru_cache(maxsize=1024)
def _tuplet(text: str | None) -> int:
    """The odd factor of a tuplet's size: 3 for a sextuplet."""
    size = max(int(_number(text or "1", "actual-notes", highest=1e6)), 1)
    return size // (size & -size)


@lru_cache(maxsize=1024)
def _pitch(step: str | None, alter: str | None, octave: str | None) -> tuple[float, int]:
    letter = (step or "").strip().upper()
    if letter not in _SEMITONES:
        raise ReadError(f"<step> cannot be {letter[:20]!r}" if step else "a note has no pitch and is no rest")
    natural = _SEMITONES[letter] + 12 * (int(_number(octave, "octave", -1, 10)) + 1)
    return natural + _number(alter or "0", "alter", -12, 12), "CDEFGAB".index(letter)


def _number(text: str | None, name: str, lowest: float = 0, highest: float = 1e18) -> float:
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not lowest <= value <= highest:
        raise ReadError(f"<{name}> cannot be {(text or '').strip()[:20]!r}")
    return value


def _written_length(note: Element) -> float | None:
    """Quarter notes by the note's type, dots and tuplet, or None if it has no type."""
    tuplet = note.find("time-modification")
    children = [*note, *(() if tuplet is None else tuplet)]
    texts = {child.tag: child.text for child in children}
    plain = _TYPE_QUARTERS.get((texts.get("type") or "").strip())
    actual, normal = _count(texts.get("actual-notes", "1")), _count(texts.get("normal-notes", "1"))
    if not (plain and actual and normal):
        return None
    return plain * (2 - 0.5 ** sum(child.tag == "dot" for child in children)) * normal / actual


def _lost_its_dots(note: Element, length: float, head: Element) -> bool:
    """Whether a note shows its chord's dotted value but lasts the plain one, as Sibelius writes them."""
    written, dots = _written_length(note), len(note.findall("dot"))
    if not written or not dots or written != _written_length(head):
        return False
    return math.isclose(length * (2 - 0.5**dots), written, rel_tol=0.02)


def _clef(element: Element) -> tuple[str, int, int]:
    """Its sign, its line (0 for the usual one) and its octaves."""
    octaves = {"-2": -2, "-1": -1, "1": 1, "2": 2}.get(element.findtext("clef-octave-change", "").strip(), 0)
    return element.findtext("sign", "").strip(), _count(element.findtext("line")), octaves


def _middle_line(sign: str, line: int, octaves: int) -> int:
    """The pitch on the middle line of a staff with this clef."""
    letters, usual = _CLEF_NOTES.get(sign, _CLEF_NOTES["G"])
    octave, step = divmod(letters + 2 * (3 - (line or usual)), 7)
    return 12 * (octave + octaves + 1) + NATURALS[step]


def _meter(time: Element) -> tuple[int, int]:
    return _meter_of(*[child.text for child in time if child.tag in ("beats", "beat-type")])


@lru_cache(maxsize=256)
def _meter_of(*texts: str | None) -> tuple[int, int]:
    """3+2 over 8 is 5/8, and 2/4 + 3/8 is 7/8. What is not a number, such as senza misura, is no meter."""
    terms = []
    for beats, beat_type in zip(texts[::2], texts[1::2], strict=False):
        counts = [_count(term) for term in (beats or "").split("+")]
        terms.append((sum(counts) if all(counts) else 0, _count(beat_type)))
    return summed_meter(terms)


def _transposition(transpose: Element) -> tuple[float, int]:
    """Semitones and letters from the written to the sounding pitch."""
    chromatic, diatonic, octaves = (
        _number(transpose.findtext(name) or "0", name, -most, most)
        for name, most in (("chromatic", 60), ("diatonic", 35), ("octave-change", 5))
    )
    usual = int(math.copysign(steps_in(abs(round(chromatic))), chromatic))
    is_given = bool(transpose.findtext("diatonic")) and (round(diatonic) - usual + 1) % 7 <= 2
    return chromatic + 12 * octaves, round(diatonic) if is_given else usual


def _count(text: str | None) -> int:
    """A small positive integer, or 0."""
    text = (text or "").strip()
    return int(text) if text.isdecimal() and len(text) < 6 else 0
