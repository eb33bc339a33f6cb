"""Ridge for pieces from other sources."""

import numpy as np
import pytest

import muselets
from muselets import MusicModel, Ridge, SourceAwareRidge, StyleWords
from muselets.classifiers import gram
from muselets.errors import MuseletsError
from muselets.words.style.views import VIEWS
from tests.classifiers.examples import weights
from tests.pieces import piece_of, random_piece

SCALES = {"diatonic": (0, 2, 4, 5, 7, 9, 11), "octatonic": (0, 1, 3, 4, 6, 7, 9, 10)}
LABELS = [*SCALES] * 12
PIECES = [random_piece(seed, 96, parts=3, scale=SCALES[label]) for seed, label in enumerate(LABELS)]


def rewritten(piece, one_track=False, held=1.0, unit=1.0, played=False, delay=0.0):
    notes = piece.notes
    jitter = np.random.default_rng(0).uniform(0, 0.05, len(notes)) if played else 0
    rows = np.c_[unit * notes.onset + jitter + delay, unit * held * notes.duration, notes.pitch]
    return piece_of(rows) if one_track else piece_of(rows, part=notes.part)


def fitted(pieces):
    return MusicModel(StyleWords(), None, {"ridge": SourceAwareRidge()}).fit(pieces, LABELS[: len(pieces)])


@pytest.fixture(scope="module")
def model():
    return fitted(PIECES[:20])


@pytest.mark.parametrize(
    ("changes", "differences", "head"),
    [
        ({}, "", "all"),
        ({"one_track": True}, "staves", "without staves"),
        ({"held": 0.4}, "note lengths", "without note lengths"),
        ({"one_track": True, "held": 0.4}, "staves and note lengths", "portable"),
        ({"unit": 0.25}, "note values", "all"),
        ({"delay": 0.25}, "bars", "all"),
        ({"played": True, "one_track": True}, "staves, note lengths, timing and bars", "portable"),
    ],
)
def test_another_source_is_named_and_still_labelled(model, changes, differences, head):
    ridge, pieces = model.classifiers_["ridge"], [rewritten(piece, **changes) for piece in PIECES[20:]]
    features = model.transform(pieces)
    assert ridge.source_differences(features) == [differences] * 4
    assert ridge.chosen_heads(features).tolist() == [head] * 4
    assert model.predict(pieces).tolist() == LABELS[20:]
    base, _, shares = ridge.contributions(features[[0]])
    assert base + shares.sum(axis=0) == pytest.approx(ridge.class_scores(features)[0], abs=1e-4)


def test_contributions_are_measured_from_the_average_piece(model):
    ridge, features = model.classifiers_["ridge"], model.transform(PIECES[:20])
    base = ridge.contributions(features[[0]]).base
    assert base == pytest.approx(ridge.class_scores(features).mean(axis=0), abs=0.01)  # it lacks one view


def test_halved_values_and_other_bars_give_the_same_probabilities(model):
    halved = [rewritten(piece, unit=0.5, delay=1.0) for piece in PIECES[20:]]
    assert model.predict_proba(halved) == pytest.approx(model.predict_proba(PIECES[20:]), abs=1e-3)


def test_a_piece_does_not_get_a_label_for_sharing_its_edition():
    def edition(piece, is_first):
        return rewritten(piece, one_track=is_first, held=0.4 if is_first else 1)

    model = fitted([edition(piece, at % 2 == 0) for at, piece in enumerate(PIECES[:20])])
    swapped = [edition(piece, at % 2 == 1) for at, piece in enumerate(PIECES[20:])]
    assert model.predict(swapped).tolist() == LABELS[20:]
    assert model.classifiers_["ridge"].chosen_heads(model.transform(swapped)).tolist() == ["portable"] * 4


@pytest.mark.parametrize(
    ("pieces", "labels"),
    [
        ([*PIECES, *(rewritten(piece, played=True) for piece in PIECES[:2])], [*LABELS, *SCALES]),
        (PIECES[:9], [*LABELS[:6], "one", "each", "only"]),
    ],
    ids=["a stray played file", "labels of one piece"],
)
def test_a_performance_is_noticed_in_an_untidy_corpus(pieces, labels):
    model = MusicModel(StyleWords(), None, {"ridge": SourceAwareRidge()}).fit(pieces, labels)
    played = [rewritten(random_piece(seed, 96, parts=3), played=True) for seed in range(50, 54)]
    assert model.classifiers_["ridge"].chosen_heads(model.transform(played)).tolist() == ["portable"] * 4


@pytest.mark.parametrize("by_gram", [True, False])
def test_each_head_is_a_ridge_on_its_own_views(model, by_gram, monkeypatch):
    monkeypatch.setattr(gram, "gram_pays", lambda features: by_gram)
    features, views = model.transform(PIECES[:20]), model.encoder_.words.vocabulary_.words.view
    ridge = SourceAwareRidge().fit(features, LABELS[:20], views=views, view_names=StyleWords().views)
    plain = Ridge(ridge.penalties).fit(features, LABELS[:20])
    assert ridge.class_scores(features) == pytest.approx(plain.class_scores(features), abs=0.02)
    for name, scales in {
        "without staves": [not view.reads_staves for view in VIEWS],
        "without note lengths": [not view.reads_lengths for view in VIEWS],
        "portable": [np.sqrt(view.portable_weight / view.weight) for view in VIEWS],
    }.items():
        scaled = (features * np.array(scales, np.float32)[views]).tocsr()
        expected = Ridge([0.05], calibrate=name == "portable").fit(scaled, LABELS[:20]).class_scores(scaled)
        if name != "portable":
            expected = ridge.slope_ * expected + ridge.offsets_
        columns, head_weights, intercept = ridge.heads_[name]
        assert features[:, columns] @ head_weights + intercept == pytest.approx(expected, abs=0.02)


def test_a_checkpoint_keeps_every_head(model, tmp_path):
    muselets.save(model, tmp_path / "model.ckpt")
    pieces = [PIECES[20], rewritten(PIECES[21], one_track=True), rewritten(PIECES[22], played=True)]
    assert (muselets.load(tmp_path / "model.ckpt").predict_proba(pieces) == model.predict_proba(pieces)).all()


def test_on_other_features_it_is_ridge():
    features, labels = weights(60)
    views = np.arange(features.shape[1]) % 2
    ridge = SourceAwareRidge().fit(features, labels, views=views, view_names=("melodic", "rhythmic"))
    assert (
        ridge.class_scores(features) == Ridge(ridge.penalties).fit(features, labels).class_scores(features)
    ).all()
    assert ridge.source_differences(features[:2]) == ["", ""]
    with pytest.raises(MuseletsError, match="view_names"):
        ridge.fit(features, labels, views=views, view_names=("melodic",))


@pytest.mark.parametrize("leave_out", [["staves"], [view.name for view in VIEWS if view.reads_staves][:-1]])
def test_views_can_be_left_out(leave_out):
    model = MusicModel(StyleWords(leave_out), None, SourceAwareRidge()).fit(PIECES[:20], LABELS[:20])
    assert model.predict(PIECES[20:]).tolist() == LABELS[20:]
