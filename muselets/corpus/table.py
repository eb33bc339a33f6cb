"""Reading a label table as people save it: CSV, TSV or xlsx."""

import codecs
import csv
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from muselets.corpus.cache import Cache
from muselets.corpus.corpus import Notice
from muselets.errors import MuseletsError

MAX_TABLE_BYTES = 2**30  # also for a workbook, unpacked
_MAX_SHEET_ROWS = 2**20  # Excel's own limit
_MAX_ROWS_ABOVE_HEADER = 100

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A short table says little about its code page, so rare ones would spoil more guesses than they save.
_CODE_PAGES = (*(f"cp{page}" for page in (*range(1250, 1257), 932, 949, 950)), "gb18030", "mac-roman")

Sheet = Iterable[list[str]]


class Row(NamedTuple):
    line: int  # from 1; 0 for a row that no table holds
    path: str
    label: str
    group: str = ""
    tune: str = ""
    title: str = ""


def tidy(text: str) -> str:
    """Text without the differences that nobody can see: outer spaces, and how accents are composed."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\u200b\ufeff"))


def read_table(path: Path, cache: Cache) -> tuple[list[Row], list[Notice]]:
    """The rows under the first header that has `path` and `label`. Every cell stays text."""
    try:
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise MuseletsError("this format is not read; save it as xlsx or CSV")
        _check_size(path.stat().st_size)
        data = path.read_bytes()
        encoding = None if data.startswith(b"PK\3\4") else _encoding(data, cache)
        for sheet in _text_sheets(data.decode(encoding, "replace")) if encoding else _workbook_sheets(data):
            if rows := _rows(sheet, delimited=bool(encoding)):
                if encoding not in _CODE_PAGES or data.isascii():
                    return rows, []
                advice = f"read as {encoding}; if accents look wrong, save it as UTF-8"
                return rows, [Notice("guessed code page", path.name, advice)]
        raise MuseletsError("it needs a header with the columns 'path' and 'label', and rows below it")
    except OSError as error:
        raise MuseletsError(f"label table {path}: {error.strerror}") from error
    except csv.Error as error:
        raise MuseletsError(f"label table {path}: {error}; is a quotation mark left open?") from error
    except MuseletsError as error:
        raise MuseletsError(f"label table {path}: {error}") from error


def _check_size(size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise MuseletsError(f"it has more than {MAX_TABLE_BYTES:,} bytes, the limit")


def _encoding(data: bytes, cache: Cache) -> str:
    """Kept in the cache, as chardet takes longer to start than a cached corpus takes to load."""
    key = cache.key(data, "encoding")
    if known := cache.get(key):
        return known.decode()
    import chardet

    guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_UNICODE + _CODE_PAGES)
    encoding = codecs.lookup(guess["encoding"] or "utf-8").name
    cache.put(key, encoding.encode())
    return encoding


def _text_sheets(text: str) -> Iterator[Sheet]:
    """The text split by each delimiter in turn: only the right one shows the header."""
    for delimiter in ",;\t|":
        yield csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _workbook_sheets(data: bytes) -> list[Sheet]:
    import openpyxl

    sheets: list[Sheet] = []
    try:
        _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that openpyxl leaves out
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets.append([list(map(_as_shown, row)) for row in islice(sheet.rows, _MAX_SHEET_ROWS)])
    except MuseletsError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        raise MuseletsError("it is not a readable xlsx workbook; save it as xlsx or CSV") from error
    return sheets


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value % 1 == 0:
        padded = not cell.number_format.strip("0")  # the format 000 shows 7 as 007
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _rows(sheet: Sheet, delimited: bool) -> list[Row]:
    lines = enumerate((list(map(tidy, cells)) for cells in sheet), start=1)
    for _, cells in islice(lines, _MAX_ROWS_ABOVE_HEADER + 1):
        header = [cell.casefold() for cell in cells]
        if "path" in header and "label" in header:
            break
    else:
        return []
    names = Row._fields[1:]
    if repeated := [name for name in names if header.count(name) > 1]:
        raise MuseletsError(f"it has more than one column '{repeated[0]}'")
    columns = [header.index(name) if name in header else -1 for name in names]
    rows = []
    for line, cells in lines:
        if not any(cells):
            continue
        row = Row(line, *[cells[column] if 0 <= column < len(cells) else "" for column in columns])
        if delimited and any(cells[len(header) :]):
            raise MuseletsError(f"row {line} has more cells than the header; quote text with a delimiter")
        if delimited and "\n" in row.path + row.label + row.group:
            raise MuseletsError(f"row {line} runs over several lines; is a quotation mark left open?")
        rows.append(row)
    return rows
