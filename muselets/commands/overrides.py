"""Checking overrides, and quoting the paths, labels and queries that Hydra would reject or misread.

Its grammar rejects `Dvořák`, `(` and `~`, reads `Bach, J.S.` as a sweep, and `2024` as a number.
"""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

from muselets.errors import MuseletsError

INPUT_PATHS = ("data.path", "data.labels", "data.test_path", "checkpoint", "like", "resume")
_TEXTS = {"output_dir", "cache_dir", "checkpoint_dir", "query"}
_NEEDED = {"words", "model", "classifier", "checkpoint_dir"}
_SECTIONS = {"data": "path=scores", "cv": "folds=5", "trainer": "accelerator=gpu", "grid": "n=[2,3]"}
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*(?:,|$)""")


def checked_override(argument: str) -> str:
    """Refuse what Hydra accepts but no command can use. Sections take no new keys, even with `+`."""
    name, _, value = argument.partition("=")
    key = name.lstrip("+~")
    if (name.startswith("~") and not key.startswith("hydra")) or (key in _NEEDED and value in ("", "null")):
        raise MuseletsError(f"{key} needs a value; see --help")
    if key in _SECTIONS and not value.startswith("{") and (key, value) != ("grid", "null"):
        raise MuseletsError(f"{key} holds several settings: write one such as {key}.{_SECTIONS[key]}")
    return argument.lstrip("+") if key.startswith(("data.", "cv.", "trainer.")) else argument


def quoted_override(argument: str, is_sweep: bool) -> str:
    name, _, value = argument.partition("=")
    key = name.lstrip("+")
    if value in ("", "null"):
        return argument
    if key in INPUT_PATHS:
        return f"{name}={','.join(map(quoted, _paths(value) if is_sweep else [plain_text(value)]))}"
    if key in _TEXTS:
        return f"{name}={quoted(plain_text(value))}"
    if key == "data.classes" or (key == "words.parts" and value.startswith("[")):
        lists = re.split(r"\]\s*,\s*\[", value[1:-1]) if value[0] + value[-1] == "[]" else [value]
        return f"{name}={','.join(_quoted_list(each, keep_numbers=key == 'words.parts') for each in lists)}"
    return argument


def quoted(text: str) -> str:
    without_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(without_interpolation, Quote.single).with_quotes()


def plain_text(value: str) -> str:
    """The value without the inner quotes that Hydra's users are used to adding."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted and not exists(value) else value


def exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (these never raise)


def _paths(value: str) -> list[str]:
    """Split a sweep at the commas that are not part of an existing path."""
    pieces, paths = value.split(","), []
    while pieces:
        joined = (plain_text(",".join(pieces[:end])) for end in range(len(pieces), 0, -1))
        end = len(pieces) - next(
            (shorter for shorter, path in enumerate(joined) if exists(path)), len(pieces) - 1
        )
        paths.append(plain_text(",".join(pieces[:end])))
        del pieces[:end]
    return paths


def _quoted_list(text: str, keep_numbers: bool) -> str:
    items = filter(None, ("".join(groups) for groups in _ITEM.findall(text)))
    return f"[{','.join(item if keep_numbers and item.isdecimal() else quoted(item) for item in items)}]"
