"""The SVM, PDA and ridge, and the regression under them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import LinearSVC

from muselets.classifiers import gram, least_squares, linear, submatrix
from muselets.classifiers.base import sampled_shares
from muselets.classifiers.linear import PDA, SVM, Ridge
from tests.classifiers.examples import proportions, weights

R_FITS = [
    pytest.param(case, fit, id=f"{case['name']}-{fit['lambda']}")
    for case in json.loads(Path(__file__).with_name("pda.json").read_text())["cases"]
    for fit in case["fits"]
    if "posterior" in fit
]


@pytest.fixture(params=["dense", "gram", "no gram"])
def problem(request, monkeypatch):
    """Features, unbalanced labels, and the table that the solver should in effect see."""
    if request.param == "no gram":
        monkeypatch.setattr(submatrix, "MAX_GRAM_ROWS", 0)
    features, labels = (proportions if request.param == "dense" else weights)(100, 4, lean=2.0)
    seen = StandardScaler().fit_transform(features) if request.param == "dense" else features.toarray()
    return features, np.minimum(labels, 2), seen.astype(float)


@pytest.mark.parametrize("cost", [0.1, 1, 30])
def test_svm_finds_liblinears_margins(problem, cost):
    features, labels, seen = problem
    # A large intercept_scaling all but frees liblinear's intercept from the penalty.
    peer = LinearSVC(C=cost, dual=False, intercept_scaling=300, tol=1e-12, max_iter=10_000).fit(seen, labels)
    scores = SVM(cost).fit(features, labels).class_scores(features)
    np.testing.assert_allclose(scores, peer.decision_function(seen), atol=0.02)


def test_ridge_is_scikit_learns_balanced_ridge(problem):
    features, labels, seen = problem
    model = Ridge(penalties=[0.3], calibrate=False).fit(features, labels)
    assert model.penalty_ == pytest.approx(0.3 * seen.var(axis=0).sum(), rel=1e-4)
    peer = linear_model.RidgeClassifier(alpha=model.penalty_, class_weight="balanced").fit(seen, labels)
    np.testing.assert_allclose(model.class_scores(features), peer.decision_function(seen), atol=2e-3)


def test_left_out_outputs_are_those_of_fitting_again():
    rng = np.random.default_rng(0)
    table, targets, row_weights = rng.normal(size=(30, 40)), rng.normal(size=(30, 3)), rng.uniform(0.2, 3, 30)
    groups = rng.integers(12, size=30)
    tensors = map(torch.tensor, (table @ table.T, row_weights[:, None], targets))
    outputs = least_squares.KernelRidge(*tensors, 2.0).left_out(groups)
    for out in groups == np.unique(groups)[:, None]:
        peer = linear_model.Ridge(alpha=2.0).fit(table[~out], targets[~out], row_weights[~out])
        np.testing.assert_allclose(outputs[out], peer.predict(table[out]), atol=1e-9)


@pytest.mark.parametrize(("tuning_rows", "gram_rows"), [(1000, 4000), (100, 4000), (100, 0)])
def test_calibration_gives_a_small_class_its_due(monkeypatch, tuning_rows, gram_rows):
    monkeypatch.setattr(linear, "_TUNING_ROWS", tuning_rows)
    monkeypatch.setattr(submatrix, "MAX_GRAM_ROWS", gram_rows)
    rng = np.random.default_rng(0)
    labels = (np.arange(800) % 7 == 0).astype(int)
    rates = 0.05 + 0.1 * labels[:, None] * (np.arange(3000) < 100)
    features = sparse.csr_array(normalize(rng.poisson(rates)))
    plain, calibrated = (
        balanced_accuracy_score(
            labels[300:], Ridge(calibrate=calibrate).fit(features[:300], labels[:300]).predict(features[300:])
        )
        for calibrate in (False, True)
    )
    assert plain < 0.6 and calibrated > plain + 0.2


def test_ridge_is_not_made_sure_by_copies_within_a_group():
    rng = np.random.default_rng(0)
    groups = np.arange(180) // 3
    features = sparse.csr_array(normalize(rng.poisson(0.1, (60, 500)))[groups])
    grouped, fooled = (Ridge().fit(features, groups % 2, given) for given in (groups, None))
    assert (
        grouped.predict_proba(features).max(axis=1).mean()
        < 0.9
        < fooled.predict_proba(features).max(axis=1).mean()
    )


@pytest.mark.parametrize(("case", "fit"), R_FITS)
def test_pda_gives_rs_posteriors(case, fit):
    model = PDA([fit["lambda"]]).fit(case["X"], case["y"])
    np.testing.assert_allclose(model.predict_proba(case["X_test"]), fit["posterior"], atol=1e-6)
    assert model.predict(case["X_test"]).tolist() == fit["predicted"]
    on_sparse = PDA([fit["lambda"]]).fit(sparse.csr_array(case["X"]), case["y"])
    if fit["lambda"] >= 0.1:
        np.testing.assert_allclose(on_sparse.predict_proba(case["X_test"]), fit["posterior"], atol=1e-3)


def test_unpenalised_pda_on_proportions_is_lda_without_one_column():
    features, labels = proportions(lean=1.0)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(features[:, 1:], labels)
    chances = PDA([0]).fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(chances, peer.predict_proba(features[:, 1:]), atol=1e-8)


def test_pda_chooses_the_penalty_that_the_data_needs():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    faint = np.column_stack([1e-4 * (labels + 0.3 * rng.normal(size=60)), rng.normal(size=60)])
    assert PDA().fit(faint, labels).penalty_ == 0
    wide = 0.02 * (rng.normal(size=(60, 45)) + 0.7 * labels[:, None])
    assert PDA().fit(wide, labels).penalty_ == 0.1


@pytest.mark.parametrize("kind", [PDA, Ridge, SVM])
def test_repeated_rows_of_raw_counts_are_solved(kind):
    features, labels = weights(30)
    features, labels = 300 * sparse.vstack([features] * 3), np.tile(labels, 3)
    assert kind().fit(features, labels).score(features, labels) == 1


def test_sampled_shares_of_a_linear_model_are_the_exact_ones():
    features, labels = proportions()
    model = SVM().fit(features, labels)
    sampled = sampled_shares(model.class_scores, np.arange(6), features[0], 6, model.mean_piece_, seed=0)
    for estimate, exact in zip(sampled, model.contributions(features[:1]), strict=True):
        np.testing.assert_allclose(estimate, exact, atol=1e-12)


@pytest.mark.parametrize("form", [gram.inner_products, gram.blockwise_products])
@pytest.mark.parametrize("dense_values", [0, 500, 1 << 20])
def test_inner_products_of_frequent_and_rare_words(monkeypatch, form, dense_values):
    monkeypatch.setattr(gram, "_DENSE_VALUES", dense_values)
    rng = np.random.default_rng(0)
    table = rng.poisson(3 / np.arange(1, 400), (100, 399)).astype(np.float32)
    left = sparse.csr_array(table)
    np.testing.assert_array_equal(form(left, left, "cpu"), table @ table.T)
    np.testing.assert_array_equal(form(left, left[:37], "cpu"), table @ table[:37].T)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_factors_and_their_inverses_are_numpys(device, dtype, gpu):
    table = np.random.default_rng(0).normal(size=(3, 20, 30))
    factor = gram.cholesky(torch.tensor(table @ table.mT, device=device), 0.5, dtype)
    expected = np.linalg.cholesky(table @ table.mT + 0.5 * np.eye(20))
    np.testing.assert_allclose(factor.cpu(), expected, atol=1e-4)
    np.testing.assert_allclose(gram.triangular_inverse(factor).cpu(), np.linalg.inv(expected), atol=1e-4)
