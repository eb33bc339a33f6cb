"""A few notes to show or play: what a word stands for, or a passage of a piece."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from muselets.score.key import Key, estimate_key
from muselets.score.piece import Piece
from muselets.score.spelling import Pitch, pitches_of

# Note values in quarter notes, plain, dotted and triplet, to which played lengths are rounded.
_NOTE_VALUES = [
    Fraction(2) ** power * kind for power in range(-4, 5) for kind in (1, Fraction(3, 2), Fraction(4, 3))
]


class Event(NamedTuple):
    pitches: tuple[Pitch, ...]  # a note or a chord, lowest first; none for a rest
    duration: Fraction = Fraction(1)  # quarter notes


@dataclass(frozen=True)
class Phrase:
    """Where a word has no pitches or no rhythm, its events hold placeholders and the flag is False."""

    events: tuple[Event, ...]
    has_pitch: bool = True
    has_rhythm: bool = True
    is_set: bool = False  # whether its one event holds pitch classes in no order or octave

    def __str__(self) -> str:
        """Note names, chords in brackets, and note values as fractions of a whole note: `C4(1/8)`."""
        return " ".join(map(self._name, self.events))

    def _name(self, event: Event) -> str:
        value = str(event.duration / 4)
        if not self.has_pitch:
            return value if event.pitches else f"rest({value})"
        names = " ".join(map(str, event.pitches)) or "rest"
        if len(event.pitches) > 1:
            names = f"[{names}]"
        return f"{names}({value})" if self.has_rhythm else names


def phrase_in(piece: Piece, rows: np.ndarray, key: Key | None = None) -> Phrase:
    """Some notes of a piece, in order, as chords that each last until the next."""
    from muselets.score.lines import chord_numbers  # compiled code, which a search query does without

    notes = piece.notes[rows]
    if not len(notes):
        return Phrase(())
    pitches = pitches_of(notes, key or estimate_key(piece.notes))
    starts = np.flatnonzero(np.diff(chord_numbers(notes), prepend=-1))
    lengths = np.append(np.diff(notes.onset[starts]), notes.duration[starts[-1] :].max())
    chords = (tuple(sorted(set(pitches[first:stop]))) for first, stop in pairwise([*starts, len(notes)]))
    return Phrase(tuple(map(Event, chords, map(_note_value, lengths.tolist()))))


def _note_value(quarters: float) -> Fraction:
    exact = Fraction(quarters).limit_denominator(16)
    if exact and abs(exact - quarters) < 1e-6:
        return exact
    return min(_NOTE_VALUES, key=lambda value: abs(value - quarters))
