"""Ordinary MIDI tracks, through symusic's native parser.

symusic drops notes that never end, splits a channel at each change of program, and misreads F7 events and
running status after a system-exclusive message. Such tracks give None, and are left to `tracks.read_track`.
"""

import re
from typing import Any

import numpy as np
from symusic.core import ScoreTick

from muselets.readers.midi.tracks import Channel, Track

_HEADER = b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk"
_END_OF_TRACK = b"\xff\x2f\0"
# A tempo, or a whole system-exclusive message with a status byte after it: an F7 in these does no harm.
_HARMLESS = re.compile(
    rb"\xff\x51\x03...|\xf0[\x81-\x8f]?[\0-\x7f]++\xf7(?=[\x80-\xff]{0,3}[\0-\x7f][\x80-\xff])", re.DOTALL
)
_MAYBE_F7_EVENT = re.compile(rb"\xf7(?<=[\0-\x7f]\xf7)")
_NO_PROGRAMS = bytes.maketrans(bytes(range(0xC0, 0xD0)), bytes(range(0xD0, 0xE0)))
# Long after the end come a time signature, which shows that the parser is still in step, and a note-off for
# every key, which turns a note that never ends into one that is plainly too long.
_TOO_LONG = 2**27
_LONG_WAIT = b"\xff\1\0" + b"\xc0\x80\x80\0" + b"\xff\x58\4\1\2\0\0"
_RELEASE_ALL = {
    status: bytes((0, status)) + b"\0".join(bytes((key, 0)) for key in range(128))
    for status in range(0x90, 0xA0)
}


def read_ordinary_track(events: bytes) -> Track | None:
    if not events.endswith(_END_OF_TRACK):
        return None
    if 0xF7 in events and _MAYBE_F7_EVENT.search(_HARMLESS.sub(b"\0", events)):
        return None
    # Every note-on status in use, and perhaps a byte of text or time that looks like one.
    note_ons = [status for status in _RELEASE_ALL if status in events]
    releases = [_RELEASE_ALL[status] for status in note_ons]
    score = _parse(b"".join([events[:-3], _LONG_WAIT, *releases, b"\0", _END_OF_TRACK]))
    if score is None:
        return None
    meters = _meters(score.time_signatures)
    if not meters or meters.pop()[0] < _TOO_LONG:
        return None
    channels = []
    for track in _items(score.tracks):
        if track.notes:
            notes = track.notes.numpy()
            start = notes["time"]
            if track.end() >= _TOO_LONG or start[start.argmin()] < 0:  # negative once 32 bits overflow
                return None
            channels.append(Channel(start, notes["duration"], notes["pitch"], track.is_drum))
    if len(channels) > 1 and _may_change_program(events, note_ons):
        count = _count_channels(events)
        if count == 1:
            starts, lengths, keys, is_drums = zip(*channels, strict=True)
            channels = [Channel(np.hstack(starts), np.hstack(lengths), np.hstack(keys), is_drums[0])]
        elif count != len(channels):
            return None
    return Track(channels, meters)


def _may_change_program(events: bytes, note_ons: list[int]) -> bool:
    """Whether a channel's program-change status, Cn, comes after its first note-on, 9n."""
    return any(events.find(0xC0 | status & 15, events.find(status)) >= 0 for status in note_ons)


def _parse(events: bytes) -> ScoreTick | None:
    try:
        return ScoreTick.from_midi(_HEADER + len(events).to_bytes(4) + events, True)
    except (RuntimeError, ValueError):
        return None


def _count_channels(events: bytes) -> int:
    """Parse again with program changes turned into channel pressure, which spoils only the times."""
    score = _parse(events.translate(_NO_PROGRAMS))
    return 0 if score is None else sum(bool(track.notes) for track in score.tracks)


def _meters(signs: Any) -> list[tuple[int, int, int]]:
    if len(signs) < 8:  # too few to repay making arrays
        return [(sign.time, sign.numerator, sign.denominator) for sign in _items(signs)]
    columns = signs.numpy()
    return list(zip(*[columns[name].tolist() for name in ("time", "numerator", "denominator")], strict=True))


def _items(vector: Any) -> list[Any]:
    """By index, as an iterator over a native list ends with a slow C++ exception."""
    return [vector[index] for index in range(len(vector))]
