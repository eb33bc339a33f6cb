"""Building the phrase index from cold files, against queries over it.

python -m benchmarks.search CORPUS_DIR
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measure import muselets, parser_for, print_header, print_row
from muselets import PhraseIndex

QUERIES = ("E4 E4 F4 G4", "E4 E4 F4 G4 G4 F4 E4 D4", "C2DE G2AG|E2DC D4|E2G2 AGED|")


def seconds(job: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        open_index = partial(PhraseIndex, corpus, cache_dir=Path(scratch, "cache"))
        build = seconds(open_index, runs=1)
        index = open_index()
        timings = {"Building the index": build, "Opening it from the cache": seconds(open_index)}
        for query in QUERIES:
            notes = len(index.search(query).query.events)
            timings[f"A query of {notes} notes, with near matches"] = seconds(partial(index.search, query))
        command = muselets(Path(scratch), "search", f"data.path={corpus}", f"query={QUERIES[1]}")
        timings["The whole command, with start-up and report"] = command.seconds
    print_header(
        f"{len(index.corpus):,} pieces, {len(index.arrays['pitch']):,} notes", "Seconds", "Times faster"
    )
    for name, taken in timings.items():
        print_row(name, f"{taken:.3f}", f"{build / taken:,.0f}")


if __name__ == "__main__":
    main()
