"""A view: one way of finding words in a piece, and of reading them back."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.occurrences import Occurrences
from muselets.words.style.material import LAST_STAFF
from muselets.words.unigrams import simplest_ratio

# An example of the word in notes, and the word as a musician would put it.
Reading = tuple[Phrase, str]

_INTERVALS = (
    *("unison", "minor 2nd", "major 2nd", "minor 3rd", "major 3rd", "4th", "tritone", "5th"),
    *("minor 6th", "major 6th", "minor 7th", "major 7th", "octave"),
)
_STEP = 0.2  # octaves of length: tells dotted notes and triplets from plain ones
_SETS = np.arange(1 << 12)
# Sets of pitch classes are 12 bits, C the lowest. This names each by the least of its transpositions.
UNTRANSPOSED = np.min([(_SETS >> shift | _SETS << 12 - shift) & _SETS[-1] for shift in range(12)], axis=0)


class View(NamedTuple):
    name: str
    weight: float  # its say in the likeness of two pieces, against the other views'
    find: Callable[[Any], Occurrences]
    read: Callable[..., Reading]  # takes the word's symbols


def note_values(quarters: np.ndarray) -> np.ndarray:
    return np.floor(np.log2(np.maximum(quarters, 1e-3)) / _STEP + 0.500001)


def length_of(note_value: int) -> Fraction:
    return simplest_ratio(note_value, _STEP)


def members(pitch_classes: int) -> list[int]:
    return [pitch_class for pitch_class in range(12) if pitch_classes >> pitch_class & 1]


def interval_name(semitones: int) -> str:
    octaves, rest = divmod(semitones, 12)
    if semitones <= 12:
        return _INTERVALS[semitones]
    return ("octave" if octaves == 1 else f"{octaves} octaves") + f" and {_INTERVALS[rest]}" * (rest > 0)


def motion_name(semitones: int) -> str:
    if not semitones:
        return "same note"
    return f"{'up' if semitones > 0 else 'down'} {interval_name(abs(semitones))}"


def on_staff(staff: int, text: object) -> str:
    return f"staff {staff + 1}{' or lower' * (staff == LAST_STAFF)}: {text}"


def chords_of(*chords: Iterable[int]) -> Phrase:
    """These very pitches, without rhythm."""
    events = (Event(tuple(map(Pitch.spelled, sorted(set(chord))))) for chord in chords)
    return Phrase(tuple(events), has_rhythm=False)


def plainest(*chords: Iterable[int]) -> Phrase:
    """The chords moved to mid-staff, into the key in which they need fewest accidentals."""
    lists = [list(chord) for chord in chords]
    pitches = [pitch for chord in lists for pitch in chord]
    white = (0, 7, 2, 9, 4, 5, 11)
    shift = min(white, key=lambda start: sum((start + pitch) % 12 not in white for pitch in pitches))
    shift += 12 * round((64 - shift - (max(pitches) + min(pitches)) / 2) / 12)
    return chords_of(*([pitch + shift for pitch in chord] for chord in lists))


def class_names(event: Event) -> str:
    return " ".join(pitch.name for pitch in event.pitches)
