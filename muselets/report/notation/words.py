"""A word's phrase as a sheet of one staff, without meter."""

from fractions import Fraction
from itertools import accumulate
from statistics import mean

from muselets.report.notation.rhythm import SHORTEST, WRITTEN, Meter, fit_grid
from muselets.report.notation.sheet import Bar, Chord, Sheet, Staff, Voice
from muselets.report.notation.voices import snap
from muselets.score.phrase import Event, Phrase

MAX_EVENTS = 32
_LONGEST = Fraction(16)


def is_set(phrase: Phrase) -> bool:
    """Whether the word is pitch classes in no order, which a tokeniser gives as a chord above middle C."""
    if len(phrase.events) != 1 or phrase.has_rhythm:
        return False
    return {pitch.midi // 12 for pitch in phrase.events[0].pitches} == {5}


def word_sheet(phrase: Phrase) -> Sheet:
    """Notes have no stems where the word has no rhythm, and a set of pitches is spread out like a scale."""
    events = phrase.events[:MAX_EVENTS] or (Event(()),)
    if is_set(phrase):
        events = tuple(Event((pitch,)) for pitch in events[0].pitches)
    lengths = (min(max(each.duration, SHORTEST), _LONGEST) if phrase.has_rhythm else 1 for each in events)
    times = [float(time) for time in accumulate(lengths, initial=Fraction(0))]
    bar = Bar(Fraction(0), round(times[-1] / SHORTEST) * SHORTEST, Fraction(0), Meter())
    cells = fit_grid(*bar, times, WRITTEN)
    edges = [snap(cells, time) for time in times]
    chords = [
        Chord(start, end, event.pitches)
        for start, end, event in zip(edges, edges[1:], events, strict=False)
        if event.pitches and end > start
    ]
    low = chords and mean(pitch.midi for chord in chords for pitch in chord.pitches) < 57
    clef = "rhythm" if not phrase.has_pitch else "bass" if low else "treble"
    return Sheet([bar], [Staff(clef, [Voice(chords, cells)])], stems=phrase.has_rhythm, barlines=False)
