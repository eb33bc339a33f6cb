import os

import pytest

from muselets import MuseletsError
from muselets.corpus import find_scores, fingerprint


def names(folder):
    return [path.relative_to(folder).as_posix() for path in find_scores(folder)]


def test_any_case_and_script_but_no_hidden_or_system_files(folder, write):
    wanted = ["A.MID", "Dvořák, A. (op. 95)/x.Krn", "deep/er.mid/茉莉花.abc"]
    for name in [*wanted, "._A.MID", ".git/a.abc", "__MACOSX/a.abc", "notes.txt", "README.md", "mid"]:
        write(name)
    assert names(folder) == wanted


def test_links_are_followed_but_no_folder_is_read_twice(folder, write):
    write("real/a.abc")
    write("../elsewhere/b.abc")
    write("../neighbour/c.abc")
    links = {"alias": "real", "real/loop": "..", "up": "..", "linked": "../elsewhere", "self": "self"}
    for link, target in links.items():
        (folder / link).symlink_to(target)
    assert names(folder) == ["linked/b.abc", "real/a.abc"]


def test_what_cannot_be_opened_is_named(folder, write, load, monkeypatch):
    write("a.abc")
    write("locked/b.abc")
    (folder / "gone.abc").symlink_to("nowhere")
    (folder / "unmounted").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.mid")
    scandir = os.scandir

    def guarded(path):  # root ignores permissions, so they are simulated
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    corpus = load()
    assert corpus.paths == ["a.abc"]
    assert [skipped.path for skipped in corpus.skipped] == ["gone.abc", "locked", "pipe.mid", "unmounted"]
    assert "Permission denied" in corpus.skipped[1].reason


def test_missing_path_and_folder_without_scores(folder, write):
    with pytest.raises(MuseletsError, match="no such file or folder"):
        find_scores(folder / "typo")
    write("song.mp3")
    with pytest.raises(MuseletsError, match=r"no score files.*\.musicxml"):
        find_scores(folder)


def test_fingerprint_follows_scores_and_labels_only(folder, write):
    score = write("a.abc")
    seen = [fingerprint(folder)]
    write("notes.txt")
    assert fingerprint(folder) == seen[0]
    for change in (
        lambda: write("a.abc", tunes=2),
        lambda: score.rename(folder / "b.abc"),
        lambda: write("labels.csv", "path,label\nb.abc,x"),
        lambda: write("labels.csv", "path,label\nb.abc,xy"),
    ):
        change()
        seen.append(fingerprint(folder))
    assert len({*seen, fingerprint(None)}) == 6
