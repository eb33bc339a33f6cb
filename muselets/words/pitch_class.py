"""Pitch-class words (Wu & Fokoué, section 3.1): the set of pitch classes that sound in a bar."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from muselets.score.batch import Batch
from muselets.score.key import classes_sounding, estimate_keys, relative_majors, semitones
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import UNSPELLED
from muselets.score.spelling import FLATS, PLAIN, SHARPS, Pitch, fifths_of
from muselets.words.base import BarWords
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, chosen_notes

# A played note may cross a barline by this many quarter notes and not count on the far side.
_PLAYED_OVERHANG = 0.1
_BITS = 1 << np.arange(11, -1, -1)  # C first, as the paper prints them
_WINDOWS = np.array(sorted(range(FLATS, SHARPS + 1), key=lambda lowest: abs(lowest - PLAIN)))


class PitchClassWords(BarWords):
    """One word per bar: its set of pitch classes, notes held from earlier bars included.

    Parameters
    ----------
    transpose : bool, default=True
        Move each piece to C major or A minor by its estimated key, so that topics are not merely keys.
    empty_bars : bool, default=False
        Keep the silent bar as a word.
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

    Examples
    --------
    >>> import muselets
    >>> words = PitchClassWords()
    >>> counts = words.fit_transform(muselets.load_corpus().pieces[:20])
    >>> words.name(counts.sum(axis=0).argmax())
    'C D E F G A B'
    """

    description = "A word is the set of pitch classes that sound in one bar."

    def __init__(
        self,
        transpose: bool = True,
        empty_bars: bool = False,
        parts: Parts = "all",
        min_pieces: int = 1,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.transpose = transpose
        self.empty_bars = empty_bars
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    def find(self, batch: Batch) -> Iterator[Found]:
        notes = chosen_notes(batch, self.parts)
        pitch = semitones(notes.pitch)
        if self.transpose:
            pitch -= relative_majors(estimate_keys(batch.notes, len(batch)))[notes.piece]
        slack = np.minimum(np.where(notes.step == UNSPELLED, _PLAYED_OVERHANG, 1e-6), notes.duration / 2)
        first = batch.bar_at(notes.onset + slack, notes.piece)
        last = np.maximum(batch.bar_at(notes.onset + notes.duration - slack, notes.piece), first)
        present = classes_sounding(first, last + 1, pitch, len(batch.bars))
        yield self._one_per_bar(batch, notes, (present @ _BITS)[:, None])

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        return _chord(int(symbols[0]))

    def spell(self, view: int, symbols: np.ndarray) -> str:
        return " ".join(pitch.name for pitch in self.decode(view, symbols).events[0].pitches) or "rest"


@cache
def _chord(bits: int) -> Phrase:
    classes = np.flatnonzero(bits & _BITS)
    # Name the set as compactly as the line of fifths allows: F A♭ C, but E G♯ B.
    spreads = np.ptp(fifths_of(classes, _WINDOWS[:, None]), axis=1) if bits else np.zeros(1)
    lowest = int(_WINDOWS[spreads.argmin()])
    pitches = tuple(Pitch.spelled(60 + pitch_class, lowest) for pitch_class in classes.tolist())
    return Phrase((Event(pitches),), has_rhythm=False, is_set=True)
