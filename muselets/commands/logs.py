"""A run's Lightning loggers, and its settings and final figures beside the curves that its fits logged."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from muselets.commands.run import Run
from muselets.commands.settings import CONFIG_DIR, build
from muselets.files import errors_naming

if TYPE_CHECKING:
    from muselets.report.page import Report

_COMPARED_SETTINGS = ("words", "model", "k", "length_cap", "cv", "seed")
_COMPARED_FIGURES = ("perplexity", "accuracy", "balanced_accuracy", "mae")
_TENSORBOARD = yaml.safe_load((CONFIG_DIR / "logger/tensorboard.yaml").read_bytes())
_WRITING_METHODS = ("log_metrics", "log_hyperparams", "log_graph", "save", "finalize")


class Loggers:
    """One logger for each fit, in a sub-folder of that name. The run's own is that of the fit "".

    Once one cannot write, all stop logging. The fits go on, and `log_results` raises the error.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._loggers: dict[str, Any] = {}
        self._error: OSError | None = None
        self._place = run.folder
        self._outer_hook = threading.excepthook
        run.until_end.callback(setattr, threading, "excepthook", self._outer_hook)
        threading.excepthook = self._on_thread_error

    def __call__(self, fit: str) -> Any:
        if (node := self._run.settings["logger"]) and fit not in self._loggers:
            if fit:
                _ = self("").experiment  # opened first, as a CSV logger complains of a folder in use
            place = {"save_dir": str(self._run.folder), "version": fit}
            self._loggers[fit] = logger = self._guarded(build(place | node, "logger", self._run.settings))
            folder = Path(getattr(logger, "log_dir", None) or self._run.folder)
            if not fit and folder.parent == self._run.folder and not folder.exists():
                self._place = self._run.path(folder.name)
        return self._loggers.get(fit)

    def log_results(self, metrics: dict[str, Any], report: "Report | None") -> None:
        if self._run.settings["logger"]:
            self._guard(self._write_results)(metrics, report)
        if self._error:
            with errors_naming(self._place):
                raise self._error

    def _write_results(self, metrics: dict[str, Any], report: "Report | None") -> None:
        settings = {name: self._run.settings.get(name) for name in _COMPARED_SETTINGS}
        settings["data"] = self._run.settings["data"]["path"] or "demo"
        parameters = {
            name.replace("._target_", ""): value if isinstance(value, bool | int | float) else str(value)
            for name, value in _flat(settings | {"classifiers": list(metrics.get("classifiers", ()))}, ".")
        }
        figures = {
            name: value
            for name, value in _flat(metrics, "/")
            if name.rpartition("/")[2] in _COMPARED_FIGURES and isinstance(value, float)
        }
        if self._run.settings["logger"] == _TENSORBOARD and not self._loggers:  # no need to import Lightning
            from torch.utils.tensorboard import SummaryWriter

            self._place = self._run.path("tensorboard")
            with SummaryWriter(self._place) as writer:
                writer.add_hparams(parameters, figures, run_name=".")
                _add_images(writer, report)
            return
        if hasattr((logger := self("")).experiment, "file_writer"):  # TensorBoard's
            logger.log_hyperparams(parameters, figures)
            _add_images(logger.experiment, report)
        else:
            logger.log_hyperparams(parameters)
            logger.log_metrics(figures)
        logger.finalize("success")

    def _guarded(self, logger: Any) -> Any:
        """Lightning goes by a logger's class, so the guards come in a subclass and not in a wrapper."""
        kind = type(logger)
        members: dict[str, Any] = {
            n: self._guard(getattr(kind, n)) for n in _WRITING_METHODS if hasattr(kind, n)
        }
        if isinstance(experiment := getattr(kind, "experiment", None), property) and experiment.fget:
            members["experiment"] = property(self._guard(experiment.fget))
        logger.__class__ = type(kind.__name__, (kind,), members)
        return logger

    def _guard(self, write: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **options: Any) -> Any:
            try:
                if not self._error:
                    return write(*arguments, **options)
            except OSError as error:
                self._error = self._error or error
            from pytorch_lightning.loggers.logger import DummyLogger

            return DummyLogger().experiment  # takes any call

        return guarded

    def _on_thread_error(self, failure: threading.ExceptHookArgs) -> None:
        """TensorBoard writes on a thread of its own, which would die with a traceback."""
        is_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if is_writer and isinstance(failure.exc_value, OSError):
            self._error = self._error or failure.exc_value
        else:
            self._outer_hook(failure)


def _add_images(writer: Any, report: "Report | None") -> None:
    from tensorboard.compat.proto.summary_pb2 import Summary

    for name, drawing in report.main_figures.items() if report else ():
        value = Summary.Value(tag=f"figures/{name}", image=Summary.Image(encoded_image_string=drawing.png()))
        writer.file_writer.add_summary(Summary(value=[value]), 0)


def _flat(tree: dict[str, Any], separator: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and value:
            yield from ((f"{name}{separator}{inner}", leaf) for inner, leaf in _flat(value, separator))
        else:
            yield name, value
