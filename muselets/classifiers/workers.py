"""Small problems side by side on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import ThreadpoolController

from muselets.cores import map_on_cores
from muselets.training.devices import choose_device

if TYPE_CHECKING:
    import torch

Result = TypeVar("Result")

_loading_cuda = threading.Lock()


def spread(function: Callable[..., Result], *arguments: Sequence[Any]) -> list[Result]:
    """`map` on a thread per core."""
    return list(map_on_cores(lambda each: function(*each), list(zip(*arguments, strict=True))))


@contextmanager
def serial_operations() -> Iterator[None]:
    """Keep each torch and BLAS operation on one thread. On small ones, more only wait for each other."""
    from muselets.training.threads import torch_threads

    with torch_threads(1), _thread_pools().limit(limits=1, user_api="blas"):
        yield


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
