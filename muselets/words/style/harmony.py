"""Views of what all the parts make together: chords, and groups of successive notes."""

import numpy as np

from muselets.score.batch import first_rows
from muselets.score.phrase import Phrase
from muselets.words.occurrences import Found
from muselets.words.style.material import CLASS_BITS, Attacks, Chords, SoundingChords, runs_within
from muselets.words.style.reading import (
    COUNTED_FROM,
    GENERIC,
    ROUGH,
    UNTRANSPOSED,
    Reading,
    chords_of,
    class_names,
    interval_name,
    line_of,
    members,
    motion_name,
    notes_name,
    octave_name,
    plainest,
)

_STACKED_THIRDS = (0, 4, 7)
# On each tonic. The pentatonic notes count for a little more, which places a tune that has only those.
_MAJOR_SCALES = np.array(
    [np.roll([100, 0, 102, 0, 100, 90, 0, 101, 0, 101, 0, 90], tonic) for tonic in range(12)]
)


def _neighbours(chords: Chords, notes: int) -> tuple[np.ndarray, np.ndarray]:
    """Every so many neighbouring notes of a chord: the chord as a run, and their pitches from the lowest."""
    rows = runs_within(chords.chord, notes)
    return chords.chord[rows[:1]], chords.pitch[rows]


def find_spacing(chords: Chords) -> Found:
    runs, (lower, upper) = _neighbours(chords, 2)
    return chords.words(runs, lower // 12, upper - lower)


def read_spacing(octave: int, semitones: int) -> Reading:
    phrase = chords_of([12 * octave, 12 * octave + semitones])
    return phrase, f"gap in a chord: {interval_name(semitones)} above a note from {octave_name(octave)}"


def find_stack(chords: Chords) -> Found:
    runs, pitches = _neighbours(chords, 3)
    return chords.words(runs, np.diff(pitches, axis=0))


def read_stack(lower: int, upper: int) -> Reading:
    text = f"in a chord: {interval_name(lower)} under {interval_name(upper)}"
    return plainest([0, lower, lower + upper]), text


def find_voicing(chords: Chords) -> Found:
    return chords.words_of(chords.runs(1), chords.above_bass, chords.size)


def read_voicing(*above_bass: int) -> Reading:
    phrase = plainest(above_bass)
    return phrase, f"{phrase} in any key" if len(above_bass) > 1 else "one note alone"


def find_chord(chords: Chords) -> Found:
    return chords.words(chords.runs(1), chords.classes, (chords.top - chords.bass) % 12)


def read_chord(classes: int, top: int) -> Reading:
    phrase = plainest([*members(classes), 12 + top])
    *chord, highest = phrase.events[0].pitches
    names = " ".join(pitch.name for pitch in chord)
    return phrase, f"chord {names} over {chord[0].name}, {highest.name} on top"


def find_doubling(chords: Chords) -> Found:
    return chords.words(chords.runs(1), chords.classes, chords.size)


def read_doubling(classes: int, size: int) -> Reading:
    pitches = members(classes)
    phrase = plainest(pitches[note % len(pitches)] + 12 * (note // len(pitches)) for note in range(size))
    names = [pitch.name for pitch in phrase.events[0].pitches[: len(pitches)]]
    return phrase, f"chord {' '.join(names)} over {names[0]}, in {notes_name(size)}"


def find_succession(chords: Chords) -> Found:
    runs = chords.runs(2)
    return chords.words(runs, UNTRANSPOSED[chords.classes[runs]])


def read_succession(*classes: int) -> Reading:
    events = tuple(plainest(members(each)).events[0] for each in classes)
    text = "a chord like {}, then one like {}".format(*map(class_names, events))
    return Phrase(events, has_rhythm=False), text


def find_top_note(chords: Chords) -> Found:
    runs = chords.runs(2)
    return chords.words(runs, np.diff(chords.top[runs], axis=0))


def read_top_note(semitones: int) -> Reading:
    return plainest([0], [semitones]), f"highest note: {motion_name(semitones)}"


def find_density(chords: SoundingChords) -> Found:
    runs = chords.runs(2)
    return chords.words(runs, chords.size[runs], chords.struck[runs])


def read_density(first: int, second: int, first_struck: int, second_struck: int) -> Reading:
    triads = (
        [12 * (note // 3) + _STACKED_THIRDS[note % 3] for note in range(size)] for size in (first, second)
    )
    text = f"{first_struck} of {first} sounding notes struck, then {second_struck} of {second}"
    return plainest(*triads), text


def find_pitch_classes(chords: Chords) -> Found:
    return chords.words(chords.runs(1), chords.classes)


def read_pitch_classes(classes: int) -> Reading:
    phrase = plainest(members(classes))
    return phrase, f"{class_names(phrase.events[0])} over {phrase.events[0].pitches[0].name}"


def find_layout(chords: Chords) -> Found:
    return chords.words(chords.runs(1), chords.classes, (chords.top - chords.bass) % 12, chords.size)


def read_layout(classes: int, top: int, size: int) -> Reading:
    phrase, text = read_chord(classes, top)
    return phrase if size > 1 else plainest([0]), f"{text}, in {notes_name(size)}"


def find_octaves(chords: Chords) -> Found:
    runs, doubled = chords.runs(2), chords.size - np.bitwise_count(chords.classes)
    return chords.words(runs, doubled[runs], ROUGH(np.diff(chords.top[runs], axis=0)))


def read_octaves(first: int, second: int, move: int) -> Reading:
    tops = zip(ROUGH.melody(move), (first, second), strict=True)
    phrase = plainest(*([top - 12 * octave for octave in range(min(count, 3) + 1)] for top, count in tops))
    return phrase, f"{notes_name(first)} doubled at the octave, then {second}; top {ROUGH.name(move)}"


def find_outer_parts(chords: Chords) -> Found:
    runs = chords.runs(2)
    moves = (GENERIC(np.diff(pitch[runs], axis=0)) for pitch in (chords.top, chords.bass))
    return chords.words(runs, *moves, np.minimum(chords.size, 3)[runs])


def read_outer_parts(top: int, bass: int, *sizes: int) -> Reading:
    outer = zip(GENERIC.melody(top), GENERIC.melody(bass), sizes, strict=True)
    phrase = plainest(*([high, low - 19, low - 12][:size] for high, low, size in outer))
    first, second = ("3 notes or more" if size == 3 else notes_name(size) for size in sizes)
    return phrase, f"{first}, then {second}; top {GENERIC.name(top)}, bottom {GENERIC.name(bass)}"


def find_harmony(chords: Chords) -> Found:
    runs, classes = chords.runs(3), COUNTED_FROM[-chords.bass % 12, chords.classes]
    return chords.words(runs, UNTRANSPOSED[np.bitwise_or.reduce(classes[runs])])


def read_harmony(classes: int) -> Reading:
    phrase = plainest(members(classes))
    return phrase, f"three onsets on pitches like {class_names(phrase.events[0])}"


def find_implied_chord(attacks: Attacks) -> Found:
    runs, pitches = attacks.sixes
    return attacks.words(runs, COUNTED_FROM[pitches[0] % 12, np.bitwise_or.reduce(CLASS_BITS[pitches])])


def read_implied_chord(classes: int) -> Reading:
    phrase, text = read_pitch_classes(classes)
    return phrase, f"six notes on {text}"


def find_three(which: str, attacks: Attacks) -> Found:
    runs, pitches = attacks.sixes
    return attacks.words(runs, np.diff(pitches[:3] if which == "lowest" else pitches[3:], axis=0))


def read_three(which: str, lower: int, upper: int) -> Reading:
    text = f"{which} three of six notes: {interval_name(lower)} under {interval_name(upper)}"
    return line_of([0, lower, lower + upper]), text


def find_figuration(attacks: Attacks) -> Found:
    runs, pitches = attacks.groups(3)
    return attacks.words(runs, pitches[0] // 12, np.diff(pitches, axis=0))


def read_figuration(octave: int, lower: int, upper: int) -> Reading:
    phrase = chords_of(*([12 * octave + above] for above in (0, lower, lower + upper)))
    gaps = f"{interval_name(lower)} under {interval_name(upper)}"
    return phrase, f"three notes in any order: {gaps}, the lowest from {octave_name(octave)}"


def find_register(attacks: Attacks) -> Found:
    runs, pitches = attacks.sixes
    return attacks.words(runs, pitches[[0, -1]] // 4)


def read_register(lowest: int, highest: int) -> Reading:
    phrase = chords_of([4 * lowest + 1], [4 * highest + 2])
    low, high = (event.pitches[0] for event in phrase.events)
    return phrase, f"six notes from about {low} to {high}"


def find_degree(attacks: Attacks) -> Found:
    # Counted from the first note, so that a tie between scales falls the same way in any key.
    piece = attacks.piece[attacks.chord]
    classes = (attacks.pitch - attacks.pitch[first_rows(piece)]) % 12
    histograms = np.bincount(12 * piece + classes, minlength=12 * len(attacks.batch)).reshape(-1, 12)
    tonic = np.argmax(histograms @ _MAJOR_SCALES.T, axis=1)
    return attacks.words(attacks.chord[None], (classes - tonic[piece]) % 12)


def read_degree(semitones: int) -> Reading:
    phrase = chords_of([60 + semitones])
    return phrase, f"the note {class_names(phrase.events[0])}, if the piece were moved to the white keys"
