"""Handing a command to Hydra, and turning its complaints into one line."""

import argparse
import difflib
import gc
import importlib
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from muselets.commands.failure import EXPECTED, one_line
from muselets.commands.folder import choose_folder
from muselets.commands.overrides import checked_override, plain_text, quoted, quoted_override
from muselets.commands.run import Run
from muselets.commands.sweep import compare_jobs, record_failure, share_of_machine
from muselets.errors import MuseletsError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configuration inside the package, a checkout beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
# Hydra's own keys for the folder mean the same as ours.
_OUTPUT_KEY = re.compile(r"\+{0,2}(output_dir|hydra\.run\.dir|hydra\.sweep\.dir)=")
_FLAGS = {"-m", "--multirun", "--resolve", "--hydra-help"}
_FLAGS_WITH_VALUE = {
    "-c",
    "--cfg",
    "-p",
    "--package",
    "-i",
    "--info",
    "-cd",
    "--config-dir",
    "-cn",
    "--config-name",
}


def launch(command: str, arguments: list[str]) -> None:
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    flags, overrides = _split(arguments)
    asked = [each.partition("=")[2] for each in overrides if _OUTPUT_KEY.match(each)]
    folder = choose_folder(plain_text(asked[-1]) if asked else None)
    overrides = [quoted_override(each, is_sweep) for each in overrides if not _OUTPUT_KEY.match(each)]

    def job(config: DictConfig) -> float | None:
        return _run_job(command, config)

    try:
        with _hydra_call([*flags, *overrides, f"output_dir={quoted(str(folder))}"]):
            hydra.main(str(CONFIG_DIR), command, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise MuseletsError(_complaint(error, command, overrides)) from error
    if is_sweep:
        compare_jobs(folder)


def _run_job(command: str, config: DictConfig) -> float | None:
    """Run one job. The command's main figure goes back to Hydra, for sweepers that optimise it."""
    job = HydraConfig.get()
    is_sweep = job.mode == RunMode.MULTIRUN
    folder = Path(job.runtime.output_dir if is_sweep else config.output_dir)
    overrides = [each for each in job.overrides.task if not each.startswith("output_dir=")]
    try:
        settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        with (
            share_of_machine(job.launcher, folder.parent, job.job.num) if is_sweep else nullcontext(),
            Run(command, settings, folder, overrides, job.job.num if is_sweep else None) as run,
        ):
            return _command_module(command).execute(run)
    except (*EXPECTED, OmegaConfBaseException) as error:
        if not is_sweep:
            sys.exit(f"Error: {one_line(error)}")  # Hydra would add lines of its own to an exception
        record_failure(folder, one_line(error))
        return math.inf


def _command_module(command: str) -> ModuleType:
    """Libraries make a million lasting objects as they load. Not collecting among them saves a second."""
    name = f"muselets.commands.{command}"
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Flags and overrides apart, since Hydra takes the overrides only in one run."""
    flags, overrides = [], []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-") and argument.partition("=")[0] not in _FLAGS | _FLAGS_WITH_VALUE:
            raise MuseletsError(
                f"there is no option '{argument}'. Settings are written as key=value; see --help"
            )
        if argument.startswith("-") or (before in _FLAGS_WITH_VALUE and "=" not in argument):
            flags.append(argument)
        elif "=" in argument or re.match(r"~\w", argument):
            overrides.append(checked_override(argument))
        else:
            raise MuseletsError(
                f"'{argument}' is not key=value. Quote a path with spaces: data.path=\"my scores\""
            )
    return flags, overrides


@contextmanager
def _hydra_call(arguments: list[str]) -> Iterator[None]:
    """Give Hydra its arguments, and make it raise its errors instead of printing them."""
    argv, sys.argv = sys.argv, ["muselets", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Python 3.14 checks help strings as they are added, and one of Hydra's is no string.
    check_help = getattr(argparse.ArgumentParser, "_check_help", None)
    if check_help:
        argparse.ArgumentParser._check_help = lambda parser, action: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        sys.argv = argv
        if check_help:
            argparse.ArgumentParser._check_help = check_help  # type: ignore[attr-defined]


def _complaint(error: Exception, command: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return f"{group} must be one of {', '.join(error.options)}, not '{choice}'"
    if isinstance(error, OverrideParseException):
        return f"cannot read the setting '{error.override}'. Write key=value, or key=[a,b] for a list"
    if ambiguous := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"'{ambiguous[1]}' has several values. Add -m to sweep over them, or write a list as [a,b]"
    if unknown := re.search(r"Could not override '([^']*)'", text):
        close = difflib.get_close_matches(unknown[1], _known_keys(command, overrides), 1, 0.5)
        return f"{command} has no setting '{unknown[1]}'. " + (
            f"Did you mean '{close[0]}'?" if close else "See --help"
        )
    return text.splitlines()[0]


def _known_keys(command: str, overrides: list[str]) -> list[str]:
    def keys(node: Any, prefix: str) -> Iterator[str]:
        for name, value in node.items():
            yield prefix + name
            if isinstance(value, dict):
                yield from keys(value, f"{prefix}{name}.")

    groups = [each for each in overrides if (CONFIG_DIR / f"{each.replace('=', '/')}.yaml").is_file()]
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        try:
            config = hydra.compose(command, groups)
        except HydraException:  # one of the groups is itself the unknown setting
            config = hydra.compose(command)
    return [
        *keys(OmegaConf.to_container(config), ""),
        *{"train": ["experiment"], "predict": ["classifier"]}.get(command, []),
    ]
