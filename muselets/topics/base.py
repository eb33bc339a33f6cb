"""What every topic model offers, and the held-out perplexity by which all are judged."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from muselets.checks import check_whole
from muselets.compiled import kernel
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.features import FeatureModel
from muselets.matrices import checked_matrix
from muselets.training.devices import check_devices, wants_gpu
from muselets.training.monitor import GRADIENT_OPTIONS, VALIDATION_OPTIONS, Monitor, check_trainer_options

if TYPE_CHECKING:
    from muselets.score import Piece
    from muselets.score.phrase import Phrase
    from muselets.words.occurrences import Occurrences

# Trainer arguments without effect on any topic model: each deals out its own batches, and uses no cuDNN.
UNUSED_OPTIONS = frozenset({"benchmark", "overfit_batches", "sync_batchnorm", "use_distributed_sampler"})
_ONE_BATCH_OPTIONS = {"limit_train_batches", "reload_dataloaders_every_n_epochs"}
UNUSED_BY_EM = UNUSED_OPTIONS | GRADIENT_OPTIONS | VALIDATION_OPTIONS | _ONE_BATCH_OPTIONS

_PRIOR = 0.1  # in document completion, whatever the model's own alpha, so that only the topics are judged
_TOLERANCE = 1e-5  # largest change in a proportion
_MAX_STEPS = 1000


class TopicModel(FeatureModel, ABC):
    """A model with `k` topics over a matrix of counts, pieces x words. A subclass adds `fit` and `transform`.

    Attributes
    ----------
    components_
        k x V non-negative weights. Topic 0 is the largest.
    seen_words_
        V flags: whether the word occurs in training.
    device_
        Where the fit ran: "cpu" or "cuda".
    recurrence_
        For each topic, the share of `n_fits_` fits that found it. None after a single fit.
    token_name
        What perplexity is per.
    """

    k: int
    components_: np.ndarray
    seen_words_: np.ndarray
    device_: str
    recurrence_: np.ndarray | None = None
    n_fits_ = 1
    token_name = "word"

    def check(self) -> None:
        check_whole("k", self.k, 1)

    @abstractmethod
    def fit(self, X: Any, y: Any = None, groups: Any = None, monitor: Monitor | None = None) -> Self:
        """Learn the topics. A model that validates keeps the pieces of each of `groups` on one side."""

    @abstractmethod
    def transform(self, X: Any) -> np.ndarray:
        """Each piece's topic proportions: pieces x k, with rows that sum to 1."""

    def single_fit(self) -> Self:
        """Do without a consensus, as do the many fits that are only scored and never shown."""
        return self

    @property
    def topic_words_(self) -> np.ndarray:
        """The probability of each word in each topic: k x V, with rows that sum to 1."""
        weights = self.components_.astype(np.float64)
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def n_features_in_(self) -> int:  # `fit` sets it, but a format-1 checkpoint does not hold it
        return self.components_.shape[1]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.topic_names() or [f"topic{n}" for n in range(len(self.components_))], object)

    def topic_names(self) -> list[str] | None:
        """The topics' names, if they have any beyond their numbers."""
        return None

    def own_word(self, topic: int, column: int) -> "tuple[str, Phrase] | None":
        """The name and notes of a column of `components_`, if that is not a word of the tokeniser."""
        return None

    def word_counts(self, X: Any) -> sparse.csr_array:
        """Pieces x words, with the columns of `components_`."""
        return X

    def locate(
        self, piece: "Piece", X: Any, words: "Occurrences", columns: np.ndarray, mixture: Any = None
    ) -> "tuple[Occurrences, np.ndarray]":
        """Each word's posterior, p(k | w, d) ∝ theta_dk beta_kw. `mixture` is theta_d, if it is at hand."""
        mixture = np.asarray(self.transform(X))[0] if mixture is None else mixture
        sizes = self.components_.sum(axis=1, dtype=np.float64)
        joint = self.components_.T[columns] / sizes * mixture + np.finfo(float).tiny
        return words, joint / joint.sum(axis=1, keepdims=True)

    def perplexity(self, heldout_counts: Any, seed: int = 0) -> float:
        """Held-out perplexity by document completion. Lower is better."""
        return self._perplexity(split_halves(self._new_counts(heldout_counts), self.seen_words_, seed))

    def unseen_share(self, heldout_counts: Any) -> float:
        """The share of held-out tokens that `perplexity` leaves out, as training never saw their words."""
        return split_halves(self._new_counts(heldout_counts), self.seen_words_).unseen_share

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-probability of a held-out token, for scikit-learn's searches. Higher is better."""
        return -float(np.log(self.perplexity(X)))

    def _perplexity(self, halves: "Halves") -> float:
        return halves.perplexity(self.topic_words_)

    def _training_counts(self, X: Any) -> tuple[sparse.csr_array, np.ndarray]:
        """Checked counts for `fit`, and the flags for `seen_words_`."""
        self.check()
        self.__dict__.pop("components_", None)  # if this fit fails, old topics must not meet the new width
        counts: sparse.csr_array = checked_matrix(self, X, reset=True, counts=True)
        if not (seen := seen_words(counts)).any():
            raise TooLittleDataError("The vocabulary is empty: no piece has any word to learn topics from.")
        limits = (counts.shape[0], "pieces", "sample"), (seen.sum(), "distinct words", "feature(s)")
        for size, things, noun in limits:
            if self.k > size:
                advice = "lower k" if size > 1 else f"1 {noun} cannot give several topics"
                raise TooLittleDataError(
                    f"k={self.k} is more than the number of {things} ({size}): {advice}."
                )
        return counts, seen

    def _new_counts(self, X: Any) -> sparse.csr_array:
        return checked_matrix(self, X, reset=False, counts=True)

    def _trainer_options(self) -> dict[str, Any]:
        """`trainer`, over the parameters that are also Trainer arguments."""
        own = {name: getattr(self, name, 1) for name in ("accelerator", "devices", "num_nodes")}
        return own | dict(getattr(self, "trainer", None) or {})

    def _check_trainer(self, unused: frozenset[str], one_process: str = "") -> None:
        """`one_process` is the message for a model that cannot use several."""
        check_trainer_options(getattr(self, "trainer", None), refused=unused)
        options = self._trainer_options()
        wants_gpu(options["accelerator"], work=0)
        check_devices(options["devices"], options["num_nodes"])
        if one_process and (options["devices"] not in (1, "auto") or options["num_nodes"] > 1):
            raise MuseletsError(one_process)
        for name in ("max_epochs", "max_steps"):
            if options.get(name) not in (None, -1):
                check_whole(f"trainer.{name}, unless -1,", options[name], 1)

    def _run(self, method: "EM", device: str, rounds: int, monitor: Monitor | None) -> None:
        """Under Lightning if there is anything to log, set or share. A Trainer outlasts a small fit."""
        options = {"max_epochs": rounds, "log_every_n_steps": 1} | self._trainer_options()
        limits = [limit for name in ("max_epochs", "max_steps") if (limit := options.get(name) or 0) > 0]
        method.initialise(min(limits, default=rounds))
        if not method.is_shardable:
            options["devices"] = 1  # for "auto"
        if monitor or getattr(self, "trainer", None) or (options["devices"], options["num_nodes"]) != (1, 1):
            from .em import fit_with_lightning

            fit_with_lightning(method, device, options, monitor)
            return
        for _ in range(rounds):
            method.advance()
            if method.has_converged():
                break

    def _hyperparameters(self) -> dict[str, Any]:
        """As plain numbers and strings, which loggers and snapshots take."""
        return {
            name: np.asarray(value).item() for name, value in self.get_params().items() if name != "trainer"
        }

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


class EM(ABC):
    """Learning in rounds over `counts`, without gradients. The settings are the estimator's parameters."""

    metric = "bound"  # the name under which the result of `round` is logged
    is_shardable = False  # if so, it has `leave_device()`, and `join(strategy)` in each process

    def __init__(self, counts: sparse.csr_array, settings: dict[str, Any]) -> None:
        self.counts, self.settings = counts, settings
        self.trace: list[list[float]] = []  # each round's metric, for each fit of a stack

    @abstractmethod
    def initialise(self, rounds: int) -> None:
        """Make ready for at most so many rounds."""

    @abstractmethod
    def round(self) -> Any: ...

    @abstractmethod
    def has_converged(self) -> Any: ...

    @abstractmethod
    def heldout_perplexity(self, X: Any) -> float: ...

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """This process's state between rounds. A snapshot restores it in place."""

    def advance(self) -> None:
        self.trace.append(np.atleast_1d(self.round()).tolist())
        if not np.isfinite(value := sum(self.trace[-1])):
            raise MuseletsError(f"The fit diverged: {self.metric} is {value} in round {len(self.trace)}")


def seen_words(counts: sparse.csr_array) -> np.ndarray:
    seen = np.zeros(counts.shape[1], dtype=bool)
    seen[counts.indices] = True
    return seen


@dataclass(frozen=True)
class Halves:
    """Held-out pieces for document completion: each one's tokens, split at random.

    One half gives the piece's topic proportions, and the other is scored under them. Words that training
    never saw are left out of both.
    """

    observed: sparse.csr_array
    scored: sparse.csr_array
    unseen_share: float  # of the held-out tokens

    def perplexity(self, topic_words: np.ndarray) -> float:
        """The perplexity of the scored halves under topics (k x V) whose rows sum to 1."""
        word_topics = np.ascontiguousarray(topic_words.T, dtype=np.float64)
        probabilities = np.empty(self.scored.nnz)
        work = np.empty((2, len(topic_words)))
        _complete(*_arrays(self.observed), *_arrays(self.scored)[:2], word_topics, work, probabilities)
        return self.perplexity_of(probabilities)

    def perplexity_of(self, probabilities: np.ndarray) -> float:
        """The perplexity, given the probability that a model gives to each entry of `scored.data`."""
        counts = self.scored.data
        return float(np.exp(-np.sum(counts * np.log(probabilities)) / counts.sum()))


def split_halves(heldout: sparse.csr_array, seen: np.ndarray, seed: int = 0) -> Halves:
    """Split held-out counts (pieces x V). `seen` marks the words that occur in training."""
    counts = heldout.data.astype(np.float64)
    known = np.where(seen[heldout.indices], counts, 0)
    rng = np.random.default_rng(seed)
    fraction, whole = np.modf(known)  # a fraction goes to one side, like a token
    observed = rng.binomial(whole.astype(np.int64), 0.5) + fraction * rng.integers(2, size=len(known))
    if not (known > observed).any():
        raise TooLittleDataError("The held-out pieces have too few known words to measure perplexity.")
    return Halves(
        observed=_with_values(heldout, observed),
        scored=_with_values(heldout, known - observed),
        unseen_share=float(1 - known.sum() / counts.sum()),
    )


def _with_values(pattern: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    matrix = sparse.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data


@kernel(fastmath=True, error_model="numpy")
def _complete(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    scored_starts: np.ndarray,
    scored_words: np.ndarray,
    word_topics: np.ndarray,
    work: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Fit each piece's theta to its observed half by EM, and give each scored word its probability."""
    k = word_topics.shape[1]
    theta, sums = work[0], work[1]
    for piece in range(len(starts) - 1):
        for j in range(k):
            theta[j] = 1 / k
        for _ in range(_MAX_STEPS):
            total = k * _PRIOR
            for j in range(k):
                sums[j] = 0
            for i in range(starts[piece], starts[piece + 1]):
                topics = word_topics[words[i]]
                probability = 0.0
                for j in range(k):
                    probability += theta[j] * topics[j]
                ratio = counts[i] / probability
                for j in range(k):
                    sums[j] += ratio * topics[j]
                total += counts[i]
            has_converged = True
            for j in range(k):
                updated = (_PRIOR + theta[j] * sums[j]) / total
                has_converged &= abs(updated - theta[j]) < _TOLERANCE
                theta[j] = updated
            if has_converged:
                break
        for i in range(scored_starts[piece], scored_starts[piece + 1]):
            probabilities[i] = 0
            for j in range(k):
                probabilities[i] += theta[j] * word_topics[scored_words[i], j]
