import shutil

import pytest
from lxml import etree
from playwright.sync_api import expect, sync_playwright

from muselets.files import write_text
from tests.report.reading import LABELS, report_of

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser test needs chromium on PATH")

RECORD_TONES = """
window.tones = [];
const start = OscillatorNode.prototype.start;
OscillatorNode.prototype.start = function (when) {
  tones.push(this.frequency.value);
  start.call(this, when);
};
"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def address(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    write_text(path, report_of(study).html)
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    """The report, opened from disk. Whatever a test does, it must log nothing and request nothing."""
    page, messages, requests = browser.new_page(), [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", messages.append)
    page.on("request", lambda request: requests.append(request.url))
    page.add_init_script(RECORD_TONES)
    page.goto(address)
    yield page
    page.close()
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def column(page, number):
    return page.locator(f"#piece-table td:nth-child({number})").all_inner_texts()


def test_words_switch_and_play(page, study):
    topic, card = study.topics[0], page.locator(".topic").first
    assert card.locator(".name:visible").all_inner_texts() == [word.name for word in topic.probable[:7]]
    page.get_by_text("Most distinctive").click()
    assert card.locator(".name:visible").all_inner_texts() == [word.name for word in topic.distinctive[:7]]

    button = card.locator(".play:visible").first
    button.click()
    pitches = topic.distinctive[0].phrase.events[0].pitches
    assert page.evaluate("tones") == pytest.approx([440 * 2 ** ((pitch.midi - 69) / 12) for pitch in pitches])
    expect(button).not_to_have_class("play playing")


def test_the_table_searches_and_sorts(page, study):
    page.fill("#search", "dvorak 茉莉花")
    assert column(page, 2) == [LABELS[1]] * 12
    expect(page.locator("#figure-map [data-row]:not(.dim)")).to_have_count(12)
    for rows in (range(12, 24), range(23, 11, -1)):
        page.get_by_role("button", name="Title").click()
        assert column(page, 1) == [study.corpus.titles[row] for row in rows]
    page.fill("#search", "")
    page.click("#more")
    assert len(column(page, 1)) == 36
    page.check("#mistakes")
    assert len(column(page, 1)) == sum(study.out_of_fold().labels != study.corpus.labels)


def test_a_piece_shows_its_strip(page, study):
    page.click('#piece-table [data-row="5"]')
    expect(page.locator("#piece h3")).to_have_text(study.corpus.titles[5])
    expect(page.locator(".strip i")).to_have_count(12)
    assert page.locator(".strip i").last.get_attribute("title").startswith("Bar 12: Topic")
    mark = page.locator("#figure-map [data-row]").last
    mark.click()
    expect(page.locator("#piece h3")).to_have_text(study.corpus.titles[int(mark.get_attribute("data-row"))])


def test_a_figure_can_be_saved(page):
    with page.expect_download() as download:
        page.click("#figure-chord .save")
    assert download.value.suggested_filename == "chord.svg"
    assert LABELS[2] in etree.parse(download.value.path()).getroot().itertext()


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
