"""Worker processes that may crash, a job that kills two of them being given up.

`multiprocessing` would re-run a script that has no `__main__` guard, and its pools lose every job in flight
when one process dies. These are plain subprocesses, each fed by one thread. They end when their pipe
closes, so even a killed parent leaves none behind.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from muselets.cores import deaf_to_ctrl_c, first_done
from muselets.errors import MuseletsError

_READY = b"muselets worker ready"
_SERVE = "from muselets.corpus.workers import serve; serve()"
_OBJECTS_PER_COLLECTION = 100_000  # a reader makes many that live as long as the file, and few cycles
_CANNOT_START = "cannot start a process to read scores"


class ReaderPool:
    """Runs an importable `function` on batches of jobs. No process starts until one is needed."""

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._function = function
        self._count = count
        self._threads = ThreadPoolExecutor(count)
        self._in_flight: set[Future] = set()
        self._processes: dict[int, subprocess.Popen] = {}  # by thread
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, batch: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Queue a batch. With too many in flight, wait for some, and return their jobs and results.

        The result of a job that killed its process twice is None: once may have been no fault of the job.
        """
        self._in_flight.add(self._threads.submit(self._run, batch))
        return [] if len(self._in_flight) < 2 * self._count else self._some_results()

    def remaining(self) -> Iterator[tuple[Any, Any]]:
        while self._in_flight:
            yield from self._some_results()

    def _some_results(self) -> list[tuple[Any, Any]]:
        done = first_done(self._in_flight)
        self._in_flight -= done
        return [pair for future in done for pair in future.result()]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            _reap(process)

    def _run(self, batch: Sequence[Any]) -> list[tuple[Any, Any]]:
        results: list[Any] = []
        suspect = -1
        while len(results) < len(batch) and (process := self._own_process()):
            assert process.stdin and process.stdout
            try:
                pickle.dump((self._function, batch[len(results) :]), process.stdin)
                process.stdin.flush()
                while len(results) < len(batch):
                    results.append(pickle.load(process.stdout))
            except (OSError, EOFError, pickle.UnpicklingError):
                if suspect == len(results):  # answers come in order, so the first one missing is the culprit
                    results.append(None)
                else:
                    suspect = len(results)
                process.kill()
                process.wait()
        return list(zip(batch, results, strict=False))

    def _own_process(self, retry: bool = True) -> subprocess.Popen | None:
        """This thread's live process, or None once the pool is closed."""
        with self._lock:
            if self._closed:
                return None
            process = self._processes.get(threading.get_ident())
            if process and process.poll() is None:
                return process
            if process:
                _reap(process)
            process = self._processes[threading.get_ident()] = _start()
        assert process.stdout
        # Look for the mark at the end of a line, past whatever a site's start-up code prints.
        if not any(line.rstrip().endswith(_READY) for line in process.stdout) and not self._closed:
            process.kill()
            process.wait()
            if retry:
                return self._own_process(retry=False)
            raise MuseletsError(f"{_CANNOT_START}: {sys.executable} -c '{_SERVE}' fails")
        return process


def serve() -> None:
    """The worker's side: answer each job of each batch, until the parent's pipe closes."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.stdout.flush()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    answers.write(_READY + b"\n")
    answers.flush()
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, batch = pickle.load(sys.stdin.buffer)
            for job in batch:
                pickle.dump(function(job), answers)
                answers.flush()


def _start() -> subprocess.Popen:
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            **deaf_to_ctrl_c(),
        )
    except OSError as error:
        raise MuseletsError(f"{_CANNOT_START}: {error}") from error


def _reap(process: subprocess.Popen) -> None:
    with suppress(OSError), process:
        process.kill()
    process.wait()
