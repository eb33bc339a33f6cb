"""The events of one MIDI track, read in either of two ways that give the same result.

`read_ordinary_track` goes through symusic's native parser. symusic drops notes that never end, splits a
channel at each change of program, and misreads F7 events and running status after a system-exclusive message.
Such tracks give None, and are left to `read_track`, which is slow but right for unusual files too.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from symusic.core import ScoreTick

from muselets.errors import ReadError
from muselets.score.limits import MAX_NOTES, check_limit

_SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}
_BANK, _SUSTAIN, _SOUND_OFF, _NOTES_OFF = 0, 64, 120, 123  # controllers
_USUAL_BEND_RANGE = 2.0  # semitones
_FINE_TUNING = 25  # cents
_SETTLING = 10  # in the first and last tenth of a note, the wheel may be set for it or for the next

_HEADER = b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk"
_END_OF_TRACK = b"\xff\x2f\0"
_IN_NO_TEMPO = rb"(?<!\xff\x51\x03..)(?<!\xff\x51\x03...)"
# A whole system-exclusive message with a status byte after it, whose F7 does no harm.
_HARMLESS = re.compile(rb"\xf0[\x81-\x8f]?[\0-\x7f]++\xf7(?=[\x80-\xff]{0,3}[\0-\x7f][\x80-\xff])", re.DOTALL)
_MAYBE_F7 = re.compile(rb"\xf7(?<=[\0-\x7f].)" + _IN_NO_TEMPO, re.DOTALL)
# Events that we add long after a track's end. A time signature shows that the parser is still in step.
# A note-off for every key turns a note that never ends into one that is plainly too long.
# A last note keeps a channel that has only a pedal, and its key says which channel that is.
_TOO_LONG = 2**27
_LONG_WAIT = b"\xff\1\0" + b"\xc0\x80\x80\0" + b"\xff\x58\4\1\2\0\0"
_CODAS = [
    bytes((0, 0x90 | channel))
    + b"\0".join(bytes((key, 0)) for key in range(128))
    + bytes((0, channel, 1, 1, channel, 0))
    for channel in range(16)
]
_NOTE_ONS = tuple(range(0x90, 0xA0))
_MAYBE_NOTE_ON = [  # after a time, before a key and a velocity, and not in a tempo
    re.compile(rb"\x%x(?<=[\0-\x7f].)%b[\0-\x7f]{2}" % (status, _IN_NO_TEMPO), re.DOTALL)
    for status in _NOTE_ONS
]
_SUSTAINS = [(channel, bytes((0xB0 | channel, _SUSTAIN))) for channel in range(16)]


Ticks = np.ndarray | Sequence[int]


class Channel(NamedTuple):
    """The notes of one channel in one track, timed in ticks."""

    start: np.ndarray
    length: np.ndarray
    key: np.ndarray
    velocity: np.ndarray
    number: int  # from 0
    bend: np.ndarray | None = None  # cents


class Track(NamedTuple):
    channels: list[Channel]
    meters: list[tuple[int, int, int]]  # tick, numerator, denominator
    tempos: tuple[Ticks, Ticks] | None  # ticks, and microseconds per quarter note
    pedals: list[tuple[int, np.ndarray, np.ndarray]]  # a channel, and the ticks and depths of its pedal
    banks: tuple[tuple[int, int, int], ...] = ()  # tick, channel and bank; only from `read_track`
    unended: int = 0  # notes without a note-off


def read_ordinary_track(events: bytes) -> Track | None:
    if not events.endswith(_END_OF_TRACK):
        return None
    if 0xF7 in events and _MAYBE_F7.search(events) and _MAYBE_F7.search(_HARMLESS.sub(b"\0", events)):
        return None
    # Every channel with notes, and perhaps a byte of text or time that looks like one.
    numbers = [status & 15 for status in _NOTE_ONS if status in events]
    if len(numbers) > 1:
        numbers = [number for number in numbers if _MAYBE_NOTE_ON[number].search(events)]
    if len(numbers) != 1 and _SUSTAIN in events:
        numbers += [
            c for c, sustain in _SUSTAINS if 0xB0 | c in events and c not in numbers and sustain in events
        ]
    padded = b"".join(
        [events[:-3], _LONG_WAIT, *[_CODAS[number] for number in numbers], b"\0", _END_OF_TRACK]
    )
    try:
        score = ScoreTick.from_midi(_HEADER + len(padded).to_bytes(4) + padded, True)
    except (RuntimeError, ValueError):
        return None
    meters = _meters(score.time_signatures)
    if not meters or meters.pop()[0] < _TOO_LONG:
        return None
    found = _by_channel(_items(score.tracks), sorted(numbers), events)
    if found is None:
        return None
    channels, pedals = [], []
    for number, programs in found:
        controls = _columns(programs, "controls") if 0xB0 | number in events else {}
        controllers = controls["number"].tobytes() if controls else b""
        if _SUSTAIN in controllers:
            is_all_pedal = controllers.count(_SUSTAIN) == len(controllers)
            rows = slice(None) if is_all_pedal else controls["number"] == _SUSTAIN
            pedals.append((number, controls["time"][rows], controls["value"][rows]))
        if len(programs) == 1 and programs[0].note_num() == 1:
            continue
        notes = _columns(programs, "notes")
        start, length = notes["time"][:-1], notes["duration"][:-1]
        if length.item(length.argmax()) >= _TOO_LONG or start.item(start.argmin()) < 0:  # 32 bits overflowed
            return None
        if notes["pitch"].item(-1) != number:
            return None
        if (_NOTES_OFF in controllers or _SOUND_OFF in controllers) and _is_cut_off(start, length, controls):
            return None
        bend = None
        if 0xE0 | number in events and _may_bend(programs) and (wheel := _columns(programs, "pitch_bends")):
            reach = _bend_range(controllers, controls["value"].tobytes() if controls else b"")
            bend = _set_bends(start, length, wheel["time"], wheel["value"], reach)
        channels.append(Channel(start, length, notes["pitch"][:-1], notes["velocity"][:-1], number, bend))
    return Track(channels, meters, _tempos(score.tempos), pedals)


def _by_channel(
    programs: list[Any], numbers: list[int], events: bytes
) -> Iterable[tuple[int, list[Any]]] | None:
    """symusic's tracks by channel. They come in order of channel, and one of each has our last note."""
    if len(programs) == len(numbers):
        return zip(numbers, [[program] for program in programs], strict=True)
    lasts = [program.notes[-1] if program.notes else None for program in programs]
    marks = [last.pitch if last is not None and last.time >= _TOO_LONG else None for last in lasts]
    # Only a channel with a change of program, Cn, after its first note-on, 9n, can have been split.
    split = {n for n in numbers if events.find(0xC0 | n, events.find(0x90 | n)) >= 0}
    groups = {mark: [programs[at]] for at, mark in enumerate(marks) if mark is not None}
    before = None
    for at, mark in enumerate(marks):
        if mark is None:
            owners = split & {before, next((n for n in marks[at:] if n is not None), None)}
            if len(owners) != 1:
                return None
            groups[owners.pop()].append(programs[at])
        else:
            before = mark
    return groups.items()


def _columns(programs: list[Any], kind: str) -> dict[str, np.ndarray]:
    """One channel's events of a kind, in order of time. Empty if there are none."""
    if len(programs) == 1:
        events = getattr(programs[0], kind)
        return events.numpy() if events else {}
    tables = [table for program in programs if (table := _columns([program], kind))]
    if len(tables) < 2:
        return tables[0] if tables else {}
    order = np.concatenate([table["time"] for table in tables]).argsort(kind="stable")
    return {name: np.concatenate([table[name] for table in tables])[order] for name in tables[0]}


def _may_bend(programs: list[Any]) -> bool:
    """Many files only centre the wheel once."""
    wheel = programs[0].pitch_bends
    return len(programs) > 1 or len(wheel) > 1 or bool(wheel and wheel[0].value)


def _is_cut_off(start: np.ndarray, length: np.ndarray, controls: dict[str, np.ndarray]) -> bool:
    """Whether all notes are turned off while one sounds."""
    times = controls["time"][np.isin(controls["number"], (_NOTES_OFF, _SOUND_OFF))]
    return bool((times.searchsorted(start, "right") < times.searchsorted(start + length)).any())


def _meters(signs: Any) -> list[tuple[int, int, int]]:
    if len(signs) < 8:  # too few to repay making arrays
        return [(sign.time, sign.numerator, sign.denominator) for sign in _items(signs)]
    columns = signs.numpy()
    return list(zip(*[columns[name].tolist() for name in ("time", "numerator", "denominator")], strict=True))


def _tempos(tempos: Any) -> tuple[Ticks, Ticks] | None:
    if not tempos:
        return None
    if len(tempos) == 1:
        return ((only := tempos[0]).time,), (only.mspq,)
    columns = tempos.numpy()
    return columns["time"], columns["mspq"]


def _items(vector: Any) -> list[Any]:
    """By index, as an iterator over a native list ends with a slow C++ exception."""
    return [vector[index] for index in range(len(vector))]


def read_track(events: bytes) -> Track:
    """Pair note-ons with note-offs, first on with first off."""
    notes: defaultdict[int, list[list[int]]] = defaultdict(list)
    sounding: defaultdict[int, dict[int, deque[list[int]]]] = defaultdict(lambda: defaultdict(deque))
    controls: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    wheels: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    meters, tempo_times, tempos = [], [], []
    at = now = running = count = 0
    try:
        while at < len(events):
            delta = events[at]
            at += 1
            if delta > 127:
                delta, at = _quantity(events, at - 1)
            now += delta
            status = events[at]
            if status > 127:
                at += 1
            elif not (status := running):
                raise ReadError("an event has no status byte")
            if 0xC0 <= status < 0xE0:
                running = status
                at += 1
            elif status < 0xF0:
                running, channel, first, second = status, status & 15, events[at], events[at + 1]
                if first > 127 or second > 127:
                    first, second = min(first, 127), min(second, 127)
                at += 2
                if 0x90 <= status < 0xA0 and second:
                    note = [now, -1, first, second]
                    notes[channel].append(note)
                    sounding[channel][first].append(note)
                    if (count := count + 1) > MAX_NOTES:
                        break
                elif status < 0xA0:
                    if waiting := sounding[channel][first]:
                        waiting.popleft()[1] = now
                elif status >= 0xE0:
                    wheels[channel].append((now, 128 * second + first - 8192))
                elif status >= 0xB0:
                    controls[channel].append((now, first, second))
                    if first in (_NOTES_OFF, _SOUND_OFF):
                        _silence(sounding[channel], now)
            elif status == 0xFF:
                kind = events[at]
                if kind == 0x2F:
                    break
                size, at = _quantity(events, at + 1)
                if kind == 0x58 and size >= 2 and events[at + 1] < 8:
                    meters.append((now, events[at], 2 ** events[at + 1]))
                elif kind == 0x51 and size == 3:
                    tempo_times.append(now)
                    tempos.append(int.from_bytes(events[at : at + 3]))
                at += size
            elif status in (0xF0, 0xF7):
                size, at = _quantity(events, at)
                at += size
            else:
                at += _SYSTEM_DATA_BYTES.get(status, 0)
    except IndexError:
        at = len(events) + 1
    check_limit(count, MAX_NOTES, "notes")
    if at > len(events):
        raise ReadError("it ends in the middle of an event")
    if not notes and not controls:
        return Track([], meters, (tempo_times, tempos) if tempos else None, [])
    unended = sum(_end_notes(waiting, now) for keys in sounding.values() for waiting in keys.values())
    pedals = []
    for channel in sorted(controls):
        if moves := [(time, value) for time, number, value in controls[channel] if number == _SUSTAIN]:
            pedals.append((channel, np.array(moves)[:, 0], np.array(moves)[:, 1]))
    return Track(
        [_channel(number, notes[number], controls[number], wheels[number]) for number in sorted(notes)],
        meters,
        (tempo_times, tempos) if tempos else None,
        pedals,
        tuple((time, c, value) for c in controls for time, number, value in controls[c] if number == _BANK),
        unended,
    )


def _silence(keys: dict[int, deque[list[int]]], now: int) -> None:
    """End a channel's notes, but for those that start at this very tick."""
    for key, waiting in list(keys.items()):
        _end_notes(deque(waiting.popleft() for _ in range(len(waiting)) if waiting[0][0] < now), now)
        if not waiting:
            del keys[key]


def _end_notes(waiting: deque[list[int]], end: int) -> int:
    """A note without a note-off lasts until its key is struck again, or else until `end`."""
    for note in reversed(waiting):
        note[1], end = end, note[0]
    return len(waiting)


def _channel(
    number: int, notes: list[list[int]], controls: list[tuple[int, int, int]], wheel: list[tuple[int, int]]
) -> Channel:
    start, end, key, velocity = np.array(notes, np.int64).T
    bend = None
    if wheel:
        reach = _bend_range(bytes(row[1] for row in controls), bytes(row[2] for row in controls))
        times, values = np.array(wheel).T
        bend = _set_bends(start, end - start, times, values, reach)
    return Channel(start, end - start, key, velocity, number, bend)


def _bend_range(numbers: bytes, values: bytes) -> float:
    """The semitones of a full turn of the wheel: the last setting of registered parameter 0."""
    semitones, cents = _USUAL_BEND_RANGE, 0
    parameter = {101: 127, 100: 127}
    for match in re.finditer(rb"[\x06\x26\x62-\x65]", numbers):
        number, value = numbers[match.start()], values[match.start()]
        if number in parameter:
            parameter[number] = value
        elif number in (98, 99):  # a maker's own parameter
            parameter[101] = 127
        elif not any(parameter.values()):
            semitones, cents = (value, 0) if number == 6 else (semitones, value)
    return semitones + cents / 100


def _set_bends(
    start: np.ndarray, length: np.ndarray, times: np.ndarray, values: np.ndarray, reach: float
) -> np.ndarray | None:
    """Cents for each note through which the wheel stands still. Other notes get 0.

    None if all notes have the same slight bend: that is a tuning, or one note's share of a temperament.
    """
    margin = length // _SETTLING
    moved, until = times.searchsorted(start + margin, "right"), times.searchsorted(start + length - margin)
    cents = np.zeros(len(values) + 1)
    np.rint(values * (reach * 100 / 8192), out=cents[1:])
    bends = cents.take(moved)
    if np.count_nonzero(until > moved):
        moves = np.concatenate(((0,), (cents[1:] != cents[:-1]).cumsum()))
        bends *= moves.take(until) <= moves.take(moved)
    first = bends.item(0)
    return None if abs(first) < _FINE_TUNING and not np.count_nonzero(bends != first) else bends


def _quantity(events: bytes, at: int) -> tuple[int, int]:
    """A variable-length number, and the place after it."""
    value = 0
    for place in range(at, at + 4):
        value = value << 7 | events[place] & 127
        if events[place] < 128:
            return value, place + 1
    raise ReadError("a number has more than four bytes")
