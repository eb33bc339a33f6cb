import io
from collections import Counter
from dataclasses import replace

import mido
import numpy as np
import pytest

import muselets
from muselets import MuseletsError, PerformanceWords
from muselets.corpus.packing import pack, unpack
from muselets.readers.midi import parse
from muselets.report.notation.excerpts import excerpt
from muselets.words.performance import is_performed, performance_notices
from muselets.words.performance.views import VIEWS

WORDS = PerformanceWords()


def performance(notes, pedal=(), tempo=500_000):
    """Notes are (seconds, length, key, velocity), and the pedal is (down, up)."""
    events = []
    for time, length, key, velocity in notes:
        events += [(time, mido.Message("note_on", note=key, velocity=velocity))]
        events += [(time + length, mido.Message("note_off", note=key))]
    for press in pedal:
        events += [
            (t, mido.Message("control_change", control=64, value=v))
            for t, v in zip(press, (127, 0), strict=True)
        ]
    track, now = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=tempo)]), 0
    for time, message in sorted(events, key=lambda event: event[0]):
        tick = round(time * 1e9 / tempo)
        track.append(message.copy(time=tick - now))
        now = tick
    buffer = io.BytesIO()
    mido.MidiFile(tracks=[track], ticks_per_beat=1000).save(file=buffer)
    return parse(buffer.getvalue())[0]


def improvised(seed, loudness=64, tempo=500_000, lowest=40):
    rng = np.random.default_rng(seed)
    times = rng.choice([3, 11, 143, 291, 587], 120).cumsum() / 1000
    keys = lowest + np.concatenate([rng.permutation(40) for _ in range(3)])
    velocities = loudness + rng.integers(-20, 20, 120)
    notes = zip(
        times.tolist(),
        (rng.integers(30, 400, 120) / 1000).tolist(),
        keys.tolist(),
        velocities.tolist(),
        strict=True,
    )
    return performance(notes, [(at + 0.2, at + 2) for at in range(0, 20, 2)], tempo)


def as_score(piece):
    notes = replace(piece.notes, velocity=0 * piece.notes.velocity)
    return replace(piece, notes=notes, tempo=None, pedal=None, has_bars=True)


def names(piece, view=None):
    found = WORDS.occurrences(piece)
    rows = [row for row in range(len(found)) if view in (None, WORDS.views[found.view[row]])]
    return [WORDS.spell(found.view[row], found.word(row)) for row in rows]


# A rolled A minor chord with its top note brought out, then two short notes, under two pedals.
PHRASE = performance(
    [(0, 0.4, 45, 40), (0.01, 0.4, 64, 44), (0.025, 0.4, 72, 70), (0.5, 0.1, 74, 82), (1.05, 0.1, 76, 60)],
    [(0.1, 0.9), (1, 2)],
)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("spread", ["three notes spread over 20–30 ms"]),
        ("balance", ["a chord's top note louder by 28–36 than its bass"]),
        ("shading", ["three strokes: louder by 9–18, then softer by over 18"]),
        (
            "rubato",
            ["a stroke lasts 107–113% of the one before", "a stroke lasts under 31% of the one before"],
        ),
        ("legato", ["detached by 60–150 ms", "detached by over 400 ms"]),
        ("pedal_change", ["pedal up for 0.088–0.12 s"]),
        ("melody_pace", ["melody up major 2nd after 0.5–1 s", "melody up major 2nd after 0.5–1 s"]),
        ("bass_loudness", ["a bass note in F♯2–B2, p (velocity 36–47)"]),
        (
            "pedal_hold",
            [
                f"the pedal holds a note for {t} s"
                for t in ["0.5–0.71", "0.35–0.5", "0.35–0.5", "0.25–0.35", "0.71–1"]
            ],
        ),
    ],
)
def test_words_of_a_phrase(view, expected):
    assert names(PHRASE, view) == expected


def test_the_pedal_adds_to_what_rings_together():
    def sizes(piece):
        return [len(name.split(" ring")[0].split()) for name in names(piece, "sonority")]

    assert (sizes(PHRASE), sizes(replace(PHRASE, pedal=None))) == ([3, 4, 1], [3, 1, 1])


@pytest.mark.parametrize("seed", range(3))
def test_words_depend_on_seconds_and_not_on_the_files_tempo(seed):
    assert names(improvised(seed)) == names(improvised(seed, tempo=250_000))


def test_every_word_has_a_place_in_its_piece():
    piece = improvised(0)
    found = WORDS.occurrences(piece)
    assert set(found.view.tolist()) == set(range(len(WORDS.views)))
    assert (found.start < found.end).all() and np.isin(found.start, piece.notes.onset).all()
    assert np.array_equal(found.bar, piece.bars.index_at(found.start))


@pytest.mark.parametrize("view", range(len(VIEWS)), ids=WORDS.views)
def test_every_word_has_its_own_name_and_an_example(view):
    words = np.array(list(np.ndindex(*(len(scale.edges) + 1 for scale in VIEWS[view].scales))))
    assert len({WORDS.spell(view, word) for word in words}) == len(words)
    assert all(any(event.pitches for event in WORDS.decode(view, word).events) for word in words[1::3])


@pytest.mark.parametrize("notes", [[(0, 0, 60, 9), (0, 0, 62, 99)], [(0, 9, 60, 9), (500, 0, 127, 99)]])
def test_the_barest_performances(notes):
    assert len(names(performance(notes), "loudness")) == 2


def test_a_score_and_its_flat_midi_export_have_no_performance_words():
    flat = performance([(beat / 2, 0.5, 60 + beat % 12, 80) for beat in range(40)])
    assert not names(flat) and not names(as_score(PHRASE)) and is_performed(PHRASE)
    with pytest.raises(MuseletsError, match="words=style"):
        PerformanceWords().fit([flat] * 3)


def test_free_playing_without_dynamics_has_no_words_of_loudness():
    piece = improvised(0)
    piece = replace(piece, notes=replace(piece.notes, velocity=np.full(len(piece.notes), 64)))
    assert names(piece, "rubato") and not any("velocity" in name or "loud" in name for name in names(piece))


def test_the_style_views_are_those_of_style_words():
    piece, joined, style = (
        improvised(1),
        PerformanceWords(style=True, min_pieces=1),
        muselets.StyleWords(min_pieces=1),
    )
    counts = [
        Counter(
            dict(zip(w.fit([piece]).get_feature_names_out(), w.transform([piece]).toarray()[0], strict=True))
        )
        for w in (joined, style)
    ]
    assert counts[0] - counts[1] == Counter(names(piece)) and not counts[1] - counts[0]
    assert len(set(joined.views)) == len(joined.views)


def test_weights_are_roots_of_shares_and_a_score_gets_their_mean():
    pieces = [improvised(seed) for seed in range(4)]
    words = PerformanceWords(style=True, min_pieces=1)
    counts, view = words.fit_transform(pieces), words.vocabulary_.words.view
    weighting = words.weighting().fit(counts, views=view)
    weights = weighting.transform(counts).toarray()
    loudness, share = counts.toarray()[:, view == 0], weighting.view_weights[0] / sum(weighting.view_weights)
    assert np.allclose(weights[:, view == 0] ** 2, share * loudness / loudness.sum(axis=1, keepdims=True))
    score, is_played = (
        weighting.transform(words.transform([as_score(pieces[0])])).toarray()[0],
        view < len(VIEWS),
    )
    assert np.allclose(score, np.where(is_played, weights.mean(axis=0), weights[0]), atol=1e-6)


def test_the_recipe_hears_loudness_judges_a_score_by_its_notes_and_survives_a_checkpoint(tmp_path):
    def loud_and_soft(seeds):
        return [improvised(seed, (95, 35)[seed % 2], lowest=(30, 60)[seed % 2]) for seed in seeds]

    model = muselets.MusicModel(PerformanceWords(style=True), None, muselets.Ridge())
    muselets.save(model.fit(loud_and_soft(range(16)), ["loud", "soft"] * 8), tmp_path / "model.ckpt")
    model, new = muselets.load(tmp_path / "model.ckpt"), loud_and_soft(range(20, 26))
    assert (
        model.predict(new).tolist()
        == model.predict(list(map(as_score, new))).tolist()
        == ["loud", "soft"] * 3
    )
    assert model.predict([improvised(30, 95, lowest=45), improvised(30, 35, lowest=45)]).tolist() == [
        "loud",
        "soft",
    ]
    evidence = muselets.explain(model, as_score(new[0]))
    assert evidence.winner == "loud" and evidence.for_winner


def test_notices():
    free, score = improvised(0), as_score(improvised(0))
    assert performance_notices([score, score], ["a", "b"], muselets.StyleWords()) == []
    (bars,) = performance_notices([free, score], ["a", "b"], muselets.StyleWords())
    assert "no real bars: 1 of 2" in bars
    assert "no pieces of b do" in performance_notices([free, score], ["a", "b"], WORDS)[1]
    assert "no performance words: 2 of 4" in performance_notices([free, score] * 2, list("aabb"), WORDS)[1]


def test_the_cache_keeps_a_performance():
    piece = improvised(2)
    again = unpack(pack(piece))
    assert names(again) == names(piece) and (again.has_bars, again.bars.number) == (False, piece.bars.number)


def test_an_excerpt_of_a_performance_is_placed_in_time_and_has_plain_bar_lengths():
    piece = improvised(0)
    sheet, place, _ = excerpt(piece, 1, 2)
    assert place == f"from {piece.bars.number[1]}"
    assert [(4 * (bar.end - bar.start)).denominator for bar in sheet.bars] == [1, 1]
