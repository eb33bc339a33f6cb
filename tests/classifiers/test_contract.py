"""What holds for every classifier, on dense and on sparse features."""

import copy
import doctest
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import parametrize_with_checks

from muselets.classifiers.forest import Forest
from muselets.classifiers.knn import KNN
from muselets.classifiers.linear import PDA, SVM, Ridge
from muselets.classifiers.pca_mlp import PCAMLP
from muselets.classifiers.profile import Profile
from muselets.classifiers.sources import SourceAwareRidge
from muselets.errors import MuseletsError
from muselets.training.splits import inner_folds
from tests.classifiers.examples import CLASSIFIERS, learned, plain, proportions, weights


@pytest.fixture(params=CLASSIFIERS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


@pytest.fixture(params=[proportions, weights])
def data(request):
    return request.param


@parametrize_with_checks(
    [
        KNN(),
        SVM(),
        Forest(trees=5),
        PCAMLP([3], [0.1], trainer={"max_epochs": 20}),
        PDA(),
        Ridge(),
        SourceAwareRidge(),
        Profile(),
    ]
)
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


def test_the_docstrings_example_runs(model):
    kind = type(model)
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {kind.__name__: kind}, kind.__name__, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 1)


def test_labels_new_pieces_consistently(model, data):
    features, labels = data(150)
    names = np.array(["Dvořák", "Bach", "Monk"], object)[labels]
    model.fit(features[:90], names[:90])
    new = features[90:]
    scores, chances = model.class_scores(new), model.predict_proba(new)
    assert model.classes_.tolist() == ["Bach", "Dvořák", "Monk"]
    assert model.score(new, names[90:]) >= 0.8
    assert (model.classes_[scores.argmax(axis=1)] == model.predict(new)).all()
    assert (chances.argmax(axis=1) == scores.argmax(axis=1)).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(model.class_scores(new[[7]])[0], scores[7], atol=1e-5)
    assert model.device_ == "cpu"
    assert model.predict(new[:0]).shape == (0,)


@pytest.mark.parametrize("classes", [2, 4])
def test_contributions_add_up_to_the_scores(model, data, classes):
    features, labels = data(60, classes)
    model.fit(features[:56], labels[:56])
    rows = sparse.csr_array(features[56:]).toarray()
    rows[1, ::2] = 0
    rows[2] = 0
    for row in rows[:, None]:
        base, columns, shares = model.contributions(sparse.csr_array(row))
        assert columns.tolist() == np.flatnonzero(row).tolist()
        assert shares.shape == (len(columns), classes)
        np.testing.assert_allclose(base + shares.sum(axis=0), model.class_scores(row)[0], atol=1e-5)
        np.testing.assert_array_equal(model.contributions(row).shares, shares)


@pytest.mark.parametrize("model", CLASSIFIERS[:-1], ids=repr)
def test_a_class_is_credited_to_its_own_topic(model):
    features, labels = proportions(150)
    model = clone(model).fit(features, labels)
    base, _, shares = model.contributions([[0.05, 0.75, 0.05, 0.05, 0.05, 0.05]])
    assert (shares[:, 1] - shares[:, 0]).argmax() == 1
    np.testing.assert_allclose(base, model.class_scores([features.mean(axis=0)])[0], atol=1e-6)


def test_a_fit_is_the_same_alone_and_among_others(model, data):
    problems = [(*data(n, c, seed=n), np.arange(n) // 2) for n, c in [(50, 2), (61, 3), (37, 5)]]
    problems[0] = (problems[0][0][:, 1:], *problems[0][1:])
    together = model.fit_each(problems)
    assert not learned(model)
    for fitted, problem in zip(together, problems, strict=True):
        assert plain(learned(fitted)) == plain(learned(clone(model).fit(*problem)))


def test_parameters_and_learned_attributes_restore_the_model(model, data):
    features, labels = data(45)
    model.fit(features, labels)
    restored = type(model)(**model.get_params())
    vars(restored).update(copy.deepcopy(learned(model)))
    assert vars(restored).keys() == vars(model).keys()
    np.testing.assert_array_equal(restored.class_scores(features), model.class_scores(features))


def test_tiny_classes_constant_columns_and_empty_rows(model, data):
    features, labels = data(60)
    table = sparse.csr_array(features).toarray()
    table = np.column_stack([table, np.zeros(60), np.full(60, 0.1)])
    table[[10, 11]] = 0
    labels[:3] = 3, 4, 4
    features = sparse.csr_array(table) if sparse.issparse(features) else table
    model.fit(features, labels, np.arange(60) // 4)
    assert np.isfinite(model.class_scores(features)).all()
    assert model.score(features, labels) > 0.7


@pytest.mark.parametrize("as_table", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [0.0, 0.5])
def test_features_that_say_nothing_give_finite_scores(model, as_table, value):
    model.fit(as_table(np.full((9, 3), value)), [0, 1, 1] * 3, np.zeros(9))
    assert np.isfinite(model.class_scores(np.eye(3))).all()


def test_one_piece_for_each_class(model):
    features = sparse.csr_array(np.eye(3))
    assert model.fit(features, [0, 1, 2]).predict(features).tolist() == [0, 1, 2]


def test_classes_that_are_each_one_group(model, data):
    features, labels = data()
    assert model.fit(features[:60], labels[:60], labels[:60]).score(features[60:], labels[60:]) >= 0.8


def test_many_classes(model):
    rng = np.random.default_rng(0)
    labels = np.arange(126 * 6) % 126
    features = rng.dirichlet(np.full(20, 0.5), 126)[labels] * rng.uniform(0.9, 1.1, (len(labels), 20))
    assert model.fit(features[126:], labels[126:]).score(features[:126], labels[:126]) > 0.5


def test_the_callers_matrix_is_left_alone(model):
    values, columns = np.array([1, 2, 0, 3, 1, 1], np.float32), np.array([2, 0, 1, 1, 1, 2])
    features = sparse.csr_array((values.copy(), columns.copy(), [0, 2, 5, 6]), shape=(3, 3))
    scores = model.fit(features, [0, 1, 1]).class_scores(features)
    assert (features.data == values).all() and (features.indices == columns).all()
    np.testing.assert_array_equal(scores, model.class_scores([[2, 0, 1], [0, 4, 0], [0, 0, 1]]))


def test_works_inside_scikit_learn(model):
    assert cross_val_score(make_pipeline(Normalizer("l1"), model), *proportions(), cv=2).mean() > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(3), [0, 0, 0]), "two labels"),
        ((np.eye(3), [0.5, 1.5, 2]), "continuous"),
        ((np.eye(3), [0, 1]), "one label per piece"),
        ((np.eye(3), ["a", None, "b"]), "missing"),
        ((np.eye(3), [0, 1, np.nan]), "missing"),
        ((np.eye(3), [0, 1, 1], [0]), "one group per piece"),
        (([[np.nan], [1]], [0, 1]), "NaN"),
        (([1, 2], [0, 1]), "a row per piece"),
        (([["a"], ["b"]], [0, 1]), "numbers"),
    ],
)
def test_bad_training_data_is_named(arguments, message):
    with pytest.raises(MuseletsError, match=message):
        KNN().fit(*arguments)


@pytest.mark.parametrize(
    "model",
    [
        KNN(neighbours=[]),
        KNN(neighbours=[2.5]),
        KNN(neighbours=[[3], 5]),
        KNN(seed=-1),
        SVM(cost=0),
        SVM(accelerator="tpu"),
        SVM(trainer={"precision": "bf16-mixed"}),
        PCAMLP(trainer={"gradient_clip_val": 1.0}),
        PCAMLP(trainer={"devices": 2}),
        Forest(trees=0),
        Forest(tune="yes"),
        PCAMLP(hidden=[0]),
        PCAMLP(decays=[-1]),
        PDA(penalties="none"),
        Ridge(penalties=[0]),
        Profile(aging=1.5),
        Profile(similarity="cosine"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_bad_settings_are_named(model):
    default = type(model)().get_params()
    (name,) = (name for name, value in model.get_params().items() if value != default[name])
    with pytest.raises(MuseletsError, match=name):
        model.fit(*proportions(12))


def test_prediction_needs_a_fit_on_the_same_columns():
    with pytest.raises(NotFittedError):
        PDA().predict(np.eye(6))
    with pytest.raises(MuseletsError, match="expecting 6 features"):
        PDA().fit(*proportions()).predict(np.eye(5))


@pytest.mark.parametrize("seed", range(5))
def test_inner_folds_hold_out_each_group_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=100)
    problem = KNN()._problem(rng.random((100, 2)), groups % 3, groups).sample(80, seed)
    held = inner_folds(problem.labels, problem.groups, 3, seed)
    assert held.shape == (3, 80) and (held.sum(axis=0) == 1).all()
    for fold in held:
        assert not set(problem.groups[fold]) & set(problem.groups[~fold])
        assert set(problem.labels[fold]) == {0, 1, 2}


def test_prediction_imports_no_training_library():
    fitted = [
        (clone(model).fit(*data(30)), data(30)[0]) for model in CLASSIFIERS for data in (proportions, weights)
    ]
    script = """
import pickle, sys
for model, features in pickle.load(sys.stdin.buffer):
    model.predict(features), model.contributions(features[[0]])
print(*{"pytorch_lightning", "torchmetrics", "sklearn.ensemble", "sklearn.tree"} & set(sys.modules), end="")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(fitted), capture_output=True, check=True
    )
    assert done.stdout == b""


@pytest.mark.parametrize("kind", [KNN, SVM, PDA, Ridge, PCAMLP])
def test_a_gpu_agrees_with_the_cpu(kind, data, gpu):
    features, labels = data(150)
    on_cpu, on_gpu = (
        kind(accelerator=accelerator).fit(features[:90], labels[:90]).predict_proba(features[90:])
        for accelerator in ("cpu", "cuda")
    )
    # Rounding turns a network's path, so there only the outcome is alike.
    assert np.abs(on_cpu - on_gpu).mean() < (0.05 if kind is PCAMLP else 1e-3)
