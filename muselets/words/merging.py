"""Byte-pair merging of integer tokens, in time linear in the text.

One kernel both learns merges and replays them, so new pieces are cut exactly as the training pieces were.
"""

import heapq

import numpy as np

from muselets.compiled import kernel

_NONE = -1
_SHIFT = 32  # a pair is its left token above its right one


def learn_merges(
    tokens: np.ndarray, opens: np.ndarray, alphabet: int, most: int, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the commonest pair of neighbours, `most` times or until no pair occurs twice.

    `tokens` are below `alphabet`, and merge i makes token `alphabet + i`. Nothing joins a token marked in
    `opens` to the one before, or makes a word of over `longest` tokens. Ties go to the lowest pair, so the
    order of the text does not matter. Returns the merges, n x 2, and the mask of tokens that begin a word.
    """
    merges = np.zeros((min(most, len(tokens)), 2), np.int32)
    made, begins = _merge(tokens.astype(np.int32), opens, alphabet, merges, longest, True)
    return merges[:made].copy(), begins


def apply_merges(tokens: np.ndarray, opens: np.ndarray, alphabet: int, merges: np.ndarray) -> np.ndarray:
    """The mask of tokens that begin a word. A negative token is unknown, and stays a word of its own."""
    return _merge(tokens.astype(np.int32), opens, alphabet, merges.astype(np.int32), len(tokens), False)[1]


@kernel()
def _merge(
    tokens: np.ndarray, opens: np.ndarray, alphabet: int, merges: np.ndarray, longest: int, learning: bool
) -> tuple[int, np.ndarray]:
    size = len(tokens)
    begins = np.ones(size, np.bool_)
    length = np.ones(alphabet + len(merges), np.int64)
    before = np.arange(-1, size - 1, dtype=np.int32)  # where the word before begins
    pair_at = np.full(size, _NONE, np.int32)  # the number of the pair whose left word begins here
    numbers = {np.int64(_NONE): 0}
    pairs, counts, heads = [np.int64(_NONE)], [0], [_NONE]
    # Each pair's places form a chain, last first. Each merged place adds at most two links.
    places, links, used = np.empty(3 * size, np.int32), np.empty(3 * size, np.int32), 0
    queue = [(0, np.int64(_NONE))]
    changed = np.arange(size, dtype=np.int32)  # the places whose pair is new, in order
    made = 0
    while True:
        known = len(pairs)
        for at in changed:
            if tokens[at] < 0 or not begins[at] or pair_at[at] != _NONE:
                continue
            after = at + length[tokens[at]]
            if after == size or opens[after] or tokens[after] < 0:
                continue
            if length[tokens[at]] + length[tokens[after]] > longest:
                continue
            pair = np.int64(tokens[at]) << _SHIFT | tokens[after]
            number = numbers.setdefault(pair, len(pairs))
            if number == len(pairs):
                pairs.append(pair)
                counts.append(0)
                heads.append(_NONE)
            pair_at[at] = number
            counts[number] += 1
            places[used], links[used], heads[number] = at, heads[number], used
            used += 1
        if made == len(merges):
            return made, begins
        if learning:
            for number in range(known, len(pairs)):
                if counts[number] > 1:
                    heapq.heappush(queue, (-counts[number], pairs[number]))
            pair = _commonest(queue, numbers, counts)
            if pair == _NONE:
                return made, begins
            merges[made, 0], merges[made, 1] = divmod(pair, 1 << _SHIFT)
        left, right = merges[made]
        length[alphabet + made] = length[left] + length[right]
        chosen = numbers.get(np.int64(left) << _SHIFT | right, 0)
        chain = _chain(heads[chosen], places, links)
        changed, touched = np.empty(2 * len(chain), np.int32), 0
        for at in chain:
            if pair_at[at] != chosen:
                continue
            second, after = at + length[left], at + length[alphabet + made]
            first = at if at == 0 or opens[at] else before[at]
            for lost in (np.int64(first), np.int64(at), second):
                if pair_at[lost] != _NONE:
                    counts[pair_at[lost]] -= 1
                    pair_at[lost] = _NONE
            tokens[at], begins[second] = alphabet + made, False
            if after < size:
                before[after] = at
            changed[touched], changed[touched + 1] = first, at
            touched += 2
        changed = changed[:touched]
        made += 1


@kernel()
def _commonest(queue: list, numbers: dict, counts: list) -> int:
    """Counts only fall once queued, so a stale entry is put back and the first true one is the largest."""
    while queue[0][1] != _NONE:
        queued, pair = heapq.heappop(queue)
        count = counts[numbers[pair]]
        if count == -queued:
            return pair
        if count > 1:
            heapq.heappush(queue, (-count, pair))
    return _NONE


@kernel()
def _chain(link: int, places: np.ndarray, links: np.ndarray) -> np.ndarray:
    """A pair's places from first to last, the order in which a run such as `a a a` merges."""
    found = []
    while link != _NONE:
        found.append(places[link])
        link = links[link]
    return np.array(found[::-1])
