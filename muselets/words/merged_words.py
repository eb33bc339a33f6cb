"""What muselets and REMI words share: a dictionary learned by byte-pair merging over small units.

One kernel both learns merges and replays them, in time linear in the text, so new pieces are cut exactly as
the training pieces were.
"""

import heapq
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.score import Piece
from muselets.score.batch import Batch, batches
from muselets.words.base import BatchTokeniser, require_pieces
from muselets.words.counting import tally_on_cores
from muselets.words.occurrences import Found, rows_of, shared
from muselets.words.parts import Parts, check_parts
from muselets.words.vocabulary import UNKNOWN, Tally

_BATCH_UNITS = 100_000
_MAX_SIZE = 1_000_000
_MAX_LENGTH = 1_000
_NONE = -1
_SHIFT = 32  # a pair is its left token above its right one


@dataclass(frozen=True, eq=False)
class Texts:
    """Piece after piece, the units' symbols, and which of them may not join the one before."""

    symbols: np.ndarray
    opens: np.ndarray
    sizes: np.ndarray  # of each piece

    @classmethod
    def of(cls, batch: Batch, units: Found, opens: np.ndarray) -> "Texts":
        return cls(units.words.symbols[units.words.first], opens, np.bincount(units.piece, None, len(batch)))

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
        texts = map_on_cores(lambda each: Texts.of(each, *self.units(each)), batches(require_pieces(pieces)))
        return Texts(*map(np.concatenate, zip(*(vars(each).values() for each in texts), strict=True)))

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
        (found,) = self._words(Texts.of(batch, units, opens))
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


def learn_merges(
    tokens: np.ndarray, opens: np.ndarray, alphabet: int, most: int, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the commonest pair of neighbours, `most` times or until no pair occurs twice.

    `tokens` are below `alphabet`, and merge i makes token `alphabet + i`. Nothing joins a token marked in
    `opens` to the one before, or makes a word of over `longest` tokens. Ties go to the lowest pair, so the
    order of the text does not matter. Returns the merges, n x 2, and the mask of tokens that begin a word.
    """
    merges = np.zeros((min(most, len(tokens)), 2), np.int32)
    made, begins = _merge(tokens.astype(np.int32), opens, alphabet, merges, longest, True)
    return merges[:made].copy(), begins


def apply_merges(tokens: np.ndarray, opens: np.ndarray, alphabet: int, merges: np.ndarray) -> np.ndarray:
    """The mask of tokens that begin a word. A negative token is unknown, and stays a word of its own."""
    return _merge(tokens.astype(np.int32), opens, alphabet, merges.astype(np.int32), len(tokens), False)[1]


@kernel()
def _merge(
    tokens: np.ndarray, opens: np.ndarray, alphabet: int, merges: np.ndarray, longest: int, learning: bool
) -> tuple[int, np.ndarray]:
    size = len(tokens)
    begins = np.ones(size, np.bool_)
    length = np.ones(alphabet + len(merges), np.int64)
    before = np.arange(-1, size - 1, dtype=np.int32)  # where the word before begins
    pair_at = np.full(size, _NONE, np.int32)  # the number of the pair whose left word begins here
    numbers = {np.int64(_NONE): 0}
    pairs, counts, heads = [np.int64(_NONE)], [0], [_NONE]
    # Each pair's places form a chain, last first. Each merged place adds at most two links.
    places, links, used = np.empty(3 * size, np.int32), np.empty(3 * size, np.int32), 0
    queue = [(0, np.int64(_NONE))]
    changed = np.arange(size, dtype=np.int32)  # the places whose pair is new, in order
    made = 0
    while True:
        known = len(pairs)
        for at in changed:
            if tokens[at] < 0 or not begins[at] or pair_at[at] != _NONE:
                continue
            after = at + length[tokens[at]]
            if after == size or opens[after] or tokens[after] < 0:
                continue
            if length[tokens[at]] + length[tokens[after]] > longest:
                continue
            pair = np.int64(tokens[at]) << _SHIFT | tokens[after]
            number = numbers.setdefault(pair, len(pairs))
            if number == len(pairs):
                pairs.append(pair)
                counts.append(0)
                heads.append(_NONE)
            pair_at[at] = number
            counts[number] += 1
            places[used], links[used], heads[number] = at, heads[number], used
            used += 1
        if made == len(merges):
            return made, begins
        if learning:
            for number in range(known, len(pairs)):
                if counts[number] > 1:
                    heapq.heappush(queue, (-counts[number], pairs[number]))
            pair = _commonest(queue, numbers, counts)
            if pair == _NONE:
                return made, begins
            merges[made, 0], merges[made, 1] = divmod(pair, 1 << _SHIFT)
        left, right = merges[made]
        length[alphabet + made] = length[left] + length[right]
        chosen = numbers.get(np.int64(left) << _SHIFT | right, 0)
        chain = _chain(heads[chosen], places, links)
        changed, touched = np.empty(2 * len(chain), np.int32), 0
        for at in chain:
            if pair_at[at] != chosen:
                continue
            second, after = at + length[left], at + length[alphabet + made]
            first = at if at == 0 or opens[at] else before[at]
            for lost in (np.int64(first), np.int64(at), second):
                if pair_at[lost] != _NONE:
                    counts[pair_at[lost]] -= 1
                    pair_at[lost] = _NONE
            tokens[at], begins[second] = alphabet + made, False
            if after < size:
                before[after] = at
            changed[touched], changed[touched + 1] = first, at
            touched += 2
        changed = changed[:touched]
        made += 1


@kernel()
def _commonest(queue: list, numbers: dict, counts: list) -> int:
    """Counts only fall once queued, so a stale entry is put back and the first true one is the largest."""
    while queue[0][1] != _NONE:
        queued, pair = heapq.heappop(queue)
        count = counts[numbers[pair]]
        if count == -queued:
            return pair
        if count > 1:
            heapq.heappush(queue, (-count, pair))
    return _NONE


@kernel()
def _chain(link: int, places: np.ndarray, links: np.ndarray) -> np.ndarray:
    """A pair's places from first to last, the order in which a run such as `a a a` merges."""
    found = []
    while link != _NONE:
        found.append(places[link])
        link = links[link]
    return np.array(found[::-1])
