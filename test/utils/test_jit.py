import os
import subprocess
import sys

from helpers import ROOT

SCRIPT = """
from bev_odom2_ros.utils.jit import compile_function

@compile_function
def add_one(value):
    return value + 1

import coverage
print(add_one(41), coverage.__version__)
"""


def test_jit_works_without_writable_cache_and_with_old_coverage(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "coverage.py").write_text("__version__ = '6.2'")
    # A file where a directory is needed blocks writing even for root.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(blocked)) | {"PYTHONPATH": str(ROOT)}
    environment.pop("NUMBA_CACHE_DIR", None)
    result = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
    assert result.stdout == "42 6.2\n", result.stderr
    assert "NUMBA_CACHE_DIR" in result.stderr
