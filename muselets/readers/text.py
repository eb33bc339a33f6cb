"""The text of a **kern or ABC file."""

from charset_normalizer import from_bytes

from muselets.score.limits import check_limit

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINES = 2_000_000
MAX_PIECES = 100_000  # in one file

# In order of preference. UTF-16 and UTF-32 need their byte-order marks.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    # Music looks like noise to the library's measure of mess, so that may neither reject nor rank.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=32, threshold=100, preemptive_behaviour=False
    )
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=""))


def lines_of(data: bytes) -> list[str]:
    """Lines, whichever way they end, without the byte-order marks that joined files keep."""
    check_limit(len(data), MAX_TEXT_BYTES, "bytes of text")
    text = decode(data).replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n")
    lines = text.replace("\r", "\n").split("\n", MAX_LINES)
    check_limit(len(lines), MAX_LINES, "lines")
    return lines
