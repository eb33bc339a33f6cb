"""Performance words: how loud, how fast, how evenly, how joined and how pedalled the playing is."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from muselets.checks import check_choice
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.batch import Batch
from muselets.score.phrase import Phrase
from muselets.sentences import listed
from muselets.words.base import BatchTokeniser
from muselets.words.occurrences import Found
from muselets.words.performance.playing import has_dynamics, is_performed, measure
from muselets.words.performance.views import VIEWS, Scale
from muselets.words.style.tokeniser import StyleWords, check_views
from muselets.words.vocabulary import Tally
from muselets.words.weights import TfIdf

_STYLE_WEIGHT = 90  # of all the style views together, beside the weights in `VIEWS`


class PerformanceWeights(TfIdf):
    """`TfIdf` that fills in the performance views which a piece lacks, as a score lacks them all.

    Such a view gets the mean of the training pieces that have it, so that its absence speaks for no label.

    Parameters
    ----------
    use_idf, view_weights, square_root
        As for `TfIdf`.

    Attributes
    ----------
    means_ : scipy.sparse.csr_array of shape (n_performance_views, n_words)
        Each performance view's mean row.

    Examples
    --------
    >>> weights = PerformanceWeights(False, [1], True).fit(sparse.csr_array([[9.0, 16.0]]))
    >>> weights.transform(sparse.csr_array([[0.0, 0.0], [4.0, 0.0]])).toarray()
    array([[0.6, 0.8],
           [1. , 0. ]], dtype=float32)
    """

    means_: sparse.csr_array

    def fit(self, X: Any, y: object = None, views: np.ndarray | None = None) -> Self:
        super().fit(X, y, views)
        weights = super().transform(X)
        columns = np.flatnonzero(self.views_ < len(VIEWS)).astype(np.int32)
        view = self.views_[columns].astype(np.int32)
        means = weights.sum(axis=0)[columns] / np.maximum(self._has_views(weights).sum(axis=0), 1)[view]
        shape = len(VIEWS), len(self.views_)
        self.means_ = sparse.csr_array((means.astype(np.float32), (view, columns)), shape=shape)
        return self

    def transform(self, X: Any) -> sparse.csr_array:
        weights = super().transform(X)
        if not (lacking := ~self._has_views(weights)).any():
            return weights
        return weights + sparse.csr_array(lacking, dtype=np.float32) @ self.means_

    def _has_views(self, weights: sparse.csr_array) -> np.ndarray:
        """Pieces x performance views."""
        columns = np.flatnonzero(self.views_ < len(VIEWS))
        return weights[:, columns] @ np.eye(len(VIEWS), dtype=np.float32)[self.views_[columns]] > 0


class PerformanceWords(BatchTokeniser):
    """Words of loudness, speed, rubato, articulation, the spread of chords and pedalling.

    They come from MIDI files with dynamics or free timing. A score gives none.

    Parameters
    ----------
    style : bool, default=False
        Whether the views of `StyleWords` are added, as in `experiment=performance`.
    leave_out : sequence of str, default=()
        The names of views to do without.
    min_pieces : int, default=3
    max_share : float, default=1.0
    max_words : int or None, default=None
        The limits on the vocabulary, as for every `Tokeniser`.

    Attributes
    ----------
    vocabulary_ : Vocabulary

    Examples
    --------
    >>> PerformanceWords().spell(0, np.array([18]))
    'a note mf (velocity 72–75)'
    """

    relative = True
    description = (
        "A performance word says how a note, chord or passage is played: how loud, how fast, how joined "
        "or how pedalled. Loudness is in steps of MIDI velocity, from 1 to 127."
    )

    def __init__(
        self,
        style: bool = False,
        leave_out: Sequence[str] = (),
        min_pieces: int = 3,
        max_share: float = 1.0,
        max_words: int | None = None,
    ) -> None:
        self.style = style
        self.leave_out = leave_out
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words

    @property
    def views(self) -> tuple[str, ...]:
        own = tuple(view.name for view in VIEWS)
        return own + StyleWords().views if self.style else own

    def check(self) -> None:
        super().check()
        check_choice("words.style", self.style, (False, True))
        check_views("words.leave_out", self.leave_out, self.views, "loudness")
        if not any(self.weighting().view_weights or ()):
            raise MuseletsError("words.leave_out leaves no view")

    def weighting(self) -> PerformanceWeights:
        weights = [0.0 if view.name in self.leave_out else float(view.weight) for view in VIEWS]
        if style := self._style_words():
            shares = np.array(style.weighting().view_weights, float)
            weights += (_STYLE_WEIGHT * shares / shares.sum()).tolist()
        return PerformanceWeights(use_idf=False, view_weights=weights, square_root=True)

    def learn(self, pieces: Any) -> Tally:
        counted = self.tally(pieces)
        if not counted.counts.nnz and not self.style:
            raise MuseletsError(
                "words=performance needs MIDI files with dynamics or played timing, and these pieces have "
                "neither. For scores, use words=style"
            )
        return counted

    def find(self, batch: Batch) -> Iterator[Found]:
        measured = measure(batch)
        is_dynamic = np.array([is_performed(piece) and has_dynamics(piece) for piece in batch.pieces])
        for number, view in enumerate(VIEWS):
            if view.name not in self.leave_out:
                (piece, places), values = measured[view.name]
                found = Found.in_columns(list(map(Scale.symbols, view.scales, values)), piece, places)
                yield (found.take(is_dynamic[piece]) if view.needs_velocity else found).in_view(number)
        if style := self._style_words():
            for found in style.find(batch):
                found.words.view[:] += len(VIEWS)
                yield found

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        if view >= len(VIEWS):
            return StyleWords().decode(view - len(VIEWS), symbols)
        return VIEWS[view].example(*map(Scale.typical, VIEWS[view].scales, symbols.tolist()))

    def spell(self, view: int, symbols: np.ndarray) -> str:
        if view >= len(VIEWS):
            return StyleWords().spell(view - len(VIEWS), symbols)
        scales = zip(VIEWS[view].scales, symbols.tolist(), strict=True)
        return VIEWS[view].text.format(*(scale.names[symbol] for scale, symbol in scales))

    def _style_words(self) -> StyleWords | None:
        style = StyleWords(leave_out=[name for name in StyleWords().views if name in self.leave_out])
        return style if self.style and any(style.weighting().view_weights or ()) else None


def performance_notices(pieces: Sequence[Piece], labels: Sequence[str], words: object) -> list[str]:
    """What a run should say about performances among its pieces. `labels` has "" for a piece without one."""
    flags = np.array([(not piece.has_bars, is_performed(piece)) for piece in pieces], bool).reshape(-1, 2)
    unbarred, performed = flags.T
    notices = []
    if unbarred.any():
        notices.append(
            f"Pieces played freely, whose files have no real bars: {unbarred.sum():,} of {len(flags):,}. "
            "Their bars are stretches of time, and places in them are minutes and seconds."
        )
    if not isinstance(words, PerformanceWords) or performed.all():
        return notices
    label = np.array(labels, str)
    shares = {name: performed[label == name].mean() for name in sorted(set(labels) - {""})}
    if shares and max(shares.values()) - min(shares.values()) >= 0.5:
        middle = (max(shares.values()) + min(shares.values())) / 2
        lacking = [name for name, share in shares.items() if share < middle]
        notices.append(
            f"Only some labels have performance data: few or no pieces of {listed(lacking, 5)} do. "
            "The result may show how the files were made, and not the music. "
            "Compare it with experiment=attribution."
        )
    else:
        notices.append(
            f"Pieces without dynamics or played timing, which give no performance words: "
            f"{(~performed).sum():,} of {len(flags):,}."
        )
    return notices
