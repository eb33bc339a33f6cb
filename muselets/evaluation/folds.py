"""Which pieces can be evaluated, and in which folds."""

from dataclasses import dataclass

import numpy as np

from muselets.checks import check_choice, check_whole
from muselets.corpus import Corpus
from muselets.training.splits import assign_folds

# With fewer, a class is learned from one work or none whenever it is tested.
MIN_GROUPS = 3


@dataclass(frozen=True)
class CrossValidation:
    """Stratified folds, repeated. Ungrouped folds still keep pieces with the same notes together."""

    folds: int = 10
    repeats: int = 3
    grouped: bool = True

    def __post_init__(self) -> None:
        check_whole("cv.folds", self.folds, 2)
        check_whole("cv.repeats", self.repeats, 1, 1_000)
        check_choice("cv.grouped", self.grouped, (True, False))


@dataclass(frozen=True, eq=False)
class Folds:
    rows: np.ndarray  # the corpus's pieces that are evaluated; the arrays below follow them
    classes: np.ndarray
    truth: np.ndarray  # indices into `classes`
    groups: np.ndarray
    fold: np.ndarray  # repeats x pieces
    left_out: dict[str, int]  # the classes that are too small, with their numbers of groups

    @property
    def count(self) -> int:
        return int(self.fold.max(initial=-1)) + 1

    def splits(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """The repeat, training pieces and test pieces of each fold."""
        return [
            (repeat, np.flatnonzero(fold != number), np.flatnonzero(fold == number))
            for repeat, fold in enumerate(self.fold)
            for number in np.unique(fold)
        ]


def plan_folds(corpus: Corpus, settings: CrossValidation, seed: int) -> Folds:
    """Plan no folds at all if fewer than two classes are large enough."""
    labels, groups = np.array(corpus.labels, str), corpus.groups if settings.grouped else corpus.copies
    names, label = np.unique(labels, return_inverse=True)
    sizes = np.bincount(np.unique(np.c_[label, groups], axis=0)[:, 0])
    small = (sizes < min(MIN_GROUPS, settings.folds)) & (names != "")
    left_out = dict(zip(names[small].tolist(), sizes[small].tolist(), strict=True))
    usable = ~small & (names != "")
    rows = np.flatnonzero(usable[label] & (usable.sum() > 1))
    classes, truth = np.unique(labels[rows], return_inverse=True)
    count = min(settings.folds, len(np.unique(groups[rows])))
    seeds = np.random.SeedSequence(seed).generate_state(settings.repeats if len(rows) else 0)
    fold = np.array([assign_folds(truth, groups[rows], count, int(each)) for each in seeds], np.int64)
    return Folds(rows, classes, truth, groups[rows], fold, left_out)
