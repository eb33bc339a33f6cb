"""The two costly steps, with gradients written out: autograd's own take twice to ten times as long."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import embedding_bag

from .batches import Batch


class InputLayer(Function):
    """The batch's sparse encoder input times a V x hidden table."""

    @staticmethod
    def forward(context: Any, table: Tensor, batch: Batch) -> Tensor:
        context.batch, context.words = batch, len(table)
        words, inputs = batch.words_by_piece, batch.inputs_by_piece
        return embedding_bag(words, table.detach(), batch.starts, mode="sum", per_sample_weights=inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        batch = context.batch
        all_words = torch.arange(context.words, dtype=batch.words.dtype, device=gradient.device)
        starts = torch.searchsorted(batch.words, all_words).to(batch.pieces.dtype)
        return embedding_bag(
            batch.pieces, gradient, starts, mode="sum", per_sample_weights=batch.inputs
        ), None


class SoftmaxLikelihood(Function):
    """For each piece, the sum over words of x ln softmax(theta L), where L is k x V.

    Its gradient in theta L is length * (x / length - softmax), so one pieces x V table serves both ways.
    """

    @staticmethod
    def forward(context: Any, theta: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        table = (theta @ logits).softmax(1)
        cells = batch.words + logits.shape[1] * batch.pieces.long()
        probabilities = table.take(cells)
        table.put_(cells, probabilities - batch.counts / batch.lengths.index_select(0, batch.pieces))
        context.save_for_backward(theta, logits, table, batch.lengths)
        return batch.log_likelihoods(probabilities)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        theta, logits, excess, lengths = context.saved_tensors
        scale = -gradient * lengths
        return (logits @ excess.T * scale).T, (theta.T * scale) @ excess, None
