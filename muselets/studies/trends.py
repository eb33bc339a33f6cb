"""Topics and words against a column of the label table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from muselets.corpus import Corpus
from muselets.corpus.columns import MIN_UNITS, read_column
from muselets.errors import MuseletsError
from muselets.evaluation.topic_summary import largest
from muselets.evaluation.trends import FALSE_DISCOVERY_RATE, Design, Effects, find_effects, plan_design
from muselets.matrices import Matrix
from muselets.pipeline.encoder import Encoded
from muselets.sentences import Finding, counted, listed
from muselets.studies.result import Result
from muselets.tables import Table
from muselets.words.base import Tokeniser
from muselets.words.vocabulary import Tally

MAX_WORDS = 10_000
WORDS_SHOWN = 12  # of each direction
_MIN_PIECES = 3
_HEADER = ["kind", "name", "view", "trend", "category", "effect", "effect_low", "effect_high", "per"]
_HEADER += ["mean_share", "explained", "p_value", "q_value"]
_PLURAL_VERBS = {"rises": "rise", "falls": "fall", "differs": "differ"}


class Family(NamedTuple):
    """Topics or words that are tested together."""

    kind: str  # "topic" or "word"
    names: list[str]
    views: list[str]
    columns: np.ndarray  # in the vocabulary, or among the topics
    shares: Matrix  # pieces x members
    effects: Effects


@dataclass(frozen=True, eq=False, repr=False)
class Trends(Result):
    """What `by` found. Its tables, metrics and findings are part of those of the study or dictionary."""

    corpus: Corpus
    design: Design
    tokeniser: Tokeniser
    topics: Family | None
    words: Family | None

    @property
    def families(self) -> list[Family]:
        return [family for family in (self.topics, self.words) if family]

    @property
    def directions(self) -> tuple[str, ...]:
        return ("rises", "falls") if self.design.categories is None else ("differs",)

    def shown(self, family: Family, direction: str) -> list[int]:
        """The clearest members with this trend, taking the categories, or else the views, in turn."""
        found = family.effects.strongest(direction).tolist()
        sets = family.views if self.design.categories is None else family.effects.category.tolist()
        taken: dict[object, int] = {}
        turn = {}
        for at in found:
            turn[at] = taken[sets[at]] = taken.get(sets[at], 0) + 1
        return sorted(found, key=turn.__getitem__)[:WORDS_SHOWN]

    def observed(self, family: Family, at: int) -> np.ndarray:
        """One member's share in each observation."""
        return self.design.observed(family.shares[:, [at]][self.design.rows])[:, 0]

    def category(self, family: Family, at: int) -> str:
        names = self.design.categories
        return "" if names is None else str(names[family.effects.category[at]])

    @property
    def effect_unit(self) -> str:
        """What an effect is, after "percentage points"."""
        design = self.design
        if design.categories is not None:
            return f"between the {design.column.name} that stands out most and the rest"
        if design.column.is_year:
            return f"per {counted(int(design.step), 'year')}" if design.step >= 1 else "per tenth of a year"
        return f"per {design.step:,g} of {design.column.name}"

    def effect_in_words(self, family: Family, at: int) -> str:
        """In percentage points, with the interval."""
        effects = family.effects
        values = 100 * np.array([effects.effect[at], effects.low[at], effects.high[at]])
        digits = int(np.clip(1 - np.floor(np.log10(max(np.nanmax(np.abs(values)), 1e-9))), 1, 6))
        effect, low, high = (f"{value:+.{digits}f}".replace("-", "−") for value in values)
        return f"{effect} ({low} to {high})" if self.design.can_test else effect

    def tables(self) -> dict[str, Table]:
        header = ["kind", "name", "at", "share", "share_low", "share_high"]
        return {"trends": Table(_HEADER, self._rows), "trend_curves": Table(header, self._curve_rows)}

    def metrics(self) -> dict[str, Any]:
        design = self.design
        found: dict[str, Any] = {
            "by": design.column.name,
            "pieces": len(design.rows),
            "unit": design.units.noun,
            "units": design.units.size,
            "within": design.strata and design.strata.noun,
            "false_discovery_rate": FALSE_DISCOVERY_RATE,
        }
        for family in self.families:
            counts = {each: len(family.effects.strongest(each)) for each in self.directions}
            tested = {"tested": len(family.names), "p_value": family.effects.family_p_value}
            found[f"{family.kind}s"] = tested | counts
        return {"trends": found}

    def findings(self) -> list[Finding]:
        design, name = self.design, self.design.column.name
        text = f"Against {name}, the {len(design.rows):,} pieces count as {design.units}"
        if design.strata:
            text += f", each compared only with others of the same {design.strata.noun}"
        findings = [Finding(f"{text}."), *design.column.findings(self.corpus)]
        if design.rare:
            findings.append(Finding(f"Left out, as each is in one group only: {listed(design.rare)}.", True))
        if not design.can_test or design.units.size < MIN_UNITS:
            text = f"{design.units} are too few to tell the {name} from whatever else sets them apart."
            if design.units.noun != "group":
                text += " If their works are independent of one another, set unit=group."
            findings.append(Finding(text, True))
        if design.can_test:
            findings += [Finding(self._summary(family)) for family in self.families]
            if any(family.effects.trend.any() for family in self.families):
                text = f"At most {FALSE_DISCOVERY_RATE:.0%} of the trends found are expected to be chance."
                findings.append(Finding(f"{text} See trends.csv."))
        return findings

    def _summary(self, family: Family) -> str:
        total, name, parts = counted(len(family.names), family.kind), self.design.column.name, []
        for direction in self.directions:
            if len(found := family.effects.strongest(direction)):
                verb = direction if len(found) == 1 else _PLURAL_VERBS[direction]
                names = listed(family.names[at] for at in sorted(found)) if family.kind == "topic" else ""
                parts.append(f"{len(found):,} {verb}" + (f" ({names})" if names else ""))
        if family.kind == "word":
            total = f"the {total} common enough to test"
        if not parts:
            return f"Of {total}, none changes with the {name} by more than chance would give."
        return f"Of {total}, {' and '.join(parts)} with the {name}."

    def _rows(self) -> Iterator[list[object]]:
        step = self.design.step if self.design.categories is None else None
        for family in self.families:
            e = family.effects
            order = np.lexsort((-e.explained, e.trend == "")) if family.kind == "word" else family.columns
            for at in order.tolist():
                low, high, p_value, q_value = _cells(e.low[at], e.high[at], e.p_value[at], e.q_value[at])
                yield [
                    *(family.kind, family.names[at], family.views[at], str(e.trend[at])),
                    *(self.category(family, at), e.effect[at], low, high, step),
                    *(e.mean[at], e.explained[at], p_value, q_value),
                ]

    def _curve_rows(self) -> Iterator[list[object]]:
        for family in self.families:
            members = [at for each in self.directions for at in self.shown(family, each)]
            for at in range(len(family.names)) if family.kind == "topic" else members:
                curve = self.design.curve(self.observed(family, at))
                for place, *shares in zip(curve.at.tolist(), *curve[1:], strict=True):
                    yield [family.kind, family.names[at], place, *_cells(*shares)]


def design_for(corpus: Corpus, by: str | None, unit: str | None) -> Design | None:
    """Check `by` and `unit` before any work."""
    if by is None and unit is not None:
        raise MuseletsError("unit would have no effect without by=COLUMN or target=COLUMN")
    return None if by is None else plan_design(corpus, read_column(corpus, by), unit)


def encoded_trends(corpus: Corpus, design: Design, encoded: Encoded) -> Trends:
    """Of the topics, if there are any, and of the words, if the model reads any."""
    words, topics, family = encoded.encoder.words, None, None
    if (mixtures := encoded.mixtures) is not None:
        names = encoded.topic_names
        effects = find_effects(design, mixtures)
        topics = Family("topic", names, [""] * len(names), np.arange(len(names)), mixtures, effects)
    if encoded.encoder.reads_words or topics is None:
        family = word_family(design, words, words.tally(encoded.prepared.words))
    return Trends(corpus, design, words, topics, family)


def word_family(design: Design, words: Tokeniser, tally: Tally) -> Family:
    """The most widespread words, each as a share of a piece's words of its own view.

    Which are tested does not depend on the column's values, so the choice costs no false discoveries.
    """
    counts, view = tally.restricted(words.vocabulary_), words.vocabulary_.words.view
    pieces = np.bincount(counts[design.rows].indices, minlength=counts.shape[1])
    columns = np.sort(largest(pieces, MAX_WORDS))
    columns = columns[pieces[columns] >= _MIN_PIECES]
    views = words.views or [""]
    totals = tally.counts @ (tally.vocabulary.words.view[:, None] == np.arange(len(views))).astype(np.float32)
    chosen = counts[:, columns].tocoo()
    rates = chosen.data / totals[chosen.row, view[columns][chosen.col]].astype(np.float64)
    shares = sparse.csc_array((rates, chosen.coords), shape=chosen.shape)
    names, kinds = [words.name(at) for at in columns.tolist()], [views[at] for at in view[columns].tolist()]
    return Family("word", names, kinds, columns, shares, find_effects(design, shares))


def _cells(*numbers: float) -> list[float | None]:
    return [None if np.isnan(number) else float(number) for number in numbers]
