"""Sweeps: sharing the cores, and the closing table, made from the jobs' files under any launcher."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muselets.commands.terminal import Terminal
from muselets.cores import available_cores
from muselets.errors import MuseletsError


@contextmanager
def share_of_machine(launcher: Any, folder: Path, job: int) -> Iterator[None]:
    """Wait for free cores under submitit's local launcher, which starts all jobs at once.

    Slurm and joblib hand out cores themselves.
    """
    if not launcher._target_.endswith("submitit_launcher.LocalLauncher"):
        yield
        return
    import fcntl

    cores = min(launcher.cpus_per_task or 1, available_cores())
    seat = job % (available_cores() // cores)
    os.environ["OMP_NUM_THREADS"] = str(cores)
    with (folder / f".seat{seat}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def record_failure(job_folder: Path, reason: str) -> None:
    """Let the sweep go on without this job."""
    Terminal().say(f"Error: {reason}", is_warning=True)
    job_folder.mkdir(parents=True, exist_ok=True)
    (job_folder / "error.txt").write_text(reason, encoding="utf-8")


def compare_jobs(folder: Path) -> None:
    """Show the jobs that finished, then fail if any did not."""
    _show_finished(folder)
    if failed := sorted(folder.glob("*/error.txt")):
        numbers = ", ".join(path.parent.name for path in failed)
        raise MuseletsError(f"job {numbers} of the sweep failed: {failed[0].read_text(encoding='utf-8')}")


def _show_finished(folder: Path) -> None:
    finished = (path for path in folder.glob("*/metrics.json") if path.parent.name.isdecimal())
    jobs = {int(path.parent.name): json.loads(path.read_text(encoding="utf-8")) for path in finished}
    if not jobs:
        return
    from muselets.files import write_csv

    shared = set.intersection(*(set(metrics["run"]["overrides"]) for metrics in jobs.values()))
    rows = [{"job": job} | _row(jobs[job], shared) for job in sorted(jobs)]
    header = [
        name
        for name in dict.fromkeys(n for row in rows for n in row)
        if any(r.get(name) is not None for r in rows)
    ]
    write_csv(folder / "sweep.csv", header, ([row.get(name) for name in header] for row in rows))
    terminal = Terminal()
    terminal.table(
        "Runs compared",
        [name.replace("_", " ") for name in header],
        ([_shown(name, row.get(name)) for name in header] for row in rows),
    )
    if len({metrics.get("words", {}).get("vocabulary") for metrics in jobs.values()}) > 1:
        terminal.say(
            "The runs have different words, so their perplexities cannot be compared.", is_warning=True
        )
    terminal.say(f"Results: {folder}")


def _row(metrics: dict[str, Any], shared: set[str]) -> dict[str, Any]:
    swept = dict(each.partition("=")[::2] for each in metrics["run"]["overrides"] if each not in shared)
    best = metrics.get("classifiers", {}).get(metrics.get("best_classifier"), {})
    return swept | {
        "pieces": metrics["corpus"]["pieces"],
        "perplexity": metrics.get("topics", {}).get("perplexity"),
        "best_k": metrics.get("select_k", {}).get("best"),
        "best_classifier": metrics.get("best_classifier"),
        "accuracy": best.get("accuracy"),
        "balanced_accuracy": best.get("balanced_accuracy"),
        "seconds": metrics["run"]["seconds"],
    }


def _shown(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith("accuracy") else f"{value:,.1f}"
    return "" if value is None else str(value)
