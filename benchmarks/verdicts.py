"""Verdicts of `experiment=attribution`: own works kept, strangers refused, and inserts found.

    python -m benchmarks.verdicts CORPORA_DIR [--pieces 100]

Each quarter of the groups is held back in turn. Strangers and inserts meet the model of the last quarter.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import hydra
import numpy as np
from omegaconf import OmegaConf

import muselets
from benchmarks.measure import print_row
from muselets.commands.settings import CONFIG_DIR, build_model
from muselets.pipeline.sections import judge_sections
from muselets.pipeline.typicality import REFUSED_BELOW, Typicality
from muselets.score import Bars, Notes
from muselets.score.batch import Batch
from muselets.score.piece import NOTE_COLUMNS

RENAISSANCE = ["busnoys", "compere", "dufay", "japart", "josquin", "martini", "ockeghem", "orto", "rue"]
TRAINED = {
    "kern19": [
        ["busnoys", "josquin", "martini", "ockeghem", "orto"],
        ["bach", "beethoven", "chopin", "corelli", "haydn"],
    ],
    "lieder": [None],  # the six commonest composers
    "josquin/secure": [None],
    "dcml_years": [None],
    "piano5": [None],
}
HOST_BARS, INSERT_BARS, WINDOW, EXCERPT_BARS = 45, 30, 24, 16
FORMS = ("", f": their first {EXCERPT_BARS} bars", ": on one staff", ": with halved note values")


def recipe():
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = hydra.compose("train", ["experiment=attribution", "output_dir=unused"])
    return build_model(OmegaConf.to_container(config, resolve=True))


def spliced(*excerpts):
    """Excerpts one after the other, as one piece."""
    notes, bars, now, count = [], [], 0.0, 0
    for each in excerpts:
        shift = now - each.bars.onset[0]
        notes.append(replace(each.notes, onset=each.notes.onset + shift, bar=each.notes.bar + count))
        bars.append(replace(each.bars, onset=each.bars.onset + shift))
        now, count = bars[-1].onset[-1] + bars[-1].duration[-1], count + len(each.bars)
    columns = (
        np.concatenate([getattr(b, n) for b in bars])
        for n in ("onset", "duration", "numerator", "denominator")
    )
    return muselets.Piece(
        Notes.from_columns(
            **{name: np.concatenate([getattr(n, name) for n in notes]) for name in NOTE_COLUMNS}
        ),
        Bars(*columns, tuple(str(number + 1) for number in range(count))),
        max((each.parts for each in excerpts), key=len),
    )


def on_one_staff(piece):
    zeros = np.zeros_like(piece.notes.part)
    notes = replace(piece.notes, part=zeros, staff=zeros, voice=zeros)
    return replace(piece, notes=notes[np.lexsort((notes.pitch, notes.onset))], parts=("",))


def halved(piece):
    notes, bars = (
        replace(each, onset=each.onset / 2, duration=each.duration / 2) for each in (piece.notes, piece.bars)
    )
    return replace(piece, notes=notes, bars=replace(bars, denominator=2 * bars.denominator))


def kept(judge, pieces):
    return judge.score_samples(pieces) >= REFUSED_BELOW


def show(name, flags):
    print_row(name, f"{np.mean(flags):.0%} of {len(flags)}")


def inserts_found(model, own, rng, trials=100):
    long = np.flatnonzero(own.bar_counts >= HOST_BARS)
    labels, found, flagged = np.array(own.labels), [], []
    for host in rng.choice(long, trials):
        guest = rng.choice(np.flatnonzero((labels != labels[host]) & (own.bar_counts >= INSERT_BARS)))
        piece, cut = own.pieces[host], rng.integers(10, own.bar_counts[host] - 10)
        start = rng.integers(own.bar_counts[guest] - INSERT_BARS + 1)
        insert = own.pieces[guest].excerpt(start, start + INSERT_BARS - 1)
        piece = spliced(piece.excerpt(0, cut - 1), insert, piece.excerpt(cut, len(piece.bars) - 1))
        label = model.classes_.tolist().index(labels[host])
        [sections] = judge_sections(model, Batch([piece]), WINDOW, [label], model.classifier_name())
        inside = (sections.first >= cut) & (sections.last < cut + INSERT_BARS)
        found += (sections.predictions.labels[inside] == labels[guest]).tolist()
        flagged.append(sections.own_share is not None and sections.own_share < 0.1)
    return f"{np.mean(found):.0%} of {len(found)}", f"{np.mean(flagged):.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--pieces", type=int, default=10**6, help="the most of each label")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    def load(name):
        corpus = muselets.load_corpus(options.corpora / name)
        labels = np.array(corpus.labels)
        rows = [
            rng.permutation(np.flatnonzero(labels == each))[: options.pieces] for each in np.unique(labels)
        ]
        return corpus.take(np.sort(np.concatenate(rows)))

    kern19 = load("kern19")
    is_early = np.isin(kern19.labels, RENAISSANCE)
    for name, label_sets in TRAINED.items():
        corpus = kern19 if name == "kern19" else load(name)
        for labels in label_sets:
            names, sizes = np.unique(corpus.labels, return_counts=True)
            labels = labels or names[np.argsort(-sizes)[:6]].tolist()
            is_own, early = (
                np.isin(corpus.labels, labels),
                labels[0] in RENAISSANCE or name == "josquin/secure",
            )
            groups, found = rng.permutation(np.unique(corpus.groups[is_own])), []
            for quarter in range(4):
                is_held = np.isin(corpus.groups, groups[quarter::4])
                own, rest = corpus.take(is_own & is_held), corpus.take(is_own & ~is_held)
                judge = Typicality().fit(rest.pieces, rest.labels, rest.groups)
                openings = [each.excerpt(0, EXCERPT_BARS - 1) for each in own.pieces]
                forms = (
                    own.pieces,
                    openings,
                    list(map(on_one_staff, own.pieces)),
                    list(map(halved, own.pieces)),
                )
                found.append([kept(judge, pieces) for pieces in forms])
            print(f"\n{name}: {', '.join(labels)}")
            for title, flags in zip(FORMS, np.concatenate(found, axis=1), strict=True):
                show(f"Own unseen works kept{title}", flags)
            show("Another era refused", ~kept(judge, kern19.take(is_early != early).pieces))
            print_row(
                "Contemporaries accepted, as `train` reports",
                f"{np.mean(list(judge.strangers_.values())):.0%}",
            )
            if len(peers := corpus.take(~is_own & (name != "kern19" or is_early == early))):
                show("Contemporaries accepted, never seen", kept(judge, peers.pieces))
            if name in ("kern19", "lieder"):
                model = muselets.run_study(rest, recipe(), cv=muselets.CrossValidation(4, 1)).model
                print_row("Windows inside an insert right; pieces flagged", *inserts_found(model, own, rng))


if __name__ == "__main__":
    main()
