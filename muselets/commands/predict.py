"""`muselets predict`: label new pieces with a checkpoint, and say which bars show it."""

import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

from muselets import report
from muselets.checks import check_whole
from muselets.commands.run import Run
from muselets.commands.terminal import Terminal
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.pipeline.checkpoint import load
from muselets.pipeline.embeddings import Embeddings
from muselets.pipeline.evidence import Evidence
from muselets.pipeline.model import MusicModel
from muselets.pipeline.regression import MusicRegressor
from muselets.studies.attribution import Attribution, attribute
from muselets.training.devices import wants_gpu

_PIECES_SHOWN = 20
_NOTES_WIDTH = 130
_PIECES_EXPLAINED_ON_SCREEN = 3


def execute(run: Run) -> None:
    settings, accelerator = run.settings, run.settings["trainer"]["accelerator"]
    if not settings["checkpoint"]:
        raise MuseletsError("predict needs checkpoint=FILE, a file that `muselets train` wrote")
    wants_gpu(accelerator, work=0)
    model = load(settings["checkpoint"], accelerator, settings["trust"] or ())
    if not isinstance(model, MusicModel | MusicRegressor):
        raise MuseletsError(f"predict needs a MusicModel, and this checkpoint holds a {type(model).__name__}")
    if settings["embeddings"]:
        if not isinstance(model.encoder_.topics, Embeddings):
            raise MuseletsError("embeddings= is for a checkpoint of model=embeddings")
        model.encoder_.topics.table = settings["embeddings"]
    if isinstance(model, MusicRegressor):
        _estimate(run, model)
        return
    if (classifier := settings["classifier"]["name"]) is not None:
        model.classifier_name(classifier)

    check_whole("passages", passages := settings["passages"], 0)
    options = {name: settings[name] for name in ("window", "bars")} | {"classifier": classifier}
    result = attribute(model, run.read_corpus(), passages=0, on_progress=run.terminal.progress, **options)
    # Other processes engrave the passages while this one finds more.
    explained = result.explain(passages, run.terminal.progress)
    drafts = report.draft_passages(result, explained) if settings["report"] else {}
    list(explained)
    with run.publishing(result, result.corpus) as metrics:
        metrics["checkpoint"] = str(Path(settings["checkpoint"]).expanduser().absolute())
        _show(run.terminal, result)
        run.conclude(result.findings(), lambda findings: report.predict_report(result, findings, drafts))


def _estimate(run: Run, model: MusicRegressor) -> None:
    from muselets.studies.estimation import estimate

    settings, terminal = run.settings, run.terminal
    if settings["classifier"]["name"] is not None:
        raise MuseletsError(f"This checkpoint estimates the {model.target_}, and has no classifiers")
    if settings["window"] or settings["bars"]:
        raise MuseletsError(
            f"window and bars judge labels, and this checkpoint estimates the {model.target_}"
        )
    result = estimate(model, run.read_corpus(), passages=settings["passages"], on_progress=terminal.progress)
    corpus, doubts = result.corpus, result.estimates.doubts
    with run.publishing(result, corpus) as metrics:
        metrics["checkpoint"] = str(Path(settings["checkpoint"]).expanduser().absolute())
        rows = (
            [corpus.name(at), result.in_words(at), doubts[at]] for at in range(len(corpus))[:_PIECES_SHOWN]
        )
        header = ["piece", f"{model.target_} (90% interval)", "unsure"]
        terminal.table("Estimates", header, rows, (len(corpus), "predictions.csv"))
        _show_evidence(terminal, corpus, result.evidence)
        run.conclude(result.findings(), lambda findings: report.estimation_report(result, findings))


def _show(terminal: Terminal, result: Attribution) -> None:
    if (found := result.predictions) is None:
        return
    corpus, rows = result.corpus, list[list[object]]()
    for row in sorted(result.by_need_of_attention()[:_PIECES_SHOWN]):
        typicality = "" if found.typicality is None else f"{found.typicality[row]:.2f}"
        nearest = found.labels[row], f"{found.confidence[row]:.0%}", found.runners_up[row]
        rows.append([corpus.name(row), found.verdicts[row], typicality, *nearest])
    title = "Verdicts" if len(corpus) <= _PIECES_SHOWN else "Verdicts that most need attention"
    header = ["piece", "verdict", "typicality", "nearest label", "confidence", "runner-up"]
    terminal.table(title, header, rows, (len(corpus), "predictions.csv"))
    if len(corpus) > _PIECES_EXPLAINED_ON_SCREEN:
        return
    for row, sections in enumerate(result.sections):
        numbers, rows = corpus.pieces[row].bars.number, []
        for verdict, members in groupby(enumerate(sections.predictions.verdicts), key=lambda each: each[1]):
            run = [at for at, _ in members]
            bars = f"{numbers[sections.first[run[0]]]} to {numbers[sections.last[run[-1]]]}"
            rows.append([bars, verdict, len(run)])
        title = f"Along {corpus.name(row)}, in windows of {result.window} bars"
        terminal.table(title, ["bars", "verdict", "windows"], rows)
    _show_evidence(terminal, corpus, result.evidence, found.is_refused)


def _show_evidence(terminal: Terminal, corpus: Corpus, found: list[Evidence], is_refused: Any = None) -> None:
    for row, evidence in enumerate(found[:_PIECES_EXPLAINED_ON_SCREEN]):
        piece = corpus.pieces[row]
        rows = [
            [
                *(each.label, piece.part_name(each.part), piece.bars.number[each.bar], f"{each.share:.1%}"),
                textwrap.shorten(each.notes, _NOTES_WIDTH, placeholder=" …"),
            ]
            for each in evidence.for_winner + evidence.for_runner_up
        ]
        if is_refused is None or not is_refused[row]:
            header = ["speaks for", "part", "bar", "share", "notes"]
            terminal.table(f"Telling bars of {corpus.name(row)}", header, rows)
