"""ABC 2.1 tunes and tune books, and the older dialects that collections still use."""

from muselets.readers.abc.book import parse

__all__ = ["parse"]
