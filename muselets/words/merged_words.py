"""What muselets and REMI words share: a dictionary learned by byte-pair merging over small units."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.score import Piece
from muselets.words.base import Tokeniser, require_pieces
from muselets.words.merging import apply_merges, learn_merges
from muselets.words.occurrences import ALL_PARTS, Occurrences, Runs
from muselets.words.parts import Parts, check_parts
from muselets.words.vocabulary import UNKNOWN, Tally, tally

_MAX_SIZE = 1_000_000
_MAX_LENGTH = 1_000


@dataclass(frozen=True, eq=False)
class Texts:
    """For each piece, its units' symbols, and which of them may not join the one before."""

    symbols: list[np.ndarray]
    opens: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.symbols)

    def __getitem__(self, rows: np.ndarray) -> "Texts":
        chosen = np.arange(len(self))[rows].tolist()
        return Texts([self.symbols[row] for row in chosen], [self.opens[row] for row in chosen])


class MergedWords(Tokeniser):
    """Learns up to `size` words of at most `max_length` units. Every single unit is a word as well."""

    size: int
    max_length: int
    parts: Parts
    alphabet_: np.ndarray  # the symbols seen in training, sorted; token i is symbol i
    merges_: np.ndarray  # n x 2 tokens; row i makes token len(alphabet_) + i

    @abstractmethod
    def units(self, piece: Piece) -> tuple[Occurrences, np.ndarray]:
        """The piece as words of one symbol, and the mask of those that may not join the one before."""

    def check(self) -> None:
        super().check()
        check_whole("words.size", self.size, 0, _MAX_SIZE)
        check_whole("words.max_length", self.max_length, 1, _MAX_LENGTH)
        check_parts(self.parts)

    def prepare(self, pieces: Sequence[Piece] | Texts) -> Texts:
        if isinstance(pieces, Texts):
            return pieces
        self.check()
        texts = Texts([], [])
        for units, opens in map(self.units, require_pieces(pieces)):
            texts.symbols.append(units.symbols[units.first])
            texts.opens.append(opens)
        return texts

    def learn(self, pieces: Any) -> Tally:
        self.check()
        texts = self.prepare(pieces)
        symbols, opens = np.concatenate(texts.symbols), np.concatenate(texts.opens)
        self.alphabet_ = np.unique(symbols)
        self.merges_, begins = learn_merges(
            self._tokens(symbols), opens, len(self.alphabet_), self.size, self.max_length
        )
        cuts = np.cumsum([len(symbols) for symbols in texts.symbols])[:-1]
        return tally(map(_runs, texts.symbols, np.split(begins, cuts)))

    def tally(self, pieces: Any) -> Tally:
        return tally(self._words(self.prepare(pieces)))

    def occurrences(self, piece: Piece) -> Occurrences:
        units, opens = self.units(piece)
        words = next(self._words(Texts([units.symbols[units.first]], [opens])))
        first = words.first

        def shared(column: np.ndarray) -> np.ndarray:
            same = np.minimum.reduceat(column, first) == np.maximum.reduceat(column, first)
            return np.where(same, column[first], ALL_PARTS)

        return Occurrences.of(
            words.symbols,
            first,
            words.length,
            part=shared(units.part),
            staff=shared(units.staff),
            bar=units.bar[first],
            start=units.start[first],
            end=np.maximum.reduceat(units.end, first),
        )

    def _words(self, texts: Texts) -> Iterator[Runs]:
        for symbols, opens in zip(texts.symbols, texts.opens, strict=True):
            yield _runs(
                symbols, apply_merges(self._tokens(symbols), opens, len(self.alphabet_), self.merges_)
            )

    def _tokens(self, symbols: np.ndarray) -> np.ndarray:
        if not len(self.alphabet_):
            return np.full(len(symbols), UNKNOWN)
        at = np.minimum(np.searchsorted(self.alphabet_, symbols), len(self.alphabet_) - 1)
        return np.where(self.alphabet_[at] == symbols, at, UNKNOWN)


def _runs(symbols: np.ndarray, begins: np.ndarray) -> Runs:
    first = np.flatnonzero(begins)
    length = np.diff(first, append=len(symbols)).astype(np.int32)
    return Runs(symbols, first, length, np.zeros(len(first), np.int8))
