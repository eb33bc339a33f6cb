"""Which parts of a piece make words."""

from collections.abc import Sequence

import numpy as np

from muselets.checks import check_whole
from muselets.errors import MuseletsError
from muselets.score.batch import Batch, BatchNotes
from muselets.score.lines import Lines, staff_lines, top_line

# "all", "top" (the highest sounding line), or a list of part numbers from 1 and part names.
Parts = str | Sequence[int | str]


def check_parts(parts: Parts) -> None:
    if parts not in ("all", "top") and not (isinstance(parts, list | tuple) and parts):
        raise MuseletsError(
            f"words.parts must be all, top, or a list such as [1,2] or [Violin], not {parts!r}"
        )
    for part in () if isinstance(parts, str) else parts:
        if not isinstance(part, str):
            check_whole("Each number in words.parts", part, 1)


def chosen_notes(batch: Batch, parts: Parts) -> BatchNotes:
    notes = batch.notes.pitched()
    if isinstance(parts, str):
        return top_line(notes).notes if parts == "top" else notes
    wanted = {part.casefold() if isinstance(part, str) else part for part in parts}
    chosen = [
        number << 16 | index
        for number, piece in enumerate(batch.pieces)
        for index, name in enumerate(piece.parts)
        if {index + 1, name.casefold()} & wanted
    ]
    return notes[np.isin(notes.piece << 16 | notes.part, chosen)]


def chosen_lines(batch: Batch, parts: Parts) -> Lines[BatchNotes]:
    return top_line(batch.notes.pitched()) if parts == "top" else staff_lines(chosen_notes(batch, parts))
