from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import GroupShuffleSplit, PredefinedSplit

import muselets
from muselets import CrossValidation, MusicModel, run_study
from muselets.evaluation.cross_validation import chosen_out_of_fold, fit_folds
from muselets.evaluation.findings import study_findings
from muselets.evaluation.folds import plan_folds
from muselets.pipeline.checkpoint import _stored
from tests.corpora import tune_body, write_styles, write_tune

QUICK = CrossValidation(folds=4, repeats=1)


def five():
    forest = muselets.Forest(trees=15)
    return {
        "knn": muselets.KNN(),
        "svm": muselets.SVM(),
        "forest": forest,
        "pca_mlp": muselets.PCAMLP(),
        "pda": muselets.PDA(),
    }


def simple(**options):
    return MusicModel(muselets.PitchClassWords(**options), muselets.LDA(k=3), muselets.PDA())


def said(study):
    return " ".join(finding.text for finding in study_findings(study))


def test_styles_are_told_apart_and_topics_follow_them(styles):
    study = run_study(styles, simple(transpose=False), cv=QUICK)
    accuracy = {name: each.scores.accuracy for name, each in study.validation.baselines.items()}
    assert study.validation.classifiers["pda"].scores.accuracy > 0.9
    assert accuracy["majority"] == pytest.approx(1 / 3)
    assert {topic.label for topic in study.topics} == set(styles.labels)
    assert all(topic.by_label > 0.7 and topic.by_length == 0 for topic in study.topics)
    assert all(styles.labels[topic.typical[0]] == topic.label for topic in study.topics)
    assert np.mean(study.out_of_fold().labels == styles.labels) > 0.9


@pytest.fixture(scope="module")
def near_copies(tmp_path_factory):
    """30 works of 4 versions each, with labels that have nothing to do with the music."""
    folder, rng, rows = tmp_path_factory.mktemp("copies"), np.random.default_rng(1), ["path,label,group"]
    for work, label in enumerate(rng.permutation(30) % 2):
        body = tune_body("waltz", rng, bars=8)[:-1]
        for version in range(4):
            write_tune(folder / f"{work}-{version}.abc", body + tune_body("waltz", rng, bars=1))
            rows.append(f"{work}-{version}.abc,{'ab'[label]},{work}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return muselets.load_corpus(folder, versions=False)


@pytest.mark.parametrize("topics", [muselets.LDA(k=12), None])
def test_every_classifier_is_at_chance_on_shuffled_groups(near_copies, topics):
    more = {"ridge": muselets.Ridge()} | ({} if topics else {"profile": muselets.Profile()})
    model = MusicModel(muselets.NgramWords(), topics, five() | more)
    study = run_study(near_copies, model, cv=QUICK)
    for name, outcome in study.validation.classifiers.items():
        assert outcome.scores.accuracy < 0.68, name
    assert "has not been shown to tell these labels apart" in said(study)


def test_ungrouped_folds_are_fooled_by_the_same_corpus(near_copies):
    model = MusicModel(muselets.NgramWords(), None, muselets.Ridge())
    study = run_study(near_copies, model, cv=replace(QUICK, grouped=False))
    assert study.validation.classifiers["ridge"].scores.accuracy > 0.9
    assert "scores run high" in said(study)


@pytest.mark.parametrize(
    ("words", "topics"), [(muselets.PitchClassWords(), muselets.LDA(k=3)), (muselets.MuseletWords(), None)]
)
def test_changing_test_pieces_changes_nothing_fitted(styles, words, topics):
    model, folds = MusicModel(words, topics, five()), plan_folds(styles, QUICK)
    splits, pieces = folds.splits[:2], list(styles.pieces)

    def fitted():
        encoder = model.new_encoder()
        whole = encoder.fit_words(replace(encoder.prepare(pieces), labels=np.array(styles.labels)))
        batch = fit_folds(model, whole, folds, splits)
        return [flat(_stored([fold.train.encoder, fold.classifiers])) for fold in batch]

    def flat(value):
        if isinstance(value, dict | list):
            return [flat(item) for item in (value.values() if isinstance(value, dict) else value)]
        return value.numpy().tobytes() if hasattr(value, "numpy") else value

    before = fitted()
    for row in splits[0][2]:
        notes = pieces[row].notes
        pieces[row] = replace(
            pieces[row], notes=replace(notes, pitch=notes.pitch + np.arange(len(notes)) % 5)
        )
    after = fitted()
    assert after[0] == before[0]
    assert after[1] != before[1]  # there those pieces are training pieces


def test_duplicates_share_a_fold_even_ungrouped(tmp_path):
    write_styles(tmp_path, pieces=6)
    for path in list(tmp_path.glob("*/*.abc")):
        path.with_stem(path.stem + "b").write_text(path.read_text().replace("K:C", "K:C#"))
    folds = plan_folds(muselets.load_corpus(tmp_path), CrossValidation(5, 3, grouped=False))
    assert np.array_equal(folds.fold[:, ::2], folds.fold[:, 1::2])


def test_small_classes_are_named_and_few_groups_give_fewer_folds(styles):
    study = run_study(
        styles.take([0, 1, 2, 3, 12, 13, 14, 24, 25]),
        MusicModel(muselets.NgramWords(n=1), None, muselets.Ridge()),
        cv=CrossValidation(repeats=1),
    )
    assert study.model.classes_.tolist() == ["chant", "reel", "waltz"]
    assert study.model.predict(styles.pieces[26:]).tolist() == ["waltz"] * 10
    assert list(study.metrics()["headline"]["recall"]) == ["chant", "reel"]
    assert all(np.isin([7, 8], split.train).all() for split in study.folds.splits)
    assert "fewer than 3 groups: waltz" in said(study)
    assert "there are 7 folds, not 10" in said(study)


def test_one_label_gives_topics_alone(styles):
    study = run_study(styles.take(np.arange(12)), simple())
    assert (study.validation, len(study.topics)) == (None, 3)
    assert "No classifier was fitted" in said(study)
    with pytest.raises(muselets.MuseletsError, match="nothing to fit"):
        run_study(study.corpus, simple().set_params(topics=None))


def test_labels_that_differ_only_in_length_are_called_out(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        write_tune(
            tmp_path / "ab"[number % 2] / f"{number}.abc", tune_body("reel", rng, 4 + 40 * (number % 2))
        )
    study = run_study(muselets.load_corpus(tmp_path), simple(), cv=QUICK)
    assert study.validation.baselines["length"].scores.accuracy == 1
    assert "differ in length rather than in style" in said(study)


def test_a_few_long_pieces_do_not_own_the_topics(tmp_path):
    write_styles(tmp_path, styles=["chant", "waltz"])
    for seed in range(3):
        write_tune(tmp_path / f"reel/{seed}.abc", tune_body("reel", np.random.default_rng(seed), 900))
    model = MusicModel(muselets.NgramWords(n=2), muselets.LDA(k=3))
    assert {topic.label for topic in run_study(muselets.load_corpus(tmp_path), model).topics} == {
        "chant",
        "reel",
        "waltz",
    }


def test_a_second_corpus_is_scored_on_shared_labels_with_repeats_apart(styles, styles_folder, tmp_path):
    write_styles(tmp_path, pieces=5, seed=9)
    (tmp_path / "waltz").rename(tmp_path / "polka")
    (tmp_path / "reel/copy.abc").write_text((styles_folder / "reel/00.abc").read_text())
    study = run_study(styles, simple(transpose=False), cv=QUICK, second=muselets.load_corpus(tmp_path))
    metrics, table = study.metrics(), study.to_frames()["test_predictions"].set_index("path")
    assert (metrics["test"]["pda"]["accuracy"], metrics["test_baselines"]["majority"]["accuracy"]) == (1, 0.5)
    assert (len(table), len(study.test.unseen_scores.truth), len(study.test.seen_scores.truth)) == (16, 10, 1)
    assert table.seen_in_training[table.seen_in_training != ""].to_dict() == {
        "reel/copy.abc": "reel/00.abc #1"
    }
    assert table.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 16)
    assert "on the second corpus it clearly beats these baselines: majority" in said(study)


def test_random_labels_over_near_copies_score_at_chance_without_any_table(tmp_path):
    rng = np.random.default_rng(2)
    for work, label in enumerate(rng.permutation(40) % 2):
        body = tune_body("waltz", rng, bars=16)[:-1]
        for version, place in enumerate(["train", "train", "train", "test"]):
            write_tune(
                tmp_path / place / "ab"[label] / f"{work}-{version}.abc", body + tune_body("waltz", rng, 1)
            )
    first, second = (muselets.load_corpus(tmp_path / place) for place in ("train", "test"))
    study = run_study(
        first, MusicModel(muselets.NgramWords(), None, muselets.Ridge()), cv=QUICK, second=second
    )
    metrics = study.metrics()
    assert metrics["headline"]["accuracy"] < 0.68
    assert "test" not in metrics and metrics["test_corpus"]["seen_in_training"] == 40
    assert metrics["test_seen"]["ridge"]["accuracy"] > 0.9


@pytest.mark.parametrize("other", ["train", "valid"])
def test_a_test_split_is_never_trained_on_and_skips_cross_validation(styles, other):
    splits = (["train"] * 6 + [other] * 3 + ["test"] * 3) * 3
    groups = np.where(np.arange(36) == 11, 0, np.arange(36))
    corpus = replace(styles, splits=splits, groups=groups)
    study = run_study(
        corpus, MusicModel(muselets.NgramWords(n=1), None, {"a": muselets.KNN(), "b": muselets.Ridge()})
    )
    metrics = study.metrics()
    assert (len(study.corpus), len(study.folds.splits)) == (27, 1)
    assert other == "train" or [study.corpus.splits[row] for row in study.folds.rows] == ["valid"] * 9
    assert not {"cv", "classifiers"} & metrics.keys()
    assert study.test.seen == ["", "", "chant/00.abc #1", *[""] * 6]
    assert metrics["headline"]["accuracy"] == metrics["test"][metrics["best_classifier"]]["accuracy"] == 1


def test_scikit_learn_splitters_give_their_own_folds(styles):
    chosen = np.where(np.arange(36) % 4 == 0, 0, -1)
    study = run_study(styles, simple(transpose=False), cv=PredefinedSplit(chosen))
    [split] = study.folds.splits
    assert (split.train.tolist(), study.folds.rows.tolist()) == tuple(
        np.flatnonzero(chosen == n).tolist() for n in (-1, 0)
    )
    shuffled = run_study(
        styles, simple(transpose=False), cv=GroupShuffleSplit(4, test_size=9, random_state=0)
    )
    assert shuffled.validation.headline.scores.confusion.sum() == 36
    assert shuffled.validation.headline.scores.accuracy == 1


def test_the_headline_gains_nothing_from_picking_among_classifiers_that_guess(styles):
    folds, rng = plan_folds(styles, CrossValidation(6, 1)), np.random.default_rng(0)
    guesses = rng.integers(3, size=(400, 5, 1, 36))
    best = np.mean((guesses == folds.truth).mean(axis=(2, 3)).max(axis=1))
    honest = np.mean([chosen_out_of_fold(each, folds) == folds.truth for each in guesses])
    assert best > 0.41 and honest == pytest.approx(1 / 3, abs=0.012)
    guesses[0, 3] = folds.truth
    assert np.array_equal(chosen_out_of_fold(guesses[0], folds)[0], folds.truth)


def test_the_seed_changes_neither_folds_nor_held_out_pieces(styles):
    first, second = (
        run_study(styles, simple().set_params(topics__seed=seed), cv=QUICK, seed=seed) for seed in (0, 5)
    )
    assert np.array_equal(first.folds.fold, second.folds.fold)
    assert first.heldout[1:] == second.heldout[1:]


def test_a_study_is_exported_from_python_with_the_label_table_s_columns(styles, tmp_path):
    years = [str(1800 + row) for row in range(36)]
    study = run_study(replace(styles, metadata={"year": years, "predicted": years}), simple(), cv=QUICK)
    study.write(tmp_path)
    for name in ("predictions", "folds", "piece_topics"):
        assert study.to_frames()[name].year.tolist() == years
        assert ",1835" in (tmp_path / f"{name}.csv").read_text(encoding="utf-8")
    assert study.to_frames()["predictions"].table_predicted.tolist() == years


def test_the_demo_corpus_is_labelled_at_85_percent():
    model = MusicModel(
        muselets.PitchClassWords(), muselets.LDA(), {"svm": muselets.SVM(), "pda": muselets.PDA()}
    )
    validation = run_study(muselets.load_corpus(), model, cv=CrossValidation(repeats=1)).validation
    assert validation.classifiers[validation.best].scores.accuracy >= 0.85
