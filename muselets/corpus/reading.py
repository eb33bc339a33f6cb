"""Reading many files: from the cache where it has them, otherwise on all cores."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from muselets import readers
from muselets.cores import available_cores
from muselets.corpus.cache import Cache
from muselets.corpus.entry import failed_entry, parse_entry
from muselets.corpus.finding import suffix_of
from muselets.corpus.workers import Workers
from muselets.errors import ReadError

# Up to this many files, each up to this size, take less time to read than a process takes to start.
_HANDFUL = 32
_SMALL_BYTES = 2**18
_BATCH_FILES = 16


class Source(NamedTuple):
    name: str  # relative, with forward slashes
    path: str | Path
    excerpt: bytes | None = None  # read in place of the whole file


class _Job(NamedTuple):
    number: int
    data: bytes
    suffix: str
    cache: Cache
    key: str


def read_entries(sources: Sequence[Source], cache: Cache) -> Generator[tuple[int, bytes], None, None]:
    """Yield each source's index and entry, in the order in which they finish."""
    with closing(Workers(_parse_and_cache, available_cores())) as workers:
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
            elif len(sources) <= _HANDFUL and len(data) <= _SMALL_BYTES:
                yield number, _parse_and_cache(_Job(number, data, suffix, cache, key))
            else:
                batch.append(_Job(number, data, suffix, cache, key))
                if len(batch) == _BATCH_FILES or sum(len(job.data) for job in batch) > _SMALL_BYTES:
                    yield from _numbered(workers.submit(batch))
                    batch = []
        if batch:
            yield from _numbered(workers.submit(batch))
        yield from _numbered(workers.remaining())


def _numbered(results: Iterable[tuple[_Job, bytes | None]]) -> Iterable[tuple[int, bytes]]:
    return ((job.number, entry or failed_entry("the reader crashed on it")) for job, entry in results)


def _parse_and_cache(job: _Job) -> bytes:
    try:
        entry = parse_entry(job.data, job.suffix)
    except Exception as error:  # not cached: the cause may be the machine, such as a lack of memory
        return failed_entry(f"the reader failed on it: {error!r}")
    job.cache.put(job.key, entry)
    return entry
