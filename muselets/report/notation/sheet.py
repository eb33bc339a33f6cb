"""Music that is ready to be written down: exact times, spelled pitches, staves and voices."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from muselets.report.notation.rhythm import Cell, Meter
from muselets.score.spelling import Pitch


class Chord(NamedTuple):
    """One or more notes of one voice. Times are in quarter notes."""

    start: Fraction
    end: Fraction
    pitches: tuple[Pitch, ...]
    telling: frozenset[Pitch] = frozenset()
    graces: tuple[Pitch, ...] = ()


class Voice(NamedTuple):
    chords: list[Chord]  # in order, without overlaps; the gaps are rests
    cells: list[Cell]  # the grid on which they lie


class Staff(NamedTuple):
    clef: str  # treble, tenor (an octave below it), alto, bass, or rhythm for a single line
    voices: list[Voice]


class Bar(NamedTuple):
    start: Fraction
    end: Fraction
    downbeat: Fraction  # before `start` in a pickup
    meter: Meter


@dataclass(frozen=True)
class Sheet:
    bars: list[Bar]
    staves: list[Staff]
    signature: int = 0  # sharps, or minus the flats
    stems: bool = True
    barlines: bool = True

    def sounds(self) -> list[tuple[float, float, float]]:
        """The start, length and MIDI pitch of every note, counted from the first."""
        chords = [chord for staff in self.staves for voice in staff.voices for chord in voice.chords]
        first = min((chord.start for chord in chords), default=0)
        return sorted(
            (float(chord.start - first), float(chord.end - chord.start), pitch.midi)
            for chord in chords
            for pitch in chord.pitches
        )
