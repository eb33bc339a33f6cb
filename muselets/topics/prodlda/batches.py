"""Sparse minibatches."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .fitted import encoder_input

_SMALLEST_PROBABILITY = 1e-30
_SHARE_OF_GPU = 0.5  # of its free memory, that batches may keep


class Batch(NamedTuple):
    """The entries of some pieces' counts, in order of words, and again in order of pieces."""

    lengths: Tensor  # each piece's tokens
    pieces: Tensor
    words: Tensor
    counts: Tensor
    inputs: Tensor  # what the encoder reads
    starts: Tensor  # each piece's first entry in the two below
    words_by_piece: Tensor
    inputs_by_piece: Tensor

    @classmethod
    def of(cls, counts: sparse.csr_array) -> "Batch":
        words, inputs = counts.indices.astype(np.int32), encoder_input(counts)
        pieces = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
        order = np.argsort(words, kind="stable")
        by_word = (column[order] for column in (pieces, words, counts.data, inputs))
        by_piece = counts.indptr[:-1].astype(np.int32), words, inputs
        return cls(*map(torch.from_numpy, (counts.sum(axis=1), *by_word, *by_piece)))

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(part.to(device, non_blocking=True) for part in self))

    def log_likelihoods(self, probabilities: Tensor) -> Tensor:
        """Each piece's sum of count * ln probability, given a probability for each entry."""
        terms = self.counts * (probabilities + _SMALLEST_PROBABILITY).log()
        return torch.zeros_like(self.lengths).index_add(0, self.pieces, terms)


def steps_per_round(pieces: int, pieces_per_step: int) -> int:
    """One pass over the pieces, but enough steps to show progress, and few enough to notice its end."""
    return int(np.clip(pieces // pieces_per_step, 25, 400))


def deal(counts: sparse.csr_array, size: int, device: torch.device) -> list[Batch]:
    """Cut shuffled pieces into near-equal batches: on the device if they fit, else ready to stream."""
    pieces = counts.shape[0]
    number = min(-(-pieces // size), pieces // 2)  # batch norm needs two pieces
    batches = [Batch.of(counts[rows]) for rows in np.array_split(np.arange(pieces), number)]
    needed = sum(part.nbytes for batch in batches for part in batch)
    if device.type == "cuda" and needed > _SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]:
        return [Batch(*(part.pin_memory() for part in batch)) for batch in batches]
    return [batch.to(device) for batch in batches]
