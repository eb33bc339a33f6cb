"""The text of a **kern or ABC file."""

from charset_normalizer import from_bytes

# Short texts with one accented letter are misread when every code page competes.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    return str(from_bytes(data, cp_isolation=_ENCODINGS, threshold=100).best() or "")


def lines_of(data: bytes) -> list[str]:
    """Lines, whichever way they end, without the byte-order marks that joined files keep."""
    text = decode(data).replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", "\n").split("\n")
