"""The failures that end a command with one line and no traceback."""

from muselets.errors import MuseletsError

EXPECTED = (MuseletsError, OSError, MemoryError)


def one_line(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Try fewer pieces, words.max_words, or model.inference=online"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join("".join(c if c.isprintable() else " " for c in str(error)).split())
