"""Whole studies on a GPU give what they give on a CPU."""

import numpy as np
import pytest

import muselets
from muselets import MusicModel, MusicRegressor
from muselets.evaluation.folds import CrossValidation
from tests.corpora import write_dated
from tests.evaluation.test_resuming import Noisy

CV = CrossValidation(3, 1)
STUDIES = {
    "attribution": lambda on: MusicModel(
        muselets.StyleWords(), None, muselets.SourceAwareRidge(accelerator=on)
    ),
    "words": lambda on: MusicModel(
        muselets.NgramWords(),
        None,
        {
            kind.__name__: kind(accelerator=on)
            for kind in (muselets.Ridge, muselets.SVM, muselets.KNN, muselets.PDA)
        },
    ),
    "lda": lambda on: MusicModel(
        muselets.NgramWords(n=1), muselets.LDA(3, accelerator=on), muselets.SVM(accelerator=on)
    ),
    "network": lambda on: MusicModel(
        muselets.NgramWords(n=1),
        muselets.Network(Noisy(), trainer={"max_epochs": 5}, accelerator=on),
        muselets.PDA(accelerator=on),
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study(name, styles, gpu):
    on_cpu = muselets.run_study(styles, STUDIES[name]("cpu"), cv=CV)
    assert not gpu.operations.total()
    on_gpu = muselets.run_study(styles, STUDIES[name]("gpu"), cv=CV)
    assert {each.device_ for each in on_gpu.model.classifiers_.values()} == {"cuda"}
    for classifier, scores in on_cpu.validation.class_scores.items():
        found = on_gpu.validation.class_scores[classifier]
        if on_cpu.model.topics is None:
            assert found == pytest.approx(scores, abs=0.02)
        assert np.mean(found.argmax(-1) == scores.argmax(-1)) > 0.9  # each device has its own random numbers


def test_a_regression(tmp_path, gpu):
    corpus = muselets.load_corpus(write_dated(tmp_path, composers=4, pieces=4))
    on_cpu, on_gpu = (
        muselets.run_regression(
            corpus,
            MusicRegressor(muselets.NgramWords(n=2), None, muselets.RidgeRegression(accelerator=on)),
            "year",
        )
        for on in ("cpu", "gpu")
    )
    assert on_gpu.model.regressor_.device_ == "cuda"
    assert on_gpu.validation.estimates.values == pytest.approx(on_cpu.validation.estimates.values, abs=0.1)
