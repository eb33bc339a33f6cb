"""What all topic models share: scikit-learn's conventions, Trainer arguments, and where topics come from."""

import doctest

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from muselets import LDA, KeyLDA, MuseletsError, ProdLDA
from muselets.topics.lda.methods import VariationalEM
from tests.topics.test_lda import planted

MODELS = [LDA(2), ProdLDA(2, hidden=4, trainer={"max_steps": 2})]


@pytest.mark.parametrize("model", MODELS, ids=["lda", "prodlda"])
def test_passes_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert len(results) > 40


@pytest.mark.parametrize("kind", [LDA, ProdLDA])
def test_the_docstrings_example_holds(kind):
    [example] = doctest.DocTestFinder(recurse=False).find(kind, globs={kind.__name__: kind})
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 2)


@pytest.mark.parametrize("model", MODELS, ids=["lda", "prodlda"])
def test_frames_keep_their_index_and_must_keep_their_columns(model):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(planted()[0][:30].toarray(), index=range(30, 0, -1)).add_prefix("word")
    model = type(model)(**model.get_params()).set_output(transform="pandas")
    mixtures = model.fit(X=frame, y=None).transform(frame)
    assert (list(mixtures.columns), list(mixtures.index)) == (["topic0", "topic1"], list(frame.index))
    with pytest.raises(MuseletsError, match="same order"):
        model.transform(frame.iloc[:, ::-1])


def test_locate_gives_each_words_posterior():
    counts, columns = planted()[0], np.array([5, 0, 5])
    model = LDA(5).fit(counts)
    joint = model.topic_words_[:, columns].T * model.transform(counts[[3]])
    words, posteriors = model.locate(None, counts[[3]], "the words", columns)
    assert words == "the words"
    assert posteriors == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("limit", ["max_epochs", "max_steps"])
def test_the_trainers_limit_is_the_number_of_rounds(limit):
    counts = planted()[0]
    asked, same = (
        LDA(3, inference="gibbs", **s).fit(counts) for s in ({"trainer": {limit: 4}}, {"max_rounds": 4})
    )
    assert (asked.n_rounds_, len(asked.log_likelihoods_)) == (4, 2)
    assert np.array_equal(asked.components_, same.components_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LDA(trainer={"gradient_clip_val": 1}), "gradient_clip_val would have no effect"),
        (KeyLDA(trainer={"val_check_interval": 1}), "no effect"),
        (ProdLDA(trainer={"sync_batchnorm": True}), "no effect"),
        (ProdLDA(trainer={"epochs": 1}), "no argument 'epochs'"),
        (LDA(trainer={"max_epochs": 0}), "trainer.max_epochs"),
        (LDA(devices="all"), "trainer.devices"),
    ],
)
def test_bad_trainer_arguments_are_refused_before_any_data(model, message):
    with pytest.raises(MuseletsError, match=message):
        model.check()


@pytest.mark.parametrize("inference", ["vem", "cvb0"])
def test_auto_devices_is_one_process_on_a_cpu(inference):
    models = (LDA(3, inference=inference, devices=n, accelerator="cpu") for n in (1, "auto"))
    assert np.array_equal(*(model.fit(planted()[0]).components_ for model in models))


def test_a_round_that_is_not_finite_is_an_error(monkeypatch):
    monkeypatch.setattr(VariationalEM, "round", lambda _: np.nan)
    with pytest.raises(MuseletsError, match="diverged: bound is nan in round 1"):
        LDA(3).fit(planted()[0])
