"""A few notes to show or play: what a word stands for, or a passage of a piece."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from muselets.score.spelling import Pitch


class Event(NamedTuple):
    pitches: tuple[Pitch, ...]  # a note or a chord, lowest first; none for a rest
    duration: Fraction = Fraction(1)  # quarter notes


@dataclass(frozen=True)
class Phrase:
    """Where a word has no pitches or no rhythm, its events hold placeholders and the flag is False."""

    events: tuple[Event, ...]
    has_pitch: bool = True
    has_rhythm: bool = True

    def __str__(self) -> str:
        """Note names, chords in brackets, and note values as fractions of a whole note: `C4(1/8)`."""
        return " ".join(map(self._name, self.events))

    def _name(self, event: Event) -> str:
        value = str(event.duration / 4)
        if not self.has_pitch:
            return value
        names = " ".join(map(str, event.pitches)) or "rest"
        if len(event.pitches) > 1:
            names = f"[{names}]"
        return f"{names}({value})" if self.has_rhythm else names
