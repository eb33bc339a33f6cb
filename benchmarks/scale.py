"""Time and peak memory of `muselets train` as a corpus grows, from cold files to the checkpoint and report.

    python -m benchmarks.scale [--pieces 10000 100000 1000000] [SETTING ...]

The pieces are generated tunes of 16 bars in four styles, a thousand to an ABC file. The default settings are
model.inference=online classifier=none.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import muselets, parser_for, print_header, print_row

TUNES_PER_FILE = 1_000
BARS = 16
STYLES = 4
NOTES = np.array(["C", "D", "E", "F", "G", "A", "B", "c", "^F", "_B", "^G", "_E"])


def write_books(folder: Path, first: int, stop: int) -> None:
    """Each style has its own stock of bars, drawn with Zipf's law."""
    stocks = []
    for style in range(STYLES):
        rng = np.random.default_rng(style)
        notes = rng.choice(NOTES, (2_000, 4), p=rng.dirichlet([4] * 8 + [1] * 4))
        stocks.append(np.array(["".join(bar) for bar in notes]))
    odds = 1 / np.arange(1, 2_001)
    for book in range(first, stop):
        bars = np.random.default_rng(book).choice(
            stocks[book % STYLES], (TUNES_PER_FILE, BARS), p=odds / odds.sum()
        )
        tunes = (
            f"X:{x}\nT:Tune {book}-{x}\nM:4/4\nL:1/4\nK:C\n{'|'.join(tune)}|]\n"
            for x, tune in enumerate(bars.tolist(), 1)
        )
        path = folder / f"style{book % STYLES}" / f"{book}.abc"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(tunes))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pieces", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("settings", nargs="*", default=["model.inference=online", "classifier=none"])
    options = parser.parse_args()
    print_header("Pieces", "Seconds", "Times the row above", "Peak MB", "Perplexity")
    with tempfile.TemporaryDirectory() as folder:
        scratch, books, before = Path(folder), 0, None
        muselets(scratch, "train", *options.settings)  # compiles the kernels
        for pieces in sorted(options.pieces):
            write_books(scratch / "scores", books, books := pieces // TUNES_PER_FILE)
            run = muselets(scratch, "train", "data.path=scores", f"cache_dir=cold{pieces}", *options.settings)
            growth = f"{run.seconds / before:.1f}" if before else ""
            perplexity = run.metrics.get("topics", {}).get("perplexity")
            print_row(
                f"{run.metrics['corpus']['pieces']:,}",
                f"{run.seconds:.0f}",
                growth,
                f"{run.megabytes:,.0f}",
                f"{perplexity:.1f}" if perplexity else "",
            )
            before = run.seconds


if __name__ == "__main__":
    main()
