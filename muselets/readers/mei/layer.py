"""One layer of one bar: its notes and rests as events, given what is in force on their staff."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import NamedTuple

from muselets.errors import ReadError
from muselets.readers import staves
from muselets.readers.staves import CLOSE, FIXED_OCTAVE, GRACE, KOMA, TIED_ON, UNPITCHED, BarError
from muselets.readers.xml import Element
from muselets.score.assemble import NO_METER, full_length, one_line, summed_meter
from muselets.score.piece import NATURALS, UNSPELLED

Attributes = Mapping[str, str]

ON_OWN_STAFF = -1
TABLATURE = "tablature is read as unpitched notes"
BAR_SIGNS = frozenset(("mRest", "mSpace", "multiRest", "mRpt", "mRpt2", "multiRpt"))

_LETTERS = {letter: (step, NATURALS[step]) for step, letter in enumerate("cdefgab")}
_QUARTERS = {"maxima": 32, "long": 16, "breve": 8, **{str(2**power): 4 / 2**power for power in range(12)}}
_MENSURAL = frozenset(("longa", "brevis", "semibrevis", "minima", "semiminima", "fusa", "semifusa"))
_ACCIDENTALS = {
    **{"n": 0, "s": 1, "f": -1, "ss": 2, "x": 2, "ff": -2, "nf": -1, "ns": 1},
    **{"xs": 3, "sx": 3, "ts": 3, "tf": -3, "koron": -0.5, "sori": 0.5},
    **{"su": 1.5, "sd": 0.5, "fu": -0.5, "fd": -1.5, "nu": 0.5, "nd": -0.5, "xu": 2.5, "xd": 1.5},
    **{"ffu": -1.5, "ffd": -2.5, "1qf": -0.5, "3qf": -1.5, "1qs": 0.5, "3qs": 1.5},
    **{"bms": 8 * KOMA, "kms": 5 * KOMA, "bs": 4 * KOMA, "ks": KOMA},
    **{"bmf": -8 * KOMA, "kmf": -5 * KOMA, "bf": -4 * KOMA, "kf": -KOMA},
}
_HEADS = {"diamond": staves.DIAMOND, "slash": UNPITCHED}
_EVENTS = frozenset(("note", "chord", "tabGrp", "rest", "space", "beatRpt", "halfmRpt", *BAR_SIGNS))
_IN_TUPLET = FIXED_OCTAVE << 1
_NO_PITCH = "notes that name no pitch are read as unpitched"
_NO_KEY = (0.0,) * 7


@dataclass(slots=True)
class Staff:
    index: int
    group: Element | None = None  # the staffGrp that joins it to others as one instrument
    name: str = ""
    meter: tuple[int, int] = NO_METER
    key: tuple[float, ...] = _NO_KEY  # the alteration of each letter
    semitones: int = 0
    letters: int | None = None
    clef: str = ""
    clef_semitones: int = 0
    defaults: dict[str, str] = field(default_factory=dict)
    is_tablature: bool = False
    is_ossia: bool = False
    is_used: bool = False
    last_events: Sequence["Event"] = ()  # of the last layer that had any
    inherited: dict[str, str | None] = field(default_factory=dict)  # the last values that notes left out
    # These follow from the rest.
    transposition: tuple[int, int] = (0, 0)  # semitones and letters
    full: float = 0.0  # the length of a bar
    context: str = ""  # all that the meaning of a note depends on

    def define(self, element: Element) -> None:
        """Take what a scoreDef or a staffDef says, in attributes or in elements."""
        given = dict(element.items())
        notation = given.get("notationtype", "")
        if notation.startswith(("mensural", "neume")):
            raise refusal("mensural notation" if notation.startswith("mensural") else "neumes")
        self.is_tablature |= notation.startswith("tab")
        self.defaults |= {name: given[name] for name in given.keys() & {"dur.default", "oct.default", "ppq"}}
        if "trans.semi" in given:
            self.semitones, self.letters = integer(given["trans.semi"], 0, -96, 96), None
        if "trans.diat" in given:
            self.letters = integer(given["trans.diat"], 0, -56, 56)
        if (signature := given.get("keysig", given.get("key.sig"))) is not None:
            self.key = _key(signature)
        self.meter = _meter(given, "meter.") or self.meter
        self._set_clef(given, "clef.")
        for child in element:
            self.change(child)
        self._update()

    def change(self, sign: Element) -> None:
        """Take a clef, a key signature or a time signature."""
        kind = name_of(sign.tag)
        if kind == "clef":
            self._set_clef(sign.attrib, "")
        elif kind == "keySig":
            key = list(_key(sign.get("sig", "")))
            for accidental in sign.iter("{*}keyAccid"):
                if accidental.get("pname") in _LETTERS:
                    key[_LETTERS[accidental.get("pname")][0]] = _ACCIDENTALS.get(accidental.get("accid"), 0)
            self.key = tuple(key)
        elif kind == "meterSig":
            self.meter = _meter(sign.attrib, "") or self.meter
        elif kind == "meterSigGrp":
            meters = [meter for each in sign if (meter := _meter(each.attrib, ""))]
            self.meter = summed_meter(meters if sign.get("func") == "mixed" else meters[:1])
        elif kind in ("app", "lem", "rdg", "choice", "corr", "reg", "supplied", "add", "clefGrp"):
            for child in sign:
                self.change(child)
        else:
            return
        self._update()

    def _set_clef(self, given: Attributes, prefix: str) -> None:
        if prefix + "shape" in given:
            self.clef = given[prefix + "shape"]
            self.is_tablature |= self.clef == "TAB"
            self.clef_semitones = displacement(given, prefix)

    def _update(self) -> None:
        # Notes are at the pitch that an octave clef shows, so the same octave as a transposition is not more.
        semitones = 0 if self.semitones == self.clef_semitones else self.semitones
        usual = round(semitones * 7 / 12)
        is_given = self.letters is not None and (self.letters - usual + 1) % 7 <= 2
        self.transposition = semitones, (self.letters or 0) if is_given else usual
        self.full = full_length(self.meter)
        self.context = str((self.key, self.transposition, self.meter, self.clef == "perc"))


class Head(NamedTuple):
    """A note, alone or in a chord, wherever it stands. NaN is no accidental."""

    share: float  # of its chord's length
    flags: int
    pitch: int  # of the natural note
    step: int
    staff: int  # on which it is printed
    alter: float = 0.0  # the accidental that it states
    sign: float = math.nan  # the one that it prints, for the rest of the bar
    key: float = 0.0  # that of the key signature
    semitones: int = 0  # of its instrument's transposition
    letters: int = 0


class Event(NamedTuple):
    """A note, chord, rest, space or sign."""

    length: float  # NaN for a space that gives none
    heads: Sequence[int]  # indices into `LayerReader.heads`
    kind: str
    given: Attributes
    ids: Collection[str] = ()  # its own and its notes'
    is_in_tuplet: bool = False  # a <tuplet>, which is counted in `length`


class LayerReader:
    """Reads one layer after another. `tie_starts` are the ids of the notes and chords that a `<tie>` leaves.

    A score has few different notes, so each is worked out once, and then known by its attributes.
    """

    def __init__(
        self, tie_starts: Container[str], spanned: Callable[[list[Event]], Sequence[float] | None]
    ) -> None:
        self.staves: Mapping[str, Staff] = {}  # by number, for a note that is printed on another
        self.heads: list[Head] = []
        self.remarks: list[str] = []  # on the layer just read
        self._tie_starts, self._spanned = tie_starts, spanned
        self._events: list[Event] = []
        self._beams: list[slice] = []
        self._is_plain = True  # no event of the layer is in a span, marked as in a tuplet, or without length
        self._is_self_contained = True  # the event being worked out depends on no other event or staff
        self._known: defaultdict[tuple, dict[tuple, Event]] = defaultdict(dict)

    def read(self, layer: Element, staff: Staff, flags: int, is_in_span: bool) -> list[Event]:
        """`is_in_span` says that a `<tupletSpan>` from the bar before has not ended."""
        self._staff, self._events, self._beams = staff, [], []
        self._is_plain = not is_in_span
        self._collect(layer, 1.0, flags)
        events = self._events
        if not self._is_plain or sum([event[0] for event in events]) > staff.full + CLOSE:
            self._fit(staff.full)
        staff.last_events = events or staff.last_events
        return events

    def _collect(self, container: Element, ratio: float, flags: int) -> None:
        """Add what a layer holds, or a beam, a tuplet or the like in it."""
        staff, events = self._staff, self._events
        known = self._known[staff.context, ratio, flags]
        for child in container:
            tag = child.tag
            key = (tag, *child.items())
            if len(child):
                if name_of(tag) not in _EVENTS:
                    self._enter(child, name_of(tag), ratio, flags, has_attributes=len(key) > 1)
                    known = self._known[staff.context, ratio, flags]
                    continue
                key += tuple([(inner.tag, *inner.items()) for inner in child.iterdescendants()])
            if (event := known.get(key)) is None:
                kind = name_of(tag)
                if kind not in _EVENTS:
                    self._enter(child, kind, ratio, flags, has_attributes=True)
                    known = self._known[staff.context, ratio, flags]
                    continue
                self._is_self_contained = True
                event = self._event(child, kind, ratio, flags)
                if event.ids or "tuplet" in event.given or math.isnan(event.length):
                    self._is_plain = False
                elif self._is_self_contained:
                    known[key] = event
            events.append(event)

    def _enter(self, element: Element, kind: str, ratio: float, flags: int, has_attributes: bool) -> None:
        """Take what is no event: a group of them, or a change of clef, key or meter."""
        events, first = self._events, len(self._events)
        if kind == "beam":
            self._collect(element, ratio, flags | flags_of(element.attrib) if has_attributes else flags)
            self._beams.append(slice(first, len(events)))
        elif kind == "tuplet":
            stated = tuplet_ratio(element.attrib)
            self._collect(element, ratio * (stated or 1.0), flags | _IN_TUPLET)
            if not stated and not flags & _IN_TUPLET:
                implied = _implied_ratio(events[first:])
                events[first:] = [event._replace(length=event.length * implied) for event in events[first:]]
        elif kind == "fTrem":  # both notes show the whole length
            self._collect(element, ratio / 2, flags)
        elif kind == "graceGrp":
            self._collect(element, ratio, flags | GRACE)
        elif kind in ("clef", "keySig", "meterSig", "meterSigGrp"):
            self._staff.change(element)
        elif kind == "staffDef" or kind == "scoreDef":
            self._staff.define(element)
        elif kind != "annot":
            self._collect(element, ratio, flags)

    def _event(self, element: Element, kind: str, ratio: float, flags: int) -> Event:
        given = dict(element.items())
        if kind in BAR_SIGNS or "Rpt" in kind:
            return Event(_sign_length(kind, given, self._staff.meter), (), kind, given)
        notes = [(element, given)] if kind == "note" else []
        if kind == "chord" or kind == "tabGrp":
            notes = [(note, dict(note.items())) for note in element.iter("{*}note")]
        # A chord with no length has that of its first note.
        value = given if "dur" in given else next((own for _, own in notes if "dur" in own), None)
        if value is None:
            length = self._unstated_length(kind, given, ratio)
        else:
            length = _length(value["dur"], value.get("dots", given.get("dots")))
        ids, heads = {id_of(given)}, []
        is_in_tuplet, flags = flags & _IN_TUPLET > 0, flags & ~_IN_TUPLET | self._flags(given)
        for note, own in notes:
            share, marks = 1.0, flags
            if own is not given:
                ids.add(id_of(own))
                marks |= self._flags(own)
                if "dur" in own:
                    share = _length(own["dur"], own.get("dots", given.get("dots"))) / length
            heads.append(len(self.heads))
            self.heads.append(self._head(note, own, own.get("staff") or given.get("staff"), share, marks))
        if (self.heads[heads[0]].flags if heads else flags) & GRACE:
            length = 0.0
        ids.discard("")
        return Event(length * ratio, heads, kind, given, ids, is_in_tuplet)

    def _flags(self, given: Attributes) -> int:
        tie = given.get("tie", "")
        is_tied = "i" in tie or "m" in tie or id_of(given) in self._tie_starts
        return flags_of(given) | _HEADS.get(given.get("head.shape", ""), 0) | (TIED_ON if is_tied else 0)

    def _last(self, name: str) -> str | None:
        """The latest value of an attribute on this staff, for a note that leaves it out."""
        self._is_self_contained = False
        if (default := self._staff.defaults.get(name + ".default")) is not None:
            return default
        recent = chain(reversed(self._events), reversed(self._staff.last_events))
        value = next((event.given[name] for event in islice(recent, 64) if name in event.given), None)
        value = self._staff.inherited[name] = value or self._staff.inherited.get(name)
        return value

    def _unstated_length(self, kind: str, given: Attributes, ratio: float) -> float:
        value, defaults = self._last("dur"), self._staff.defaults
        ticks, ppq = integer(given.get("dur.ppq"), 0, 0), integer(defaults.get("ppq"), 0, 0)
        if ticks and ppq:
            return ticks / ppq / ratio
        if kind == "space" and "dur.default" not in defaults:
            return math.nan
        return _length(value or "4", given.get("dots"))

    def _head(self, note: Element, given: Attributes, number: str | None, share: float, flags: int) -> Head:
        """`number` is that of the staff on which the note is printed, if it names one."""
        staff, printed = self._staff, ON_OWN_STAFF
        if number:
            staff, self._is_self_contained = self.staves.get(number, staff), False
            printed = staff.index
        letter, octave = given.get("pname"), given.get("oct")
        written, sounding, is_ficta = given.get("accid"), given.get("accid.ges"), False
        for accidental in note.iter("{*}accid") if len(note) else ():
            sounding = accidental.get("accid.ges", sounding)
            if accidental.get("accid") is not None:
                written = accidental.get("accid")
                is_ficta = accidental.get("func") == "edit" or accidental.get("place") == "above"
        transposition = self._staff.transposition
        if "oct.ges" in given:
            octave, flags = given["oct.ges"], flags | FIXED_OCTAVE
        if given.get("pname.ges", letter) != letter:  # spelled as it sounds, whatever the page shows
            letter, written, sounding, transposition = given["pname.ges"], None, sounding or "n", (0, 0)
        if letter is None or staff.clef == "perc" or flags & UNPITCHED:
            # A drum, a slash, or a note with no letter. Its pitch is its MIDI number, or else its place.
            if staff.clef == "perc":
                flags |= UNPITCHED
            elif "pnum" not in given and not flags & UNPITCHED:
                self.remarks.append(TABLATURE if "tab.fret" in given else _NO_PITCH)
                flags, self._is_self_contained = flags | UNPITCHED, False
            pitch = integer(given.get("pnum"), _pitch(letter or "b", octave or "4")[0], 0, 127)
            return Head(share, flags | FIXED_OCTAVE, pitch, UNSPELLED, printed)
        pitch, step = _pitch(letter, octave or self._last("oct"))
        sign = math.nan if written is None else _accidental(written)
        alter = sign if sounding is None else _accidental(sounding)
        sign = math.nan if is_ficta else sign
        return Head(share, flags, pitch, step, printed, alter, sign, staff.key[step], *transposition)

    def _fit(self, full: float) -> None:
        """Settle the lengths that a layer leaves open.

        Files often get tuplets wrong or leave them out, so the first reading that fills the bar is taken.
        """
        events = self._events
        spanned = self._spanned(events)
        is_overfull = sum(event.length for event in events) > full + CLOSE > CLOSE
        if spanned or is_overfull or any("tuplet" in event.given for event in events):
            readings = self._tuplet_readings(spanned or [1.0] * len(events))
            totals = (sum(e.length * ratio for e, ratio in zip(events, r, strict=True)) for r in readings)
            best = next((index for index, total in enumerate(totals) if abs(total - full) < CLOSE), 0)
            if best == len(readings) - 1:
                self.remarks.append("beams of three are read as triplets, to fit the bar")
            for index, ratio in enumerate(readings[best]):
                if ratio != 1:
                    events[index] = events[index]._replace(length=events[index].length * ratio)
        if any(math.isnan(event.length) for event in events):
            self._fill_spaces(full)

    def _tuplet_readings(self, spanned: Sequence[float]) -> list[Sequence[float]]:
        events = self._events
        marks = ["" if event.is_in_tuplet else event.given.get("tuplet", "") for event in events]
        marked, first = list(spanned), None  # a tuplet's notes may be marked from "i1" to "t1"
        for index, mark in enumerate(marks):
            if "i1" in mark or (first is None and "i" in mark):
                first = index
            if first is not None and ("t1" in mark or mark == "t"):
                marked[first : index + 1] = [_implied_ratio(events[first : index + 1])] * (index + 1 - first)
                first = None
        either = [ratio if ratio != 1 else implied for ratio, implied in zip(spanned, marked, strict=True)]
        triplets = [2 / 3 if mark else ratio for mark, ratio in zip(marks, spanned, strict=True)]
        beamed, now, done = list(either), 0.0, 0
        for beam in self._beams:
            if beam.stop - beam.start in (3, 6) and beam.start >= done:
                now += sum(events[index].length * beamed[index] for index in range(done, beam.start))
                done = beam.start
                value, *others = {0 if event.is_in_tuplet else event.length for event in events[beam]}
                # Three like notes on the beat. Off it, a stray note has more likely overfilled the bar.
                if not others and value > 0 and abs(math.remainder(now, 2 * value)) < CLOSE:
                    beamed[beam] = [2 / 3] * (beam.stop - beam.start)
        return [either, marked, spanned, triplets, [1.0] * len(events), beamed]

    def _fill_spaces(self, full: float) -> None:
        """Spaces with no length share what is left of the bar: each alike, or else each run of them alike."""
        events = self._events
        grouped = groupby(range(len(events)), lambda index: math.isnan(events[index].length))
        runs = [list(run) for is_open, run in grouped if is_open]
        stated = [event.length for event in events if event.length > 0]
        left, shortest = max(full - sum(stated), 0.0), min(stated, default=1.0)

        def is_note_value(length: float) -> bool:
            return abs(math.remainder(length, shortest)) < CLOSE or math.frexp(length)[0] == 0.5

        for_each, for_run = left / max(sum(map(len, runs)), 1), left / max(len(runs), 1)
        is_by_run = not is_note_value(for_each) and is_note_value(for_run)
        for run in runs:
            for index in run:
                events[index] = events[index]._replace(length=for_run / len(run) if is_by_run else for_each)


@lru_cache(maxsize=1024)
def name_of(tag: str) -> str:
    """Without its namespace. An entity has no name."""
    return tag.rpartition("}")[2] if isinstance(tag, str) else ""


def outermost(element: Element, *names: str) -> Iterator[Element]:
    """The elements of these names that are in no other, nor in the header, which quotes incipits."""
    if name_of(element.tag) in names:
        yield element
    elif name_of(element.tag) not in ("meiHead", "front", "back", "facsimile"):
        for child in element:
            yield from outermost(child, *names)


def plain_text(element: Element | None) -> str:
    """On one line, without subtitles."""

    def words(inner: Element) -> Iterator[str]:
        yield " " if name_of(inner.tag) == "lb" else inner.text or ""
        for child in inner:
            is_subtitle = name_of(child.tag) == "titlePart" and child.get("type") != "main"
            if name_of(child.tag) and not is_subtitle:
                yield from words(child)
            yield child.tail or ""

    return "" if element is None else one_line("".join(words(element)))


def refusal(notation: str) -> ReadError:
    return ReadError(f"it is in {notation}, and only common notation is read")


def flags_of(given: Attributes) -> int:
    flags = GRACE if "grace" in given else 0
    if given.get("cue") == "true" or given.get("size") == "cue":
        flags |= staves.CUE
    return flags | staves.HIDDEN if given.get("visible") == "false" else flags


def target(reference: str | None) -> str:
    return (reference or "").strip().lstrip("#")


def id_of(given: Attributes) -> str:
    return given.get("id") or given.get("{http://www.w3.org/XML/1998/namespace}id", "")


def _sign_length(kind: str, given: Attributes, meter: tuple[int, int]) -> float:
    """A whole-bar rest takes the bar's length, whatever that is, so it has none of its own."""
    if kind == "beatRpt":
        is_compound = meter[0] in (6, 9, 12) and meter[1] >= 8
        return decimal(given.get("beatdef"), 3 if is_compound else 1) * 4 / (meter[1] or 4)
    if kind == "halfmRpt":
        return _length(given["dur"], given.get("dots")) if "dur" in given else full_length(meter) / 2
    return full_length(meter) if "Rpt" in kind else 0.0


@lru_cache(maxsize=256)
def _pitch(letter: str, octave: str | None) -> tuple[int, int]:
    """The natural note's MIDI pitch, and its step."""
    if letter.strip().lower() not in _LETTERS:
        raise BarError(f"pname cannot be {letter[:20]!r}")
    if (number := integer(octave, -9, 0, 10)) < 0:
        raise BarError("a note has no octave" if octave is None else f"oct cannot be {octave[:20]!r}")
    step, semitones = _LETTERS[letter.strip().lower()]
    return 12 * (number + 1) + semitones, step


def _accidental(name: str) -> float:
    if name not in _ACCIDENTALS and name.strip():
        raise BarError(f"accid cannot be {name[:20]!r}")
    return _ACCIDENTALS.get(name, math.nan)


@lru_cache(maxsize=256)
def _length(value: str, dots: str | None) -> float:
    """In quarter notes. Several values, such as "2 8", add up."""
    if value in _MENSURAL:
        raise refusal("mensural notation")
    if not value.split() or not _QUARTERS.keys() >= set(value.split()):
        raise BarError(f"dur cannot be {value[:20]!r}")
    if (count := integer(dots or "0", -1, 0, 9)) < 0:
        raise BarError(f"dots cannot be {str(dots)[:20]!r}")
    return sum(_QUARTERS[each] for each in value.split()) * (2 - 0.5**count)


def tuplet_ratio(tuplet: Attributes) -> float | None:
    count = integer(tuplet.get("num"), 0, 1, 1000)
    return integer(tuplet.get("numbase"), _usual_base(count), 1, 1000) / count if count else None


def _usual_base(count: int) -> int:
    """Three notes in the time of two, five to seven in that of four; two or four in that of three."""
    if count & (count - 1) or count < 2:
        return 1 << max(count.bit_length() - 1, 0)
    return 3 * max(count // 4, 1)


def _implied_ratio(events: list[Event]) -> float:
    """That of a tuplet with no number, from how many of its shortest notes it holds."""
    lengths = [event.length for event in events if event.length > 0]
    count = round(min(sum(lengths) / min(lengths), 1000)) if lengths else 1
    odd = count // (count & -count)
    count = 3 if odd % 3 == 0 else odd if odd > 1 else count
    return _usual_base(count) / count


@lru_cache(maxsize=64)
def _key(signature: str) -> tuple[float, ...]:
    key = list(_NO_KEY)
    if match := re.fullmatch(r"\s*(\d{1,2})([sf])\s*", signature):
        letters, alter = ("fcgdaeb", 1) if match[2] == "s" else ("beadgcf", -1)
        for letter in (2 * letters)[: int(match[1])]:
            key[_LETTERS[letter][0]] += alter
    return tuple(key)


def _meter(given: Attributes, prefix: str) -> tuple[int, int] | None:
    """None where the attributes say nothing of it. 3+2 over 8 is 5/8."""
    terms, symbol = given.get(prefix + "count"), given.get(prefix + "sym")
    if terms is None:
        return {"common": (4, 4), "cut": (2, 2), "open": NO_METER}.get(symbol or "")
    unit = integer(given.get(prefix + "unit"), 0, 1)
    return summed_meter((integer(term, 0, 1), unit) for term in terms.split("+", 16))


def displacement(given: Attributes, prefix: str) -> int:
    """The semitones of an octave clef or line."""
    semitones = {"8": 12, "15": 24, "22": 36}.get(given.get(prefix + "dis", ""), 0)
    return -semitones if given.get(prefix + "dis.place") == "below" else semitones


def decimal(text: str | None, default: float) -> float:
    return float(text) if text and re.fullmatch(r"[0-9]{1,4}(\.[0-9]{0,20})?", text) else default


@lru_cache(maxsize=1024)
def integer(text: str | None, default: int, lowest: int, highest: int = 10**9) -> int:
    try:
        value = int(text or "")
    except ValueError:
        return default
    return value if lowest <= value <= highest else default
