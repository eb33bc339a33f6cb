"""`muselets analyze`: frequent words, Zipf's law, entropy classes, and exports for other tools."""

import numpy as np
from scipy.io import mmwrite

from muselets import report
from muselets.checks import check_choice
from muselets.commands.run import Run
from muselets.commands.settings import build
from muselets.commands.terminal import Terminal
from muselets.files import atomic
from muselets.studies.dictionary import Dictionary, analyze
from muselets.words.base import check_tokeniser

_WORDS_SHOWN = 12
_LABELS_SHOWN = 20
_MARKERS_SHOWN = 3


def execute(run: Run) -> None:
    check_choice("export", run.settings["export"], (True, False))
    check_tokeniser(words := build(run.settings["words"], "words", run.settings))
    corpus = run.read_corpus()
    run.terminal.progress("Counting words", 0, None)
    dictionary = analyze(corpus, words, export=run.settings["export"], **run.column_options("by", "unit"))
    run.terminal.progress("Counting words", 1, 1)
    with run.publishing(dictionary, corpus, *(["matrix"] if dictionary.export else [])):
        if dictionary.export:
            with run.attempt("matrix"), atomic(run.path("counts.mtx")) as partial, partial.open("wb") as file:
                mmwrite(file, dictionary.counts.astype(np.float64), symmetry="general")  # as gensim needs it
        _show(run.terminal, dictionary)
        run.conclude(dictionary.findings(), lambda findings: report.analyze_report(dictionary, findings))


def _show(terminal: Terminal, dictionary: Dictionary) -> None:
    words, commonest = dictionary.words, dictionary.by_frequency[:_WORDS_SHOWN]
    rows = [[words.name(at), f"{dictionary.totals[at]:,}", f"{dictionary.pieces[at]:,}"] for at in commonest]
    terminal.table("Most frequent words", ["word", "count", "pieces"], rows)
    fits = [each for each in dictionary.zipf if each.slope is not None]
    rows = [[each.view, f"{len(each.counts):,}", f"{each.slope:.2f}"] for each in fits]
    terminal.table("Zipf's law", ["kind", "words", "slope"], rows)
    rows = []
    for label, markers in list(dictionary.markers.items())[:_LABELS_SHOWN]:
        names = "\n".join(words.name(each.column) for each in markers[:_MARKERS_SHOWN])
        rows.append([label, names, "\n".join(each.contrast for each in markers[:_MARKERS_SHOWN])])
    header, total = ["label", "words", "against the other labels"], len(dictionary.markers)
    terminal.table("Labels and their words", header, rows, (total, "distinctive_words.csv"), spaced=True)
    terminal.trends(dictionary.trends)
