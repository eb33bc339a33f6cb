"""The phrase index: the top line of every staff of every piece, end to end."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from muselets.checks import check_choice, check_whole
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.key import Key
from muselets.score.phrase import Phrase
from muselets.score.spelling import Pitch, note_fifths, step_of
from muselets.search.matching import KINDS, Alignment, alignments
from muselets.search.query import read_query
from muselets.search.stored import Arrays, Collection, cached_index, packed_json, unpacked_json

# Two rhythms are the same if, at the best tempo, no note is further off than this, in octaves of length.
_RHYTHM_TOLERANCE = 0.2
_FOUND = np.dtype(
    [("start", int), ("stop", int), ("kind", np.int8), ("differences", np.int8), ("rhythm", bool)]
)


class Match(NamedTuple):
    row: int  # of the corpus
    part: int  # an index
    part_name: str
    staff: int
    bar: str  # as printed
    last_bar: str
    kind: str  # one of `matching.KINDS`
    differences: int
    same_rhythm: bool | None  # None for a query without rhythm
    onsets: np.ndarray
    pitches: list[Pitch]

    def note_rows(self, piece: Piece) -> np.ndarray:
        """The rows of `piece.notes` that matched."""
        notes, onsets = piece.notes, piece.notes.onset.astype(np.float32)
        at = np.minimum(np.searchsorted(self.onsets, onsets), len(self.onsets) - 1)
        same = (onsets == self.onsets[at]) & (np.abs(notes.pitch - np.array(self.pitches)[at, 0]) <= 0.25)
        return np.flatnonzero(same & (notes.part == self.part) & (notes.staff == self.staff) & ~notes.grace)


@dataclass(frozen=True, eq=False)
class Matches:
    """Best first: exact before near, then those with the query's rhythm, then in the corpus's order."""

    index: "PhraseIndex"
    query: Phrase
    found: np.ndarray
    near_left_out: int

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, rank: int) -> Match:
        start, stop, kind, differences, rhythm = self.found[rank].tolist()
        return self.index.match(
            start, stop, KINDS[kind], differences, rhythm if self.query.has_rhythm else None
        )

    def __iter__(self) -> Iterator[Match]:
        return map(self.__getitem__, range(len(self)))

    @property
    def exact(self) -> int:
        return int(np.sum(self.found["differences"] == 0))

    @property
    def pieces_with_exact(self) -> int:
        lines = self.index.line_of(self.found["start"][: self.exact])
        return len(set(self.index.arrays["line_piece"][lines].tolist()))


class PhraseIndex:
    """Built on first use and then read from the cache. The arguments are those of `load_corpus`."""

    def __init__(self, path: Any = None, **options: Any) -> None:
        self.corpus, self.arrays = cached_index("phrases", Collection(path, **options), _build)

    def search(self, query: str | Phrase, rhythm: bool = False, near: int = 200) -> Matches:
        """All exact matches in any key, then the best `near` near ones. `rhythm` requires the same rhythm."""
        query = read_query(query) if isinstance(query, str) else query
        check_search(query, rhythm, near)
        pitches = _quarter_tones(np.array([event.pitches[-1].midi for event in query.events]))
        lengths = np.array([float(event.duration) for event in query.events])
        onsets = np.cumsum(lengths) - lengths if query.has_rhythm else None
        found = np.concatenate(
            [self._rated(each, onsets) for each in alignments(self.arrays["pitch"], pitches, near > 0)]
        )
        found = found[found["rhythm"]] if rhythm else found
        found = found[np.lexsort((found["start"], found["kind"], ~found["rhythm"], found["differences"]))]
        kept, left_out = _without_overlaps(found, len(self.arrays["pitch"]), near)
        return Matches(self, query, kept, left_out)

    def line_of(self, notes: Any) -> Any:
        return np.searchsorted(self.arrays["line_stop"], notes, side="right")

    def match(self, start: int, stop: int, kind: str, differences: int, same_rhythm: bool | None) -> Match:
        arrays, line = self.arrays, self.line_of(start)
        row, part, staff = (int(arrays[f"line_{name}"][line]) for name in ("piece", "part", "staff"))
        parts, printed = self._names[row]
        numbers = printed.split("\0")
        bars = numbers[arrays["bar"][start]], numbers[arrays["bar"][stop - 1]]
        pitches = map(Pitch, (arrays["pitch"][start:stop] / 2).tolist(), arrays["step"][start:stop].tolist())
        notes = arrays["onset"][start:stop], list(pitches)
        return Match(row, part, parts[part], staff, *bars, kind, differences, same_rhythm, *notes)

    @cached_property
    def _names(self) -> list[tuple[list[str], str]]:
        return unpacked_json(self.arrays["names"])

    def _rated(self, alignment: Alignment, onsets: np.ndarray | None) -> np.ndarray:
        starts, span = alignment.starts, alignment.offsets[-1] + 1
        starts = starts[starts + span <= self.arrays["line_stop"][self.line_of(starts)]]
        found = np.zeros(len(starts), _FOUND)
        found["start"], found["stop"] = starts, starts + span
        found["kind"], found["differences"] = KINDS.index(alignment.kind), alignment.differences
        if onsets is not None:
            lengths = np.diff(self.arrays["onset"][alignment.offsets[:, None] + starts], axis=0)
            tempo = np.log2(np.maximum(lengths, 1e-9) / np.diff(onsets[alignment.notes])[:, None])
            found["rhythm"] = np.ptp(tempo, axis=0) <= 2 * _RHYTHM_TOLERANCE
        return found


def check_search(query: Phrase, rhythm: bool, near: int) -> None:
    check_choice("rhythm", rhythm, (True, False))
    check_whole("near", near, 0)
    if rhythm and not query.has_rhythm:
        raise MuseletsError(
            'rhythm=true needs a query with note values: ABC, or names such as "E4(1/4) F4(1/8)"'
        )


def _without_overlaps(found: np.ndarray, notes: int, near: int) -> tuple[np.ndarray, int]:
    """Keep exact matches, and `near` others that share no note with a better one. Also count the rest."""
    exact = int(np.sum(found["differences"] == 0))
    taken = np.zeros(notes, bool)
    for offset in range(found["stop"][0] - found["start"][0] if exact else 0):
        taken[found["start"][:exact] + offset] = True
    others = found[exact:]
    others = others[~taken[others["start"]] & ~taken[others["stop"] - 1]]
    kept: list[int] = []
    for rank in range(len(others)):
        if len(kept) == near:
            return np.concatenate([found[:exact], others[kept]]), len(others) - rank
        span = taken[others["start"][rank] : others["stop"][rank]]
        if not span.any():
            span[:] = True
            kept.append(rank)
    return np.concatenate([found[:exact], others[kept]]), 0


def _quarter_tones(pitch: np.ndarray) -> np.ndarray:
    return np.floor(2 * pitch + 0.5).astype(np.int64).astype(np.uint8)


def _build(corpus: Corpus, collection: Collection) -> Arrays:
    from muselets.score.lines import staff_lines  # compiled code, which a query does without

    columns, names, size = [], [], 0
    for row, piece in enumerate(corpus.pieces):
        notes, line, _ = staff_lines(piece.notes.pitched())
        last = np.flatnonzero(np.diff(line, append=-1))
        columns.append(
            {
                "pitch": _quarter_tones(notes.pitch),
                "step": step_of(note_fifths(notes, Key.numbered(corpus.keys[row]))).astype(np.int8),
                "onset": notes.onset.astype(np.float32),
                "bar": notes.bar,
                "line_stop": size + last + 1,
                "line_piece": np.full(len(last), row),
                "line_part": notes.part[last],
                "line_staff": notes.staff[last],
            }
        )
        names.append([piece.parts, "\0".join(number.replace("\0", "") for number in piece.bars.number)])
        size += len(notes)
        collection.on_progress("Indexing", row + 1, len(corpus))
    arrays = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
    return arrays | {"names": packed_json(names)}
