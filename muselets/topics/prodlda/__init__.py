"""ProdLDA: a topic model with neural inference. A fitted one needs no torch, Pyro or Lightning."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import clone

from muselets.checks import check_choice, check_number, check_whole
from muselets.cores import available_cores, map_on_cores, torch_threads
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.matrices import checked_counts
from muselets.training.devices import choose_device, count_devices, ignored_warnings
from muselets.training.monitor import Monitor
from muselets.training.splits import holdout

from ..base import UNUSED_OPTIONS, Halves, TopicModel, split_halves

if TYPE_CHECKING:
    import torch

MIN_GAIN = -math.log(1 - 2e-3)  # the fall in ln perplexity that counts as progress
NO_LABEL = -1
_RIDGE_PENALTY = 0.1
_CELLS_PER_BLOCK = 2**20  # of a dense table of pieces by words
_MOST_TOPICS = 1000
_START_PIECES = 10_000
_MOST_VALIDATION_PIECES = 500
_FEWEST_VALIDATION_TOKENS = 20
_WORDS_WORTH_THREADS = 5000
_INPUT_NORM = 5
_STACK_VALUES = {"cpu": 2**20, "cuda": 2**27}  # the most in one table of a step


class ProdLDA(TopicModel):
    """A topic model whose inference is one pass through a network (Srivastava and Sutton 2017).

    Parameters
    ----------
    k : int, default=10
        The number of topics.
    alpha : float, default=1.0
        The Dirichlet prior on a piece's topics, which a logistic normal stands in for.
    decoder : str, default="product"
        "product" mixes the topics' log-probabilities; "mixture" their probabilities, as LDA does.
    hidden : int, default=100
        The width of the encoder's two layers.
    dropout : float, default=0.2
        The share of the second layer's outputs that each step drops.
    batch_size : int, default=128
        Pieces per step and process.
    learning_rate : float, default=0.002
        The step size of the Adam optimiser.
    max_rounds : int, default=100
        The most epochs. An epoch is a pass over the pieces, but 25 to 400 steps.
    patience : int, default=5
        The fit validates on a tenth of the pieces, and stops after this many epochs without a gain.
    seed : int, default=0
        On the CPU, the same seed gives the same model.
    accelerator : str, default="auto"
        "auto", "cpu", or "gpu" ("cuda").
    devices : int or str, default=1
        Processes on each node, or "auto" for one per GPU.
    num_nodes : int, default=1
        Machines that share the fit.
    trainer : dict or None, default=None
        Arguments for Lightning's Trainer, such as `gradient_clip_val`, which override the above.
    supervised : bool, default=False
        Whether some topics, one per label if `k` allows, must predict `y` ("" is no label). Only `fit` sees
        labels: a piece's proportions come from its words alone.

    Attributes
    ----------
    components_
        k x V: the word probabilities of a piece that has only that topic.
    weights_, biases_
        The encoder's three layers, with batch norm folded in.
    shortcut_
        If supervised, V x k weights that lead straight from the encoder's input to its output.
    n_rounds_
        The epochs that the fit ran.

    Examples
    --------
    >>> counts = [[9, 8, 0, 0], [7, 9, 1, 0], [8, 8, 0, 1], [0, 0, 6, 5]]
    >>> ProdLDA(k=2).fit(counts).transform(counts).argmax(axis=1)
    array([0, 0, 0, 1])
    """

    weights_: list[np.ndarray]
    biases_: list[np.ndarray]
    n_rounds_: int
    shortcut_: np.ndarray | None = None

    def __init__(
        self,
        k: int = 10,
        alpha: float = 1.0,
        decoder: str = "product",
        hidden: int = 100,
        dropout: float = 0.2,
        batch_size: int = 128,
        learning_rate: float = 0.002,
        max_rounds: int = 100,
        patience: int = 5,
        seed: int = 0,
        accelerator: str = "auto",
        devices: int | str = 1,
        num_nodes: int = 1,
        trainer: dict[str, Any] | None = None,
        supervised: bool = False,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.decoder = decoder
        self.hidden = hidden
        self.dropout = dropout
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.max_rounds = max_rounds
        self.patience = patience
        self.seed = seed
        self.accelerator = accelerator
        self.devices = devices
        self.num_nodes = num_nodes
        self.trainer = trainer
        self.supervised = supervised

    def check(self) -> None:
        check_whole("k", self.k, 2, _MOST_TOPICS)  # with one topic the prior has no variance
        check_number("model.alpha", self.alpha, 1e-6, 1e3)
        check_choice("model.decoder", self.decoder, ("product", "mixture"))
        check_whole("model.hidden", self.hidden, 1, 10_000)
        if self.dropout != 0:
            check_number("model.dropout, unless 0,", self.dropout, 0, 0.9)
        check_whole("model.batch_size", self.batch_size, 2)
        check_number("model.learning_rate", self.learning_rate, 0, 1)
        check_whole("seed", self.seed, 0, 2**63 - 1)
        for name in ("max_rounds", "patience"):
            check_whole(name, getattr(self, name), 1)
        check_choice("model.supervised", self.supervised, (False, True))
        self._check_trainer(UNUSED_OPTIONS)

    def fit(self, X: Any, y: Any = None, groups: Any = None, monitor: Monitor | None = None) -> Self:
        """Learn from counts, pieces x words. Validation takes whole `groups`. Only `supervised` reads `y`."""
        self._train([self], [self._task(X, y, groups)], monitor)
        return self

    def fit_each(self, training_sets: Sequence[tuple[Any, Any, Any]]) -> Iterator[Self]:
        """A fitted copy for each `(X, y, groups)`. Those of one shape are trained as a stack."""
        models, cores = [clone(self) for _ in training_sets], available_cores()
        tasks = [model._task(*each) for model, each in zip(models, training_sets, strict=True)]
        device, stacks = self._device(tasks[0]), []
        for shape in {task.shape for task in tasks}:
            alike = [number for number, task in enumerate(tasks) if task.shape == shape]
            most = _STACK_VALUES[device.type] // (shape.words * max(shape.pieces, self.hidden))
            if self.trainer or self.devices != 1 or self.num_nodes > 1:  # clipping, say, would tie the fits
                most = 1
            parts = max(-(-len(alike) // max(most, 1)), cores if device.type == "cpu" else 1)
            stacks += np.array_split(alike, min(parts, len(alike)))

        def stop_if_abandoned(*_: Any) -> None:  # after Ctrl-C or an error; a thread would train to the end
            if not stacks:
                raise CancelledError

        def train(stack: np.ndarray) -> None:
            monitor = Monitor(on_round=stop_if_abandoned)
            self._train([models[number] for number in stack], [tasks[number] for number in stack], monitor)

        try:
            list(map_on_cores(train, stacks, max_threads=cores if device.type == "cpu" else 1))
        finally:
            stacks.clear()
        return iter(models)

    def transform(self, X: Any) -> np.ndarray:
        """The softmax of each piece's posterior mean. A piece without known words gets equal shares."""
        counts = self._new_counts(X)
        if not self.seen_words_.all():
            counts = checked_counts(counts * self.seen_words_)
        return self._network().mixtures(counts)

    def _perplexity(self, halves: Halves) -> float:
        return self._network().perplexity(halves)

    def _network(self) -> "FrozenNetwork":
        return FrozenNetwork(self.weights_, self.biases_, self.components_, self.decoder, self.shortcut_)

    def _task(self, X: Any, y: Any, groups: Any) -> "Task":
        from ..lda import LDA

        counts, self.seen_words_ = self._training_counts(X)
        labels = class_numbers(y, counts.shape[0]) if self.supervised else np.full(counts.shape[0], NO_LABEL)
        rows, held = split_rows(counts, self.k, self.seed, groups)
        if len(rows) < 2:
            raise TooLittleDataError("ProdLDA needs at least 2 pieces with words")
        train, scores = counts[rows], label_scores(counts, labels) if self.supervised else None
        word_counts = train.sum(axis=0, dtype=np.float64)
        validation = split_halves(counts[held], word_counts > 0, self.seed)
        # From a random start, some topics merge and the rest take several times as many epochs.
        lda = LDA(self.k, 0.1, 0.1, max_rounds=1, seed=self.seed, accelerator="cpu")
        start = lda.fit(train[:_START_PIECES]).topic_words_
        shape = Shape.of(train, self.batch_size, len(scores.offsets) if scores else 0)
        return Task(counts, train, labels[rows], word_counts, validation, start, scores, shape)

    def _device(self, task: "Task") -> "torch.device":
        work_per_step = task.shape.words * (3 * self.batch_size * self.k + 10 * self.hidden)
        return choose_device(self._trainer_options()["accelerator"], work_per_step * task.shape.steps)

    def _train(self, models: list[Self], tasks: list["Task"], monitor: Monitor | None) -> None:
        from pytorch_lightning.callbacks import EarlyStopping

        from muselets.training.trainer import fit

        from .module import ProdLDAData, ProdLDAModule

        options, device, is_alone = self._trainer_options(), self._device(tasks[0]), len(tasks) == 1
        needed = 2 * count_devices(options["devices"], options["num_nodes"], device) * options["num_nodes"]
        if len(tasks[0].labels) < needed:
            raise TooLittleDataError(
                f"ProdLDA needs at least {needed} pieces with words, two for each process"
            )
        # A single fit stops by the stock callback, which a user's own may replace.
        module = ProdLDAModule(tasks, self._hyperparameters(), math.inf if is_alone else self.patience)
        stop = EarlyStopping(
            "validation_loss", MIN_GAIN, self.patience, strict=False, check_on_train_epoch_end=False
        )
        data, stops = ProdLDAData(tasks, self.batch_size), [stop] * is_alone
        defaults: dict[str, Any] = {"max_epochs": self.max_rounds, "use_distributed_sampler": False}
        defaults["reload_dataloaders_every_n_epochs"] = int(not is_alone)  # as the stack shrinks
        threads = available_cores() if tasks[0].shape.words >= _WORDS_WORTH_THREADS else 1
        with torch_threads(threads), ignored_warnings("Encountered NaN"):  # an error follows
            fit(module, data, device=device, options=options, callbacks=stops, monitor=monitor, **defaults)
        module.finish(range(len(module.numbers)), module.current_epoch)
        for number, (model, task) in enumerate(zip(models, tasks, strict=True)):
            network, model.n_rounds_ = module.finished[number]
            order = np.argsort(-task.counts.sum(axis=1) @ network.mixtures(task.counts), kind="stable")
            model.weights_ = [*network.weights[:-1], network.weights[-1][:, order]]
            model.biases_ = [*network.biases[:-1], network.biases[-1][order]]
            model.shortcut_ = None if network.shortcut is None else network.shortcut[:, order]
            model.components_, model.device_ = network.topic_words[order], device.type


class Shape(NamedTuple):
    """What the tasks of a stack share. The padding depends on a task alone, as it changes how sums round."""

    pieces: int  # in a batch
    words: int
    batches: int
    steps: int
    classes: int

    @classmethod
    def of(cls, train: sparse.csr_array, batch_size: int, classes: int) -> "Shape":
        pieces, words = train.shape
        batches, unit = deal(np.arange(pieces), batch_size), max(128, 2 ** (words.bit_length() - 5))
        padded = -(-min(pieces, max(batch_size, 3)) // 32) * 32, -(-words // unit) * unit
        return cls(*padded, len(batches), steps_per_epoch(pieces, batch_size), classes)


class Task(NamedTuple):
    """What one fit learns from."""

    counts: sparse.csr_array  # all its pieces
    train: sparse.csr_array
    labels: np.ndarray  # of `train`
    word_counts: np.ndarray
    validation: Halves
    start: np.ndarray  # topics, k x V
    scores: "LabelScores | None"
    shape: Shape


class LabelScores(NamedTuple):
    """A linear map from the encoder's input to a score for each label."""

    directions: np.ndarray  # V x classes
    offsets: np.ndarray


class FrozenNetwork(NamedTuple):
    """A trained encoder and decoder as plain arrays."""

    weights: list[np.ndarray]  # the encoder's three layers, inputs x outputs; the last gives the mean
    biases: list[np.ndarray]
    topic_words: np.ndarray
    decoder: str
    shortcut: np.ndarray | None = None  # V x k, straight from the input to the mean

    def mixtures(self, counts: sparse.csr_array) -> np.ndarray:
        means = np.empty((counts.shape[0], len(self.topic_words)))
        for rows in row_blocks(len(means), len(self.biases[0])):
            block = counts[rows]
            layer = sparse.csr_array((encoder_input(block), block.indices, block.indptr), block.shape)
            means[rows] = 0 if self.shortcut is None else layer @ self.shortcut
            for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
                layer = np.logaddexp(0, layer @ weight + bias, dtype=np.float64)  # softplus
            means[rows] += layer @ self.weights[-1] + self.biases[-1]
        if self.shortcut is not None:  # each family keeps a fixed share, so that neither blurs the other
            for family in (self.shortcut.any(axis=0), ~self.shortcut.any(axis=0)):
                means[:, family] = log_softmax(means[:, family], axis=1) + np.log(family.sum())
        means[np.diff(counts.indptr) == 0] = 0
        return softmax(means, axis=1)

    def perplexity(self, halves: Halves) -> float:
        """Encode the observed halves, and score the others through the decoder."""
        mixtures, probabilities = self.mixtures(halves.observed), []
        is_product = self.decoder == "product"
        table = np.log(self.topic_words) if is_product else self.topic_words
        for rows in row_blocks(len(mixtures), table.shape[1]):
            words = mixtures[rows] @ table
            words = softmax(words, axis=1) if is_product else words
            probabilities.append(words[halves.scored[rows].tocoo().coords])
        return halves.perplexity_of(np.concatenate(probabilities))


def encoder_input(counts: sparse.csr_array) -> np.ndarray:
    """For each entry, the square root of its share of the piece: long and short pieces read alike."""
    lengths = np.repeat(counts.sum(axis=1, dtype=np.float64), np.diff(counts.indptr))
    return _INPUT_NORM * np.sqrt(counts.data / lengths).astype(np.float32)


def class_numbers(y: Any, pieces: int) -> np.ndarray:
    """Each label's number, or NO_LABEL for ""."""
    labels = np.full(pieces, "") if y is None else np.asarray(y).astype(str)
    if labels.shape != (pieces,):
        raise MuseletsError(f"y must have one label for each of the {pieces:,} pieces")
    classes = np.unique(labels[labels != ""])
    if len(classes) < 2:
        raise TooLittleDataError("model.supervised=true needs pieces with two or more labels")
    return np.where(labels == "", NO_LABEL, np.searchsorted(classes, labels))


def label_scores(counts: sparse.csr_array, labels: np.ndarray) -> LabelScores:
    """Fit ridge regression to the labelled pieces, with each label weighted equally."""
    from sklearn.linear_model import Ridge

    counts, labels = counts[labels != NO_LABEL], labels[labels != NO_LABEL]
    inputs = sparse.csr_array((encoder_input(counts), counts.indices, counts.indptr), counts.shape)
    spread = max(_INPUT_NORM**2 - np.square(inputs.mean(axis=0)).sum(), 1e-3)
    sizes = np.bincount(labels)
    ridge = Ridge(_RIDGE_PENALTY * spread, solver="sparse_cg", tol=1e-3)
    ridge.fit(inputs, 2 * np.eye(len(sizes), dtype=np.float32)[labels], sizes.mean() / sizes[labels])
    return LabelScores(ridge.coef_.T, ridge.intercept_)


def deal(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Near-equal batches, each with the two pieces that batch norm needs."""
    return np.array_split(rows, min(-(-len(rows) // size), len(rows) // 2))


def steps_per_epoch(pieces: int, pieces_per_step: int) -> int:
    """One pass over the pieces, but enough steps to show progress, and few enough to notice its end."""
    return int(np.clip(pieces // pieces_per_step, 25, 400))


def row_blocks(rows: int, width: int) -> list[slice]:
    step = max(1, _CELLS_PER_BLOCK // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def split_rows(
    counts: sparse.csr_array, k: int, seed: int, groups: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The pieces that have words, shuffled: those to train on, and whole groups, about a tenth, to validate.

    Where those are too few to judge by, or cannot be spared, the training pieces serve for both.
    """
    groups = np.arange(counts.shape[0]) if groups is None else np.asarray(groups)
    if groups.shape != counts.shape[:1]:
        raise MuseletsError(f"groups must have one value for each of the {counts.shape[0]:,} pieces")
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.diff(counts.indptr)))
    share = min(0.1, _MOST_VALIDATION_PIECES / len(rows))
    kept, held = (rows[side] for side in holdout(groups[rows], share, seed))
    known = counts[kept].sum(axis=0) > 0
    can_spare = len(kept) >= max(k, 9, 2 * len(held)) and known.sum() >= k
    if not can_spare or (counts[held].ceil() @ known).sum() < _FEWEST_VALIDATION_TOKENS:
        kept = held = rows
    return kept, held[:_MOST_VALIDATION_PIECES]
