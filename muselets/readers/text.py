"""The text of a **kern or ABC file."""

from collections.abc import Iterator

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    return str(from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best() or "")


def lines_of(data: bytes) -> Iterator[tuple[int, str]]:
    """Numbered lines without outer blanks, or the byte-order marks of files that were joined."""
    text = (
        decode(data).replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    )
    return enumerate(map(str.strip, text.split("\n")), 1)
