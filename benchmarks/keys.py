"""Key finding: key-profile LDA beside Krumhansl-Schmuckler and music21's other profiles.

    python -m benchmarks.keys CORPUS_DIR

Labels are keys, such as `C_major`, `F-sharp_minor` or `B-flat_major`. They are used only for scoring.
music21's profiles are correlated with each piece's histogram of durations, as in its own key finders.
"""

import argparse
from pathlib import Path

import numpy as np
from music21.analysis import discrete

from muselets import KeyLDA
from muselets.corpus import load_corpus
from muselets.score.key import Key, estimate_key
from muselets.score.piece import STEP_PITCH_CLASSES
from muselets.score.spelling import LETTERS

PEERS = (
    discrete.KrumhanslSchmuckler,
    discrete.AardenEssen,
    discrete.BellmanBudge,
    discrete.SimpleWeights,
    discrete.TemperleyKostkaPayne,
)


def key_number(label: str) -> int:
    tonic = STEP_PITCH_CLASSES[LETTERS.index(label[0])] + ("sharp" in label) - ("flat" in label)
    return Key(int(tonic) % 12, label.endswith("minor")).number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    corpus = load_corpus(parser.parse_args().corpus)
    pieces, truth = list(corpus.pieces), np.array([key_number(label) for label in corpus.labels])

    notes = KeyLDA.observe(pieces)
    model, plain = KeyLDA().fit(notes), KeyLDA(bar_notes=None, prior_notes=0).fit(notes)
    found = {
        "KeyLDA": model.keys(notes),
        "KeyLDA, largest share": model.transform(notes).argmax(axis=1),
        "KeyLDA, plain model, largest share": plain.transform(notes).argmax(axis=1),
    }
    for peer in PEERS:
        profiles = np.array([peer().getWeights(mode) for mode in ("major", "minor")])
        found[peer.__name__] = np.array([estimate_key(piece.notes, profiles).number for piece in pieces])

    print(f"{len(pieces)} pieces\n{'':36}  right   major   minor")
    for name, keys in found.items():
        right = keys == truth
        print(
            f"{name:36}{right.mean():7.1%} {right[truth < 12].mean():7.1%} {right[truth >= 12].mean():7.1%}"
        )


if __name__ == "__main__":
    main()
