"""Key-profile LDA: one hidden key per bar, and a learned profile for each mode."""

from .estimator import KeyLDA

__all__ = ["KeyLDA"]
