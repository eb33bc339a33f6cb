"""Loading a corpus: find the files, choose by label, read them, and group the pieces."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muselets.corpus import labels as labelling
from muselets.corpus.cache import Cache, entry_version
from muselets.corpus.corpus import Corpus, GroupRules, Notice, PackedPieces, Skipped, Store
from muselets.corpus.demo import demo_folder, demo_sources
from muselets.corpus.finding import Found, search, suffix_of
from muselets.corpus.groups import find_twins, join_groups, link_versions, work_folders
from muselets.corpus.labels import RowsByFile, ScoreFiles
from muselets.corpus.reading import Source, Summary, open_entry, read_entries
from muselets.corpus.table import DEFAULT_COLUMNS, Columns, Row, check_columns, folded, read_table
from muselets.corpus.versions import find_copies
from muselets.errors import MuseletsError

AnyPath = str | PathLike[str]

_REASONS_FOR_NO_PIECE = ("conflicting labels", "row with no tune", "row with several files")
_MAX_TABLES_EXAMINED = 8
_MAX_EXAMINED_BYTES = 2**26


class _Plan(NamedTuple):
    """What is known before any score is opened. Reading adds to `skipped` and `notices`."""

    root: Path | None
    sources: list[Source]
    rows: RowsByFile
    skipped: list[Skipped]
    notices: list[Notice]
    table: Path | None = None
    roles: frozenset[str] = frozenset()  # the table's columns, as in `Table`
    other_columns: Sequence[str] = ()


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
    columns: Columns | None = None,
    versions: bool = True,
    listed_only: bool = True,
    needs_label: bool = True,
    cache_dir: AnyPath | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Corpus:
    """Read a file, a folder and all below it, or with no `path` the demo corpus.

    Labels come from the table `labels`, else from the folder's own table, else from its first-level
    sub-folders. `classes` keeps only those labels, and `listed_only` only what a table lists.
    `columns` names the table's columns for "path", "label", "group" and "split"; None leaves one unread.
    Without `needs_label`, a table may lack the column "label".
    With `versions`, versions of one piece share a group; without, only exact copies do.
    `on_progress` is called with the number of files done and their total.
    """
    cache = Cache(cache_dir)
    columns = check_columns(columns)
    plan = _plan(path, labels, columns, listed_only, cache, needs_label)
    wanted = labelling.check_classes(classes, plan.rows) if classes else None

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

    members = _without_twins(list(chain.from_iterable(by_source)), store, plan, cache)
    members = [member for member in members if keep([member.label] if member.rows else [])]
    plan.skipped.sort(key=lambda skipped: skipped.path)
    if not members:
        raise MuseletsError(f"{path or 'the demo corpus'}: {_why_empty(plan)}")
    return _corpus(members, store, plan, cache, versions, by_name=columns["group"] is not None)


def list_labels(
    path: AnyPath | None = None,
    *,
    labels: AnyPath | None = None,
    columns: Columns | None = None,
    needs_label: bool = True,
    cache_dir: AnyPath | None = None,
) -> set[str]:
    """The labels that `load_corpus` would give if every file could be read. It opens no score."""
    plan = _plan(path, labels, check_columns(columns), True, Cache(cache_dir), needs_label)
    return {row.label for rows in plan.rows.values() for row in rows} - {""}


def fingerprint(
    path: AnyPath | None = None, *, labels: AnyPath | None = None, columns: Columns | None = None
) -> str:
    """A digest that changes when `load_corpus` could give another result. It opens no score."""
    if path is None:
        root, names, tables = demo_folder(), ["chorales.py"], [Path(__file__).with_name("demo.py")]
    else:
        root, names, own_table, *_ = search(path)
        tables = [Path(table).expanduser().absolute() for table in [labels or own_table] if table]
    digest = hashlib.sha256(ascii((entry_version(), check_columns(columns))).encode())
    for file in [*(f"{root}/{name}" for name in names), *map(str, tables)]:
        digest.update(os.fsencode(file))
        with suppress(OSError):
            stat = os.stat(file)  # noqa: PTH116 (a `Path` for each file would double the time)
            digest.update(b"\0%d %d %d\0" % (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return digest.hexdigest()[:32]


def _plan(
    path: AnyPath | None,
    labels: AnyPath | None,
    columns: Columns,
    listed_only: bool,
    cache: Cache,
    needs_label: bool = True,
) -> _Plan:
    if path is None:
        if labels is not None:
            raise MuseletsError("data.labels needs data.path, the folder that its paths start from")
        return _Plan(None, *demo_sources(), [], [])
    root, names, own_table, skipped, _ = found = search(path)
    sources = [Source(name, f"{root}/{name}") for name in names]
    files = ScoreFiles(names, root)
    table = own_table if labels is None else Path(labels).expanduser()
    if table is None:
        notices = _unused_tables(found, files, cache)
        if renamed := [role for role, name in columns.items() if name and name != DEFAULT_COLUMNS[role]]:
            problem = f"data.columns.{renamed[0]} names a column, but {root} has no labels.csv"
            if notices:
                raise MuseletsError(f"{problem}. {notices[0].path} is {notices[0].detail}")
            notices.append(Notice("no label table", "", problem))
        loose = [name for name in names if "/" not in name]
        if len(loose) < len(names):
            notices += [Notice("file with no label", name, "not in a sub-folder") for name in loose]
        return _Plan(root, sources, labelling.folder_rows(names), skipped, notices)

    rows, roles, other_columns, notices = read_table(table, columns, cache, files.__contains__, needs_label)
    matched, mismatches = labelling.match_files(rows, files)
    if listed_only and not matched:
        ambiguous = [notice.detail for notice in mismatches if notice.kind == "row with several files"]
        example = f"It has paths such as '{rows[0].path}', and {root} has '{names[0]}'"
        raise MuseletsError(
            f"label table {table}: no row matches a score file. {'; '.join([example, *ambiguous[:1]])}"
        )
    return _Plan(root, sources, matched, skipped, notices + mismatches, table.resolve(), roles, other_columns)


def _unused_tables(found: Found, files: ScoreFiles, cache: Cache) -> list[Notice]:
    """A notice for each table in the folder that lists its scores."""
    notices = []
    for name in found.tables[:_MAX_TABLES_EXAMINED]:
        table = found.root / name
        with suppress(OSError):
            is_small = table.is_file() and table.stat().st_size <= _MAX_EXAMINED_BYTES
            if is_small and (settings := labelling.settings_for(table, files, cache)):
                detail = f"a table of these scores that is not being used. To use it, add: {settings}"
                notices.append(Notice("unused table", name, detail))
    return notices


def _members(
    name: str, entry: bytes, store: Store, plan: _Plan, keep: Callable[[list[str]], bool]
) -> list[_Member]:
    """Store one file's pieces, and label those that are kept."""
    summaries, failures, packed = open_entry(entry)
    plan.skipped.extend(Skipped(name, tune, reason) for tune, reason in failures)
    if not summaries:
        return []
    tunes = [summary.tune for summary in summaries] + [tune for tune, _ in failures]
    tune_rows, notices = labelling.match_tunes(name, plan.rows.get(name, []), tunes)
    members = []
    start = store.append(packed)
    for summary, rows in zip(summaries, tune_rows, strict=False):
        label, conflicts = labelling.agreed_label(name, summary.tune, rows)
        if "label" in plan.roles:
            notices += conflicts
        if keep([label] if rows else []):
            members.append(_Member(name, summary, start, label, rows))
            where = f"tune {summary.tune}: " if summary.tune else ""
            notices += [Notice("reader warning", name, where + warning) for warning in summary.warnings]
        start += summary.size + summary.sketch_size
    plan.notices.extend(notices)
    return members


def _without_twins(members: list[_Member], store: Store, plan: _Plan, cache: Cache) -> list[_Member]:
    """Keep one file of a score that is there in several formats."""
    suffixes = defaultdict(set)
    for member in members:
        suffixes[_twin_name(member)].add(suffix_of(member.path))
    rows = [row for row, member in enumerate(members) if len(suffixes[_twin_name(member)]) > 1]
    if not rows:
        return members
    namesakes = [members[row] for row in rows]
    paths, names = [member.path for member in namesakes], list(map(_twin_name, namesakes))
    twins = find_twins(paths, names, _pieces(namesakes, store), _signatures(namesakes), cache)
    kept = dict(enumerate(members))
    for twin, best in twins.items():
        member, better = kept.pop(rows[twin]), kept[rows[best]]
        kept[rows[best]] = better._replace(rows=list(dict.fromkeys(better.rows + member.rows)))
        detail = f"left out for {better.path}"
        plan.notices.append(Notice("same score in another format", member.path, detail))

    # A row that gives only a stem was matched with every format, in case they held one score.
    files_of_row = defaultdict(set)
    for member in (kept[row] for row in rows if row in kept):
        for row in member.rows:
            if row.line and not suffix_of(row.path).endswith(tuple(suffixes[_twin_name(member)])):
                files_of_row[row].add(member.path)
    unclear = {row: sorted(files) for row, files in files_of_row.items() if len(files) > 1}
    plan.notices.extend(labelling.several_files(row, files) for row, files in unclear.items())
    for place, member in kept.items() if unclear else ():
        if len(clear := [row for row in member.rows if row not in unclear]) < len(member.rows):
            kept[place] = member._replace(rows=clear, label=member.label if clear else "")
    return list(kept.values())


def _twin_name(member: _Member) -> tuple[str, str, str]:
    """What two files must share to be taken for one score: their stem, label and split."""
    stem = member.path.rpartition(".")[0].rpartition("/")[2]
    return stem.casefold(), member.label, member.rows[0].split if member.rows else ""


def _signatures(members: list[_Member]) -> list[tuple[int, int]]:
    return [(member.summary.pitches, member.summary.rhythm) for member in members]


def _why_empty(plan: _Plan) -> str:
    if plan.skipped:
        first, others = plan.skipped[0], len(plan.skipped) - 1
        more = f" (and {others:,} more)" if others else ""
        return f"nothing could be read. {first.path}: {first.reason}{more}"
    cause = next((notice for notice in plan.notices if notice.kind in _REASONS_FOR_NO_PIECE), None)
    return "no piece is left" + (f". {cause.path}: {cause.detail}" if cause else "")


def _corpus(
    members: list[_Member], store: Store, plan: _Plan, cache: Cache, versions: bool, by_name: bool
) -> Corpus:
    summaries = [member.summary for member in members]
    paths, labels = [member.path for member in members], [member.label for member in members]
    per_file = Counter(paths)
    pieces = _pieces(members, store)
    signatures = _signatures(members)
    copies = find_copies(signatures, pieces)
    pairs = link_versions(pieces, signatures, copies, cache if versions else None)
    names_from, names = _group_names(members, plan) if by_name else ("", [])
    groups = join_groups(len(members), pairs, (map(folded, each) for each in names))
    splits = [labelling.agreed_split(each.path, each.rows) for each in members if "split" in plan.roles]

    notices = plan.notices + labelling.lookalike_labels(labels) + _duplicate_notices(members, copies)
    for member, split in zip(members, splits, strict=True) if any(splits) else ():
        if member.rows and not split:
            notices.append(
                Notice("row with no split", member.path, f"row {member.rows[0].line} has no split")
            )
    return Corpus(
        root=plan.root,
        pieces=pieces,
        paths=paths,
        tunes=[summary.tune for summary in summaries],
        titles=[_title(member, per_file[member.path] == 1) for member in members],
        labels=labels,
        groups=groups,
        copies=copies,
        bar_counts=np.array([summary.bar_count for summary in summaries]),
        note_counts=np.array([summary.note_count for summary in summaries]),
        keys=np.array([summary.key for summary in summaries]),
        skipped=plan.skipped,
        notices=sorted(notices, key=lambda notice: (notice.kind, notice.path)),
        versions=join_groups(len(members), pairs),
        version_pairs=pairs,
        group_names=names,
        group_rules=GroupRules(names_from, versions, plan.table),
        splits=splits,
        metadata={
            name: [_other_cell(member.rows, place) for member in members]
            for place, name in enumerate(plan.other_columns)
        },
    )


def _group_names(members: list[_Member], plan: _Plan) -> tuple[str, list[tuple[str, ...]]]:
    """Where the names of groups come from, and each piece's. A table's column overrides the folders."""
    if plan.root is None or "group" in plan.roles:
        names = [tuple(row.group for row in member.rows if row.group) for member in members]
        return "table" if plan.root else "titles", names
    works = work_folders([member.path for member in members], [member.label for member in members])
    return "folders", [(work,) if work else () for work in works]


def _pieces(members: list[_Member], store: Store) -> PackedPieces:
    spans = [(each.start, each.summary.size, each.summary.sketch_size) for each in members]
    return PackedPieces(store, spans)


def _other_cell(rows: list[Row], place: int) -> str:
    """From the tune's own row rather than its file's."""
    if len(rows) == 1:
        return rows[0].others[place]
    own_first = sorted(rows, key=lambda row: not row.tune)
    return next((row.others[place] for row in own_first if row.others[place]), "")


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
        original = f"{first.path}, tune {first_tune}" if first_tune else first.path
        detail = f"tune {tune} has the same notes as {original}" if tune else f"the same notes as {original}"
        if member.label and first.label and member.label != first.label:
            detail += f", but the label '{member.label}' against '{first.label}'"
            notices.append(Notice("duplicate with another label", member.path, detail))
        else:
            notices.append(Notice("duplicate", member.path, detail))
        if not first.label:
            originals[copy] = member
    return notices
