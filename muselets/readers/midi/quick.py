"""Ordinary MIDI tracks, through symusic's native parser.

symusic drops notes that never end, splits a channel at each change of program, takes the data of an F7 event
for further events, and refuses a track that is cut short. Such tracks are left to `tracks.read_track`.
"""

import numpy as np
from symusic.core import ScoreTick

from muselets.readers.midi.tracks import Channel, Track

_HEADER = b"MThd\0\0\0\6\0\0\0\1\0\x60MTrk"
_END_OF_TRACK = b"\xff\x2f\0"
_ALL_BUT_NOTE_ON = bytes(byte for byte in range(256) if byte >> 4 != 9)
# A note-off for every key, long after the end, turns a note that never ends into one that is plainly too long.
_TOO_LONG = 2**27
_LONG_WAIT = b"\xff\1\0\xc0\x80\x80\0\xff\1\0"
_RELEASE_ALL = {
    status: bytes((0, status)) + b"\0".join(bytes((key, 0)) for key in range(128))
    for status in range(0x90, 0xA0)
}


def read_ordinary_track(events: bytes) -> Track | None:
    if not events.endswith(_END_OF_TRACK) or (0xF7 in events and events.count(0xF7) > events.count(0xF0)):
        return None
    # Every note-on status in use, and perhaps a byte of text or time that looks like one.
    note_ons = _distinct(events.translate(None, _ALL_BUT_NOTE_ON))
    body = b"".join([events[:-3], _LONG_WAIT, *map(_RELEASE_ALL.__getitem__, note_ons), b"\0", _END_OF_TRACK])
    try:
        score = ScoreTick.from_midi(_HEADER + len(body).to_bytes(4) + body, True)
    except (RuntimeError, ValueError):
        return None
    channels = []
    for track in score.tracks:
        if track.notes:
            notes = track.notes.numpy()
            # Negative where 32 bits have overflowed.
            if (notes["time"] | notes["duration"]).view(np.uint32).max() >= _TOO_LONG:
                return None
            channels.append(Channel(notes["time"], notes["duration"], notes["pitch"], track.is_drum))
    if len(channels) > 1 and any(events.find(on + 0x30, events.find(on)) >= 0 for on in note_ons):
        if len(note_ons) > 1:
            return None
        start, length, key, is_drums = zip(*channels, strict=True)
        channels = [Channel(np.concatenate(start), np.concatenate(length), np.concatenate(key), is_drums[0])]
    return Track(channels, [(sign.time, sign.numerator, sign.denominator) for sign in score.time_signatures])


def _distinct(data: bytes) -> list[int]:
    found = []
    while data:
        found.append(data[0])
        data = data.translate(None, data[:1])
    return found
