"""Views of the chords that all the parts make together."""

import numpy as np

from muselets.score.phrase import Phrase
from muselets.words.occurrences import Occurrences
from muselets.words.style.material import Chords
from muselets.words.style.view import (
    UNTRANSPOSED,
    Reading,
    View,
    chords_of,
    class_names,
    interval_name,
    members,
    motion_name,
    plainest,
)

_STACKED_THIRDS = (0, 4, 7)


def _neighbours(chords: Chords, notes: int) -> tuple[np.ndarray, np.ndarray]:
    """Every so many neighbouring notes of a chord: the chord as a run, and their pitches from the lowest."""
    rows = np.arange(notes)[:, None] + np.arange(len(chords.pitch) - notes + 1)
    rows = rows[:, chords.chord[rows[0]] == chords.chord[rows[-1]]]
    return chords.chord[rows[:1]], chords.pitch[rows]


def _spacing(chords: Chords) -> Occurrences:
    runs, (lower, upper) = _neighbours(chords, 2)
    return chords.words(runs, lower // 12, upper - lower)


def _read_spacing(octave: int, semitones: int) -> Reading:
    phrase = chords_of([12 * octave, 12 * octave + semitones])
    return (
        phrase,
        f"gap in a chord: {interval_name(semitones)} above a note from C{octave - 1} to B{octave - 1}",
    )


def _stack(chords: Chords) -> Occurrences:
    runs, pitches = _neighbours(chords, 3)
    return chords.words(runs, np.diff(pitches, axis=0))


def _read_stack(lower: int, upper: int) -> Reading:
    return plainest(
        [0, lower, lower + upper]
    ), f"in a chord: {interval_name(lower)} under {interval_name(upper)}"


def _voicing(chords: Chords) -> Occurrences:
    return Occurrences.of(
        chords.above_bass, chords.first, chords.size, bar=chords.bar, start=chords.onset, end=chords.end
    )


def _read_voicing(*above_bass: int) -> Reading:
    phrase = plainest(above_bass)
    return phrase, f"{phrase} in any key" if len(above_bass) > 1 else "one note alone"


def _chord(chords: Chords) -> Occurrences:
    return chords.words(chords.runs(1), chords.classes, (chords.top - chords.bass) % 12)


def _read_chord(classes: int, top: int) -> Reading:
    phrase = plainest([*members(classes), 12 + top])
    *chord, highest = phrase.events[0].pitches
    return (
        phrase,
        f"chord {' '.join(pitch.name for pitch in chord)} over {chord[0].name}, {highest.name} on top",
    )


def _doubling(chords: Chords) -> Occurrences:
    return chords.words(chords.runs(1), chords.classes, chords.size)


def _read_doubling(classes: int, size: int) -> Reading:
    pitches = members(classes)
    phrase = plainest(pitches[note % len(pitches)] + 12 * (note // len(pitches)) for note in range(size))
    names = [pitch.name for pitch in phrase.events[0].pitches[: len(pitches)]]
    return phrase, f"chord {' '.join(names)} over {names[0]}, in {size} {'notes' if size > 1 else 'note'}"


def _succession(chords: Chords) -> Occurrences:
    runs = chords.runs(2)
    return chords.words(runs, UNTRANSPOSED[chords.classes[runs]])


def _read_succession(*classes: int) -> Reading:
    events = tuple(plainest(members(each)).events[0] for each in classes)
    text = "a chord like {}, then one like {}".format(*map(class_names, events))
    return Phrase(events, has_rhythm=False), text


def _top_note(chords: Chords) -> Occurrences:
    return chords.words(chords.runs(2), np.diff(chords.top))


def _read_top_note(semitones: int) -> Reading:
    return plainest([0], [semitones]), f"highest note: {motion_name(semitones)}"


def _density(chords: Chords) -> Occurrences:
    runs = chords.runs(2)
    return chords.words(runs, chords.size[runs], chords.struck[runs])


def _read_density(first: int, second: int, first_struck: int, second_struck: int) -> Reading:
    triads = (
        [12 * (note // 3) + _STACKED_THIRDS[note % 3] for note in range(size)] for size in (first, second)
    )
    text = f"{first_struck} of {first} sounding notes struck, then {second_struck} of {second}"
    return plainest(*triads), text


VIEWS = (
    View("spacing", 17, _spacing, _read_spacing),
    View("stack", 3, _stack, _read_stack),
    View("voicing", 2, _voicing, _read_voicing),
    View("chord", 5, _chord, _read_chord),
    View("doubling", 3, _doubling, _read_doubling),
    View("succession", 2, _succession, _read_succession),
    View("top_note", 4, _top_note, _read_top_note),
    View("density", 3, _density, _read_density),
)
