"""Giving each piece its label and groups, from a table's rows or from the folder that it is in."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from muselets.corpus.corpus import Notice
from muselets.corpus.table import Row, tidy
from muselets.errors import MuseletsError

RowsByFile = dict[str, list[Row]]

_MAX_LABELS_SHOWN = 20


def folder_rows(names: Iterable[str]) -> RowsByFile:
    """A row for each file, labelled by its first-level sub-folder."""
    return {name: [Row(0, name, tidy(name[: max(name.find("/"), 0)]))] for name in names}


def match_files(rows: Iterable[Row], names: Sequence[str], root: Path) -> tuple[RowsByFile, list[Notice]]:
    """Find the file of each row. Letter case counts only where it tells two files apart."""
    exact = set(names)
    loose: dict[str, list[str]] = defaultdict(list)
    prefixes = {_loose(str(folder)).rstrip("/") + "/" for folder in (root, root.resolve())}
    matched: RowsByFile = defaultdict(list)
    notices = []
    for row in rows:
        if row.path in exact:
            matched[row.path].append(row)
            continue
        if not loose:
            for name in names:
                loose[_loose(name)].append(name)
        path = _loose(row.path)
        relative = next((path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix)), path)
        files = loose.get(relative.lstrip("/"), [])
        if len(files) > 1:
            files = [name for name in files if _portable(row.path).endswith(_portable(name))]
        for name in files:
            matched[name].append(row)
        if not files:
            notices.append(Notice("row with no file", row.path, f"row {row.line} matches no score file"))
    notices += [
        Notice("file with no row", name, "not in the label table") for name in names if name not in matched
    ]
    return dict(matched), notices


def match_tunes(name: str, rows: Sequence[Row], tunes: Sequence[str]) -> tuple[list[list[Row]], list[Notice]]:
    """The rows of each tune of a file. A row with no `tune` stands for all of them."""
    if tunes == [""] or not any(row.tune for row in rows):
        return [list(rows)] * len(tunes), []
    by_tune = defaultdict(list)
    for row in rows:
        by_tune[_number(row.tune)].append(row)
    whole_file = by_tune.pop("", [])
    numbers = [_number(tune) for tune in tunes]
    matched = [whole_file + by_tune.get(number, []) for number in numbers]
    notices = [
        Notice("tune with no row", name, f"tune {tune} is not in the label table")
        for tune, its_rows in zip(tunes, matched, strict=True)
        if not its_rows
    ]
    notices += [
        Notice("row with no tune", name, f"row {row.line}: the file has no tune {row.tune}")
        for number in sorted(by_tune.keys() - numbers)
        for row in by_tune[number]
    ]
    return matched, notices


def agreed_label(name: str, tune: str, rows: Sequence[Row]) -> tuple[str, list[Notice]]:
    """The label that a piece's rows give it. If they disagree, it gets none."""
    lines = {row.label: row.line for row in rows if row.label}
    if len(lines) == 1:
        return next(iter(lines)), []
    if not lines:
        return "", [
            Notice("row with no label", name, f"row {row.line} has no label") for row in rows if row.line
        ]
    claims = ", ".join(f"'{label}' in row {line}" for label, line in lines.items())
    return "", [
        Notice("conflicting labels", name, f"{f'tune {tune} ' if tune else ''}left unlabelled: {claims}")
    ]


def check_classes(classes: Iterable[object], rows: RowsByFile) -> set[str]:
    """The wanted labels as text, each known to exist."""
    wanted = {tidy(str(label)) for label in ([classes] if isinstance(classes, str | int) else classes)}
    known = sorted({row.label for its_rows in rows.values() for row in its_rows} - {""})
    if unknown := sorted(wanted.difference(known)):
        more = f" and {len(known) - _MAX_LABELS_SHOWN:,} more" if len(known) > _MAX_LABELS_SHOWN else ""
        shown = ", ".join(known[:_MAX_LABELS_SHOWN]) + more
        there_are = f"the labels are {shown}" if known else "the corpus has no labels"
        raise MuseletsError(f"no piece has the label '{unknown[0]}': {there_are}")
    return wanted


def lookalike_labels(labels: Iterable[str]) -> list[Notice]:
    """Labels that differ only in case or spacing, which is more often a slip than two classes."""
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings["".join(label.casefold().split())].append(f"'{label}'")
    return [
        Notice("similar labels", "", f"{' and '.join(alike)} count as different labels")
        for alike in spellings.values()
        if len(alike) > 1
    ]


def _portable(path: str) -> str:
    return posixpath.normpath(tidy(path).replace("\\", "/"))


def _loose(path: str) -> str:
    return _portable(path).casefold()


def _number(tune: str) -> str:
    """A tune number without what a spreadsheet may add or drop: 007 and 7.0 are both 7."""
    digits = tune.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdecimal() else tune
