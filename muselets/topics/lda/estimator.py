"""The LDA estimator."""

from typing import Any, Self

import numpy as np

from muselets.training.devices import wants_gpu
from muselets.training.monitor import Monitor

from ..base import TopicModel
from .cvb0 import CpuSweeps
from .dirichlet import word_weights
from .estep import Steps, settle_pieces
from .lanes import table
from .vem import Vem
from .workers import Workers


class LDA(TopicModel):
    def __init__(
        self,
        k: int = 10,
        alpha: float | None = None,
        eta: float | None = None,
        inference: str = "vem",
        max_rounds: int | None = None,
        seed: int = 0,
        accelerator: str = "auto",
        devices: int = 1,
        num_nodes: int = 1,
    ) -> None:
        self.k = k
        self.alpha = alpha
        self.eta = eta
        self.inference = inference
        self.max_rounds = max_rounds
        self.seed = seed
        self.accelerator = accelerator
        self.devices = devices
        self.num_nodes = num_nodes

    def fit(self, counts: Any, y: Any = None, monitor: Monitor | None = None) -> Self:
        counts, seen = self._training_counts(counts)
        wants_gpu(self.accelerator, 0)
        rng, k = np.random.default_rng(self.seed), self.k
        alpha, eta = np.full(k, self.alpha or 0.1), self.eta or 0.1
        start = CpuSweeps(counts, *(table(n, k, rng.random((n, k)) + 0.01) for n in counts.shape), k)
        for _ in range(50):
            start.sweep(alpha, eta)
        vem = Vem(
            counts,
            start.piece_topics.clip(0),
            start.word_topics.clip(0),
            alpha,
            eta,
            self.alpha is None,
            self.eta is None,
        )
        for number in range(1, 6):
            bound = vem.round()
            if monitor and monitor.on_round:
                monitor.on_round(number, {"bound": bound})
        order = np.argsort(-vem.word_topics.sum(axis=0)[:k], kind="stable")
        self.components_ = vem.word_topics.T[order] + np.float32(vem.eta)
        self.alpha_, self.eta_, self.n_rounds_ = vem.alpha[order], vem.eta, 5
        self.seen_words_, self.device_ = seen, "cpu"
        return self

    def transform(self, counts: Any) -> np.ndarray:
        counts, k = self._new_counts(counts), len(self.components_)
        workers = Workers(counts.nnz * k * 10)
        weights = word_weights(table(counts.shape[1], k, self.components_.T), k, 0, workers)
        topics = table(counts.shape[0], k, counts.sum(axis=1)[:, None] / k)
        settle_pieces(counts, topics, weights, self.alpha_, Steps(200, 1e-4), workers)
        gamma = topics[:, :k] + self.alpha_
        return gamma / gamma.sum(axis=1, keepdims=True)
