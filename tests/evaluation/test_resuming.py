"""A resumed study gives the uninterrupted result, or a refusal."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule
from sklearn.base import clone
from sklearn.decomposition import TruncatedSVD

import muselets
from muselets import CrossValidation, MuseletsError, MusicModel
from muselets.evaluation import cross_validation, finished_folds
from muselets.pipeline.encoder import Encoder
from muselets.pipeline.network import Network
from muselets.pipeline.regression import MusicRegressor
from muselets.studies.dating import run_regression
from muselets.studies.study import Hooks, run_study
from muselets.training import trainer
from muselets.training.monitor import Monitor
from tests.corpora import write_dated

CV = CrossValidation(folds=3, repeats=1)


class Noisy(LightningModule):
    def __init__(self, n_inputs=1, n_classes=1):
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(n_inputs, n_classes))

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


MODELS = {
    "none": lambda: None,
    "lda": lambda: muselets.LDA(2, max_rounds=4),
    "prodlda": lambda: muselets.ProdLDA(2, trainer={"max_epochs": 2, "limit_train_batches": 2}),
    "key_lda": lambda: muselets.KeyLDA(max_rounds=3),
    "scikit-learn": lambda: TruncatedSVD(2, random_state=0),
    "network": lambda: Network(Noisy(), batch_size=4, trainer={"max_epochs": 3}),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return muselets.load_corpus(write_dated(tmp_path_factory.mktemp("dated"), composers=3, pieces=4))


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for module, name in [(trainer, "TRAINING_PER_SAVE"), (finished_folds, "WORK_PER_SAVE")]:
        monkeypatch.setattr(module, "SECONDS_APART", 0)
        monkeypatch.setattr(module, name, 0)
    return tmp_path / "run.unfinished.ckpt"


def model_of(topics=None):
    return MusicModel(muselets.PitchClassWords(), topics, muselets.Ridge())


def interrupt(study, snapshot, monkeypatch):
    """Stop after two of the three folds."""

    def stop(stage, done, total):
        if stage == "Cross-validating" and done == total * 2 // 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cross_validation, "BATCH_SECONDS", 0)
        study(Hooks(on_progress=stop, snapshot=snapshot))


def assert_resumes(study, snapshot, monkeypatch):
    whole, sizes, fit_words = study(None), [], Encoder.fit_words
    interrupt(study, snapshot, monkeypatch)
    monkeypatch.setattr(
        Encoder, "fit_words", lambda self, X, *rest: sizes.append(len(X)) or fit_words(self, X, *rest)
    )
    resumed = study(Hooks(snapshot=snapshot))
    assert [size for size in sizes if size != 11] == [
        12,
        8,
    ]  # all pieces and the last fold; 11 is for perplexity
    assert resumed.metrics() == whole.metrics()
    np.testing.assert_equal(*({n: list(t) for n, t in each.tables().items()} for each in (resumed, whole)))
    return resumed, whole


@pytest.mark.parametrize("name", MODELS)
def test_cross_validation_goes_on_from_the_last_finished_fold(corpus, name, snapshot, monkeypatch):
    def study(hooks):
        return run_study(corpus, model_of(MODELS[name]()), cv=CV, hooks=hooks)

    resumed, whole = assert_resumes(study, snapshot, monkeypatch)
    assert resumed.model.temperatures_ == whole.model.temperatures_
    np.testing.assert_equal(resumed.model.foreign_stretches_, whole.model.foreign_stretches_)


@pytest.mark.parametrize("name", ["none", "lda"])
def test_so_does_a_regression(corpus, name, snapshot, monkeypatch):
    def study(hooks):
        model = MusicRegressor(muselets.PitchClassWords(), MODELS[name]())
        return run_regression(corpus, model, "year", cv=CV, hooks=hooks)

    assert_resumes(study, snapshot, monkeypatch)


def test_the_folds_of_another_study_are_refused_and_kept(corpus, snapshot, monkeypatch):
    interrupt(lambda hooks: run_study(corpus, model_of(), cv=CV, hooks=hooks), snapshot, monkeypatch)
    saved, moved = snapshot.read_bytes(), corpus.pieces[0]
    moved = replace(moved, notes=replace(moved.notes, pitch=moved.notes.pitch + 12))
    for change, message in [
        ({"seed": 1}, "seed=0, not 1"),
        ({"cv": replace(CV, seed=1)}, "with folds="),
        ({"cv": replace(CV, repeats=2)}, "cv.repeats=1, not 2"),
        ({"model": model_of(MODELS["lda"]())}, "topics=None, not LDA"),
        ({"model": model_of().set_params(classifiers__penalties=[3.0])}, "classifiers.penalties"),
        ({"corpus": replace(corpus, labels=corpus.labels[::-1])}, "other pieces"),
        ({"corpus": replace(corpus, pieces=[moved, *corpus.pieces[1:]])}, "other pieces"),
    ]:
        with pytest.raises(MuseletsError, match=message):
            run_study(
                **{"corpus": corpus, "model": model_of(), "cv": CV} | change, hooks=Hooks(snapshot=snapshot)
            )
        assert snapshot.read_bytes() == saved
    snapshot.write_bytes(saved[:500] + bytes(64) + saved[564:])
    with pytest.raises(MuseletsError, match="is damaged"):
        run_study(corpus, model_of(), cv=CV, hooks=Hooks(snapshot=snapshot))


def test_a_network_that_shuffles_and_drops_out_resumes_exactly(snapshot):
    X, y, rounds = np.random.default_rng(0).random((30, 4)), list("abc") * 10, {}
    whole = MODELS["network"]().fit(X, y, monitor=Monitor(snapshot=snapshot))
    resumed = clone(whole).fit(X, y, monitor=Monitor(snapshot=snapshot, on_round=rounds.__setitem__))
    assert list(rounds) == [3]
    np.testing.assert_array_equal(resumed.transform(X), whole.transform(X))
    with pytest.raises(MuseletsError, match="other pieces"):
        clone(whole).fit(X + 1, y, monitor=Monitor(snapshot=snapshot))


def test_a_failure_of_the_held_out_fit_is_reported_as_itself(corpus, monkeypatch):
    def diverge(*arguments):
        raise MuseletsError("Training diverged")

    monkeypatch.setattr(muselets.LDA, "perplexity", diverge)
    with pytest.raises(MuseletsError, match=r"^Training diverged"):
        run_study(corpus, model_of(MODELS["lda"]()), cv=CV)


def test_a_long_wait_is_announced_once_from_the_time_that_folds_take(corpus, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(cross_validation, "BATCH_SECONDS", 0)
    warnings = []
    for limit in (np.inf, 0):
        monkeypatch.setattr(cross_validation, "LONG_SECONDS", limit)
        muselets.run_study(
            corpus, model_of(), cv=muselets.CrossValidation(3, 1), hooks=Hooks(on_warning=warnings.append)
        )
    assert [each[:27] for each in warnings] == ["The other 2 folds may take "]
