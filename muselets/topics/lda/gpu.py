"""LDA's kernels on a GPU, as sparse products in torch. The numbered equations are those of `variational`.

Launching an operation takes longer than running a small one, so a stack of fits is one block-diagonal matrix.
Sums over entries are products too, as those add in a fixed order, which `index_add_` on a GPU does not.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from muselets.matrices import block_diagonal
from muselets.training.devices import torch_csr

from .collapsed import Update
from .lanes import padded
from .variational import Array, Estimate, Expectations, Steps, Sums

BLOCKS = 12  # of pieces that CVB0 updates at once; with few, over-relaxed sweeps start to oscillate
_STEPS_FOR_ALL = 40  # after which `settle` goes on with only the pieces that still move
_BYTES_TO_WORK = 160  # per entry of a batch: ten times what it keeps
_SMALLEST_DIGAMMA = -23.0  # as on the CPU, so that products stay within float32
_SMALLEST_FACTOR = 1e-12


class Gpu:
    """What `Cpu` offers, on this process's GPU."""

    name, xp, special = "cuda", torch, torch.special
    batch_entries = 2**25
    stack_bytes = 2**29
    cheap_sweep = 0  # however small, a sweep costs its launches

    def put(self, array: np.ndarray) -> Array:
        return torch.tensor(array, device="cuda")

    def get(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def zeros(self, fits: int, rows: int, k: int) -> Tensor:
        return torch.zeros((fits, rows, padded(k)), dtype=torch.float32, device="cuda")

    def batch(self, counts: sparse.csr_array, fits: int) -> "GpuBatch":
        return GpuBatch(counts, fits)

    def cvb0(self, matrices: Sequence[sparse.csr_array]) -> "GpuCvb0":
        return GpuCvb0(matrices)

    def some_rows(self, tables: Tensor) -> Tensor:
        return tables

    def root_products(self, tables: Tensor) -> Array:
        roots = tables.clamp(min=0).sqrt_()
        return roots.mT @ roots

    def exp_digamma(self, counts: Tensor, eta: Tensor, limits: Tensor) -> Tensor:
        return _exp_digamma(counts + eta.float()[..., None]).mul_(limits[:, :1]).clamp_(min=limits[:, 1:])

    def column_sums(self, counts: Tensor, prior: Tensor, weights: Tensor) -> Sums:
        n, weights = (each[..., : prior.shape[1]] for each in (counts, weights))
        posterior = n + prior[:, None]  # in float64, as the terms nearly cancel
        bound = posterior.lgamma().sub_(prior.lgamma()[:, None]).sub_(n * weights.log())
        return Sums(n.sum(1, dtype=torch.float64), posterior.digamma_().sum(1), bound.sum(1))


def _exp_digamma(values: Tensor) -> Tensor:
    return values.digamma_().clamp_(min=_SMALLEST_DIGAMMA).exp_()


def _sent(counts: sparse.csr_array) -> tuple[Tensor, Tensor, Tensor]:
    starts, words = (
        torch.tensor(a, dtype=torch.int32, device="cuda") for a in (counts.indptr, counts.indices)
    )
    return starts, words, torch.tensor(counts.data, device="cuda")


def _grouped(keys: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where each of `size` keys starts in the order that sorts them, and that order."""
    ordered, order = keys.sort(stable=True)
    every_key = torch.arange(size + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(ordered, every_key, out_int32=True), order.int()


class GpuBatch:
    """Its entries stay on the device while that leaves room to work. Otherwise they are sent each round."""

    def __init__(self, counts: sparse.csr_array, fits: int) -> None:
        self.counts, self.fits, self.kept = counts, fits, dict[str, Any]()
        self.lengths = self._piece_sums(self._matrix().values())
        self._make_room()

    def settle(self, piece_topics: Tensor, beta: Tensor, alpha: Tensor, steps: Steps) -> None:
        first = steps._replace(most=min(steps.most, _STEPS_FOR_ALL))
        is_moving = self._iterate(piece_topics, beta, alpha, first)[2]
        if steps != first and len(rows := np.flatnonzero(is_moving.cpu())):
            places = torch.tensor(rows, device="cuda")
            rest, more = piece_topics[:, places], steps._replace(most=steps.most - first.most)
            GpuBatch(self.counts[rows], 1)._iterate(rest, beta, alpha, more)
            piece_topics[:, places] = rest

    def expect(self, piece_topics: Tensor, beta: Tensor, alpha: Tensor, steps: Steps) -> Expectations:
        (theta, ratios, _), matrix = self._iterate(piece_topics, beta, alpha, steps), self._matrix()
        if "by word" not in self.kept:
            starts, order = _grouped(matrix.col_indices(), matrix.shape[1])
            pieces = torch.repeat_interleave(matrix.crow_indices().diff(), output_size=len(order))
            self.kept["by word"] = starts, pieces[order], order
        starts, pieces, order = self.kept["by word"]
        suff_stats = torch_csr(starts, pieces, ratios[order], matrix.shape[0]) @ theta.flatten(0, 1)
        log_norms = self._piece_sums((matrix.values() / ratios).log_().mul_(matrix.values()))
        self._make_room()
        return Expectations(theta, suff_stats.reshape(beta.shape), log_norms.sum(1, keepdim=True))

    def _iterate(self, topics: Tensor, beta: Tensor, alpha: Tensor, steps: Steps) -> tuple[Tensor, ...]:
        """Equation (1), in place. Returns the last t and x / z, and which pieces still move."""
        matrix, beta, current = self._matrix(), beta.flatten(0, 1), topics
        alpha = pad(alpha.float(), (0, beta.shape[1] - alpha.shape[1]), value=1)[:, None]
        least = (2 * steps.tolerance * self.lengths).float()[..., None]  # what one topic gains, another loses
        theta, is_moving = topics, torch.ones_like(least, dtype=torch.bool)
        # Asking whether all have settled would stall the device, so a settled piece just keeps its t.
        for _ in range(steps.most):
            theta = _exp_digamma(current + alpha).where(is_moving, theta)
            ratios = torch.sparse.sampled_addmm(matrix, theta.flatten(0, 1), beta.T, beta=0)
            torch.div(matrix.values(), ratios.values(), out=ratios.values())
            current, before = theta * (ratios @ beta).reshape(theta.shape), current
            is_moving &= torch.linalg.vector_norm(current - before, 1, dim=2, keepdim=True) > least
        topics.copy_(current)
        return theta, ratios.values(), is_moving

    def _matrix(self) -> Tensor:
        if "matrix" not in self.kept:
            self.kept["matrix"] = torch_csr(*_sent(self.counts), self.counts.shape[1])
        return self.kept["matrix"]

    def _piece_sums(self, values: Tensor) -> Tensor:
        pattern = self._matrix()
        matrix = torch_csr(pattern.crow_indices(), pattern.col_indices(), values, pattern.shape[1])
        return (matrix @ values.new_ones(pattern.shape[1], 1)).double().reshape(self.fits, -1)

    def _make_room(self) -> None:
        reusable = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if torch.cuda.mem_get_info()[0] + reusable < _BYTES_TO_WORK * self.counts.nnz:
            self.kept.clear()


class GpuCvb0:
    """The entries lie in order of blocks. Each block's pieces are updated together, from the same counts."""

    def __init__(self, matrices: Sequence[sparse.csr_array]) -> None:
        counts = block_diagonal(matrices)
        (rows, words), pieces = counts.shape, counts.shape[0] // len(matrices)
        starts, columns, values = _sent(counts)
        piece = torch.repeat_interleave(starts.diff(), output_size=counts.nnz)
        order = _grouped(piece % pieces % BLOCKS, BLOCKS)[1]
        self.pieces, self.words, self.counts = piece[order], columns[order], values[order, None]
        self.fits = self.pieces // pieces

        def adder(keys: Tensor, size: int) -> Tensor:
            return torch_csr(*_grouped(keys, size), values.new_ones(len(keys)), len(keys))

        ends = np.bincount(np.arange(rows) % pieces % BLOCKS, np.diff(counts.indptr)).cumsum().astype(int)
        blocks = (slice(*each) for each in pairwise(np.unique([0, *ends])))
        self.blocks = [(block, adder(self.words[block], words)) for block in blocks]
        self.add_by_piece = adder(self.pieces, rows)

    def begin(self, piece_topics: Tensor, word_topics: Tensor) -> None:
        self.piece_topics, self.word_topics = piece_topics, word_topics
        self.shares = [word_topics.new_zeros(len(self.words), word_topics.shape[2])]

    def sweep(self, estimate: Estimate, rule: Update) -> None:
        [shares], word_topics, padding = self.shares, self.word_topics, (0, padded(estimate.k) - estimate.k)
        eta, alpha = estimate.eta.float()[..., None], pad(estimate.alpha.float(), padding)[:, None]
        # An infinite size keeps the padding empty.
        smoothing = pad((estimate.words * estimate.eta).float().expand(-1, estimate.k), padding, value=np.inf)
        own = shares if rule.own_tokens == np.inf else shares * (rule.own_tokens / self.counts).clamp_(max=1)
        # This holds each entry's factor from its piece, until its block puts the change in its place.
        work = (self.piece_topics + alpha).flatten(0, 1)[self.pieces].sub_(own).clamp_(min=_SMALLEST_FACTOR)
        relaxed = rule.relaxation * self.counts
        for block, add_by_word in self.blocks:
            weights = (word_topics + eta).flatten(0, 1)[self.words[block]].sub_(own[block])
            sizes = word_topics.sum(1).clamp_(min=0).add_(smoothing)
            weights.clamp_(min=_SMALLEST_FACTOR).mul_(work[block]).div_(sizes[self.fits[block]])
            weights *= relaxed[block] / weights.sum(1, keepdim=True)
            weights.add_(shares[block], alpha=1 - rule.relaxation).clamp_(min=0)
            change = torch.sub(weights, shares[block], out=work[block])
            word_topics += (add_by_word @ change).reshape(word_topics.shape)
        shares += work
        self.piece_topics += (self.add_by_piece @ work).reshape(self.piece_topics.shape)
