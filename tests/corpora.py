"""Small labelled corpora, written as ABC files."""

import numpy as np

# Each style has its own notes and its own ways to fill half a bar.
STYLES = {
    "chant": ("DEFGA", ["{}4", "{}2{}2"]),
    "reel": ("CEGceg", ["{}{}{}{}", "{}2{}{}"]),
    "waltz": ("CDEGAc", ["{}3{}", "{}2{}2", "{}{}{}2"]),
}


def tune_body(style, rng, bars=12):
    notes, figures = STYLES[style]
    halves = [rng.choice(figures).format(*rng.choice(list(notes), 4)) for _ in range(2 * bars)]
    return "|".join(f"{halves[2 * bar]} {halves[2 * bar + 1]}" for bar in range(bars)) + "|]"


def write_tune(path, body, title="Tune"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"X:1\nT:{title}\nM:4/4\nL:1/8\nK:C\n{body}\n", encoding="utf-8")


def write_styles(folder, pieces=12, seed=0, styles=STYLES):
    """One sub-folder per style."""
    rng = np.random.default_rng(seed)
    for style in styles:
        for number in range(pieces):
            write_tune(folder / style / f"{number:02}.abc", tune_body(style, rng), f"{style} {number}")
    return folder
