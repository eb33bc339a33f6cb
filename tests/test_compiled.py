import os
import subprocess
import sys

SCRIPT = """
from muselets.compiled import kernel

@kernel()
def double(number):
    return 2 * number

print(double(21), type(double._cache).__name__)
"""


def test_kernels_work_where_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["42", "NullCache"]
