"""The default study from cold files, against the same study on music21 and scikit-learn, both on all cores.

    python -m benchmarks.study CORPUS_DIR [--labels 6]

The corpus has a labels.csv, and its commonest labels are used. The peer reads the files, makes pitch-class
words, and fits LDA (20 rounds) and five untuned classifiers in each of 30 grouped folds. Ours also tunes the
classifiers, runs four baselines, and writes a checkpoint and the report. Both times include start-up.
"""

import csv
import json
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.measure import muselets, parser_for, print_header, print_row, python

OUR_RUNS = 3


def chosen_rows(corpus: Path, labels: int) -> list[dict[str, str]]:
    with (corpus / "labels.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    commonest = dict(Counter(row["label"] for row in rows).most_common(labels))
    return [row for row in rows if row["label"] in commonest]


def peer_words(path: Path) -> list[str]:
    from music21 import converter, harmony

    bars: dict[int, set[int]] = {}
    for part in converter.parse(path, forceSource=True, storePickle=False).parts:
        for index, measure in enumerate(part.getElementsByClass("Measure")):
            notes = (note for note in measure.recurse().notes if not isinstance(note, harmony.Harmony))
            bars.setdefault(index, set()).update(pitch.pitchClass for note in notes for pitch in note.pitches)
    return [" ".join(map(str, sorted(classes))) for classes in bars.values() if classes]


def peer_fold(
    train: list[list[str]], labels: list[str], test: list[list[str]], truth: list[str]
) -> list[float]:
    from sklearn import decomposition, discriminant_analysis, ensemble, neighbors, neural_network, svm
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    lda = decomposition.LatentDirichletAllocation(10, max_iter=20, random_state=0)
    topics = make_pipeline(CountVectorizer(analyzer=list), lda)
    known, new = topics.fit_transform(train), topics.transform(test)
    classifiers = [
        neighbors.KNeighborsClassifier(),
        svm.LinearSVC(),
        ensemble.RandomForestClassifier(random_state=0),
        make_pipeline(
            StandardScaler(), decomposition.PCA(0.99), neural_network.MLPClassifier((5,), random_state=0)
        ),
        discriminant_analysis.LinearDiscriminantAnalysis(),
    ]
    return [classifier.fit(known, labels).score(new, truth) for classifier in classifiers]


def peer_study(corpus: Path, rows: list[dict[str, str]]) -> float:
    """The best classifier's accuracy."""
    from joblib import Parallel, delayed
    from sklearn.model_selection import StratifiedGroupKFold

    labels, groups = [row["label"] for row in rows], [row["group"] for row in rows]

    def pick(values: list[Any], indices: Any) -> list[Any]:
        return [values[index] for index in indices]

    with Parallel(n_jobs=-1) as parallel:
        words = parallel(delayed(peer_words)(corpus / row["path"]) for row in rows)
        scores = parallel(
            delayed(peer_fold)(pick(words, train), pick(labels, train), pick(words, test), pick(labels, test))
            for seed in range(3)
            for train, test in StratifiedGroupKFold(10, shuffle=True, random_state=seed).split(
                words, labels, groups
            )
        )
    return max(map(statistics.mean, zip(*scores, strict=True)))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--labels", type=int, default=6)
    parser.add_argument("--peer", type=Path, help="run only the peer, and write its accuracy to this file")
    options = parser.parse_args()
    corpus = options.corpus.absolute()
    rows = chosen_rows(corpus, options.labels)
    if options.peer:
        options.peer.write_text(str(peer_study(corpus, rows)))
        return

    classes = json.dumps(sorted({row["label"] for row in rows}), ensure_ascii=False)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        muselets(scratch, "train", "cv.repeats=1")  # compiles the kernels
        settings = f"data.path={corpus}", f"data.classes={classes}"
        runs = [muselets(scratch, "train", *settings, f"cache_dir=cold{run}") for run in range(OUR_RUNS)]
        ours = sorted(runs, key=lambda run: run.seconds)[OUR_RUNS // 2]
        result = scratch / "peer"
        peer = python("-m", "benchmarks.study", str(corpus), f"--labels={options.labels}", f"--peer={result}")
        peer_accuracy = float(result.read_text())
    accuracy = max(scores["accuracy"] for scores in ours.metrics["classifiers"].values())
    print_header(f"{len(rows)} pieces", "Seconds", "Best accuracy")
    print_row("music21 and scikit-learn", f"{peer.seconds:.1f}", f"{peer_accuracy:.1%}")
    print_row("muselets", f"{ours.seconds:.1f} ({peer.seconds / ours.seconds:.1f}x)", f"{accuracy:.1%}")


if __name__ == "__main__":
    main()
