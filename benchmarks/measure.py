"""Running a command as a user would, with its time and peak memory. Linux and macOS only."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    metrics: dict[str, Any]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def python(*arguments: str, folder: Path | None = None) -> Measured:
    with tempfile.TemporaryFile("w+") as screen:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=screen, stderr=screen)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            screen.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{screen.read()[-2000:]}")
    return Measured(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), {})


def muselets(scratch: Path, command: str, *settings: str) -> Measured:
    """Run a command in `scratch`, which also holds the cache unless the settings name another."""
    output = Path(tempfile.mkdtemp(dir=scratch))
    fixed = [f"output_dir={output}", f"cache_dir={scratch / 'cache'}"]
    measured = python("-m", "muselets", command, *fixed, *settings, folder=scratch)
    return measured._replace(metrics=json.loads((output / "metrics.json").read_text(encoding="utf-8")))


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|", flush=True)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
