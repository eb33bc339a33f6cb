"""A piece's key, estimated from its notes alone by correlating their durations with key profiles."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from muselets.score.batch import piece_of
from muselets.score.piece import Notes

# Rows are major and minor, tonic first.
KRUMHANSL_KESSLER = np.array(
    [
        [6.35, 2.23, 3.48, 2.33, 4.38, 4.09, 2.52, 5.19, 2.39, 3.66, 2.29, 2.88],
        [6.33, 2.68, 3.52, 5.38, 2.60, 3.53, 2.54, 4.75, 3.98, 2.69, 3.34, 3.17],
    ]
)
# Craig Sapp's simple weights: 2 for tonic and dominant, 1 for the rest of the scale.
SIMPLE_WEIGHTS = np.array(
    [
        [2, 0, 1, 0, 1, 1, 0, 2, 0, 1, 0, 1],
        [2, 0, 1, 1, 0, 1, 0, 2, 1, 0, 0.5, 0.5],
    ]
)
_ROTATIONS = (np.arange(12) - np.arange(12)[:, None]) % 12
_TONIC_NAMES = (
    ("C", "D♭", "D", "E♭", "E", "F", "F♯", "G", "A♭", "A", "B♭", "B"),
    ("C", "C♯", "D", "E♭", "E", "F", "F♯", "G", "G♯", "A", "B♭", "B"),
)


class Key(NamedTuple):
    tonic: int  # pitch class, C = 0
    minor: bool

    @classmethod
    def numbered(cls, number: int) -> "Key":
        return cls(int(number) % 12, bool(number >= 12))

    @property
    def number(self) -> int:
        """0 to 11 for C to B major, 12 to 23 for minor."""
        return self.tonic + 12 * self.minor

    @property
    def mode(self) -> str:
        return "minor" if self.minor else "major"

    @property
    def relative_major(self) -> int:
        """The tonic of the major key with the same signature."""
        return (self.tonic + 3 * self.minor) % 12

    def __str__(self) -> str:
        return f"{_TONIC_NAMES[self.minor][self.tonic]} {self.mode}"


def semitones(pitch: np.ndarray) -> np.ndarray:
    """The nearest semitones. A quarter tone always rounds up, so that transposing commutes with it."""
    return np.floor(pitch + 0.5).astype(np.int64)


def all_keys(profiles: np.ndarray) -> np.ndarray:
    """Rotate (2, 12) profiles into (24, 12), in the order of `Key.number`."""
    return profiles[:, _ROTATIONS].reshape(24, 12)


def pitch_class_durations(notes: Notes, pieces: int = 1) -> np.ndarray:
    """Twelve for each piece."""
    weights = np.where(notes.grace | notes.unpitched, 0.0, notes.duration)
    return np.bincount(12 * piece_of(notes) + semitones(notes.pitch) % 12, weights, minlength=12 * pieces)


def classes_sounding(first: np.ndarray, stop: np.ndarray, pitch: np.ndarray, moments: int) -> np.ndarray:
    """Moments x 12: whether each pitch class sounds. A note does from moment `first` to before `stop`."""
    entering = np.bincount(12 * first + pitch % 12, minlength=12 * (moments + 1))
    leaving = np.bincount(12 * stop + pitch % 12, minlength=len(entering))
    return (entering - leaving).reshape(-1, 12).cumsum(axis=0)[:-1] > 0


def estimate_key(notes: Notes, profiles: np.ndarray = SIMPLE_WEIGHTS) -> Key:
    """The key whose profile correlates best. With KRUMHANSL_KESSLER this is Krumhansl-Schmuckler."""
    return estimate_keys(notes, 1, profiles)[0]


def estimate_keys(notes: Notes, pieces: int, profiles: np.ndarray = SIMPLE_WEIGHTS) -> list[Key]:
    """For the notes of a batch. A piece without notes is in C major."""
    durations = pitch_class_durations(notes, pieces).reshape(-1, 12)
    fits = durations @ _centred_keys(tuple(profiles.ravel().tolist())).T
    highest = fits.max(axis=1, keepdims=True)
    is_best = fits >= highest - 1e-9 * abs(highest)
    numbers = is_best.argmax(axis=1)
    for piece in np.flatnonzero(is_best.sum(axis=1) > 1):
        # Break ties from the last note, not from C, so that a transposed piece gets the transposed key.
        if len(own := notes[piece_of(notes) == piece]):
            last = semitones(own.pitch[np.argmax(np.where(own.grace | own.unpitched, -1, own.onset))])
            best = np.flatnonzero(is_best[piece])
            numbers[piece] = best[np.argmin((best - last) % 12 + 12 * (best >= 12))]
    return list(map(Key.numbered, numbers.tolist()))


def relative_majors(keys: Sequence[Key]) -> np.ndarray:
    return np.array([key.relative_major for key in keys])


def key_fits(histograms: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """The correlation of each row of 12 pitch-class weights with each of the 24 keys; 0 for a flat row."""
    centred = histograms - histograms.mean(axis=1, keepdims=True)
    norms = np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return centred @ _centred_keys(tuple(profiles.ravel().tolist())).T / norms


@cache
def _centred_keys(weights: tuple[float, ...]) -> np.ndarray:
    """Rows of mean 0 and length 1, whose products with a histogram rank as their correlations do."""
    profiles = np.reshape(weights, (2, 12))
    centred = profiles - profiles.mean(axis=1, keepdims=True)
    return all_keys(centred / np.linalg.norm(centred, axis=1, keepdims=True))
