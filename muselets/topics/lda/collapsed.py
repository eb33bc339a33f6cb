"""Collapsed inference for LDA on the CPU: CVB0 and Gibbs sweeps.

With N the counts by word and by piece, and o the part of them that is one token's own, a token's topic has

    q_k ∝ (N_wk - o + eta)(N_dk - o + alpha_k) / (N_k + V eta)

Gibbs sampling (Griffiths and Steyvers 2004) draws each token's topic from q. Zero-order collapsed variational
Bayes (CVB0; Asuncion et al. 2009) keeps each entry's expected counts x_dw q, its `shares`.

Threads work on a grid: pieces are dealt into P groups, and words are cut into P ranges. Cells on one diagonal
share no piece and no word, so they update the counts without locks, and threads never change the result.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from muselets.cores import KernelPool
from muselets.errors import MuseletsError
from muselets.matrices import MAX_COUNT, piece_lengths

from .lanes import (
    LANES,
    at_least,
    broadcast,
    count_up_to,
    lanes_kernel,
    load,
    padded,
    prefetch,
    running_total,
    scratch_tables,
    store,
    table,
    total,
)
from .variational import Estimate

_MOST_PARTS = 16
_WORK_PER_CELL = 150_000  # multiply-adds
_ENTRIES_PER_STRETCH = 24  # a piece's entries in one cell; with fewer, the cost per piece dominates
_MOST_TOKENS = 2**28  # for Gibbs sampling
_WORK_PER_TOKEN = 16  # beside one multiply-add per topic
_RUN = LANES  # entries that CVB0 weighs before any is written back, which hides the wait for their sums
# Rows of the kernels' scratch tables. For CVB0 the last is the first of _RUN.
_ALPHA, _IS_TOPIC, _INVERSE_SIZE, _FLOOR, _PIECE, _CHANGE, _SCALES, _WEIGHTS = range(8)
_PIECE_FACTOR, _RUNNING, _LANE_STARTS = range(1, 4)
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's MMIX


class Update(NamedTuple):
    """How a sweep updates an entry. The defaults are plain CVB0."""

    relaxation: float = 1.0  # how far towards the target; above 1 is over-relaxation
    own_tokens: float = 1.0  # how many of the entry's tokens o stands for


class CpuCvb0:
    """The shares of a stack of matrices of one shape."""

    def __init__(self, matrices: Sequence[sparse.csr_array]) -> None:
        self.matrices = matrices

    def begin(self, piece_topics: np.ndarray, word_topics: np.ndarray) -> None:
        """The shares start at zero, beside these tables of counts, which sweeps update in place."""
        self.piece_topics, self.word_topics, width = piece_topics, word_topics, word_topics.shape[2]
        self.shares = [table(counts.nnz, width) for counts in self.matrices]
        self.cuts = [word_cuts(counts, grid_size(counts, counts.nnz * width)) for counts in self.matrices]
        self.pool = KernelPool(self.matrices[0].nnz * width)
        self.scratch = scratch_tables(_MOST_PARTS, _WEIGHTS + _RUN, width)

    def sweep(self, estimate: Estimate, rule: Update) -> None:
        sizes, self.scratch[:, _IS_TOPIC, : estimate.k] = topic_sizes(self.piece_topics), 1
        for fit, priors in enumerate(estimate.priors):
            self.scratch[:, _ALPHA, : estimate.k] = priors[:-2]
            update = partial(self._update, fit, np.array([priors[-2], *rule], dtype=np.float32))
            sweep_grid(len(self.cuts[fit]) - 1, sizes[fit], update, self.pool)

    def _update(self, fit: int, numbers: np.ndarray, group: int, words: int, sizes: np.ndarray) -> None:
        counts, cuts = self.matrices[fit], self.cuts[fit]
        cell = group, len(cuts) - 1, cuts[words], cuts[words + 1], counts.indices, counts.data
        tables = self.scratch[group], self.shares[fit], self.piece_topics[fit], self.word_topics[fit]
        _cvb0_sweep(*cell, numbers, *tables, sizes)


class GibbsChain:
    """A topic for every token, and the counts that follow from them."""

    def __init__(self, counts: sparse.csr_array, k: int, rng: np.random.Generator) -> None:
        # A fraction of a token is there with that probability.
        repeats = (counts.data + rng.random(counts.nnz)).astype(np.int64)
        largest = max(piece_lengths(counts).max(), np.bincount(counts.indices, repeats).max())
        if repeats.sum() > _MOST_TOKENS or largest >= MAX_COUNT:
            raise MuseletsError(
                f"{repeats.sum():,} tokens are too many for inference=gibbs: use vem or online"
            )
        work = repeats.sum() * (padded(k) + _WORK_PER_TOKEN)
        entry_cuts = word_cuts(counts, grid_size(counts, work), tokens=counts.data)
        self.cuts = np.append(0, repeats.cumsum())[entry_cuts]
        self.words = np.repeat(counts.indices, repeats)
        self.topics = rng.integers(k, size=len(self.words), dtype=np.uint16)
        pieces = np.repeat(np.arange(counts.shape[0], dtype=np.int32), self.cuts[-1] - self.cuts[0])
        self.piece_topics, self.word_topics = table(counts.shape[0], k), table(counts.shape[1], k)
        np.add.at(self.piece_topics, (pieces, self.topics), 1)
        np.add.at(self.word_topics, (self.words, self.topics), 1)
        self.pool = KernelPool(work)

    def sweep(self, alpha: np.ndarray, eta: float, rng: np.random.Generator) -> None:
        cuts, parts = self.cuts, len(self.cuts) - 1
        seeds = rng.integers(2**64, size=(parts, parts), dtype=np.uint64)

        def update(group: int, words: int, sizes: np.ndarray) -> None:
            tokens = group, parts, cuts[words], cuts[words + 1], self.words, self.topics
            tables = *_gibbs_scratch(alpha), self.piece_topics, self.word_topics, sizes
            _gibbs_sweep(*tokens, len(alpha), np.float32(eta), seeds[group, words], *tables)

        sweep_grid(parts, topic_sizes(self.piece_topics), update, self.pool)

    def log_likelihood(self, k: int, eta: float) -> float:
        """ln p(words | topics of the tokens)."""
        counts = self.word_topics[self.word_topics > 0].astype(np.float64)
        smoothing, sizes = len(self.word_topics) * eta, self.piece_topics.sum(axis=0, dtype=float)[:k]
        return np.sum(gammaln(counts + eta) - gammaln(eta)) + np.sum(
            gammaln(smoothing) - gammaln(sizes + smoothing)
        )


def topic_sizes(piece_topics: np.ndarray) -> np.ndarray:
    return piece_topics.sum(axis=-2, dtype=np.float64, keepdims=True).astype(np.float32)


def grid_size(counts: sparse.csr_array, work: float) -> int:
    """P: a power of two that depends on the data alone."""
    by_work = (work / _WORK_PER_CELL) ** 0.4  # not the square root: each further diagonal is also a wait
    by_length = max(2, counts.nnz / counts.shape[0] / _ENTRIES_PER_STRETCH)
    most = min(_MOST_PARTS, by_work, by_length)
    return 2 ** int(np.log2(max(most, 1)))


def sweep_grid(
    parts: int, sizes: np.ndarray, update: Callable[[int, int, np.ndarray], None], pool: KernelPool
) -> None:
    """Call `update(group, word_range, sizes)` for every cell.

    Topic sizes are all that cells share. Each cell changes a copy, and the changes meet after each diagonal.
    """

    def update_copy(cell: tuple[int, int]) -> np.ndarray:
        copy = sizes.copy()
        update(*cell, copy)
        return copy - sizes

    if parts == 1:
        update(0, 0, sizes)
        return
    for diagonal in range(parts):
        sizes += sum(pool.map(update_copy, [(group, (group + diagonal) % parts) for group in range(parts)]))


def word_cuts(counts: sparse.csr_array, parts: int, tokens: np.ndarray | None = None) -> np.ndarray:
    """Where each piece's entries cross into each of `parts` equally busy ranges: (parts + 1) x pieces."""
    cuts = np.tile(counts.indptr[:-1].astype(np.int64), (parts + 1, 1))
    if parts > 1 and counts.nnz:
        load = np.bincount(counts.indices, tokens, minlength=counts.shape[1])
        ranges = ((load.cumsum() - load / 2) * (parts / load.sum())).astype(np.int32).clip(max=parts - 1)
        ones = np.ones(counts.nnz, dtype=np.int32)
        entries = sparse.csr_array((ones, ranges[counts.indices], counts.indptr), (counts.shape[0], parts))
        cuts[1:] += entries.toarray().T.cumsum(axis=0)
    cuts[-1] = counts.indptr[1:]
    return cuts


@lanes_kernel
def _cvb0_sweep(
    group: int,
    groups: int,
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    numbers: np.ndarray,
    work: np.ndarray,
    shares: np.ndarray,
    piece_topics: np.ndarray,
    word_topics: np.ndarray,
    sizes: np.ndarray,
) -> None:
    eta, relaxation, own_tokens = numbers[0], numbers[1], numbers[2]
    width, last_entry = shares.shape[1], np.uint64(len(words) - 1)
    for piece in range(group, len(starts), groups):
        # The piece's own counts stay fixed over its entries, so that no entry waits for the one before.
        for j in range(0, width, LANES):
            size = at_least(load(sizes, 0, j), 0) + eta * len(word_topics)
            inverse_size = load(work, _IS_TOPIC, j) / size
            store(work, _INVERSE_SIZE, j, inverse_size)
            store(work, _FLOOR, j, load(work, _ALPHA, j) * inverse_size)
            store(work, _PIECE, j, (load(piece_topics, piece, j) + load(work, _ALPHA, j)) * inverse_size)
            store(work, _CHANGE, j, 0)
        for first in range(starts[piece], ends[piece], _RUN):
            run = range(min(_RUN, ends[piece] - first))
            for place in run:
                i = np.uint64(first + place)
                word, next_word = words[i], words[min(i + np.uint64(_RUN), last_entry)]
                own_part = min(own_tokens / counts[i], np.float32(1))
                norm = broadcast(0)
                for j in range(0, width, LANES):
                    prefetch(word_topics, next_word, j)
                    prefetch(shares, i + np.uint64(2 * _RUN), j)
                    own = load(shares, i, j) * own_part
                    in_word = at_least(load(word_topics, word, j) - own, 0) + eta
                    in_piece = load(work, _PIECE, j) - own * load(work, _INVERSE_SIZE, j)
                    weight = in_word * at_least(in_piece, load(work, _FLOOR, j))
                    store(work, _WEIGHTS + place, j, weight)
                    norm += weight
                work[_SCALES, place] = relaxation * counts[i] / total(norm)
            for place in run:
                i = np.uint64(first + place)
                word, scale = words[i], work[_SCALES, place]
                for j in range(0, width, LANES):
                    old = load(shares, i, j)
                    new = at_least(
                        load(work, _WEIGHTS + place, j) * scale + old * (np.float32(1) - relaxation), 0
                    )
                    store(shares, i, j, new)
                    store(word_topics, word, j, load(word_topics, word, j) + (new - old))
                    store(work, _CHANGE, j, load(work, _CHANGE, j) + (new - old))
        for j in range(0, width, LANES):
            store(sizes, 0, j, load(sizes, 0, j) + load(work, _CHANGE, j))
            store(piece_topics, piece, j, load(piece_topics, piece, j) + load(work, _CHANGE, j))


def _gibbs_scratch(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's work table, and a row of ones around a zero, which slides to mask any one topic."""
    work = table(4, len(alpha) + LANES)
    work[_ALPHA, : len(alpha)] = alpha
    mask = table(1, 2 * len(alpha) + LANES, 1)
    mask[0, len(alpha)] = 0
    return work, mask


@lanes_kernel
def _gibbs_sweep(
    group: int,
    groups: int,
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    topics: np.ndarray,
    k: int,
    eta: float,
    random: np.uint64,
    work: np.ndarray,
    mask: np.ndarray,
    piece_topics: np.ndarray,
    word_topics: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """One cell of a sweep. `words` and `topics` have an element per token.

    A token's old topic is tried first. Most tokens stay, and then nothing is searched or written, and a
    repeat of the token can use the same weights.
    """
    width, last_token, one = word_topics.shape[1], np.uint64(len(words) - 1), np.float32(1)
    smoothing = np.float32(eta * len(word_topics))
    for piece in range(group, len(starts), groups):
        for j in range(0, width, LANES):
            in_piece = load(piece_topics, piece, j) + load(work, _ALPHA, j)
            store(work, _PIECE_FACTOR, j, in_piece / (load(sizes, 0, j) + smoothing))
        is_weighed, running, others, stay = False, broadcast(0), one, one
        for token in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, old = np.uint64(words[token]), topics[token]
            if not is_weighed:
                own_factor = piece_topics[piece, old] - one + work[_ALPHA, old]
                stay = (word_topics[word, old] - one + eta) * own_factor / (sizes[0, old] - one + smoothing)
                word_ahead = words[min(token + np.uint64(3), last_token)]
                running = broadcast(0)
                for j in range(0, width, LANES):
                    prefetch(word_topics, word_ahead, j)
                    factor = load(work, _PIECE_FACTOR, j) * load(mask, 0, k - old + j)
                    running += (load(word_topics, word, j) + eta) * factor
                    store(work, _RUNNING, j, running)
                others = total(running)
            random = random * _MULTIPLIER + _INCREMENT
            uniform = np.float32(np.int64(random >> np.uint64(40))) * np.float32(2.0**-24)
            draw = uniform * (others + stay) - stay
            if draw < 0:
                following = min(token + np.uint64(1), last_token)
                is_weighed = (words[following] == words[token]) & (topics[following] == old)
                continue
            is_weighed = False
            # Find the lane, and then the topic among those that the lane has summed.
            lane_ends = running_total(running)
            lane = min(count_up_to(lane_ends, draw), LANES - 1)
            store(work, _LANE_STARTS, 1, lane_ends)
            draw -= work[_LANE_STARTS, np.uint64(lane)]
            new = lane
            for j in range(0, width - LANES, LANES):
                new += LANES * (work[_RUNNING, np.uint64(j + lane)] <= draw)
            if new >= k:  # only by rounding
                continue
            topics[token] = new
            # Whole lanes are written, since a load of lanes stalls behind a store of one number.
            for topic, sign in ((np.int64(old), -one), (new, one)):
                j = int(topic) & -LANES
                change = (one - load(mask, 0, k - topic + j)) * sign
                in_piece, size = load(piece_topics, piece, j) + change, load(sizes, 0, j) + change
                store(word_topics, word, j, load(word_topics, word, j) + change)
                store(piece_topics, piece, j, in_piece)
                store(sizes, 0, j, size)
                store(work, _PIECE_FACTOR, j, (in_piece + load(work, _ALPHA, j)) / (size + smoothing))
