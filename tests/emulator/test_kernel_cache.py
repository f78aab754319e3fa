"""A run gives the same bits whatever state numba and its cache are in."""

import os
import subprocess
import sys

RUN = """
import numpy as np, anetools
from anetools.emulator import context
builder = anetools.Builder()
builder.output("y", builder.activation(builder.input("x", (1 << 14,)), "relu"))
context.POLICY.seconds_left = 0
x = np.arange(-8192, 8192).astype(np.float16)
assert np.array_equal(anetools.run(builder.build(), {"x": x})["y"].ravel(), np.maximum(x, 0))
"""


def run(**environment):
    subprocess.run([sys.executable, "-c", RUN], env=os.environ | environment, check=True, timeout=300)


def test_cache_files_are_replaced_only_when_damaged(tmp_path):
    run(NUMBA_CACHE_DIR=str(tmp_path))
    for pattern in ("*.nbc", "*.nbi"):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:100])
        run(NUMBA_CACHE_DIR=str(tmp_path))
        assert path.stat().st_size > 100
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    run(NUMBA_CACHE_DIR=str(tmp_path))
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")} == written


def test_without_numbas_compiler_numpy_does_the_work(tmp_path):
    run(NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert not list(tmp_path.rglob("*.nbc"))
