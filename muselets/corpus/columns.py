"""A column of the label table as numbers or categories, and which pieces are independent of each other."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from muselets.corpus.corpus import Corpus
from muselets.corpus.groups import join_groups
from muselets.corpus.table import folded
from muselets.errors import MuseletsError
from muselets.score.key import Key
from muselets.sentences import Finding, counted, listed

MIN_UNITS = 6  # fewer cannot be put in enough orders for any order to be surprising
_YEARS = (800, 2100)
_AUTHOR_COLUMNS = ("composer", "artist", "author", "creator", "performer", "pianist", "player", "singer")
_BLANKS = {"", "-", "--", "?", "??", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "undated"}
_BLANKS |= {"nd", "n.d.", "n. d.", "s.d.", "s.a.", "o.j."}
_HEDGES = re.compile(r"(?<![a-z])(?:circa|about|around|approx|vers|um|ca|c)(?:[. ]|$|(?=\d{4}))|[~≈?*\[\]()]")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?")
_SPAN = re.compile(r"(\d{3,4}) ?(?:-+|/|to|or) ?(\d{1,4})")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(\d{4})[-/.]\d\d?[-/.]\d\d?(?:[ t][\d:]+)?|(?:\d\d?[-/.] ?){2}(\d{4})"
    rf"|(?:{_DAY} )?{_MONTH}(?: {_DAY})?,? (\d{{4}})"
)


def read_number(cell: str) -> float:
    """A number, or a year as people write it; NaN for anything else. A span of years gives its middle.

    >>> [read_number(cell) for cell in ("c. 1820", "1820-25", "1820.0", "17 May 1820", "before 1820")]
    [1820.0, 1822.5, 1820.0, 1820.0, nan]
    """
    text = " ".join(_HEDGES.sub(" ", folded(cell)).split())
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    if _NUMBER.fullmatch(plain := text.replace(",", ".")):
        return number if abs(number := float(plain)) < 1e100 else math.nan
    if decade := re.fullmatch(r"(\d{3}0)'?s", text):
        return int(decade[1]) + 4.5
    if date := _DATE.fullmatch(text):
        return float(next(filter(None, date.groups())))
    if span := _SPAN.fullmatch(text):
        first, last = int(span[1]), int(span[1][: -len(span[2])] + span[2])
        if last >= first:
            return (first + last) / 2
        if int(span[2]) <= 12:  # a month, or a year just past the turn of the decade
            return float(first)
    return math.nan


@dataclass(frozen=True, eq=False)
class Column:
    """A value for each piece of a corpus."""

    name: str
    cells: np.ndarray  # as written, with "" for a blank
    numbers: np.ndarray | None = None  # NaN where there is none; None for categories
    is_year: bool = False

    @property
    def known(self) -> np.ndarray:
        """A mask of the pieces that have a value."""
        return self.cells != "" if self.numbers is None else ~np.isnan(self.numbers)

    def __getitem__(self, rows: np.ndarray) -> "Column":
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, cells=self.cells[rows], numbers=numbers)

    def findings(self, corpus: Corpus) -> list[Finding]:
        """Names the pieces that have no value."""
        findings = []
        if blank := np.flatnonzero(self.cells == "").tolist():
            names = listed(map(corpus.name, blank), 3)
            findings.append(Finding(f"Left out, with no {self.name}: {names}.", True))
        if unread := np.flatnonzero((self.cells != "") & ~self.known).tolist():
            names = listed(f"'{self.cells[row][:40]}' ({corpus.name(row)})" for row in unread)
            findings.append(
                Finding(f"Left out, as the {self.name} cannot be read as one number: {names}.", True)
            )
        return findings


def read_column(corpus: Corpus, name: object, setting: str = "by") -> Column:
    """One of the label table's own columns, or else the label, title, split, key, mode, bars or notes."""
    keys = [Key.numbered(number) for number in corpus.keys.tolist()]
    columns = {
        "label": corpus.labels,
        "title": corpus.titles,
        "split": corpus.splits,
        "key": list(map(str, keys)),
        "mode": [key.mode for key in keys],
        "bars": list(map(str, corpus.bar_counts)),
        "notes": list(map(str, corpus.note_counts)),
    }
    for each, cells in [*corpus.metadata.items(), *columns.items()]:
        if folded(each) == folded(str(name)):
            column = column_of(each, cells)
            is_class_number = each == "label" and setting == "by" and not column.is_year
            return replace(column, numbers=None) if is_class_number else column
    has = listed(dict.fromkeys([*corpus.metadata, "label", "key", "mode", "bars", "notes"]), 30)
    raise MuseletsError(f"{setting}={name}: there is no such column. This corpus has {has}")


def column_of(name: str, cells: list[str]) -> Column:
    """It holds numbers if most of its cells that are not blank do."""
    distinct, at = np.unique(np.array(cells, str), return_inverse=True)
    is_blank = np.array([folded(cell) in _BLANKS for cell in distinct.tolist()], bool)[at]
    numbers = np.array([read_number(cell) for cell in distinct.tolist()])[at]
    if 2 * np.sum(~np.isnan(numbers)) <= np.sum(~is_blank):
        return Column(name, distinct[at])  # among categories, "none" or "NA" may be one
    is_year = (numbers >= _YEARS[0]) & (numbers <= _YEARS[1])
    is_named_so = re.search("year|date|jahr|ann[ée]e|compos|publi", folded(name)) is not None
    holds_years = is_year.sum() > (0.5 if is_named_so else 0.95) * np.sum(~np.isnan(numbers))
    if holds_years and is_named_so:  # 0, 9999 and 182 are placeholders or slips
        numbers[~is_year] = np.nan
    return Column(name, np.where(is_blank, "", distinct[at]), numbers, bool(holds_years))


class Units(NamedTuple):
    """Sets of pieces that count as one observation. They never split the versions of a piece."""

    ids: np.ndarray  # one for each piece, from 0
    noun: str  # what one is called
    names: Sequence[str] = ()  # of each, where they have any

    @property
    def size(self) -> int:
        return int(self.ids.max(initial=-1)) + 1

    def __str__(self) -> str:
        return counted(self.size, self.noun)


def named_units(corpus: Corpus, name: object) -> Units:
    """The units that `unit=` asks for: "group", or the pieces that share a column's value."""
    if folded(str(name)) == "group":
        return _joined(corpus.groups, [""] * len(corpus), "group")
    column = read_column(corpus, name, "unit")
    if not column.known.any():
        raise MuseletsError(f"unit={name}: no piece has a value in that column")
    return _joined(corpus.groups, column.cells.tolist(), column.name)


def author_units(corpus: Corpus, column: Column) -> Units | None:
    """Who made each piece, as far as the corpus tells: a column such as composer, the label, or the folder.

    One composer's pieces are alike for many reasons besides their year, so they are not independent.
    """
    if _names_authors(column.name):
        return None
    candidates = {name: cells for name, cells in corpus.metadata.items() if _names_authors(name)}
    if column.name != "label":
        candidates["label"] = corpus.labels
    folders = [path.split("/")[:-1] for path in corpus.paths]
    differing = (level for level in zip(*folders, strict=False) if len(set(level)) > 1)
    candidates["folder"] = list(next(differing, [""] * len(corpus)))
    for name, cells in candidates.items():
        # A label that lies within one folder or composer, as a composer's does, is itself what is compared.
        is_nested = len(set(zip(cells, column.cells, strict=True))) == len(set(column.cells))
        if any(cells) and not (column.name == "label" and is_nested):
            units = _joined(corpus.groups, cells, name)
            if units.size > 1:
                return units
    return None


def work_units(corpus: Corpus, column: Column, authors: Units | None) -> Units:
    """The corpus's groups. For years, also an author's pieces of one year, which are often one collection."""
    if column.is_year and column.numbers is not None:
        author = np.zeros(len(corpus), int) if authors is None else authors.ids
        names = [f"{who} {year}" for who, year in zip(author.tolist(), column.numbers.tolist(), strict=True)]
        sets = _joined(corpus.groups, names, "same-year set")._replace(names=())
        if sets.size >= MIN_UNITS:
            return sets
    return named_units(corpus, "group")


def _names_authors(column: str) -> bool:
    """`Composer` and `canonical_composer_name` do, and `composer_country` does not."""
    words = [word for word in re.findall("[a-z]+", folded(column)) if word not in ("name", "id")]
    return bool(words) and words[-1].removesuffix("name").removesuffix("s") in _AUTHOR_COLUMNS


def _joined(groups: np.ndarray, names: list[str], noun: str) -> Units:
    """Pieces that are linked by any chain of groups and names."""
    links = ([group, folded(name) or group] for group, name in zip(groups.tolist(), names, strict=True))
    distinct, ids = np.unique(join_groups(len(groups), (), links), return_inverse=True)
    members: list[dict[str, str]] = [{} for _ in distinct]
    for unit, name in zip(ids.tolist(), names, strict=True):
        members[unit].setdefault(folded(name), name)
    return Units(ids, noun, [" + ".join(filter(None, each.values())) for each in members])
