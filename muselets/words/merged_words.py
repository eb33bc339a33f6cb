"""What muselets and REMI words share: a dictionary learned by byte-pair merging over small units."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.cores import map_on_cores
from muselets.score import Piece
from muselets.score.batch import Batch, batches
from muselets.words.base import BatchTokeniser, require_pieces
from muselets.words.counting import tally_on_cores
from muselets.words.merging import apply_merges, learn_merges
from muselets.words.occurrences import Found, rows_of, shared
from muselets.words.parts import Parts, check_parts
from muselets.words.vocabulary import UNKNOWN, Tally

_BATCH_UNITS = 100_000
_MAX_SIZE = 1_000_000
_MAX_LENGTH = 1_000


@dataclass(frozen=True, eq=False)
class Texts:
    """Piece after piece, the units' symbols, and which of them may not join the one before."""

    symbols: np.ndarray
    opens: np.ndarray
    sizes: np.ndarray  # of each piece

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: np.ndarray) -> "Texts":
        units = rows_of((self.sizes.cumsum() - self.sizes)[rows], self.sizes[rows])
        return Texts(self.symbols[units], self.opens[units], self.sizes[rows])

    def batches(self) -> Iterator["Texts"]:
        ends = self.sizes.cumsum()
        cuts = np.flatnonzero(np.diff(ends // _BATCH_UNITS)) + 1
        symbols, opens = (np.split(column, ends[cuts - 1]) for column in (self.symbols, self.opens))
        return map(Texts, symbols, opens, np.split(self.sizes, cuts))

    def words(self) -> list[Found]:
        """From each unit that opens to the next."""
        first, piece = np.flatnonzero(self.opens), np.repeat(np.arange(len(self)), self.sizes)
        return [Found.of(self.symbols, first, np.diff(first, append=len(self.opens)), piece[first], dict)]


class MergedWords(BatchTokeniser):
    """Learns up to `size` words of at most `max_length` units. Every single unit is a word as well."""

    size: int
    max_length: int
    parts: Parts
    alphabet_: np.ndarray  # the symbols seen in training, sorted; token i is symbol i
    merges_: np.ndarray  # n x 2 tokens; row i makes token len(alphabet_) + i

    @abstractmethod
    def units(self, batch: Batch) -> tuple[Found, np.ndarray]:
        """Words of one symbol, in order, and the mask of those that may not join the one before."""

    def check(self) -> None:
        super().check()
        check_whole("words.size", self.size, 0, _MAX_SIZE)
        check_whole("words.max_length", self.max_length, 1, _MAX_LENGTH)
        check_parts(self.parts)

    def prepare(self, pieces: Sequence[Piece] | Texts) -> Texts:
        if isinstance(pieces, Texts):
            return pieces
        self.check()
        columns = map_on_cores(
            lambda batch: _columns(*self.units(batch), batch), batches(require_pieces(pieces))
        )
        return Texts(*map(np.concatenate, zip(*columns, strict=True)))

    def learn(self, pieces: Any) -> Tally:
        self.check()
        texts = self.prepare(pieces)
        self.alphabet_ = np.unique(texts.symbols)
        self.merges_, begins = learn_merges(
            self._tokens(texts.symbols), texts.opens, len(self.alphabet_), self.size, self.max_length
        )
        return tally_on_cores(Texts.words, replace(texts, opens=begins).batches())

    def tally(self, pieces: Any) -> Tally:
        return tally_on_cores(self._words, self.prepare(pieces).batches())

    def find(self, batch: Batch) -> Iterator[Found]:
        units, opens = self.units(batch)
        (found,) = self._words(Texts(*_columns(units, opens, batch)))
        first, of_units = found.words.first, units.places()
        places = {
            **{name: shared(of_units[name], first) for name in ("part", "staff")},
            **{name: of_units[name][first] for name in ("bar", "start")},
            "end": np.maximum.reduceat(of_units["end"], first),
        }
        yield found._replace(places=lambda: places)

    def _words(self, texts: Texts) -> list[Found]:
        begins = apply_merges(self._tokens(texts.symbols), texts.opens, len(self.alphabet_), self.merges_)
        return replace(texts, opens=begins).words()

    def _tokens(self, symbols: np.ndarray) -> np.ndarray:
        if not len(self.alphabet_):
            return np.full(len(symbols), UNKNOWN)
        at = np.minimum(np.searchsorted(self.alphabet_, symbols), len(self.alphabet_) - 1)
        return np.where(self.alphabet_[at] == symbols, at, UNKNOWN)


def _columns(units: Found, opens: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of `Texts`."""
    return units.words.symbols[units.words.first], opens, np.bincount(units.piece, minlength=len(batch))
