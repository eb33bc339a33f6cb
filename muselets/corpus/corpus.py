"""A corpus: pieces with their paths, labels and groups, and an account of what was left out."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from muselets.corpus.store import Pieces


class Skipped(NamedTuple):
    """A file, tune or folder that gave no piece."""

    path: str
    tune: str
    reason: str


class Notice(NamedTuple):
    """Something that the corpus's owner should know. `kind` is a short phrase to count notices by."""

    kind: str
    path: str
    detail: str


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Columns of one row per piece, in the order of paths and then of the tunes in a file."""

    root: Path | None  # the folder that `paths` start from; None for the demo corpus
    pieces: Pieces
    paths: list[str]  # with forward slashes
    tunes: list[str]
    titles: list[str]
    labels: list[str]  # "" where there is none
    groups: np.ndarray  # equal for pieces that share a group in the label table or have the same notes
    copies: np.ndarray  # equal for pieces that have the same notes
    bar_counts: np.ndarray
    note_counts: np.ndarray
    keys: np.ndarray  # `Key.number`, estimated from the notes
    skipped: list[Skipped]
    notices: list[Notice]

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return (
            f"<Corpus of {len(self):,} pieces from {self.root or 'the demo'}, {len(self.skipped):,} skipped>"
        )

    def name(self, row: int) -> str:
        """A piece's path, and its tune where it has one."""
        return f"{self.paths[row]} #{self.tunes[row]}" if self.tunes[row] else self.paths[row]

    def take(self, rows: ArrayLike) -> Self:
        """The pieces at these indices, or under this mask. `skipped` and `notices` stay whole."""
        pieces = self.pieces.take(rows)
        chosen = np.arange(len(self))[np.asarray(rows)].tolist() if len(pieces) else []
        columns: dict[str, Any] = {}
        for field in fields(self):
            if field.name not in ("root", "pieces", "skipped", "notices"):
                column = getattr(self, field.name)
                columns[field.name] = [column[i] for i in chosen] if type(column) is list else column[chosen]
        return replace(self, pieces=pieces, **columns)
