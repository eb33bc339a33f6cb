"""`muselets search`: find a phrase in any key, or pieces like another."""

import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from muselets.commands.reports import write_report
from muselets.commands.run import Run
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.evaluation.sentences import Finding, corpus_findings, counted
from muselets.readers import read
from muselets.search.phrases import Match, PhraseIndex, check_search
from muselets.search.query import read_query

_SHOWN = 15
_HEADER = ["path", "part", "bar", "tune", "title", "label"]


def execute(run: Run) -> None:
    settings = run.settings
    if (settings["query"] is None) == (settings["like"] is None):
        raise MuseletsError('search needs either query="E4 E4 F4 G4" or like=FILE')
    collection = {name: settings["data"][name] for name in ("path", "labels", "classes")}
    collection |= {"cache_dir": settings["cache_dir"], "on_progress": run.terminal.progress}
    (_find_phrase if settings["like"] is None else _rank_pieces)(run, collection)


def _find_phrase(run: Run, collection: dict[str, Any]) -> None:
    query, rhythm, near = read_query(run.settings["query"]), run.settings["rhythm"], run.settings["near"]
    check_search(query, rhythm, near)
    started = time.perf_counter()
    index = PhraseIndex(**collection)
    indexed = time.perf_counter()
    matches, corpus = index.search(query, rhythm, near), index.corpus
    seconds = {"index_seconds": indexed - started, "query_seconds": time.perf_counter() - indexed}

    header = [*_HEADER, "part_name", "last_bar", "match", "differences", "same_rhythm", "notes"]
    run.write_table("matches.csv", header, map(partial(_cells, corpus), matches))
    if matches:
        run.terminal.table(
            "Matches" + f" (the first {_SHOWN}; all are in matches.csv)" * (len(matches) > _SHOWN),
            ["piece", "part", "bar", "match", "notes"],
            (
                [
                    corpus.name(each.row),
                    f"{each.part + 1} {each.part_name}",
                    each.bar,
                    each.kind + ", same rhythm" * bool(each.same_rhythm),
                    _notes(each),
                ]
                for each in islice(matches, _SHOWN)
            ),
        )
    text = f"Searched for {query} in any key{', with this rhythm' * rhythm}: "
    text += f"{matches.exact:,} exact in {counted(matches.pieces_with_exact, 'piece')}, "
    text += f"and {len(matches) - matches.exact:,} near."
    findings = [
        *corpus_findings(corpus),
        Finding(text + " Raise near= to list more." * bool(matches.near_left_out)),
    ]
    if run.settings["report"]:
        from muselets.report.search import matches_report

        write_report(run, matches_report(matches, findings))
    _finish(run, corpus, findings, {"exact": matches.exact, "near": len(matches) - matches.exact} | seconds)


def _cells(corpus: Corpus, match: Match) -> list[object]:
    row = match.row
    where = [
        corpus.paths[row],
        match.part + 1,
        match.bar,
        corpus.tunes[row],
        corpus.titles[row],
        corpus.labels[row],
    ]
    return [
        *where,
        match.part_name,
        match.last_bar,
        match.kind,
        match.differences,
        match.same_rhythm,
        _notes(match),
    ]


def _notes(match: Match) -> str:
    return " ".join(map(str, match.pitches))


def _rank_pieces(run: Run, collection: dict[str, Any]) -> None:
    from muselets.search.similar import SimilarityIndex

    like = Path(run.settings["like"]).expanduser()
    piece, *others = read(like)
    index = SimilarityIndex(**collection)
    similarities, corpus = index.similarities(piece), index.corpus
    ranking = np.argsort(-similarities, kind="stable").tolist()
    run.write_table(
        "matches.csv",
        [*_HEADER, "similarity"],
        (
            [
                corpus.paths[row],
                "",
                "",
                corpus.tunes[row],
                corpus.titles[row],
                corpus.labels[row],
                similarities[row],
            ]
            for row in ranking
        ),
    )
    run.terminal.table(
        f"Most like {like.name}",
        ["piece", "title", "label", "similarity"],
        (
            [corpus.name(row), corpus.titles[row], corpus.labels[row], f"{similarities[row]:.2f}"]
            for row in ranking[:_SHOWN]
        ),
    )
    findings = corpus_findings(corpus)
    findings.append(
        Finding(
            f"The piece most like {like.name} is {corpus.name(ranking[0])}, "
            f"at {similarities.max():.2f} on a scale from 0 to 1."
        )
    )
    if others:
        findings.append(Finding(f"{like.name} holds {len(others) + 1} pieces, and the first was used.", True))
    if run.settings["report"]:
        from muselets.report.search import similar_report

        write_report(run, similar_report(like.name, piece, corpus, similarities, findings))
    _finish(run, corpus, findings, {"best_similarity": float(similarities.max())})


def _finish(run: Run, corpus: Corpus, findings: list[Finding], figures: dict[str, Any]) -> None:
    for finding in findings:
        run.terminal.say(*finding)
    run.finish({"corpus": run.write_corpus_tables(corpus), "search": figures})
