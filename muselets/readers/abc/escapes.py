"""Accented letters and symbols in ABC text: \\'e, &eacute; and \\u00e9 are all é."""

import html
import re
import unicodedata

_ACCENTS = {
    "`": "\u0300",
    "'": "\u0301",
    "^": "\u0302",
    "~": "\u0303",
    "=": "\u0304",
    "u": "\u0306",
    ".": "\u0307",
    '"': "\u0308",
    "o": "\u030a",
    "H": "\u030b",
    "v": "\u030c",
    "c": "\u0327",
    ",": "\u0327",
    ";": "\u0328",
}
_LETTERS = {
    **{"ss": "ß", "AE": "Æ", "ae": "æ", "OE": "Œ", "oe": "œ", "AA": "Å", "aa": "å"},
    **{"/O": "Ø", "/o": "ø", "/L": "Ł", "/l": "ł", "DH": "Ð", "dh": "ð", "TH": "Þ", "th": "þ"},
}
_MNEMONIC = rf"(?P<letter>{'|'.join(_LETTERS)})|(?P<accent>[{re.escape(''.join(_ACCENTS))}][A-Za-z])"
_ESCAPE = re.compile(
    rf"""
      (?P<entity>&\#?\w{{1,31}};)
    | \\(?:u(?P<short>[0-9a-fA-F]{{4}})|U(?P<long>[0-9a-fA-F]{{8}}))
    | \\(?P<plain>[\\%&$])
    | (?P<brace>\{{)?\\(?:{_MNEMONIC})(?(brace)\}})
    """,
    re.VERBOSE,
)


def unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    if code := escape["short"] or escape["long"]:
        return html.unescape(f"&#x{code};")
    if accent := escape["accent"]:
        return unicodedata.normalize("NFC", accent[1] + _ACCENTS[accent[0]])
    return escape["plain"] or _LETTERS.get(escape["letter"]) or html.unescape(escape["entity"])
