"""ProdLDA's model and guide in Pyro, as a LightningModule with its data module.

The weights are plain torch parameters, so nothing enters Pyro's global store.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyro
import torch
from pyro import distributions, poutine
from pyro.infer import TraceMeanField_ELBO
from pytorch_lightning import LightningDataModule, LightningModule
from scipy.special import softmax
from torch import Generator, Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import pad
from torch.utils.data import DataLoader, Sampler
from torchmetrics import MeanMetric

from muselets.errors import MuseletsError
from muselets.matrices import checked_counts
from muselets.training.snapshots import digest_of

from ..base import split_halves
from . import MIN_GAIN, NO_LABEL, FrozenNetwork, Task, deal, steps_per_epoch
from .networks import Batch, Encoder, LabelDecoder, LabelEncoder, MixtureDecoder, ProductDecoder

_BETAS = (0.99, 0.99)  # of Adam: much momentum keeps the topics from collapsing into one
_LABEL_WEIGHT = 0.1  # as a share of its piece's words, among which one label would otherwise be lost
_SHARE_OF_GPU = 0.5  # of its free memory, that batches may keep
_one_trace_at_a_time = threading.Lock()  # Pyro keeps its effect handlers on one stack for all threads


def logistic_normal_prior(alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the Laplace approximation to Dirichlet(alpha), in the softmax basis."""
    k = len(alpha)
    return alpha.log() - alpha.log().mean(), (1 - 2 / k) / alpha + (1 / alpha).sum() / k**2


class ProdLDAModule(LightningModule):
    """Trains a stack of tasks of one shape. Each keeps the last weights that lowered its validation loss.

    After `patience` validations without a gain, a task leaves the stack for `finished`.
    """

    prior_mean: Tensor
    prior_scale: Tensor
    best_loss: Tensor
    waited: Tensor  # validations since the best

    def __init__(
        self, tasks: Sequence[Task], hyperparameters: dict[str, Any], patience: float = math.inf
    ) -> None:
        super().__init__()
        self.hparams.update(hyperparameters)
        k, words, self.patience = self.hparams["k"], tasks[0].shape.words, patience
        self.tasks, self.numbers = tasks, list(range(len(tasks)))  # those still in the stack
        self.finished: dict[int, tuple[FrozenNetwork, int]] = {}  # with their epochs
        starts, word_counts = [task.start for task in tasks], [task.word_counts for task in tasks]
        settings = (self.hparams[name] for name in ("hidden", "k", "dropout", "seed"))
        self.encoder = Encoder([each > 0 for each in word_counts], words, *settings)
        is_product = self.hparams["decoder"] == "product"
        self.decoder = (
            ProductDecoder(starts, word_counts, words) if is_product else MixtureDecoder(starts, words)
        )
        scores = [task.scores for task in tasks if task.scores]
        self.label_encoder = LabelEncoder(scores, words, k) if scores else None
        self.label_decoder = LabelDecoder(len(tasks), k, tasks[0].shape.classes) if scores else None
        mean, variance = logistic_normal_prior(torch.full((k,), float(self.hparams["alpha"])))
        self.register_buffer("prior_mean", mean.repeat(len(tasks), 1, 1))
        self.register_buffer("prior_scale", variance.sqrt().repeat(len(tasks), 1, 1))
        self.register_buffer("best_loss", torch.full((len(tasks),), math.inf))
        self.register_buffer("waited", torch.zeros(len(tasks), dtype=torch.long))
        self.elbo, self.train_loss = TraceMeanField_ELBO(), MeanMetric(nan_strategy="disable")
        self.best: list[Tensor] = []
        self.validated: list[Tensor] = []
        self.generator: Generator | None = None

    def model(self, batch: Batch, *_: Tensor) -> None:
        prior = distributions.Normal(self.prior_mean, self.prior_scale)
        with poutine.scale(scale=batch.weights[..., 0]), pyro.plate_stack("pieces", batch.lengths.shape):
            theta = pyro.sample("log_theta", prior.to_event(1)).softmax(-1)
            pyro.factor("words", self._log_likelihoods(theta, batch))  # a Multinomial needs dense counts
            if self.label_decoder is not None:
                label = distributions.Categorical(logits=self.label_decoder(theta))
                weights = (_LABEL_WEIGHT * batch.lengths).clamp(min=1) * (batch.labels != NO_LABEL)
                pyro.factor("label", weights * label.log_prob(batch.labels.clamp(min=0)))

    def guide(self, batch: Batch, mean: Tensor, scale: Tensor) -> None:
        with poutine.scale(scale=batch.weights[..., 0]), pyro.plate_stack("pieces", batch.lengths.shape):
            pyro.sample("log_theta", _SeededNormal(mean, scale, self.generator).to_event(1))

    def loss(self, batch: Batch) -> Tensor:
        """Minus the evidence lower bound per piece, summed over the fits."""
        posterior = self._encode(batch)  # before the lock, so that other threads need not wait for it
        with _one_trace_at_a_time, ExitStack() as stack:
            # Each of Pyro's checks would wait for the device. Its switch overwrites torch's own.
            stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
            stack.enter_context(pyro.validation_enabled(False))
            return self.elbo.differentiable_loss(self.model, self.guide, batch, *posterior)

    def on_train_epoch_start(self) -> None:
        # Seeded afresh, so that a resumed fit draws what an unbroken one does.
        entropy = np.random.SeedSequence([self.hparams["seed"], self.current_epoch, self.global_rank])
        self.generator = torch.Generator(self.device).manual_seed(int(entropy.generate_state(1)[0]))

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        self.train_loss.update(loss.detach())
        if self.trainer.is_last_batch:  # `self.log` at every step would add a fifth to a small fit
            mean = self.train_loss.compute()
            self.log("loss", mean, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
            self.train_loss.reset()
        return loss

    def validation_step(self, batch: tuple[Batch, Batch]) -> None:
        """Document completion: minus the log-probability of each fit's scored tokens, and their number."""
        observed, scored = batch
        theta = (self._encode(observed)[0] * (observed.lengths > 0)[..., None]).softmax(-1)
        self.validated.append(torch.stack([-self._log_likelihoods(theta, scored), scored.lengths]).sum(2))

    def on_validation_epoch_end(self) -> None:
        losses, self.validated = torch.div(*sum(self.validated)), []  # type: ignore[misc]
        loss = losses.mean()
        self.log_dict({"validation_loss": loss, "validation_perplexity": loss.exp()}, sync_dist=True)
        if not loss.isfinite():
            raise MuseletsError(
                "ProdLDA's training diverged: lower model.learning_rate, or raise trainer.precision"
            )
        if not self.trainer.sanity_checking:
            gains, tensors = losses < self.best_loss - MIN_GAIN, self._tensors()
            pairs = zip(tensors, self.best or tensors, strict=True)
            self.best = [new.where(gains[:, None, None], old.to(new.device)) for new, old in pairs]
            self.best_loss, self.waited = losses.where(gains, self.best_loss), (self.waited + 1) * ~gains

    def on_train_epoch_end(self) -> None:
        if not (is_done := (self.waited >= self.patience).cpu().numpy()).any():
            return
        self.finish(np.flatnonzero(is_done), self.current_epoch + 1)
        self.numbers = [number for number in self.numbers if number not in self.finished]
        self.trainer.should_stop = not self.numbers
        self.trainer.datamodule.tasks = [self.tasks[number] for number in self.numbers]  # type: ignore[attr-defined]
        self._keep(torch.as_tensor(np.flatnonzero(~is_done), device=self.device))

    def finish(self, places: Iterable[int], epochs: int) -> None:
        tensors = self.best or self._tensors()
        self.finished |= {self.numbers[place]: (self._frozen(tensors, place), epochs) for place in places}

    def _keep(self, places: Tensor) -> None:
        """Cut the stack down to these fits: its weights, their state in the optimiser, and its buffers."""
        [optimiser], self.best = self.trainer.optimizers, [tensor[places] for tensor in self.best]
        for owner in self.modules():
            for name, buffer in owner.named_buffers(recurse=False):
                setattr(owner, name, buffer[places])
            for name, old in owner.named_parameters(recurse=False):
                setattr(owner, name, new := nn.Parameter(old[places]))
                state = optimiser.state.pop(old).items()
                optimiser.state[new] = {key: each[places] if each.dim() else each for key, each in state}
                for group in optimiser.param_groups:
                    group["params"] = [new if each is old else each for each in group["params"]]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Under mixed precision Lightning cannot clip the gradients of a fused optimiser.
        fused = not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)
        # The fused one also rounds a tensor's last few numbers in its own way. Padding words avoids that.
        by_word = {self.encoder.embedding, self.decoder.weight}
        groups = [
            {"params": [each for each in self.parameters() if each in by_word], "fused": fused},
            {"params": [each for each in self.parameters() if each not in by_word], "foreach": True},
        ]
        return torch.optim.Adam(groups, self.hparams["learning_rate"], _BETAS)

    def get_extra_state(self) -> list[Tensor]:
        return self.best

    def set_extra_state(self, best: list[Tensor]) -> None:
        self.best = best

    def heldout_perplexity(self, X: Any) -> float:
        halves = split_halves(checked_counts(X), self.tasks[0].word_counts > 0)
        return self._frozen(self._tensors(), 0).perplexity(halves)

    def _frozen(self, tensors: list[Tensor], place: int) -> FrozenNetwork:
        words = len(self.tasks[self.numbers[place]].word_counts)
        logits, first, *arrays = (
            each[place].detach().to("cpu", torch.float32, copy=True).numpy() for each in tensors
        )
        topics = softmax(logits[:, :words].astype(np.float64), axis=1).clip(min=1e-300)
        weights, biases = [first[:words], *arrays[:2]], [bias[0] for bias in arrays[2:5]]
        shortcut = arrays[5][:words] if self.label_encoder else None
        return FrozenNetwork(weights, biases, topics, self.hparams["decoder"], shortcut)

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        mean, scale = self.encoder(batch, self.generator)
        if self.label_encoder is not None:
            labelled = self.label_encoder(batch)
            families = labelled, mean[..., labelled.shape[2] :]
            mean = torch.cat([each.log_softmax(2) + math.log(each.shape[2]) for each in families], 2)
        return mean, scale

    def _log_likelihoods(self, theta: Tensor, batch: Batch) -> Tensor:
        with torch.autocast(theta.device.type, enabled=False):  # rare words need full precision
            return self.decoder(theta.to(self.decoder.weight.dtype), batch)

    @torch.no_grad()
    def _tensors(self) -> list[Tensor]:
        """The topics' logits, the encoder's weights and biases, and any shortcut."""
        weights, biases = self.encoder.folded()
        shortcut = []
        if self.label_encoder is not None:
            weight, bias = self.label_encoder.folded()
            weights[-1][..., : bias.shape[2]], biases[-1][..., : bias.shape[2]] = 0, bias
            shortcut = [pad(weight, (0, self.hparams["k"] - bias.shape[2]))]
        return [self.decoder.word_logits(), *weights, *biases, *shortcut]


class _SeededNormal(distributions.Normal):
    """Draws from a generator of its own, so that threads repeat exactly. Each fit gets the same noise."""

    def __init__(self, mean: Tensor, scale: Tensor, generator: Generator | None) -> None:
        super().__init__(mean, scale, validate_args=False)
        self.generator = generator

    def rsample(self, sample_shape: object = ()) -> Tensor:
        return self.loc + self.scale * torch.empty_like(self.loc[0]).normal_(generator=self.generator)

    def expand(self, batch_shape: torch.Size) -> "_SeededNormal":
        return self  # the encoder gave it the plate's shape


class ProdLDAData(LightningDataModule):
    """Sparse batches of shuffled pieces, built once. Each process trains on a shard, and validates on all."""

    def __init__(self, tasks: Sequence[Task], batch_size: int) -> None:
        super().__init__()
        self.tasks, self.batch_size, self.shape = tasks, batch_size, tasks[0].shape[:2]

    def train_dataloader(self) -> DataLoader:
        assert self.trainer
        rank, processes = self.trainer.global_rank, self.trainer.world_size
        cuts = (deal(np.arange(rank, len(task.labels), processes), self.batch_size) for task in self.tasks)
        batches = []
        for cut in zip(*cuts, strict=True):
            chosen = list(zip(self.tasks, cut, strict=True))
            labels = [task.labels[rows] for task, rows in chosen]
            batches.append(Batch.of([task.train[rows] for task, rows in chosen], self.shape, labels))
        steps = steps_per_epoch(len(self.tasks[0].labels), self.batch_size * processes)
        return _loader(self._placed(batches), _CyclicSampler(len(batches), steps))

    def val_dataloader(self) -> DataLoader:
        size, halves = self.shape[0], [task.validation for task in self.tasks]
        starts = range(0, max(each.scored.shape[0] for each in halves), size)
        sides = (
            self._placed([Batch.of([each[at : at + size] for each in side], self.shape) for at in starts])
            for side in ([each.observed for each in halves], [each.scored for each in halves])
        )
        return _loader(list(zip(*sides, strict=True)))

    def digest(self) -> str:
        return digest_of([self.tasks[0].train, self.tasks[0].validation.scored, self.tasks[0].labels])

    def _placed(self, batches: list[Batch]) -> list[Batch]:
        """On the device if they fit, or else pinned for streaming."""
        assert self.trainer
        device, needed = self.trainer.strategy.root_device, sum(t.nbytes for batch in batches for t in batch)
        if device.type == "cuda" and needed > _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]:
            return [Batch(*(part.pin_memory() for part in batch)) for batch in batches]
        return [batch.to(device) for batch in batches]


class _CyclicSampler(Sampler[int]):
    """Each epoch takes the next `steps` batches in turn."""

    def __init__(self, batches: int, steps: int) -> None:
        self.batches, self.steps, self.epoch = batches, steps, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        for step in range(self.steps):
            yield (self.epoch * self.steps + step) % self.batches

    def __len__(self) -> int:
        return self.steps


def _loader(batches: Any, sampler: Sampler[int] | None = None) -> DataLoader:
    return DataLoader(batches, None, sampler=sampler, collate_fn=lambda batch: batch, generator=Generator())
