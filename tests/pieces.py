"""Small pieces built in memory."""

import numpy as np

from muselets.score import Notes
from muselets.score.assemble import assemble, consecutive_bars

LETTERS = "CDEFGAB"


def piece_of(rows, meter=(4, 4), pickup=0.0, **columns):
    """A piece from (onset, duration, pitch) rows; further note columns go by name."""
    onset, duration, pitch = np.array(rows, float).reshape(-1, 3).T
    full = 4 * meter[0] / meter[1]
    count = int(np.ceil((np.max(onset + duration, initial=full) - pickup) / full - 1e-9))
    lengths = [pickup] * (pickup > 0) + [full] * count
    numbers = [str(n + (pickup == 0)) for n in range(len(lengths))]
    bars = consecutive_bars(lengths, [meter[0]] * len(lengths), [meter[1]] * len(lengths), numbers)
    notes = Notes.from_columns(
        onset=onset, duration=duration, pitch=pitch, bar=bars.index_at(onset), **columns
    )
    return assemble(notes, bars, [""] * (int(notes.part.max(initial=0)) + 1))


def melody(text, beat=1.0, **options):
    """A spelled piece from text such as "C4 Eb4:2 r F#4:0.5": name, then length in beats."""
    rows, steps, now = [], [], 0.0
    for token in text.split():
        name, _, length = token.partition(":")
        duration = beat * float(length or 1)
        if name != "r":
            step = LETTERS.index(name[0])
            natural = 12 * (int(name[-1]) + 1) + [0, 2, 4, 5, 7, 9, 11][step]
            rows.append((now, duration, natural + name.count("#") - name.count("b")))
            steps.append(step)
        now += duration
    return piece_of(rows, step=steps, **options)


def random_piece(seed, notes=64, parts=1, scale=(0, 2, 4, 5, 7, 9, 11), lengths=(0.5, 1.0, 1.5, 2.0)):
    """Seeded lines that wander over a scale, one per part."""
    rng = np.random.default_rng(seed)
    rows, part = [], []
    for index in range(parts):
        duration = rng.choice(lengths, notes)
        degree = rng.integers(0, 2 * len(scale), notes)
        pitch = 60 - 12 * index + 12 * (degree // len(scale)) + np.array(scale)[degree % len(scale)]
        rows += zip(np.cumsum(duration) - duration, duration, pitch, strict=True)
        part += [index] * notes
    return piece_of(rows, part=part)
