"""One job of a command: its settings, its terminal, and its folder."""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import yaml

from muselets.checks import check_choice, check_whole
from muselets.commands.overrides import INPUT_PATHS, exists
from muselets.commands.terminal import Terminal
from muselets.errors import MuseletsError

if TYPE_CHECKING:
    from muselets.corpus import Corpus

_SECONDS_TO_STOP_READING = 1.0


class Run:
    """A command module's `execute(run)` reads `settings`, writes its files, and ends with `finish`."""

    def __init__(
        self,
        command: str,
        settings: dict[str, Any],
        folder: Path,
        overrides: list[str],
        job: int | None = None,
    ) -> None:
        self.command = command
        self.settings = settings
        self.folder = folder
        self.overrides = overrides
        self.job = job  # its number in a sweep
        self.terminal = Terminal()
        self._started = time.monotonic()
        self._reading: Future[Corpus] = Future()
        self._has_ended = False

    def __enter__(self) -> Self:
        check_whole("seed", self.settings["seed"], 0, 2**32 - 1)
        check_choice("report", self.settings["report"], (True, False))
        self._check_inputs_exist()
        if self.job is not None:
            self.terminal.say(f"Job {self.job}: {' '.join(self.overrides)}")
        if self.command != "train" and self.settings["data"]["test_path"]:
            self.terminal.say("data.test_path is used by train only.", is_warning=True)
        if self.command != "search":  # which has an index instead
            self._start_reading()
        return self

    def __exit__(self, *error: object) -> None:
        self._has_ended = True
        if self.command != "search":
            wait([self._reading], timeout=_SECONDS_TO_STOP_READING)
        self.terminal.end_progress()

    def _check_inputs_exist(self) -> None:
        """A mistyped path is reported before the seconds that the libraries take to load."""
        inputs = {f"data.{name}": value for name, value in self.settings["data"].items()} | self.settings
        for name in INPUT_PATHS:
            if (path := inputs.get(name)) is not None and not exists(str(path)):
                raise MuseletsError(f"{name}: there is no file or folder '{path}'")

    def read_corpus(self) -> "Corpus":
        """The corpus that the `data` settings name."""
        return self._reading.result()

    def _start_reading(self) -> None:
        """Scores are read by other processes while this one spends seconds on loading its libraries."""
        from muselets.corpus import load_corpus

        def progress(done: int, total: int) -> None:
            if self._has_ended:
                raise CancelledError
            self.terminal.progress("Reading scores", done, total)

        def read() -> None:
            data, is_fit = self.settings["data"], self.command != "predict"
            options = {
                "labels": data["labels"],
                "classes": data["classes"],
                "cache_dir": self.settings["cache_dir"],
            }
            try:
                self._reading.set_result(
                    load_corpus(data["path"], listed_only=is_fit, on_progress=progress, **options)
                )
            except BaseException as error:
                self._reading.set_exception(error)

        threading.Thread(target=read, daemon=True).start()

    def path(self, name: str) -> Path:
        """Where to write a new file of this run."""
        path = self.folder / name
        if path.exists():
            raise MuseletsError(f"{path} exists and is not overwritten. Choose another output_dir")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_table(self, name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        from muselets.files import write_csv

        write_csv(self.path(name), header, rows)

    def write_corpus_tables(self, corpus: "Corpus", prefix: str = "") -> dict[str, Any]:
        """List what was skipped and noticed, and return the `corpus` entry of the metrics."""
        self.write_table(f"{prefix}skipped.csv", ["path", "tune", "reason"], corpus.skipped)
        if corpus.notices:
            self.write_table(f"{prefix}notices.csv", ["kind", "path", "detail"], corpus.notices)
        return {
            "pieces": len(corpus),
            "skipped": len(corpus.skipped),
            "labels": len(set(corpus.labels) - {""}),
            "groups": len(set(corpus.groups.tolist())),
            "duplicates": len(corpus) - len(set(corpus.copies.tolist())),
        }

    def finish(self, metrics: dict[str, Any], device: str = "cpu", processes: int = 1) -> None:
        """Write the resolved settings, then `metrics.json`, whose presence marks a finished run."""
        from muselets.files import write_text

        seconds = round(time.monotonic() - self._started, 2)
        about = {"command": self.command, "overrides": self.overrides, "seconds": seconds}
        metrics = metrics | {"run": about | {"device": device, "processes": processes}}
        write_text(
            self.path("config.yaml"), yaml.safe_dump(self.settings, allow_unicode=True, sort_keys=False)
        )
        write_text(self.path("metrics.json"), json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        report = self.folder / "report.html"
        self.terminal.say(f"Results: {self.folder}" + f"\nReport: {report}" * report.exists())
