import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from lxml import etree

from muselets.report.notation.engraver import Engraver
from muselets.report.notation.excerpts import MAX_STAVES, aligned_sheet, excerpt, passage, word_sheet
from muselets.report.notation.mei import to_mei
from muselets.report.notation.rhythm import QUARTER
from muselets.score.batch import Batch
from muselets.score.phrase import Event, Phrase
from muselets.score.spelling import Pitch
from muselets.words.remi import RemiWords
from tests.pieces import melody, piece_of
from tests.report.sight_reader import MEI, read_mei


@pytest.fixture(scope="module")
def engraver():
    return Engraver()


def whole(piece, telling=None):
    return excerpt(piece, 0, len(piece.bars) - 1, telling).sheet


def read_back(sheet):
    return read_mei(to_mei(sheet), [Fraction(bar.end - bar.start, QUARTER) for bar in sheet.bars])


def written(sheet):
    """The values in order, with beams as [], tuplets as (), ties as ~ and rests as r."""

    def text(element):
        tag = element.tag.removeprefix(MEI)
        if element.get("dur"):
            tied = element.get("tie") in ("i", "m")
            signs = {"r": tag == "rest", element.get("dur"): True, ".": element.get("dots"), "~": tied}
            return "".join(sign for sign, present in signs.items() if present)
        return {"beam": "[{}]", "tuplet": "({})"}.get(tag, "{}").format(" ".join(map(text, element)))

    return " | ".join(map(text, etree.fromstring(to_mei(sheet)).iter(MEI + "layer")))


def rhythm(lengths, **options):
    """Negative lengths are rests."""
    return melody(" ".join(f"{'C5' if each > 0 else 'r'}:{abs(each)}" for each in lengths), **options)


@pytest.mark.parametrize(
    ("lengths", "options", "expected"),
    [
        ([0.5] * 4 + [0.75, 0.25, 1], {}, "[8 8 8 8] [8. 16] 4"),
        ([0.5, 1, 1, 1, 0.5], {}, "8 4 8~ 8 4 8"),
        ([3, 2, -3], {}, "2. 4~ | 4 r4 r2"),
        ([1 / 3] * 3 + [2 / 3, 1 / 3] + [2 / 3] * 3, {}, "([8 8 8]) (4 8) (4 4 4)"),
        ([0.2] * 5 + [1], {"meter": (2, 4)}, "([16 16 16 16 16]) 4"),
        ([1 / 6] * 3 + [0.25, 0.25, 1], {"meter": (2, 4)}, "([16 16 16]) [16 16] 4"),
        ([0.5] * 3 + [1, 0.5, 2, 1], {"meter": (6, 8)}, "[8 8 8] 4 8 | 4.~ 8 4"),
        ([0.5, 0.5, 0.5, 2], {"meter": (3, 4), "pickup": 0.5}, "8 | [8 8] 2"),
    ],
)
def test_rhythms_are_written_as_a_copyist_would(lengths, options, expected):
    assert written(whole(rhythm(lengths, **options))) == expected


def test_signature_and_accidentals():
    mei = to_mei(whole(melody("D4 F#4 A4 C#5 D5 C5 C5 C#5 C5 G4 F#4 D4 C#4 C#4 D4:2")))
    assert 'keysig="2s"' in mei
    assert re.findall(r'pname="(.)" oct="\d" accid="(\w+)"', mei) == [("c", "n"), ("c", "s"), ("c", "n")]


def test_quarter_tones_keep_their_pitch():
    piece = piece_of([(0, 2, 63.5), (2, 2, 65.5)], step=[2, 3])
    assert [note[2] for note in read_back(whole(piece))] == [63.5, 65.5]


def random_score(seed):
    """Two staves of two voices, with chords, rests, tuplets, any spelling, and notes across barlines."""
    rng = np.random.default_rng(seed)
    figures = [[1], [2], [3], [0.5, 0.5], [0.75, 0.25], [1 / 3] * 3, [2 / 3, 1 / 3], [0.2] * 5, [0.5, 1.5]]
    rows, columns = [], {"step": [], "staff": [], "voice": []}
    for voice in range(4):
        lengths = np.concatenate([figures[at] for at in rng.integers(len(figures), size=5)])
        for onset, length in zip(lengths.cumsum() - lengths, lengths, strict=True):
            for step in rng.choice(7, rng.choice([0, 1, 1, 2]), replace=False):
                rows.append(
                    (onset, length, 72 - 12 * voice + [0, 2, 4, 5, 7, 9, 11][step] + rng.integers(-1, 2))
                )
                for name, value in zip(columns, (step, voice // 2, voice), strict=True):
                    columns[name].append(value)
    return piece_of(rows, meter=[(4, 4), (3, 4), (5, 4), (2, 2)][seed % 4], **columns)


@pytest.mark.parametrize("seed", range(16))
def test_what_is_written_reads_back_as_the_notes(seed, engraver):
    piece = random_score(seed)
    notes, marked = piece.notes, np.arange(len(piece.notes)) % 3 == 0
    sheet = whole(piece, np.flatnonzero(marked))
    expected = zip(notes.onset, notes.duration, notes.pitch, marked, strict=True)
    assert sorted(np.round(read_back(sheet), 6).tolist()) == sorted(np.round(list(expected), 6).tolist())
    assert engraver.engrave(sheet) is not None


@pytest.mark.parametrize("seed", range(8))
def test_a_performance_is_quantised_to_what_was_meant(seed):
    rng = np.random.default_rng(seed)
    lengths = np.array([1, 0.5, 0.5, 1 / 3, 1 / 3, 1 / 3, 0.25, 0.25, 0.25, 0.25, 1.5, 0.5, 2])
    onsets = np.maximum(lengths.cumsum() - lengths + rng.uniform(-0.03, 0.03, len(lengths)), 0)
    played = np.c_[onsets, lengths * rng.uniform(0.75, 0.97, len(lengths)), 72 + np.arange(len(lengths))]
    assert written(whole(piece_of(played))) == "4 [8 8] ([8 8 8]) [16 16 16 16] | 4. 8 2"


def test_a_played_piano_track_gets_two_staves_and_chords():
    rows = [(0, 3.9, 43), (0.02, 3.8, 50), (0.01, 1.9, 71), (0.04, 1.8, 74), (2.02, 1.9, 79)]
    sheet = whole(piece_of(rows))
    assert [staff.clef for staff in sheet.staves] == ["treble", "bass"]
    assert [note[:3] for note in read_back(sheet)] == [
        (0, 2, 71),
        (0, 2, 74),
        (0, 4, 43),
        (0, 4, 50),
        (2, 2, 79),
    ]


def test_notes_dealt_over_many_channels_are_gathered():
    piece = piece_of([(at / 2, 0.5, 72 + at) for at in range(8)], part=range(8))
    assert written(whole(piece)) == "[8 8 8 8] [8 8 8 8]"


def test_a_large_score_keeps_the_telling_staff_and_the_bass():
    piece = piece_of([(0, 4, 84 - 4 * part) for part in range(10)], part=range(10))
    sheet, place, _ = excerpt(piece, 0, 0, np.array([6]))
    assert place == f"bar 1, {MAX_STAVES} of 10 staves"
    assert excerpt(piece, 0, 0, np.arange(7)).place == "bar 1, 7 of 10 staves"  # no coloured note is dropped
    assert [(pitch, telling) for *_, pitch, telling in read_back(sheet)] == [
        (48, False),
        (60, True),
        (80, False),
        (84, False),
    ]


def test_an_endless_bar_is_cut_around_its_telling_note():
    piece = piece_of([(at / 2, 0.5, 60 + at % 12) for at in range(2000)], meter=(1000, 4))
    sheet, place, _ = excerpt(piece, 0, 0, np.array([1501]))
    notes = read_back(sheet)
    assert place == "part of bar 1" and len(notes) < 100
    assert [pitch for *_, pitch, telling in notes if telling] == [60 + 1501 % 12]


@pytest.mark.parametrize("seed", range(20))
def test_any_notes_at_all_are_engraved(seed, engraver):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 60)
    grace = rng.random(size) < 0.1
    rows = np.c_[rng.uniform(0, 6, size), rng.exponential(1, size) ** 3 * ~grace, rng.uniform(0, 127, size)]
    meter = [(4, 4), (7, 16), (5, 3), (1, 64), (300, 4), (9, 8)][seed % 6]
    step = rng.integers(0, 7, size) if seed % 2 else np.full(size, -1)
    piece = piece_of(rows, meter, 0.013 * (seed % 3), step=step, grace=grace, voice=rng.integers(0, 7, size))
    assert engraver.engrave(whole(piece)) is not None


def test_the_picture_has_every_note_and_colours_the_telling_ones():
    engraver = Engraver()
    pictures = [engraver.engrave(whole(melody("C5 D5 E5 C5"), np.array([1, 2]))) for _ in range(2)]
    glyphs = etree.fromstring(str(engraver.glyphs())).xpath("//path/@id")
    svg = etree.fromstring(str(pictures[1].svg))
    [notehead] = set(svg.xpath("g[@class='telling']/use/@href"))
    heights = [int(y) for y in svg.xpath(f"//use[@href='{notehead}']/@y")]
    assert [(heights[0] - y) / 90 for y in heights] == [0, 0, 1, 2]  # both Cs, then the telling D and E
    assert len(glyphs) == 3 and {f"#{name}" for name in glyphs} == set(svg.xpath("//use/@href"))
    assert pictures[1].sounds == "0,1,72 1,1,74 2,1,76 3,1,72"


def phrase(*notes, **flags):
    return Phrase(
        tuple(Event(tuple(map(Pitch.spelled, pitches)), Fraction(length)) for pitches, length in notes),
        **flags,
    )


def test_words_keep_their_own_values():
    word = phrase(([72], "1/2"), ([74], 2), ([], "1/2"), ([76], "1/3"), ([77], "2/3"), ([79], "5/4"))
    assert written(word_sheet(word)) == "8 2 r8 (8 4) 4~ 16"


def test_a_set_is_spread_out_without_stems(engraver):
    sheet = word_sheet(phrase(([60, 63, 66], 1), has_rhythm=False, is_set=True))
    assert [note[:3] for note in read_back(sheet)] == [(0, 1, 60), (1, 1, 63), (2, 1, 66)]
    lines = "".join(etree.fromstring(str(engraver.engrave(sheet).svg)).xpath("//path/@d"))
    assert "V" not in lines and lines.count("H") == 6  # the staff and a ledger line


@pytest.mark.parametrize(
    "word",
    [
        phrase(),
        phrase(([], 1), has_rhythm=False),
        phrase(([72], "1/1024"), ([72], 500), ([72], "7/11"), has_pitch=False),
        phrase(([-200], 1), ([400.5], 1)),
        phrase(*[([60], "1/4")] * 1000),
    ],
)
def test_extreme_words_are_engraved(word, engraver):
    assert engraver.engrave(word_sheet(word)) is not None


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        (["1/3"] * 5, "([8 8 8]) ([8 8])"),
        (["1/3", 1, "1/3"], "(8) 4 (8)"),
        (["2/3", "1/6", "1/2"], "(4 16) 8"),
        (["1/5"] * 3, "([16 16 16])"),
    ],
)
def test_a_word_may_end_inside_a_tuplet(lengths, expected, engraver):
    sheet = word_sheet(phrase(*[([72], length) for length in lengths]))
    assert written(sheet) == expected
    assert [note[1] for note in read_back(sheet)] == [float(Fraction(length)) for length in lengths]
    assert engraver.engrave(sheet) is not None


def test_a_chord_above_middle_c_stays_a_chord():
    sheet = word_sheet(phrase(([60, 64, 67], 1), has_rhythm=False))
    assert [note[:3] for note in read_back(sheet)] == [(0, 1, 60), (0, 1, 64), (0, 1, 67)]


def test_a_remi_word_of_one_position_shows_its_beat():
    words = RemiWords()
    units = words.units(Batch([melody("r:1.5 C5")]))[0].words
    symbols = units.symbols[:2]
    assert words.spell(0, symbols) == "| beat 2.5"
    assert written(word_sheet(words.decode(0, symbols))) == "r4. 4"


def test_played_notes_of_no_length_are_ordinary_notes():
    piece = piece_of([(0, 1, 72), (1, 0, 74), (1.5, 0, 76), (2, 1, 77), (3, 0, 79)])
    notes = read_back(whole(piece, np.arange(5)))
    assert [(onset, pitch, telling) for onset, _, pitch, telling in notes] == [
        (onset, pitch, True) for onset, pitch in zip(piece.notes.onset, piece.notes.pitch, strict=True)
    ]


def test_grace_notes_sound_before_their_note_and_coloured_notes_alone(engraver):
    piece = piece_of([(0, 1, 72), (1, 0, 76), (1, 3, 74)], step=[0, 2, 1], grace=[False, True, False])
    music = engraver.engrave(whole(piece, np.flatnonzero(piece.notes.pitch == 74)))
    assert (music.sounds, music.telling_sounds) == ("0,1,72 0.875,0.125,76 1,3,74", "0,3,74")


def quartet(names):
    ranges = [(88, 55), (76, 57), (69, 48), (55, 36)]
    rows = [(4 * bar, 4, pitch) for pitches in ranges for bar, pitch in enumerate(pitches)]
    piece = piece_of([*rows, (8, 4, 72), (8, 4, 48)], part=[0, 0, 1, 1, 2, 2, 3, 3, 0, 3], step=[0] * 10)
    return replace(piece, parts=names)


def test_staves_are_named_and_so_are_the_silent_ones(engraver):
    sheet, place, _ = excerpt(quartet(("<b>Violin & co", "", "Viola", "Cello")), 2, 2)
    assert place == "bar 3 (silent: Part 2; Viola)"
    names = etree.fromstring(str(engraver.engrave(sheet).svg)).xpath("//text/text()")
    assert " ".join(names) == "<b>Violin & co Cello"


@pytest.mark.parametrize(("name", "clef"), [("", "alto"), ("Vla.", "alto"), ("Violoncello", "treble")])
def test_a_viola_is_known_by_its_name_or_its_place_in_a_quartet(name, clef):
    sheet = excerpt(quartet(("", "", name, "")), 0, 0).sheet
    assert [staff.clef for staff in sheet.staves] == ["treble", "treble", clef, "bass"]


def test_a_long_passage_runs_on_until_every_note_is_shown():
    piece = melody("C6 Bb5 Ab5 Gb5 F5 Eb5 Db5 C5", beat=4)
    excerpts = passage(piece, np.arange(8), np.arange(1, 8))
    assert [each.place for each in excerpts] == ["bars 1–6", "bars 7–8"]
    notes = [note[2:] for each in excerpts for note in read_back(each.sheet)]
    assert notes == [(pitch, pitch != 84) for pitch in piece.notes.pitch]


def test_a_note_played_just_before_the_barline_is_shown_in_its_bar():
    piece = piece_of([(2, 1, 72), (3.97, 1, 74)])
    [shown] = passage(piece, np.arange(2), np.arange(2))
    assert (shown.place, [note[::2] for note in read_back(shown.sheet)]) == ("bars 1–2", [(2, 72), (4, 74)])


def test_aligned_melodies_share_columns_and_colour_equal_notes(engraver):
    c, d, e = map(Pitch.spelled, (72, 74, 76))
    sheet = aligned_sheet(
        [[(c, c, True), (d, e, False)], [(None, e, False)], [(d, None, False), (c, c, True)]], 0
    )
    assert [(onset, pitch) for onset, _, pitch, telling in read_back(sheet) if not telling] == [
        (1, 74),
        (1, 76),
        (2, 76),
        (3, 74),
    ]
    assert engraver.engrave(sheet).telling_sounds == "0,1,72 0,1,72 4,1,72 4,1,72"


def test_engraving_works_off_the_main_thread(engraver):
    sheet = whole(melody("C5 D5"))
    with ThreadPoolExecutor(1) as thread:
        music = thread.submit(lambda: Engraver().engrave(sheet)).result()
    assert music.width == engraver.engrave(sheet).width


@pytest.mark.parametrize(
    ("onsets", "pitches"), [([0, 0.88, 1], [72, 74, 74]), (np.arange(9) * 0.055, [67, 69] * 4 + [67])]
)
def test_quick_played_notes_stay_apart(onsets, pitches):
    piece = piece_of(np.c_[onsets, np.diff(onsets, append=2), pitches])
    notes = read_back(whole(piece, np.arange(len(pitches))))
    assert [note[2] for note in notes] == pitches and len({note[0] for note in notes}) == len(pitches)
