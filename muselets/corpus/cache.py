"""The cache of parsed files: one checksummed file per entry. Any fault in it is a miss.

Each version of the readers has a folder of its own, whose time says when that version last used it.
"""

import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from os import PathLike
from pathlib import Path

import platformdirs

from muselets import readers
from muselets.errors import MuseletsError
from muselets.files import atomic

DEFAULT_CACHE_GB = 4
# Two installed versions may share a cache, so another's entries go only once they have lain unused.
_IDLE_SECONDS = 7 * 24 * 3600
_SAMPLED_SHARDS = 4  # of the 256 folders that keys fall into evenly
_VERSION = re.compile(r"\w+-[0-9a-f]{12}")

_CORPUS_MODULES = ("packing", "reading", "versions", "groups", "table")
_CODE_THAT_MAKES_ENTRIES = ("score/**/*.py", "readers/**/*.py", *(f"corpus/{m}.py" for m in _CORPUS_MODULES))


def default_cache_dir() -> Path:
    return platformdirs.user_cache_path("muselets", appauthor=False)


def entry_version() -> str:
    """The readers' version, and a digest of their code so that an edited reader never meets old entries."""
    return f"{readers.READER_VERSION}-{_code_digest()}"


@cache
def _code_digest() -> str:
    package = Path(__file__).parent.parent
    sources = sorted(path for pattern in _CODE_THAT_MAKES_ENTRIES for path in package.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


class Cache:
    def __init__(self, cache_dir: str | PathLike[str] | None) -> None:
        top = default_cache_dir() if cache_dir is None else Path(cache_dir).expanduser()
        self._folder = str(top.absolute() / "notes" / entry_version())
        self._limit = _size_limit()

    @staticmethod
    def key(data: bytes, suffix: str) -> str:
        return f"{hashlib.sha256(data).hexdigest()[:40]}-{suffix.lstrip('.')}"

    def get(self, key: str) -> bytes | None:
        try:
            # Building a `Path` would take as long as reading a small entry.
            with open(self._path(key), "rb", buffering=0) as file:  # noqa: PTH123
                checksum, entry = file.read(4), file.readall()
        except OSError:
            return None
        return entry if checksum == _checksum(key, entry) else None

    def put(self, key: str, entry: bytes) -> None:
        path = Path(self._path(key))
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as partial:
                partial.write_bytes(_checksum(key, entry) + entry)

    def mark_used(self) -> None:
        with suppress(OSError):
            os.utime(self._folder)

    def prune(self) -> None:
        """Drop the versions that are no longer used, then the least recently used files beyond the limit."""
        notes, limit = Path(self._folder).parent, self._limit
        with suppress(OSError):
            versions = [folder for folder in notes.iterdir() if _VERSION.fullmatch(folder.name)]
            for folder in versions:
                if folder.stat().st_mtime < time.time() - _IDLE_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
            shards = [[folder / f"{shard:02x}" for folder in versions] for shard in range(256)]
            indexes = _files([notes.with_name("indexes")], ".npz")
            sample = _files(chain(*shards[:_SAMPLED_SHARDS]))
            estimate = _size(indexes) + _size(sample) * 256 / _SAMPLED_SHARDS
            if len(sample) >= 64 and estimate < limit / 2:
                return
            files = indexes + _files(chain(*shards))
            excess = _size(files) - limit
            for _, size, path in sorted(files) if excess > 0 else ():
                Path(path).unlink(missing_ok=True)
                if (excess := excess - size) <= 0:
                    break

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key[:2]}/{key}"


def _size_limit() -> float:
    setting = os.environ.get("MUSELETS_CACHE_GB") or str(DEFAULT_CACHE_GB)
    if not re.fullmatch(r"\d*\.?\d+", setting):
        raise MuseletsError(f"MUSELETS_CACHE_GB must be a number of gigabytes, not '{setting}'")
    return float(setting) * 1e9


def _files(folders: Iterable[Path], suffix: str = "") -> list[tuple[float, int, str]]:
    """When each file was last used, its size and its path."""
    files = []
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as children:
            for child in children:
                if child.name.endswith(suffix):
                    stat = child.stat()
                    files.append((max(stat.st_atime, stat.st_mtime), stat.st_size, child.path))
    return files


def _size(files: list[tuple[float, int, str]]) -> int:
    return sum(size for _, size, _ in files)


def _checksum(key: str, entry: bytes) -> bytes:
    """Covers the key too, so that an entry under another's name is refused."""
    return zlib.crc32(entry, zlib.crc32(key.encode())).to_bytes(4, "little")
