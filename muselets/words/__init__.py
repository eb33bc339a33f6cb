"""Kinds of musical word, the vocabulary, and sparse counts."""
