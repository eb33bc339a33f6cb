"""What the dictionary paper's two kinds of word share: each is one bar."""

import numpy as np

from muselets.checks import check_choice
from muselets.score import Notes, Piece
from muselets.words.base import Tokeniser
from muselets.words.occurrences import ALL_PARTS, Occurrences
from muselets.words.parts import Parts, check_parts


class BarWords(Tokeniser):
    transpose: bool
    empty_bars: bool
    parts: Parts

    def check(self) -> None:
        super().check()
        check_choice("words.transpose", self.transpose, (True, False))
        check_choice("words.empty_bars", self.empty_bars, (True, False))
        check_parts(self.parts)

    def _one_per_bar(self, piece: Piece, notes: Notes, symbols: np.ndarray) -> Occurrences:
        """Make words of `symbols`, bars x word length, in which 0 is silence."""
        bars, length = piece.bars, symbols.shape[1]
        bar = np.flatnonzero(symbols.any(axis=1) | (self.empty_bars & (bars.duration > 0)))
        alone = len(notes) and notes.part.min() == notes.part.max()
        return Occurrences.of(
            symbols.ravel(),
            bar * length,
            length,
            bar=bar,
            start=bars.onset[bar],
            end=bars.onset[bar] + bars.duration[bar],
            part=notes.part[0] if alone else ALL_PARTS,
        )
