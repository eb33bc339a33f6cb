"""How many cores a job may use, and the one way to share them between threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
_this_thread = threading.local()
_WORK_PER_THREAD = 400_000  # multiply-adds; waking a thread for less takes longer than it saves
_SECONDS_DEAF = 0.2
_CREATE_NEW_PROCESS_GROUP = 0x200  # `subprocess` has it only on Windows


def available_cores() -> int:
    """The cores granted to this process, or a worker thread's share of them.

    A container's CPU quota caps them, and so does `OMP_NUM_THREADS`.
    Sweep launchers set that variable for each job, so parallel jobs share the machine.
    """
    if share := getattr(_this_thread, "cores", 0):
        return share
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(cores, _cpu_quota() or cores)
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) > 0 else cores


@cache
def _cpu_quota(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The cores' worth of time that a container or job may use, rounded up; 0 where there is no quota."""
    folders = {cgroups, cgroups / "cpu"}
    with suppress(OSError):
        for line in own.read_text().splitlines():
            controllers, _, name = line.partition(":")[2].partition(":")
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))  # a quota on any group above it holds too
                folders.update(cgroups / controllers / each for each in (group, *group.parents))
    quotas = []
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, then v1
            with suppress(OSError, ValueError, ZeroDivisionError):  # "max" is no quota
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas.append(-(-quota // period))
    return min((quota for quota in quotas if quota > 0), default=0)


def map_on_cores(
    function: Callable[..., Result], *arguments: Iterable[Any], max_threads: int | None = None
) -> Iterator[Result]:
    """`map` on threads: lazy, and in order. Inside `function`, `available_cores` gives that thread's share.

    With `max_threads=1` the calls run in turn on the caller's thread, as jobs on a GPU must.
    Arguments that have no length are drawn on the caller's thread, only a few ahead of the results.
    """
    cores = available_cores()
    ahead = len(arguments[0]) if isinstance(arguments[0], Sized) else 4 * cores
    threads = min(cores, ahead, max_threads or cores)
    if threads <= 1:
        yield from map(function, *arguments)
        return
    pool = ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_this_thread, "cores", cores // threads)
    )
    try:
        waiting: deque[Future[Result]] = deque()
        for each in zip(*arguments, strict=False):
            waiting.append(pool.submit(function, *each))
            if len(waiting) > ahead:
                yield result_of(waiting.popleft())
        while waiting:
            yield result_of(waiting.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for the queue


def first_done(futures: Collection[Future]) -> set[Future]:
    """Wait for some to finish. On Windows, Ctrl-C is not heard until a wait ends, so each is short."""
    while not (done := wait(futures, _SECONDS_DEAF, FIRST_COMPLETED).done):
        pass
    return done


def result_of(future: Future[Result]) -> Result:
    return first_done([future]).pop().result()


def deaf_to_ctrl_c() -> dict[str, Any]:
    """Arguments of `Popen` for a worker. Ctrl-C then goes to the parent alone, which stops its workers."""
    if sys.platform == "win32":
        return {"creationflags": _CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


class KernelPool:
    """Runs short tasks on as many threads as a job of `work` multiply-adds can use.

    Unlike `map_on_cores` it keeps its threads between calls, until it is dropped: starting them would take
    longer than one step of a compiled kernel.
    """

    def __init__(self, work: float) -> None:
        self.work = work
        self.threads = max(1, min(available_cores(), int(work / _WORK_PER_THREAD)))

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelPool, (self.work,)  # another process has its own cores

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads - 1)

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        results: list[Any] = [None] * len(tasks)
        waiting = iter(range(len(tasks)))

        def work() -> None:
            try:
                for task in waiting:
                    results[task] = function(tasks[task])
            finally:  # after Ctrl-C or an error, leave nothing for the other threads to start
                for _ in waiting:
                    pass

        helpers = [self._pool.submit(work) for _ in range(min(self.threads, len(tasks)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit torch's threads. Small operations gain nothing from more, and each count rounds differently."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def serial_operations() -> Iterator[None]:
    """Keep each torch and BLAS operation on one thread, for small jobs that run side by side."""
    with torch_threads(1), serial_blas():
        yield


def serial_blas() -> Any:
    """The same for NumPy and SciPy alone, without importing torch."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding the libraries takes longer than a small fit
