import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import muselets
from muselets.classifiers.linear import Ridge
from muselets.corpus.versions import VersionPair
from muselets.evaluation.folds import CrossValidation
from muselets.evaluation.profile_grid import ProfileGrid
from muselets.report import page as page_module
from muselets.report import pieces as pieces_module
from muselets.report import predict as predict_module
from muselets.report.analyze import analyze_report
from muselets.report.notation.engraver import Engraver
from muselets.report.predict import predict_report
from muselets.report.search import matches_report, similar_report
from muselets.report.select_k import select_k_report
from muselets.search.phrases import PhraseIndex
from muselets.studies.dictionary import analyze
from muselets.studies.select_k import KSelection
from muselets.topics.key_lda import KeyLDA
from muselets.words.muselets import MuseletWords
from muselets.words.remi import RemiWords
from muselets.words.style import StyleWords
from tests.corpora import write_tune
from tests.report.reading import LABELS, document, pieces_of, renamed, report_of, sections, telling_noteheads

QUICK = CrossValidation(folds=2, repeats=1)


def test_the_training_report_opens_with_findings_and_has_the_papers_figures(study):
    grid = ProfileGrid([2, 3], [100, 250], np.array([[0.41, 0.38], [0.46, 0.54]]), np.zeros((2, 2)))
    report = report_of(replace(study, grid=grid))
    page = document(report)
    assert sections(page) == ["findings", "topics", "labels", "tree", "pieces", "profiles", "about"]
    accuracy = study.validation.classifiers[study.validation.best].scores.accuracy
    assert f"{accuracy:.1%}" in page.get_element_by_id("findings").text_content()
    assert {"errors", "confusion_knn", "confusion_pda_training", "top_words", "chord", "map"} < set(
        report.figures
    )
    assert page.xpath("//*[@id='figure-profile_grid']//rect/title/text()")[-1] == "3, 250: 54.0%"
    for card, topic in zip(page.find_class("topic"), study.topics, strict=True):
        for kind in ("probable", "distinctive"):
            [words] = card.find_class(kind)
            assert words.xpath(".//*[@class='name']/text()") == [
                word.name for word in getattr(topic, kind)[:7]
            ]
            assert len(words.find_class("music")) == 7
        assert [telling_noteheads(each) > 0 for each in card.find_class("bars")] == [True, True]


def test_names_stay_text_and_nothing_is_fetched(study):
    page = document(report_of(study))
    assert set(pieces_of(page)["labels"]) == {"", *LABELS}
    assert set(LABELS) <= set(page.xpath("//td/bdi/text()"))
    assert len(page.xpath("//script")) == 2 and not page.xpath("//*[@src]")
    assert all(link.startswith(("#", "data:")) for link in page.xpath("//@href"))
    assert page.xpath("//meta[@http-equiv]/@content")[0].startswith("default-src 'none'")


def test_the_table_and_strips_hold_the_models_answers(study):
    data, predictions = pieces_of(document(report_of(study))), study.out_of_fold()
    for row, title, _, label, predicted, confidence, is_mistake, *_, strip, first_number in data["rows"]:
        assert (title, data["labels"][label]) == (study.corpus.titles[row], study.corpus.labels[row])
        assert data["labels"][predicted] == predictions.labels[row]
        assert confidence == round(100 * predictions.confidence[row])
        assert is_mistake == (label != predicted)
        _, posteriors = study.encoded.locate(row)
        assert [ord(code) - data["firstCode"] for code in strip] == posteriors.argmax(axis=1).tolist()
        assert first_number == 1


@pytest.mark.parametrize(
    "words", [muselets.MeasureWords, muselets.NgramWords, MuseletWords, RemiWords, StyleWords]
)
def test_every_kind_of_word_is_engraved(styles, words):
    dictionary = analyze(styles, words())
    report = analyze_report(dictionary, [])
    page = document(report)
    assert set(report.figures) == {"zipf", "entropy_classes"}
    silent = [
        name
        for name in page.xpath("//li[not(.//svg)]//span[@class='name']/text()")
        if not re.fullmatch(r"[|\s]*(beat [\d.]+)?", name)
    ]
    assert not silent and len(page.find_class("music")) > 15  # but for REMI's bare positions
    assert dictionary.words.name(dictionary.by_frequency[0]) in page.xpath("//*[@id='frequent']//span/text()")


def test_without_topics_each_label_shows_its_words(styles):
    study = muselets.run_study(styles, muselets.MusicModel(muselets.NgramWords(), None, Ridge()), cv=QUICK)
    page = document(report_of(study))
    assert sections(page) == [
        "findings",
        "labels",
        "tree",
        "passages",
        "markers",
        "pieces",
        "profiles",
        "about",
    ]
    assert page.xpath("//*[@id='markers']//h3/bdi/text()") == ["chant", "reel", "waltz"]
    assert "0.00" not in page.get_element_by_id("markers").text_content()
    for label, article in zip(
        ["chant", "reel", "waltz"], page.xpath("//*[@id='passages']/article"), strict=True
    ):
        rows = list(map(int, article.xpath(".//@data-row")))
        assert [styles.labels[row] for row in rows] == [label] * 2 and len(set(styles.groups[rows])) == 2
        assert all(telling_noteheads(each) for each in article.find_class("bars"))


def test_versions_and_strangers_are_listed(study):
    pairs = [VersionPair(0, 1, 0.95), VersionPair(2, 3, 0.6), VersionPair(4, 30, 0.99)]
    corpus = replace(study.corpus, version_pairs=pairs)
    page = document(report_of(replace(study, corpus=corpus, whole_corpus=corpus)))
    assert page.xpath("//*[@id='versions']//td[3]/text()") == ["99%", "60%", "95%"]
    assert page.xpath("//*[@id='versions']//b/bdi/text()") == [corpus.labels[4], corpus.labels[30]]
    rows = page.xpath("//*[@id='strangers']/following-sibling::table[1]/tbody/tr")
    rates = study.metrics()["strangers"]["accepted_by_label"]
    assert rates and {row[0].text_content(): row[1].text for row in rows} == {
        label: f"{rate:.0%}" for label, rate in rates.items()
    }


def test_a_piece_with_hardly_any_of_a_topic_is_not_called_typical(study):
    shares = study.encoded.mixtures[:, 0]
    most, least = np.argsort(-shares)[:3].tolist(), int(shares.argmin())
    topics = [replace(study.topics[0], typical=[*most, least]), *study.topics[1:]]
    card = document(report_of(replace(study, topics=topics))).find_class("topic")[0]
    assert list(map(int, card.xpath(".//@data-row"))) == most
    assert card.find_class("also")[0].text_content().endswith(f"({shares[most[2]]:.0%})")


def test_the_confusions_and_the_table_say_which_rounds_they_count(styles):
    model = muselets.MusicModel(muselets.PitchClassWords(), None, Ridge())
    page = document(report_of(muselets.run_study(styles, model, cv=CrossValidation(folds=2, repeats=3))))
    assert "over all 3 rounds" in page.get_element_by_id("figure-confusion_ridge").text_content()
    assert "the first of the 3 rounds" in page.get_element_by_id("pieces").text_content()


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_few_pieces_without_labels(styles, size):
    corpus = renamed(styles.take(range(size)), [""] * size)
    study = muselets.run_study(corpus, muselets.MusicModel(muselets.PitchClassWords(), muselets.LDA(k=1)))
    page = document(report_of(study))
    assert sections(page) == ["findings", "topics", "pieces", "profiles", "about"]
    assert len(pieces_of(page)["rows"]) == size


def test_keys_are_spelled_and_stripped_as_keys(tmp_path):
    write_tune(tmp_path / "flats.abc", "[K:Ab]" + "ABcd efga|aecA E2A2|" * 4)
    study = muselets.run_study(
        muselets.load_corpus(tmp_path), muselets.MusicModel(muselets.PitchClassWords(), KeyLDA())
    )
    page = document(report_of(study))
    data, first = pieces_of(page), page.find_class("topic")[0]
    assert {data["topics"][ord(code) - data["firstCode"]] for code in data["rows"][0][-2]} == {"A♭ major"}
    assert first.xpath("summary/h3/text()") == ["A♭ major"]
    assert {"A♭", "D♭", "E♭"} < set(first.xpath(".//*[@class='name']/text()"))


def test_a_large_study_stays_small_and_says_what_it_left_out(study):
    rows = np.arange(10_000) % len(study.corpus)
    corpus = renamed(
        study.corpus.take(rows),
        [f"作曲家 {row % 126}" for row in range(10_000)],
        ["很长的标题<" * 100] * 10_000,
    )
    encoded = study.encoded[rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces_module, "STRIP_BYTES", 1_000)
        report = report_of(replace(study, corpus=corpus, encoded=encoded, validation=None))
    page = document(report)
    listed, notes = pieces_of(page)["rows"], page.get_element_by_id("left-out").text_content()
    assert len(report.html.encode()) + pieces_module.STRIP_BYTES + page_module.NOTATION_BYTES < 10_000_000
    assert f"{len(listed):,} of 10,000 pieces" in notes and "20 of 126 labels" in notes
    assert f"{sum(len(row) > 12 for row in listed)} of {len(listed):,} pieces have a strip" in notes
    assert {int(row) for row in page.xpath("//@data-row")} == {row[0] for row in listed}


def test_notation_stops_at_its_budget(study, monkeypatch):
    monkeypatch.setattr(page_module, "NOTATION_BYTES", 3_000)
    text = report_of(study).html
    engraved = text.count('class="music"')
    assert 0 < engraved < 16 and f"{3 * 16 - engraved} examples" in text


def test_predict_engraves_each_telling_bar(study):
    model, corpus = study.model, study.corpus.take([0, 20])
    result = muselets.attribute(model, corpus)
    page = document(predict_report(result, []))
    for card, found in zip(page.find_class("topic"), result.evidence, strict=True):
        assert card.xpath("summary//b/bdi/text()") == [found.winner]
        for shown, passage in zip(
            card.find_class("bars"), found.for_winner + found.for_runner_up, strict=True
        ):
            assert telling_noteheads(shown) >= len(passage.rows) and passage.words[0] in shown.text_content()
    unlabelled = replace(result, predictions=None, evidence=[])
    assert "evidence" not in sections(document(predict_report(unlabelled, [])))


def test_engraving_in_processes_gives_the_same_page(study, monkeypatch):
    corpus = study.corpus.take(range(0, 32, 2))
    monkeypatch.setattr(page_module, "NOTATION_BYTES", 60_000)
    alone = predict_report(muselets.attribute(study.model, corpus), []).html
    assert 0 < alone.count('class="music"') < alone.count('class="bars"')
    result = muselets.attribute(study.model, corpus, passages=0)
    monkeypatch.setattr(predict_module, "available_cores", lambda: 2)
    drafts = predict_module.draft_passages(result, result.explain(3, lambda *_: None))
    monkeypatch.delattr(Engraver, "draft_bars")
    assert predict_report(result, [], drafts).html == alone


def test_predict_opens_with_misfiled_pieces_and_ignores_folders_that_are_no_labels(study):
    corpus = study.corpus.take([0, 1, 20, 21])
    misfiled = renamed(corpus, [*corpus.labels[:3], corpus.labels[0]])
    page = document(predict_report(muselets.attribute(study.model, misfiled), []))
    assert sections(page)[0] == "attention"
    assert page.xpath("//*[@id='attention']//td/a/@href")[0] == "#evidence-4"
    assert [row[6] for row in pieces_of(page)["rows"]] == [0, 0, 0, 1]

    page = document(
        predict_report(muselets.attribute(study.model, renamed(corpus, ["vol1", "vol2"] * 2)), [])
    )
    assert not any(row[6] for row in pieces_of(page)["rows"]) and not page.xpath("//*[@id='mistakes']")


def test_every_piece_has_evidence_however_many_there_are(study, monkeypatch):
    monkeypatch.setattr(predict_module, "MAX_EXPLAINED", 2)
    monkeypatch.setattr(predict_module, "MAX_CARDS", 5)
    result = muselets.attribute(study.model, study.corpus.take(range(0, 36, 4)), window=4)
    page, order = document(predict_report(result, [])), result.by_need_of_attention()
    assert page.xpath("//details[@class='topic']/@id") == [f"evidence-{row + 1}" for row in order[:5]]
    for row, *_, note in (row[:8] for row in pieces_of(page)["rows"]):
        if result.predictions.is_refused[row]:
            continue
        evidence = result.evidence[row]
        if row in order[:5]:
            card = page.get_element_by_id(f"evidence-{row + 1}")
            assert len(card.find_class("bars")) == len(evidence.for_winner + evidence.for_runner_up)
            assert card.find_class("music") and len(card.xpath(".//figure")) == 2
        else:
            assert f"Runner-up: {evidence.runner_up}" in note
            assert f"Bars for {evidence.winner}: {evidence.for_winner[0].bar + 1}" in note


def test_select_k_marks_the_best_of_each_measure(study):
    scores = {"perplexity": [90, 50, 51], "Griffiths2004": [-6516.4, -6200.2, -6101.3], "Arun2010": [1, 2, 3]}
    selection = KSelection(
        [2, 4, 8], {name: np.array(each, float) for name, each in scores.items()}, 120, [], 40
    )
    report = select_k_report(selection, study.corpus, selection.findings(), study.model)
    page = document(report)
    assert set(report.figures) == {"choosing_k", "ldatuning"}
    assert page.xpath("//td[contains(@class, 'best')]/text()") == ["1.000", "50.0", "−6,101"]
    assert page.xpath("//tr[@class='chosen']/td[1]/text()") == ["4"]


def test_search_colours_exactly_the_matched_notes(tmp_path):
    write_tune(tmp_path / "ode.abc", "G4 D2B2|B2c2 d4|G8|", "Ode")
    index = PhraseIndex(tmp_path)
    page = document(matches_report(index.search("E4 E4 F4 G4", near=0), []))
    [match] = page.find_class("bars")
    assert telling_noteheads(match) == 4 and "bars 1–2: exact" in match.text_content()
    assert "No piece has it" in matches_report(index.search("C4 F#4 C4 F#4", near=0), []).html


def test_similar_pieces_come_best_first(styles):
    page = document(
        similar_report("mine.abc", styles.pieces[0], styles, np.arange(36)[::-1], np.ones(36), [])
    )
    assert page.xpath("//tbody/tr/td[1]/bdi/text()") == styles.titles[::-1]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("search", "torch scipy numba matplotlib"), ("predict", "pytorch_lightning matplotlib")],
)
def test_reports_import_nothing_heavy(module, unwanted):
    code = f"import sys, muselets.report.{module}; print(*set(sys.argv) & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code, *unwanted.split()], capture_output=True, check=True)
    assert result.stdout.split() == []
