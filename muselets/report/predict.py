"""The report of `muselets predict`."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from muselets.corpus import Corpus
from muselets.pipeline.evidence import Evidence, Passage
from muselets.pipeline.predictions import Predictions
from muselets.report.figures.bars import evidence_bars, window_bands
from muselets.report.figures.drawing import Drawing
from muselets.report.method import describe_model
from muselets.report.notation.engraver import Stretch
from muselets.report.notation.excerpts import place_of
from muselets.report.page import Bars, Page, Report, clipped, piece_file, piece_title
from muselets.report.pieces import MAX_PIECES, Answer, piece_data
from muselets.report.pitches import histogram, piece_keys, pitch_class_shares
from muselets.score import Piece
from muselets.score.key import Key
from muselets.sentences import Finding, listed
from muselets.studies.attribution import Attribution

MAX_EXPLAINED = 24  # with all their passages engraved; the next have the strongest for each side
MAX_CARDS = 300
_FIGURE_BYTES = 1_500_000
_MAX_PASSAGES = 6
_HISTOGRAMS = 2
_LABELS_RANKED = 5
_BARS_NAMED = 3


class Telling(NamedTuple):
    passage: Passage
    part: str  # "" where the passage is not of one part among several
    bars: Bars


class Verdict(NamedTuple):
    row: int
    title: str
    file: str
    label: str  # the one that it is filed under, if any
    chances: list[tuple[str, float]]  # the likeliest labels
    verdict: str
    concern: str  # why it needs attention, or ""
    sentences: list[str]
    sides: dict[str, list[Telling]]  # the passages for the winner, and for the runner-up


def predict_report(result: Attribution, findings: Sequence[Finding]) -> Report:
    corpus, encoded, predictions, model = result.corpus, result.encoded, result.predictions, result.model
    page, order, verdicts, answers = Page(), result.by_need_of_attention(), [], {}
    if predictions is not None:
        verdicts = list(_verdicts(page, result, predictions, order))
        explained = {verdict.row for verdict in verdicts}
        answers = {
            row: Answer(
                predictions.verdicts[row],
                float(predictions.confidence[row]),
                bool(result.is_contrary[row]),
                "" if row in explained else _in_brief(result, predictions, row),
            )
            for row in order[:MAX_PIECES]
        }
    keys = piece_keys(corpus, encoded)
    pieces = piece_data(page, corpus, encoded, keys, answers, answers)
    for row in range(len(corpus))[:_HISTOGRAMS]:
        if pitch_class_shares(corpus.pieces[row]).any():
            page.figures[f"pitch_classes_{row + 1}"] = histogram(corpus, row, Key.numbered(keys[row]))
    concerned = [row for row in order if result.concern(row)]
    return page.render(
        "predict",
        corpus,
        findings,
        only_title=piece_title(corpus, 0) if len(corpus) == 1 else "",
        total=len(corpus),
        concerned=len(concerned),
        window=result.window,
        verdicts=verdicts,
        pieces=pieces | {"attention": concerned},
        method=describe_model(model),
    )


def _verdicts(
    page: Page, result: Attribution, predictions: Predictions, order: list[int]
) -> Iterator[Verdict]:
    size, drawn, shown = 0, 0, order[:MAX_CARDS]
    explained = {row: _evidence(result, predictions, row) for row in shown}
    for row, sides in telling_sides(page, result.corpus, explained):
        if size < _FIGURE_BYTES:
            figures = dict(_figures(result, predictions, row))
            size, drawn = size + sum(len(each.svg()) for each in figures.values()), drawn + 1
            page.figures |= figures
        yield _verdict(result, predictions, row, sides)
    page.limit(len(shown), drawn, "The first {} verdicts have charts", "evidence.csv has all passages")
    rest = "for the others, the table gives the runner-up and the telling bars"
    page.limit(
        len(order), MAX_CARDS, "The {} pieces that most need attention have their evidence laid out", rest
    )


def _figures(result: Attribution, predictions: Predictions, row: int) -> Iterator[tuple[str, Drawing]]:
    numbers = result.corpus.pieces[row].bars.number
    if result.sections:
        windows, classes = result.sections[row], list(map(str, predictions.classes))
        places = [f"{numbers[a]}–{numbers[b]}" for a, b in zip(windows.first, windows.last, strict=True)]
        found, first = windows.predictions, predictions.ranking[row].tolist()
        yield (
            f"windows_{row + 1}",
            window_bands(found.probabilities, found.is_refused, classes, places, first),
        )
    if (evidence := _evidence(result, predictions, row)) and len(evidence.bars):
        by_bar = np.bincount(evidence.bars, evidence.contributions, len(numbers))
        yield f"evidence_{row + 1}", evidence_bars(by_bar, numbers, evidence.winner, evidence.runner_up)


def _evidence(result: Attribution, predictions: Predictions, row: int) -> Evidence | None:
    """None for a refused piece, where bars that speak for a label would only mislead."""
    return result.evidence[row] if result.evidence and not predictions.is_refused[row] else None


def _sides(evidence: Evidence | None) -> dict[str, list[Passage]]:
    return (
        {evidence.winner: evidence.for_winner, evidence.runner_up: evidence.for_runner_up} if evidence else {}
    )


def _verdict(
    result: Attribution, predictions: Predictions, row: int, sides: dict[str, list[Telling]]
) -> Verdict:
    corpus, chances = result.corpus, predictions.probabilities[row]
    likeliest = np.argsort(-chances, kind="stable")[: 0 if predictions.is_refused[row] else _LABELS_RANKED]
    return Verdict(
        row,
        piece_title(corpus, row),
        piece_file(corpus, row),
        corpus.labels[row],
        [(str(predictions.classes[at]), float(chances[at])) for at in likeliest],
        predictions.verdicts[row],
        result.concern(row),
        [result.verdict_in_words(row), *([result.stretch_in_words(row)] if result.sections else [])],
        sides,
    )


def _in_brief(result: Attribution, predictions: Predictions, row: int) -> str:
    concern = result.concern(row)
    sentences = [f"{concern}."] if concern else []
    if not predictions.is_refused[row]:
        runner_up, chance = predictions.runners_up[row], predictions.runner_up_confidence[row]
        sentences.append(f"Runner-up: {clipped(str(runner_up))}, {chance:.0%}.")
    for label, passages in _sides(_evidence(result, predictions, row)).items():
        if passages:
            numbers = result.corpus.pieces[row].bars.number
            bars = dict.fromkeys(numbers[each.bar] for each in passages[:_BARS_NAMED])
            sentences.append(f"Bars for {clipped(label)}: {listed(bars)}.")
    return " ".join(sentences)


def telling_sides(
    page: Page, corpus: Corpus, explained: dict[int, Evidence | None]
) -> Iterator[tuple[int, dict[str, list[Telling]]]]:
    """Each row with its passages by label, in ever less detail, so that as many as possible have some."""
    wanted = [
        [
            each
            for side in _sides(evidence).values()
            for each in side[: _MAX_PASSAGES if rank < MAX_EXPLAINED else 1]
        ]
        for rank, evidence in enumerate(explained.values())
    ]
    pieces = (corpus.pieces[row] for row in explained)
    batches = ([_stretch(piece, each) for each in own] for piece, own in zip(pieces, wanted, strict=True))
    with closing(page.engraver.draft_each(batches, sum(map(len, wanted)))) as drafts:
        for (row, evidence), own in zip(explained.items(), wanted, strict=True):
            piece, left, sides = corpus.pieces[row], page.notation_left, {}
            drafted = dict(zip(own, next(drafts), strict=True)) if left > 0 else {}
            for label, side in _sides(evidence).items():
                page.limit(
                    len(side), _MAX_PASSAGES, "The strongest {} passages are shown", "see evidence.csv"
                )
                sides[label] = [
                    telling(page, piece, each, each in drafted and (left > 0.5 or not at), drafted.get(each))
                    for at, each in enumerate(side[:_MAX_PASSAGES])
                ]
            yield row, sides


def telling(page: Page, piece: Piece, passage: Passage, engrave: bool = True, drafted: Any = None) -> Telling:
    part = ""
    if passage.part >= 0 and len(piece.parts) > 1:
        part = piece.parts[passage.part]
        part = part if part and piece.parts.count(part) == 1 else f"part {piece.part_name(passage.part)}"
    if engrave:
        return Telling(passage, part, page.bars(_stretch(piece, passage), drafted))
    numbers = piece.bars.number
    place = place_of(numbers[passage.bar], numbers[passage.last_bar], piece.has_bars)
    return Telling(passage, part, Bars(place, None))


def _stretch(piece: Piece, passage: Passage) -> Stretch:
    """A single bar is engraved with the next, or at the end with the one before."""
    last = min(max(passage.last_bar, passage.bar + 1), len(piece.bars) - 1)
    return Stretch(piece, max(min(passage.bar, last - 1), 0), last, passage.rows)
