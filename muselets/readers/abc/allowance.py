"""A cap, for a whole file, on what a few characters can stand for."""

from muselets.score.limits import MAX_BARS, MAX_NOTES, check_limit


class Allowance:
    def __init__(self) -> None:
        self._bars = 0
        self._characters = 0

    def spend_bars(self, count: int) -> None:
        check_limit(self._bars + count, MAX_BARS, "bars of multi-bar rest")
        self._bars += count

    def spend_characters(self, count: int) -> None:
        check_limit(self._characters + count, MAX_NOTES, "characters from macros")
        self._characters += count
