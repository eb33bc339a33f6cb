"""How many cores a job may use, and sharing them between threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_this_thread = threading.local()


def available_cores() -> int:
    """The cores granted to this process, capped by `OMP_NUM_THREADS`, or a worker thread's share of them.

    Sweep launchers set that variable for each job, so parallel jobs share the machine.
    """
    if share := getattr(_this_thread, "cores", 0):
        return share
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) > 0 else cores


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads, in order. Inside `function`, `available_cores` gives that thread's share."""
    cores = available_cores()
    threads = min(cores, len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_this_thread, "cores", cores // threads)
    )
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for the queue
