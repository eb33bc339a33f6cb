"""Estimators from settings."""

import inspect
from typing import Any

from hydra.utils import get_class

from muselets.checks import check_whole
from muselets.errors import MuseletsError
from muselets.pipeline.model import MusicModel
from muselets.training.devices import wants_gpu


def build(settings: dict[str, Any]) -> Any:
    """The checked estimator that a `words`, `model` or `classifier` node describes; None for an empty one."""
    if not settings:
        return None
    parameters = {key: value for key, value in settings.items() if key not in ("_target_", "name")}
    kind = get_class(settings["_target_"])
    if unknown := parameters.keys() - inspect.signature(kind).parameters.keys():
        raise MuseletsError(f"{kind.__name__} has no setting '{unknown.pop()}'")
    estimator = kind(**parameters)
    estimator.check()
    return estimator


def check_trainer(settings: dict[str, Any]) -> None:
    """Refuse a GPU that is not there before the corpus is read."""
    wants_gpu(settings["accelerator"], work=0)
    check_whole("trainer.devices", settings["devices"], 1)
    check_whole("trainer.num_nodes", settings["num_nodes"], 1)


def build_model(settings: dict[str, Any]) -> MusicModel:
    check_trainer(settings["trainer"])
    chosen = settings["classifier"]
    classifiers = {
        each["name"]: build(each) for each in ([chosen] if "_target_" in chosen else chosen.values())
    }
    model = MusicModel(
        build(settings["words"]), build(settings["model"]), classifiers, settings["length_cap"]
    )
    model.check()
    return model
