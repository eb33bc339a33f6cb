import numpy as np
from scipy.special import gammaln, psi

from .dirichlet import column_sums, word_weights
from .estep import CpuEStep, Steps
from .priors import newton
from .workers import Workers


class Vem:
    def __init__(
        self, counts, piece_topics, word_topics, alpha, eta, learn_alpha, learn_eta, steps=Steps(5, 3e-3)
    ):
        self.piece_topics, self.word_topics, self.alpha, self.eta = piece_topics, word_topics, alpha, eta
        self.learn_alpha, self.learn_eta, self.steps = learn_alpha, learn_eta, steps
        self.workers = Workers(counts.nnz * word_topics.shape[1])
        self.estep = CpuEStep(counts, self.workers)
        self.lengths = counts.sum(axis=1).astype(np.float64)

    def round(self):
        k, size, alpha, eta = len(self.alpha), len(self.word_topics), self.alpha, self.eta
        weights = word_weights(self.word_topics, k, eta, self.workers)
        found = self.estep(self.piece_topics, weights, alpha, self.steps)
        self.word_topics = np.multiply(found.word_pulls, weights, out=found.word_pulls)
        pieces = column_sums(self.piece_topics, alpha, found.piece_weights, self.workers)
        words = column_sums(self.word_topics, np.full(k, eta), weights, self.workers)
        bound = found.log_norms + pieces.bound.sum() + words.bound.sum()
        bound += np.sum(gammaln(alpha.sum()) - gammaln(alpha.sum() + self.lengths))
        bound += np.sum(gammaln(size * eta) - gammaln(size * eta + words.counts))
        if self.learn_alpha:
            self.alpha = newton(
                alpha, pieces.digamma / len(self.lengths) - psi(alpha.sum() + self.lengths).mean()
            )
        if self.learn_eta:
            logs = np.mean(words.digamma / size - psi(size * eta + words.counts))
            self.eta = float(newton(np.array([eta]), np.array([logs]), size)[0])
        return bound / self.lengths.sum()
