"""From MIDI tracks to the note table.

Built here and not by `assemble`, whose general steps would take longer than all the rest for a short tune.
"""

import re
from operator import itemgetter

import numpy as np

from muselets.readers.midi.tracks import Channel, Track
from muselets.score import Bars, Notes, Piece
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import UNSPELLED
from muselets.score.time import TICKS_PER_QUARTER, snapped

_BAR_NUMBERS = tuple(map(str, range(1, 1025)))
# What sequencers call a first track that the user has not named.
_PLACEHOLDER = re.compile(
    r"(?i)(control|conductor|tempo|untitled|sequence|staff|piano|midi)?( ?track)?[ -]*\d{0,2}"
)
_FINE = 32  # parts of a tick, in which even a bar of 128th notes is whole


def make_piece(tracks: list[Track], names: list[str], division: int, warnings: list[str], tune: str) -> Piece:
    channels = [channel for track in tracks for channel in track.channels]
    parts = tuple([name for track, name in zip(tracks, names, strict=True) for _ in track.channels])
    check_limit(len(parts), MAX_PARTS, "parts")
    start, length, key, part = _in_order(channels)
    size = len(start)
    check_limit(size, MAX_NOTES, "notes")
    ends = start + length
    # One tick more for a last note of no length, which needs a bar too.
    end = max(ends.item(ends.argmax()), start.item(-1) + 1) if size else 1
    check_limit(end / division, MAX_QUARTERS, "quarter notes of time")
    bars = _bars([meter for track in tracks for meter in track.meters], end, division)
    onset = _quarters(start, division)
    drums = [channel.is_drums for channel in channels]
    step = np.empty(size, np.int8)
    step.fill(UNSPELLED)
    notes = Notes(
        onset=onset,
        duration=_quarters(length, division),
        pitch=key.astype(np.float64),
        bar=bars.onset[1:].searchsorted(onset, "right").astype(np.int32),
        part=part,
        staff=np.zeros(size, np.int16),
        voice=np.zeros(size, np.int16),
        step=step,
        grace=np.zeros(size, bool),
        unpitched=np.array(drums).take(part) if any(drums) else np.zeros(size, bool),
        cue=np.zeros(size, bool),
        hidden=np.zeros(size, bool),
    )
    # The first track's name is the piece's, unless that track is one instrument among several.
    title = names[0] if len(tracks) == 1 or not tracks[0].channels else ""
    title = "" if _PLACEHOLDER.fullmatch(title) else title
    return Piece(notes, bars, parts, title, tune, tuple(warnings))


def _in_order(channels: list[Channel]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Starts, lengths, keys and parts, sorted by start, then part, then key."""
    if len(channels) == 1:
        start, length, key, _ = channels[0]
        part = np.zeros(len(start), np.int16)
        if not np.count_nonzero(start[1:] <= start[:-1]):  # a melody
            return start, length, key, part
    else:
        empty = [np.zeros(0, np.int32)]
        start, length, key = (np.concatenate([c[column] for c in channels] or empty) for column in range(3))
        part = np.arange(len(channels), dtype=np.int16).repeat([len(channel.key) for channel in channels])
    order = ((start.astype(np.int64) * MAX_PARTS + part) * 128 + key).argsort(kind="stable")
    return start.take(order), length.take(order), key.take(order), part.take(order)


def _quarters(times: np.ndarray, per_quarter: int, unit: int = 1) -> np.ndarray:
    quarters = times.astype(np.float64)
    quarters /= per_quarter * unit
    return snapped(quarters) if TICKS_PER_QUARTER % per_quarter else quarters


def _bars(meters: list[tuple[int, int, int]], end: int, division: int) -> Bars:
    """Bars up to tick `end`, in 4/4 until told otherwise. A time signature always starts a bar."""
    meters.sort(key=itemgetter(0))
    lines: list[int] = []
    signs: list[int] = []  # numerator and denominator of each bar in turn
    now, sign, length = 0, (4, 4), 4 * _FINE * division
    for time, count, unit in [*meters, (end, 0, 0)]:
        if time < end and not (count and unit and time >= 0):
            continue
        until = _FINE * (time if time < end else end)
        while now < until and len(lines) <= MAX_BARS:
            lines.append(now)
            signs += sign
            now += length
        if time >= end:
            break
        now, sign, length = until, (count, unit), 4 * _FINE * division * count // unit
    size = len(lines)
    check_limit(size, MAX_BARS, "bars")
    times = np.fromiter([*lines, now], np.float64, size + 1)
    numerator, denominator = np.fromiter(signs, np.int32, 2 * size).reshape(size, 2).T.copy()
    return Bars(
        onset=_quarters(times[:-1], division, _FINE),
        duration=_quarters(times[1:] - times[:-1], division, _FINE),
        numerator=numerator,
        denominator=denominator,
        number=_BAR_NUMBERS[:size] + tuple(map(str, range(len(_BAR_NUMBERS) + 1, size + 1))),
    )
