"""Saving a long fit now and then, so that it can go on after a kill."""

import hashlib
import io
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from scipy import sparse
from torch import distributed

from muselets.errors import MuseletsError
from muselets.files import atomic

FORMAT = "muselets snapshot 1"
SECONDS_APART = 2.0
TRAINING_PER_SAVE = 20  # saving may take a twentieth of the time


class Snapshots(Callback):
    """Saves and restores the round, and every process's `state_dict` and optimisers.

    A module resumes exactly if its `state_dict` holds all that changes between rounds, as tensors and
    primitives, and its random numbers follow from the seed and `current_epoch`. The module's `hparams` and
    the counts identify the fit. Only the first process touches the file; the others pass no counts.
    """

    def __init__(self, path: Path, counts: sparse.csr_array | None) -> None:
        self.path = Path(path)
        self.data = None if counts is None else _digest(counts)
        self.due = time.monotonic() + SECONDS_APART

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        saved = (
            self._read(_settings(trainer, module)) if trainer.is_global_zero and self.path.exists() else {}
        )
        rounds = trainer.strategy.broadcast(saved.get("rounds"))
        if rounds is None:
            return
        state = saved.get("states", [None])[:1]
        if trainer.world_size > 1:
            distributed.scatter_object_list(state, saved.get("states"))
        module.load_state_dict(state[0]["module"])
        for optimizer, optimizer_state in zip(trainer.optimizers, state[0]["optimizers"], strict=False):
            optimizer.load_state_dict(optimizer_state)
        progress: Any = trainer.fit_loop.epoch_progress.current
        progress.processed = progress.completed = rounds

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Not at a round's end, where the module's own hooks have yet to run.
        started = time.monotonic()
        if not trainer.strategy.broadcast(started >= self.due):
            return
        states = [{"module": module.state_dict(), "optimizers": [o.state_dict() for o in trainer.optimizers]}]
        if trainer.world_size > 1:
            own, states = states[0], states * trainer.world_size
            distributed.gather_object(own, states if trainer.is_global_zero else None)
        if trainer.is_global_zero:
            identity = {"format": FORMAT, "data": self.data, "settings": _settings(trainer, module)}
            self._write(identity | {"rounds": trainer.current_epoch, "states": states})
        now = time.monotonic()
        self.due = now + max(SECONDS_APART, TRAINING_PER_SAVE * (now - started))

    def _write(self, snapshot: dict[str, Any]) -> None:
        content = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
        torch.save(snapshot, content)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(self.path) as partial:
                partial.write_bytes(content.getbuffer())
        except OSError as error:
            raise MuseletsError(f"cannot save the snapshot {self.path}: {error.strerror}") from None

    def _read(self, settings: dict[str, str]) -> dict[str, Any]:
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # torch raises many kinds for a file that is not its own
            saved = None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise MuseletsError(f"{self.path} is not a snapshot of an unfinished fit, or is damaged")
        for name, value in settings.items():
            if (then := saved["settings"].get(name)) != value:
                raise MuseletsError(f"{self.path} is from a fit with {name}={then}, not {value}")
        if saved["data"] != self.data:
            raise MuseletsError(f"{self.path} is from a fit on other pieces or words")
        return saved


def _settings(trainer: Trainer, module: LightningModule) -> dict[str, str]:
    settings = {name: str(value) for name, value in module.hparams.items() if name != "accelerator"}
    return settings | {"processes": str(trainer.world_size)}


def _digest(counts: sparse.csr_array) -> str:
    digest = hashlib.sha256(str(counts.shape).encode())
    for array in (counts.indptr, counts.indices, counts.data):
        digest.update(array)
    return digest.hexdigest()
