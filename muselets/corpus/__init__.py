"""From a folder of scores to labelled, grouped pieces."""

from muselets.corpus.cache import default_cache_dir
from muselets.corpus.corpus import Corpus, Notice, Skipped
from muselets.corpus.finding import find_scores
from muselets.corpus.loading import fingerprint, load_corpus

__all__ = ["Corpus", "Notice", "Skipped", "default_cache_dir", "find_scores", "fingerprint", "load_corpus"]
