"""Split a file into its header and tunes, and read each tune on its own."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from muselets.errors import ReadError
from muselets.readers.abc.layout import lay_out
from muselets.readers.abc.symbols import is_barred_music
from muselets.readers.abc.tune import FIELD, Allowance, Line, Tune
from muselets.readers.text import MAX_PIECES, lines_of
from muselets.score import Piece
from muselets.score.limits import check_limit

_COMMENT = re.compile(r"(?<!\\)%.*")
_FILE_FIELDS = ("I:", "L:", "M:", "m:")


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
