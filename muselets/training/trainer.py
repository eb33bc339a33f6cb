"""The one place that builds a Lightning Trainer."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from .monitor import Monitor

_CHATTY_LOGGERS = (
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators.cuda",
    "lightning_fabric.utilities.rank_zero",
    "lightning_fabric.utilities.distributed",
)
_NEEDLESS_WARNINGS = (
    r".*(configure_optimizers` returned `None`|isinstance\(treespec, LeafSpec\)|PU available but not used"
    r"|does not have many workers|`srun` command is available)"
)
_this_thread = threading.local()


def run(
    module: LightningModule,
    batches: Iterable[Any],
    *,
    device: torch.device,
    max_rounds: int,
    monitor: Monitor | None = None,
    devices: int = 1,
    num_nodes: int = 1,
) -> None:
    """Train `module` in place. A round is one pass over `batches`; `trainer.should_stop` ends the fit early."""
    with _quietly():
        trainer = Trainer(
            accelerator=device.type,
            devices=1,
            plugins=[LightningEnvironment()],  # whatever Slurm's variables say
            max_epochs=max_rounds,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        try:
            trainer.fit(module, batches)
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                signal.signal(signal.SIGINT, signal.default_int_handler)
                raise KeyboardInterrupt from None
            raise


def _is_wanted(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO or not getattr(_this_thread, "is_training", False)


@contextmanager
def _quietly() -> Iterator[None]:
    """Drop Lightning's banners in this thread only: swapping log levels would race between threads."""
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).addFilter(_is_wanted)
    warnings.filterwarnings("ignore", _NEEDLESS_WARNINGS)
    _this_thread.is_training = True
    try:
        yield
    finally:
        _this_thread.is_training = False
