"""One cell of a collapsed Gibbs sweep.

A token, taken out of the counts, draws topic k with weight (n_wk + eta)(n_dk + alpha_k) / (n_k + V eta).
Its old topic is tried first: most tokens stay, and then nothing is searched or written.
"""

import numpy as np

from .dirichlet import lanes_kernel
from .lanes import LANES, count_up_to, load, prefetch, running_total, spread, store, table, total

_ALPHA, _PIECE_FACTOR, _RUNNING, _LANE_STARTS = range(4)  # rows of the scratch table
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # Knuth's MMIX


def scratch(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's work table, and a row of ones around a zero, which slides to mask any one topic."""
    work = table(4, len(alpha) + LANES)
    work[_ALPHA, : len(alpha)] = alpha
    mask = table(1, 2 * len(alpha) + LANES, 1)
    mask[0, len(alpha)] = 0
    return work, mask


@lanes_kernel
def resample(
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
    """`words` and `topics` have an element per token."""
    width, last_token, one = word_topics.shape[1], np.uint64(len(words) - 1), np.float32(1)
    smoothing = np.float32(eta * len(word_topics))
    alpha, factors, size = work[_ALPHA], work[_PIECE_FACTOR], sizes[0]
    for piece in range(group, len(starts), groups):
        in_piece = piece_topics[piece]
        for j in range(k):
            factors[j] = (in_piece[j] + alpha[j]) / (size[j] + smoothing)
        for token in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, old = np.uint64(words[token]), topics[token]
            old_factor = (in_piece[old] - one + alpha[old]) / (size[old] - one + smoothing)
            stay = (word_topics[word, old] - one + eta) * old_factor
            next_word = words[min(token + np.uint64(3), last_token)]
            running = spread(0)
            for j in range(0, width, LANES):
                prefetch(word_topics, next_word, j)
                factor = load(work, _PIECE_FACTOR, j) * load(mask, 0, k - old + j)
                running += (load(word_topics, word, j) + eta) * factor
                store(work, _RUNNING, j, running)
            random = random * _MULTIPLIER + _INCREMENT
            uniform = np.float32(np.int64(random >> np.uint64(40))) * np.float32(2.0**-24)
            draw = uniform * (total(running) + stay) - stay
            if draw < 0:
                continue
            # Find the lane, and then the topic among those that the lane has summed.
            lane_ends = running_total(running)
            lane = min(count_up_to(lane_ends, draw), LANES - 1)
            store(work, _LANE_STARTS, 1, lane_ends)
            draw -= work[_LANE_STARTS, np.uint64(lane)]
            found = lane
            for j in range(0, width - LANES, LANES):
                found += LANES * (work[_RUNNING, np.uint64(j + lane)] <= draw)
            if found >= k:  # only by rounding
                continue
            new = np.uint64(found)
            topics[token] = new
            word_topics[word, old] -= one
            in_piece[old] -= one
            size[old] -= one
            factors[old] = old_factor
            word_topics[word, new] += one
            in_piece[new] += one
            size[new] += one
            factors[new] = (in_piece[new] + alpha[new]) / (size[new] + smoothing)
