"""Bar numbers for the formats that may leave them out."""

import re
from collections.abc import Mapping
from dataclasses import replace

from muselets.score import Bars

_NUMBER = re.compile(r"\d{1,9}")


def numbered(bars: Bars, printed: Mapping[int, str]) -> Bars:
    """Number the bars on from those whose index is in `printed`.

    A pickup is bar 0. The second half of a bar that a repeat sign splits keeps the first half's number.
    """
    upbeats = (bars.lead_in() > 0).tolist()
    given = {bar: int(found[0]) for bar, text in printed.items() if (found := _NUMBER.match(text))}
    first = min(given, default=None)
    count = 0 if first is None else given[first] - 1 - upbeats[:first].count(False)
    numbers = []
    for bar, upbeat in enumerate(upbeats):
        if bar in given:
            count = given[bar]
        elif not upbeat and given.get(bar + 1) != count + 1:
            count += 1
        numbers.append(printed.get(bar) or str(max(count, 0)))
    return replace(bars, number=tuple(numbers))
