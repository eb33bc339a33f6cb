"""Small problems side by side on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import ThreadpoolController

from muselets.cores import available_cores
from muselets.training.devices import choose_device

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")

_THREAD_NAME = "muselets-classifier"
_loading_cuda = threading.Lock()


def spread(function: Callable[..., Result], *arguments: Sequence[Any]) -> list[Result]:
    """`map` on a thread per core. Within such a thread it is serial, as the cores are taken."""
    workers = min(available_cores(), len(arguments[0]))
    if workers < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return list(map(function, *arguments))
    with ThreadPoolExecutor(workers, _THREAD_NAME) as pool:
        return list(pool.map(function, *arguments))


@contextmanager
def serial_operations() -> Iterator[None]:
    """Keep each torch and BLAS operation on one thread. On small ones, more only wait for each other."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding the libraries takes longer than a small fit


def solving_device(accelerator: str, work: float) -> "torch.device":
    """`choose_device`, ready for linear algebra: CUDA's loads on first use, which is not thread-safe."""
    import torch

    device = choose_device(accelerator, work)
    if device.type == "cuda":
        with _loading_cuda:
            torch.linalg.cholesky(torch.ones(1, 1, device=device))
    return device
