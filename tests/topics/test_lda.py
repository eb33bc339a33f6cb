"""The estimator, as users meet it."""

import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from muselets import LDA, MuseletsError
from muselets.matrices import checked_counts
from muselets.topics.lda import collapsed, methods, start
from muselets.topics.lda.cpu import Cpu

METHODS = ["vem", "cvb0", "gibbs", "online"]


@functools.cache
def planted(alpha=0.2, eta=0.08, k=5, words=300, seed=0):
    """300 training pieces, 60 held out, and the topics that wrote them."""
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(words, eta), k)
    topics = (topics + 1e-4) / (topics + 1e-4).sum(axis=1, keepdims=True)
    counts = rng.multinomial(120, rng.dirichlet(np.full(k, alpha), 360) @ topics)
    counts[0] += counts[:300].sum(axis=0) == 0  # every word occurs in training
    return checked_counts(counts[:300]), checked_counts(counts[300:]), topics


def quick(inference, k=5, **settings):
    return LDA(k, inference=inference, max_rounds=20, batch_size=64, **settings)


def worst_distance(model, topics):
    """The largest total variation distance between a planted topic and its match."""
    distances = np.abs(model.topic_words_[:, None] - topics).sum(axis=2) / 2
    return distances[linear_sum_assignment(distances)].max()


@pytest.mark.parametrize("inference", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_recovers_planted_topics_and_priors(inference, seed):
    counts, _, topics = planted(seed=seed)
    model = quick(inference, seed=seed).fit(counts)
    assert worst_distance(model, topics) < 0.08
    assert model.alpha_.mean() == pytest.approx(0.2, rel=0.4)
    assert 0.05 < model.eta_ < 0.2
    assert np.all(np.diff(model.components_.sum(axis=1)) <= 0)
    assert model.components_.sum() - model.eta_ * 5 * 300 == pytest.approx(counts.sum(), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_twenty_planted_topics_come_out_with_none_merged(seed):
    counts, _, topics = planted(alpha=0.05, eta=0.03, k=20, words=600, seed=seed)
    assert worst_distance(LDA(20, seed=seed).fit(counts), topics) < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_separates_the_themes_of_a_tiny_matrix(seed):
    counts = [[4, 3, 5, 0, 0, 0], [3, 4, 4, 0, 0, 0], [5, 3, 4, 0, 0, 0], [0, 0, 0, 3, 2, 4]]
    assert LDA(2, seed=seed).fit_transform(counts)[:, 0] == pytest.approx([1, 1, 1, 0], abs=0.1)


def test_learned_alpha_follows_the_corpus_and_given_priors_stay():
    assert LDA(5).fit(planted(alpha=1.0)[0]).alpha_ == pytest.approx(1, rel=0.4)
    for inference in METHODS:
        model = quick(inference, alpha=0.7, eta=0.02).fit(planted()[0])
        assert (model.alpha_, model.eta_) == (pytest.approx(0.7), 0.02)


@pytest.mark.parametrize("seed", range(6))
def test_bound_never_falls(seed):
    rng = np.random.default_rng(seed)
    counts = planted(seed=seed % 3)[0][:60] * rng.choice([0.3, 1, 50])
    priors = {"alpha": [None, 0.01, 2][seed % 3], "eta": [None, 0.05][seed // 3]}
    model = LDA(int(rng.integers(2, 20)), tolerance=1e-12, max_rounds=30, **priors).fit(counts)
    assert model.n_rounds_ > 3 and model.trace_[-1] > model.trace_[0]
    assert np.diff(model.trace_).min() > -2e-6


def test_stops_when_the_bound_settles():
    trace = LDA(8, tolerance=1e-5).fit(planted()[0]).trace_
    changes = np.abs(np.diff(trace) / trace[1:])
    assert changes[-1] < 1e-5 <= changes[:-1].min()


def test_one_topic_is_the_smoothed_word_frequencies():
    counts = planted()[0]
    for inference in METHODS:
        model = LDA(1, eta=0.5, inference=inference, max_rounds=2).fit(counts)
        assert model.components_[0] == pytest.approx(counts.sum(axis=0) + 0.5, rel=1e-3)
        assert np.all(model.transform(counts) == 1)


@pytest.mark.parametrize("inference", METHODS)
def test_result_depends_on_the_seed_and_not_on_the_threads(inference, monkeypatch):
    monkeypatch.setattr("muselets.cores._WORK_PER_THREAD", 1)
    monkeypatch.setattr(collapsed, "_WORK_PER_CELL", 1)
    counts, results = planted()[0], []
    for cores, seed in ((1, 0), (3, 0), (3, 1)):
        monkeypatch.setattr("muselets.cores.available_cores", lambda cores=cores: cores)
        model = LDA(6, inference=inference, max_rounds=3, seed=seed).fit(counts)
        results.append(
            np.concatenate([model.components_.ravel(), model.trace_, model.transform(counts).ravel()])
        )
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[0][:100], results[2][:100])


def test_a_corpus_over_the_budgets_is_sampled_and_batched(monkeypatch):
    counts, heldout, topics = planted()
    whole = LDA(5).fit(counts)
    monkeypatch.setattr(Cpu, "batch_entries", 2000)
    assert LDA(5).fit(counts).components_ == pytest.approx(whole.components_, rel=1e-3)
    monkeypatch.setattr(start, "START_BYTES", counts.nnz * 32 // 4)
    for inference in ("vem", "online"):
        model = quick(inference).fit(counts)
        assert worst_distance(model, topics) < 0.08
        assert model.perplexity(heldout) == pytest.approx(whole.perplexity(heldout), rel=0.01)
    monkeypatch.setattr(methods, "CVB0_BYTES", 1000)
    with pytest.raises(MuseletsError, match="use vem or online"):
        quick("cvb0").fit(counts)


def test_transform_is_a_pure_function_of_each_piece():
    counts, heldout, topics = planted()
    model = LDA(5).fit(counts)
    before, shares = pickle.dumps(model), model.transform(heldout)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(model.transform(heldout[[7, 3]]), shares[[7, 3]])
    assert np.array_equal(LDA(5).fit_transform(counts), model.transform(counts))
    assert pickle.dumps(model) == before
    assert model.transform(1000 * topics).max(axis=1).min() > 0.97


@pytest.mark.parametrize("inference", METHODS)
def test_empty_pieces_and_unseen_words_get_the_prior(inference):
    counts = sparse.block_diag([planted()[0], sparse.csr_array((2, 1))], format="csr")
    model = quick(inference).fit(counts)
    only_unseen = np.eye(301)[[300]]
    prior = model.alpha_ / model.alpha_.sum()
    assert model.transform(counts)[-2:] == pytest.approx(np.tile(prior, (2, 1)))
    assert model.transform(only_unseen)[0] == pytest.approx(prior)
    assert model.transform(counts[:0]).shape == (0, 5)
    assert model.unseen_share(np.ones((1, 301))) == pytest.approx(1 / 301)


@pytest.mark.parametrize("inference", METHODS)
@pytest.mark.parametrize("scale", [1e-6, 0.3, 50])
@pytest.mark.parametrize("prior", [None, 1e-8, 1e5])
def test_extreme_counts_and_priors_give_proper_distributions(inference, scale, prior):
    counts = planted()[0][:6] * scale
    model = LDA(4, prior, prior, inference=inference, max_rounds=1).fit(counts)
    assert np.isfinite(model.trace_).all() and model.components_.min() > 0
    assert model.topic_words_.sum(axis=1) == pytest.approx(1)
    assert model.transform(counts).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "counts", "message"),
    [
        ({"k": 4}, np.ones((3, 9)), r"k=4 is more than the number of pieces \(3\)"),
        ({"k": 3}, np.ones((9, 5)) * [1, 1, 0, 0, 0], r"distinct words \(2\)"),
        ({}, np.ones((20, 0)), "0 feature"),
        ({}, np.zeros((20, 20)), "vocabulary is empty"),
        ({"k": 2.5}, None, "k must be a whole number"),
        ({"alpha": 0}, None, "alpha must be"),
        ({"eta": float("nan")}, None, "eta must be"),
        ({"inference": "mcmc"}, None, "inference must be one of"),
        ({"max_rounds": 0}, None, "max_rounds must be"),
        ({"seed": -1}, None, "seed must be"),
        ({"accelerator": "tpu"}, None, "accelerator must be one of"),
        ({"inference": "gibbs", "devices": 2}, None, "one process"),
        ({"inference": "gibbs", "k": 2}, np.full((9, 9), 1e7), "too many for inference=gibbs"),
    ],
)
def test_refuses_bad_input(settings, counts, message):
    with pytest.raises(MuseletsError, match=message):
        LDA(**settings).fit(counts)


def test_refuses_other_words_and_use_before_fit():
    with pytest.raises(NotFittedError):
        LDA().transform(np.ones((2, 2)))
    with pytest.raises(MuseletsError, match="2 features, but LDA is expecting 300"):
        LDA(2).fit(planted()[0]).transform(np.ones((2, 2)))


def test_copies_fitted_side_by_side_equal_those_fitted_in_turn(monkeypatch):
    monkeypatch.setattr("muselets.topics.lda._WORK_WORTH_A_THREAD", 0)
    monkeypatch.setattr("muselets.cores.available_cores", lambda: 3)
    sets = [(planted()[0][first:], None, None) for first in (0, 50, 100)]
    for model, (counts, *_) in zip(LDA(4).fit_each(sets), sets, strict=True):
        assert np.array_equal(model.components_, LDA(4).fit(counts).components_)


def test_gibbs_keeps_the_log_likelihoods_after_burn_in():
    counts = planted()[0]
    model = quick("gibbs").fit(counts)
    assert model.log_likelihoods_ == pytest.approx(model.trace_[10:] * counts.sum())
    assert model.trace_[0] < model.trace_[10:].min()


@pytest.mark.parametrize("total", [None, 300])
def test_partial_fit_learns_from_a_stream_and_keeps_topic_numbers(total):
    counts, heldout, topics = planted()
    model = LDA(5, inference="online").partial_fit(counts[:50], total_pieces=total)
    first, early = model.topic_words_, model.perplexity(heldout)
    for row in range(50, 300, 25):
        model.partial_fit(counts[row : row + 25], total_pieces=total)
    model.partial_fit(sparse.csr_array((3, 300)))
    assert model.perplexity(heldout) < early
    assert worst_distance(model, topics) < 0.1
    assert model.seen_words_.all() and model.n_pieces_ == 300
    assert (first @ model.topic_words_.T).argmax(axis=1).tolist() == list(range(5))


def test_a_few_more_pieces_barely_move_a_fitted_model():
    counts, heldout, _ = planted()
    model = LDA(5).fit(counts)
    before = model.topic_words_
    assert 0 < np.abs(model.partial_fit(heldout[:3]).topic_words_ - before).sum(axis=1).max() < 0.05


def test_works_in_a_scikit_learn_pipeline():
    counts, _, topics = planted()
    labels = (counts @ np.log(topics).T).argmax(axis=1)
    pipeline = make_pipeline(clone(LDA(5)), LogisticRegression())
    assert cross_val_score(pipeline, counts, labels, cv=2).mean() > 0.9
    assert LDA(5).fit(counts).score(counts) > LDA(2).fit(counts).score(counts)


def test_an_unwatched_fit_needs_neither_torch_nor_lightning():
    script = """if True:
        import pickle, sys
        model, counts = pickle.load(sys.stdin.buffer)
        model.fit(counts)
        print(model.transform(counts)[0, 0], model.perplexity(counts), "torch" in sys.modules)"""
    counts = planted()[0]
    model = LDA(5).fit(counts)
    result = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((model, counts)), capture_output=True
    )
    assert (
        result.stdout.decode().strip() == f"{model.transform(counts)[0, 0]} {model.perplexity(counts)} False"
    )
