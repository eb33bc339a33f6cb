"""The tables with a row per piece that `train` and `predict` share."""

import numpy as np

from muselets.commands.run import Run
from muselets.corpus import Corpus
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.predictions import Predictions
from muselets.score.key import Key

IDENTITY = ["path", "tune", "title", "label"]
_VERDICT = ["predicted", "confidence", "runner_up", "runner_up_confidence", "unsure", "why_unsure"]


def identity(corpus: Corpus, row: int) -> list[str]:
    return [corpus.paths[row], corpus.tunes[row], corpus.titles[row], corpus.labels[row]]


def topic_columns(encoded: Encoded) -> list[str]:
    count = 0 if encoded.mixtures is None else encoded.mixtures.shape[1]
    return [
        f"topic_{index + 1}" if encoded.notes is None else str(Key.numbered(index)) for index in range(count)
    ]


def write_predictions(
    run: Run,
    corpus: Corpus,
    rows: np.ndarray,
    predictions: Predictions | None,
    encoded: Encoded | None = None,
) -> None:
    """`predictions` follow `rows`. With `encoded`, each piece's topic mixture is added."""

    def cells(at: int, row: int) -> list[object]:
        verdict: list[object] = [""] * len(_VERDICT)
        if predictions is not None:
            doubt = predictions.doubts[at]
            verdict = [
                str(predictions.labels[at]),
                predictions.confidence[at],
                str(predictions.runners_up[at]),
            ]
            verdict += [predictions.runner_up_confidence[at], "unsure" * bool(doubt), doubt]
        mixture = [] if encoded is None or encoded.mixtures is None else encoded.mixtures[row].tolist()
        return [*identity(corpus, row), *verdict, *mixture]

    header = IDENTITY + _VERDICT + ([] if encoded is None else topic_columns(encoded))
    run.write_table("predictions.csv", header, (cells(at, row) for at, row in enumerate(rows.tolist())))
