"""The results of the folds that are done, from which an interrupted cross-validation goes on."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from muselets.corpus import Corpus
from muselets.corpus.packing import pack
from muselets.errors import MuseletsError
from muselets.evaluation.folds import Folds
from muselets.pipeline.embeddings import Embeddings
from muselets.pipeline.network import is_lightning_module
from muselets.training.snapshots import FIT, FOLDS, check_same, digest_of, read_snapshot, write_snapshot

SECONDS_APART = 2.0  # between saves, at least
WORK_PER_SAVE = 20  # saving may take a twentieth of the time

FoldResult = dict[str, Any]  # of arrays of numbers, of plain lists, and of more such dicts


@dataclass(eq=False)
class FinishedFolds:
    """`results` follows `folds.splits`. It starts with those in the snapshot, if that is of this very study.

    `settings` is whatever else the results depend on.
    """

    snapshot: Path | None
    model: Any
    corpus: Corpus
    folds: Folds
    settings: Mapping[str, Any]
    on_warning: Callable[[str], None]
    results: list[FoldResult] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._due = time.monotonic() + SECONDS_APART
        saved = read_snapshot(self.snapshot) if self.snapshot else {}
        if self.snapshot and FOLDS in saved:
            check_same(self.snapshot, saved[FOLDS]["study"], self._identity)
            self.results = [_converted(each, torch.Tensor.numpy) for each in saved[FOLDS]["results"]]
        elif FIT in saved and self.model.topics is None:
            raise MuseletsError(f"{self.snapshot} is from a fit of a model, and this run has model=none")

    def add(self, *results: FoldResult, save: bool = True) -> None:
        self.results += results
        if save and self.snapshot and time.monotonic() >= self._due:
            identity, started = self._identity, time.monotonic()
            entry = {"study": identity, "results": [_converted(each, torch.tensor) for each in self.results]}
            if not write_snapshot(
                self.snapshot, read_snapshot(self.snapshot) | {FOLDS: entry}, self.on_warning
            ):
                self.snapshot = None
            now = time.monotonic()
            self._due = now + max(SECONDS_APART, WORK_PER_SAVE * (now - started))

    @cached_property
    def _identity(self) -> dict[str, Any]:
        corpus, folds, topics = self.corpus, self.folds, self.model.topics
        return {
            "version": version("muselets"),
            "has_gpu": getattr(self.model, "accelerator", "auto") != "cpu" and torch.cuda.is_available(),
            **dict(_flat_settings("", self.model.get_params(deep=False) | dict(self.settings))),
            "data": digest_of(
                [
                    *(corpus.paths, corpus.labels, corpus.metadata, corpus.groups, corpus.versions),
                    digest_of(map(pack, corpus.pieces)),
                    topics.prepare(corpus).vectors if isinstance(topics, Embeddings) else None,
                ]
            ),
            "cv.folds": folds.count,
            "cv.repeats": len(folds.fold),
            "folds": digest_of([folds.rows, folds.fold, *(split.train for split in folds.splits)])[:8],
        }


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Arrays to tensors or back, as a file that runs no code holds only tensors."""
    if isinstance(value, dict):
        return {name: _converted(each, convert) for name, each in value.items()}
    return convert(value) if isinstance(value, np.ndarray | torch.Tensor) else value


def _flat_settings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Every setting, however deep, as text that is the same in another process."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        value = value.tolist()
    inner: Mapping[Any, Any] = {}
    if isinstance(value, Mapping):
        inner = value
    elif isinstance(value, list | tuple):
        inner = dict(enumerate(value))
    elif value is None or isinstance(value, int | float | str | os.PathLike):
        yield name, str(value)
    else:
        yield name, getattr(value, "__name__", type(value).__name__)
        if is_lightning_module(value):
            inner = value.hparams
        elif hasattr(value, "get_params") and not isinstance(value, type):
            inner = value.get_params(deep=False)
    for key, each in inner.items():
        yield from _flat_settings(f"{name}.{key}".lstrip("."), each)
