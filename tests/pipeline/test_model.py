import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import muselets
from muselets import MuseletsError, MusicModel
from muselets.classifiers.calibration import fit_temperature
from muselets.pipeline.predictions import Predictions
from muselets.score.batch import Batch
from tests.pieces import melody, piece_of

CLASSIFIERS = {
    "knn": muselets.KNN(),
    "svm": muselets.SVM(),
    "forest": muselets.Forest(trees=15),
    "pca_mlp": muselets.PCAMLP(),
    "pda": muselets.PDA(),
    "ridge": muselets.Ridge(),
}
MODELS = {
    "lda": MusicModel(muselets.PitchClassWords(), muselets.LDA(k=3), CLASSIFIERS),
    "keys": MusicModel(muselets.MeasureWords(), muselets.KeyLDA(), {"svm": muselets.SVM()}),
    "counts": MusicModel(muselets.NgramWords(n=2), None, CLASSIFIERS | {"profile": muselets.Profile()}),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, styles):
    return MODELS[request.param].fit(styles.pieces, styles.labels, styles.groups)


def test_a_reloaded_model_predicts_exactly_as_before(model, styles, tmp_path):
    muselets.save(model, tmp_path / "model.ckpt")
    loaded = muselets.load(tmp_path / "model.ckpt")
    for name in model.classifiers_:
        assert np.array_equal(
            loaded.predict_proba(styles.pieces, name), model.predict_proba(styles.pieces, name)
        )
        assert np.array_equal(loaded.predict(styles.pieces, name), model.predict(styles.pieces, name))
    assert np.array_equal(
        loaded.encoder_.words.get_feature_names_out(), model.encoder_.words.get_feature_names_out()
    )


def test_contributions_add_up_to_the_margin(model, styles):
    for name, classifier in model.classifiers_.items():
        for piece in [*styles.pieces[::13], melody("C4 C#6 F#2")]:
            evidence = muselets.explain(model, piece, name)
            second, first = np.sort(classifier.class_scores(model.encode([piece]).input_of(classifier))[0])[
                -2:
            ]
            assert evidence.base + evidence.contributions.sum() == pytest.approx(first - second, abs=1e-4), (
                name
            )
            assert evidence.winner == model.predict([piece], name)[0]


@pytest.mark.parametrize("topics", [muselets.LDA(k=2), None])
def test_evidence_points_at_the_bars_of_each_style(styles, topics):
    styles = styles.take(np.arange(24))
    model = MusicModel(muselets.NgramWords(n=2), topics, muselets.SVM()).fit(styles.pieces, styles.labels)
    chant, reel = styles.pieces[0].notes, styles.pieces[12].notes
    rows = [
        np.c_[chant.onset, chant.duration, chant.pitch],
        np.c_[reel.onset + 48, reel.duration, reel.pitch][:25],
    ]
    piece = piece_of(np.concatenate(rows))
    evidence = muselets.explain(model, piece)
    assert {evidence.winner, evidence.runner_up} == {"chant", "reel"}
    assert evidence.for_winner and evidence.for_runner_up
    for passage in evidence.for_winner + evidence.for_runner_up:
        assert (passage.bar >= 12) == (passage.label == "reel")
        assert piece.notes.bar[passage.rows[0]] == passage.bar
        assert 0 < passage.share <= 1


def test_parts_and_whole_work_in_scikit_learn(styles):
    pieces, words = list(styles.pieces), muselets.NgramWords(n=2)
    for estimator in (
        make_pipeline(words, muselets.LDA(k=3), muselets.PDA()),
        make_pipeline(words, muselets.TfIdf(), muselets.Ridge()),
        MusicModel(words, muselets.LDA(k=3), muselets.KNN()),
    ):
        assert cross_val_score(estimator, pieces, styles.labels, cv=3).mean() > 0.9


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (5000, 3))
    truth = (softmax(scores, axis=1).cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    assert fit_temperature(7 * scores, truth, 5000) == pytest.approx(7, rel=0.06)


def test_eighteen_right_answers_give_95_percent_not_certainty():
    truth = np.arange(18) % 2
    temperature = fit_temperature(np.eye(2)[truth], truth, 18)
    assert softmax(np.array([1, 0]) / temperature)[0] == pytest.approx(0.95, abs=1e-4)


def test_unsure_for_a_small_margin_or_unknown_words():
    chances = np.array([[0.1, 0.9], [0.55, 0.45], [0.1, 0.9]])
    found = Predictions(np.array(["a", "b"]), chances, np.array([0.2, 0, 0.8]))
    assert found.doubts == ["", "small margin", "most words are unknown"]
    assert (found.labels.tolist(), found.runners_up.tolist()) == (["b", "a", "b"], ["a", "b", "a"])


@pytest.mark.parametrize(
    "words", [muselets.StyleWords(), muselets.MuseletWords(), muselets.PitchClassWords()]
)
def test_a_batch_has_the_known_words_of_each_of_its_pieces(words, styles):
    encoder = MusicModel(words).fit(styles.pieces[::3]).encoder_
    pieces = [styles.pieces[1], melody("C4"), *styles.pieces[20:23]]
    for piece, (found, columns) in zip(pieces, encoder.known_words(Batch(pieces)), strict=True):
        alone = encoder.words.occurrences(piece)
        alone = alone[np.isin(alone.codes(), codes := encoder.words.vocabulary_.codes)]
        assert codes[columns].tolist() == found.codes().tolist() == alone.codes().tolist()
        for name in ("part", "staff", "bar", "start", "end"):
            np.testing.assert_array_equal(getattr(found, name), getattr(alone, name))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading ran code",)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "u8", "?"])
def test_a_checkpoint_keeps_arrays_of_every_type_and_order(dtype, tmp_path):
    weighting = muselets.TfIdf().fit([[1, 2]])
    table = np.arange(6).reshape(2, 3).astype(dtype)
    weighting.arrays_ = [table, table.T, table[:0], table[1, 1, ...]]
    muselets.save(weighting, tmp_path / "model.ckpt")
    for restored, array in zip(
        muselets.load(tmp_path / "model.ckpt").arrays_, weighting.arrays_, strict=True
    ):
        np.testing.assert_array_equal(restored, array, strict=True)
        assert restored.flags.writeable and restored.flags.f_contiguous == array.flags.f_contiguous


def test_bad_checkpoints_get_clear_errors(styles, tmp_path):
    good, bad = tmp_path / "good.ckpt", tmp_path / "bad.ckpt"
    model = MusicModel(muselets.NgramWords(), None, muselets.Ridge()).fit(styles.pieces, styles.labels)
    muselets.save(model, good)
    data, content = good.read_bytes(), torch.load(good, weights_only=True)
    flipped = data.replace(model.encoder_.weights_.idf_.tobytes()[:64], bytes(64))
    for damaged in (b"", data[: len(data) // 2], flipped, b"X:1\nK:C\nCDEF"):
        bad.write_bytes(damaged)
        with pytest.raises(MuseletsError, match="cut short, damaged"):
            muselets.load(bad)
    for foreign, message in [
        ({"state_dict": torch.ones(2)}, "not a finished muselets checkpoint"),
        (content | {"format_version": 99}, "newer muselets"),
        (content | {"model": Trap()}, "not a muselets checkpoint"),
        (content | {"model": content["model"] | {"class": "read"}}, "unknown part"),
    ]:
        torch.save(foreign, bad)
        with pytest.raises(MuseletsError, match=message):
            muselets.load(bad)
    with pytest.raises(MuseletsError, match="never overwritten"):
        muselets.save(model, good)
    assert good.read_bytes() == data
