"""Which pieces must stay on one side of a split: those of one work, and versions of one piece."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence

import numpy as np

from muselets import readers
from muselets.corpus.cache import Cache
from muselets.corpus.corpus import Corpus, PackedPieces
from muselets.corpus.finding import suffix_of
from muselets.corpus.table import SPLITS, folded
from muselets.corpus.versions import DisjointSets, VersionPair, find_copies, find_versions, signature

# Notation keeps the spelling, voices and bars that MIDI loses. `.nwc` stands for all that music21 reads.
_FORMATS = ".krn .kern .musicxml .mxl .xml .mscx .mscz .mei .abc .nwc .mid .midi .smf .rmi .kar"
_BEST_FORMATS_FIRST = {suffix: rank for rank, suffix in enumerate(_FORMATS.split())}
_MAX_MOVEMENTS = 12
_MAX_NUMBERED_MOVEMENTS = 48  # under a name with a number, such as op28 or D911
_NOT_A_WORK = re.compile(
    rf"({'|'.join(suffix[1:] for suffix in readers.SUFFIXES)})s?|{'|'.join(SPLITS)}"
    r"|data|files|scores?|performances?|humdrum|musescore|misc|others?|unsorted"
    r"|(batch|cd|dis[ck]|fold|mov|mvt|movement)\W?\d+|(1[5-9]|20)\d\d|\d+0s"
)
_SERIAL = re.compile(r"(?:group)?[\W_]*(\d{1,9})")
_CATALOGUE_NUMBER = re.compile(r"\D{0,5}\d.{0,8}")


def link_versions(
    pieces: PackedPieces, signatures: Sequence[tuple[int, int]], copies: np.ndarray, cache: Cache | None
) -> list[VersionPair]:
    """Pairs that link each copy to its original and, unless `cache` is None, the versions among those."""
    originals = np.unique(copies, return_index=True)[1]
    firsts = originals[copies].tolist()
    pairs = [VersionPair(first, row, 1.0) for row, first in enumerate(firsts) if first != row]
    if cache is None or len(originals) < 2:
        return sorted(pairs)
    key = cache.key(np.array(signatures, np.uint64).tobytes(), "versions")
    if known := cache.get(key):
        return list(map(VersionPair._make, json.loads(known)))
    rows, found = originals.tolist(), find_versions(pieces.take(originals).sketches())
    pairs = sorted(pairs + [VersionPair(rows[a], rows[b], likeness) for a, b, likeness in found])
    cache.put(key, json.dumps(pairs).encode())
    return pairs


def join_groups(
    size: int, pairs: Iterable[VersionPair], names: Iterable[Iterable[Hashable]] = ()
) -> np.ndarray:
    """Ids that are equal for pieces linked by any chain of pairs and shared names."""
    sets = DisjointSets(size)
    for first, second, _ in pairs:
        sets.join(first, second)
    first_rows: dict[Hashable, int] = {}
    for row, its_names in enumerate(names):
        for name in its_names:
            sets.join(row, first_rows.setdefault(name, row))
    return sets.ids()


def find_twins(
    paths: Sequence[str],
    names: Sequence[Hashable],
    pieces: PackedPieces,
    signatures: Sequence[tuple[int, int]],
    cache: Cache,
) -> dict[int, int]:
    """For each piece that is also there under the same name in a better format, the row of that one.

    In one folder, an export may differ as exports do, in repeats, ornaments and octaves. A performance or a
    single movement is not the same score, though, and in another folder only an exact copy is.
    """
    copies = find_copies(signatures, pieces)
    families = join_groups(len(paths), link_versions(pieces, signatures, copies, cache))
    sketches = pieces.sketches()
    ranks = [_BEST_FORMATS_FIRST.get(suffix_of(path), _BEST_FORMATS_FIRST[".nwc"]) for path in paths]
    best: dict[Hashable, int] = {}
    twins = {}
    for row in sorted(range(len(paths)), key=lambda row: (ranks[row], suffix_of(paths[row]))):
        exact, close = (names[row], copies[row]), (names[row], families[row], _parent(paths[row]))
        for key in (exact, close):
            other = best.get(key, row)
            is_alike = key is exact or sketches[row].could_be_export_of(sketches[other])
            if is_alike and suffix_of(paths[other]) != suffix_of(paths[row]):
                twins[row] = other
                break
        else:
            best.setdefault(exact, row)
            best.setdefault(close, row)
    return twins


def work_folders(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """For each piece, the innermost folder above it that is plainly a work, or "".

    A work has a few pieces, all of one label, and is not named after a format, a split or a year. Without a
    number in its name it may as well be a genre, so it must then be one of at least three such parts of its
    label, and no other label may have a folder of that name.
    """
    contents: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, label), count in Counter(zip(map(_parent, paths), labels, strict=True)).items():
        while folder:
            contents[folder][label] += count
            folder = _parent(folder)
    label_sizes = Counter(labels)
    labels_by_name: dict[str, set[str]] = defaultdict(set)
    for folder, held in contents.items():
        labels_by_name[_last_name(folder)].update(held)

    def may_be_work(folder: str) -> bool:
        name, ((label, size), *others) = _last_name(folder), contents[folder].items()
        if others or not 1 < size < label_sizes[label] or _NOT_A_WORK.fullmatch(name):
            return False
        if "/" not in folder and not label:
            return False
        if _has_number(name):
            return size <= _MAX_NUMBERED_MOVEMENTS
        return size <= _MAX_MOVEMENTS and len(labels_by_name[name]) == 1 and name != folded(label)

    innermost = {"": ""}
    for folder in sorted(contents, key=len):
        innermost[folder] = folder if may_be_work(folder) else innermost[_parent(folder)]
    works = [innermost[_parent(path)] for path in paths]
    parts = Counter(label for label, _ in {(labels[row], work or row) for row, work in enumerate(works)})
    return [
        work if work and (parts[label] >= 3 or _has_number(_last_name(work))) else ""
        for work, label in zip(works, labels, strict=True)
    ]


def seen_in(test: Corpus, train: Corpus) -> list[str]:
    """For each piece of `test`: "", the name of the piece in `train` that it repeats, or "group NAME".

    A piece repeats another if it has the same notes or, where both corpora were loaded with `versions`, is
    a version of it. A piece in a group with such a piece gets the same answer.
    """
    if not len(test) or not len(train):
        return [""] * len(test)
    seen = _repeated_pieces(test, train)
    for row, name in _shared_groups(test, train, seen).items():
        seen.setdefault(row, (-1, f"group {name}"))
    by_group = {}
    if test.pieces.shares_store(train.pieces):  # parts of one corpus, whose groups may link through a third
        by_group = {group: train.name(row) for row, group in enumerate(train.groups.tolist())}
    groups = test.groups.tolist()
    by_group.update({groups[row]: answer for row, (_, answer) in sorted(seen.items(), reverse=True)})
    return [seen[row][1] if row in seen else by_group.get(group, "") for row, group in enumerate(groups)]


def _repeated_pieces(test: Corpus, train: Corpus) -> dict[int, tuple[int, str]]:
    """The row and name of a training piece for each test row that repeats one: a direct match if any."""
    size, both = len(train), train.pieces.joined(test.pieces)
    copies = find_copies([signature(piece.notes.pitched()) for piece in both], both)
    originals = np.unique(copies, return_index=True)[1]
    matches = {row: first for row, first in enumerate(originals[copies[size:]].tolist()) if first < size}
    if test.group_rules.versions and train.group_rules.versions:
        pairs = find_versions(both.take(originals).sketches())
        families = join_groups(len(originals), pairs)
        trained = np.count_nonzero(originals < size)
        closest_last = sorted(pairs, key=lambda pair: pair.likeness)
        nearest = {second: first for first, second, _ in closest_last if first < trained}
        first_of_family = np.unique(families, return_index=True)[1][families].tolist()
        for row, copy in enumerate(copies[size:].tolist()):
            if (match := nearest.get(copy, first_of_family[copy])) < trained:
                matches.setdefault(row, int(originals[match]))
    return {row: (match, train.name(match)) for row, match in matches.items()}


def _shared_groups(test: Corpus, train: Corpus, repeated: dict[int, tuple[int, str]]) -> dict[int, str]:
    """The test rows whose group name is one of the training corpus's, and not by accident."""
    # A work may have a single movement in one corpus, where its folder therefore did not count as a work.
    ours, theirs = _comparable_names(test), _comparable_names(train)
    works = set().union(*ours, *theirs)
    ours, theirs = _comparable_names(test, works), _comparable_names(train, works)
    labels = defaultdict(set)
    for names, label in zip(theirs, train.labels, strict=True):
        for name in names:
            labels[name].add(label)
    one_table = test.group_rules.table is not None and test.group_rules.table == train.group_rules.table
    # Two tables may each count their groups from 1. They mean the same only if the music bears that out.
    agreeing = [not ours[row].keys().isdisjoint(theirs[match]) for row, (match, _) in repeated.items()]
    own_numbers = _counts_from_one(ours) and _counts_from_one(theirs) and 2 * sum(agreeing) <= len(agreeing)

    def is_shared(name: str, label: str) -> bool:
        if name not in labels or one_table:
            return name in labels
        if own_numbers and _SERIAL.fullmatch(name):
            return False
        # Haydn's op20 is not Beethoven's.
        is_number = _CATALOGUE_NUMBER.fullmatch(name) or test.group_rules.names_from == "folders"
        return not (is_number and label and labels[name].isdisjoint((label, "")))

    return {
        row: shown
        for row, names in enumerate(ours)
        for name, shown in names.items()
        if is_shared(name, test.labels[row])
    }


def _comparable_names(corpus: Corpus, works: Container[str] = ()) -> list[dict[str, str]]:
    """Each piece's group names as written, by the form in which they are compared."""
    if corpus.group_rules.names_from != "folders":
        return [{folded(name): name for name in names} for names in corpus.group_names]
    comparable = []
    for names, path in zip(corpus.group_names, corpus.paths, strict=True):
        folder = names[0] if names else _parent(path)
        below_label = folded(folder.split("/", 1)[-1])
        comparable.append({below_label: folder} if names or below_label in works else {})
    return comparable


def _counts_from_one(names: list[dict[str, str]]) -> bool:
    serials = (_SERIAL.fullmatch(name) for name in set().union(*names))
    numbers = {int(serial[1]) for serial in serials if serial}
    return bool(numbers) and min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _last_name(folder: str) -> str:
    return folded(folder.rpartition("/")[2])


def _has_number(name: str) -> bool:
    return any(map(str.isdecimal, name))
