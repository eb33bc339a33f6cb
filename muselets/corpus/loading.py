"""Loading a corpus: find the files, choose by label, read them, and group the pieces."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muselets.corpus.cache import Cache, entry_version
from muselets.corpus.corpus import Corpus, Notice, Skipped
from muselets.corpus.demo import demo_folder, demo_sources
from muselets.corpus.duplicates import find_copies, join_groups
from muselets.corpus.entry import Summary, open_entry
from muselets.corpus.finding import search
from muselets.corpus.labels import (
    RowsByFile,
    agreed_label,
    check_classes,
    folder_rows,
    lookalike_labels,
    match_files,
    match_tunes,
)
from muselets.corpus.reading import Source, read_entries
from muselets.corpus.store import Pieces, Store
from muselets.corpus.table import Row, read_table
from muselets.errors import MuseletsError

AnyPath = str | PathLike[str]


class _Plan(NamedTuple):
    """What is known before any score is opened. Reading adds to `skipped` and `notices`."""

    root: Path | None
    sources: list[Source]
    rows: RowsByFile
    skipped: list[Skipped]
    notices: list[Notice]


class _Member(NamedTuple):
    path: str
    summary: Summary
    start: int  # in the store
    label: str
    rows: list[Row]


def load_corpus(
    path: AnyPath | None = None,
    *,
    labels: AnyPath | None = None,
    classes: Sequence[str] | None = None,
    listed_only: bool = True,
    cache_dir: AnyPath | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Corpus:
    """Read a file, a folder and all below it, or with no `path` the demo corpus.

    Labels come from the table `labels`, else from the folder's own table, else from its first-level
    sub-folders. `classes` keeps only those labels, and `listed_only` only what a table lists.
    `on_progress` is called with the number of files done and their total.
    """
    cache = Cache(cache_dir)
    plan = _plan(path, labels, listed_only, cache)
    wanted = check_classes(classes, plan.rows) if classes else None

    def keep(labels: list[str]) -> bool:
        return not wanted.isdisjoint(labels) if wanted else bool(labels) or not listed_only

    sources = [each for each in plan.sources if keep([row.label for row in plan.rows.get(each.name, ())])]
    store = Store()
    by_source: list[list[_Member]] = [[] for _ in sources]
    report = on_progress or (lambda done, total: None)
    report(0, len(sources))
    with closing(read_entries(sources, cache)) as entries:
        for done, (number, entry) in enumerate(entries, start=1):
            by_source[number] = _members(sources[number].name, entry, store, plan, keep)
            report(done, len(sources))

    members = [member for its_members in by_source for member in its_members]
    plan.skipped.sort(key=lambda skipped: skipped.path)
    if not members:
        raise MuseletsError(f"{path or 'the demo corpus'}: {_why_empty(plan)}")
    return _corpus(members, store, plan)


def fingerprint(path: AnyPath | None = None, *, labels: AnyPath | None = None) -> str:
    """A digest that changes when `load_corpus` could give another result. It opens no score."""
    if path is None:
        root, names, tables = demo_folder(), ["chorales.py"], [Path(__file__).with_name("demo.py")]
    else:
        root, names, own_table, _ = search(path)
        tables = [Path(table).expanduser().absolute() for table in [labels or own_table] if table]
    digest = hashlib.sha256(entry_version().encode())
    for file in [*(f"{root}/{name}" for name in names), *map(str, tables)]:
        digest.update(os.fsencode(file))
        with suppress(OSError):
            stat = os.stat(file)  # noqa: PTH116 (a `Path` for each file would double the time)
            digest.update(b"\0%d %d %d\0" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return digest.hexdigest()[:32]


def _plan(path: AnyPath | None, labels: AnyPath | None, listed_only: bool, cache: Cache) -> _Plan:
    if path is None:
        if labels is not None:
            raise MuseletsError("data.labels needs data.path, the folder that its paths start from")
        return _Plan(None, *demo_sources(), [], [])
    root, names, own_table, skipped = search(path)
    sources = [Source(name, f"{root}/{name}") for name in names]
    table = own_table if labels is None else Path(labels).expanduser()
    if table is None:
        loose = [name for name in names if "/" not in name]
        notices = [Notice("file with no label", name, "not in a sub-folder") for name in loose]
        return _Plan(root, sources, folder_rows(names), skipped, notices if len(loose) < len(names) else [])
    rows, notices = read_table(table, cache)
    matched, mismatches = match_files(rows, names, root)
    if listed_only and not matched:
        raise MuseletsError(
            f"label table {table}: no row matches a score file. "
            f"It has paths such as '{rows[0].path}', and {root} has '{names[0]}'"
        )
    return _Plan(root, sources, matched, skipped, notices + mismatches)


def _members(
    name: str, entry: bytes, store: Store, plan: _Plan, keep: Callable[[list[str]], bool]
) -> list[_Member]:
    """Store one file's pieces, and label those that are kept."""
    summaries, failures, packed = open_entry(entry)
    plan.skipped.extend(Skipped(name, tune, reason) for tune, reason in failures)
    if not summaries:
        return []
    tunes = [summary.tune for summary in summaries] + [tune for tune, _ in failures]
    tune_rows, notices = match_tunes(name, plan.rows.get(name, []), tunes)
    members = []
    start = store.append(packed)
    for summary, rows in zip(summaries, tune_rows, strict=False):
        label, conflicts = agreed_label(name, summary.tune, rows)
        notices += conflicts
        if keep([label] if rows else []):
            members.append(_Member(name, summary, start, label, rows))
            where = f"tune {summary.tune}: " if summary.tune else ""
            notices += [Notice("reader warning", name, where + warning) for warning in summary.warnings]
        start += summary.size
    plan.notices.extend(notices)
    return members


def _why_empty(plan: _Plan) -> str:
    if plan.skipped:
        first, others = plan.skipped[0], len(plan.skipped) - 1
        return f"nothing could be read. {first.path}: {first.reason}" + f" (and {others:,} more)" * (
            others > 0
        )
    cause = next(
        (notice for notice in plan.notices if notice.kind in ("conflicting labels", "row with no tune")), None
    )
    return "no piece is left" + (f". {cause.path}: {cause.detail}" if cause else "")


def _corpus(members: list[_Member], store: Store, plan: _Plan) -> Corpus:
    summaries = [member.summary for member in members]
    labels = [member.label for member in members]
    per_file = Counter(member.path for member in members)
    pieces = Pieces(store, [(member.start, member.summary.size) for member in members])
    copies = find_copies([(summary.pitches, summary.rhythm) for summary in summaries], pieces)
    notices = plan.notices + lookalike_labels(labels) + _duplicate_notices(members, copies)
    return Corpus(
        root=plan.root,
        pieces=pieces,
        paths=[member.path for member in members],
        tunes=[summary.tune for summary in summaries],
        titles=[_title(member, per_file[member.path] == 1) for member in members],
        labels=labels,
        groups=join_groups(copies, ([row.group for row in member.rows if row.group] for member in members)),
        copies=copies,
        bar_counts=np.array([summary.bar_count for summary in summaries]),
        note_counts=np.array([summary.note_count for summary in summaries]),
        keys=np.array([summary.key for summary in summaries]),
        skipped=plan.skipped,
        notices=sorted(notices, key=lambda notice: (notice.kind, notice.path)),
    )


def _title(member: _Member, is_alone: bool) -> str:
    """The label table's, unless its row stands for a whole tune book; else the piece's own, or its file's."""
    listed = (row.title for row in member.rows if row.title and (row.tune or is_alone))
    return next(listed, "") or member.summary.title or Path(member.path).stem


def _duplicate_notices(members: list[_Member], copies: np.ndarray) -> list[Notice]:
    originals: dict[int, _Member] = {}
    notices = []
    for member, copy in zip(members, copies.tolist(), strict=True):
        first = originals.setdefault(copy, member)
        if first is member:
            continue
        tune, first_tune = member.summary.tune, first.summary.tune
        detail = f"tune {tune} has " * bool(tune) + f"the same notes as {first.path}"
        detail += f", tune {first_tune}" * bool(first_tune)
        if member.label and first.label and member.label != first.label:
            detail += f", but the label '{member.label}' against '{first.label}'"
            notices.append(Notice("duplicate with another label", member.path, detail))
        else:
            notices.append(Notice("duplicate", member.path, detail))
        if not first.label:
            originals[copy] = member
    return notices
