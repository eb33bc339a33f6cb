"""Running a command as a user would, with its time and peak memory. Linux and macOS only."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

# A small process in between, since a child's peak memory starts from its parent's.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    metrics: dict[str, Any]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def python(*arguments: str, folder: Path | None = None) -> Measured:
    command = [sys.executable, "-S", "-c", _STOPWATCH, sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr[-2000:]}")
    seconds, peak = map(float, done.stdout.split())
    return Measured(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), {})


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
