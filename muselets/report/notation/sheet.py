"""Music that is ready to be written down, and how notes get there: into chords and voices, on a grid."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from muselets.report.notation.rhythm import PLAYED, PLAYED_QUICKLY, QUARTER, WRITTEN, Cell, Meter, fit_grid
from muselets.score.spelling import Pitch

_MAX_VOICES = 4
_MAX_PLAYED_VOICES = 2
# A player's chord is spread by up to this many quarter notes.
_SPREAD = 0.08
# A played note that sounds for this share of the way to the next one is written as lasting until it.
_LEGATO = 0.45
_LONGEST_GAP = 0.6  # quarter notes
_GRACE_LENGTH = QUARTER // 8  # as heard


class Chord(NamedTuple):
    """One or more notes of one voice. Times are in ticks."""

    start: int
    end: int
    pitches: tuple[Pitch, ...]
    telling: frozenset[Pitch] = frozenset()  # the pitches to colour
    graces: tuple[Pitch, ...] = ()


class Voice(NamedTuple):
    chords: list[Chord]  # in order, without overlaps; the gaps are rests
    cells: list[Cell]  # the grid on which they lie


class Staff(NamedTuple):
    clef: str  # treble, tenor (an octave below it), alto, bass, or rhythm for a single line
    voices: list[Voice]
    name: str = ""


class Bar(NamedTuple):
    start: int
    end: int
    downbeat: int  # before `start` in a pickup
    meter: Meter


@dataclass(frozen=True)
class Sheet:
    bars: list[Bar]
    staves: list[Staff]
    signature: int = 0  # sharps, or minus the flats
    stems: bool = True
    barlines: bool = True
    rests: bool = True

    def sounds(self, telling_only: bool = False) -> list[tuple[float, float, float]]:
        """The start, length and MIDI pitch of every note, counted from the first. Grace notes lead in."""
        notes = []
        for chord in (chord for staff in self.staves for voice in staff.voices for chord in voice.chords):
            pitches, graces = (chord.telling, ()) if telling_only else (chord.pitches, chord.graces)
            notes += [(chord.start, chord.end - chord.start, pitch.midi) for pitch in pitches]
            for early, pitch in enumerate(reversed(graces), start=1):
                notes.append((chord.start - early * _GRACE_LENGTH, _GRACE_LENGTH, pitch.midi))
        first = min((start for start, _, _ in notes), default=0)
        return sorted(((start - first) / QUARTER, length / QUARTER, pitch) for start, length, pitch in notes)


class Note(NamedTuple):
    start: float
    end: float  # equals `start` for a grace note
    voice: int
    pitch: Pitch
    telling: bool


@dataclass
class _Stack:
    """Notes that will share a stem."""

    start: float
    end: float
    notes: list[Note]


def staff_voices(notes: list[Note], bars: list[Bar], played: bool) -> list[Voice]:
    """`notes` are in order of time, and `played` ones are quantised. The highest voice comes first."""
    graces = [note for note in notes if note.end == note.start]
    lines = _lines(_stacks([note for note in notes if note.end > note.start], played), played)
    lines.sort(key=lambda line: -fmean(note.pitch.midi for stack in line for note in stack.notes))
    return [_on_grid(line, graces, bars, played) for line in lines]


def _snap(cells: list[Cell], time: float) -> int:
    at = bisect_right(cells, (time + 1e-6) * QUARTER, key=attrgetter("start"))
    return cells[max(at - 1, 0)].nearest(time)


def _stacks(notes: list[Note], played: bool) -> list[_Stack]:
    moments: list[list[Note]] = []
    for note in notes:
        first = moments[-1][0] if moments else None
        # In a trill each note has ended by the next, unlike those of a spread chord.
        if first and note.start - first.start < (
            min(_SPREAD, 0.7 * (first.end - first.start)) if played else 1e-6
        ):
            moments[-1].append(note)
        else:
            moments.append([note])
    stacks = []
    for moment in moments:
        shortest = min(note.end - note.start for note in moment)

        def stem(note: Note, shortest: float = shortest) -> tuple[int, float]:
            length = note.end - note.start
            return note.voice, length > 2 * shortest + 0.25 if played else round(length, 5)

        for _, group in groupby(sorted(moment, key=stem), stem):
            together = list(group)
            stacks.append(_Stack(moment[0].start, max(note.end for note in together), together))
    return stacks


def _lines(stacks: list[_Stack], played: bool) -> list[list[_Stack]]:
    """Keep the file's voices, and open another only for notes that overlap."""
    lines: list[list[_Stack]] = []
    for stack in stacks:
        overlap = max(0.6 * (stack.end - stack.start), 0.2) if played else 1e-6
        own = [line for line in lines if line[-1].notes[0].voice == stack.notes[0].voice]
        room = len(lines) < (_MAX_PLAYED_VOICES if played else _MAX_VOICES)
        free = [
            line
            for line in (own if room else own + lines)
            if line[-1].start < stack.start and line[-1].end <= stack.start + overlap
        ]
        if room and not free:
            lines.append([stack])
            continue
        height = stack.notes[0].pitch.midi
        line = min(free or own or lines, key=lambda line: abs(line[-1].notes[0].pitch.midi - height))
        if line[-1].start == stack.start:
            line[-1].notes += stack.notes
        else:
            line.append(stack)
    return lines


def _played_end(stack: _Stack, following: float) -> float:
    """Where a player lets go says little: a note lasts until the next, or ends on an eighth before a rest."""
    gap = following - stack.end
    if gap < min((1 - _LEGATO) * (following - stack.start), _LONGEST_GAP):
        return following
    next_eighth = int(2 * (stack.start + _SPREAD)) + 1
    return min(max(round(2 * stack.end), next_eighth) / 2, following)


def _is_lost(stack: _Stack, end: float, cells: list[Cell]) -> bool:
    return any(note.telling for note in stack.notes) and _snap(cells, stack.start) >= _snap(cells, end)


def _on_grid(line: list[_Stack], graces: list[Note], bars: list[Bar], played: bool) -> Voice:
    starts = [stack.start for stack in line]
    following = [*starts[1:], bars[-1].end / QUARTER]
    ends = [
        _played_end(stack, limit) if played else min(stack.end, limit)
        for stack, limit in zip(line, following, strict=True)
    ]
    times = sorted({round(time, 7) for time in starts + ends})
    cells = []
    for bar in bars:
        grid = fit_grid(*bar, times, PLAYED if played else WRITTEN)
        # Coloured notes are what the reader came for, so they get a finer grid rather than share a stem.
        low, high = bar.start / QUARTER, bar.end / QUARTER
        spans = ((stack, end) for stack, end in zip(line, ends, strict=True) if low <= stack.start < high)
        if played and any(_is_lost(stack, end, grid) for stack, end in spans):
            grid = fit_grid(*bar, times, PLAYED_QUICKLY)
        cells += grid

    chords: list[Chord] = []
    waiting: list[Note] = []  # notes too short for the grid join the next chord
    for stack, end in zip(line, ends, strict=True):
        start, stop = _snap(cells, stack.start), _snap(cells, end)
        waiting += stack.notes
        if stop > start:
            pitches = tuple(sorted({note.pitch for note in waiting}))
            telling = frozenset(note.pitch for note in waiting if note.telling)
            place = (stack.start, stack.notes[0].voice)
            own = [note for note in graces if (note.start, note.voice) == place]
            for note in own:
                graces.remove(note)
            chords.append(Chord(start, stop, pitches, telling, tuple(note.pitch for note in own)))
            waiting = []
    return Voice(chords, cells)
