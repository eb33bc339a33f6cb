"""All that a corpus needs from one file, as one run of bytes: summaries, failures and packed pieces."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from muselets import readers
from muselets.corpus.duplicates import signature
from muselets.corpus.packing import pack, split_header, with_header
from muselets.errors import ReadError
from muselets.score.key import estimate_key

_BAD_TUNE = re.compile(r"tune (?P<tune>.+?): (?P<reason>.*)", re.DOTALL)


class Summary(NamedTuple):
    """What is known of a piece without unpacking it."""

    tune: str
    title: str
    warnings: Sequence[str]
    bar_count: int
    note_count: int
    key: int
    pitches: int  # with `rhythm`, its `duplicates.signature`
    rhythm: int
    size: int  # in bytes, packed


class Entry(NamedTuple):
    summaries: list[Summary]
    failures: list[tuple[str, str]]  # tune and reason
    packed: bytes  # the pieces, end to end


def parse_entry(data: bytes, suffix: str) -> bytes:
    try:
        results = readers.parse(data, suffix)
    except ReadError as error:
        return failed_entry(error.reason)
    summaries, failures, packed = [], [], []
    for piece in results:
        if isinstance(piece, ReadError):
            named = _BAD_TUNE.fullmatch(piece.reason)
            failures.append((named["tune"], named["reason"]) if named else ("", piece.reason))
        elif not len(pitched := piece.notes.pitched()):
            failures.append((piece.tune, f"it has no {'pitched ' * bool(len(piece.notes))}notes"))
        else:
            packed.append(pack(piece))
            counts = len(piece.bars), len(piece.notes)
            key = estimate_key(piece.notes).number
            summaries.append(
                Summary(
                    piece.tune,
                    piece.title,
                    piece.warnings,
                    *counts,
                    key,
                    *signature(pitched),
                    len(packed[-1]),
                )
            )
    return with_header((summaries, failures), packed) if results else failed_entry("it has no notes")


def failed_entry(reason: str) -> bytes:
    return with_header(([], [("", reason)]), [])


def open_entry(entry: bytes) -> Entry:
    (summaries, failures), offset = split_header(entry)
    return Entry(list(map(Summary._make, summaries)), failures, entry[offset:])
