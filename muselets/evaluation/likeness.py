"""A tree of the labels by likeness, with the bootstrap support of each branch (Felsenstein's method)."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import linkage

from muselets.matrices import Matrix
from muselets.tables import Table

MAX_LABELS = 40
_LEAST_GROUPS = 3
_MAX_GROUPS = 1200  # over all labels
_MAX_FEATURES = 8000


class LabelTree(NamedTuple):
    labels: list[str]
    merges: np.ndarray  # a linkage matrix, as SciPy's
    support: np.ndarray  # for each merge, the share of the resamples whose tree has that branch too
    resamples: int

    def table(self) -> Table:
        """A row for each merge, the closest first. The last holds every label, so it has no support."""
        under = [[self.labels[leaf] for leaf in sorted(each)] for each in branches(self.merges)]
        columns = under, self.merges[:, 2].tolist(), [*self.support[:-1].tolist(), None]
        rows = [["; ".join(names), len(names), *figures] for names, *figures in zip(*columns, strict=True)]
        return Table(["labels", "size", "distance", "support"], rows)


def label_members(labels: Sequence[str]) -> dict[str, np.ndarray]:
    """The rows of each label, in the order of the labels' names."""
    names, numbers = np.unique(np.array(labels, str), return_inverse=True)
    rows = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum())
    return {name: own for name, own in zip(names.tolist(), rows, strict=False) if name}


def label_tree(
    features: Matrix, labels: Sequence[str], groups: np.ndarray, most: int = MAX_LABELS, resamples: int = 500
) -> LabelTree | None:
    """Average linkage of the labels' mean features. None for fewer than three labels of three groups.

    Each group counts once, and the bootstrap draws whole groups within each label, since the movements of a
    work are not independent.
    """
    rng, rows_of = np.random.default_rng(0), label_members(labels)
    works = {label: np.unique(groups[rows]) for label, rows in rows_of.items()}
    sizes = Counter({label: len(own) for label, own in works.items() if len(own) >= _LEAST_GROUPS})
    names = sorted(label for label, _ in sizes.most_common(most))
    if len(names) < 3:
        return None
    units = [
        (at, rows_of[name][groups[rows_of[name]] == group])
        for at, name in enumerate(names)
        for group in rng.permutation(works[name])[: _MAX_GROUPS // len(names)]
    ]
    owner = np.array([at for at, _ in units])
    means = _group_means(features, [rows for _, rows in units])
    gram = (means @ means.T).astype(np.float64)

    def drawn(size: int) -> np.ndarray:
        while (counts := rng.multinomial(size, chances[size])).max() == size:
            pass  # a distance needs two different groups
        return counts

    members = np.bincount(owner).tolist()
    chances = {size: np.full(size, 1 / size) for size in members}
    draws = [np.ones(len(units)), *(np.concatenate(list(map(drawn, members))) for _ in range(resamples))]
    merges, *others = (linkage(each, "average") for each in _distances(gram, owner, np.array(draws)))
    found = Counter(branch for each in others for branch in branches(each))
    support = np.array([found[each] for each in branches(merges)]) / resamples
    return LabelTree(names, merges, support, resamples)


def branches(merges: np.ndarray) -> list[frozenset[int]]:
    """The leaves under each merge of a linkage matrix."""
    under = [frozenset([leaf]) for leaf in range(len(merges) + 1)]
    for first, second in merges[:, :2].astype(int).tolist():
        under.append(under[first] | under[second])
    return under[len(merges) + 1 :]


def _group_means(features: Matrix, units: list[np.ndarray]) -> np.ndarray:
    """Dense and centred, with the features that weigh most, as stylometry keeps the most frequent words."""
    sizes = np.array([len(rows) for rows in units])
    parts = np.repeat(1 / sizes, sizes), np.concatenate(units), np.append(0, sizes.cumsum())
    means = sparse.csr_array(parts, (len(units), features.shape[0]), np.float32) @ features
    if sparse.issparse(means):
        means = means[:, np.argsort(-means.power(2).sum(axis=0), kind="stable")[:_MAX_FEATURES]].toarray()
    return means - means.mean(axis=0)


def _distances(gram: np.ndarray, owner: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each row of `draws`, between each pair of the labels' means.

    No group is paired with itself, or small labels would seem far from all.
    """
    members = sparse.csc_array((np.ones(len(owner)), (np.arange(len(owner)), owner)))
    totals, apart = draws @ members, gram - np.diag(gram.diagonal())
    labels = [owner == label for label in range(members.shape[1])]
    products = np.stack([(draws[:, own] @ apart[own] * draws) @ members for own in labels], axis=1)
    lengths = products.diagonal(axis1=1, axis2=2) / (totals**2 - draws**2 @ members)
    a, b = np.triu_indices(len(labels), 1)
    squares = lengths[:, a] + lengths[:, b] - 2 * products[:, a, b] / (totals[:, a] * totals[:, b])
    # Alike labels can come out just below zero. A shift keeps their order, where clipping would tie them.
    return np.sqrt(squares - squares.min(axis=1, keepdims=True, initial=0))
