"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import music21
import numpy as np
import pytest
from sklearn.base import BaseEstimator

import muselets
from muselets.commands.main import main
from tests.corpora import write_dated, write_styles

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples are run on less data and fewer folds than a user would wait for.
QUICKER = {"train": ["cv.folds=2", "cv.repeats=1"], "select_k": ["k_values=[2,3]"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    calls = (
        ["muselets", "train", *line[2:]] if line[:2] == ["python", "train.py"] else line for line in lines
    )
    # Resuming and several processes have tests of their own.
    return [
        call[1:]
        for call in calls
        if call[:1] == ["muselets"] and not re.search("resume=|devices=", str(call))
    ]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    write_styles(tmp_path / "scores", pieces=16)
    write_styles(tmp_path / "new_scores", pieces=2, seed=1)
    write_dated(tmp_path / "dated")
    shutil.copytree("scores", "secure")
    shutil.copytree("new_scores", "doubtful")
    Path("doubtful/level_4a").mkdir()
    shutil.copy(
        music21.corpus.getWork("palestrina/Agnus_01.krn"), "doubtful/level_4a/Jos1401-Absalon_fili_mi.krn"
    )
    shutil.copy(music21.corpus.getWork("bwv66.6"), "song.mxl")
    return tmp_path


# What the examples of a page must have computed, as expressions over their names.
OUTCOMES = {
    "key-lda.md": ["model.keys(song).tolist() in ([18], [9])"],  # the chorale is in F sharp minor and A
    "python.md": [
        "len(corpus) == 400 and 0 < len(long) < 400",
        "study.metrics()['headline']['accuracy'] > 0.85 and evidence.winner == 'Bach chorale'",
        "len(result.to_frames()['predictions']) == 2 and 'trends' in dictionary.to_frames()",
        "dating.metrics()['regression']['mae'] < dating.metrics()['regression']['baseline_mae']",
        "abs(years.to_frames()['predictions'].predicted[0] - 1700) < 40",
        "picture[1:4] == b'PNG' and 'Topic 10' in page",
        "scores.mean() > 0.7 and np.allclose(mixtures.sum(axis=1), 1)",
        "1 < perplexity < counts.shape[1] / 2 and selection.best in (4, 8, 16)",
        "{match.differences for match in matches} == {0} and likeness.argmax() == 0",
    ],
}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name)
def test_python_examples_give_their_results(page, workspace):
    names = {"np": np}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert [outcome for outcome in OUTCOMES[page.name] if not eval(outcome, names)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_run(page, workspace):
    for number, (command, *arguments) in enumerate(commands(page)):
        if any("NAME.ckpt" in argument for argument in arguments):
            if not list(workspace.glob("checkpoints/*.ckpt")):
                main(["train", "data.path=scores", "report=false", *QUICKER["train"]])
            newest = max(workspace.glob("checkpoints/*.ckpt"), key=lambda path: path.stat().st_mtime)
            arguments = [argument.replace("NAME.ckpt", newest.name) for argument in arguments]
        arguments = [argument.replace("=Josquin", "=reel") for argument in arguments]
        main([command, "data.path=scores", *arguments, *QUICKER.get(command, []), f"output_dir=run{number}"])
        assert list(workspace.glob(f"run{number}/**/metrics.json"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


ESTIMATORS = [
    public
    for public in (
        getattr(muselets, name) for name in muselets.__all__ if name not in ("FeatureModel", "Tokeniser")
    )
    if isinstance(public, type) and issubclass(public, BaseEstimator)
]


@pytest.mark.parametrize("public", ESTIMATORS)
def test_estimators_document_their_parameters_attributes_and_an_example(public):
    text = public.__doc__
    assert "Attributes\n" in text and ">>> " in text
    assert [
        name for name in inspect.signature(public).parameters if not re.search(rf"\b{name}\b", text)
    ] == []
