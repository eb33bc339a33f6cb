"""Where LDA's rounds begin: one run of over-relaxed CVB0, or the topics on which many runs agree.

One fit ends in one of many optima that are about equally good, so its topics depend on the seed. A consensus
pools the topics of many, and clusters them by k-means on their square roots, which is Hellinger distance.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from muselets.cores import map_on_cores
from muselets.matrices import piece_lengths

from .collapsed import Update
from .lanes import padded
from .variational import PRIOR_LIMITS, Array, Device, Estimate

START_BYTES = 2**29  # of CVB0's shares
# The relaxation of each sweep. Above 2 the shares oscillate, which escapes poor optima.
_BEFORE_MERGING = [2.3] * 9 + [1.5]
_AFTER_MERGING = [2.5] * 5 + [1.7] * 5
_FEW_ENTRIES = 50  # in so small a matrix the oscillation never dies down, and all topics end up alike
_MOST_REPEATS = 4  # of each sweep, where those are cheap

MOST_POOLED_VALUES = 2**28  # fits x k x words
MOST_POOLED_TOPICS = 2**13  # fits x k; their products with each other are held too
# Two topics are the same if their departures from the corpus's words have at least this cosine.
SAME_TOPIC = 0.8
_FEWEST_FITS, _MOST_FITS = 12, 128
_WORK = 1e8  # entries x topics in all fits together, which take about two seconds
_CLUSTERINGS, _CLUSTERING_STEPS = 16, 50


def start(
    matrices: Sequence[sparse.csr_array], estimate: Estimate, seeds: Any, most_repeats: int = _MOST_REPEATS
) -> Any:
    """Fill in `estimate` by CVB0 with three changes, which decide how good an optimum the fit ends in.

    - Sweeps are over-relaxed, which more than halves the number needed.
    - An entry's whole count is left out of its own update, not one token of it (as in belief propagation), so
      a figure that one piece repeats hundreds of times cannot hold itself in a topic.
    - It begins with spare topics and merges the most alike. Otherwise two themes often end up sharing a topic
      while another is split in two, which no sweep can mend.

    Returns the device's CVB0, which can go on from there.
    """
    device, k, many = estimate.device, estimate.k, _with_spares(estimate.k)
    entries, (pieces, words) = min(each.nnz for each in matrices), np.max([m.shape for m in matrices], axis=0)
    repeats = int(np.clip(device.cheap_sweep / (entries * many), 1, most_repeats))
    most = np.inf if entries > _FEW_ENTRIES else 1
    before, after = (np.repeat(each, repeats).clip(max=most) for each in (_BEFORE_MERGING, _AFTER_MERGING))
    # Pseudo-counts are random for pieces but uniform for words, as a rare word would keep a random topic.
    by_piece, by_word = np.zeros((len(seeds), pieces, many)), np.zeros((len(seeds), words, 1), np.float32)
    for counts, seed, of_pieces, of_words in zip(matrices, seeds, by_piece, by_word, strict=True):
        noise = np.random.default_rng(seed).random((counts.shape[0], many))
        of_pieces[: counts.shape[0]] = noise * piece_lengths(counts)[:, None] * (6 / many)
        of_words[: counts.shape[1], 0] = counts.sum(axis=0) * (3 / many)
    alphas = [estimate.alpha.mean(axis=1, keepdims=True)] * many
    overcomplete = replace(estimate, priors=device.xp.concatenate([*alphas, estimate.priors[:, k:]], axis=1))
    cvb0 = device.cvb0(matrices)
    first_sweep(cvb0, device.put(by_piece), device.put(by_word), overcomplete)
    for relaxation in before:
        cvb0.sweep(overcomplete, Update(relaxation, own_tokens=np.inf))

    del cvb0.shares  # they take the whole budget
    by_piece, by_word = merge_topics(device, cvb0.piece_topics, cvb0.word_topics, k)
    first_sweep(cvb0, by_piece, by_word, estimate)
    for number, relaxation in enumerate(after):
        if number % (2 * repeats) == 0:
            fixed_point_step(estimate, cvb0.piece_topics, are_expected=True)
        cvb0.sweep(estimate, Update(relaxation, own_tokens=np.inf))
    return cvb0


def start_from_sample(
    matrices: Sequence[sparse.csr_array], estimate: Estimate, seeds: Any, most_repeats: int = _MOST_REPEATS
) -> Array:
    """Start on as many random pieces as fit the budget. Returns the expected counts of those pieces."""
    most_entries = START_BYTES // (4 * _with_spares(estimate.k))
    if matrices[0].nnz > most_entries:  # so large a fit is never stacked
        [counts], seeds, estimate.is_from_sample = matrices, [np.random.default_rng(*seeds)], True
        order = seeds[0].permutation(counts.shape[0])
        entries = np.diff(counts.indptr)[order].cumsum()
        matrices = [counts[np.sort(order[: np.searchsorted(entries, most_entries) + 1])]]
    piece_topics = start(matrices, estimate, seeds, most_repeats).piece_topics
    for tables in (estimate.word_topics, piece_topics):
        estimate.device.xp.clip(tables, 0, None, out=tables)  # sums of changes drift
    return piece_topics


def stacks_of(matrices: Sequence[sparse.csr_array], k: int, device: Device) -> list[np.ndarray]:
    """The numbers of the matrices, in runs that the device takes at once."""
    size = 4 * _with_spares(k) * max(max(each.nnz, sum(each.shape)) for each in matrices)
    most = max(1, min(device.stack_bytes, START_BYTES) // size)
    return np.array_split(np.arange(len(matrices)), -(-len(matrices) // most))


def _with_spares(k: int) -> int:
    """A quarter more topics, and whichever lanes would otherwise be padding."""
    return padded(k + min(max(2, k // 4), 32))


def first_sweep(cvb0: Any, by_piece: Array, by_word: Array, estimate: Estimate) -> None:
    """Share out the entries in one sweep that is guided by pseudo-counts, and then subtract those."""
    estimate.word_topics = estimate.table(by_word)
    cvb0.begin(estimate.table(by_piece), estimate.word_topics)
    cvb0.sweep(estimate, Update())
    cvb0.piece_topics[..., : estimate.k] -= by_piece
    cvb0.word_topics[..., : estimate.k] -= by_word


def merge_topics(device: Device, piece_topics: Array, word_topics: Array, k: int) -> list[Array]:
    """Sum both tables' columns into k, by Ward's rule on the topics' Hellinger distances. Overwrites them."""
    products = device.get(device.root_products(word_topics))
    plan = device.put(np.array([[fit, *_ward(each, k)] for fit, each in enumerate(products)]))
    for counts, at in product((piece_topics, word_topics), range(1, plan.shape[1] - k, 2)):
        counts[plan[:, 0], :, plan[:, at]] += counts[plan[:, 0], :, plan[:, at + 1]]
    return [counts[plan[:, :1], :, plan[:, -k:]].mT for counts in (piece_topics, word_topics)]


def _ward(products: np.ndarray, k: int) -> list[int]:
    """Pairs of topics, of which the first takes in the second, and then the k that are left."""
    sizes = products.diagonal().astype(np.float64) + 1e-30
    costs = (1 - products / np.sqrt(np.outer(sizes, sizes))) / np.add.outer(1 / sizes, 1 / sizes)
    np.fill_diagonal(costs, np.inf)
    pairs, kept = [], list(range(len(sizes)))
    while len(kept) > k:
        a, b = divmod(int(costs.argmin()), len(sizes))
        # Lance and Williams's update
        joined = (sizes[a] + sizes) * costs[a] + (sizes[b] + sizes) * costs[b] - sizes * costs[a, b]
        costs[a] = costs[:, a] = joined / (sizes[a] + sizes[b] + sizes)
        costs[b] = costs[:, b] = np.inf
        sizes[a] += sizes[b]
        kept.remove(b)
        pairs += [a, b]
    return pairs + kept


def fixed_point_step(estimate: Estimate, piece_topics: Array, are_expected: bool) -> None:
    """Update the learned priors by one step of Minka's iteration, for the methods that have no bound."""
    device, alpha, eta, xp = estimate.device, estimate.alpha, estimate.eta, estimate.device.xp

    def some_counts(tables: Array) -> Array:
        return xp.asarray(device.some_rows(tables)[..., : estimate.k], dtype=xp.float64).clip(min=0)

    def growth(counts: Array, prior: Array, are_expected: bool = False) -> Array:
        """The mean of psi(prior + n) - psi(prior). An expected n is zero with a Poisson's chance."""
        present = -xp.expm1(-counts) + 1e-30 if are_expected else 1
        change = device.special.psi(prior[:, None] + counts / present) - device.special.psi(prior)[:, None]
        return (present * change).mean(axis=1)

    if estimate.learns_alpha and estimate.k > 1:
        counts = some_counts(piece_topics)
        overall = growth(counts.sum(axis=2, keepdims=True), alpha.sum(axis=1, keepdims=True))
        alpha[:] = (alpha * growth(counts, alpha, are_expected) / overall.clip(min=1e-30)).clip(*PRIOR_LIMITS)
    if estimate.learns_eta and estimate.k > 1:
        overall = growth(estimate.sizes().clip(min=0)[..., None], eta * estimate.words)
        overall *= estimate.words / estimate.word_topics.shape[1]  # the mean below takes in the padding
        own = growth(some_counts(estimate.word_topics), eta, are_expected).mean(axis=1, keepdims=True)
        eta[:] = (eta * own / overall.clip(min=1e-30)).clip(*PRIOR_LIMITS)


def start_from_consensus(counts: sparse.csr_array, estimate: Estimate, fits: int, seed: int) -> "Pool":
    """Fill in `estimate` with the consensus of several starts, and return their topics."""
    device, k, tokens = estimate.device, estimate.k, counts.sum(dtype=np.float64)
    roots, sizes = np.empty((fits, k, counts.shape[1]), np.float32), np.empty((fits, k), np.float32)
    priors = np.empty((fits, k + 2))

    def fit(stack: np.ndarray) -> None:
        own = replace(estimate, priors=device.xp.tile(estimate.priors, (len(stack), 1)))
        start_from_sample([counts] * len(stack), own, [[seed, 0, number] for number in stack], most_repeats=1)
        components = device.get(own.word_topics).mT[:, :k]
        totals = components.sum(axis=2).clip(min=1e-30)
        roots[stack], priors[stack] = np.sqrt(components / totals[..., None]), device.get(own.priors)
        sizes[stack] = totals * (tokens / totals.sum(axis=1, keepdims=True))

    # Each start holds its own shares, and all of them together keep to twice the budget of one.
    threads = max(2, 2 * START_BYTES // (4 * counts.nnz * _with_spares(k))) if device.name == "cpu" else 1
    list(map_on_cores(fit, stacks_of([counts] * fits, k, device), max_threads=threads))
    pool = Pool(roots.reshape(fits * k, -1), sizes.ravel(), priors[:, :k].astype(np.float32).ravel(), k)
    components, alpha = pool.consensus()
    estimate.word_topics, estimate.is_from_sample = estimate.table(device.put(components.T[None])), True
    if estimate.learns_alpha:
        priors[0, :k] = alpha
    if estimate.learns_eta:
        priors[0, k] = priors[:, k].mean()
    estimate.priors = device.put(priors[:1])
    return pool


def most_fits(k: int, words: int) -> int:
    return max(1, min(MOST_POOLED_VALUES // (k * words), MOST_POOLED_TOPICS // k))


def affordable_fits(counts: sparse.csr_array, k: int) -> int:
    """As many as add little to a study. It depends on the data alone, and not on the machine."""
    fits = int(np.clip(_WORK / (counts.nnz * padded(k)), _FEWEST_FITS, _MOST_FITS))
    return min(fits, most_fits(k, counts.shape[1]))


class Pool(NamedTuple):
    """The topics of several fits, one fit after another."""

    roots: np.ndarray  # (fits * k) x V: square roots of word probabilities
    sizes: np.ndarray  # each topic's tokens
    alpha: np.ndarray
    k: int

    def consensus(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's expected counts, k x V, and its alpha, as means over the fits."""
        members = np.eye(self.k, dtype=np.float32)[_clusters(self.roots @ self.roots.T, self.k)].T
        members *= self.k / len(self.roots)
        return (members * self.sizes) @ np.square(self.roots), members @ self.alpha

    def recurrence(self, components: np.ndarray) -> np.ndarray:
        """For each topic, the share of the fits that have it, when their topics are paired off with these."""
        from scipy.optimize import linear_sum_assignment

        overall = np.sqrt(components.sum(axis=0) / components.sum())

        def departures(roots: np.ndarray) -> np.ndarray:
            away = roots - np.outer(roots @ overall, overall)
            return away / np.maximum(np.linalg.norm(away, axis=1, keepdims=True), 1e-6)

        own, found = departures(np.sqrt(components / components.sum(axis=1, keepdims=True))), []
        for fit in np.split(self.roots, len(self.roots) // self.k):
            cosines = own @ departures(fit).T
            found.append(cosines[linear_sum_assignment(cosines, maximize=True)] >= SAME_TOPIC)
        return np.mean(found, axis=0)


def _clusters(products: np.ndarray, k: int) -> np.ndarray:
    """The best k-means clustering of unit vectors, given their products, from the topics of several fits."""
    best, best_closeness = np.arange(len(products)) % k, -np.inf
    for first in range(0, min(len(products), _CLUSTERINGS * k), k):
        cluster = products[first : first + k].argmax(axis=0)
        members, sums = np.zeros((2, k, len(products)), products.dtype)
        for _ in range(_CLUSTERING_STEPS):
            change = (cluster == np.arange(k)[:, None]) - members
            if not len(moved := np.flatnonzero(change.any(axis=0))):
                break
            members += change
            sums += change[:, moved] @ products[moved]  # after the first step, few move
            sizes = members.sum(axis=1, keepdims=True).clip(min=1)
            # 1 - the squared distance
            closeness = 2 * sums / sizes - (members * sums).sum(axis=1, keepdims=True) / sizes**2
            cluster = closeness.argmax(axis=0)
        if len(np.unique(cluster)) == k and (total := closeness.max(axis=0).sum()) > best_closeness:
            best, best_closeness = cluster, total
    return best
