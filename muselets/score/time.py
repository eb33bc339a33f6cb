"""Exact musical time.

Times are floats in quarter notes that lie on a fine grid, so a triplet has the same value however it was
summed. Compare sums of times as `ticks`.
"""

import numpy as np
from numpy.typing import ArrayLike

TICKS_PER_QUARTER = 2**10 * 3**3 * 5**2 * 7 * 11 * 13
# A tuplet of 17 or 19 falls between ticks: times this close count as equal.
TICK_TOLERANCE = 64


def ticks(quarters: ArrayLike) -> np.ndarray:
    return np.rint(np.multiply(quarters, TICKS_PER_QUARTER, dtype=np.float64)).astype(np.int64)


def snapped(quarters: ArrayLike) -> np.ndarray:
    return ticks(quarters) / TICKS_PER_QUARTER
