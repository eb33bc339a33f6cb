"""The whole attribution study from cold files, against music21 parsing a third of the same files.

    python -m benchmarks.attribution_speed CORPUS_DIR [--sample 80]

music21 runs on one core without its cache, on an even sample of the files, and its time is scaled to a third.
"""

import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

from music21 import converter

from benchmarks.measure import muselets, parser_for, print_header, print_row
from muselets.corpus import find_scores


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--sample", type=int, default=80, help="files for music21 to parse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ours = muselets(
            Path(scratch), "train", "experiment=attribution", f"data.path={options.corpus.absolute()}"
        )

    files = find_scores(options.corpus)
    sample, start = files[:: max(len(files) // options.sample, 1)], time.perf_counter()
    for path in sample:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            converter.parse(path, forceSource=True, storePickle=False)
    third = (time.perf_counter() - start) / len(sample) * len(files) / 3
    print_header(f"{len(files):,} files", "Seconds", "Peak MB", "Accuracy")
    print_row("music21, parsing a third", f"{third:.0f}", "", "")
    accuracy = ours.metrics["classifiers"]["ridge"]["accuracy"]
    print_row("muselets, the whole study", f"{ours.seconds:.0f}", f"{ours.megabytes:,.0f}", f"{accuracy:.1%}")


if __name__ == "__main__":
    main()
