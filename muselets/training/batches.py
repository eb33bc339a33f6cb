"""Sparse counts as Lightning's training data."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any, Self

import torch
from scipy import sparse


class Pieces:
    """The training pieces, or one process's shard of them.

    It yields itself as the only batch, so that one step is a whole round. Models that train on minibatches
    override `__iter__` and `__len__`, and take the number of steps from `total`, which all processes share.
    """

    def __init__(self, counts: sparse.csr_array) -> None:
        self.counts = counts
        self.total = counts.shape[0]  # pieces in all shards

    def shard(self, rank: int, processes: int) -> Self:
        shard = copy.copy(self)
        shard.counts = self.counts[shard_rows(rank, processes)]
        return shard

    def __iter__(self) -> Iterator[Any]:
        yield self

    def __len__(self) -> int:
        return 1


def shard_rows(rank: int, processes: int) -> slice:
    """A process's pieces. Unlike torch's distributed sampler, this never pads with repeated ones."""
    return slice(rank, None, processes)


def torch_csr(starts: torch.Tensor, columns: torch.Tensor, values: torch.Tensor, width: int) -> torch.Tensor:
    """A sparse CSR tensor on the device of its parts, without the checks that would stall a GPU."""
    warnings.filterwarnings(
        "ignore", "Sparse (CSR tensor support is in beta|invariant checks are implicitly)"
    )
    shape = len(starts) - 1, width
    return torch.sparse_csr_tensor(
        starts, columns, values, shape, device=values.device, check_invariants=False
    )
