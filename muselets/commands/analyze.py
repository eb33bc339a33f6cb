"""`muselets analyze`: frequent words, Zipf's law, entropy classes, and exports for other tools."""

from collections.abc import Iterator

import numpy as np
from scipy.io import mmwrite

from muselets.checks import check_choice
from muselets.commands.build import build
from muselets.commands.piece_tables import IDENTITY, identity
from muselets.commands.reports import write_report
from muselets.commands.run import Run
from muselets.evaluation.dictionary import ENTROPY_CLASSES, Dictionary, analyze
from muselets.evaluation.sentences import Finding, corpus_findings
from muselets.files import atomic
from muselets.words.vocabulary import UNKNOWN

_WORDS_SHOWN = 12
_LABELS_SHOWN = 20
_MARKERS_SHOWN = 3
_LISTED_WITHOUT_EXPORT = 10_000


def execute(run: Run) -> None:
    check_choice("export", run.settings["export"], (True, False))
    words, corpus = build(run.settings["words"]), run.read_corpus()
    run.terminal.progress("Counting words", 0, None)
    dictionary = analyze(corpus, words)
    run.terminal.progress("Counting words", 1, 1)

    _write_statistics(run, dictionary)
    if run.settings["export"]:
        _export(run, dictionary)
    _show(run, dictionary)
    findings = corpus_findings(corpus) + _findings(dictionary)
    for finding in findings:
        run.terminal.say(*finding)
    if run.settings["report"]:
        from muselets.report.analyze import analyze_report

        write_report(run, analyze_report(dictionary, findings))
    run.finish(
        {
            "corpus": run.write_corpus_tables(corpus),
            "words": {
                "vocabulary": len(dictionary.totals),
                "distinct": dictionary.distinct,
                "tokens": int(dictionary.totals.sum()),
            },
            "zipf": {each.view: {"slope": each.slope, "words": len(each.counts)} for each in dictionary.zipf},
            "entropy_classes": dictionary.entropy_classes,
        }
    )


def _write_statistics(run: Run, dictionary: Dictionary) -> None:
    words, entropies = dictionary.words, dictionary.entropies
    views = [words.views[view] if words.views else "" for view in words.vocabulary_.words.view.tolist()]

    def cells(rank: int, at: int) -> list[object]:
        row = [rank, words.name(at), views[at], dictionary.totals[at], dictionary.pieces[at]]
        return (
            [*row, ENTROPY_CLASSES[entropies.kind[at]], entropies.within[at], entropies.across[at]]
            if entropies
            else row
        )

    listed = dictionary.by_frequency[: None if run.settings["export"] else _LISTED_WITHOUT_EXPORT]
    run.write_table(
        "words.csv",
        [
            "rank",
            "word",
            "kind",
            "count",
            "pieces",
            *["entropy_class", "entropy_within", "entropy_across"] * bool(entropies),
        ],
        (cells(rank, at) for rank, at in enumerate(listed.tolist(), start=1)),
    )
    fits = ([each.view, len(each.counts), each.slope, each.intercept] for each in dictionary.zipf)
    run.write_table("zipf.csv", ["kind", "words", "slope", "intercept"], fits)
    if dictionary.markers:
        run.write_table(
            "distinctive_words.csv",
            ["label", "rank", "word", "correlation", "rate_in_its_pieces", "rate_in_other_pieces"],
            (
                [label, rank, words.name(marker.column), *marker[1:]]
                for label, markers in dictionary.markers.items()
                for rank, marker in enumerate(markers, start=1)
            ),
        )


def _export(run: Run, dictionary: Dictionary) -> None:
    corpus, names = dictionary.corpus, dictionary.words.get_feature_names_out()
    with atomic(run.path("counts.mtx")) as partial, partial.open("wb") as file:
        mmwrite(file, dictionary.counts.astype(np.float64), symmetry="general")  # gensim reads only this form
    run.write_table("vocabulary.csv", ["column", "word"], enumerate(names, start=1))
    run.write_table(
        "documents.csv",
        ["row", *IDENTITY, "group"],
        ([row + 1, *identity(corpus, row), group + 1] for row, group in enumerate(corpus.groups.tolist())),
    )
    header = ["path", "tune", "label", "part", "bar", "words"]
    run.write_table("words_by_bar.csv", header, _bar_rows(run, dictionary, names))


def _bar_rows(run: Run, dictionary: Dictionary, names: np.ndarray) -> Iterator[list[object]]:
    """One row per part and bar, with the vocabulary's words that start there."""
    corpus, words = dictionary.corpus, dictionary.words
    for row, piece in enumerate(corpus.pieces):
        found = words.occurrences(piece)
        column = words.vocabulary_.columns(found.codes())
        order = np.lexsort((found.start, found.view, found.bar, found.part))
        order = order[column[order] != UNKNOWN]
        part, bar, named = found.part[order], found.bar[order], names[column[order]].tolist()
        starts = np.flatnonzero(np.diff(part, prepend=-2) | np.diff(bar, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
            place = [part[start] + 1 if part[start] >= 0 else "all", piece.bars.number[bar[start]]]
            yield [
                corpus.paths[row],
                corpus.tunes[row],
                corpus.labels[row],
                *place,
                "; ".join(named[start:stop]),
            ]
        run.terminal.progress("Listing words by bar", row + 1, len(corpus))


def _show(run: Run, dictionary: Dictionary) -> None:
    words = dictionary.words
    run.terminal.table(
        "Most frequent words",
        ["word", "count", "pieces"],
        (
            [words.name(at), f"{dictionary.totals[at]:,}", f"{dictionary.pieces[at]:,}"]
            for at in dictionary.by_frequency[:_WORDS_SHOWN]
        ),
    )
    fits = (
        [each.view, f"{len(each.counts):,}", f"{each.slope:.2f}"]
        for each in dictionary.zipf
        if each.slope is not None
    )
    run.terminal.table("Zipf's law", ["kind", "words", "slope"], fits)
    if dictionary.markers:
        rows = [
            [
                label,
                "\n".join(words.name(m.column) for m in markers[:_MARKERS_SHOWN]),
                "\n".join(
                    f"{m.rate_inside:.2%} against {m.rate_outside:.2%}" for m in markers[:_MARKERS_SHOWN]
                ),
            ]
            for label, markers in list(dictionary.markers.items())[:_LABELS_SHOWN]
        ]
        title = "Words that mark each label" + f" (the first {_LABELS_SHOWN} labels)" * (
            len(dictionary.markers) > _LABELS_SHOWN
        )
        run.terminal.table(title, ["label", "words", "share of its words, and of others'"], rows, spaced=True)


def _findings(dictionary: Dictionary) -> list[Finding]:
    findings = [
        Finding(
            f"There are {dictionary.distinct:,} distinct words. The vocabulary keeps "
            f"{len(dictionary.totals):,}, which occur {dictionary.totals.sum():,} times."
        )
    ]
    if slopes := [
        f"{slope:.2f}" for slope in sorted(each.slope for each in dictionary.zipf if each.slope is not None)
    ]:
        span = slopes[0] if len(slopes) == 1 else f"{slopes[0]} to {slopes[-1]}, by kind"
        findings.append(
            Finding(f"Frequency falls with rank at a slope of {span}; Zipf's law for text has -1.")
        )
    if classes := dictionary.entropy_classes:
        findings.append(
            Finding(
                f"By entropy, {classes['key']:,} are key words (common within a label, but not in all), "
                f"{classes['stop']:,} are stop words (common in all) and {classes['noise']:,} are noise."
            )
        )
    else:
        findings.append(Finding("Entropy classes and distinctive words need two or more labels.", True))
    return findings
