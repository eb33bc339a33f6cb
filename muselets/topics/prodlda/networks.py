"""ProdLDA's encoder and decoders, on sparse batches. They never draw from torch's global generator.

A fold is too small to pay for steps of its own, so each network is a stack: every tensor's first dimension
is the fit. Fits share no weights, and each gives exactly what it would alone.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Generator, Tensor, nn
from torch.autograd import Function
from torch.nn.functional import embedding_bag, pad, softplus

from muselets.matrices import block_diagonal

from . import NO_LABEL, LabelScores, encoder_input

_MOMENTUM = 0.1  # of batch norm's running statistics
_EPSILON = 1e-5  # added to its variances
_INPUT_SCALE = 0.03  # the standard deviation of the first layer's initial weights
_START_SCALE = 0.1  # batch norm undoes W's scale, so this only sets how fast the topics can leave their start
_SCORE_SCALE = 5  # turns ridge's scores, which aim at -1 and 1, into logits
_SMALLEST_PROBABILITY = 1e-30
_PADDING_LOGIT = -1e4


def stacked(arrays: Iterable[Any], length: int, fill: float = 0) -> Tensor:
    """One float32 tensor, in which each array is padded to `length` rows."""
    tensors = [torch.as_tensor(each, dtype=torch.float32) for each in arrays]
    return torch.stack(
        [torch.cat([each, each.new_full((length - len(each), *each.shape[1:]), fill)]) for each in tensors]
    )


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of two stacks. BLAS rounds by alignment, which with an odd size would differ from fit to fit."""
    rows, inner, columns = (size % 2 for size in (*left.shape[1:], right.shape[2]))
    if rows or inner or columns:
        padded = pad(left, (0, inner, 0, rows)) @ pad(right, (0, columns, 0, inner))
        return padded[:, : left.shape[1], : right.shape[2]].contiguous()
    return left @ right


class Batch(NamedTuple):
    """Some pieces for each fit, as a block-diagonal matrix: in order of words, and in order of pieces."""

    lengths: Tensor  # fits x pieces: the tokens of each, which are 0 for padding
    weights: Tensor  # fits x pieces x 1, of a mean over each fit's pieces
    labels: Tensor  # fits x pieces: class numbers, or NO_LABEL
    pieces: Tensor
    words: Tensor
    counts: Tensor
    inputs: Tensor  # what the encoder reads
    starts: Tensor  # each piece's first entry in the two below
    words_by_piece: Tensor
    inputs_by_piece: Tensor

    @classmethod
    def of(
        cls, blocks: Sequence[sparse.csr_array], shape: tuple[int, int], labels: Sequence[np.ndarray] = ()
    ) -> "Batch":
        """Each block is padded to `shape`."""
        counts = block_diagonal(blocks, shape)
        words, inputs = counts.indices.astype(np.int32), encoder_input(counts)
        pieces = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
        order = np.argsort(words, kind="stable")
        by_word = (column[order] for column in (pieces, words, counts.data, inputs))
        by_piece = counts.indptr[:-1].astype(np.int32), words, inputs
        lengths = torch.from_numpy(counts.sum(axis=1)).view(len(blocks), -1)
        weights = (lengths > 0) / (lengths > 0).sum(1, keepdim=True)
        classes = stacked(labels or [np.empty(0)] * len(blocks), shape[0], NO_LABEL).long()
        return cls(lengths, weights[..., None], classes, *map(torch.from_numpy, (*by_word, *by_piece)))

    def to(self, device: torch.device, non_blocking: bool = True) -> "Batch":
        return Batch(*(part.to(device, non_blocking=non_blocking) for part in self))

    def mean(self, values: Tensor) -> Tensor:
        return (self.weights * values).sum(1, keepdim=True)

    def log_likelihoods(self, probabilities: Tensor) -> Tensor:
        """Each piece's sum of count * ln probability, given a probability for each entry."""
        terms = self.counts * (probabilities + _SMALLEST_PROBABILITY).log()
        return terms.new_zeros(self.lengths.numel()).index_add(0, self.pieces, terms).view_as(self.lengths)


class Encoder(nn.Module):
    """Two softplus layers, dropout, and batch-normalised heads for the mean and log-variance of ln theta."""

    mean: Tensor
    variance: Tensor

    def __init__(
        self, seen: Sequence[np.ndarray], words: int, hidden: int, k: int, dropout: float, seed: int
    ) -> None:
        super().__init__()
        self.dropout, fits, generator = dropout, len(seen), Generator().manual_seed(seed)
        # Training never moves the rows of unseen words, so they start at zero and add no noise later.
        initial = _INPUT_SCALE * torch.randn(words, hidden, generator=generator)
        self.embedding = nn.Parameter(initial * stacked(seen, words)[..., None])
        self.hidden, self.heads = (
            nn.Parameter(torch.randn(hidden, width, generator=generator).repeat(fits, 1, 1) / hidden**0.5)
            for width in (hidden, 2 * k)
        )
        self.embedding_bias, self.hidden_bias, self.shift = (
            nn.Parameter(torch.zeros(fits, 1, width)) for width in (hidden, hidden, 2 * k)
        )
        self.register_buffer("mean", torch.zeros(fits, 1, 2 * k))
        self.register_buffer("variance", torch.ones(fits, 1, 2 * k))

    def forward(self, batch: Batch, generator: Generator | None = None) -> tuple[Tensor, Tensor]:
        """The posterior's mean and standard deviation."""
        layer = softplus(SparseLinear.apply(self.embedding, batch) + self.embedding_bias)
        layer = softplus(_product(layer, self.hidden).add_(self.hidden_bias))
        if self.training:
            kept = torch.empty_like(layer[0]).uniform_(generator=generator).ge_(self.dropout)
            heads = _product(layer * kept.div_(1 - self.dropout), self.heads)
            centre = _tracked(self.mean, batch.mean(heads))
            variance = _tracked(self.variance, batch.mean((heads - centre).square()))
            # Padding can be any number of deviations from the pieces, and its scale would overflow.
            heads = heads.where(batch.weights > 0, centre.detach())
        else:
            heads, centre, variance = _product(layer, self.heads), self.mean, self.variance
        mean, log_variance = ((heads - centre) * (variance + _EPSILON).rsqrt() + self.shift).chunk(2, dim=2)
        return mean, (log_variance / 2).exp()

    def folded(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and biases that give the mean alone, under batch norm's running statistics."""
        scale = (self.variance + _EPSILON).rsqrt()
        weight, bias = (each.chunk(2, 2)[0] for each in (self.heads * scale, self.shift - self.mean * scale))
        return [self.embedding, self.hidden, weight], [self.embedding_bias, self.hidden_bias, bias]


def _tracked(running: Tensor, statistic: Tensor) -> Tensor:
    running.mul_(1 - _MOMENTUM).add_(_MOMENTUM * statistic.detach())
    return statistic


class LabelEncoder(nn.Module):
    """The means of the first topics, from a fixed linear score for each label.

    Trained on labels, `Encoder` learns a few hundred pieces by heart, and labels new ones far worse than
    ridge regression does. So these topics read the words only through ridge's scores.
    """

    directions: Tensor
    offsets: Tensor

    def __init__(self, scores: Sequence[LabelScores], words: int, k: int) -> None:
        super().__init__()
        classes = len(scores[0].offsets)
        self.register_buffer("directions", stacked((each.directions for each in scores), words))
        self.register_buffer("offsets", stacked((each.offsets for each in scores), classes)[:, None])
        topics = classes if classes < k else max(1, 3 * k // 4)
        # With too many labels for a topic each, the topics begin along their principal components.
        starts = (torch.eye(classes) if classes < k else each.svd().V[:, :topics] for each in self.directions)
        self.mixing = nn.Parameter(_SCORE_SCALE * stacked(starts, classes))
        self.shift = nn.Parameter(torch.zeros(len(scores), 1, topics))

    def forward(self, batch: Batch) -> Tensor:
        return _product(SparseLinear.apply(self.directions, batch) + self.offsets, self.mixing) + self.shift

    def folded(self) -> tuple[Tensor, Tensor]:
        return _product(self.directions, self.mixing), _product(self.offsets, self.mixing) + self.shift


class LabelDecoder(nn.Module):
    """Each label's logit, linear in theta, as in supervised LDA and SCHOLAR (Card, Tan and Smith 2018)."""

    def __init__(self, fits: int, k: int, classes: int) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.zeros(fits, rows, classes)) for rows in (k, 1))

    def forward(self, theta: Tensor) -> Tensor:
        scaled = theta * theta.shape[2] - 1  # so that any k learns as fast
        return _product(scaled, self.weight) + self.bias


class ProductDecoder(nn.Module):
    """softmax(batchnorm(theta W)), where batch norm learns a shift and no scale.

    theta W is linear in theta, so its mean and variance follow from theta's mean and k x k covariance.
    Only the softmax's normaliser needs a pieces x words table.
    """

    mean: Tensor
    covariance: Tensor

    def __init__(self, topics: Sequence[np.ndarray], word_counts: Sequence[np.ndarray], words: int) -> None:
        super().__init__()
        fits, k, logits = len(topics), len(topics[0]), (np.log(each) for each in topics)
        centred = stacked(((each - each.mean(0)).T for each in logits), words)
        self.weight = nn.Parameter(_START_SCALE * centred.mT.contiguous())
        smoothed = (each + each[each > 0].min() / 2 for each in word_counts)
        shifts = stacked((np.log(each / each.sum()) for each in smoothed), words, _PADDING_LOGIT)
        self.shift = nn.Parameter(shifts[:, None])
        self.register_buffer("mean", torch.full((fits, 1, k), 1 / k))
        self.register_buffer("covariance", torch.eye(k).repeat(fits, 1, 1) / k**2)

    def forward(self, theta: Tensor, batch: Batch) -> Tensor:
        """For each piece, the sum over words of count * ln probability."""
        if not self.training:
            return SoftmaxLikelihood.apply(theta, self.word_logits(), batch)
        mean = _tracked(self.mean, batch.mean(theta))
        covariance = _tracked(self.covariance, _product(((theta - mean) * batch.weights).mT, theta - mean))
        return SoftmaxLikelihood.apply(theta, self._normalised(mean, covariance), batch)

    def word_logits(self) -> Tensor:
        return self._normalised(self.mean, self.covariance)

    def _normalised(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """L such that theta L is batchnorm(theta W). As theta sums to 1, L can hold the shift too."""
        centred = self.weight - (mean.mT * self.weight).sum(1, keepdim=True)
        variance = (_product(covariance, centred) * centred).sum(1, keepdim=True).clamp(min=0)
        return torch.addcmul(self.shift, centred, (variance + _EPSILON).rsqrt())


class MixtureDecoder(nn.Module):
    """theta softmax(W), which is LDA's own likelihood. It is needed only at the words that occur."""

    def __init__(self, topics: Sequence[np.ndarray], words: int) -> None:
        super().__init__()
        logits = stacked((np.log(each).T for each in topics), words, _PADDING_LOGIT)
        self.weight = nn.Parameter(logits.mT.contiguous())

    def forward(self, theta: Tensor, batch: Batch) -> Tensor:
        """For each piece, the sum over words of count * ln probability."""
        topics = self.weight.softmax(2).mT.flatten(0, 1).contiguous()
        products = theta.flatten(0, 1).index_select(0, batch.pieces) * topics.index_select(0, batch.words)
        return batch.log_likelihoods(products.sum(1))

    def word_logits(self) -> Tensor:
        return self.weight


# The two costly steps have their gradients written out: autograd's own take twice to ten times as long.
class SparseLinear(Function):
    """The batch's sparse encoder input times each fit's V x hidden table."""

    @staticmethod
    def forward(context: Any, tables: Tensor, batch: Batch) -> Tensor:
        context.batch, context.shape, table = batch, tables.shape, tables.detach().flatten(0, 1)
        words, inputs = batch.words_by_piece, batch.inputs_by_piece
        sums = embedding_bag(words, table, batch.starts, mode="sum", per_sample_weights=inputs)
        return sums.unflatten(0, batch.lengths.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        batch, words = context.batch, context.batch.words
        sizes = words.new_zeros(context.shape[:2].numel()).index_add_(0, words, torch.ones_like(words))
        starts, table = sizes.cumsum(0, dtype=words.dtype) - sizes, gradient.flatten(0, 1)
        sums = embedding_bag(batch.pieces, table, starts, mode="sum", per_sample_weights=batch.inputs)
        return sums.view(context.shape), None


class SoftmaxLikelihood(Function):
    """For each piece, the sum over words of x ln softmax(theta L), where L is k x V.

    Its gradient in theta L is length * (x / length - softmax), so one pieces x V table serves both ways.
    """

    @staticmethod
    def forward(context: Any, theta: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        table, words = theta @ logits, logits.shape[2]
        torch.softmax(table, 2, out=table)
        cells = batch.words % words + words * batch.pieces.long()
        probabilities = table.view(-1).index_select(0, cells)
        shares = batch.counts / batch.lengths.view(-1).index_select(0, batch.pieces)
        table.view(-1).scatter_(0, cells, probabilities - shares)
        context.save_for_backward(theta, logits, table, batch.lengths)
        return batch.log_likelihoods(probabilities)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        theta, logits, excess, lengths = context.saved_tensors
        scale = (-gradient * lengths)[:, None]
        return (logits @ excess.mT * scale).mT, (theta.mT * scale) @ excess, None
