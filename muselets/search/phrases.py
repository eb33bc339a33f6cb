"""The phrase index: every line of every piece, end to end on a tape, and the matches of a query on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from muselets.checks import check_choice, check_whole
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.key import Key
from muselets.score.phrase import Phrase
from muselets.score.piece import UNSPELLED
from muselets.score.spelling import Pitch, note_fifths, step_of
from muselets.search.query import (
    KINDS,
    Alignment,
    Junctions,
    agreeing,
    alignments,
    paths,
    quarter_tones,
    read_query,
)
from muselets.search.stored import Arrays, Collection, cached_index, packed_json, unpacked_json

# Two rhythms are the same if, at the best tempo, no note is further off than this, in octaves of length.
_RHYTHM_TOLERANCE = 0.2
_NOTES_PER_UNSUPPORTED_JUNCTION = 5
_FOUND = np.dtype(
    [("start", int), ("size", np.int8), ("kind", np.int8), ("differences", np.int8), ("rhythm", bool)]
)


class Match(NamedTuple):
    row: int  # of the corpus
    part: int  # an index; that of the first note, as is `staff`
    part_name: str
    staff: int
    bar: str  # as printed
    last_bar: str
    has_bars: bool  # False in a performance, where those two are times
    kind: str  # one of `query.KINDS`
    differences: int
    same_rhythm: bool | None  # None for a query without rhythm
    line: str  # "written" in a voice or on top of a staff, or "followed" through the notes
    pitches: list[Pitch]
    note_rows: np.ndarray  # of the piece's notes
    agrees: np.ndarray  # for each of those notes: False if it is wrong or extra

    @property
    def notes(self) -> str:
        return " ".join(map(str, self.pitches))

    @property
    def verdict(self) -> str:
        """Such as "2 wrong notes, same rhythm"."""
        words = [f"{self.differences} {self.kind}s" if self.differences > 1 else self.kind]
        if self.same_rhythm:
            words.append("same rhythm")
        if self.line == "followed":
            words.append("followed")
        return ", ".join(words)


class LabelCount(NamedTuple):
    """The exact matches in the pieces of one label."""

    label: str
    pieces: int
    pieces_with_match: int
    matches: int
    per_10000_notes: float


@dataclass(frozen=True, eq=False)
class Matches:
    """Best first: fewest differences, the query's rhythm, written lines, and then the corpus's order."""

    index: "PhraseIndex"
    query: Phrase
    found: np.ndarray
    tape: "_Tape"
    near_left_out: int

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, rank: int) -> Match:
        start, size, kind, differences, rhythm = self.found[rank].tolist()
        arrays, row = self.index.arrays, int(self.rows[rank])
        notes, pitches = self.tape.note[start : start + size], self.tape.pitch[start : start + size]
        part, staff = int(arrays["part"][notes[0]]), int(arrays["staff"][notes[0]])
        part_names, bar_numbers, has_bars = self.index.names(row)
        return Match(
            row=row,
            part=part,
            part_name=part_names[part],
            staff=staff,
            bar=bar_numbers[arrays["bar"][notes[0]]],
            last_bar=bar_numbers[arrays["bar"][notes[-1]]],
            has_bars=has_bars,
            kind=KINDS[kind],
            differences=differences,
            same_rhythm=rhythm if self.query.has_rhythm else None,
            line="written" if start < arrays["followed_from"] else "followed",
            pitches=list(map(Pitch, (pitches / 2).tolist(), arrays["step"][notes].tolist())),
            note_rows=notes - arrays["first_note"][row],
            agrees=agreeing(pitches, self._pitches) if differences else np.ones(size, bool),
        )

    def __iter__(self) -> Iterator[Match]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def rows(self) -> np.ndarray:
        """The corpus's row for each match."""
        return self.index.row_of(self.tape.first_notes(self.found))

    @property
    def exact(self) -> int:
        return int(np.sum(self.found["differences"] == 0))

    @property
    def followed(self) -> int:
        """How many exact matches lie on no written line."""
        return int(np.sum(self.found["start"][: self.exact] >= self.index.arrays["followed_from"]))

    @property
    def pieces_with_exact(self) -> int:
        return len(np.unique(self.rows[: self.exact]))

    def by_label(self) -> list[LabelCount]:
        """A count for every label, first the one in which the phrase is commonest for its number of notes."""
        corpus, (names, label) = self.index.corpus, self._labels
        found = np.bincount(self.rows[: self.exact], minlength=len(corpus))
        pieces, having, matches, notes = (
            np.bincount(label, weights).astype(int)
            for weights in (None, found > 0, found, corpus.note_counts)
        )
        columns = names, pieces, having, matches, 10_000 * matches / notes
        counts = map(LabelCount, *(column.tolist() for column in columns))
        return sorted(counts, key=lambda count: -count.per_10000_notes)

    def sample(self, size: int) -> list[Match]:
        """The best matches, with labels taking turns among equally good ones, and pieces within a label."""
        grade = 2 * self.found["differences"].astype(np.int64) + ~self.found["rhythm"]
        label, corpus = self._labels[1][self.rows], self.index.corpus
        matches_in_piece = np.bincount(self.rows)[self.rows]
        followed = self.found["start"] >= self.index.arrays["followed_from"]
        order = np.lexsort((-matches_in_piece, followed, _turns(grade * len(corpus) + self.rows)))
        label_turn = _turns((grade * len(corpus) + label)[order])
        order = order[np.lexsort((-np.bincount(label)[label[order]], label_turn, grade[order]))]
        return [self[rank] for rank in order[:size].tolist()]

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(np.array(self.index.corpus.labels, object), return_inverse=True)

    @cached_property
    def _pitches(self) -> np.ndarray:
        return _pitches_of(self.query)


class _Tape(NamedTuple):
    """The index's lines, and after them a query's paths through junctions."""

    pitch: np.ndarray
    note: np.ndarray  # numbered through the whole corpus

    def first_notes(self, found: np.ndarray) -> np.ndarray:
        return self.note[found["start"]]

    def last_notes(self, found: np.ndarray) -> np.ndarray:
        return self.note[found["start"] + found["size"] - 1]


class PhraseIndex:
    """Finds a phrase in any key and any voice. It is built on first use, and then read from the cache.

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
    >>> PhraseIndex().search("E4 E4 F4 G4 G4 F4")[0].kind
    'exact'
    """

    def __init__(self, path: Any = None, **options: Any) -> None:
        self.corpus, self.arrays = cached_index("phrases", Collection(path, **options), _build)
        self._names: dict[int, tuple[list[str], list[str], bool]] = {}

    def search(self, query: str | Phrase, rhythm: bool = False, near: int = 200) -> Matches:
        """All exact matches in any key, then the best `near` near ones. `rhythm` requires the same rhythm."""
        query = read_query(query) if isinstance(query, str) else query
        check_search(query, rhythm, near)
        tape = _Tape(self.arrays["pitch"], self.arrays["note"])
        tape, found = self._with_paths(tape, self._on_lines(tape, query, near > 0), query)
        found = found[found["rhythm"]] if rhythm else found
        first = tape.first_notes(found)
        followed = found["start"] >= self.arrays["followed_from"]
        grade = ((found["differences"] * 2 + ~found["rhythm"]) * 2 + followed) * len(KINDS) + found["kind"]
        found = found[np.lexsort((first, self._staff_of(first), grade))]
        exact = found[found["differences"] == 0]
        others, left_out = self._best_near(tape, exact, found[found["differences"] > 0], near)
        return Matches(self, query, np.concatenate([self._distinct(tape, exact), others]), tape, left_out)

    def row_of(self, notes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.arrays["first_note"], notes, side="right") - 1

    def names(self, row: int) -> tuple[list[str], list[str], bool]:
        """A piece's part names, its printed bar numbers, and whether those are real bars."""
        if row not in self._names:
            parts, numbers, has_bars = self._packed_names[row]
            self._names[row] = parts, numbers.split("\0"), has_bars
        return self._names[row]

    @cached_property
    def _packed_names(self) -> list[tuple[list[str], str, bool]]:
        return unpacked_json(self.arrays["names"])

    @cached_property
    def _line_ends(self) -> np.ndarray:
        ends = np.zeros(len(self.arrays["pitch"]), bool)
        ends[self.arrays["line_stop"] - 1] = True
        return ends

    def _on_lines(self, tape: _Tape, query: Phrase, near: bool) -> np.ndarray:
        stops, found = self.arrays["line_stop"], []
        for each in alignments(tape.pitch, _pitches_of(query), near):
            within = each.starts + each.offsets[-1] < stops[np.searchsorted(stops, each.starts, side="right")]
            found.append(self._rated(tape, each._replace(starts=each.starts[within]), query))
        return np.concatenate(found)

    def _with_paths(self, tape: _Tape, found: np.ndarray, query: Phrase) -> tuple[_Tape, np.ndarray]:
        """Add the matches that take junctions, where their length, rhythm or piece speaks against chance."""
        followed, size = self.arrays["followed_from"], len(query.events)
        junctions = Junctions(*(self.arrays[f"junction_{name}"] for name in Junctions._fields))
        pitches, ends = tape.pitch[followed:], self._line_ends[followed:]
        places, taken = paths(pitches, ends, junctions, _pitches_of(query))
        if not len(places):
            return tape, found
        starts, every = len(tape.pitch) + size * np.arange(len(places)), np.arange(size)
        tape = _Tape(*(np.concatenate([column, column[places.ravel() + followed]]) for column in tape))
        turning = self._rated(tape, Alignment(KINDS[0], every, every, starts, 0), query)
        stated = self.row_of(tape.first_notes(found[found["differences"] == 0]))
        recurs = np.isin(self.row_of(tape.first_notes(turning)), stated)
        is_long = size >= _NOTES_PER_UNSUPPORTED_JUNCTION * (taken.astype(int) + 1)
        return tape, np.concatenate([found, turning[is_long | turning["rhythm"] | recurs]])

    def _rated(self, tape: _Tape, alignment: Alignment, query: Phrase) -> np.ndarray:
        found = np.zeros(len(alignment.starts), _FOUND)
        found["start"], found["size"] = alignment.starts, alignment.offsets[-1] + 1
        found["kind"], found["differences"] = KINDS.index(alignment.kind), alignment.differences
        if query.has_rhythm:
            wanted = np.cumsum([0, *(float(event.duration) for event in query.events)])[alignment.notes]
            onsets = self.arrays["onset"][tape.note[alignment.offsets[:, None] + alignment.starts]]
            tempo = np.log2(np.maximum(np.diff(onsets, axis=0), 1e-9) / np.diff(wanted)[:, None])
            found["rhythm"] = np.ptp(tempo, axis=0) <= 2 * _RHYTHM_TOLERANCE
        return found

    def _staff_of(self, notes: np.ndarray) -> np.ndarray:
        """Numbers that rise through the corpus, and through the staves of each piece."""
        part, staff = (self.arrays[name][notes].astype(np.int64) for name in ("part", "staff"))
        return self.row_of(notes) << 32 | part << 16 | staff

    def _spans(self, tape: _Tape, found: np.ndarray) -> np.ndarray:
        """A row for each match, equal for matches that double one another on one staff."""
        first, last = tape.first_notes(found), tape.last_notes(found)
        times = np.column_stack([self.arrays["onset"][first], self.arrays["onset"][last]])
        return np.column_stack([self._staff_of(first), times.view(np.int64)])

    def _distinct(self, tape: _Tape, found: np.ndarray) -> np.ndarray:
        """A note lies on several lines, so keep the best of the matches that start or end on it."""
        found = found[_turns(tape.first_notes(found)) == 0]
        found = found[_turns(tape.last_notes(found)) == 0]
        spans = self._spans(tape, found)
        order = np.lexsort(spans.T)
        return found[np.sort(order[np.diff(spans[order], axis=0, prepend=-1).any(axis=1)])]

    def _best_near(
        self, tape: _Tape, exact: np.ndarray, found: np.ndarray, near: int
    ) -> tuple[np.ndarray, int]:
        """Up to `near` that share no note with a better match and double none, and how many are left."""
        taken = np.zeros(len(self.arrays["onset"]), bool)
        for offset in range(exact["size"].max(initial=0)):
            taken[tape.note[exact["start"] + offset]] = True
        found = found[~taken[tape.first_notes(found)] & ~taken[tape.last_notes(found)]]
        kept: list[int] = []
        spans = set()
        for rank in range(len(found)):
            if len(kept) == near:
                return found[kept], len(found) - rank
            notes = tape.note[found["start"][rank] :][: found["size"][rank]]
            if not taken[notes].any() and (span := self._spans(tape, found[[rank]]).tobytes()) not in spans:
                taken[notes] = True
                spans.add(span)
                kept.append(rank)
        return found[kept], 0


def check_search(query: Phrase, rhythm: bool, near: int) -> None:
    check_choice("rhythm", rhythm, (True, False))
    check_whole("near", near, 0)
    if rhythm and not query.has_rhythm:
        raise MuseletsError(
            'rhythm=true needs a query with note values: ABC, or names such as "E4(1/4) F4(1/8)"'
        )


def _pitches_of(query: Phrase) -> np.ndarray:
    return quarter_tones(np.array([event.pitches[-1].midi for event in query.events]))


def _turns(keys: np.ndarray) -> np.ndarray:
    """How many equal keys come before each."""
    order = np.argsort(keys, kind="stable")
    place, turns = np.arange(len(keys)), np.empty(len(keys), np.int64)
    turns[order] = place - np.maximum.accumulate(np.where(np.diff(keys[order], prepend=-1) != 0, place, 0))
    return turns


def _columns(piece: Piece, key: int) -> tuple[Arrays, list[Any]]:
    """One piece's part of the index, in its own rows, and its names."""
    from muselets.search.voices import voices_of  # compiled code, which a query does without

    notes = piece.notes
    pitched = np.flatnonzero(~(notes.grace | notes.unpitched)).astype(np.int32)
    voices, onset = voices_of(notes.pitched()), notes.onset.astype(np.float32)
    onset[pitched] = voices.onset
    played_bar = piece.bars.index_at(notes.onset + notes.overhang)
    numbers = "\0".join(number.replace("\0", "") for number in piece.bars.number)
    return {
        "pitch": quarter_tones(notes.pitch),
        "step": step_of(note_fifths(notes, Key.numbered(key))).astype(np.int8),
        "onset": onset,
        "bar": _narrowed(np.where(notes.step == UNSPELLED, played_bar, notes.bar)),
        "part": _narrowed(notes.part),
        "staff": _narrowed(notes.staff),
        "written": pitched[voices.written],
        "followed": pitched[voices.followed],
        "written_ends": voices.written_ends,
        "followed_ends": voices.followed_ends,
        "junctions": voices.junctions.astype(np.int32),
    }, [piece.parts, numbers, piece.has_bars]


def _build(corpus: Corpus, collection: Collection) -> Arrays:
    columns, names, first_note, followed = [], [], [0], 0
    for own, its_names in map_on_cores(_columns, iter(corpus.pieces), corpus.keys):
        for name, offset in (
            ("written", first_note[-1]),
            ("followed", first_note[-1]),
            ("junctions", followed),
        ):
            own[name] += offset
        columns.append(own)
        names.append(its_names)
        first_note.append(first_note[-1] + len(own["pitch"]))
        followed += len(own["followed"])
        collection.on_progress("Indexing", len(columns), len(corpus))
    arrays = {name: np.concatenate([each.pop(name) for each in columns]) for name in list(columns[0])}

    note = np.concatenate([arrays.pop("written"), arrays.pop("followed")])
    pitch, followed_from = arrays["pitch"][note], len(note) - followed
    source, target = arrays.pop("junctions").T
    interval = pitch[followed_from:][target] - pitch[followed_from:][source]
    order = np.argsort(interval.astype(np.int64) << 32 | source, kind="stable")
    return arrays | {
        "note": note,
        "pitch": pitch,
        "followed_from": np.array(followed_from),
        "line_stop": np.flatnonzero(np.append(arrays.pop("written_ends"), arrays.pop("followed_ends"))) + 1,
        "junction_source": source[order],
        "junction_target": target[order],
        "junction_first": np.searchsorted(interval[order], np.arange(257)),
        "first_note": np.array(first_note[:-1]),
        "names": packed_json(names),
    }


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    """In the smallest type that holds them, since the whole index is read for every search."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
