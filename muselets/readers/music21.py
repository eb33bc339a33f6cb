"""music21 Streams, and through them Capella, NoteWorthy and MuseData files."""

import contextlib
import io
import re
import warnings
import zlib
from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np
from music21 import chord, harmony, meter, note, spanner, stream
from music21.capella.fromCapellaXML import CapellaImporter
from music21.exceptions21 import Music21Exception
from music21.musedata import MuseDataDirectory, MuseDataWork
from music21.musedata.translate import museDataWorkToStreamScore
from music21.noteworthy.binaryTranslate import NWCConverter
from music21.noteworthy.translate import NoteworthyTranslator

from muselets.errors import ReadError
from muselets.readers.archive import open_zip, unpack
from muselets.readers.text import lines_of
from muselets.score import Bars, Notes, Piece
from muselets.score.assemble import assemble, consecutive_bars, one_line
from muselets.score.limits import MAX_BARS, MAX_MUSIC21_BYTES, MAX_PARTS, MAX_QUARTERS, check_limit
from muselets.score.piece import UNSPELLED, snapped

_PACKED_NOTEWORTHY, _BINARY_NOTEWORTHY = b"[NWZ]\0", b"[NoteWorthy ArtWare]"
_COLUMNS = ("onset", "duration", "pitch", "step", "grace", "unpitched", "hidden", "tied")

# What music21's importers pass over in silence. These would cost many notes, or shift all that follow.
_MISREAD = {
    "capella": {
        "staves with several voices": r"</voice>\s*<voice\b",
        "grace notes": r'noDuration="true"',
        "rests of whole bars": r'<duration [^<>]{0,200}base="\d+"',
        "transposing instruments": r'<sound [^<>]{0,200}transpose="-?[1-9]',
        "percussion staves": r'<clefSign clef="[pP]',
    },
    "noteworthy": {
        "chords with two stems": r"^\|Chord\|.*\|Pos2:",
        "chords with a rest in them": r"^\|RestChord\|",
        "rests of several bars": r"^\|RestMultiBar\|",
        "changes of transposition": r"^\|Instrument\|.*Trans:-?[1-9]",
    },
}
# These cost single notes.
_FLAWED = {
    "noteworthy": {
        "ties on only some notes of a chord": r"^\|Chord\|.*Pos:(?=[^|]*\^)[^|]*[\dxXz](,|\||$)",
        "accidentals that are tied over a bar line": r"Pos:[^|]{0,200}[#bnxv]-?\d+\w?\^.*\n\|Bar",
    },
    "musedata": {"double sharps and flats": r"^ ?[A-G](##|ff)\d"},
}
_LONGEST_LINE = 1000


def parse(data: bytes, music21_format: str) -> list[Piece]:
    # music21 reports on these formats to the terminal.
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            texts = _texts(data, music21_format)
            flaws = _check_texts(texts, music21_format)
            score = _IMPORTERS[music21_format](texts)
            pieces = from_stream(score)
            flaws += _drift(score)
        except ReadError:
            raise
        except Exception as error:  # music21 raises anything on a damaged file
            cause = one_line(str(error))[:100] or type(error).__name__
            raise ReadError(f"music21 cannot read it as {music21_format}: {cause}") from None
    if not any(len(piece.notes) for piece in pieces):
        raise ReadError(f"music21 finds no notes in it as {music21_format}")
    return [replace(piece, warnings=(*piece.warnings, *flaws)) for piece in pieces]


def _texts(data: bytes, music21_format: str) -> list[str]:
    """The file as text, or the files in it. music21 would unpack them without a limit."""
    if data.startswith(_PACKED_NOTEWORTHY):
        data = zlib.decompressobj().decompress(data[len(_PACKED_NOTEWORTHY) :], MAX_MUSIC21_BYTES + 1)
    check_limit(len(data), MAX_MUSIC21_BYTES, "bytes")
    if data.startswith(_BINARY_NOTEWORTHY):
        binary = NWCConverter()
        binary.fileContents = data
        binary.parse()
        return ["\n".join(binary.dumpToNWCText())]
    files = [data]
    if data.startswith(b"PK"):
        with open_zip(data) as archive:
            check_limit(sum(entry.file_size for entry in archive.infolist()), MAX_MUSIC21_BYTES, "bytes")
            is_capella = music21_format == "capella"
            names = ["score.xml"] if is_capella else MuseDataDirectory(archive.namelist()).getPaths()
            files = [unpack(archive, name) for name in names]
    return ["\n".join(lines_of(file)) for file in files]


def _check_texts(texts: list[str], music21_format: str) -> list[str]:
    """Refuse what music21 would misread badly, and give warnings for the rest."""
    text = "\n".join(texts)
    if music21_format != "capella":
        text = "\n".join(line[:_LONGEST_LINE] for line in text.split("\n"))

    def found(patterns: dict[str, dict[str, str]]) -> list[str]:
        own = patterns.get(music21_format, {})
        return [name for name, pattern in own.items() if re.search(pattern, text, re.MULTILINE)]

    misread, flawed = found(_MISREAD), found(_FLAWED)
    if music21_format == "musedata":
        for part in re.split(r"(?m)^/END", text):
            attributes = " ".join(re.findall(r"(?m)^\$.*", part))
            changed = {name for name in "QXT" if len(set(re.findall(rf" {name}:(\S+)", attributes))) > 1}
            misread += ["changes of divisions or transposition"] if changed - {"T"} else []
            misread += ["voices that start within a bar"] if _goes_part_way_back(part) else []
            flawed += ["changes of meter"] if "T" in changed else []
    if misread:
        raise _misread(misread[0])
    return [f"music21 misreads its {name}" for name in dict.fromkeys(flawed)]


def _misread(what: str) -> ReadError:
    return ReadError(f"music21, which reads this format, would misread its {what}: export it as MusicXML")


def _goes_part_way_back(musedata: str) -> bool:
    """music21 takes every `back` to the start of the bar."""
    now = 0
    for kind, length in re.findall(r"(?m)^(?:m|([A-Gri]|back).{1,4}?(?<=.{5})([ \d]{2}\d))", musedata):
        now = now + int(length.replace(" ", "")) * (-1 if kind == "back" else 1) if kind else 0
        if kind == "back" and now > 0:
            return True
    return False


def _from_capella(texts: list[str]) -> stream.Score:
    importer = CapellaImporter()
    systems = importer.systemScoreFromScore(importer.parseXMLText(texts[0]))
    staves = {staff.id for system in systems for staff in system.getElementsByClass(stream.Part)}
    lines = {line.offset for line in systems.flatten().getElementsByClass("Barline")}
    parts = [part.flatten() for part in importer.partScoreFromSystemScore(systems).parts]
    if len(parts) < len(staves):
        raise _misread("staves that enter after the first system")
    # music21 bars by the meter alone, and so misses a pickup. Without its bars, a time signature starts one.
    signs = {sign.offset: sign.ratioString for sign in parts[0].getElementsByClass(meter.TimeSignature)}
    ratio = "4/4"
    for offset in sorted(lines | signs.keys()):
        ratio = signs.get(offset, ratio)
        if offset not in signs:
            parts[0].coreInsert(offset, meter.TimeSignature(ratio))
    parts[0].coreElementsChanged()
    score = stream.Score()
    for part in parts:
        score.insert(0, part)
    return score


def _from_noteworthy(texts: list[str]) -> stream.Score:
    """One staff at a time, or each would start in the key and clef at which the one above ends."""
    header, *staves = re.split(r"(?m)^(?=\|AddStaff)", texts[0])
    check_limit(len(staves), MAX_PARTS, "parts")
    header = "".join(re.findall(r"(?m)^\|SongInfo.{0,1000}\n", header)[:1])
    score = stream.Score()
    for text in staves:
        alone = NoteworthyTranslator().parseString(header + text)
        (part,) = alone.parts
        score.metadata = alone.metadata or score.metadata
        part.atSoundingPitch = not re.search(r"Trans:-?[1-9]", text)
        if "|Clef|Type:Percussion" in text and part[chord.Chord]:
            raise _misread("chords on a percussion staff")
        now, length = 0.0, 4.0
        for measure in list(part.getElementsByClass(stream.Measure)):
            length = measure.timeSignature.barDuration.quarterLength if measure.timeSignature else length
            events = list(measure.recurse().notesAndRests)
            if len(events) == 1 and events[0].isRest and events[0].quarterLength == 4:
                events[0].quarterLength = length  # a whole rest is a silent bar in any meter
                measure.coreElementsChanged()
            part.setElementOffset(measure, now)
            now += measure.highestTime
        score.insert(0, part)
    return score


def _from_musedata(texts: list[str]) -> stream.Score:
    work = MuseDataWork()
    for text in texts:
        # music21 gives an invisible rest no time.
        work.addString(re.sub(r"(?m)^(irest|irst )", "rest ", text))
    return museDataWorkToStreamScore(work)


_IMPORTERS = {"capella": _from_capella, "noteworthy": _from_noteworthy, "musedata": _from_musedata}


def _drift(score: stream.Score) -> list[str]:
    """A warning if the bar lines of the staves part ways."""
    staves = [[bar.offset for bar in part.getElementsByClass(stream.Measure)] for part in score.parts]
    for number, lines in enumerate(zip_longest(*staves), 1):
        if len(set(lines) - {None}) > 1:
            return [f"its staves are out of step from bar {number} on"]
    return []


def from_stream(source: object) -> list[Piece]:
    """One piece, or one for each score of an Opus. The Stream is left as it is."""
    if not isinstance(source, stream.Stream):
        raise ReadError(f"expected a path or a music21 Stream, not {type(source).__name__}")
    try:
        if not isinstance(source, stream.Opus):
            return [_piece(source, "")]
        return [
            _piece(score, str(getattr(score.metadata, "number", None) or index))
            for index, score in enumerate(source.scores, 1)
        ]
    except Music21Exception as error:
        raise ReadError(f"music21 cannot make sense of it: {one_line(str(error))[:100]}") from None


def _piece(score: stream.Stream, tune: str) -> Piece:
    check_limit(float(score.highestTime), MAX_QUARTERS, "quarter notes of time")
    if _is_written_pitch(score):
        score = score.toSoundingPitch()
    staves = list(score.getElementsByClass(stream.Part)) or [score]
    names: list[str] = []
    rows = []
    starts = [0.0 if staff is score else float(score.elementOffset(staff)) for staff in staves]
    for staff, start, place in zip(staves, starts, _places_in_parts(score, staves), strict=True):
        if place == 0:
            names.append(_label(getattr(staff, "partName", None)))
            voices: dict[tuple[int, int], int] = {}
        for onset, layer, element in _walk(staff, start, 0):
            voice = voices.setdefault((place, layer), len(voices))
            rows += [(len(names) - 1, place, voice, *row) for row in _rows(element, onset)]
    table = np.array(rows, np.float64).reshape(-1, 3 + len(_COLUMNS)).T
    columns = dict(zip(("part", "staff", "voice", *_COLUMNS), table, strict=True))
    tied = columns.pop("tied")
    bars = _bars(score, staves, starts)
    notes = Notes.from_columns(bar=bars.index_at(snapped(columns["onset"])), **columns)
    title = _label(getattr(score.metadata, "bestTitle", None))
    return assemble(notes, bars, names, tied_on=tied, title=title, tune=tune)


def _label(text: str | None) -> str:
    label = one_line(text or "")
    return label[1:-1] if label[:1] == label[-1:] == '"' else label  # NoteWorthy's quotes are left on


def _is_written_pitch(score: stream.Stream) -> bool:
    return any(
        inner.atSoundingPitch is False or any(o.transposing for o in inner.getElementsByClass(spanner.Ottava))
        for inner in (score, *score.getElementsByClass(stream.Part))
    )


def _places_in_parts(score: stream.Stream, staves: list[stream.Stream]) -> list[int]:
    """Each staff's number within its part. music21 keeps a piano as PartStaffs under one StaffGroup."""
    group_of = {}
    for group in sorted(score.getElementsByClass("StaffGroup"), key=len, reverse=True):
        if all(isinstance(staff, stream.PartStaff) for staff in group):
            group_of.update({id(staff): id(group) for staff in group})
    places = [0]
    for above, staff in pairwise(staves):
        same_part = id(staff) in group_of and group_of[id(staff)] == group_of.get(id(above))
        places.append(places[-1] + 1 if same_part else 0)
    return places


def _walk(container: stream.Stream, start: float, layer: int) -> Iterator[tuple[float, int, note.NotRest]]:
    """Every note and chord, with its onset and the rank of its Voice."""
    voices = 0
    for element in container.elements:
        onset = start + float(container.elementOffset(element))
        if isinstance(element, stream.Voice):
            yield from _walk(element, onset, voices)
            voices += 1
        elif isinstance(element, stream.Stream):
            yield from _walk(element, onset, layer)
        elif isinstance(element, note.NotRest) and not isinstance(element, harmony.Harmony):
            yield onset, layer, element


def _rows(element: note.NotRest, onset: float) -> Iterator[tuple[float, ...]]:
    for head in element.notes if isinstance(element, chord.ChordBase) else [element]:
        unpitched = isinstance(head, note.Unpitched)
        pitch = head.displayPitch() if unpitched else head.pitch
        step = UNSPELLED if unpitched else "CDEFGAB".index(pitch.step)
        hidden = any(one.hasStyleInformation and one.style.hideObjectOnPrint for one in (element, head))
        tied = head.tie is not None and head.tie.type in ("start", "continue")
        length, is_grace = float(element.quarterLength), element.duration.isGrace
        yield onset, length, pitch.ps, step, is_grace, unpitched, hidden, tied


def _bars(score: stream.Stream, staves: list[stream.Stream], starts: list[float]) -> Bars:
    """The Measures of the staff that has most, then as many more bars as the music needs."""
    measures, staff, start = max(
        ((list(s.getElementsByClass(stream.Measure)), s, at) for s, at in zip(staves, starts, strict=True)),
        key=lambda found: len(found[0]),
    )
    signs = staff.flatten().getElementsByClass(meter.TimeSignature)
    times = [start + float(sign.offset) for sign in signs]
    meters = [(0, 0) if measures else (4, 4), *((sign.numerator, sign.denominator) for sign in signs)]
    lines = [0.0, *(start + float(staff.elementOffset(measure)) for measure in measures[1:])]
    numbers = [measure.measureNumberWithSuffix() for measure in measures]
    if numbers[:2] == ["0", "0"]:  # never numbered
        numbers = [str(count) for count in range(1, len(numbers) + 1)]
    end = float(score.highestTime)
    if measures:
        lines.append(max(end, lines[-1]))
    while len(lines) < 2 or lines[-1] < end - 1e-9:
        passed = bisect(times, lines[-1] + 1e-9)
        count, unit = meters[passed]
        lines.append(min([lines[-1] + 4 * count / unit, *times[passed : passed + 1]]))
        numbers.append(str(len(numbers) + 1))
        check_limit(len(numbers), MAX_BARS, "bars")
    numerators, denominators = zip(*(meters[bisect(times, line + 1e-9)] for line in lines[:-1]), strict=True)
    return consecutive_bars(np.diff(lines), numerators, denominators, numbers)
