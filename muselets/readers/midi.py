"""Standard MIDI files."""

import numpy as np
import symusic

from muselets.errors import ReadError
from muselets.score import Notes, Piece
from muselets.score.assemble import assemble, consecutive_bars
from muselets.score.limits import MAX_BARS, check_limit


def parse(data: bytes) -> list[Piece]:
    start = data.find(b"MThd", 0, 4096)
    if start < 0:
        raise ReadError("it is not a MIDI file: there is no MThd header")
    try:
        score = symusic.Score.from_midi(data[start:], sanitize_data=True)
    except (RuntimeError, ValueError) as error:
        raise ReadError(f"damaged MIDI: {str(error).splitlines()[0]}") from None
    if not 0 < score.tpq < 32768:
        raise ReadError("its time division is not in quarter notes")
    tracks = [track for track in score.tracks if len(track.notes)]
    tables = [track.notes.numpy() for track in tracks]
    sizes = [len(table["time"]) for table in tables]
    onset, duration, pitch = (
        np.concatenate([table[name] for table in tables] or [[]]) for name in ("time", "duration", "pitch")
    )
    onset, duration = onset / score.tpq, duration / score.tpq
    end = np.max(onset + duration, initial=0)
    meters = [(0.0, 4, 4)] + [
        (meter.time / score.tpq, meter.numerator, meter.denominator)
        for meter in score.time_signatures
        if meter.numerator and meter.denominator and meter.time / score.tpq < end
    ]
    rows = []
    for (now, numerator, denominator), (until, *_) in zip(meters, [*meters[1:], (end,)], strict=True):
        while now < until:
            length = 4 * numerator / denominator
            rows.append((length if until == end else min(length, until - now), numerator, denominator))
            check_limit(len(rows), MAX_BARS, "bars")
            now += length
    lengths, numerators, denominators = zip(*(rows or [(4, 4, 4)]), strict=True)
    bars = consecutive_bars(lengths, numerators, denominators, [str(n + 1) for n in range(len(lengths))])
    notes = Notes.from_columns(
        onset=onset,
        duration=duration,
        pitch=pitch,
        bar=bars.index_at(onset),
        part=np.repeat(np.arange(len(tracks)), sizes),
        unpitched=np.repeat([track.is_drum for track in tracks], sizes),
    )
    return [assemble(notes, bars, [""] * len(tracks))]
