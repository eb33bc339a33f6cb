"""Colours that stay apart under the common kinds of colour blindness."""

import numpy as np

INK, MUTED, RULE, FAINT = "#222222", "#666666", "#bbbbbb", "#e8e8e8"
# Okabe and Ito's colours, but for the yellow, which is too pale for dots.
LABELS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#222222")
BLUE, ORANGE, GREEN = LABELS[:3]
# Petroff's sequence of ten.
TOPICS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
_RAMP = np.array([[247, 250, 253], [158, 202, 225], [49, 130, 189], [8, 48, 107]])


def topic_colour(index: int) -> str:
    return TOPICS[index % len(TOPICS)]


def shade(share: float) -> str:
    """From nearly white at 0 to dark blue at 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _RAMP.T)
