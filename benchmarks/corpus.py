"""Loading corpora with an empty cache and with a full one: time and peak memory.

    python -m benchmarks.corpus CORPUS_DIR...

Each load runs in a process of its own, and its time includes starting the workers. Linux and macOS only.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from muselets.cores import available_cores
from muselets.corpus import load_corpus

CACHED_RUNS = 3


class Run(NamedTuple):
    seconds: float
    pieces: int
    skipped: int
    main_megabytes: float
    worker_megabytes: float  # of the largest worker; Linux counts at least what its parent held at its start


def load(folder: Path, cache_dir: str) -> Run:
    start = time.perf_counter()
    corpus = load_corpus(folder, cache_dir=cache_dir)
    seconds = time.perf_counter() - start
    unit = 2**20 if sys.platform == "darwin" else 2**10
    main, worker = (
        resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return Run(seconds, len(corpus), len(corpus.skipped), main / unit, worker / unit)


def load_afresh(folder: Path, cache_dir: str) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(load, folder, cache_dir).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+", type=Path)
    folders = parser.parse_args().corpora
    print(f"{available_cores()} cores; the best of {CACHED_RUNS} cached runs; MB at the cold run's peak\n")
    print("| Corpus | Pieces | Skipped | Cold, s | Cached, s | Ratio | Main, MB | Worker, MB | Cache, MB |")
    print("|---" * 9 + "|")
    for folder in folders:
        with tempfile.TemporaryDirectory() as cache_dir:
            cold = load_afresh(folder, cache_dir)
            cached = min(load_afresh(folder, cache_dir).seconds for _ in range(CACHED_RUNS))
            size = sum(path.stat().st_size for path in Path(cache_dir).rglob("*") if path.is_file()) / 2**20
        print(
            f"| {folder.name} | {cold.pieces:,} | {cold.skipped:,} | {cold.seconds:.2f} | {cached:.3f} "
            f"| {cold.seconds / cached:.1f}x | {cold.main_megabytes:.0f} | {cold.worker_megabytes:.0f} "
            f"| {size:.0f} |"
        )


if __name__ == "__main__":
    main()
