"""The whole study of a corpus: features, held-out perplexity, cross-validation, and the final model."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from muselets.classifiers.calibration import fit_temperature, probabilities
from muselets.corpus import Corpus
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.evaluation.candidate import acceptance_rates, against_the_rest
from muselets.evaluation.cross_validation import Progress, Validation, cross_validate, first_tested
from muselets.evaluation.findings import study_findings
from muselets.evaluation.finished_folds import FinishedFolds
from muselets.evaluation.folds import UNTESTED, CrossValidation, Folds, plan_folds
from muselets.evaluation.held_back import HeldBack, score_held_back
from muselets.evaluation.likeness import LabelTree, label_tree
from muselets.evaluation.profile_grid import ProfileGrid, check_grid, profile_grid
from muselets.evaluation.topic_summary import TopicSummary, summarise_topics
from muselets.pipeline.encoder import Encoded, Prepared
from muselets.pipeline.model import MusicModel
from muselets.pipeline.predictions import Predictions
from muselets.sentences import Finding
from muselets.studies.result import Result, check_test_labels
from muselets.studies.study_tables import study_metrics, study_tables
from muselets.studies.trends import Trends, design_for, encoded_trends
from muselets.tables import Table
from muselets.topics.base import TopicModel
from muselets.training.monitor import Monitor
from muselets.training.splits import holdout


class Perplexity(NamedTuple):
    perplexity: float
    pieces: int  # held out
    unseen_share: float  # of their words, which perplexity leaves out


@dataclass(frozen=True)
class Hooks:
    """How a caller follows a study. Nothing here changes its results."""

    on_progress: Progress = lambda stage, done, total: None
    on_warning: Callable[[str], None] = lambda sentence: None  # for what should not wait until the end
    logger: Callable[[str], Any] = lambda fit: None  # gives the Lightning logger for each of the final fits
    snapshot: Path | None = None  # where a long study keeps the fit and the folds from which it resumes

    @property
    def heldout_snapshot(self) -> Path | None:
        """The same for the second fit, which leaves a tenth out."""
        return self.snapshot and self.snapshot.with_name(f".{self.snapshot.name}.heldout")

    def monitor(self, stage: str, fit: str, snapshot: Path | None) -> Monitor:
        def on_round(number: int, metrics: dict[str, float]) -> None:
            self.on_progress(stage, number, None)

        return Monitor(
            on_round=on_round, snapshot=snapshot, logger=self.logger(fit), on_warning=self.on_warning
        )


@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """What `run_study` found. `to_frames()` has it as DataFrames, and `write(folder)` as files."""

    whole_corpus: Corpus
    corpus: Corpus  # without its test split
    model: MusicModel  # fitted on all of `corpus`, calibrated, with its best classifier first
    encoded: Encoded  # `corpus` as that model sees it
    topics: list[TopicSummary]
    heldout: Perplexity | None
    cv: Any
    folds: Folds
    validation: Validation | None  # None without classifiers, or without two labels that can be tested
    test: HeldBack | None
    grid: ProfileGrid | None
    typicality: np.ndarray  # of each piece of `corpus`, without its group; NaN where it is not measured
    trends: Trends | None = None

    @property
    def is_cross_validated(self) -> bool:
        """Beside a test split, `validation` is a single fold that only chooses the classifier."""
        return self.validation is not None and self.corpus is self.whole_corpus

    @cached_property
    def label_tree(self) -> LabelTree | None:
        features = self.encoded.weights if self.encoded.encoder.reads_words else self.encoded.features
        return label_tree(features, self.corpus.labels, self.corpus.groups)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        return study_tables(self)

    def tables(self) -> dict[str, Table]:
        return self._tables

    def metrics(self) -> dict[str, Any]:
        return study_metrics(self)

    @cached_property
    def _findings(self) -> list[Finding]:
        return study_findings(self) + (self.trends.findings() if self.trends else [])

    def findings(self) -> list[Finding]:
        return list(self._findings)

    def out_of_fold(self) -> Predictions | None:
        """The best classifier's first repeat, for the pieces at `folds.rows`."""
        return None if self.validation is None else _out_of_fold(self.model, self.validation, self.typicality)

    def __repr__(self) -> str:
        return "\n".join([f"<Study of {len(self.corpus):,} pieces>", *(text for text, _ in self.findings())])


def run_study(
    corpus: Corpus,
    model: MusicModel,
    *,
    cv: Any = None,
    second: Corpus | None = None,
    candidate: str | None = None,
    grid: Mapping[str, Sequence[int]] | None = None,
    by: str | None = None,
    unit: str | None = None,
    seed: int = 0,
    hooks: Hooks | None = None,
) -> Study:
    """Fit and judge a copy of `model`, as `muselets train` does. Nothing is written.

    Parameters
    ----------
    corpus : Corpus
        If its label table has a test split, those pieces are scored in place of cross-validation.
    model : MusicModel
    cv : CrossValidation, scikit-learn splitter or None
        None is 10 grouped folds, three times.
    second : Corpus or None
        Another corpus on which to score the final model.
    candidate : str or None
        A label to set against all the others, for the question "is it by X?".
    grid : dict or None
        For the profile classifier, the `n` and `sizes` to compare.
    by, unit : str or None
        A column against which to set the topics and words, and one that says which pieces count as one.
    seed : int
        Of the baselines.
    hooks : Hooks or None
        For progress, logs and snapshots.
    """
    cv, hooks, model, whole_corpus = (
        CrossValidation() if cv is None else cv,
        hooks or Hooks(),
        clone(model),
        corpus,
    )
    model.check()
    if grid:
        check_grid(model, grid)
    authors = np.array(corpus.labels, str)
    if candidate:
        corpus = whole_corpus = against_the_rest(corpus, candidate)
        second = second and against_the_rest(second, candidate, is_training=False)
    corpus, test_split = without_test_split(corpus) if isinstance(cv, CrossValidation) else (corpus, None)
    if test_split is not None:
        authors = authors[np.array(whole_corpus.splits) != "test"]
    if test_split is not None and second is not None:
        raise MuseletsError(
            "There is both a test split and data.test_path. To use the second, set data.columns.split=null"
        )
    folds = plan_folds(corpus if model.named_classifiers else corpus.take([]), cv, test_split is not None)
    _check_feasible(model, folds, second)
    design = design_for(corpus, by, unit)
    finished = FinishedFolds(hooks.snapshot, model, corpus, folds, {"seed": seed}, hooks.on_warning)

    encoded, heldout, seconds = fit_features(corpus, model, cv, hooks)
    started, for_folds = time.monotonic(), model.for_folds(encoded) if folds.splits else encoded
    if len(folds.classes) < 2:
        model.fit_encoded(replace(encoded, prepared=replace(encoded.prepared, labels=None)))
    else:
        trained = [name for name, each in model.named_classifiers.items() if hasattr(each, "trainer")]
        model.fit_encoded(for_folds, {name: Monitor(logger=hooks.logger(name)) for name in trained})
    seconds += time.monotonic() - started
    typicality, as_stranger = model.fit_typicality(encoded, authors)
    validation, table = None, None
    if folds.splits:
        validation = cross_validate(model, for_folds, finished, seed, hooks.on_progress, seconds)
        _calibrate(model, validation)
        table = profile_grid(corpus, model, folds, grid, hooks.on_progress) if grid else None
    if candidate:
        if validation is None or candidate not in validation.headline.scores.recall:
            raise MuseletsError(
                f"candidate={candidate} needs three or more groups of that label, and of the others"
            )
        tested = folds.rows, _out_of_fold(model, validation, typicality)
        model.candidate_ = acceptance_rates(model, corpus, for_folds, candidate, authors, tested, as_stranger)
    test, test_corpus = None, second if test_split is None else test_split
    if test_corpus is not None and model.classifiers_:
        test = score_held_back(model, corpus, encoded, test_corpus, test_split is not None, seed)
    topics = summarise_topics(encoded, corpus, design)
    trends = encoded_trends(corpus, design, encoded) if design else None
    return Study(
        whole_corpus,
        corpus,
        model,
        encoded,
        topics,
        heldout,
        cv,
        folds,
        validation,
        test,
        table,
        typicality,
        trends,
    )


def without_test_split(corpus: Corpus) -> tuple[Corpus, Corpus | None]:
    is_test = np.array(corpus.splits, str) == "test"
    if is_test.all():
        raise MuseletsError("Every piece is in the test split. To train on them, set data.columns.split=null")
    return (corpus.take(~is_test), corpus.take(is_test)) if is_test.any() else (corpus, None)


def fit_features(
    corpus: Corpus, model: MusicModel, cv: Any, hooks: Hooks
) -> tuple[Encoded, Perplexity | None, float]:
    """The two fits in which every process of a cluster takes part, and the first one's seconds."""
    hooks.on_progress("Making words", 0, None)
    prepared = model.new_encoder().prepare(corpus)
    if not getattr(cv, "grouped", True):
        prepared = replace(prepared, groups=corpus.versions)
    hooks.on_progress("Making words", 1, 1)
    started, has_topics = time.monotonic(), isinstance(model.topics, TopicModel)
    stage = "Fitting topics" if has_topics else "Fitting the model"
    encoded = model.new_encoder().fit_encode(prepared, hooks.monitor(stage, "all_pieces", hooks.snapshot))
    if model.topics is not None:
        hooks.on_progress(stage, 1, 1)
    seconds = time.monotonic() - started
    return encoded, _held_out_perplexity(model, corpus, prepared, hooks) if has_topics else None, seconds


def _check_feasible(model: MusicModel, folds: Folds, second: Corpus | None) -> None:
    if second is not None:
        if len(folds.classes) < 2:
            raise MuseletsError(
                "data.test_path needs a classifier, and training pieces with two or more labels"
            )
        check_test_labels(folds.classes.tolist(), second.labels)
    if model.topics is None and len(folds.classes) < 2:
        raise MuseletsError(
            "Without topics there is nothing to fit but classifiers, and they need two or more labels, "
            "from labels.csv or sub-folders"
        )
    smallest = min((len(split.train) for split in folds.splits), default=np.inf)
    if isinstance(model.topics, TopicModel) and (k := model.topics.get_params().get("k", 0)) > smallest:
        raise MuseletsError(
            f"k={k} is more than the {smallest} pieces that a training fold has. "
            "Choose a smaller k, or classifier=none"
        )


def _held_out_perplexity(
    model: MusicModel, corpus: Corpus, prepared: Prepared, hooks: Hooks
) -> Perplexity | None:
    """Fit again without a grouped tenth, which no seed changes, and measure perplexity on it."""
    encoder, (train_rows, test_rows) = model.new_encoder(), holdout(corpus.groups)
    if not len(test_rows):
        return None
    stage = "Fitting with a tenth held out"
    encoder.topics.single_fit()
    try:
        train = encoder.fit_words(prepared[train_rows])
        test = encoder.encode(prepared[test_rows])
        encoder.fit_features(
            train, replace(hooks.monitor(stage, "", hooks.heldout_snapshot), heldout=test.inputs)
        )
        perplexity = encoder.topics.perplexity(test.inputs)
    except TooLittleDataError as error:
        hooks.on_warning(f"Perplexity is not measured, as a tenth cannot be held out: {error}")
        return None
    finally:
        hooks.on_progress(stage, 1, 1)
    return Perplexity(perplexity, len(test_rows), float(test.unknown.sum() / max(test.lengths.sum(), 1)))


def _out_of_fold(model: MusicModel, validation: Validation, typicality: np.ndarray) -> Predictions:
    folds, best = validation.folds, validation.best
    chances = probabilities(first_tested(validation.class_scores[best], folds), model.temperatures_[best])
    return Predictions(folds.classes, chances, validation.unknown_shares, typicality[folds.rows])


def _calibrate(model: MusicModel, validation: Validation) -> None:
    repeat, piece = np.nonzero(validation.folds.fold != UNTESTED)
    truth, groups = validation.truth[piece], len(np.unique(validation.groups))
    for name, scores in validation.class_scores.items():
        model.temperatures_[name] = fit_temperature(scores[repeat, piece], truth, groups)
    model.foreign_stretches_ = validation.foreign_stretches
    model.classifiers_ = {validation.best: model.classifiers_[validation.best]} | model.classifiers_
