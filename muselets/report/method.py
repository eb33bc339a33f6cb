"""Saying how a result was made: what the words are, and each step's settings."""

from typing import Any

from muselets.pipeline.model import MusicModel
from muselets.words.base import Tokeniser

_WORDS = {
    "PitchClassWords": "A word is the set of pitch classes that sound in one bar.",
    "MeasureWords": "A word is a bar's top notes at evenly spaced moments, in any octave; O is a rest.",
    "NgramWords": "A word is a short run of intervals, rhythms or both in a staff's top line, in any key.",
    "MuseletWords": "A word is a figure that the pieces often repeat in a staff's top line, in any key.",
    "RemiWords": "A word is a run of REMI tokens within a bar, and may begin or end inside a note.",
    "StyleWords": "A word is a short pattern of melody, rhythm or harmony.",
}


def explain_words(words: Tokeniser) -> str:
    sentences = [_WORDS.get(type(words).__name__, "")]
    if words.relative:
        sentences.append("A word shown by itself is one example of its pattern.")
    if getattr(words, "transpose", False):
        sentences.append("Words are given in C major or A minor, to which every piece was moved.")
    return " ".join(filter(None, sentences))


def describe(step: Any) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in step.get_params(deep=False).items())
    return f"{type(step).__name__}({settings})"


def describe_model(model: MusicModel) -> dict[str, str]:
    steps = {"Words": model.words, "Topics": model.topics} | model.named_classifiers
    return {name: describe(step) for name, step in steps.items() if step is not None}
