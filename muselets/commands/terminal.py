"""Tables, sentences and progress bars. Titles and labels are shown as text, never as markup or escapes."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from muselets.sentences import shown_of

if TYPE_CHECKING:
    from muselets.studies.trends import Trends

TOPICS_SHOWN = 24
_WORDS_SHOWN = 6
_WIDTH_IN_A_FILE = 120


def plain(text: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in str(text)), style)


class _Console(Console):
    """A reader that has gone, as `head` does, or a full disk behind the screen must not end the run."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())  # or Python complains as it exits

    def _check_buffer(self) -> None:  # all of rich's output leaves through this
        try:
            super()._check_buffer()
        except OSError:  # which is also how Windows reports a closed pipe
            self.on_broken_pipe()


class Terminal:
    def __init__(self) -> None:
        self._console = _Console(highlight=False)
        if not self._console.is_terminal:
            self._console.width = max(self._console.width, _WIDTH_IN_A_FILE)
        self._bars: Progress | None = None
        self._stages: dict[str, TaskID] = {}

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Show a bar for the stage. Without a total it counts rounds; with a total of 1, nothing."""
        if self._bars is None:
            columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[count]}")
            how: Any = {"console": _Console(stderr=True), "refresh_per_second": 5, "redirect_stdout": False}
            self._bars = Progress(*columns, TimeElapsedColumn(), **how)
            self._bars.start()
        if stage not in self._stages:
            self._stages[stage] = self._bars.add_task(stage, total=total, count="")
        self._bars.update(self._stages[stage], completed=done, total=total)
        if done and total != 1:
            count = f"{done:,}/{total:,}" if total else f"round {done:,}"
            self._bars.update(self._stages[stage], count=count)

    def end_progress(self) -> None:
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._stages = None, {}

    def say(self, sentence: str, is_warning: bool = False) -> None:
        self.end_progress()
        self._console.print(plain(sentence, "yellow" if is_warning else ""), soft_wrap=True)

    def say_all(self, findings: Iterable[tuple[str, bool]]) -> None:
        for sentence, is_warning in findings:
            self.say(sentence, is_warning)

    def table(
        self,
        title: str,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        of: tuple[int, str] = (0, ""),
        spaced: bool = False,
    ) -> None:
        """Nothing if there are no rows. `of` is how many there are in all, and the file that has them."""
        if not (rows := list(rows)):
            return
        title = shown_of(title, len(rows), *of)
        self.end_progress()
        table = Table(
            title=plain(title, "bold"),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            leading=int(spaced),
            pad_edge=False,
            min_width=min(len(title), self._console.width),  # or a narrow table breaks its title
        )
        for name in header:
            table.add_column(plain(name), overflow="fold")
        for row in rows:
            table.add_row(*map(plain, row))
        self._console.print()
        self._console.print(table)

    def trends(self, trends: "Trends | None") -> None:
        if trends is None:
            return
        for family in trends.families:
            members = [at for each in trends.directions for at in trends.shown(family, each)[:_WORDS_SHOWN]]
            if family.kind == "topic":
                members = list(range(len(family.names)))[:TOPICS_SHOWN]
            effects, column, rows = family.effects, trends.design.column.name, []
            for at in members:
                effect = f"{trends.category(family, at)} {trends.effect_in_words(family, at)}".strip()
                rows.append([family.names[at], f"{effects.mean[at]:.2%}", effects.trend[at], effect])
            title = f"{family.kind.capitalize()}s against {column}, in percentage points {trends.effect_unit}"
            self.table(title, [family.kind, "share", "trend", "effect (95% interval)"], rows)
