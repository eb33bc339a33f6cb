"""A sheet as MEI. Only numbers and fixed words go in: verovio can abort the process on what it dislikes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, pairwise

from muselets.report.notation.rhythm import (
    QUARTER,
    SHORTEST,
    VALUES,
    Cell,
    Meter,
    longest_values,
    metrical_values,
)
from muselets.report.notation.sheet import Bar, Chord, Sheet, Staff, Voice
from muselets.score.spelling import Pitch

_CLEFS = {
    "treble": 'lines="5" clef.shape="G" clef.line="2"',
    "tenor": 'lines="5" clef.shape="G" clef.line="2" clef.dis="8" clef.dis.place="below"',
    "alto": 'lines="5" clef.shape="C" clef.line="3"',
    "bass": 'lines="5" clef.shape="F" clef.line="4"',
    "rhythm": 'lines="1" clef.shape="perc"',
}
# By quarter tones from the natural letter.
_ACCIDENTALS = dict(enumerate(["ff", "3qf", "f", "1qf", "n", "1qs", "s", "3qs", "x"], start=-4))
_ORDER_OF_SHARPS = (3, 0, 4, 1, 5, 2, 6)
_MAX_METER = 256


@dataclass
class _Symbol:
    """One written note, chord or rest."""

    start: int
    value: int  # as written, whatever the tuplet
    chord: Chord | None
    tuplet: Cell | None
    tied_back: bool = False
    tied_on: bool = False
    accidentals: dict[tuple[bool, Pitch], str] = field(default_factory=dict)  # by (is a grace note, pitch)


def to_mei(sheet: Sheet) -> str:
    signature = f"{abs(sheet.signature)}{'s' if sheet.signature > 0 else 'f'}" if sheet.signature else "0"
    staves = "".join(
        f'<staffDef n="{n}" {_CLEFS[staff.clef]}/>' for n, staff in enumerate(sheet.staves, start=1)
    )
    group = ' symbol="bracket" bar.thru="true"' if len(sheet.staves) > 1 else ""
    body, meter = [], sheet.bars[0].meter
    for bar in sheet.bars:
        if bar.meter != meter and _meter(bar.meter):
            body.append(f"<scoreDef{_meter(bar.meter)}/>")
        meter = bar.meter
        content = "".join(
            f'<staff n="{n}">{_layers(sheet, staff, bar)}</staff>' for n, staff in enumerate(sheet.staves, 1)
        )
        body.append(f'<measure right="{"single" if sheet.barlines else "invis"}">{content}</measure>')
    return (
        '<mei xmlns="http://www.music-encoding.org/ns/mei" meiversion="5.0">'
        "<meiHead><fileDesc><titleStmt><title/></titleStmt><pubStmt/></fileDesc></meiHead>"
        f'<music><body><mdiv><score><scoreDef keysig="{signature}"{_meter(sheet.bars[0].meter)}>'
        f"<staffGrp{group}>{staves}</staffGrp></scoreDef>"
        f"<section>{''.join(body)}</section></score></mdiv></body></music></mei>"
    )


def _meter(meter: Meter) -> str:
    printable = 0 < meter.numerator <= _MAX_METER and 0 < meter.denominator <= _MAX_METER
    return f' meter.count="{meter.numerator}" meter.unit="{meter.denominator}"' if printable else ""


def _layers(sheet: Sheet, staff: Staff, bar: Bar) -> str:
    voices = [
        voice for voice in staff.voices if any(c.start < bar.end and c.end > bar.start for c in voice.chords)
    ]
    if not voices and sheet.rests and bar.start == bar.downbeat:
        return '<layer n="1"><mRest/></layer>'
    layers = [list(_symbols(voice, bar, sheet.barlines)) for voice in voices or [Voice([], [])]]
    if staff.clef != "rhythm":
        _add_accidentals([symbol for layer in layers for symbol in layer], sheet.signature)

    def layer_text(number: int, symbols: list[_Symbol]) -> str:
        beams = _beams(symbols, bar, sheet.barlines)
        text = []
        for tuplet, within in groupby(symbols, lambda symbol: symbol.tuplet):
            inner = ""
            for beam, run in groupby(within, lambda symbol: beams.get(symbol.start)):
                elements = [
                    _element(symbol, sheet, staff, rests=sheet.rests and number == 1) for symbol in run
                ]
                beamed = beam is not None and len(elements) > 1
                inner += f"<beam>{''.join(elements)}</beam>" if beamed else "".join(elements)
            ratio = tuplet and f'num="{tuplet.parts}" numbase="{tuplet.in_time_of}"'
            text.append(f'<tuplet {ratio} num.format="count">{inner}</tuplet>' if tuplet else inner)
        return f'<layer n="{number}">{"".join(text)}</layer>'

    return "".join(layer_text(number, symbols) for number, symbols in enumerate(layers, start=1))


def _symbols(voice: Voice, bar: Bar, metrical: bool) -> Iterator[_Symbol]:
    """Fill the bar, cutting chords and rests at its ends and at the edges of tuplets."""
    tuplets = [cell for cell in voice.cells if cell.parts > 1 and bar.start <= cell.start < bar.end]
    spans: list[Chord | Cell] = [*voice.chords, *tuplets]
    edges = {time for span in spans for time in (span.start, span.end)}
    for start, end in pairwise(sorted({bar.start, bar.end, *(t for t in edges if bar.start < t < bar.end)})):
        chord = next((each for each in voice.chords if each.start <= start < each.end), None)
        tuplet = next((cell for cell in tuplets if cell.start <= start < cell.end), None)
        parts, in_time_of = (tuplet.parts, tuplet.in_time_of) if tuplet else (1, 1)
        # A bar of a faulty file can end off every grid.
        length = _on_finest_grid((end - start) * parts / in_time_of)
        if tuplet or not metrical:
            values = list(longest_values(length))
        else:
            values = list(
                metrical_values(_on_finest_grid(start - bar.downbeat), length, bar.meter, not chord)
            )
        for at, value in enumerate(values):
            symbol = _Symbol(start, value, chord, tuplet)
            if chord:
                symbol.tied_back = start > chord.start
                symbol.tied_on = at + 1 < len(values) or end < chord.end
            yield symbol
            start += value * in_time_of // parts


def _on_finest_grid(ticks: float) -> int:
    return round(ticks / SHORTEST) * SHORTEST


def _beams(symbols: list[_Symbol], bar: Bar, metrical: bool) -> dict[int, int]:
    """For each short note's start, its beam: one to a beat, or to four plain eighths in common time.

    A word has no beats, so all its neighbouring short notes are joined.
    """
    beams = {}
    common = bar.meter in ((4, 4), (2, 2), (0, 0))
    for half, group in groupby(symbols, lambda symbol: (symbol.start - bar.downbeat) // (2 * QUARTER)):
        run = list(group)
        eighths = common and len(run) == 4 and all(each.chord and each.value * 2 == QUARTER for each in run)
        for symbol in run:
            if symbol.chord and symbol.value < QUARTER:
                beat = (symbol.start - bar.downbeat) // bar.meter.beat
                beams[symbol.start] = (2 * half if eighths else beat) if metrical else 0
    return beams


def _add_accidentals(symbols: list[_Symbol], signature: int) -> None:
    """An accidental holds for its line or space, in all voices, until the barline."""
    altered = _ORDER_OF_SHARPS[:signature] if signature >= 0 else _ORDER_OF_SHARPS[signature:]
    in_force: dict[tuple[int, int], int] = {}
    for symbol in sorted(symbols, key=lambda symbol: symbol.start):
        if symbol.chord is None or symbol.tied_back:
            continue
        notes = [(True, pitch) for pitch in symbol.chord.graces] + [(False, p) for p in symbol.chord.pitches]
        for is_grace, pitch in notes:
            step, octave, quarter_tones = _written(pitch)
            usual = (2 if signature > 0 else -2) * (step in altered)
            if in_force.get((step, octave), usual) != quarter_tones:
                symbol.accidentals[is_grace, pitch] = _ACCIDENTALS[quarter_tones]
                in_force[step, octave] = quarter_tones


@lru_cache(maxsize=1024)
def _written(pitch: Pitch) -> tuple[int, int, int]:
    """The letter, the octave, and the alteration in quarter tones."""
    if abs(pitch.alter) > 2:
        pitch = Pitch.spelled(pitch.midi)
    return pitch.step, min(max(pitch.octave, 0), 9), round(2 * pitch.alter)


def _element(symbol: _Symbol, sheet: Sheet, staff: Staff, rests: bool) -> str:
    value = VALUES[symbol.value]
    if (chord := symbol.chord) is None:
        return f"<rest {value}/>" if rests or symbol.tuplet else f"<space {value}/>"
    if not sheet.stems:
        value += ' stem.visible="false"'
    if staff.clef == "rhythm":
        value += ' stem.dir="up"'

    def note(pitch: Pitch, attributes: str, is_grace: bool = False) -> str:
        step, octave, _ = _written(pitch)
        place = 'loc="0"' if staff.clef == "rhythm" else f'pname="{"cdefgab"[step]}" oct="{octave}"'
        if accidental := symbol.accidentals.get((is_grace, pitch)):
            place += f' accid="{accidental}"'
        if not is_grace and (tie := ("", "i", "t", "m")[symbol.tied_on + 2 * symbol.tied_back]):
            place += f' tie="{tie}"'
        if not is_grace and pitch in chord.telling:
            place += ' type="telling"'
        return f"<note {place} {attributes}/>"

    leading = () if symbol.tied_back else chord.graces
    graces = "".join(note(each, 'dur="8" grace="unacc"', True) for each in leading)
    if len(chord.pitches) == 1 or staff.clef == "rhythm":
        return graces + note(chord.pitches[0], value)
    return f"{graces}<chord {value}>{''.join(note(pitch, '') for pitch in chord.pitches)}</chord>"
