"""`muselets select_k`: compare numbers of topics."""

from functools import partial

from muselets import report
from muselets.commands.logs import Loggers
from muselets.commands.run import Run, quickly_imported
from muselets.commands.settings import build_model
from muselets.commands.terminal import Terminal
from muselets.errors import MuseletsError
from muselets.studies.select_k import LDATUNING, METRICS, KSelection, check_selection, select_k, split_heldout


def execute(run: Run) -> float:
    """Returns what a sweeper should minimise: the perplexity at the recommended k."""
    settings = run.settings
    if any(each.startswith(("k=", "model.k=")) for each in run.overrides):
        raise MuseletsError("select_k tries several values of k: write them as k_values=[2,4,8]")
    model = build_model(settings)
    check_selection(model.topics, settings["k_values"], settings["seeds"])
    if settings["trainer"]["devices"] != 1 or settings["trainer"]["num_nodes"] > 1:
        run.terminal.say("select_k runs its fits side by side in one process.", is_warning=True)

    quickly_imported("muselets.training.trainer")
    corpus = run.read_corpus()
    train_rows, test_rows = split_heldout(corpus.groups)
    run.terminal.progress("Making words", 0, None)
    encoder = model.new_encoder()
    prepared = encoder.prepare(corpus.pieces)
    train = encoder.fit_words(prepared[train_rows])
    run.terminal.progress("Making words", 1, 1)
    selection = select_k(
        train.fitted_on,
        settings["k_values"],
        model=model.topics,
        heldout=encoder.encode(prepared[test_rows]).inputs,
        seeds=settings["seeds"],
        on_progress=partial(run.terminal.progress, "Fitting topics"),
    )
    run.about["device"] = selection.device
    with run.publishing(selection, corpus) as metrics:
        _show(run.terminal, selection)
        if page := run.conclude(
            selection.findings(), lambda findings: report.select_k_report(selection, corpus, findings, model)
        ):
            with run.attempt("log"):
                Loggers(run).log_results(metrics, page)
    return metrics["topics"]["perplexity"]


def _show(terminal: Terminal, selection: KSelection) -> None:
    """ldatuning's metrics get a table of their own, as nine columns do not fit a terminal."""
    optima = selection.optima
    ours = [name for name in selection.scores if name not in LDATUNING]
    theirs = [name for name in selection.scores if name in LDATUNING]
    for title, names in (("ldatuning's metrics", theirs), ("Numbers of topics", ours)):
        header = [f"{name} ({'max' if METRICS[name].higher_is_better else 'min'})" for name in names]
        rows = (
            [k, *(_number(selection.scores[name][at], optima[name] == k) for name in names)]
            for at, k in enumerate(selection.k_values)
        )
        terminal.table(f"{title} (* is the best)", ["k", *header], rows)


def _number(value: float, is_best: bool) -> str:
    text = f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3f}"
    return f"{text} *" if is_best else text
