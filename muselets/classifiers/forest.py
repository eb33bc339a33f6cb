"""A random forest (Breiman 2001), kept as plain arrays.

A study grows thousands of small trees, and scikit-learn takes longer to set one up than it takes to grow.
"""

from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from muselets.checks import check_choice, check_whole
from muselets.compiled import kernel
from muselets.cores import available_cores, map_on_cores
from muselets.matrices import Matrix

from .base import Classifier, Problem, heaviest_columns

_MAX_DRAWS = 10_000  # pieces per tree, which bounds its time and size
_SPARSE_COLUMNS = 2000  # a split on a rare word peels off a few pieces: slow, and little use
_TUNING_ROWS = 2000
_SMOOTHING = 0.5  # trees' votes, shared among all classes so that no score is infinite
_CHUNK_VALUES = 1 << 24  # the most that are made dense at a time
_FEW_KEYS = 32  # for which insertion beats a radix sort


class Trees(NamedTuple):
    """The nodes of all trees, numbered together."""

    roots: np.ndarray
    columns: np.ndarray  # what each node tests; -1 at a leaf
    thresholds: np.ndarray
    children: np.ndarray  # nodes x 2: for values up to the threshold, and above it
    votes: sparse.csr_array  # nodes x classes: the shares of the labels at each leaf

    def leaves(self, features: Matrix) -> np.ndarray:
        """Pieces x trees: where each piece ends."""
        columns = self.columns
        if not isinstance(features, np.ndarray):  # only the tested columns are made dense, a chunk at a time
            tested, position = np.unique(np.maximum(columns, 0), return_inverse=True)
            features, columns = features[:, tested], np.where(columns < 0, -1, position)
        step = max(1, _CHUNK_VALUES // max(features.shape[1], 8 * len(self.roots)))
        chunks = (features[start : start + step] for start in range(0, features.shape[0], step))
        nodes = self.roots, columns.astype(np.int32), self.thresholds, self.children
        return np.concatenate([_descend(_dense(chunk), *nodes) for chunk in chunks])

    def tally(self, leaves: np.ndarray, counts: np.ndarray | float = 1.0) -> np.ndarray:
        """Pieces x classes: the votes of the `leaves`, each counted `counts` times."""
        starts = np.arange(0, leaves.size + 1, leaves.shape[1])
        parts = np.broadcast_to(counts, leaves.shape).astype(np.float64).ravel(), leaves.ravel(), starts
        return (sparse.csr_array(parts, shape=(len(leaves), len(self.columns))) @ self.votes).toarray()


class Forest(Classifier):
    """Fully grown trees on bootstrap samples. Scores are the logs of the vote shares.

    Parameters
    ----------
    trees : int, default=50
        How many to grow. The dictionary paper's forest is `Forest(trees=500, tune=True)`.
    tune : bool, default=False
        Whether to choose `features_per_split_` from three values, by out-of-bag accuracy.
    seed : int, default=0
        Seeds the bootstrap samples and the columns that each split tries.

    Attributes
    ----------
    features_per_split_
        How many columns each split tries; untuned, the square root of their number.
    trees_
        The arrays of `Trees`. See `Classifier` for the rest.

    Examples
    --------
    >>> Forest().fit([[0.9], [0.8], [0.2], [0.1]], list("aabb")).predict([[0.7]]).tolist()
    ['a']
    """

    features_per_split_: int
    trees_: dict[str, Matrix]

    def __init__(self, trees: int = 50, tune: bool = False, seed: int = 0) -> None:
        self.trees = trees
        self.tune = tune
        self.seed = seed

    def check(self) -> None:
        check_whole("trees", self.trees, 1)
        check_choice("tune", self.tune, (False, True))

    def _fit(self, problem: Problem) -> None:
        columns = np.arange(self.n_features_in_)
        if problem.is_sparse:
            columns = heaviest_columns(problem.features, _SPARSE_COLUMNS)
            problem = problem._replace(features=problem.features[:, columns])
        width = len(columns)
        self.features_per_split_ = max(1, int(width**0.5))
        if self.tune:
            sample = problem.sample(_TUNING_ROWS, self.seed)
            root = self.features_per_split_
            grid = [max(1, root // 2), root, 2 * root] if problem.is_sparse else np.linspace(2, width, 3)
            grid = np.unique(np.minimum(grid, width).astype(int)).tolist()
            self.features_per_split_ = max(grid, key=partial(self._out_of_bag_hits, sample))
        trees, _ = self._grow(problem, self.features_per_split_, np.arange(len(problem.labels)))
        tested = np.where(trees.columns < 0, -1, columns[trees.columns]).astype(np.int32)
        self.trees_ = trees._replace(columns=tested)._asdict()

    def _scores(self, X: Matrix) -> np.ndarray:
        trees = Trees(**self.trees_)
        votes = trees.tally(trees.leaves(X)) + _SMOOTHING / len(self.classes_)
        return np.log(votes / votes.sum(axis=1, keepdims=True))

    def _out_of_bag_hits(self, problem: Problem, features_per_split: int) -> int:
        """Whole groups are drawn, so that no piece is judged by a tree that saw its near-copy."""
        trees, draws = self._grow(problem, features_per_split, problem.groups)
        votes = trees.tally(trees.leaves(problem.features), draws.T == 0)
        return int((votes.argmax(axis=1) == problem.labels).sum())

    def _grow(self, problem: Problem, features_per_split: int, units: np.ndarray) -> tuple[Trees, np.ndarray]:
        """Return the trees, and how often each drew each piece. Pieces of one unit are drawn together."""
        count, rng = units.max() + 1, np.random.default_rng(self.seed)
        picks = rng.integers(count, size=(self.trees, min(count, _MAX_DRAWS)))
        draws = np.array([np.bincount(row, minlength=count).astype(np.uint16) for row in picks])[:, units]
        seeds = rng.integers(2**32, size=self.trees)

        def grow(trees: np.ndarray) -> list[tuple[np.ndarray, ...]]:
            rows = np.flatnonzero(draws[trees].any(axis=0))
            values, labels = _dense(problem.features[rows].T), problem.labels[rows]
            ranks, found = _ranks(values), []
            for tree in trees:
                own = draws[tree, rows].astype(np.int64)
                *nodes, leaves = _grow_tree(values, ranks, labels, own, features_per_split, seeds[tree])
                found.append((*nodes, leaves[own > 0], labels[own > 0], own[own > 0]))
            return found

        # Trees share the ranks of the values, unless the whole table is too large to make dense.
        is_small = len(units) * problem.features.shape[1] <= _CHUNK_VALUES and len(units) <= 5 * _MAX_DRAWS
        shares = np.array_split(
            np.arange(self.trees), min(available_cores(), self.trees) if is_small else self.trees
        )
        columns, thresholds, children, leaves, labels, weights = zip(
            *chain(*map_on_cores(grow, shares)), strict=True
        )
        sizes = list(map(len, columns))
        roots, weight = np.cumsum([0, *sizes[:-1]]), np.concatenate(weights)
        leaf = np.concatenate(leaves) + np.repeat(roots, list(map(len, leaves)))
        votes = weight / np.bincount(leaf, weight)[leaf], (leaf, np.concatenate(labels))
        return Trees(
            roots=roots,
            columns=np.concatenate(columns),
            thresholds=np.concatenate(thresholds),
            children=(np.concatenate(children) + np.repeat(roots, sizes)[:, None]).astype(np.int32),
            votes=sparse.csr_array(votes, (sum(sizes), problem.classes)),
        ), draws


def _dense(features: Matrix) -> np.ndarray:
    return np.array(
        features if isinstance(features, np.ndarray) else features.toarray(), np.float32, order="C"
    )


def _ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values of its row."""
    order, ranks = values.argsort(axis=1), np.zeros(values.shape, np.uint32)
    rises = np.diff(np.take_along_axis(values, order, axis=1), axis=1) > 0
    np.put_along_axis(ranks, order[:, 1:], rises.cumsum(axis=1, dtype=np.uint32), axis=1)
    return ranks


@kernel()
def _grow_tree(
    values: np.ndarray, ranks: np.ndarray, labels: np.ndarray, draws: np.ndarray, tries: int, seed: int
) -> tuple:
    """Split until each leaf is pure. `values` is columns x pieces. Also returns each drawn piece's leaf.

    The best split by Gini impurity has the largest sum, over its two sides, of squared class sizes / size.
    """
    np.random.seed(seed)  # numba keeps this state for each thread
    rows, order = np.nonzero(draws)[0], np.arange(len(values))
    columns, thresholds = np.full(2 * len(rows), -1, np.int32), np.zeros(2 * len(rows))
    children, spans = np.zeros((len(columns), 2), np.int64), np.zeros((len(columns), 2), np.int64)
    keys, spare, leaves = np.empty_like(rows), np.empty_like(rows), np.zeros_like(draws)
    totals, upper = np.zeros(labels.max() + 1, np.int64), np.zeros(labels.max() + 1, np.int64)
    digits, spans[0, 1], node, nodes = np.zeros(257, np.int64), len(rows), 0, 1
    while node < nodes:
        own = rows[spans[node, 0] : spans[node, 1]]
        totals[:], size, squares = 0, 0, 0
        for row in own:
            squares += draws[row] * (2 * totals[labels[row]] + draws[row])
            totals[labels[row]] += draws[row]
            leaves[row], size = node, size + draws[row]
        best, least_above, tried = 0.0, 0.0, 0
        while squares < size**2 and tried < len(order) and (tried < tries or best == 0):
            other = tried + int(np.random.random() * (len(order) - tried))
            column, order[other] = order[other], order[tried]
            order[tried], tried = column, tried + 1
            higher = 0  # most words' weights are 0, the lowest value, and those need no sorting
            for row in own:
                keys[higher] = np.int64(ranks[column, row]) << 32 | row
                higher += ranks[column, row] > 0
            ordered = _sorted_keys(keys[:higher], spare[:higher], digits)
            upper[:], above, squares_above, squares_below = 0, 0, 0, squares
            for at in range(higher - 1, -1, -1):
                row = ordered[at] & 0xFFFFFFFF
                label, weight = labels[row], draws[row]
                squares_above += weight * (2 * upper[label] + weight)
                squares_below -= weight * (2 * (totals[label] - upper[label]) - weight)
                upper[label], above = upper[label] + weight, above + weight
                if above < size and (at == 0 or ordered[at] >> 32 != ordered[at - 1] >> 32):
                    purity = (squares_below * above + squares_above * (size - above)) / (
                        above * (size - above)
                    )
                    if purity > best:
                        best, columns[node], least_above = purity, column, values[column, row]
        if best > 0:
            middle, most_below = 0, -np.inf
            for at in range(len(own)):
                value = values[columns[node], own[at]]
                if value < least_above:
                    own[middle], own[at] = own[at], own[middle]
                    middle, most_below = middle + 1, max(most_below, value)
            thresholds[node] = (most_below + least_above) / 2
            children[node, 0], children[node, 1] = nodes, nodes + 1
            spans[nodes, 0], spans[nodes + 1, 1] = spans[node, 0], spans[node, 1]
            spans[nodes, 1] = spans[nodes + 1, 0] = spans[node, 0] + middle
            nodes += 2
        node += 1
    return columns[:nodes], thresholds[:nodes], children[:nodes], leaves


@kernel()
def _sorted_keys(keys: np.ndarray, spare: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """In order of their upper 32 bits, as one of the first two arrays. All three are overwritten."""
    if len(keys) <= _FEW_KEYS:
        for at in range(1, len(keys)):
            key, place = keys[at], at
            while place > 0 and keys[place - 1] >> 32 > key >> 32:
                keys[place], place = keys[place - 1], place - 1
            keys[place] = key
        return keys
    shift, highest = 32, keys.max()
    while shift < 64 and highest >> shift:
        starts[:] = 0
        for key in keys:
            starts[(key >> shift & 255) + 1] += 1
        for digit in range(255):
            starts[digit + 1] += starts[digit]
        for key in keys:
            spare[starts[key >> shift & 255]] = key
            starts[key >> shift & 255] += 1
        keys, spare, shift = spare, keys, shift + 8
    return keys


@kernel(boundscheck=True)  # the trees may come from a damaged checkpoint
def _descend(
    values: np.ndarray, roots: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, children: np.ndarray
) -> np.ndarray:
    leaves = np.empty((len(values), len(roots)), np.int64)
    for tree in range(len(roots)):
        for piece in range(len(values)):
            node = roots[tree]
            while columns[node] >= 0:
                node = children[node, np.int64(values[piece, columns[node]] > thresholds[node])]
            leaves[piece, tree] = node
    return leaves
