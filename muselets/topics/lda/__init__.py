"""Latent Dirichlet allocation: the estimator, its four inference methods and their kernels."""

from .estimator import LDA

__all__ = ["LDA"]
