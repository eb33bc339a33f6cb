"""One <part>, read in a single pass into notes that are timed from the start of their bar."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from muselets.errors import ReadError
from muselets.readers.musicxml import values
from muselets.readers.musicxml.document import LONGEST_LABEL, Element
from muselets.score.limits import MAX_BARS, check_limit

Fields = dict[str, str]

COLUMNS = ("onset", "duration", "pitch", "step", "bar", "staff", "voice", "flags")
GRACE, UNPITCHED, CUE, HIDDEN, TIED_ON, TIED_BACK = (1 << bit for bit in range(6))

# Directions and chord symbols are visited only so that their <staff> and <voice> do not pass for a note's.
_EVENTS = frozenset(
    ("measure", "note", "backup", "forward", "attributes", "direction", "harmony", "figured-bass")
)
_TEXTS = frozenset(("step", "alter", "octave", "duration", "voice", "staff", "actual-notes", "accidental"))
_MARKS = {"grace": GRACE, "unpitched": UNPITCHED, "cue": CUE, "rest": 64, "chord": 128}
_REST, _CHORD = _MARKS["rest"], _MARKS["chord"]
_TIES = {"start": TIED_ON, "stop": TIED_BACK, "continue": TIED_ON | TIED_BACK}
_SEMITONES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_CLOSE = 1e-9


@dataclass(slots=True)
class Measure:
    element: Element
    number: str
    meter: tuple[int, int]
    filled: float = 0.0  # where its last note or rest ends
    sounded: float = 0.0  # where its last note ends
    skipped: float = 0.0  # how far <forward> went
    bar_rest: float = 0.0  # the length of a rest that stands for the whole bar


class Part:
    """`cells` holds one number for each of COLUMNS, note after note."""

    def __init__(self, element: Element, drums: dict[str, float], divisions: float) -> None:
        self.cells: list[float] = []
        self.measures: list[Measure] = []
        self.voices: dict[str, int] = {}  # numbered in order of appearance
        self.warnings: list[str] = []
        self.divisions = divisions
        self._drums = drums
        self._meter = values.NO_METER
        self._transpositions: dict[int | None, tuple[float, int]] = {}  # by staff; None is for all
        self._tuplet = 1  # the last tuplet that the divisions could not express
        self._drift = 0.0  # how far such rounding has put the file's own clock behind ours in this bar
        try:
            self._read(element)
        except ReadError as error:
            where = f"bar {self.measures[-1].number}: " if 0 < len(self.measures) <= MAX_BARS else ""
            raise ReadError(where + error.reason) from None

    def _read(self, part: Element) -> None:
        cells, voices, transpositions = self.cells, self.voices, self._transpositions
        measure = Measure(part, "", values.NO_METER)
        now = onset = full = 0.0
        bar, layer, voice = -1, "1", "1"  # notes that name no voice get a new one after each backup
        for tag, element, fields, flags in _events(part):
            if tag == "note":
                if flags & GRACE:
                    length = 0.0
                elif "actual-notes" in fields or "duration" not in fields:
                    length, now = self._uneven_length(element, fields, flags, now)
                else:
                    length = _duration(fields["duration"]) / self.divisions
                if flags & _CHORD:
                    voice = fields.get("voice") or voice
                else:
                    voice = fields.get("voice") or layer
                    onset = now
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
                    if "accidental" in fields and "alter" not in fields and fields["accidental"] != "natural":
                        self.warnings.append("accidentals without <alter> were read as naturals")
                    if transpositions:
                        semitones, letters = transpositions.get(staff) or transpositions.get(None, (0, 0))
                        pitch, step = pitch + semitones, (step + letters) % 7
                if element.get("print-object") == "no":
                    flags |= HIDDEN
                if voice not in voices:
                    voices[voice] = len(voices)
                cells += (onset, length, pitch, step, bar, staff, voices[voice], flags)
            elif tag == "measure":
                measure = self._begin(element)
                bar, layer, now, onset, full = bar + 1, "1", 0.0, 0.0, full_length(self._meter)
            elif tag == "backup":
                now = self._move(now, -_duration(fields.get("duration") or "0", signed=True))
                layer = str(int(layer) + 1)
            elif tag == "forward":
                now = self._move(now, _duration(fields.get("duration") or "0", signed=True))
                measure.skipped = max(measure.skipped, now)
            elif tag == "attributes":
                self._set_attributes(element)
                if not measure.filled and not measure.bar_rest:
                    measure.meter, full = self._meter, full_length(self._meter)

    def _begin(self, element: Element) -> Measure:
        number = element.get("number", "").strip()[:LONGEST_LABEL] or str(len(self.measures) + 1)
        self.measures.append(Measure(element, number, self._meter))
        check_limit(len(self.measures), MAX_BARS, "bars")
        self._drift = 0.0
        return self.measures[-1]

    def _set_attributes(self, attributes: Element) -> None:
        has_time = False
        for element in attributes:
            tag = element.tag
            if tag == "divisions":
                self.divisions = values.number(element.text, "divisions", lowest=1e-6)
            elif tag == "time" and not has_time:
                self._meter, has_time = values.meter(element), True
            elif tag == "transpose":
                staff = _staff(element.get("number")) if element.get("number") else None
                if staff is None:
                    self._transpositions.clear()
                self._transpositions[staff] = values.transposition(element)

    def _uneven_length(self, note: Element, fields: Fields, flags: int, now: float) -> tuple[float, float]:
        """The length and start of a note that has no duration, or whose tuplet may have been rounded."""
        if "duration" not in fields:
            length = values.written_length(note)
            if length is None and not flags & _REST:
                raise ReadError("a note has neither <duration> nor <type>")
            return length or 0.0, now
        length, tuplet = _duration(fields["duration"]) / self.divisions, _tuplet(fields["actual-notes"])
        if self.divisions % tuplet == 0:
            return length, now
        written = values.written_length(note)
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
        drum = self._drums.get("" if instrument is None else instrument.get("id"))
        if drum is not None:
            return drum, -1
        step, octave = note.findtext("unpitched/display-step"), note.findtext("unpitched/display-octave")
        return _pitch(step or "B", None, octave or "4")[0], -1


def full_length(meter: tuple[int, int]) -> float:
    return 4 * meter[0] / meter[1] if meter[1] else 0.0


def _events(part: Element) -> Iterator[tuple[str, Element, Fields, int]]:
    """Each note, backup and so on, with the texts and flags inside it.

    One filtered walk in C, as making a Python object for every element would take most of the time.
    """
    kind, event, flags = "", None, 0
    fields: Fields = {}
    for element in part.iter(*_EVENTS, *_TEXTS, *_MARKS, "tie", "tied"):
        tag = element.tag
        if tag in _TEXTS:
            fields[tag] = element.text
        elif tag in _EVENTS:
            yield kind, event, fields, flags
            kind, event, fields, flags = tag, element, {}, 0
        else:
            flags |= _MARKS.get(tag) or _TIES.get(element.get("type"), 0)
    yield kind, event, fields, flags


@lru_cache(maxsize=1024)
def _duration(text: str | None, signed: bool = False) -> float:
    return values.number(text, "duration", lowest=-1e18 if signed else 0)


@lru_cache(maxsize=1024)
def _staff(text: str | None) -> int:
    return max(int(values.number(text or "1", "staff", highest=1000)) - 1, 0)


@lru_cache(maxsize=1024)
def _tuplet(text: str | None) -> int:
    """The odd factor of a tuplet's size: 3 for a sextuplet."""
    size = max(int(values.number(text or "1", "actual-notes", highest=1e6)), 1)
    return size // (size & -size)


@lru_cache(maxsize=1024)
def _pitch(step: str | None, alter: str | None, octave: str | None) -> tuple[float, int]:
    letter = (step or "").strip().upper()
    if letter not in _SEMITONES:
        raise ReadError(f"<step> cannot be {letter[:20]!r}" if step else "a note has no pitch and is no rest")
    natural = _SEMITONES[letter] + 12 * (int(values.number(octave, "octave", -1, 10)) + 1)
    return natural + values.number(alter or "0", "alter", -12, 12), "CDEFGAB".index(letter)
