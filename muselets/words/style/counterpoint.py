"""Views of how the staves' top lines move against each other."""

from itertools import accumulate

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.occurrences import Occurrences
from muselets.words.style.material import Voices
from muselets.words.style.view import (
    Reading,
    View,
    chords_of,
    interval_name,
    length_of,
    motion_name,
    note_values,
    plainest,
)

_EXAMPLE_PITCHES = (76, 67, 60, 52, 48, 43)  # a chord of C major, one note for each staff
_STATES = ("rests", "holds", "moves")
_MOVERS = {1: ("upper", (76,)), 2: ("lower", (67,)), 3: ("both", (67, 76))}


def _duets(voices: Voices) -> tuple[np.ndarray, ...]:
    """Pair after pair, the chords at which either staff moves: the staves, the chord, whether both sound."""
    staves = np.array(np.triu_indices(len(voices.state), 1))
    states = voices.state[staves]
    pair, chord = np.nonzero(states.max(axis=0) == Voices.STRUCK)
    return staves[:, pair], chord, states.min(axis=0)[pair, chord] != Voices.SILENT


def _distance(voices: Voices) -> Occurrences:
    staves, chord, both = _duets(voices)
    upper, lower = voices.pitch[staves[:, both], chord[both]]
    return voices.chords.words(chord[None, both], staves[:, both], upper - lower)


def _read_distance(upper: int, lower: int, semitones: int) -> Reading:
    where = "above" if semitones > 0 else "below" if semitones else "with"
    return plainest(
        [0, semitones]
    ), f"staff {upper + 1}: {interval_name(abs(semitones))} {where} staff {lower + 1}"


def _duet_runs(voices: Voices, moves: int) -> tuple[np.ndarray, np.ndarray]:
    """So many successive moves of two sounding staves: the staves, 2 x 1 x runs; the chords, moves x runs."""
    staves, chord, both = _duets(voices)
    runs = np.arange(moves)[:, None] + np.arange(len(chord) - moves + 1)
    runs = runs[:, both[runs].all(axis=0) & (staves[:, runs[0]] == staves[:, runs[-1]]).all(axis=0)]
    return staves[:, runs[:1]], chord[runs]


def _two_voices(voices: Voices) -> Occurrences:
    staves, runs = _duet_runs(voices, 2)
    upper, lower = voices.pitch[staves, runs]
    return voices.chords.words(runs, upper - lower, np.diff(lower, axis=0))


def _read_two_voices(first: int, second: int, motion: int) -> Reading:
    before, after = (interval_name(abs(gap)) + " (crossed)" * (gap < 0) for gap in (first, second))
    text = f"two staves: {before} to {after}, lower staff {motion_name(motion)}"
    return plainest([0, first], [motion, motion + second]), text


def _progression(voices: Voices) -> Occurrences:
    staves, runs = _duet_runs(voices, 3)
    upper, lower = voices.pitch[staves, runs]
    return voices.chords.words(runs, (upper - lower) % 12, np.diff(lower, axis=0))


def _read_progression(*symbols: int) -> Reading:
    gaps, motions = [gap or 12 for gap in symbols[:3]], symbols[3:]
    lowers = accumulate(motions, initial=0)
    text = f"{' to '.join(map(interval_name, gaps))}, lower staff {' then '.join(map(motion_name, motions))}"
    return plainest(*([low, low + gap] for low, gap in zip(lowers, gaps, strict=True))), f"two staves: {text}"


def _dialogue(voices: Voices) -> Occurrences:
    staves, runs = _duet_runs(voices, 3)
    upper, lower = voices.state[staves, runs[:2]] == Voices.STRUCK
    lengths = note_values(np.diff(voices.chords.onset[runs], axis=0))
    return voices.chords.words(runs[:2], upper + 2 * lower, lengths)


def _read_dialogue(*symbols: int) -> Reading:
    events, names = [], []
    for movers, length in zip(symbols[:2], map(length_of, symbols[2:]), strict=True):
        name, pitches = _MOVERS[movers]
        events.append(Event(tuple(map(Pitch.spelled, pitches)), length))
        names.append(f"{name} {length / 4}")
    return Phrase(tuple(events)), f"two staves: {', then '.join(names)}"


def _ensemble(voices: Voices) -> Occurrences:
    runs = voices.chords.runs(2)
    return voices.chords.words(runs, voices.state[:, runs[0]], voices.state[:, runs[1]])


def _read_ensemble(*symbols: int) -> Reading:
    moments = symbols[: len(symbols) // 2], symbols[len(symbols) // 2 :]
    chords = ([_EXAMPLE_PITCHES[staff] for staff, state in enumerate(states) if state] for states in moments)
    actions = (
        f"staff {staff + 1} {_STATES[first]}" + f" then {_STATES[second]}" * (first != second)
        for staff, (first, second) in enumerate(zip(*moments, strict=True))
    )
    return chords_of(*chords), ", ".join(actions)


VIEWS = (
    View("distance", 5, _distance, _read_distance),
    View("two_voices", 5, _two_voices, _read_two_voices),
    View("ensemble", 3, _ensemble, _read_ensemble),
    View("progression", 7, _progression, _read_progression),
    View("dialogue", 3, _dialogue, _read_dialogue),
)
