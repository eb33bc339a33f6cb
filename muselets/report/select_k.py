"""The report of `muselets select_k`."""

from collections.abc import Sequence

from muselets.corpus import Corpus
from muselets.pipeline.model import MusicModel
from muselets.report.figures.curves import Panel, k_curves
from muselets.report.page import Page, Report
from muselets.sentences import Finding
from muselets.studies.select_k import LDATUNING, METRICS, KSelection


def select_k_report(
    selection: KSelection, corpus: Corpus, findings: Sequence[Finding], model: MusicModel
) -> Report:
    page, metrics = Page(), {name: METRICS[name] for name in METRICS if name in selection.scores}
    own, scaled = [], []
    for name, (title, higher) in metrics.items():
        if name not in LDATUNING:
            own.append(Panel(title[0].upper() + title[1:], {title: selection.scores[name]}, higher))
    for higher in (False, True):
        names = [name for name in LDATUNING if name in metrics and metrics[name].higher_is_better == higher]
        if curves := {name: selection.scaled(name) for name in names}:
            scaled.append(Panel(" and ".join(names), curves, higher))
    title = "Measures by number of topics"
    for name, panels in (("choosing_k", own), ("ldatuning", scaled)):
        if panels:
            page.figures[name] = k_curves(selection.k_values, panels, selection.best, title)
    steps, main = {"Words": model.words}, list(page.figures)
    return page.render("select_k", corpus, findings, steps, main, selection=selection, metrics=metrics)
