"""Each kernel against its formula, on the CPU and on a GPU."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.special import gammaln, logsumexp, psi

import muselets
from muselets import LDA
from muselets.matrices import checked_counts, piece_lengths
from muselets.topics.lda import collapsed
from muselets.topics.lda.collapsed import GibbsChain, Update, word_cuts
from muselets.topics.lda.cpu import Cpu
from muselets.topics.lda.gpu import Gpu
from muselets.topics.lda.lanes import table
from muselets.topics.lda.start import merge_topics
from muselets.topics.lda.variational import Estimate, Steps, newton, piece_terms, piece_topics_of, topic_terms
from muselets.training.monitor import Monitor
from tests.topics.test_lda import planted


@pytest.fixture(params=[Cpu, Gpu])
def device(request):
    if request.param is Gpu:
        request.getfixturevalue("gpu")
    return request.param()


def estimate_on(device, word_topics, alpha, eta):
    priors = np.array([[*alpha, eta, len(word_topics)]])
    return Estimate(device, device.put(word_topics[None].copy()), device.put(priors), False, False)


def small_problem(k, seed=0):
    """Counts with an empty piece and fractions, topic counts, and alpha."""
    rng = np.random.default_rng(seed)
    dense = rng.poisson(0.7, (12, 30)) * rng.choice([0.4, 1, 5], (12, 30))
    dense[3] = 0
    return checked_counts(dense), table(30, k, rng.gamma(0.5, 10, (30, k))), rng.uniform(0.05, 1, k)


def matching_piece_topics(word_topics):
    """Random counts for 12 pieces, which give the topics the same sizes."""
    shares = np.random.default_rng(0).dirichlet(np.ones(12), word_topics.shape[1]).T
    return table(12, word_topics.shape[1], shares * word_topics.sum(axis=0))


def expected_logs(parameters):
    return psi(parameters) - psi(parameters.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("prior", [1e-3, 0.1, 7.0])
def test_special_functions_match_scipy(prior, device):
    n = np.append(0, np.geomspace(1e-4, 1e7, 63)).astype(np.float32).astype(float)
    arrays = table(1, 64, n)[None], np.full((1, 64), prior), table(1, 64, 0.25)[None]
    _, [digamma], [bound] = map(device.get, device.column_sums(*map(device.put, arrays)))
    assert digamma == pytest.approx(psi(prior + n), rel=2e-6, abs=2e-6)
    assert bound == pytest.approx(gammaln(prior + n) - gammaln(prior) + n * np.log(4), rel=2e-6, abs=1e-5)
    weights = device.get(estimate_on(device, table(64, 1, n[:, None]), [1], prior).exp_log_topics())[0, :, 0]
    assert weights == pytest.approx(np.exp(expected_logs(prior + n)), rel=2e-4, abs=1e-16)


@pytest.mark.parametrize("k", [1, 8, 19])
def test_round_and_bound_follow_the_textbook(k, device):
    counts, word_topics, alpha = small_problem(k)
    x, eta, lengths = counts.toarray().astype(float), 0.3, piece_lengths(counts)
    gamma, log_beta = alpha + lengths[:, None] / k, expected_logs(eta + word_topics[:, :k].T.astype(float))
    for _ in range(4):
        log_phi = psi(gamma)[:, :, None] + log_beta
        log_phi -= logsumexp(log_phi, axis=1, keepdims=True)
        shares = x[:, None] * np.exp(log_phi)
        gamma = alpha + shares.sum(axis=2)
    lambda_ = eta + shares.sum(axis=0)
    bound = np.sum(shares * (expected_logs(gamma)[:, :, None] + expected_logs(lambda_) - log_phi))
    for prior, posterior in ((alpha, gamma), (np.full(30, eta), lambda_)):
        bound += np.sum((prior - posterior) * expected_logs(posterior) + gammaln(posterior) - gammaln(prior))
        bound += np.sum(gammaln(prior.sum()) - gammaln(posterior.sum(axis=1)))

    estimate, batch = estimate_on(device, word_topics, alpha, eta), device.batch(counts, 1)
    piece_topics, weights = estimate.uniform_topics(batch.lengths), estimate.exp_log_topics()
    found = batch.expect(piece_topics, weights, estimate.alpha, Steps(4, 0.0))
    estimate.word_topics = found.suff_stats * weights
    [by_piece] = device.get(piece_terms(estimate, piece_topics, batch.lengths, found))
    [by_topic] = device.get(topic_terms(estimate, weights))
    assert device.get(piece_topics)[0, :, :k] + alpha == pytest.approx(gamma, rel=1e-3)
    assert estimate.on(Cpu()).components() == pytest.approx(lambda_, rel=1e-3)
    assert by_piece[0] + by_topic[0] == pytest.approx(bound, rel=1e-5)
    logs = expected_logs(gamma) - expected_logs(alpha)
    assert by_piece[2:] == pytest.approx(logs.sum(axis=0), rel=1e-3, abs=1e-3)
    assert by_topic[1] == pytest.approx(expected_logs(lambda_).mean(), rel=1e-3)


def test_newton_finds_the_dirichlet_that_has_these_expected_logarithms():
    alpha = np.array([0.02, 0.3, 4.0])
    assert newton(np.ones(3), expected_logs(alpha)) == pytest.approx(alpha, rel=1e-3)
    assert newton(np.ones(1), expected_logs(np.full(500, 0.07))[:1], 500) == pytest.approx(0.07, rel=1e-3)


@pytest.mark.parametrize("rule", [Update(), Update(1.7, np.inf)])
def test_cvb0_sweep_follows_the_formula(rule, device):
    """With so few pieces, each of a GPU's blocks is one."""
    k, eta = 11, 0.2
    counts, word_topics, alpha = small_problem(k)
    estimate, sweeps = estimate_on(device, word_topics, alpha, eta), device.cvb0([counts])
    sweeps.begin(device.put(matching_piece_topics(word_topics)[None]), estimate.word_topics)

    def state():
        tables = sweeps.shares, sweeps.piece_topics, sweeps.word_topics
        return [device.get(each[0])[:, :k].astype(float) for each in tables]

    sweeps.sweep(estimate, Update())
    shares, pieces, words = state()
    for piece in range(12):
        entries = slice(*counts.indptr[piece : piece + 2])
        x, columns = counts.data[entries, None], counts.indices[entries]
        own = shares[entries] / x * np.minimum(x, rule.own_tokens)
        q = (words[columns] - own + eta) * (pieces[piece] - own + alpha) / (words.sum(axis=0) + 30 * eta)
        change = rule.relaxation * (x * q / q.sum(axis=1, keepdims=True) - shares[entries])
        change = np.maximum(change, -shares[entries])
        shares[entries] += change
        words[columns] += change
        pieces[piece] += change.sum(axis=0)
    sweeps.sweep(estimate, rule)
    for found, wanted in zip(state(), (shares, pieces, words), strict=True):
        assert found == pytest.approx(wanted, abs=1e-4)


def test_merging_joins_the_halves_of_a_topic_and_keeps_a_small_distinct_one(device):
    a, b, c = np.eye(3)
    word_topics = table(
        3, 8, np.transpose([50 * a, 50 * b + a, 5 * c, 40 * a + b, 30 * b, 0 * a, 9 * a, 9 * b])
    )
    tables = (device.put(each[None]) for each in (table(1, 8, word_topics.sum(axis=0)), word_topics))
    [pieces], [words] = map(device.get, merge_topics(device, *tables, 3))
    assert words.T.tolist() == [[99, 1, 0], [1, 89, 0], [0, 0, 5]]
    assert pieces.tolist() == [[100, 90, 5]]


def test_word_cuts_give_each_word_to_one_range_and_balance_them():
    counts = planted()[0]
    cuts = word_cuts(counts, 4)
    ranges = [
        np.concatenate([counts.indices[a:b] for a, b in zip(*cuts[p : p + 2], strict=True)]) for p in range(4)
    ]
    assert all(before.max() < after.min() for before, after in itertools.pairwise(ranges))
    assert sum(map(len, ranges)) == counts.nnz
    assert [len(words) for words in ranges] == pytest.approx([counts.nnz / 4] * 4, rel=0.1)


@pytest.mark.parametrize("k", [2, 11])
def test_gibbs_samples_the_exact_posterior(k):
    counts, alpha, eta = checked_counts([[2, 0], [0, 1]]), np.linspace(0.2, 1.5, k), 0.4
    states = np.array(list(itertools.product(range(k), repeat=3)))
    one_hot = np.eye(k)[states]
    pairs, singles = one_hot[:, 0] + one_hot[:, 1], one_hot[:, 2]  # by piece, and equally by word
    log_p = sum(gammaln(n + alpha) + gammaln(n + eta) for n in (pairs, singles)) - gammaln(
        pairs + singles + 2 * eta
    )
    exact = np.exp(log_p.sum(axis=1) - logsumexp(log_p.sum(axis=1)))

    rng = np.random.default_rng(0)
    chain, samples = GibbsChain(counts, k, rng), []
    for _ in range(6000):
        chain.sweep(alpha, eta, rng)
        samples.append(chain.topics.copy())
    assert np.eye(k)[np.array(samples)].mean(axis=0) == pytest.approx(
        np.tensordot(exact, one_hot, 1), abs=0.025
    )
    for a, b in ((0, 1), (0, 2)):
        agree = np.mean([sample[a] == sample[b] for sample in samples])
        assert agree == pytest.approx(exact[states[:, a] == states[:, b]].sum(), abs=0.025)


def test_gibbs_counts_and_log_likelihood_follow_from_the_tokens(monkeypatch):
    monkeypatch.setattr(collapsed, "_WORK_PER_CELL", 1)
    counts, k, eta, rng = planted()[0], 5, 0.1, np.random.default_rng(0)
    chain = GibbsChain(counts, k, rng)
    for _ in range(3):
        chain.sweep(np.full(k, 0.1), eta, rng)
    n = sparse.coo_array((np.ones(len(chain.words)), (chain.topics, chain.words))).toarray()
    size = counts.shape[1]
    assert len(chain.cuts) > 2
    assert np.array_equal(chain.word_topics[:, :k], n.T)
    assert np.array_equal(chain.piece_topics.sum(axis=1), piece_lengths(counts))
    formula = k * (gammaln(size * eta) - size * gammaln(eta)) + gammaln(n + eta).sum()
    assert chain.log_likelihood(k, eta) == pytest.approx(formula - gammaln(n.sum(axis=1) + size * eta).sum())


@pytest.mark.parametrize("steps", [Steps(30, 1e-2), Steps(200, 1e-4)])
def test_pieces_settle_alike_on_both_devices(steps, gpu, monkeypatch):
    monkeypatch.setattr("muselets.topics.lda.gpu._STEPS_FOR_ALL", 10)
    counts, word_topics, alpha = small_problem(11)
    found = [
        piece_topics_of(counts, estimate_on(each(), word_topics, alpha, 0.1), steps) for each in (Cpu, Gpu)
    ]
    assert found[1] == pytest.approx(found[0], abs=2e-3)


@pytest.mark.parametrize("inference", ["vem", "cvb0", "gibbs", "online"])
def test_gpu_fit_is_as_good_as_the_cpu_fit(inference, gpu):
    counts, heldout, _ = planted()
    on_cpu, on_gpu = (LDA(5, inference=inference, accelerator=name).fit(counts) for name in ("cpu", "gpu"))
    assert on_gpu.device_ == ("cuda" if inference in ("vem", "cvb0") else "cpu")
    assert on_gpu.perplexity(heldout) == pytest.approx(on_cpu.perplexity(heldout), rel=0.01)


def test_a_corpus_too_large_for_the_gpu_is_sampled_and_streamed(gpu, monkeypatch):
    counts, heldout, _ = planted()
    monkeypatch.setattr("muselets.topics.lda.start.START_BYTES", counts.nnz * 32 // 4)
    monkeypatch.setattr("muselets.topics.lda.gpu._BYTES_TO_WORK", np.inf)
    monkeypatch.setattr(Gpu, "batch_entries", counts.nnz // 2)
    on_cpu, on_gpu = (LDA(5, accelerator=name).fit(counts) for name in ("cpu", "gpu"))
    assert gpu.transfers.total() > 2 * 3 * on_gpu.n_rounds_  # each batch's three arrays, in each round
    assert on_gpu.perplexity(heldout) == pytest.approx(on_cpu.perplexity(heldout), rel=0.01)


@pytest.mark.parametrize("fits", [1, "auto"])
def test_a_fit_of_the_demo_stays_on_the_gpu(fits, request):
    counts = muselets.PitchClassWords().fit_transform(muselets.load_corpus().pieces)
    gpu, model = request.getfixturevalue("gpu"), LDA(fits=fits, accelerator="gpu")
    model.fit(counts, monitor=Monitor())
    before, mixtures = gpu.operations.total(), model.transform(counts)
    assert before < gpu.operations.total() < 10_000 and gpu.transfers.total() < 50
    assert mixtures == pytest.approx(model.set_params(accelerator="cpu").transform(counts), abs=2e-3)


def test_on_a_gpu_folds_share_their_operations_and_end_as_they_would_alone(gpu):
    counts, model = planted()[0], LDA(5, tolerance=1e-5, accelerator="gpu")
    sets = [(each, None, None) for each in (counts, counts[:100, :200], counts[150:, 50:])]
    together, operations = list(model.fit_each(sets)), gpu.operations.total()
    assert len({each.n_rounds_ for each in together}) > 1
    alone = model.fit(sets[1][0])
    assert operations < 1.5 * (gpu.operations.total() - operations)
    for name in ("components_", "alpha_", "eta_", "trace_"):
        assert getattr(together[1], name) == pytest.approx(getattr(alone, name), rel=1e-2, abs=1e-3)
