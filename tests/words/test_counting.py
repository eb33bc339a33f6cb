import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import muselets
from muselets import cores
from muselets.score import batch
from muselets.words.style.views import EXTRA
from tests.pieces import melody, random_piece
from tests.words.test_performance import improvised
from tests.words.test_style import thicket

PIECES = [
    thicket(0),
    melody("C4"),
    random_piece(0, parts=2),
    replace(melody("C4"), notes=melody("C4").notes[:0]),
    improvised(0),
    melody("G4:0.5 C5:3 C5 D5", meter=(3, 4), pickup=0.5),
    random_piece(0, parts=3, scale=(1, 3, 6, 8, 10), lengths=(0.25, 3)),
    random_piece(0, parts=3, scale=(1, 3, 6, 8, 10), lengths=(0.25, 3)),
    improvised(1, loudness=90, tempo=700_000),
    melody("F#4 G#4"),
    thicket(1),
]


@pytest.fixture(params=[(1, 1000), (3, 3), (2, 1)], ids=str)
def any_batching(request, monkeypatch):
    threads, pieces = request.param
    monkeypatch.setattr(cores, "available_cores", lambda: threads)
    monkeypatch.setattr(batch, "_BATCH_PIECES", pieces)


def assert_counts_are_those_of_each_piece_alone(words, pieces):
    counts, known = words.fit_transform(pieces), words.vocabulary_.words
    assert counts.has_canonical_format and (np.diff(words.vocabulary_.codes) > 0).all()
    for piece, row in zip(pieces, counts.toarray(), strict=True):
        found = words.occurrences(piece)
        plain = Counter((found.view[i], *found.word(i)) for i in range(len(found)))
        assert {(known.view[i], *known.word(i)): row[i] for i in np.flatnonzero(row)} == plain


@pytest.mark.parametrize(
    "words",
    [
        muselets.StyleWords(min_pieces=1, extra=EXTRA),
        muselets.StyleWords(min_pieces=1, parts=[2, 3]),
        muselets.PerformanceWords(min_pieces=1),
        muselets.NgramWords(n=[1, 2], min_pieces=1),
        muselets.NgramWords(parts="top", min_pieces=1),
        muselets.PitchClassWords(empty_bars=True),
        muselets.MeasureWords(),
        muselets.MuseletWords(size=30),
        muselets.RemiWords(size=30),
    ],
    ids=lambda words: type(words).__name__,
)
def test_a_piece_has_the_same_words_in_any_batch_on_any_cores(words, any_batching):
    assert_counts_are_those_of_each_piece_alone(words, PIECES)


def test_outside_words_are_made_in_order_on_the_callers_thread(any_batching):
    calls = []

    class FirstWords(muselets.StyleWords):
        def occurrences(self, piece):
            calls.append((piece, threading.current_thread()))
            return super().occurrences(piece)[:5]

    assert_counts_are_those_of_each_piece_alone(FirstWords(min_pieces=1), PIECES)
    assert calls == [(piece, threading.current_thread()) for piece in PIECES] * 2


def test_threads_draw_only_a_few_arguments_ahead(monkeypatch):
    monkeypatch.setattr(cores, "available_cores", lambda: 2)
    numbers = iter(range(100))
    results = cores.map_on_cores(str, numbers)
    assert [next(results), next(results)] == ["0", "1"] and next(numbers) == 10


@pytest.mark.parametrize("widest", [5, 2**40, 2**62])
def test_stable_order_is_that_of_numpy(widest):
    keys = np.random.default_rng(0).integers(-widest, widest, 20).repeat(3)[::-1]
    assert batch.stable_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()
