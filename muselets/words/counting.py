"""Counting the words of many pieces, a batch on each core."""

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TypeVar

import numpy as np
from scipy import sparse

from muselets.compiled import kernel
from muselets.cores import map_on_cores
from muselets.score.batch import numbers_of, spans
from muselets.words.occurrences import Found, Runs
from muselets.words.vocabulary import UNKNOWN, Tally, Vocabulary

Job = TypeVar("Job", bound=Sized)
Blocks = dict[int, tuple[sparse.csr_array, np.ndarray]]  # each batch's counts, and its columns' codes


def tally_on_cores(find: Callable[[Job], Iterable[Found]], batches: Iterable[Job]) -> Tally:
    """Count what `find` yields for each batch. Counted words are dropped, so memory follows the matrix."""
    blocks: Blocks = {}
    found: list[Vocabulary] = []  # first the words of most batches so far, then those that later ones add
    waiting = 0
    for each in map_on_cores(lambda batch: _tally_batch(find(batch), len(batch)), batches):
        own = each.vocabulary
        blocks[len(blocks)] = each.counts, own.codes
        found.append(own[np.flatnonzero(found[0].columns(own.codes) == UNKNOWN)] if found else own)
        if (waiting := waiting + len(found[-1])) > len(found[0]) / 4:  # so seldom that time stays linear
            found, waiting = [_united(found)[0]], 0
    vocabulary = _united(found)[0]
    return Tally(_stacked(blocks, vocabulary), vocabulary)


def side_by_side(pieces: Sequence[Runs]) -> list[Found]:
    """A `find` for a batch whose pieces' words are at hand."""
    return [Found(Runs.joined(pieces), numbers_of(pieces))]


def _tally_batch(families: Iterable[Found], pieces: int) -> Tally:
    vocabularies, entries = [], []
    for found in families:
        codes = found.words.codes()
        examples, *entry = _count(codes, found.piece, *_stretches(found.piece))
        vocabularies.append(Vocabulary(found.words[examples].packed(), codes[examples]))
        entries.append(entry)
    vocabulary, columns = _united(vocabularies)
    rows, words, counts = zip(*entries, strict=True)
    places = np.concatenate(rows), np.concatenate(list(map(np.take, columns, words)))
    matrix = sparse.coo_array((np.concatenate(counts), places), (pieces, len(vocabulary)))
    return Tally(matrix.tocsc().tocsr(), vocabulary)  # by way of columns, each row is sorted in linear time


def _united(parts: Sequence[Vocabulary]) -> tuple[Vocabulary, list[np.ndarray]]:
    """One vocabulary from several in any order, and the columns in it of each one's words."""
    codes = np.concatenate([each.codes for each in parts])
    distinct, columns = np.unique(codes, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[columns] = np.arange(len(codes))
    united = Vocabulary(Runs.joined([each.words for each in parts])[examples].packed(), distinct)
    return united, np.split(columns.astype(np.int32), np.cumsum(list(map(len, parts)))[:-1])


def _stacked(blocks: Blocks, vocabulary: Vocabulary) -> sparse.csr_array:
    """Empties `blocks` as it goes, so that the counts are not held twice."""
    indptr = np.append(0, np.concatenate([np.diff(counts.indptr) for counts, _ in blocks.values()]).cumsum())
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    data, indices = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], indptr.dtype)
    stops = np.cumsum([counts.nnz for counts, _ in blocks.values()])

    def move(block: int) -> None:
        counts, codes = blocks.pop(block)
        entries = np.s_[stops[block] - counts.nnz : stops[block]]
        data[entries] = counts.data
        indices[entries] = vocabulary.codes.searchsorted(codes).take(counts.indices)

    list(map_on_cores(move, range(len(blocks))))
    return sparse.csr_array((data, indices, indptr), (len(indptr) - 1, len(vocabulary)))


def _stretches(piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the size of each stretch of one piece's words, piece after piece."""
    first, size = spans(piece)
    order = np.argsort(piece[first], kind="stable")
    return first[order], size[order]


@kernel()
def _count(
    codes: np.ndarray, piece: np.ndarray, first: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Number the distinct codes. Gives a row that has each, and the matrix's pieces, numbers and counts."""
    slots = 16
    while slots < 1.5 * len(codes):
        slots *= 2
    table = np.zeros(slots, np.int32)  # open addressing: a word's number plus 1. Codes are hashes already
    examples, known = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    tally, words = np.empty(len(codes), np.int32), np.empty(len(codes) + 1, np.int32)
    pieces, counts = np.empty(len(codes), np.int32), np.empty(len(codes), np.float32)
    distinct = entries = done = 0
    for stretch in range(len(first)):
        for row in range(first[stretch], first[stretch] + size[stretch]):
            slot = codes[row] & slots - 1
            while table[slot] and known[table[slot] - 1] != codes[row]:
                slot = slot + 1 & slots - 1
            if not table[slot]:
                examples[distinct], known[distinct], tally[distinct] = row, codes[row], 0
                distinct += 1
                table[slot] = distinct
            word = words[entries] = table[slot] - 1
            entries += tally[word] == 0  # no branch, as none could be predicted
            tally[word] += 1
        own = piece[first[stretch]]
        if stretch + 1 == len(first) or piece[first[stretch + 1]] != own:
            for entry in range(done, entries):
                pieces[entry], counts[entry], tally[words[entry]] = own, tally[words[entry]], 0
            done = entries
    return examples[:distinct], pieces[:entries].copy(), words[:entries].copy(), counts[:entries].copy()
