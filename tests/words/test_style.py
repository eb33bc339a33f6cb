import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import muselets
from muselets.errors import MuseletsError
from muselets.pipeline.evidence import explain
from muselets.pipeline.model import MusicModel
from muselets.score.batch import Batch
from muselets.words.style import StyleWords
from muselets.words.style.material import Material
from muselets.words.style.views import EDITION, EXTRA, VIEWS
from tests.pieces import melody, piece_of, random_piece

WORDS = StyleWords(min_pieces=1, extra=EXTRA)
AT_PITCH = ["pitches", "pitch_pairs", "spacing"]
# C5 held over a bass that falls, then a rest and a chord.
DUET = piece_of(
    [(0, 2, 72), (2, 1, 71), (4, 4, 72), (4, 4, 67), (0, 1, 57), (1, 2, 55), (4, 4, 48)],
    part=[0, 0, 0, 0, 1, 1, 1],
)
TUNE = melody("C4:1.5 D4:0.5 r D4 F#4:2")
SCALES = melody("C4 D4 E4 F4 G4:2 D4 E4 F#4 G4 A4:2 B4 A4 G4")
WALTZ = piece_of(
    [
        (0, 1, 36),
        (0, 1, 48),
        (0, 3, 76),
        (1, 1, 55),
        (1, 1, 60),
        (2, 1, 55),
        (2, 1, 60),
        (3, 1, 43),
        (3, 3, 74),
    ],
    meter=(3, 4),
)


def spelled(piece, view):
    found = WORDS.occurrences(piece)
    rows = np.flatnonzero(found.view == WORDS.views.index(view))
    return [WORDS.spell(found.view[row], found.word(row)) for row in rows]


def codes(piece, **options):
    return Counter(StyleWords(**options).occurrences(piece).codes().tolist())


def thicket(seed):
    """Overlapping notes in eight parts, with leaps, quarter tones and odd lengths."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0.125, 1 / 3, 0.5, 0.75, 1, 4], 150)
    pitches = rng.integers(60, 200, 150) / 2
    return piece_of(np.c_[rng.integers(0, 120, 150) / 4, lengths, pitches], part=rng.integers(0, 8, 150))


@pytest.mark.parametrize(
    ("piece", "view", "first_word"),
    [
        (TUNE, "intervals", "staff 1: F4 G4 G4 B4 in any key"),
        (TUNE, "contour", "up tone, same note, up 3rd or 4th"),
        (TUNE, "turn", "up tone, up 3rd or 4th"),
        (TUNE, "scale", "three notes on 2 pitches of a pentatonic scale, as C E C"),
        (TUNE, "fifths", "four notes on 3 pitches from a chain of 6 fifths, as F B C F"),
        (melody("C4 D4 D4 A3 E4"), "compass", "compass of four notes: 5th"),
        (TUNE, "pitches", "C4 D4 D4 at this pitch"),
        (TUNE, "pitch_pairs", "staff 1: C4 then D4 within three notes"),
        (TUNE, "gesture", "staff 1: up and as long, then same note and shorter"),
        (TUNE, "rhythm", "staff 1: 3/8 1/8 rest(1/4)"),
        (melody("G4:0.5 C5:3", meter=(3, 4), pickup=0.5), "beat", "staff 1: 1/8 on beat 3.5"),
        (DUET, "spacing", "gap in a chord: octave and minor 3rd above a note from C3 to B3"),
        (DUET, "stack", "in a chord: octave and 5th under 4th"),
        (DUET, "voicing", "[D4 F5] in any key"),
        (DUET, "chord", "chord D F over D, F on top"),
        (DUET, "doubling", "chord D F over D, in 2 notes"),
        (DUET, "succession", "a chord like D F, then one like C F"),
        (DUET, "top_note", "highest note: same note"),
        (DUET, "density", "2 of 2 sounding notes struck, then 1 of 2"),
        (DUET, "distance", "staff 1: octave and minor 3rd above staff 2"),
        (
            DUET,
            "two_voices",
            "two staves: octave and minor 3rd to octave and 4th, lower staff down major 2nd",
        ),
        (
            DUET,
            "progression",
            "two staves: minor 3rd to 4th to major 3rd, lower staff down major 2nd then same note",
        ),
        (DUET, "dialogue", "two staves: both 1/4, then lower 1/4"),
        (DUET, "ensemble", "staff 1 moves then holds, staff 2 moves"),
        (TUNE, "step", "staff 1: C5 D5 in any key"),
        (TUNE, "articulation", "a note held in full, then up tone, as long and cut short"),
        (TUNE, "proportions", "3/16 3/16 1/8 1/4 in any unit"),
        (SCALES, "imitation", "a motif of five notes, new in pitch or rhythm"),
        (DUET, "motion", "two staves: upper same note then down semitone, lower down tone then same note"),
        (DUET, "treatment", "major 3rd over the bass: reached down 2nd, left up 2nd"),
        (DUET, "role", "staff 1: the C of a chord like C A"),
        (TUNE, "treble_contour", "top line: up tone, same note, up 3rd or 4th"),
        (TUNE, "treble_turn", "top line: up tone, up 3rd or 4th"),
        (TUNE, "treble_gesture", "top line: up and as long, then same note and shorter"),
        (melody("C4 E4 E4 D4 G4"), "zigzag", "top line: up, down, up"),
        (TUNE, "cell", "top line: three notes on pitches like F G B"),
        (SCALES, "long_cell", "top line: four notes on pitches like C D E F"),
        (SCALES, "chromaticism", "top line: five notes with a semitone"),
        (SCALES, "long_chromaticism", "top line: twelve notes of no major scale"),
        (TUNE, "bass_line", "bass line: up major 2nd, same note"),
        (SCALES, "pace", "time between onsets: as long, as long, as long, longer"),
        (SCALES, "sequence", "a figure of five notes not heard before"),
        (WALTZ, "struck_spacing", "gap in a chord: octave above a note from C2 to B2"),
        (WALTZ, "struck_chord", "C E over C"),
        (WALTZ, "layout", "chord C E over C, E on top, in 3 notes"),
        (WALTZ, "octaves", "1 note doubled at the octave, then 0; top down wide leap"),
        (
            WALTZ,
            "outer_parts",
            "3 notes or more, then 2 notes; top down over an octave, bottom up over an octave",
        ),
        (WALTZ, "harmony", "three onsets on pitches like C E G"),
        (WALTZ, "implied_chord", "six notes on C E G over C"),
        (WALTZ, "low_notes", "lowest three of six notes: octave under 5th"),
        (WALTZ, "high_notes", "highest three of six notes: 4th under octave and major 3rd"),
        (TUNE, "figuration", "three notes in any order: major 2nd under unison, the lowest from C4 to B4"),
        (WALTZ, "register", "six notes from about C♯2 to F♯5"),
        (melody("F#4 A4 D4 E4 B4"), "degree", "the note E, if the piece were moved to the white keys"),
        (WALTZ, "approach", "an inner note, then up 5th to a bottom note at the next onset"),
        (WALTZ, "voice_leading", "octave over the bottom, then up 5th to bottom note"),
        (DUET, "staves", "staff 1 of 2: a note in the piece's upper half"),
        (DUET, "note_lengths", "a note that ends 2 to 4 onsets later, as another begins"),
        (DUET, "timing", "times between three onsets exactly in a simple ratio"),
        (DUET, "note_values", "about 1/4 to the next onset"),
        (SCALES, "bars", "a bar's first onset on the bar line, and longer"),
    ],
)
def test_each_view_says_what_the_music_does(piece, view, first_word):
    assert spelled(piece, view)[0] == first_word


def test_a_figure_is_found_when_it_comes_again():
    assert spelled(SCALES, "sequence")[5] == "a figure of five notes again after about 6 notes, up 2nd"
    subject = list(zip([0, 1, 1.5, 2, 3], [1, 0.5, 0.5, 1, 1], [60, 62, 64, 65, 69], strict=True))
    canon = piece_of(
        [*subject, *((at + 4, held, pitch - 7) for at, held, pitch in subject)], part=[0] * 5 + [1] * 5
    )
    assert spelled(canon, "imitation")[1] == (
        "a motif of five notes again in a lower staff, after about 4 notes, at the 4th above"
    )


def test_the_outer_lines_skip_the_accompaniment():
    material = Material(Batch([WALTZ]))
    assert material.treble.pitch.tolist() == [76, 74]
    assert material.bass.pitch.tolist() == [36, 43]


def test_words_know_their_part_bar_and_span():
    found = WORDS.occurrences(DUET)

    def places(view):
        chosen = found[found.view == WORDS.views.index(view)]
        return np.c_[chosen.part, chosen.bar, chosen.start, chosen.end].tolist()

    assert places("pitches") == [[0, 0, 0, 8], [1, 0, 0, 8]]
    assert places("voicing") == [[-1, 0, 0, 1], [-1, 0, 1, 2], [-1, 0, 2, 4], [-1, 1, 4, 8]]


@pytest.mark.parametrize("seed", range(5))
def test_chords_hold_exactly_the_notes_that_sound(seed):
    rng = np.random.default_rng(seed)
    piece = piece_of(np.c_[rng.integers(0, 40, 90), rng.integers(1, 6, 90), rng.integers(50, 70, 90)])
    notes, chords = piece.notes, Material(Batch([piece])).chords
    for number, now in enumerate(np.unique(notes.onset)):
        sounding = notes.pitch[(notes.onset <= now) & (notes.onset + notes.duration > now)]
        assert chords.pitch[chords.chord == number].tolist() == sorted(set(sounding))
        assert chords.struck[number] == len(set(notes.pitch[notes.onset == now]))


@pytest.mark.parametrize("seed", range(3))
def test_every_word_has_notes_and_a_name_of_its_own(seed):
    words = StyleWords(min_pieces=1, extra=EXTRA).fit([thicket(seed), random_piece(seed, scale=range(12))])
    view = words.vocabulary_.words.view
    assert set(view.tolist()) == set(range(len(VIEWS)))
    names = words.get_feature_names_out()
    assert not any(re.search(r"-\d|_|np\.|nan", name) for name in names)
    exact = ~np.isin(
        view, [words.views.index(name) for name in ("rhythm", "beat", "dialogue", "proportions")]
    )  # odd lengths are rounded
    assert len(set(zip(view[exact], names[exact], strict=True))) == exact.sum()
    for column in range(len(view)):
        events = words.phrase(column).events
        assert any(event.pitches for event in events) and all(event.duration > 0 for event in events)


@pytest.mark.parametrize(
    "view", ["scale", "fifths", "intervals", "contour", "turn", "gesture", "voicing", "stack"]
)
def test_the_example_of_a_word_gives_that_word(view):
    words = StyleWords(min_pieces=1, leave_out=[name for name in WORDS.views if name != view])
    words.fit(
        [random_piece(1, notes=400, scale=range(12))] + [random_piece(1, parts=4)] * (view in "voicing stack")
    )
    for column in range(len(words.vocabulary_)):
        rows, now = [], 0.0
        for event in words.phrase(column).events:
            rows += [(now, event.duration, pitch.midi) for pitch in event.pitches]
            now += event.duration
        assert words.transform([piece_of(rows)])[0, column] >= 1, words.name(column)


@pytest.mark.parametrize("shift", [-7, 1, 12])
def test_only_the_views_of_register_change_with_key(shift):
    piece = thicket(0)
    moved = replace(piece, notes=replace(piece.notes, pitch=piece.notes.pitch + shift))
    assert codes(moved, leave_out=AT_PITCH) == codes(piece, leave_out=AT_PITCH)
    assert codes(moved) != codes(piece)


@pytest.mark.parametrize("seed", range(3))
def test_each_view_ignores_what_it_claims_to(seed):
    piece, rng = thicket(seed), np.random.default_rng(seed)
    rows = np.c_[piece.notes.onset, piece.notes.duration, piece.notes.pitch]
    cut = np.c_[rows[:, 0], rng.uniform(0.05, 3, len(rows)), rows[:, 2]]
    default = [view for view in VIEWS if view.name not in (*EXTRA, *EDITION)]
    for other, views in [
        (piece_of(rows), [view for view in default if not view.reads_staves]),
        (piece_of(cut, meter=(5, 8)), [view for view in default if view.portable_weight]),
        (piece_of(rows * [0.5, 0.5, 1], meter=(3, 4), part=piece.notes.part), default),
    ]:
        others = [view.name for view in VIEWS if view not in views]
        assert codes(other, leave_out=others) == codes(piece, leave_out=others)


def test_a_played_chord_is_struck_together():
    notes, rng = WALTZ.notes, np.random.default_rng(0)
    played = piece_of(np.c_[notes.onset + rng.uniform(0, 0.08, len(notes)), notes.duration, notes.pitch])
    assert spelled(played, "layout") == spelled(WALTZ, "layout")


def test_names_spelling_and_grace_notes_change_nothing():
    notes = TUNE.notes
    rows = [*zip(notes.onset, notes.duration, notes.pitch, strict=True), (3, 0, 80)]
    other = replace(piece_of(rows, grace=[0, 0, 0, 0, 1]), parts=("Flute",), title="By Mozart")
    assert codes(other) == codes(TUNE)


def test_legato_playing_gives_the_chords_of_the_score():
    played = replace(DUET, notes=replace(DUET.notes, duration=DUET.notes.duration + 0.04))
    assert spelled(played, "voicing") == spelled(DUET, "voicing")


def test_pieces_of_one_note_or_none_are_read():
    piece = melody("C4")
    assert spelled(piece, "voicing") == ["one note alone"]
    assert not len(WORDS.occurrences(replace(piece, notes=piece.notes[:0])))


def test_weights_are_root_counts_with_each_views_share_of_the_norm():
    words = StyleWords(min_pieces=1, leave_out=["scale"])
    counts = words.fit_transform([thicket(0), thicket(1)])
    view = words.vocabulary_.words.view
    row, own = words.weighting().fit(counts, views=view).transform(counts).toarray()[0], counts.toarray()[0]
    shares = np.array([each.weight * (each.name not in ("scale", *EXTRA)) for each in VIEWS])
    assert np.bincount(view, row**2) == pytest.approx(shares / shares.sum(), abs=1e-6)
    turns = (view == words.views.index("turn")) & (own > 0)
    assert np.ptp(row[turns] / np.sqrt(own[turns])) < 1e-6


@pytest.mark.parametrize("leave_out", ["pitches", ["velocity"], list(WORDS.views)])
def test_bad_views_are_refused(leave_out):
    with pytest.raises(MuseletsError, match=r"words\.leave_out"):
        StyleWords(leave_out=leave_out).check()


def test_only_views_that_are_off_can_be_added():
    with pytest.raises(MuseletsError, match=r"words\.extra"):
        StyleWords(extra=["turn"]).check()


def test_the_recipe_tells_styles_apart_and_its_evidence_adds_up():
    scales = {"pentatonic": (0, 2, 4, 7, 9), "diatonic": (0, 2, 4, 5, 7, 9, 11)}
    labels = [*scales] * 8
    pieces = [random_piece(seed, parts=2, scale=scales[label]) for seed, label in enumerate(labels)]
    model = MusicModel(StyleWords(), None, muselets.Ridge()).fit(pieces[:12], labels[:12])
    assert model.predict(pieces[12:]).tolist() == labels[12:]
    evidence = explain(model, pieces[-1])
    assert evidence.base + evidence.contributions.sum() == pytest.approx(evidence.margin, abs=1e-4)
