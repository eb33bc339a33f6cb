"""ProdLDA beside the usual dense formulation in Pyro: pieces per second, and coherence.

    python -m benchmarks.prodlda SOURCE [SOURCE ...] [--k 10] [--seeds 3]

A source is a folder of scores, which gives pitch-class words, or a count matrix (.mtx or .npz).

The peer keeps the counts as one dense tensor, has linear and batch-norm layers over the whole vocabulary,
observes a multinomial, and trains with `SVI`. It gets the same layer sizes, batch size and number of steps,
Srivastava and Sutton's optimiser settings, and no validation. Its topics are read from the weights
and through the decoder, and the more coherent reading counts. Our time is that of a whole default `fit`.
Times are CPU seconds: set OMP_NUM_THREADS=1.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyro
import scipy.io
import torch
from pyro import distributions
from pyro.infer import SVI, TraceMeanField_ELBO
from scipy import sparse
from torch import nn

from muselets import PitchClassWords, ProdLDA
from muselets.corpus import load_corpus
from muselets.evaluation.topic_metrics import diversity, npmi
from muselets.topics.prodlda import split_rows, steps_per_epoch
from muselets.topics.prodlda.module import logistic_normal_prior


class DenseProdLDA(nn.Module):
    def __init__(self, words: int, like: ProdLDA) -> None:
        super().__init__()
        k, hidden = like.k, like.hidden
        layers = nn.Linear(words, hidden), nn.Softplus(), nn.Linear(hidden, hidden), nn.Softplus()
        heads = nn.Dropout(like.dropout), nn.Linear(hidden, 2 * k), nn.BatchNorm1d(2 * k, affine=False)
        self.encoder = nn.Sequential(*layers, *heads)
        self.topics = nn.Linear(k, words, bias=False)
        shift_only = nn.BatchNorm1d(words)
        shift_only.weight = None
        self.decoder = nn.Sequential(self.topics, shift_only)
        self.prior_mean, self.prior_variance = logistic_normal_prior(torch.full((k,), like.alpha))

    def model(self, counts: torch.Tensor) -> None:
        pyro.module("decoder", self.decoder)
        prior = distributions.Normal(self.prior_mean, self.prior_variance.sqrt()).to_event(1)
        with pyro.plate("pieces", len(counts)):
            words = self.decoder(pyro.sample("log_theta", prior).softmax(-1)).softmax(-1)
            pyro.sample("words", distributions.Multinomial(probs=words, validate_args=False), obs=counts)

    def guide(self, counts: torch.Tensor) -> None:
        pyro.module("encoder", self.encoder)
        mean, log_variance = self.encoder(counts).chunk(2, dim=1)
        with pyro.plate("pieces", len(counts)):
            pyro.sample("log_theta", distributions.Normal(mean, (log_variance / 2).exp()).to_event(1))


def fit_dense(counts: sparse.csr_array, like: ProdLDA, steps: int) -> np.ndarray:
    pyro.clear_param_store()
    pyro.set_rng_seed(like.seed)
    peer = DenseProdLDA(counts.shape[1], like)
    optimiser = pyro.optim.Adam({"lr": 0.002, "betas": (0.99, 0.999)})
    svi = SVI(peer.model, peer.guide, optimiser, TraceMeanField_ELBO())
    batches = torch.from_numpy(counts.toarray()).tensor_split(-(-counts.shape[0] // like.batch_size))
    for step in range(steps):
        svi.step(batches[step % len(batches)])
    readings = peer.topics.weight.T, peer.decoder.eval()(torch.eye(like.k))
    return max((each.detach().numpy() for each in readings), key=lambda topics: npmi(topics, counts).mean())


def compare(counts: sparse.csr_array, k: int, seed: int) -> list[float]:
    start = time.process_time()
    ours = ProdLDA(k=k, seed=seed, accelerator="cpu").fit(counts)
    our_seconds = time.process_time() - start

    train = counts[split_rows(counts, k, seed)[0]]
    steps = ours.n_rounds_ * steps_per_epoch(train.shape[0], ours.batch_size)
    pieces = steps * train.shape[0] / -(-train.shape[0] // ours.batch_size)
    start = time.process_time()
    theirs = fit_dense(train, ours, steps)
    their_seconds = time.process_time() - start
    speeds = [pieces / our_seconds, pieces / their_seconds, their_seconds / our_seconds]
    topics = ours.topic_words_, theirs
    return [*speeds, *(npmi(each, counts).mean() for each in topics), *map(diversity, topics)]


def load(source: Path) -> sparse.csr_array:
    if source.is_dir():
        counts = PitchClassWords().fit_transform(load_corpus(source).pieces)
    else:
        counts = scipy.io.mmread(source) if source.suffix == ".mtx" else sparse.load_npz(source)
    return sparse.csr_array(counts, dtype=np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--k", type=int, nargs="+", default=[10])
    parser.add_argument("--seeds", type=int, default=3, help="figures are medians over this many")
    options = parser.parse_args()
    ProdLDA(k=2, max_rounds=1).fit(np.full((20, 5), 4))  # pays for imports
    print(f"{'':33}pieces per second{'NPMI':>19}{'diversity':>18}")
    print(f"{'source':26}{'k':>3}{'ours':>9}{'dense':>8}{'ratio':>7}" + f"{'ours':>9}{'dense':>7}" * 2)
    for source in options.sources:
        counts = load(source)
        for k in options.k:
            figures = np.median([compare(counts, k, seed) for seed in range(options.seeds)], axis=0)
            row = "{:9,.0f}{:8,.0f}{:6.1f}x{:9.3f}{:7.3f}{:9.2f}{:7.2f}".format(*figures)
            print(f"{source.stem:26}{k:3}{row}", flush=True)


if __name__ == "__main__":
    main()
