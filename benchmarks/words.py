"""Making each kind of word, on one core and on all, beside another checkout of muselets.

    python -m benchmarks.words [CORPUS_DIR...] [--against CHECKOUT] [--words style remi]

Without a folder, it uses the 3,477 pieces of `benchmarks.product`. A time is that of one `fit_transform` of a
loaded corpus, in a process of its own, once the kernels have loaded.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import parser_for, print_header, print_row
from benchmarks.product import copy_scores
from muselets.cores import available_cores

WORDS = {
    "pitch_class": "PitchClassWords()",
    "measure": "MeasureWords()",
    "ngram": "NgramWords()",
    "muselets": "MuseletWords()",
    "remi": "RemiWords()",
    "style": "StyleWords()",
    "performance": "PerformanceWords()",
    "performance_and_style": "PerformanceWords(style=True)",
}
_TIMED = """
import sys, time
import muselets
pieces, words = muselets.load_corpus(sys.argv[1], cache_dir=sys.argv[2]).pieces, muselets.{}
words.fit_transform(pieces[:50])
start = time.perf_counter()
words.fit_transform(pieces)
print(time.perf_counter() - start)
"""


def seconds(checkout: Path, cores: int, words: str, folder: Path, scratch: Path) -> float:
    """NaN where the checkout lacks the words, or the corpus gives none."""
    command = [sys.executable, "-P", "-c", _TIMED.format(WORDS[words]), str(folder), str(scratch / "cache")]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": str(cores)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        print(f"{words} in {checkout}: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    return float("nan" if done.returncode else done.stdout)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--against", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--words", nargs="+", choices=WORDS, default=list(WORDS)[:6])
    options, here, cores = parser.parse_args(), Path(__file__).parent.parent, available_cores()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if not options.corpora:
            copy_scores(scratch / "music21", is_small=False)
        for folder in options.corpora or [scratch / "music21"]:
            other = [f"Other checkout, {cores} cores, s", "Ratio"] if options.against else []
            print_header(folder.name, "1 core, s", f"{cores} cores, s", *other)
            for words in options.words:
                times = [seconds(here, each, words, folder, scratch) for each in (1, cores)]
                cells = [f"{each:.2f}" for each in times]
                if options.against:
                    before = seconds(options.against, cores, words, folder, scratch)
                    cells += [f"{before:.2f}", f"{before / times[-1]:.1f}x"]
                print_row(f"`{words}`", *cells)


if __name__ == "__main__":
    main()
