"""Pieces as bytes: a JSON header, then raw columns. Nothing in them can run as code."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from muselets.score.piece import NOTE_COLUMNS, Bars, Notes, Piece

_BAR_COLUMNS = {"onset": np.float64, "duration": np.float64, "numerator": np.int32, "denominator": np.int32}


def with_header(header: Any, bodies: Iterable[bytes]) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, *bodies])


def split_header(packed: bytes) -> tuple[Any, int]:
    """The header, and the offset at which the bodies start."""
    end = 4 + int.from_bytes(packed[:4], "little")
    return json.loads(packed[4:end].decode()), end


def pack(piece: Piece) -> bytes:
    columns = [_narrowed(getattr(piece.notes, name)) for name in NOTE_COLUMNS]
    columns += [_narrowed(getattr(piece.bars, name)) for name in _BAR_COLUMNS]
    dtypes = ["" if column is None else column.dtype.str for column in columns]
    header = dtypes, len(piece.notes), piece.bars.number, piece.parts, piece.title, piece.tune, piece.warnings
    return with_header(header, (column.tobytes() for column in columns if column is not None))


def unpack(packed: bytes) -> Piece:
    (stored_dtypes, note_count, numbers, parts, title, tune, warnings), offset = split_header(packed)
    sizes = [note_count] * len(NOTE_COLUMNS) + [len(numbers)] * len(_BAR_COLUMNS)
    dtypes = [*NOTE_COLUMNS.values(), *_BAR_COLUMNS.values()]
    columns: list[np.ndarray] = []
    for stored_dtype, size, dtype in zip(stored_dtypes, sizes, dtypes, strict=True):
        if stored_dtype:
            stored = np.frombuffer(packed, stored_dtype, size, offset)
            offset += stored.nbytes
            columns.append(stored.astype(dtype))
        else:
            columns.append(np.zeros(size, dtype))
    notes = Notes(**dict(zip(NOTE_COLUMNS, columns, strict=False)))
    bars = Bars(**dict(zip(_BAR_COLUMNS, columns[len(NOTE_COLUMNS) :], strict=True)), number=tuple(numbers))
    return Piece(notes, bars, tuple(parts), title, tune, tuple(warnings))


def _narrowed(column: np.ndarray) -> np.ndarray | None:
    """The column in the smallest type that holds it exactly, or None if it is all zero."""
    if not column.any():
        return None
    for dtype in (np.int8, np.int16, np.float32):
        if np.dtype(dtype).itemsize < column.itemsize:
            with np.errstate(invalid="ignore", over="ignore"):
                narrow = column.astype(dtype)
            if (narrow == column).all():
                return narrow
    return column
