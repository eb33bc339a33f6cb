"""One cell of a collapsed Gibbs sweep.

A token, taken out of the counts, draws topic k with weight (n_wk + eta)(n_dk + alpha_k) / (n_k + V eta).
Its old topic is tried first: most tokens stay, and then nothing is searched or written, and a
repeat of the token can use the same weights.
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
    for piece in range(group, len(starts), groups):
        for j in range(0, width, LANES):
            in_piece = load(piece_topics, piece, j) + load(work, _ALPHA, j)
            store(work, _PIECE_FACTOR, j, in_piece / (load(sizes, 0, j) + smoothing))
        is_weighed, running, others, stay = False, spread(0), one, one
        for token in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
            word, old = np.uint64(words[token]), topics[token]
            if not is_weighed:
                own_factor = piece_topics[piece, old] - one + work[_ALPHA, old]
                stay = (word_topics[word, old] - one + eta) * own_factor / (sizes[0, old] - one + smoothing)
                word_ahead = words[min(token + np.uint64(3), last_token)]
                running = spread(0)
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
