"""Views of the pitches in each staff's top line."""

import numpy as np

from muselets.score.phrase import Phrase
from muselets.words.occurrences import Occurrences
from muselets.words.style.material import Melodies
from muselets.words.style.view import (
    UNTRANSPOSED,
    Reading,
    View,
    chords_of,
    class_names,
    interval_name,
    members,
    on_staff,
    plainest,
)
from muselets.words.unigrams import phrase_of, unigrams

# Sizes of melodic move: the smallest interval of each in semitones, and its name.
_MOVES = {0: "same note", 1: "semitone", 2: "tone", 3: "3rd or 4th", 6: "wide leap"}
_SMALLEST = list(_MOVES)
# Notes by the number of fifths that they spread over; the first and last stand for all beyond them.
_SCALES = {4: "of a pentatonic scale", 5: "with a semitone", 6: "with a tritone", 7: "of no major scale"}


def _intervals(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(4)
    return melodies.words(runs, melodies.staff[runs[0]], unigrams(melodies.lines, "melodic", 1)[runs[:-1]])


def _read_intervals(staff: int, *quarter_tones: int) -> Reading:
    phrase = phrase_of(np.array(quarter_tones), "melodic", 1)
    return phrase, on_staff(staff, f"{phrase} in any key")


def _moves(melodies: Melodies, runs: np.ndarray) -> Occurrences:
    steps = np.diff(melodies.pitch[runs], axis=0)
    return melodies.words(runs, np.sign(steps) * np.searchsorted(_SMALLEST[1:], np.abs(steps), side="right"))


def _contour(melodies: Melodies) -> Occurrences:
    return _moves(melodies, melodies.runs(4))


def _turn(melodies: Melodies) -> Occurrences:
    return _moves(melodies, melodies.runs(3, repeats=False))


def _read_moves(*moves: int) -> Reading:
    steps = [int(np.sign(move)) * _SMALLEST[abs(move)] for move in moves]
    names = ("up " * (step > 0) + "down " * (step < 0) + _MOVES[abs(step)] for step in steps)
    return phrase_of(2 * np.array(steps), "melodic", 1), ", ".join(names)


def _on_circle_of_fifths(melodies: Melodies, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many pitch classes each run has, and over how many fifths they spread."""
    fifths = UNTRANSPOSED[np.bitwise_or.reduce(1 << 7 * melodies.pitch[runs] % 12)]
    return np.bitwise_count(fifths), np.log2(fifths).astype(int)


def _example(notes: int, size: int, spread: int) -> tuple[Phrase, str]:
    """So many notes on `size` pitch classes that spread over this many fifths, or as few as they can."""
    sets = (each for each in np.unique(UNTRANSPOSED).tolist() if each.bit_count() == size)
    fifths = next(each for each in sets if each.bit_length() > spread or size == 1)
    pitches = sorted(7 * fifth % 12 for fifth in members(fifths))
    phrase = plainest(*([pitches[note % size]] for note in range(notes)))
    return phrase, " ".join(map(class_names, phrase.events))


def _scale(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(3)
    size, spread = _on_circle_of_fifths(melodies, runs)
    return melodies.words(runs, size, np.clip(spread, min(_SCALES), max(_SCALES)))


def _read_scale(size: int, spread: int) -> Reading:
    phrase, names = _example(3, size, spread)
    kind = "one pitch" if size == 1 else f"{size} pitches {_SCALES[spread]}"
    return phrase, f"three notes on {kind}, as {names}"


def _fifths(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(4)
    return melodies.words(runs, *_on_circle_of_fifths(melodies, runs))


def _read_fifths(size: int, spread: int) -> Reading:
    phrase, names = _example(4, size, spread)
    kind = "one pitch" if size == 1 else f"{size} pitches from a chain of {spread} fifth{'s' * (spread > 1)}"
    return phrase, f"four notes on {kind}, as {names}"


def _compass(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(4, repeats=False)
    return melodies.words(runs, np.ptp(melodies.pitch[runs], axis=0))


def _read_compass(semitones: int) -> Reading:
    return plainest([0], [semitones]), f"compass of four notes: {interval_name(semitones)}"


def _pitches(melodies: Melodies) -> Occurrences:
    runs = melodies.runs(3)
    return melodies.words(runs, melodies.pitch[runs])


def _read_pitches(*pitches: int) -> Reading:
    phrase = chords_of(*([pitch] for pitch in pitches))
    return phrase, f"{phrase} at this pitch"


def _pitch_pairs(melodies: Melodies) -> Occurrences:
    runs = np.hstack([melodies.runs(notes)[[0, -1]] for notes in (2, 3, 4)])
    return melodies.words(runs, melodies.staff[runs[0]], melodies.pitch[runs])


def _read_pitch_pair(staff: int, first: int, second: int) -> Reading:
    phrase = chords_of([first], [second])
    return phrase, on_staff(staff, f"{' then '.join(str(phrase).split())} within three notes")


VIEWS = (
    View("intervals", 4, _intervals, _read_intervals),
    View("contour", 2, _contour, _read_moves),
    View("turn", 7, _turn, _read_moves),
    View("scale", 18, _scale, _read_scale),
    View("fifths", 14, _fifths, _read_fifths),
    View("compass", 3, _compass, _read_compass),
    View("pitches", 1, _pitches, _read_pitches),
    View("pitch_pairs", 1, _pitch_pairs, _read_pitch_pair),
)
