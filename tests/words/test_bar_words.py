from dataclasses import replace

import numpy as np
import pytest

from muselets import MuseletsError
from muselets.score.assemble import consecutive_bars
from muselets.words.measure import MeasureWords
from muselets.words.pitch_class import PitchClassWords
from tests.pieces import melody, piece_of, random_piece

AS_PAPER = {"transpose": False, "empty_bars": True}


def spelled(words, piece):
    found = words.occurrences(piece)
    return [words.spell(found.view[row], found.word(row)) for row in range(len(found))]


def bits(piece, **options):
    found = PitchClassWords(**AS_PAPER | options).occurrences(piece)
    return [f"{found.word(row)[0]:012b}" for row in range(len(found))]


def test_pitch_class_words_match_the_papers_table_3():
    china = melody("E4 F#4 B4 E5  E4:2 F#4:2  F#4 B4:3")
    assert bits(china) == ["000010100001", "000010100000", "000000100001"]
    assert bits(melody("C4 D4 Eb4 F#4  C4:2 G4:2")) == ["101100100000", "100000010000"]


def test_enharmonic_notes_share_a_pitch_class_as_in_table_2():
    assert bits(melody("B#3 Fb4 E#4 Cb5")) == bits(melody("C4 E4 F4 B4")) == ["100011000001"]


@pytest.mark.parametrize(
    ("notes", "word"),
    [
        ("B4 Bb4 A4 Ab4 G4:2 Gb4 F4", "B B♭ A A♭ G G G♭ F"),
        ("E4 F4 Gb4 Bb4 G4 G4 Ab4 r", "E F G♭ B♭ G G A♭ O"),
        ("C4:3 G4:5", "C C C G G G G G"),
        ("F#4", "F♯ O O O O O O O"),
    ],
)
def test_measure_words_match_the_papers_table_5(notes, word):
    assert spelled(MeasureWords(**AS_PAPER), melody(notes, beat=0.5)) == [word]


def test_three_quarters_fill_eight_slots_and_a_pickup_is_right_aligned():
    waltz = melody("G4 C5 D5 E5 C5:3", meter=(3, 4), pickup=1)
    assert spelled(MeasureWords(**AS_PAPER), waltz)[:2] == ["O O O O O O G G", "C C C D D D E E"]
    assert spelled(MeasureWords(slots=3, **AS_PAPER), waltz) == ["O O G", "C D E", "C C C"]


def test_bars_are_used_as_written_when_the_meter_is_wrong():
    piece = melody("C4 D4 E4 F4 G4 A4 B4 C5")
    piece = replace(piece, bars=consecutive_bars([2] * 4, [4] * 4, [4] * 4, "1234"))
    assert spelled(MeasureWords(slots=2, **AS_PAPER), piece) == ["C D", "E F", "G A", "B C"]


def test_a_bar_split_by_a_repeat_sign_keeps_its_beats():
    piece = melody("C4:4 D4:3 E4 F4:4")
    piece = replace(piece, bars=consecutive_bars([4, 3, 1, 4], [4] * 4, [4] * 4, "1234"))
    assert spelled(MeasureWords(slots=4, **AS_PAPER), piece)[1:3] == ["D D D O", "O O O E"]


def test_a_held_note_counts_in_every_bar_but_a_played_overhang_does_not():
    assert spelled(PitchClassWords(**AS_PAPER), melody("C4:6 D4:2")) == ["C", "C D"]
    assert spelled(PitchClassWords(**AS_PAPER), piece_of([(0, 4.05, 60), (3.97, 4, 62)])) == ["C", "D"]


@pytest.mark.parametrize("kind", [PitchClassWords, MeasureWords])
def test_empty_bars_are_dropped_by_default_and_occurrences_keep_their_bar(kind):
    piece = melody("C4:4 r:4 G4:4")
    assert kind().occurrences(piece).bar.tolist() == [0, 2]
    assert kind(empty_bars=True).occurrences(piece).bar.tolist() == [0, 1, 2]
    assert kind().occurrences(piece).part.tolist() == [0, 0]


def test_transposition_moves_to_c_major_or_a_minor_and_keeps_spelling():
    for tune in ("F#4 A#4 C#5 B#4 C#5 B4 G#4 F#4", "Gb4 Bb4 Db5 C5 Db5 Cb5 Ab4 Gb4"):
        assert spelled(MeasureWords(), melody(f"{tune}:5", beat=0.5))[0] == "C E G F♯ G F D C"
    assert spelled(PitchClassWords(), melody("C4 Eb4 G4 B3 C4:4")) == ["C E G♯ A", "A"]


@pytest.mark.parametrize("kind", [PitchClassWords, MeasureWords])
@pytest.mark.parametrize("seed", range(12))
def test_default_words_do_not_change_with_key(kind, seed):
    piece = random_piece(seed, notes=4 + 5 * seed, parts=2)
    moved = replace(piece, notes=replace(piece.notes, pitch=piece.notes.pitch + 1 + seed % 11))
    assert spelled(kind(), moved) == spelled(kind(), piece)


def test_spelling_can_merge_enharmonic_notes():
    piece = melody("F#4 Gb4 Bb4 A#4")
    assert spelled(MeasureWords(4, "written", False), piece) == ["F♯ G♭ B♭ A♯"]
    assert spelled(MeasureWords(4, "sharps", False), piece) == ["F♯ F♯ A♯ A♯"]
    assert spelled(MeasureWords(4, "flats", False), piece) == ["G♭ G♭ B♭ B♭"]


def test_a_quarter_tone_keeps_its_name():
    assert spelled(MeasureWords(2, transpose=False), piece_of([(0, 2, 63.5), (2, 2, 64)], step=[2, 2])) == [
        "E↓ E"
    ]


def test_parts_choose_the_notes():
    duet = piece_of([(0, 2, 72), (2, 2, 62), (0, 2, 64), (2, 2, 67)], part=[0, 0, 1, 1])
    duet = replace(duet, parts=("Flute", "Viola"))
    for parts, word in [("all", "C D E G"), ("top", "C G"), ([1], "C D"), (["viola"], "E G")]:
        assert spelled(PitchClassWords(transpose=False, parts=parts), duet) == [word]


def test_grace_and_drum_notes_make_no_words():
    piece = piece_of([(0, 0, 61), (0, 4, 60), (1, 1, 38)], grace=[1, 0, 0], unpitched=[0, 0, 1])
    assert bits(piece) == ["100000000000"]


@pytest.mark.parametrize("seed", range(5))
def test_slots_hold_the_highest_sounding_note(seed):
    piece = random_piece(seed, parts=3, lengths=(0.5, 1, 3, 7))
    notes, words = piece.notes, MeasureWords(spelling="sharps", **AS_PAPER)
    for slot, name in enumerate(" ".join(spelled(words, piece)).split()):
        sounding = notes.pitch[(notes.onset <= slot / 2) & (slot / 2 < notes.onset + notes.duration)]
        assert name == ("C.D.EF.G.A.B"[int(np.max(sounding)) % 12] if len(sounding) else "O")


@pytest.mark.parametrize("options", [{"slots": 0}, {"spelling": "nice"}, {"parts": "first"}, {"parts": [0]}])
def test_bad_options_are_named(options):
    with pytest.raises(MuseletsError, match=f"words.{next(iter(options))}"):
        MeasureWords(**options).fit([melody("C4")])
