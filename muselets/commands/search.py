"""`muselets search`: find a phrase in any key, or pieces like another."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from muselets import report
from muselets.commands.run import Run
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.readers import read
from muselets.search.phrases import LabelCount, Match, Matches, PhraseIndex, check_search
from muselets.search.query import read_query
from muselets.search.stored import rows_of_file
from muselets.sentences import Finding, counted
from muselets.studies.result import Result, corpus_findings
from muselets.tables import Table, piece_table

_SHOWN = 15
_HEADER = ["path", "part", "bar", "tune", "title", "label"]
_MATCH_HEADER = ["part_name", "last_bar", "match", "differences", "same_rhythm", "notes", "line"]


@dataclass(frozen=True)
class _Found(Result):
    by_name: dict[str, Table]
    figures: dict[str, Any]
    sentences: list[Finding]

    def tables(self) -> dict[str, Table]:
        return self.by_name

    def metrics(self) -> dict[str, Any]:
        return {"search": self.figures}

    def findings(self) -> list[Finding]:
        return self.sentences


def execute(run: Run) -> None:
    settings = run.settings
    if (settings["query"] is None) == (settings["like"] is None):
        raise MuseletsError('search needs either query="E4 E4 F4 G4" or like=FILE')
    collection = run.corpus_options | {name: settings["data"][name] for name in ("path", "classes")}
    collection["on_progress"] = run.terminal.progress
    (_find_phrase if settings["like"] is None else _rank_pieces)(run, collection)


def _find_phrase(run: Run, collection: dict[str, Any]) -> None:
    query, rhythm, near = read_query(run.settings["query"]), run.settings["rhythm"], run.settings["near"]
    check_search(query, rhythm, near)
    started = time.perf_counter()
    index = PhraseIndex(**collection)
    indexed = time.perf_counter()
    matches, corpus = index.search(query, rhythm, near), index.corpus
    figures = {"exact": matches.exact, "near": len(matches) - matches.exact, "followed": matches.followed}
    seconds = {"index_seconds": indexed - started, "query_seconds": time.perf_counter() - indexed}

    counts = matches.by_label()
    tables = {
        "matches": Table([*_HEADER, *_MATCH_HEADER], lambda: map(partial(_cells, corpus), matches)),
        "matches_by_label": Table(LabelCount._fields, counts),
    }
    rows = [
        [corpus.name(m.row), f"{m.part + 1} {m.part_name}", m.bar, m.verdict, m.notes]
        for m in matches.sample(_SHOWN)
    ]
    header = ["piece", "part", "bar", "match", "notes"]
    run.terminal.table("Matches", header, rows, (len(matches), "matches.csv"))
    if matches.exact and len(counts) > 1:
        rows = [
            [label, f"{found:,}", f"{having:,} of {pieces:,}", f"{rate:.2f}"]
            for label, pieces, having, found, rate in counts[:_SHOWN]
        ]
        header = ["label", "matches", "pieces", "per 10,000 notes"]
        run.terminal.table("Exact matches by label", header, rows, (len(counts), "matches_by_label.csv"))
    findings = [*corpus_findings(corpus, groups=False), *_phrase_findings(matches, rhythm)]
    with run.publishing(_Found(tables, figures | seconds, findings), corpus):
        run.conclude(findings, lambda said: report.matches_report(matches, said))


def _cells(corpus: Corpus, match: Match) -> list[object]:
    path, *about = _identity(corpus, match.row)
    how = match.kind, match.differences, match.same_rhythm, match.notes, match.line
    return [path, match.part + 1, match.bar, *about, match.part_name, match.last_bar, *how]


def _identity(corpus: Corpus, row: int) -> tuple[str, str, str, str]:
    return corpus.paths[row], corpus.tunes[row], corpus.titles[row], corpus.labels[row]


def _phrase_findings(matches: Matches, rhythm: bool) -> list[Finding]:
    how = "in any key, with this rhythm" if rhythm else "in any key"
    sentences = [
        f"Searched for {matches.query} {how}: {matches.exact:,} exact in "
        f"{counted(matches.pieces_with_exact, 'piece')}, and {len(matches) - matches.exact:,} near."
    ]
    if matches.near_left_out:
        sentences[0] += " Raise near= to list more."
    if matches.followed:
        sentences.append(
            f"Of the exact matches, {matches.followed:,} had to be traced through chords or from one voice "
            'to another, so they are less certain. They are marked "followed".'
        )
    return list(map(Finding, sentences))


def _rank_pieces(run: Run, collection: dict[str, Any]) -> None:
    from muselets.search.similar import SimilarityIndex

    like = Path(run.settings["like"]).expanduser()
    piece, *others = read(like)
    index = SimilarityIndex(**collection)
    similarities, corpus = index.similarities(piece), index.corpus
    itself = rows_of_file(corpus, like, piece.tune)
    ranking = np.argsort(-similarities, kind="stable")
    ranking = ranking[~np.isin(ranking, itself)]
    if not len(ranking):
        raise MuseletsError(f"The corpus holds no other piece than {like.name} to compare it with")
    similarities, blank = similarities[ranking], ("",) * len(ranking)
    paths, *about = zip(*map(partial(_identity, corpus), ranking.tolist()), strict=True)
    columns = dict(zip(_HEADER, [paths, blank, blank, *about], strict=True))
    table = piece_table(corpus, {**columns, "similarity": similarities}, ranking)
    rows = (
        [corpus.name(row), corpus.titles[row], corpus.labels[row], f"{similarity:.2f}"]
        for row, similarity in zip(ranking[:_SHOWN], similarities, strict=False)
    )
    header = ["piece", "title", "label", "similarity"]
    run.terminal.table(f"Most like {like.name}", header, rows, (len(ranking), "matches.csv"))
    if similarities[0] >= 0.005:
        text = (
            f"{'Apart from itself, the' if itself else 'The'} piece most like {like.name} is "
            f"{corpus.name(ranking[0])}, at {similarities[0]:.2f} on a scale from 0 to 1."
        )
    else:
        text = f"No other piece has much in common with {like.name}."
    findings = [*corpus_findings(corpus, groups=False), Finding(text)]
    if others:
        findings.append(Finding(f"{like.name} holds {len(others) + 1} pieces, and the first was used.", True))
    result = _Found({"matches": table}, {"best_similarity": float(similarities[0])}, findings)
    with run.publishing(result, corpus):
        compared = like.name, piece, corpus, ranking, similarities
        run.conclude(findings, lambda said: report.similar_report(*compared, said))
