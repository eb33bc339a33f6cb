"""The table of views: each a way of finding words in a piece, and of reading them back."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from muselets.words.occurrences import Found
from muselets.words.style import counterpoint, edition, harmony, melody
from muselets.words.style.reading import Reading


class View(NamedTuple):
    name: str
    weight: float  # its share of a piece's squared norm, which is its weight in the kernel
    portable_weight: float  # the same among the portable views alone
    material: str  # the attribute of `Material` that `find` takes
    find: Callable[[Any], Found]
    read: Callable[..., Reading]  # takes the word's symbols

    @property
    def reads_staves(self) -> bool:
        return self.material in ("melodies", "voices") or self.name in EDITION

    @property
    def reads_lengths(self) -> bool:
        return self.material in ("chords", "voices") or self.name in (*EDITION, "articulation", *EXTRA)


def _both(find: Callable[..., Found], read: Callable[..., Reading], setting: object) -> tuple[Any, Any]:
    """For views that differ only in the first argument of the two."""
    return partial(find, setting), partial(read, setting)


_TRACE = 0.01  # enough for a view to be read, and too little to sway a label

# A view's number is its place here, and checkpoints hold those numbers: add new views at the end.
VIEWS = (
    View("intervals", 3, 0, "melodies", melody.find_intervals, melody.read_intervals),
    View("contour", 10, 0, "melodies", melody.find_contour, melody.read_moves),
    View("turn", 23, 0, "melodies", melody.find_turn, melody.read_moves),
    View("scale", 35, 0, "melodies", melody.find_scale, melody.read_scale),
    View("fifths", 10, 0, "melodies", melody.find_fifths, melody.read_fifths),
    View("compass", 23, 0, "melodies", melody.find_compass, melody.read_compass),
    View("pitches", 3, 0, "melodies", melody.find_pitches, melody.read_pitches),
    View("pitch_pairs", 7, 0, "melodies", melody.find_pitch_pairs, melody.read_pitch_pair),
    View("gesture", 36, 0, "melodies", melody.find_gesture, melody.read_gesture),
    View("rhythm", 10, 0, "melodies", melody.find_rhythm, melody.read_rhythm),
    View("beat", 5, 0, "melodies", melody.find_beat, melody.read_beat),
    View("spacing", 91, 0, "chords", harmony.find_spacing, harmony.read_spacing),
    View("stack", 9, 0, "chords", harmony.find_stack, harmony.read_stack),
    View("voicing", 7, 0, "chords", harmony.find_voicing, harmony.read_voicing),
    View("chord", 25, 0, "chords", harmony.find_chord, harmony.read_chord),
    View("doubling", 14, 0, "chords", harmony.find_doubling, harmony.read_doubling),
    View("succession", 25, 0, "chords", harmony.find_succession, harmony.read_succession),
    View("top_note", 17, 0, "chords", harmony.find_top_note, harmony.read_top_note),
    View("density", 20, 0, "chords", harmony.find_density, harmony.read_density),
    View("distance", 6, 0, "voices", counterpoint.find_distance, counterpoint.read_distance),
    View("two_voices", 24, 0, "voices", counterpoint.find_two_voices, counterpoint.read_two_voices),
    View("ensemble", 10, 0, "voices", counterpoint.find_ensemble, counterpoint.read_ensemble),
    View("progression", 5, 0, "voices", counterpoint.find_progression, counterpoint.read_progression),
    View("dialogue", 10, 0, "voices", counterpoint.find_dialogue, counterpoint.read_dialogue),
    View("step", 18, 0, "melodies", melody.find_step, melody.read_intervals),
    View("articulation", 28, 0, "melodies", melody.find_articulation, melody.read_articulation),
    View("imitation", 11, 0, "melodies", melody.find_imitation, melody.read_imitation),
    View("proportions", 5, 0, "melodies", melody.find_proportions, melody.read_proportions),
    View("motion", 16, 0, "voices", counterpoint.find_motion, counterpoint.read_motion),
    View("treatment", 16, 0, "voices", counterpoint.find_treatment, counterpoint.read_treatment),
    View("role", 21, 0, "voices", counterpoint.find_role, counterpoint.read_role),
    View("treble_contour", 2, 12, "treble", melody.find_contour, melody.read_moves),
    View("treble_turn", 5, 14, "treble", melody.find_turn, melody.read_moves),
    View("treble_gesture", 6, 12, "treble", melody.find_loose_gesture, melody.read_loose_gesture),
    View("zigzag", 45, 35, "treble", melody.find_zigzag, melody.read_zigzag),
    View("cell", 9, 40, "treble", *_both(melody.find_cell, melody.read_cell, 3)),
    View("long_cell", 12, 25, "treble", *_both(melody.find_cell, melody.read_cell, 4)),
    View("chromaticism", 290, 105, "treble", *_both(melody.find_spread, melody.read_spread, 5)),
    View("long_chromaticism", 12, 125, "treble", *_both(melody.find_spread, melody.read_spread, 12)),
    View("bass_line", 2, 9, "bass", melody.find_two_steps, melody.read_two_steps),
    View("pace", 10, 10, "attacks", melody.find_pace, melody.read_pace),
    View("sequence", 17, 0, "attacks", melody.find_sequence, melody.read_sequence),
    View("struck_spacing", 11, 18, "attacks", harmony.find_spacing, harmony.read_spacing),
    View("struck_chord", 33, 65, "attacks", harmony.find_pitch_classes, harmony.read_pitch_classes),
    View("layout", 12, 95, "attacks", harmony.find_layout, harmony.read_layout),
    View("octaves", 19, 35, "attacks", harmony.find_octaves, harmony.read_octaves),
    View("outer_parts", 13, 4, "attacks", harmony.find_outer_parts, harmony.read_outer_parts),
    View("harmony", 16, 5, "attacks", harmony.find_harmony, harmony.read_harmony),
    View("implied_chord", 4, 12, "attacks", harmony.find_implied_chord, harmony.read_implied_chord),
    View("low_notes", 8, 45, "attacks", *_both(harmony.find_three, harmony.read_three, "lowest")),
    View("high_notes", 5, 20, "attacks", *_both(harmony.find_three, harmony.read_three, "highest")),
    View("figuration", 4, 25, "attacks", harmony.find_figuration, harmony.read_figuration),
    View("register", 14, 40, "attacks", harmony.find_register, harmony.read_register),
    View("degree", 26, 215, "attacks", harmony.find_degree, harmony.read_degree),
    View("approach", 12, 12, "attacks", counterpoint.find_approach, counterpoint.read_approach),
    View(
        "voice_leading", 15, 20, "attacks", counterpoint.find_voice_leading, counterpoint.read_voice_leading
    ),
    View("staves", _TRACE, 0, "attacks", edition.find_staves, edition.read_staves),
    View("note_lengths", _TRACE, 0, "attacks", edition.find_note_lengths, edition.read_note_lengths),
    View("timing", _TRACE, 0, "attacks", edition.find_timing, edition.read_timing),
    View("note_values", _TRACE, 0, "attacks", edition.find_note_values, edition.read_note_values),
    View("bars", _TRACE, 0, "attacks", edition.find_bars, edition.read_bars),
)

# Off by default. The first three change with the unit of time or the bar lines; the last adds only time.
EXTRA = ("rhythm", "beat", "dialogue", "progression")
# The views that depend on register as these do, and are left out with them.
PORTABLE_FORMS = {"pitches": ("figuration", "register"), "spacing": ("struck_spacing",)}
# The views that tell sources apart, each with its plain name.
EDITION = {view.name: view.name.replace("_", " ") for view in VIEWS if view.weight == _TRACE}
