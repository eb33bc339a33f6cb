"""Note names, by way of the line of fifths: F = -1, C = 0, G = 1, F sharp = 6."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from muselets.score.batch import piece_of
from muselets.score.key import Key, relative_majors, semitones
from muselets.score.piece import STEP_PITCH_CLASSES, UNSPELLED, Notes

LETTERS = "CDEFGAB"
_STEP_FIFTHS = np.array([0, 2, 4, -1, 1, 3, 5])
# The lowest of twelve neighbours on the line of fifths, which between them name every pitch class.
SHARPS, FLATS, PLAIN = -1, -6, -3
_F_FLAT, _G_NATURAL = -8, 1


class Pitch(NamedTuple):
    midi: float
    step: int  # 0 to 6 for C to B

    @classmethod
    def spelled(cls, midi: float, lowest: int = PLAIN) -> "Pitch":
        """The usual name in C major: C sharp, E flat, F sharp, G sharp, B flat."""
        return cls(float(midi), int(step_of(fifths_of(semitones(np.asarray(midi)), lowest))))

    @property
    def alter(self) -> float:
        return float((self.midi - STEP_PITCH_CLASSES[self.step] + 6) % 12 - 6)

    @property
    def octave(self) -> int:
        return round(self.midi - self.alter) // 12 - 1

    @property
    def name(self) -> str:
        """Without octave. An arrow marks a microtone."""
        whole = int(round(self.alter, 2))
        rest = self.alter - whole
        arrow = "↑" if rest > 0.1 else "↓" if rest < -0.1 else ""
        return LETTERS[self.step] + "♯" * whole + "♭" * -whole + arrow

    def __str__(self) -> str:
        return _with_octave(self)


@lru_cache(maxsize=4096)  # a vocabulary names millions of notes
def _with_octave(pitch: Pitch) -> str:
    return f"{pitch.name}{pitch.octave}"


def fifths_of(semitone: np.ndarray, lowest: int | np.ndarray) -> np.ndarray:
    return (7 * semitone - lowest) % 12 + lowest


def step_of(fifths: np.ndarray) -> np.ndarray:
    return 4 * fifths % 7


def note_fifths(notes: Notes, *keys: Key) -> np.ndarray:
    """Each note's place on the line of fifths, as written, or if unspelled as usual in its piece's key.

    A microtone takes the place of its nearest semitone.
    """
    semitone = semitones(notes.pitch)
    alter = (semitone - STEP_PITCH_CLASSES[notes.step] + 6) % 12 - 6
    usual = fifths_of(semitone, _usual_signatures(keys)[piece_of(notes)] + PLAIN)
    return np.where(notes.step == UNSPELLED, usual, _STEP_FIFTHS[notes.step] + 7 * alter)


def chromatic_scale(key: Key) -> list[Pitch]:
    """From middle C, spelled as is usual in the key, short of double sharps and flats."""
    lowest = min(max(int(_usual_signatures([key])[0]) + PLAIN, _F_FLAT), _G_NATURAL)
    return [Pitch.spelled(60 + step, lowest) for step in range(12)]


def _usual_signatures(keys: Sequence[Key]) -> np.ndarray:
    return fifths_of(relative_majors(keys), np.array([-5 - key.minor for key in keys]))


def signature_of(fifths: np.ndarray, key: Key) -> int:
    return int(signatures_of(fifths, np.zeros(len(fifths), int), [key])[0])


def signatures_of(fifths: np.ndarray, piece: np.ndarray, keys: Sequence[Key]) -> np.ndarray:
    """Each key's sharps (or minus its flats), choosing between F sharp and G flat as its piece's notes do."""
    notes = np.bincount(piece, minlength=len(keys))
    means = np.rint(np.bincount(piece, fifths, len(keys)) / np.maximum(notes, 1)).astype(int)
    return fifths_of(relative_majors(keys), np.where(notes, means - 2, 0) - 6)


def pitches_of(notes: Notes, key: Key) -> list[Pitch]:
    return list(map(Pitch, notes.pitch.tolist(), step_of(note_fifths(notes, key)).tolist()))
