"""Indexes in the cache folder, each with the list of its pieces. A damaged or stale one is rebuilt."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from muselets.corpus import Corpus, Notice, Skipped, default_cache_dir, fingerprint, load_corpus
from muselets.corpus.demo import demo_folder
from muselets.corpus.workers import ReaderPool
from muselets.errors import ReadError
from muselets.files import atomic
from muselets.readers import load_bytes, parse
from muselets.score import Piece

# Raise it when an index's arrays change their meaning. Changes to the readers are in the fingerprint.
INDEX_VERSION = 3
_TEXTS = ("paths", "tunes", "titles", "labels", "skipped", "notices", "metadata")
_NUMBERS = ("groups", "copies", "bar_counts", "note_counts", "keys")
_DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, NotImplementedError, RuntimeError)

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Collection:
    """What to index, in the terms of `load_corpus`."""

    path: str | PathLike[str] | None = None
    labels: str | PathLike[str] | None = None
    classes: Sequence[str] | None = None
    columns: Mapping[str, str | None] | None = None
    cache_dir: str | PathLike[str] | None = None
    on_progress: Callable[[str, int, int], None] = lambda stage, done, total: None


def cached_index(
    kind: str, collection: Collection, build: Callable[[Corpus, Collection], Arrays]
) -> tuple[Corpus, Arrays]:
    """The corpus and its index. From the cache, the corpus's pieces are read only when asked for."""
    sources = collection.path, collection.labels
    state = [INDEX_VERSION, fingerprint(sources[0], labels=sources[1], columns=collection.columns)]
    where = [each and str(Path(each).expanduser().absolute()) for each in sources]
    name = hashlib.sha256(json.dumps([kind, where, collection.classes]).encode()).hexdigest()[:32]
    file = Path(collection.cache_dir or default_cache_dir()).expanduser() / "indexes" / f"{name}.npz"
    with suppress(*_DAMAGE), file.open("rb") as opened, NpzFile(opened, allow_pickle=False) as archive:
        about = unpacked_json(archive["about"])
        if about["state"] == state and not _has_recovered(about):
            arrays = dict(archive)
            return _corpus(about, arrays), arrays

    corpus = load_corpus(
        collection.path,
        labels=collection.labels,
        classes=collection.classes,
        columns=collection.columns,
        versions=False,
        listed_only=False,
        cache_dir=collection.cache_dir,
        on_progress=lambda done, total: collection.on_progress("Reading scores", done, total),
    )
    arrays = build(corpus, collection)
    about = {name: getattr(corpus, name) for name in _TEXTS}
    stored: dict[str, Any] = arrays | {name: getattr(corpus, name) for name in _NUMBERS}
    stored["about"] = packed_json(about | {"state": state, "root": corpus.root and str(corpus.root)})
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic(file) as partial, partial.open("wb") as out:
            np.savez(out, **stored)
    return corpus, arrays


def rows_of_file(corpus: Corpus, path: Path, tune: str) -> list[int]:
    """Where the corpus holds this tune of this very file, under any name."""
    root, rows = corpus.root or demo_folder(), []
    for row, name in enumerate(corpus.paths):
        with suppress(OSError):
            if corpus.tunes[row] == tune and path.samefile(f"{root}/{name}"):
                rows.append(row)
    return rows


def packed_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpacked_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def _has_recovered(about: dict[str, Any]) -> bool:
    """Whether a file that the index lacks can be read now. It may crash again, so another process tries."""
    root = Path(about["root"] or demo_folder())
    files = [root / each.path for each in map(Skipped._make, about["skipped"]) if each.may_pass]
    if not files:
        return False
    with closing(ReaderPool(_is_readable, 1)) as reader:
        return any(readable for _, readable in [*reader.submit(files), *reader.remaining()])


def _is_readable(path: Path) -> bool:
    try:
        return any(isinstance(each, Piece) for each in parse(load_bytes(path), path.suffix))
    except Exception:
        return False


def _corpus(about: dict[str, Any], arrays: Arrays) -> Corpus:
    root = Path(about["root"]) if about["root"] else None
    columns: dict[str, Any] = {name: about[name] for name in _TEXTS}
    columns |= {name: arrays[name] for name in _NUMBERS}
    columns["skipped"] = [Skipped(*row) for row in about["skipped"]]
    columns["notices"] = [Notice(*row) for row in about["notices"]]
    columns["pieces"] = _Reread(root, about["paths"], about["tunes"])
    return Corpus(root=root, **columns)


class _Reread(Sequence[Piece]):
    """The few pieces that a report shows are read from their files again."""

    def __init__(self, root: Path | None, paths: list[str], tunes: list[str]) -> None:
        self._root, self._paths, self._tunes = root, paths, tunes
        self._files: dict[str, dict[str, Piece]] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, row: Any) -> Any:
        name = self._paths[row]
        if name not in self._files:
            path = (self._root or demo_folder()) / name
            pieces = parse(load_bytes(path), path.suffix)
            self._files[name] = {each.tune: each for each in pieces if not isinstance(each, ReadError)}
        return self._files[name][self._tunes[row]]
