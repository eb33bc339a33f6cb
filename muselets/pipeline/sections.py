"""Judging stretches of a piece, and how often a label's own works have one that speaks for another label."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from muselets.errors import MuseletsError
from muselets.pipeline.encoder import Encoder
from muselets.pipeline.model import MusicModel, class_scores
from muselets.pipeline.predictions import Predictions
from muselets.score import Piece
from muselets.score.batch import Batch, batches

_CALIBRATED_SIZES = (6, 12, 24, 48)  # in bars; others are interpolated
_MAX_BARS = 1500  # of a work that is used for that
_TEMPERATURES = 2 ** np.arange(-6, 8, 0.25)
_STEPS_PER_WINDOW = 4
_LEAST_WORKS = 5


@dataclass(frozen=True, eq=False)
class Sections:
    """One piece's windows."""

    first: np.ndarray  # indices of bars
    last: np.ndarray
    predictions: Predictions
    most_foreign: int | None  # the window that speaks most for another label than the piece's, if any does
    own_share: float | None  # of held-out training works, those with a window at least as foreign


def windows(piece: Piece, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and last bars of overlapping windows that cover the piece. Silent ones are left out."""
    final = max(len(piece.bars) - size, 0)
    first = np.unique([*range(0, final, max(size // _STEPS_PER_WINDOW, 1)), final])
    last = np.minimum(first + size, len(piece.bars)) - 1
    sounding = np.unique(piece.notes.pitched().bar)
    kept = np.searchsorted(sounding, first) < np.searchsorted(sounding, last, side="right")
    return first[kept], last[kept]


def foreignness(scores: np.ndarray, label: int) -> np.ndarray:
    """By how much each window's best other label leads `label`."""
    return np.delete(scores, label, axis=1).max(axis=1) - scores[:, label]


def most_foreign_windows(
    encoder: Encoder, classifiers: Mapping[str, Any], pieces: Sequence[Piece], labels: Sequence[str]
) -> Iterator[tuple[str, int, Any]]:
    """For each work of known label, classifier and size of window, the last two with a row of numbers.

    The row has the largest `foreignness`, then the windows' cross-entropy at each of `_TEMPERATURES`.
    """
    rows = [
        row for row, piece in enumerate(pieces) if 1.5 * _CALIBRATED_SIZES[0] <= len(piece.bars) <= _MAX_BARS
    ]
    waiting = (labels[row] for row in rows)
    for batch in batches(pieces[row] for row in rows) if rows else ():
        cases = [
            (label, size, start + np.array(windows(piece, size)))
            for piece, start, label in zip(batch.pieces, batch.first_bar, waiting, strict=False)
            for size in _CALIBRATED_SIZES
            if 1.5 * size <= len(piece.bars)
        ]
        encoded = encoder.encode_stretches(batch, *np.hstack([ends for *_, ends in cases]))
        cuts = np.cumsum([ends.shape[1] for *_, ends in cases])[:-1]
        for name, classifier in classifiers.items():
            by_case = np.split(class_scores(classifier, encoded.input_of(classifier)), cuts)
            for (label, size, _), scores in zip(cases, by_case, strict=True):
                for column in np.flatnonzero(np.asarray(classifier.classes_) == label).tolist():
                    gaps = (scores.T - scores.max(axis=1)) / _TEMPERATURES[:, None, None]
                    losses = np.log(np.exp(gaps).sum(axis=1)) - gaps[:, column]
                    yield (
                        name,
                        size,
                        [float(foreignness(scores, column).max()), *losses.mean(axis=1).tolist()],
                    )


def stretch_temperature(model: MusicModel, classifier: str, bars: int) -> float:
    """The softmax temperature for so many bars. Their scores swing more than those of whole works."""
    whole, own = model.temperatures_.get(classifier, 1.0), _measured(model, classifier)
    if not own:
        return whole
    best = [max(_TEMPERATURES[rows[:, 1:].sum(axis=0).argmin()], whole) for rows in own.values()]
    return float(np.exp(np.interp(np.log(bars), np.log([*own, 4 * max(own)]), np.log([*best, whole]))))


def judge_sections(
    model: MusicModel, batch: Batch, size: int, labels: Sequence[int], classifier: str
) -> list[Sections]:
    """`labels` are the indices of the whole pieces'."""
    spans, chosen = [np.array(windows(piece, size)) for piece in batch.pieces], model.classifiers_[classifier]
    sizes, measured = [ends.shape[1] for ends in spans], _measured(model, classifier)
    encoded = model.encoder_.encode_stretches(batch, *np.hstack(spans) + batch.first_bar.repeat(sizes))
    temperature = cache(partial(stretch_temperature, model, classifier))
    temperatures = np.repeat([temperature(min(size, len(piece.bars))) for piece in batch.pieces], sizes)
    predictions = model.predictions(encoded, classifier, temperatures[:, None])
    scores, found = class_scores(chosen, encoded.input_of(chosen)), []
    for (first, last), label, stop in zip(spans, labels, np.cumsum(sizes), strict=True):
        leads = foreignness(scores[own := slice(stop - len(first), stop)], label)
        worst = int(leads.argmax()) if leads.max() > 0 and len(first) > 1 else None
        share = None if worst is None else _share_as_foreign(measured, size, leads[worst])
        found.append(Sections(first, last, predictions[own], worst, share))
    return found


def bar_range(piece: Piece, wanted: Any) -> tuple[int, int] | str:
    """The indices of a range of printed bar numbers or of times, or the reason why the piece has none."""
    ends = re.split(r"\s*[-–]\s*", str(wanted).strip()) if isinstance(wanted, str | int) else wanted
    ends = [*ends, *ends] if isinstance(ends, list) and len(ends) == 1 else ends
    limits = [_place(str(end)) for end in ends] if isinstance(ends, list | tuple) else []
    if len(limits) != 2 or not limits[0] <= limits[1]:
        raise MuseletsError(
            f"bars must be a range such as 30-60, or in a performance 1:05-2:00, not {wanted!r}"
        )
    places = np.array([_place(number) for number in piece.bars.number])
    within = np.flatnonzero((places >= limits[0]) & (places <= limits[1]))
    if not np.isin(piece.notes.pitched().bar, within).any():
        return f"it has no notes in bars {ends[0]} to {ends[1]}"
    if np.any(np.diff(places[within[0] : within[-1] + 1]) < 0):
        return f"its bar numbers start again, so bars {ends[0]} to {ends[1]} are in several places"
    return int(within[0]), int(within[-1])


def _place(text: str) -> float:
    found = re.match(r"(?:(\d+):)?(\d+(?:\.\d+)?)", text)
    return 60 * int(found[1] or 0) + float(found[2]) if found else np.nan


def _measured(model: MusicModel, classifier: str) -> dict[int, np.ndarray]:
    """The rows of `most_foreign_windows` by size, ascending, for the sizes that enough works reach."""
    own = model.foreign_stretches_.get(classifier, {})
    return {size: own[size] for size in sorted(own) if len(own[size]) >= _LEAST_WORKS}


def _share_as_foreign(own: Mapping[int, np.ndarray], size: int, lead: float) -> float | None:
    if not own or not min(own) / 1.5 <= size <= 1.5 * max(own):
        return None
    return float(
        np.interp(np.log(size), np.log(list(own)), [np.mean(rows[:, 0] >= lead) for rows in own.values()])
    )
