"""Standard MIDI files, bare or in a RIFF or MacBinary wrapper. A part is one channel of one track."""

import struct
from operator import itemgetter

import numpy as np

from muselets.errors import ReadError
from muselets.readers.midi.piece import make_piece
from muselets.readers.midi.quick import read_ordinary_track
from muselets.readers.midi.tracks import Track, read_track
from muselets.readers.names import one_line
from muselets.score import Piece
from muselets.score.limits import MAX_BARS, MAX_MIDI_BYTES, MAX_NOTES, MAX_PARTS, check_limit

_LONGEST_WRAPPER = 4096
_FRAME_RATES = {24: 24.0, 25: 25.0, 29: 30_000 / 1001, 30: 30.0}
_SMPTE_DIVISION = 9600  # ticks per quarter note that a file timed in seconds is converted to
_INDEPENDENT_TRACKS = 2  # the file format in which each track is a piece


def parse(data: bytes) -> list[Piece]:
    kind, division, chunks, warnings = _split(data)
    is_smpte = division >= 0x8000
    tracks = []
    for number, chunk in enumerate(chunks, 1):
        try:
            tracks.append((not is_smpte and read_ordinary_track(chunk)) or read_track(chunk))
        except ReadError as error:
            raise ReadError(f"track {number} cannot be read: {error.reason}") from None
        if tracks[-1].unended:
            warnings.append(f"track {number}: {tracks[-1].unended} of its notes have no note-off")
    if is_smpte:
        tracks, division = _in_quarters(tracks, division), _SMPTE_DIVISION
    names = list(map(_name, chunks))
    if kind != _INDEPENDENT_TRACKS or len(tracks) == 1:
        return [make_piece(tracks, names, division, warnings, "")]
    pieces = []
    notes = bars = 0
    for number, (track, name) in enumerate(zip(tracks, names, strict=True), 1):
        pieces.append(make_piece([track], [name], division, warnings, str(number)))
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
    if not division or (
        division >= 0x8000 and not (256 - (division >> 8) in _FRAME_RATES and division & 255)
    ):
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
