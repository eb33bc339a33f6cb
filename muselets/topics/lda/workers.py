"""Threads for kernels that release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from muselets.cores import available_cores

_WORK_PER_THREAD = 400_000  # multiply-adds; waking a thread for less takes longer than it saves


class Workers:
    """Runs independent tasks on as many threads as a job of `work` multiply-adds can use.

    The threads end when this object is dropped.
    """

    def __init__(self, work: float) -> None:
        self.work = work
        self.threads = max(1, min(available_cores(), int(work / _WORK_PER_THREAD)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.work,)  # another process has its own cores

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
