"""Check that every model gives on a GPU what it gives on the CPU, and time both, on generated data.

    python -m benchmarks.devices [--entries 20000000] [--k 50]

Each row also says where `accelerator=auto` runs, and marks it if the other device is half again as fast: then
`_WORK_WORTH_A_GPU` in training/devices.py, or that model's count of its work, is off. The times leave out the
start of CUDA, which is printed first. For the largest LDA that the GPU form was designed for, use
`--entries 100000000`.

It imports no reader and no Hydra, and exits with 1 if a pair disagrees. Without a GPU it times the CPU alone.
"""

import importlib.util
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import LatentDirichletAllocation

import muselets
from benchmarks.measure import parser_for, print_header, print_row
from muselets.score.key import KRUMHANSL_KESSLER, all_keys
from muselets.topics.key_lda import BarCounts
from muselets.training.monitor import Monitor

WORDS = 20_000
TOKENS = 250  # per piece, of which about four fifths are distinct
HELD_OUT = 1_000
SAMPLE = 10_000  # pieces for all but LDA
PERPLEXITY_GAP = {"LDA": 0.02, "ProdLDA": 0.05, "KeyLDA": 0.001}
ACCURACY_GAP = 0.02
FOLDS, FOLD_PIECES = 10, 400
Job = Callable[[Any, slice], tuple[float, str]]


def planted(pieces: int, k: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Counts from k topics, three to a piece, and a label of five that follows the main one."""
    rng = np.random.default_rng(0)
    words = np.array(
        [rng.choice(WORDS, 4 * WORDS, p=p) for p in rng.dirichlet(np.full(WORDS, 0.02), k)], np.int32
    )
    topics, blocks = rng.integers(k, size=(pieces, 3)), []
    for some in np.array_split(topics, -(-pieces // SAMPLE)):
        chosen = np.take_along_axis(some, rng.choice(3, (len(some), TOKENS), p=[0.4, 0.33, 0.27]), axis=1)
        blocks.append(_counted(words[chosen, rng.integers(4 * WORDS, size=chosen.shape)], WORDS))
    return sparse.vstack(blocks, format="csr"), topics[:, 0] % 5


def bars_in_keys(pieces: int, bars: int = 32, notes: int = 8) -> BarCounts:
    """What `KeyLDA.observe` gives for pieces that each stay in one key."""
    rng, keys = np.random.default_rng(0), all_keys(KRUMHANSL_KESSLER**2)
    limits = (keys / keys.sum(axis=1, keepdims=True)).cumsum(axis=1)[rng.integers(24, size=pieces), :11]
    classes = (rng.random((pieces, bars * notes, 1)) > limits[:, None]).sum(axis=2)
    return BarCounts(_counted(classes + 12 * np.repeat(np.arange(bars), notes), 12 * bars))


def _counted(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = np.repeat(np.arange(len(columns), dtype=np.int32), columns.shape[1])
    return sparse.csr_array(
        (np.ones(columns.size, np.float32), (rows, columns.ravel())), (len(columns), width)
    )


def compare(name: str, model: Any, job: Job, gap: float) -> bool:
    """`job` fits on a slice of its data. It gives a figure, good to the relative `gap`, and its device."""

    def timed(accelerator: str) -> tuple[float, float, str]:
        job(clone(model).set_params(accelerator=accelerator), slice(200))  # compiles, and loads kernels
        start = time.perf_counter()
        found = job(clone(model).set_params(accelerator=accelerator), slice(None))
        return time.perf_counter() - start, *found

    cpu_seconds, cpu_figure, _ = timed("cpu")
    if not torch.cuda.is_available():
        print_row(name, f"{cpu_seconds:.2f}", f"{cpu_figure:.4g}", "unmeasured", "", "", "")
        return True
    (seconds, figure, _), chosen = timed("gpu"), timed("auto")[2]
    agrees, gain = abs(figure / cpu_figure - 1) <= gap, cpu_seconds / seconds
    is_off = (gain if chosen == "cpu" else 1 / gain) > 1.5
    on_gpu = f"{seconds:.2f} ({gain:.1f}x)", f"{figure:.4g}", "yes" if agrees else "NO"
    print_row(name, f"{cpu_seconds:.2f}", f"{cpu_figure:.4g}", *on_gpu, chosen + ", THE SLOWER" * is_off)
    return agrees


def topic_job(counts: sparse.csr_array) -> Job:
    train, test = counts[HELD_OUT:], counts[:HELD_OUT]

    def job(model: Any, rows: slice) -> tuple[float, str]:
        model.fit_transform(train[rows])
        return model.perplexity(test[:100]), model.device_  # on the CPU, so it must take little of the time

    return job


def folds_job(counts: sparse.csr_array) -> Job:
    train, test = counts[HELD_OUT : HELD_OUT + FOLD_PIECES], counts[:10]

    def job(model: Any, rows: slice) -> tuple[float, str]:
        folds = np.arange(train[rows].shape[0]) % FOLDS
        fitted = list(model.fit_each([(train[rows][folds != fold], None, None) for fold in range(FOLDS)]))
        return float(np.mean([each.perplexity(test) for each in fitted])), fitted[0].device_

    return job


def label_job(features: Any, labels: np.ndarray) -> Job:
    def job(model: Any, rows: slice) -> tuple[float, str]:
        model.fit(features[HELD_OUT:][rows], labels[HELD_OUT:][rows])
        return model.score(features[:HELD_OUT], labels[:HELD_OUT]), model.device_

    return job


def print_rounds(counts: sparse.csr_array, k: int) -> None:
    """Seconds per round of EM. scikit-learn's is timed on a sample, and scaled to the whole."""
    sample = counts[:SAMPLE].astype(float)
    reference = LatentDirichletAllocation(k, n_jobs=-1, batch_size=SAMPLE, total_samples=sample.shape[0])
    reference.partial_fit(sample).partial_fit(sample)  # starts its workers, and leaves the slow first rounds
    start = time.perf_counter()
    reference.partial_fit(sample)
    peer = (time.perf_counter() - start) * counts.nnz / sample.nnz
    print_header("One round of EM", "Seconds", "Times faster")
    print_row("scikit-learn", f"{peer:.3f}", 1)
    for accelerator in ("cpu", "gpu")[: 1 + torch.cuda.is_available()]:
        ends: list[float] = []
        monitor = Monitor(on_round=lambda *_, ends=ends: ends.append(time.perf_counter()))
        muselets.LDA(k, max_rounds=5, tolerance=1e-12, accelerator=accelerator).fit(counts, monitor=monitor)
        seconds = np.median(np.diff(ends))
        print_row(accelerator.upper(), f"{seconds:.3f}", f"{peer / seconds:.0f}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--entries", type=int, default=20_000_000, help="non-zeros in LDA's matrix, roughly")
    parser.add_argument("--k", type=int, default=50)
    options = parser.parse_args()
    counts, labels = planted(max(options.entries // 200, 2 * HELD_OUT), options.k)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"{gpu}; {counts.shape[0]:,} pieces, {counts.nnz:,} non-zeros, k={options.k}")

    if torch.cuda.is_available():
        start = time.perf_counter()
        (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).cpu()
        print(f"Starting CUDA takes {time.perf_counter() - start:.2f} s")

    print_header("Model", "CPU, s", "Perplexity or accuracy", "GPU, s", "On the GPU", "Agrees", "auto")
    sample, labels, k = counts[:SAMPLE], labels[:SAMPLE], options.k
    sizes = sorted({HELD_OUT + max((counts.shape[0] - HELD_OUT) // 4**power, 4 * k) for power in range(5)})
    rows = [(f", {counts[HELD_OUT:n].nnz:,} entries", muselets.LDA(k), topic_job(counts[:n])) for n in sizes]
    rows += [
        (", consensus", muselets.LDA(k, fits="auto"), topic_job(sample)),
        (", cvb0", muselets.LDA(k, inference="cvb0"), topic_job(sample)),
        (f", {FOLDS} folds", muselets.LDA(k), folds_job(counts)),
        ("", muselets.KeyLDA(), topic_job(bars_in_keys(sample.shape[0]))),
    ]
    if torch.cuda.device_count() > 1:
        rows.append((", all GPUs", muselets.LDA(k, devices="auto"), topic_job(counts)))
    if importlib.util.find_spec("pyro"):
        rows.append(("", muselets.ProdLDA(k, max_rounds=3), topic_job(sample)))
        rows.append((f", {FOLDS} folds", muselets.ProdLDA(k, max_rounds=1), folds_job(counts[:, :2000])))
    else:
        print_row("ProdLDA", "Pyro is not installed", "", "", "", "", "")
    agreements = [
        compare((name := type(model).__name__) + detail, model, job, PERPLEXITY_GAP[name])
        for detail, model, job in rows
    ]
    inputs = {
        "topics": muselets.LDA(options.k, accelerator="cpu").fit_transform(sample),
        "words": muselets.TfIdf().fit_transform(sample),
    }
    for kind in (muselets.KNN, muselets.SVM, muselets.PCAMLP, muselets.PDA, muselets.Ridge):
        for name, features in inputs.items():
            agreements.append(
                compare(f"{kind.__name__} on {name}", kind(), label_job(features, labels), ACCURACY_GAP)
            )
    print_rounds(counts, options.k)
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
