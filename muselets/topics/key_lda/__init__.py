"""Key-profile LDA: one hidden key per bar, and a learned profile for each mode."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from muselets.checks import check_number, check_whole
from muselets.errors import MuseletsError
from muselets.matrices import checked_counts
from muselets.score import Piece
from muselets.score.key import KRUMHANSL_KESSLER, Key, all_keys, estimate_key, semitones
from muselets.score.phrase import Event, Phrase
from muselets.score.piece import Notes
from muselets.score.spelling import chromatic_scale
from muselets.tables import Table, piece_table
from muselets.training.devices import wants_gpu
from muselets.training.monitor import Monitor
from muselets.words.occurrences import Occurrences

from ..base import UNUSED_BY_EM, TopicModel

if TYPE_CHECKING:
    from muselets.corpus import Corpus

NO_KEY = -1
_SAMPLE_BARS = 100_000  # ample for the 24 numbers that are learned
_TOGETHER = 0.1  # quarter notes within which played notes start together


class BarCounts(sparse.csr_array):
    """A row per piece, which counts its notes in column 12 * bar + pitch class. The width means nothing.

    It is a type of its own so that word counts cannot be taken for it.

    Attributes
    ----------
    bass
        Of the same shape, with a 1 for the lowest note of each bar's first chord; None if unknown.
    """

    bass: sparse.csr_array | None = None

    def __getitem__(self, key: Any) -> Any:
        chosen = super().__getitem__(key)
        if self.bass is not None and sparse.issparse(chosen):
            chosen.bass = self.bass[key]
        return chosen


class KeyLDA(TopicModel):
    """Finds the key of each bar and piece from the notes alone (after Hu and Saul 2009).

    The 24 topics are the keys, in the order of `Key.number`. Every method takes a list of pieces, or rows of
    the `BarCounts` that `observe` makes of them.

    Parameters
    ----------
    alpha : float, default=0.1
        The Dirichlet prior on a piece's keys. Larger lets it modulate more freely.
    eta : float, default=0.1
        Added to each profile's counts.
    bar_notes : float or None, default=5
        A bar counts for at most this many notes, or None for all. Its notes are far from independent, and at
        full weight the topics turn into chords.
    prior_notes : int, default=500
        The weight, in notes, that each of Krumhansl and Kessler's profiles keeps in the fit, so that a small
        corpus cannot pull them far.
    max_rounds : int, default=50
        The most EM rounds.
    seed : int, default=0
        Picks the sample of a large corpus from which the profiles are learned.
    accelerator : str, default="auto"
        "auto", "cpu", or "gpu" ("cuda"). The sample is small, so "auto" is the CPU.
    trainer : dict or None, default=None
        Arguments for Lightning's Trainer, which override the above. An epoch or step is one round.
    change_cost : float or None, default=4.0
        What a change of key between bars costs, as a log-probability. Larger gives longer stretches in one
        key. With None each bar chooses its key by itself, as in the paper.

    Attributes
    ----------
    profiles_
        2 x 12 probabilities: major and minor, tonic first.
    components_
        24 x 12: the profiles in each key.
    n_rounds_
        The EM rounds that the fit took.

    Examples
    --------
    >>> model = KeyLDA().fit(pieces)
    >>> [str(Key.numbered(number)) for number in model.keys(pieces[:2])]
    ['G major', 'E minor']
    """

    k = 24
    reads = "pieces"
    token_name = "note"

    def __init__(
        self,
        alpha: float = 0.1,
        eta: float = 0.1,
        bar_notes: float | None = 5,
        prior_notes: int = 500,
        max_rounds: int = 50,
        seed: int = 0,
        accelerator: str = "auto",
        trainer: dict[str, Any] | None = None,
        change_cost: float | None = 4.0,
    ) -> None:
        self.alpha = alpha
        self.eta = eta
        self.bar_notes = bar_notes
        self.prior_notes = prior_notes
        self.max_rounds = max_rounds
        self.seed = seed
        self.accelerator = accelerator
        self.trainer = trainer
        self.change_cost = change_cost

    @staticmethod
    def observe(pieces: Sequence[Piece]) -> BarCounts:
        """How many notes of each pitch class start in each bar, and the bass over which it opens."""
        if not _are_pieces(pieces):
            raise MuseletsError(
                "KeyLDA takes a list of pieces, or rows of KeyLDA.observe(pieces), not word counts"
            )
        columns, counts, basses, bars = [], [], [], 1
        for piece in pieces:
            notes = piece.notes.pitched()
            found = np.unique(12 * notes.bar + semitones(notes.pitch) % 12, return_counts=True)
            columns.append(found[0].astype(np.int32))
            counts.append(found[1].astype(np.float32))
            basses.append(_opening_basses(notes))
            bars = max(bars, len(piece.bars))

        def rows(values: np.ndarray, places: list[np.ndarray]) -> tuple[Any, ...]:
            starts = np.cumsum([0, *map(len, places)])
            return (values, np.concatenate(places), starts), (len(pieces), 12 * bars)

        observed = BarCounts(*rows(np.concatenate(counts), columns))
        observed.bass = sparse.csr_array(*rows(np.ones(sum(map(len, basses)), np.float32), basses))
        return observed

    def prepare(self, pieces: Sequence[Piece]) -> BarCounts:
        return self.observe(pieces)

    def check(self) -> None:
        check_number("model.alpha", self.alpha, 1e-6, 1e3)
        check_number("model.eta", self.eta, 1e-6, 1e6)
        if self.bar_notes is not None:
            check_number("model.bar_notes", self.bar_notes, 0, 1e6)
        if self.change_cost is not None:
            check_number("model.change_cost", self.change_cost, 0, 100)
        check_whole("model.prior_notes", self.prior_notes, 0, 10**9)
        check_whole("model.max_rounds", self.max_rounds, 1)
        check_whole("seed", self.seed, 0)
        self._check_trainer(UNUSED_BY_EM, "model=key_lda runs in one process: set trainer.devices=1")

    def fit(self, X: Any, y: Any = None, groups: Any = None, monitor: Monitor | None = None) -> Self:
        """Learn the two profiles. `y` and `groups` are ignored."""
        from .inference import KeyEM

        self.check()
        notes = _sample(checked_bars(X), self.seed)
        if not notes.nnz:
            raise MuseletsError("No piece has any pitched note to learn keys from")
        self.device_ = "cuda" if wants_gpu(self._trainer_options()["accelerator"], work=0) else "cpu"
        method = KeyEM(notes, self._hyperparameters(), self.device_)
        self._run(method, self.device_, self.max_rounds, monitor)
        self.profiles_, self.n_rounds_ = method.profiles.cpu().numpy(), len(method.trace)
        self.components_, self.seen_words_ = all_keys(self.profiles_), np.ones(12, bool)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Each piece's shares of the 24 keys."""
        notes = self._new_counts(X)
        shares = np.empty((notes.shape[0], self.k))
        for rows, gamma, _ in self._posteriors(notes):
            shares[rows] = gamma
        return shares / shares.sum(axis=1, keepdims=True)

    def keys(self, X: Any) -> np.ndarray:
        """Each piece's `Key.number`, or -1 if it has no notes."""
        notes = self._new_counts(X)
        keys = np.empty(notes.shape[0], np.int64)
        for rows, _, phi in self._independent_bars(notes):
            keys[rows] = _home_keys(phi)
        return keys

    def bar_keys(self, X: Any) -> list[np.ndarray]:
        """For each piece, the `Key.number` of each bar, or -1 where no note starts."""
        return [_likeliest(phi) for phi in self._each_piece(X)]

    def bar_posteriors(self, piece: Any) -> np.ndarray:
        """One piece's bars x 24 probabilities of keys, all 0 for a bar in which no note starts."""
        if getattr(piece, "ndim", 2) == 1 and sparse.issparse(piece):  # SciPy gives one row another type
            bass, piece = getattr(piece, "bass", None), BarCounts(piece.reshape(1, -1))
            piece.bass = None if bass is None else sparse.csr_array(bass.reshape(1, -1))
        found = self._each_piece([piece] if isinstance(piece, Piece) else piece)
        if len(found) != 1:
            raise MuseletsError(f"bar_posteriors takes one piece, not {len(found):,}")
        return found[0]

    def perplexity(self, heldout_counts: Any, seed: int = 0) -> float:
        """Per note: half of the notes give the bars' keys, which predict the rest. Guessing scores 12."""
        from .inference import completion_perplexity

        notes = self._new_counts(heldout_counts)
        return completion_perplexity(notes, self.components_, self.alpha, self.bar_notes, seed)

    def unseen_share(self, heldout_counts: Any) -> float:
        return 0.0  # every key gives every pitch class a probability

    def topic_names(self) -> list[str]:
        return [str(Key.numbered(number)) for number in range(self.k)]

    def own_word(self, topic: int, column: int) -> tuple[str, Phrase]:
        """A pitch class, spelled in the topic's key."""
        pitch = chromatic_scale(Key.numbered(topic))[column]
        return pitch.name, Phrase((Event((pitch,)),), has_rhythm=False)

    def word_counts(self, X: Any) -> sparse.csr_array:
        notes = checked_bars(X).tocoo()
        return sparse.csr_array((notes.data, (notes.row, notes.col % 12)), (notes.shape[0], 12))

    def locate(
        self, piece: Piece, X: Any, words: Occurrences, columns: np.ndarray, mixture: Any = None
    ) -> tuple[Occurrences, np.ndarray]:
        """The bars in which a note starts, as occurrences without symbols, and each one's phi."""
        phi = self.bar_posteriors(X)
        bar = np.flatnonzero(phi.any(axis=1))
        start, duration = piece.bars.onset[bar], piece.bars.duration[bar]
        return Occurrences.of(bar[:0], 0 * bar, 0, bar=bar, start=start, end=start + duration), phi[bar]

    def tables(self, corpus: "Corpus", X: Any) -> dict[str, Table]:
        """Each piece's key beside Krumhansl-Schmuckler's, each bar's key, and the profiles."""
        keys = [Key.numbered(number) for number in self.keys(X)]  # every piece of a corpus has pitched notes
        baseline = [estimate_key(piece.notes, KRUMHANSL_KESSLER) for piece in corpus.pieces]
        agreement = float(np.mean([key == other for key, other in zip(keys, baseline, strict=True)]))

        def bar_rows() -> Iterator[list[Any]]:
            for row, numbers in enumerate(self.bar_keys(X)):
                printed = corpus.pieces[row].bars.number
                for bar in np.flatnonzero(numbers != NO_KEY):
                    key = Key.numbered(numbers[bar])
                    yield [corpus.paths[row], corpus.tunes[row], printed[bar], key.tonic, key.mode, str(key)]

        columns: dict[str, list[Any]] = {
            "tonic": [key.tonic for key in keys],
            "mode": [key.mode for key in keys],
            "key": list(map(str, keys)),
            "krumhansl_schmuckler": list(map(str, baseline)),
        }
        metrics = {"agreement_with_krumhansl_schmuckler": agreement}
        note = (
            f"Keys are in keys.csv. Krumhansl-Schmuckler, the baseline, agrees on {agreement:.0%} of pieces."
        )
        profiles = [[step, *pair] for step, pair in enumerate(self.profiles_.T.tolist())]
        return {
            "keys": replace(piece_table(corpus, columns), metrics=metrics, note=note),
            "bar_keys": Table(["path", "tune", "bar", "tonic", "mode", "key"], bar_rows),
            "key_profiles": Table(["semitones_above_tonic", "major", "minor"], profiles),
        }

    def _new_counts(self, X: Any) -> BarCounts:
        check_is_fitted(self)
        return checked_bars(X)

    def _each_piece(self, X: Any) -> list[np.ndarray]:
        notes = self._new_counts(X)
        # Only a piece knows of the empty bars at its end.
        lengths = [len(piece.bars) for piece in X] if _are_pieces(X) else count_bars(notes)
        found = [np.zeros((length, self.k), np.float32) for length in lengths]
        for rows, _, phi in self._posteriors(notes):
            for row, own in zip(rows, phi, strict=True):
                found[row][: len(own)] = own[: lengths[row]]
        return found

    def _posteriors(self, notes: BarCounts) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows of each batch, with their gamma and phi."""
        from .inference import by_bar
        from .persistence import persistent_keys

        bass = sparse.csr_array(notes.shape, dtype=np.float32) if notes.bass is None else notes.bass
        for rows, gamma, phi in self._independent_bars(notes):
            if self.change_cost is not None:
                heard, lowest = (by_bar(each[rows], phi.shape[1]) for each in (notes, bass))
                phi = persistent_keys(heard, lowest, _home_keys(phi), self.components_, self.change_cost)
                gamma = self.alpha + phi.sum(axis=1)
            yield rows, gamma, phi

    def _independent_bars(self, notes: BarCounts) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        from .inference import infer

        return infer(notes, self.components_, self.alpha, self.bar_notes)


def checked_bars(X: Any) -> BarCounts:
    """Pieces or `BarCounts` as checked counts that are a whole number of bars wide."""
    observed = X if isinstance(X, BarCounts) else KeyLDA.observe(X)

    def widened(matrix: sparse.csr_array) -> tuple[Any, ...]:
        bars = max(1, -(-matrix.shape[1] // 12))
        return (matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], 12 * bars)

    notes = BarCounts(*widened(checked_counts(observed)))
    notes.bass = None if observed.bass is None else sparse.csr_array(*widened(observed.bass))
    return notes


def count_bars(notes: sparse.csr_array) -> np.ndarray:
    """The number of bars in each row, up to the last that has notes."""
    bars = np.zeros(notes.shape[0], np.int64)
    has_notes = np.diff(notes.indptr) > 0
    bars[has_notes] = notes.indices[notes.indptr[1:][has_notes] - 1] // 12 + 1
    return bars


def _opening_basses(notes: Notes) -> np.ndarray:
    """The column of the lowest note in each bar's first chord."""
    _, first, bar = np.unique(notes.bar, return_index=True, return_inverse=True)
    opens = notes.onset < notes.onset[first][bar] + _TOGETHER
    lowest = np.full(len(first), np.inf)
    np.minimum.at(lowest, bar[opens], notes.pitch[opens])
    return (12 * notes.bar[first] + semitones(lowest) % 12).astype(np.int32)


def _home_keys(phi: np.ndarray) -> np.ndarray:
    """The bars vote, each weighted by its squared distance from the middle: music leaves home and returns."""
    has_notes = phi.any(axis=2)
    total = has_notes.sum(axis=1, keepdims=True)
    # The twelfth makes this the mean over the bar's width, so the middle bar keeps a vote.
    weights = (has_notes.cumsum(axis=1) - (total + 1) / 2) ** 2 + 1 / 12
    return _likeliest(np.einsum("pb,pbk->pk", weights, phi))


def _are_pieces(X: Any) -> bool:
    return np.iterable(X) and isinstance(next(iter(X), None), Piece)


def _sample(notes: sparse.csr_array, seed: int) -> sparse.csr_array:
    """Pieces with notes, drawn at random until they have enough bars."""
    lengths = count_bars(notes)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(lengths))
    return notes[np.sort(order[: np.searchsorted(lengths[order].cumsum(), _SAMPLE_BARS) + 1])]


def _likeliest(weights: np.ndarray) -> np.ndarray:
    return np.where(weights.any(axis=-1), weights.argmax(axis=-1), NO_KEY)
