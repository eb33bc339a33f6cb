"""Melodic, rhythmic and combined n-grams (Wołkowicz & Kulka, section 3)."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from muselets.checks import check_choice, check_number, check_whole
from muselets.score.batch import Batch
from muselets.score.phrase import Phrase
from muselets.words.base import BatchTokeniser
from muselets.words.occurrences import MAX_VIEWS, Found
from muselets.words.parts import Parts, check_parts, chosen_lines
from muselets.words.unigrams import KINDS, ngrams, phrase_of, unigrams

_MAX_N = 1_000


class NgramWords(BatchTokeniser):
    """Overlapping runs of steps along each staff's top line.

    Parameters
    ----------
    n : int or sequence of int, default=3
        The number of steps, which span n + 1 notes.
    kind : str or sequence of str, default=("melodic", "rhythmic", "combined")
        Whether a step is an interval, a ratio of durations, or both. Each kind and n is a view.
    step : float, default=1.0
        The resolution of duration ratios, in octaves: 1 as the paper prints it, 0.2 to tell 3:2 from 2:1.
    parts : "all", "top" or sequence of int or str, default="all"
        Every part, the highest sounding line, or parts by number and name.
    min_pieces : int, default=2
    max_share : float, default=1.0
    max_words : int or None, default=None
        The limits of the vocabulary, as in `Tokeniser`.

    Attributes
    ----------
    vocabulary_ : Vocabulary
        The words, one for each column.

    Examples
    --------
    >>> import muselets
    >>> words = NgramWords(n=2, kind="melodic")
    >>> counts = words.fit_transform(muselets.load_corpus().pieces[:20])
    >>> words.name(counts.sum(axis=0).argmax())
    'G4 F4 E4'
    """

    relative = True
    description = "A word is a short run of intervals, rhythms or both in a staff's top line, in any key."

    def __init__(
        self,
        n: int | Sequence[int] = 3,
        kind: str | Sequence[str] = KINDS,
        step: float = 1.0,
        parts: Parts = "all",
        min_pieces: int = 2,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.n = n
        self.kind = kind
        self.step = step
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    def _families(self) -> list[tuple[str, int]]:
        kinds = self.kind if isinstance(self.kind, list | tuple) else [self.kind]
        sizes = self.n if isinstance(self.n, list | tuple) else [self.n]
        return list(product(kinds, sizes))

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(f"{kind} {n}-gram" for kind, n in self._families())

    def check(self) -> None:
        super().check()
        check_whole("The number of kinds times sizes of n-gram", len(self._families()), 1, MAX_VIEWS)
        for kind, n in self._families():
            check_choice("words.kind", kind, KINDS)
            check_whole("words.n", n, 1, _MAX_N)
        check_number("words.step", self.step, 0.01, 2)
        check_parts(self.parts)

    def find(self, batch: Batch) -> Iterator[Found]:
        lines = chosen_lines(batch, self.parts)
        for view, (kind, n) in enumerate(self._families()):
            yield ngrams(lines, unigrams(lines, kind, self.step), n).in_view(view)

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        return phrase_of(symbols, self._families()[view][0], self.step)
