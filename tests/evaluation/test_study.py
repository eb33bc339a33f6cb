from dataclasses import replace

import numpy as np
import pytest

import muselets
from muselets import CrossValidation, MusicModel, run_study
from muselets.evaluation.cross_validation import fit_folds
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
    return muselets.load_corpus(folder)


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
    model, folds = MusicModel(words, topics, five()), plan_folds(styles, QUICK, 0)
    splits, pieces = folds.splits()[:2], list(styles.pieces)

    def fitted():
        batch = fit_folds(model, model.new_encoder().prepare(pieces), folds, splits)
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
    folds = plan_folds(muselets.load_corpus(tmp_path), CrossValidation(5, 3, grouped=False), 0)
    assert np.array_equal(folds.fold[:, ::2], folds.fold[:, 1::2])


def test_small_classes_are_named_and_few_groups_give_fewer_folds(styles):
    study = run_study(styles.take([0, 1, 2, 3, 12, 13, 14, 24, 25]), simple(), cv=CrossValidation(repeats=1))
    assert study.model.classes_.tolist() == ["chant", "reel"]
    assert "left out of the classifiers: waltz" in said(study)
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


def test_a_second_corpus_is_scored_on_shared_labels_without_copies(styles, styles_folder, tmp_path):
    write_styles(tmp_path, pieces=5, seed=9)
    (tmp_path / "waltz").rename(tmp_path / "polka")
    (tmp_path / "reel/copy.abc").write_text((styles_folder / "reel/00.abc").read_text())
    second = run_study(
        styles, simple(transpose=False), cv=QUICK, second=muselets.load_corpus(tmp_path)
    ).second
    assert (second.classes.tolist(), second.pieces, second.other_labels, second.copies) == (
        ["chant", "reel"],
        10,
        5,
        1,
    )
    assert (second.classifiers["pda"].accuracy, second.baselines["majority"].accuracy) == (1, 0.5)


def test_the_demo_corpus_is_labelled_at_85_percent():
    model = MusicModel(
        muselets.PitchClassWords(), muselets.LDA(), {"svm": muselets.SVM(), "pda": muselets.PDA()}
    )
    validation = run_study(muselets.load_corpus(), model, cv=CrossValidation(repeats=1)).validation
    assert validation.classifiers[validation.best].scores.accuracy >= 0.85
