"""What `model=key_lda` writes: each piece's key, each bar's key, and the profiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from muselets.commands.run import Run
from muselets.corpus import Corpus
from muselets.pipeline.encoder import Encoded
from muselets.score.key import KRUMHANSL_KESSLER, Key, estimate_key


def write_keys(run: Run, corpus: Corpus, encoded: Encoded) -> dict[str, Any]:
    """Write the tables, and return the `keys` entry of the metrics."""
    model: Any = encoded.encoder.topics
    # Every piece of a corpus has pitched notes, and so a key.
    keys = [Key.numbered(number) for number in model.keys(encoded.notes)]
    baseline = [estimate_key(piece.notes, KRUMHANSL_KESSLER) for piece in corpus.pieces]
    run.write_table(
        "keys.csv",
        ["path", "tune", "tonic", "mode", "key", "krumhansl_schmuckler"],
        (
            [path, tune, key.tonic, key.mode, str(key), str(other)]
            for path, tune, key, other in zip(corpus.paths, corpus.tunes, keys, baseline, strict=True)
        ),
    )

    def bar_rows() -> Iterator[list[object]]:
        for row, numbers in enumerate(model.bar_keys(encoded.notes)):
            printed = corpus.pieces[row].bars.number
            for bar in np.flatnonzero(numbers >= 0):
                key = Key.numbered(numbers[bar])
                yield [corpus.paths[row], corpus.tunes[row], printed[bar], key.tonic, key.mode, str(key)]

    run.write_table("bar_keys.csv", ["path", "tune", "bar", "tonic", "mode", "key"], bar_rows())
    profiles = ([step, major, minor] for step, (major, minor) in enumerate(model.profiles_.T.tolist()))
    run.write_table("key_profiles.csv", ["semitones_above_tonic", "major", "minor"], profiles)
    agreement = float(np.mean([key == other for key, other in zip(keys, baseline, strict=True)]))
    run.terminal.say(
        f"Keys are in keys.csv. Krumhansl-Schmuckler, the baseline, agrees on {agreement:.0%} of pieces."
    )
    return {"agreement_with_krumhansl_schmuckler": agreement}
