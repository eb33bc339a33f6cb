"""Views of single lines: their pitches, their rhythm, and their repeats.

A note's length runs to the line's next onset.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from muselets.score.batch import in_order, medians
from muselets.score.phrase import Event, Phrase
from muselets.words.occurrences import Found
from muselets.words.style.material import Attacks, Line, Melodies, latest_equal
from muselets.words.style.reading import (
    GENERIC,
    LENGTH_STEP,
    PLACEHOLDER,
    ROUGH,
    UNTRANSPOSED,
    Reading,
    chords_of,
    class_names,
    growth_name,
    interval_name,
    length_of,
    line_of,
    members,
    motion_name,
    note_values,
    notes_name,
    on_staff,
    plainest,
    with_lengths,
)
from muselets.words.unigrams import phrase_of, pitches_of_intervals, unigrams

# Notes by the number of fifths that they spread over; the first and last stand for all beyond them.
_SCALES = {4: "of a pentatonic scale", 5: "with a semitone", 6: "with a tritone", 7: "of no major scale"}
_NUMBERS = {3: "three", 4: "four", 5: "five", 12: "twelve"}
_DIRECTIONS = ("same note", "up", "down")
_PLACES = 12  # per quarter note
_CLEARLY = 1.43  # between the ratios 4:3 and 3:2
# The share of its length that a note is held for.
_TOUCH_LIMITS, _TOUCHES = (0.3, 0.6, 0.9), ("cut very short", "cut short", "detached", "held in full")
_NEW = -1  # in place of the time since a figure was last heard
_FIGURE = (0, 2, 4, 5, 7)


def _find_intervals(notes: int, melodies: Melodies) -> Found:
    runs = melodies.runs(notes)
    return melodies.words(runs, melodies.staff[runs[0]], unigrams(melodies.lines, "melodic", 1)[runs[:-1]])


def _find_moves(notes: int, classify: Callable[..., np.ndarray], line: Line, repeats: bool = True) -> Found:
    runs = line.runs(notes) if repeats else line.runs_without_repeats(notes)
    return line.words(runs, classify(_steps(line, runs)))


find_intervals, find_step = partial(_find_intervals, 4), partial(_find_intervals, 2)
find_contour, find_two_steps = partial(_find_moves, 4, ROUGH), partial(_find_moves, 3, np.asarray)
find_turn = partial(_find_moves, 3, ROUGH, repeats=False)
find_zigzag = partial(_find_moves, 4, np.sign, repeats=False)


def read_intervals(staff: int, *quarter_tones: int) -> Reading:
    phrase = phrase_of(np.array(quarter_tones), "melodic", 1)
    return phrase, on_staff(staff, f"{phrase} in any key")


def read_moves(*moves: int) -> Reading:
    steps = np.array([ROUGH.example(move) for move in moves])
    return phrase_of(2 * steps, "melodic", 1), ", ".join(map(ROUGH.name, moves))


def read_zigzag(*directions: int) -> Reading:
    return line_of(2 * np.cumsum([0, *directions])), ", ".join(_DIRECTIONS[each] for each in directions)


def read_two_steps(first: int, second: int) -> Reading:
    return line_of([0, first, first + second]), f"{motion_name(first)}, {motion_name(second)}"


def find_cell(notes: int, line: Line) -> Found:
    runs = line.runs_without_repeats(notes)
    return line.words(runs, UNTRANSPOSED[np.bitwise_or.reduce((1 << line.pitch % 12)[runs])])


def read_cell(notes: int, classes: int) -> Reading:
    phrase = line_of(members(classes))
    return phrase, f"{_NUMBERS[notes]} notes on pitches like {' '.join(map(class_names, phrase.events))}"


def find_spread(notes: int, line: Line) -> Found:
    runs = line.runs(notes)
    return line.words(runs, np.clip(_on_circle_of_fifths(line, runs)[1], min(_SCALES), max(_SCALES)))


def read_spread(notes: int, spread: int) -> Reading:
    phrase, _ = _example(notes, min(notes, spread + 1), spread)
    return phrase, f"{_NUMBERS[notes]} notes {_SCALES[spread]}"


def _on_circle_of_fifths(line: Line, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many pitch classes each run has, and over how many fifths they spread."""
    fifths = UNTRANSPOSED[np.bitwise_or.reduce((1 << 7 * line.pitch % 12)[runs])]
    return np.bitwise_count(fifths), np.log2(fifths).astype(int)


def _example(notes: int, size: int, spread: int) -> tuple[Phrase, str]:
    """So many notes on `size` pitch classes that spread over this many fifths, or as few as they can."""
    sets = (each for each in np.unique(UNTRANSPOSED).tolist() if each.bit_count() == size)
    fifths = next(each for each in sets if each.bit_length() > spread or size == 1)
    pitches = sorted(7 * fifth % 12 for fifth in members(fifths))
    phrase = plainest(*([pitches[note % size]] for note in range(notes)))
    return phrase, " ".join(map(class_names, phrase.events))


def find_scale(melodies: Melodies) -> Found:
    runs = melodies.runs(3)
    size, spread = _on_circle_of_fifths(melodies, runs)
    return melodies.words(runs, size, np.clip(spread, min(_SCALES), max(_SCALES)))


def read_scale(size: int, spread: int) -> Reading:
    phrase, names = _example(3, size, spread)
    kind = "one pitch" if size == 1 else f"{size} pitches {_SCALES[spread]}"
    return phrase, f"three notes on {kind}, as {names}"


def find_fifths(melodies: Melodies) -> Found:
    runs = melodies.runs(4)
    return melodies.words(runs, *_on_circle_of_fifths(melodies, runs))


def read_fifths(size: int, spread: int) -> Reading:
    phrase, names = _example(4, size, spread)
    chain = "1 fifth" if spread == 1 else f"{spread} fifths"
    kind = "one pitch" if size == 1 else f"{size} pitches from a chain of {chain}"
    return phrase, f"four notes on {kind}, as {names}"


def find_compass(melodies: Melodies) -> Found:
    runs = melodies.runs_without_repeats(4)
    return melodies.words(runs, np.ptp(melodies.pitch[runs], axis=0))


def read_compass(semitones: int) -> Reading:
    return plainest([0], [semitones]), f"compass of four notes: {interval_name(semitones)}"


def find_pitches(melodies: Melodies) -> Found:
    runs = melodies.runs(3)
    return melodies.words(runs, melodies.pitch[runs])


def read_pitches(*pitches: int) -> Reading:
    phrase = chords_of(*([pitch] for pitch in pitches))
    return phrase, f"{phrase} at this pitch"


def find_pitch_pairs(melodies: Melodies) -> Found:
    runs = np.hstack([melodies.runs(notes)[[0, -1]] for notes in (2, 3, 4)])
    return melodies.words(runs, melodies.staff[runs[0]], melodies.pitch[runs])


def read_pitch_pair(staff: int, first: int, second: int) -> Reading:
    phrase = chords_of([first], [second])
    return phrase, on_staff(staff, f"{' then '.join(str(phrase).split())} within three notes")


def _note(length: int, held: int) -> tuple[list[Event], str]:
    """A note, and the rest that fills its length."""
    whole, sounding = length_of(length), length_of(held)
    if whole <= sounding:
        return [Event(PLACEHOLDER, whole)], str(whole / 4)
    rest = whole - sounding
    return [Event(PLACEHOLDER, sounding), Event((), rest)], f"{sounding / 4} rest({rest / 4})"


def find_gesture(melodies: Melodies) -> Found:
    runs = melodies.runs(3)
    changes = (np.diff(column[runs], axis=0) for column in (melodies.pitch, note_values(melodies.length)))
    return melodies.words(runs, melodies.staff[runs[0]], *map(np.sign, changes))


def read_gesture(staff: int, *changes: int) -> Reading:
    phrase, text = read_loose_gesture(*changes)
    return phrase, on_staff(staff, text)


def find_loose_gesture(line: Line) -> Found:
    runs = line.runs(4)[:-1]  # the last note has no length
    return line.words(runs, np.sign(_steps(line, runs)), _growths(line.length[runs]))


def read_loose_gesture(*changes: int) -> Reading:
    moves, growths = changes[:2], changes[2:]
    notes = Phrase(tuple(Event((pitch,)) for pitch in pitches_of_intervals(4 * np.array(moves))))
    names = (
        f"{_DIRECTIONS[move]} and {growth_name(each)}" for move, each in zip(moves, growths, strict=True)
    )
    return with_lengths(notes, growths), ", then ".join(names)


def find_proportions(melodies: Melodies) -> Found:
    runs = melodies.runs(4)
    return melodies.words(runs, unigrams(melodies.lines, "rhythmic", LENGTH_STEP)[runs[:-1]])


def read_proportions(*ratios: int) -> Reading:
    phrase = phrase_of(np.array(ratios), "rhythmic", LENGTH_STEP)
    return phrase, f"{phrase} in any unit"


def find_pace(attacks: Attacks) -> Found:
    runs = attacks.runs(6)[:-1]
    return attacks.words(runs, _growths(attacks.gap[runs]))


def read_pace(*growths: int) -> Reading:
    events = with_lengths(Phrase((Event(PLACEHOLDER),) * 5), growths).events
    return Phrase(events, has_pitch=False), f"time between onsets: {', '.join(map(growth_name, growths))}"


def find_articulation(melodies: Melodies) -> Found:
    runs = melodies.runs(2)
    touch = np.searchsorted(_TOUCH_LIMITS, melodies.held / melodies.length)
    growth = np.sign(note_values(melodies.length[runs[1]] / melodies.length[runs[0]]))
    return melodies.words(runs, touch[runs], ROUGH(_steps(melodies, runs)), growth)


def read_articulation(first: int, second: int, move: int, growth: int) -> Reading:
    events, notes = [], with_lengths(line_of(ROUGH.melody(move)), [growth]).events
    for touch, note in zip((first, second), notes, strict=True):
        held = note.duration * (touch + 1) / len(_TOUCHES)
        events.append(Event(note.pitches, held))
        if held < note.duration:
            events.append(Event((), note.duration - held))
    text = f"a note {_TOUCHES[first]}, then {ROUGH.name(move)}, {growth_name(growth)} and {_TOUCHES[second]}"
    return Phrase(tuple(events)), text


def find_rhythm(melodies: Melodies) -> Found:
    runs = melodies.runs(2)
    lengths, held = note_values(melodies.length), note_values(melodies.held)
    return melodies.words(runs, melodies.staff[runs[0]], lengths[runs], held[runs])


def read_rhythm(staff: int, first: int, second: int, first_held: int, second_held: int) -> Reading:
    (events, name), (more, next_name) = _note(first, first_held), _note(second, second_held)
    return Phrase((*events, *more), has_pitch=False), on_staff(staff, f"{name} {next_name}")


def find_beat(melodies: Melodies) -> Found:
    runs, onset = melodies.runs(1), melodies.notes.onset
    downbeat = melodies.batch.frames()[0][melodies.batch.bar_at(onset + 0.499 / _PLACES, melodies.piece)]
    place = np.rint((onset - downbeat) * _PLACES)
    return melodies.words(runs, melodies.staff, place, *map(note_values, (melodies.length, melodies.held)))


def read_beat(staff: int, place: int, length: int, held: int) -> Reading:
    events, name = _note(length, held)
    wait = [Event((), Fraction(place, _PLACES))] if place > 0 else []
    beat = round(1 + place / _PLACES, 2)
    return Phrase((*wait, *events), has_pitch=False), on_staff(staff, f"{name} on beat {beat:g}")


def find_sequence(attacks: Attacks) -> Found:
    runs = attacks.runs(5)
    now = runs[0]
    earlier = latest_equal(GENERIC(np.diff(attacks.top[runs], axis=0)), attacks.piece[now])
    then = now[earlier]
    lag = np.rint(2 * np.log2(np.maximum(now - then, 1)))  # in half octaves
    shift = GENERIC(attacks.top[now] - attacks.top[then])
    return attacks.words(runs, np.where(earlier < 0, _NEW, lag), np.where(earlier < 0, 0, shift))


def read_sequence(lag: int, shift: int) -> Reading:
    if lag == _NEW:
        return line_of(_FIGURE), "a figure of five notes not heard before"
    where = GENERIC.name(shift) if shift else "at the same pitch"
    again = [pitch + GENERIC.example(shift) for pitch in _FIGURE]
    when = f"after about {notes_name(round(2 ** (lag / 2)))}"
    return line_of([*_FIGURE, *again]), f"a figure of five notes again {when}, {where}"


def find_imitation(melodies: Melodies) -> Found:
    runs, onset = melodies.runs(5), melodies.notes.onset
    runs = runs.take(np.argsort(in_order(onset, melodies.piece)[runs[0]], kind="stable"), axis=1)
    ratios = note_values(melodies.length[runs[1:-1]] / melodies.length[runs[:-2]]).clip(-16, 15)
    earlier = latest_equal(np.vstack([GENERIC(_steps(melodies, runs)), ratios]), melodies.piece[runs[0]])
    now, then = runs[0], runs[0, earlier]
    unit = medians(melodies.length, melodies.piece)[now]
    notes_later = np.maximum((onset[now] - onset[then]) / unit, 0.5)
    wait = np.floor(np.log2(notes_later) + 0.500001) + 1  # 0 is at once
    staff = np.sign(melodies.line[now] - melodies.line[then])
    interval = np.minimum(GENERIC((melodies.pitch[now] - melodies.pitch[then]) % 12), 4)
    return melodies.words(runs, np.where(earlier < 0, _NEW, [wait, staff, interval]))


def read_imitation(wait: int, staff: int, interval: int) -> Reading:
    if wait == _NEW:
        return line_of(_FIGURE), "a motif of five notes, new in pitch or rhythm"
    where = ("in the same staff", "in a lower staff", "in a higher staff")[staff]
    when = f"after about {notes_name(2 ** (wait - 1))}" if wait else "at the same time"
    pitch = ("unison or octave", "2nd above", "3rd above", "4th above", "5th to 7th above")[interval]
    again = [each + (0, 2, 4, 5, 7)[interval] for each in _FIGURE]
    return line_of([*_FIGURE, *again]), f"a motif of five notes again {where}, {when}, at the {pitch}"


def _steps(line: Line, runs: np.ndarray) -> np.ndarray:
    return np.diff(line.pitch[runs], axis=0)


def _growths(lengths: np.ndarray) -> np.ndarray:
    """Whether each length is clearly shorter or longer than the one before, as rubato does not make it."""
    return (lengths[1:] > _CLEARLY * lengths[:-1]).astype(int) - (_CLEARLY * lengths[1:] < lengths[:-1])
