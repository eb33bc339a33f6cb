"""Measuring the playing: the notes, chords, pedal changes and passages of a batch, in seconds."""

from typing import Any, NamedTuple

import numpy as np

from muselets.score import Notes, Piece
from muselets.score.batch import Batch, begins, first_rows, in_order, numbers_of, spans, stable_order
from muselets.score.key import KRUMHANSL_KESSLER, all_keys, classes_sounding, key_fits, semitones
from muselets.words.occurrences import Places
from muselets.words.style.material import CLASS_BITS, highest_beside
from muselets.words.style.reading import UNTRANSPOSED
from muselets.words.unigrams import run_starts

_TOGETHER = 0.035  # seconds between the notes of one chord, at most
_GESTURE, _PASSAGE, _SECTION = 1.5, 4.0, 8.0  # seconds
_LONGEST_RING = 2.5  # seconds for which a note counts in the harmony, however long it is held
_NEIGHBOURS = 8  # notes on either side, against which one is heard as accented
_TRIADS = all_keys(np.array([[1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0]]))


def has_dynamics(piece: Piece) -> bool:
    """Whether some part's velocities vary, which those of a score exported as MIDI often do not."""
    notes = piece.notes
    one_of_each = np.zeros(len(piece.parts), notes.velocity.dtype)
    one_of_each[notes.part] = notes.velocity
    return bool((notes.velocity != one_of_each[notes.part]).any())


def is_performed(piece: Piece) -> bool:
    """Whether the piece has performance words: it has a clock, and dynamics or free timing."""
    return piece.tempo is not None and (not piece.has_bars or has_dynamics(piece))


Where = tuple[np.ndarray, Places]  # the piece of each word, and its place there


class _Playing:
    """The performances of a batch. `time` to `chord` follow the notes, and `first` to `gap` the chords."""

    def __init__(self, batch: Batch) -> None:
        notes = batch.notes.pitched()
        notes = self.notes = notes[np.array(list(map(is_performed, batch.pieces)))[notes.piece]]
        self.batch, self.pieces = batch, _slices(notes.piece)
        seconds = [_seconds(batch.pieces[number], notes[rows]) for number, rows in self.pieces.items()]
        self.time, self.released, self.damped, self.all_released = np.hstack([np.zeros((4, 0)), *seconds])
        self.pitch, self.velocity = semitones(notes.pitch), notes.velocity.astype(np.float64)
        self.chord = (begins(notes.piece) | (np.diff(self.time, prepend=0) > _TOGETHER)).cumsum() - 1

        self.first, self.size = spans(self.chord)
        self.last, self.piece = self.first + self.size - 1, notes.piece[self.first]
        upwards = stable_order((self.chord << 16) + self.pitch)
        self.bottom, self.top = upwards[self.first], upwards[self.last]
        self.struck, self.onset = self.time[self.first], notes.onset[self.first]
        opening, count = spans(self.piece)
        closing, self.stop = opening + count - 1, np.repeat(opening + count, count)  # after its piece's last
        self.end, following = np.roll(self.onset, -1), np.roll(self.struck, -1)
        self.end[closing] = np.maximum.reduceat(notes.onset + notes.duration, self.first[opening])
        following[closing] = np.maximum(self.all_released[self.last[closing]], self.struck[closing] + 0.05)
        self.gap = following - self.struck

        weights = np.sqrt(np.minimum(self.damped - self.time, 2))
        classes = np.bincount(12 * self.chord + self.pitch % 12, weights, 12 * len(self.first))
        self._classes_until = classes.reshape(-1, 12).astype(float)
        for rows in _slices(self.piece).values():  # apart, or rounding would depend on the other pieces
            self._classes_until[rows] = self._classes_until[rows].cumsum(axis=0)

    def chord_from(self, seconds: np.ndarray, piece: np.ndarray, side: Any = "left") -> np.ndarray:
        return in_order(self.struck, self.piece).searchsorted(in_order(seconds, piece), side)

    def passages(self, before: float, after: float) -> "_Passages":
        first, stop = (self.chord_from(self.struck + shift, self.piece) for shift in (-before, after))
        rows, until = np.append(self.first, len(self.time)), self._classes_until
        classes = until[stop - 1] - until[first - 1] * (first > first_rows(self.piece))[:, None]
        return _Passages(first, stop, rows[first], rows[stop], before + after, classes)

    def outer(self, height: np.ndarray, chords: int, reach: int) -> np.ndarray:
        """The chords that come within `reach` of the greatest height in so many on either side."""
        return np.flatnonzero(height >= np.maximum(*highest_beside(height, self.piece, chords)) - reach)

    def steps(self, chords: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of these chords with the next of them in its piece."""
        first = run_starts(self.piece[chords], 2)
        return chords[first], chords[first + 1]

    def at_notes(self, rows: np.ndarray | slice = np.s_[:]) -> Where:
        def places() -> dict[str, Any]:
            notes = self.notes[rows]
            where = {"bar": notes.bar, "part": notes.part, "staff": notes.staff}
            return {**where, "start": notes.onset, "end": notes.onset + np.maximum(notes.duration, 1e-3)}

        return self.notes.piece[rows], places

    def at_chords(self, first: np.ndarray, last: np.ndarray) -> Where:
        bar, start, end = self.notes.bar[self.first], self.onset, self.end
        return self.piece[first], lambda: {"bar": bar[first], "start": start[first], "end": end[last]}


class _Passages(NamedTuple):
    """For each chord, the chords and notes within some seconds of it."""

    first: np.ndarray
    stop: np.ndarray
    first_note: np.ndarray
    stop_note: np.ndarray
    seconds: float
    classes: np.ndarray  # passages x 12, the weight of each pitch class

    @property
    def rate(self) -> np.ndarray:
        return (self.stop_note - self.first_note) / self.seconds

    def mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.append(0, values.cumsum())
        return (sums[self.stop_note] - sums[self.first_note]) / (self.stop_note - self.first_note)


def measure(batch: Batch) -> dict[str, tuple[Where, tuple[np.ndarray, ...]]]:
    """By each view's name: where its words are, and a column of values for each of its scales."""
    play = _Playing(batch)
    pitch, velocity, gap, chord, struck = play.pitch, play.velocity, play.gap, play.chord, play.struck
    top, bottom, every = pitch[play.top], pitch[play.bottom], np.arange(len(gap))
    gesture, passage = play.passages(0, _GESTURE), play.passages(0, _PASSAGE)
    section = play.passages(_SECTION / 2, _SECTION / 2)
    gestures, passages, sections = (play.at_chords(p.first, p.stop - 1) for p in (gesture, passage, section))
    pair, triple = run_starts(play.piece, 2), run_starts(play.piece, 3)
    together = np.flatnonzero(play.size > 1)
    notes, pairs, chords = play.at_notes(), play.at_chords(pair, pair + 1), play.at_chords(together, together)
    bass = play.outer(-bottom, 3, 0)
    (tune, then), (low, next_low) = play.steps(play.outer(top, 2, 4)), play.steps(bass)
    level, passage_level = gesture.mean(velocity), passage.mean(velocity)
    steps = np.diff(np.maximum.reduceat(velocity, play.first))
    is_pedalled = play.damped > play.released
    touch = (play.released - play.time) / gap[chord]
    fits = key_fits(section.classes, KRUMHANSL_KESSLER)
    mode = fits[:, :12].max(axis=1) - fits[:, 12:].max(axis=1)
    triad = (passage.classes @ _TRIADS.T).round(9).argmax(axis=1)
    under = np.maximum(bass.searchsorted(every, "right") - 1, bass.searchsorted(first_rows(play.piece)))
    followed = np.flatnonzero(passage.stop < play.stop)
    after = passage.stop[followed]
    swell = passage_level[after] - passage_level[followed]
    return {
        "loudness": (notes, (velocity,)),
        "register_loudness": (notes, (pitch, velocity)),
        "bass_loudness": (play.at_notes(play.bottom[bass]), (bottom[bass], velocity[play.bottom[bass]])),
        "accent": (notes, (_accents(velocity, play.notes.piece),)),
        "shading": (play.at_chords(triple, triple + 2), (steps[triple], steps[triple + 1])),
        "dynamic_range": (gestures, (level, np.sqrt(np.maximum(gesture.mean(velocity**2) - level**2, 0)))),
        "swell": (play.at_chords(followed, passage.stop[after] - 1), (swell,)),
        "balance": (chords, ((velocity[play.top] - velocity[play.bottom])[together],)),
        "mode_loudness": (sections, (mode, section.mean(velocity))),
        "mood": (passages, (triad // 12, passage.rate, passage_level)),
        "speed": (passages, (passage.rate,)),
        "mode_speed": (sections, (mode, section.rate)),
        "melody_pace": (play.at_chords(tune, then), (top[then] - top[tune], struck[then] - struck[tune])),
        "figure_pace": (pairs, (np.diff(top)[pair], gap[pair])),
        "bass_pace": (play.at_chords(low, next_low), (struck[next_low] - struck[low],)),
        "rubato": (pairs, (gap[pair + 1] / gap[pair],)),
        "touch": (notes, (pitch, touch, is_pedalled)),
        "touch_pace": (notes, (touch, gap[chord])),
        "legato": (pairs, (play.all_released[play.last[pair]] - struck[pair + 1],)),
        "spread": (chords, (play.size[together], (play.time[play.last] - struck)[together])),
        "pedal_change": _pedal_changes(play),
        "pedal_hold": (notes, (play.damped - play.released,)),
        "pedal_use": (passages, (passage.mean(is_pedalled), passage.rate)),
        "ring": (notes, (pitch, play.damped - play.time)),
        "sonority": (play.at_chords(every, every), (_sonorities(play),)),
        "over_bass": (notes, ((pitch - bottom[bass[under]][chord]) % 12,)),
    }


def _slices(piece: np.ndarray) -> dict[int, slice]:
    return {piece[first]: slice(first, first + size) for first, size in zip(*spans(piece), strict=True)}


def _seconds(piece: Piece, notes: Notes) -> np.ndarray:
    """When each note is struck, released and damped, and when all the keys so far have been released."""
    assert piece.tempo is not None
    ends = notes.onset + notes.duration
    damped = piece.pedal.ends(notes) if piece.pedal else ends
    return piece.tempo.seconds(np.array([notes.onset, ends, damped, np.maximum.accumulate(ends)]))


def _accents(velocity: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Above the mean of the notes around. A piece's first and last note stand for those beyond it."""
    first, size = spans(piece)
    bounds, rows = (np.repeat(first, size), np.repeat(first + size - 1, size)), np.arange(len(piece))
    shifts = range(-_NEIGHBOURS, _NEIGHBOURS + 1)
    return velocity - sum(velocity[np.clip(rows + shift, *bounds)] for shift in shifts) / len(shifts)


def _pedal_changes(play: _Playing) -> tuple[Where, tuple[np.ndarray]]:
    """How long the pedal stays up between presses, placed at the chord that is sounding as it rises."""
    changes = [np.zeros((2, 0))] * len(play.batch)
    for number in play.pieces:
        if (pedal := play.batch.pieces[number].pedal) and (tempo := play.batch.pieces[number].tempo):
            down, up = pedal.presses(pedal.part[0])
            changes[number] = tempo.seconds(np.array([up[:-1], down[1:]]))
    (up, down), piece = np.hstack(changes), numbers_of([each[0] for each in changes])
    chord = np.maximum(play.chord_from(up, piece, "right") - 1, play.piece.searchsorted(piece))
    return play.at_chords(chord, chord), (down - up,)


def _sonorities(play: _Playing) -> np.ndarray:
    """The set of pitch classes that ring at each chord, held by keys or pedal, on any root."""
    until = np.minimum(play.damped, play.time + _LONGEST_RING) - _TOGETHER
    stop = np.maximum(play.chord_from(until, play.notes.piece), play.chord + 1)
    return UNTRANSPOSED[classes_sounding(play.chord, stop, play.pitch, len(play.first)) @ CLASS_BITS[:12]]
