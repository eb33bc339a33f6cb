"""Views of how a piece is written down or played, by which a piece from another source is recognised.

A word that no training piece has is dropped before anything sees it. So each view is made such that another
source also changes the proportions among the known words, or leaves none of them.
"""

from fractions import Fraction

import numpy as np

from muselets.score.batch import medians, ranks
from muselets.score.lines import staff_keys
from muselets.score.phrase import Event, Phrase
from muselets.words.occurrences import Found
from muselets.words.style.material import Attacks, Voices, staff_places
from muselets.words.style.reading import PLACEHOLDER, Reading, chords_of, growth_name

_EXACT = 0.003  # relative error: more than a MIDI file's rounding, and less than a player's
_SIMPLE_RATIOS = np.log2([1, 4 / 3, 3 / 2, 2, 3, 4, 6, 8])
_TIMINGS = {"exactly": _EXACT, "roughly or exactly": 0.2}
_ENDING = 0.02  # of a note's length
_SPANS = {1: "by the next onset", 2: "2 to 4 onsets later", 5: "5 or more onsets later"}


def find_staves(attacks: Attacks) -> Found:
    notes = attacks.notes
    staff, count = staff_places(ranks(staff_keys(notes)), notes.piece)
    is_high = notes.pitch > medians(notes.pitch, notes.piece)
    staff, count = np.minimum(staff, Voices.MOST - 1), np.minimum(count, Voices.MOST)
    return attacks.words(attacks.of_note[None], count, staff, is_high)


def read_staves(count: int, staff: int, is_high: int) -> Reading:
    of = f"{count} or more" if count == Voices.MOST else count
    half = "upper" if is_high else "lower"
    return chords_of([72 if is_high else 55]), f"staff {staff + 1} of {of}: a note in the piece's {half} half"


def find_note_lengths(attacks: Attacks) -> Found:
    notes, attack = attacks.notes, attacks.of_note
    end, leeway = notes.onset + notes.duration, _ENDING * notes.duration
    following = attacks.first_from(end - leeway, notes.piece)
    is_exact = np.where(following > attack, attacks.end[following - 1], attacks.onset[attack]) <= end + leeway
    span = np.searchsorted(list(_SPANS)[1:], following - attack, side="right")
    return attacks.words(attack[None], span, is_exact)


def read_note_lengths(span: int, is_exact: int) -> Reading:
    onsets, when = list(_SPANS.items())[span]
    if is_exact:
        return _rhythm(Fraction(onsets, 2)), f"a note that ends {when}, as another begins"
    return _rhythm(Fraction(2 * onsets - 1, 4)), f"a note that ends {when}, between onsets"


def find_note_values(attacks: Attacks) -> Found:
    runs = attacks.runs(2)
    return attacks.words(runs, np.rint(np.log2(attacks.gap[runs[0]])).clip(-4, 4))


def read_note_values(power: int) -> Reading:
    length = Fraction(2) ** power
    return _rhythm(length), f"about {length / 4} to the next onset"


def find_timing(attacks: Attacks) -> Found:
    runs = attacks.runs(3)
    ratios = np.abs(np.diff(np.log2(attacks.gap[runs[:2]]), axis=0))
    errors = np.abs(ratios - _SIMPLE_RATIOS[:, None]).min(axis=0)
    timing, run = np.nonzero(errors < np.array([*_TIMINGS.values()])[:, None])
    return attacks.words(runs.take(run, axis=1), timing)


def read_timing(timing: int) -> Reading:
    lengths = Fraction(1), Fraction(1, 2), Fraction(1, 2)
    return _rhythm(*lengths), f"times between three onsets {list(_TIMINGS)[timing]} in a simple ratio"


def find_bars(attacks: Attacks) -> Found:
    runs = attacks.runs(3)[:2]
    runs = runs.compress(attacks.bar[runs[0]] != attacks.bar[runs[1]], axis=1)
    before, after = attacks.gap[runs]
    bar = attacks.batch.first_bar[attacks.piece[runs[1]]] + attacks.bar[runs[1]]
    is_on_line = attacks.onset[runs[1]] - attacks.batch.bars.onset[bar] <= _EXACT * after
    return attacks.words(runs[1:], is_on_line, np.rint(np.log2(after / before)).clip(-1, 1))


def read_bars(is_on_line: int, growth: int) -> Reading:
    text = f"a bar's first onset {'on' if is_on_line else 'after'} the bar line"
    return _rhythm(Fraction(1), Fraction(2) ** growth), f"{text}, and {growth_name(growth)}"


def _rhythm(*lengths: Fraction) -> Phrase:
    return Phrase(tuple(Event(PLACEHOLDER, length) for length in lengths), has_pitch=False)
