"""Reading words back: examples in notes, and the names of intervals and note values."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.style.material import LAST_STAFF
from muselets.words.unigrams import plainest_shift, simplest_ratio

# An example of the word in notes, and the word as a musician would put it.
Reading = tuple[Phrase, str]

_INTERVALS = (
    *("unison", "minor 2nd", "major 2nd", "minor 3rd", "major 3rd", "4th", "tritone", "5th"),
    *("minor 6th", "major 6th", "minor 7th", "major 7th", "octave"),
)
LENGTH_STEP = 0.2  # octaves of length: tells dotted notes and triplets from plain ones
_SETS = np.arange(1 << 12)
# Sets of pitch classes are 12 bits, C the lowest. Row p holds each set as counted from pitch class p.
COUNTED_FROM = np.array([(_SETS >> shift | _SETS << 12 - shift) & _SETS[-1] for shift in range(12)])
UNTRANSPOSED = COUNTED_FROM.min(axis=0)  # each set by the least of its transpositions
PLACEHOLDER = (Pitch.spelled(72),)  # for words without pitch


class Moves:
    """Classes of melodic move by size. A class is a signed number, and 0 is the same note."""

    def __init__(self, names: dict[int, str]) -> None:
        """`names` has each class under its smallest interval, in semitones."""
        self.smallest, self.names = list(names), list(names.values())
        sizes = np.searchsorted(self.smallest[1:], np.arange(self.smallest[-1] + 1), side="right")
        self._classes = np.concatenate([-sizes[:0:-1], sizes])

    def __call__(self, semitones: np.ndarray) -> np.ndarray:
        return self._classes.take(semitones + self.smallest[-1], mode="clip")

    def example(self, move: int) -> int:
        return int(np.sign(move)) * self.smallest[abs(move)]

    def name(self, move: int) -> str:
        return f"{('', 'up ', 'down ')[np.sign(move)]}{self.names[abs(move)]}"

    def melody(self, *moves: int) -> list[int]:
        return list(accumulate(map(self.example, moves), initial=0))


ROUGH = Moves({0: "same note", 1: "semitone", 2: "tone", 3: "3rd or 4th", 6: "wide leap"})
# The same in major and minor.
GENERIC = Moves(
    {
        0: "same note",
        1: "2nd",
        3: "3rd",
        5: "4th",
        6: "5th",
        8: "6th or 7th",
        12: "octave",
        13: "over an octave",
    }
)


def note_values(quarters: np.ndarray) -> np.ndarray:
    return np.floor(np.log2(np.maximum(quarters, 1e-3)) / LENGTH_STEP + 0.500001)


def length_of(note_value: int) -> Fraction:
    return simplest_ratio(note_value, LENGTH_STEP)


def members(pitch_classes: int) -> list[int]:
    return [pitch_class for pitch_class in range(12) if pitch_classes >> pitch_class & 1]


def interval_name(semitones: int) -> str:
    octaves, rest = divmod(semitones, 12)
    if semitones <= 12:
        return _INTERVALS[semitones]
    whole = "octave" if octaves == 1 else f"{octaves} octaves"
    return f"{whole} and {_INTERVALS[rest]}" if rest else whole


def motion_name(semitones: int) -> str:
    if not semitones:
        return "same note"
    return f"{'up' if semitones > 0 else 'down'} {interval_name(abs(semitones))}"


def on_staff(staff: int, text: object) -> str:
    return f"staff {staff + 1}{' or lower' if staff == LAST_STAFF else ''}: {text}"


def chords_of(*chords: Iterable[int]) -> Phrase:
    """These very pitches, without rhythm."""
    events = (Event(tuple(map(Pitch.spelled, sorted(set(chord))))) for chord in chords)
    return Phrase(tuple(events), has_rhythm=False)


def plainest(*chords: Iterable[int]) -> Phrase:
    """The chords moved to mid-staff, into the key in which they need fewest accidentals."""
    lists = [list(chord) for chord in chords]
    shift = plainest_shift([pitch for chord in lists for pitch in chord], 64)
    return chords_of(*([pitch + shift for pitch in chord] for chord in lists))


def class_names(event: Event) -> str:
    return " ".join(pitch.name for pitch in event.pitches)


def line_of(pitches: Iterable[int]) -> Phrase:
    """These notes one after another, in their plainest key."""
    return plainest(*([pitch] for pitch in pitches))


def with_lengths(phrase: Phrase, growths: Iterable[int]) -> Phrase:
    """Give each note after the first half, the same or twice the length of the one before: -1, 0 or 1."""
    powers = list(accumulate(growths, initial=0))
    lengths = (Fraction(2) ** (power - max(powers)) for power in powers)
    return Phrase(tuple(map(Event, (event.pitches for event in phrase.events), lengths)))


def growth_name(growth: int) -> str:
    return ("as long", "longer", "shorter")[growth]


def notes_name(notes: int) -> str:
    return "1 note" if notes == 1 else f"{notes} notes"


def octave_name(octave: int) -> str:
    """`octave` is a MIDI pitch // 12."""
    return f"C{octave - 1} to B{octave - 1}" if octave else "below C0"
