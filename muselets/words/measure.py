"""Measure words (Wu & Fokoué, section 3.2): a bar as a row of slots, each a note name or a rest."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby

import numpy as np

from muselets.checks import check_choice, check_whole
from muselets.compiled import kernel
from muselets.score.batch import Batch, BatchNotes, in_order
from muselets.score.key import Key, estimate_keys, semitones
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import UNSPELLED
from muselets.score.spelling import FLATS, SHARPS, Pitch, fifths_of, note_fifths, signatures_of, step_of
from muselets.words.base import BarWords
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, chosen_notes

# A played note may come this many quarter notes late for its slot.
_PLAYED_DELAY = 0.04
_MAX_SLOTS = 192
# A symbol is 0 for a rest, else twice (place on the line of fifths + _FIFTHS_OFFSET), plus 1 for a note a
# quarter tone lower.
_FIFTHS_OFFSET = 128


class MeasureWords(BarWords):
    """One word per bar: the highest note sounding at each of some evenly spaced moments.

    A held note repeats, and a pickup is right-aligned.

    Parameters
    ----------
    slots : int, default=8
        The number of moments.
    spelling : {"written", "sharps", "flats"}, default="written"
        The last two give enharmonic notes one name.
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
    >>> words = MeasureWords(slots=4)
    >>> counts = words.fit_transform(muselets.load_corpus().pieces[:20])
    >>> words.name(counts.sum(axis=0).argmax())
    'A A A A'
    """

    description = "A word is a bar's top notes at evenly spaced moments, in any octave; O is a rest."

    def __init__(
        self,
        slots: int = 8,
        spelling: str = "written",
        transpose: bool = True,
        empty_bars: bool = False,
        parts: Parts = "all",
        min_pieces: int = 1,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.slots = slots
        self.spelling = spelling
        self.transpose = transpose
        self.empty_bars = empty_bars
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    def check(self) -> None:
        super().check()
        check_whole("words.slots", self.slots, 1, _MAX_SLOTS)
        check_choice("words.spelling", self.spelling, ("written", "sharps", "flats"))

    def find(self, batch: Batch) -> Iterator[Found]:
        notes, bars = chosen_notes(batch, self.parts), batch.bars
        downbeat, length = batch.frames()
        moments = downbeat[:, None] + length[:, None] * np.arange(self.slots) / self.slots + 1e-6
        inside = (moments > bars.onset[:, None]) & (moments < (bars.onset + bars.duration)[:, None])
        moments = in_order(moments[inside], batch.piece_of_bar.repeat(inside.sum(axis=1)))
        delay = np.where(notes.step == UNSPELLED, _PLAYED_DELAY, 0.0)
        symbols = np.zeros(inside.shape, np.int32)
        symbols[inside] = _paint_highest(
            np.argsort(-notes.pitch, kind="stable"),
            moments.searchsorted(in_order(notes.onset - delay, notes.piece)),
            moments.searchsorted(in_order(notes.onset + notes.duration - delay, notes.piece)),
            self._symbols(notes, estimate_keys(batch.notes, len(batch))),
            len(moments),
        )
        yield self._one_per_bar(batch, notes, symbols)

    def _symbols(self, notes: BatchNotes, keys: list[Key]) -> np.ndarray:
        fifths = note_fifths(notes, *keys)
        if self.transpose:
            fifths = fifths - signatures_of(fifths, notes.piece, keys)[notes.piece]
        if self.spelling != "written":
            fifths = fifths_of(7 * fifths, SHARPS if self.spelling == "sharps" else FLATS)
        lowered = semitones(notes.pitch) - notes.pitch > 0.25
        return 2 * (fifths + _FIFTHS_OFFSET) + lowered

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        """The slots as a bar of 4/4, each note in the octave nearest to the one before."""
        events, previous = [], 67.0
        for symbol, run in groupby(symbols.tolist()):
            pitches = (_pitch(symbol, previous),) if symbol else ()
            previous = min(max(pitches[0].midi, 64), 74) if pitches else previous
            events.append(Event(pitches, Fraction(4 * len(list(run)), len(symbols))))
        return Phrase(tuple(events))

    def spell(self, view: int, symbols: np.ndarray) -> str:
        return " ".join(_pitch(symbol, 67).name if symbol else "O" for symbol in symbols.tolist())


def _pitch(symbol: int, near: float) -> Pitch:
    fifths = symbol // 2 - _FIFTHS_OFFSET
    midi = near + (7 * fifths - symbol % 2 / 2 - near + 6) % 12 - 6
    return Pitch(midi, int(step_of(np.asarray(fifths))))


@kernel()
def _paint_highest(
    order: np.ndarray, first: np.ndarray, stop: np.ndarray, symbol: np.ndarray, size: int
) -> np.ndarray:
    """Let each note in `order` fill its free slots. Links skip filled ones, so long notes cost no more."""
    painted = np.zeros(size, np.int32)
    free = np.arange(size + 1)
    for note in order:
        slot = first[note]
        while slot < stop[note]:
            if free[slot] == slot:
                painted[slot] = symbol[note]
                free[slot] = slot + 1
            else:
                free[slot] = free[free[slot]]
            slot = free[slot]
    return painted
