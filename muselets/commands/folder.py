"""Choosing where a run's files go."""

import os
import secrets
from datetime import datetime
from pathlib import Path

from muselets.errors import MuseletsError

_SIGNS_OF_A_RUN = (
    "metrics.json",
    "config.yaml",
    "multirun.yaml",
    "report.html",
    "predictions.csv",
    "matches.csv",
)


def unique_name() -> str:
    """The date and time, with a suffix that keeps apart runs started in the same second."""
    return f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"


def choose_folder(asked: str | None) -> Path:
    """Check the folder without creating it, so that a run that fails early leaves nothing behind."""
    folder = (
        Path("outputs", unique_name()) if asked in (None, "", "null") else Path(str(asked))
    ).expanduser()
    if sign := next((name for name in _SIGNS_OF_A_RUN if (folder / name).exists()), None):
        raise MuseletsError(f"{folder} holds an earlier run ({sign}). Choose another output_dir")
    check_writable(folder, "output_dir")
    return folder


def check_writable(folder: Path, setting: str) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise MuseletsError(f"{existing} is not a folder that can be written to. Choose another {setting}")
