"""Handing a command to Hydra, and turning its complaints into one line."""

import argparse
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NoReturn

from hydra._internal.utils import _run_hydra, get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from muselets.commands.run import Run, quickly_imported
from muselets.commands.settings import CONFIG_DIR, checked_settings, hydra_overrides, unknown_key
from muselets.commands.sweep import record_failure, share_of_machine
from muselets.errors import EXPECTED, MuseletsError, one_line
from muselets.files import errors_naming


def launch(command: str, arguments: list[str]) -> None:
    """What `@hydra.main` does, but on these arguments: the decorator reads only `sys.argv`."""
    parser = _hydra_parser()
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        parser.error(f"there is no option '{unknown[0]}'")
    if not options.shell_completion:
        is_sweep = options.multirun or "hydra.mode=MULTIRUN" in arguments
        options.overrides = hydra_overrides(command, options.overrides, is_sweep)

    def job(config: DictConfig) -> float | None:
        return _run_job(command, config)

    try:
        with _hydra_raises(), errors_naming("output_dir"):  # where Hydra writes a sweep's settings
            _run_hydra(options, parser, job, str(CONFIG_DIR), command)
    except (HydraException, OmegaConfBaseException) as error:
        raise MuseletsError(_complaint(error, command, options.overrides)) from error


def _run_job(command: str, config: DictConfig) -> float | None:
    """Run one job. The command's main figure goes back to Hydra, for sweepers that optimise it."""
    hydra = HydraConfig.get()
    job, folder = hydra.job.num if hydra.mode == RunMode.MULTIRUN else None, Path(hydra.runtime.output_dir)
    overrides = [each.lstrip("+") for each in hydra.overrides.task if not each.startswith("output_dir=")]
    try:
        settings, as_written = checked_settings(command, config)
        if job is None and hydra.run.dir == ".":  # Hydra would make the folder even for a run that is refused
            folder = Path(str(settings["output_dir"])).expanduser()
        with (
            nullcontext() if job is None else share_of_machine(hydra.launcher, Path(hydra.sweep.dir), job),
            Run(command, settings, as_written, folder, overrides, job) as run,
        ):
            return quickly_imported(f"muselets.commands.{command}").execute(run)
    except (*EXPECTED, OmegaConfBaseException) as error:
        if job is None:
            sys.exit(f"Error: {one_line(error)}")  # Hydra would add lines of its own to an exception
        record_failure(folder, job, one_line(error))
        return math.inf


def _hydra_parser() -> argparse.ArgumentParser:
    from hydra import version

    def refuse(message: str) -> NoReturn:
        raise MuseletsError(f"{message}. Settings are written as key=value; see --help")

    version.setbase("1.3")
    # Python 3.14 checks help strings as they are added, and one of Hydra's is no string.
    if check_help := getattr(argparse.ArgumentParser, "_check_help", None):
        argparse.ArgumentParser._check_help = lambda parser, action: None  # type: ignore[attr-defined]
    try:
        parser = get_args_parser()
    finally:
        if check_help:
            del argparse.ArgumentParser._check_help  # type: ignore[attr-defined]
    parser.error = refuse  # type: ignore[method-assign]
    return parser


@contextmanager
def _hydra_raises() -> Iterator[None]:
    """Without this variable, Hydra prints its errors and exits."""
    was_set = "HYDRA_FULL_ERROR" in os.environ
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ["HYDRA_FULL_ERROR"]


def _complaint(error: Exception, command: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return f"{group} must be one of {', '.join(error.options)}, not '{choice}'"
    if isinstance(error, OverrideParseException):
        return f"cannot read the setting '{error.override}'. Write key=value, or key=[a,b] for a list"
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*)'", text):
        return f"'{ambiguous[1]}' has several values. Add -m to sweep over them, or write a list as [a,b]"
    if unknown := re.search(r"Could not override '([^']*)'", text):
        inner = getattr(error.__cause__, "full_key", None) or ""
        return unknown_key(command, inner if inner.startswith(unknown[1]) else unknown[1], overrides)
    return text.splitlines()[0]
