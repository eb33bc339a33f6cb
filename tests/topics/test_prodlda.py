import copy
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from scipy import sparse
from scipy.special import softmax
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional

from muselets import MuseletsError, ProdLDA
from muselets.evaluation.topic_metrics import matched_overlaps
from muselets.topics.base import split_halves
from muselets.topics.prodlda import deal, split_rows
from muselets.topics.prodlda.module import ProdLDAModule, logistic_normal_prior
from muselets.topics.prodlda.networks import Batch
from muselets.training import trainer
from muselets.training.monitor import Monitor

K, WORDS = 4, 60
TOPICS = np.random.default_rng(0).dirichlet(np.full(WORDS, 0.1), K)
DECODERS = ["product", "mixture"]


def planted(pieces=150, seed=0):
    rng = np.random.default_rng(seed)
    mixtures = rng.dirichlet(np.full(K, 0.1), pieces)
    return sparse.csr_array(rng.multinomial(60, mixtures @ TOPICS).astype(np.float32)), mixtures


COUNTS, HELDOUT = planted()[0], planted(40, seed=1)[0]


def quick(**settings):
    return ProdLDA(**{"k": K, "hidden": 16, "max_rounds": 2} | settings)


def seeded():
    return torch.Generator().manual_seed(0)


def module_of(decoder, dropout=0.0):
    model = ProdLDA(K, alpha=0.5, decoder=decoder, hidden=8, dropout=dropout)
    task = model._task(COUNTS, None, None)._replace(start=TOPICS + 0.01, word_counts=TOPICS.sum(0))
    module = ProdLDAModule([task], model.get_params())
    module.generator = seeded()
    return module


def batch_of(counts):
    return Batch.of([counts], (160, 128))


def same_model(first, second):
    arrays = ([model.components_, *model.weights_, *model.biases_] for model in (first, second))
    return all(np.array_equal(*pair) for pair in zip(*arrays, strict=True))


@pytest.fixture(scope="module", params=DECODERS)
def model(request):
    return ProdLDA(k=K, decoder=request.param).fit(COUNTS)


def test_prior_is_the_laplace_approximation():
    mean, variance = logistic_normal_prior(torch.tensor([0.5, 1, 2, 4]))
    np.testing.assert_allclose(mean, np.log(2) * np.array([-1.5, -0.5, 0.5, 1.5]), rtol=1e-6)
    np.testing.assert_allclose(variance, np.array([1, 0.5, 0.25, 0.125]) + 3.75 / 16)


@pytest.mark.parametrize("decoder", DECODERS)
def test_loss_and_gradients_equal_the_dense_formula(decoder):
    module, counts = module_of(decoder), COUNTS[:12] * np.float32(0.7)
    x, generator = torch.from_numpy(counts.toarray()), seeded()
    torch.empty(160, 8).uniform_(generator=generator)  # dropout's draw comes first
    noise = torch.randn(160, K, generator=generator)[:12]

    def batch_norm(values):
        return (values - values.mean(0)) / (values.var(0, correction=0) + 1e-5).sqrt()

    encoder = module.encoder
    layer = functional.softplus(
        5 * (x / x.sum(1, keepdim=True)).sqrt() @ encoder.embedding[0, :WORDS] + encoder.embedding_bias[0]
    )
    layer = functional.softplus(layer @ encoder.hidden[0] + encoder.hidden_bias[0])
    mean, log_variance = (batch_norm(layer @ encoder.heads[0]) + encoder.shift[0]).chunk(2, dim=1)
    theta, weight = (mean + noise * (log_variance / 2).exp()).softmax(1), module.decoder.weight[0, :, :WORDS]
    if decoder == "product":
        words = (batch_norm(theta @ weight) + module.decoder.shift[0, :, :WORDS]).softmax(1)
    else:
        words = theta @ weight.softmax(1)
    prior_mean, prior_variance = logistic_normal_prior(torch.full((K,), 0.5))
    spread = (log_variance.exp() + (mean - prior_mean) ** 2) / prior_variance
    divergence = (spread - 1 + prior_variance.log() - log_variance).sum(1) / 2
    wanted = (divergence - (x * words.log()).sum(1)).mean()

    loss, parameters = module.loss(batch_of(counts)), list(module.parameters())
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-4)
    for ours, dense in zip(*(torch.autograd.grad(each, parameters) for each in (loss, wanted)), strict=True):
        np.testing.assert_allclose(ours, dense, atol=2e-3 * max(1, dense.abs().max()))


@pytest.mark.parametrize("decoder", DECODERS)
def test_validation_perplexity_is_that_of_the_fitted_model(decoder):
    seen = []
    monitor = Monitor(on_round=lambda _, metrics: seen.append(metrics["validation_perplexity"]))
    model = quick(decoder=decoder, max_rounds=1).fit(COUNTS, monitor=monitor)
    train, validation = split_rows(COUNTS, K, 0)
    halves = split_halves(COUNTS[validation], COUNTS[train].sum(axis=0) > 0)
    assert seen == pytest.approx([model._perplexity(halves)], rel=1e-4)


def test_folded_encoder_gives_the_trained_ones_mean():
    encoder, counts = module_of("product").encoder, COUNTS[:100]
    with torch.no_grad():
        for _ in range(150):  # until the running statistics are this batch's
            mean, _ = encoder(batch_of(counts), seeded())
        model = ProdLDA(k=K)
        weights, biases = ([each[0].numpy(force=True) for each in part] for part in encoder.folded())
        model.weights_, model.biases_ = [weights[0][:WORDS], *weights[1:]], [each[0] for each in biases]
    model.components_, model.seen_words_ = TOPICS, np.ones(WORDS, bool)
    np.testing.assert_allclose(model.transform(counts), mean[0, :100].softmax(1), atol=0.01)


def test_recovers_planted_topics_without_collapse(model):
    assert matched_overlaps(model.topic_words_, TOPICS).min() > 0.7
    counts, truth = planted(200, seed=2)
    mixtures = model.transform(counts)
    assert np.corrcoef(truth.T, mixtures.T)[:K, K:].max(axis=1).min() > 0.9
    np.testing.assert_allclose(mixtures.sum(axis=1), 1)
    assert np.all(np.diff(model.transform(COUNTS).sum(axis=0)) <= 0)


def test_perplexity_scores_one_half_through_the_decoder(model):
    halves = split_halves(HELDOUT, model.seen_words_)
    theta, scored = model.transform(halves.observed), halves.scored.toarray()
    topics = model.topic_words_
    words = softmax(theta @ np.log(topics), axis=1) if model.decoder == "product" else theta @ topics
    assert model.perplexity(HELDOUT) == pytest.approx(np.exp(-np.sum(scored * np.log(words)) / scored.sum()))
    assert model.perplexity(HELDOUT) < 1.2 * halves.perplexity(TOPICS)


def test_transform_reads_each_piece_alone_and_ignores_length_and_unseen_words(model):
    whole = model.transform(HELDOUT)
    np.testing.assert_allclose(model.transform(HELDOUT[[3]] * 2.5), whole[[3]], atol=1e-6)
    assert not model.seen_words_.all()
    known = HELDOUT.toarray() * model.seen_words_
    np.testing.assert_allclose(model.transform(known + 9 * ~model.seen_words_), whole, atol=1e-6)
    np.testing.assert_allclose(model.transform([~model.seen_words_, np.zeros(WORDS)]), 1 / K)


def test_stops_early_and_keeps_the_best_round(tmp_path):
    seen = []
    monitor = Monitor(tmp_path, HELDOUT, lambda _, figures: seen.append(figures["validation_perplexity"]))
    model = quick(max_rounds=50, patience=2, learning_rate=0.05).fit(COUNTS, monitor=monitor)
    assert len(seen) == model.n_rounds_ < 50
    assert same_model(model, quick(max_rounds=len(seen) - 2, learning_rate=0.05).fit(COUNTS))
    assert min(seen[-2:]) > 0.998 * seen[-3]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert len(events.Scalars("loss")) == len(seen) and events.Scalars("perplexity")


def test_repeats_exactly_in_threads_and_leaves_global_state_alone(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)

    def global_state():
        stores = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return stores, list(pyro.get_param_store().keys()), torch.distributions.Distribution._validate_args

    before, alone = global_state(), quick().fit(COUNTS)
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(lambda seed: quick(seed=seed).fit(COUNTS), [0, 0, 1])
    assert same_model(alone, first) and same_model(alone, second) and not same_model(alone, other)
    assert global_state() == before


@pytest.mark.parametrize(
    "settings", [{"k": 3, "hidden": 9}, {"decoder": "mixture"}, {"supervised": True, "k": 5}]
)
def test_a_fit_in_a_stack_is_exactly_the_fit_alone(settings, monkeypatch):
    monkeypatch.setattr("muselets.topics.prodlda.available_cores", lambda: 1)
    model, labels = (
        quick(max_rounds=6, patience=1, learning_rate=0.05, **settings),
        planted()[1].argmax(axis=1),
    )
    cuts = [(slice(120), 60), (slice(20, 150), 55), (slice(50, 150), 60), (slice(40), 60)]
    sets = [(COUNTS[rows, :words], labels[rows], None) for rows, words in cuts]
    together, alone = list(model.fit_each(sets)), [copy.copy(model).fit(*each) for each in sets]
    assert all(map(same_model, together, alone))
    assert [each.n_rounds_ for each in together] == [each.n_rounds_ for each in alone]
    assert model.supervised or len({each.n_rounds_ for each in together[:3]}) > 1  # some left early


def test_resumes_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_APART", 0)
    monkeypatch.setattr(trainer, "TRAINING_PER_SAVE", 0)
    path, rounds = tmp_path / "fit", []

    def interrupt(number, _):
        if number == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(max_rounds=4).fit(COUNTS, monitor=Monitor(on_round=interrupt, snapshot=path))
    monitor = Monitor(on_round=lambda number, _: rounds.append(number), snapshot=path)
    assert same_model(quick(max_rounds=4).fit(COUNTS, monitor=monitor), quick(max_rounds=4).fit(COUNTS))
    assert rounds == [3, 4]


def test_two_processes_do_as_well_as_one(tmp_path):
    rounds = {}
    monitor = Monitor(tmp_path, HELDOUT, rounds.__setitem__, tmp_path / "fit.ckpt")
    one = ProdLDA(k=K, max_rounds=6).fit(COUNTS[:149])
    two = ProdLDA(k=K, max_rounds=6, devices=2).fit(COUNTS[:149], monitor=monitor)
    assert rounds[6]["loss"] < rounds[1]["loss"]
    assert not same_model(one, two)
    assert two.perplexity(HELDOUT) == pytest.approx(one.perplexity(HELDOUT), rel=0.03)


@pytest.mark.parametrize("pieces", [2, 3, 5, 128, 129, 150])
def test_batches_hold_every_piece_once_and_never_one_alone(pieces):
    for size in (2, 128):
        batches = deal(np.arange(pieces), size)
        assert 2 <= min(map(len, batches)) <= max(map(len, batches)) <= max(size, 3)
        assert np.concatenate(batches).tolist() == list(range(pieces))


def test_a_tenth_is_held_out_where_it_can_be_spared():
    train, held = split_rows(sparse.vstack([COUNTS, sparse.csr_array((5, WORDS))], "csr"), K, 0)
    assert len(held) == 15 and sorted([*train, *held]) == list(range(150))
    assert sorted(split_rows(COUNTS[:20], 20, 0)[0]) == list(range(20))
    assert np.isfinite(quick().fit(COUNTS[:K] * 0.3).perplexity(HELDOUT))


@pytest.mark.filterwarnings("error:Encountered NaN")
def test_divergence_is_one_clear_error():
    spoil = LambdaCallback(on_train_start=lambda _, module: module.encoder.shift.data.fill_(torch.nan))
    with pytest.raises(MuseletsError, match=r"^ProdLDA's training diverged"):
        quick(trainer={"callbacks": spoil}).fit(COUNTS)


def test_validation_takes_whole_groups():
    groups = np.arange(150) // 5
    train, validation = split_rows(COUNTS, K, 0, groups)
    assert len(validation) == 15 and not set(groups[train]) & set(groups[validation])
    assert not same_model(quick().fit(COUNTS, groups=groups), quick().fit(COUNTS))
    assert len(split_rows(COUNTS, K, 0, groups // 15)[0]) == 150  # half of the corpus cannot be spared


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 1},
        {"max_steps": 10},
        {"gradient_clip_val": 1e-9},
        {"accumulate_grad_batches": 2},
        {"limit_train_batches": 5},
        {"precision": "bf16-mixed", "gradient_clip_val": 5},
        {"precision": "64-true"},
    ],
)
@pytest.mark.parametrize("decoder", DECODERS)
def test_trainer_arguments_take_effect(options, decoder):
    model = quick(decoder=decoder, trainer=options).fit(COUNTS)
    assert not same_model(model, quick(decoder=decoder).fit(COUNTS))
    assert model.perplexity(HELDOUT) < WORDS


@pytest.mark.parametrize(
    "settings",
    [{"k": 1}, {"decoder": "sum"}, {"dropout": 1}, {"batch_size": 1}, {"alpha": None}, {"devices": 99}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(MuseletsError, match=next(iter(settings)).replace("devices", "each process")):
        quick(**settings).fit(COUNTS)


def test_a_fitted_model_needs_neither_torch_nor_pyro():
    code = """
import sys, numpy as np, muselets
model = muselets.ProdLDA(k=2)
model.weights_, model.biases_ = [np.eye(2)] * 3, [np.zeros(2)] * 3
model.components_, model.seen_words_ = np.ones((2, 2)), np.ones(2, bool)
assert model.transform([[1, 0]]).argmax() == 0
assert not {"torch", "pyro", "pytorch_lightning"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_networks_stay_on_their_device(decoder):
    # Meta tensors have no values, so reading one on the host or mixing in a CPU tensor fails.
    module = module_of(decoder, dropout=0.2).to("meta")
    batch = batch_of(COUNTS).to("meta")
    module.decoder(sum(module.encoder(batch)).softmax(2), batch).sum().backward()
    assert all(parameter.grad.is_meta for parameter in module.parameters())


@pytest.mark.parametrize("decoder", DECODERS)
def test_cuda_gives_the_cpus_gradients(decoder, gpu):
    gradients, start = [], module_of(decoder)
    for device in ("cpu", "cuda"):
        module, batch = copy.deepcopy(start).to(device), batch_of(COUNTS).to(device)
        mean, _ = module.encoder(batch, None)  # the devices draw different noise
        module.decoder(mean.softmax(2), batch).mean().backward()
        gradients.append(torch.cat([each.grad.flatten().cpu() for each in module.parameters()]))
    np.testing.assert_allclose(*gradients, atol=1e-3 * gradients[0].abs().max().item())


@pytest.mark.parametrize(("decoder", "share"), [("product", 0.5), ("mixture", 0)])
def test_cuda_fits_as_well_with_resident_or_streamed_batches(decoder, share, monkeypatch, gpu):
    monkeypatch.setattr("muselets.topics.prodlda.module._SHARE_OF_GPU", share)
    on_cpu, on_gpu = (quick(decoder=decoder, accelerator=name).fit(COUNTS) for name in ("cpu", "gpu"))
    assert on_gpu.device_ == "cuda"
    assert on_gpu.perplexity(HELDOUT) == pytest.approx(on_cpu.perplexity(HELDOUT), rel=0.05)


def test_on_a_gpu_folds_share_their_steps_and_only_pyro_waits_for_one(gpu):
    model, labels = quick(max_rounds=1, supervised=True, accelerator="gpu"), planted()[1].argmax(axis=1)
    operations = []
    for folds in (1, 4):
        gpu.clear()
        assert {each.device_ for each in model.fit_each([(COUNTS, labels, None)] * folds)} == {"cuda"}
        operations.append(gpu.operations.total())
        if folds == 1:  # of 25 steps; the ELBO reads its own value
            assert (
                len([line for line, count in gpu.transfers.items() if count >= 25 and "module" in line]) == 1
            )
    assert operations[1] < 1.05 * operations[0]


def test_padding_cannot_overflow_beside_pieces_that_are_all_alike():
    from muselets.topics.prodlda.networks import Batch, Encoder

    encoder = Encoder([np.ones(4, bool)], words=4, hidden=8, k=3, dropout=0.0, seed=0)
    encoder.embedding.data *= 100
    counts = sparse.csr_array(np.tile(np.float32([9, 1, 0, 3]), (3, 1)))
    mean, scale = (each.detach().numpy() for each in encoder(Batch.of([counts], (8, 4))))
    assert mean == pytest.approx(0, abs=1e-3) and scale == pytest.approx(1, abs=1e-3)
