"""What a caller asks of a fit: logs, snapshots and Trainer arguments. It imports no Lightning."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muselets.checks import check_choice
from muselets.errors import MuseletsError

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger

# Trainer arguments that have no effect on a model without gradients, or without validation batches.
GRADIENT_OPTIONS = frozenset(
    {"accumulate_grad_batches", "detect_anomaly", "gradient_clip_algorithm", "gradient_clip_val", "precision"}
)
VALIDATION_OPTIONS = frozenset(
    {
        "check_val_every_n_epoch",
        "inference_mode",
        "limit_val_batches",
        "num_sanity_val_steps",
        "val_check_interval",
    }
)
_TEST_OPTIONS = frozenset({"limit_predict_batches", "limit_test_batches"})  # only `Trainer.fit` is called
# Lightning would divide by zero, or train on nothing.
_NEVER_ZERO = (
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "limit_train_batches",
    "val_check_interval",
)


@dataclass(frozen=True)
class Monitor:
    """Passed to `fit` to follow it. Nothing here changes the fitted model.

    Attributes
    ----------
    log_dir
        Short for a `TensorBoardLogger` that writes straight into this folder.
    heldout
        Input whose perplexity is logged now and then, if the model measures one.
    on_round
        Called after each epoch with its number, from 1, and the logged metrics.
    snapshot
        A long fit saves its state to this file now and then, and resumes from it if it exists.
    logger
        A Lightning logger, which gets what the module passes to `self.log`.
    on_warning
        Is told if the snapshot cannot be saved.
    """

    log_dir: Path | None = None
    heldout: Any = None
    on_round: Callable[[int, dict[str, float]], None] | None = None
    snapshot: Path | None = None
    logger: "Logger | None" = None
    on_warning: Callable[[str], None] = warnings.warn


def check_trainer_options(options: Mapping[str, Any] | None, *, refused: Collection[str] = ()) -> None:
    """Refuse a key that Lightning's Trainer does not have, or one of `refused`, which has no effect."""
    if options is not None and not isinstance(options, Mapping):
        raise MuseletsError(f"trainer must be a dict of Lightning's Trainer arguments, not {options!r}")
    if not options:
        return
    from pytorch_lightning import Trainer

    known = inspect.signature(Trainer).parameters
    for key in options:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            hint = f". Did you mean '{close[0]}'?" if close else ""
            raise MuseletsError(f"Lightning's Trainer has no argument '{key}'{hint}")
        if key in refused or key in _TEST_OPTIONS:
            raise MuseletsError(f"trainer.{key} would have no effect on this model: leave it out")
        if key in _NEVER_ZERO and isinstance(options[key], int | float) and options[key] <= 0:
            raise MuseletsError(f"trainer.{key} must be above 0")
    check_choice("trainer.strategy", options.get("strategy", "auto"), ("auto", "ddp"))
