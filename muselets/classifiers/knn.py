"""k nearest neighbours."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from muselets.checks import check_whole
from muselets.training.devices import choose_device

from .base import Classifier, check_grid
from .problem import Features, Problem
from .products import inner_products

_TUNING_ROWS = 2000
_MAX_TIES = 25  # how many more than k may vote
_TIED_WITHIN = 1e-6
_SMOOTHING = 0.5  # votes, shared among all classes so that no score is infinite
_DENSE_CHUNK = 1 << 21  # distances at a time: few enough to stay in the cache
_SPARSE_CHUNK = 1 << 25  # each chunk costs a pass over the training pieces


class KNN(Classifier):
    """A vote of the k nearest training pieces, by Euclidean distance. Scores are the logs of the vote shares.

    Pieces as near as the k-th vote too, and a drawn vote goes to the class with the nearest piece. `k_` is
    the one of `neighbours` that best labels training pieces from outside their own groups.
    """

    k_: int
    pieces_: Features
    labels_: np.ndarray

    def __init__(
        self, neighbours: Sequence[int] = (5, 7, 9), seed: int = 0, accelerator: str = "auto"
    ) -> None:
        self.neighbours = neighbours
        self.seed = seed
        self.accelerator = accelerator

    def check(self) -> None:
        check_grid("neighbours", self.neighbours, check_whole, 1)

    def _fit(self, problem: Problem) -> None:
        # Shuffled, so that where too many pieces tie, those that vote are not the first label's.
        rows = np.random.default_rng(self.seed).permutation(len(problem.labels))
        if not isinstance(problem.features, np.ndarray) and problem.features.nnz:
            # An empty piece is nearer to every piece than most real ones are.
            rows = rows[np.diff(problem.features.indptr)[rows] > 0]
        self.pieces_, self.labels_ = problem.features[rows], problem.labels[rows]

        grid = np.unique(self.neighbours)[::-1].tolist()  # a tie goes to the largest
        queries = self.pieces_[:_TUNING_ROWS] if len(rows) > _TUNING_ROWS else self.pieces_
        groups = problem.tuning_rows(len(problem.labels), self.seed)[1][rows]
        votes = self._votes(queries, grid, groups)
        self.k_ = grid[(votes.argmax(axis=2) == self.labels_[:_TUNING_ROWS]).sum(axis=1).argmax()]

    def _scores(self, features: Features) -> np.ndarray:
        votes = self._votes(features, [self.k_])[0] + _SMOOTHING / len(self.classes_)
        return np.log(votes / votes.sum(axis=1, keepdims=True))

    def _votes(self, queries: Features, grid: list[int], groups: np.ndarray | None = None) -> np.ndarray:
        device = choose_device(self.accelerator, float(self.pieces_.size) * queries.shape[0])
        module = Neighbours(self.pieces_, self.labels_, len(self.classes_)).to(device)
        return (
            module(queries, grid, None if groups is None else torch.as_tensor(groups, device=device))
            .cpu()
            .numpy()
        )


class Neighbours(nn.Module):
    labels: Tensor
    squared_norms: Tensor
    dense_pieces: Tensor | None

    def __init__(self, pieces: Features, labels: np.ndarray, classes: int) -> None:
        super().__init__()
        self.pieces = pieces
        self.classes = classes
        self.register_buffer("labels", torch.tensor(labels))
        self.register_buffer("squared_norms", _squared_norms(pieces))
        self.register_buffer("dense_pieces", torch.tensor(pieces) if isinstance(pieces, np.ndarray) else None)

    def forward(self, queries: Features, grid: list[int], groups: Tensor | None = None) -> Tensor:
        """Votes, grid x queries x classes.

        With `groups`, the queries are the first training pieces, and get no vote from their own group.
        """
        count = queries.shape[0]
        step = max(16, (_SPARSE_CHUNK if self.dense_pieces is None else _DENSE_CHUNK) // len(self.labels))
        votes = []
        for start in range(0, count, step):
            stop = min(start + step, count)
            chunk = queries if count <= step else queries[start:stop]
            distances = self._distances(chunk)
            if groups is not None:
                distances.masked_fill_(groups[start:stop, None] == groups, torch.inf)
            distances, nearest = distances.topk(min(max(grid) + _MAX_TIES, len(self.labels)), largest=False)
            distances = distances + _squared_norms(chunk).to(distances.device)[:, None]
            votes.append(torch.stack([self._vote(distances, self.labels[nearest], k) for k in grid]))
        return torch.cat(votes, dim=1)

    def _distances(self, queries: Features) -> Tensor:
        """Squared, less the query's own squared norm, which does not change their order."""
        device = self.labels.device
        if self.dense_pieces is None:
            products = inner_products(self.pieces, queries, device).T.contiguous()
            return products.mul_(-2).add_(self.squared_norms)
        return torch.addmm(
            self.squared_norms, torch.tensor(queries, device=device), self.dense_pieces.T, alpha=-2
        )

    def _vote(self, distances: Tensor, labels: Tensor, k: int) -> Tensor:
        """From each query's nearest pieces, in order."""
        reach = distances[:, min(k, distances.shape[1]) - 1, None] * (1 + _TIED_WITHIN) + 1e-12
        is_voter = (distances <= reach) & distances.isfinite()
        votes = distances.new_zeros(len(labels), self.classes).scatter_add_(1, labels, is_voter.double())
        # A fraction of a vote for each class's nearest piece settles a draw.
        nearness = torch.where(is_voter, 1 - distances / reach, 0.0)
        return votes + 0.01 * torch.zeros_like(votes).scatter_reduce_(1, labels, nearness, "amax")


def _squared_norms(pieces: Features) -> Tensor:
    return torch.as_tensor((pieces**2).sum(axis=1), dtype=torch.float64)
