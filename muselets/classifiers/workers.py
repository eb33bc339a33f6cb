"""Small problems side by side on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from muselets.cores import available_cores

Result = TypeVar("Result")

_THREAD_NAME = "muselets-classifier"


def spread(function: Callable[..., Result], *arguments: Sequence[Any]) -> list[Result]:
    """`map` on a thread per core. Within such a thread it is serial, as the cores are taken."""
    workers = min(available_cores(), len(arguments[0]))
    if workers < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return list(map(function, *arguments))
    with ThreadPoolExecutor(workers, _THREAD_NAME) as pool:
        return list(pool.map(function, *arguments))


@contextmanager
def serial_torch() -> Iterator[None]:
    """Keep each torch operation on one thread: small ones gain nothing from more, and round differently."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
