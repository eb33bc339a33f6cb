"""ProdLDA's model and guide in Pyro (Srivastava and Sutton 2017), and its loss.

Weights are plain torch parameters, so nothing enters Pyro's global store.
"""

import threading

import pyro
import torch
from pyro import distributions, poutine
from torch import Generator, Tensor, nn
from torch.distributions import kl_divergence

from .batches import Batch
from .networks import Encoder, MixtureDecoder, ProductDecoder

_one_trace_at_a_time = threading.Lock()  # Pyro keeps its effect handlers on one stack for all threads


def logistic_normal_prior(alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the Laplace approximation to Dirichlet(alpha), in the softmax basis."""
    k = len(alpha)
    return alpha.log() - alpha.log().mean(), (1 - 2 / k) / alpha + (1 / alpha).sum() / k**2


class Program(nn.Module):
    prior_mean: Tensor
    prior_scale: Tensor

    def __init__(self, encoder: Encoder, decoder: ProductDecoder | MixtureDecoder, alpha: Tensor) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        mean, variance = logistic_normal_prior(alpha)
        self.register_buffer("prior_mean", mean)
        self.register_buffer("prior_scale", variance.sqrt())

    def model(self, batch: Batch, generator: Generator) -> None:
        prior = distributions.Normal(self.prior_mean, self.prior_scale, validate_args=False)
        with pyro.plate("pieces", len(batch.lengths), device=batch.lengths.device):
            theta = pyro.sample("log_theta", prior.to_event(1)).softmax(-1)
            pyro.sample("words", _Words(self.decoder, theta, batch), obs=batch.lengths)

    def guide(self, batch: Batch, generator: Generator) -> None:
        with pyro.plate("pieces", len(batch.lengths), device=batch.lengths.device):
            mean, scale = self.encoder(batch, generator)
            pyro.sample("log_theta", _SeededNormal(mean, scale, generator).to_event(1))

    def forward(self, batch: Batch, generator: Generator) -> Tensor:
        """Minus the evidence lower bound, per piece.

        This is Pyro's `TraceMeanField_ELBO`, without its wait for a GPU to hand over the value at every step.
        """
        with _one_trace_at_a_time:
            guide = poutine.trace(self.guide).get_trace(batch, generator)
            model = poutine.trace(poutine.replay(self.model, guide)).get_trace(batch, generator)
        divergence = kl_divergence(guide.nodes["log_theta"]["fn"], model.nodes["log_theta"]["fn"])
        words = model.nodes["words"]
        return (divergence - words["fn"].log_prob(words["value"])).mean()


class _SeededNormal(distributions.Normal):
    def __init__(self, mean: Tensor, scale: Tensor, generator: Generator) -> None:
        super().__init__(mean, scale, validate_args=False)
        self.generator = generator

    def expand(self, batch_shape: torch.Size) -> "_SeededNormal":
        return self  # the encoder gave it the plate's shape

    def rsample(self, sample_shape: object = ()) -> Tensor:
        return self.loc + self.scale * torch.empty_like(self.loc).normal_(generator=self.generator)


class _Words(distributions.TorchDistribution):
    """The probability of a batch's tokens. They stay sparse, so the site's value is only their number."""

    def __init__(self, decoder: nn.Module, theta: Tensor, batch: Batch) -> None:
        super().__init__(theta.shape[:-1], validate_args=False)
        self.decoder, self.theta, self.batch = decoder, theta, batch

    def expand(self, batch_shape: torch.Size) -> "_Words":
        return self

    def log_prob(self, value: Tensor) -> Tensor:
        return self.decoder(self.theta, self.batch)
