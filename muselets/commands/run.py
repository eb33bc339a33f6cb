"""One job of a command: its corpus, its terminal, and its folder."""

import gc
import importlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import yaml
from filelock import FileLock, Timeout

from muselets.commands.settings import INPUT_PATHS, Settings, exists
from muselets.commands.terminal import Terminal
from muselets.cores import result_of
from muselets.errors import EXPECTED, MuseletsError, NotFiniteError, one_line
from muselets.files import errors_naming, new_path, write_text
from muselets.sentences import Finding
from muselets.training.devices import is_main_process

if TYPE_CHECKING:
    from muselets.corpus import Corpus
    from muselets.report.page import Report
    from muselets.studies.result import Result

_SECONDS_TO_STOP_READING = 1.0
_SIGNS_OF_A_RUN = ["metrics.json", "config.yaml", "multirun.yaml", "report.html"]
_SIGNS_OF_A_RUN += ["predictions.csv", "skipped.csv"]
_STOPPED = "it was interrupted"
# Lists a run's files until all are written, so that a repeat can take their place.
_UNFINISHED = ".unfinished"


class Run:
    """A command's `execute(run)` reads `settings`, does its job, and gives the result to `publishing`."""

    def __init__(
        self,
        command: str,
        settings: Settings,
        saved: Settings,
        folder: Path,
        overrides: list[str],
        job: int | None,
    ) -> None:
        self.command = command
        self.settings = settings
        self.folder = folder
        self.overrides = overrides
        self.job = job  # its number in a sweep
        self.terminal = Terminal()
        self.about: dict[str, Any] = {"device": "cpu", "processes": 1}  # the `run` entry of the metrics
        self._opening: list[Finding] = []  # what was read, with which the page begins
        self._second_options: dict[str, Any] = {}
        self._saved = saved
        self._started = time.monotonic()
        self._reading: Future[Corpus] = Future()
        self._failures: dict[str, str] = {}
        self._has_ended = False
        self._leftovers: list[Path] = []  # of an unfinished run in this folder

    def __enter__(self) -> Self:
        data = self.settings["data"]
        inputs = {f"data.{name}": value for name, value in data.items()} | self.settings
        # A mistyped path is reported before the seconds that the libraries take to load.
        for name in INPUT_PATHS:
            if (path := inputs.get(name)) is not None and not exists(str(path)):
                raise MuseletsError(f"{name}: there is no file or folder '{path}'")
        if data["test_labels"] and not data["test_path"]:
            raise MuseletsError("data.test_labels needs data.test_path, the folder that its paths start from")
        with ExitStack() as stack:
            if self.job is not None:
                self.terminal.say(f"Job {self.job}: {' '.join(self.overrides)}")
            if is_main_process() or self.job is not None:
                stack.enter_context(_claimed(self.folder))
                self._take_over()
            if data["test_path"]:
                self._compare_labels()
            if self.command != "search":  # which has an index instead
                # Other processes read the scores while this one spends seconds on loading its libraries.
                threading.Thread(target=self._read, daemon=True).start()
            self.until_end = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._has_ended = True
        if self.command != "search":
            wait([self._reading], timeout=_SECONDS_TO_STOP_READING)
        self.terminal.end_progress()
        self.until_end.close()

    @property
    def corpus_options(self) -> dict[str, Any]:
        """The arguments of `load_corpus` that say where the labels are."""
        options = {name: self.settings["data"][name] for name in ("labels", "columns")}
        options["cache_dir"] = self.settings["cache_dir"]
        if self.command == "predict" or self.settings.get("by") or self.settings.get("target"):
            options["needs_label"] = False
        return options

    def column_options(self, *keys: str) -> dict[str, Any]:
        """These settings. A column that the table reads as the label or the group goes by that name."""
        from muselets.corpus.table import folded

        roles = {folded(str(name)): role for role, name in self.settings["data"]["columns"].items() if name}
        given = {key: self.settings[key] for key in keys}
        return {
            key: None if name in (None, "") else roles.get(folded(str(name)), str(name))
            for key, name in given.items()
        }

    def read_corpus(self) -> "Corpus":
        """The corpus that the `data` settings name. Says what was read."""
        from muselets.studies.result import corpus_findings

        corpus = result_of(self._reading)
        if is_main_process():
            self.terminal.say_all(corpus_findings(corpus))
        return corpus

    def read_second_corpus(self) -> "Corpus | None":
        from muselets.corpus import load_corpus
        from muselets.studies.result import corpus_findings

        if not (data := self.settings["data"])["test_path"]:
            return None
        progress = partial(self.terminal.progress, "Reading the second corpus")
        second = load_corpus(
            data["test_path"], on_progress=progress, versions=data["versions"], **self._second_options
        )
        self.terminal.say_all(corpus_findings(second, "test_"))
        return second

    def path(self, name: str) -> Path:
        """Where to write a new file of this run."""
        path = new_path(self.folder, name)
        with errors_naming(self.folder), (self.folder / _UNFINISHED).open("a", encoding="utf-8") as listing:
            print(name, file=listing)
        return path

    @contextmanager
    def publishing(self, result: "Result", corpus: "Corpus", *parts: str) -> Iterator[dict[str, Any]]:
        """Write the tables, run the block, and whatever becomes of it, write the metrics that it is given.

        The block attempts the report and these other `parts`. The metrics list those that it did not make.
        """
        from muselets.studies.result import corpus_findings, corpus_metrics, corpus_tables, metrics_text

        self._opening = [] if self.command == "search" else corpus_findings(corpus)
        metrics = {"corpus": corpus_metrics(corpus)} | result.metrics()
        metrics_text(metrics)  # nothing of a failed fit is written
        for path in reversed(self._leftovers):
            path.unlink(missing_ok=True)
        for name, table in (corpus_tables(corpus) | result.tables()).items():
            try:
                table.write_csv(self.path(f"{name}.csv"))
            except NotFiniteError as error:
                self._failures[f"table {name}.csv"] = str(error)
        write_text(self.path("config.yaml"), yaml.safe_dump(self._saved, allow_unicode=True, sort_keys=False))
        # On a disk that the checkpoint or the report fills, the metrics take the room that this has kept.
        write_text(room := self.path(".room"), " " * (2 * len(metrics_text(metrics).encode()) + 2**13))
        metrics_path = self.path("metrics.json")
        self._failures |= dict.fromkeys([*parts, "report"] if self.settings["report"] else parts, _STOPPED)
        try:
            yield metrics
        finally:
            about: dict[str, Any] = {"command": self.command, "overrides": self.overrides, "job": self.job}
            about |= {"seconds": round(time.monotonic() - self._started, 2), "missing": list(self._failures)}
            room.unlink()
            write_text(metrics_path, metrics_text(metrics | {"run": about | self.about}))
            if not self._failures:
                (self.folder / _UNFINISHED).unlink()
        self.terminal.say(f"Results: {self.folder}")
        if (report := self.folder / "report.html").exists():
            self.terminal.say(f"Report: {report}")
        for part, reason in self._failures.items():
            raise MuseletsError(f"The results are in {self.folder}, but the {part} is missing: {reason}")

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        """A step after the scores. If it fails the others go on, and the run then ends with its error."""
        self._failures[part] = _STOPPED
        try:
            yield
            del self._failures[part]
        except Exception as error:
            kind = "" if isinstance(error, EXPECTED) else f"{type(error).__name__}: "
            self._failures[part] = kind + one_line(error)

    def conclude(self, findings: list[Finding], make: "Callable[[list[Finding]], Report]") -> "Report | None":
        """Say the findings. Unless `report=false`, make the page from them, and write it and its figures."""
        self.terminal.say_all(findings)
        if self.settings["report"]:
            with self.attempt("report"):
                report = make(self._opening + findings)
                for name, drawing in report.figures.items():
                    write_text(self.path(f"figures/{name}.svg"), drawing.svg())
                write_text(self.path("report.html"), report.html)
                return report
        return None

    def _take_over(self) -> None:
        """Refuse a folder that is in use, unless its run is unfinished.

        One that got as far as its metrics gives way only to a repeat of itself, once that has its results.
        """
        if (listing := self.folder / _UNFINISHED).exists() and (
            not (self.folder / "metrics.json").exists() or self._is_repeat()
        ):
            listed = (self.folder / name for name in listing.read_text(encoding="utf-8").splitlines())
            self._leftovers = [path for path in listed if self.folder.resolve() in path.resolve().parents]
        check_unused(self.folder, self._leftovers)
        for logs in filter(Path.is_dir, self._leftovers):  # the fits will soon write their own
            shutil.rmtree(logs)
        self._leftovers = list(filter(Path.is_file, self._leftovers))

    def _is_repeat(self) -> bool:
        with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
            before = yaml.safe_load((self.folder / "config.yaml").read_bytes())
            return before | {"resume": None} == self._saved | {"resume": None}
        return False

    def _compare_labels(self) -> None:
        """Labels that do not match are reported before any score is read."""
        from muselets.corpus import list_labels
        from muselets.studies.result import check_test_labels

        data = self.settings["data"]
        if self.command != "train":
            self.terminal.say("data.test_path is used by train only.", is_warning=True)
            return
        first = data["classes"] or list_labels(data["path"], **self.corpus_options)
        self._second_options = self.corpus_options | {"labels": data["test_labels"]}
        try:
            second = list_labels(data["test_path"], **self._second_options)
        except MuseletsError:  # it comes from elsewhere, so its table may well have the usual column names
            self._second_options["columns"] = None
            second = list_labels(data["test_path"], **self._second_options)
        compares_labels = not (self.settings["candidate"] or self.settings["target"])
        if compares_labels and (mismatch := check_test_labels(set(map(str, first)), second)):
            self.terminal.say(mismatch, is_warning=True)

    def _read(self) -> None:
        def progress(done: int, total: int) -> None:
            if self._has_ended:
                raise CancelledError
            self.terminal.progress("Reading scores", done, total)

        try:
            from muselets.corpus import load_corpus

            data = self.settings["data"]
            options = self.corpus_options | {"classes": data["classes"], "versions": data["versions"]}
            options |= {"listed_only": self.command != "predict", "on_progress": progress}
            self._reading.set_result(load_corpus(data["path"], **options))
        except BaseException as error:
            self._reading.set_exception(error)


def quickly_imported(name: str) -> ModuleType:
    """Libraries make a million lasting objects as they load. Not collecting among them saves a second."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return importlib.import_module(name)


def check_unused(folder: Path, leftovers: Collection[Path] = ()) -> None:
    signs = (folder / name for name in _SIGNS_OF_A_RUN)
    if sign := next((path.name for path in signs if path.exists() and path not in leftovers), None):
        raise MuseletsError(f"{folder} holds an earlier run ({sign}). Choose another output_dir")
    check_writable(folder, "output_dir")


def check_writable(folder: Path, setting: str) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise MuseletsError(f"{existing} is not a folder that can be written to. Choose another {setting}")


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder. If this run writes nothing, it leaves nothing."""
    check_writable(folder, "output_dir")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".running").acquire(timeout=0)
    except Timeout:
        raise MuseletsError(f"Another run is writing to {folder}. Choose another output_dir") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            (folder / ".running").unlink(missing_ok=True)
            for each in made:
                each.rmdir()
