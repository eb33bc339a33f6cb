"""The %%score directive, which orders voices and groups them on staves and in parts."""

import re
from typing import NamedTuple

_SYMBOL = re.compile(r"[(){}]|[^\s(){}\[\]|*]+")


class Place(NamedTuple):
    """Numbers that rise down the score. Voices in ( ) share a staff, and staves in { } share a brace."""

    brace: int
    staff: int
    voice: int


def places(directive: str) -> dict[str, Place]:
    found: dict[str, Place] = {}
    brace = staff = None
    for position, symbol in enumerate(_SYMBOL.findall(directive), 1):
        if symbol in "{}":
            brace = position if symbol == "{" else None
        elif symbol in "()":
            staff = position if symbol == "(" else None
        else:
            found.setdefault(symbol, Place(brace or staff or position, staff or position, position))
    return found
