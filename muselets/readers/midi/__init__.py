"""Standard MIDI files, bare or in a RIFF or MacBinary wrapper. A part is one channel of one track.

The note table is built here and not by `assemble`, whose general steps would take longer than all the rest
for a short tune.
"""

import math
import re
import struct
from array import array
from functools import lru_cache
from operator import itemgetter

import numpy as np

from muselets.errors import ReadError
from muselets.readers.midi.tracks import Channel, Track, read_ordinary_track, read_track
from muselets.score import Bars, Notes, Pedal, Piece, Tempo
from muselets.score.assemble import one_line
from muselets.score.limits import MAX_BARS, MAX_MIDI_BYTES, MAX_NOTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import TICKS_PER_QUARTER, UNSPELLED, snapped

_LONGEST_WRAPPER = 4096
_FRAME_RATES = {24: 24.0, 25: 25.0, 29: 30_000 / 1001, 30: 30.0}
_SMPTE_DIVISION = 9600  # ticks per quarter note that a file timed in seconds is converted to
_INDEPENDENT_TRACKS = 2  # the file format in which each track is a piece
_SHORT_TRACK = 100  # bytes, which are read sooner than the native parser starts
_USUAL_TEMPO = 500_000  # microseconds per quarter note
_MOST_PEDAL = 8_000_000

_DRUM_CHANNEL = 9
_SYSTEM_MESSAGE = re.compile(rb"\xf0[\5-\x0a]([\x41\x43\x7e][\0-\x7f]{3,8})\xf7")
# Roland GS's "use for rhythm part" and Yamaha XG's "part mode" give a part, and 0 for melody.
_PART_MODE = re.compile(
    rb"(?:\x41.\x42\x12\x40([\x10-\x1f])\x15|\x43[\x10-\x1f]\x4c\x08([\0-\x0f])\x07)(.)", re.DOTALL
)
_GS_CHANNELS = (9, *range(9), *range(10, 16))
# The messages that turn on XG and General MIDI 2, and the banks of their kits. In GS those hold melody.
_KIT_BANKS = (
    (re.compile(rb"\x43[\x10-\x1f]\x4c", re.DOTALL), (126, 127)),
    (re.compile(rb"\x7e.\x09\x03", re.DOTALL), (120,)),
)
# A choice of bank, with its status byte or before its second half. It may also be part of another event.
_MAYBE_BANK = {
    bank: re.compile(rb"\0\x%x(?:(?<=[\xb0-\xb8\xba-\xbf]..)|(?=[\0-\x7f][\x20\xc0-\xcf]))" % bank, re.DOTALL)
    for bank in (120, 126, 127)
}

_BAR_NUMBERS = tuple(map(str, range(1, 1025)))
# What sequencers call a first track that the user has not named.
_PLACEHOLDER = re.compile(
    r"(?i)(control|conductor|tempo|untitled|sequence|staff|piano|midi)?( ?track)?[ -]*\d{0,2}"
)
_FINE = 32  # parts of a tick, in which even a bar of 128th notes is whole

_FEWEST_PLAYED_NOTES = 24  # fewer cannot show that they ignore the beat
_PHASES = 96  # in a quarter note
# For each usual division of the beat, how well a note at each phase agrees with it, from -1 to 1.
_AGREEMENT = np.cos(2 * np.pi * np.outer((1, 2, 3, 4, 6, 8, 12, 16, 24), np.arange(_PHASES)) / _PHASES)
_SPAN_NOTES, _SPAN_RATE, _SPAN_GROWTH = 22, 12, 0.4  # 22 notes at 12 a second, and more at a higher rate
_CHORD_SPREAD = 0.04  # seconds


def parse(data: bytes) -> list[Piece]:
    kind, division, chunks, warnings = _split(data)
    is_smpte = division >= 0x8000
    messages = _SYSTEM_MESSAGE.findall(data) if 0xF7 in data else []
    kit_banks = [bank for start, banks in _KIT_BANKS if any(map(start.match, messages)) for bank in banks]
    tracks = []
    for number, chunk in enumerate(chunks, 1):
        may_choose_kit = kit_banks and any(_MAYBE_BANK[bank].search(chunk) for bank in kit_banks)
        by_hand = is_smpte or len(chunk) < _SHORT_TRACK or may_choose_kit
        try:
            tracks.append((not by_hand and read_ordinary_track(chunk)) or read_track(chunk))
        except ReadError as error:
            raise ReadError(f"track {number} cannot be read: {error.reason}") from None
        if tracks[-1].unended:
            warnings.append(f"track {number}: {tracks[-1].unended} of its notes have no note-off")
    if is_smpte:
        tracks, division = _in_quarters(tracks, division), _SMPTE_DIVISION
    names = list(map(_name, chunks))
    drums = _drum_channels(messages, tracks, kit_banks) if messages else {_DRUM_CHANNEL}
    if kind != _INDEPENDENT_TRACKS or len(tracks) == 1 or not any(track.channels for track in tracks):
        return [_piece(tracks, names, division, drums, warnings, "")]
    pieces = []
    notes = bars = 0
    for number, (track, name) in enumerate(zip(tracks, names, strict=True), 1):
        if track.channels:
            pieces.append(_piece([track], [name], division, drums, warnings, str(number)))
            check_limit(notes := notes + len(pieces[-1].notes), MAX_NOTES, "notes")
            check_limit(bars := bars + len(pieces[-1].bars), MAX_BARS, "bars")
    return pieces


def _split(data: bytes) -> tuple[int, int, list[bytes], list[str]]:
    """The file's format, its time division, the events of each track, and what is wrong with its frame."""
    check_limit(len(data), MAX_MIDI_BYTES, "bytes of MIDI")
    start = data.find(b"MThd\0\0\0", 0, _LONGEST_WRAPPER)
    if start < 0 or len(data) < start + 14:
        raise ReadError("it is not a MIDI file: it has no MThd header")
    kind, declared, division = struct.unpack_from(">HHH", data, start + 8)
    is_smpte = 256 - (division >> 8) in _FRAME_RATES and division & 255
    if not (0 < division < 0x8000 or is_smpte):
        raise ReadError(
            f"its time division, {division:#06x}, is neither ticks per quarter note nor SMPTE time"
        )
    chunks: list[bytes] = []
    at = start + 14
    # Searching, not stepping, passes over padding and foreign chunks.
    while (at := data.find(b"MTrk", at) + 8) > 7:
        end = at + int.from_bytes(data[at - 4 : at])
        if not data.endswith(b"\xff\x2f\0", at, end) or end > len(data):
            # The stated size is in doubt, so go by where the next track starts.
            following = data.find(b"MTrk", at)
            if following >= 0:
                end = following
            elif data.endswith((b"\xff\x2f\0", b"\xff\x2f")):
                end = len(data)
            elif end > len(data):
                raise ReadError(f"it is cut short in track {len(chunks) + 1}")
        chunks.append(data[at:end])
        check_limit(len(chunks), MAX_PARTS, "tracks")
        at = end
    if not chunks:
        raise ReadError("it has a MIDI header but no tracks")
    missing = declared - len(chunks)
    warnings = [f"{missing} of its {declared} tracks are missing"] if missing > 0 else []
    return kind, division, chunks, warnings


def _name(events: bytes) -> str:
    at = events.find(b"\0\xff\3", 0, 4096) + 4
    if not 3 < at < len(events):
        return ""
    size = events[at - 1]
    if size > 127:
        size, at = (size & 127) << 7 | events[at] & 127, at + 1
    return one_line(events[at : at + size].decode(errors="replace"))


def _drum_channels(messages: list[bytes], tracks: list[Track], kit_banks: list[int]) -> set[int]:
    """Channel 10, unless it is given to melody, and each channel that has a kit at its first note."""
    is_drums = {_DRUM_CHANNEL: True}
    for gs_part, xg_part, mode in (match.groups() for match in map(_PART_MODE.match, messages) if match):
        is_drums[_GS_CHANNELS[gs_part[0] & 15] if gs_part else xg_part[0]] = mode != b"\0"
    choices = sorted((bank for track in tracks for bank in track.banks), key=itemgetter(0))
    if kit_banks and choices:
        first_notes = sorted(((c.start.min(), c.number) for t in tracks for c in t.channels), reverse=True)
        first = {number: start for start, number in first_notes}
        banks = {number: bank for time, number, bank in choices if time <= first.get(number, -1)}
        is_drums |= {number: True for number, bank in banks.items() if bank in kit_banks}
    return {number for number, drums in is_drums.items() if drums}


def _in_quarters(tracks: list[Track], division: int) -> list[Track]:
    """Turn ticks of SMPTE time into ticks of a quarter note, by the file's tempos."""
    per_second = _FRAME_RATES[256 - (division >> 8)] * (division & 255)
    changes, beat = _tempo(tracks, 1)
    converted = Tempo(changes, _SMPTE_DIVISION / (beat * per_second)).seconds

    def convert(time: np.ndarray | int) -> np.ndarray:
        return np.rint(np.minimum(converted(time), 2.0**60)).astype(np.int64)

    return [
        track._replace(
            channels=[
                c._replace(start=convert(c.start), length=convert(c.start + c.length) - convert(c.start))
                for c in track.channels
            ],
            meters=[(int(convert(time)), count, unit) for time, count, unit in track.meters],
            tempos=track.tempos and (convert(np.array(track.tempos[0])), track.tempos[1]),
            pedals=[(number, convert(times), depths) for number, times, depths in track.pedals],
            banks=tuple((int(convert(time)), channel, bank) for time, channel, bank in track.banks),
        )
        for track in tracks
    ]


def _piece(
    tracks: list[Track], names: list[str], division: int, drums: set[int], warnings: list[str], tune: str
) -> Piece:
    channels = [channel for track in tracks for channel in track.channels]
    parts = tuple([name for track, name in zip(tracks, names, strict=True) for _ in track.channels])
    check_limit(len(parts), MAX_PARTS, "parts")
    is_drums = [channel.number in drums for channel in channels]
    start, length, pitch, velocity, part = _in_order(channels, is_drums)
    size = len(start)
    check_limit(size, MAX_NOTES, "notes")
    ends = start + length
    # One tick more for a last note of no length, which needs a bar too.
    end = max(ends.item(ends.argmax()), start.item(-1) + 1) if size else 1
    check_limit(end / division, MAX_QUARTERS, "quarter notes of time")
    onset, tempo = _quarters(start, division), _tempo(tracks, division)
    meters = [meter for track in tracks for meter in track.meters]
    if has_bars := _follows_the_beat(start, division, meters, tempo):
        bars = _bars(meters, end, division)
        bar = _bar_of(onset, bars)
    else:
        bars, bar = _spans(onset, pitch, end / division, tempo)
    step = np.empty(size, np.int8)
    step.fill(UNSPELLED)
    notes = Notes(
        onset=onset,
        duration=_quarters(length, division),
        pitch=pitch,
        bar=bar,
        part=part,
        staff=np.zeros(size, np.int16),
        voice=np.zeros(size, np.int16),
        step=step,
        grace=np.zeros(size, bool),
        unpitched=np.array(is_drums).take(part) if any(is_drums) else np.zeros(size, bool),
        cue=np.zeros(size, bool),
        hidden=np.zeros(size, bool),
        velocity=velocity.astype(np.int16),
    )
    # The first track's name is the piece's, unless that track is one instrument among several.
    title = names[0] if len(tracks) == 1 or not tracks[0].channels else ""
    title = "" if not title or _PLACEHOLDER.fullmatch(title) else title
    return Piece(notes, bars, parts, title, tune, tuple(warnings), tempo, _pedal(tracks, division), has_bars)


def _in_order(channels: list[Channel], is_drums: list[bool]) -> tuple[np.ndarray, ...]:
    """Starts, lengths, pitches, velocities and parts, sorted by start, then part, then pitch."""
    pitches = [
        c.key if c.bend is None or drums else c.key + c.bend / 100
        for c, drums in zip(channels, is_drums, strict=True)
    ]
    if len(channels) == 1:
        start, length, _, velocity, _, _ = channels[0]
        pitch, part = pitches[0], np.zeros(len(start), np.int16)
        if not np.count_nonzero(start[1:] <= start[:-1]):  # a melody
            return start, length, pitch.astype(np.float64), velocity, part
    else:
        empty = [np.zeros(0, np.int32)]
        start, length, velocity = (np.concatenate([c[n] for c in channels] or empty) for n in (0, 1, 3))
        pitch = np.concatenate(pitches or empty)
        part = np.arange(len(channels), dtype=np.int16).repeat([len(channel.key) for channel in channels])
    rank = start.astype(np.int64)
    if len(channels) > 1:
        rank *= len(channels)
        rank += part
    rank <<= 16
    rank += np.rint(100 * pitch).astype(np.int64) if pitch.dtype.kind == "f" else pitch
    order = rank.argsort(kind="stable")
    pitch = pitch.take(order).astype(np.float64)
    part = part.take(order) if len(channels) > 1 else part
    return start.take(order), length.take(order), pitch, velocity.take(order), part


def _tempo(tracks: list[Track], division: int) -> Tempo:
    """Until the first tempo, a quarter note lasts half a second. A tempo of 0 is passed over."""
    given = [track.tempos for track in tracks if track.tempos]
    if len(given) == 1:
        times, beats = given[0]
        if len(times) == 1 and beats[0] and not times[0]:
            return Tempo(np.zeros(1), np.array((beats[0] / 1e6,)))
        if not times[0] and np.count_nonzero(beats) == len(beats):
            return Tempo(np.divide(times, float(division)), np.divide(beats, 1e6))
    elif not given:
        return Tempo(np.zeros(1), np.array((_USUAL_TEMPO / 1e6,)))
    times, beats = np.concatenate([((0,), (_USUAL_TEMPO,)), *given], axis=1)
    order = times.argsort(kind="stable")
    order = order[beats[order] > 0]
    return Tempo(times[order] / division, beats[order] / 1e6)


def _pedal(tracks: list[Track], division: int) -> Pedal | None:
    """A part's pedal is that of its own track, or else the one that another track gives its channel."""
    shared = {pedal[0]: pedal for track in tracks for pedal in track.pedals}
    if not shared:
        return None
    moves = []
    for part, (track, channel) in enumerate((t, channel) for t in tracks for channel in t.channels):
        own = next((pedal for pedal in track.pedals if pedal[0] == channel.number), None)
        if pedal := own or shared.get(channel.number):
            moves.append((part, *pedal[1:]))
    if not moves:
        return None
    parts, times, depths = zip(*moves, strict=True)
    if parts == (0,):  # a piano alone
        return Pedal(
            times[0] / float(division), depths[0].astype(np.int16), np.zeros(len(depths[0]), np.int16)
        )
    counts = list(map(len, times))
    check_limit(sum(counts), _MOST_PEDAL, "movements of the pedal")
    onset = np.concatenate(times, dtype=np.float64)
    onset /= float(division)
    return Pedal(onset, np.concatenate(depths, dtype=np.int16), np.array(parts, np.int16).repeat(counts))


def _follows_the_beat(
    start: np.ndarray, division: int, meters: list[tuple[int, int, int]], tempo: Tempo
) -> bool:
    """Whether notes cluster on some division of the quarter note, as they do if the file's bars are real."""
    size = len(start)
    if size < _FEWEST_PLAYED_NOTES:
        return True
    # Most files are plainly written on a grid. Quintuplets and septuplets count where ticks are fine enough.
    grid = 420 if division >= 8 * math.gcd(division, 420) else 12
    if len([time for time in start[size // 16 :: size // 8].tolist() if time * grid % division]) < 3:
        return True
    phases = np.rint(start[:: size // 300 + 1] * (_PHASES / division)).astype(np.intp)
    agreement = _AGREEMENT.dot(np.bincount(phases % _PHASES, minlength=_PHASES).astype(np.float64))
    # Recorders and transcribers write 4/4 at 120, which a steady player may happen to keep to for a while.
    is_default = len(tempo.beat) == 1 and tempo.beat.item() == 0.5 and all(m[1:] == (4, 4) for m in meters)
    if agreement.item(agreement.argmax()) > (0.6 if is_default else 0.3) * len(phases):
        return True
    if is_default or division < 96:
        return False
    gaps: np.ndarray = np.diff(start.astype(np.int64))  # a score may have slipped some ticks from its grid
    return bool(2 * np.count_nonzero(gaps * grid % division) < np.count_nonzero(gaps))


def _spans(onset: np.ndarray, pitch: np.ndarray, end: float, tempo: Tempo) -> tuple[Bars, np.ndarray]:
    """Stretches of a performance with about as many notes as a written bar, and the stretch of each note.

    As a bar often does, each starts with a chord that has the lowest note around. Its name is its time.
    """
    size, beat = len(onset), tempo.beat.item(0)
    is_steady = len(tempo.beat) == 1
    seconds = onset * beat if is_steady else tempo.seconds(onset)
    rate = size / max(seconds.item(-1) - seconds.item(0), 1.0)
    step = min(max(round(_SPAN_NOTES * (rate / _SPAN_RATE) ** _SPAN_GROWTH), 4, size // MAX_BARS + 1), size)
    lowest = pitch[: size - size % step].reshape(-1, step)[:, : step * 3 // 4].argmin(axis=1)
    lowest += np.arange(0, len(lowest) * step, step)
    first = seconds.searchsorted(seconds.take(lowest) - _CHORD_SPREAD)
    first[0] = 0
    tenths = (seconds.take(first) * 10).astype(np.int64).tolist()
    if len(set(tenths)) < len(tenths):
        tenths, kept = (column.tolist() for column in np.unique(tenths, return_index=True))
        first = first[kept]
    count = len(first)
    edges, rows = np.empty(count + 1), np.empty(count + 1, np.intp)
    edges[:-1], edges[0], edges[-1] = onset.take(first), 0, end
    rows[:-1], rows[-1] = first, size
    no_meter = np.zeros(count, np.int32)
    bars = Bars(edges[:-1], edges[1:] - edges[:-1], no_meter, no_meter.copy(), tuple(map(_clock, tenths)))
    return bars, np.arange(count, dtype=np.int32).repeat(rows[1:] - rows[:-1])


@lru_cache(maxsize=2**15)
def _clock(tenths: int) -> str:
    return f"{tenths // 600}:{tenths // 10 % 60:02}.{tenths % 10}"


def _bar_of(onset: np.ndarray, bars: Bars) -> np.ndarray:
    if len(onset) < 500:
        return bars.onset[1:].searchsorted(onset, "right").astype(np.int32)
    firsts = np.concatenate((onset.searchsorted(bars.onset), (len(onset),)))  # quicker, as bars are fewer
    return np.arange(len(bars), dtype=np.int32).repeat(firsts[1:] - firsts[:-1])


def _quarters(times: np.ndarray, per_quarter: int, unit: int = 1) -> np.ndarray:
    quarters = times.astype(np.float64)
    quarters /= float(per_quarter * unit)
    return snapped(quarters) if TICKS_PER_QUARTER % per_quarter else quarters


def _bars(meters: list[tuple[int, int, int]], end: int, division: int) -> Bars:
    """Bars up to tick `end`, in 4/4 until told otherwise. A time signature always starts a bar."""
    meters.sort(key=itemgetter(0))
    lines: list[int] = []
    signs = bytearray()  # numerator and denominator of each bar in turn
    whole = 4 * _FINE * division
    now, sign, length = 0, (4, 4), whole
    for time, count, unit in [*meters, (end, 0, 0)]:
        if time < end and not (count and unit and time >= 0):
            continue
        until = _FINE * (time if time < end else end)
        if until - now > length:
            check_limit(len(lines) + (until - now) // length, MAX_BARS, "bars")
            lines += (starts := range(now, until, length))
            signs += bytes(sign) * len(starts)
        elif until > now:  # some files give every bar a signature
            lines.append(now)
            signs.extend(sign)
        if time >= end:
            break
        now, sign, length = until, (count, unit), whole * count // unit
    size = len(lines)
    check_limit(size, MAX_BARS, "bars")
    lines.append(lines[-1] + length)
    times = np.frombuffer(array("q", lines), np.int64)
    meter = np.frombuffer(signs, np.uint8)
    return Bars(
        _quarters(times[:-1], division, _FINE),
        _quarters(times[1:] - times[:-1], division, _FINE),
        meter[::2].astype(np.int32),
        meter[1::2].astype(np.int32),
        _BAR_NUMBERS[:size] if size <= len(_BAR_NUMBERS) else tuple(map(str, range(1, size + 1))),
    )
