"""What all reports share: collecting figures and notation within a budget, and filling a template."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from markupsafe import Markup

from muselets.corpus import Corpus
from muselets.report.figures.drawing import Drawing
from muselets.report.notation.engraver import Drafted, Engraver, Engraving, Stretch
from muselets.report.notation.excerpts import MAX_EVENTS, word_sheet
from muselets.report.notation.sheet import Sheet
from muselets.score.phrase import Phrase
from muselets.sentences import Finding, counted

if TYPE_CHECKING:  # a search's page needs no scikit-learn
    from muselets.words.base import Tokeniser

_TEMPLATES = Path(__file__).with_name("templates")
NOTATION_BYTES = 3_000_000
_LONGEST_TEXT = 160


@dataclass(frozen=True)
class Report:
    html: str
    figures: dict[str, Drawing]  # by file name, without the extension
    main_figures: dict[str, Drawing]  # those for TensorBoard


class Word(NamedTuple):
    name: str
    note: str  # a figure to go with it, such as its probability
    music: Engraving | None
    is_set: bool  # of pitches that have no order


class Bars(NamedTuple):
    place: str
    music: Engraving | None


class Page:
    def __init__(self) -> None:
        self.figures: dict[str, Drawing] = {}
        self.left_out: list[str] = []
        self.engraver = Engraver()
        self._words: dict[Phrase, Engraving | None] = {}
        self._bytes = 0
        self._not_engraved = 0

    def word(self, name: str, phrase: Phrase, note: str = "") -> Word:
        if not phrase.has_rhythm and not any(event.pitches for event in phrase.events):
            return Word(name, note, None, False)
        if phrase not in self._words:
            self._words[phrase] = self._engrave(word_sheet(phrase))
        if len(phrase.events) > MAX_EVENTS:
            self.left_out.append(f"The notation of a word stops after {MAX_EVENTS} notes.")
        return Word(name, note, self._counted(self._words[phrase]), phrase.is_set)

    def bars(self, stretch: Stretch, drafted: Drafted | None = None) -> Bars:
        """`drafted` is what `draft_bars` gives for the stretch, if that is at hand."""
        place, draft = drafted or self.engraver.draft_bars(stretch)
        return Bars(place, self._counted(self.engraver.adopt(draft) if self.notation_left > 0 else None))

    @property
    def notation_left(self) -> float:
        """The share of the budget that is still free."""
        return 1 - self._bytes / NOTATION_BYTES

    def music(self, sheet: Sheet) -> Engraving | None:
        return self._counted(self._engrave(sheet))

    def limit(self, total: int, most: int, what: str, rest: str) -> None:
        """Tell the reader if only `most` of `total` things are shown. `what` has a {} for those numbers."""
        if total > most:
            self.left_out.append(f"{what.format(f'{most:,} of {total:,}')}; {rest}.")

    def render(
        self,
        template: str,
        corpus: Corpus,
        findings: Sequence[Finding],
        steps: dict[str, Any],
        main: Sequence[str] = (),
        **context: Any,
    ) -> Report:
        """The page lists the settings of the `steps`. `main` names the figures for TensorBoard."""
        if self._not_engraved:
            self.left_out.append(
                f"Not engraved, mostly to keep the page small: {counted(self._not_engraved, 'example')}."
            )
        script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
        page = _environment().get_template(f"{template}.html")
        html = page.render(
            source="the demo corpus" if corpus.root is None else corpus.root.resolve().name,
            findings=findings,
            method={name: _describe(step) for name, step in steps.items() if step is not None},
            figures=self.figures,
            left_out=list(dict.fromkeys(self.left_out)),
            glyphs=self.engraver.glyphs(),
            style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **context,
        )
        return Report(html, self.figures, {name: self.figures[name] for name in main if name in self.figures})

    def _engrave(self, sheet: Sheet) -> Engraving | None:
        return self.engraver.engrave(sheet) if self.notation_left > 0 else None

    def _counted(self, music: Engraving | None) -> Engraving | None:
        if music is None or self._bytes >= NOTATION_BYTES:
            self._not_engraved += 1
            return None
        self._bytes += music.size
        return music


def clipped(text: str) -> str:
    """Overlong text without its middle, since titles and paths often differ only at the end."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def piece_file(corpus: Corpus, row: int) -> str:
    return clipped(corpus.name(row))


def piece_title(corpus: Corpus, row: int) -> str:
    return clipped(" ".join(corpus.titles[row].split())) or piece_file(corpus, row)


def distinct_titles(corpus: Corpus) -> Callable[[int], str]:
    """Names a row by its title, and also by its file where other pieces have that title."""
    uses = Counter(corpus.titles)

    def title_of(row: int) -> str:
        title, file = piece_title(corpus, row), piece_file(corpus, row)
        return f"{title} ({file})" if uses[corpus.titles[row]] > 1 and title != file else title

    return title_of


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {
        "percent": lambda share, digits=0: f"{share:.{digits}%}",
        "number": "{:,}".format,
        "counted": counted,
        "clipped": clipped,
    }
    return environment


def steps_of(model: Any) -> dict[str, Any]:
    """Of a `MusicModel` or a `MusicRegressor`."""
    if hasattr(model, "regressor_"):
        return {"Words": model.words, "Model": model.topics, "Regressor": model.regressor_}
    return {"Words": model.words, "Model": model.feature_model} | model.named_classifiers


def explain_words(words: "Tokeniser") -> str:
    sentences = [words.description]
    if words.relative:
        sentences.append("A word shown by itself is one example of its pattern.")
    if getattr(words, "transpose", False):
        sentences.append("Words are given in C major or A minor, to which every piece was moved.")
    return " ".join(filter(None, sentences))


def _describe(step: Any) -> str:
    parameters = step.get_params(deep=False) if hasattr(step, "get_params") else getattr(step, "hparams", {})
    settings = ", ".join(
        f"{n}={_describe(value) if hasattr(value, 'hparams') else value}" for n, value in parameters.items()
    )
    return f"{type(step).__name__}({settings})"
