"""Views of the note values in each staff's top line. A note's length runs to the line's next onset."""

from fractions import Fraction

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.occurrences import Occurrences
from muselets.words.style.material import Melodies
from muselets.words.style.view import Reading, View, length_of, note_values, on_staff
from muselets.words.unigrams import pitches_of_intervals

_PLACES = 12  # per quarter note
_PLACEHOLDER = (Pitch.spelled(72),)


def _note(length: int, held: int) -> tuple[list[Event], str]:
    """A note, and the rest that fills its length."""
    whole, sounding = length_of(length), length_of(held)
    if whole <= sounding:
        return [Event(_PLACEHOLDER, whole)], str(whole / 4)
    rest = whole - sounding
    return [Event(_PLACEHOLDER, sounding), Event((), rest)], f"{sounding / 4} rest({rest / 4})"


def _gesture(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(3)
    changes = (
        np.diff(column[runs], axis=0) for column in (melodies.pitch, note_values(melodies.lines.length))
    )
    return melodies.words(runs, melodies.staff[runs[0]], *map(np.sign, changes))


def _read_gesture(staff: int, *changes: int) -> Reading:
    moves, growths = changes[:2], changes[2:]
    lengths = np.cumsum([0, *growths])
    notes = zip(pitches_of_intervals(4 * np.array(moves)), (lengths - lengths.max()).tolist(), strict=True)
    names = (
        f"{('same note', 'up', 'down')[move]} and {('as long', 'longer', 'shorter')[growth]}"
        for move, growth in zip(moves, growths, strict=True)
    )
    events = tuple(Event((pitch,), Fraction(2) ** length) for pitch, length in notes)
    return Phrase(events), on_staff(staff, ", then ".join(names))


def _rhythm(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(2)
    lengths, held = note_values(melodies.lines.length), note_values(melodies.held)
    return melodies.words(runs, melodies.staff[runs[0]], lengths[runs], held[runs])


def _read_rhythm(staff: int, first: int, second: int, first_held: int, second_held: int) -> Reading:
    (events, name), (more, next_name) = _note(first, first_held), _note(second, second_held)
    return Phrase((*events, *more), has_pitch=False), on_staff(staff, f"{name} {next_name}")


def _beat(melodies: Melodies) -> Occurrences:
    runs, onset = melodies.runs(1), melodies.notes.onset
    downbeat = melodies.bars.frames()[0][melodies.bars.index_at(onset + 0.499 / _PLACES)]
    place = np.rint((onset - downbeat) * _PLACES)
    return melodies.words(
        runs, melodies.staff, place, note_values(melodies.lines.length), note_values(melodies.held)
    )


def _read_beat(staff: int, place: int, length: int, held: int) -> Reading:
    events, name = _note(length, held)
    wait = [Event((), Fraction(place, _PLACES))] if place > 0 else []
    beat = round(1 + place / _PLACES, 2)
    return Phrase((*wait, *events), has_pitch=False), on_staff(staff, f"{name} on beat {beat:g}")


VIEWS = (
    View("gesture", 9, _gesture, _read_gesture),
    View("rhythm", 2, _rhythm, _read_rhythm),
    View("beat", 1, _beat, _read_beat),
)
