"""The encoder and the two decoders. Random numbers come from a generator, never from torch's global one."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from .batches import Batch
from .products import InputLayer, SoftmaxLikelihood

_MOMENTUM = 0.1  # of batch norm's running statistics
_EPSILON = 1e-5  # added to its variances
_INPUT_SPREAD = 0.03  # of the first layer's weights at the start
_START_SCALE = 0.1  # batch norm undoes W's scale, so this only sets how fast the topics can leave their start


def _weights(rows: int, columns: int, spread: float, generator: Generator) -> nn.Parameter:
    return nn.Parameter(spread * torch.randn(rows, columns, generator=generator))


class Encoder(nn.Module):
    """Two softplus layers, dropout, and batch-normalised heads for the mean and log-variance of ln theta."""

    head_mean: Tensor
    head_variance: Tensor

    def __init__(self, seen: Tensor, hidden: int, k: int, dropout: float, generator: Generator) -> None:
        super().__init__()
        self.dropout = dropout
        first = _weights(len(seen), hidden, _INPUT_SPREAD, generator)
        first.data[~seen] = 0  # training never moves these, so they must not add noise later
        later = [_weights(hidden, width, hidden**-0.5, generator) for width in (hidden, 2 * k)]
        self.weights = nn.ParameterList([first, *later])
        self.biases = nn.ParameterList(torch.zeros(width) for width in (hidden, hidden, 2 * k))
        self.register_buffer("head_mean", torch.zeros(2 * k))
        self.register_buffer("head_variance", torch.ones(2 * k))

    def forward(self, batch: Batch, generator: Generator) -> tuple[Tensor, Tensor]:
        """The posterior's mean and standard deviation."""
        (first, second, heads), (first_bias, second_bias, shift) = self.weights, self.biases
        layer = functional.softplus(InputLayer.apply(first, batch) + first_bias)
        layer = functional.softplus(torch.addmm(second_bias, layer, second))
        kept = torch.empty_like(layer).bernoulli_(1 - self.dropout, generator=generator)
        outputs = (layer * kept.div_(1 - self.dropout)) @ heads
        running = self.head_mean, self.head_variance
        outputs = functional.batch_norm(outputs, *running, None, None, True, _MOMENTUM, _EPSILON) + shift
        mean, log_variance = outputs.chunk(2, dim=1)
        return mean, (log_variance / 2).exp()

    def folded(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and biases that give the mean alone, under batch norm's running statistics."""
        (*weights, heads), (*biases, shift) = self.weights, self.biases
        scale, k = (self.head_variance + _EPSILON).rsqrt(), len(shift) // 2
        return [*weights, (heads * scale)[:, :k]], [*biases, (shift - self.head_mean * scale)[:k]]


class ProductDecoder(nn.Module):
    """softmax(batchnorm(theta W)), where batch norm learns a shift and no scale.

    theta W is linear in theta, so its mean and variance follow from theta's mean and k x k covariance.
    Only the softmax's normaliser needs a pieces x words table.
    """

    mean: Tensor
    covariance: Tensor

    def __init__(self, topic_words: Tensor, word_counts: Tensor) -> None:
        super().__init__()
        k, logits = len(topic_words), topic_words.log()
        self.weight = nn.Parameter(_START_SCALE * (logits - logits.mean(0)))
        smoothed = word_counts + word_counts[word_counts > 0].min() / 2
        self.shift = nn.Parameter((smoothed / smoothed.sum()).log())
        self.register_buffer("mean", torch.full((k,), 1 / k))
        self.register_buffer("covariance", torch.eye(k) / k**2)

    def forward(self, theta: Tensor, batch: Batch) -> Tensor:
        """For each piece, the sum over words of count * ln probability."""
        mean = theta.mean(0)
        covariance = (theta - mean).T @ (theta - mean) / len(theta)
        self.mean.lerp_(mean.detach(), _MOMENTUM)
        self.covariance.lerp_(covariance.detach(), _MOMENTUM)
        return SoftmaxLikelihood.apply(theta, self._normalised(mean, covariance), batch)

    def word_logits(self) -> Tensor:
        return self._normalised(self.mean, self.covariance)

    def _normalised(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """L such that theta L is batchnorm(theta W). As theta sums to 1, L can hold the shift too."""
        centred = self.weight - mean @ self.weight
        variance = ((covariance @ centred) * centred).sum(0).clamp(min=0)
        return torch.addcmul(self.shift, centred, (variance + _EPSILON).rsqrt())


class MixtureDecoder(nn.Module):
    """theta softmax(W), which is LDA's own likelihood. It is needed only at the words that occur."""

    def __init__(self, topic_words: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(topic_words.log())

    def forward(self, theta: Tensor, batch: Batch) -> Tensor:
        """For each piece, the sum over words of count * ln probability."""
        topics = self.weight.softmax(1).T.contiguous()
        probabilities = (theta.index_select(0, batch.pieces) * topics.index_select(0, batch.words)).sum(1)
        return batch.log_likelihoods(probabilities)

    def word_logits(self) -> Tensor:
        return self.weight
