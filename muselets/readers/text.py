"""The text of a **kern or ABC file, or of a label table."""

import codecs
from collections.abc import Sequence
from contextlib import suppress

from muselets.score.limits import check_limit

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINES = 2_000_000
MAX_PIECES = 100_000  # in one file

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(data: bytes, code_pages: Sequence[str] = ("cp1252", "latin-1")) -> str:
    """Python's name for the form of Unicode, or the likeliest of these code pages."""
    # chardet takes longer to start than `predict` takes to read a score, and nearly all files are UTF-8.
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode()[:4]:
            return "utf-8"
    import chardet

    guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=[*_UNICODE, *code_pages])
    return codecs.lookup(guess["encoding"] or code_pages[0]).name


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace")


def lines_of(data: bytes) -> list[str]:
    """Lines, whichever way they end, without the byte-order marks that joined files keep."""
    check_limit(len(data), MAX_TEXT_BYTES, "bytes of text")
    text = decode(data).replace("\ufeff", "")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n", MAX_LINES)
    check_limit(len(lines), MAX_LINES, "lines")
    return lines
