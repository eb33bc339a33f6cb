"""Labelling new pieces with a fitted model, and finding the bars that show it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.cores import map_on_cores
from muselets.corpus import Corpus, Skipped
from muselets.errors import MuseletsError
from muselets.evaluation.findings import performance_findings, source_findings
from muselets.evaluation.scores import Scores, score
from muselets.evaluation.strangers import stranger_findings, stranger_metrics
from muselets.pipeline.encoder import Encoded, threads_among
from muselets.pipeline.evidence import Evidence, explain_each
from muselets.pipeline.model import MusicModel
from muselets.pipeline.predictions import MOSTLY_UNKNOWN, NONE_OF_THESE, UNDECIDED, Predictions
from muselets.pipeline.sections import Sections, bar_range, judge_sections, stretch_temperature, windows
from muselets.score.batch import batches
from muselets.score.limits import MAX_WINDOWS
from muselets.sentences import Finding, counted, listed
from muselets.studies.result import Result, corpus_metrics, corpus_tables
from muselets.tables import Table, piece_table

_EVIDENCE = ["path", "tune", "speaks_for", "part", "part_name", "bar", "last_bar", "share", "words", "notes"]

_WINDOWS = ["path", "tune", "first_bar", "last_bar", "predicted", "verdict", "typicality", "confidence"]
_FOREIGN = ["foreign_first_bar", "foreign_last_bar", "foreign_label", "own_works_as_foreign"]
_RARELY = 0.1
_STRETCHES_NAMED = 3
_DOUBTS = {
    "small margin": "the two are nearly as likely",
    "most words are unknown": "most of its patterns are new to the model",
}


@dataclass(frozen=True, eq=False, repr=False)
class Attribution(Result):
    """What `attribute` found. `to_frames()` has it as DataFrames, and `write(folder)` as files."""

    model: MusicModel
    classifier: str | None  # None for a model without one
    corpus: Corpus
    encoded: Encoded
    predictions: Predictions | None
    evidence: list[Evidence]  # for each piece, or empty
    window: int | None = None
    sections: list[Sections] = field(default_factory=list)  # for each piece, if a `window` was asked for
    bars: str = ""  # the range that each piece was cut to, if any

    @cached_property
    def scores(self) -> Scores | None:
        """On the pieces that have one of the model's labels."""
        if self.predictions is None:
            return None
        classes, labels = self.predictions.classes.astype(str), np.array(self.corpus.labels, str)
        if not len(rows := np.flatnonzero(np.isin(labels, classes))):
            return None
        order = np.argsort(classes)
        truth = order[np.searchsorted(classes[order], labels[rows])]
        return score(self.predictions.ranking[None, rows, 0], truth, self.corpus.groups[rows], classes)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        found = self.predictions
        columns = {} if found is None else found.columns()
        columns |= self.encoded.topic_columns() | ({} if found is None else found.probability_columns())
        if found and self.sections:
            worst = [self.foreign_stretch(row) or ("",) * 4 for row in range(len(self.corpus))]
            columns |= dict(zip(_FOREIGN, zip(*worst, strict=True), strict=True))
        tables = corpus_tables(self.corpus) | {"predictions": piece_table(self.corpus, columns)}
        if self.evidence:
            tables["evidence"] = evidence_table(self.corpus, self.evidence)
        if found and self.sections:
            tables["windows"] = Table([*_WINDOWS, *found.probability_columns()], self._window_rows)
        return tables | self.encoded.own_tables(self.corpus)

    def tables(self) -> dict[str, Table]:
        return self._tables

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"corpus": corpus_metrics(self.corpus), "classifier": self.classifier}
        if self.predictions:
            metrics["unsure"] = sum(map(bool, self.predictions.doubts))
            metrics |= {"verdicts": dict(Counter(self.predictions.verdicts))} | stranger_metrics(self.model)
        if self.scores:
            metrics |= {"scored_pieces": int(self.scores.confusion.sum())} | self.scores.metrics()
        return metrics | {name: table.metrics for name, table in self.tables().items() if table.metrics}

    def findings(self) -> list[Finding]:
        notes = [Finding(table.note) for table in self.tables().values() if table.note]
        if (found := self.predictions) is None:
            text = "This checkpoint has no classifier, so predictions.csv holds topic mixtures only."
            return [Finding(text, True), *notes]
        findings = [Finding(self._verdicts_in_words(found)), *stranger_findings(self.model)]
        findings += [*source_findings(found), *self._section_findings()]
        findings += performance_findings(self.corpus, self.model)
        if self.scores:
            pieces = f"the {counted(int(self.scores.confusion.sum()), 'piece')} filed under its labels"
            text = f"The model {self.scores.in_words(pieces)}"
            findings.append(Finding(f"{text} Any piece that it was trained on flatters that figure."))
        return findings + notes

    def explain(
        self, passages: int, on_progress: Callable[[str, int, int], None]
    ) -> Iterator[tuple[int, Evidence]]:
        """Find each row's evidence, by need of attention. Once all are drawn, they are in `evidence`."""
        if self.classifier and passages:
            rows, found = self.by_need_of_attention(), {}
            for row, evidence in zip(
                rows, explain_each(self.model, self.encoded, rows, self.classifier, passages), strict=True
            ):
                found[row] = evidence
                on_progress("Finding telling bars", len(found), len(rows))
                yield row, evidence
            self.evidence[:] = map(found.__getitem__, range(len(rows)))

    def foreign_stretch(self, row: int) -> tuple[str, str, str, float | None] | None:
        """The bars of a piece that speak most for another label, that label, and `Sections.own_share`."""
        sections, numbers = self.sections[row], self.corpus.pieces[row].bars.number
        if (at := sections.most_foreign) is None:
            return None
        label = str(sections.predictions.labels[at])
        return numbers[sections.first[at]], numbers[sections.last[at]], label, sections.own_share

    def stretch_in_words(self, row: int) -> str:
        if (stretch := self.foreign_stretch(row)) is None:
            return f"No stretch of {self.window} bars speaks for another label."
        text, share = f"{self._stretch_named(row)}.", stretch[3]
        if share is None:
            return f"{text} How often that happens in works of known label was not measured."
        how_many = f"{share:.0%}" if share >= 0.005 else "none"
        lesson = "That is unusual" if share < _RARELY else "That alone means little"
        return f"{text} {lesson}: {how_many} of the works of known label have a stretch that strays as far."

    def verdict_in_words(self, row: int) -> str:
        found = self.predictions
        assert found is not None
        verdict, part = found.verdicts[row], f" on bars {self.bars}" if self.bars else ""
        if verdict == UNDECIDED:
            verdict += f" between {found.labels[row]} and {found.runners_up[row]}"
            verdict += f", as {_DOUBTS.get(found.doubts[row], found.doubts[row])}"
        elif verdict != NONE_OF_THESE:
            verdict += f", with a confidence of {found.confidence[row]:.0%} among the model's labels"
        text = f"The verdict{part}: {verdict}."
        return f"{text} The piece is {comparison}." if (comparison := found.comparison(row)) else text

    @cached_property
    def is_contrary(self) -> np.ndarray:
        """Whether each piece is filed under one of the model's labels, and gets another as its verdict."""
        if (found := self.predictions) is None:
            return np.zeros(len(self.corpus), bool)
        filed, verdicts = np.array(self.corpus.labels, str), np.array(found.verdicts)
        return np.isin(verdicts, found.classes) & np.isin(filed, found.classes) & (filed != verdicts)

    def concern(self, row: int) -> str:
        """Why a piece needs a second look, or "" if it does not."""
        return self._concerns[row][1]

    def by_need_of_attention(self) -> list[int]:
        """Rows: the contrary, the undecided, the refused, the mixed, then the least confident."""
        if (found := self.predictions) is None:
            return list(range(len(self.corpus)))
        ranks = np.array([rank for rank, _ in self._concerns])
        return np.lexsort((found.confidence, ranks)).tolist()

    @cached_property
    def _concerns(self) -> list[tuple[int, str]]:
        found = self.predictions

        def ranked(row: int) -> tuple[int, str]:
            if found is None:
                return 4, ""
            if self.is_contrary[row]:
                return 0, f"Filed under {self.corpus.labels[row]}"
            if found.verdicts[row] == UNDECIDED:
                if found.unknown_share[row] > MOSTLY_UNKNOWN:
                    return 1, "Most of its patterns are new to the model"
                return 1, f"Close between {found.labels[row]} and {found.runners_up[row]}"
            if found.is_refused[row]:
                return 2, "Unlike the pieces that the model learned from"
            share = self.sections[row].own_share if self.sections else None
            if share is not None and share < _RARELY:
                return 3, self._stretch_named(row)
            return 4, ""

        return list(map(ranked, range(len(self.corpus))))

    def _stretch_named(self, row: int) -> str:
        stretch = self.foreign_stretch(row)
        assert stretch is not None
        first, last, label, _ = stretch
        unit = "Bars" if self.corpus.pieces[row].has_bars else "The seconds from"
        return f"{unit} {first} to {last} speak for {label}"

    def _verdicts_in_words(self, found: Predictions) -> str:
        if len(found.verdicts) == 1:
            return self.verdict_in_words(0)
        tally = listed(f"{verdict} ({count:,})" for verdict, count in Counter(found.verdicts).most_common())
        return f"The verdicts on bars {self.bars}: {tally}." if self.bars else f"The verdicts: {tally}."

    def _section_findings(self) -> list[Finding]:
        if len(self.sections) == 1:
            return [Finding(self.stretch_in_words(0))]
        # Only a piece with a label has stretches that are foreign to it.
        shares = {
            row: each.own_share
            for row, each in enumerate(self.sections)
            if each.own_share is not None and self.predictions and not self.predictions.doubts[row]
        }
        decided = self.predictions.doubts.count("") if self.predictions else 0
        rare = sorted((row for row in shares if shares[row] < _RARELY), key=shares.__getitem__)
        if not shares:
            return [Finding("windows.csv has the verdict on each stretch.")] if self.sections else []
        text = (
            f"{len(rare):,} of the {decided:,} pieces that got a label {'has' if len(rare) == 1 else 'have'} "
            "a stretch that speaks unusually strongly for another. Chance alone would give about "
            f"{_RARELY * decided:,.0f}. See windows.csv."
        )
        named = (f"{self.corpus.name(row)}: {self.stretch_in_words(row)}" for row in rare[:_STRETCHES_NAMED])
        return [Finding(text), *map(Finding, named)]

    def _window_rows(self) -> Iterator[list[object]]:
        corpus = self.corpus
        for row, sections in enumerate(self.sections):
            columns, numbers = sections.predictions.columns(), corpus.pieces[row].bars.number
            for at, chances in enumerate(sections.predictions.probabilities):
                bars = numbers[sections.first[at]], numbers[sections.last[at]]
                cells = (columns[name][at] for name in _WINDOWS[4:])
                yield [corpus.paths[row], corpus.tunes[row], *bars, *cells, *chances]


def evidence_table(corpus: Corpus, evidence: list[Evidence]) -> Table:
    def rows() -> Iterator[list[object]]:
        for path, tune, piece, found in zip(corpus.paths, corpus.tunes, corpus.pieces, evidence, strict=True):
            for each in found.for_winner + found.for_runner_up:
                part = ["all", ""] if each.part < 0 else [each.part + 1, piece.parts[each.part]]
                bars = piece.bars.number[each.bar], piece.bars.number[each.last_bar]
                yield [path, tune, each.label, *part, *bars, each.share, "; ".join(each.words), each.notes]

    return Table(_EVIDENCE, rows)


def attribute(
    model: MusicModel,
    corpus: Corpus,
    *,
    classifier: str | None = None,
    passages: int = 3,
    window: int | None = None,
    bars: str | tuple[int, int] | None = None,
    on_progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> Attribution:
    """Label a corpus, as `muselets predict` does. Nothing is written.

    Parameters
    ----------
    model : MusicModel
        Fitted, or from `load`.
    corpus : Corpus
    classifier : str or None
        One of the model's. None is its best.
    passages : int
        How many to list for each piece's winner and runner-up. 0 skips the evidence.
    window : int or None
        Also judge each stretch of this many bars.
    bars : str, pair or None
        Judge only these bars of each piece, by their printed numbers, as in "30-60".
    """
    check_whole("passages", passages, 0)
    if window is not None:
        check_whole("window", window, 1)
        model.classifier_name(classifier)
    if bars is not None:
        corpus = _cut_to(corpus, bars)
    if window:
        corpus = _within_window_limit(corpus, window)
    has_topics_only = not (model.classifiers_ or classifier or model.topics is None)
    name = None if has_topics_only else model.classifier_name(classifier)
    encoded, temperatures = model.encode(corpus), None
    if name and bars is not None:
        temperatures = np.array([[stretch_temperature(model, name, count)] for count in corpus.bar_counts])
    predictions = model.predictions(encoded, name, temperatures) if name else None
    sections: list[Sections] = []
    if name and predictions and window:
        winners = iter(predictions.ranking[:, 0].tolist())
        jobs = ((batch, list(islice(winners, len(batch)))) for batch in batches(corpus.pieces))
        threads = threads_among(model.words, model.encoder_.topics, model.classifiers_[name])
        for found in map_on_cores(
            lambda job: judge_sections(model, job[0], window, job[1], name), jobs, max_threads=threads
        ):
            sections += found
            on_progress("Judging windows", len(sections), len(corpus))
    asked = "" if bars is None else "-".join(map(str, bars)) if isinstance(bars, list | tuple) else str(bars)
    result = Attribution(model, name, corpus, encoded, predictions, [], window, sections, asked)
    list(result.explain(passages, on_progress))
    return result


def _within_window_limit(corpus: Corpus, size: int) -> Corpus:
    """A piece with too many windows is skipped."""
    long = np.flatnonzero(corpus.bar_counts > MAX_WINDOWS).tolist()
    if not (rows := [row for row in long if len(windows(corpus.pieces[row], size)[0]) > MAX_WINDOWS]):
        return corpus
    reason = f"it has more than {MAX_WINDOWS:,} windows, the limit. Choose a larger window, or some bars"
    if len(rows) == len(corpus):
        raise MuseletsError(f"{corpus.paths[0]}: {reason}")
    skipped = [*corpus.skipped, *(Skipped(corpus.paths[row], corpus.tunes[row], reason) for row in rows)]
    return replace(corpus.take(np.setdiff1d(np.arange(len(corpus)), rows)), skipped=skipped)


def _cut_to(corpus: Corpus, bars: Any) -> Corpus:
    """Each piece's excerpt. A piece that has no notes there is skipped."""
    excerpts, skipped = {}, list(corpus.skipped)
    for row, piece in enumerate(corpus.pieces):
        if isinstance(span := bar_range(piece, bars), str):
            skipped.append(Skipped(corpus.paths[row], corpus.tunes[row], span))
        else:
            excerpts[row] = piece.excerpt(*span)
    if not excerpts:
        raise MuseletsError(f"{skipped[-1].path}: {skipped[-1].reason}")
    pieces: Any = list(excerpts.values())
    bar_counts, note_counts = np.array([(len(each.bars), len(each.notes)) for each in pieces]).T
    cut = corpus.take(list(excerpts))
    return replace(cut, pieces=pieces, bar_counts=bar_counts, note_counts=note_counts, skipped=skipped)
