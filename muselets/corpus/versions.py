"""Versions of one piece: editions, performances, transpositions, near copies, a movement and its whole work.

1. A `Sketch` reduces a piece to its chords, each from the bass up, and the time from one to the next.
2. Short runs of intervals in the outer voices are hashed. One sort brings together the pieces that share
   such seeds, and each piece keeps a few larger pieces as candidates, each with a transposition.
3. A candidate is a version if most stretches of the smaller piece are found in it far better than chance.
   Short pieces agree by chance more easily, so they must also agree nearly note for note, and in rhythm.

Step 3 looks at the two pieces alone, so a pair is judged alike in a corpus of two and of 100,000.
Sizes count new material only: a repeat, or a figure that goes on and on, counts once.

Exact copies, in any key and format, are found first and more cheaply, by their `signature`.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from muselets.score import Notes, Piece
from muselets.score.batch import begins, numbers_of
from muselets.score.key import semitones

# In quarter notes. MIDI rounds tuplets to ticks, which may be as coarse as 1/96.
_SAME_ONSET = 0.015
_SAME_GAP = 0.025
_GAP_GRID = 48
# Keeps the work linear when thousands of pieces set one row of pitches to different rhythms.
_MAX_RHYTHMS_COMPARED = 32

# In quarter notes. The second is 35 ms in a performance saved at 120 beats a minute.
_WRITTEN_CHORD_SPREAD = 0.02
_PLAYED_CHORD_SPREAD = 0.07
_GAP_STEPS = 8  # per doubling of the time between chords
_REPEAT_RUN = 10  # intervals: a run as long as this that was heard before, in any key, is not new material

_SEED_RUN = 6  # intervals
_SHORT_SEED_RUN = 3  # intervals, with their rhythm: a changed note may break every longer run of a short tune
_SHORT_SEED_SIZE = 64
_NEIGHBOURS = 4  # of the pieces that have a seed, each votes for this many of the next in size
_MIN_SHARED_SEEDS = 0.01
_ONE_VOICE_SHARED = 0.25
_CANDIDATES = 8
_MAX_MISSES = 3
_BLOCK_NOTES = 2**19

_MIN_SIZE = 6
_SIZE_RATIO = 1.5  # beyond this, the smaller piece is a part of the larger
_MIN_PART_SIZE = 32  # a smaller piece may still be half of another, as when that writes its repeats out
_LONG_SCORE = 400
_LONG_PERFORMANCE = 100
_STRETCH = 64  # notes
_MAX_STRETCHES = 12
# As in Cohen's kappa, 0 is chance (what a stretch finds when read backwards) and 1 is an exact match.
_MIN_KAPPA = 0.4
_MIN_PERFORMED_KAPPA = 0.25
_NEARLY_EXACT = 0.9
_MIN_AGREEMENT = 0.77
_MIN_RHYTHM_AGREEMENT = 0.7


class VersionPair(NamedTuple):
    """Two rows of a corpus, and the share of the smaller piece's notes that the other has too, in order."""

    first: int
    second: int
    likeness: float


class Sketch(NamedTuple):
    """What versions of a piece have in common, in two bytes a note."""

    size: int  # notes of new material
    performed: bool  # its onsets are on no grid
    marked_pitches: bytes  # the top bit marks new material
    gaps: bytes  # for a chord's lowest note, the logarithm of the time to the next chord; else 0

    @classmethod
    def of(cls, pitched: Notes) -> Self:
        gaps = np.diff(pitched.onset)
        apart = np.sort(gaps[gaps > 0])
        performed = np.count_nonzero(abs(apart * 24 - np.rint(apart * 24)) > 0.15) > 0.4 * len(apart)
        spread = _PLAYED_CHORD_SPREAD if performed else _WRITTEN_CHORD_SPREAD
        if len(apart):
            spread = min(spread, apart[3 * len(apart) // 4] / 2.01)
        starts = np.append(True, gaps > spread)
        struck = np.sort((np.cumsum(starts) << 7) + semitones(pitched.pitch).clip(0, 127))
        struck = struck[begins(struck)]
        pitch = (struck & 127).astype(np.uint8)

        gap = np.zeros(len(pitch), np.uint8)
        steps = np.rint(_GAP_STEPS * np.log2(np.diff(pitched.onset[starts])))
        gap[begins(struck >> 7)] = np.append(steps + 128, 128).clip(1, 255)
        new = _is_new(pitch).view(np.uint8)
        return cls(int(np.count_nonzero(new)), bool(performed), (pitch | new << 7).tobytes(), gap.tobytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        middle = (len(data) + 5) // 2
        return cls(int.from_bytes(data[:4]), bool(data[4]), data[5:middle], data[middle:])

    def to_bytes(self) -> bytes:
        return self.size.to_bytes(4) + bytes([self.performed]) + self.marked_pitches + self.gaps

    def pitches(self, shift: int = 0) -> bytes:
        """The pitches, `shift` semitones lower."""
        return self.marked_pitches.translate(_LOWERED[shift + 127])

    def could_be_export_of(self, version: Self) -> bool:
        """Whether this is all of the piece that `version` has, and like it either written or played."""
        smaller, larger = sorted((self.size, version.size))
        return larger <= _SIZE_RATIO * smaller and self.performed == version.performed

    def without_octaves(self, shift: int = 0) -> Self:
        """The same with each chord as its pitch classes, `shift` semitones lower."""
        marked, gaps = np.frombuffer(self.marked_pitches, np.uint8), np.frombuffer(self.gaps, np.uint8)
        struck = np.cumsum(gaps > 0) * 12 + ((marked & 127).astype(np.int64) - shift) % 12
        struck, first = np.unique(struck, return_index=True)
        new, folded_gaps = marked[first] & 128, np.zeros(len(struck), np.uint8)
        folded_gaps[begins(struck // 12)] = gaps[gaps > 0]
        classes = ((struck % 12).astype(np.uint8) | new).tobytes()
        return type(self)(int(np.count_nonzero(new)), self.performed, classes, folded_gaps.tobytes())

    def stretch_starts(self) -> list[int]:
        """Where to sample the piece: at even steps through its new material."""
        last_start = len(self.gaps) - _STRETCH
        if last_start <= 0 or not self.size:
            return [0]
        new = (np.frombuffer(self.marked_pitches, np.uint8) > 127).nonzero()[0]
        count = min(-(-2 * self.size // _STRETCH), _MAX_STRETCHES)
        middles = new[np.arange(1, 2 * count, 2) * self.size // (2 * count)]
        return np.minimum(np.maximum(middles - _STRETCH // 2, 0), last_start).tolist()


_LOWERED = [(np.arange(256) % 128 - shift).astype(np.uint8).tobytes() for shift in range(-127, 128)]


def signature(pitched: Notes) -> tuple[int, int]:
    """Digests of the pitches, which copies always share, and of the rhythm, which they mostly share.

    They cover the pitches struck at each onset, and the gaps between onsets. That leaves out what formats
    disagree on: parts, spelling, note lengths, bars, opening silence and doublings.
    """
    starts = _attack_starts(pitched)
    pitch = semitones(pitched.pitch)
    struck = np.sort((np.cumsum(starts) << 32) + pitch - pitch.min())
    return _digest(struck[begins(struck)]), _digest(np.rint(np.diff(pitched.onset[starts]) * _GAP_GRID))


def find_copies(signatures: Sequence[tuple[int, int]], pieces: Sequence[Piece]) -> np.ndarray:
    """Ids that are equal for pieces with the same notes, numbered in order of first appearance."""
    first_rows: dict[tuple[int, int], int] = {}
    rows = [first_rows.setdefault(signature, row) for row, signature in enumerate(signatures)]

    by_pitches = defaultdict(list)
    for (pitches, _), row in first_rows.items():
        by_pitches[pitches].append(row)
    original = np.arange(len(rows))
    # A gap on the edge between two grid steps may round either way, so compare the gaps themselves.
    for candidates in (candidates for candidates in by_pitches.values() if len(candidates) > 1):
        rhythms: dict[int, np.ndarray] = {}
        for row in candidates:
            notes = pieces[row].notes.pitched()
            gaps = np.diff(notes.onset[_attack_starts(notes)])
            alike = (other for other, known in rhythms.items() if (abs(gaps - known) < _SAME_GAP).all())
            original[row] = next(alike, row)
            if original[row] == row and len(rhythms) < _MAX_RHYTHMS_COMPARED:
                rhythms[row] = gaps
    return np.unique(original[rows], return_inverse=True)[1]


def _attack_starts(notes: Notes) -> np.ndarray:
    return np.append(True, np.diff(notes.onset) > _SAME_ONSET)


def _digest(whole_numbers: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(whole_numbers.astype("<i8").tobytes()).digest()[:8])


def find_versions(sketches: Sequence[Sketch]) -> list[VersionPair]:
    """Enough pairs to link every family of versions: one fewer than it has pieces."""
    rows = [row for row, sketch in enumerate(sketches) if sketch.size >= _MIN_SIZE]
    rows.sort(key=lambda row: sketches[row].size)
    families, pairs = DisjointSets(len(sketches)), []
    wholes = defaultdict(list)

    def join(one: int, other: int, likeness: float) -> None:
        if families.root(one) != families.root(other):
            families.join(one, other)
            pairs.append(VersionPair(min(one, other), max(one, other), round(likeness, 3)))

    for rank, candidates in groupby(_candidates([sketches[row] for row in rows]), key=lambda each: each[0]):
        row, misses = rows[rank], 0
        for _, other_rank, shift, shared_seeds in candidates:
            other = rows[other_rank]
            if families.root(row) == families.root(other):
                continue
            small, large = sketches[row], sketches[other]
            if not (likeness := _likeness(small, large, shift, shared_seeds)):
                if (misses := misses + 1) == _MAX_MISSES:
                    break
            elif small.size < _LONG_SCORE and large.size > _SIZE_RATIO * small.size:
                wholes[row].append((other, likeness))
            else:
                join(row, other, likeness)

    # A short piece that turns up inside several unrelated ones is a stock figure, and must not join them.
    unrelated: dict[int, set[int]] = defaultdict(set)
    for row, hosts in wholes.items():
        unrelated[families.root(row)].update(families.root(host) for host, _ in hosts)
    for row in [row for row in wholes if len(unrelated[families.root(row)] - {families.root(row)}) <= 2]:
        for host, likeness in wholes[row]:
            join(row, host, likeness)
    return sorted(pairs)


class DisjointSets:
    """Union-find over the numbers below `size`. A set's root is its lowest member."""

    def __init__(self, size: int) -> None:
        self._parent = list(range(size))

    def root(self, node: int) -> int:
        parent = self._parent
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    def join(self, one: int, other: int) -> None:
        first, second = sorted((self.root(one), self.root(other)))
        self._parent[second] = first

    def ids(self) -> np.ndarray:
        """Each member's set, numbered in order of first appearance."""
        return np.unique(list(map(self.root, range(len(self._parent)))), return_inverse=True)[1]


def _hashed_runs(symbols: np.ndarray, length: int, salt: int = 0) -> np.ndarray:
    """A 64-bit hash of each run of `length` symbols. The top bits are the well-mixed ones."""
    count = max(len(symbols) - length + 1, 0)
    symbols, hashes = symbols.astype(np.uint64), np.full(count, salt + 1, np.uint64)
    for place in range(length):
        hashes += symbols[place : place + count]
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _is_new(pitch: np.ndarray) -> np.ndarray:
    """False for notes in repeats and in figures that go on and on, which so count once."""
    runs = _hashed_runs(np.diff(pitch), _REPEAT_RUN)
    if not len(runs):
        return np.ones(len(pitch), bool)
    # With its place in the low bits, a plain sort puts a run's first hearing first, and is much quicker.
    bits = np.uint64(len(runs).bit_length())
    keys = np.sort(runs >> bits << bits | np.arange(len(runs), dtype=np.uint64))
    again = keys[~begins(keys >> bits)]
    heard = np.zeros(len(runs))
    heard[again ^ (again >> bits << bits)] = 1
    return np.convolve(heard, np.ones(_REPEAT_RUN + 1)) == 0


def _seeds(sketches: Sequence[Sketch], sizes: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each kind of seed: the hashes, the piece that each is in, and the pitch that it starts on."""
    pitch = np.frombuffer(b"".join([each.marked_pitches for each in sketches]), np.uint8) & 127
    gap = np.frombuffer(b"".join([each.gaps for each in sketches]), np.uint8)
    lowest = np.flatnonzero(gap)
    piece = numbers_of([each.gaps for each in sketches])[lowest]
    bass, top = pitch[lowest], pitch[np.append(lowest[1:], len(pitch)) - 1]
    has_chords = np.bincount(piece, top != bass) > 0

    for salt, (line, used) in enumerate([(top, True), (bass, has_chords[piece])]):
        moves = (begins(line) | begins(piece)) & used
        line, owner = line[moves], piece[moves]
        hashes = _hashed_runs(np.diff(line), _SEED_RUN, salt)
        owner, ends = owner[: len(hashes)], owner[_SEED_RUN:]
        # Larger pieces keep a sample of their seeds, chosen by hash so that their versions keep the same.
        sampled = (hashes >> np.uint64(62)) < _kept_quarters(sizes)[owner]
        kept = np.flatnonzero(sampled & (owner == ends))
        yield hashes[kept], owner[kept], line[kept]

    short = (sizes <= _SHORT_SEED_SIZE)[piece]
    line, owner, gaps = top[short], piece[short], gap[lowest][short].astype(np.int64)
    slower = np.clip(np.diff(gaps), -3, 3) // 3 + 1
    hashes = _hashed_runs(np.diff(line), _SHORT_SEED_RUN, 2)
    hashes ^= _hashed_runs(slower, _SHORT_SEED_RUN - 1, 3)[: len(hashes)]
    kept = np.flatnonzero(owner[: len(hashes)] == owner[_SHORT_SEED_RUN:])
    yield hashes[kept], owner[kept], line[kept]


def _kept_quarters(sizes: np.ndarray) -> np.ndarray:
    return np.select([sizes <= 256, sizes <= 1024], [4, 2], 1).astype(np.uint8)


def _candidates(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int, int, float]]:
    """Piece, larger piece, semitones up to it and share of seeds, best first. Sizes must ascend.

    A seed votes only for the next few pieces that have it, so neither a stock figure nor a family of a
    thousand copies costs quadratic time. Versions are close in size, and so tend to be those next few.
    """
    if len(sketches) < 2:
        return
    bits, sizes = len(sketches).bit_length(), np.array([each.size for each in sketches])
    ends = np.cumsum([len(each.gaps) for each in sketches])
    edges = [0, *(np.flatnonzero(np.diff(ends // _BLOCK_NOTES)) + 1).tolist(), len(sketches)]
    blocks = []
    for start, stop in pairwise(edges):
        kinds = _seeds(sketches[start:stop], sizes[start:stop])
        hashes, piece, pitch = map(np.concatenate, zip(*kinds, strict=True))
        shortened = (hashes >> np.uint64(bits + 8)).astype(np.int64)
        seeds = np.sort((shortened << bits | piece + start) << 7 | pitch)
        blocks.append(seeds[begins(seeds >> 7)])
    index = np.concatenate([*blocks, np.full(_NEIGHBOURS, np.iinfo(np.int64).max)])
    index.sort()

    mask, quarters = (1 << bits) - 1, _kept_quarters(sizes)
    for seeds in blocks:
        places, votes = np.searchsorted(index, seeds), []
        own = seeds
        for step in range(1, _NEIGHBOURS + 1):
            other = index[places + step]
            same = (other ^ own) >> (bits + 7) == 0
            own, other, places = own[same], other[same], places[same]
            shift = (other & 127) - (own & 127)
            votes.append(((own >> 7 & mask) << bits | other >> 7 & mask) << 8 | shift + 128)
        ballots, counts = np.unique(np.concatenate(votes), return_counts=True)
        enough = (counts > 1) | (sizes[ballots >> (bits + 8)] <= 16)
        ballots, counts = ballots[enough], counts[enough]
        small, large, shift = ballots >> (bits + 8), ballots >> 8 & mask, (ballots & 255) - 128
        seed_counts = np.bincount(seeds >> 7 & mask)
        share = counts / seed_counts[small] * quarters[small] / quarters[large]
        fits = (sizes[small] >= _MIN_PART_SIZE) | (sizes[large] <= 2.25 * sizes[small])
        kept = np.flatnonzero(fits & (share >= _MIN_SHARED_SEEDS))
        kept = kept[np.lexsort((-counts[kept], small[kept]))]
        kept = kept[np.arange(len(kept)) - np.searchsorted(small[kept], small[kept]) < _CANDIDATES]
        yield from zip(*(column[kept].tolist() for column in (small, large, shift, share)), strict=True)


def _likeness(small: Sketch, large: Sketch, shift: int, shared_seeds: float) -> float:
    """The share of the smaller piece's notes that the larger has, or 0 if they are not versions."""
    likeness = _match(small, large, shift)
    if not likeness and shared_seeds >= _ONE_VOICE_SHARED and b"\0" in small.gaps:
        # Editions disagree on the octave of a tenor, a bass or a guitar, and arrangers double them.
        folded = _match(small.without_octaves(), large.without_octaves(shift), 0)
        return folded if folded >= _NEARLY_EXACT else 0.0
    is_fragment = small.size < _MIN_PART_SIZE and len(large.gaps) > _SIZE_RATIO * len(small.gaps)
    return 0.0 if is_fragment and likeness < _NEARLY_EXACT else likeness


def _match(small: Sketch, large: Sketch, shift: int) -> float:
    from rapidfuzz.fuzz import partial_ratio

    if large.size <= _SIZE_RATIO * small.size and len(small.gaps) > 1.2 * len(large.gaps):
        small, large, shift = large, small, -shift  # written-out repeats have seams that the other lacks
    performed = small.performed or large.performed
    is_long = small.size >= (_LONG_PERFORMANCE if performed else _LONG_SCORE)
    # Players add ornaments and spread chords, so a long performance may match a score less closely.
    least = _MIN_PERFORMED_KAPPA if performed and small.size >= 2 * _LONG_PERFORMANCE else _MIN_KAPPA
    starts, pitches, other = small.stretch_starts(), small.pitches(), large.pitches(shift)
    stretches = [pitches[start : start + _STRETCH] for start in starts]

    # Most candidates fail after a few stretches, as chance is never below about a third.
    spare, floor = len(stretches) // 3, 100 * (least + (1 - least) / 3 if is_long else _MIN_AGREEMENT - 0.07)
    for stretch in stretches:
        if (spare := spare - (not partial_ratio(stretch, other, score_cutoff=floor))) < 0:
            return 0.0
    found = sorted(partial_ratio(stretch, other) for stretch in stretches)
    chance = fmean(partial_ratio(stretch[::-1], other) for stretch in stretches)
    typical = found[len(found) // 3]  # two thirds of the stretches do at least as well
    if typical - chance <= least * (100 - chance) and (is_long or typical < 100 * _NEARLY_EXACT):
        return 0.0
    return fmean(found) / 100 if is_long or _agree_note_for_note(small, large, shift, starts) else 0.0


def _agree_note_for_note(small: Sketch, large: Sketch, shift: int, starts: list[int]) -> bool:
    """Whether most notes lie in runs that both pieces have, and have the same lengths there in any tempo."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.fuzz import partial_ratio_alignment

    pitches, other = small.pitches(), large.pitches(shift)
    compared, agreeing, ratios = 0, 0, []
    for start in starts:
        stretch = pitches[start : start + _STRETCH]
        place = partial_ratio_alignment(stretch, other)
        assert place
        first = max(place.dest_start - 2, 0)
        compared += len(stretch)
        edits = Levenshtein.opcodes(stretch, other[first : place.dest_end + 2])
        for a, b, size in edits.as_matching_blocks():
            if size >= 3 or a == 0 or a + size == len(stretch):
                agreeing += size
                # A run's last note is left out: it is longer where the next was dropped.
                gaps = zip(small.gaps[start + a :][: size - 1], large.gaps[first + b :], strict=False)
                ratios += [one - another for one, another in gaps if one and another and size]
    ratios.sort()
    tolerance = 3 if small.performed or large.performed else 2
    same_length = sum(abs(ratio - ratios[len(ratios) // 2]) <= tolerance for ratio in ratios)
    return agreeing >= _MIN_AGREEMENT * compared and same_length >= _MIN_RHYTHM_AGREEMENT * len(ratios)
