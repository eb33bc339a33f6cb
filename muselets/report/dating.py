"""The reports of `muselets train target=COLUMN`, and of `predict` with its checkpoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muselets.evaluation.topic_summary import largest
from muselets.report.figures.bars import evidence_bars
from muselets.report.figures.curves import estimate_scatter
from muselets.report.page import Page, Report, Word, piece_file, piece_title, steps_of
from muselets.report.predict import MAX_EXPLAINED, Telling, telling_sides
from muselets.report.trends import trend_section
from muselets.sentences import Finding
from muselets.studies.dating import RegressionStudy
from muselets.studies.estimation import Estimation

_MAX_LISTED = 500
_WORST_PIECES = 10
_TOPIC_WORDS = 6


class Dating(NamedTuple):
    row: int
    title: str
    file: str
    sides: dict[str, list[Telling]]  # the passages for the side on which the estimate lies, then the other


def regression_report(study: RegressionStudy, findings: Sequence[Finding]) -> Report:
    page, model, trial, corpus = Page(), study.model, study.validation, study.corpus
    assert model.half_width_ is not None
    estimates, rows = trial.estimates.values, study.folds.rows
    page.figures["estimates"] = estimate_scatter(
        trial.truth, estimates, model.half_width_, model.target_, model.is_year_
    )
    worst = [
        (piece_title(corpus, rows[at]), piece_file(corpus, rows[at]), trial.truth[at], estimates[at])
        for at in largest(np.abs(estimates - trial.truth), _WORST_PIECES)
    ]
    topics: dict[str, list[Word]] = {
        topic.name: [page.word(word.name, word.phrase) for word in topic.distinctive[:_TOPIC_WORDS]]
        for topic in study.topics
    }
    return page.render(
        "regression",
        corpus,
        findings,
        steps_of(model),
        main=["estimates", "trends_topics"],
        study=study,
        model=model,
        worst=worst,
        by_unit=study.tables().get("unit_errors"),
        topics=topics,
        course=trend_section(page, study.trends, study.topics),
    )


def estimation_report(result: Estimation, findings: Sequence[Finding]) -> Report:
    page, corpus, model, datings = Page(), result.corpus, result.model, []
    explained = dict(enumerate(result.evidence[:MAX_EXPLAINED]))
    page.limit(len(result.evidence), MAX_EXPLAINED, "The first {} pieces are explained", "see evidence.csv")
    page.limit(len(corpus), _MAX_LISTED, "The first {} pieces are listed", "predictions.csv has all")
    for row, engraved in telling_sides(page, corpus, explained, {}):
        piece, evidence = corpus.pieces[row], result.evidence[row]
        datings.append(Dating(row, piece_title(corpus, row), piece_file(corpus, row), engraved))
        if len(evidence.bars):
            lower, higher = model.sides
            upwards = evidence.contributions if evidence.winner == higher else -evidence.contributions
            by_bar = np.bincount(evidence.bars, upwards, len(piece.bars))
            page.figures[f"evidence_{row + 1}"] = evidence_bars(by_bar, piece.bars.number, higher, lower)
    return page.render(
        "estimation",
        corpus,
        findings,
        steps_of(model),
        result=result,
        model=model,
        listed=[(piece_title(corpus, at), piece_file(corpus, at)) for at in range(len(corpus))[:_MAX_LISTED]],
        has_truth=not np.isnan(result.truth).all(),
        has_doubts=any(result.estimates.doubts),
        datings=datings,
    )
