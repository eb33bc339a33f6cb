"""What the views read: each staff's top line, and the notes that sound or are struck at each onset.

Each form holds a whole batch, piece after piece, and no run of notes or chords crosses from one to the next.
A form's `runs(n)` is n x runs: the rows of every n successive notes of a line, or chords of a piece.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from muselets.compiled import kernel
from muselets.score.batch import Batch, BatchNotes, begins, first_rows, in_order, spans, stable_order
from muselets.score.key import semitones
from muselets.score.lines import chord_numbers, staff_lines
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, chosen_notes
from muselets.words.unigrams import places_in, run_starts

# Staves are told apart by their place in the score, as far as this one, which stands for all the rest.
LAST_STAFF = 3
CLASS_BITS = 1 << np.arange(128) % 12
# A played note may overlap the next onset by this many quarter notes, or this share of itself, unheard.
_LEGATO, _LEGATO_SHARE = 0.06, 0.2
# Notes are struck together if they are closer than this share of the piece's typical time between onsets.
_ATTACK_SPREAD = 0.12
# An outer line skips notes that lie more than a 5th inside it, as it runs in the 3 attacks on either side.
_OUTER_REACH, _OUTER_CONTEXT = 7, 3
# A note continues the nearest one of the last 4 attacks, each attack back counting as 2.6 semitones.
_VOICE_MEMORY, _SEMITONES_PER_ATTACK = 4, 2.6


class Material:
    """A batch's notes in each form that a view may read. A form is made when it is first asked for."""

    def __init__(self, batch: Batch, parts: Parts = "all") -> None:
        self.batch, self.notes = batch, chosen_notes(batch, parts)

    @cached_property
    def melodies(self) -> "Melodies":
        return Melodies(self.notes, self.batch)

    @cached_property
    def chords(self) -> "SoundingChords":
        return SoundingChords(self.notes)

    @cached_property
    def voices(self) -> "Voices":
        return Voices(self.melodies, self.chords)

    @cached_property
    def attacks(self) -> "Attacks":
        return Attacks(self.notes, self.batch)

    @cached_property
    def treble(self) -> "OuterLine":
        return OuterLine(self.attacks, upper=True)

    @cached_property
    def bass(self) -> "OuterLine":
        return OuterLine(self.attacks, upper=False)


class Line(ABC):
    """Single notes, one line after another."""

    def __init__(self, pitch: np.ndarray, line: np.ndarray, length: np.ndarray) -> None:
        self.pitch = pitch  # semitones
        self.line = line  # ascending
        self.length = length  # quarter notes to the line's next onset
        self.runs = cache(partial(runs_within, line))

    def runs_without_repeats(self, notes: int) -> np.ndarray:
        rows = np.flatnonzero(begins(self.pitch) | begins(self.line))
        return rows[runs_within(self.line[rows], notes)]

    @abstractmethod
    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Found:
        """A word for each run. The last axis of each array of symbols follows the runs."""


class Melodies(Line):
    """The notes of the staves' top lines, line after line."""

    def __init__(self, notes: BatchNotes, batch: Batch) -> None:
        self.lines, self.batch = staff_lines(notes), batch
        self.notes, self.piece = self.lines.notes, self.lines.notes.piece
        super().__init__(semitones(self.notes.pitch), begins(self.lines.line).cumsum(), self.lines.length)
        self.place, self.staves = staff_places(self.line, self.piece)
        self.staff = np.minimum(self.place, LAST_STAFF)
        self.held = np.minimum(self.notes.duration, self.length)

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Found:
        return Found.in_columns(symbols, self.piece[runs[0]], lambda: places_in(self.lines, *runs[[0, -1]]))


class Chords:
    """One chord per onset. `pitch` has chord after chord, each from its bass up and without unisons."""

    def __init__(self, notes: BatchNotes, of_note: np.ndarray) -> None:
        """`of_note` is the chord in which each note is struck."""
        self.notes, self.of_note = notes, of_note
        heads = np.flatnonzero(begins(of_note))
        self.onset, self.bar, self.piece = notes.onset[heads], notes.bar[heads], notes.piece[heads]
        self.end, (first, size) = np.roll(self.onset, -1), spans(self.piece)
        self.end[first + size - 1] = np.maximum.reduceat(notes.onset + notes.duration, heads[first])
        keys = np.clip(semitones(notes.pitch), 0, 127)
        self.pitch, self.size, self.struck = _sounding(np.append(heads, len(notes)), self.stop, keys)
        self.first = np.cumsum(self.size) - self.size
        self.chord = np.repeat(np.arange(len(heads)), self.size)
        self.bass, self.top = self.pitch[self.first], self.pitch[self.first + self.size - 1]
        self.above_bass = self.pitch - self.bass[self.chord]
        self.classes = np.bitwise_or.reduceat(CLASS_BITS[self.above_bass], self.first)  # bit 0 is the bass
        self.runs = cache(partial(runs_within, self.piece))

    def __len__(self) -> int:
        return len(self.onset)

    @cached_property
    def stop(self) -> np.ndarray:
        """The first chord in which each note no longer counts."""
        return self.of_note + 1

    def first_from(self, quarters: np.ndarray, piece: np.ndarray) -> np.ndarray:
        """The first chord at or after each time, or the one after its piece's last."""
        return in_order(self.onset, self.piece).searchsorted(in_order(quarters, piece))

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Found:
        return Found.in_columns(symbols, self.piece[runs[0]], lambda: self._places(runs))

    def words_of(self, runs: np.ndarray, symbols: np.ndarray, length: np.ndarray) -> Found:
        """Words of unequal length, from the symbols of word after word."""
        first = np.cumsum(length) - length
        return Found.of(symbols, first, length, self.piece[runs[0]], lambda: self._places(runs))

    def _places(self, runs: np.ndarray) -> dict[str, Any]:
        return {"bar": self.bar[runs[0]], "start": self.onset[runs[0]], "end": self.end[runs[-1]]}


class SoundingChords(Chords):
    """All the pitches that sound at each onset, struck or held."""

    def __init__(self, notes: BatchNotes) -> None:
        super().__init__(notes, begins(chord_numbers(notes)).cumsum() - 1)

    @cached_property
    def stop(self) -> np.ndarray:
        notes = self.notes
        ends = notes.onset + notes.duration - np.minimum(_LEGATO, _LEGATO_SHARE * notes.duration)
        return np.maximum(self.first_from(ends, notes.piece), self.of_note + 1)


class Attacks(Chords):
    """The pitches that are struck together. No staff, note length, bar line or unit of time affects them."""

    def __init__(self, notes: BatchNotes, batch: Batch) -> None:
        self.batch, gaps, (first, size) = batch, np.diff(notes.onset), spans(notes.piece)
        typical = [_typical_gap(gaps[start : stop - 1]) for start, stop in pairwise([*first, len(notes)])]
        spread = _ATTACK_SPREAD * np.repeat(typical, size)
        super().__init__(notes, _attack_numbers(notes.piece, notes.onset, spread))
        self.gap = np.diff(self.onset)

    def groups(self, notes: int) -> tuple[np.ndarray, np.ndarray]:
        """Every so many successive notes, in chords or not: their outer attacks and sorted pitches."""
        rows = runs_within(self.piece[self.chord], notes)
        pitches = self.pitch.astype(np.int8)[rows]
        for last in range(1, notes):  # an insertion sort of all groups at once; `np.sort` takes them in turn
            for upper in range(last, 0, -1):
                pair = pitches[upper - 1 : upper + 1]
                pair[:] = np.minimum(*pair), np.maximum(*pair)
        return self.chord[rows[:: notes - 1]], pitches

    @cached_property
    def sixes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.groups(6)

    @cached_property
    def voice_steps(self) -> np.ndarray:
        """2 x steps: rows of `pitch`, the second continuing the voice of the first."""
        since = self.first[np.maximum(np.arange(len(self)) - _VOICE_MEMORY, first_rows(self.piece))]
        earlier = _nearest_earlier(self.pitch, self.chord, since, self.first)
        later = np.flatnonzero(earlier >= 0)
        return np.array([earlier[later], later])


class OuterLine(Line):
    """The highest or the lowest notes struck, less those of an accompaniment that falls between them."""

    def __init__(self, attacks: Attacks, upper: bool) -> None:
        self.attacks, pitch = attacks, attacks.top if upper else attacks.bass
        height = pitch if upper else -pitch
        around = np.minimum(*highest_beside(height, attacks.piece, _OUTER_CONTEXT))
        self.attack = np.flatnonzero(height >= around - _OUTER_REACH)
        # A line's last note has no length: that would be its written one.
        length = np.diff(attacks.onset[self.attack])
        super().__init__(pitch[self.attack], attacks.piece[self.attack], length)

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Found:
        return self.attacks.words(self.attack[runs[:: len(runs) - 1]], *symbols)


class Duets(NamedTuple):
    """Pair of staves after pair, each chord at which both sound and either moves."""

    staves: np.ndarray  # 2 x moves
    chord: np.ndarray
    upper: np.ndarray  # the pitches
    lower: np.ndarray
    runs: Callable[[int], np.ndarray]  # of one pair's moves, until either staff moves alone


class Voices:
    """The top lines of the first few staves, chord by chord. `state` and `pitch` are staves x chords."""

    MOST = 6  # the pairs of staves grow as the square
    SILENT, HELD, STRUCK = range(3)

    def __init__(self, melodies: Melodies, chords: SoundingChords) -> None:
        self.melodies, self.chords = melodies, chords
        self.staves = np.minimum(melodies.staves[melodies.piece.searchsorted(chords.piece)], self.MOST)
        # These two follow the notes of `melodies`.
        self.chord_of_note = chords.of_note[melodies.lines.rows]
        self.above_bass = (melodies.pitch - chords.bass[self.chord_of_note]) % 12
        rows = np.flatnonzero(melodies.place < self.MOST)
        struck = np.full((self.staves.max(initial=0), len(chords)), -1)
        struck[melodies.place[rows], self.chord_of_note[rows]] = rows
        latest = np.maximum.accumulate(struck, axis=1)
        sounds = (latest >= 0) & (chords.stop[melodies.lines.rows][latest] > np.arange(len(chords)))
        self.state = sounds.astype(np.int8) + (struck >= 0)
        self.pitch = melodies.pitch[latest]

    @cached_property
    def duets(self) -> Duets:
        pairs = np.array(np.triu_indices(len(self.state), 1))
        states = self.state[pairs]
        moves, both = np.maximum(*states) == self.STRUCK, np.minimum(*states) != self.SILENT
        breaks = (moves & ~both) | begins(self.chords.piece)
        at = np.flatnonzero(moves & both)
        pair = at // max(len(self.chords), 1)
        chord, staves = at - pair * len(self.chords), pairs.take(pair, axis=1)
        upper, lower = self.pitch.take(staves * len(self.chords) + chord)
        return Duets(staves, chord, upper, lower, partial(runs_within, breaks.cumsum()[at]))

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Found:
        return self.chords.words(self.duets.chord[runs[:: max(len(runs) - 1, 1)]], *symbols)


def runs_within(keys: np.ndarray, length: int) -> np.ndarray:
    """Length x runs: every run of successive rows that have one key. Keys ascend."""
    return run_starts(keys, length) + np.arange(length)[:, None]


def staff_places(staff: np.ndarray, piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From staves numbered through the batch: each row's staff within its piece, and how many that has."""
    first, size = spans(piece)
    top, bottom = np.minimum.reduceat(staff, first), np.maximum.reduceat(staff, first)
    return staff - np.repeat(top, size), np.repeat(bottom - top + 1, size)


def latest_equal(symbols: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """For each column of symbols from -16 to 15, the nearest equal one earlier in its piece, or -1."""
    codes = 32 ** np.arange(len(symbols)) @ symbols.astype(np.int64)
    order = stable_order(codes)
    repeats = np.flatnonzero(~(begins(codes[order]) | begins(piece[order])))
    earlier = np.full(len(piece), -1)
    earlier[order[repeats]] = order[repeats - 1]
    return earlier


def highest_beside(height: np.ndarray, piece: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the greatest height in so many rows of its piece before it, and after it."""
    before, after = np.full((2, len(height)), -np.inf)
    for shift in range(1, reach + 1):
        is_near = piece[shift:] == piece[:-shift]
        np.maximum(before[shift:], height[:-shift], out=before[shift:], where=is_near)
        np.maximum(after[:-shift], height[shift:], out=after[:-shift], where=is_near)
    return before, after


def _typical_gap(gaps: np.ndarray) -> float:
    """The median by time, not by count, which the tiny gaps within played chords would decide."""
    gaps = np.sort(gaps)
    return gaps[gaps.cumsum().searchsorted(gaps.sum() / 2)] if len(gaps) else 0.0


@kernel()
def _sounding(heads: np.ndarray, stop: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, ...]:
    """The chords' pitches, and for each chord how many sound and how many of those are struck."""
    chords, most = len(heads) - 1, 0
    for chord in range(chords):
        for row in range(heads[chord], heads[chord + 1]):
            most += stop[row] - chord
    pitches = np.empty(min(most, 128 * chords), np.int64)
    size, struck = np.zeros(chords, np.int64), np.zeros(chords, np.int64)
    since, until = np.zeros(128, np.int64), np.zeros(128, np.int64)
    first = used = 0
    for chord in range(chords):
        held, first = first, used
        for key in pitches[held:first]:
            if until[key] > chord:
                pitches[used] = key
                used += 1
        for row in range(heads[chord], heads[chord + 1]):
            key = pitch[row]
            if until[key] <= chord:  # a new pitch, put in its place
                at, used = used, used + 1
                while at > first and pitches[at - 1] > key:
                    pitches[at] = pitches[at - 1]
                    at -= 1
                pitches[at] = key
            struck[chord] += since[key] != chord + 1
            since[key], until[key] = chord + 1, max(until[key], stop[row])
        size[chord] = used - first
    return pitches[:used], size, struck


@kernel()
def _attack_numbers(piece: np.ndarray, onset: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A note joins an attack if it is within `spread` of its last note, and twice that of its first."""
    attack = np.zeros(len(onset), np.int64)
    first = 0
    for row in range(1, len(onset)):
        gap = onset[row] - onset[row - 1]
        is_late = gap > spread[row] or (gap > 0 and onset[row] - onset[first] > 2 * spread[row])
        attack[row] = attack[row - 1]
        if is_late or piece[row] != piece[first]:
            attack[row] += 1
            first = row
    return attack


@kernel()
def _nearest_earlier(
    pitch: np.ndarray, attack: np.ndarray, since: np.ndarray, first: np.ndarray
) -> np.ndarray:
    """For each note, the nearest of the rows from its attack's `since` to before its `first`, or -1."""
    nearest = np.empty(len(pitch), np.int64)
    for row in range(len(pitch)):
        least, best = np.inf, -1
        for other in range(since[attack[row]], first[attack[row]]):
            distance = abs(pitch[row] - pitch[other]) + _SEMITONES_PER_ATTACK * (attack[row] - attack[other])
            if distance < least:
                least, best = distance, other
        nearest[row] = best
    return nearest
