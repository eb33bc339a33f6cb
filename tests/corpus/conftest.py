import numpy as np
import pytest

from muselets.corpus import load_corpus


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scores").mkdir()
    return tmp_path / "scores"


@pytest.fixture
def write(folder):
    """Write a file under `folder`. By default it is an ABC book of tunes that no other file has."""
    rng = np.random.default_rng(0)

    def write(name, content=None, tunes=1):
        if content is None:
            melodies = ("".join(rng.choice(list("CDEFGABcdefg"), 16)) for _ in range(tunes))
            content = "".join(
                f"X:{x}\nM:4/4\nL:1/8\nK:C\n{m[:8]}|{m[8:]}|\n\n" for x, m in enumerate(melodies, 1)
            )
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(folder, tmp_path):
    return lambda path=folder, **options: load_corpus(path, **{"cache_dir": tmp_path / "cache"} | options)
