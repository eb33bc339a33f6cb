"""ProdLDA: a topic model whose inference is a neural network, trained in Pyro."""

from .estimator import ProdLDA

__all__ = ["ProdLDA"]
