"""Measuring the playing: the notes, chords, pedal changes and passages of a piece, in seconds."""

from typing import Any, NamedTuple

import numpy as np

from muselets.score import Piece
from muselets.score.key import KRUMHANSL_KESSLER, key_fits, semitones
from muselets.words.occurrences import Places
from muselets.words.style.reading import UNTRANSPOSED

_TOGETHER = 0.035  # seconds between the notes of one chord, at most
_GESTURE, _PASSAGE, _SECTION = 1.5, 4.0, 8.0  # seconds
_LONGEST_RING = 2.5  # seconds for which a note counts in the harmony, however long it is held
_NEIGHBOURS = 17  # notes against which one is heard as accented
_TRIADS = np.array(
    [
        np.roll([1, 0, 0, minor, 1 - minor, 0, 0, 1, 0, 0, 0, 0], root)
        for minor in (0, 1)
        for root in range(12)
    ]
)


def has_dynamics(piece: Piece) -> bool:
    """Whether some part's velocities vary, which those of a score exported as MIDI often do not."""
    notes = piece.notes
    one_of_each = np.zeros(len(piece.parts), notes.velocity.dtype)
    one_of_each[notes.part] = notes.velocity
    return bool((notes.velocity != one_of_each[notes.part]).any())


def is_performed(piece: Piece) -> bool:
    """Whether the piece has performance words: it has a clock, and dynamics or free timing."""
    return piece.tempo is not None and (not piece.has_bars or has_dynamics(piece))


class _Playing:
    """A piece in seconds. `time` to `chord` follow the notes, and `first` to `gap` the chords."""

    def __init__(self, piece: Piece) -> None:
        from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

        assert piece.tempo is not None
        self.piece, self.tempo = piece, piece.tempo
        notes = self.notes = piece.notes.pitched()
        self.time = self.tempo.seconds(notes.onset)
        self.released = self.tempo.seconds(notes.onset + notes.duration)
        self.damped = self.tempo.seconds(piece.pedal.ends(notes)) if piece.pedal else self.released
        self.pitch, self.velocity = semitones(notes.pitch), notes.velocity.astype(np.float64)
        self.accent = self.velocity - uniform_filter1d(self.velocity, _NEIGHBOURS, mode="nearest")
        starts_chord = np.diff(self.time, prepend=-np.inf) > _TOGETHER
        self.chord = starts_chord.cumsum() - 1

        self.first = np.flatnonzero(starts_chord)
        self.last = np.append(self.first[1:], len(notes)) - 1
        upwards = np.lexsort((self.pitch, self.chord))
        self.bottom, self.top = upwards[self.first], upwards[self.last]
        self.struck = self.time[self.first]
        self.gap = np.diff(self.struck, append=max(self.released.max(), self.struck[-1] + 0.05))

        self.loudest = np.maximum.reduceat(self.velocity, self.first)
        self.chords = np.flatnonzero(self.last > self.first)  # those of two notes or more
        top, bottom = self.pitch[self.top], self.pitch[self.bottom]
        # Chords whose top note is near the highest around, and those whose bottom note is the lowest.
        self.melody = np.flatnonzero(top >= maximum_filter1d(top, 5) - 4)
        self.bass = np.flatnonzero(bottom <= minimum_filter1d(bottom, 7))
        weights = np.sqrt(np.minimum(self.damped - self.time, 2))
        classes = np.bincount(12 * self.chord + self.pitch % 12, weights, 12 * len(self.first))
        self._classes_before = np.vstack([np.zeros(12), classes.reshape(-1, 12).cumsum(axis=0)])
        self._edges = np.append(notes.onset[self.first], (notes.onset + notes.duration).max())

    def passages(self, before: float, after: float) -> "_Passages":
        first, stop = (
            self.struck.searchsorted(self.struck - before),
            self.struck.searchsorted(self.struck + after),
        )
        rows = np.append(self.first, len(self.time))
        classes = self._classes_before[stop] - self._classes_before[first]
        return _Passages(first, stop, rows[first], rows[stop], before + after, classes)

    def at_notes(self, rows: np.ndarray | slice = np.s_[:]) -> Places:
        def places() -> dict[str, Any]:
            notes = self.notes[rows]
            where = {"bar": notes.bar, "part": notes.part, "staff": notes.staff}
            return {**where, "start": notes.onset, "end": notes.onset + np.maximum(notes.duration, 1e-3)}

        return places

    def at_chords(self, first: np.ndarray | None = None, stop: np.ndarray | int = 1) -> Places:
        """From each chord in `first` to before `stop`, which is a chord or a number of chords."""

        def places() -> dict[str, Any]:
            heads = np.arange(len(self.first) + 1 - stop) if first is None else first
            end = self._edges[heads + stop if isinstance(stop, int) else stop]
            return {"bar": self.notes.bar[self.first[heads]], "start": self._edges[heads], "end": end}

        return places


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


# Where the words are, and a column of values for each of the view's scales.
Measured = tuple[Places, tuple[np.ndarray, ...]]


def measure(piece: Piece) -> dict[str, Measured]:
    """Each view's words, by the view's name."""
    play = _Playing(piece)
    pitch, velocity, gap, chord = play.pitch, play.velocity, play.gap, play.chord
    gesture, passage = play.passages(0, _GESTURE), play.passages(0, _PASSAGE)
    section = play.passages(_SECTION / 2, _SECTION / 2)
    notes, chords = play.at_notes(), play.at_chords()
    pairs, triples = play.at_chords(stop=2), play.at_chords(stop=3)
    gestures, passages, sections = (play.at_chords(p.first, p.stop) for p in (gesture, passage, section))
    together, melody, bass = play.chords, play.melody, play.bass
    level, passage_level = gesture.mean(velocity), passage.mean(velocity)
    steps = np.diff(play.loudest)
    is_pedalled = play.damped > play.released
    touch = (play.released - play.time) / gap[chord]
    fits = key_fits(section.classes, KRUMHANSL_KESSLER)
    mode = fits[:, :12].max(axis=1) - fits[:, 12:].max(axis=1)
    under = play.bottom[bass][np.maximum(bass.searchsorted(chord, "right") - 1, 0)]
    followed = np.flatnonzero(passage.stop < len(gap))
    return {
        "loudness": (notes, (velocity,)),
        "register_loudness": (notes, (pitch, velocity)),
        "bass_loudness": (
            play.at_notes(play.bottom[bass]),
            (pitch[play.bottom[bass]], velocity[play.bottom[bass]]),
        ),
        "accent": (notes, (play.accent,)),
        "shading": (triples, (steps[:-1], steps[1:])),
        "dynamic_range": (gestures, (level, np.sqrt(np.maximum(gesture.mean(velocity**2) - level**2, 0)))),
        "swell": (
            play.at_chords(followed, passage.stop[passage.stop[followed]]),
            (passage_level[passage.stop[followed]] - passage_level[followed],),
        ),
        "balance": (play.at_chords(together), ((velocity[play.top] - velocity[play.bottom])[together],)),
        "mode_loudness": (sections, (mode, section.mean(velocity))),
        "mood": (
            passages,
            ((passage.classes @ _TRIADS.T).round(9).argmax(axis=1) // 12, passage.rate, passage_level),
        ),
        "speed": (passages, (passage.rate,)),
        "mode_speed": (sections, (mode, section.rate)),
        "melody_pace": (
            play.at_chords(melody[:-1], melody[1:] + 1),
            (np.diff(pitch[play.top[melody]]), np.diff(play.struck[melody])),
        ),
        "figure_pace": (pairs, (np.diff(pitch[play.top]), gap[:-1])),
        "bass_pace": (play.at_chords(bass[:-1], bass[1:] + 1), (np.diff(play.struck[bass]),)),
        "rubato": (pairs, (gap[1:] / gap[:-1],)),
        "touch": (notes, (pitch, touch, is_pedalled)),
        "touch_pace": (notes, (touch, gap[chord])),
        "legato": (pairs, (np.maximum.accumulate(play.released)[play.last[:-1]] - play.struck[1:],)),
        "spread": (
            play.at_chords(together),
            ((play.last - play.first + 1)[together], (play.time[play.last] - play.struck)[together]),
        ),
        "pedal_change": _pedal_changes(play),
        "pedal_hold": (notes, (play.damped - play.released,)),
        "pedal_use": (passages, (passage.mean(is_pedalled), passage.rate)),
        "ring": (notes, (pitch, play.damped - play.time)),
        "sonority": (chords, (_sonorities(play),)),
        "over_bass": (notes, ((pitch - pitch[under]) % 12,)),
    }


def _pedal_changes(play: _Playing) -> Measured:
    """How long the pedal stays up between presses, placed at the chord that is sounding as it rises."""
    pedal = play.piece.pedal
    down, up = pedal.presses(pedal.part[0]) if pedal else (np.zeros(0), np.zeros(0))
    down, up = play.tempo.seconds(down[1:]), play.tempo.seconds(up[:-1])
    return play.at_chords(np.maximum(play.struck.searchsorted(up, "right") - 1, 0)), (down - up,)


def _sonorities(play: _Playing) -> np.ndarray:
    """The set of pitch classes that ring at each chord, held by keys or pedal, on any root."""
    until = np.minimum(play.damped, play.time + _LONGEST_RING) - _TOGETHER
    stop = np.maximum(play.struck.searchsorted(until), play.chord + 1)
    entering, leaving = (
        np.bincount(12 * chord + play.pitch % 12, minlength=12 * (len(play.first) + 1))
        for chord in (play.chord, stop)
    )
    rings = (entering - leaving).reshape(-1, 12).cumsum(axis=0)[:-1] > 0
    return UNTRANSPOSED[rings @ (1 << np.arange(12))]
