"""Style words: many views of a piece side by side, for attribution."""

from muselets.words.style.tokeniser import StyleWords

__all__ = ["StyleWords"]
