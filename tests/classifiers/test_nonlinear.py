"""Nearest neighbours, the forest and the network."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from muselets.classifiers import forest, knn
from muselets.classifiers.forest import Forest
from muselets.classifiers.knn import KNN
from muselets.classifiers.pca_mlp import PCAMLP
from tests.classifiers.examples import proportions, weights


@pytest.mark.parametrize("data", [proportions, weights])
@pytest.mark.parametrize("k", [1, 5])
def test_knn_casts_scikit_learns_votes(monkeypatch, data, k):
    monkeypatch.setattr(knn, "_DENSE_CHUNK", 0)
    monkeypatch.setattr(knn, "_SPARSE_CHUNK", 0)
    features, labels = data(130, lean=1.0)
    chances = KNN([k]).fit(features[:90], labels[:90]).predict_proba(features[90:])
    votes = k * KNeighborsClassifier(k).fit(features[:90], labels[:90]).predict_proba(features[90:])
    np.testing.assert_allclose(chances, (votes + 0.5 / 3) / (k + 0.5), atol=0.01)


def test_pieces_as_near_as_the_kth_vote_too():
    model = KNN([2]).fit([[0.0], [1], [1], [1], [1], [5]], list("aabbba"))
    assert model.predict([[0.2]]) == "b"


def test_a_drawn_vote_goes_to_the_nearer_class():
    assert KNN([2]).fit([[0.0], [1]], ["a", "b"]).predict([[0.4], [0.6]]).tolist() == ["a", "b"]


def test_empty_pieces_are_no_ones_neighbours():
    features = sparse.csr_array([[0, 0, 0], [1, 0, 0], [0, 0, 1]])
    assert KNN([1]).fit(features, ["empty", "a", "b"]).predict([[0.28, 0.96, 0]]) == "a"


def test_k_is_not_chosen_on_copies_from_the_same_group():
    features, labels = proportions(150, lean=1.0)
    groups = np.arange(300) // 2
    assert KNN([1, 25]).fit(features[groups], labels[groups]).k_ == 1
    assert KNN([1, 25]).fit(features[groups], labels[groups], groups).k_ == 25


@pytest.mark.parametrize("data", [proportions, weights])
@pytest.mark.parametrize("rounding", [1, 6])
def test_each_split_is_the_one_that_scikit_learn_finds_best(data, rounding):
    features, labels = data(600, lean=1.0)
    table = np.round(sparse.csr_array(features).toarray()[:, :12] - 0.2, rounding).astype(np.float32)
    trees, [draws] = Forest(1)._grow(Forest()._problem(table, labels), table.shape[1], np.arange(600))

    def impurity(rows, is_low):
        sides = [np.bincount(labels[side], draws[side]) for side in (rows[is_low], rows[~is_low])]
        return sum(side.sum() - side @ side / side.sum() for side in sides)

    waiting, leaves = [(0, np.flatnonzero(draws))], trees.leaves(table)[:, 0]
    for node, rows in waiting:
        peer = DecisionTreeClassifier(max_depth=1).fit(table[rows], labels[rows], draws[rows]).tree_
        assert (trees.columns[node] < 0) == (peer.node_count == 1)
        if peer.node_count == 1:
            shares = np.bincount(labels[rows], draws[rows], 3) / draws[rows].sum()
            assert trees.votes[[node]].toarray()[0] == pytest.approx(shares) and set(leaves[rows]) == {node}
            continue
        is_low = table[rows, trees.columns[node]] <= trees.thresholds[node]
        assert impurity(rows, is_low) == pytest.approx(
            impurity(rows, table[rows, peer.feature[0]] <= peer.threshold[0])
        )
        waiting += zip(trees.children[node], (rows[is_low], rows[~is_low]), strict=True)


@pytest.mark.parametrize("data", [proportions, weights])
def test_a_table_too_large_to_make_dense_grows_the_same_forest(monkeypatch, data):
    features, labels = data(150, lean=2.0)
    whole = Forest(10).fit(features[:90], labels[:90]).predict_proba(features)
    monkeypatch.setattr(forest, "_CHUNK_VALUES", 100)
    np.testing.assert_allclose(Forest(10).fit(features[:90], labels[:90]).predict_proba(features), whole)


def test_the_forest_is_as_accurate_as_scikit_learns():
    features, labels = proportions(1200, lean=2.0)
    ours, peer = (
        model.fit(features[:200], labels[:200]).score(features[200:], labels[200:])
        for model in (Forest(), RandomForestClassifier(50, random_state=0))
    )
    assert ours > peer - 0.03


def test_a_forest_on_words_tests_the_heaviest_in_their_own_columns(monkeypatch):
    monkeypatch.setattr(forest, "_SPARSE_COLUMNS", 40)
    features, labels = weights()
    model = Forest(15).fit(features, labels)
    assert set(model.trees_["columns"]) <= {-1, *np.argsort(-features.power(2).sum(axis=0))[:40]}
    assert model.score(features, labels) > 0.95


def test_tuning_tries_more_columns_where_few_matter():
    features = np.random.default_rng(0).random((100, 60))
    assert Forest(20, tune=True).fit(features, features[:, 0] > 0.5).features_per_split_ in (31, 60)
    assert Forest(20).fit(features, features[:, 0] > 0.5).features_per_split_ == 7


def test_out_of_bag_pieces_are_out_with_their_group():
    groups = np.arange(200) // 4
    features = np.random.default_rng(0).random((50, 4))[groups]
    grouped, fooled = (
        Forest(20)._out_of_bag_hits(Forest()._problem(features, groups % 2, given), 2)
        for given in (groups, None)
    )
    assert grouped < 140 and fooled > 190


def test_components_are_scikit_learns():
    features, labels = proportions()
    model = PCAMLP().fit(np.column_stack([np.ones(90), features]), labels)
    ours = features @ model.components_[1:] - model.offset_
    peer = PCA(0.99).fit_transform(StandardScaler().fit_transform(features))
    assert ours.shape == peer.shape == (90, 5)
    np.testing.assert_allclose(np.abs(ours), np.abs(peer), atol=1e-8)


def test_the_network_learns_what_no_line_can():
    features = np.random.default_rng(0).normal(size=(600, 2))
    labels = features.prod(axis=1) > 0
    model = PCAMLP().fit(features[:300], labels[:300])
    assert model.hidden_ > 1
    assert model.score(features[300:], labels[300:]) > 0.85
