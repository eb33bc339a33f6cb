"""What all tokenisers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from muselets.checks import check_choice, check_number, check_whole
from muselets.errors import MuseletsError, TooLittleDataError
from muselets.score import Piece
from muselets.score.batch import Batch, BatchNotes, batches, spans
from muselets.score.phrase import Phrase
from muselets.words.counting import side_by_side, tally_on_cores
from muselets.words.occurrences import ALL_PARTS, Found, Occurrences, shared
from muselets.words.parts import Parts, check_parts
from muselets.words.vocabulary import Tally, Vocabulary
from muselets.words.weights import Counts, SparseOutput, TfIdf


class Tokeniser(SparseOutput, TransformerMixin, BaseEstimator, ABC):
    """Turns pieces into a sparse matrix of word counts. A subclass needs only `occurrences`.

    Wherever pieces are taken, so are rows of `prepare(pieces)`.

    Parameters
    ----------
    min_pieces : int
        The vocabulary keeps words that occur in at least this many pieces.
    max_share : float
        It drops words that occur in more than this share of the pieces.
    max_words : int or None
        Of the rest, it keeps this many of the commonest.

    Attributes
    ----------
    vocabulary_ : Vocabulary
        The words, one for each column.
    """

    min_pieces: int = 1
    max_share: float = 1.0
    max_words: int | None = None
    vocabulary_: Vocabulary

    # Whether words mean something on any starting note and at any tempo, so that notes shown are examples.
    relative: ClassVar[bool] = False
    description: ClassVar[str] = ""  # what a word is, in a sentence for the report

    @abstractmethod
    def occurrences(self, piece: Piece) -> Occurrences:
        """Every word of the piece, in or out of the vocabulary."""

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        """The notes that a word stands for. Without them, the report shows only its name."""
        return Phrase((), has_rhythm=False)

    def spell(self, view: int, symbols: np.ndarray) -> str:
        """The word as a musician reads it."""
        return str(self.decode(view, symbols)) or " ".join(map(str, symbols))

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the families of words; empty where there is only one."""
        return ()

    def weighting(self) -> TfIdf:
        """How to weigh the counts for a classifier."""
        return TfIdf()

    def topic_counts(self, counts: Any) -> Any:
        """The counts as a topic model should weigh them."""
        return counts

    def check(self) -> None:
        """Refuse bad settings."""
        check_whole("words.min_pieces", self.min_pieces, 1)
        check_number("words.max_share", self.max_share, 0, 1)
        if self.max_words is not None:
            check_whole("words.max_words", self.max_words, 1)

    def prepare(self, pieces: Sequence[Piece]) -> Any:
        """Do, once for all folds, the work that learns nothing. Index the result with an array of rows."""
        self.check()
        return self._tally(batches(require_pieces(pieces)))

    def _tally(self, batches: Iterable[Batch]) -> Tally:
        # `occurrences` may keep state, so it is called in order on this thread. Other threads only count.
        found = ([self.occurrences(piece).runs() for piece in batch.pieces] for batch in batches)
        return tally_on_cores(side_by_side, found)

    def tally(self, pieces: Any) -> Tally:
        """Count every word, in or out of the vocabulary."""
        return pieces if isinstance(pieces, Tally) else self.prepare(pieces)

    def learn(self, pieces: Any) -> Tally:
        """Learn what counts as a word, where that depends on the corpus, and count the words."""
        return self.tally(pieces)

    def fit(self, X: Any, y: object = None) -> Self:
        self.fit_tally(X)
        return self

    def fit_transform(self, X: Any, y: object = None) -> Counts:
        return self.counts(self.fit_tally(X))

    def transform(self, X: Any) -> Counts:
        check_is_fitted(self, "vocabulary_")
        return self.counts(self.tally(X))

    def counts(self, counted: Tally) -> Counts:
        """The counts of the vocabulary's words."""
        counts = Counts(counted.restricted(self.vocabulary_))
        counts.views, counts.weighting = self.vocabulary_.words.view, self.weighting()
        if type(counts.weighting) is TfIdf and counts.weighting.square_root:  # a subclass may learn more
            counts.totals = counted.view_totals()
        return counts

    def phrase(self, column: int) -> Phrase:
        words = self.vocabulary_.words
        return self.decode(int(words.view[column]), words.word(column))

    def name(self, column: int) -> str:
        words = self.vocabulary_.words
        return self.spell(int(words.view[column]), words.word(column))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array([self.name(column) for column in range(len(self.vocabulary_))], object)

    def fit_tally(self, pieces: Any) -> Tally:
        """Fit, and return the counts of every word, in or out of the vocabulary."""
        counted = self.learn(pieces)
        self.vocabulary_ = counted.frequent(self.min_pieces, self.max_share, self.max_words)
        if len(self.vocabulary_):
            return counted
        if not counted.counts.nnz:
            raise TooLittleDataError(
                "The vocabulary is empty: these pieces give no words with these word settings"
            )
        raise TooLittleDataError(
            f"The vocabulary is empty: no word is in {self.min_pieces} or more of {len(counted):,} pieces "
            f"and at most {self.max_share:.0%} of them. Change words.min_pieces or words.max_share"
        )


class BatchTokeniser(Tokeniser):
    """A tokeniser that finds the words of many pieces at once, and so makes them on all cores."""

    @abstractmethod
    def find(self, batch: Batch) -> Iterator[Found]:
        """Every word of the batch, in one or more lots. Several threads call this at once."""

    def occurrences(self, piece: Piece) -> Occurrences:
        return Occurrences.joined([found.occurrences() for found in self.find(Batch([piece]))])

    def _tally(self, batches: Iterable[Batch]) -> Tally:
        if type(self).occurrences is not BatchTokeniser.occurrences:  # a subclass has words of its own
            return super()._tally(batches)
        return tally_on_cores(self.find, batches)


class BarWords(BatchTokeniser):
    """What the dictionary paper's two kinds of word share: each is one bar."""

    transpose: bool
    empty_bars: bool
    parts: Parts

    def check(self) -> None:
        super().check()
        check_choice("words.transpose", self.transpose, (True, False))
        check_choice("words.empty_bars", self.empty_bars, (True, False))
        check_parts(self.parts)

    def _one_per_bar(self, batch: Batch, notes: BatchNotes, symbols: np.ndarray) -> Found:
        """Make words of `symbols`, bars x word length, in which 0 is silence."""
        bars, length = batch.bars, symbols.shape[1]
        bar = np.flatnonzero(symbols.any(axis=1) | (self.empty_bars & (bars.duration > 0)))
        piece = batch.piece_of_bar[bar]

        def places() -> dict[str, Any]:
            part, (first, _) = np.full(len(batch), ALL_PARTS), spans(notes.piece)
            part[notes.piece[first]] = shared(notes.part, first)
            span = {"start": bars.onset[bar], "end": bars.onset[bar] + bars.duration[bar]}
            return {"part": part[piece], "bar": bar - batch.first_bar[piece], **span}

        return Found.of(symbols.ravel(), bar * length, length, piece, places)


def check_tokeniser(words: Any) -> None:
    if not isinstance(words, Tokeniser):
        raise MuseletsError(
            f"words must be a muselets.Tokeniser, and {type(words).__name__} is not one. "
            "A transformer of pieces goes in the place of the model, with reads = 'pieces'"
        )
    words.check()


def require_pieces(pieces: Any) -> Sequence[Piece]:
    """Pieces as a sequence, from a list, an array or a pandas Series."""
    if hasattr(pieces, "tolist"):
        pieces = pieces.tolist()
    if not (isinstance(pieces, Sequence) and len(pieces) and isinstance(pieces[0], Piece)):
        raise MuseletsError("Expected a list of one or more pieces, as `muselets.read` returns")
    return pieces
