"""Comparing numbers of topics on one matrix of counts, and the rule that recommends one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from muselets.checks import check_whole
from muselets.cores import map_on_cores
from muselets.errors import MuseletsError
from muselets.evaluation import topic_metrics
from muselets.matrices import checked_counts
from muselets.sentences import Finding, listed
from muselets.studies.result import Result
from muselets.tables import Table
from muselets.topics.base import TopicModel
from muselets.topics.lda import LDA
from muselets.training.devices import threads_for
from muselets.training.splits import holdout

DEFAULT_K_VALUES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 25, 30, 40, 50)
_PIECES_PER_TOPIC = 4  # the default range stops where a topic would have fewer
_GIBBS_ROUNDS = 40
_MOST_GIBBS_TOKENS = 20_000_000


class Metric(NamedTuple):
    title: str
    higher_is_better: bool


METRICS = {
    "perplexity": Metric("held-out perplexity", False),
    "npmi": Metric("NPMI coherence", True),
    "diversity": Metric("topic diversity", True),
    "stability": Metric("stability", True),
    "Griffiths2004": Metric("Griffiths2004", True),
    "CaoJuan2009": Metric("CaoJuan2009", False),
    "Arun2010": Metric("Arun2010", False),
    "Deveaud2014": Metric("Deveaud2014", True),
}
LDATUNING = ("Griffiths2004", "CaoJuan2009", "Arun2010", "Deveaud2014")

# Past the real number of topics perplexity still creeps down, as spare topics fit what single pieces repeat.
PRICE_OF_DOUBLING = 0.08  # the share of the whole gain that twice as many topics must bring
_NO_STRUCTURE = 1.01  # a single topic's perplexity over the lowest
_UNSTABLE = 0.7
_FEW_HELD_OUT = 10


@dataclass(frozen=True, eq=False)
class KSelection(Result):
    k_values: list[int]  # rising
    scores: dict[str, np.ndarray]  # for each of the METRICS that was measured, a value per k
    one_topic_perplexity: float  # that of the plain word frequencies
    dropped: list[int]  # asked for, but too large for the corpus
    heldout_pieces: int
    device: str = "cpu"  # "cuda" if any fit ran there

    @property
    def best(self) -> int:
        """The k with the lowest held-out log-perplexity, once each doubling of k is charged for.

        The charge is a share of the gain from one topic to the lowest perplexity.
        """
        losses = np.log(self.scores["perplexity"])
        gain = max(np.log(self.one_topic_perplexity) - losses.min(), 0)
        return self.k_values[np.argmin(losses + PRICE_OF_DOUBLING * gain * np.log2(self.k_values))]

    @property
    def optima(self) -> dict[str, int]:
        """The k at which each metric is best; the smallest, where several tie."""
        return {name: self.k_values[np.argmax(self._merits(name))] for name in self.scores}

    def scaled(self, name: str) -> np.ndarray:
        """A metric stretched to run from 0 to 1, as ldatuning plots it."""
        values = self.scores[name]
        return (values - values.min()) / (np.ptp(values) or 1)

    def tables(self) -> dict[str, Table]:
        rows = list(zip(self.k_values, *self.scores.values(), strict=True))
        return {"select_k": Table(["k", *self.scores], rows)}

    def metrics(self) -> dict[str, Any]:
        scores = {name: values.tolist() for name, values in self.scores.items()}
        names = "best", "k_values", "dropped", "one_topic_perplexity", "optima"
        return {
            "topics": {"perplexity": scores["perplexity"][self.k_values.index(self.best)]},
            "select_k": {name: getattr(self, name) for name in names} | {"scores": scores},
        }

    def findings(self) -> list[Finding]:
        """The recommendation and its rule, then whatever should weaken trust in it."""
        best, at = self.best, self.k_values.index(self.best)
        perplexity = self.scores["perplexity"]
        rule = (
            f"Recommended: k={best}, with a perplexity of {perplexity[at]:,.1f} on unseen pieces (lower is "
            "better). One topic scores "
            f"{self.one_topic_perplexity:,.1f}, and the lowest is {perplexity.min():,.1f} at "
            f"k={self.optima['perplexity']}. More topics nearly always help a little, so the number is "
            f"doubled only while that brings {PRICE_OF_DOUBLING:.0%} of all there is to gain."
        )
        return [Finding(rule), *(Finding(text, True) for text in self._doubts(at)), *self._agreement(at)]

    def _merits(self, name: str) -> np.ndarray:
        return self.scores[name] * (1 if METRICS[name].higher_is_better else -1)

    def _agreement(self, at: int) -> list[Finding]:
        """A metric agrees if its optimum is the recommended k, or the next one tried on either side."""
        if len(self.k_values) == 1:
            return []
        others = {name: k for name, k in self.optima.items() if name != "perplexity"}
        near = {
            name: abs(self.k_values.index(k) - at) <= 1 and k / 2 < self.best < 2 * k
            for name, k in others.items()
        }
        if all(near.values()):
            return [Finding("The other metrics agree: each is best at or next to that k.")]
        apart = listed(f"{METRICS[name].title} at k={k}" for name, k in others.items() if not near[name])
        text = f"The metrics disagree. Best away from k={self.best}: {apart}."
        if any(near.values()):
            text += f" Best at or next to it: {listed(METRICS[name].title for name in near if near[name])}."
        return [Finding(f"{text} Read the topics at more than one k before choosing.", True)]

    def _doubts(self, at: int) -> list[str]:
        doubts = []
        if self.dropped:
            doubts.append(
                f"Left out k={listed(map(str, self.dropped))}: a fit needs at least as many training pieces "
                "and distinct words as topics."
            )
        if self.one_topic_perplexity < _NO_STRUCTURE * self.scores["perplexity"].min():
            doubts.append("No k predicts clearly better than one topic, so these words may hold no topics.")
        if len(self.k_values) == 1:
            doubts.append("Only one k was tried, so nothing was compared.")
        elif at == len(self.k_values) - 1:
            doubts.append("That is the largest k tried, so a larger one may predict better still.")
        elif at == 0 and self.best > 2:
            doubts.append("That is the smallest k tried, so a smaller one may do as well.")
        if "stability" in self.scores and (overlap := self.scores["stability"][at]) < _UNSTABLE:
            doubts.append(
                f"At k={self.best} the topics depend on the seed, the random start: "
                f"those of two runs overlap by {overlap:.0%}."
            )
        if self.heldout_pieces < _FEW_HELD_OUT:
            doubts.append(f"Perplexity is rough, with so few pieces held out ({self.heldout_pieces}).")
        if "Griffiths2004" not in self.scores:
            doubts.append("Griffiths2004 is not measured: the corpus has too many words for Gibbs sampling.")
        return doubts


class _Fit(NamedTuple):
    scores: dict[str, float]
    topic_words: np.ndarray
    device: str


def check_selection(model: TopicModel | None, k_values: Any, seeds: int) -> None:
    """Refuse bad settings, before any work."""
    if model is None:
        raise MuseletsError("model=none has no topics, so there is no k to choose: use lda or prodlda")
    if not isinstance(model, TopicModel) or "k" not in model.get_params():
        raise MuseletsError(f"{type(model).__name__} has no number of topics to choose: use lda or prodlda")
    check_whole("seeds", seeds, 1, 100)
    if k_values is not None:
        if not isinstance(k_values, list | tuple | range | np.ndarray) or not len(k_values):
            raise MuseletsError(f"k_values must be a list such as [2,4,8], not {k_values!r}")
        for k in k_values:
            check_whole("Each of k_values", k, 2)


def split_heldout(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and the grouped tenth, the same for every seed, on which k is judged."""
    if len(np.unique(groups)) < 3:
        raise MuseletsError("Choosing k needs at least three pieces, in different groups, to hold some out")
    return holdout(groups)


def select_k(
    counts: Any,
    k_values: Iterable[int] | None = None,
    *,
    model: TopicModel | None = None,
    groups: Any = None,
    heldout: Any = None,
    seeds: int = 3,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> KSelection:
    """Fit `model`, by default LDA, at each k with `seeds` seeds that count up from its own, on all cores.

    Perplexity is measured on `heldout`, or else on a tenth of `counts` that keeps each of `groups` whole. The
    other metrics describe the fits to the rest. At each k all are those of the seed that predicts best, since
    a fit stuck in a poor optimum says nothing about k.
    """
    model = LDA() if model is None else model
    check_selection(model, k_values, seeds)
    model = clone(model).single_fit()
    model.check()
    seed = model.get_params()["seed"]
    counts = checked_counts(counts)
    train, test = _split(counts, groups) if heldout is None else (counts, checked_counts(heldout))
    kept, dropped = _feasible(k_values, train)

    def judge(job: tuple[int, int]) -> _Fit:
        k, run = job
        # The fits run side by side, so each takes one process.
        return _judge(clone(model).set_params(k=k, seed=seed + run, devices=1, num_nodes=1), train, test)

    one_topic = LDA(1, accelerator="cpu").fit(train).perplexity(test)
    slowest_first = kept[::-1]  # so that the cores end together
    sampled = slowest_first if train.sum() <= _MOST_GIBBS_TOKENS else []
    done, total = count(1), len(kept) * seeds + len(sampled)
    on_progress(0, total)
    rows, fits, devices = {}, [], set()
    jobs = [(k, run) for k in slowest_first for run in range(seeds)]
    for fit in map_on_cores(judge, jobs, max_threads=threads_for(model)):
        fits.append(fit)
        devices.add(fit.device)
        if len(fits) == seeds:  # only one k's topics are held at a time
            rows[len(fit.topic_words)], fits = _combined(fits), []
        on_progress(next(done), total)
    for k, value in zip(sampled, map_on_cores(partial(_griffiths, train, seed), sampled), strict=True):
        rows[k]["Griffiths2004"] = value
        on_progress(next(done), total)
    scores = {name: np.array([rows[k][name] for k in kept]) for name in METRICS if name in rows[kept[0]]}
    return KSelection(kept, scores, one_topic, dropped, test.shape[0], "cuda" if "cuda" in devices else "cpu")


def _split(counts: sparse.csr_array, groups: Any) -> list[sparse.csr_array]:
    groups = np.arange(counts.shape[0]) if groups is None else np.asarray(groups)
    if groups.shape != counts.shape[:1]:
        raise MuseletsError(f"There are {counts.shape[0]:,} pieces but {groups.size:,} groups")
    return [counts[rows] for rows in split_heldout(groups)]


def _feasible(k_values: Iterable[int] | None, train: sparse.csr_array) -> tuple[list[int], list[int]]:
    """The values to try, and those that were asked for but cannot be fitted."""
    pieces, words = (int(np.count_nonzero(train.sum(axis=axis))) for axis in (1, 0))
    asked = DEFAULT_K_VALUES if k_values is None else sorted({int(k) for k in k_values})
    most = min(pieces, words, max(3, pieces // _PIECES_PER_TOPIC) if k_values is None else pieces)
    if asked[0] > most:
        raise MuseletsError(
            f"Even k={asked[0]} is too large: with a tenth held out, there are {pieces:,} pieces "
            f"and {words:,} distinct words to learn from"
        )
    return [k for k in asked if k <= most], [] if k_values is None else [k for k in asked if k > most]


def _judge(model: TopicModel, train: sparse.csr_array, test: sparse.csr_array) -> _Fit:
    mixtures, topic_words = model.fit_transform(train), model.topic_words_
    scores = {
        "perplexity": model.perplexity(test),
        "npmi": float(topic_metrics.npmi(topic_words, train).mean()),
        "diversity": topic_metrics.diversity(topic_words),
        "CaoJuan2009": topic_metrics.cao_juan_2009(topic_words),
        "Arun2010": topic_metrics.arun_2010(topic_words, mixtures, train.sum(axis=1, dtype=np.float64)),
        "Deveaud2014": topic_metrics.deveaud_2014(topic_words),
    }
    return _Fit(scores, topic_words, model.device_)


def _griffiths(train: sparse.csr_array, seed: int, k: int) -> float:
    """The metric is defined on Gibbs samples, so it gets a fit of its own, with ldatuning's priors."""
    sampler = LDA(k, 50 / k, 0.1, inference="gibbs", max_rounds=_GIBBS_ROUNDS, seed=seed, accelerator="cpu")
    return topic_metrics.griffiths_2004(sampler.fit(train).log_likelihoods_)


def _combined(fits: list[_Fit]) -> dict[str, float]:
    """One row of the table from all the fits at one k."""
    scores = min(fits, key=lambda fit: fit.scores["perplexity"]).scores
    if len(fits) == 1:
        return scores
    return scores | {"stability": topic_metrics.stability([fit.topic_words for fit in fits])}
