"""The reports of `muselets search`. A phrase's stays as light as its search: no SciPy, numba or torch."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from muselets.corpus import Corpus
from muselets.report.notation.excerpts import aligned_sheet, key_signature, passage, place_of
from muselets.report.page import Bars, Page, Report, piece_file, piece_title
from muselets.score import Piece
from muselets.score.key import estimate_key
from muselets.score.spelling import Pitch, pitches_of
from muselets.search.phrases import Match, Matches
from muselets.sentences import Finding, counted

if TYPE_CHECKING:
    from muselets.search.similar import MelodyAlignment

# Engraving a match may mean reading its file again.
_ENGRAVED = 12
_ALIGNED = 6
_LISTED = 100
_OPENING_NOTES = 16
_COLUMNS_PER_SYSTEM = 16  # as many as fit a phone
_SYSTEMS = 6


class Hit(NamedTuple):
    title: str
    file: str
    label: str
    detail: Any  # the match, or the similarity
    systems: Sequence[Bars] = ()
    remark: str = ""

    @property
    def place(self) -> str:
        return place_of(self.detail.bar, self.detail.last_bar, self.detail.has_bars)


def matches_report(matches: Matches, findings: Sequence[Finding]) -> Report:
    page, corpus = Page(), matches.index.corpus
    hits = [_hit(corpus, match.row, match) for match in matches.sample(_LISTED)]
    hits[:_ENGRAVED] = [_engraved(page, corpus, hit) for hit in hits[:_ENGRAVED]]
    counts = matches.by_label() if matches.exact else []
    page.limit(len(matches), _ENGRAVED, "{} matches are engraved", "the table lists more")
    page.limit(len(matches), _LISTED, "The table has {} matches", "matches.csv has all")
    page.limit(len(counts), _LISTED, "The counts are those of {} labels", "matches_by_label.csv has all")
    query = page.word(str(matches.query), matches.query)
    return page.render("search", corpus, findings, {}, query=query, hits=hits, counts=counts[:_LISTED])


def similar_report(
    name: str,
    piece: Piece,
    corpus: Corpus,
    ranking: np.ndarray,
    similarities: np.ndarray,
    findings: Sequence[Finding],
) -> Report:
    """`ranking` holds rows of the corpus, best first, and `similarities` follow them."""
    from muselets.search.similar import MELODY_NOTES, align, melody_of

    page, hits, variants = Page(), [], []
    for row, similarity in zip(ranking[:_LISTED].tolist(), similarities.tolist(), strict=False):
        hits.append(hit := _hit(corpus, row, similarity))
        if len(hits) <= _ALIGNED and similarity > 0:
            other = corpus.pieces[row]
            alignment = align(piece, other)
            theirs = alignment.rows[:, 1]
            opening = _opening(page, other, theirs[theirs >= 0], theirs[alignment.shared])
            systems = _aligned(page, piece, other, alignment)
            variants.append((hit._replace(systems=systems, remark=_shared(alignment)), opening))
    own = melody_of(piece).rows
    like = Hit(piece.title or name, name, "", 1.0, [_opening(page, piece, own, own[:0])])
    page.limit(len(ranking), _LISTED, "The table has the first {} pieces", "matches.csv has all")
    context = {"like": like, "variants": variants, "hits": hits, "melody_notes": MELODY_NOTES}
    return page.render("similar", corpus, findings, {}, (), **context)


def _hit(corpus: Corpus, row: int, detail: Match | float) -> Hit:
    return Hit(piece_title(corpus, row), piece_file(corpus, row), corpus.labels[row], detail)


def _engraved(page: Page, corpus: Corpus, hit: Hit) -> Hit:
    rows = hit.detail.note_rows
    excerpts = passage(corpus.pieces[hit.detail.row], rows, rows[hit.detail.agrees])
    shown = np.isin(rows, np.concatenate([each.rows for each in excerpts])).sum()
    remark = f"only {shown} of its {len(rows)} notes fit here" if shown < len(rows) else ""
    systems = [Bars(each.place, page.music(each.sheet)) for each in excerpts]
    return hit._replace(systems=systems, remark=remark)


def _opening(page: Page, piece: Piece, melody: np.ndarray, telling: np.ndarray) -> Bars:
    [first] = passage(piece, melody[:_OPENING_NOTES], telling, systems=1)
    return Bars(first.place, page.music(first.sheet))


def _shared(alignment: "MelodyAlignment") -> str:
    yours, theirs = (alignment.rows >= 0).sum(axis=0).tolist()
    text = f"Of the {yours} notes of your melody and the {theirs} of this one, {alignment.shared.sum()} agree"
    if not alignment.shift:
        return f"{text}."
    direction = "up" if alignment.shift > 0 else "down"
    return f"{text}, once this one is moved {direction} by {counted(abs(alignment.shift), 'semitone')}."


def _aligned(page: Page, piece: Piece, other: Piece, alignment: "MelodyAlignment") -> list[Bars]:
    """The melodies in the first one's key and bars, as systems short enough to wrap."""
    rows, key = alignment.rows, estimate_key(piece.notes)
    upper = pitches_of(piece.notes[rows[:, 0]], key)
    lower = pitches_of(other.notes[rows[:, 1]], estimate_key(other.notes))
    # Move the letters by as many steps as the shared notes do, so that F sharp is not set against G flat.
    steps = [(upper[at].step - lower[at].step) % 7 for at in np.flatnonzero(alignment.shared)]
    step = max(steps, key=steps.count, default=round(alignment.shift * 7 / 12))
    columns = []
    for (own, theirs), shared, above, below in zip(rows, alignment.shared, upper, lower, strict=True):
        moved = Pitch(below.midi + alignment.shift, above.step if shared else (below.step + step) % 7)
        columns.append((above if own >= 0 else None, moved if theirs >= 0 else None, shared))

    bar = _heard_bars(piece, rows[:, 0])
    bar = np.maximum.accumulate(np.where(rows[:, 0] >= 0, bar, bar[rows[:, 0] >= 0].min()))
    systems: list[list[list[int]]] = []
    for _, places in groupby(range(len(rows)), bar.__getitem__):
        whole = list(places)
        for start in range(0, len(whole), _COLUMNS_PER_SYSTEM):
            part = whole[start : start + _COLUMNS_PER_SYSTEM]
            if not systems or part[-1] - systems[-1][0][0] >= _COLUMNS_PER_SYSTEM:
                systems.append([])
            systems[-1].append(part)
    spans = [rows[system[0][0] : system[-1][-1] + 1].T for system in systems]
    shown = [
        (system, span) for system, span in zip(systems, spans, strict=True) if span.max(axis=1).min() >= 0
    ]
    if len(systems) > len(shown[:_SYSTEMS]):
        page.left_out.append(
            f"An alignment is drawn where both melodies have notes, for up to {_SYSTEMS} systems."
        )

    signature, engraved = key_signature(piece.notes, key), []
    for system, (own, theirs) in shown[:_SYSTEMS]:
        sheet = aligned_sheet([[columns[at] for at in places] for places in system], signature)
        place = f"Yours, {_place(piece, own)}, above this one, {_place(other, theirs)}"
        engraved.append(Bars(place, page.music(sheet)))
    return engraved


def _heard_bars(piece: Piece, rows: np.ndarray) -> np.ndarray:
    notes = piece.notes[rows]
    return piece.bars.index_at(notes.onset + notes.overhang)


def _place(piece: Piece, rows: np.ndarray) -> str:
    numbers = [piece.bars.number[bar] for bar in _heard_bars(piece, rows[rows >= 0])]
    return place_of(numbers[0], numbers[-1], piece.has_bars)
