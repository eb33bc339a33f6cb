"""Pieces as bytes: a JSON header, then raw columns. Nothing in them can run as code."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from muselets.score.piece import NOTE_COLUMNS, Bars, Notes, Pedal, Piece, Tempo

_BAR_COLUMNS = {"onset": np.float64, "duration": np.float64, "numerator": np.int32, "denominator": np.int32}
_TEMPO_COLUMNS = {"onset": np.float64, "beat": np.float64}
_PEDAL_COLUMNS = {"onset": np.float64, "depth": np.int16, "part": np.int16}
_NARROW_TYPES = tuple(map(np.dtype, ("i1", "i2", "f4")))
_TABLES: tuple[Mapping[str, type], ...] = (NOTE_COLUMNS, _BAR_COLUMNS, _TEMPO_COLUMNS, _PEDAL_COLUMNS)


def with_header(header: Any, bodies: Iterable[bytes]) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, *bodies])


def split_header(packed: bytes) -> tuple[Any, int]:
    """The header, and the offset at which the bodies start."""
    end = 4 + int.from_bytes(packed[:4], "little")
    return json.loads(packed[4:end].decode()), end


def pack(piece: Piece) -> bytes:
    tables = (piece.notes, piece.bars, piece.tempo, piece.pedal)
    layout, bodies = [], []
    for table, names in zip(tables, _TABLES, strict=True):
        columns = [] if table is None else [getattr(table, name) for name in names]
        with np.errstate(invalid="ignore", over="ignore"):
            narrowed = list(map(_narrowed, columns))
        dtypes = ["" if column is None else column.dtype.str for column in narrowed]
        layout.append((len(columns[0]), dtypes) if columns else None)
        bodies += [column.tobytes() for column in narrowed if column is not None]
    texts = piece.bars.number, piece.parts, piece.title, piece.tune, piece.warnings
    return with_header((layout, *texts, piece.has_bars), bodies)


def unpack(packed: bytes) -> Piece:
    (layout, numbers, parts, title, tune, warnings, has_bars), offset = split_header(packed)
    tables: list[list[Any]] = []
    for stored_table, dtypes in zip(layout, _TABLES, strict=True):
        columns: list[np.ndarray] = []
        tables.append(columns)
        if stored_table is None:
            continue
        size, stored_dtypes = stored_table
        for stored_dtype, dtype in zip(stored_dtypes, dtypes.values(), strict=True):
            if stored_dtype:
                stored = np.frombuffer(packed, stored_dtype, size, offset)
                offset += stored.nbytes
                columns.append(stored.astype(dtype))
            else:
                columns.append(np.zeros(size, dtype))
    notes, bars, tempo, pedal = tables
    barred = Bars(**dict(zip(_BAR_COLUMNS, bars, strict=True)), number=tuple(numbers))
    playing = Tempo(*tempo) if tempo else None, Pedal(*pedal) if pedal else None
    return Piece(Notes(*notes), barred, tuple(parts), title, tune, tuple(warnings), *playing, has_bars)


def _narrowed(column: np.ndarray) -> np.ndarray | None:
    """The column in the smallest type that holds it exactly, or None if it is all zero."""
    if (raw := column.tobytes()) == bytes(len(raw)):  # comparing bytes is quicker than calling NumPy
        return None
    for dtype in _NARROW_TYPES:
        if dtype.itemsize < column.itemsize and column.astype(dtype).astype(column.dtype).tobytes() == raw:
            return column.astype(dtype)
    return column
