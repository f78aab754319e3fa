"""A run gives the same bits whatever state numba and its cache are in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from anetools.emulator.replay import library
from anetools.emulator.replay.records import KERNELS
from support.common import FIXTURES

RUN = """
import numpy as np, anetools
from anetools.emulator import context
builder = anetools.Builder()
builder.output("y", builder.activation(builder.input("x", (1 << 14,)), "relu"))
context.POLICY.seconds_left = 0
x = np.arange(-8192, 8192).astype(np.float16)
assert np.array_equal(anetools.run(builder.build(), {"x": x})["y"].ravel(), np.maximum(x, 0))
"""


def run(code="", **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    command = [sys.executable, "-c", RUN + code]
    return subprocess.run(command, env=environment, check=True, timeout=300, capture_output=True, text=True).stderr


@pytest.fixture
def cache(tmp_path):
    """The files of a cache in `tmp_path`, without the wait for a build."""
    assert library.is_available()
    folder = tmp_path / "anetools" / "kernels"
    folder.mkdir(parents=True)
    return [Path(shutil.copy(library._folder() / library._name(part), folder)) for part in KERNELS]


def test_cache_files_are_replaced_only_when_damaged(tmp_path, cache):
    damaged, whole = cache
    damaged.write_bytes(damaged.read_bytes()[:100])
    written = whole.stat().st_mtime_ns
    assert not run("import sys; assert 'numba' not in sys.modules", NUMBA_CACHE_DIR=tmp_path)
    assert damaged.stat().st_size > 100 and whole.stat().st_mtime_ns == written
    assert sorted(whole.parent.iterdir()) == sorted(cache)


def test_without_numbas_compiler_numpy_does_the_work(tmp_path):
    assert not run(NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path)
    assert not list(tmp_path.rglob("*.o"))


def test_a_numba_that_fails_only_makes_a_run_slower(tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('a name has moved')")
    assert "could not be compiled (ImportError: a name has moved)" in run(NUMBA_CACHE_DIR=tmp_path, PYTHONPATH=tmp_path)


@pytest.mark.parametrize(("size", "is_started"), [(1 << 10, False), (1 << 23, True)])
def test_the_build_starts_before_a_large_model_is_read(size, is_started, ane, tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(library, "start_building", lambda: started.append(True))
    (tmp_path / "damaged.onnx").write_bytes(b"\xff" * size)
    ane("run", "damaged.onnx", "--input", FIXTURES / "x.npy", status=2)
    assert bool(started) == is_started
