"""`muselets select_k`: compare numbers of topics."""

from functools import partial

from muselets.commands.build import build, check_trainer
from muselets.commands.reports import write_report
from muselets.commands.run import Run
from muselets.commands.terminal import Terminal
from muselets.errors import MuseletsError
from muselets.evaluation.select_k import check_selection, select_k, split_heldout
from muselets.evaluation.select_k_result import LDATUNING, METRICS, KSelection
from muselets.evaluation.sentences import corpus_findings
from muselets.pipeline.model import MusicModel


def execute(run: Run) -> float:
    """Returns what a sweeper should minimise: the perplexity at the recommended k."""
    settings = run.settings
    if any(each.startswith(("k=", "model.k=")) for each in run.overrides):
        raise MuseletsError("select_k tries several values of k: write them as k_values=[2,4,8]")
    check_trainer(settings["trainer"])
    model = MusicModel(build(settings["words"]), build(settings["model"]), length_cap=settings["length_cap"])
    model.check()
    check_selection(model.topics, settings["k_values"], settings["seeds"])
    if settings["trainer"]["devices"] * settings["trainer"]["num_nodes"] > 1:
        run.terminal.say("select_k runs its fits side by side in one process.", is_warning=True)

    corpus = run.read_corpus()
    metrics = {"corpus": run.write_corpus_tables(corpus)}
    for finding in corpus_findings(corpus):
        run.terminal.say(*finding)

    train_rows, test_rows = split_heldout(corpus.groups, settings["seed"])
    run.terminal.progress("Making words", 0, None)
    encoder = model.new_encoder()
    prepared = encoder.prepare(corpus.pieces)
    train = encoder.fit_words(prepared[train_rows])
    run.terminal.progress("Making words", 1, 1)
    selection = select_k(
        train.fitted_on,
        settings["k_values"],
        model=model.topics,
        heldout=encoder.encode(prepared[test_rows]).counts,
        seeds=settings["seeds"],
        on_progress=partial(run.terminal.progress, "Fitting topics"),
    )

    scores = {name: values.tolist() for name, values in selection.scores.items()}
    run.write_table("select_k.csv", ["k", *scores], zip(selection.k_values, *scores.values(), strict=True))
    _show(run.terminal, selection)
    perplexity = scores["perplexity"][selection.k_values.index(selection.best)]
    metrics["topics"] = {"perplexity": perplexity}
    metrics["select_k"] = {
        "best": selection.best,
        "k_values": selection.k_values,
        "dropped": selection.dropped,
        "one_topic_perplexity": selection.one_topic_perplexity,
        "optima": selection.optima,
        "scores": scores,
    }
    if settings["report"]:
        from muselets.commands.tensorboard import log_figures
        from muselets.report.select_k import select_k_report

        report = select_k_report(selection, corpus, corpus_findings(corpus) + selection.findings(), model)
        write_report(run, report)
        log_figures(run, report)
    run.finish(metrics, selection.device)
    return perplexity


def _show(terminal: Terminal, selection: KSelection) -> None:
    """ldatuning's metrics get a table of their own, as nine columns do not fit a terminal."""
    optima = selection.optima
    ours = [name for name in selection.scores if name not in LDATUNING]
    theirs = [name for name in selection.scores if name in LDATUNING]
    for title, names in (("ldatuning's metrics", theirs), ("Numbers of topics", ours)):
        header = [f"{name} ({'max' if METRICS[name].higher_is_better else 'min'})" for name in names]
        rows = (
            [k, *(_number(selection.scores[name][at]) + " *" * (optima[name] == k) for name in names)]
            for at, k in enumerate(selection.k_values)
        )
        terminal.table(f"{title} (* is the best)", ["k", *header], rows)
    for finding in selection.findings():
        terminal.say(*finding)


def _number(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3f}"
