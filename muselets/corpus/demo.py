"""The demo corpus, read from the files that music21 installs.

Each of four collections is put in order of file name and tune, and 100 pieces are taken at even steps.
"""

import importlib.util
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from muselets.corpus.labels import RowsByFile
from muselets.corpus.reading import Source
from muselets.corpus.table import Row
from muselets.errors import MuseletsError

PIECES_PER_LABEL = 100

# A line of music21's list of the chorales: Riemenschneider's number, BWV number, title.
_CHORALE = re.compile(r"\d+---\|\|---([^|]+?)---\|\|---([^|]+?)---\|\|")

Item = TypeVar("Item")


class _Pick(NamedTuple):
    path: Path
    title: str
    tune: str = ""
    text: bytes = b""  # of one tune from a tune book


def demo_folder() -> Path:
    spec = importlib.util.find_spec("music21")  # importing it would take longer than reading the demo
    folder = Path(spec.origin).parent / "corpus" if spec and spec.origin else None
    if not folder or not all((folder / name).is_dir() for name in ("essenFolksong", "ryansMammoth", "bach")):
        raise MuseletsError(
            "the demo corpus comes with music21, whose scores are not installed; set data.path"
        )
    return folder


def demo_sources() -> tuple[list[Source], RowsByFile]:
    folder = demo_folder()
    german = (
        pick for pick in _tunes(_files(folder / "essenFolksong", "erk*.abc")) if b"Deutschland" in pick.text
    )
    collections = {
        "Bach chorale": _evenly(_chorales(folder)),
        "Chinese song": _evenly(list(_tunes(_files(folder / "essenFolksong", "han*.abc")))),
        "Fiddle tune": list(_tunes(_evenly(_files(folder / "ryansMammoth", "*.abc")))),
        "German song": _evenly(list(german)),
    }
    rows: RowsByFile = defaultdict(list)
    texts = defaultdict(list)
    for label, picks in collections.items():
        for pick in picks:
            name = pick.path.relative_to(folder).as_posix()
            # Settings of one chorale or song share a title, but for case and punctuation.
            group = label + "/" + re.sub(r"\W", "", pick.title.casefold())
            rows[name].append(Row(0, name, label, group, pick.tune, pick.title))
            texts[name].append(pick.text)
    return [Source(name, folder / name, b"\n".join(texts[name]) or None) for name in sorted(rows)], dict(rows)


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=lambda path: path.name)


def _evenly(items: Sequence[Item]) -> list[Item]:
    count = min(PIECES_PER_LABEL, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def _tunes(books: Iterable[Path]) -> Iterator[_Pick]:
    """Cut tune books at their X: lines, so that only the chosen tunes are parsed."""
    for book in books:
        for rest in (b"\n" + book.read_bytes()).split(b"\nX:")[1:]:
            tune = rest.partition(b"\n")[0].strip().decode()
            title = rest.partition(b"\nT:")[2].partition(b"\n")[0].decode(errors="replace")
            yield _Pick(book, _readable(title), tune, b"X:" + rest + b"\n")


def _readable(title: str) -> str:
    name, _, dance = title.strip(" .\r").partition(" -- ")
    if name.endswith(")") and "(" not in name:  # Essen writes "Title, gloss)"
        name = name.partition(",")[0].rstrip(" )")
    name = string.capwords(name) if name.replace("Mc", "").isupper() else name
    return f"{name} ({dance.strip().lower()})" if dance else name


def _chorales(folder: Path) -> list[_Pick]:
    titles = dict(_CHORALE.findall((folder / "chorales.py").read_text(encoding="utf-8")))
    files = ((path, path.stem.removeprefix("bwv")) for path in _files(folder / "bach", "bwv*.mxl"))
    return [_Pick(path, titles[bwv]) for path, bwv in files if bwv in titles]
