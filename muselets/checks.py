"""Checks on settings, with messages in the user's terms."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from muselets.errors import MuseletsError


def check_whole(name: str, value: object, low: int, high: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not low <= int(value) <= (math.inf if high is None else high):  # type: ignore[call-overload]
        bounds = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise MuseletsError(f"{name} must be a whole number {bounds}, not {value!r}")


def check_number(name: str, value: object, above: float, high: float = math.inf) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and above < number <= high):
        bounds = f"above {above:g}" + (f" and at most {high:g}" if math.isfinite(high) else "")
        raise MuseletsError(f"{name} must be a number {bounds}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        raise MuseletsError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
