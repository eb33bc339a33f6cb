"""The race between LDA and scikit-learn, gensim and tomotopy.

    python -m benchmarks.lda ap.mtx KERN19_DIR:pitch_class QUARTETS_DIR:ngram

A matrix is a Matrix Market or .npz file, or a corpus folder and a kind of word. All engines get the same nine
tenths of it, priors of 0.1 and all cores, and are scored by document completion on the other tenth. A peer's
time is what it needs to come within 1% of our perplexity, or its whole run (marked >) if it never does.
Figures are medians over the seeds, with kernels compiled beforehand.
"""

import argparse
import gc
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import io, sparse

import muselets
from muselets.cores import available_cores
from muselets.matrices import checked_counts
from muselets.topics.base import split_halves
from muselets.topics.lda import methods

from .lda_peers import PEERS, PRIOR, TOMOTOPY_SWEEPS

WORDS = {"pitch_class": "PitchClassWords", "measure": "MeasureWords", "ngram": "NgramWords"}
COLOURS = {"muselets": "#D55E00", "scikit-learn": "#0072B2", "gensim": "#009E73", "tomotopy": "#555555"}
GIBBS_SWEEPS = 200


def load_matrix(source):
    if source.endswith((".mtx", ".npz")):
        return Path(source).stem, io.mmread(source) if source.endswith(".mtx") else sparse.load_npz(source)
    folder, _, words = source.rpartition(":")
    pieces = muselets.load_corpus(Path(folder)).pieces
    return f"{Path(folder).name} {words}", getattr(muselets, WORDS[words])().fit_transform(pieces)


def split(counts):
    counts = checked_counts(counts)
    is_heldout = np.random.default_rng(0).permutation(counts.shape[0]) < counts.shape[0] // 10
    train = counts[~is_heldout]
    return train, split_halves(counts[is_heldout], seen=train.sum(axis=0) > 0)


def ours(train, halves, k, seed, **settings):
    started = time.perf_counter()
    model = muselets.LDA(k, PRIOR, PRIOR, seed=seed, accelerator="cpu", **settings).fit(train)
    return time.perf_counter() - started, halves.perplexity(model.topic_words_)


def finish(curve, perplexity):
    """The peer's seconds, and whether it ever came within 1%."""
    near = [seconds for seconds, reached in curve if reached <= 1.01 * perplexity]
    return (near[0], True) if near else (curve[-1][0], False)


def race(train, halves, k, seeds, peers):
    """Print one matrix's results at one k, and return each engine's median curve."""
    fits, runs = [], {peer: [] for peer in peers}
    for seed in seeds:
        fits.append(ours(train, halves, k, seed))
        for peer in peers:
            runs[peer].append(PEERS[peer](train, halves, k, seed))
    seconds, perplexity = np.median(fits, axis=0)
    print(f"  k={k:<3} muselets      {seconds:7.3f} s            perplexity {perplexity:8.1f}")
    curves = {peer: np.median(runs[peer], axis=0) for peer in peers}
    for peer, curve in curves.items():
        times, arrived = zip(
            *(finish(run, fit[1]) for run, fit in zip(runs[peer], fits, strict=True)), strict=True
        )
        mark, best, last = " " if np.median(arrived) else ">", curve[:, 1].min(), curve[-1, 1]
        print(
            f"        {peer:13}{mark}{np.median(times):7.3f} s {np.median(times) / seconds:6.1f}x    "
            f"best {best:8.1f} (ours {perplexity / best - 1:+.1%}), "
            f"last {last:8.1f} ({perplexity / last - 1:+.1%})"
        )
    if "tomotopy" in peers:
        gibbs = {"inference": "gibbs", "max_rounds": GIBBS_SWEEPS // methods.GIBBS_SWEEPS}
        our_time, sampled = np.median([ours(train, halves, k, seed, **gibbs) for seed in seeds], axis=0)
        peer_time, millions = curves["tomotopy"][TOMOTOPY_SWEEPS.index(GIBBS_SWEEPS), 0], train.sum() / 1e6
        print(
            f"        gibbs, {GIBBS_SWEEPS} sweeps: {GIBBS_SWEEPS * millions / our_time:.1f}M tokens/s, "
            f"{peer_time / our_time:.2f}x tomotopy, perplexity {sampled:.1f}",
            flush=True,
        )
    shorter = np.median([ours(train, halves, k, seed, max_rounds=1) for seed in seeds], axis=0)
    longer = np.median([ours(train, halves, k, seed, tolerance=1e-4) for seed in seeds], axis=0)
    return {"muselets": np.array([shorter, (seconds, perplexity), longer]), **curves}


def draw(axes, title, curves):
    for engine, curve in curves.items():
        axes.plot(*curve.T, marker=".", color=COLOURS[engine], label=engine)
    seconds, perplexity = curves["muselets"][1]
    axes.plot(seconds, perplexity, "*", markersize=14, color=COLOURS["muselets"], label="default settings")
    axes.axhline(1.01 * perplexity, color="grey", linestyle=":", linewidth=1, label="within 1%")
    lowest, worst_end = min(c[:, 1].min() for c in curves.values()), max(c[-1, 1] for c in curves.values())
    axes.set(title=title, xscale="log", xlabel="seconds", ylabel="held-out perplexity")
    axes.set_ylim(0.98 * lowest, 1.1 * worst_end)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("matrices", nargs="+")
    parser.add_argument("--k", type=int, nargs="+", default=[10, 50])
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--figure", type=Path, default=Path("lda-race.png"))
    options = parser.parse_args()

    for inference in ("vem", "gibbs"):
        muselets.LDA(2, inference=inference, max_rounds=1).fit(np.eye(3))
    gc.collect()
    gc.freeze()  # or a collection of the imported libraries' objects lands in someone's timing
    figure = Figure(figsize=(5 * len(options.k), 3.4 * len(options.matrices)), layout="constrained")
    grid = figure.subplots(len(options.matrices), len(options.k), squeeze=False)
    for source, row in zip(options.matrices, grid, strict=True):
        name, counts = load_matrix(source)
        train, halves = split(counts)
        size = f"{train.shape[0]:,} x {train.shape[1]:,}, {train.nnz:,} entries, {train.sum():,.0f} tokens"
        print(f"{name}: {size}; {available_cores()} cores", flush=True)
        for k, axes in zip(options.k, row, strict=True):
            draw(axes, f"{name}, k={k}", race(train, halves, k, range(1, options.seeds + 1), options.peers))
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3 * len(options.k)
    )
    figure.savefig(options.figure, dpi=110)


if __name__ == "__main__":
    main()
