"""How a caller follows a long job."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Watcher:
    progress: Callable[[str, int, int | None], None] = lambda stage, done, total: None
    notice: Callable[[str], None] = lambda sentence: None  # for what should not wait until the end
    log_dir: Path | None = None  # for TensorBoard
    snapshot: Path | None = None  # where a long fit keeps the state from which it resumes

    @property
    def heldout_snapshot(self) -> Path | None:
        """The same for the second fit, which leaves a tenth out."""
        return self.snapshot and self.snapshot.with_name(f".{self.snapshot.name}.heldout")
