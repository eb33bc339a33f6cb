"""`muselets predict`: label new pieces with a checkpoint, and say which bars show it."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.commands.key_tables import write_keys
from muselets.commands.piece_tables import write_predictions
from muselets.commands.reports import write_report
from muselets.commands.run import Run
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.evaluation.sentences import Finding, corpus_findings, counted, listed
from muselets.pipeline.checkpoint import load
from muselets.pipeline.evidence import Evidence, Passage, explain
from muselets.pipeline.model import MusicModel
from muselets.pipeline.predictions import Predictions
from muselets.score import Piece
from muselets.training.devices import wants_gpu

_PIECES_SHOWN = 20
_NOTES_WIDTH = 130
_PIECES_EXPLAINED_ON_SCREEN = 3


def execute(run: Run) -> None:
    settings = run.settings
    if not settings["checkpoint"]:
        raise MuseletsError("predict needs checkpoint=FILE, a file that `muselets train` wrote")
    check_whole("passages", settings["passages"], 0)
    wants_gpu(settings["trainer"]["accelerator"], work=0)
    model = load(settings["checkpoint"], settings["trainer"]["accelerator"])
    asked = settings.get("classifier", {}).get("name")
    labels_pieces = bool(model.classifiers_ or asked or model.topics is None)
    classifier = model.classifier_name(asked) if labels_pieces else None

    corpus = run.read_corpus()
    encoded = model.encode(corpus.pieces)
    predictions = model.predictions(encoded, classifier) if classifier else None
    metrics: dict[str, Any] = {"corpus": run.write_corpus_tables(corpus), "classifier": classifier}
    write_predictions(run, corpus, np.arange(len(corpus)), predictions, encoded)
    evidence = _explain_all(run, model, corpus, classifier) if classifier and settings["passages"] else []
    if predictions:
        _show(run, corpus, predictions, evidence)
        metrics["unsure"] = sum(map(bool, predictions.doubts))
    if model.encoder_.reads_notes:
        metrics["keys"] = write_keys(run, corpus, encoded)

    findings = corpus_findings(corpus) + _findings(predictions, classifier)
    for finding in findings:
        run.terminal.say(*finding)
    if settings["report"]:
        from muselets.report.predict import predict_report

        write_report(run, predict_report(model, corpus, encoded, predictions, evidence, findings))
    run.finish(metrics | {"checkpoint": str(Path(settings["checkpoint"]).expanduser().absolute())})


def _explain_all(run: Run, model: MusicModel, corpus: Corpus, classifier: str) -> list[Evidence]:
    evidence, rows = [], []
    for row, piece in enumerate(corpus.pieces):
        found = explain(model, piece, classifier, run.settings["passages"])
        evidence.append(found)
        passages = found.for_winner + found.for_runner_up
        rows += [[corpus.paths[row], corpus.tunes[row], *_passage_cells(piece, each)] for each in passages]
        run.terminal.progress("Finding telling bars", row + 1, len(corpus))
    header = ["path", "tune", "speaks_for", "part", "part_name", "bar", "last_bar", "share", "words", "notes"]
    run.write_table("evidence.csv", header, rows)
    return evidence


def _passage_cells(piece: Piece, passage: Passage) -> list[object]:
    part = ["all", ""] if passage.part < 0 else [passage.part + 1, piece.parts[passage.part]]
    bars = [piece.bars.number[passage.bar], piece.bars.number[passage.last_bar]]
    return [passage.label, *part, *bars, passage.share, "; ".join(passage.words), passage.notes]


def _show(run: Run, corpus: Corpus, predictions: Predictions, evidence: list[Evidence]) -> None:
    run.terminal.table(
        "Predictions"
        + f" (the first {_PIECES_SHOWN}; all are in predictions.csv)" * (len(corpus) > _PIECES_SHOWN),
        ["piece", "label", "confidence", "runner-up", "unsure"],
        (
            [
                corpus.name(row),
                predictions.labels[row],
                f"{predictions.confidence[row]:.0%}",
                predictions.runners_up[row],
                predictions.doubts[row],
            ]
            for row in range(min(len(corpus), _PIECES_SHOWN))
        ),
    )
    for row, found in enumerate(evidence[:_PIECES_EXPLAINED_ON_SCREEN]):
        piece = corpus.pieces[row]
        run.terminal.table(
            f"Telling bars of {corpus.name(row)}",
            ["speaks for", "part", "bar", "share", "notes"],
            (
                [
                    each.label,
                    piece.part_name(each.part),
                    piece.bars.number[each.bar],
                    f"{each.share:.1%}",
                    textwrap.shorten(each.notes, _NOTES_WIDTH, placeholder=" …"),
                ]
                for each in found.for_winner + found.for_runner_up
            ),
        )


def _findings(predictions: Predictions | None, classifier: str | None) -> list[Finding]:
    if predictions is None:
        return [
            Finding("This checkpoint has no classifier, so predictions.csv holds topic mixtures only.", True)
        ]
    tally = Counter(predictions.labels.tolist()).most_common()
    answers = listed(f"{label} ({count:,})" for label, count in tally)
    if len(predictions.labels) == 1:
        answers = f"{predictions.labels[0]}, with a confidence of {predictions.confidence[0]:.0%}"
    findings = [
        Finding(f"The {classifier} classifier answers {answers}."),
        Finding(
            f"It must choose among the {len(predictions.classes)} labels that it was trained on, "
            "even for music that is none of them."
        ),
    ]
    if unsure := sum(map(bool, predictions.doubts)):
        findings.append(Finding(f"It is unsure of {counted(unsure, 'piece')}.", True))
    return findings
