"""Is it by X? One label against all others, and how often others' pieces are taken for X's."""

from dataclasses import replace
from typing import Any

import numpy as np

from muselets.classifiers.calibration import probabilities
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.evaluation.cross_validation import fit_folds, scores_for
from muselets.evaluation.folds import numbered_folds
from muselets.pipeline.encoder import Encoded
from muselets.pipeline.model import MusicModel
from muselets.pipeline.predictions import Predictions
from muselets.sentences import listed

_MAX_FITS = 10


def against_the_rest(corpus: Corpus, candidate: str, is_training: bool = True) -> Corpus:
    """The corpus with the labels "X" and "not X". A piece without a label stays without, as it may be X's."""
    names = sorted(set(corpus.labels) - {""})
    if is_training and candidate not in names:
        raise MuseletsError(
            f"No piece has the label '{candidate}': the labels are {listed(names or ['none'], 20)}"
        )
    if is_training and len(names) < 2:
        raise MuseletsError(f"candidate={candidate} needs pieces by others too, under one label or several")
    labels = [label if label in ("", candidate) else f"not {candidate}" for label in corpus.labels]
    return replace(corpus, labels=labels)


def acceptance_rates(
    model: MusicModel,
    corpus: Corpus,
    encoded: Encoded,
    candidate: str,
    authors: np.ndarray,
    out_of_fold: tuple[np.ndarray, Predictions],
    as_stranger: np.ndarray,
) -> dict[str, Any]:
    """How often the verdict is the candidate, for the candidate's unseen works and for other authors' pieces.

    With several other authors, each is judged by a model that never saw that author, as a real impostor is.
    """
    rows, predictions = out_of_fold
    accepted = np.full(len(corpus), np.nan)
    accepted[rows] = np.array(predictions.verdicts) == candidate
    others = sorted(set(authors.tolist()) - {"", candidate})
    if len(others) > 1:
        tests = [
            np.flatnonzero(np.isin(authors, others[at::_MAX_FITS]))
            for at in range(min(len(others), _MAX_FITS))
        ]
        pairs = [(np.setdiff1d(np.flatnonzero(authors != ""), test), test) for test in tests]
        folds, name = numbered_folds(corpus, corpus.groups, pairs, []), model.classifier_name()
        only = MusicModel(model.words, model.topics, {name: model.named_classifiers[name]}, model.length_cap)
        for split in folds.splits:  # one at a time, to bound the memory
            [fold], test = fit_folds(only, encoded, folds, [split]), folds.rows[split.test]
            chances = probabilities(
                scores_for(fold.classifiers[name], fold.test, folds.classes), model.temperatures_[name]
            )
            found = Predictions(folds.classes, chances, fold.test.unknown_share, as_stranger[test])
            accepted[test] = np.array(found.verdicts) == candidate
    rates = {name: accepted[(authors == name) & ~np.isnan(accepted)] for name in (candidate, *others)}
    by_author = {name: float(rates[name].mean()) for name in others if len(rates[name])}
    return {
        "name": candidate,
        "true_acceptance": float(rates[candidate].mean()),
        "false_acceptance": float(np.mean(list(by_author.values()))),
        "false_acceptance_by_author": by_author,
    }
