"""Judging models: cross-validation, baselines, what topics track, choosing k, and corpus statistics."""
