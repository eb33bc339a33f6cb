import mido
import numpy as np
import pytest

from muselets.corpus.versions import find_copies, signature
from tests.pieces import melody, piece_of, random_piece


def copies(*pieces):
    return find_copies([signature(piece.notes.pitched()) for piece in pieces], pieces).tolist()


@pytest.mark.parametrize("ticks", [96, 100, 256, 480, 1024])
@pytest.mark.parametrize("seed", range(4))
def test_a_sequenced_copy_is_found(seed, ticks):
    score = random_piece(seed, parts=3, lengths=(1 / 3, 1 / 5, 1 / 7, 1 / 8, 1 / 2, 1))
    # Parts in one rhythm, so that onsets are either equal or well apart.
    onset = np.tile(score.notes.onset[score.notes.part == 0], 3)
    rows = np.column_stack([onset, score.notes.duration, score.notes.pitch])
    played = rows * [1, 0.8, 1] + [3, 0, seed - 5]
    played[:, 0] = np.floor(played[:, 0] * ticks) / ticks
    doubled = np.concatenate([played, played[::3]])
    assert copies(piece_of(rows, part=np.repeat([0, 1, 2], 64)), random_piece(9), piece_of(doubled)) == [
        0,
        1,
        0,
    ]


def test_any_change_of_pitch_or_rhythm_makes_another_piece():
    tunes = ["C4 D4 E4 G4", "C4 D4 Eb4 G4", "C4 D4 E4 G3", "C4:1.5 D4:0.5 E4 G4", "C4 D4 r E4 G4", "C4 D4 E4"]
    chord = piece_of([(0, 1, 60), (0, 1, 62), (1, 1, 64), (2, 1, 67)])
    assert copies(*map(melody, tunes), chord) == list(range(7))


def test_one_row_of_pitches_in_many_rhythms():
    lengths = [1 + (number >> np.arange(8) & 1) for number in range(100)]
    pieces = [piece_of([(onset, 1, 60) for onset in [0, *np.cumsum(each)]]) for each in lengths]
    assert copies(*pieces, pieces[-1]) == [*range(100), 99]


def test_copies_across_formats_share_a_group(folder, write, load):
    write("a/tune.abc", "X:1\nM:2/4\nL:1/8\nK:C\nG,|(3CDE G2|c4|\n")
    write("a/other name.krn", "**kern\n*M2/4\n8A\n=1\n12d\n12e\n12f#\n4a\n=2\n4dd\n4r\n*-\n")
    write("b/other.abc")
    track = mido.MidiTrack()
    for index, (pitch, ticks) in enumerate([(43, 128), (48, 85), (50, 86), (52, 85), (55, 256), (60, 500)]):
        track.append(mido.Message("note_on", note=pitch, time=1 if index else 384))
        track.append(mido.Message("note_off", note=pitch, time=ticks - 1))
    mido.MidiFile(ticks_per_beat=256, tracks=[track]).save(folder / "b/tune.mid")
    corpus = load()
    assert corpus.copies.tolist() == corpus.groups.tolist() == [0, 0, 1, 0]
    assert [(notice.kind, notice.path) for notice in corpus.notices] == [
        ("duplicate", "a/tune.abc"),
        ("duplicate with another label", "b/tune.mid"),
    ]
