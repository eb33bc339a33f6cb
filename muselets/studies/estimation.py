"""Estimating a number, such as a year, for new pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from muselets.checks import check_whole
from muselets.corpus import Corpus
from muselets.corpus.columns import column_of, read_column
from muselets.errors import MuseletsError
from muselets.evaluation.cross_validation import Progress
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.evidence import Evidence
from muselets.pipeline.regression import COVERAGE, Estimates, MusicRegressor
from muselets.sentences import Finding, counted
from muselets.studies.attribution import evidence_table
from muselets.studies.result import Result, corpus_metrics, corpus_tables
from muselets.tables import Table, piece_table


@dataclass(frozen=True, eq=False, repr=False)
class Estimation(Result):
    """What `estimate` found. `to_frames()` has it as DataFrames, and `write(folder)` as files."""

    model: MusicRegressor
    corpus: Corpus
    encoded: Encoded
    estimates: Estimates
    evidence: list[Evidence]  # for each piece, or empty

    @cached_property
    def truth(self) -> np.ndarray:
        """What the pieces' own table says, with NaN where it says nothing."""
        return _numbers_in(self.corpus, self.model.target_)

    def in_words(self, row: int) -> str:
        value, half_width, shown = (
            self.estimates.values[row],
            self.estimates.half_widths[row],
            self.model.shown,
        )
        interval = (
            "" if np.isnan(half_width) else f" ({shown(value - half_width)} to {shown(value + half_width)})"
        )
        return shown(value) + interval

    def tables(self) -> dict[str, Table]:
        columns = self.estimates.columns() | self.encoded.topic_columns()
        tables = corpus_tables(self.corpus) | {"predictions": piece_table(self.corpus, columns)}
        if self.evidence:
            tables["evidence"] = evidence_table(self.corpus, self.evidence)
        return tables | self.encoded.own_tables(self.corpus)

    def metrics(self) -> dict[str, Any]:
        found = {"target": self.model.target_} | interval_metrics(self.model)
        if len(misses := self._misses()):
            found |= {"pieces": len(misses), "mae": float(misses.mean())}
        unsure = sum(map(bool, self.estimates.doubts))
        return {"corpus": corpus_metrics(self.corpus), "regression": found, "unsure": unsure}

    def findings(self) -> list[Finding]:
        model, values = self.model, self.estimates.values
        span = f"{model.shown(values.min())} to {model.shown(values.max())}"
        text = f"is {self.in_words(0)}" if len(values) == 1 else f"runs from {span}"
        findings = [Finding(f"The estimated {model.target_} {text}.")]
        if model.half_width_ is None or model.median_error_ is None:
            findings.append(Finding("This model was not cross-validated, so it gives no intervals.", True))
        else:
            low, high = map(model.shown, model.range_)
            text = (
                f"An interval reaches {amount(model, model.half_width_)} to either side. It holds the true "
                f"{model.target_} of {COVERAGE:.0%} of pieces like the training ones ({low} to {high}), and "
                f"half of those were within {amount(model, model.median_error_)}. Other kinds of music can "
                "be further off."
            )
            findings.append(Finding(text))
        if unsure := sum(map(bool, self.estimates.doubts)):
            findings.append(Finding(f"It is unsure of {counted(unsure, 'piece')}.", True))
        if len(misses := self._misses()):
            text = (
                f"On the {counted(len(misses), 'piece')} with a {model.target_} in the table, the mean error "
                f"is {amount(model, misses.mean())}. Any piece that it was trained on flatters that figure."
            )
            findings.append(Finding(text))
        return findings

    def _misses(self) -> np.ndarray:
        return np.abs(self.estimates.values - self.truth)[~np.isnan(self.truth)]


def estimate(
    model: MusicRegressor,
    corpus: Corpus,
    *,
    passages: int = 3,
    on_progress: Progress = lambda stage, done, total: None,
) -> Estimation:
    """Estimate each piece's number, as `muselets predict` does. Nothing is written.

    Parameters
    ----------
    model : MusicRegressor
        Fitted, or from `load`.
    corpus : Corpus
    passages : int
        How many to list for each piece on either side, earlier and later. 0 skips the evidence.
    """
    check_whole("passages", passages, 0)
    encoded, evidence = model.encode(corpus), []
    estimates = model.estimates(encoded)
    for each in model.explain_each(encoded, passages) if passages else ():
        evidence.append(each)
        on_progress("Finding telling bars", len(evidence), len(corpus))
    return Estimation(model, corpus, encoded, estimates, evidence)


def cells_in(corpus: Corpus, name: str) -> np.ndarray:
    try:
        return read_column(corpus, name).cells
    except MuseletsError:
        return np.full(len(corpus), "")


def _numbers_in(corpus: Corpus, name: str) -> np.ndarray:
    numbers = column_of(name, cells_in(corpus, name).tolist()).numbers
    return np.full(len(corpus), np.nan) if numbers is None else numbers


def interval_metrics(model: MusicRegressor) -> dict[str, Any]:
    return {"interval": {"level": COVERAGE, "half_width": model.half_width_}}


def amount(model: MusicRegressor, number: float) -> str:
    return f"{model.shown_error(number)} years" if model.is_year_ else model.shown_error(number)
