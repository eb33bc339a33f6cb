"""The two papers' studies, through their presets. Prints the tables of docs/papers.md.

    python -m benchmarks.papers CORPORA_DIR

CORPORA_DIR holds the folders genres, genres_alt, jazz and piano5.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import muselets, parser_for, print_header, print_row

GENRES = ("chinese", "japanese", "arabic")
CLASSIFIERS = ("knn", "svm", "forest", "pca_mlp", "pda")
BASELINES = ("majority", "length", "key", "words")


def cells(metrics: dict[str, Any]) -> list[str]:
    own = [metrics["classifiers"][name]["accuracy"] for name in CLASSIFIERS]
    rates = [*own, statistics.median(own), *(metrics["baselines"][name]["accuracy"] for name in BASELINES)]
    second = [scores["balanced_accuracy"] for scores in metrics.get("test", {}).values()]
    return [f"{rate:.1%}" for rate in rates] + [f"{statistics.median(second):.1%}" if second else ""]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpora", type=Path)
    corpora = parser.parse_args().corpora.absolute()
    with tempfile.TemporaryDirectory() as scratch:

        def train(experiment: str, corpus: str, *settings: str) -> dict[str, Any]:
            fixed = f"experiment={experiment}", f"data.path={corpora / corpus}", "report=false"
            return muselets(Path(scratch), "train", *fixed, *settings).metrics

        print_header("Study", *CLASSIFIERS, "Median", *BASELINES, "Median on genres_alt, balanced")
        second = f"data.test_path={corpora / 'genres_alt'}"
        for genre in GENRES:
            settings = [f"data.classes=[jazz,{genre}]", *[second] * (corpora / "genres_alt" / genre).exists()]
            print_row(f"Jazz or {genre.capitalize()}", *cells(train("genres", "genres", *settings)))
        print_row("Four genres", *cells(train("genres", "genres", second)))
        print_row("Jazz musicians", *cells(train("musicians", "jazz")))

        grid = train("profiles", "piano5")["grid"]
        print_header("n", *(f"{size:,}" for size in grid["sizes"]))
        for n, row in zip(grid["n"], grid["accuracy"], strict=True):
            print_row(n, *(f"{rate:.0%}" for rate in row))


if __name__ == "__main__":
    main()
