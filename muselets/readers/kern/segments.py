"""Split a file into its scores, and read each on its own."""

import html
import re
from dataclasses import dataclass, field

from muselets.errors import ReadError
from muselets.readers.kern.score import Record, read_score
from muselets.readers.text import MAX_PIECES, lines_of
from muselets.score import Piece
from muselets.score.limits import check_limit

# OTL@@DE is the title in its original language, and OTL@EN a translation.
_TITLE = re.compile(r"!!!\s?(OTL|OPR)(\d*)(@@\w*)?(@\w*)?\s*:(.+)")
_OPENING = re.compile(r"\s*+(?:\*\*\S*+\s*+)++")


@dataclass
class _Segment:
    records: list[Record] = field(default_factory=list)
    titles: list[tuple[tuple[bool, ...], str]] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        last = self.records[-1][1] if self.records else ""
        return last.startswith("*-")

    @property
    def title(self) -> str:
        return html.unescape(min(self.titles, key=lambda title: title[0])[1].strip()) if self.titles else ""


def parse(data: bytes) -> list[Piece | ReadError]:
    """One entry per score. In a file of several, one that cannot be read is a ReadError in its place."""
    segments = [segment for segment in _split(data) if segment.records]
    if not segments:
        raise ReadError("it is not Humdrum data: no line starts with **kern")
    if len(segments) == 1:
        return [read_score(segments[0].records, segments[0].title, "")]
    results: list[Piece | ReadError] = []
    for position, segment in enumerate(segments, 1):
        try:
            results.append(read_score(segment.records, segment.title, str(position)))
        except ReadError as error:
            results.append(ReadError(f"segment {position}: {error.reason}"))
    return results


def _split(data: bytes) -> list[_Segment]:
    segment = _Segment()
    segments = [segment]
    for number, line in enumerate(lines_of(data), 1):
        start = line.lstrip()[:1]
        if start == "!":
            title = _TITLE.match(line)
            # A title may follow its score, so only a second one after the end belongs to the next score.
            follows = line.startswith("!!!!SEGMENT") or (title and segment.titles and segment.ended)
            if follows and segment.records:
                segments.append(segment := _Segment())
            if title:
                rank = (title[1] != "OTL", bool(title[4]), bool(title[2]))
                segment.titles.append((rank, title[5]))
        elif start == "*" and _OPENING.fullmatch(line):
            if segment.records:
                segments.append(segment := _Segment())
            check_limit(len(segments), MAX_PIECES, "segments")
            segment.records.append((number, line))
        elif start and segment.records:
            segment.records.append((number, line))
    return segments
