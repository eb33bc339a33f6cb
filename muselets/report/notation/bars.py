"""Bars of a piece as a sheet. The note table keeps no clefs or key signatures, so they are chosen here."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from muselets.report.notation.rhythm import SHORTEST, Meter
from muselets.report.notation.sheet import Bar, Sheet, Staff
from muselets.report.notation.voices import Note, staff_voices
from muselets.score import Notes, Piece
from muselets.score.key import Key, estimate_key
from muselets.score.piece import UNSPELLED
from muselets.score.spelling import note_fifths, pitches_of, signature_of

MAX_STAVES = 4
MAX_BARS = 6
_MAX_ONSETS = 64
_MAX_QUARTERS = 40
_MAX_NOTES_PER_STAFF = 300
_MIDDLE_C = 60
_OWN_CLEFS = {"viola": "alto", "tenor": "tenor"}
# Another signature must save accidentals on this share of the notes to replace the estimated key's.
_SIGNATURE_MARGIN = 0.04


class Excerpt(NamedTuple):
    sheet: Sheet
    place: str  # which bars these are, and what of them is left out


def excerpt(piece: Piece, first: int, last: int, telling: np.ndarray | None = None) -> Excerpt:
    """Bars `first` to `last`, by index. `telling` are rows of `piece.notes` to highlight."""
    notes = piece.notes
    marked = np.zeros(len(notes), bool)
    marked[[] if telling is None else telling] = True
    bars, shown_bars = _bars(piece, first, last, notes.onset[marked])
    start, end = float(bars[0].start), float(bars[-1].end)
    # A played note that only just crosses the edge belongs to the other side.
    slack = np.where(notes.step == UNSPELLED, np.minimum(0.1, notes.duration / 2), 1e-6)
    sounding = (notes.onset + notes.duration > start + slack) | (notes.onset >= start)
    rows = np.flatnonzero(sounding & (notes.onset < end - slack) & ~notes.unpitched)

    key = estimate_key(notes)
    groups = _staves(notes, rows)
    # Of many staves, keep the telling ones, then the bass, then the highest.
    by_need = sorted(range(len(groups)), key=lambda at: (not marked[groups[at]].any(), at != len(groups) - 1))
    chosen = sorted(by_need[:MAX_STAVES])
    staves = [_staff(piece, groups[at][:_MAX_NOTES_PER_STAFF], marked, bars, key) for at in chosen]
    sheet = Sheet(bars, staves or [Staff("treble", [])], _signature(notes, key))
    return Excerpt(
        sheet, shown_bars + f", {len(chosen)} of {len(groups)} staves" * (len(groups) > MAX_STAVES)
    )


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
        return [Bar(_exact(start), _exact(start) + 1, _exact(start), Meter())], f"bar {written.number[first]}"
    numbers = list(dict.fromkeys(written.number[at] for at in (shown[0], shown[-1])))
    cut = start > written.onset[shown[0]] or end < ends[shown[-1]] - 1e-6
    return bars, "part of " * bool(cut) + ("bars " if len(numbers) > 1 else "bar ") + "–".join(numbers)


def _exact(quarters: float) -> Fraction:
    return Fraction(quarters).limit_denominator(int(105 / SHORTEST))


def _staves(notes: Notes, rows: np.ndarray) -> list[np.ndarray]:
    """The rows of each staff, top first. A MIDI track that spans both hands is split at middle C."""
    place = notes.part[rows].astype(np.int64) << 16 | notes.staff[rows]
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


def _staff(piece: Piece, rows: np.ndarray, marked: np.ndarray, bars: list[Bar], key: Key) -> Staff:
    notes = piece.notes[rows]
    starts = np.maximum(notes.onset, float(bars[0].start))
    columns = starts, np.maximum(notes.onset + notes.duration, starts), notes.voice
    own = list(map(Note, *(each.tolist() for each in columns), pitches_of(notes, key), marked[rows].tolist()))
    middle = (np.median(notes.pitch) + (notes.pitch.min() + notes.pitch.max()) / 2) / 2
    clef = _clef(piece.parts[notes.part[0]], middle)
    return Staff(clef, staff_voices(own, bars, played=bool(notes.step[0] == UNSPELLED)))


def _clef(part: str, middle: float) -> str:
    """The clef that needs fewest ledger lines, unless the part has one of its own and lies within it."""
    own = next((clef for name, clef in _OWN_CLEFS.items() if name in part.lower()), None)
    return own if own and 52 < middle < 70 else "treble" if middle > _MIDDLE_C else "bass"


def _signature(notes: Notes, key: Key) -> int:
    fifths = note_fifths(notes.pitched(), key)
    expected = signature_of(fifths, key)

    def merit(sharps: int) -> float:
        within = np.count_nonzero((fifths >= sharps - 1) & (fifths <= sharps + 5))
        return within - _SIGNATURE_MARGIN * len(fifths) * (sharps != expected) - 0.01 * abs(sharps - expected)

    return max(range(-7, 8), key=merit)
