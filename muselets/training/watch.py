"""Reporting each round to the caller and to TensorBoard."""

import time
from contextlib import suppress

from pytorch_lightning import Callback, LightningModule, Trainer

from muselets.errors import MuseletsError

from .monitor import Monitor

_TRAINING_PER_EVALUATION = 10  # held-out perplexity may take a tenth of the time
_FIRST_ROUNDS = 5  # always evaluated, so that even a quick fit draws a curve


class Watch(Callback):
    """Passes on the module's `figures` each round, and now and then its `heldout_perplexity(counts)`."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.latest: dict[str, float] = {}
        self.next_evaluation = 0.0

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        number = trainer.current_epoch + 1
        figures = {name: float(value) for name, value in getattr(module, "figures", {}).items()}
        evaluate = getattr(module, "heldout_perplexity", None)
        started = time.monotonic()
        is_due = number <= _FIRST_ROUNDS or started >= self.next_evaluation or _is_last_round(trainer)
        if evaluate and self.monitor.heldout is not None and is_due:
            with suppress(MuseletsError):  # held-out pieces with nothing to score must not stop the fit
                figures["perplexity"] = evaluate(self.monitor.heldout)
            self.next_evaluation = started + _TRAINING_PER_EVALUATION * (time.monotonic() - started)
        self.latest |= figures
        if trainer.logger:
            trainer.logger.log_metrics(figures, number)
        if self.monitor.on_round:
            self.monitor.on_round(number, figures)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.logger:
            final = {f"final/{name}": value for name, value in self.latest.items()}
            trainer.logger.log_hyperparams(dict(module.hparams), final)


def _is_last_round(trainer: Trainer) -> bool:
    return trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
