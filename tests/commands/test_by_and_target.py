import pytest

from tests.corpora import write_dated

QUICK = "words=ngram", "words.n=2"


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    """A table of paths and years alone, as people write them."""
    years = {0: "c. 1700", 1: "1700-02", 2: "1702.0", 20: "", 21: "early"}
    return f"data.path={write_dated(tmp_path_factory.mktemp('dated'), composer_column=None, years=years)}"


def test_train_and_predict_a_year(muselets_cli, dated):
    run = muselets_cli("train", dated, "target=year", "by=year", "report=true")
    found = run.metrics["regression"]
    assert (found["pieces"], found["held_out"]) == (46, "folder") and found["mae"] < found["baseline_mae"] / 3
    assert "'early' (c05/1.abc" in run.screen and "no year: c05/0.abc" in run.screen
    assert [row["actual"] for row in run.table("predictions.csv")[:3]] == ["1700", "1701", "1702"]
    assert all(abs(float(row["predicted"]) - 1800) < 40 for row in run.table("estimates.csv"))
    assert "Words that rise" in (run.folder / "report.html").read_text(encoding="utf-8")

    checkpoint = f"checkpoint={run.metrics['checkpoint']}"
    new = muselets_cli("predict", checkpoint, f"{dated}/c10/0.abc", "report=true")
    [row] = new.table("predictions.csv")
    assert float(row["predicted_low"]) < 1900 < float(row["predicted_high"]) < 1960
    assert new.table("evidence.csv")[0]["speaks_for"] == "later" and "Telling bars" in new.screen
    assert "speak for <bdi>later" in (new.folder / "report.html").read_text(encoding="utf-8")
    assert muselets_cli("predict", checkpoint, dated, "passages=0").metrics["regression"]["pieces"] == 46


def test_a_second_corpus_with_its_table_elsewhere(muselets_cli, dated, tmp_path):
    second = write_dated(tmp_path / "second", pieces=1, composer_column="composer", seed=1)
    (second / "labels.csv").rename(table := tmp_path / "years.csv")
    settings = f"data.test_path={second}", f"data.test_labels={table}", "cv.folds=3", "cv.repeats=1"
    found = muselets_cli("train", dated, "target=year", *QUICK, *settings).metrics["test"]["regression"]
    assert found["pieces"] == 12 and found["mae"] < found["baseline_mae"] / 2


def test_another_regressor_on_topics(muselets_cli, dated):
    regressor = "classifier._target_=sklearn.linear_model.LinearRegression"
    run = muselets_cli(
        "train", dated, "target=year", *QUICK, "k=2", regressor, "cv.folds=3", "cv.repeats=1", "report=true"
    )
    found = run.metrics["regression"]
    assert found["regressor"] == "linearregression" and found["mae"] < found["baseline_mae"] / 2
    assert len(run.table("topics.csv")) == 2 and "words" in found["baselines"]


def test_topics_and_words_against_a_year(muselets_cli, dated):
    run = muselets_cli("train", dated, "by=Year", *QUICK, "k=2", "report=true")
    topics = [row for row in run.table("trends.csv") if row["kind"] == "topic"]
    assert sorted(row["trend"] for row in topics) == ["falls", "rises"]
    assert all(float(row["effect_low"]) < float(row["effect"]) < float(row["effect_high"]) for row in topics)
    assert run.metrics["trends"]["units"] == 12 and "count as 12 folders" in run.screen
    assert (run.folder / "figures/trends_topics.svg").exists()


def test_words_against_a_column_that_is_also_the_label(muselets_cli, tmp_path):
    folder = write_dated(tmp_path / "scores", composers=3, pieces=8, composer_column="Who wrote it")
    settings = f"data.path={folder}", "data.columns.label=Who wrote it", "by=Who wrote it", "report=true"
    run = muselets_cli("analyze", *settings, *QUICK)
    assert {row["category"] for row in run.table("trends.csv") if row["trend"] == "differs"} >= {"c00", "c02"}
    assert "Words that differ" in (run.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["by=country"], "by=country: there is no such column. This corpus has year"),
        (["target=title"], "target=title needs numbers or years"),
        (["target=year", "classifier=svm"], "SVM is no regressor"),
        (["target=year", "unit=label"], "unit=label: no piece has a value"),
        (["unit=group"], "unit would have no effect"),
        (["by=label"], "nothing can be compared"),
        (["experiment=dating"], "needs target=COLUMN"),
    ],
)
def test_refusals(refusal, dated, settings, message):
    assert message in refusal("train", dated, *settings)
