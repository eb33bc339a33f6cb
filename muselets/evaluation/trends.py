"""Whether the shares of topics or words change with a column, with composers or works as the observations.

An observation's share is the mean of its pieces'. Effects are least-squares slopes. The test is on the
ranks of the shares, with p-values from dealing the column's values to the observations at random.
Benjamini and Hochberg's rule controls false discoveries. As topics and words depend on one another, the same
permutations also test the family as a whole, and nothing is reported unless it passes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import fdtri, stdtrit
from scipy.stats import false_discovery_control, rankdata

from muselets.corpus import Corpus
from muselets.corpus.columns import MIN_UNITS, Column, Units, author_units, named_units, work_units
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.matrices import Matrix

FALSE_DISCOVERY_RATE = 0.05
FAMILY_LEVEL = 0.01
MAX_CATEGORIES = 200
_PERMUTATIONS = (399, 1_999)  # the least and the most
_NULL_STATISTICS = 2_000_000  # pooled over permutations and features
_POOLS = 3
_BLOCK_VALUES = 1 << 23
_CURVE_POINTS = 41
_SOME = 0.02  # of the column's variance: with less inside the authors, nothing can be compared there
_PAIRED = 0.8  # with more of it inside the works, their means say too little


class Curve(NamedTuple):
    """A share's course, with a pointwise 95% interval."""

    at: np.ndarray  # numbers, or the names of categories
    share: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """The observations on which a column's effect is judged. Only those of one stratum are compared."""

    column: Column
    rows: np.ndarray  # the pieces that take part; `units` and `strata` follow them
    units: Units
    strata: Units | None
    categories: np.ndarray | None
    values: Matrix  # pieces x 1 numbers, or pieces x categories, one-hot
    rare: list[str]  # the categories that are left out

    @cached_property
    def stratum(self) -> np.ndarray:
        """Of each observation."""
        stratum = np.zeros(self.units.size, int)
        stratum[self.units.ids] = 0 if self.strata is None else self.strata.ids
        return np.unique(stratum, return_inverse=True)[1]

    @cached_property
    def x(self) -> np.ndarray:
        return self.observed(self.values)

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns that span the column's variation within strata."""
        vectors, strengths, _ = np.linalg.svd(self.centred(self.x), full_matrices=False)
        return vectors[:, strengths > 1e-9 * np.abs(self.x).max()]

    @property
    def degrees_of_freedom(self) -> int:
        return self.units.size - int(self.stratum.max()) - 1 - self.basis.shape[1]

    @property
    def can_test(self) -> bool:
        return self.basis.shape[1] > 0 and self.degrees_of_freedom > 0

    @property
    def step(self) -> float:
        """The power of ten in the column per which effects are given: 100 years over three centuries."""
        return float(10 ** np.floor(np.log10(np.ptp(self.values))))

    def observed(self, values: Matrix) -> np.ndarray:
        """From a row for each of `rows`, one for each observation, with all strata moved to a common mean."""
        means = _means(self.units.ids, values)
        return self.centred(means) + means.mean(axis=0)

    def centred(self, means: np.ndarray) -> np.ndarray:
        return means - _means(self.stratum, means)[self.stratum]

    def curve(self, y: np.ndarray) -> Curve:
        """For one column of `observed`: each category's mean, or a local linear regression."""
        if self.categories is not None:
            weights = _means(self.units.ids, self.values).T
            fits = [_local_fit(np.ones((len(y), 1)), y, each) for each in weights]
            return Curve(self.categories, *np.clip(fits, 0, 1).T)
        x, fits = self.x[:, 0], []
        grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
        for distance in (x - grid[:, None]) / (np.ptp(x) or 1):
            # The kernel widens where observations are scarce.
            bandwidth = max(0.15, np.sort(np.abs(distance))[:MIN_UNITS][-1])
            kernel = np.exp(-((distance / bandwidth) ** 2) / 2)
            fits.append(_local_fit(np.c_[np.ones(len(y)), distance], y, kernel))
        return Curve(grid, *np.clip(fits, 0, 1).T)


@dataclass(frozen=True, eq=False)
class Effects:
    """One entry per feature. Effects are differences in share: per `Design.step`, or against the rest."""

    mean: np.ndarray
    effect: np.ndarray
    low: np.ndarray  # NaN if nothing can be tested, as are the next three
    high: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray
    explained: np.ndarray  # the share of the variance of its ranks over observations
    category: np.ndarray  # the one that stands out most, as an index
    trend: np.ndarray  # "rises", "falls", "differs" or ""
    family_p_value: float  # the share of permutations whose smallest q-value is as small

    def strongest(self, trend: str) -> np.ndarray:
        """The features with this trend, by the size of the effect beside its interval."""
        found = np.flatnonzero(self.trend == trend)
        return found[np.argsort((self.high - self.low)[found] / np.abs(self.effect[found]), kind="stable")]


def plan_design(corpus: Corpus, column: Column, unit: str | None = None) -> Design:
    """Choose the observations: the coarsest sets of pieces between which the column mostly varies.

    Years lie mostly between composers, so each composer is one observation. Modes lie within them, so works
    are compared with the same composer's other works. `unit` names the observations instead.
    """
    rows = np.flatnonzero(column.known)
    rare: list[str] = []
    if column.numbers is None:
        rows, rare = _in_common_categories(corpus, column, rows)
    corpus, own = corpus.take(rows), column[rows]
    distinct, level = np.unique(own.cells if own.numbers is None else own.numbers, return_inverse=True)
    if len(distinct) < 2:
        needs = "two values that each occur in two groups" if own.numbers is None else "two or more values"
        raise TooLittleDataError(f"by={column.name}: nothing can be compared, as that needs {needs}")
    values = _one_hot(level) if own.numbers is None else own.numbers[:, None]

    def within(units: Units | None) -> float:
        return unexplained(values, np.zeros(len(rows), int) if units is None else units.ids)

    strata = None if unit else author_units(corpus, own)
    units = named_units(corpus, unit) if unit else work_units(corpus, own, strata)
    if strata and (within(strata) < _SOME or (within(strata) < 0.5 and strata.size >= MIN_UNITS)):
        units, strata = strata, None
    elif within(units) > _PAIRED * within(strata):  # such as a score and a performance of every work
        parts = np.unique(np.c_[units.ids, level], axis=0, return_inverse=True)[1]
        units, strata = Units(parts, "subset"), units
    return Design(column, rows, units, strata, distinct if own.numbers is None else None, values, rare)


def unexplained(values: Matrix, ids: np.ndarray) -> float:
    """The share of the variance of `values`, pieces x columns, that lies within sets of equal `ids`."""
    if not sparse.issparse(values):
        values = values - values.mean(axis=0)
    squares, sizes = float((values * values).sum()), np.bincount(ids)
    between = sizes @ np.sum(_means(ids, values) ** 2, axis=1)
    return float((squares - between) / (squares - len(ids) * np.sum(values.mean(axis=0) ** 2)))


def find_effects(design: Design, shares: Matrix) -> Effects:
    """Test each column of `shares`, pieces x features, as one family."""
    features, step = shares.shape[1], max(1, _BLOCK_VALUES // design.units.size)
    affordable = int(np.clip(_NULL_STATISTICS // max(features, 1), *_PERMUTATIONS))
    permutations = affordable if design.can_test else 0
    blocks, nulls = [np.zeros((7, 0))], [np.zeros((permutations, 0))]
    for start in range(0, features, step):
        means = _means(design.units.ids, shares[design.rows, start : start + step]).round(12)
        ranks = design.centred(rankdata(means, axis=0))
        ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-6)
        explained = np.sum((design.basis.T @ ranks) ** 2, axis=0)
        effect, half_width, category = _slopes(design, y := design.centred(means))
        # Ranks also respond to length, as a long piece has more of the rare words. Mean shares do not.
        rank_effect = np.sum(design.centred(design.x)[:, category] * ranks, axis=0)
        agrees = (np.abs(effect) > half_width) & (effect * rank_effect > 0)
        if design.basis.shape[1] > 1:
            agrees = _means_differ(design, y)
        present = np.count_nonzero(means, axis=0)
        blocks.append(np.array([means.mean(0), explained, effect, half_width, category, agrees, present]))
        nulls.append(_explained_by_chance(design, ranks, permutations))
    mean, explained, effect, half_width, category, agrees, present = np.concatenate(blocks, axis=1)

    p_value = q_value = np.full(features, np.nan)
    family_p_value = 1.0
    if permutations and features:
        statistics = np.vstack([explained, np.concatenate(nulls, axis=1)])
        if design.basis.shape[1] > 1:  # with small categories, a rare word's statistic varies far more
            statistics = (statistics - statistics.mean(axis=0)) / np.maximum(statistics.std(axis=0), 1e-4)
        p_values = _pooled_p_values(statistics, present)
        p_value, q_value = p_values[0], false_discovery_control(p_values[0])
        least_q = np.min(np.sort(p_values, axis=1) / np.arange(1, features + 1), axis=1)
        family_p_value = float(np.mean(least_q <= least_q[0]))
    is_found = (q_value <= FALSE_DISCOVERY_RATE) & (family_p_value <= FAMILY_LEVEL) & (agrees > 0)
    direction = np.where(effect > 0, "rises", "falls") if design.categories is None else "differs"
    trend = np.where(is_found, direction, "")
    bounds = effect - half_width, effect + half_width
    return Effects(
        mean, effect, *bounds, p_value, q_value, explained, category.astype(int), trend, family_p_value
    )


def _pooled_p_values(statistics: np.ndarray, present: np.ndarray) -> np.ndarray:
    """For permutations x features, the share of values that are as large, among features about as widespread.

    Pooling bounds the expected number of false discoveries just as well, and reaches far smaller p-values
    than one feature's permutations could. Rare words are pooled apart, as their ties lengthen the tail.
    """
    p_values = np.empty(statistics.shape)
    for members in np.array_split(np.argsort(present, kind="stable"), min(_POOLS, len(present))):
        pooled = statistics[:, members]
        order = np.argsort(pooled, axis=None)
        ascending, ranked = pooled.ravel()[order], np.empty(pooled.size)
        lowered = ascending - 1e-5 * np.abs(ascending) - 1e-6  # float32 blurs ties
        ranked[order] = np.searchsorted(ascending, lowered)
        p_values[:, members] = 1 - ranked.reshape(pooled.shape) / pooled.size
    return p_values


def _in_common_categories(corpus: Corpus, column: Column, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A category within one group cannot be told from that group."""
    names, level = np.unique(column.cells[rows], return_inverse=True)
    groups = np.bincount(np.unique(np.c_[level, corpus.groups[rows]], axis=0)[:, 0], minlength=len(names))
    if np.sum(groups > 1) > MAX_CATEGORIES:
        raise MuseletsError(
            f"by={column.name} has {np.sum(groups > 1):,} categories, and the limit is {MAX_CATEGORIES}"
        )
    return rows[groups[level] > 1], names[groups <= 1].tolist()


def _slopes(design: Design, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For centred `y`: the effects, half of their 95% intervals, and the categories that they are of.

    The errors are HC3, which allows for unequal variances and for an observation far from the others. A small
    category can look steady by luck, so its error is at least the ordinary one, and as it is picked from
    several, its interval is Bonferroni's.
    """
    x = design.centred(design.x)
    squares = np.maximum(np.sum(x**2, axis=0), 1e-18 * np.abs(design.x).max() ** 2)[:, None]
    slopes = x.T @ y / squares  # a row for each category
    leverage = x**2 / squares.T + 1 / np.bincount(design.stratum)[design.stratum, None]
    weights = (x / np.maximum(1 - leverage, 0.01)).T ** 2 / squares**2
    # The weighted sum of squared residuals, (y - slope x)^2, multiplied out.
    variances = (
        weights @ y**2
        - 2 * slopes * ((weights * x.T) @ y)
        + slopes**2 * np.sum(weights * x.T**2, axis=1, keepdims=True)
    )
    freedom, scale = design.degrees_of_freedom, design.step if design.categories is None else 1
    if design.categories is not None:
        residual = np.sum(y**2, axis=0) - np.sum((design.basis.T @ y) ** 2, axis=0)
        variances = np.maximum(variances, residual / max(freedom, 1) / squares)
    quantile = stdtrit(freedom, 1 - 0.025 / max(design.basis.shape[1], 1)) if design.can_test else np.nan
    half_widths = quantile * np.sqrt(np.maximum(variances, 0))

    # A clear excess goes before a clear lack, and that before the rest.
    order = np.select([slopes > half_widths, slopes < -half_widths, slopes > 0], [3, 2, 1], 0)
    strengths = np.where(order == order.max(axis=0), np.abs(slopes) * np.sqrt(squares), -1)
    chosen = strengths.argmax(axis=0), np.arange(y.shape[1])
    return scale * slopes[chosen], scale * half_widths[chosen], chosen[0]


def _means_differ(design: Design, y: np.ndarray) -> np.ndarray:
    """For centred `y` and three categories or more: whether an analysis of variance passes at 5%."""
    between, freedom = np.sum((design.basis.T @ y) ** 2, axis=0), max(design.degrees_of_freedom, 1)
    critical = fdtri(design.basis.shape[1], freedom, 0.95)
    return between / design.basis.shape[1] > critical * (np.sum(y**2, axis=0) - between) / freedom


def _explained_by_chance(design: Design, ranks: np.ndarray, permutations: int) -> np.ndarray:
    """Each feature's R squared under each permutation of the column within strata."""
    rng, basis = np.random.default_rng(0), design.basis.astype(np.float32)
    order = np.argsort(design.stratum, kind="stable")
    basis, ranks, stratum = basis[order], ranks[order].astype(np.float32), design.stratum[order]
    batch, found = max(1, _BLOCK_VALUES // max(basis.shape[1] * max(ranks.shape), 1)), [ranks[:0]]
    for start in range(0, permutations, batch):
        keys = stratum + rng.random((min(batch, permutations - start), len(order)))
        dealt = basis[np.argsort(keys, axis=1)].transpose(0, 2, 1).reshape(-1, len(order))
        found.append(np.sum((dealt @ ranks).reshape(len(keys), basis.shape[1], -1) ** 2, axis=1))
    return np.concatenate(found)


def _local_fit(terms: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The intercept of a weighted regression, with its interval: HC2 errors, at the effective sample size."""
    solver = np.linalg.pinv((terms.T * weights) @ terms) @ (terms.T * weights)
    coefficients, leverage = solver @ y, np.sum(terms * solver.T, axis=1)
    freedom = weights.sum() ** 2 / np.sum(weights**2) - terms.shape[1]
    variance = np.sum((solver[0] * (y - terms @ coefficients)) ** 2 / np.maximum(1 - leverage, 1e-9))
    half_width = stdtrit(freedom, 0.975) * np.sqrt(variance) if freedom > 0.5 else np.nan
    return coefficients[0], coefficients[0] - half_width, coefficients[0] + half_width


def _one_hot(ids: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(ids)), ids, np.arange(len(ids) + 1)))


def _means(ids: np.ndarray, values: Matrix) -> np.ndarray:
    """The mean row of each id, dense."""
    sums = _one_hot(ids).T @ values
    return (sums.toarray() if sparse.issparse(sums) else sums) / np.bincount(ids)[:, None]
