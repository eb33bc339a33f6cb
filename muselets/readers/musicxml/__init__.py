"""MusicXML, partwise or timewise, plain or zipped."""

import math
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from lxml import etree

from muselets.errors import ReadError
from muselets.readers.archive import open_zip, unpack
from muselets.readers.musicxml import part as parts
from muselets.readers.musicxml.part import BAR, FLAGS, ONSET, PITCH, STAFF, VOICE, Instrument, Measure, Part
from muselets.readers.staves import flagged_piece
from muselets.readers.xml import Element, parse_xml, text_of
from muselets.score import Bars, Piece
from muselets.score.assemble import NO_METER, consecutive_bars, full_length, joined_title
from muselets.score.batch import numbers_of
from muselets.score.limits import MAX_NOTES, MAX_PARTS, check_limit

_NO_NAME = "MusicXML Part"
_DRUM_KIT = re.compile(r"(?i)drum|percussi|schlagzeug|batter[ií]")
_MOST_VOICES = 10_000

_MEASURE_ATTRIBUTES = ("number", "text", "implicit", "non-controlling")
_CONTAINER = "META-INF/container.xml"


def parse(data: bytes) -> list[Piece]:
    warnings: list[str] = []
    root = load_score(data, warnings)
    names, read = _read_parts(root)
    tables = [_table(part) for part in read]
    bars = _lay_out(read, tables)
    tables = _played_once(tables)
    if not any(map(len, tables)) and (fault := next((part.fault for part in read if part.fault), "")):
        raise ReadError(fault)
    columns = dict(zip(parts.COLUMNS, np.concatenate(tables).T, strict=True), part=numbers_of(tables))
    warnings += [warning for part in read for warning in part.warnings]
    return [flagged_piece(columns, bars, names, warnings, title=_title(root))]


def _read_parts(root: Element) -> tuple[list[str], list[Part]]:
    """Names and contents, in the order of the part list."""
    entries = root.findall("part-list/score-part")
    elements = root.findall("part")
    check_limit(len(elements), MAX_PARTS, "parts")
    listed = {entry.get("id"): rank for rank, entry in enumerate(entries)}
    instruments = list(map(_instrument, entries))
    by_sibelius = any("Sibelius" in text_of(e) for e in root.iterfind("identification/encoding/software"))
    ranks = [listed.get(e.get("id"), len(entries)) if e.get("id") else n for n, e in enumerate(elements)]
    names: list[str] = []
    read: list[Part] = []
    for rank, element in sorted(zip(ranks, elements, strict=True), key=lambda pair: pair[0]):
        instrument = instruments[rank] if rank < len(instruments) else Instrument()
        names.append(instrument.name)
        read.append(Part(element, instrument, read[-1].divisions if read else 1.0, by_sibelius))
    check_limit(sum(len(part.cells) for part in read) / len(parts.COLUMNS), MAX_NOTES, "notes")
    if not any(part.measures for part in read):
        raise ReadError("the score has no bars")
    return names, read


def _instrument(entry: Element) -> Instrument:
    """Channel 10 alone makes no drum kit, as some programs give it to the tenth part, whatever that is."""
    name, drums = _name(entry), _drums(entry)
    channels = {text_of(channel) for channel in entry.iter("midi-channel")}
    sounds = " ".join([name, *map(text_of, entry.iter("instrument-name", "instrument-sound"))])
    is_tuned = re.search(r"(?i)timpani|steel|pitched|mallet", sounds)
    is_kit = channels == {"10"} and bool(drums or (_DRUM_KIT.search(sounds) and not is_tuned))
    return Instrument(name, drums, "10" in channels or bool(drums), is_kit)


def _name(entry: Element) -> str:
    names = (text_of(entry.find(path)) for path in ("part-name", "score-instrument/instrument-name"))
    return next((name for name in names if name and name != _NO_NAME), "")


def _drums(entry: Element) -> dict[str, float]:
    """MIDI keys by instrument. The only one is also under "", for notes that name none."""
    keys = {sound.getparent().get("id"): text_of(sound) for sound in entry.iter("midi-unpitched")}
    drums = {name: float(key) - 1 for name, key in keys.items() if key.isdecimal() and 1 <= float(key) <= 128}
    return {**drums, "": next(iter(drums.values()))} if len(drums) == 1 else drums


def _lay_out(read: list[Part], tables: list[np.ndarray]) -> Bars:
    """The score's bars. The notes of `tables` are put into them, and timed from the start of the piece.

    A part with a non-controlling bar has bar lines of its own, as in music in two meters at once.
    """
    is_free = [any(m.element.get("non-controlling") == "yes" for m in part.measures) for part in read]
    if all(free or not part.measures for part, free in zip(read, is_free, strict=True)):
        is_free[is_free.index(True)] = False
    aligned = [index for index, free in enumerate(is_free) if not free]
    places = _bar_places([read[index] for index in aligned])
    bars = _bars([read[index] for index in aligned], places)
    for index, place in zip(aligned, places, strict=True):
        table = tables[index]
        bar = np.array(place, np.intp)[table[:, BAR].astype(np.intp)]
        table[:, BAR] = bar
        table[:, ONSET] += bars.onset[bar]
    for part, table, free in zip(read, tables, is_free, strict=True):
        if free:
            own = _bars([part], [range(len(part.measures))])
            table[:, ONSET] += own.onset[table[:, BAR].astype(np.intp)]
            table[:, BAR] = bars.index_at(table[:, ONSET] + 1e-7)
            last = max(bars.duration[-1], own.onset[-1] + own.duration[-1] - bars.onset[-1])
            bars = replace(bars, duration=np.append(bars.duration[:-1], last))
    return bars


def _played_once(tables: list[np.ndarray]) -> list[np.ndarray]:
    """Without ossia and cue staves, and without tablature that shows a neighbouring staff again."""
    flags = [table[:, FLAGS].astype(np.int32) for table in tables]
    special = parts.NOT_PLAYED | parts.ALTERNATE | parts.TABLATURE
    if not any((marks & special).any() for marks in flags):
        return tables
    played = []
    for index, (table, marks) in enumerate(zip(tables, flags, strict=True)):
        left_out = marks & parts.NOT_PLAYED > 0
        copies = marks & (parts.ALTERNATE | parts.TABLATURE) > 0
        if copies.any():
            near = np.concatenate(tables[max(index - 1, 0) : index + 2])
            originals = set(_moments(near[near[:, FLAGS].astype(np.int32) & special == 0]))
            for staff in np.unique(table[copies, STAFF]):
                rows = copies & (table[:, STAFF] == staff)
                is_declared = originals and (marks[rows] & parts.ALTERNATE).all()
                if is_declared or np.mean([moment in originals for moment in _moments(table[rows])]) > 0.9:
                    left_out |= rows
        played.append(table[~left_out])
    return played if any(map(len, played)) else tables


def _moments(table: np.ndarray) -> list[tuple[float, ...]]:
    """Onsets and pitch classes: a guitar's staff and its tablature are often an octave apart."""
    return list(zip(table[:, ONSET].round(5).tolist(), (table[:, PITCH] % 12).tolist(), strict=True))


def _bar_places(read: list[Part]) -> list[Sequence[int]]:
    """The bar of each part's measures: by position, but by number in a part that leaves some out."""
    longest = max((part.measures for part in read), key=len)
    numbered = {measure.number: bar for bar, measure in enumerate(longest)}
    places: list[Sequence[int]] = []
    for part in read:
        place: Sequence[int] = range(len(part.measures))
        if len(part.measures) < len(longest) == len(numbered):
            by_number = [numbered.get(measure.number, -1) for measure in part.measures]
            if -1 not in by_number and by_number == sorted(set(by_number)):
                place = by_number
        places.append(place)
    return places


def _bars(read: list[Part], places: list[Sequence[int]]) -> Bars:
    stacks: list[list[Measure]] = [[] for _ in range(max(map(len, places)))]
    for part, place in zip(read, places, strict=True):
        for bar, measure in zip(place, part.measures, strict=True):
            stacks[bar].append(measure)
    lengths, meters, numbers = [], [], ["0"]
    for stack in stacks:
        top = stack[0]
        meter = top.meter if top.meter[0] else next((m.meter for m in stack if m.meter[0]), NO_METER)
        lengths.append(_bar_length(stack, full_length(meter), is_first=stack is stacks[0]))
        meters.append(meter)
        # MuseScore and Finale call an uncounted bar X1, X2 and so on, which no reader of the score sees.
        number = numbers[-1] if top.number.startswith("X") else top.number
        numbers.append(top.element.get("text", "")[: parts.LONGEST_LABEL] or number)
    numerators, denominators = zip(*meters, strict=True)
    return consecutive_bars(lengths, numerators, denominators, numbers[1:])


def _bar_length(stack: list[Measure], full: float, is_first: bool) -> float:
    """As long as its longest part. Skips and whole-bar rests fill a bar up, but never overfill it."""
    filled = max([measure.filled for measure in stack])
    if any(measure.is_faulty for measure in stack):
        sound = [measure for measure in stack if not measure.is_faulty]
        length = _bar_length(sound, full, is_first) if sound else full or filled
        return max(length, *(measure.sounded for measure in stack))
    if filled >= full > 0:
        # Beside a part that fills the bar exactly, rests that run past it are an exporter's padding.
        if filled > full and any(math.isclose(measure.filled, full) for measure in stack):
            return max(full, *(measure.sounded for measure in stack))
        return filled
    skipped, rest = max(m.skipped for m in stack), max(m.bar_rest for m in stack)
    if not full:
        return max(filled, skipped, rest)
    if not filled:
        # A whole rest is the sign for a silent bar in any meter.
        return (full if rest == 4 else rest) or min(skipped, full) or full
    may_be_upbeat = is_first or stack[0].element.get("implicit") == "yes"
    return max(filled, min(skipped, full), 0.0 if may_be_upbeat else min(rest, full))


def _table(part: Part) -> np.ndarray:
    """(notes, COLUMNS), with voices in the order of their names."""
    check_limit(len(part.voices), _MOST_VOICES, "voices in a part")
    table = part.table()
    names = sorted({name.strip() for name in part.voices}, key=lambda name: (len(name), name))
    ranks = {name: rank for rank, name in enumerate(names)}
    renumbered = np.array([ranks[name.strip()] for name in part.voices])
    table[:, VOICE] = renumbered[table[:, VOICE].astype(np.intp)]
    return table


def _title(root: Element) -> str:
    if title := joined_title(text_of(root.find(path)) for path in ("work/work-title", "movement-title")):
        return title
    for credit in root.iterchildren("credit"):
        if text_of(credit.find("credit-type")) == "title":
            return joined_title([" ".join(filter(None, map(text_of, credit.iterchildren("credit-words"))))])
    return ""


def load_score(data: bytes, warnings: list[str]) -> Element:
    root = parse_xml(_unzip(data) if data.startswith(b"PK") else data, warnings)
    if root.tag.startswith("{") and root.tag.endswith(("}score-partwise", "}score-timewise")):
        for element in root.iter("{*}*"):
            element.tag = etree.QName(element).localname
    if root.tag == "score-timewise":
        _make_partwise(root)
    elif root.tag == "opus":
        raise ReadError("it is a MusicXML opus, a list of links to scores: read the scores themselves")
    elif root.tag == "museScore":
        raise ReadError("it is in MuseScore's own format: in MuseScore choose File > Export > MusicXML")
    elif root.tag != "score-partwise":
        raise ReadError(f"it is XML but not a MusicXML score: its root is <{root.tag[-60:]}>")
    return root


def _unzip(data: bytes) -> bytes:
    with open_zip(data) as archive:
        return unpack(archive, _score_name(archive))


def _score_name(archive: zipfile.ZipFile) -> str:
    """The entry that the container names, else the first that looks like a score."""
    names = archive.namelist()
    if _CONTAINER in names:
        try:
            listed = parse_xml(unpack(archive, _CONTAINER), []).find(".//{*}rootfile")
        except ReadError:
            listed = None
        if listed is not None and listed.get("full-path") in names:
            return listed.get("full-path")
    for name in names:
        *folders, file = name.lower().replace("\\", "/").split("/")
        is_extra = file.startswith(".") or "meta-inf" in folders or "__macosx" in folders
        if file.endswith((".xml", ".musicxml")) and not is_extra:
            return name
    raise ReadError("its zip archive holds no MusicXML score")


def _make_partwise(root: Element) -> None:
    by_id: dict[str, Element] = {}
    for measure in root.findall("measure"):
        labels = {name: measure.get(name, "")[: parts.LONGEST_LABEL] for name in _MEASURE_ATTRIBUTES}
        for content in measure.findall("part"):
            identifier = content.get("id", "")
            if identifier not in by_id:
                by_id[identifier] = etree.SubElement(root, "part", id=identifier)
            content.tag = "measure"
            content.attrib.update(labels)
            by_id[identifier].append(content)
