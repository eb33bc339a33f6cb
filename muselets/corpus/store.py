"""A sequence of pieces that stay packed until asked for, on disk once they outgrow a budget."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from muselets.corpus.packing import unpack
from muselets.errors import MuseletsError
from muselets.score import Piece

MEMORY_BUDGET_BYTES = 128 * 2**20


class Store:
    """Bytes that are appended once and read many times, from any thread."""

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


class Pieces(Sequence[Piece]):
    """Each access unpacks a fresh `Piece`. Slices and `take` are views of the same store."""

    def __init__(self, store: Store, spans: ArrayLike) -> None:
        self._store = store
        self._spans = np.asarray(spans, np.int64).reshape(-1, 2)  # start and size

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, index: int) -> Piece: ...
    @overload
    def __getitem__(self, index: slice) -> "Pieces": ...
    def __getitem__(self, index: int | slice) -> "Piece | Pieces":
        spans = self._spans[index]
        return unpack(self._store.read(*spans.tolist())) if spans.ndim == 1 else Pieces(self._store, spans)

    def __iter__(self) -> Iterator[Piece]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: ArrayLike) -> "Pieces":
        """The pieces at these indices, or under this mask."""
        return Pieces(self._store, self._spans[np.asarray(rows)] if np.size(rows) else [])

    def __reduce__(self) -> tuple[Any, ...]:
        # scikit-learn's `n_jobs` copies its input to other processes, where the store's file is not open.
        return _copied, ([self._store.read(*span) for span in self._spans.tolist()],)


def _copied(packed_pieces: list[bytes]) -> Pieces:
    store = Store()
    return Pieces(store, [(store.append(packed), len(packed)) for packed in packed_pieces])


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which fails again on a full disk
        file.close()
