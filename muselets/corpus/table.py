"""Reading a label table as people save it: CSV, TSV or xlsx."""

import csv
import io
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from muselets.errors import MuseletsError

MAX_TABLE_BYTES = 2**30
_MAX_ROWS_ABOVE_HEADER = 100

Sheet = Iterator[Sequence[object]]


class Row(NamedTuple):
    line: int
    path: str
    label: str
    group: str = ""
    tune: str = ""
    title: str = ""


def tidy(text: str) -> str:
    """Text without the differences that nobody can see: outer spaces, and how accents are composed."""
    return unicodedata.normalize("NFC", text.strip())


def read_table(path: Path) -> list[Row]:
    """The rows under the first header that has `path` and `label`. Every cell stays text."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise MuseletsError(f"it is larger than {MAX_TABLE_BYTES:,} bytes, the limit")
        data = path.read_bytes()
        for sheet in _workbook_sheets(data) if data.startswith(b"PK\3\4") else _text_sheets(data):
            if rows := _rows(sheet):
                return rows
        raise MuseletsError("it needs a header with the columns 'path' and 'label', and rows below it")
    except OSError as error:
        raise MuseletsError(f"label table {path}: {error.strerror}") from error
    except (MuseletsError, csv.Error) as error:
        raise MuseletsError(f"label table {path}: {error}") from error


def _text_sheets(data: bytes) -> Iterator[Sheet]:
    """The text split by each delimiter in turn: only the right one shows the header."""
    from charset_normalizer import from_bytes

    text = str(from_bytes(data).best() or "")
    for delimiter in ",;\t|":
        yield csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _workbook_sheets(data: bytes) -> Iterator[Sheet]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl leaves out
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                yield iter(list(sheet.values))
    except Exception as error:  # openpyxl has no error type of its own
        raise MuseletsError("it is not a readable xlsx workbook; save it as xlsx or CSV") from error


def _rows(sheet: Sheet) -> list[Row]:
    lines = enumerate(([_text(cell) for cell in cells] for cells in sheet), start=1)
    for line, cells in lines:
        header = [cell.casefold() for cell in cells]
        if "path" in header and "label" in header:
            break
        if line > _MAX_ROWS_ABOVE_HEADER:
            return []
    else:
        return []
    columns = [header.index(name) if name in header else None for name in Row._fields[1:]]
    return [
        Row(
            line, *(cells[column] if column is not None and column < len(cells) else "" for column in columns)
        )
        for line, cells in lines
        if any(cells)
    ]


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return tidy(cell)
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)
