"""Each kernel against its formula, and the torch forms against the CPU's."""

import itertools

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import gammaln, logsumexp, psi

from muselets import LDA
from muselets.cores import KernelPool
from muselets.matrices import checked_counts, piece_lengths
from muselets.topics.lda import collapsed, module
from muselets.topics.lda.collapsed import CpuCvb0, GibbsChain, Update, merge_topics
from muselets.topics.lda.gpu import TorchCvb0, TorchEStep, torch_esteps
from muselets.topics.lda.lanes import table
from muselets.topics.lda.variational import (
    CpuEStep,
    Estimate,
    Steps,
    column_sums,
    exp_log_topics,
    newton,
    piece_terms,
    topic_terms,
    uniform_topics,
    word_cuts,
)
from tests.topics.test_lda import planted

ALONE = KernelPool(0)
CUDA = torch.device("cuda")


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
def test_special_functions_match_scipy(prior):
    n = np.append(0, np.geomspace(1e-4, 1e7, 63)).astype(np.float32).astype(float)
    sums = column_sums(table(1, 64, n), np.full(64, prior), table(1, 64, 0.25), ALONE)
    assert sums.digamma == pytest.approx(psi(prior + n), rel=2e-6, abs=2e-6)
    assert sums.bound == pytest.approx(
        gammaln(prior + n) - gammaln(prior) + n * np.log(4), rel=2e-6, abs=1e-5
    )
    weights = exp_log_topics(table(64, 1, n[:, None]), 1, prior, ALONE)[:, 0]
    assert weights == pytest.approx(np.exp(expected_logs(prior + n)), rel=2e-4, abs=1e-16)


@pytest.mark.parametrize("k", [1, 8, 19])
def test_round_and_bound_follow_the_textbook(k):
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

    piece_topics, weights = uniform_topics(lengths, k), exp_log_topics(word_topics, k, eta, ALONE)
    found = CpuEStep(counts, ALONE)(piece_topics, weights, alpha, Steps(4, 0.0))
    estimate = Estimate(found.suff_stats * weights, x.any(axis=0), alpha, eta, False, False)
    terms = piece_terms(piece_topics, lengths, found, alpha, ALONE)
    assert piece_topics[:, :k] + alpha == pytest.approx(gamma, rel=1e-3)
    assert estimate.components() == pytest.approx(lambda_, rel=1e-3)
    assert terms[0] + topic_terms(estimate, weights, ALONE) == pytest.approx(bound, rel=1e-5)
    assert terms[2:] == pytest.approx(expected_logs(gamma).sum(axis=0), rel=1e-3, abs=1e-4)


def test_newton_finds_the_dirichlet_that_has_these_expected_logarithms():
    alpha = np.array([0.02, 0.3, 4.0])
    assert newton(np.ones(3), expected_logs(alpha)) == pytest.approx(alpha, rel=1e-3)
    assert newton(np.ones(1), expected_logs(np.full(500, 0.07))[:1], 500) == pytest.approx(0.07, rel=1e-3)


@pytest.mark.parametrize("rule", [Update(), Update(1.7, np.inf)])
def test_cvb0_sweep_follows_the_formula(rule):
    k, eta = 11, 0.2
    counts, word_topics, alpha = small_problem(k)
    sweeps = CpuCvb0(counts, matching_piece_topics(word_topics), word_topics)
    sweeps.sweep(alpha, eta, Update())
    shares, pieces, words = (
        a[:, :k].astype(float) for a in (sweeps.shares, sweeps.piece_topics, word_topics)
    )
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
    sweeps.sweep(alpha, eta, rule)
    assert sweeps.shares[:, :k] == pytest.approx(shares, abs=1e-4)
    assert sweeps.word_topics[:, :k] == pytest.approx(words, abs=1e-4)
    assert sweeps.piece_topics[:, :k] == pytest.approx(pieces, abs=1e-4)


def test_merging_joins_the_halves_of_a_topic_and_keeps_a_small_distinct_one():
    a, b, c = np.eye(3)
    word_topics = table(
        3, 8, np.transpose([50 * a, 50 * b + a, 5 * c, 40 * a + b, 30 * b, 0 * a, 9 * a, 9 * b])
    )
    pieces, words = merge_topics(table(1, 8, word_topics.sum(axis=0)), word_topics, 3)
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


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("steps", [Steps(5, 0.0), Steps(30, 1e-2)])
def test_torch_estep_matches_the_kernel(gpu, is_resident, steps):
    counts, word_topics, alpha = small_problem(11)
    weights = exp_log_topics(word_topics, 11, 0.1, ALONE)
    ours, theirs = (uniform_topics(piece_lengths(counts), 11) for _ in range(2))
    expected = CpuEStep(counts, ALONE)(ours, weights, alpha, steps)
    with torch.device("meta"):  # a tensor made without a device lands here, and fails
        found = TorchEStep(counts, CUDA, is_resident)(theirs, weights, alpha, steps)
    assert theirs == pytest.approx(ours, abs=2e-3)
    assert found.suff_stats * weights == pytest.approx(expected.suff_stats * weights, abs=2e-3)
    assert found.log_norms == pytest.approx(expected.log_norms, rel=1e-4)


def test_torch_sweep_matches_the_kernel_when_each_block_is_one_piece(gpu):
    counts, word_topics, alpha = small_problem(11)
    tables = matching_piece_topics(word_topics), word_topics
    ours = CpuCvb0(counts, *(table.copy() for table in tables))
    with torch.device("meta"):
        theirs = TorchCvb0(counts, *tables, CUDA)
        for rule in (Update(), Update(1.7, np.inf), Update()):
            ours.sweep(alpha, 0.1, rule)
            theirs.sweep(alpha, 0.1, rule)
    assert theirs.word_topics == pytest.approx(ours.word_topics, abs=1e-3)
    assert theirs.piece_topics == pytest.approx(ours.piece_topics, abs=1e-3)


def test_a_fit_on_the_torch_forms_is_as_good_as_on_the_kernels(monkeypatch):
    (counts, heldout, _), cpu = planted(), torch.device("cpu")
    expected = LDA(5).fit(counts).perplexity(heldout)
    monkeypatch.setattr(module, "CpuCvb0", lambda *tables: TorchCvb0(*tables, cpu))
    monkeypatch.setattr(module, "_CHEAP_SWEEP", 0)
    monkeypatch.setattr(module, "CpuEStep", lambda batch, _: torch_esteps([batch], cpu)[0])
    assert LDA(5).fit(counts).perplexity(heldout) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("inference", ["vem", "cvb0", "gibbs", "online"])
def test_gpu_fit_is_as_good_as_the_cpu_fit(inference, gpu):
    counts, heldout, _ = planted()
    on_cpu, on_gpu = (LDA(5, inference=inference, accelerator=name).fit(counts) for name in ("cpu", "gpu"))
    assert on_gpu.device_ == ("cuda" if inference in ("vem", "cvb0") else "cpu")
    assert on_gpu.perplexity(heldout) == pytest.approx(on_cpu.perplexity(heldout), rel=0.01)
