"""The table of views: a word is a few measurements of the playing, each rounded on a `Scale`."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.style.reading import UNTRANSPOSED, interval_name, members, motion_name

_MARKS = ("ppp", "pp", "p", "mp", "mf", "f", "ff", "fff")
_MARK_VELOCITIES = (24, 40, 54, 68, 82, 96, 112)  # the least for pp, p and so on


class Scale(NamedTuple):
    """Ranges of a measurement. Range i runs from `edges[i - 1]` to before `edges[i]`."""

    edges: np.ndarray
    names: Sequence[str]
    examples: Sequence[float] = ()  # a value in each range, where its middle will not do

    def symbols(self, values: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(values + 1e-9)  # so that rounding does not decide a value on an edge

    def typical(self, symbol: int) -> float:
        if self.examples:
            return self.examples[symbol]
        return float(self.edges[max(symbol - 1, 0) : symbol + 1].mean())


def _short(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def _ranges(edges: Any, unit: str, factor: float = 1) -> Scale:
    shown = [_short(edge * factor) for edge in edges]
    names = [f"under {shown[0]}", *(f"{low}–{high}" for low, high in pairwise(shown)), f"over {shown[-1]}"]
    return Scale(np.array(edges, float), [name + unit for name in names])


def _octaves(low: float, high: float, step: float, unit: str) -> Scale:
    """From 2 ** low to 2 ** high, as times and rates are heard in ratios."""
    return _ranges(2 ** np.arange(low, high + step / 2, step), unit)


def _signed(
    sizes: Sequence[float], less: str, same: str, more: str, unit: str = "", factor: float = 1
) -> Scale:
    amounts = _ranges(sizes, unit, factor).names[1:]
    names = [*(less.format(amount) for amount in amounts[::-1]), same, *map(more.format, amounts)]
    return Scale(np.array([*(-size for size in sizes[::-1]), *sizes]), names)


def _named(names: Sequence[str], first: int = 0) -> Scale:
    """Whole numbers from `first`."""
    return Scale(np.arange(1, len(names)) + first - 0.5, names, range(first, first + len(names)))


def _dynamics(step: int) -> Scale:
    names = (
        f"{_MARKS[np.searchsorted(_MARK_VELOCITIES, low + step / 2, 'right')]} "
        f"(velocity {max(low, 1)}–{min(low + step - 1, 127)})"
        for low in range(0, 128, step)
    )
    return Scale(np.arange(step, 128, step), list(names))


def _register(step: int) -> Scale:
    edges = range(24, 109, step)
    names = (f"{Pitch.spelled(low)}–{Pitch.spelled(high - 1)}" for low, high in pairwise(edges))
    return Scale(np.array(edges), ["below C1", *names, "from C8"], range(24 - step, 109, step))


def _moves(widest: int) -> Scale:
    names = [motion_name(move) for move in range(-widest, widest + 1)]
    return _named([f"{names[0]} or more", *names[1:-1], f"{names[-1]} or more"], -widest)


def _sets_of_pitch_classes() -> Scale:
    letters = [Pitch.spelled(60 + pitch).name for pitch in range(12)]
    sets = np.unique(UNTRANSPOSED).tolist()
    return Scale(np.array(sets[1:]), [" ".join(letters[pitch] for pitch in members(s)) for s in sets], sets)


def _notes(*chords: float | Sequence[float], seconds: Sequence[float] = ()) -> Phrase:
    """Notes or chords to show. Lengths are those at 120 to the quarter note, to the nearest power of two."""
    lengths = [Fraction(2) ** int(np.clip(np.rint(np.log2(2 * each)), -3, 2)) for each in seconds]
    events = (
        Event(tuple(Pitch.spelled(round(pitch)) for pitch in np.atleast_1d(chord).tolist()), length)
        for chord, length in zip(chords, lengths or [Fraction(1)] * len(chords), strict=True)
    )
    return Phrase(tuple(events), has_rhythm=bool(lengths))


def _broken_chord(is_minor: bool = False, rate: float = 4) -> Phrase:
    return _notes(60, 64 - is_minor, 67, 72, seconds=[1 / rate] * 4)


def _move(pitch: float, move: float, gap: float) -> Phrase:
    return _notes(pitch, pitch + move, seconds=[gap, gap])


def _detached(pitch: float, touch: float, gap: float = 0.5) -> Phrase:
    """Two notes, with a rest between them if the first is held for under half of its time."""
    if touch < 0.5:
        return _notes(pitch, (), pitch + 2, seconds=[gap / 2, gap / 2, gap])
    return _notes(pitch, pitch + 2, seconds=[gap, gap])


class View(NamedTuple):
    name: str
    weight: float  # its share of the squared norm; large where pieces differ only slightly
    text: str  # with a place for each scale's name
    scales: tuple[Scale, ...]
    example: Callable[..., Phrase]  # takes a typical value of each scale
    needs_velocity: bool = False


_STEP = _signed((3, 9, 18), "softer by {}", "as loud", "louder by {}")
_THAN = "softer by {} than", "as loud as", "louder by {} than"
_LEVEL = _dynamics(12)
_MODE = Scale(np.array([-0.04, 0.12]), ("minor", "major or minor", "major"), (-1, 0, 1))
_RATE, _FINE_RATE = _octaves(0, 5, 1, " notes a second"), _octaves(-0.5, 5, 0.5, " notes a second")
_GAP = _octaves(-4, 1, 1, " s")
_RUBATO = _ranges(2 ** _signed((0.02, 0.05, 0.1, 0.17, 0.3, 0.5, 0.8, 1.2, 1.7), "", "", "").edges, "%", 100)
_TOUCH = _ranges(2.0 ** np.arange(-3, 4), "% of the time to the next stroke", 100)
_OVERLAP = _signed(
    (0.02, 0.06, 0.15, 0.4), "detached by {}", "just joined", "legato, overlapping by {}", " ms", 1000
)
_HAND = Scale(np.array([48, 72]), ("bass", "middle", "treble"), (43, 60, 77))
_CHORD_SIZE = _named(("two notes", "three notes", "four notes or more"), 2)
_SPREAD = _ranges((0.004, 0.008, 0.013, 0.02, 0.03, 0.045, 0.07), " ms", 1000)
_FIGURE = _named(
    ["the bass note, in any octave", *(f"a {interval_name(step)} over the bass" for step in range(1, 12))]
)

_OF_LOUDNESS = (
    View("loudness", 10, "a note {}", (_dynamics(4),), lambda _: _notes(72)),
    View("register_loudness", 2, "a note in {}, {}", (_register(6), _dynamics(6)), lambda at, _: _notes(at)),
    View("bass_loudness", 8, "a bass note in {}, {}", (_register(6), _LEVEL), lambda at, _: _notes(at)),
    View("accent", 35, "a note {} its neighbours", (_signed((2, 6, 11, 18), *_THAN),), lambda _: _notes(72)),
    View("shading", 12, "three strokes: {}, then {}", (_STEP, _STEP), lambda *_: _notes(72, 74, 76)),
    View(
        "dynamic_range",
        5,
        "a gesture {}, varying by {}",
        (_LEVEL, _ranges(range(2, 25, 2), "")),
        lambda *_: _broken_chord(),
    ),
    View(
        "swell",
        11,
        "{} over 4 s",
        (_signed((1, 3, 6, 10, 16), "diminuendo by {}", "level", "crescendo by {}"),),
        lambda _: _broken_chord(),
    ),
    View(
        "balance",
        9,
        "a chord's top note {} its bass",
        (_signed((2, 6, 10, 15, 21, 28, 36), *_THAN),),
        lambda _: _notes((60, 67, 76)),
    ),
    View("mode_loudness", 4, "a passage in {}, {}", (_MODE, _LEVEL), lambda mode, _: _broken_chord(mode < 0)),
    View(
        "mood",
        4,
        "a {} triad at {}, {}",
        (_named(("major", "minor")), _RATE, _LEVEL),
        lambda minor, rate, _: _broken_chord(minor > 0.5, rate),
    ),
)
# A view's number is its place here, and the style views follow. Checkpoints depend on those and the scales.
VIEWS = (
    *(view._replace(needs_velocity=True) for view in _OF_LOUDNESS),
    View("speed", 6, "{}", (_FINE_RATE,), lambda rate: _broken_chord(rate=rate)),
    View(
        "mode_speed",
        7,
        "a passage in {} at {}",
        (_MODE, _RATE),
        lambda mode, rate: _broken_chord(mode < 0, rate),
    ),
    View("melody_pace", 8, "melody {} after {}", (_moves(8), _GAP), partial(_move, 72)),
    View("figure_pace", 3, "next stroke {} after {}", (_moves(13), _GAP), partial(_move, 67)),
    View("bass_pace", 5, "a new bass note after {}", (_octaves(-3, 3, 0.5, " s"),), partial(_move, 48, -5)),
    View(
        "rubato",
        5,
        "a stroke lasts {} of the one before",
        (_RUBATO,),
        lambda ratio: _notes(72, 74, seconds=[0.25, 0.25 * ratio]),
    ),
    View(
        "touch",
        16,
        "a {} key held for {}, {}",
        (_HAND, _TOUCH, _named(("dry", "pedalled"))),
        lambda pitch, touch, _: _detached(pitch, touch),
    ),
    View("touch_pace", 3, "a key held for {}, which is {}", (_TOUCH, _GAP), partial(_detached, 72)),
    View("legato", 8, "{}", (_OVERLAP,), lambda overlap: _detached(72, float(overlap > -0.02))),
    View(
        "spread",
        10,
        "{} spread over {}",
        (_CHORD_SIZE, _SPREAD),
        lambda size, _: _notes((60, 64, 67, 72)[: round(size)]),
    ),
    View(
        "pedal_change",
        18,
        "pedal up for {}",
        (_octaves(-5.5, 2, 0.5, " s"),),
        lambda _: _notes((60, 64, 67), (59, 62, 67)),
    ),
    View(
        "pedal_hold",
        12,
        "the pedal holds a note for {}",
        (_octaves(-5.5, 4, 0.5, " s"),),
        lambda held: _notes(72, seconds=[held]),
    ),
    View(
        "pedal_use",
        7,
        "pedal on {} of the notes, at {}",
        (_ranges((0.25, 0.5, 0.75, 0.99), "%", 100), _RATE),
        lambda _, rate: _broken_chord(rate=rate),
    ),
    View(
        "ring",
        10,
        "a note in {} sounds for {}",
        (_register(12), _octaves(-5, 4, 1, " s")),
        lambda pitch, length: _notes(pitch, seconds=[length]),
    ),
    View(
        "sonority",
        7,
        "{} ring together, on any root",
        (_sets_of_pitch_classes(),),
        lambda classes: _notes([60 + pitch for pitch in members(round(classes))]),
    ),
    View("over_bass", 20, "{}", (_FIGURE,), lambda interval: _notes(48, 60 + interval)),
)
