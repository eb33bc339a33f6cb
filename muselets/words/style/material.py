"""What the views read: each staff's top line, and the notes that sound at each onset."""

from collections.abc import Sequence

import numpy as np

from muselets.compiled import kernel
from muselets.score import Bars, Notes
from muselets.score.key import semitones
from muselets.score.lines import chord_numbers, staff_lines
from muselets.words.occurrences import Occurrences

# Staves are told apart by their place in the score, as far as this one, which stands for all the rest.
LAST_STAFF = 3
# A played note may overlap the next onset by this many quarter notes, or this share of itself, unheard.
_LEGATO, _LEGATO_SHARE = 0.06, 0.2


class Melodies:
    """The notes of the staves' top lines, line after line."""

    def __init__(self, notes: Notes, bars: Bars) -> None:
        self.lines, self.bars = staff_lines(notes), bars
        self.notes = self.lines.notes
        self.pitch = semitones(self.notes.pitch)
        self.line = np.cumsum(np.diff(self.lines.line, prepend=self.lines.line[:1]) != 0)
        self.staff = np.minimum(self.line, LAST_STAFF)
        self.held = np.minimum(self.notes.duration, self.lines.length)
        self.end = self.notes.onset + self.held

    def runs(self, notes: int, repeats: bool = True) -> np.ndarray:
        """Notes x runs: the rows of every so many notes in a line, with or without repeated notes."""
        rows = np.arange(len(self.pitch))
        if not repeats:
            rows = rows[(np.diff(self.pitch, prepend=-1) != 0) | (np.diff(self.line, prepend=-1) != 0)]
        runs = rows[np.arange(notes)[:, None] + np.arange(len(rows) - notes + 1)]
        return runs[:, self.line[runs[0]] == self.line[runs[-1]]]

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Occurrences:
        first, notes = runs[0], self.notes
        return Occurrences.of(
            *_side_by_side(symbols),
            part=notes.part[first],
            staff=notes.staff[first],
            bar=notes.bar[first],
            start=notes.onset[first],
            end=self.end[runs[-1]],
        )


class Chords:
    """One chord per onset: all the pitches that sound then, struck or held, each once."""

    def __init__(self, notes: Notes) -> None:
        chord = chord_numbers(notes)
        heads = np.flatnonzero(np.diff(chord, prepend=-1))
        self.onset, self.bar = notes.onset[heads], notes.bar[heads]
        last = (notes.onset + notes.duration).max(initial=0)
        self.end = np.append(self.onset[1:], last)[: len(heads)]
        pitch = np.clip(semitones(notes.pitch), 0, 127)
        # Chord after chord, each from its bass up.
        self.pitch, self.size, self.struck = _sounding(np.append(heads, len(notes)), self.stop(notes), pitch)
        self.first = np.cumsum(self.size) - self.size
        self.chord = np.repeat(np.arange(len(heads)), self.size)
        self.bass, self.top = self.pitch[self.first], self.pitch[self.first + self.size - 1]
        self.above_bass = self.pitch - self.bass[self.chord]
        self.classes = np.bitwise_or.reduceat(1 << self.above_bass % 12, self.first)  # bit 0 is the bass

    def __len__(self) -> int:
        return len(self.onset)

    def at(self, notes: Notes) -> np.ndarray:
        """The chord in which each note is struck."""
        return np.searchsorted(self.onset, notes.onset, side="right") - 1

    def stop(self, notes: Notes) -> np.ndarray:
        """The first chord in which each note no longer sounds."""
        ends = notes.onset + notes.duration - np.minimum(_LEGATO, _LEGATO_SHARE * notes.duration)
        return np.maximum(np.searchsorted(self.onset, ends), self.at(notes) + 1)

    def runs(self, chords: int) -> np.ndarray:
        """Chords x runs: the numbers of every so many successive chords."""
        return np.arange(chords)[:, None] + np.arange(len(self) - chords + 1)

    def words(self, runs: np.ndarray, *symbols: np.ndarray) -> Occurrences:
        first = runs[0]
        return Occurrences.of(
            *_side_by_side(symbols), bar=self.bar[first], start=self.onset[first], end=self.end[runs[-1]]
        )


class Voices:
    """The top lines of the first few staves, chord by chord. Both tables are staves x chords."""

    MOST = 6  # the pairs of staves grow as the square
    SILENT, HELD, STRUCK = range(3)

    def __init__(self, melodies: Melodies, chords: Chords) -> None:
        self.chords = chords
        shape = min(melodies.line.max(initial=-1) + 1, self.MOST), len(chords)
        rows = np.flatnonzero(melodies.line < self.MOST)
        struck = np.full(shape, -1)
        struck[melodies.line[rows], chords.at(melodies.notes)[rows]] = rows
        latest = np.maximum.accumulate(struck, axis=1)
        sounds = (latest >= 0) & (chords.stop(melodies.notes)[latest] > np.arange(len(chords)))
        self.state = sounds.astype(np.int32) + (struck >= 0)
        self.pitch = melodies.pitch[latest]


def _side_by_side(symbols: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, int]:
    """Runs from arrays whose last axis follows the words."""
    table = np.vstack(symbols, dtype=np.int32, casting="unsafe").T
    words, length = table.shape
    return table.ravel(), np.arange(words) * length, length


@kernel()
def _sounding(heads: np.ndarray, stop: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, ...]:
    """The chords' pitches, and for each chord how many sound and how many of those are struck."""
    chords = len(heads) - 1
    size, struck = np.zeros(chords, np.int64), np.zeros(chords, np.int64)
    since, until = np.full(128, -1), np.zeros(128, np.int64)
    pitches = []
    for chord in range(chords):
        for row in range(heads[chord], heads[chord + 1]):
            struck[chord] += since[pitch[row]] != chord
            since[pitch[row]] = chord
            until[pitch[row]] = max(until[pitch[row]], stop[row])
        for key in range(128):
            if until[key] > chord:
                pitches.append(key)
                size[chord] += 1
    return np.array(pitches, np.int64), size, struck
