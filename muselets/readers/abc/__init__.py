"""ABC 2.1 tunes and tune books, and the older dialects that collections still use.

A file is split into its header and tunes. Each tune is read on its own, and its voices are put side by side,
in parts and staves, over one row of bars.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, groupby

import numpy as np

from muselets.errors import ReadError
from muselets.readers.abc.syntax import is_barred_music, unescape
from muselets.readers.abc.tune import COLUMNS, FIELD, Allowance, Line, Tune, Voice
from muselets.readers.text import MAX_PIECES, lines_of
from muselets.score import Bars, Notes, Piece
from muselets.score.assemble import ROUNDING, assemble, numbered_bars
from muselets.score.limits import check_limit
from muselets.score.piece import TICKS_PER_QUARTER

_COMMENT = re.compile(r"(?<!\\)%.*")
_FILE_FIELDS = ("I:", "L:", "M:", "m:")

Part = list[list[Voice]]  # its staves, and the voices on each


@dataclass
class _Block:
    lines: list[Line]
    music_after: int = 0  # the first line of the text that follows, if it looks like music


def parse(data: bytes) -> list[Piece | ReadError]:
    """One entry per tune. In a tune book, one that cannot be read is a ReadError in its place."""
    header, blocks = _split(_lines(data))
    if not blocks:
        raise ReadError("it holds no ABC tune: no line starts with X: or K:")
    defaults = Tune(Allowance())
    defaults.read(header)
    results: list[Piece | ReadError] = []
    for name, block in zip(_names(blocks), blocks, strict=True):
        tune = defaults.inherit()
        try:
            tune.read(block.lines)
            if block.music_after:
                tune.warn("an empty line ends the tune, so this is not read as music", block.music_after)
            results.append(lay_out(tune, name))
        except ReadError as error:
            results.append(ReadError(f"tune {name}: {error.reason}"))
    if len(results) == 1 and isinstance(results[0], ReadError):
        raise results[0]
    return results


def _names(blocks: list[_Block]) -> Iterator[str]:
    """Each tune's X: number, or else its position. The second tune 7 is "7#2"."""
    seen: Counter[str] = Counter()
    for position, block in enumerate(blocks, 1):
        first = block.lines[0][1]
        written = first[2:].replace("#", "").strip()[:40] if first.startswith("X:") else ""
        number = (written.lstrip("0") or "0" if written.isdigit() else written) or str(position)
        seen[number] += 1
        yield number if seen[number] == 1 else f"{number}#{seen[number]}"


def _lines(data: bytes) -> Iterator[Line]:
    """Numbered lines without comments and typeset text. A directive `%%x` becomes its equal, `I:x`."""
    lines = list(enumerate(map(str.strip, lines_of(data)), 1))
    for parity in (0, 1):
        if not any(line for _, line in lines[parity::2]):  # double-spaced on its way through mail or the web
            lines = lines[1 - parity :: 2]
            break
    in_text = False
    for number, line in lines:
        if line.startswith(("%%begin", "%%end", "X:")):
            in_text = line.startswith("%%begin")
        if in_text:
            continue
        if "%" not in line:
            yield number, line
        elif kept := _COMMENT.sub("", "I:" + line[2:] if line.startswith("%%") else line).rstrip():
            yield number, kept


def _split(lines: Iterator[Line]) -> tuple[list[Line], list[_Block]]:
    """The file header's fields, and the tunes. A tune ends at the first empty line after its music."""
    header: list[Line] = []
    tunes: list[_Block] = []
    paragraph: list[Line] = []
    in_tune = has_key = has_music = False
    for number, line in lines:
        if line.startswith("X:") or (not line and (has_music or not in_tune)):
            if not tunes:
                header += [entry for entry in paragraph if entry[1].startswith(_FILE_FIELDS)]
            paragraph, in_tune, has_key, has_music = [], False, False, False
        if not line:
            continue
        paragraph.append((number, line))
        if has_music:
            continue
        if FIELD.match(line):
            has_key = has_key or line[0] == "K"
        elif has_key or (in_tune and is_barred_music(line)):
            has_music = True
        elif tunes and not in_tune and is_barred_music(line):
            tunes[-1].music_after = tunes[-1].music_after or number
        if not in_tune and (has_music or line.startswith("X:")):
            in_tune = True
            tunes.append(_Block(paragraph))
            check_limit(len(tunes), MAX_PIECES, "tunes")
    return header, tunes


def lay_out(tune: Tune, name: str) -> Piece:
    parts = _parts(tune)
    if not parts:
        raise ReadError(tune.fault or "it has no music")
    voices = [voice for part in parts for staff in part for voice in staff]
    bars = _bars(voices, tune.bar_numbers)
    notes, tied_on = _notes(parts, bars)
    warnings = [f"line {line}: {warning}" for warning, line in tune.warnings.items()]
    if len(voices) > 1 and any(
        max(bar) - min(bar) > ROUNDING for bar in zip(*(v.bar_lengths for v in voices), strict=False)
    ):
        warnings.append("the voices have bars of different lengths")
    names, title = [unescape(_name(chain(*part))) for part in parts], unescape(tune.title)
    return assemble(notes, bars, names, tied_on=tied_on, title=title, tune=name, warnings=warnings)


def _parts(tune: Tune) -> list[Part]:
    """First the voices that %%score places, then each of the others as a part of its own."""
    names = [n for n in {**tune.declared, **tune.voices} if n in tune.voices and tune.voices[n].bar_lengths]
    placed = sorted((tune.places[name], name) for name in names if name in tune.places)
    parts: list[Part] = []
    for _, braced in groupby(placed, key=lambda entry: entry[0].brace):
        staves = [
            [tune.voices[name] for _, name in sharing]
            for _, sharing in groupby(braced, key=lambda entry: entry[0].staff)
        ]
        # A brace also joins the first and second violins, which have names of their own.
        one_player = len({_name(staff) for staff in staves} - {""}) < 2
        parts += [staves] if one_player else [[staff] for staff in staves]
    return parts + [[[tune.voices[name]]] for name in names if name not in tune.places]


def _name(voices: Iterable[Voice]) -> str:
    return next((voice.settings.name for voice in voices if voice.settings.name), "")


def _bars(voices: list[Voice], numbers: dict[int, str]) -> Bars:
    """The bars of the longest voice, each stretched to fit the voices that have as many."""
    lead = max(voices, key=lambda voice: round(sum(voice.bar_lengths), 6))
    in_step = [voice.bar_lengths for voice in voices if len(voice.bar_lengths) == len(lead.bar_lengths)]
    lengths = list(map(max, *in_step)) if len(in_step) > 1 else lead.bar_lengths
    return numbered_bars(lengths, lead.bar_meters, numbers)


def _notes(parts: list[Part], bars: Bars) -> tuple[Notes, np.ndarray]:
    """The notes, and which are tied on.

    A voice with as many bars as the piece meets the others at each bar line. Any other keeps its own time.
    """
    voices, homes = [], []
    starts: list[float] = []  # of every bar of every voice
    for index, part in enumerate(parts):
        first_voice = 0
        for staff_index, staff in enumerate(part):
            for voice in staff:
                voices.append(voice)
                homes.append((index, staff_index, first_voice, len(starts)))
                lengths = bars.duration.tolist() if len(voice.bar_lengths) == len(bars) else voice.bar_lengths
                starts += accumulate((round(length * TICKS_PER_QUARTER) for length in lengths), initial=0)
                first_voice += voice.layers
    values = chain.from_iterable(row for voice in voices for row in voice.rows)
    rows = np.fromiter(values, float).reshape(-1, len(COLUMNS))
    own_bar, offset, duration, pitch, step, layer, unpitched, tied_on = rows.T
    part_of, staff_of, first_voices, first_start = np.repeat(homes, [len(v.rows) for v in voices], axis=0).T
    onset = np.array(starts, float)[first_start + own_bar.astype(int)] / TICKS_PER_QUARTER + offset
    notes = Notes.from_columns(
        onset=onset,
        duration=duration,
        pitch=pitch,
        bar=bars.index_at(onset + ROUNDING),
        part=part_of,
        staff=staff_of,
        voice=first_voices + layer,
        step=step,
        grace=duration == 0,
        unpitched=unpitched,
    )
    return notes, tied_on > 0
