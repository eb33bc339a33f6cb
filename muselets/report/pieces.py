"""The pieces as data for the page's table, map and strips of bars, and their pitch-class histograms."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from muselets.corpus import Corpus
from muselets.pipeline.encoder import Encoded
from muselets.report.figures.bars import pitch_class_bars
from muselets.report.figures.diagrams import piece_map, project
from muselets.report.figures.drawing import TOPICS, Drawing
from muselets.report.page import Page, clipped, piece_file, piece_title
from muselets.score import Piece
from muselets.score.batch import batches, numbers_of
from muselets.score.key import KRUMHANSL_KESSLER, Key, pitch_class_durations
from muselets.score.spelling import chromatic_scale
from muselets.topics.base import TopicModel

MAX_PIECES = 12_000
TABLE_BYTES = 3_800_000
STRIP_BYTES = 1_000_000
_BYTES_BESIDE_TEXT = 115
_MAX_STRIP_NOTES = 10_000_000  # bounds the time
_MIXTURE_TOPICS = 5
# A strip has a character for each bar: a space, or this code plus the topic's index.
_FIRST_CODE = 40
_DEGREES = ("1", "♭2", "2", "♭3", "3", "4", "♯4", "5", "♭6", "6", "♭7", "7")
_SAMPLE = 300  # pieces of each mode are ample for twelve means


class Answer(NamedTuple):
    """What the model says of a piece."""

    verdict: str
    confidence: float
    is_mistake: bool  # whether the piece is filed under another of the model's labels
    note: str = ""  # the runner-up and the telling bars, for a piece whose evidence the page has no room for


_NO_ANSWER = Answer("", 0, False)


def piece_data(
    page: Page,
    corpus: Corpus,
    encoded: Encoded,
    keys: np.ndarray,
    answers: dict[int, Answer],
    wanted: Iterable[int] = (),
) -> dict[str, Any]:
    """`answers` are by row. The `wanted` rows are listed even where a sample must do."""
    rows = _listed_rows(corpus, wanted, answers)
    page.limit(len(corpus), len(rows), "The table and map hold {} pieces", "the CSV files have all")
    verdicts = {answer.verdict for answer in answers.values()}
    labels = {name: at for at, name in enumerate(sorted({"", *corpus.labels, *verdicts}))}
    strips = _strips(page, corpus, encoded, rows)

    def entry(row: int) -> list[object]:
        """In the order in which the page's script unpacks it."""
        answer = answers.get(row, _NO_ANSWER)
        classes = pitch_class_shares(corpus.pieces[row])
        key = int(keys[row]) if classes.any() else -1
        return [
            *(row, piece_title(corpus, row), piece_file(corpus, row), labels[corpus.labels[row]]),
            *(labels[answer.verdict], round(100 * answer.confidence), int(answer.is_mistake), answer.note),
            *(key, int(corpus.bar_counts[row])),
            [] if encoded.mixtures is None else _mixture(encoded.mixtures[row]),
            np.rint(100 * classes).astype(int).tolist(),
            *strips.get(row, ()),
        ]

    rows.sort()
    by_verdict = bool(answers) and not verdicts & set(corpus.labels)
    if len(rows) > 2:
        points = project(encoded.weights[rows] if encoded.mixtures is None else encoded.mixtures[rows])
        colours = [answers.get(row, _NO_ANSWER).verdict if by_verdict else corpus.labels[row] for row in rows]
        page.figures["map"] = piece_map(points, colours, rows)
    return {
        "rows": [entry(row) for row in rows],
        "labels": list(map(clipped, labels)),
        "keys": [str(Key.numbered(number)) for number in range(24)],
        "scales": [[pitch.name for pitch in chromatic_scale(Key.numbered(number))] for number in range(24)],
        "topics": encoded.topic_names,
        "colours": TOPICS,
        "firstCode": _FIRST_CODE,
        "labelled": any(corpus.labels),
        "predicted": bool(answers),
        "byVerdict": by_verdict,
        "byKey": finds_keys(encoded),
    }


def bar_topics(bars: int, bar: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    """Bars x topics: the mean over the words that start in each bar, or zeros."""
    starts_in = sparse.csc_array((np.ones(len(bar)), bar, np.arange(len(bar) + 1)), (bars, len(bar)))
    return starts_in @ posteriors / np.maximum(np.bincount(bar, minlength=bars), 1)[:, None]


def _listed_rows(corpus: Corpus, wanted: Iterable[int], answers: dict[int, Answer]) -> list[int]:
    """The wanted rows, then the others in random order, for as long as they fit."""
    shuffled = np.random.default_rng(0).permutation(len(corpus)).tolist()
    rows = list(dict.fromkeys([*wanted, *shuffled]))[:MAX_PIECES]
    sizes = (
        _json_bytes(piece_title(corpus, row) + piece_file(corpus, row) + answers.get(row, _NO_ANSWER).note)
        for row in rows
    )
    totals = np.cumsum([size + _BYTES_BESIDE_TEXT for size in sizes])
    return rows[: np.searchsorted(totals, TABLE_BYTES)]


def _json_bytes(text: str) -> int:
    return len(text.encode(errors="backslashreplace")) + 5 * sum(map(text.count, "<>&'\"\\"))


def _mixture(shares: np.ndarray) -> list[int]:
    """The main topics' indices, each followed by its percentage."""
    main = [at for at in np.argsort(-shares, kind="stable")[:_MIXTURE_TOPICS].tolist() if shares[at] >= 0.005]
    return [number for at in main for number in (at, round(100 * float(shares[at])))]


def _strips(
    page: Page, corpus: Corpus, encoded: Encoded, rows: list[int]
) -> dict[int, tuple[str, int | str]]:
    """For as many rows as fit, each bar's likeliest topic, and the bars' printed numbers."""
    if encoded.mixtures is None:
        return {}
    strips, size, notes = {}, 0, 0
    for row, (piece, codes) in zip(rows, _bar_codes(corpus, encoded, rows), strict=True):
        strip = np.where(codes < 0, ord(" "), _FIRST_CODE + codes).astype("<u4").tobytes().decode("utf-32-le")
        numbers = _bar_numbers(piece.bars.number)
        size, notes = size + _json_bytes(f"{strip}{numbers}"), notes + int(corpus.note_counts[row])
        if size > STRIP_BYTES or notes > _MAX_STRIP_NOTES:
            break
        strips[row] = strip.ljust(corpus.bar_counts[row]), numbers
    rest = "the predict command draws it for any piece"
    page.limit(len(rows), len(strips), "A random {} pieces have a strip of bars", rest)
    return strips


def _bar_codes(corpus: Corpus, encoded: Encoded, rows: list[int]) -> Iterator[tuple[Piece, np.ndarray]]:
    model, pieces = encoded.encoder.topics, (corpus.pieces[row] for row in rows)

    def likeliest(bars: int, bar: np.ndarray, posteriors: Any) -> np.ndarray:
        shares = bar_topics(bars, bar, posteriors)
        return np.where(shares.any(axis=1), shares.argmax(axis=1), -1)

    if finds_keys(encoded):
        yield from zip(pieces, model.bar_keys(encoded.inputs[rows]), strict=True)
    elif (
        type(model).locate is TopicModel.locate
    ):  # which takes the words of many pieces, each with its mixture
        waiting = np.array(rows)
        for batch in batches(pieces):
            own, waiting = np.split(waiting, [len(batch)])
            found, columns = zip(*encoded.encoder.known_words(batch), strict=True)
            piece, bar = numbers_of(found), np.concatenate([each.bar for each in found])
            mixtures = encoded.features[own[piece]]
            _, posteriors = model.locate(None, None, None, np.concatenate(columns), mixtures)
            codes = likeliest(len(batch.bars), batch.first_bar[piece] + bar, posteriors)
            yield from zip(batch.pieces, np.split(codes, batch.first_bar[1:]), strict=True)
    else:
        for row, each in zip(rows, pieces, strict=True):
            words, posteriors = encoded.locate(row)  # type: ignore[misc]
            yield each, likeliest(len(each.bars), words.bar, posteriors)


def _bar_numbers(printed: tuple[str, ...]) -> int | str:
    """The first number if the rest count on from it, else all of them."""
    first = int(printed[:1] == ("1",))
    return first if printed == _counting(first, len(printed)) else "|".join(printed)


@lru_cache(maxsize=1024)
def _counting(first: int, count: int) -> tuple[str, ...]:
    return tuple(map(str, range(first, first + count)))


def pitch_class_shares(piece: Piece) -> np.ndarray:
    durations = pitch_class_durations(piece.notes)
    return durations / max(durations.sum(), 1e-9)


def finds_keys(encoded: Encoded) -> bool:
    return hasattr(encoded.encoder.topics, "bar_keys")


def piece_keys(corpus: Corpus, encoded: Encoded) -> np.ndarray:
    """Each piece's `Key.number`: the model's own answer if it finds keys, which is -1 without notes."""
    return encoded.encoder.topics.keys(encoded.inputs) if finds_keys(encoded) else corpus.keys


def histogram(corpus: Corpus, row: int, key: Key) -> Drawing:
    names = [pitch.name for pitch in chromatic_scale(key)]
    title = f"{key}: {piece_title(corpus, row)}"
    return pitch_class_bars(pitch_class_shares(corpus.pieces[row]), names, title, "Share of time")


def add_key_figures(page: Page, corpus: Corpus, encoded: Encoded, keys: np.ndarray) -> None:
    """For each mode, its profile, learned or else averaged, and the piece that comes nearest to it."""
    learned = getattr(encoded.encoder.topics, "profiles_", None)
    for minor, mode in enumerate(("major", "minor")):
        rows = np.flatnonzero((keys // 12 == minor) & (corpus.note_counts > 0))
        rows = rows[:: len(rows) // _SAMPLE + 1]
        shares = np.array(
            [np.roll(pitch_class_shares(corpus.pieces[row]), -keys[row]) for row in rows.tolist()]
        )
        if learned is None and not len(rows):
            continue
        profile = shares.mean(axis=0) if learned is None else learned[minor]
        page.figures[f"key_profile_{mode}"] = pitch_class_bars(
            profile,
            _DEGREES,
            f"{'Mean' if learned is None else 'Learned'} {mode} profile",
            "Share of time" if learned is None else "Share of notes",
            KRUMHANSL_KESSLER[minor] / KRUMHANSL_KESSLER[minor].sum(),
        )
        if len(rows):
            row = int(rows[np.abs(shares - profile).sum(axis=1).argmin()])
            page.figures[f"pitch_classes_{mode}"] = histogram(corpus, row, Key.numbered(keys[row]))
