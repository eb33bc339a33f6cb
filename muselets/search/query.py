"""Reading a phrase that a user typed, as note names or as ABC."""

import re
from fractions import Fraction

import numpy as np

from muselets.errors import MuseletsError, ReadError
from muselets.readers import parse
from muselets.score import Piece
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import STEP_PITCH_CLASSES
from muselets.score.spelling import LETTERS, Pitch

MAX_QUERY_NOTES = 64
_MAX_QUERY_CHARACTERS = 2_000
_ACCIDENTALS = {"#": 1, "♯": 1, "b": -1, "♭": -1, "-": -1, "♮": 0, "↑": 0.5, "↓": -0.5}
_NAME = re.compile(r"([A-Ga-g])([#♯b♭♮↑↓]{0,2}|-{1,2}(?=\d))(\d)?(?:\(([1-9]\d{0,2}(?:/[1-9]\d{0,2})?)\))?")
_FIELD = re.compile(r"^[A-Za-z]:.*$", re.MULTILINE)
_NOT_NOTES = re.compile(r'^[A-Za-z]:.*$|\[[A-Za-z]:[^\]]*\]|"[^"]*"|![^!]*!', re.MULTILINE)
_FORMS = 'Write note names such as "E4 F#4 G#4", or ABC such as "E2 ^F^G|"'


def read_query(text: str) -> Phrase:
    """Note names are separated by spaces, and have an octave on every note or on none; all else is ABC."""
    if len(text) > _MAX_QUERY_CHARACTERS:
        raise MuseletsError(f"The query is longer than {_MAX_QUERY_CHARACTERS:,} characters, the limit")
    phrase = _from_names(text) or _from_abc(text)
    if not 2 <= len(phrase.events) <= MAX_QUERY_NOTES:
        raise MuseletsError(
            f"A query has 2 to {MAX_QUERY_NOTES} notes, and this has {len(phrase.events)}. {_FORMS}"
        )
    return phrase


def _from_names(text: str) -> Phrase | None:
    tokens = re.sub(r"(?<=[\d)]),", " ", text).split()
    names = [name for token in tokens if (name := _NAME.fullmatch(token))]
    if not names or len(names) < len(tokens) or len({name[3] is None for name in names}) > 1:
        return None
    if any(name[1].islower() for name in names) and not re.search("[#♯♭(]", text):
        return None  # in ABC a small letter is an octave higher
    if len({name[4] is None for name in names}) > 1:
        raise MuseletsError("Give a note value such as E4(1/8) on every note of the query, or on none")
    events, previous = [], 66.0
    for letter, accidentals, octave, value in (name.groups() for name in names):
        step = LETTERS.index(letter.upper())
        midi = float(STEP_PITCH_CLASSES[step] + sum(map(_ACCIDENTALS.__getitem__, accidentals)))
        previous = midi + 12 * (int(octave) + 1) if octave else previous + (midi - previous + 6) % 12 - 6
        events.append(Event((Pitch(previous, step),), 4 * Fraction(value or "1/4")))
    return Phrase(tuple(events), has_rhythm=names[0][4] is not None)


def _from_abc(text: str) -> Phrase:
    text = text.replace("\\n", "\n").strip()
    if stray := re.search(r"[#♯♭I-SUWYh-tw]", _NOT_NOTES.sub("", text)):
        raise MuseletsError(f"The query cannot be read at '{stray[0]}'. {_FORMS}")
    header = "" if text.startswith("X:") else "X:1\nL:1/8\n" + "K:C\n" * (not _FIELD.search(text))
    try:
        [piece, *_] = parse(f"{header}{text}\n".encode(), ".abc")
    except ReadError as error:
        piece = error
    if isinstance(piece, ReadError) or piece.warnings:
        cause = piece.reason if isinstance(piece, ReadError) else piece.warnings[0]
        raise MuseletsError(f"The query cannot be read ({cause.rpartition(': ')[2]}). {_FORMS}")
    return _top_notes(piece)


def _top_notes(piece: Piece) -> Phrase:
    notes = piece.notes.pitched()
    notes = notes[np.lexsort((notes.pitch, notes.onset))]
    notes = notes[np.diff(notes.onset, append=np.inf) > 0]
    lengths = np.append(np.diff(notes.onset), notes.duration[-1:])
    columns = zip(notes.pitch.tolist(), notes.step.tolist(), lengths.tolist(), strict=True)
    return Phrase(
        tuple(
            Event((Pitch(midi, step),), Fraction(length).limit_denominator(384))
            for midi, step, length in columns
        )
    )
