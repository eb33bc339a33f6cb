"""Every command, kind of word, model and classifier, through the command line and the Python API.

    python -m benchmarks.product [--inputs small large]
    python -m benchmarks.product --against CHECKOUT --corpora DIR [--jobs demo predict] [--repeats 3]

The inputs come with music21, and nothing was tuned on them: a sample of its Monteverdi, trecento, O'Neill's
and Palestrina sets, and all of those sets. Command times include start-up, and peak memory is that of the
largest process. `train` runs 10 folds once. API times are for one fit, once the libraries have loaded.

With `--against`, whole jobs are timed in this checkout and the other in turn, after a run that compiles each
one's kernels. DIR holds the corpora `kern19` and `quartets`. A time is the median of the repeats.
"""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import muselets as api
from benchmarks.measure import Measured, muselets, parser_for, print_header, print_row, python
from muselets.cores import available_cores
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
# The corpus, or "" for the demo, and the settings of `train`. A job named for `predict` times that instead.
JOBS = {
    "attribution": ("kern19", "experiment=attribution"),  # from cold files
    "predict": ("quartets", "experiment=attribution"),
    "predict_default": ("quartets", "model=lda"),
    "prodlda": ("", "model=prodlda"),
    "kern19": ("kern19", "model=lda"),
    "demo": ("", "model=lda k=10"),
}
WORD_JOBS = ("style", "remi")  # one `fit_transform` of the large inputs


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


def prepared(job: str, checkout: Path, corpora: Path, scratch: Path) -> Callable[[], Measured]:
    """Warm the checkout up for the job, and return what runs it once."""
    if job in WORD_JOBS:
        from benchmarks.words import seconds

        copy_scores(scratch / "scores", is_small=False)
        return lambda: Measured(seconds(checkout, available_cores(), job, scratch / "scores", scratch), 0, {})

    def run(command: str, corpus: str, *settings: str) -> Measured:
        with mock.patch.dict(os.environ, PYTHONPATH=str(checkout)):
            return muselets(scratch, command, *[f"data.path={corpora / corpus}"] * bool(corpus), *settings)

    corpus, settings = JOBS[job][0], JOBS[job][1].split()
    first = run(
        "train", "quartets" if job == "attribution" else corpus, *settings, "cv.folds=2", "cv.repeats=1"
    )
    if job == "attribution":
        return lambda: run("train", corpus, *settings, f"cache_dir={tempfile.mkdtemp(dir=scratch)}")
    if job.startswith("predict"):
        predict = partial(run, "predict", corpus, f"checkpoint={first.metrics['checkpoint']}")
        predict()
        return predict
    return partial(run, "train", corpus, *settings)


def compare(jobs: list[str], other: Path, corpora: Path, repeats: int) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
    print_header(
        "Job", f"{other.name}, s", "Here, s", "Ratio", f"{other.name}, MB", "Here, MB", "Every run, s"
    )
    for job in jobs:
        with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
            sides = (other, theirs), (Path(__file__).resolve().parents[1], ours)
            runs = [prepared(job, checkout, corpora, Path(scratch)) for checkout, scratch in sides]
            results = list(zip(*([run() for run in runs] for _ in range(repeats)), strict=True))
        before, after = (statistics.median(each.seconds for each in side) for side in results)
        peaks = (f"{side[0].megabytes:,.0f}" if side[0].megabytes else "" for side in results)
        every = "; ".join(" ".join(f"{each.seconds:.1f}" for each in side) for side in results)
        print_row(job, f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}x", *peaks, every)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--against", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--corpora", type=Path, default=Path(), help="the folder that holds the corpora")
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, *WORD_JOBS], default=[*JOBS, *WORD_JOBS])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.against:
        if not (options.against / "muselets").is_dir():  # or the installed package would be timed twice
            parser.error(f"{options.against} is not a checkout of muselets")
        compare(options.jobs, options.against.resolve(), options.corpora.resolve(), options.repeats)
        return
    for size in options.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            copy_scores(Path(scratch, "scores"), size == "small")
            measure(Path(scratch))


if __name__ == "__main__":
    main()
