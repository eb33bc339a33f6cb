"""LDA's four inference methods. Each begins from the topics in its estimate, or else from its own start."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from muselets.errors import MuseletsError
from muselets.matrices import block_diagonal, checked_counts, row_batches

from ..base import EM, seen_words, split_halves
from .collapsed import GibbsChain, Update
from .cpu import Cpu
from .lanes import padded
from .start import first_sweep, fixed_point_step, start, start_from_sample
from .variational import Estimate, Steps, best_alpha, newton, piece_terms, piece_topics_of, topic_terms

CVB0_BYTES = 2**32  # of the shares
CVB0_SWEEPS, GIBBS_SWEEPS = 5, 10  # in a round
_COLD_STEPS = Steps(30, 3e-3)  # of an E-step from uniform proportions
_WARM_STEPS = Steps(2, 3e-3)  # and from the last round's
_DELAY, _DECAY = 4, 0.7  # online step t has the rate (delay + t) ** -decay, or the batch's share if more


class Method(EM):
    """Improves `estimate` round by round. Only "vem" takes a stack of more than one matrix."""

    default_rounds = 100

    def __init__(
        self, matrices: Sequence[sparse.csr_array], estimate: Estimate, settings: dict[str, Any]
    ) -> None:
        super().__init__(matrices[0], settings)
        self.matrices, self.estimate = matrices, estimate

    def advance(self) -> None:
        self.estimate.is_from_sample &= not self.trace
        super().advance()

    def rng(self) -> np.random.Generator:
        """This round's random numbers, the same in a resumed fit."""
        return np.random.default_rng([self.settings["seed"], len(self.trace) + 1])

    def has_converged(self) -> np.ndarray:
        change = abs(np.subtract(self.trace[-1], self.trace[-2])) if len(self.trace) > 1 else np.inf
        return change < self.settings["tolerance"] * np.abs(self.trace[-1]).clip(min=1)

    def heldout_perplexity(self, X: Any) -> float:
        weights = self.estimate.on(Cpu()).components().astype(np.float64)
        halves = split_halves(checked_counts(X), seen_words(self.counts))
        return halves.perplexity(weights / weights.sum(axis=1, keepdims=True))

    def arrays(self) -> dict[str, Any]:
        return {"word_topics": self.estimate.word_topics, "priors": self.estimate.priors}


class VariationalEM(Method):
    """Variational EM over all pieces, on one device or sharded over several."""

    is_shardable = True
    strategy: Any = None

    def initialise(self, rounds: int) -> None:
        estimate = self.estimate
        if estimate.word_topics is None:
            self.piece_topics = start_from_sample(
                self.matrices, estimate, [self.rng() for _ in self.matrices]
            )
        if estimate.is_from_sample:
            self.piece_topics = estimate.device.zeros(1, self.counts.shape[0], estimate.k)
        self.pieces = [counts.shape[0] for counts in self.matrices]

    def leave_device(self) -> None:
        self.device, self.piece_topics = self.estimate.device, self.estimate.device.get(self.piece_topics)
        self.estimate = self.estimate.on(Cpu())

    def join(self, strategy: Any) -> None:
        # Each node has run the start for itself, and different CPUs round differently.
        device = Cpu(self.device.pool.work) if isinstance(self.device, Cpu) else self.device
        self.strategy, self.estimate = strategy, strategy.broadcast(self.estimate).on(device)
        shard = slice(strategy.global_rank, None, strategy.world_size)  # DistributedSampler would pad
        self.matrices, self.piece_topics = (
            [self.counts[shard]],
            device.put(self.piece_topics[:, shard].copy()),
        )

    @cached_property
    def batches(self) -> list[tuple[slice, Any]]:
        device, fits, counts = self.estimate.device, len(self.matrices), block_diagonal(self.matrices)
        runs = row_batches(counts, device.batch_entries) if fits == 1 else [(slice(None), counts)]
        return [(rows, device.batch(some, fits)) for rows, some in runs]

    def round(self) -> np.ndarray:
        estimate, device, k = self.estimate, self.estimate.device, self.estimate.k
        exp_log_beta, steps = (
            estimate.exp_log_topics(),
            _COLD_STEPS if estimate.is_from_sample else _WARM_STEPS,
        )
        suff_stats, terms = device.zeros(*exp_log_beta.shape), 0
        for rows, batch in self.batches:
            piece_topics = self.piece_topics[:, rows]
            if estimate.is_from_sample:
                piece_topics[:] = estimate.uniform_topics(batch.lengths)
            expected = batch.expect(piece_topics, exp_log_beta, estimate.alpha, steps)
            suff_stats += expected.suff_stats
            terms += piece_terms(estimate, piece_topics, batch.lengths, expected)
        suff_stats *= exp_log_beta  # the M-step
        estimate.word_topics, terms = self._all_reduce(suff_stats), self._all_reduce(terms)
        # A round's only transfers are these few numbers, as Newton's method on k of them is no job for a GPU.
        numbers = device.xp.concatenate([estimate.priors, terms, topic_terms(estimate, exp_log_beta)], axis=1)
        priors, by_piece, by_topic = np.split(device.get(numbers), [k + 2, -2], axis=1)
        for own, pieces, piece_sums, topic_sums in zip(priors, self.pieces, by_piece, by_topic, strict=True):
            if estimate.learns_alpha:
                own[:k] = best_alpha(own[:k], piece_sums, pieces)
            if estimate.learns_eta:
                own[k:-1] = newton(own[k:-1], topic_sums[1:], repeats=own[-1])
        estimate.priors = device.put(priors)
        return (by_piece[:, 0] + by_topic[:, 0]) / by_piece[:, 1]

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"piece_topics": self.piece_topics}

    def _all_reduce(self, array: Any) -> Any:
        if self.strategy:
            import torch

            self.strategy.reduce(torch.as_tensor(array), reduce_op="sum")  # in place
        return array


class OnlineEM(Method):
    """Variational EM over minibatches (Hoffman et al. 2010). It keeps nothing per piece."""

    default_rounds = 20

    def initialise(self, rounds: int, total_pieces: int = 0, steps: int = 0) -> None:
        """Each minibatch stands for a corpus of `total_pieces`, and `steps` have been taken before."""
        self.total_pieces, self.steps = total_pieces or self.counts.shape[0], np.array(steps)
        if self.estimate.word_topics is None:
            sample = start_from_sample(self.matrices, self.estimate, [self.settings["seed"]])
            self.estimate.word_topics *= self.total_pieces / sample.shape[1]

    def round(self) -> float:
        estimate, pieces = self.estimate, self.counts.shape[0]
        batches = np.array_split(self.rng().permutation(pieces), -(-pieces // self.settings["batch_size"]))
        terms = np.sum([self._step(self.counts[np.sort(rows)]) for rows in batches], axis=0)
        estimate.is_from_sample = False
        [topic_sums] = topic_terms(estimate, estimate.exp_log_topics())
        if estimate.learns_eta:
            estimate.eta[0] = newton(estimate.eta[0], topic_sums[1:], repeats=self.counts.shape[1])
        return (terms[0] + topic_sums[0] * pieces / self.total_pieces) / terms[1]

    def _step(self, counts: sparse.csr_array) -> Any:
        estimate, [alpha], batch = self.estimate, self.estimate.alpha, self.estimate.device.batch(counts, 1)
        exp_log_beta, piece_topics = estimate.exp_log_topics(), estimate.uniform_topics(batch.lengths)
        expected = batch.expect(piece_topics, exp_log_beta, estimate.alpha, _COLD_STEPS)
        [terms] = piece_terms(estimate, piece_topics, batch.lengths, expected)
        share = counts.shape[0] / self.total_pieces
        rate = max(float(_DELAY + self.steps) ** -_DECAY, share)
        self.steps += 1
        # N = (1 - rate) N + rate N_batch / share, without a temporary table
        update = np.multiply(exp_log_beta, expected.suff_stats, out=exp_log_beta)
        update *= rate / share
        estimate.word_topics *= 1 - rate
        estimate.word_topics += update
        if estimate.learns_alpha:
            alpha[:] = (1 - rate) * alpha + rate * best_alpha(alpha, terms, counts.shape[0])
        return terms

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"steps": self.steps}


class CollapsedVB(Method):
    """Plain CVB0 over all pieces, until the shares stop moving."""

    metric = "moved"  # the share of tokens that a sweep moves between the topics of a piece

    def initialise(self, rounds: int) -> None:
        estimate, device = self.estimate, self.estimate.device
        if (size := 4 * self.counts.nnz * padded(estimate.k)) > CVB0_BYTES:
            raise MuseletsError(
                f"inference=cvb0 would need {size / 2**30:.1f} GB here, and its limit is {CVB0_BYTES >> 30}: "
                "use vem or online"
            )
        if estimate.word_topics is None:
            self.cvb0 = start(self.matrices, estimate, [self.rng()])
        else:
            self.cvb0, by_piece = (
                device.cvb0(self.matrices),
                piece_topics_of(self.counts, estimate, _COLD_STEPS),
            )
            first_sweep(
                self.cvb0, device.put(by_piece[None]), estimate.word_topics[..., : estimate.k], estimate
            )

    def round(self) -> float:
        piece_topics, xp = self.cvb0.piece_topics, self.estimate.device.xp
        for _ in range(CVB0_SWEEPS):
            before = xp.asarray(piece_topics, copy=True)
            self.cvb0.sweep(self.estimate, Update())
        fixed_point_step(self.estimate, piece_topics, are_expected=True)
        return float(abs(piece_topics - before).sum(dtype=xp.float64)) / 2 / self.counts.data.sum(dtype=float)

    def has_converged(self) -> np.ndarray:
        return np.less(self.trace[-1], self.settings["tolerance"])

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"piece_topics": self.cvb0.piece_topics, "shares": self.cvb0.shares[0]}


class GibbsSampling(Method):
    """The first half of the rounds is burn-in. The estimate is the mean count over the later ones."""

    metric = "log_likelihood"

    def initialise(self, rounds: int) -> None:
        estimate, rng = self.estimate, np.random.default_rng(self.settings["seed"])
        self.chain, self.burn_in = GibbsChain(self.counts, estimate.k, rng), rounds // 2
        if estimate.word_topics is None:
            estimate.word_topics = estimate.device.zeros(1, self.counts.shape[1], estimate.k)
        else:  # as pseudo-counts, they draw the first sweeps to those topics
            guide = np.rint(estimate.word_topics[0])
            self.chain.word_topics += guide
            self._sweep(rng)
            self.chain.word_topics -= guide
        self.tokens = max(len(self.chain.words), 1)

    def round(self) -> float:
        estimate, chain = self.estimate, self.chain
        self._sweep(self.rng())
        samples = max(len(self.trace) + 1 - self.burn_in, 1)
        estimate.word_topics += (chain.word_topics - estimate.word_topics) / samples
        if self.burn_in // 10 <= len(self.trace) < self.burn_in:  # kept samples all share their priors
            fixed_point_step(estimate, chain.piece_topics[None], are_expected=False)
        return chain.log_likelihood(estimate.k, estimate.eta.item()) / self.tokens

    def _sweep(self, rng: np.random.Generator) -> None:
        for _ in range(GIBBS_SWEEPS):
            self.chain.sweep(self.estimate.alpha[0], self.estimate.eta.item(), rng)

    def has_converged(self) -> np.ndarray:
        return np.array([False])

    def arrays(self) -> dict[str, Any]:
        names = "topics", "piece_topics", "word_topics"
        return super().arrays() | {f"chain_{name}": getattr(self.chain, name) for name in names}


METHODS: dict[str, Any] = {
    "vem": VariationalEM,
    "online": OnlineEM,
    "cvb0": CollapsedVB,
    "gibbs": GibbsSampling,
}
