"""REMI event tokens (Huang & Yang 2020) as MidiTok writes them, merged into words within each bar."""

from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from muselets.checks import check_choice
from muselets.score import Notes, Piece
from muselets.score.batch import Batch
from muselets.score.key import estimate_key, semitones
from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.merged_words import MergedWords
from muselets.words.occurrences import Occurrences
from muselets.words.parts import Parts, chosen_notes

# A symbol is the token's type times _VALUES, plus its value: a MIDI pitch, or a time in ticks.
_TYPES = ("Bar", "Position", "Pitch", "Duration")
_BAR, _POSITION, _PITCH, _DURATION = range(4)
_VALUES = 1024
_LEFT_OUT = -1
_TICKS = 8  # per quarter note, MidiTok's default grid
# MidiTok knows neither pickups nor most meters, so each bar of each staff gets a bar of this length.
_FRAME_QUARTERS = 16
_FRAME = _FRAME_QUARTERS * _TICKS
_LONGEST_NOTE = 12 * _TICKS  # MidiTok's last duration token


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

    def units(self, piece: Piece) -> tuple[Occurrences, np.ndarray]:
        notes = chosen_notes(Batch([piece]), self.parts)
        pitch = semitones(notes.pitch)
        if self.transpose and len(notes):
            pitch -= estimate_key(piece.notes).relative_major
            pitch -= 12 * ((pitch.sum() // len(pitch) - 58) // 12)
        pitch, time = np.clip(pitch, 0, 127), _framed_times(notes, piece)
        length = np.clip(np.rint(notes.duration * _TICKS), 1, _LONGEST_NOTE)
        order = np.lexsort((length, pitch, time))
        symbols = _encode(time[order], length[order], pitch[order])
        # Bar and position tokens belong to the note that they lead to.
        ends_note = symbols // _VALUES == _DURATION
        notes = notes[order[np.cumsum(ends_note) - ends_note]]
        units = Occurrences.of(
            symbols,
            np.arange(len(symbols)),
            1,
            part=notes.part,
            staff=notes.staff,
            bar=notes.bar,
            start=notes.onset,
            end=notes.onset + notes.duration,
        )
        return units, symbols // _VALUES == _BAR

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


def _framed_times(notes: Notes, piece: Piece) -> np.ndarray:
    """Ticks on a timeline that holds, staff after staff, one frame for each bar in which a note starts."""
    downbeat = piece.bars.frames()[0]
    bar = piece.bars.index_at(notes.onset + 0.499 / _TICKS)  # a note played early rounds into the next bar
    overflow, position = np.divmod(np.rint((notes.onset - downbeat[bar]) * _TICKS).astype(np.int64), _FRAME)
    staff = np.unique(notes.part.astype(np.int64) << 16 | notes.staff, return_inverse=True)[1]
    place = (staff * len(piece.bars) + bar) * (overflow.max(initial=0) + 1) + overflow
    return np.unique(place, return_inverse=True)[1] * _FRAME + position


def _encode(time: np.ndarray, length: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    if not len(time):
        return np.zeros(0, np.int32)
    import symusic

    score: Any = symusic.Score(_TICKS)  # its stubs omit the attributes
    track: Any = symusic.Track()
    track.notes = symusic.Note.from_numpy(
        time.astype(np.int32), length.astype(np.int32), pitch.astype(np.int8), np.full(len(time), 64, np.int8)
    )
    score.tracks.append(track)
    score.time_signatures.append(symusic.TimeSignature(0, _FRAME_QUARTERS, 4))
    tokenizer, symbol_of = _miditok()
    symbols = symbol_of[tokenizer.encode(score)[0].ids]
    return symbols[symbols != _LEFT_OUT]


@cache
def _miditok() -> tuple[Any, np.ndarray]:
    """The tokenizer, and the symbol for each of its ids, which unlike ids holds in any version."""
    import miditok

    tokenizer = miditok.REMI(
        miditok.TokenizerConfig(
            pitch_range=(0, 127),
            use_velocities=False,
            use_time_signatures=True,
            time_signature_range={4: [4, _FRAME_QUARTERS]},
            encode_ids_split="no",
        )
    )
    symbol_of = np.full(len(tokenizer), _LEFT_OUT, np.int32)
    for token, number in tokenizer.vocab.items():
        kind, _, text = token.partition("_")
        if kind == "Duration":
            beats, part, whole = map(int, text.split("."))
            symbol_of[number] = _DURATION * _VALUES + beats * _TICKS + part * _TICKS // whole
        elif kind in _TYPES:
            symbol_of[number] = _TYPES.index(kind) * _VALUES + (0 if kind == "Bar" else int(text))
    return tokenizer, symbol_of
