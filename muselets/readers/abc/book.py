"""Split a file into its header and tunes, and read each tune on its own."""

import re
from collections import Counter
from collections.abc import Iterator

from muselets.errors import ReadError
from muselets.readers.abc.allowance import Allowance
from muselets.readers.abc.layout import lay_out
from muselets.readers.abc.tune import FIELD, Line, Tune
from muselets.readers.text import decode
from muselets.score import Piece

_LINE_END = re.compile(r"\r*\n|\r")
_COMMENT = re.compile(r"(?<!\\)%.*")


def parse(data: bytes) -> list[Piece | ReadError]:
    """One entry per tune. A tune that cannot be read is a ReadError in its place."""
    header, tunes = _split(_lines(decode(data)))
    if not tunes:
        raise ReadError("it holds no ABC tune: no line starts with X: or K:")
    defaults = Tune(Allowance())
    defaults.read(header)
    seen: Counter[str] = Counter()
    results: list[Piece | ReadError] = []
    for position, lines in enumerate(tunes, 1):
        first = lines[0][1]
        number = (first[2:].strip() if first.startswith("X:") else "") or str(position)
        name = number
        while name in seen:
            seen[number] += 1
            name = f"{number}#{seen[number]}"
        seen[name] = 1
        try:
            tune = defaults.inherit()
            tune.read(lines)
            results.append(lay_out(tune, name))
        except ReadError as error:
            results.append(ReadError(f"tune {name}: {error.reason}"))
    if len(results) == 1 and isinstance(results[0], ReadError):
        raise results[0]
    return results


def _lines(text: str) -> Iterator[Line]:
    """Numbered lines without comments and typeset text. A directive `%%x` becomes its equal, `I:x`."""
    in_text = False
    for number, raw in enumerate(_LINE_END.split(text), 1):
        line = raw.strip().lstrip("\ufeff")
        if line.startswith(("%%begin", "%%end", "X:")):
            in_text = line.startswith("%%begin")
        if in_text:
            continue
        if "%" not in line:
            yield number, line
        elif line := _COMMENT.sub("", "I:" + line[2:] if line.startswith("%%") else line).rstrip():
            yield number, line


def _split(lines: Iterator[Line]) -> tuple[list[Line], list[list[Line]]]:
    """The file header's fields, and each tune's lines. A tune ends at the first empty line after music."""
    header: list[Line] = []
    tunes: list[list[Line]] = []
    block: list[Line] = []
    in_tune = has_key = has_music = False
    for number, line in lines:
        if line.startswith("X:") or (not line and (has_music or not in_tune)):
            if not tunes:
                header += [entry for entry in block if FIELD.match(entry[1])]
            block, in_tune, has_key, has_music = [], False, False, False
        if not line:
            continue
        block.append((number, line))
        has_key = has_key or line.startswith("K:")
        has_music = has_music or ((has_key or (in_tune and "|" in line)) and not FIELD.match(line))
        if not in_tune and (line.startswith("X:") or has_music):
            in_tune = True
            tunes.append(block)
    return header, tunes
