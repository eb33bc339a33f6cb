"""Views of how voices move against each other: the staves' top lines, or voices inferred from pitch."""

from itertools import accumulate

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.occurrences import Found
from muselets.words.style.material import Attacks, Voices
from muselets.words.style.reading import (
    COUNTED_FROM,
    GENERIC,
    ROUGH,
    Reading,
    chords_of,
    class_names,
    interval_name,
    length_of,
    line_of,
    members,
    motion_name,
    note_values,
    on_staff,
    plainest,
)

_EXAMPLE_PITCHES = (76, 67, 60, 52, 48, 43)  # a chord of C major, one note for each staff
_STATES = ("rests", "holds", "moves")
_MOVERS = {1: ("upper", (76,)), 2: ("lower", (67,)), 3: ("both", (67, 76))}
_POSITIONS = ("an inner note", "a top note", "a bottom note", "a lone note")


def find_distance(voices: Voices) -> Found:
    duets, runs = voices.duets, voices.duets.runs(1)
    return voices.words(runs, duets.staves[:, runs[0]], duets.upper[runs] - duets.lower[runs])


def read_distance(upper: int, lower: int, semitones: int) -> Reading:
    where = "above" if semitones > 0 else "below" if semitones else "with"
    text = f"staff {upper + 1}: {interval_name(abs(semitones))} {where} staff {lower + 1}"
    return plainest([0, semitones]), text


def find_two_voices(voices: Voices) -> Found:
    runs = voices.duets.runs(2)
    upper, lower = voices.duets.upper[runs], voices.duets.lower[runs]
    return voices.words(runs, upper - lower, np.diff(lower, axis=0))


def read_two_voices(first: int, second: int, motion: int) -> Reading:
    before, after = (interval_name(abs(gap)) + (" (crossed)" if gap < 0 else "") for gap in (first, second))
    text = f"two staves: {before} to {after}, lower staff {motion_name(motion)}"
    return plainest([0, first], [motion, motion + second]), text


def find_progression(voices: Voices) -> Found:
    runs = voices.duets.runs(3)
    upper, lower = voices.duets.upper[runs], voices.duets.lower[runs]
    return voices.words(runs, (upper - lower) % 12, np.diff(lower, axis=0))


def read_progression(*symbols: int) -> Reading:
    gaps, motions = [gap or 12 for gap in symbols[:3]], symbols[3:]
    lowers = accumulate(motions, initial=0)
    text = f"{' to '.join(map(interval_name, gaps))}, lower staff {' then '.join(map(motion_name, motions))}"
    return plainest(*([low, low + gap] for low, gap in zip(lowers, gaps, strict=True))), f"two staves: {text}"


def find_dialogue(voices: Voices) -> Found:
    duets, runs = voices.duets, voices.duets.runs(3)
    upper, lower = voices.state[duets.staves, duets.chord] == Voices.STRUCK
    lengths = note_values(np.diff(voices.chords.onset[duets.chord][runs], axis=0))
    return voices.words(runs[:2], (upper + 2 * lower)[runs[:2]], lengths)


def read_dialogue(*symbols: int) -> Reading:
    events, names = [], []
    for movers, length in zip(symbols[:2], map(length_of, symbols[2:]), strict=True):
        name, pitches = _MOVERS[movers]
        events.append(Event(tuple(map(Pitch.spelled, pitches)), length))
        names.append(f"{name} {length / 4}")
    return Phrase(tuple(events)), f"two staves: {', then '.join(names)}"


def find_ensemble(voices: Voices) -> Found:
    runs = voices.chords.runs(2)
    states, staves = voices.state.T.take(runs.T, axis=0), voices.staves[runs[0]]  # runs x 2 x staves
    exists = np.arange(len(voices.state)) < staves[:, None, None]
    return voices.chords.words_of(runs, states[exists.repeat(2, axis=1)], 2 * staves)


def read_ensemble(*symbols: int) -> Reading:
    moments = symbols[: len(symbols) // 2], symbols[len(symbols) // 2 :]
    chords = ([_EXAMPLE_PITCHES[staff] for staff, state in enumerate(states) if state] for states in moments)
    actions = (
        f"staff {staff + 1} {_STATES[first]}" + (f" then {_STATES[second]}" if first != second else "")
        for staff, (first, second) in enumerate(zip(*moments, strict=True))
    )
    return chords_of(*chords), ", ".join(actions)


def find_motion(voices: Voices) -> Found:
    duets, runs = voices.duets, voices.duets.runs(3)
    return voices.words(runs, *(ROUGH(np.diff(pitch))[runs[:-1]] for pitch in (duets.upper, duets.lower)))


def read_motion(*moves: int) -> Reading:
    upper, lower = moves[:2], moves[2:]
    pairs = zip(ROUGH.melody(*upper), ROUGH.melody(*lower), strict=True)
    high, low = (" then ".join(map(ROUGH.name, each)) for each in (upper, lower))
    phrase = plainest(*([below, above + 16] for above, below in pairs))
    return phrase, f"two staves: upper {high}, lower {low}"


def find_treatment(voices: Voices) -> Found:
    melodies, runs = voices.melodies, voices.melodies.runs(3)
    moves = GENERIC(np.diff(melodies.pitch[runs], axis=0))
    return melodies.words(runs, moves, voices.above_bass[runs[1]])


def read_treatment(approach: int, departure: int, above_bass: int) -> Reading:
    before, middle, after = GENERIC.melody(approach, departure)
    phrase = plainest([before], [middle - 12 - above_bass, middle], [after])
    figure = f"{interval_name(above_bass)} over the bass" if above_bass else "the bass or its octave"
    return phrase, f"{figure}: reached {GENERIC.name(approach)}, left {GENERIC.name(departure)}"


def find_role(voices: Voices) -> Found:
    melodies = voices.melodies
    classes = COUNTED_FROM[voices.above_bass, voices.chords.classes[voices.chord_of_note]]
    return melodies.words(melodies.runs(1), melodies.staff, classes)


def read_role(staff: int, classes: int) -> Reading:
    phrase = plainest(members(classes))
    chord = phrase.events[0]
    return phrase, on_staff(staff, f"the {chord.pitches[0].name} of a chord like {class_names(chord)}")


def find_approach(attacks: Attacks) -> Found:
    rows = attacks.voice_steps
    position = (attacks.pitch == attacks.top[attacks.chord]) + 2 * (attacks.above_bass == 0)
    runs = attacks.chord[rows]
    return attacks.words(runs, np.diff(attacks.pitch[rows], axis=0), np.diff(runs, axis=0), position[rows])


def read_approach(step: int, later: int, first: int, second: int) -> Reading:
    when = "at the next onset" if later == 1 else f"{later} onsets later"
    return line_of([0, step]), f"{_POSITIONS[first]}, then {motion_name(step)} to {_POSITIONS[second]} {when}"


def find_voice_leading(attacks: Attacks) -> Found:
    rows = attacks.voice_steps
    figure = np.where(attacks.above_bass == 0, 0, (attacks.above_bass - 1) % 12 + 1)  # octaves count as 12
    return attacks.words(attacks.chord[rows], np.diff(attacks.pitch[rows], axis=0), figure[rows])


def read_voice_leading(step: int, first: int, second: int) -> Reading:
    before, after = (
        f"{interval_name(each)} over the bottom" if each else "bottom note" for each in (first, second)
    )
    return plainest([-first, 0], [step - second, step]), f"{before}, then {motion_name(step)} to {after}"
