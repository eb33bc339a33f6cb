"""A run's settings and final figures in TensorBoard, beside the curves that its fits logged."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary

from muselets.commands.run import Run

if TYPE_CHECKING:
    from muselets.report.page import Report

_COMPARED_SETTINGS = ("words", "model", "k", "length_cap", "cv", "seed")
_COMPARED_FIGURES = ("perplexity", "accuracy", "balanced_accuracy")


def log_summary(run: Run, metrics: dict[str, Any]) -> None:
    settings = {name: run.settings[name] for name in _COMPARED_SETTINGS}
    settings |= {
        "data": run.settings["data"]["path"] or "demo",
        "classifiers": list(metrics.get("classifiers", ())),
    }
    parameters = {
        name.replace("._target_", ""): value if isinstance(value, bool | int | float) else str(value)
        for name, value in _flat(settings, ".")
    }
    figures = {
        name: value
        for name, value in _flat(metrics, "/")
        if name.rpartition("/")[2] in _COMPARED_FIGURES and isinstance(value, float)
    }
    logger = TensorBoardLogger(run.folder / "tensorboard", name="", version="", default_hp_metric=False)
    logger.log_hyperparams(parameters, figures)
    logger.finalize("success")


def log_figures(run: Run, report: "Report") -> None:
    logger = TensorBoardLogger(run.folder / "tensorboard", name="", version="", default_hp_metric=False)
    for name in report.main_figures:
        image = Summary.Image(encoded_image_string=report.figures[name].png())
        logger.experiment.file_writer.add_summary(
            Summary(value=[Summary.Value(tag=f"figures/{name}", image=image)]), 0
        )
    logger.experiment.close()


def _flat(tree: dict[str, Any], separator: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and value:
            yield from ((f"{name}{separator}{inner}", leaf) for inner, leaf in _flat(value, separator))
        else:
            yield name, value
