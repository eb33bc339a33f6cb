"""Learning to estimate a number, such as a year, and judging how well that goes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from muselets.corpus import Corpus, seen_in
from muselets.corpus.columns import Column, Units, named_units, read_column
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.evaluation.finished_folds import FinishedFolds
from muselets.evaluation.folds import CrossValidation, Folds
from muselets.evaluation.regression import (
    BASELINES,
    Dated,
    Trial,
    answer,
    cross_validate_numbers,
    held_out_units,
    plan_number_folds,
)
from muselets.evaluation.topic_summary import TopicSummary, summarise_topics
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.regression import COVERAGE, MusicRegressor
from muselets.sentences import Finding, counted, listed
from muselets.studies.estimation import Estimation, amount, cells_in, estimate, interval_metrics
from muselets.studies.result import Result, corpus_metrics, corpus_tables
from muselets.studies.study import Hooks, without_test_split
from muselets.studies.study_tables import topic_tables
from muselets.studies.trends import Trends, design_for, encoded_trends
from muselets.tables import Table, piece_table

_MIN_PIECES = 6
_UNITS_FOR_INTERVALS = round(COVERAGE / (1 - COVERAGE))
_SCORES = ["pieces", "name", "kind", "mae", "mae_low", "mae_high", "unit_mae", "median_error", "rmse", "r2"]


@dataclass(frozen=True, eq=False)
class TestSet:
    """A test split or a second corpus."""

    __test__ = False  # not one of pytest's

    name: str
    estimation: Estimation
    seen: list[str]  # for each piece "", or the training piece, group or author that it repeats
    trial: Trial | None  # on the pieces that repeat no piece or group
    known_authors: int  # how many of those have an author that training has


@dataclass(frozen=True, eq=False, repr=False)
class RegressionStudy(Result):
    """What `run_regression` found. `to_frames()` has it as DataFrames, and `write(folder)` as files."""

    whole_corpus: Corpus
    corpus: Corpus  # the training pieces: those with a number, outside any test split
    column: Column  # of the whole corpus
    model: MusicRegressor  # fitted on all of `corpus`, with intervals
    encoded: Encoded  # `corpus` as that model sees it
    topics: list[TopicSummary]
    units: Units  # what the folds keep whole
    shared_authors: Units | None  # if folds train and test on the same author
    folds: Folds
    validation: Trial
    undated: Estimation | None  # for the pieces without a number
    test: TestSet | None
    trends: Trends | None

    @property
    def name(self) -> str:
        """The regressor's, in tables."""
        return type(self.model.regressor_).__name__.lower().replace("ridgeregression", "ridge")

    @property
    def trials(self) -> dict[str, Trial]:
        found = {"cv": self.validation, "test": self.test and self.test.trial}
        return {name: trial for name, trial in found.items() if trial}

    def tables(self) -> dict[str, Table]:
        corpus, folds, trial = self.corpus, self.folds, self.validation
        columns: dict[str, Any] = {"group": corpus.groups + 1, "unit": self.units.ids + 1}
        for repeat, fold in enumerate(folds.fold, start=1):
            columns[f"fold_in_repeat_{repeat}"] = numbers = np.zeros(len(corpus), int)
            numbers[folds.rows] = fold + 1
        compared = {"actual": trial.truth, "error": trial.estimates.values - trial.truth}
        tables = corpus_tables(self.whole_corpus) | {
            "folds": piece_table(corpus, columns),
            "scores": Table(_SCORES, list(self._score_rows())),
            "predictions": piece_table(corpus, trial.estimates.columns() | compared, folds.rows),
        }
        if any(self.units.names):
            tables["unit_errors"] = Table(
                [self.units.noun, "pieces", "actual", "predicted", "mae"], self._unit_rows()
            )
        if self.undated:
            tables["estimates"] = self.undated.tables()["predictions"]
        if self.test:
            tested = self.test.estimation
            columns = tested.estimates.columns() | {"seen_in_training": self.test.seen}
            tables["test_predictions"] = piece_table(tested.corpus, columns)
            if not tested.corpus.pieces.shares_store(corpus.pieces):
                tables |= corpus_tables(tested.corpus, "test_")
        tables |= topic_tables(corpus, self.encoded, self.topics) if self.topics else {}
        return tables | (self.trends.tables() if self.trends else {}) | self.encoded.own_tables(corpus)

    def metrics(self) -> dict[str, Any]:
        counts = self.encoded.counts
        about = {"target": self.column.name, "regressor": self.name, "held_out": self.units.noun}
        metrics = {
            "corpus": corpus_metrics(self.whole_corpus),
            "words": {"vocabulary": counts.shape[1], "tokens": int(counts.sum(dtype=np.float64))},
            "regression": about | _trial_metrics(self.validation) | interval_metrics(self.model),
            "cv": {"folds": self.folds.count, "repeats": len(self.folds.fold), "units": self.units.size},
        }
        if self.test and self.test.trial:
            metrics["test"] = {"regression": _trial_metrics(self.test.trial)}
        return metrics | (self.trends.metrics() if self.trends else {})

    def findings(self) -> list[Finding]:
        model, units, name = self.model, self.units, self.column.name
        findings = self.column.findings(self.whole_corpus)
        if self.undated:
            findings.append(Finding(f"estimates.csv has a {name} for each piece that was left out."))
        held = f"Each of the {units} was held out whole"
        if self.folds.count == units.size:
            findings.append(Finding(f"{held}, in turn."))
        elif len(np.unique(np.c_[self.folds.groups, self.folds.fold.T], axis=0)) <= units.size:
            findings.append(Finding(f"{held}, in {self.folds.count} folds."))
        else:
            findings.append(Finding(f"The folds split a {units.noun}'s pieces, so the error runs low.", True))
        if self.folds.splits_groups:
            findings.append(
                Finding("The folds put pieces of one group on both sides, so errors run low.", True)
            )
        if authors := self.shared_authors:
            text = f"Training had other pieces of the same {authors.noun}; a new one may fare worse."
            findings.append(Finding(text, True))
        findings += self._trial_findings(self.validation, f"On unseen {units.noun}s")
        assert model.half_width_ is not None
        reach = amount(model, model.half_width_)
        text = f"A new piece's {COVERAGE:.0%} interval reaches {reach} to either side."
        if units.size < _UNITS_FOR_INTERVALS:
            findings.append(
                Finding(f"{text} That is the largest error seen: {units} cannot promise more.", True)
            )
        else:
            coverage = f"{self.validation.coverage:.0%}"
            findings.append(
                Finding(f"{text} Set without a piece's fold, it held for {coverage} of the pieces.")
            )
        if self.test:
            findings += self._test_findings(self.test)
        return findings + [
            each for each in (self.trends.findings() if self.trends else []) if each not in findings
        ]

    def _trial_findings(self, trial: Trial, where: str) -> Iterator[Finding]:
        model, errors = self.model, trial.errors()
        low, high = map(model.shown_error, errors.mae_interval)
        yield Finding(
            f"{where}, the mean error in {model.target_} is {amount(model, errors.mae)} (95% interval "
            f"{low} to {high}), and half of the pieces are within {amount(model, errors.median_error)}."
        )
        figures = {name: amount(model, trial.errors(name).mae) for name in trial.baselines}
        beaten = [name for name in trial.baselines if trial.clearly_beats(name)]
        # Holding a unit out moves either constant away from it, so beating only one of them shows nothing.
        if unbeaten := [name for name in ("median", "mean") if name not in beaten]:
            text = (
                f"That is not clearly better than {BASELINES[unbeaten[0]]}, at {figures[unbeaten[0]]}: "
                f"the model has not been shown to tell the {model.target_}."
            )
            yield Finding(text, True)
            return
        yield Finding(f"It clearly beats these baselines: {listed(f'{n} ({figures[n]})' for n in beaten)}.")
        for name in trial.baselines:
            if name not in beaten:
                what = BASELINES[name].format(self.shared_authors.noun if self.shared_authors else "")
                yield Finding(
                    f"It does not clearly beat the {name} baseline ({what}), at {figures[name]}.", True
                )

    def _test_findings(self, test: TestSet) -> Iterator[Finding]:
        if test.trial is None:
            yield Finding(
                f"There is no score on {test.name}: it has no new piece with a {self.column.name}.", True
            )
        else:
            yield from self._trial_findings(test.trial, f"On {test.name}")
        if test.known_authors:
            pieces = counted(test.known_authors, "piece")
            yield Finding(
                f"Training shares a {self.units.noun} with {pieces} there, which may lower that error.", True
            )
        if repeats := [test.estimation.corpus.name(row) for row, seen in enumerate(test.seen) if seen]:
            yield Finding(
                f"Not scored, for repeating a training piece or its group: {listed(repeats, 3)}.", True
            )

    def _unit_rows(self) -> list[list[object]]:
        trial = self.validation
        units, unit, sizes = np.unique(trial.units, return_inverse=True, return_counts=True)
        values = trial.truth, trial.estimates.values, np.abs(trial.estimates.values - trial.truth)
        means = np.array([np.bincount(unit, each) / sizes for each in values]).T
        return [[self.units.names[units[at]], int(sizes[at]), *means[at]] for at in np.argsort(means[:, 0])]

    def _score_rows(self) -> Iterator[list[object]]:
        for pieces, trial in self.trials.items():
            for name in trial.answers:
                mae, interval, *others = trial.errors(name)
                yield [
                    pieces,
                    name or self.name,
                    "baseline" if name else "regressor",
                    mae,
                    *interval,
                    *others,
                ]

    def __repr__(self) -> str:
        lines = (text for text, _ in self.findings())
        return "\n".join([f"<Regression on {len(self.corpus):,} pieces>", *lines])


def run_regression(
    corpus: Corpus,
    model: MusicRegressor,
    target: str,
    *,
    cv: Any = None,
    unit: str | None = None,
    by: str | None = None,
    second: Corpus | None = None,
    hooks: Hooks | None = None,
) -> RegressionStudy:
    """Fit and judge a copy of `model`, as `muselets train target=COLUMN` does. Nothing is written.

    Parameters
    ----------
    corpus : Corpus
        If its label table has a test split, those pieces are held back and scored too.
    model : MusicRegressor
    target : str
        The column that holds the numbers.
    cv : CrossValidation, scikit-learn splitter or None
        None is 10 folds, three times, or else each of up to 30 units in turn.
    unit : str or None
        The column whose values are held out whole, or "group". None is the composer, label or folder.
    by : str or None
        A column against which to set the topics and words.
    second : Corpus or None
        Another corpus on which to score the final model.
    hooks : Hooks or None
        For progress, logs and snapshots.
    """
    hooks = hooks or Hooks()
    cv, model, whole_corpus = CrossValidation() if cv is None else cv, clone(model), corpus
    model.check()
    column = read_column(corpus, target, "target")
    if column.numbers is None:
        example = next(filter(None, column.cells.tolist()), "")[:40]
        holds = f"text such as '{example}'. To predict that, set data.columns.label" if example else "nothing"
        raise MuseletsError(f"target={target} needs numbers or years, and that column holds {holds}")
    test_corpus = without_test_split(corpus)[1]
    if test_corpus is not None and second is not None:
        raise MuseletsError(
            "There is both a test split and data.test_path. To use the second, set data.columns.split=null"
        )
    is_training = np.array(corpus.splits, str) != "test"
    rows = np.flatnonzero(is_training & column.known)
    corpus, numbers = corpus.take(rows), column.numbers[rows]
    if len(rows) < _MIN_PIECES or not np.ptp(numbers):
        raise TooLittleDataError(f"target={target} needs {_MIN_PIECES} pieces or more, with different values")
    units, authors = held_out_units(corpus, column[rows], unit, cv)
    folds = plan_number_folds(corpus, numbers, units, cv)
    design = None if by is None else design_for(corpus, by, unit)
    settings = {"target": target, "unit": units.noun}
    finished = FinishedFolds(hooks.snapshot, model, corpus, folds, settings, hooks.on_warning)

    hooks.on_progress("Making words", 0, None)
    prepared = replace(model.new_encoder().prepare(corpus), groups=units.ids)
    hooks.on_progress("Making words", 1, 1)
    pieces = Dated.of(corpus, prepared, numbers, authors)
    monitor = hooks.monitor("Fitting the model", "", hooks.snapshot)
    encoded = model.fit_prepared(model.new_encoder(), prepared, numbers, monitor)
    hooks.on_progress("Fitting the model", 1, 1)
    validation = cross_validate_numbers(model, pieces, finished, hooks.on_progress)
    model.target_, model.is_year_, model.half_width_ = column.name, column.is_year, validation.half_width()
    model.median_error_ = validation.errors().median_error

    undated, test = whole_corpus.take(is_training & ~column.known), None
    if (held_back := second if test_corpus is None else test_corpus) is not None:
        name = "the second corpus" if test_corpus is None else "the test split"
        test = _test_set(name, estimate(model, held_back, passages=0), corpus, encoded, pieces, units)
    return RegressionStudy(
        whole_corpus=whole_corpus,
        corpus=corpus,
        column=column,
        model=model,
        encoded=encoded,
        topics=summarise_topics(encoded, corpus, design),
        units=units,
        shared_authors=authors,
        folds=folds,
        validation=validation,
        undated=estimate(model, undated, passages=0) if len(undated) else None,
        test=test,
        trends=encoded_trends(corpus, design, encoded) if design else None,
    )


def _test_set(
    name: str, tested: Estimation, corpus: Corpus, encoded: Encoded, train: Dated, units: Units
) -> TestSet:
    seen = seen_in(tested.corpus, corpus)
    if not len(rows := np.flatnonzero((np.array(seen, str) == "") & ~np.isnan(tested.truth))):
        return TestSet(name, tested, seen, None, 0)
    ours, theirs = cells_in(corpus, units.noun), cells_in(tested.corpus, units.noun)
    ids = named_units(tested.corpus, units.noun).ids if any(theirs) else tested.corpus.groups
    test = Dated.of(tested.corpus, replace(tested.encoded.prepared, groups=ids), tested.truth, None)
    known_authors = int(np.isin(theirs[rows], ours[ours != ""]).sum())
    return TestSet(name, tested, seen, answer(tested.model, encoded, train, test.take(rows)), known_authors)


def _trial_metrics(trial: Trial) -> dict[str, Any]:
    baselines = {name: trial.errors(name).mae for name in trial.baselines}
    more = {"baseline_mae": baselines["median"], "baselines": baselines, "coverage": trial.coverage}
    return {"pieces": len(trial.truth)} | trial.errors()._asdict() | more
