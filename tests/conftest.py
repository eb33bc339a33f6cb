import os

import pytest

# Tests run side by side, and on matrices too small to share between threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def gpu():
    """Makes "cuda" work, on a pretend device if there is no real one, and gives its `Usage`."""
    from tests.pretend_cuda import watched_gpu

    with watched_gpu() as usage:
        yield usage


@pytest.fixture(scope="session")
def styles_folder(tmp_path_factory):
    from tests.corpora import write_styles

    return write_styles(tmp_path_factory.mktemp("styles"))


@pytest.fixture(scope="session")
def styles(styles_folder):
    """36 tunes in three styles that are easy to tell apart."""
    import muselets

    return muselets.load_corpus(styles_folder)
