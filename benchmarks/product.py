"""Every command, kind of word, model and classifier, through the command line and the Python API.

    python -m benchmarks.product [--inputs small large]

The inputs come with music21, and nothing was tuned on them: a sample of its Monteverdi, trecento, O'Neill's
and Palestrina sets, and all of those sets. Command times include start-up, and peak memory is that of the
largest process. `train` runs 10 folds once. API times are for one fit, once the libraries have loaded.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import muselets as api
from benchmarks.measure import Measured, muselets, parser_for, print_header, print_row, python
from muselets.corpus.demo import demo_folder

SETS = {"monteverdi": "*.mxl", "trecento": "*.xml", "oneills1850": "*.abc", "palestrina": "*.krn"}
SMALL_PER_SET = 30
WORDS = {
    "pitch_class": api.PitchClassWords,
    "measure": api.MeasureWords,
    "ngram": api.NgramWords,
    "muselets": api.MuseletWords,
    "remi": api.RemiWords,
    "style": api.StyleWords,
}
MODELS = {
    **{
        f"model.inference={name}": partial(api.LDA, inference=name)
        for name in ("vem", "cvb0", "gibbs", "online")
    },
    "model=prodlda": api.ProdLDA,
    "model=key_lda": api.KeyLDA,
}
CLASSIFIERS = {
    "knn": api.KNN,
    "svm": api.SVM,
    "forest": api.Forest,
    "pca_mlp": api.PCAMLP,
    "pda": api.PDA,
    "ridge": api.Ridge,
    "profile": api.Profile,
}
QUERY = "E4 E4 F4 G4 G4 F4"


def copy_scores(folder: Path, is_small: bool) -> None:
    for name, pattern in SETS.items():
        files = sorted((demo_folder() / name).glob(pattern))
        if is_small:
            files = [path for path in files if path.suffix != ".abc" or path.read_bytes().count(b"X:") == 1]
            files = files[:: max(len(files) // SMALL_PER_SET, 1)][:SMALL_PER_SET]
        (folder / name).mkdir(parents=True)
        for path in files:
            shutil.copy(path, folder / name)


def report(name: str, command: Measured, call: Callable[[], object] | None = None) -> None:
    start = time.perf_counter()
    called = (call(), f"{time.perf_counter() - start:.2f}")[1] if call else ""
    print_row(name, f"{command.seconds:.1f}", f"{command.megabytes:,.0f}", called)


def measure(scratch: Path) -> None:
    scores = scratch / "scores"

    def run(command: str, *settings: str) -> Measured:
        return muselets(scratch, command, "data.path=scores", *settings)

    def train(*settings: str) -> Measured:
        return run("train", "cv.repeats=1", "report=false", *settings)

    corpus = api.load_corpus(scores, cache_dir=scratch / "cache")
    counts = api.PitchClassWords().fit_transform(corpus.pieces)
    mixtures = api.LDA().fit_transform(counts)
    model = api.MusicModel(
        api.PitchClassWords(), api.LDA(), {name: CLASSIFIERS[name]() for name in list(CLASSIFIERS)[:5]}
    )
    print_header(f"{len(corpus):,} pieces", "Command, s", "Peak MB", "API, s")
    report("`import torch`", python("-c", "import torch"))
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "kernels")):
        report("`train`, first ever: compiling, cold files", run("train", "cv.repeats=1", "cache_dir=first"))
    report("`train`, cold files", run("train", "cv.repeats=1", "cache_dir=cold"))
    report("`train`", trained := run("train", "cv.repeats=1"))
    report(
        "`train report=false`",
        train(),
        partial(api.run_study, corpus, model, cv=api.CrossValidation(repeats=1)),
    )

    checkpoint = trained.metrics["checkpoint"]
    one = f"data.path={scores / corpus.paths[0]}", f"checkpoint={checkpoint}", "report=false"
    report(
        "`predict report=false`, one file",
        muselets(scratch, "predict", *one),
        lambda: api.load(checkpoint).predict(corpus.pieces[:1]),
    )
    report(
        "`predict`",
        run("predict", f"checkpoint={checkpoint}"),
        lambda: api.load(checkpoint).predict(corpus.pieces),
    )
    report(
        "`select_k k_values=[4,8,16]`",
        run("select_k", "k_values=[4,8,16]"),
        lambda: api.select_k(counts, [4, 8, 16]),
    )
    report("`analyze`", run("analyze"), partial(api.analyze, corpus, api.PitchClassWords()))
    report("`search`, building the index", run("search", f"query={QUERY}"))
    report(
        "`search`",
        run("search", f"query={QUERY}"),
        lambda: api.PhraseIndex(scores, cache_dir=scratch / "cache").search(QUERY),
    )
    for name, words in WORDS.items():
        report(
            f"`words={name} classifier=pda`",
            train(f"words={name}", "classifier=pda"),
            partial(words().fit_transform, corpus.pieces),
        )
    for name, topics in MODELS.items():
        report(
            f"`{name} classifier=pda`",
            train(name, "classifier=pda"),
            partial(topics().fit, corpus.pieces if topics is api.KeyLDA else counts),
        )
    for name, classifier in CLASSIFIERS.items():
        settings = [f"classifier={name}", *["model=none"] * classifier.wants_counts]
        features = counts if classifier.wants_counts else mixtures
        report(
            f"`{' '.join(settings)}`", train(*settings), partial(classifier().fit, features, corpus.labels)
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=["small", "large"], default=["small", "large"])
    for size in parser.parse_args().inputs:
        with tempfile.TemporaryDirectory() as scratch:
            copy_scores(Path(scratch, "scores"), size == "small")
            measure(Path(scratch))


if __name__ == "__main__":
    main()
