"""Humdrum files with **kern spines.

From the bottom up: what a token means, how spines split and join, which spines make a part, how a score's
records keep the time, and how a file holds several scores. All tokens on a line start together.
"""

import heapq
import html
import re
import struct
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from muselets.errors import ReadError
from muselets.readers.text import MAX_PIECES, lines_of
from muselets.score import Notes, Piece
from muselets.score.assemble import MOST_WARNINGS, NO_METER, assemble, numbered_bars, summed_meter
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, check_limit
from muselets.score.piece import NATURALS, TICK_TOLERANCE, TICKS_PER_QUARTER

_MAX_TOKEN = 1000
_RECIPROCAL = re.compile(r"(\d+)(?:%(\d+))?")
_PITCH = re.compile(r"([a-gA-G])\1*")
_METER = re.compile(r"(?:\*M|\+)\(?(\d{1,3}(?:\+\d{1,3}){0,30})\)?/(\d{1,3}(?:%\d{1,3})?)")
DISJUNCT = 2  # in place of True, for a tie that leads on over a gap
# Duration in ticks, pitch, step, unpitched, hidden, tied on, tied back, and whether it is its token's first.
_NOTE = struct.Struct("8d")
_MOST_NOTE_BYTES = MAX_NOTES * _NOTE.size

_PATHS = frozenset(("*^", "*v", "*x", "*+", "*-"))
_NUMBERED = re.compile(r"\*(staff|part)(\d{1,4})(/\d{1,4})?")

_TWO_STAFF_INSTRUMENT = re.compile("piano|forte|cemba|clavi|organ|porta|reedo|hammd|celes|arpa|accor|synth")

Record = tuple[int, str]  # line number and text

_BAR_NUMBER = re.compile(r"=[^\d\t]{0,3}(\d{1,9}[a-z]?)")

# OTL@@DE is the title in its original language, and OTL@EN a translation.
_TITLE = re.compile(r"!!!\s?(OTL|OPR)(\d*)(@@\w*)?(@\w*)?\s*:(.+)")
_OPENING = re.compile(r"\s*+(?:\*\*\S*+\s*+)++")


@lru_cache(maxsize=2**15)
def _token(text: str) -> tuple[float | None, bytes]:
    """The duration (None where none is given) and packed notes of a note, rest or chord.

    A chord lasts as its first note, whose length the others may leave out.
    """
    check_limit(len(text), _MAX_TOKEN, "characters in one token")
    members = text.split()
    durations = [_duration(member) for member in members]
    first = next((duration for duration in durations if duration is not None), None)
    tied_back = "]" in text or "_" in text  # older files close a tie on any one note of the chord
    notes = b""
    for member, duration in zip(members, durations, strict=True):
        letters = _PITCH.search(member)
        if "r" in member or not (letters or "R" in member):
            continue
        name = letters[0] if letters else "b"
        step = "cdefgab".index(name[0].lower())
        octave = 3 + len(name) if name.islower() else 4 - len(name)
        pitch = 12 * (octave + 1) + NATURALS[step] + member.count("#") - member.count("-")
        if not -24 <= pitch <= 168:
            raise ReadError(f"{member[:20]!r} is not a possible pitch")
        length = (first or 0) if duration is None else duration
        tied_on = DISJUNCT if "[[" in member or "__" in member else "[" in member or "_" in member
        notes += _NOTE.pack(length, pitch, step, "R" in member, "yy" in member, tied_on, tied_back, not notes)
    return first, notes


def _duration(member: str) -> float | None:
    if "q" in member or "Q" in member:
        return 0
    if not (match := _RECIPROCAL.search(member)):
        return None
    wholes, parts = _whole_notes(match[0])
    return 4 * TICKS_PER_QUARTER * wholes / parts * (2 - 0.5 ** member.count("."))


def _whole_notes(reciprocal: str) -> tuple[int, int]:
    """A length as a fraction of a whole note: 4 is 1/4, 3%2 is 2/3, 0 (a breve) is 2, 00 is 4."""
    parts, _, wholes = reciprocal.partition("%")
    if len(parts) > 9 or len(wholes) > 9 or (wholes and not int(wholes)):
        raise ReadError(f"{reciprocal[:20]!r} is not a note length")
    return (int(wholes or 1), int(parts)) if int(parts) else (2 ** len(parts), 1)


def _meter(text: str) -> tuple[int, int]:
    """A meter whose beat is no simple note is restated: *M2/0 as 4/1, and *M3/3%2 as 6/3."""
    terms = []
    at = 0
    while match := _METER.match(text, at):
        wholes, parts = _whole_notes(match[2])
        terms.append((wholes * sum(map(int, match[1].split("+"))), parts))
        at = match.end()
    return summed_meter(terms)


@dataclass(eq=False, slots=True)
class Track:
    """A spine as it was opened, with all the sub-spines that it later splits into."""

    place: tuple[int, int]  # sorts from left to right
    is_kern: bool = False
    part: int = 0  # 0 where the file gives no number, as for `staff`
    staff: int = 0
    instrument: str = ""  # a code such as "violn"
    name: str = ""
    voices: int = 1
    free_voices: list[int] = field(default_factory=list)  # a heap


@dataclass(eq=False, slots=True)
class Spine:
    track: Track
    voice: int = 0
    staff: int = 0
    meter: tuple[int, int] = NO_METER
    percussion: bool = False
    alternative: bool = False  # an ossia, or another reading of the same passage
    lane: int = 0
    end: float = 0  # when its last note or rest ends, in ticks


# What all the notes of a stretch of one spine share: track, voice, staff, and whether they are unpitched.
Lane = tuple[Track, int, int, bool]


class Spines:
    def __init__(self, count: int) -> None:
        check_limit(count, MAX_PARTS, "spines")
        self.tracks = [Track((column, 0)) for column in range(count)]
        self.all = [Spine(track) for track in self.tracks]
        self.kern: list[tuple[int, Spine]] = []  # with their columns
        self.meter = NO_METER  # that of the rightmost spine that has one
        self.lanes: dict[Lane, int] = {}
        self.braced: set[int] = set()  # staves that share a spine, such as dynamics, with the next staff

    def interpret(self, fields: list[str]) -> None:
        left = None
        for spine, text in zip(self.all, fields, strict=True):
            if text.startswith("*S/"):  # one of several readings: the first that is no ossia counts
                spine.alternative = text == "*S/ossia" or (text != "*S/fin" and left is spine.track)
                left = left if spine.alternative else spine.track
            elif len(text) > 2:
                self._describe(spine, text)
        if not _PATHS.isdisjoint(fields):
            self._follow_paths(fields)
        self.kern, self.meter = [], NO_METER
        for column, spine in enumerate(self.all):
            if spine.track.is_kern:
                self.kern.append((column, spine))
                lane = (spine.track, spine.voice, spine.staff, spine.percussion)
                spine.lane = self.lanes.setdefault(lane, len(self.lanes))
                self.meter = spine.meter if spine.meter[0] else self.meter

    def _describe(self, spine: Spine, text: str) -> None:
        track = spine.track
        if text.startswith("**"):
            track.is_kern = track.is_kern or text == "**kern"
        elif text.startswith("*M") and (text[2] in "?X(" or text[2].isdigit()):
            spine.meter = _meter(text)
        elif text.startswith("*clef"):
            spine.percussion = text.startswith("*clefX")
        elif text.startswith(('*I"', "*I:")):
            track.name = track.name or text[3:].strip()
        elif text.startswith("*I") and text[2].islower():
            track.instrument = track.instrument or text[2:]
        elif match := _NUMBERED.match(text):
            if match[1] == "part":
                track.part = track.part or int(match[2])
                return
            spine.staff = int(match[2])
            track.staff = track.staff or spine.staff
            if match[3]:
                self.braced.add(min(spine.staff, int(match[3][1:])))

    def _follow_paths(self, fields: list[str]) -> None:
        following: list[Spine] = []
        swapped = []
        for path, group in groupby(zip(fields, self.all, strict=True), key=lambda pair: pair[0]):
            spines = [spine for _, spine in group]
            if path == "*v":
                following.append(_join_spines(spines))
                continue
            for spine in spines:
                if path == "*-":
                    heapq.heappush(spine.track.free_voices, spine.voice)
                    continue
                following.append(spine)
                if path == "*^":
                    following.append(_split_spine(spine))
                elif path == "*+":
                    self.tracks.append(Track((spine.track.place[0], len(self.tracks))))
                    following.append(Spine(self.tracks[-1], meter=spine.meter))
                elif path == "*x":
                    swapped.append(len(following) - 1)
        if len(swapped) % 2:
            raise ReadError("*x has no second *x to change places with")
        for left, right in zip(swapped[::2], swapped[1::2], strict=True):
            following[left], following[right] = following[right], following[left]
        check_limit(max(len(following), len(self.tracks)), MAX_PARTS, "spines")
        self.all = following


def _split_spine(spine: Spine) -> Spine:
    track = spine.track
    if track.free_voices:
        return replace(spine, voice=heapq.heappop(track.free_voices))
    track.voices += 1
    return replace(spine, voice=track.voices - 1)


def _join_spines(spines: list[Spine]) -> Spine:
    kept = min((spine for spine in spines if spine.track is spines[0].track), key=lambda spine: spine.voice)
    for spine in spines:
        if spine is not kept:
            heapq.heappush(spine.track.free_voices, spine.voice)
    kept.end = max(spine.end for spine in spines)
    kept.alternative = all(spine.alternative for spine in spines)
    return kept


def parts_of(spines: Spines) -> list[list[Track]]:
    """Each part's tracks, top first. The rightmost spine is the top unless *part or *staff says otherwise."""
    tracks = sorted((track for track in spines.tracks if track.is_kern), key=lambda t: t.place, reverse=True)
    if all(track.staff for track in tracks):
        tracks.sort(key=lambda track: track.staff)
    if all(track.part for track in tracks):
        tracks.sort(key=lambda track: track.part)
    parts: list[list[Track]] = []
    for track in tracks:
        if parts and _same_part(parts[-1][-1], track, spines.braced):
            parts[-1].append(track)
        else:
            parts.append([track])
    return parts


def _same_part(upper: Track, lower: Track, braced: set[int]) -> bool:
    if upper.part and lower.part:
        return upper.part == lower.part
    if upper.instrument != lower.instrument or len({upper.name, lower.name} - {""}) > 1:
        return False
    if _TWO_STAFF_INSTRUMENT.fullmatch(upper.instrument):
        return True
    return bool(upper.staff) and (
        upper.staff == lower.staff or (upper.staff in braced and not upper.instrument)
    )


def places(spines: Spines, parts: list[list[Track]]) -> list[tuple[int, int, int, bool]]:
    """Part, staff, voice and whether it is unpitched, for each of `spines.lanes`."""
    homes: dict[Track, tuple[int, int, int, dict[int, int]]] = {}
    for part, tracks in enumerate(parts):
        staves: dict[int, int] = {}
        first_voice = 0
        for index, track in enumerate(tracks):
            staff = staves.setdefault(track.staff or -1 - index, len(staves))
            homes[track] = (part, staff, first_voice, staves)
            first_voice += track.voices
    rows = []
    for track, voice, written_staff, percussion in spines.lanes:
        part, staff, first_voice, staves = homes[track]
        rows.append((part, staves.get(written_staff, staff), first_voice + voice, percussion))
    return rows


def read_score(records: list[Record], title: str, tune: str) -> Piece:
    first_number, first = records[0]
    columns = len(first.split())
    if columns > 1 and "\t" not in first:
        raise ReadError(f"line {first_number}: spaces separate the spines, where Humdrum needs tabs")
    score = _Score(columns)
    score.read(records)
    return score.piece(title=title, tune=tune)


def _tidied(fields: list[str], columns: int) -> list[str]:
    """Drop blanks, and the extra tabs that line columns up. An empty field stands for a null token."""
    fields = [field.strip() for field in fields]
    filled = [field for field in fields if field]
    if len(filled) == columns:
        return filled
    if len(fields) < columns or any(fields[columns:]):
        raise ReadError(f"the number of fields ({len(filled)}) is not that of the spines ({columns})")
    null = {"*": "*", "=": "="}.get(filled[0][0], ".")
    return [field or null for field in fields[:columns]]


def _hold_over_gaps(notes: Notes, tied_on: np.ndarray, tied_back: np.ndarray) -> None:
    """Lengthen each note with a disjunct tie, [[, as far as its next note, if the tie arrives there."""
    onset, duration, pitch, part = notes.onset, notes.duration, notes.pitch, notes.part
    order = np.lexsort((onset, pitch, part))
    head, tail = order[:-1], order[1:]
    joined = (tied_on[head] == DISJUNCT) & (tied_back[tail] > 0)
    joined &= (pitch[head] == pitch[tail]) & (part[head] == part[tail]) & (duration[head] > 0)
    head, tail = head[joined], tail[joined]
    duration[head] = np.maximum(duration[head], onset[tail] - onset[head])


class _Score:
    def __init__(self, columns: int) -> None:
        self.spines = Spines(columns)
        self.now: float = 0  # when the last line of notes starts, in ticks
        self.end: float = 0
        self.notes = bytearray()
        self.places: list[float] = []  # flat: onset, bar and lane for each token that has notes
        self.bar_onsets: list[float] = []
        self.meters: list[tuple[int, int]] = []
        self.printed: dict[int, str] = {}
        self.next_number: str | None = ""  # set between a bar line and the first data after it
        self.warnings: dict[str, int] = {}  # with the line where each first applies
        self.fault = ""  # the first that cost a token

    def read(self, records: list[Record]) -> None:
        columns = len(self.spines.all)
        try:
            for number, line in records:
                if not columns:
                    self.warnings["text after the end of the score (*-) is ignored"] = number
                    break
                fields = line.split("\t")
                if len(fields) != columns or "" in fields or " " in line:
                    fields = _tidied(fields, columns)
                kind = fields[0][0]
                if kind == "=":
                    match = _BAR_NUMBER.search(line)
                    self.next_number = match[1] if match else self.next_number or ""
                elif kind == "*":
                    if "*-" in line or "*v" in line:
                        self.end = self._latest_end()
                    self.spines.interpret(fields)
                    columns = len(self.spines.all)
                else:
                    self._data(number, fields)
        except ReadError as error:
            raise ReadError(f"line {number}: {error.reason}") from None

    def _data(self, number: int, fields: list[str]) -> None:
        starting = []
        now = -1.0
        for column, spine in self.spines.kern:
            if (text := fields[column]) != ".":
                try:
                    starting.append((spine, _token(text)))
                except ReadError as error:
                    self._pass_over(number, error)
                    continue
                if spine.end > now:
                    now = spine.end
        if not starting:
            if self.next_number is not None:
                self._start_bar_under_held_notes()
            return
        if now < self.now - TICK_TOLERANCE:  # these spines were silent with no rest: follow the others
            now = min((s.end for _, s in self.spines.kern if s.end > self.now), default=self.now)
        self.now = now
        if self.next_number is not None:
            self._start_bar(now)
        bar, soonest = len(self.bar_onsets) - 1.0, now - TICK_TOLERANCE
        for spine, (duration, notes) in starting:
            if 0 < spine.end < soonest:
                self.warnings.setdefault("the rhythms of the spines do not add up to the same time", number)
            spine.end = now + (duration or 0)
            if notes:
                if duration is None:
                    self.warnings.setdefault("a note with no length is read as a grace note", number)
                if not spine.alternative:
                    self.places += (now, bar, spine.lane)
                    self.notes += notes
        if len(self.notes) > _MOST_NOTE_BYTES:
            check_limit(len(self.notes) // _NOTE.size, MAX_NOTES, "notes")

    def _pass_over(self, number: int, error: ReadError) -> None:
        self.fault = self.fault or f"line {number}: {error.reason}"
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings.setdefault(f"{error.reason}, so it is left out", number)

    def _start_bar_under_held_notes(self) -> None:
        """Where every spine holds a note over the bar line, only the meter says where the line falls."""
        if self.bar_onsets and self.meters[-1] != NO_METER:
            beats, beat = self.meters[-1]
            onset = self.bar_onsets[-1] + 4 * TICKS_PER_QUARTER * beats / beat
            if self.now < onset < min((s.end for _, s in self.spines.kern), default=0) - TICK_TOLERANCE:
                self._start_bar(onset)

    def _latest_end(self) -> float:
        return max([self.end, *(spine.end for _, spine in self.spines.kern)])

    def _start_bar(self, onset: float) -> None:
        if self.bar_onsets and onset - self.bar_onsets[-1] <= TICK_TOLERANCE:
            del self.bar_onsets[-1], self.meters[-1]
        if self.next_number:
            self.printed[len(self.bar_onsets)] = self.next_number
        self.bar_onsets.append(onset)
        self.meters.append(self.spines.meter)
        self.next_number = None
        check_limit(len(self.bar_onsets), MAX_BARS, "bars")

    def piece(self, **about: Any) -> Piece:
        parts = parts_of(self.spines)
        if not parts:
            raise ReadError("it has no **kern spine")
        if not self.bar_onsets or (self.fault and not self.notes):
            raise ReadError(self.fault or "it has no notes")
        columns = np.frombuffer(self.notes).reshape(-1, 8).T
        duration, pitch, step, unpitched, hidden, tied_on, tied_back, is_first = columns
        of_tokens = np.fromiter(self.places, float, len(self.places)).reshape(-1, 3)
        onset, bar, lane = of_tokens.take(is_first.cumsum(dtype=int) - 1, axis=0).T
        end = self._latest_end()
        if len(self.bar_onsets) > 1 and end <= self.bar_onsets[-1]:  # only grace notes follow the last line
            del self.bar_onsets[-1], self.meters[-1]
            bar = np.minimum(bar, len(self.meters) - 1)
        edges = pairwise([*self.bar_onsets, end])
        lengths = [(stop - start) / TICKS_PER_QUARTER for start, stop in edges]
        bars = numbered_bars(lengths, self.meters, self.printed)
        part, staff, voice, percussion = np.array(places(self.spines, parts)).take(lane.astype(int), 0).T
        notes = Notes.from_columns(
            onset=onset / TICKS_PER_QUARTER,
            duration=duration / TICKS_PER_QUARTER,
            pitch=pitch,
            bar=bar,
            part=part,
            staff=staff,
            voice=voice,
            step=step,
            grace=duration == 0,
            unpitched=unpitched + percussion,
            hidden=hidden,
        )
        if (tied_on == DISJUNCT).any():
            _hold_over_gaps(notes, tied_on, tied_back)
        names = [
            next((track.name for track in tracks if track.name), tracks[0].instrument) for tracks in parts
        ]
        warnings = [f"line {number}: {warning}" for warning, number in self.warnings.items()]
        if self.spines.all:
            warnings.append("it ends without *-, so it may be cut short")
        return assemble(notes, bars, names, tied_on=tied_on, tied_back=tied_back, warnings=warnings, **about)


@dataclass
class _Segment:
    records: list[Record] = field(default_factory=list)
    titles: list[tuple[tuple[bool, ...], str]] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        last = self.records[-1][1] if self.records else ""
        return last.startswith("*-")

    @property
    def title(self) -> str:
        return html.unescape(min(self.titles, key=lambda title: title[0])[1].strip()) if self.titles else ""


def parse(data: bytes) -> list[Piece | ReadError]:
    """One entry per score. In a file of several, one that cannot be read is a ReadError in its place."""
    segments = [segment for segment in _segments(data) if segment.records]
    if not segments:
        raise ReadError("it is not Humdrum data: no line starts with **kern")
    if len(segments) == 1:
        return [read_score(segments[0].records, segments[0].title, "")]
    results: list[Piece | ReadError] = []
    for position, segment in enumerate(segments, 1):
        try:
            results.append(read_score(segment.records, segment.title, str(position)))
        except ReadError as error:
            results.append(ReadError(f"segment {position}: {error.reason}"))
    return results


def _segments(data: bytes) -> list[_Segment]:
    segment = _Segment()
    segments = [segment]
    for number, line in enumerate(lines_of(data), 1):
        start = line.lstrip()[:1]
        if start == "!":
            title = _TITLE.match(line)
            # A title may follow its score, so only a second one after the end belongs to the next score.
            follows = line.startswith("!!!!SEGMENT") or (title and segment.titles and segment.ended)
            if follows and segment.records:
                segments.append(segment := _Segment())
            if title:
                rank = (title[1] != "OTL", bool(title[4]), bool(title[2]))
                segment.titles.append((rank, title[5]))
        elif start == "*" and _OPENING.fullmatch(line):
            if segment.records:
                segments.append(segment := _Segment())
            check_limit(len(segments), MAX_PIECES, "segments")
            segment.records.append((number, line))
        elif start and segment.records:
            segment.records.append((number, line))
    return segments
