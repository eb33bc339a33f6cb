"""Plain sentences for the terminal and the report, and those that every command says of its corpus."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from muselets.corpus import Corpus


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def listed(names: Iterable[str], most: int = 8) -> str:
    *others, last = names = list(names)
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def corpus_findings(corpus: Corpus) -> list[Finding]:
    """What was read, and what was not."""
    labels = len(set(corpus.labels) - {""})
    text = f"Read {counted(len(corpus), 'piece')}" + " of the demo corpus" * (corpus.root is None)
    findings = [Finding(text + (f", with {counted(labels, 'label')}." if labels else ", without labels."))]
    if corpus.skipped:
        first = corpus.skipped[0]
        example = f"{first.path}{f', tune {first.tune}' * bool(first.tune)}: {first.reason.rstrip('.')}"
        such_as = ", such as" if len(corpus.skipped) > 1 else ":"
        findings.append(
            Finding(f"Skipped {len(corpus.skipped):,}{such_as} {example}. See skipped.csv.", True)
        )
    for kind, number in Counter(notice.kind for notice in corpus.notices).items():
        one = next(notice for notice in corpus.notices if notice.kind == kind)
        example = ": ".join(filter(None, [one.path, one.detail.rstrip(".")]))
        more = f" And {number - 1:,} more in notices.csv." * (number > 1)
        findings.append(Finding(f"{kind.capitalize()}: {example}.{more}", True))
    return findings
