"""Ranking pieces by likeness to one, in any key and tempo, so that the variants of a tune come first.

Shared n-grams find candidates. Their melodies are aligned with the piece's (Gotoh's global alignment with
affine gaps). The best are aligned with one another, and those that share its neighbours move up.
The settings were chosen on every other tune family of MTC-ANN.
"""

from typing import Any, NamedTuple

import numpy as np

from muselets.compiled import kernel
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.key import semitones
from muselets.score.lines import staff_lines
from muselets.score.piece import UNSPELLED
from muselets.search.stored import Arrays, Collection, cached_index
from muselets.words.ngram import NgramWords
from muselets.words.vocabulary import Tally

MELODY_NOTES = 200  # of a longer melody, the opening is aligned
_WORDS = NgramWords(n=[2, 4], kind=["melodic", "combined"])
_CANDIDATES = 3_000
_POOL = 128
_SMALLEST_POOL = 32  # among fewer, most pieces are neighbours of one another
_NEIGHBOURS = 8
_DAMPING = 0.9
_NGRAM_SHARE = 0.375
_NEIGHBOUR_SHARE = 0.9
_CHANCE_SCORE, _SURE_SCORE = 0.15, 0.3  # of the best alignment
_LONG = 1.9  # times the melody's median note: the end of a phrase, as a rule
_SHORTEST_MELODY = 0.2  # as a share of the fullest staff's notes

# What two aligned notes score, and what a gap costs. Pitches within a tone of each other score nothing.
_SAME_PITCH, _FAR_PITCH = 1.0, -0.5
_BOTH_DOWNBEATS, _ONE_DOWNBEAT = 0.5, -0.5
_BOTH_LONG = 1.0
_GAP_OPENING, _GAP_EXTENSION = 1.5, 0.3


class Melody(NamedTuple):
    rows: np.ndarray  # of the piece's notes
    features: np.ndarray  # 3 x notes, int8: the semitone, whether on a downbeat, whether long


class MelodyAlignment(NamedTuple):
    """Two melodies, note against note."""

    rows: np.ndarray  # columns x 2: a row of each piece's notes, or -1 in a gap
    shared: np.ndarray  # for each column: whether both have the same pitch, after `shift`
    shift: int  # the semitones that take the second to the key of the first


class SimilarityIndex:
    """Ranks a corpus by likeness to a piece. It is built on first use, and then read from the cache.

    Parameters
    ----------
    path : path or None, default=None
        A folder or file of scores. None is the demo corpus.
    **options
        `labels`, `classes`, `columns` and `cache_dir`, as for `load_corpus`.

    Attributes
    ----------
    corpus : Corpus
        The pieces that were indexed.

    Examples
    --------
    >>> index = SimilarityIndex()
    >>> round(float(index.similarities(index.corpus.pieces[0])[0]), 3)
    1.0
    """

    def __init__(self, path: Any = None, **options: Any) -> None:
        self.corpus, self._arrays = cached_index("similarity", Collection(path, **options), _build)

    def similarities(self, piece: Piece) -> np.ndarray:
        """For each piece of the corpus, from 0 for nothing in common to 1 for the same notes."""
        cosines, own = self.ngram_cosines(piece), melody_of(piece).features
        candidates = np.argsort(-cosines, kind="stable")[:_CANDIDATES]
        starts = self._arrays["melody_start"]
        melodies = [self._arrays["melodies"][:, starts[row] : starts[row + 1]] for row in candidates]
        scores = _alignment_scores([own, *melodies], 1)[0, 1:]
        is_copy = np.minimum(scores, cosines[candidates]) > 1 - 1e-4
        # Where no melody aligns better than by chance, alignments would only blur what the n-grams say.
        trust = np.interp(scores[~is_copy].max(initial=0), (_CHANCE_SCORE, _SURE_SCORE), (0, 1))
        likeness = _NGRAM_SHARE * cosines
        likeness[candidates] += (1 - _NGRAM_SHARE) * trust * np.maximum(scores, 0)

        # The piece's own copies would only take the places of its neighbours.
        best = np.argsort(-likeness[candidates], kind="stable")
        best = best[~is_copy[best]][:_POOL]
        if trust and len(best) >= _SMALLEST_POOL:
            among = _alignment_scores([own, *(melodies[at] for at in best)], len(best) + 1)
            support = np.zeros(len(likeness))
            support[candidates[best]] = _shared_neighbours(among)
            likeness *= 1 - trust * _NEIGHBOUR_SHARE * (1 - support)
        likeness[candidates[is_copy]] = 1
        return likeness

    def ngram_cosines(self, piece: Piece) -> np.ndarray:
        """The cosine between tf-idf weights of melodic and combined 2- and 4-grams, on all staves."""
        arrays, own = self._arrays, _WORDS.prepare([piece])
        if not own.counts.nnz:
            raise MuseletsError("The piece to compare with has no line of three or more notes")
        at = np.searchsorted(arrays["codes"], own.vocabulary.codes)
        known = np.append(arrays["codes"], -1)[at] == own.vocabulary.codes
        # N-grams that the corpus lacks count against the likeness, as the rarest of all.
        first, stop = arrays["indptr"][at], arrays["indptr"][at + known]
        weights = _weights(own, stop - first, len(self.corpus)).toarray()[0]
        cosines = np.zeros(len(self.corpus))
        for weight, span in zip(weights.tolist(), map(slice, first.tolist(), stop.tolist()), strict=True):
            cosines[arrays["indices"][span]] += weight * arrays["data"][span]
        return np.minimum(cosines, 1)


def melody_of(piece: Piece) -> Melody:
    """The top line of the first staff that has much to play. MIDI has no order, so there of the highest."""
    notes = piece.notes
    lines = staff_lines(notes.pitched())
    staves = np.split(np.arange(len(lines.line)), np.flatnonzero(np.diff(lines.line)) + 1)
    staves = [each for each in staves if len(each) >= _SHORTEST_MELODY * max(map(len, staves))]
    if len(staves) > 1 and notes.step[0] == UNSPELLED:
        staves.sort(key=lambda each: -np.median(lines.notes.pitch[each]))
    chosen = staves[0][:MELODY_NOTES]
    line, length = lines.notes[chosen], lines.length[chosen]
    downbeat = piece.bars.frames()[0][piece.bars.index_at(line.onset + line.overhang)]
    on_downbeat = np.abs(line.onset - downbeat) <= line.overhang
    features = np.clip(semitones(line.pitch), 0, 127), on_downbeat, length >= _LONG * np.median(length)
    pitched = np.flatnonzero(~(notes.grace | notes.unpitched))
    return Melody(pitched[lines.rows[chosen]], np.array(features, np.int8))


def align(piece: Piece, other: Piece) -> MelodyAlignment:
    """The alignment of two pieces' melodies that their similarity rests on."""
    first, second = melody_of(piece), melody_of(other)
    lanes, _ = _lanes([first.features, second.features])
    shift = int(_shifts(_histograms([first.features, second.features]), 1)[0, 1])
    lanes[0, :, 1] += shift
    own, theirs = lanes[:, : len(first.rows), 0].copy(), lanes[:, : len(second.rows), 1:].copy()
    places = _traced(*_gotoh(own, theirs, len(first.rows) + 1)[..., 0])
    shared = (places >= 0).all(axis=1) & (own[0, places[:, 0]] == theirs[0, places[:, 1], 0])
    rows = np.column_stack([first.rows[places[:, 0]], second.rows[places[:, 1]]])
    return MelodyAlignment(np.where(places >= 0, rows, -1), shared, shift)


def _weights(tally: Tally, pieces_with_word: np.ndarray, pieces: int) -> Any:
    """Sublinear tf-idf, in rows of length 1 to which each kind of n-gram adds as much."""
    weights, views = tally.counts.astype(np.float32), len(_WORDS.views)
    idf = np.log((1 + pieces) / (1 + pieces_with_word)) + 1
    weights.data = (1 + np.log(weights.data)) * idf.astype(np.float32)[weights.indices]
    row = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    for cell in (row * views + tally.vocabulary.words.view[weights.indices], row):
        weights.data /= np.sqrt(np.bincount(cell, weights.data**2))[cell]
    return weights


def _histograms(melodies: list[np.ndarray]) -> np.ndarray:
    return np.sqrt([np.bincount(melody[0], minlength=128) for melody in melodies])


def _shifts(histograms: np.ndarray, rows: int) -> np.ndarray:
    """For each of the first `rows` melodies, the semitones by which each melody best overlaps its pitches."""
    spectra = np.fft.rfft(histograms, 256)
    overlaps = np.fft.irfft(spectra[:rows, None] * spectra.conj()).round(6)
    return np.roll(overlaps, 128, axis=2).argmax(axis=2) - 128


def _lanes(melodies: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Features x notes x melodies, so that one vector instruction serves many, and their sizes."""
    sizes = np.array([melody.shape[1] for melody in melodies])
    lanes = np.zeros((3, sizes.max(), len(melodies)), np.float32)
    for lane, melody in enumerate(melodies):
        lanes[:, : sizes[lane], lane] = melody
    return lanes, sizes


def _alignment_scores(melodies: list[np.ndarray], rows: int) -> np.ndarray:
    """Each of the first `rows` melodies against every melody, as a share of a perfect score."""
    (lanes, sizes), shifts = _lanes(melodies), _shifts(_histograms(melodies), rows)
    perfect = _SAME_PITCH * sizes + _BOTH_DOWNBEATS * lanes[1].sum(axis=0) + _BOTH_LONG * lanes[2].sum(axis=0)
    scores = np.zeros((rows, len(melodies)))
    for row, size in enumerate(sizes[:rows]):
        others = lanes[:, : sizes[row:].max(), row:].copy()
        others[0] += shifts[row, row:]
        last = _gotoh(melodies[row].astype(np.float32), others, 2)[0, size % 2]
        scores[row, row:] = last[sizes[row:], np.arange(len(melodies) - row)]
        scores[row:, row] = scores[row, row:rows]
    return 2 * scores / (perfect[:rows, None] + perfect)


@kernel(fastmath=True)
def _gotoh(melody: np.ndarray, others: np.ndarray, kept_rows: int) -> np.ndarray:
    """The best scores of all prefixes: in any way, ending in a gap in the others, ending in one in `melody`.

    Row i of each table is kept at i modulo `kept_rows`: two for the score, and all for tracing the alignment.
    """
    _, notes, lanes = others.shape
    pitches, downbeats, longs, size = others[0].ravel(), others[1].ravel(), others[2].ravel(), notes * lanes
    opening, extension, zero = np.float32(_GAP_OPENING), np.float32(_GAP_EXTENSION), np.float32(0)
    same, far, both_long = np.float32(_SAME_PITCH), np.float32(_FAR_PITCH), np.float32(_BOTH_LONG)
    tables = np.full((3, kept_rows, notes + 1, lanes), -1e6, np.float32)
    best, down, across = tables[0], tables[1], tables[2]
    best[0, 0] = 0
    for j in range(notes):
        best[0, j + 1] = -opening - j * extension
    for i in range(melody.shape[1]):
        above, here = i % kept_rows, (i + 1) % kept_rows
        best[here, 0] = -opening - i * extension
        pitch, long_gain = melody[0, i], both_long * melody[2, i]
        on_downbeat = np.float32(_BOTH_DOWNBEATS if melody[1, i] else _ONE_DOWNBEAT)
        off_downbeat = np.float32(_ONE_DOWNBEAT if melody[1, i] else 0)
        # A whole row at a time, in flat loops that the compiler can vectorise. Only `across` looks left.
        diagonal, upper, cells = best[above, :-1].ravel(), best[above, 1:].ravel(), best[here, 1:].ravel()
        down_before, down_now = down[above, 1:].ravel(), down[here, 1:].ravel()
        for at in range(size):
            down_now[at] = max(down_before[at] - extension, upper[at] - opening)
        for at in range(size):
            apart = abs(pitches[at] - pitch)
            gain = same if apart == 0 else zero if apart <= 2 else far
            gain += (on_downbeat if downbeats[at] else off_downbeat) + long_gain * longs[at]
            cells[at] = max(diagonal[at] + gain, down_now[at])
        left, gaps = best[here], across[here]
        running = gaps[0].copy()
        for j in range(notes):
            for lane in range(lanes):
                running[lane] = max(running[lane] - extension, left[j, lane] - opening)
                gaps[j + 1, lane] = running[lane]
        across_now = gaps[1:].ravel()
        for at in range(size):
            cells[at] = max(cells[at], across_now[at])
    return tables


def _traced(best: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The columns of the best alignment: a place in each melody, or -1."""
    i, j = np.array(best.shape) - 1
    columns, table = [], best
    while i and j:
        if table is best:
            table = down if best[i, j] == down[i, j] else across if best[i, j] == across[i, j] else best
        step = int(table is not across), int(table is not down)
        columns.append((i - 1 if step[0] else -1, j - 1 if step[1] else -1))
        i, j = i - step[0], j - step[1]
        if best[i, j] - _GAP_OPENING >= table[i, j] - _GAP_EXTENSION:
            table = best
    opening = [(at, -1) for at in range(i)] + [(-1, at) for at in range(j)]
    return np.array(opening + columns[::-1])


def _shared_neighbours(scores: np.ndarray) -> np.ndarray:
    """From 0 to 1, how far random walks among neighbours from the first melody and each other one agree."""
    # Some melodies are like all others, so each one's scores count against its own mean and spread.
    others = scores[~np.eye(len(scores), dtype=bool)].reshape(len(scores), -1)
    unusual = (scores - others.mean(axis=1, keepdims=True)) / (others.std(axis=1, keepdims=True) + 1e-9)
    unusual = (unusual + unusual.T) / 2
    np.fill_diagonal(unusual, -np.inf)
    nearest = np.argsort(-unusual, axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(scores) - 1)]
    links = np.zeros_like(scores)
    np.put_along_axis(links, nearest, np.maximum(np.take_along_axis(unusual, nearest, 1), 1e-3) ** 2, 1)
    links += links.T
    scale = links.sum(axis=1) ** -0.5
    walks = np.linalg.inv(np.eye(len(scores)) - _DAMPING * scale[:, None] * links * scale)
    walks /= np.linalg.norm(walks, axis=1, keepdims=True)
    return walks[1:] @ walks[0]


def _build(corpus: Corpus, collection: Collection) -> Arrays:
    melodies = []
    for row, piece in enumerate(corpus.pieces):
        melodies.append(melody_of(piece).features)
        collection.on_progress("Indexing", row, len(corpus))
    tally = _WORDS.prepare(corpus.pieces)
    if not tally.counts.nnz:
        raise MuseletsError("No piece of the corpus has a line of three or more notes")
    weights = _weights(tally, np.bincount(tally.counts.indices), len(corpus)).tocsc()
    collection.on_progress("Indexing", len(corpus), len(corpus))
    return {
        "codes": tally.vocabulary.codes,
        "data": weights.data,
        "indices": weights.indices,
        "indptr": weights.indptr,
        "melodies": np.concatenate(melodies, axis=1),
        "melody_start": np.cumsum([0, *(melody.shape[1] for melody in melodies)]),
    }
