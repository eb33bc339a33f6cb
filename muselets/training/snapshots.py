"""The file from which a run resumes: a fit's Lightning checkpoint, a study's finished folds, or both."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from muselets.errors import MuseletsError
from muselets.files import atomic

# The entries that say of which fit, and of which cross-validation, the file is.
FIT = "muselets snapshot 3"
FOLDS = "muselets folds 1"


def read_snapshot(path: Path) -> dict[str, Any]:
    """Its entries; none if there is no such file."""
    if not path.exists():
        return {}
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not verify its own checksums
            if any(entry.compress_type for entry in archive.infolist()) or archive.testzip():
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(saved.get(FIT, saved.get(FOLDS)), dict):
            raise TypeError
    except Exception:  # a foreign file can fail in any way
        raise MuseletsError(f"{path} is damaged, or not a snapshot of an unfinished fit") from None
    return saved


def write_snapshot(path: Path, entries: dict[str, Any], on_warning: Callable[[str], None]) -> bool:
    """Returns whether it could. A run needs no snapshot to finish, so a full disk is only a warning."""
    content = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
    torch.save(entries, content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            partial.write_bytes(content.getbuffer())
    except OSError as error:
        on_warning(f"Going on without saving to {path}: {error.strerror}.")
        return False
    return True


def check_same(path: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a snapshot of other settings, or whose `data` has another digest."""
    for name in [*now, *before]:
        if (was := before.get(name)) != (wanted := now.get(name)):
            difference = "on other pieces or words" if name == "data" else f"with {name}={was}, not {wanted}"
            raise MuseletsError(f"{path} is from a fit {difference}")


def digest_of(values: Iterable[Any]) -> str:
    """Of bytes, of arrays of numbers or CSR matrices, and of anything whose `repr` shows all of it."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, sparse.csr_array):
            value = digest_of([value.shape, value.indptr, value.indices, value.data])
        content = value.tobytes() if isinstance(value, np.ndarray) else value
        content = content if isinstance(content, bytes) else ascii(content).encode()
        hashed.update(len(content).to_bytes(8, "little") + content)
    return hashed.hexdigest()
