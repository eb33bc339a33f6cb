"""What the dictionary paper's two kinds of word share: each is one bar."""

from typing import Any

import numpy as np

from muselets.checks import check_choice
from muselets.score.batch import Batch, BatchNotes, spans
from muselets.words.base import BatchTokeniser
from muselets.words.occurrences import ALL_PARTS, Found, shared
from muselets.words.parts import Parts, check_parts


class BarWords(BatchTokeniser):
    transpose: bool
    empty_bars: bool
    parts: Parts

    def check(self) -> None:
        super().check()
        check_choice("words.transpose", self.transpose, (True, False))
        check_choice("words.empty_bars", self.empty_bars, (True, False))
        check_parts(self.parts)

    def _one_per_bar(self, batch: Batch, notes: BatchNotes, symbols: np.ndarray) -> Found:
        """Make words of `symbols`, bars x word length, in which 0 is silence."""
        bars, length = batch.bars, symbols.shape[1]
        bar = np.flatnonzero(symbols.any(axis=1) | (self.empty_bars & (bars.duration > 0)))
        piece = batch.piece_of_bar[bar]

        def places() -> dict[str, Any]:
            part, (first, _) = np.full(len(batch), ALL_PARTS), spans(notes.piece)
            part[notes.piece[first]] = shared(notes.part, first)
            span = {"start": bars.onset[bar], "end": bars.onset[bar] + bars.duration[bar]}
            return {"part": part[piece], "bar": bar - batch.first_bar[piece], **span}

        return Found.of(symbols.ravel(), bar * length, length, piece, places)
