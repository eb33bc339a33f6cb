"""The tracks of a MIDI file, event by event: slow, but right for unusual files too."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from muselets.errors import ReadError
from muselets.score.limits import MAX_NOTES, check_limit

DRUM_CHANNEL = 9
_SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}


class Channel(NamedTuple):
    """The notes of one channel in one track, timed in ticks."""

    start: np.ndarray
    length: np.ndarray
    key: np.ndarray
    is_drums: bool


class Track(NamedTuple):
    channels: list[Channel]
    meters: list[tuple[int, int, int]]  # tick, numerator, denominator
    tempos: tuple[tuple[int, int], ...] = ()  # tick, microseconds per quarter note
    unended: int = 0  # notes without a note-off


def read_track(events: bytes) -> Track:
    """Pair note-ons with note-offs, first on with first off."""
    notes: defaultdict[int, list[list[int]]] = defaultdict(list)
    sounding: defaultdict[int, deque[list[int]]] = defaultdict(deque)
    meters, tempos = [], []
    at = now = running = count = 0
    try:
        while at < len(events):
            delta = events[at]
            at += 1
            if delta > 127:
                delta, at = _quantity(events, at - 1)
            status = events[at]
            if status > 127:
                at += 1
            elif not (status := running):
                raise ReadError("an event has no status byte")
            if status < 0xA0:
                running, channel, key = status, status & 15, min(events[at], 127)
                is_on = events[at + 1] and status >= 0x90
                at += 2
                if is_on:
                    note = [now + delta, -1, key]
                    notes[channel].append(note)
                    sounding[channel << 7 | key].append(note)
                    if (count := count + 1) > MAX_NOTES:
                        break
                elif waiting := sounding[channel << 7 | key]:
                    waiting.popleft()[1] = now + delta
            elif status < 0xF0:
                running = status
                at += 1 if 0xC0 <= status < 0xE0 else 2
            elif status == 0xFF:
                kind = events[at]
                if kind == 0x2F:
                    now += delta
                    break
                size, at = _quantity(events, at + 1)
                if kind == 0x58 and size >= 2 and events[at + 1] < 8:
                    meters.append((now + delta, events[at], 2 ** events[at + 1]))
                elif kind == 0x51 and size == 3:
                    tempos.append((now + delta, int.from_bytes(events[at : at + 3])))
                at += size
            elif status in (0xF0, 0xF7):
                size, at = _quantity(events, at)
                at += size
            else:
                at += _SYSTEM_DATA_BYTES.get(status, 0)
            now += delta
    except IndexError:
        at = len(events) + 1
    check_limit(count, MAX_NOTES, "notes")
    if at > len(events):
        raise ReadError("it ends in the middle of an event")
    _end_notes(sounding, now)
    channels = []
    for channel in sorted(notes):
        start, end, keys = np.array(notes[channel], np.int64).T
        channels.append(Channel(start, end - start, keys, channel == DRUM_CHANNEL))
    return Track(channels, meters, tuple(tempos), sum(map(len, sounding.values())))


def _end_notes(sounding: dict[int, deque[list[int]]], end: int) -> None:
    """A note without a note-off lasts until its key is struck again, or else to the end of the track."""
    for waiting in sounding.values():
        until = end
        for note in reversed(waiting):
            note[1], until = until, note[0]


def _quantity(events: bytes, at: int) -> tuple[int, int]:
    """A variable-length number, and the place after it."""
    value = 0
    for place in range(at, at + 4):
        value = value << 7 | events[place] & 127
        if events[place] < 128:
            return value, place + 1
    raise ReadError("a number has more than four bytes")
