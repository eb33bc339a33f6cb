"""Muselets: the words of varying length that Wu & Fokoué hoped for, here learned by byte-pair merging."""

import numpy as np

from muselets.checks import check_choice, check_number
from muselets.score.batch import Batch, begins
from muselets.score.phrase import Phrase
from muselets.words.merged_words import MergedWords
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, chosen_lines
from muselets.words.unigrams import KINDS, ngrams, phrase_of, unigrams


class MuseletWords(MergedWords):
    """Cuts each staff's top line into the figures that the training pieces repeat most.

    Neighbouring words share one note.

    Parameters
    ----------
    size : int, default=2000
        The most figures to learn. Every single step is a word as well.
    max_length : int, default=16
        The most steps in a figure.
    kind : {"melodic", "rhythmic", "combined"}, default="combined"
        Whether a step is an interval, a ratio of durations, or both.
    step : float, default=1.0
        The resolution of duration ratios, in octaves: 1 as the paper prints it, 0.2 to tell 3:2 from 2:1.
    parts : "all", "top" or sequence of int or str, default="all"
        Every part, the highest sounding line, or parts by number and name.
    min_pieces : int, default=1
    max_share : float, default=1.0
    max_words : int or None, default=None
        The limits of the vocabulary, as in `Tokeniser`.

    Attributes
    ----------
    vocabulary_ : Vocabulary
        The words, one for each column.
    alphabet_ : ndarray of shape (n_units,)
    merges_ : ndarray of shape (n_merges, 2)
        The units seen in training, and the pairs that were joined, in order.

    Examples
    --------
    >>> import muselets
    >>> words = MuseletWords(size=50, kind="melodic")
    >>> counts = words.fit_transform(muselets.load_corpus().pieces[:20])
    >>> words.name(counts.sum(axis=0).argmax())
    'C5 F5'
    """

    relative = True
    description = "A word is a figure that the pieces often repeat in a staff's top line, in any key."

    def __init__(
        self,
        size: int = 2000,
        max_length: int = 16,
        kind: str = "combined",
        step: float = 1.0,
        parts: Parts = "all",
        min_pieces: int = 1,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.size = size
        self.max_length = max_length
        self.kind = kind
        self.step = step
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    def check(self) -> None:
        super().check()
        check_choice("words.kind", self.kind, KINDS)
        check_number("words.step", self.step, 0.01, 2)

    def units(self, batch: Batch) -> tuple[Found, np.ndarray]:
        lines = chosen_lines(batch, self.parts)
        steps = ngrams(lines, unigrams(lines, self.kind, self.step), 1)
        return steps, begins(lines.line[steps.words.first])

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        return phrase_of(symbols, self.kind, self.step)
