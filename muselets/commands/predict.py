"""`muselets predict`: label new pieces with a checkpoint, and say which bars show it."""

import textwrap
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muselets.commands.run import Run
from muselets.commands.terminal import Terminal
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.pipeline.checkpoint import load
from muselets.pipeline.embeddings import Embeddings
from muselets.pipeline.evidence import Evidence
from muselets.pipeline.model import MusicModel
from muselets.pipeline.regression import MusicRegressor
from muselets.sentences import shown_of
from muselets.studies.attribution import Attribution, attribute
from muselets.studies.result import corpus_findings
from muselets.training.devices import wants_gpu

if TYPE_CHECKING:
    from muselets.report.page import Report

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

    options = {name: settings[name] for name in ("passages", "window", "bars")} | {"classifier": classifier}
    result = attribute(model, run.read_corpus(), on_progress=run.terminal.progress, **options)
    with run.publishing(result, result.corpus) as metrics:
        metrics["checkpoint"] = str(Path(settings["checkpoint"]).expanduser().absolute())
        _show(run.terminal, result)
        run.terminal.say_all(result.findings())
        run.write_report(partial(_report, result))


def _estimate(run: Run, model: MusicRegressor) -> None:
    from muselets.studies.dating import estimate

    settings, terminal = run.settings, run.terminal
    if settings["classifier"]["name"] is not None:
        raise MuseletsError(f"This checkpoint estimates the {model.target_}, and has no classifiers")
    if settings["window"] or settings["bars"]:
        raise MuseletsError(
            f"window and bars judge labels, and this checkpoint estimates the {model.target_}"
        )
    result = estimate(model, run.read_corpus(), passages=settings["passages"], on_progress=terminal.progress)
    corpus, doubts = result.corpus, result.estimates.doubts

    def report() -> "Report":
        from muselets.report.dating import estimation_report

        return estimation_report(result, corpus_findings(corpus) + result.findings())

    with run.publishing(result, corpus) as metrics:
        metrics["checkpoint"] = str(Path(settings["checkpoint"]).expanduser().absolute())
        terminal.table(
            shown_of("Estimates", _PIECES_SHOWN, len(corpus), "predictions.csv"),
            ["piece", f"{model.target_} (90% interval)", "unsure"],
            (
                [corpus.name(row), result.in_words(row), doubts[row]]
                for row in range(len(corpus))[:_PIECES_SHOWN]
            ),
        )
        _show_evidence(terminal, corpus, result.evidence)
        terminal.say_all(result.findings())
        run.write_report(report)


def _report(result: Attribution) -> "Report":
    from muselets.report.predict import predict_report

    return predict_report(result, corpus_findings(result.corpus) + result.findings())


def _show(terminal: Terminal, result: Attribution) -> None:
    if (found := result.predictions) is None:
        return
    corpus = result.corpus
    terminal.table(
        shown_of(
            "Verdicts" if len(corpus) <= _PIECES_SHOWN else "Verdicts that most need attention",
            _PIECES_SHOWN,
            len(corpus),
            "predictions.csv",
        ),
        ["piece", "verdict", "typicality", "nearest label", "confidence", "runner-up"],
        (
            [
                *(
                    corpus.name(row),
                    found.verdicts[row],
                    "" if found.typicality is None else f"{found.typicality[row]:.2f}",
                ),
                *(found.labels[row], f"{found.confidence[row]:.0%}", found.runners_up[row]),
            ]
            for row in sorted(result.by_need_of_attention()[:_PIECES_SHOWN])
        ),
    )
    if len(corpus) > _PIECES_EXPLAINED_ON_SCREEN:
        return
    for row, sections in enumerate(result.sections):
        numbers, rows = corpus.pieces[row].bars.number, []
        for verdict, members in groupby(enumerate(sections.predictions.verdicts), key=lambda each: each[1]):
            run = [at for at, _ in members]
            rows.append(
                [f"{numbers[sections.first[run[0]]]} to {numbers[sections.last[run[-1]]]}", verdict, len(run)]
            )
        terminal.table(
            f"Along {corpus.name(row)}, in windows of {result.window} bars",
            ["bars", "verdict", "windows"],
            rows,
        )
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
        if rows and (is_refused is None or not is_refused[row]):
            terminal.table(
                f"Telling bars of {corpus.name(row)}", ["speaks for", "part", "bar", "share", "notes"], rows
            )
