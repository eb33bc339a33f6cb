"""The one way in which CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable.

    Threads come from a pool around such kernels: numba's own `parallel=True` kills forked children when
    torch is loaded.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # neither the package nor the home folder is writable
            return numba.njit(nogil=True, **options)(function)

    return compile_lazily
