"""Standard output as a file, pipes as inputs, and systems without the POSIX calls."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.base.files import ArrayFile
from support.programs import TANH, X, bytes_of

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")

AS_ON_WINDOWS = """
import mmap, os, signal, socket, sys
import click, numpy
for name in '''pread pwrite readv preadv fork register_at_fork sched_getaffinity sched_setaffinity getuid geteuid getgid
        fchmod chown mkfifo sysconf uname wait4 killpg posix_fadvise memfd_create O_CLOEXEC O_NONBLOCK'''.split():
    vars(os).pop(name, None)
for module, prefixes in (mmap, ("MAP_", "PROT_", "MADV_")), (signal, ("SIGHUP", "SIGPIPE")), (socket, "AF_UNIX"):
    for name in [name for name in vars(module) if name.startswith(prefixes)]:
        delattr(module, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))

import anetools.libane
from anetools.cli import ane
for line in sys.argv[1:]:
    assert not ane(line.split(), standalone_mode=False), line
"""


def test_extract_to_standard_output_keeps_its_report_apart(ane):
    result = ane("extract", TANH, "-o", "-")
    assert np.load(io.BytesIO(result.stdout_bytes))["tasks.0.table"].shape == (33,)
    assert "tasks.0.table" in result.stderr and not Path("-").exists()


@posix_only
@pytest.mark.parametrize(("name", "mode"), [("/dev/stdout", "wb"), ("/dev/fd/1", "ab")])
def test_extract_to_a_redirected_standard_output(tmp_path, name, mode):
    with (tmp_path / "w.npz").open(mode) as file:
        subprocess.run([sys.executable, "-m", "anetools", "extract", TANH, "-o", name], stdout=file, check=True)
    assert np.load(tmp_path / "w.npz")["tasks.0.table"][-1] == np.float16(np.tanh(4))


def piped(data):
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return open(reading, "rb")


@posix_only
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_an_array_from_a_pipe(save):
    stored = io.BytesIO()
    save(stored, np.arange(6).reshape(2, 3))
    with piped(stored.getvalue()) as pipe:
        file = ArrayFile(Path(f"/dev/fd/{pipe.fileno()}"))
    assert file.read().tolist() == file.read().tolist() == [[0, 1, 2], [3, 4, 5]]


@posix_only
def test_a_pipe_has_the_limit_of_an_array():
    with piped(X.read_bytes()) as pipe, anetools.limits(array_size=100), pytest.raises(anetools.AneError, match="pipe"):
        ArrayFile(Path(f"/dev/fd/{pipe.fileno()}"))


@posix_only
def test_a_program_from_a_pipe():
    data = bytes_of(anetools.load(TANH))
    with piped(data) as pipe:
        assert bytes_of(anetools.load(f"/dev/fd/{pipe.fileno()}")) == data


def test_the_commands_without_posix_calls(tmp_path):
    (tmp_path / "p.yaml").write_bytes(TANH.read_bytes())
    (tmp_path / "x.npy").write_bytes(X.read_bytes())
    lines = ["--help", "asm p.yaml", "disasm p.hwx -o q.yaml", "diff p.hwx q.yaml", "run p.hwx --input x.npy -o y.npy"]
    lines += [f"{command} p.hwx" for command in ("info", "check", "cost", "extract")]
    result = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert np.allclose(np.load(tmp_path / "y.npy").ravel(), np.tanh(np.load(X)).ravel(), atol=5e-3)
