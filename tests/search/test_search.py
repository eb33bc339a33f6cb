import numpy as np
import pytest

import muselets
from muselets.score.lines import staff_lines
from muselets.search import stored
from muselets.search.matching import alignments, wrong_notes_allowed
from muselets.search.query import read_query
from tests.corpora import write_styles, write_tune

ODE = "E2E2F2G2|G2F2E2D2|"


@pytest.fixture
def odes(tmp_path):
    write_tune(tmp_path / "a_wrong.abc", "E2E2F2G2|A2F2E2D2|")
    write_tune(tmp_path / "b_dotted.abc", "C8|[K:D]F3FG3A|A3GF3E|")
    write_tune(tmp_path / "c_quick.abc", "C|C8|C8|BBcd dcBA|")
    write_tune(tmp_path / "d_extra.abc", "E2E2F2G2|GcF2E2D2|")
    write_tune(tmp_path / "e_missing.abc", "E2E2F2G2|G4E2D2|")
    write_tune(tmp_path / "f_split.abc", "V:1\nE2E2F2G2|\nV:2\nG2F2E2D2|")
    return muselets.PhraseIndex(tmp_path)


def summary(index, *arguments, **options):
    return [(index.corpus.paths[m.row][2:-4], m.kind, m.bar) for m in index.search(*arguments, **options)]


def test_exact_matches_in_any_key_come_first_and_never_span_lines(odes):
    assert summary(odes, "E4 E4 F4 G4 G4 F4 E4 D4") == [
        ("dotted", "exact", "2"),
        ("quick", "exact", "3"),
        ("wrong", "wrong note", "1"),
        ("extra", "extra note", "1"),
        ("missing", "missing note", "1"),
    ]


def test_rhythm_ranks_matches_or_is_required(odes):
    assert [name for name, *_ in summary(odes, ODE, near=0)] == ["quick", "dotted"]
    assert [name for name, *_ in summary(odes, ODE, rhythm=True, near=0)] == ["quick"]
    with pytest.raises(muselets.MuseletsError, match="note values"):
        odes.search("E4 F4", rhythm=True)


def test_a_match_gives_its_notes_as_written(odes):
    match = odes.search("E E F G", near=0)[1]
    assert " ".join(map(str, match.pitches)) == "F♯4 F♯4 G4 A4"
    assert match.note_rows(odes.corpus.pieces[match.row]).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", [*range(8), 13])
def test_alignments_agree_with_a_brute_force_scan(seed):
    rng = np.random.default_rng(seed)
    tape = rng.choice(np.array([2, 120, 122, 250], np.uint8), 1500, p=[0.05, 0.45, 0.45, 0.05])
    query = tape[700 : 703 + seed] + np.uint8(4)

    def fits(window, wanted):
        shifts = [(int(a) - int(b)) % 256 for a, b in zip(window, wanted, strict=False)]
        return len(wanted) - max(map(shifts.count, shifts)) if len(window) == len(wanted) else 99

    size, expected = len(query), set()
    for start in range(len(tape)):
        if (wrong := fits(tape[start : start + size], query)) <= wrong_notes_allowed(size):
            expected.add(("wrong note" if wrong else "exact", start, wrong))
        longer, shorter = tape[start : start + size + 1], tape[start : start + size - 1]
        if size >= 5 and any(not fits(np.delete(longer, at), query) for at in range(1, len(longer) - 1)):
            expected.add(("extra note", start, 1))
        if size >= 5 and any(not fits(shorter, np.delete(query, at)) for at in range(1, size - 1)):
            expected.add(("missing note", start, 1))
    found = {
        (each.kind, start, each.differences)
        for each in alignments(tape, query, True)
        for start in each.starts
    }
    assert found == expected


def test_the_index_agrees_with_a_scan_of_the_pieces(styles_folder, styles):
    expected = []
    for row, piece in enumerate(styles.pieces):
        notes = staff_lines(piece.notes).notes
        steps = np.diff(notes.pitch).tolist()
        expected += [(row, str(notes.bar[i] + 1)) for i in range(len(steps)) if steps[i : i + 2] == [2, 2]]
    assert len(expected) > 5
    assert [(m.row, m.bar) for m in muselets.PhraseIndex(styles_folder).search("F#3 G#3 A#3")] == expected


def test_the_index_is_cached_until_it_is_stale_or_damaged(tmp_path, monkeypatch):
    builds, load = [], stored.load_corpus
    monkeypatch.setattr(stored, "load_corpus", lambda *a, **k: builds.append(1) or load(*a, **k))

    def exact():
        index = muselets.PhraseIndex(tmp_path / "scores", cache_dir=tmp_path / "cache")
        assert index.corpus.pieces[0].notes.pitch[0] == 64
        return index.search(ODE).exact, len(builds)

    write_tune(tmp_path / "scores/a.abc", ODE)
    assert [exact(), exact()] == [(1, 1), (1, 1)]
    write_tune(tmp_path / "scores/b.abc", ODE + "C8|")
    assert exact() == (2, 2)
    [file] = (tmp_path / "cache/indexes").iterdir()
    file.write_bytes(file.read_bytes()[:300])
    assert [exact(), exact()] == [(2, 3), (2, 3)]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("E4 F#4 G♯4 Bb3 B-3", "E4 F♯4 G♯4 B♭3 B♭3"),
        ("G A B C", "G4 A4 B4 C5"),
        ("e4, f#4", "E4 F♯4"),
        ("E4(3/8) D4(1/8)", "E4(3/8) D4(1/8)"),
        ("E2 ^F^G|c,4", "E4(1/4) F♯4(1/8) G♯4(1/8) C4(1/2)"),
        ("[K:D] F z [Ac]", "F♯4(1/4) C♯5(1/8)"),
        ("K:F\\nAB", "A4(1/8) B♭4(1/8)"),
    ],
)
def test_queries_are_note_names_or_abc(text, read):
    assert str(read_query(text)) == read


@pytest.mark.parametrize("text", ["", "E4", "hello world", "E4 H4 G4", "E4 F# G4", "E4(1/4) F4", "C4 " * 65])
def test_other_queries_are_refused(text):
    with pytest.raises(muselets.MuseletsError, match="query"):
        read_query(text)


def test_likeness_ignores_key_and_tempo_and_finds_the_style(tmp_path):
    index = muselets.SimilarityIndex(write_styles(tmp_path / "scores", pieces=4))
    text = (tmp_path / "scores/reel/02.abc").read_text()
    (tmp_path / "moved.abc").write_text(text.replace("K:C", "K:C#").replace("1/8", "1/4"))
    likeness = index.similarities(muselets.read(tmp_path / "moved.abc")[0])
    ranking = np.argsort(-likeness)
    assert (index.corpus.paths[ranking[0]], likeness.max()) == ("reel/02.abc", pytest.approx(1, abs=1e-5))
    assert {index.corpus.labels[row] for row in ranking[:4]} == {"reel"}
