"""Expectation-maximisation under Lightning, for the models that learn without gradients."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import distributed

from muselets.training.devices import count_devices
from muselets.training.monitor import Monitor
from muselets.training.snapshots import digest_of
from muselets.training.trainer import fit


def fit_with_lightning(
    method: Any, device_name: str, options: dict[str, Any], monitor: Monitor | None
) -> None:
    device = torch.device(device_name)
    if count_devices(options["devices"], options["num_nodes"], device) * options["num_nodes"] > 1:
        method.leave_device()  # so that it can be sent to processes that have other GPUs
    fit(EMModule(method), None, device=device, options=options, monitor=monitor)


class EMModule(LightningModule):
    """An epoch is one step, which is a whole round of an `EM`: Lightning's cost per step stays small."""

    def __init__(self, method: Any) -> None:
        super().__init__()
        self.method, self.heldout_perplexity = method, method.heldout_perplexity
        self.automatic_optimization = False
        self.hparams.update(method.settings)

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            self.method.join(self.trainer.strategy)

    def training_step(self, _: int) -> None:
        self.method.advance()
        [value] = self.method.trace[-1]
        self.log(self.method.metric, torch.tensor(value))
        self.optimizers().step()  # type: ignore[union-attr]  # a stand-in, which advances `global_step`
        has_converged = bool(self.method.has_converged())
        self.trainer.should_stop = self.trainer.strategy.reduce_boolean_decision(has_converged)

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> range:
        return range(1)

    def digest(self) -> str:
        return digest_of([self.method.counts])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = {name: torch.as_tensor(array).cpu() for name, array in self.method.arrays().items()}
        checkpoint["trace"], checkpoint["arrays"] = self.method.trace, [own] * self.trainer.world_size
        if self.trainer.world_size > 1:
            distributed.gather_object(own, checkpoint["arrays"] if self.global_rank == 0 else None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.method.trace = checkpoint["trace"]
        for name, array in self.method.arrays().items():
            torch.as_tensor(array).copy_(checkpoint["arrays"][self.global_rank][name])
