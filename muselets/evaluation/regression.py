"""Judging estimates of a number: what to hold out, the baselines, the errors and the intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
from sklearn.base import clone

from muselets.classifiers.regression import RidgeRegression
from muselets.cores import map_on_cores
from muselets.corpus import Corpus
from muselets.corpus.columns import MIN_UNITS, Column, Units, author_units, named_units, work_units
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.evaluation.cross_validation import Progress, first_tested
from muselets.evaluation.finished_folds import FinishedFolds
from muselets.evaluation.folds import CrossValidation, Folds, numbered_folds
from muselets.evaluation.trends import unexplained
from muselets.pipeline.encoder import Encoded, Prepared
from muselets.pipeline.regression import COVERAGE, Estimates, MusicRegressor
from muselets.training.devices import threads_for
from muselets.training.splits import assign_folds

BASELINES = {
    "median": "always the median of the training pieces",
    "mean": "always the mean of the training pieces",
    "length": "the numbers of bars and notes alone",
    "author": "the median of the same {}'s other pieces",
    "words": "the same words, weighted, with ridge regression",
}
_MIN_HELD_OUT_UNITS = 2
_CONFOUNDED = 0.1  # of the number's variance: authors who explain more, beyond chance, are held out whole
_STRATA = 4


class Errors(NamedTuple):
    mae: float
    mae_interval: tuple[float, float]
    unit_mae: float  # with every composer or group weighted equally
    median_error: float
    rmse: float
    r2: float | None  # None if the true values are all the same


@dataclass(frozen=True, eq=False)
class Trial:
    """A model and its baselines on pieces that none of them was trained on."""

    truth: np.ndarray
    units: np.ndarray
    estimates: Estimates  # of the first repeat
    answers: dict[str, np.ndarray]  # repeats x pieces, with NaN where untested; the model's are under ""

    def errors(self, name: str = "") -> Errors:
        misses = self.answers[name] - self.truth
        absolute, square = np.nanmean(np.abs(misses), axis=0), float(np.nanmean(misses**2))
        mae, half_width = _mean_and_half_width(absolute, self.units)
        return Errors(
            mae=mae,
            mae_interval=(max(mae - half_width, 0), mae + half_width),
            unit_mae=float(np.average(absolute, weights=_equal_per_unit(self.units))),
            median_error=float(np.nanmedian(np.abs(misses))),
            rmse=square**0.5,
            r2=1 - square / float(self.truth.var()) if np.ptp(self.truth) else None,
        )

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.answers if name]

    @property
    def coverage(self) -> float:
        return float(np.mean(np.abs(self.estimates.values - self.truth) <= self.estimates.half_widths))

    def clearly_beats(self, baseline: str) -> bool:
        """Whether the 95% interval of the gain, piece by piece, lies above zero."""
        theirs, ours = (np.abs(self.answers[name] - self.truth) for name in (baseline, ""))
        gain, half_width = _mean_and_half_width(np.nanmean(theirs - ours, axis=0), self.units)
        return gain > half_width and len(set(self.units.tolist())) > 1

    def half_width(self) -> float:
        """For a piece of a new unit."""
        return conformal_half_width(np.abs(self.answers[""] - self.truth), self.units)


def held_out_units(corpus: Corpus, column: Column, unit: str | None, cv: Any) -> tuple[Units, Units | None]:
    """What a fold keeps whole, and the authors, if training then has other pieces of a test piece's author.

    Authors are held out unless they are few and say little about the number, as three genres may.
    """
    assert column.numbers is not None
    authors = author_units(corpus, column)
    if not getattr(cv, "grouped", True):
        if unit is not None:
            raise MuseletsError("cv.grouped=false holds out single pieces, so unit would have no effect")
        return Units(np.unique(corpus.versions, return_inverse=True)[1], "piece"), authors
    if unit is not None:
        units = named_units(corpus, unit)
        splits_authors = authors and len(np.unique(np.c_[authors.ids, units.ids], axis=0)) > authors.size
        return units, authors if splits_authors else None
    if authors:
        by_chance = (authors.size - 1) / (len(corpus) - 1)
        explained = 1 - unexplained(column.numbers[:, None], authors.ids) - by_chance
        if authors.size >= MIN_UNITS or explained > _CONFOUNDED:
            return authors, None
    return work_units(corpus, column, authors), authors


def plan_number_folds(corpus: Corpus, numbers: np.ndarray, units: Units, cv: Any) -> Folds:
    """Folds that each span the range. Each unit is its own fold, once, where that takes no more fits."""
    if units.size < _MIN_HELD_OUT_UNITS:
        raise TooLittleDataError(f"All pieces form one {units.noun}, so nothing can be held out")
    if not isinstance(cv, CrossValidation):
        if not hasattr(cv, "split"):
            raise MuseletsError(f"cv must be a CrossValidation or a scikit-learn splitter, not {cv!r}")
        pairs = list(cv.split(numbers, numbers, units.ids if "Group" in type(cv).__name__ else None))
        return numbered_folds(corpus, units.ids, pairs, [])
    deals = [units.ids]
    if units.size > cv.folds * cv.repeats:
        strata = np.searchsorted(np.quantile(numbers, np.arange(1, _STRATA) / _STRATA), numbers)
        seeds = np.random.SeedSequence(cv.seed).generate_state(cv.repeats).tolist()
        deals = [assign_folds(strata, units.ids, cv.folds, seed) for seed in seeds]
    tests = (fold == number for fold in deals for number in np.unique(fold))
    return numbered_folds(corpus, units.ids, [(np.flatnonzero(~t), np.flatnonzero(t)) for t in tests], [])


class Dated(NamedTuple):
    """Pieces with all that the model and the baselines learn from."""

    prepared: Prepared
    numbers: np.ndarray
    sizes: np.ndarray  # pieces x 2: the logarithms of their numbers of bars and notes
    authors: np.ndarray | None

    @classmethod
    def of(cls, corpus: Corpus, prepared: Prepared, numbers: np.ndarray, authors: Units | None) -> "Dated":
        sizes = np.log1p(np.c_[corpus.bar_counts, corpus.note_counts])
        return cls(prepared, numbers, sizes, None if authors is None else authors.ids)

    def take(self, rows: np.ndarray) -> "Dated":
        authors = None if self.authors is None else self.authors[rows]
        return Dated(self.prepared[rows], self.numbers[rows], self.sizes[rows], authors)


def answer(model: MusicRegressor, trained: Encoded, train: Dated, test: Dated) -> Trial:
    """The estimates of a model that was fitted on `train`, and those of the baselines."""
    encoded, groups = model.encoder_.encode(test.prepared), train.prepared.groups
    estimates, median = model.estimates(encoded), float(np.median(train.numbers))
    answers = {"": estimates.values, "median": np.full(len(encoded), median)}
    answers["mean"] = np.full(len(encoded), model.mean_)
    answers["length"] = RidgeRegression().fit(train.sizes, train.numbers, groups).predict(test.sizes)
    if train.authors is not None and test.authors is not None:
        medians = {who: np.median(train.numbers[train.authors == who]) for who in set(train.authors.tolist())}
        answers["author"] = np.array([medians.get(who, median) for who in test.authors.tolist()])
    if model.topics is not None or not isinstance(model.regressor_, RidgeRegression):
        answers["words"] = (
            RidgeRegression().fit(trained.weights, train.numbers, groups).predict(encoded.weights)
        )
    assert test.prepared.groups is not None
    return Trial(
        test.numbers, test.prepared.groups, estimates, {n: each[None] for n, each in answers.items()}
    )


def cross_validate_numbers(
    model: MusicRegressor, pieces: Dated, finished: FinishedFolds, on_progress: Progress
) -> Trial:
    """Everything that learns is fitted inside the fold, and a fold's intervals come from the other folds."""
    folds = finished.folds

    def run(split: Any) -> Trial:
        own, train = clone(model), pieces.take(split.train)
        trained = own.fit_prepared(own.new_encoder().for_fold(), train.prepared, train.numbers)
        return answer(own, trained, train, pieces.take(folds.rows[split.test]))

    answers: dict[str, np.ndarray] = {}
    doubts, truth = np.full(folds.fold.shape, "", object), pieces.numbers[folds.rows]
    on_progress("Cross-validating", len(finished.results), len(folds.splits))
    threads = threads_for(model.encoder_.topics, model.regressor_)
    for trial in map_on_cores(run, folds.splits[len(finished.results) :], max_threads=threads):
        finished.add({"answers": trial.answers, "doubts": list(map(str, trial.estimates.doubts))})
        on_progress("Cross-validating", len(finished.results), len(folds.splits))
    for split, result in zip(folds.splits, finished.results, strict=True):
        for name, values in result["answers"].items():
            answers.setdefault(name, np.full(folds.fold.shape, np.nan))[split.repeat, split.test] = values[0]
        doubts[split.repeat, split.test] = result["doubts"]

    misses, half_widths = np.abs(answers[""] - truth), np.full(folds.fold.shape, np.nan)
    for repeat, _, test in folds.splits:
        if (others := ~np.isin(np.arange(len(truth)), test)).any():
            half_widths[repeat, test] = conformal_half_width(misses[:, others], folds.groups[others])
    values, half_widths, doubts = (first_tested(each, folds) for each in (answers[""], half_widths, doubts))
    return Trial(truth, folds.groups, Estimates(values, half_widths, doubts.tolist()), answers)


def conformal_half_width(misses: np.ndarray, units: np.ndarray) -> float:
    """The error that a piece of a new unit stays within with probability `COVERAGE`.

    `misses` is repeats x pieces. Every unit weighs the same, and the new one counts as missing by any amount
    (hierarchical conformal prediction). Fewer than nine units cannot bound that, and give their worst error.
    """
    tested = ~np.isnan(misses)
    weights = (_equal_per_unit(units) / tested.sum(axis=0) * tested)[tested]
    level = min(COVERAGE * (1 + 1 / len(np.unique(units))), 1)
    return float(np.quantile(misses[tested], level, weights=weights, method="inverted_cdf"))


def _equal_per_unit(units: np.ndarray) -> np.ndarray:
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return 1 / sizes[unit]


def _mean_and_half_width(values: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The mean over pieces, and half of its 95% interval by the jackknife over units."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) < 2:  # the interval is then for more pieces of this one unit
        unit, sizes = np.arange(len(values)), np.ones(len(values), int)
    without = (values.sum() - np.bincount(unit, values)) / np.maximum(len(values) - sizes, 1)
    freedom = max(len(sizes) - 1, 1)
    return float(values.mean()), float(stdtrit(freedom, 0.975) * np.sqrt(freedom * without.var()))
