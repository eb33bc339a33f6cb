"""Titles and part names."""

import re

_BLANKS = re.compile(r"[\s\0-\x1f\x7f-\x9f]+")


def one_line(text: str) -> str:
    """Without line breaks, padding or control characters."""
    return _BLANKS.sub(" ", text).strip()
