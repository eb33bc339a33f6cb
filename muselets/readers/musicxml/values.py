"""The meaning of single MusicXML elements: numbers, written lengths, meters and transpositions."""

import math
from functools import lru_cache

from muselets.errors import ReadError
from muselets.readers.musicxml.document import Element

NO_METER = (0, 0)

_TYPES = (
    *("maxima", "long", "breve", "whole", "half", "quarter", "eighth"),
    *("16th", "32nd", "64th", "128th", "256th", "512th", "1024th"),
)
_TYPE_QUARTERS = {name: 32 / 2**index for index, name in enumerate(_TYPES)}
_LARGEST_METER = 10_000
# The usual interval of each size in semitones, in letters: 2 is a major second, 6 an augmented fourth.
_LETTERS_IN = (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6)


def number(text: str | None, name: str, lowest: float = 0, highest: float = 1e18) -> float:
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not lowest <= value <= highest:
        raise ReadError(f"<{name}> cannot be {(text or '').strip()[:20]!r}")
    return value


def written_length(note: Element) -> float | None:
    """Quarter notes by the note's type, dots and tuplet, or None if it has no type."""
    tuplet = note.find("time-modification")
    children = [*note, *(() if tuplet is None else tuplet)]
    texts = {child.tag: child.text for child in children}
    plain = _TYPE_QUARTERS.get((texts.get("type") or "").strip())
    actual, normal = _count(texts.get("actual-notes", "1")), _count(texts.get("normal-notes", "1"))
    if not (plain and actual and normal):
        return None
    return plain * (2 - 0.5 ** sum(child.tag == "dot" for child in children)) * normal / actual


def meter(time: Element) -> tuple[int, int]:
    return _meter(*[child.text for child in time if child.tag in ("beats", "beat-type")])


@lru_cache(maxsize=256)
def _meter(*texts: str | None) -> tuple[int, int]:
    """3+2 over 8 is 5/8, and 2/4 + 3/8 is 7/8. What is not a number, such as senza misura, is no meter."""
    numerator, denominator = 0, 1
    for beats, beat_type in zip(texts[::2], texts[1::2], strict=False):
        counts, unit = [_count(term) for term in (beats or "").split("+")], _count(beat_type)
        if not unit or not all(counts):
            return NO_METER
        common = math.lcm(denominator, unit)
        numerator, denominator = numerator * common // denominator + sum(counts) * common // unit, common
        if max(numerator, denominator) > _LARGEST_METER:
            return NO_METER
    return (numerator, denominator) if numerator else NO_METER


def transposition(transpose: Element) -> tuple[float, int]:
    """Semitones and letters from the written to the sounding pitch."""
    chromatic, diatonic, octaves = (
        number(transpose.findtext(name) or "0", name, -most, most)
        for name, most in (("chromatic", 60), ("diatonic", 35), ("octave-change", 5))
    )
    size = abs(round(chromatic))
    usual = int(math.copysign(_LETTERS_IN[size % 12] + 7 * (size // 12), chromatic))
    is_given = bool(transpose.findtext("diatonic")) and (round(diatonic) - usual + 1) % 7 <= 2
    return chromatic + 12 * octaves, round(diatonic) if is_given else usual


def _count(text: str | None) -> int:
    """A small positive integer, or 0."""
    text = (text or "").strip()
    return int(text) if text.isdecimal() and len(text) < 6 else 0
