"""A job's settings: quoting them for Hydra, refusing those that would have no effect, saving them, and
building their estimators.

Hydra's grammar rejects `Dvořák`, `(` and `~`, reads `Bach, J.S.` as a sweep, and `2024` as a number.
"""

import difflib
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from muselets.checks import check_choice, check_whole
from muselets.errors import MuseletsError
from muselets.files import working_folder_importable

if TYPE_CHECKING:
    from muselets.pipeline.model import MusicModel

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configuration inside the package, a checkout beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_SAVED = "saved_run"  # the job name by which a run's own config.yaml is known
_PLACEMENT = ("accelerator", "devices", "num_nodes")  # the Trainer arguments that every command takes

Settings = dict[str, Any]
GROUPS = ("words", "model", "classifier", "logger", "experiment")
INPUT_PATHS = [f"data.{name}" for name in ("path", "labels", "test_path", "test_labels")]
INPUT_PATHS += ["checkpoint", "like", "resume"]
_FOLDERS = {"output_dir", "cache_dir", "checkpoint_dir", "hydra.run.dir", "hydra.sweep.dir"}
_TEXTS = {"query", "candidate", "embeddings", "model.table"} | {
    f"data.columns.{n}" for n in ("path", "label", "group", "split")
}
_COLUMNS = ("by", "target", "unit")
_NEEDED = {"words", "model", "classifier", "checkpoint_dir"}
_SECTIONS = {"data": "path=scores", "cv": "folds=5", "trainer": "accelerator=gpu", "grid": "n=[2,3]"}
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*(?:,|$)""")
# A resolver, or one of our own keys. Anything else that looks like an interpolation is part of a name.
_INTERPOLATION = re.compile(
    r"\$\{([\w.]+:|(k|seed|output_dir|(data|cv|words|model|classifier|hydra)\.[\w.]+)\})"
)


def checked_settings(command: str, config: DictConfig) -> tuple[Settings, Settings]:
    """The resolved settings, and the same as a config that can be run again with changes."""
    job = HydraConfig.get()
    defaults: Any = OmegaConf.merge(*(OmegaConf.load(CONFIG_DIR / f"{n}.yaml") for n in ("common", command)))
    defaults = OmegaConf.to_container(defaults)
    offered = {name for each in defaults["defaults"] if isinstance(each, dict) for name in each}
    groups = [name for name in GROUPS if name in offered]
    if job.job.name == _SAVED:  # a new choice replaces the saved one, with which Hydra has merged it
        for group in (name for name in groups if name != "experiment" and job.runtime.choices.get(name)):
            chosen = [
                each for each in job.overrides.task if re.match(rf"[+~]*({group}[.=@]|experiment=)", each)
            ]
            OmegaConf.update(config, group, _composed(command, chosen)[group], merge=False)
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    written: Any = OmegaConf.to_container(config)

    for key in _unknown_keys(settings, defaults | dict.fromkeys(groups)):
        is_passed_on = key.startswith("trainer.") and "model" in groups
        if not is_passed_on and f"${{{key}" not in str(written):  # a key of the user's own may feed others
            raise MuseletsError(unknown_key(command, key, []))
    check_whole("seed", settings["seed"], 0, 2**32 - 1)
    check_choice("report", settings["report"], (True, False))
    if settings["output_dir"] is None:
        raise MuseletsError("output_dir needs a folder. For a new dated one, leave the key out")

    saved = {key: value for key, value in _with_references(written, settings).items() if key != "output_dir"}
    header = {"defaults": ["common", "_self_", *({group: None} for group in groups)]}
    saved |= dict.fromkeys({"resume"} & saved.keys()) | {"hydra": {"job": {"name": _SAVED}}}
    return settings, header | saved


def unknown_key(command: str, key: str, overrides: list[str]) -> str:
    """The message for a key that the command does not have."""

    def keys(node: Any, prefix: str) -> Iterator[str]:
        for name, value in node.items():
            yield prefix + name
            if isinstance(value, dict):
                yield from keys(value, f"{prefix}{name}.")

    try:
        config = _composed(command, [each for each in overrides if each.partition("=")[0] in GROUPS])
    except HydraException:  # one of the groups is itself the unknown setting
        config = _composed(command, [])
    known = list(keys(config, ""))
    if command == "train":
        known += ["experiment", "trainer.max_epochs", "trainer.gradient_clip_val"]
    close = difflib.get_close_matches(key, known, 1, 0.5)
    return f"{command} has no setting '{key}'. " + (f"Did you mean '{close[0]}'?" if close else "See --help")


def build(node: Any, key: str, settings: Settings) -> Any:
    """What a `words`, `model` or `classifier` node describes; None for an empty one.

    A class that takes `k`, `seed`, `random_state` or `accelerator` gets the run's, unless the node sets it.
    """
    if node in (None, {}):
        return None
    if not isinstance(node, dict) or not isinstance(node.get("_target_"), str):
        raise MuseletsError(f"{key} has no _target_, so {node!r} would have no effect")
    shared = {"k": settings.get("k"), "seed": settings["seed"], "random_state": settings["seed"]}
    shared["accelerator"] = settings["trainer"]["accelerator"]
    try:
        with working_folder_importable():
            kind = instantiate({"_target_": node["_target_"], "_partial_": True}).func
            parameters = inspect.signature(kind).parameters
            takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
            for name in (
                name for name in node if name not in parameters and name[0] != "_" and not takes_any
            ):
                close = difflib.get_close_matches(name, parameters, 1)
                hint = f" Did you mean '{close[0]}'?" if close else ""
                hint = f" Start from {key}=none." if isinstance(node[name], dict) else hint
                raise MuseletsError(f"{key}: {kind.__name__} has no setting '{name}'.{hint}")
            return instantiate(
                {n: value for n, value in shared.items() if n in parameters} | node, _convert_="all"
            )
    except InstantiationException as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise MuseletsError(f"{key}: cannot make {node['_target_']}: {reason}") from error


def build_model(settings: Settings) -> "MusicModel":
    """The checked model. `trainer.*` is for the feature model if Lightning trains it, else classifiers."""
    from muselets.pipeline.model import MusicModel
    from muselets.pipeline.network import Network, NetworkClassifier, is_lightning_module
    from muselets.training.devices import wants_gpu

    trainer, chosen = settings["trainer"], settings.get("classifier") or {}
    wants_gpu(trainer["accelerator"], work=0)

    def part(node: Any, key: str, wrapper: type) -> Any:
        built = build(node, key, settings)
        if not is_lightning_module(built):
            return built
        return wrapper(built, seed=settings["seed"], accelerator=trainer["accelerator"])

    classifiers = {}
    for key, node in ({"": chosen} if "_target_" in chosen else chosen).items():
        if not isinstance(node, dict):
            raise MuseletsError(f"classifier.{key} would have no effect: say which classifier it is for")
        own = {name: value for name, value in node.items() if name != "name"}
        built = part(own, f"classifier.{key}".rstrip("."), NetworkClassifier)
        name = node.get("name") or key or type(getattr(built, "module", built)).__name__.lower()
        if not isinstance(name, str) or name in classifiers:
            raise MuseletsError(f"Each classifier needs one word of its own as its name, not {name!r}")
        classifiers[name] = built
    features = part(settings["model"], "model", Network)

    options = {key: value for key, value in trainer.items() if key not in _PLACEMENT}
    steps = [features] if hasattr(features, "trainer") else classifiers.values()
    trained = [each for each in steps if hasattr(each, "trainer")]
    if options and not trained:
        raise MuseletsError(
            f"trainer.{next(iter(options))} would have no effect: Lightning trains no part of this model"
        )
    for each in trained if options else ():
        each.trainer = {
            key: _built_within(value, f"trainer.{key}", settings) for key, value in options.items()
        } | (each.trainer or {})
    if not hasattr(features, "num_nodes") and (
        trainer["devices"] not in (1, "auto") or trainer["num_nodes"] != 1
    ):
        raise MuseletsError(
            "Only model=lda and model=prodlda run in several processes: set trainer.devices=1"
        )
    words = build(settings["words"], "words", settings)
    model = MusicModel(words, features, classifiers, settings["length_cap"])
    model.check()
    return model


def _built_within(value: Any, key: str, settings: Settings) -> Any:
    """A Trainer argument, with any callbacks or plugins in it made."""
    if isinstance(value, list):
        return [_built_within(item, key, settings) for item in value]
    return build(value, key, settings) if isinstance(value, dict) and "_target_" in value else value


def _composed(command: str, overrides: list[str]) -> Any:
    if GlobalHydra.instance().is_initialized():
        return OmegaConf.to_container(hydra.compose(command, overrides))
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return _composed(command, overrides)


def _unknown_keys(node: Settings, defaults: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        if key not in defaults:
            yield f"{prefix}{key}"
        elif isinstance(defaults[key], dict):
            if not isinstance(value, dict):
                raise MuseletsError(
                    f"{prefix}{key} holds several settings, such as {next(iter(defaults[key]))}"
                )
            yield from _unknown_keys(value, defaults[key], f"{prefix}{key}.")


def _with_references(written: Any, resolved: Any) -> Any:
    """Resolved values, but for plain references such as `${k}`, through which a later override must pass."""
    if isinstance(written, dict):
        return {key: _with_references(value, resolved[key]) for key, value in written.items()}
    if isinstance(written, list):
        return list(map(_with_references, written, resolved))
    if isinstance(written, str) and re.fullmatch(r"\$\{(?!output_dir)[\w.]+\}", written):
        return written
    return escaped(resolved) if isinstance(resolved, str) else resolved


def hydra_overrides(command: str, arguments: list[str], is_sweep: bool) -> list[str]:
    """The user's overrides as Hydra needs them."""
    keys = [_checked_key(argument, command) for argument in arguments]
    # A class of the user's own starts from no settings, and takes any.
    own = [group for group in GROUPS if f"{group}._target_" in keys]
    overrides = [f"{group}=none" for group in own if group not in keys]
    has_target = command == "train" and any(re.fullmatch("target=(?!null$).+", each) for each in arguments)
    if has_target and not {"experiment", "model", "k"} & {key.partition(".")[0] for key in keys}:
        overrides.append("experiment=dating")
    for key, argument in zip(keys, arguments, strict=True):
        name, equals, value = argument.partition("=")
        if key == "output_dir" and value in ("", "null"):
            continue
        if (command, key) == ("predict", "classifier"):  # any name in the checkpoint, so not a config group
            name = "classifier.name"
        elif key in GROUPS or key.startswith(("data.", "cv.")):
            name = key
        elif key.partition(".")[0] in (*own, "trainer") and "@" not in key:
            name = f"++{key}"
        overrides.append(f"{name}{equals}{_quoted_value(key, value, is_sweep)}")
    return overrides


def _checked_key(argument: str, command: str) -> str:
    """Refuse what Hydra accepts but no command can use."""
    name, equals, value = argument.partition("=")
    key = name.lstrip("+~")
    if not equals and not re.match(r"~\w", argument):
        raise MuseletsError(
            f"'{argument}' is not key=value. Quote a path with spaces: data.path=\"my scores\""
        )
    is_emptied = key in _NEEDED and value in ("", "null") and command != "predict"
    if is_emptied or (name.startswith("~") and not key.startswith(("hydra", *(f"{g}." for g in GROUPS)))):
        raise MuseletsError(f"{key} needs a value; see --help")
    if key in _SECTIONS and not value.startswith("{") and (key, value) != ("grid", "null"):
        raise MuseletsError(f"{key} holds several settings: write one such as {key}.{_SECTIONS[key]}")
    return key


def _quoted_value(key: str, value: str, is_sweep: bool) -> str:
    if value in ("", "null"):
        return value
    if key in INPUT_PATHS:
        return ",".join(map(_quoted, _paths(value) if is_sweep else [plain_text(value)]))
    if key in _FOLDERS:
        return _quoted(os.path.expanduser(plain_text(value)))  # noqa: PTH111 (a Path would lose "//")
    if key in _COLUMNS and is_sweep:
        return ",".join(_quoted_value(key, name, False) for name in value.split(","))
    if key in _TEXTS or key in _COLUMNS:
        return _quoted(plain_text(value))
    if key == "data.classes" or (key == "words.parts" and value.startswith("[")):
        lists = re.split(r"\]\s*,\s*\[", value[1:-1]) if value[0] + value[-1] == "[]" else [value]
        return ",".join(_quoted_list(each, keep_numbers=key == "words.parts") for each in lists)
    return value


def _quoted(text: str) -> str:
    is_interpolated = _INTERPOLATION.search(text) and not exists(text)
    return QuotedString(text if is_interpolated else escaped(text), Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Text in which OmegaConf finds no interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def plain_text(value: str) -> str:
    """The value without the inner quotes that Hydra's users are used to adding."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted and not exists(value) else value


def exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (these never raise)


def _paths(value: str) -> list[str]:
    """Split a sweep at the commas that are not part of an existing path."""
    pieces, paths = value.split(","), []
    while pieces:
        joined = (plain_text(",".join(pieces[:end])) for end in range(len(pieces), 0, -1))
        end = len(pieces) - next(
            (shorter for shorter, path in enumerate(joined) if exists(path)), len(pieces) - 1
        )
        paths.append(plain_text(",".join(pieces[:end])))
        del pieces[:end]
    return paths


def _quoted_list(text: str, keep_numbers: bool) -> str:
    items = filter(None, ("".join(groups) for groups in _ITEM.findall(text)))
    return f"[{','.join(item if keep_numbers and item.isdecimal() else _quoted(item) for item in items)}]"
