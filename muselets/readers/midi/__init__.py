"""Standard MIDI files, bare or in a RIFF or MacBinary wrapper. A part is one channel of one track."""

import struct
from operator import itemgetter

import numpy as np

from muselets.errors import ReadError
from muselets.readers.midi.quick import read_ordinary_track
from muselets.readers.midi.tracks import Track, read_track
from muselets.score import Bars, Notes, Piece
from muselets.score.limits import MAX_BARS, MAX_MIDI_BYTES, MAX_NOTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import UNSPELLED
from muselets.score.time import TICKS_PER_QUARTER, snapped

_LONGEST_WRAPPER = 4096
_FRAME_RATES = {24: 24.0, 25: 25.0, 29: 30_000 / 1001, 30: 30.0}
_SMPTE_DIVISION = 9600  # ticks per quarter note that a file timed in seconds is converted to
_INDEPENDENT_TRACKS = 2  # the file format in which each track is a piece
_BAR_NUMBERS = tuple(map(str, range(1, 1025)))


def parse(data: bytes) -> list[Piece]:
    kind, division, chunks, warnings = _split(data)
    if division < 0x8000:
        tracks = [read_ordinary_track(chunk) or read_track(chunk) for chunk in chunks]
    else:
        tracks, division = _in_quarters(list(map(read_track, chunks)), division), _SMPTE_DIVISION
    for number, track in enumerate(tracks, 1):
        if track.faults:
            warnings += [f"track {number}: {fault}" for fault in track.faults]
    if warnings and not any(track.channels for track in tracks):
        raise ReadError(f"it has no notes that can be read: {warnings[0]}")
    names = list(map(_name, chunks))
    if kind == _INDEPENDENT_TRACKS and len(tracks) > 1:
        return [
            _piece([track], [name], division, warnings, str(number))
            for number, (track, name) in enumerate(zip(tracks, names, strict=True), 1)
        ]
    return [_piece(tracks, names, division, warnings, "")]


def _split(data: bytes) -> tuple[int, int, list[bytes], list[str]]:
    """The file's format, its time division, the events of each track, and what is wrong with its frame."""
    check_limit(len(data), MAX_MIDI_BYTES, "bytes of MIDI")
    start = data.find(b"MThd\0\0\0", 0, _LONGEST_WRAPPER)
    if start < 0 or len(data) < start + 14:
        raise ReadError("it is not a MIDI file: it has no MThd header")
    kind, declared, division = struct.unpack_from(">HHH", data, start + 8)
    if not division or (
        division >= 0x8000 and not (256 - (division >> 8) in _FRAME_RATES and division & 255)
    ):
        raise ReadError(
            f"its time division, {division:#06x}, is neither ticks per quarter note nor SMPTE time"
        )
    chunks, warnings = [], []
    at = start + 14
    # Searching, not stepping, passes over padding and foreign chunks.
    while (at := data.find(b"MTrk", at) + 8) > 7:
        end = at + int.from_bytes(data[at - 4 : at])
        if not data.endswith(b"\xff\x2f\0", at, end) or end > len(data):
            # The stated size is in doubt, so go by where the next track starts.
            following = data.find(b"MTrk", at)
            if following < 0 and end > len(data):
                warnings.append(f"track {len(chunks) + 1}: the file is cut short")
            if following >= 0 or data.endswith(b"\xff\x2f\0"):
                end = following if following >= 0 else len(data)
        chunks.append(data[at:end])
        check_limit(len(chunks), MAX_PARTS, "tracks")
        at = end
    if not chunks:
        raise ReadError("it has a MIDI header but no tracks")
    if len(chunks) < declared:
        warnings.append(f"{declared - len(chunks)} of its {declared} tracks are missing")
    return kind, division, chunks, warnings


def _name(events: bytes) -> str:
    at = events.find(b"\0\xff\3", 0, 4096) + 4
    if not 3 < at < len(events):
        return ""
    size = events[at - 1]
    if size > 127:
        size, at = (size & 127) << 7 | events[at] & 127, at + 1
    return " ".join(events[at : at + size].decode(errors="replace").replace("\0", " ").split())


def _in_quarters(tracks: list[Track], division: int) -> list[Track]:
    """Turn ticks of SMPTE time into ticks of a quarter note, by the file's tempos."""
    per_second = _FRAME_RATES[256 - (division >> 8)] * (division & 255)
    tempos = sorted((tempo for track in tracks for tempo in track.tempos if tempo[1]), key=itemgetter(0))
    changes, microseconds = np.array([(0, 500_000), *tempos], np.float64).T
    rates = _SMPTE_DIVISION * 1e6 / (microseconds * per_second)
    reached = np.concatenate(([0], np.cumsum(np.diff(changes) * rates[:-1])))

    def convert(time: np.ndarray | int) -> np.ndarray:
        last = np.searchsorted(changes, time, side="right") - 1
        converted = reached[last] + (time - changes[last]) * rates[last]
        return np.rint(np.minimum(converted, 2.0**60)).astype(np.int64)

    return [
        track._replace(
            channels=[
                c._replace(start=convert(c.start), length=convert(c.start + c.length) - convert(c.start))
                for c in track.channels
            ],
            meters=[(int(convert(time)), count, unit) for time, count, unit in track.meters],
        )
        for track in tracks
    ]


def _piece(tracks: list[Track], names: list[str], division: int, warnings: list[str], tune: str) -> Piece:
    """Builds the table itself: for a short tune, the general `assemble` would cost more than all the rest."""
    channels = [channel for track in tracks for channel in track.channels]
    parts = tuple([name for track, name in zip(tracks, names, strict=True) for _ in track.channels])
    if len(channels) == 1:
        start, length, key, is_drums = channels[0]
        order = np.lexsort((key, start))
        part = np.zeros(len(order), np.int16)
        unpitched = (np.ones if is_drums else np.zeros)(len(order), bool)
    else:
        check_limit(len(parts), MAX_PARTS, "parts")
        empty = [np.zeros(0, np.int32)]
        start, length, key = (np.concatenate([c[column] for c in channels] or empty) for column in range(3))
        part = np.arange(len(parts), dtype=np.int16).repeat([len(channel.key) for channel in channels])
        order = (start * 2.0**19 + (part * 128.0 + key)).argsort(kind="stable")
        part = part[order]
        unpitched = np.array([channel.is_drums for channel in channels], bool)[part]
    size = len(order)
    check_limit(size, MAX_NOTES, "notes")
    start, length = start[order], length[order]
    # One tick more for a last note of no length, which needs a bar too.
    ends = start + length
    end = max(ends.item(ends.argmax()), start.item(-1) + 1) if size else 0
    check_limit(end / division, MAX_QUARTERS, "quarter notes of time")
    bars = _bars([meter for track in tracks for meter in track.meters], end, division)
    onset, duration = start / division, length / division
    if TICKS_PER_QUARTER % division:
        onset, duration = snapped(onset), snapped(duration)
    notes = Notes(
        onset=onset,
        duration=duration,
        pitch=key[order].astype(np.float64),
        bar=bars.onset[1:].searchsorted(onset, "right").astype(np.int32),
        part=part,
        staff=np.zeros(size, np.int16),
        voice=np.zeros(size, np.int16),
        step=np.full(size, UNSPELLED, np.int8),
        grace=np.zeros(size, bool),
        unpitched=unpitched,
        cue=np.zeros(size, bool),
        hidden=np.zeros(size, bool),
    )
    # The first track's name is the piece's, unless that track is one instrument among several.
    title = names[0] if len(tracks) == 1 or not tracks[0].channels else ""
    return Piece(notes, bars, parts, title, tune, tuple(warnings))


def _bars(meters: list[tuple[int, int, int]], end: int, division: int) -> Bars:
    """Bars up to tick `end`, in 4/4 until told otherwise. A time signature always starts a bar."""
    changes = {0: (4, 4)}
    for time, count, unit in sorted(meters, key=itemgetter(0)):
        if count and unit and 0 <= time < max(end, 1):
            changes[time] = (count, unit)
    # In 1/32 of a tick, in which a bar of 128th notes is whole.
    lines: list[int] = []
    numerators: list[int] = []
    denominators: list[int] = []
    for (time, (count, unit)), until in zip(changes.items(), [*changes, end or 1][1:], strict=True):
        starts = range(32 * time, 32 * until, 128 * division * count // unit)
        check_limit(len(lines) + len(starts), MAX_BARS, "bars")
        lines += starts
        numerators += [count] * len(starts)
        denominators += [unit] * len(starts)
    lines.append(lines[-1] + starts.step)
    times = np.array(lines, np.float64)
    onset, duration = times[:-1] / (32 * division), (times[1:] - times[:-1]) / (32 * division)
    if TICKS_PER_QUARTER % division:
        onset, duration = snapped(onset), snapped(duration)
    numbers = _BAR_NUMBERS[: len(onset)] + tuple(map(str, range(len(_BAR_NUMBERS) + 1, len(onset) + 1)))
    return Bars(onset, duration, np.array(numerators, np.int32), np.array(denominators, np.int32), numbers)
