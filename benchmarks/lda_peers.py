"""Other libraries' LDA, each as a curve of held-out perplexity against seconds along one run.

Only training is timed: neither building a peer's input nor scoring its topics.
"""

import time

import numpy as np

from muselets.cores import available_cores

PRIOR = 0.1
TOMOTOPY_SWEEPS = (
    5,
    10,
    15,
    20,
    25,
    30,
    35,
    40,
    50,
    60,
    70,
    85,
    100,
    125,
    150,
    200,
    300,
    400,
    550,
    750,
    1000,
)
SKLEARN_ROUNDS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 26, 30, 35, 40, 50)
GENSIM_PASSES = 10


class Curve:
    """Points (seconds, perplexity). The clock stops while a point is scored."""

    def __init__(self, halves):
        self.halves, self.points, self.seconds = halves, [], 0.0
        self.started = time.perf_counter()

    def record(self, get_weights):
        self.seconds += time.perf_counter() - self.started
        weights = np.asarray(get_weights(), dtype=float)
        self.points.append(
            (self.seconds, self.halves.perplexity(weights / weights.sum(axis=1, keepdims=True)))
        )
        self.started = time.perf_counter()


def tomotopy_curve(counts, halves, k, seed):
    import tomotopy

    model = tomotopy.LDAModel(k=k, alpha=PRIOR, eta=PRIOR, seed=seed)
    model.optim_interval = 0  # keep alpha fixed
    rng = np.random.default_rng(seed)
    for words, repeats in _rows(counts):
        if len(words):
            model.add_doc(rng.permutation(np.repeat(words, repeats.astype(int))).astype(str).tolist())

    def weights():
        table = np.full((k, counts.shape[1]), PRIOR)
        columns = np.array(list(model.used_vocabs), dtype=int)
        table[:, columns] = [model.get_topic_word_dist(topic, normalize=False) for topic in range(k)]
        return table

    curve = Curve(halves)
    for sweeps in np.diff([0, *TOMOTOPY_SWEEPS]):
        model.train(int(sweeps), workers=available_cores())
        curve.record(weights)
    return curve.points


def sklearn_curve(counts, halves, k, seed):
    from sklearn.base import clone
    from sklearn.decomposition import LatentDirichletAllocation

    # With one batch and no decay, each partial_fit is exactly one round of learning_method="batch".
    one_batch = {"batch_size": counts.shape[0], "total_samples": counts.shape[0], "learning_decay": 0}
    priors = {"doc_topic_prior": PRIOR, "topic_word_prior": PRIOR}
    model = LatentDirichletAllocation(k, random_state=seed, n_jobs=available_cores(), **priors, **one_batch)
    clone(model).partial_fit(counts[: 4 * available_cores()])  # start its worker processes
    curve = Curve(halves)
    for rounds in np.diff([0, *SKLEARN_ROUNDS]):
        for _ in range(rounds):
            model.partial_fit(counts)
        curve.record(lambda: model.components_)
    return curve.points


def gensim_curve(counts, halves, k, seed):
    """LdaModel, which is one process: LdaMulticore cannot be scored between passes."""
    from gensim.models import LdaModel
    from gensim.models.callbacks import Metric

    class Record(Metric):
        logger = title = None

        def get_value(self, model, **_):
            curve.record(model.get_topics)

    corpus = [list(zip(words.tolist(), repeats.tolist(), strict=True)) for words, repeats in _rows(counts)]
    names = {word: str(word) for word in range(counts.shape[1])}
    settings = {
        "alpha": PRIOR,
        "eta": PRIOR,
        "passes": GENSIM_PASSES,
        "eval_every": None,
        "random_state": seed,
    }
    curve = Curve(halves)
    LdaModel(corpus, k, names, callbacks=[Record()], **settings)
    return curve.points


def _rows(counts):
    return zip(
        np.split(counts.indices, counts.indptr[1:-1]), np.split(counts.data, counts.indptr[1:-1]), strict=True
    )


PEERS = {"scikit-learn": sklearn_curve, "gensim": gensim_curve, "tomotopy": tomotopy_curve}
