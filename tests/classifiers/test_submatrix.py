"""Folds that share one Gram matrix give what folds of their own would."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special

import muselets
from muselets import MusicModel, Ridge, SourceAwareRidge, StyleWords
from muselets.classifiers import gram, least_squares, linear, submatrix
from muselets.classifiers.calibration import calibrate
from muselets.classifiers.submatrix import Submatrix
from muselets.evaluation.cross_validation import fit_folds, scores_for
from muselets.evaluation.folds import CrossValidation, plan_folds
from muselets.score.batch import Batch
from tests.classifiers.test_sources import rewritten


def encoded(corpus, classifier, words=None, pieces=None):
    model = MusicModel(words or StyleWords(), None, {"ridge": classifier})
    encoder = model.new_encoder()
    prepared = encoder.prepare(corpus)
    if pieces:
        prepared = replace(prepared, pieces=pieces, words=encoder.words.prepare(pieces))
    return model, encoder.fit_encode(prepared)


def fitted(corpus, model, whole, folds=4):
    plan = plan_folds(corpus, CrossValidation(folds, 1))
    return fit_folds(model, whole, plan, plan.splits), plan.classes


@pytest.mark.parametrize(("tuning_rows", "gram_rows"), [(1000, 4000), (20, 4000), (20, 0)])
@pytest.mark.parametrize("kind", [Ridge, SourceAwareRidge])
def test_shared_folds_score_as_folds_of_their_own(styles, kind, tuning_rows, gram_rows, monkeypatch):
    monkeypatch.setattr(submatrix, "MAX_GRAM_ROWS", gram_rows)
    monkeypatch.setattr(linear, "_TUNING_ROWS", tuning_rows)
    pieces = list(styles.pieces)
    pieces[0], pieces[20] = rewritten(pieces[0], played=True), rewritten(pieces[20], held=0.3)
    model, whole = encoded(styles, kind(), pieces=pieces)
    (shared, classes), (own, _) = fitted(styles, model, model.for_folds(whole)), fitted(styles, model, whole)
    heads = set()
    for first, second in zip(shared, own, strict=True):
        assert isinstance(first.test.features, Submatrix)
        assert first.test.counts.kept.sum() == second.test.counts.shape[1] < whole.counts.shape[1]
        assert np.array_equal(first.test.unknown, second.test.unknown)
        windows = [
            fold.test.encoder.encode_stretches(Batch(pieces[3:4]), *np.array([[0, 2], [3, 5]]))
            for fold in (first, second)
        ]
        for one, other in ((first.test, second.test), (first.train, second.train), windows):
            assert scores_for(first.classifiers["ridge"], one, classes) == pytest.approx(
                scores_for(second.classifiers["ridge"], other, classes), abs=2e-3 if gram_rows else 1e-2
            )
        if kind is SourceAwareRidge:
            heads |= set(first.classifiers["ridge"].chosen_heads(first.test.features))
    assert kind is Ridge or len(heads) > 1


def test_a_test_piece_leaves_no_trace_in_its_fold(styles):
    changed = plan_folds(styles, CrossValidation(4, 1)).splits[0].test[0]
    other = [styles.pieces[-1 - row if row == changed else row] for row in range(len(styles))]
    scores = []
    for pieces in (None, other):
        model, whole = encoded(styles, SourceAwareRidge(), pieces=pieces)
        [fold, *_], classes = fitted(styles, model, model.for_folds(whole))
        scores.append(scores_for(fold.classifiers["ridge"], fold.test, classes)[1:])
    assert scores[0] == pytest.approx(scores[1], abs=2e-3)


def test_a_study_leaves_the_model_that_a_plain_fit_gives(styles):
    model = MusicModel(StyleWords(), None, {"ridge": SourceAwareRidge()})
    studied = muselets.run_study(styles, model, cv=CrossValidation(3, 1)).model.classifiers_["ridge"]
    plain, features = model.fit(styles).classifiers_["ridge"], model.transform(styles)
    assert studied.weights_ == pytest.approx(plain.weights_, abs=1e-4)
    assert studied.contributions(features[[0]]).shares == pytest.approx(
        plain.contributions(features[[0]]).shares, abs=1e-4
    )


@pytest.mark.parametrize(
    "words", [StyleWords(max_words=500), StyleWords(max_share=0.9), muselets.NgramWords()], ids=repr
)
def test_weights_that_depend_on_the_fold_are_not_shared(styles, words):
    model, whole = encoded(styles, Ridge(), words)
    assert model.for_folds(whole) is whole


def test_a_piece_has_the_same_weights_under_any_vocabulary(styles):
    small, large = (MusicModel(StyleWords(min_pieces=least)).fit(styles) for least in (12, 1))
    columns = large.encoder_.words.vocabulary_.columns(small.encoder_.words.vocabulary_.codes)
    assert small.transform(styles).toarray() == pytest.approx(large.transform(styles)[:, columns].toarray())


def test_a_gpu_factors_all_folds_at_once(styles, gpu):
    model, whole = encoded(styles, SourceAwareRidge(accelerator="cpu"))
    on_cpu, classes = fitted(styles, model, model.for_folds(whole), 10)
    model.classifiers["ridge"].accelerator = "cuda"
    on_gpu, _ = fitted(styles, model, model.for_folds(whole), 10)
    for first, second in zip(on_cpu, on_gpu, strict=True):
        assert second.classifiers["ridge"].device_ == "cuda"
        assert scores_for(second.classifiers["ridge"], second.test, classes) == pytest.approx(
            scores_for(first.classifiers["ridge"], first.test, classes), abs=2e-3
        )
    fits = 10 * 4  # folds and heads, each of which sends its rows and gets its outputs
    assert gpu.operations.total() < 25 * fits and gpu.transfers.total() < 9 * fits


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("rank", [1, 10])
def test_conjugate_gradients_give_what_factoring_gives(styles, rank, device, gpu, monkeypatch):
    model, whole = encoded(styles, SourceAwareRidge([0.1], calibrate=False, accelerator=device))
    factored, classes = fitted(styles, model, model.for_folds(whole), 2)
    monkeypatch.setattr(submatrix, "MAX_GRAM_ROWS", 0)
    monkeypatch.setattr(gram, "_MAX_RANK", rank)
    for first, second in zip(factored, fitted(styles, model, model.for_folds(whole), 2)[0], strict=True):
        assert scores_for(second.classifiers["ridge"], second.test, classes) == pytest.approx(
            scores_for(first.classifiers["ridge"], first.test, classes), abs=3e-3
        )


@pytest.mark.parametrize("size", [40, 700])
def test_single_precision_solves_as_double_does(size):
    import torch

    rng = np.random.default_rng(0)
    table = torch.nn.functional.normalize(torch.tensor(rng.gamma(0.3, size=(size // 2, 900)))).repeat(2, 1)
    rest = torch.tensor(rng.uniform(0.2, 8, (size, 1))), torch.tensor(rng.choice([-1.0, 1], (size, 3))), 0.01
    single, double = (least_squares.KernelRidge(each @ each.T, *rest) for each in (table.float(), table))
    groups = np.arange(size) % (size // 2)
    assert single.factor.dtype == (torch.float32 if size > 500 else torch.float64)
    assert single.left_out(groups).numpy() == pytest.approx(double.left_out(groups).numpy(), abs=5e-3)


@pytest.mark.parametrize("offsets", [True, False])
@pytest.mark.parametrize("signal", [-1, 0, 1, 20])
def test_calibration_finds_the_minimum_that_scipy_finds(signal, offsets):
    rng = np.random.default_rng(1)
    targets = 0.99 * np.eye(4)[rng.choice(4, 200, p=[0.6, 0.3, 0.08, 0.02])] + 0.0025
    scores = rng.normal(size=(200, 4)) + signal * targets
    spread, priors = scores.std(axis=1).mean(), np.array([0.01] + [0.25] * 4) * offsets

    def loss(point):
        logits = point[0] * scores / spread + point[1:]
        return priors @ point**2 - np.vdot(targets, special.log_softmax(logits, axis=1))

    peer = optimize.minimize(
        loss, np.eye(5)[0], bounds=[(0.1, None)] + [(None, None) if offsets else (0, 0)] * 4
    )
    found = calibrate(scores, targets, 0.1, offsets)
    assert found.loss == pytest.approx(loss(np.append(found.slope * spread, found.offsets)))
    assert found.loss == pytest.approx(peer.fun, rel=1e-6)
