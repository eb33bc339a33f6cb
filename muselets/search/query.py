"""A query: reading it from note names or ABC, and finding where its pitches fit on a tape of lines.

A near match has a few wrong notes, or else one note more or one fewer. Pitches are quarter tones in a byte,
and differences wrap around, which lets NumPy scan millions of notes in a millisecond.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from muselets.errors import MuseletsError, ReadError
from muselets.readers import parse
from muselets.score import Piece
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import STEP_PITCH_CLASSES
from muselets.score.spelling import LETTERS, Pitch

MAX_QUERY_NOTES = 64
_MAX_QUERY_CHARACTERS = 2_000
_ACCIDENTALS = {"#": 1, "♯": 1, "b": -1, "♭": -1, "-": -1, "♮": 0, "↑": 0.5, "↓": -0.5}
_NAME = re.compile(r"([A-Ga-g])([#♯b♭♮↑↓]{0,2}|-{1,2}(?=\d))(\d)?(?:\(([1-9]\d{0,2}(?:/[1-9]\d{0,2})?)\))?")
_FIELD = re.compile(r"^[A-Za-z]:.*$", re.MULTILINE)
_NOT_NOTES = re.compile(r'^[A-Za-z]:.*$|\[[A-Za-z]:[^\]]*\]|"[^"]*"|![^!]*!', re.MULTILINE)
_FORMS = 'Write note names such as "E4 F#4 G#4", or ABC such as "E2 ^F^G|"'

KINDS = ("exact", "wrong note", "extra note", "missing note")
_NOTES_PER_WRONG_NOTE = 5
_MAX_WRONG_NOTES = 3
_SHORTEST_FOR_NEAR = 4
_SHORTEST_FOR_GAPS = 5
_OPENING = 3  # notes compared along the whole tape; the rest only where those fit
# A match may take one junction for each so many notes after the opening ones. Shorter runs fit by chance.
_NOTES_PER_JUNCTION = 2


class Alignment(NamedTuple):
    """Query note `notes[i]` lies `offsets[i]` notes after each of `starts`."""

    kind: str
    notes: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    differences: int


class Junctions(NamedTuple):
    """Steps from one place on a tape to another that is not the next, sorted by interval and then source."""

    source: np.ndarray
    target: np.ndarray
    first: np.ndarray  # for each of the 256 intervals, and then their number

    def of(self, interval: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.first[interval], self.first[interval + 1])
        return self.source[span], self.target[span]


def read_query(text: str) -> Phrase:
    """Note names are separated by spaces, and have an octave on every note or on none; all else is ABC."""
    if len(text) > _MAX_QUERY_CHARACTERS:
        raise MuseletsError(f"The query is longer than {_MAX_QUERY_CHARACTERS:,} characters, the limit")
    phrase = _from_names(text) or _from_abc(text)
    if not 2 <= len(phrase.events) <= MAX_QUERY_NOTES:
        raise MuseletsError(
            f"A query has 2 to {MAX_QUERY_NOTES} notes, and this has {len(phrase.events)}. {_FORMS}"
        )
    return phrase


def _from_names(text: str) -> Phrase | None:
    tokens = re.sub(r"(?<=[\d)]),", " ", text).split()
    names = [name for token in tokens if (name := _NAME.fullmatch(token))]
    if not names or len(names) < len(tokens) or len({name[3] is None for name in names}) > 1:
        return None
    if any(name[1].islower() for name in names) and not re.search("[#♯♭(]", text):
        return None  # in ABC a small letter is an octave higher
    if len({name[4] is None for name in names}) > 1:
        raise MuseletsError("Give a note value such as E4(1/8) on every note of the query, or on none")
    events, previous = [], 66.0
    for letter, accidentals, octave, value in (name.groups() for name in names):
        step = LETTERS.index(letter.upper())
        midi = float(STEP_PITCH_CLASSES[step] + sum(map(_ACCIDENTALS.__getitem__, accidentals)))
        previous = midi + 12 * (int(octave) + 1) if octave else previous + (midi - previous + 6) % 12 - 6
        events.append(Event((Pitch(previous, step),), 4 * Fraction(value or "1/4")))
    return Phrase(tuple(events), has_rhythm=names[0][4] is not None)


def _from_abc(text: str) -> Phrase:
    text = text.replace("\\n", "\n").strip()
    if stray := re.search(r"[#♯♭I-SUWYh-tw]", _NOT_NOTES.sub("", text)):
        raise MuseletsError(f"The query cannot be read at '{stray[0]}'. {_FORMS}")
    header = "" if text.startswith("X:") else "X:1\nL:1/8\n" if _FIELD.search(text) else "X:1\nL:1/8\nK:C\n"
    try:
        [piece, *_] = parse(f"{header}{text}\n".encode(), ".abc")
    except ReadError as error:
        piece = error
    if isinstance(piece, ReadError) or piece.warnings:
        cause = piece.reason if isinstance(piece, ReadError) else piece.warnings[0]
        raise MuseletsError(f"The query cannot be read ({cause.rpartition(': ')[2]}). {_FORMS}")
    return _top_notes(piece)


def _top_notes(piece: Piece) -> Phrase:
    notes = piece.notes.pitched()
    notes = notes[np.lexsort((notes.pitch, notes.onset))]
    notes = notes[np.diff(notes.onset, append=np.inf) > 0]
    lengths = np.append(np.diff(notes.onset), notes.duration[-1:])
    pitches = zip(map(Pitch, notes.pitch.tolist(), notes.step.tolist()))
    values = (Fraction(length).limit_denominator(384) for length in lengths.tolist())
    return Phrase(tuple(map(Event, pitches, values)))


def quarter_tones(pitch: np.ndarray) -> np.ndarray:
    return np.floor(2 * pitch + 0.5).astype(np.int64).astype(np.uint8)


def wrong_notes_allowed(notes: int) -> int:
    return 0 if notes < _SHORTEST_FOR_NEAR else min(max(notes // _NOTES_PER_WRONG_NOTE, 1), _MAX_WRONG_NOTES)


def alignments(tape: np.ndarray, query: np.ndarray, near: bool) -> Iterator[Alignment]:
    """Every place where the query fits. Places that run past the end of a line are the caller's to drop."""
    size, every, scan = len(query), np.arange(len(query)), _Scan(tape)
    allowed = wrong_notes_allowed(size) if near else 0
    starts, wrong = scan.with_wrong_notes(query, allowed)
    for count in range(allowed + 1):
        yield Alignment(KINDS[count > 0], every, every, starts[wrong == count], count)
    if not near or size < _SHORTEST_FOR_GAPS:
        return
    gaps = [("extra note", every, every + (every >= at)) for at in range(1, size)]
    gaps += [("missing note", np.delete(every, at), every[:-1]) for at in range(1, size - 1)]
    for kind, notes, offsets in gaps:
        yield Alignment(kind, notes, offsets, scan.exact(query[notes], offsets), 1)


def paths(
    tape: np.ndarray, ends: np.ndarray, junctions: Junctions, query: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places of each exact match that takes a few junctions, and how many. `ends` flags ends of lines."""
    allowed = (len(query) - _OPENING) // _NOTES_PER_JUNCTION
    if allowed < 1 or not len(junctions.source):
        return np.zeros((0, len(query)), np.int64), np.zeros(0, np.int8)
    intervals = np.diff(query).tolist()
    leads_on = (np.diff(tape, append=tape[:1]) == intervals[0]) & ~ends
    leads_on[junctions.of(intervals[0])[0]] = True
    at = np.flatnonzero(leads_on).astype(junctions.source.dtype)
    taken, is_source = np.zeros(len(at), np.int8), np.zeros(len(tape), bool)
    steps = [(at, at)]  # for each note of the query: where paths have come to, and from which before
    for interval in intervals:
        source, target = junctions.of(interval)
        straight = np.flatnonzero(~ends[at] & (tape.take(at + 1, mode="clip") - tape[at] == interval))
        is_source[source] = True
        free = np.flatnonzero(is_source[at] & (taken < allowed))
        is_source[source] = False
        first, stop = (np.searchsorted(source, at[free], side) for side in ("left", "right"))
        turns = np.repeat(stop - np.cumsum(stop - first), stop - first)
        turns += np.arange(len(turns))
        parent = np.concatenate([straight, np.repeat(free, stop - first)])
        at = np.concatenate([at[straight] + 1, target[turns]])
        taken = taken[parent] + (np.arange(len(parent)) >= len(straight))
        # Of paths that meet, only the straightest goes on.
        order = np.argsort(at.astype(np.int64) << 8 | taken, kind="stable")
        order = order[np.diff(at[order], prepend=-1) > 0]
        at, taken = at[order], taken[order]
        steps.append((at, parent[order].astype(at.dtype)))
    chosen, columns = np.flatnonzero(taken), []
    for at, parent in reversed(steps):
        columns.append(at[chosen])
        chosen = parent[chosen]
    return np.column_stack(columns[::-1]), taken[taken > 0]


def agreeing(found: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Which notes of a match are the query's: all but the wrong ones or the extra one."""
    if len(found) == len(query):
        shifts = found - query
        return shifts == shifts[np.argmax(np.bincount(shifts)[shifts])]
    agrees = np.ones(len(found), bool)
    if len(found) > len(query):
        shifts = found[:-1] - query
        agrees[np.argmax(np.append(shifts[:-1] != shifts[0], True))] = False
    return agrees


class _Scan:
    """One query's passes over the tape. Patterns that open alike share the work."""

    def __init__(self, tape: np.ndarray) -> None:
        self._tape = tape
        self._found: dict[bytes, np.ndarray] = {}

    def exact(self, pitches: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The starts after which, in some key, each pitch lies at its offset."""
        tape, intervals = self._tape, pitches - pitches[0]
        if (pattern := intervals.tobytes() + offsets.tobytes()) not in self._found:
            if len(pitches) <= _OPENING:
                starts = np.flatnonzero(_misses(self._everywhere(offsets), pitches, 0) == 0)
            else:
                starts = self.exact(pitches[:-1], offsets[:-1])
                starts = starts[: np.searchsorted(starts, len(tape) - offsets[-1])]
                starts = starts[tape[offsets[-1] :].take(starts) - tape.take(starts) == intervals[-1]]
            self._found[pattern] = starts
        return self._found[pattern]

    def with_wrong_notes(self, query: np.ndarray, allowed: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts with at most `allowed` wrong notes, and how many each has."""
        every = np.arange(len(query))
        # Of `allowed` + 1 stretches, one must be wholly right. Short ones are too common to help.
        stretches = np.array_split(every, allowed + 1)
        if len(stretches[-1]) < _OPENING:
            starts, columns = None, self._everywhere(every)
        else:
            found = np.concatenate([self.exact(query[each], each - each[0]) - each[0] for each in stretches])
            found = np.sort(found[(found >= 0) & (found + len(query) <= len(self._tape))])
            starts = found[np.diff(found, prepend=-1) > 0]
            columns = [self._tape[offset:].take(starts) for offset in every]
        # Likewise one of the first `allowed` + 1 notes is right, and fixes the key.
        fewest = reduce(np.minimum, (_misses(columns, query, anchor) for anchor in range(allowed + 1)))
        kept = np.flatnonzero(fewest <= allowed)
        return kept if starts is None else starts[kept], fewest[kept]

    def _everywhere(self, offsets: np.ndarray) -> list[np.ndarray]:
        places = max(len(self._tape) - int(offsets[-1]), 0)
        return [self._tape[offset:][:places] for offset in offsets]


def _misses(columns: list[np.ndarray], pitches: np.ndarray, anchor: int) -> np.ndarray:
    """For each start, how many notes are wrong in the key that makes the `anchor` note right."""
    misses, expected = np.zeros((2, len(columns[anchor])), np.uint8)
    for note, (column, interval) in enumerate(zip(columns, pitches - pitches[anchor], strict=True)):
        if note != anchor:
            np.add(columns[anchor], interval, out=expected)
            misses += np.not_equal(column, expected, out=expected.view(bool)).view(np.uint8)
    return misses
