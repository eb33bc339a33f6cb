"""Latent Dirichlet allocation. On the CPU it needs neither Lightning nor torch, unless a fit is watched."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from muselets.checks import check_choice, check_number, check_whole
from muselets.cores import map_on_cores
from muselets.errors import MuseletsError
from muselets.training.devices import wants_gpu
from muselets.training.monitor import Monitor

from ..base import UNUSED_BY_EM, TopicModel, seen_words
from .cpu import Cpu
from .methods import METHODS, GibbsSampling, Method, OnlineEM, VariationalEM
from .start import affordable_fits, most_fits, stacks_of, start_from_consensus
from .variational import Device, Estimate, Steps, piece_topics_of

_MOST_TOPICS = 10_000
_FIRST_PRIOR = 0.1  # where a learned prior starts
_FINAL_STEPS = Steps(200, 1e-4)
_PRODUCTS_PER_ROUND = 7  # of the sparse matrix with k columns
_WORK_WORTH_A_THREAD = 3e5  # entries x topics; a smaller fit spends most of its time in Python


class LDA(TopicModel):
    """Smoothed latent Dirichlet allocation (Blei, Ng and Jordan 2003).

    Parameters
    ----------
    k : int, default=10
        The number of topics.
    alpha : float or None, default=None
        The Dirichlet prior on a piece's topics. None learns one value per topic.
    eta : float or None, default=None
        The Dirichlet prior on a topic's words. None learns it.
    inference : str, default="vem"
        "vem" (variational EM), "online" (minibatch VEM), "cvb0" or "gibbs".
    max_rounds : int or None, default=None
        None is 100, or 20 for "online". A round is a pass over the pieces for "vem" and "online", 5 sweeps
        for "cvb0" and 10 for "gibbs", which always runs them all.
    tolerance : float, default=0.002
        The relative change in the bound at which a fit stops. For "cvb0", the share of tokens that a sweep
        moves.
    batch_size : int, default=4096
        Pieces per minibatch of "online" and `partial_fit`.
    seed : int, default=0
        The same seed gives the same model on any number of threads.
    accelerator : str, default="auto"
        "auto", "cpu", or "gpu" ("cuda"). "gibbs" and "online" always run on the CPU.
    devices : int or str, default=1
        Processes on each node for "vem", or "auto" for one per GPU.
    num_nodes : int, default=1
        Machines that share a "vem" fit.
    trainer : dict or None, default=None
        Arguments for Lightning's Trainer, which override the above. An epoch or step is one round.
    fits : int or str, default=1
        With more than one, the rounds begin from the consensus of that many starts, so that the topics depend
        little on `seed`. "auto" is 128, or as few as 12 on a large corpus.

    Attributes
    ----------
    components_
        lambda, k x V: expected counts plus `eta_`. Topic 0 is the largest.
    alpha_
        The k priors on a piece's topics.
    eta_
        The prior on a topic's words.
    recurrence_
        For each topic, the share of the `n_fits_` starts that found it. None after one fit.
    trace_
        Each round's metric, per token. `n_rounds_` is their number.
    log_likelihoods_
        For "gibbs", ln p(words | sample) after each round past the burn-in.
    n_pieces_, n_steps_
        The pieces seen and online steps taken, from which `partial_fit` goes on.

    Examples
    --------
    >>> counts = [[9, 8, 0, 0], [7, 9, 1, 0], [0, 0, 6, 5]]
    >>> LDA(k=2).fit(counts).transform(counts).argmax(axis=1)
    array([0, 0, 1])
    """

    def __init__(
        self,
        k: int = 10,
        alpha: float | None = None,
        eta: float | None = None,
        inference: str = "vem",
        max_rounds: int | None = None,
        tolerance: float = 2e-3,
        batch_size: int = 4096,
        seed: int = 0,
        accelerator: str = "auto",
        devices: int | str = 1,
        num_nodes: int = 1,
        trainer: dict[str, Any] | None = None,
        fits: int | str = 1,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.eta = eta
        self.inference = inference
        self.max_rounds = max_rounds
        self.tolerance = tolerance
        self.batch_size = batch_size
        self.seed = seed
        self.accelerator = accelerator
        self.devices = devices
        self.num_nodes = num_nodes
        self.trainer = trainer
        self.fits = fits

    @property
    def n_rounds_(self) -> int:
        return len(self.trace_)

    def check(self) -> None:
        check_whole("k", self.k, 1, _MOST_TOPICS)
        for name, prior in (("alpha", self.alpha), ("eta", self.eta)):
            if prior is not None:
                check_number(name, prior, above=1e-9, high=1e6)
        check_choice("inference", self.inference, ("vem", "cvb0", "gibbs", "online"))
        if self.max_rounds is not None:
            check_whole("max_rounds", self.max_rounds, 1)
        check_number("tolerance", self.tolerance, above=0)
        check_whole("seed", self.seed, 0)
        check_whole("batch_size", self.batch_size, 1)
        if self.fits != "auto":
            check_whole("model.fits, unless auto,", self.fits, 1)
        one_process = f"inference={self.inference} runs in one process: use vem, or devices=1"
        self._check_trainer(UNUSED_BY_EM, "" if self.inference == "vem" else one_process)

    def fit(self, X: Any, y: Any = None, groups: Any = None, monitor: Monitor | None = None) -> Self:
        """Learn the topics from counts, pieces x words. `y` and `groups` are ignored."""
        counts, seen = self._training_counts(X)
        estimate, fits = self._blank_estimate([counts], self._fit_device(counts)), self._count_fits(counts)
        pool = start_from_consensus(counts, estimate, fits, self.seed) if fits > 1 else None
        method = METHODS[self.inference]([counts], estimate, self._hyperparameters())
        self._run(method, estimate.device.name, self.max_rounds or method.default_rounds, monitor)
        self._keep(method, seen, counts.shape[0])
        if pool:
            self.recurrence_, self.n_fits_ = pool.recurrence(self.components_), fits
        return self

    def fit_each(self, training_sets: Sequence[tuple[Any, Any, Any]]) -> Iterator[Self]:
        """A fitted copy for each `(X, y, groups)`: on the CPU side by side, and on a GPU as a stack."""
        models, matrices = [clone(self) for _ in training_sets], [each[0] for each in training_sets]
        device = self._fit_device(first := models[0]._training_counts(matrices[0])[0])
        if device.name == "cpu" or (self.inference, self.fits, self.devices) != ("vem", 1, 1) or self.trainer:
            threads = None if device.name == "cpu" and first.nnz * self.k > _WORK_WORTH_A_THREAD else 1
            arguments = zip(*training_sets, strict=True)
            yield from map_on_cores(type(self).fit, models, *arguments, max_threads=threads)
            return
        matrices, seen = zip(*map(LDA._training_counts, models, matrices), strict=True)
        for stack in stacks_of(matrices, self.k, device):
            some, waiting = [matrices[number] for number in stack], dict(enumerate(stack))
            method = VariationalEM(some, self._blank_estimate(some, device), self._hyperparameters())
            method.initialise(rounds := self.max_rounds or method.default_rounds)
            while waiting:
                method.advance()
                is_done = method.has_converged() | (len(method.trace) == rounds)
                for fit in waiting.keys() & np.flatnonzero(is_done):
                    number = waiting.pop(fit)
                    models[number]._keep(method, seen[number], some[fit].shape[0], fit)
            yield from (models[number] for number in stack)

    def partial_fit(self, X: Any, y: Any = None, total_pieces: int | None = None) -> Self:
        """Make one online pass over a part of a corpus of `total_pieces`, by default all those seen so far.

        The first call orders the topics by size, and later ones keep their numbers.
        """
        if is_first := not hasattr(self, "components_"):
            counts, seen = self._training_counts(X)
            estimate, pieces, steps = self._blank_estimate([counts], self._device(counts, "cpu")), 0, 0
        else:
            self.check()
            counts, pieces, steps = self._new_counts(X), self.n_pieces_, self.n_steps_
            estimate = self._estimate(self._device(counts, "cpu"))
            seen = self.seen_words_ | seen_words(counts)
        if total_pieces is not None:
            check_whole("total_pieces", total_pieces, counts.shape[0])
        if counts.nnz:
            method, pieces = OnlineEM([counts], estimate, self._hyperparameters()), pieces + counts.shape[0]
            method.initialise(1, total_pieces or pieces, steps)
            method.advance()
            self._keep(method, seen, pieces, by_size=is_first)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Each piece's posterior mean proportions. One with no known words gets the prior's."""
        counts = self._new_counts(X)
        if not self.seen_words_.all():  # an unseen word would only favour the smallest topic
            counts.data = counts.data * self.seen_words_[counts.indices]
        # A model that was fitted on a GPU may since have gone to a machine without one.
        may_use_gpu = getattr(self, "device_", "cpu") == "cuda" and wants_gpu("auto", np.inf)
        device = self._device(counts, self._trainer_options()["accelerator"] if may_use_gpu else "cpu", 20)
        gamma = piece_topics_of(counts, self._estimate(device), _FINAL_STEPS) + self.alpha_
        gamma /= gamma.sum(axis=1, keepdims=True)
        return gamma

    def single_fit(self) -> Self:
        return self.set_params(fits=1)

    def _count_fits(self, counts: sparse.csr_array) -> int:
        if self.fits == "auto":
            return affordable_fits(counts, self.k) if self.k > 1 else 1
        if int(self.fits) > (most := most_fits(self.k, counts.shape[1])):
            raise MuseletsError(f"With this k and vocabulary, model.fits can be at most {most:,}")
        return int(self.fits) if self.k > 1 else 1

    def _fit_device(self, counts: sparse.csr_array) -> Device:
        has_gpu_form = self.inference in ("vem", "cvb0")
        return self._device(counts, self._trainer_options()["accelerator"] if has_gpu_form else "cpu")

    def _device(self, counts: sparse.csr_array, accelerator: str, steps: int = 2) -> Device:
        if not (counts.nnz and wants_gpu(accelerator, counts.nnz * self.k * _PRODUCTS_PER_ROUND)):
            return Cpu(counts.nnz * self.k * steps)
        from .gpu import Gpu

        return Gpu()

    def _blank_estimate(self, matrices: Sequence[sparse.csr_array], device: Device) -> Estimate:
        first = [self.alpha or _FIRST_PRIOR] * self.k + [self.eta or _FIRST_PRIOR]
        priors = np.array([[*first, counts.shape[1]] for counts in matrices], np.float64)
        return Estimate(device, None, device.put(priors), self.alpha is None, self.eta is None)

    def _estimate(self, device: Device) -> Estimate:
        priors = device.put(np.array([[*self.alpha_, self.eta_, self.components_.shape[1]]], np.float64))
        estimate = Estimate(device, None, priors, self.alpha is None, self.eta is None)
        counts = (self.components_.T - np.float32(self.eta_)).clip(min=0)
        estimate.word_topics = estimate.table(device.put(counts[None]))
        return estimate

    def _keep(
        self, method: Method, seen: np.ndarray, pieces: int, fit: int = 0, by_size: bool = True
    ) -> None:
        estimate = method.estimate.on(Cpu(), fit)
        components = estimate.components()
        sizes = components.sum(axis=1, dtype=np.float64)
        order = np.argsort(-sizes, kind="stable") if by_size else np.arange(estimate.k)
        self.components_ = np.ascontiguousarray(components[order])
        self.alpha_: np.ndarray = estimate.alpha[0, order]
        self.eta_: float = estimate.eta.item()
        self.trace_, self.log_likelihoods_ = np.array([each[fit] for each in method.trace]), np.empty(0)
        if isinstance(method, GibbsSampling):
            self.log_likelihoods_ = self.trace_[method.burn_in :] * method.tokens
        # After a batch method, further pieces weigh as much as the earlier ones and no more.
        self.n_steps_: int = int(method.steps) if isinstance(method, OnlineEM) else pieces
        self.n_pieces_: int = pieces
        self.seen_words_, self.device_ = seen, method.estimate.device.name
        self.recurrence_, self.n_fits_ = None, 1
