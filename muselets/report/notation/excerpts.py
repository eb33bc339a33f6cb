"""What a report shows, as sheets: bars of a piece, a word, or two melodies aligned.

The note table keeps no clefs or key signatures, so they are chosen here.
"""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from muselets.report.notation.rhythm import QUARTER, SHORTEST, Cell, Meter
from muselets.report.notation.sheet import Bar, Chord, Note, Sheet, Staff, Voice, staff_voices
from muselets.score import Notes, Piece
from muselets.score.key import Key, estimate_key
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import UNSPELLED
from muselets.score.spelling import Pitch, note_fifths, pitches_of, signature_of

MAX_STAVES = 4
MAX_WANTED_STAVES = 12
MAX_BARS = 6
MAX_EVENTS = 32  # of a word
_MAX_ONSETS = 64
_MAX_QUARTERS = 40
_MAX_NOTES_PER_STAFF = 300
_MAX_SILENT_NAMED = 3
_LONGEST_NAME = 24
_LONGEST_VALUE = 16 * QUARTER
_LARGEST_TUPLET = 15
_INSTANT = 0.25  # quarter notes: the length given to a played note that has none
_MIDDLE_C = 60
_VIOLA = re.compile(r"(?i)\b(viol[ae]s?|vl[ae]|va|bratschen?|altviool)\b")
_TENOR = re.compile(r"(?i)\bt[eé]nor")
_VIOLIN_G, _VIOLA_C, _CELLO_C, _SOPRANO_TOP = 55, 48, 36, 81
# Another signature must save accidentals on this share of the notes to replace the estimated key's.
_SIGNATURE_MARGIN = 0.04


class Excerpt(NamedTuple):
    sheet: Sheet
    place: str  # which bars these are, and what of them is left out
    rows: np.ndarray  # of `piece.notes`: those on the sheet


def excerpt(piece: Piece, first: int, last: int, telling: np.ndarray | None = None) -> Excerpt:
    """Bars `first` to `last`, by index, cut if too long. `telling` are rows of `piece.notes` to colour."""
    telling = np.zeros(0, int) if telling is None else telling
    return _excerpt(piece, first, last, telling, telling)


def passage(piece: Piece, rows: np.ndarray, telling: np.ndarray, systems: int = 12) -> list[Excerpt]:
    """One excerpt after another, up to `systems` of them, until all `rows` of `piece.notes` are shown."""
    notes, excerpts = piece.notes, list[Excerpt]()
    while len(rows) and len(excerpts) < systems:
        bars = piece.bars.index_at(notes.onset[rows] + notes.overhang[rows])
        excerpts.append(_excerpt(piece, int(bars.min()), int(bars.max()), rows, telling))
        if not np.isin(rows, excerpts[-1].rows).any():
            break
        rows = np.setdiff1d(rows, excerpts[-1].rows)
    return excerpts


def word_sheet(phrase: Phrase) -> Sheet:
    """Notes have no stems where the word has no rhythm, and a set of pitches is spread out like a scale."""
    events = phrase.events[:MAX_EVENTS] or (Event(()),)
    if phrase.is_set and events[0].pitches:
        events = tuple(Event((pitch,)) for pitch in events[0].pitches)
    chords, tuplets, now = [], list[Cell](), 0
    for event in events:
        length, parts = _writable(event.duration) if phrase.has_rhythm else (QUARTER, 1)
        if event.pitches:
            chords.append(Chord(now, now + length, event.pitches))
        # A word may end inside a tuplet, so each one runs until it adds up to a plain value or is broken off.
        if tuplets and tuplets[-1].end == now and _tuplet(Fraction(tuplets[-1].length, QUARTER)) == parts > 1:
            tuplets[-1] = Cell(tuplets[-1].start, tuplets[-1].length + length, parts)
        elif parts > 1:
            tuplets.append(Cell(now, length, parts))
        now += length
    clef = _clef_for([pitch for chord in chords for pitch in chord.pitches]) if phrase.has_pitch else "rhythm"
    bar = Bar(0, now, 0, Meter())
    return Sheet([bar], [Staff(clef, [Voice(chords, tuplets)])], stems=phrase.has_rhythm, barlines=False)


def aligned_sheet(bars: Sequence[Sequence[tuple[Pitch | None, Pitch | None, bool]]], signature: int) -> Sheet:
    """Two melodies without rhythm. A bar's columns are two notes and whether to colour them."""
    written, melodies, now = [], (list[Chord](), list[Chord]()), 0
    for columns in bars:
        written.append(Bar(now, now + len(columns) * QUARTER, now, Meter()))
        for upper, lower, shared in columns:
            for chords, pitch in zip(melodies, (upper, lower), strict=True):
                if pitch:
                    chords.append(Chord(now, now + QUARTER, (pitch,), frozenset([pitch] if shared else [])))
            now += QUARTER
    clef = _clef_for([chord.pitches[0] for chords in melodies for chord in chords])
    staves = [Staff(clef, [Voice(chords, [])]) for chords in melodies]
    return Sheet(written, staves, signature, stems=False, rests=False)


def place_of(first: str, last: str, has_bars: bool) -> str:
    """From the printed numbers of two bars, or in a performance their times."""
    if not has_bars:
        return f"from {first}"
    return f"bar {first}" if first == last else f"bars {first}–{last}"


def key_signature(notes: Notes, key: Key) -> int:
    fifths = note_fifths(notes.pitched(), key)
    expected = signature_of(fifths, key)

    def merit(sharps: int) -> float:
        within = np.count_nonzero((fifths >= sharps - 1) & (fifths <= sharps + 5))
        return within - _SIGNATURE_MARGIN * len(fifths) * (sharps != expected) - 0.01 * abs(sharps - expected)

    return max(range(-7, 8), key=merit)


def _excerpt(piece: Piece, first: int, last: int, wanted: np.ndarray, telling: np.ndarray) -> Excerpt:
    """`wanted` are the rows to keep where not all fits."""
    notes = piece.notes
    needed, marked = np.zeros((2, len(notes)), bool)
    needed[wanted], marked[telling] = True, True
    bars, place = _bars(piece, first, last, notes.onset[needed])
    start, end, slack = bars[0].start / QUARTER, bars[-1].end / QUARTER, notes.overhang
    sounding = (notes.onset + _lengths(notes) > start + slack) | (notes.onset >= start)
    rows = np.flatnonzero(sounding & (notes.onset < end - slack) & ~notes.unpitched)

    key, names, groups = estimate_key(notes), _staff_names(piece), _staves(notes, rows)
    # Of many staves, keep the wanted ones, then the bass, then the highest.
    by_need = sorted(range(len(groups)), key=lambda at: (not needed[groups[at]].any(), at != len(groups) - 1))
    room = int(np.clip(sum(needed[own].any() for own in groups), MAX_STAVES, MAX_WANTED_STAVES))
    chosen = [groups[at][:_MAX_NOTES_PER_STAFF] for at in sorted(by_need[:room])]
    staves = [_staff(piece, own, marked, bars, key, names) for own in chosen]
    if len(groups) > room:
        place += f", {room} of {len(groups)} staves"
    heard = set(_staff_numbers(notes)[rows].tolist())
    if silent := [name for number, name in names.items() if name and number not in heard]:
        listed = "; ".join(silent) if len(silent) <= _MAX_SILENT_NAMED else f"{len(silent)} staves"
        place += f" (silent: {listed})"
    sheet = Sheet(bars, staves or [Staff("treble", [])], key_signature(notes, key))
    return Excerpt(sheet, place, np.concatenate([rows[:0], *chosen]))


def _lengths(notes: Notes) -> np.ndarray:
    return np.where((notes.duration == 0) & ~notes.grace, _INSTANT, notes.duration)


def _bars(piece: Piece, first: int, last: int, telling: np.ndarray) -> tuple[list[Bar], str]:
    """The bars and their printed numbers. Too long a passage is cut, near its first telling note."""
    written, last = piece.bars, min(last, first + MAX_BARS - 1)
    ends = written.onset + written.duration
    start, end = written.onset[first], ends[last]
    onsets = np.unique(piece.notes.onset.round(1))
    if len(telling) and np.diff(np.searchsorted(onsets, [start, telling.min()]))[0] > _MAX_ONSETS // 2:
        start += np.floor(telling.min() - start)
    later = onsets[onsets >= start][_MAX_ONSETS:]
    end = min(end, start + _MAX_QUARTERS, start + np.ceil(later[0] - start + 1e-6) if len(later) else end)

    downbeats = written.frames()[0]
    shown = [at for at in range(first, last + 1) if min(ends[at], end) - max(written.onset[at], start) > 0.05]
    if not piece.has_bars and shown:
        # A stretch of a performance has any length, so its bar line moves to the nearest sixteenth note.
        sixteenths = np.unique(np.maximum(np.rint(4 * (np.minimum(ends[shown], end) - start)), 1)).astype(int)
        lines = [_exact(start) + count * QUARTER // 4 for count in (0, *sixteenths.tolist())]
        return [Bar(a, b, a, Meter()) for a, b in pairwise(lines)], place_of(
            written.number[shown[0]], "", False
        )
    bars = [
        Bar(
            _exact(max(written.onset[at], start)),
            _exact(min(ends[at], end)),
            _exact(downbeats[at]),
            Meter(int(written.numerator[at]), int(written.denominator[at])),
        )
        for at in shown
    ]
    if not bars:
        return [
            Bar(_exact(start), _exact(start) + QUARTER, _exact(start), Meter())
        ], f"bar {written.number[first]}"
    cut = start > written.onset[shown[0]] or end < ends[shown[-1]] - 1e-6
    place = place_of(written.number[shown[0]], written.number[shown[-1]], True)
    return bars, f"part of {place}" if cut else place


def _exact(quarters: float) -> int:
    return round(QUARTER * Fraction(quarters).limit_denominator(105 * QUARTER // SHORTEST))


def _staves(notes: Notes, rows: np.ndarray) -> list[np.ndarray]:
    """The rows of each staff, top first. A MIDI track that spans both hands is split at middle C."""
    place = _staff_numbers(notes)[rows]
    tracks = [rows[place == each] for each in np.unique(place)]
    if not tracks or notes.step[rows[0]] != UNSPELLED:
        return tracks
    # Some files deal one instrument's notes out over many channels, which then lie mostly silent.
    span = np.ptp(np.r_[notes.onset[rows], (notes.onset + notes.duration)[rows]])
    if len(tracks) > MAX_STAVES and notes.duration[rows].sum() < span * len(tracks) / 2:
        tracks = [rows]
    staves = []
    for own in tracks:
        pitch, onset = notes.pitch[own], notes.onset[own]
        chordal = np.any(onset[1:] < (onset + notes.duration[own] / 2)[:-1])
        two_hands = pitch.min() < _MIDDLE_C - 7 and pitch.max() > _MIDDLE_C + 7 and chordal
        staves += [own[pitch >= _MIDDLE_C], own[pitch < _MIDDLE_C]] if two_hands else [own]
    return staves


def _staff_numbers(notes: Notes) -> np.ndarray:
    return notes.part.astype(np.int64) << 16 | notes.staff


def _staff_names(piece: Piece) -> dict[int, str]:
    """By `_staff_numbers`. A piece of one staff needs none."""
    numbers = np.unique(_staff_numbers(piece.notes)[~piece.notes.unpitched]).tolist()
    if len(numbers) == 1:
        return {numbers[0]: ""}
    staves = Counter(number >> 16 for number in numbers)
    written = [" ".join(name.split())[:_LONGEST_NAME] for name in piece.parts]
    uses, names = Counter(written), {}
    for number in numbers:
        part, staff = divmod(number, 1 << 16)
        name = written[part]
        if not name or uses[name] > 1:
            name = f"{name} (part {part + 1})" if name else f"Part {part + 1}"
        if staves[part] > 1:
            name = f"{name}, staff\N{NO-BREAK SPACE}{staff + 1}" if len(staves) > 1 else f"Staff {staff + 1}"
        names[number] = name
    return names


def _staff(
    piece: Piece, rows: np.ndarray, marked: np.ndarray, bars: list[Bar], key: Key, names: dict[int, str]
) -> Staff:
    notes = piece.notes[rows]
    starts = np.maximum(notes.onset, bars[0].start / QUARTER)
    columns = starts, np.maximum(notes.onset + _lengths(notes), starts), notes.voice
    own = list(map(Note, *(each.tolist() for each in columns), pitches_of(notes, key), marked[rows].tolist()))
    middle = (median(notes.pitch.tolist()) + (notes.pitch.min() + notes.pitch.max()) / 2) / 2
    voices = staff_voices(own, bars, played=bool(notes.step[0] == UNSPELLED))
    number, *others = np.unique(_staff_numbers(notes)).tolist()
    return Staff(_clef(piece, number >> 16, middle), voices, "All parts" if others else names[number])


def _clef(piece: Piece, part: int, middle: float) -> str:
    """The clef that needs fewest ledger lines, unless the part has one of its own and lies within it."""
    if 48 <= middle <= 72 and _is_viola(piece, part):
        return "alto"
    if 52 < middle < 70 and _TENOR.search(piece.parts[part]):
        return "tenor"
    lowest = piece.notes.pitch[piece.notes.part == part].min()
    return "treble" if middle > _MIDDLE_C or lowest >= _VIOLIN_G else "bass"


def _is_viola(piece: Piece, part: int) -> bool:
    """By its name, or else by its place between parts with the ranges of violins and of a cello."""
    if (name := piece.parts[part]) or not 0 < part < len(piece.parts) - 1:
        return bool(_VIOLA.search(name))
    notes = piece.notes.pitched()
    above, own, below = (
        notes.pitch[rows] for rows in (notes.part < part, notes.part == part, notes.part > part)
    )
    if not (len(above) and len(own) and len(below)):
        return False
    # Editions have stray notes, so a range leaves out the extreme hundredth.
    lowest = partial(np.percentile, q=1)
    is_between = _VIOLA_C <= lowest(own) < _VIOLIN_G <= lowest(above) and _CELLO_C <= lowest(below) < _VIOLA_C
    return bool(is_between and above.max() > _SOPRANO_TOP)


def _clef_for(pitches: list[Pitch]) -> str:
    return "bass" if pitches and fmean(pitch.midi for pitch in pitches) < 57 else "treble"


def _writable(quarters: Fraction) -> tuple[int, int]:
    """The nearest length that can be written, and the tuplet that it needs, or 1."""
    length = min(max(quarters * QUARTER, Fraction(SHORTEST)), Fraction(_LONGEST_VALUE))
    parts = _tuplet(length / QUARTER)
    if parts > _LARGEST_TUPLET:
        parts = 1
    unit = SHORTEST * Cell(0, 0, parts).in_time_of // parts
    return round(length / unit) * unit, parts


def _tuplet(quarters: Fraction) -> int:
    """The odd part of the denominator."""
    return quarters.denominator // (quarters.denominator & -quarters.denominator)
