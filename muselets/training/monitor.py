"""How a caller watches a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scipy import sparse


@dataclass(frozen=True)
class Monitor:
    """Passed to `fit`. Nothing here changes the fitted model."""

    log_dir: Path | None = None  # where TensorBoard events go
    heldout: sparse.csr_array | None = None  # counts whose perplexity is logged as the fit goes
    on_round: Callable[[int, dict[str, float]], None] | None = None  # gets the round and its figures
    snapshot: Path | None = None  # a long fit saves its state here now and then, and resumes from it
