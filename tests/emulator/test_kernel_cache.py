"""A run gives the same bits whatever state numba and its cache are in."""

import os
import shutil
import signal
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


FAKE_BUILD = """
from anetools.emulator.kernels import build
build.build = lambda part: open({files!r}[part], "rb").read()[:-4]
"""


@pytest.fixture
def quick_build(cache, monkeypatch):
    """Builders that copy the code of this machine's cache. Gives a function that asks for the kernels anew."""
    files = {part: str(shutil.copy(file, file.parents[2])) for part, file in zip(KERNELS, cache, strict=True)}
    monkeypatch.setattr(
        library, "_BUILD", library._BUILD.replace("\nfrom ane", FAKE_BUILD.format(files=files) + "from ane")
    )
    monkeypatch.setattr(library, "_folder", library._folder.__wrapped__)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache[0].parents[2]))
    return library._machine_code.__wrapped__


@pytest.mark.parametrize("shared", ["", "..", "../..", "../../.."], ids=["file", "folder", "above", "far above"])
def test_no_code_is_loaded_from_where_others_can_write(shared, cache, quick_build):
    cache[0].write_bytes(library.with_checksum(b"planted"))
    assert library._cached("planar") == b"planted"
    path = Path(os.path.normpath(cache[0] / shared))
    path.chmod(path.stat().st_mode | 0o020)
    assert quick_build() == library._machine_code()


@pytest.mark.parametrize("home", ["a file", "full"])
def test_the_kernels_need_no_cache(home, cache, quick_build, monkeypatch):
    cache[0].unlink()
    cache[0].mkdir()  # which nothing can be renamed to
    if home == "a file":
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache[1]))
    assert quick_build() == library._machine_code()
    assert sorted(cache[0].parent.iterdir()) == sorted(cache)


def test_a_new_cache_is_private_whatever_the_umask(quick_build, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "new" / "home"))
    umask = os.umask(0)
    try:
        assert quick_build() and library.is_cached()
    finally:
        os.umask(umask)


def test_a_build_imports_nothing_from_the_current_folder(cache, quick_build, tmp_path, monkeypatch):
    cache[0].unlink()
    for name in "llvmlite", "sitecustomize":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('planted')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", ".", str(tmp_path), *sys.path])
    assert quick_build() == library._machine_code()


def test_a_build_outlasts_ctrl_c(cache, quick_build, monkeypatch):
    for file in cache:
        file.unlink()
    library.start_building()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(library._builders["neural"], "communicate", lambda: signal.raise_signal(signal.SIGINT))
        quick_build()
    assert quick_build() == library._machine_code()


def test_an_llvmlite_that_fails_only_makes_a_run_slower(tmp_path):
    (tmp_path / "llvmlite.py").write_text("")
    assert "could not be compiled (cannot import name 'binding'" in run(NUMBA_CACHE_DIR=tmp_path, PYTHONPATH=tmp_path)
