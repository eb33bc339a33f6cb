"""k nearest neighbours. torch loads with the first vote, so that a checkpoint opens without it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from muselets.checks import check_whole
from muselets.matrices import Matrix
from muselets.training.devices import choose_device
from muselets.training.splits import tuning_sample

from .base import Classifier, Problem, check_grid

if TYPE_CHECKING:
    from torch import Tensor

_TUNING_ROWS = 2000
_MAX_TIES = 25  # how many more than k may vote
_TIED_WITHIN = 1e-6
_SMOOTHING = 0.5  # votes, shared among all classes so that no score is infinite
_DENSE_CHUNK = 1 << 21  # distances at a time: few enough to stay in the cache
_SPARSE_CHUNK = 1 << 25  # each chunk costs a pass over the training pieces


class KNN(Classifier):
    """A vote of the k nearest training pieces, by Euclidean distance. Scores are the logs of the vote shares.

    Pieces as near as the k-th vote too, and a drawn vote goes to the class with the nearest piece.

    Parameters
    ----------
    neighbours : sequence of int, default=(5, 7, 9)
        Candidates for k.
    seed : int, default=0
        Seeds the sample that tuning uses, and the choice among many tied pieces.
    accelerator : str, default="auto"
        "cpu", "gpu", or "auto" for a GPU on large problems only.

    Attributes
    ----------
    k_
        The candidate that best labels training pieces from outside their own groups.
    pieces_, labels_
        The training features and their class numbers. See `Classifier` for the rest.

    Examples
    --------
    >>> KNN([1]).fit([[0.9], [0.2]], ["Bach", "Monk"]).predict([[0.7]]).tolist()
    ['Bach']
    """

    k_: int
    pieces_: Matrix
    labels_: np.ndarray

    def __init__(
        self, neighbours: Sequence[int] = (5, 7, 9), seed: int = 0, accelerator: str = "auto"
    ) -> None:
        self.neighbours = neighbours
        self.seed = seed
        self.accelerator = accelerator

    def check(self) -> None:
        check_grid("neighbours", self.neighbours, check_whole, 1)

    def _work(self, problem: Problem) -> float:
        return float(problem.features.size) * min(len(problem.labels), _TUNING_ROWS)

    def _fit(self, problem: Problem) -> None:
        # Shuffled, so that where too many pieces tie, those that vote are not the first label's.
        rows = np.random.default_rng(self.seed).permutation(len(problem.labels))
        if not isinstance(problem.features, np.ndarray) and problem.features.nnz:
            # An empty piece is nearer to every piece than most real ones are.
            rows = rows[np.diff(problem.features.indptr)[rows] > 0]
        self.pieces_, self.labels_ = problem.features[rows], problem.labels[rows]

        grid = np.unique(self.neighbours)[::-1].tolist()  # a tie goes to the largest
        queries = self.pieces_[:_TUNING_ROWS] if len(rows) > _TUNING_ROWS else self.pieces_
        groups = tuning_sample(problem.labels, problem.groups, len(problem.labels), self.seed)[1][rows]
        votes = self._votes(queries, grid, groups)
        self.k_ = grid[(votes.argmax(axis=2) == self.labels_[:_TUNING_ROWS]).sum(axis=1).argmax()]

    def _scores(self, X: Matrix) -> np.ndarray:
        votes = self._votes(X, [self.k_])[0] + _SMOOTHING / len(self.classes_)
        return np.log(votes / votes.sum(axis=1, keepdims=True))

    def _votes(self, queries: Matrix, grid: list[int], groups: np.ndarray | None = None) -> np.ndarray:
        """Grid x queries x classes. With `groups`, the queries are the first pieces, and skip their group."""
        import torch

        from .gram import inner_products

        count, is_dense = queries.shape[0], isinstance(queries, np.ndarray)
        device = choose_device(self.accelerator, float(self.pieces_.size) * count).type
        pieces: Any = torch.tensor(self.pieces_, device=device) if is_dense else self.pieces_
        labels, norms = torch.tensor(self.labels_, device=device), _squared_norms(self.pieces_, device)
        own = None if groups is None else torch.tensor(groups, device=device)
        step = max(16, (_DENSE_CHUNK if is_dense else _SPARSE_CHUNK) // len(labels))
        votes = []
        for start in range(0, count, step):
            chunk = queries if count <= step else queries[start : start + step]
            # Squared distances, less the query's own squared norm, which does not change their order.
            if is_dense:
                distances = torch.addmm(norms, torch.tensor(chunk, device=device), pieces.T, alpha=-2)
            else:
                distances = inner_products(pieces, chunk, device).T.contiguous().mul_(-2).add_(norms)
            if own is not None:
                distances.masked_fill_(own[start : start + len(distances), None] == own, torch.inf)
            distances, nearest = distances.topk(min(max(grid) + _MAX_TIES, len(labels)), largest=False)
            distances = distances + _squared_norms(chunk, device)[:, None]
            votes.append(torch.stack([self._vote(distances, labels[nearest], k) for k in grid]))
        return torch.cat(votes, dim=1).cpu().numpy()

    def _vote(self, distances: "Tensor", labels: "Tensor", k: int) -> "Tensor":
        """From each query's nearest pieces, in order."""
        import torch

        reach = distances[:, min(k, distances.shape[1]) - 1, None] * (1 + _TIED_WITHIN) + 1e-12
        is_voter = (distances <= reach) & distances.isfinite()
        votes = distances.new_zeros(len(labels), len(self.classes_))
        votes.scatter_add_(1, labels, is_voter.double())
        # A fraction of a vote for each class's nearest piece settles a draw.
        nearness = torch.where(is_voter, 1 - distances / reach, 0.0)
        return votes + 0.01 * torch.zeros_like(votes).scatter_reduce_(1, labels, nearness, "amax")


def _squared_norms(pieces: Matrix, device: str) -> "Tensor":
    import torch

    return torch.as_tensor((pieces**2).sum(axis=1), dtype=torch.float64, device=device)
