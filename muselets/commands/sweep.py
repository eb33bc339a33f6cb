"""Sweeps: sharing the cores, and the closing table, made from the jobs' files under any launcher."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from muselets.commands.run import check_unused
from muselets.commands.terminal import Terminal
from muselets.cores import available_cores
from muselets.errors import EXPECTED, MuseletsError, one_line
from muselets.files import write_text

_FIGURES = ("perplexity", "perplexity_per_note", "accuracy", "balanced_accuracy", "mae", "seconds")


@contextmanager
def share_of_machine(launcher: Any, folder: Path, job: int) -> Iterator[None]:
    """Wait for free cores under submitit's local launcher, which starts all jobs at once.

    Slurm and joblib hand out cores themselves.
    """
    if not launcher._target_.endswith("submitit_launcher.LocalLauncher"):
        yield
        return
    cores = min(launcher.cpus_per_task or 1, available_cores())
    seat = job % (available_cores() // cores)
    os.environ["OMP_NUM_THREADS"] = str(cores)
    with FileLock(folder / f".seat{seat}"):
        yield


class SweepSummary(Callback):
    """Hydra calls this around every sweep, however that was asked for."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with _exit_on_error():
            if config.hydra.sweep.dir is None:
                raise MuseletsError("output_dir needs a folder. For a new dated one, leave the key out")
            check_unused(Path(str(config.hydra.sweep.dir)))

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        """Show the jobs that finished, then fail if any did not."""
        folder = Path(str(config.hydra.sweep.dir))
        with _exit_on_error():
            _compare_jobs(folder)
            if failed := sorted(
                json.loads(path.read_bytes()) for path in folder.rglob("error_in_job_*.json")
            ):
                numbers = ", ".join(str(job) for job, _ in failed)
                raise MuseletsError(f"job {numbers} of the sweep failed: {failed[0][1]}")


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except EXPECTED as error:  # Hydra turns a callback's exceptions into warnings
        sys.exit(f"Error: {one_line(error)}")


def record_failure(job_folder: Path, job: int, reason: str) -> None:
    """Let the sweep go on without this job."""
    Terminal().say(f"Error: {reason}", is_warning=True)
    job_folder.mkdir(parents=True, exist_ok=True)
    write_text(job_folder / f"error_in_job_{job}.json", json.dumps([job, reason]))


def _compare_jobs(folder: Path) -> None:
    runs = (json.loads(path.read_bytes()) for path in folder.rglob("metrics.json"))
    jobs = [each for each in runs if each.get("run", {}).get("job") is not None]
    jobs.sort(key=lambda each: each["run"]["job"])
    if not jobs:
        return
    shared = set.intersection(*(set(job["run"]["overrides"]) for job in jobs))
    swept = [
        dict(each.partition("=")[::2] for each in job["run"]["overrides"] if each not in shared)
        for job in jobs
    ]
    rows = [{"job": job["run"]["job"]} | own | _figures(job) for job, own in zip(jobs, swept, strict=True)]
    terminal = Terminal()
    _publish(terminal, "Runs compared", rows, folder / "sweep.csv")
    if any("seed" in own for own in swept):
        title = "Means over seeds, with standard deviations"
        _publish(terminal, title, _means(swept, rows), folder / "sweep_means.csv")
    per_word = [job for job, row in zip(jobs, rows, strict=True) if row.get("perplexity")]
    if len({job.get("words", {}).get("vocabulary") for job in per_word}) > 1:
        terminal.say(
            "The runs have different words, so their perplexities cannot be compared.", is_warning=True
        )
    terminal.say(f"Results: {folder}")


def _figures(metrics: dict[str, Any]) -> dict[str, Any]:
    topics, headline = metrics.get("topics", {}), metrics.get("headline", metrics)
    unit = topics.get("perplexity_per", "word")
    return {
        "pieces": metrics["corpus"]["pieces"],
        "perplexity" if unit == "word" else f"perplexity_per_{unit}": topics.get("perplexity"),
        "best_k": metrics.get("select_k", {}).get("best"),
        "best_classifier": metrics.get("best_classifier"),
        "accuracy": headline.get("accuracy"),
        "balanced_accuracy": headline.get("balanced_accuracy"),
        "mae": metrics.get("regression", {}).get("mae"),
        "seconds": metrics["run"]["seconds"],
    }


def _means(swept: list[dict[str, str]], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_settings: dict[tuple[tuple[str, str], ...], list[dict[str, Any]]] = {}
    for own, row in zip(swept, rows, strict=True):
        by_settings.setdefault(tuple(item for item in own.items() if item[0] != "seed"), []).append(row)
    means = []
    for settings, runs in by_settings.items():
        mean: dict[str, Any] = dict(settings) | {"seeds": len(runs)}
        for name in _FIGURES:
            if values := [run[name] for run in runs if run.get(name) is not None]:
                mean[name] = statistics.fmean(values)
                has_spread = len(values) > 1 and name != "seconds"
                mean[f"{name}_sd"] = statistics.stdev(values) if has_spread else None
        means.append(mean)
    return means


def _publish(terminal: Terminal, title: str, rows: list[dict[str, Any]], path: Path) -> None:
    from muselets.tables import Table

    def shown(name: str, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.1%}" if "accuracy" in name else f"{value:,.1f}"
        return "" if value is None else str(value)

    header = list(dict.fromkeys(name for row in rows for name, value in row.items() if value is not None))
    table = Table(header, [[row.get(name) for name in header] for row in rows])
    table.write_csv(path)
    terminal.table(
        title, [name.replace("_", " ") for name in header], (list(map(shown, header, row)) for row in table)
    )
