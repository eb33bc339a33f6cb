"""Tune books, and ABC files as people save them."""

import pytest

from muselets.errors import ReadError
from muselets.readers import abc, text

BOOK = "X:1\nT:Bourrée\nM:2/4\nL:1/4\nK:D\nF c|\nd2|]\n\nA bad egg.\n\nX:2\nT:O’Neill\nK:F\nB2|]\n"


def summary(data):
    return [(piece.tune, piece.title, piece.notes.pitch.tolist()) for piece in abc.parse(data)]


@pytest.mark.parametrize(
    "data",
    [
        *(BOOK.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *(BOOK.replace("\n", end).encode() for end in ("\r\n", "\r", "\r\r\n", " \t\n", "\n  ", "\n\n")),
        BOOK.replace("X:2", "\ufeffX:2").encode(),
        BOOK.replace("\n\nA bad egg.\n", "").encode(),
        BOOK.replace("X:1\n", "").replace("X:2\n", "").encode(),
        BOOK.replace("K:D\n", "N:a note that runs\nover a line\n\nK:D\n\n").encode(),
        BOOK.replace("X:1", "From: a friend\n\nX: 001").encode(),
    ],
    ids=range(16),
)
def test_every_way_of_saving_gives_the_same_tunes(data):
    assert summary(data) == [("1", "Bourrée", [66, 73, 74]), ("2", "O’Neill", [70])]


def test_the_file_header_applies_to_every_tune_and_a_tune_to_no_other():
    data = b"M:3/4\nL:1/2\n%%propagate-accidentals not\n\nX:1\nL:1/4\nM:C\nK:D\n^GG\n\nX:2\nK:C\n^FF\n"
    first, second = abc.parse(data)
    assert (first.notes.duration[0], second.notes.duration[0]) == (1, 2)
    assert (first.bars.numerator[0], second.bars.numerator[0]) == (4, 3)
    assert second.notes.pitch.tolist() == [66, 65]


def test_repeated_numbers_are_told_apart():
    data = b"X:7\nK:C\nA\n\n" * 3 + b"X:\nK:C\nA\n"
    assert [piece.tune for piece in abc.parse(data)] == ["7", "7#2", "7#3", "4"]


def test_a_bad_tune_costs_only_itself():
    good, bad, last = abc.parse(b"X:1\nK:C\nA\n\nX:2\nK:C\nA/0\n\nX:3\nK:C\nB\n")
    assert (good.tune, last.tune) == ("1", "3")
    assert bad.reason == "tune 2: line 7: '/0' is not a note length"


def test_multi_bar_rests_are_limited_over_the_whole_book():
    results = abc.parse(b"X:1\nK:C\nZ60000|A\n\n" * 50)
    assert [isinstance(result, ReadError) for result in results] == [False] + [True] * 49


def test_music_before_the_key_field_is_read():
    assert summary(b"X:1\nC F|\nK:G\nF|") == [("1", "", [60, 65, 66])]


@pytest.mark.parametrize(
    ("written", "title"),
    [
        ("Bourr\\'ee \\`a \\cCa \\vSt\\\"u\\ss \\/o \\aa", "Bourrée à Ça Štüß ø å"),
        ("Caf{\\'e} &eacute; &#233; \\u00e9 \\U0001D11E \\ud800", "Café é é é 𝄞 \ufffd"),
        ("Jack & Jill &notes, 100\\% \\& more % comment", "Jack & Jill &notes, 100% & more"),
        ("The first\n+: of May\nT:Second title", "The first of May"),
        ("茉莉花", "茉莉花"),
    ],
)
def test_titles(written, title):
    assert summary(f"X:1\nT:{written}\nK:C\nA".encode())[0][1] == title


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"A bad egg\n", "no ABC tune"),
        (bytes(range(256)), "no ABC tune"),
        (b"\n" * (text.MAX_LINES + 1), "lines"),
    ],
    ids=["prose", "binary", "endless"],
)
def test_other_files_are_refused(data, reason):
    with pytest.raises(ReadError, match=reason):
        abc.parse(data)
