"""Put a tune's voices side by side: one row of bars, and parts and staves as %%score groups them."""

import numpy as np

from muselets.errors import ReadError
from muselets.readers.abc.tune import Tune
from muselets.score import Notes, Piece
from muselets.score.assemble import assemble, consecutive_bars


def lay_out(tune: Tune, name: str) -> Piece:
    voices = [voice for voice in tune.voices.values() if voice.bar_lengths]
    if not voices:
        raise ReadError("it has no music")
    lead = max(voices, key=lambda voice: len(voice.bar_lengths))
    lengths = np.zeros(len(lead.bar_lengths))
    for voice in voices:
        own = lengths[: len(voice.bar_lengths)]
        np.maximum(own, voice.bar_lengths, out=own)
    beats, beat = zip(*lead.bar_meters, strict=True)
    bars = consecutive_bars(lengths, beats, beat, [str(n + 1) for n in range(len(lengths))])
    rows = np.array([row for voice in voices for row in voice.rows], float).reshape(-1, 9)
    bar, offset, duration, pitch, step, layer, grace, unpitched, tied = rows.T
    bar = np.minimum(bar.astype(int), len(bars) - 1)
    part = np.repeat(np.arange(len(voices)), [len(voice.rows) for voice in voices])
    notes = Notes.from_columns(
        onset=bars.onset[bar] + offset,
        duration=duration,
        pitch=pitch,
        bar=bar,
        part=part,
        voice=layer,
        step=step,
        grace=grace,
        unpitched=unpitched,
    )
    return assemble(
        notes,
        bars,
        [voice.settings.name for voice in voices],
        tied_on=tied > 0,
        title=tune.title,
        tune=name,
        warnings=tune.warnings,
    )
