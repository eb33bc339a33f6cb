"""The one way in which CPU kernels are compiled."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_IMPORT = re.compile(r"^(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable.

    Threads come from a pool around such kernels: numba's own `parallel=True` kills forked children when
    torch is loaded.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled: Any = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # neither the package nor the home folder is writable
            compiled._cache = _SourcesCache(function)
        return compiled

    return compile_lazily


class _SourcesCache(FunctionCache):
    """numba watches only a kernel's own file, but compiles in the functions and constants it imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.sources = _digest(function.__module__)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # on a full disk, the kernel is compiled again next time
            super().save_overload(*arguments)

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        return *super()._index_key(*arguments), self.sources


@cache
def _digest(name: str) -> str:
    """Of a module's source, and of all that it imports from its own package or folder, directly or not."""
    names = [name]
    for each in names:
        names += [imported for imported in _source_and_imports(each)[1] if imported not in names]
    sources = (_source_and_imports(each)[0] for each in sorted(names))
    return hashlib.sha256("".join(sources).encode()).hexdigest()


@cache
def _source_and_imports(name: str) -> tuple[str, list[str]]:
    def path(module: str) -> Path:
        return Path(getattr(sys.modules.get(module), "__file__", None) or "")

    source = path(name).read_text(encoding="utf-8") if path(name).suffix == ".py" else ""
    imports = set()
    for origin, members in _IMPORT.findall(source):
        origin = origin and resolve_name(origin, sys.modules[name].__package__)
        imports |= {origin, *(f"{origin}.{member}".lstrip(".") for member in re.findall(r"[\w.]+", members))}
    package, folder = name.partition(".")[0], path(name).parent
    own = (each for each in imports & sys.modules.keys() if path(each).name)
    return source, [each for each in own if each.partition(".")[0] == package or path(each).parent == folder]
