"""The views side by side, as one kind of word."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse

from muselets.checks import check_choice
from muselets.errors import MuseletsError
from muselets.score import Piece
from muselets.score.batch import Batch, batches
from muselets.score.phrase import Phrase
from muselets.words.base import BatchTokeniser
from muselets.words.counting import tally_on_cores
from muselets.words.occurrences import Found
from muselets.words.parts import Parts, check_parts
from muselets.words.style.material import Material
from muselets.words.style.views import EXTRA, PORTABLE_FORMS, VIEWS
from muselets.words.vocabulary import Tally
from muselets.words.weights import TfIdf, balanced

_FORMAT_1_VIEWS = 24
# Some of these share their readings with the staves' lines.
_PREFIXES = {"treble": "top line: ", "bass": "bass line: "}


class StyleWords(BatchTokeniser):
    """Short melodic, rhythmic, harmonic and contrapuntal words, from pitches and times alone.

    Each kind of word is a view; docs/words.md lists them.

    Parameters
    ----------
    leave_out : sequence of str, default=()
        Views to do without. `pitches` and `spacing` take their portable forms with them.
    parts : "all", "top" or sequence of int or str, default="all"
        Every part, the highest sounding line, or parts by number and name.
    min_pieces, max_share, max_words
        The limits of the vocabulary, as in `Tokeniser`.
    extra : sequence of str, default=()
        Views to add, of those that are off by default, such as `rhythm` and `beat`.
    balance : bool, default=True
        Whether topic models get square roots of counts, with a fixed share for each view. On plain counts a
        few repeated figures, and the views with most words, own the topics.

    Attributes
    ----------
    vocabulary_ : Vocabulary
        The words, one for each column.

    Examples
    --------
    >>> import muselets
    >>> words = StyleWords().fit(muselets.load_corpus().pieces[:20])
    >>> "up tone, down semitone" in words.get_feature_names_out()
    True
    """

    relative = True
    description = "A word is a short pattern of melody, rhythm or harmony."

    def __init__(
        self,
        leave_out: Sequence[str] = (),
        parts: Parts = "all",
        min_pieces: int = 3,
        max_share: float = 1.0,
        max_words: int | None = None,
        extra: Sequence[str] = (),
        balance: bool = True,
    ) -> None:
        self.leave_out = leave_out
        self.parts = parts
        self.min_pieces = min_pieces
        self.max_share = max_share
        self.max_words = max_words
        self.extra = extra
        self.balance = balance

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(view.name for view in VIEWS)

    def check(self) -> None:
        super().check()
        check_parts(self.parts)
        check_views("words.leave_out", self.leave_out, self.views, "pitches")
        check_views("words.extra", self.extra, EXTRA, "rhythm")
        check_choice("words.balance", self.balance, (True, False))
        if not self._chosen():
            raise MuseletsError("words.leave_out leaves no view")

    def weighting(self) -> TfIdf:
        """Style lies in how often common things are done, so rare words get no extra weight."""
        chosen = self._chosen()
        weights = [view.weight if number in chosen else 0 for number, view in enumerate(VIEWS)]
        return TfIdf(use_idf=False, view_weights=weights, square_root=True)

    def topic_counts(self, counts: sparse.csr_array) -> sparse.csr_array:
        shares = np.sqrt(np.array(self.weighting().view_weights))
        return balanced(counts, self.vocabulary_.words.view, shares) if self.balance else counts

    def find(self, batch: Batch) -> Iterator[Found]:
        return find_views(batch, self._chosen(), self.parts)

    def decode(self, view: int, symbols: np.ndarray) -> Phrase:
        return VIEWS[view].read(*symbols.tolist())[0]

    def spell(self, view: int, symbols: np.ndarray) -> str:
        chosen = VIEWS[view]
        return f"{_PREFIXES.get(chosen.material, '')}{chosen.read(*symbols.tolist())[1]}"

    def _chosen(self) -> list[int]:
        """The numbers of the views in use."""
        unused = set(EXTRA) - set(self.extra)
        for name in self.leave_out:
            unused |= {name, *PORTABLE_FORMS.get(name, ())}
        return [number for number, view in enumerate(VIEWS) if view.name not in unused]


def check_views(setting: str, names: Sequence[str], choices: Sequence[str], example: str) -> None:
    if not isinstance(names, list | tuple):
        raise MuseletsError(f"{setting} must be a list such as [{example}], not {names!r}")
    for name in names:
        check_choice(f"Each name in {setting}", name, choices)


def find_views(batch: Batch, numbers: Sequence[int], parts: Parts = "all") -> Iterator[Found]:
    """The words of each of these views in turn."""
    material = Material(batch, parts)
    for number in numbers:
        yield VIEWS[number].find(getattr(material, VIEWS[number].material)).in_view(number)


def tally_views(pieces: Iterable[Piece], numbers: Sequence[int]) -> Tally:
    return tally_on_cores(lambda batch: find_views(batch, numbers), batches(pieces))


def format_1_settings(leave_out: Sequence[str]) -> dict[str, list[str]]:
    """The settings that give the words of a format-1 checkpoint, which knew only the first views."""
    return {"leave_out": [*leave_out, *(view.name for view in VIEWS[_FORMAT_1_VIEWS:])], "extra": list(EXTRA)}
