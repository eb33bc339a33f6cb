"""The classifiers that learn by gradient, as torch modules that Lightning trains. Only fitting imports this.

A fold is too small to pay for a Trainer of its own, so one module holds many. They share no weights and no
optimiser state: each gives exactly what it would alone.
"""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.callbacks import EarlyStopping
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import multiclass_accuracy

from muselets.cores import available_cores, map_on_cores
from muselets.training.monitor import Monitor
from muselets.training.splits import inner_folds
from muselets.training.trainer import fit

from .base import Problem
from .gram import cholesky
from .least_squares import padded_stack, regression

_STEP_VALUES = 1 << 20  # the most in one step's activations, which should stay in the cache
_SVM_TOLERANCE = 1e-4  # of the loss, per epoch
_HESSIAN_ROUNDS, _HESSIAN_WORK = 5, 2e8  # the most multiply-adds in a round
_TUNING_ROWS = 1500
_INNER_FOLDS = 3
_RESTARTS = 3  # so small a network often stops at a poor minimum
_GAIN = 3  # starts the hidden units off the linear part of their curve

_accuracy = partial(multiclass_accuracy, average="micro", ignore_index=-1, validate_args=False)
# Patience must never run out, which would let one fold stop the others.
_stop = partial(EarlyStopping, patience=10**9)


class Run(NamedTuple):
    """Where a module is trained, with which of the user's Trainer arguments, and who watches."""

    device: str
    options: dict[str, Any] | None
    monitor: Monitor | None

    def fit(self, module: LightningModule, data: "FullBatches", **defaults: Any) -> None:
        monitor = self.monitor and dataclasses.replace(self.monitor, snapshot=None)  # too short to resume
        options = copy.deepcopy(self.options)  # callbacks keep state
        device = torch.device(self.device)
        if self.options or "log_every_n_steps" not in defaults:  # a user's callback may watch every step
            defaults["log_every_n_steps"] = 1
        fit(module, data, device=device, options=options, monitor=monitor, **defaults)


class FullBatches(LightningDataModule):
    """Each batch holds all the pieces of its problems: their inputs, and labels with -1 for padding."""

    def __init__(self, training: Any) -> None:
        super().__init__()
        self.training = training

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.training, batch_size=None, collate_fn=lambda batch: batch)


class ValidatedBatches(FullBatches):
    def __init__(self, training: Any, validation: Any) -> None:
        super().__init__(training)
        self.validation = validation

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.validation, batch_size=None, collate_fn=lambda batch: batch)


class Task(NamedTuple):
    """Networks of one size on one split of a problem: one for each of `decays`."""

    problem: Problem
    is_held: np.ndarray
    hidden: int
    decays: list[float]
    fold: int = 0

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Padded to sizes that depend on this task alone, as another size would round sums differently."""
        columns, pieces = self.problem.features.shape[1], int((~self.is_held).sum())
        return -(-columns // 4) * 4, -(-pieces // 32) * 32, self.problem.classes, self.hidden


class MLP(nn.Module):
    """A stack of networks with one hidden layer, for tasks of one shape. Each has one row of `weights`."""

    decays: Tensor

    def __init__(self, tasks: Sequence[Task], seed: int) -> None:
        super().__init__()
        self.tasks, (columns, _, classes, hidden) = tasks, tasks[0].shape
        self.sizes, self.hidden = (hidden * columns, classes * hidden, classes), hidden
        self.register_buffer("decays", torch.tensor([task.decays for task in tasks]).view(-1, 1))
        weights = np.zeros((len(tasks), len(tasks[0].decays), sum(self.sizes)), np.float32)
        for task, rows in zip(tasks, weights, strict=True):  # drawn apart, so as not to depend on the stack
            width = task.problem.features.shape[1]
            first = np.tile(np.arange(columns) < width, hidden) * _GAIN / width**0.5
            spread = np.concatenate([first, np.full(classes * hidden, hidden**-0.5), np.zeros(classes)])
            rows[:] = np.random.default_rng([seed, task.fold]).uniform(-1, 1, rows.shape) * spread
        self.weights = nn.Parameter(torch.from_numpy(weights).flatten(0, 1))

    def layers(self) -> tuple[Tensor, Tensor, Tensor]:
        """Hidden weights by task, as its networks share inputs; output weights and biases by network."""
        first, second, bias = self.weights.split(self.sizes, dim=1)
        first = first.reshape(len(self.tasks), -1, self.sizes[0] // self.hidden)
        return first, second.view(len(second), -1, self.hidden), bias[:, :, None]

    def forward(self, inputs: Tensor) -> Tensor:
        """From tasks x columns x pieces to logits: tasks x decays x classes x pieces."""
        first, second, bias = self.layers()
        hidden = torch.bmm(first, inputs).sigmoid_().view(len(second), self.hidden, -1)
        return torch.baddbmm(bias, second, hidden).unflatten(0, (len(first), -1))

    def batch(self, held: bool, device: str) -> tuple[Tensor, Tensor]:
        """The training or held-out pieces of the tasks."""
        chosen = [(task.problem, task.is_held == held) for task in self.tasks]
        pieces = -(-max(rows.sum() for _, rows in chosen) // 32) * 32
        inputs = padded_stack(
            [each.features[rows].T for each, rows in chosen], (self.tasks[0].shape[0], pieces)
        )
        labels = padded_stack([each.labels[rows] for each, rows in chosen], (pieces,), fill=-1)
        return inputs.float().to(device), labels[:, None, None].to(device)


class CrossEntropy(torch.autograd.Function):
    """Summed over logits whose third dimension is the classes, where torch's own is slow."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        context.chances, context.is_piece = logits.softmax(2), labels >= 0
        context.own = labels.relu().expand(-1, logits.shape[1], -1, -1)
        return -(context.chances.gather(2, context.own).clamp_(min=1e-37).log_() * context.is_piece).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        scale = (gradient * context.is_piece).to(context.chances.dtype)
        return context.chances.mul_(scale).scatter_add_(2, context.own, -scale.expand_as(context.own)), None


class MLPModule(LightningModule):
    """Trains stacks by Rprop, which moves each weight by its own gradient, so no network affects another.

    A batch maps the numbers of some stacks to their pieces. Validation gives each network's Brier score,
    which is steadier than accuracy. A task's scores are final once none of them improves.
    """

    def __init__(self, stacks: Sequence[MLP], logs_steps: bool) -> None:
        super().__init__()
        self.stacks: Any = nn.ModuleList(stacks)
        self.logs_steps = logs_steps  # logging costs as much as a small step
        self.scores = [np.full((len(stack.tasks), len(stack.tasks[0].decays)), np.inf) for stack in stacks]
        self.improving = [np.ones((len(stack.tasks), 1), bool) for stack in stacks]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Rprop(self.parameters(), lr=0.2, step_sizes=(1e-6, 1.0))

    def training_step(self, batch: dict[int, tuple[Tensor, Tensor]]) -> Tensor:
        losses = []
        for index, (inputs, labels) in batch.items():
            stack, logits = self.stacks[index], self.stacks[index](inputs)
            losses.append((stack.decays * stack.weights**2).sum() + CrossEntropy.apply(logits, labels))
            if self.logs_steps and (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
                self.log("train_loss", losses[-1] / (labels >= 0).sum() / logits.shape[1])
                self.log("train_accuracy", _accuracy(logits.mean(1), labels[:, 0, 0], logits.shape[2]))
        return torch.stack(losses).sum()

    def validation_step(self, batch: dict[int, tuple[Tensor, Tensor]]) -> None:
        for index, (inputs, labels) in batch.items():
            chances, pieces = self.stacks[index](inputs).softmax(2), int((labels >= 0).sum())
            errors = chances - (labels == torch.arange(chances.shape[2], device=inputs.device)[:, None]).int()
            scores = (errors.square() * (labels >= 0)).sum((2, 3), dtype=torch.float64).cpu().numpy()
            before, improving = self.scores[index], self.improving[index]
            self.scores[index] = np.where(improving, scores, before)
            improving &= (scores < before).any(axis=1, keepdims=True)
            self.log("val_brier", scores.mean(axis=1).sum() / pieces, batch_size=pieces)
            self.log("val_improving", float(improving.sum()), reduce_fx="sum", batch_size=1)


def train_mlps(
    problems: list[Problem], sizes: list[list[int]], decays: list[float], seed: int, run: Run
) -> list[tuple[int, float, list[np.ndarray]]]:
    """Each problem's best size and decay, by cross-validation over whole groups, and its final layers."""
    grids, finals = [], []
    for problem, hidden in zip(problems, sizes, strict=True):
        sample = problem.sample(_TUNING_ROWS, seed)
        folds = enumerate(inner_folds(sample.labels, sample.groups, _INNER_FOLDS, seed))
        grids.append(
            [Task(sample, held, size, decays, fold) for size, (fold, held) in product(hidden, folds)]
        )
    trials = iter(_train_tasks(list(chain(*grids)), seed, run._replace(options=None)))
    for problem, grid, hidden in zip(problems, grids, sizes, strict=True):
        scores = np.reshape([next(trials)[0] for _ in grid], (len(hidden), -1, len(decays))).sum(axis=1)
        size, decay = list(product(hidden, decays))[scores.argmin()]
        finals.append(Task(problem, np.zeros(len(problem.labels), bool), size, [decay] * _RESTARTS))
    trained = _train_tasks(finals, seed, run)
    return [(task.hidden, task.decays[0], each[1]) for task, each in zip(finals, trained, strict=True)]


def _train_tasks(tasks: list[Task], seed: int, run: Run) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """Each task's validation scores and layers. The stacks are dealt to a Trainer for each core."""
    is_tuning, is_watched, copies = tasks[0].is_held.any(), run.options or run.monitor, len(tasks[0].decays)
    shapes = [task.shape for task in tasks]
    values = np.array([pieces * max(columns, copies * max(units)) for columns, pieces, *units in shapes])
    results: list[Any] = [None] * len(tasks)

    def train(share: list[list[int]]) -> None:
        stacks = [MLP([tasks[index] for index in indices], seed) for indices in share]
        module = MLPModule(stacks, logs_steps=bool(is_watched) and not is_tuning)
        steps = _packed([None] * len(share), [values[indices].sum() for indices in share])

        def batches(held: bool) -> list[dict[int, tuple[Tensor, Tensor]]]:
            return [{index: stacks[index].batch(held, run.device) for index in step} for step in steps]

        if is_tuning:
            data = ValidatedBatches(batches(False), batches(True))
            stop = _stop("val_improving", stopping_threshold=1)
            run.fit(module, data, callbacks=[stop], max_epochs=30, check_val_every_n_epoch=10)
        else:
            run.fit(
                module,
                ValidatedBatches(batches(False), []),
                max_epochs=80,
                limit_val_batches=0,
                log_every_n_steps=5,
            )
        for indices, stack, scores in zip(share, stacks, module.scores, strict=True):
            parts = (np.split(each.detach().float().cpu().numpy(), len(indices)) for each in stack.layers())
            for index, score, first, second, bias in zip(indices, scores, *parts, strict=True):
                first = first[:, :, : tasks[index].problem.features.shape[1]]
                results[index] = score, [first.copy(), second.copy(), bias.copy()]

    stacks = _packed(shapes, values.tolist())
    threads = 1 if is_watched or run.device == "cuda" else min(available_cores(), len(stacks))
    list(map_on_cores(train, [stacks[thread::threads] for thread in range(threads)]))
    return results


class SparseProduct(torch.autograd.Function):
    """`matrix @ dense`, given the transpose, which torch's own backward pass would rebuild at every step."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: Tensor, transpose: Tensor) -> Tensor:
        context.transpose = transpose
        return matrix @ dense.contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transpose @ gradient.contiguous(), None, None


class SVMHead(nn.Module):
    """A linear SVM for each class of one problem. The last column of the weights is the bias.

    Its inputs are standardised dense features, the Cholesky factor of sparse features' Gram matrix, or where
    that does not pay, the sparse features. The factor has the same inner products in far fewer columns.
    """

    origin: Tensor | None
    axes: Tensor | None

    def __init__(self, problem: Problem, cost: float, device: str) -> None:
        super().__init__()
        solver: Any = regression(problem.features, device)
        self.solver, table = solver, problem.features if problem.is_sparse else solver.features
        if solver.gram is not None:
            table = self.factor = cholesky(solver.gram, 1e-12)
        # L-BFGS needs fewer steps with centred inputs, and a bias on the scale of their leading components.
        scale = float((table**2).sum() / table.shape[0]) ** 0.5 / 3 or 1.0
        mean = torch.as_tensor(table.mean(0), device=device).float()
        self.to_intercept = nn.functional.pad(-mean, (0, 1), value=scale)
        if not isinstance(table, Tensor):
            self.inputs: Any = solver.products.by_piece, solver.products.by_word
        else:
            self.inputs = nn.functional.pad(table.float() - mean, (0, 1), value=scale).T.contiguous()
        self.labels = torch.tensor(problem.labels, device=device)
        self.is_own = self.labels == torch.arange(problem.classes, device=device)[:, None]
        self.coordinates = nn.Parameter(torch.zeros(problem.classes, table.shape[1] + 1))
        is_small = not problem.is_sparse and problem.classes * table.numel() * table.shape[1] <= _HESSIAN_WORK
        self.origin, self.axes = self._preconditioned(cost) if is_small else (None, None)

    def _preconditioned(self, cost: float) -> tuple[Tensor, Tensor]:
        """A start, and axes along which the loss is about equally curved. L-BFGS then takes a fifth as long.

        Each round fits least squares to the pieces that are inside the margin.
        """
        inputs, signs = self.inputs.double(), 2.0 * self.is_own - 1
        identity = torch.eye(len(inputs), dtype=inputs.dtype, device=inputs.device)
        inside = inputs.expand(len(signs), -1, -1)
        for _ in range(_HESSIAN_ROUNDS):
            factor = torch.linalg.cholesky_ex(inside @ inputs.T + identity * (0.5 / cost + 1e-6))[0]
            start = torch.cholesky_solve((inside * signs[:, None]).sum(2, keepdim=True), factor).mT
            inside = inputs * (signs[:, None] * (start @ inputs) < 1)
        return start.float(), torch.linalg.solve_triangular(factor, identity, upper=False).float()

    def weights(self) -> Tensor:
        if self.origin is None or self.axes is None:
            return self.coordinates
        return torch.baddbmm(self.origin, self.coordinates.to(self.axes.device)[:, None], self.axes)[:, 0]

    def forward(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """The margins, classes x pieces, and the weights. Sparse inputs come with their transpose."""
        weights = self.weights()
        if isinstance(inputs, Tensor):
            return weights @ inputs, weights
        return (SparseProduct.apply(weights.T[:-1], *inputs) + weights @ self.to_intercept).T, weights

    def linear_form(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept for the features as given."""
        weights = self.weights().detach().T.to(self.to_intercept.device)
        weights, intercept = weights[:-1], (self.to_intercept @ weights).double()
        if not isinstance(self.inputs, Tensor):
            return weights.cpu().numpy(), intercept.cpu().numpy()
        if self.solver.gram is not None:
            weights = torch.linalg.solve_triangular(self.factor.T, weights.double(), upper=True)
        return self.solver.linear_form(weights, intercept)


class SVMModule(LightningModule):
    """Trains each SVM until its loss stops falling. Batch i holds the pieces of problem i.

    Each has its own L-BFGS. A shared one would let a fold's test pieces, which other folds train on, move it.
    """

    def __init__(self, heads: Sequence[SVMHead], cost: float, logs_steps: bool) -> None:
        super().__init__()
        self.heads: Any = nn.ModuleList(heads)
        self.cost, self.logs_steps, self.automatic_optimization = cost, logs_steps, False
        self.decreases = np.ones(len(heads))  # of each loss in its last step, as a share of it

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        lbfgs = partial(torch.optim.LBFGS, max_iter=10, history_size=4, line_search_fn="strong_wolfe")
        return [lbfgs(head.parameters(), tolerance_grad=0.005 / self.cost) for head in self.heads]

    def training_step(self, batch: tuple[Any, Tensor], index: int) -> None:
        if self.decreases[index] >= _SVM_TOLERANCE:
            self._descend(index, *batch)
        if index == len(self.heads) - 1:
            self.log("loss_decrease", self.decreases.max())

    def _descend(self, index: int, inputs: Any, labels: Tensor) -> None:
        head, losses = self.heads[index], []
        low, high = torch.where(head.is_own, 1.0, -torch.inf), torch.where(head.is_own, torch.inf, -1.0)

        def closure() -> Tensor:
            head.coordinates.grad, (margins, weights) = None, head(inputs)
            weights = weights[:, :-1].flatten()
            # The squared hinge is the squared distance to the nearest margin that costs nothing.
            hinge = nn.functional.mse_loss(margins, margins.detach().clamp(low, high), reduction="sum")
            loss = hinge.add(weights @ weights, alpha=0.5 / self.cost)
            loss.backward()
            losses.append(loss.item())
            return loss

        optimizers: Any = self.optimizers()
        (optimizers[index] if len(self.heads) > 1 else optimizers).step(closure)
        self.decreases[index] = 1 - min(losses) / losses[0]
        if self.logs_steps:
            self.log("train_loss", self.cost * min(losses) / len(labels))
            self.log("train_accuracy", _accuracy(head(inputs)[0].T, labels, len(low)))


def train_svms(problems: list[Problem], cost: float, run: Run) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each problem's weights and intercept. Small problems share a Trainer."""

    def train(indices: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        heads = [SVMHead(problems[index], cost, run.device) for index in indices]
        data = FullBatches([(head.inputs, head.labels) for head in heads])
        module = SVMModule(heads, cost, logs_steps=bool(run.options or run.monitor))
        stop = _stop("loss_decrease", stopping_threshold=_SVM_TOLERANCE)
        run.fit(module, data, callbacks=[stop], max_epochs=200)
        return [head.linear_form() for head in heads]

    values = [len(p.labels) ** 2 if p.is_sparse else p.features.size * p.classes for p in problems]
    return list(chain(*map_on_cores(train, _packed([None] * len(problems), values))))


def _packed(keys: Sequence[Hashable], values: Sequence[int]) -> list[list[int]]:
    """Lists of the indices of items with one key, each within `_STEP_VALUES` unless it is one item."""
    packs: dict[Hashable, list[list[int]]] = defaultdict(list)
    for index, key in enumerate(keys):
        if not packs[key] or values[index] + sum(values[other] for other in packs[key][-1]) > _STEP_VALUES:
            packs[key].append([])
        packs[key][-1].append(index)
    return list(chain(*packs.values()))
