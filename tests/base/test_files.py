"""Nothing is lost: a failure leaves earlier outputs whole, and no temporary file."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.base.files import Outputs
from anetools.formats.yaml import writer
from support.programs import bytes_of
from support.yaml_cases import TANH


def command(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # -B, because Python would leave its own bytecode cut short on a full disk.
    return subprocess.run([sys.executable, "-B", "-m", "anetools", *arguments], **options)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def before(ane):
    """Two programs with large weights, and the YAML and sidecar of the first."""
    for seed, name in enumerate(("a.hwx", "b.hwx")):
        net = anetools.Builder()
        net.output("y", net.conv(net.input("x", (64, 1, 1)), np.random.default_rng(seed).normal(size=(64, 64))))
        anetools.save(net.build(), name)
    ane("disasm", "a.hwx", "-o", "p.yaml")
    assert sorted(contents()) == ["a.hwx", "b.hwx", "p.npz", "p.yaml"]
    return contents()


@pytest.mark.parametrize(
    ("arguments", "room"),
    [("disasm b.hwx -o p.yaml", 100), ("disasm b.hwx -o p.yaml", 8400), ("asm b.hwx -o a.hwx", 5000)]
    + [("disasm b.hwx --all -o p.yaml", 9000)],  # the sidecar fits, and the YAML does not
)
def test_a_full_disk(before, arguments, room):
    result = command(*arguments.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert result.returncode == 2
    assert result.stderr.endswith("cannot write: File too large\n") and result.stderr.count("\n") == 1
    assert contents() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_device(ane, before):
    assert "/dev/full: cannot write: No space" in ane("disasm", "a.hwx", "-o", "/dev/full", status=2).stderr
    with open("/dev/full", "w") as full:
        result = command("disasm", "a.hwx", stdout=full)
        assert (result.returncode, result.stderr) == (
            2,
            "error: standard output: cannot write: No space left on device\n",
        )
        assert command("--help", stdout=full).stderr == "error: standard output: No space left on device\n"
        assert command("disasm", "absent.hwx", stderr=full).returncode == 2


def test_streams_that_the_shell_closed(before):
    result = command("disasm", "a.hwx", preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (2, "error: standard output: Bad file descriptor\n")
    assert command("asm", "p.yaml", preexec_fn=lambda: os.close(1)).returncode == 0
    result = command("check", "-", preexec_fn=lambda: os.close(0))
    assert result.returncode == 2 and result.stderr.startswith("error: standard input")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_writing(before, name):
    script = (
        "import signal, anetools.cli, anetools.base.files as files;"
        f"files.ArchiveWriter.add = lambda *_: signal.raise_signal(signal.{name});"
        f"signal.signal(signal.{name}, signal.SIG_DFL); anetools.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, "disasm", "b.hwx", "-o", "p.yaml"]).returncode == 130
    assert contents() == before


def test_ctrl_c_while_writing(ane, before, monkeypatch):
    whole = writer.yaml_lines

    def interrupted(*arguments):
        yield from whole(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(writer, "yaml_lines", interrupted)
    ane("disasm", "b.hwx", "-o", "p.yaml", status=130)
    assert contents() == before


def test_ctrl_c_between_the_renames_waits_for_both(ane, before, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
    ane("disasm", "b.hwx", "-o", "p.yaml", status=130)
    assert bytes_of(anetools.load("p.yaml")) == before["b.hwx"]
    assert contents().keys() == before.keys()


def test_a_closed_pipe_is_quiet(before):
    reading, writing = os.pipe()
    os.close(reading)
    result = command("disasm", "a.hwx", stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, "")


def test_dev_stdout_is_self_contained(before):
    with open("out.txt", "w") as stream:
        assert command("disasm", "a.hwx", "-o", "/dev/stdout", stdout=stream).returncode == 0
    assert bytes_of(anetools.load("out.txt")) == before["a.hwx"]
    assert ".npz" not in Path("out.txt").read_text()


def test_sidecars_are_deterministic_and_plain(ane, before, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    ane("disasm", "a.hwx", "-o", "p.yaml")
    assert contents() == before
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16)
    assert np.array_equal(np.load("p.npz")["tasks.0.weights"].squeeze(), weights)


def test_names_that_differ_in_suffix_have_their_own_sidecars(ane, before):
    ane("disasm", "b.hwx", "-o", "p.yml")
    assert [bytes_of(anetools.load(name)) for name in ("p.yaml", "p.yml")] == [before["a.hwx"], before["b.hwx"]]


def test_a_users_archive_is_not_taken_for_a_sidecar(ane, before):
    np.savez("p.npz", mine=[1])
    kept = contents()
    assert "p.npz: not our sidecar" in ane("disasm", "b.hwx", "-o", "p.yaml", status=2).stderr
    assert contents() == kept


def test_an_implied_name_replaces_only_ours_or_the_same(ane):
    source, output = Path("p.yaml"), Path("p.hwx")
    foreign = TANH + 'container: {ident: "zin_ane_compiler v4.2.1"}\n'
    for text in (TANH, TANH.replace("0.1243", "0.5"), foreign, foreign):
        source.write_text(text)
        ane("asm", source)
        assert output.read_bytes() == bytes_of(anetools.load(source))
    source.write_text(TANH)
    for old in (output.read_bytes(), b"notes", b""):
        output.write_bytes(old)
        assert "-o" in ane("asm", source, status=2).stderr
        assert output.read_bytes() == old
    ane("asm", source, "-o", output)
    assert output.read_bytes() == bytes_of(anetools.load(source))


def test_a_link_and_the_permissions_stay(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with Outputs() as outputs:
        outputs.open(link).write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new" and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("output", ["missing/p.yaml", ".", "a.hwx/p.yaml"])
def test_a_name_that_cannot_be_written(ane, before, output):
    assert f"{output}: cannot write" in ane("disasm", "a.hwx", "-o", output, status=2).stderr
    assert contents() == before
