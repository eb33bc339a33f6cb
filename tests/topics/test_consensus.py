import numpy as np
import pytest
from scipy import sparse

import muselets
from benchmarks.topics import agreement
from muselets import LDA, MuseletsError
from muselets.topics import lda
from muselets.topics.lda.start import Pool, affordable_fits


def planted(k=4, pieces=120, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(60, 0.1), k)
    return rng.multinomial(80, rng.dirichlet(np.full(k, 0.2), pieces) @ topics), topics


def test_pooling_averages_what_matches_and_counts_how_often_it_recurs():
    a, b, c, stray = np.repeat(np.eye(4), 2, axis=1) / 2
    fits = [[a, b, c], [c, a, b], [b, c, a], [a, 0.9 * stray + 0.1 * c, b]]
    pool = Pool(np.sqrt(np.concatenate(fits)), np.full(12, 10.0), np.full(12, 0.5), 3)
    components, alpha = pool.consensus()
    components = components[np.argsort(components.argmax(axis=1))]
    np.testing.assert_allclose(components, [10 * a, 10 * b, 7.75 * c + 2.25 * stray])
    np.testing.assert_allclose(alpha, 0.5)
    assert pool.recurrence(components).tolist() == [1, 1, 0.75]


@pytest.mark.parametrize("inference", ["vem", "online", "cvb0", "gibbs"])
def test_every_method_keeps_the_topics_that_all_fits_find(inference):
    counts, topics = planted()
    model = LDA(4, inference=inference, max_rounds=6, fits=8).fit(counts)
    assert (np.sqrt(topics) @ np.sqrt(model.topic_words_).T).max(axis=1).min() > 0.97
    assert model.n_fits_ == 8 and model.recurrence_.min() > 0.7


def test_topics_of_noise_seldom_recur():
    noise = np.random.default_rng(0).poisson(0.3, (150, 200))
    assert LDA(6, fits=12).fit(noise).recurrence_.mean() < 0.3


def test_two_seeds_agree_on_the_demo():
    counts = muselets.PitchClassWords().fit_transform(muselets.load_corpus().pieces)
    single, pooled = (
        agreement(*(LDA(seed=seed, fits=fits).fit_transform(counts) for seed in (1, 2)))
        for fits in (1, "auto")
    )
    assert pooled > 0.85 > single


def test_one_fit_is_the_default_and_forgets_an_earlier_consensus():
    counts, _ = planted()
    model = LDA(4, fits=3).fit(counts).single_fit().fit(counts)
    assert model.recurrence_ is None
    np.testing.assert_array_equal(model.components_, LDA(4).fit(counts).components_)


def test_the_consensus_is_the_same_on_any_number_of_threads(monkeypatch):
    found = []
    for cores in (1, 3):
        monkeypatch.setattr("muselets.cores.available_cores", lambda cores=cores: cores)
        found.append(LDA(4, fits=6).fit(planted()[0]).components_)
    np.testing.assert_array_equal(*found)


def test_starts_from_samples_give_topics_of_the_whole_corpus(monkeypatch):
    monkeypatch.setattr("muselets.topics.lda.start.START_BYTES", 50_000)
    counts, _ = planted()
    model = LDA(4, eta=0.01, fits=6).fit(counts)
    assert model.components_.sum() == pytest.approx(counts.sum(), rel=1e-3)


def test_larger_corpora_get_fewer_fits():
    fits = [affordable_fits(sparse.csr_array(np.ones((rows, 100))), 10) for rows in (10, 2_000, 20_000)]
    assert fits[0] == 128 > fits[1] > fits[2] == 12


@pytest.mark.parametrize("fits", [0, "many", 2.5, 10**6])
def test_bad_numbers_of_fits_are_refused(fits):
    with pytest.raises(MuseletsError, match=r"model\.fits"):
        LDA(4, fits=fits).fit(planted()[0])


def test_a_study_pools_only_the_fit_that_it_shows(monkeypatch):
    calls, pooled = [], lda.start_from_consensus
    monkeypatch.setattr(lda, "start_from_consensus", lambda *args: calls.append(args) or pooled(*args))
    corpus = muselets.load_corpus().take(np.arange(0, 400, 4))
    model = muselets.MusicModel(muselets.PitchClassWords(), LDA(2, fits=5), muselets.PDA())
    study = muselets.run_study(corpus, model, cv=muselets.CrossValidation(3, 1))
    assert [counts.shape[0] for counts, *_ in calls] == [100]
    assert study.to_frames()["topics"].recurs.tolist() == study.model.encoder_.topics.recurrence_.tolist()
    said = " ".join(finding.text for finding in study.findings())
    assert "consensus of 5 fits" in said and "experiment=topics" in said and "experiment=attribution" in said
