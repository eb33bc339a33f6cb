"""REMI event tokens (Huang & Yang 2020) as MidiTok writes them, merged into words within each bar.

MidiTok makes an object of each token, which is slow, so they are made here and tested against it.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from muselets.checks import check_choice
from muselets.score.batch import Batch, BatchNotes, begins, ranks, spans, stable_order
from muselets.score.key import estimate_keys, relative_majors, semitones
from muselets.score.lines import staff_keys
from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.merged_words import MergedWords
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, chosen_notes

# A symbol is the token's type times _VALUES, plus its value: a MIDI pitch, or a time in ticks.
_TYPES = ("Bar", "Position", "Pitch", "Duration")
_BAR, _POSITION, _PITCH, _DURATION = range(4)
_VALUES = 1024
_TICKS = 8  # per quarter note, MidiTok's default grid
_FRAME = 16 * _TICKS  # a longer bar is cut into bars of this length
# MidiTok's durations: every tick up to a whole note, then every second one up to three whole notes.
_FINE_LENGTH, _LONGEST_NOTE = 4 * _TICKS, 12 * _TICKS


class RemiWords(MergedWords):
    """Bar, position, pitch and duration tokens of all the notes of each staff, byte-pair merged.

    Parameters
    ----------
    size : int, default=2000
        The most words to learn. Every single token is a word as well, so 0 gives MidiTok's plain tokens.
    max_length : int, default=48
        The most tokens in a word.
    transpose : bool, default=True
        REMI's pitches are absolute, so first move each piece to C major or A minor, in the octave around E4.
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
    >>> words = RemiWords(size=0)
    >>> counts = words.fit_transform(muselets.load_corpus().pieces[:20])
    >>> words.name(counts.sum(axis=0).argmax())
    '(1/4)'
    """

    description = "A word is a run of REMI tokens within a bar, and may begin or end inside a note."

    def __init__(
        self,
        size: int = 2000,
        max_length: int = 48,
        transpose: bool = True,
        parts: Parts = "all",
        min_pieces: int = 1,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.size = size
        self.max_length = max_length
        self.transpose = transpose
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    def check(self) -> None:
        super().check()
        check_choice("words.transpose", self.transpose, (True, False))

    def units(self, batch: Batch) -> tuple[Found, np.ndarray]:
        notes = chosen_notes(batch, self.parts)
        pitch = semitones(notes.pitch)
        if self.transpose:
            pitch -= relative_majors(estimate_keys(batch.notes, len(batch)))[notes.piece]
            first, size = spans(notes.piece)
            pitch -= np.repeat(12 * ((np.add.reduceat(pitch, first) // size - 58) // 12), size)
        pitch, time = np.clip(pitch, 0, 127), _framed_times(notes, batch)
        length = np.clip(np.rint(notes.duration * _TICKS), 1, _LONGEST_NOTE).astype(np.int64)
        order = stable_order((time * 128 + pitch) * 128 + length)
        symbols, note = _encode(time[order], length[order], pitch[order])
        rows = order[note]

        def places() -> dict[str, Any]:
            own = notes[rows]
            where = {"part": own.part, "staff": own.staff, "bar": own.bar}
            return {**where, "start": own.onset, "end": own.onset + own.duration}

        return Found.in_columns([symbols], notes.piece[rows], places), symbols == _BAR * _VALUES

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        """A word may begin or end inside a note. What it does not say of a length is shown as a quarter."""
        groups: list[tuple[list[int], ...]] = []  # per position, the values of each type of token
        for kind, value in _tokens(symbols):
            if not groups or kind == _POSITION:
                groups.append(([], [], [], []))
            groups[-1][kind].append(value)
        has_pitch = any(group[_PITCH] for group in groups)
        events, has_rhythm = [], False
        for group, following in zip(groups, [*groups[1:], None], strict=True):
            gaps = [following[_POSITION][0] - at for at in group[_POSITION]] if following else []
            lengths = gaps or group[_DURATION]
            if group[_PITCH] or (lengths and not has_pitch):
                pitches = tuple(map(Pitch.spelled, group[_PITCH] or [72]))
                events.append(Event(pitches, Fraction(max(lengths, default=_TICKS), _TICKS)))
                has_rhythm |= bool(lengths)
        if not events:  # the word says only where in its bar a note starts
            wait = [Event((), Fraction(at, _TICKS)) for at in groups[-1][_POSITION] if at]
            return Phrase((*wait, Event((Pitch.spelled(72),))), has_pitch=False)
        return Phrase(tuple(events), has_pitch, has_rhythm)

    def spell(self, view: int, symbols: np.ndarray) -> str:
        """Such as `| beat 1: C4(1/8) beat 1.5: D4`, with beats in quarter notes."""
        text = "".join(_spell_token(kind, value) for kind, value in _tokens(symbols))
        return text.strip().removesuffix(":")


def _tokens(symbols: np.ndarray) -> list[tuple[int, int]]:
    return [divmod(symbol, _VALUES) for symbol in symbols.tolist()]


def _spell_token(kind: int, value: int) -> str:
    if kind == _BAR:
        return "|"
    if kind == _POSITION:
        return f" beat {1 + value / _TICKS:g}:"
    return f" {Pitch.spelled(value)}" if kind == _PITCH else f"({Fraction(value, 4 * _TICKS)})"


def _framed_times(notes: BatchNotes, batch: Batch) -> np.ndarray:
    """Ticks on a timeline that holds, staff after staff, one frame for each bar in which a note starts."""
    downbeat = batch.frames()[0]
    bar = batch.bar_at(notes.onset + 0.499 / _TICKS, notes.piece)  # a note played early rounds into the next
    overflow, position = np.divmod(np.rint((notes.onset - downbeat[bar]) * _TICKS).astype(np.int64), _FRAME)
    place = (ranks(staff_keys(notes)) * len(downbeat) + bar) * (overflow.max(initial=0) + 1) + overflow
    return ranks(place) * _FRAME + position


def _encode(time: np.ndarray, length: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of notes in order of time, and each one's note. A bar or position has the next one."""
    length = np.where(length > _FINE_LENGTH, length + length % 2, length)
    values = np.column_stack([np.zeros_like(time), time % _FRAME, pitch, length])
    is_written = np.ones(values.shape, bool)
    is_written[:, _BAR], is_written[:, _POSITION] = begins(time // _FRAME), begins(time)
    note, kind = np.divmod(np.flatnonzero(is_written), len(_TYPES))
    return kind * _VALUES + values[is_written], note
