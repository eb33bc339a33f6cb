"""What a comparison of numbers of topics found, and the rule that recommends one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from muselets.evaluation.sentences import Finding, listed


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
class KSelection:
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

    def findings(self) -> list[Finding]:
        """The recommendation and its rule, then whatever should weaken trust in it."""
        best, at = self.best, self.k_values.index(self.best)
        perplexity = self.scores["perplexity"]
        rule = (
            f"Recommended: k={best}, with held-out perplexity {perplexity[at]:,.1f}. One topic scores "
            f"{self.one_topic_perplexity:,.1f}, and the lowest is {perplexity.min():,.1f} at "
            f"k={self.optima['perplexity']}. The rule: take the lowest perplexity, after charging each "
            f"doubling of k {PRICE_OF_DOUBLING:.0%} of that whole gain."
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
                f"At k={self.best} the topics depend on the seed: those of two fits overlap by {overlap:.0%}."
            )
        if self.heldout_pieces < _FEW_HELD_OUT:
            doubts.append(f"Perplexity is rough, with so few pieces held out ({self.heldout_pieces}).")
        if "Griffiths2004" not in self.scores:
            doubts.append("Griffiths2004 is not measured: the corpus has too many words for Gibbs sampling.")
        return doubts
