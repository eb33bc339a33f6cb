"""Peak memory with the largest legal piece in a small corpus. Linux only.

    python -m benchmarks.limits [--formats ...] [--shapes ...] [--words ...]

First a file of each format, with as many notes as its limits allow, is read. Every reader gives the same
table of notes, so the commands then run on MIDI files, in the shapes that cost the most, with their reports.
"""

import importlib
import json
import os
import shutil
import struct
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import parser_for, print_header, print_row
from muselets.commands.main import COMMANDS
from muselets.commands.main import main as muselets
from muselets.commands.settings import CONFIG_DIR
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, MAX_WINDOWS

# Parts, notes in a chord, and chords in a bar.
SHAPES = {
    "bars": (-(-MAX_NOTES // MAX_BARS), 1, 1),
    "lines": (6, 1, 16),
    "chords": (1, 50, 4),
    "parts": (MAX_PARTS - 1, 1, 4),
}
WORDS = sorted(path.stem for path in (CONFIG_DIR / "words").iterdir() if path.stem != "none")
QUICK = "cv.folds=3", "cv.repeats=1"
_BAR_NOTES = 8


def midi(parts: int, chord: int, per_bar: int, notes: int = MAX_NOTES, seed: int = 0) -> bytes:
    """Random pitches, so that hardly a word repeats."""
    rng, steps, tracks = np.random.default_rng(seed), notes // (parts * chord), []
    for _ in range(parts):
        events = np.zeros((steps, 2, chord, 4), np.uint8)  # on and off: delay, status, pitch, velocity
        events[..., 1] = 0x90
        events[..., 2] = (rng.integers(36, 72, (steps, 1)) + np.arange(chord))[:, None]
        events[:, 0, :, 3] = rng.integers(30, 110, (steps, chord))
        events[:, 1, 0, 0] = 96 // per_bar
        body = events.tobytes() + b"\0\xff\x2f\0"
        tracks.append(b"MTrk" + struct.pack(">I", len(body)) + body)
    return b"MThd" + struct.pack(">IHHH", 6, 1, parts, 24) + b"".join(tracks)


def written(suffix: str) -> bytes:
    """One line of quavers."""
    start, bar, note, end = {
        "abc": ("X:1\nM:4/4\nL:1/8\nK:C\n", "{}|\n", "{step}", ""),
        "krn": ("**kern\n*M4/4\n", "=\n{}", "8{step}\n", "*-\n"),
        "musicxml": (
            '<score-partwise><part-list><score-part id="P"/></part-list><part id="P">',
            "<measure><attributes><divisions>2</divisions></attributes>{}</measure>",
            '<note default-x="1"><pitch><step>{step}</step><alter>0</alter><octave>4</octave></pitch>'
            "<duration>1</duration><voice>1</voice><type>eighth</type></note>",
            "</part></score-partwise>",
        ),
        "mei": (
            '<mei xmlns="http://www.music-encoding.org/ns/mei"><music><body><mdiv><score><scoreDef>'
            '<staffGrp><staffDef n="1"/></staffGrp></scoreDef><section>',
            '<measure><staff n="1"><layer n="1">{}</layer></staff></measure>',
            '<note pname="{letter}" oct="4" dur="8" stem.dir="up"><verse n="1"><syl>la</syl></verse></note>',
            "</section></score></mdiv></body></music></mei>",
        ),
        "mscx": (
            '<museScore version="4.00"><Score><Division>480</Division><Part><Staff id="1"/></Part>'
            '<Staff id="1">',
            "<Measure><voice>{}</voice></Measure>",
            "<Chord><durationType>eighth</durationType><Lyrics><text>la</text></Lyrics>"
            "<Note><pitch>{pitch}</pitch></Note></Chord>",
            "</Staff></Score></museScore>",
        ),
    }[suffix]
    scale = zip("CDEFGAB", (60, 62, 64, 65, 67, 69, 71), strict=True)
    choices = [note.format(step=step, letter=step.lower(), pitch=pitch) for step, pitch in scale]
    drawn = np.random.default_rng(0).integers(7, size=(MAX_NOTES // _BAR_NOTES, _BAR_NOTES)).tolist()
    return "".join([start, *(bar.format("".join(choices[at] for at in row)) for row in drawn), end]).encode()


def measured(name: str, job: str, command: str, *settings: str) -> dict:
    """Run a command in a fork of this process, which has the libraries loaded, and print its row."""
    shutil.rmtree("out", ignore_errors=True)
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(os.open("screen", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        try:
            muselets([command, "output_dir=out", "cache_dir=cache", *settings])
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    metrics = {} if status else json.loads(Path("out/metrics.json").read_bytes())
    outcome = Path("screen").read_text().splitlines()[-1] if status else "done"
    if metrics and metrics["corpus"]["skipped"]:
        outcome = f"skipped {Path('out/skipped.csv').read_text().splitlines()[1]}"
    print_row(name, job, f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss / 2**10:,.0f}", outcome)
    return metrics


def corpus_with(name: str, content: bytes) -> str:
    shutil.rmtree("scores", ignore_errors=True)
    for number in range(24):
        path = Path("scores", "ab"[number % 2], f"{number}.mid")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(midi(2, 1, 4 + 4 * (number % 2), notes=400, seed=number + 1))
    Path("scores/a", name).write_bytes(content)
    return "data.path=scores"


def other_jobs(data: str) -> Iterator[tuple[str, ...]]:
    yield "train", data, "model=key_lda", *QUICK
    yield "select_k", data, "k_values=[2,3]", "seeds=1"
    yield "analyze", data, "words=style", "export=true"
    yield "search", data, "query=C4 D4 E4 F4 G4"
    yield "search", data, "like=scores/a/large.mid"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--formats", nargs="*", default=["abc", "krn", "musicxml", "mei", "mscx"])
    parser.add_argument("--shapes", nargs="*", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--words", nargs="*", default=[*WORDS, "other"], help="other: the other commands")
    options = parser.parse_args()
    for module in (*(f"commands.{command}" for command in COMMANDS), "training.trainer"):
        importlib.import_module(f"muselets.{module}")
    print_header("Piece", "Job", "CPU seconds", "Peak MB", "Outcome")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for suffix in options.formats:
            data = corpus_with(f"large.{suffix}", written(suffix))
            measured(suffix, "analyze", "analyze", data, "words=pitch_class", "report=false")
        for shape in options.shapes:
            window = f"window={4 * MAX_BARS // MAX_WINDOWS + 4 if shape == 'bars' else 8}"
            data = corpus_with("large.mid", midi(*SHAPES[shape]))
            for words in options.words:
                if words == "other":
                    for command, _, *settings in other_jobs(data):
                        measured(shape, f"{command} {settings[0]}", command, data, *settings)
                    continue
                recipe = ["experiment=attribution"] if words == "style" else ["k=3", "classifier=pda"]
                trained = measured(
                    shape, f"train words={words}", "train", data, f"words={words}", *recipe, *QUICK
                )
                if trained:
                    checkpoint = f"checkpoint={trained['checkpoint']}"
                    measured(
                        shape,
                        f"predict {window}",
                        "predict",
                        checkpoint,
                        "data.path=scores/a/large.mid",
                        window,
                    )


if __name__ == "__main__":
    main()
