"""Humdrum files with **kern spines."""

from muselets.readers.kern.segments import parse

__all__ = ["parse"]
