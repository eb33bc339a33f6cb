"""A corpus: pieces with their paths, labels and groups, and an account of what was left out."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from muselets.corpus.packing import unpack
from muselets.corpus.versions import Sketch, VersionPair
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.key import Key

if TYPE_CHECKING:
    import pandas as pd

MEMORY_BUDGET_BYTES = 128 * 2**20
_NAMES_FROM = {"table": "the label table's groups", "folders": "folders of works", "titles": "shared titles"}


class Store:
    """Bytes that are appended once and read many times, from any thread. On disk beyond a budget."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BUDGET_BYTES)  # noqa: SIM115
        self._size = 0
        self._lock = threading.Lock()
        weakref.finalize(self, _discard, self._file)

    def append(self, data: bytes) -> int:
        """Add the bytes, and return the offset at which they start."""
        with self._lock:
            try:
                start = self._file.seek(0, os.SEEK_END)
                self._size += self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise MuseletsError(
                    f"cannot keep the corpus's notes in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room"
                ) from error
        return start

    def read(self, start: int, size: int) -> bytes:
        if self._size > MEMORY_BUDGET_BYTES and hasattr(os, "pread"):
            return os.pread(self._file.fileno(), size, start)  # forked processes share a file's position
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


class PackedPieces(Sequence[Piece]):
    """Pieces that stay packed: each access unpacks a fresh one. Slices and `take` share the store."""

    def __init__(self, store: Store, spans: ArrayLike) -> None:
        """`spans` has each piece's start, its size, and the size of the sketch after it."""
        self._store, self._spans = store, np.asarray(spans, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, index: int) -> Piece: ...
    @overload
    def __getitem__(self, index: slice) -> "PackedPieces": ...
    def __getitem__(self, index: int | slice) -> "Piece | PackedPieces":
        if (spans := self._spans[index]).ndim > 1:
            return PackedPieces(self._store, spans)
        return unpack(self._store.read(*spans[:2].tolist()))

    def __iter__(self) -> Iterator[Piece]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: ArrayLike) -> "PackedPieces":
        """The pieces at these indices, or under this mask."""
        return PackedPieces(self._store, self._spans[np.asarray(rows)] if np.size(rows) else [])

    def sketches(self) -> list[Sketch]:
        spans = self._spans.tolist()
        return [Sketch.from_bytes(self._store.read(start + size, length)) for start, size, length in spans]

    def shares_store(self, other: "PackedPieces") -> bool:
        """Whether both are views of one corpus."""
        return self._store is other._store

    def joined(self, other: "PackedPieces") -> "PackedPieces":
        """These pieces and then the others, in a store of their own."""
        return _copied(chain(self._records(), other._records()))

    def _records(self) -> Iterator[tuple[bytes, int]]:
        return ((self._store.read(start, size + more), size) for start, size, more in self._spans.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn's `n_jobs` copies its input to other processes, where the store's file is not open.
        return _copied, (list(self._records()),)


def _copied(records: Iterable[tuple[bytes, int]]) -> PackedPieces:
    store = Store()
    return PackedPieces(store, [(store.append(record), size, len(record) - size) for record, size in records])


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()


class Skipped(NamedTuple):
    """A file, tune or folder that gave no piece."""

    path: str
    tune: str
    reason: str

    @property
    def may_pass(self) -> bool:
        """Whether the cause may be the machine, such as a lack of memory, so that no cache should keep it."""
        return self.reason.startswith(("the reader crashed", "the reader failed"))


class Notice(NamedTuple):
    """Something that the corpus's owner should know. `kind` is a short phrase to count notices by."""

    kind: str
    path: str
    detail: str


class GroupRules(NamedTuple):
    """How a corpus's groups were made."""

    names_from: str = ""  # "table", "folders" or, in the demo corpus, "titles"
    versions: bool = False  # whether versions were looked for
    table: Path | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Columns of one row per piece, in the order of paths and then of the tunes in a file."""

    root: Path | None  # the folder that `paths` start from; None for the demo corpus
    pieces: PackedPieces
    paths: list[str]  # with forward slashes
    tunes: list[str]
    titles: list[str]
    labels: list[str]  # "" where there is none
    groups: np.ndarray  # equal for pieces linked by any chain of `group_names` and `versions`
    copies: np.ndarray  # equal for pieces that have the same notes
    bar_counts: np.ndarray
    note_counts: np.ndarray
    keys: np.ndarray  # `Key.number`, estimated from the notes
    skipped: list[Skipped]
    notices: list[Notice]
    versions: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # equal for versions and copies
    version_pairs: list[VersionPair] = field(default_factory=list)  # the links that make up `versions`
    group_names: list[tuple[str, ...]] = field(default_factory=list)  # a piece's table groups or work folder
    group_rules: GroupRules = field(default_factory=GroupRules)
    splits: list[str] = field(default_factory=list)  # "train", "valid", "test", or "" where there is none
    metadata: dict[str, list[str]] = field(default_factory=dict)  # the label table's other columns

    def __post_init__(self) -> None:
        blanks = {"versions": self.copies, "group_names": [()] * len(self), "splits": [""] * len(self)}
        for name, blank in blanks.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, blank)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        source = self.root or "the demo"
        return f"<Corpus of {len(self):,} pieces from {source}, {len(self.skipped):,} skipped>"

    def name(self, row: int) -> str:
        """A piece's path, and its tune where it has one."""
        return f"{self.paths[row]} #{self.tunes[row]}" if self.tunes[row] else self.paths[row]

    @property
    def grouping(self) -> str:
        """One sentence: how many groups there are, and how they were made."""
        rules, sizes = self.group_rules, np.unique(self.groups, return_counts=True)[1]
        family_sizes = np.unique(self.versions, return_counts=True)[1]
        related = int(family_sizes[family_sizes > 1].sum())
        kin = "versions" if rules.versions else "exact copies"
        named = _NAMES_FROM[rules.names_from] if any(self.group_names) else ""
        found = f"{related:,} pieces are {kin} of one another" if related else f"no {kin} were found"
        if not rules.versions:
            found += " (other versions were not looked for)"
        count = f"{len(sizes):,} groups" if len(sizes) != 1 else "1 group"
        if len(sizes) == len(self):
            return f"{count}, one for each piece: no two share a group name or work folder, and {found}."
        count += f" of up to {sizes.max():,} pieces"
        if named and related:
            return f"{count}, made from {named} and from the notes: {found}."
        if named:
            return f"{count}, made from {named}; {found}."
        return f"{count}, made from the notes alone: {found}."

    def take(self, rows: ArrayLike) -> Self:
        """The pieces at these indices, or under this mask. `skipped` and `notices` stay whole."""
        pieces = self.pieces.take(rows)
        chosen = np.arange(len(self))[np.asarray(rows)].tolist() if len(pieces) else []
        new_row = {old: new for new, old in enumerate(chosen)}
        columns: dict[str, Any] = {
            "pieces": pieces,
            "metadata": {name: [column[i] for i in chosen] for name, column in self.metadata.items()},
            "version_pairs": sorted(
                VersionPair(min(ends), max(ends), likeness)
                for first, second, likeness in self.version_pairs
                if min(ends := (new_row.get(first, -1), new_row.get(second, -1))) >= 0
            ),
        }
        whole = {"root", "skipped", "notices", "group_rules"}
        for name in {each.name for each in fields(self)} - whole - columns.keys():
            column = getattr(self, name)
            columns[name] = [column[i] for i in chosen] if type(column) is list else column[chosen]
        return replace(self, **columns)

    def to_frame(self) -> "pd.DataFrame":
        """A row per piece. A column of the label table whose name is taken gets the prefix `table_`."""
        import pandas as pd

        columns: dict[str, Any] = {
            "path": self.paths,
            "tune": self.tunes,
            "title": self.titles,
            "label": self.labels,
            "group": self.groups,
            "version": self.versions,
            "split": self.splits,
            "bars": self.bar_counts,
            "notes": self.note_counts,
            "key": [str(Key.numbered(number)) for number in self.keys.tolist()],
        }
        for name, column in self.metadata.items():
            while name in columns:
                name = f"table_{name}"
            columns[name] = column
        return pd.DataFrame(columns)
