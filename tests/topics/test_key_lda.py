import copy
import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import gammaln, psi, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from muselets import KeyLDA, MuseletsError, load
from muselets.score.key import KRUMHANSL_KESSLER, Key, all_keys
from muselets.topics.key_lda import BarCounts
from muselets.topics.key_lda.inference import capped_bars, degree_counts, e_step, rotated
from muselets.topics.key_lda.persistence import DISTANCES, forward_backward
from muselets.training import trainer
from muselets.training.monitor import Monitor
from tests.pieces import melody, piece_of

PROFILES = (
    np.array([[22, 1, 12, 1, 16, 10, 1, 20, 1, 8, 1, 7], [22, 1, 11, 16, 1, 10, 1, 20, 7, 2, 3, 6]]) / 100
)
C_MAJOR = "C4 E4 G4 C5 F4 A4 C5 F4 G4 B4 D5 G4 E4 D4 B3 C4"


def planted(pieces=96, bars=24, notes=5, seed=0):
    """Pieces in every key whose middle third is a fifth higher, and the key of each bar."""
    rng = np.random.default_rng(seed)
    keys = np.tile(np.arange(pieces)[:, None] % 24, bars)
    middle = keys[:, bars // 3 : 2 * bars // 3]
    middle[:] = middle // 12 * 12 + (middle + 7) % 12
    return BarCounts(rng.multinomial(notes, all_keys(PROFILES)[keys]).reshape(pieces, -1)), keys


@pytest.fixture(scope="module")
def model():
    return KeyLDA().fit(planted()[0])


def test_observe_counts_pitched_notes_by_bar_and_pitch_class():
    rows = [(0, 1, 60), (1, 1, 72), (2, 1, 61.5), (3, 0, 65), (3, 1, 40), (8, 1, 71)]
    piece = piece_of(rows, grace=[0, 0, 0, 1, 0, 0], unpitched=[0, 0, 0, 0, 1, 0])
    notes = KeyLDA.observe([piece, melody("D4")])
    assert dict(notes.todok().items()) == {(0, 0): 2, (0, 2): 1, (0, 35): 1, (1, 2): 1}


def test_e_step_and_bound_follow_the_formulas():
    rng = np.random.default_rng(0)
    x, log_keys, alpha = rng.poisson(0.5, (7, 12)).astype(float), np.log(all_keys(PROFILES)), 0.1
    gamma = np.ones(24)
    for _ in range(3):
        phi = softmax(psi(gamma) + x @ log_keys.T, axis=1)
        gamma = alpha + phi.sum(axis=0)
    log_theta = psi(gamma) - psi(gamma.sum())
    bound = np.sum(phi * (log_theta + x @ log_keys.T - np.log(phi))) + np.sum((alpha - gamma) * log_theta)
    bound += gammaln(24 * alpha) - 24 * gammaln(alpha) - gammaln(gamma.sum()) + gammaln(gamma).sum()

    with_empty_bar = torch.from_numpy(np.insert(x, 2, 0, axis=0)[None])
    found = e_step(with_empty_bar, torch.from_numpy(log_keys), alpha, 3)
    np.testing.assert_allclose(found.gamma[0], gamma)
    np.testing.assert_allclose(found.phi[0], np.insert(phi, 2, 0, axis=0), atol=1e-12)
    assert float(found.bound) == pytest.approx(bound)


def test_m_step_adds_up_the_rotations():
    counts = np.random.default_rng(0).random((24, 12))
    wanted = [[sum(counts[12 * m + t, (j + t) % 12] for t in range(12)) for j in range(12)] for m in range(2)]
    np.testing.assert_allclose(degree_counts(torch.from_numpy(counts)), wanted)
    np.testing.assert_array_equal(rotated(torch.from_numpy(PROFILES)), all_keys(PROFILES))


def test_only_busy_bars_are_scaled_down():
    assert capped_bars(torch.tensor([[8.0, 2.0], [1.0, 2.0], [0.0, 0.0]]), 5).tolist() == [
        [4, 1],
        [1, 2],
        [0, 0],
    ]


def test_recovers_planted_profiles_and_keys(model):
    notes, keys = planted(seed=1)
    start = KRUMHANSL_KESSLER / KRUMHANSL_KESSLER.sum(axis=1, keepdims=True)
    assert np.abs(model.profiles_ - PROFILES).mean() < 0.01 < np.abs(start - PROFILES).mean() / 3
    np.testing.assert_array_equal(model.components_, all_keys(model.profiles_))
    assert np.mean(model.keys(notes) == keys[:, 0]) > 0.95
    assert np.mean(np.array(model.bar_keys(notes)) == keys) > 0.75  # the home key alone gives two thirds


def test_the_ends_of_a_piece_outvote_a_longer_middle(model):
    home, away = np.round(all_keys(PROFILES)[[0, 6]] * 20)
    notes = BarCounts(np.concatenate([home] * 4 + [away] * 12 + [home] * 4)[None])
    assert (model.transform(notes).argmax(), model.keys(notes)[0]) == (6, 0)


@pytest.mark.parametrize("shift", [0, 1, 6, 11])
def test_keys_follow_transposition_and_ignore_spelling(model, shift):
    piece = melody(C_MAJOR)  # its letters stay those of C major
    moved = dataclasses.replace(
        piece, notes=dataclasses.replace(piece.notes, pitch=piece.notes.pitch + shift)
    )
    assert Key.numbered(model.keys([moved])[0]) == Key(shift, False)


def test_empty_bars_and_pieces_have_no_key(model):
    drums = piece_of([(0, 1, 40)], unpitched=[True])
    gap = melody("C4 E4 G4 C5 r:4 C4 G4 E4 C4:5")
    assert [keys.tolist() for keys in model.bar_keys([gap, drums])] == [[0, -1, 0, -1], [-1]]
    assert model.keys([gap, drums]).tolist() == [0, -1]
    np.testing.assert_allclose(model.transform([drums]), 1 / 24)
    np.testing.assert_allclose(model.bar_posteriors(gap).sum(axis=1), [1, 0, 1, 0], atol=1e-6)
    for row in (KeyLDA.observe([gap]), KeyLDA.observe([gap])[0]):
        np.testing.assert_array_equal(model.bar_posteriors(row), model.bar_posteriors(gap)[:3])


def test_a_piece_does_not_depend_on_its_company_or_the_width(model, monkeypatch):
    monkeypatch.setattr("muselets.topics.key_lda.inference._BARS_PER_BATCH", 50)
    notes = planted(pieces=9)[0].toarray()
    for row in range(9):
        notes[row, 25 * row + 7 :] = 0
    notes = BarCounts(notes)
    alone = [model.transform(notes[[row], : 25 * row + 7])[0] for row in range(9)]
    np.testing.assert_allclose(model.transform(notes), alone, atol=1e-5)


def test_takes_a_series_of_pieces_and_names_the_columns_of_a_frame(model):
    pandas = pytest.importorskip("pandas")
    pieces = [melody(C_MAJOR), melody("A3 C4 E4 A4 G#4 B4 E4 A4")]
    series = pandas.Series(pieces, index=["first", "second"])
    frame = KeyLDA().set_output(transform="pandas").fit_transform(X=series, y=None)
    assert frame.idxmax(axis=1).to_dict() == {"first": "C major", "second": "A minor"}
    assert [keys.tolist() for keys in model.bar_keys(series)] == [k.tolist() for k in model.bar_keys(pieces)]
    with pytest.raises(NotFittedError):
        KeyLDA().keys(pieces)


def test_its_words_are_the_pitch_classes(model):
    bars = model.prepare([melody("C4 E4 G4 C5 C4"), melody("B4")])
    counts = model.word_counts(bars[np.array([1, 0])]).toarray()
    named = [{model.own_word(0, column)[0]: n for column, n in enumerate(row) if n} for row in counts]
    assert named == [{"B": 1}, {"C": 3, "E": 1, "G": 1}]


def test_locates_keys_in_the_bars_that_have_notes(model):
    piece = melody("C4 E4 G4 C5 r:4 C4 G4 E4 C4:5")
    bars, phi = model.locate(piece, model.prepare([piece]), None, None)
    assert (bars.bar.tolist(), bars.start.tolist(), bars.end.tolist()) == ([0, 2], [0, 8], [4, 12])
    np.testing.assert_array_equal(phi, model.bar_posteriors(piece)[[0, 2]])


def test_one_piece_is_enough():
    assert KeyLDA().fit([melody(C_MAJOR)]).keys([melody(C_MAJOR)]).tolist() == [0]


def test_perplexity_lies_between_the_true_profiles_and_guessing(model):
    floor = np.exp(-np.sum(PROFILES * np.log(PROFILES)) / 2)
    assert floor < model.perplexity(planted(seed=1)[0]) < 1.15 * floor
    flat = clone(model)
    flat.components_ = np.full((24, 12), 1 / 12)
    assert flat.perplexity(planted(notes=1)[0]) == pytest.approx(12, rel=1e-5)


def test_monitor_sees_a_rising_bound_and_changes_nothing(model, tmp_path):
    heldout, seen = planted(pieces=8, bars=30, seed=2)[0], []
    monitor = Monitor(tmp_path, heldout, lambda _, figures: seen.append(figures))
    watched = KeyLDA().fit(planted()[0], monitor=monitor)
    np.testing.assert_array_equal(watched.profiles_, model.profiles_)
    assert len(seen) == model.n_rounds_ < model.max_rounds
    assert np.all(np.diff([figures["bound"] for figures in seen]) > 0)
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("perplexity")
    assert logged[-1].value == pytest.approx(model.perplexity(heldout))


def test_resumes_to_the_same_profiles(model, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_APART", 0)
    monkeypatch.setattr(trainer, "TRAINING_PER_SAVE", 0)
    path, rounds = tmp_path / "fit", []

    def interrupt(number, _):
        if number == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        KeyLDA().fit(planted()[0], monitor=Monitor(on_round=interrupt, snapshot=path))
    resumed = KeyLDA().fit(
        planted()[0], monitor=Monitor(on_round=lambda n, _: rounds.append(n), snapshot=path)
    )
    assert rounds[0] == 4
    np.testing.assert_array_equal(resumed.profiles_, model.profiles_)


@pytest.mark.parametrize(
    ("settings", "notes", "cause"),
    [
        ({"alpha": 0}, BarCounts([[1]]), "alpha"),
        ({"bar_notes": -1}, BarCounts([[1]]), "bar_notes"),
        ({"change_cost": -1}, BarCounts([[1]]), "change_cost"),
        ({}, BarCounts([[0, 0]]), "No piece has any pitched note"),
        ({}, BarCounts([[-1]]), "finite numbers"),
        ({}, ["song.krn"], "a list of pieces"),
        ({}, sparse.csr_array(np.ones((30, 24))), "not word counts"),
        ({}, np.ones((30, 24)), "not word counts"),
        ({"trainer": {"devices": 2}}, BarCounts([[1]]), "one process"),
    ],
)
def test_bad_input_is_refused(settings, notes, cause):
    with pytest.raises(MuseletsError, match=cause):
        KeyLDA(**settings).fit(notes)


def test_cuda_agrees_with_the_cpu_and_waits_once_a_round(model, gpu):
    on_gpu = KeyLDA(accelerator="gpu").fit(planted()[0])
    assert on_gpu.device_ == "cuda"
    assert gpu.transfers.total() <= on_gpu.n_rounds_ + 3  # the start, the notes and the result
    np.testing.assert_allclose(on_gpu.profiles_, model.profiles_, atol=5e-4)


def test_forward_backward_sums_over_every_path():
    rng = np.random.default_rng(0)
    emissions, transitions = rng.random((6, 3)), rng.random((3, 3))
    transitions += transitions.T
    wanted = np.zeros((6, 3))
    for rows in (np.arange(4), np.array([4]), np.array([5])):
        for path in map(np.array, itertools.product(range(3), repeat=len(rows))):
            wanted[rows, path] += emissions[rows, path].prod() * transitions[path[:-1], path[1:]].prod()
    found = forward_backward(emissions, transitions, np.array([0, 4, 5, 6]))
    np.testing.assert_allclose(found, wanted / wanted.sum(axis=1, keepdims=True))


def test_distances_follow_the_circle_of_fifths():
    from_c = {str(Key.numbered(number)): steps for number, steps in enumerate(DISTANCES[0])}
    wanted = {"A minor": 0, "G major": 1, "D minor": 1, "C minor": 1, "E♭ major": 3, "F♯ major": 6}
    assert {key: from_c[key] for key in wanted} == wanted
    np.testing.assert_array_equal(DISTANCES, DISTANCES.T)


def test_keys_that_persist_are_right_more_often_and_leave_the_pieces_keys_alone(model):
    notes, keys = planted(notes=8, bars=60, seed=1)
    plain = copy.copy(model).set_params(change_cost=None)
    right, right_alone = (np.mean(np.array(each.bar_keys(notes)) == keys) for each in (model, plain))
    assert right > right_alone + 0.05
    np.testing.assert_array_equal(model.keys(notes), plain.keys(notes))
    shares = 0.1 + model.bar_posteriors(notes[[0]]).sum(axis=0)
    np.testing.assert_allclose(model.transform(notes)[0], shares / shares.sum(), rtol=1e-5)


def test_the_opening_bass_stays_with_its_rows():
    played = piece_of([(0, 1, 64), (0.05, 1, 55), (1, 1, 36), (5, 1, 62)])
    notes = KeyLDA.observe([melody("E4"), played])
    assert notes.bass.indices.tolist() == [4, 7, 14]
    assert notes[np.array([1, 0])].bass.indices.tolist() == [7, 14, 4]


def test_a_format_1_checkpoint_keeps_independent_bars():
    stored = load(Path(__file__).parents[1] / "pipeline" / "checkpoints" / "format1_key_lda.ckpt")
    assert stored.encoder_.topics.change_cost is None
