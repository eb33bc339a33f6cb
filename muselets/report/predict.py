"""The report of `muselets predict`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from muselets.cores import available_cores
from muselets.corpus import Corpus
from muselets.corpus.workers import ReaderPool
from muselets.pipeline.evidence import Evidence, Passage
from muselets.pipeline.predictions import Predictions
from muselets.report.figures.bars import evidence_bars, window_bands
from muselets.report.figures.drawing import Drawing
from muselets.report.notation.engraver import Drafted, Stretch, draft_batch
from muselets.report.notation.excerpts import place_of
from muselets.report.page import (
    NOTATION_BYTES,
    Bars,
    Page,
    Report,
    clipped,
    piece_file,
    piece_title,
    steps_of,
)
from muselets.report.pieces import MAX_PIECES, Answer, histogram, piece_data, piece_keys, pitch_class_shares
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
_PIECES_PER_WORKER = 8  # fewer are engraved in less time than it takes to start one

Drafts = dict[Passage, Drafted]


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


def predict_report(result: Attribution, findings: Sequence[Finding], drafts: Drafts | None = None) -> Report:
    """`drafts` are from `draft_passages`, and only save time."""
    corpus, encoded, predictions, model = result.corpus, result.encoded, result.predictions, result.model
    page, order, verdicts, answers = Page(), result.by_need_of_attention(), [], {}
    if predictions is not None:
        verdicts = list(_verdicts(page, result, predictions, order, drafts or {}))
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
        steps_of(model),
        only_title=piece_title(corpus, 0) if len(corpus) == 1 else "",
        total=len(corpus),
        concerned=len(concerned),
        window=result.window,
        verdicts=verdicts,
        pieces=pieces | {"attention": concerned},
    )


def _verdicts(
    page: Page, result: Attribution, predictions: Predictions, order: list[int], drafts: Drafts
) -> Iterator[Verdict]:
    size, drawn, shown = 0, 0, order[:MAX_CARDS]
    explained = {row: _evidence(result, predictions, row) for row in shown}
    for row, sides in telling_sides(page, result.corpus, explained, drafts):
        if size < _FIGURE_BYTES:
            figures = dict(_figures(result, predictions, row))
            size, drawn = size + sum(len(each.svg()) for each in figures.values()), drawn + 1
            page.figures |= figures
        yield _verdict(result, predictions, row, sides)
    page.limit(len(shown), drawn, "The first {} verdicts have charts", "evidence.csv has all passages")
    rest = "for the others, the table gives the runner-up and the telling bars"
    what = "The {} pieces that most need attention have their evidence laid out"
    page.limit(len(order), MAX_CARDS, what, rest)


def _figures(result: Attribution, predictions: Predictions, row: int) -> Iterator[tuple[str, Drawing]]:
    numbers = result.corpus.pieces[row].bars.number
    if result.sections:
        windows, classes = result.sections[row], list(map(str, predictions.classes))
        places = [f"{numbers[a]}–{numbers[b]}" for a, b in zip(windows.first, windows.last, strict=True)]
        found, first = windows.predictions, predictions.ranking[row].tolist()
        bands = window_bands(found.probabilities, found.is_refused, classes, places, first)
        yield f"windows_{row + 1}", bands
    if (evidence := _evidence(result, predictions, row)) and len(evidence.bars):
        by_bar = np.bincount(evidence.bars, evidence.contributions, len(numbers))
        yield f"evidence_{row + 1}", evidence_bars(by_bar, numbers, evidence.winner, evidence.runner_up)


def _evidence(result: Attribution, predictions: Predictions, row: int) -> Evidence | None:
    """None for a refused piece, where bars that speak for a label would only mislead."""
    return result.evidence[row] if result.evidence and not predictions.is_refused[row] else None


def _sides(evidence: Evidence | None) -> dict[str, list[Passage]]:
    if evidence is None:
        return {}
    return {evidence.winner: evidence.for_winner, evidence.runner_up: evidence.for_runner_up}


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


def draft_passages(result: Attribution, explained: Iterable[tuple[int, Evidence]]) -> Drafts:
    """Engrave in other processes, as verovio holds the GIL. `explained` comes by need of attention."""
    workers, drafts, size = (
        min(available_cores(), min(len(result.corpus), MAX_CARDS) // _PIECES_PER_WORKER),
        {},
        0,
    )
    if workers < 2 or result.predictions is None:
        return {}
    wanted: list[list[Passage]] = []

    def keep(done: Iterable[tuple[Any, list[Drafted] | None]]) -> int:
        """What a worker failed at is left to the page, where the error shows."""
        new = {
            each: own for (at, _), found in done for each, own in zip(wanted[at], found or (), strict=False)
        }
        drafts.update(new)
        return sum(own.engraving.size for _, own in new.values() if own)

    with closing(ReaderPool(draft_batch, workers)) as pool:
        for rank, (row, evidence) in enumerate(islice(explained, MAX_CARDS)):
            piece, most = result.corpus.pieces[row], _engraved(rank, 1 - size / NOTATION_BYTES)
            sides = () if result.predictions.is_refused[row] else _sides(evidence).values()
            wanted.append([each for side in sides for each in side[:most]])
            if wanted[rank]:
                size += keep(pool.submit([(rank, [_stretch(piece, each) for each in wanted[rank]])]))
        keep(pool.remaining())
    return drafts


def telling_sides(
    page: Page, corpus: Corpus, explained: Mapping[int, Evidence | None], drafts: Drafts
) -> Iterator[tuple[int, dict[str, list[Telling]]]]:
    """Each row with its passages by label."""
    for rank, (row, evidence) in enumerate(explained.items()):
        piece, engraved, sides = corpus.pieces[row], _engraved(rank, page.notation_left), {}
        for label, side in _sides(evidence).items():
            page.limit(len(side), _MAX_PASSAGES, "The strongest {} passages are shown", "see evidence.csv")
            sides[label] = [
                telling(page, piece, each, at < engraved, drafts.get(each))
                for at, each in enumerate(side[:_MAX_PASSAGES])
            ]
        yield row, sides


def _engraved(rank: int, budget_left: float) -> int:
    """How many passages for each side: ever fewer, so that as many pieces as possible have some."""
    return _MAX_PASSAGES if rank < MAX_EXPLAINED and budget_left > 0.5 else int(budget_left > 0)


def telling(
    page: Page, piece: Piece, passage: Passage, engrave: bool = True, drafted: Drafted | None = None
) -> Telling:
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
