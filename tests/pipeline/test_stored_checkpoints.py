"""Checkpoints that a release wrote must open and predict the same in every later one. Never remake them.

Each was trained on `write_styles(folder, pieces=4)`, and `expected.json` has its results on three new tunes.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import muselets

FOLDER = Path(__file__).with_name("checkpoints")
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_checkpoint_predicts_as_it_did(name):
    model, expected, pieces = (
        muselets.load(FOLDER / name),
        EXPECTED[name],
        muselets.read(FOLDER / "tunes.abc"),
    )
    assert model.encode(pieces).counts.sum(axis=1).tolist() == expected["known_words"]
    assert list(model.classifiers_) == list(expected["probabilities"])
    for classifier, chances in expected["probabilities"].items():
        np.testing.assert_allclose(model.predict_proba(pieces, classifier), chances, atol=2e-3)
