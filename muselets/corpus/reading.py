"""Reading many files into entries: from the cache where it has them, otherwise on all cores.

An entry is all that a corpus needs from one file, as one run of bytes: summaries, failures and pieces.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from muselets import readers
from muselets.cores import available_cores
from muselets.corpus.cache import Cache
from muselets.corpus.finding import suffix_of
from muselets.corpus.packing import pack, split_header, with_header
from muselets.corpus.versions import Sketch, signature
from muselets.corpus.workers import ReaderPool
from muselets.errors import ReadError
from muselets.score.key import estimate_key

# Up to this many files, each up to this size, take less time to read than a process takes to start.
_HANDFUL = 32
_SMALL_BYTES = 2**18
_BATCH_FILES = 16
_BAD_TUNE = re.compile(r"tune (?P<tune>.+?): (?P<reason>.*)", re.DOTALL)


class Source(NamedTuple):
    name: str  # relative, with forward slashes
    path: str | Path
    excerpt: bytes | None = None  # read in place of the whole file


class Summary(NamedTuple):
    """What is known of a piece without unpacking it."""

    tune: str
    title: str
    warnings: Sequence[str]
    bar_count: int
    note_count: int
    key: int
    pitches: int  # with `rhythm`, its `signature`
    rhythm: int
    size: int  # in bytes, packed
    sketch_size: int  # of its `Sketch`, which follows it


class Entry(NamedTuple):
    summaries: list[Summary]
    failures: list[tuple[str, str]]  # tune and reason
    packed: bytes  # the pieces and their sketches, end to end


class _Job(NamedTuple):
    number: int
    data: bytes
    suffix: str
    cache: Cache
    key: str


def read_entries(sources: Sequence[Source], cache: Cache) -> Generator[tuple[int, bytes], None, None]:
    """Yield each source's index and entry, in the order in which they finish."""
    cache.mark_used()
    missed = False
    with closing(ReaderPool(_parse_and_cache, available_cores())) as workers:
        batch: list[_Job] = []
        for number, source in enumerate(sources):
            try:
                data = source.excerpt or readers.load_bytes(source.path)
            except ReadError as error:
                yield number, failed_entry(error.reason)
                continue
            suffix = suffix_of(source.name)
            key = cache.key(data, suffix)
            if entry := cache.get(key):
                yield number, entry
                continue
            missed = True
            if len(sources) <= _HANDFUL and len(data) <= _SMALL_BYTES:
                yield number, _parse_and_cache(_Job(number, data, suffix, cache, key))
            else:
                batch.append(_Job(number, data, suffix, cache, key))
                if len(batch) == _BATCH_FILES or sum(len(job.data) for job in batch) > _SMALL_BYTES:
                    yield from _numbered(workers.submit(batch))
                    batch = []
        if batch:
            yield from _numbered(workers.submit(batch))
        yield from _numbered(workers.remaining())
    if missed:
        cache.prune()


def _numbered(results: Iterable[tuple[_Job, bytes | None]]) -> Iterable[tuple[int, bytes]]:
    return ((job.number, entry or failed_entry("the reader crashed on it")) for job, entry in results)


def _parse_and_cache(job: _Job) -> bytes:
    try:
        entry = parse_entry(job.data, job.suffix)
    except Exception as error:  # not cached: the cause may be the machine, such as a lack of memory
        return failed_entry(f"the reader failed on it: {error!r}")
    job.cache.put(job.key, entry)
    return entry


def parse_entry(data: bytes, suffix: str) -> bytes:
    try:
        results = readers.parse(data, suffix)
    except ReadError as error:
        return failed_entry(error.reason)
    summaries, failures = [], []
    packed: list[bytes] = []
    for piece in results:
        if isinstance(piece, ReadError):
            named = _BAD_TUNE.fullmatch(piece.reason)
            failures.append((named["tune"], named["reason"]) if named else ("", piece.reason))
        elif not len(pitched := piece.notes.pitched()):
            failures.append((piece.tune, f"it has no {'pitched notes' if len(piece.notes) else 'notes'}"))
        else:
            packed += pack(piece), Sketch.of(pitched).to_bytes()
            about = piece.tune, piece.title, piece.warnings, len(piece.bars), len(piece.notes)
            key = estimate_key(piece.notes).number
            summaries.append(Summary(*about, key, *signature(pitched), *map(len, packed[-2:])))
    return with_header((summaries, failures), packed) if results else failed_entry("it has no notes")


def failed_entry(reason: str) -> bytes:
    return with_header(([], [("", reason)]), [])


def open_entry(entry: bytes) -> Entry:
    (summaries, failures), offset = split_header(entry)
    return Entry(list(map(Summary._make, summaries)), failures, entry[offset:])
