"""A word where it occurs: the notes that it is made of, and its name in those very notes.

A word of the vocabulary is named by one example, such as "chord D F A". Above a passage in F sharp minor
that name would look like a misreading, so there the passage's own notes take the example's place.
"""

import re
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from muselets.score import Piece
from muselets.score.batch import Batch
from muselets.score.key import Key, estimate_key
from muselets.score.phrase import Event, Phrase, phrase_in
from muselets.score.spelling import Pitch, pitches_of
from muselets.words.base import Tokeniser
from muselets.words.occurrences import ALL_PARTS, Occurrences
from muselets.words.performance import PerformanceWords
from muselets.words.style import StyleWords
from muselets.words.style.material import Material
from muselets.words.style.reading import interval_name, notes_name
from muselets.words.style.views import VIEWS, View

NOTE_NAME = re.compile(r"(?<!\w)[A-G][♯♭]*[↑↓]?(?:-?\d)?(?!\w)")
_STAFF_PREFIX = re.compile(r"^staff \d+( or lower)?: ")
_STYLE_VIEWS = {view.name: view for view in VIEWS}
# For the style views whose names hold an example: what the word is about.
# `gaps` are its symbols after the first, as intervals, and `size` is its last, as a number of notes.
_SUBJECTS = {
    "intervals": "the intervals of",
    "step": "the interval",
    "scale": "the kind of scale in",
    "fifths": "the kind of scale in",
    "pitches": "these very pitches:",
    "pitch_pairs": "the first and last pitch of",
    "spacing": "{gaps} between neighbouring notes of the chord",
    "struck_spacing": "{gaps} between neighbouring notes of the chord",
    "voicing": "the voicing of",
    "chord": "this kind of chord, with this note on top:",
    "doubling": "this kind of chord, in {size}:",
    "layout": "this kind of chord and top note, in {size}:",
    "struck_chord": "this kind of chord:",
    "succession": "these kinds of chord in turn:",
    "role": "the place of a staff's top note in the chord",
    "cell": "top line: the pitch set of",
    "long_cell": "top line: the pitch set of",
    "harmony": "the harmony of",
    "implied_chord": "the harmony of six notes in",
    "figuration": "{gaps}, among",
    "register": "the register of",
    "degree": "a degree of the piece's scale, in",
    "proportions": "the rhythm of",
}


def covered_notes(piece: Piece, found: Occurrences) -> np.ndarray:
    """A mask of the pitched notes that sound within these occurrences."""
    notes = piece.notes
    covered, overhang = np.zeros(len(notes), bool), notes.overhang
    for part, staff, start, end in zip(found.part, found.staff, found.start, found.end, strict=True):
        ends_later = (notes.onset + notes.duration > start + overhang) | (notes.onset >= start)
        in_part = (part == ALL_PARTS) | (notes.part == part)
        in_staff = (staff == ALL_PARTS) | (notes.staff == staff)
        covered |= (notes.onset < end - 1e-6) & ends_later & in_part & in_staff
    return covered & ~notes.grace & ~notes.unpitched


class WordsInPlace:
    """The words of one piece. Each method takes `Occurrences` of length one."""

    def __init__(self, words: Tokeniser, piece: Piece) -> None:
        self.words, self.piece = words, piece

    def rows(self, word: Occurrences) -> np.ndarray:
        """Those of `piece.notes` that make the word."""
        notes, view = self.piece.notes, self._style_view(word)
        rows = np.flatnonzero(covered_notes(self.piece, word))
        if view is None or view.material in ("chords", "voices") or view.name == "role":
            return rows
        struck = rows[notes.onset[rows] >= word.start[0] - 1e-6]
        if view.material == "attacks":
            return struck if len(struck) else rows
        line = getattr(self._material, view.material)
        if view.material == "melodies":
            own = line.notes[(line.notes.part == word.part[0]) & (line.notes.staff == word.staff[0])]
            is_own = np.isin((notes.onset + 1j * notes.pitch)[struck], own.onset + 1j * own.pitch)  # as pairs
        else:
            pitch_of_attack = np.full(len(line.attacks), -1)
            pitch_of_attack[line.attack] = line.pitch
            attack = line.attacks.onset.searchsorted(notes.onset[struck], "right") - 1
            is_own = np.abs(pitch_of_attack[attack] - notes.pitch[struck]) <= 0.5
        return struck[is_own] if is_own.any() else rows

    def name(self, word: Occurrences, rows: np.ndarray) -> str:
        """A name that holds no pitch but those of `rows`."""
        words, number, symbols = self.words, int(word.view[0]), word.word(0)
        if (view := self._style_view(word)) and view.name not in _SUBJECTS:
            name = words.spell(number, symbols)
            # The coloured notes show the staff, and a piano's first staff is not the score's.
            return _STAFF_PREFIX.sub("", name) if view.material == "melodies" else name
        chords = self._chords(rows, word.start[0])
        own = Phrase(tuple(map(Event, chords)), has_rhythm=False)
        if view:
            gaps = " under ".join(interval_name(abs(each)) for each in symbols[1:].tolist())
            return f"{_SUBJECTS[view.name].format(gaps=gaps, size=notes_name(symbols[-1]))} {own}"
        name = words.spell(number, symbols)
        example, named = words.decode(number, symbols), set(NOTE_NAME.findall(name))
        if words.relative and name == str(example):
            written = phrase_in(self.piece, rows, self.key)
            return str(replace(written, has_pitch=example.has_pitch, has_rhythm=example.has_rhythm))
        pitches = sorted({pitch for chord in chords for pitch in chord}, key=lambda pitch: pitch.midi % 12)
        is_true = named <= {*map(str, pitches), *(pitch.name for pitch in pitches)}
        if not named or (is_true and not getattr(words, "transpose", False)):
            return name
        return " ".join(dict.fromkeys(pitch.name for pitch in pitches)) if example.is_set else str(own)

    def _style_view(self, word: Occurrences) -> View | None:
        if not isinstance(self.words, StyleWords | PerformanceWords):
            return None
        return _STYLE_VIEWS.get(self.words.views[word.view[0]])

    def _chords(self, rows: np.ndarray, start: float) -> list[tuple[Pitch, ...]]:
        """Notes that are held over from before `start` join the first chord."""
        notes = self.piece.notes[rows]
        onsets = np.maximum(notes.onset, start)
        chord = np.cumsum(np.diff(onsets, prepend=onsets[:1]) > notes.overhang + 1e-6)
        together = groupby(zip(chord, pitches_of(notes, self.key), strict=True), lambda each: each[0])
        return [tuple(sorted({pitch for _, pitch in members})) for _, members in together]

    @cached_property
    def key(self) -> Key:
        return estimate_key(self.piece.notes)

    @cached_property
    def _material(self) -> Material:
        return Material(Batch([self.piece]), getattr(self.words, "parts", "all"))
