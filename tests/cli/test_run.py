"""`ane run`: overflow, stopping early, raw buffers, and where its outputs go."""

import errno
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.cli import run_cases
from support.common import FIXTURES

OPS = """
inputs: {x: [1, 1, 2, 3]}
outputs: [y]
tasks:
  - {op: add, inputs: [x, x], output: twice, name: double}
  - {op: mul, inputs: [twice, x], output: square, name: product}
  - {op: activation, function: tanh, input: square, output: y}
"""
X = np.arange(6.0).reshape(2, 3) / 4


@pytest.fixture
def run(ane):
    Path("p.yaml").write_text(OPS)
    np.save("x.npy", X)
    np.save("large.npy", X * 400)
    return lambda *arguments, **options: ane("run", "p.yaml", *arguments, **options)


def test_a_plain_run_warns_of_an_overflow_and_may_stop_there(run):
    assert not run("-i", "x.npy", "--stop-on", "overflow").stderr
    message = (
        "overflow in layer product (task 1): 4 finite values became infinite; at [0, 0, 1, 2] the true value is +5"
    )
    assert message in run("-i", "large.npy").stderr
    assert json.loads(run("-i", "large.npy", "--json").stdout)["overflow"]["true_value"] == 500000
    assert message in run("-i", "large.npy", "--stop-on", "overflow", "-o", "y.npy", status=1).stdout
    assert not Path("y.npy").exists()
    stopped = run("-i", "large.npy", "--stop-on", "inf", status=1).stdout
    assert "layer product" in stopped and "+500000" in stopped


def test_an_infinite_input_stops_only_stop_on_inf(run):
    np.save("inf.npy", np.where(X == 1, np.inf, X))
    run("-i", "inf.npy", "--stop-on", "inf", status=1)
    assert not run("-i", "inf.npy", "--stop-on", "overflow").stderr


def test_the_trace_shows_layers_and_its_results_stay_valid(run):
    assert "double, line" in run("-i", "x.npy", "--trace").stdout
    steps = list(anetools.trace(anetools.load("p.yaml"), {"x": X}, drift=True))
    assert [(step.task, step.layer) for step in steps] == [(0, "double"), (1, "product"), (2, "y")]
    assert np.array_equal(steps[0].result.squeeze(), 2 * X) and np.array_equal(steps[1].result.squeeze(), 2 * X * X)
    assert (steps[1].max, steps[1].inf, steps[1].drift.max_abs) == (3.125, 0, 0)


@pytest.mark.parametrize("until", ["1", "-2", "product"])
def test_until_gives_that_tasks_result(run, until):
    assert "task_0001" in run("-i", "x.npy", "--until", until, "-o", "y.npy").stdout
    assert np.array_equal(np.load("y.npy").squeeze(), 2 * X * X)


def test_until_leaves_out_what_is_wrong_with_later_tasks(ane, run):
    ane("asm", "p.yaml", "--set", "tasks[2].ne.mac_cfg.op_mode=7", "-o", "p.hwx")
    ane("run", "p.hwx", "-i", "x.npy", status=2)
    np.save("twice.npy", 2 * X)
    ane("run", "p.hwx", "-i", "x.npy", "--until", "0", "--expect", "twice.npy")
    assert "from 0 to 2" in run("-i", "x.npy", "--until", "3", status=2).stderr
    assert "did you mean 'double'" in run("-i", "x.npy", "--until", "doubel", status=2).stderr


def test_reference_arithmetic_has_no_tables_or_roundings(ane, run):
    np.save("x.npy", X / 3)
    run("-i", "x.npy", "--arithmetic", "reference", "-o", "y.npy")
    assert np.allclose(np.load("y.npy")[0, 0], np.tanh(2 * (X / 3) ** 2), rtol=1e-14, atol=0)
    assert "runs no tasks" in run("-i", "x.npy", "--arithmetic", "reference", "--trace", status=2).stderr
    ane("asm", "p.yaml", "-o", "p.hwx")
    assert "a model or ops" in ane("run", "p.hwx", "-i", "x.npy", "--arithmetic", "reference", status=2).stderr


def test_raw_buffers_have_the_tensors_strides(run):
    padded = np.full((2, 32), 7, "<f2")  # each row is 64 bytes
    padded[:, :3] = X
    Path("x.bin").write_bytes(padded.tobytes().ljust(0x4000, b"\xff"))
    run("--raw", "-i", "x.bin", "-o", "y.bin")
    run("-i", "x.npy", "-o", "y.npy")
    y = np.fromfile("y.bin", "<f2").reshape(2, 32)
    assert np.array_equal(y[:, :3], np.load("y.npy")[0, 0]) and not y[:, 3:].any()
    run("--raw", "-i", "x=x.bin", "--expect", "y.bin")
    run("--raw", "-i", "x.bin", "--expect", "x.bin", status=1)
    Path("x.bin").write_bytes(bytes(12))
    assert "x.bin: found 12 bytes, expected at least 70" in run("--raw", "-i", "x.bin", status=2).stderr


def test_an_array_file_is_not_taken_for_a_raw_buffer(run):
    run("-i", "x.npy", "-o", "y.npy")
    np.savez("x.npz", x=X)
    run("--raw", "-i", "x.npz", "--expect", "y.npy", "-o", "y.bin")
    assert np.array_equal(np.fromfile("y.bin", "<f2").reshape(2, 32)[:, :3], np.load("y.npy")[0, 0])


def test_raw_buffers_of_several_outputs_stay_inside_their_folder(ane):
    net = anetools.Builder()
    x = net.input("x", (32,))
    net.output("../a", net.add(x, 1))
    net.output("b", net.add(x, 2))
    anetools.save(net.build(), "p.hwx")
    Path("x.bin").write_bytes(bytes(64))
    ane("run", "p.hwx", "--raw", "-i", "x.bin", "-o", "out")
    assert {each.name: np.fromfile(each, "<f2")[0] for each in Path("out").iterdir()} == {"..%2Fa.bin": 1, "b.bin": 2}


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_gets_the_array_alone(run, name):
    result = run("-i", "x.npy", "-o", name)
    stream = io.BytesIO(result.stdout_bytes)
    assert np.allclose(np.load(stream).squeeze(), np.tanh(2 * X * X), atol=0.01) and not stream.read()
    assert "grade" in result.stderr


def test_a_full_disk_under_dump_names_the_file(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(run_cases, "write_npy", full)
    np.save("stack.npy", X[None])
    message = run("-i", "stack.npy", "--stack", "--dump", "tasks", status=2).stderr
    assert f"{Path('tasks/0/task_0000.npy')}: cannot write" in message


def test_assume_idle_reports_the_grade_guessed(ane, run):
    ane("asm", "p.yaml", "--set", "tasks[2].ne.mac_cfg.unknown_bits=0x80000000", "-o", "p.hwx")
    assert "--assume-idle" in ane("run", "p.hwx", "-i", "x.npy", status=2).stderr
    report = json.loads(ane("run", "p.hwx", "-i", "x.npy", "--assume-idle", "--json").stdout)
    [bit] = report["assumed_idle"]
    assert report["grade"] == "guessed" and "ne.mac_cfg" in bit and "bit 31" in bit


def test_a_program_that_would_hang_a_device_is_a_finding(ane):
    x = FIXTURES / "x.npy"
    ane("asm", FIXTURES / "tanh.yaml", "--set", "tasks[0].common.tile_cfg.tile_height=0", "-o", "p.hwx")
    assert "would hang" in ane("run", "p.hwx", "-i", x, status=1).stderr
    assert "[zero-tile]" in ane("run", "p.hwx", "-i", x, "--strict", status=2).stderr
    with pytest.raises(anetools.AneError, match="zero-tile"):
        anetools.run(anetools.load("p.hwx"), {"x": np.load(x)}, strict=True)
