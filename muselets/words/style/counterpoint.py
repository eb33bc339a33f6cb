"""Views of how the staves' top lines move against each other."""

import numpy as np

from muselets.words.occurrences import Occurrences
from muselets.words.style.material import Voices
from muselets.words.style.view import Reading, View, chords_of, interval_name, motion_name, plainest

_EXAMPLE_PITCHES = (76, 67, 60, 52, 48, 43)  # a chord of C major, one note for each staff
_STATES = ("rests", "holds", "moves")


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


def _two_voices(voices: Voices) -> Occurrences:
    staves, chord, both = _duets(voices)
    upper, lower = voices.pitch[staves, chord]
    first = np.flatnonzero(both[:-1] & both[1:] & (np.diff(staves) == 0).all(axis=0))
    runs = np.array([first, first + 1])
    return voices.chords.words(chord[runs], (upper - lower)[runs], np.diff(lower)[first])


def _read_two_voices(first: int, second: int, motion: int) -> Reading:
    before, after = (interval_name(abs(gap)) + " (crossed)" * (gap < 0) for gap in (first, second))
    text = f"two staves: {before} to {after}, lower staff {motion_name(motion)}"
    return plainest([0, first], [motion, motion + second]), text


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
)
