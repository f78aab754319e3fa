"""Each ABI under `ane device`, with clients in Python and C that share no code with anetools."""

import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.driver_clients import CLIENTS
from support.handmade import correlate, integers

X, WEIGHTS, OFFSETS = integers(1, 8, 4, 32), integers(8, 8, 3, 3), integers(8, 4, 32)
FILES = {"m1": "p.ane", "m2": "p.ane", "m4": "p.hwx", "m5": "p.hwx"}


@pytest.fixture(scope="module", params=["python", "c"])
def client(request, cache):
    if request.param == "python":
        return sys.executable, "-S", CLIENTS / "abis.py"
    subprocess.run(["cc", "-o", cache / "abis", CLIENTS / "abis.c"], check=True)
    return (cache / "abis",)


def saved(chip, edits=None, make=lambda net, x: net.add(net.add(net.conv(x, WEIGHTS, padding=1), x), OFFSETS)):
    net = anetools.Builder(generation=chip)
    net.output("y", make(net, net.input("x", X.shape)))
    program = net.build().set(edits) if edits else net.build()
    anetools.save(program, FILES[chip], format=FILES[chip][2:])
    return FILES[chip]


def output_of(device, client, chip, path, *inputs, options=(), **expected):
    """Rows of 32 halves have no padding."""
    for at, values in enumerate(inputs):
        values.astype(np.float16).tofile(f"{at}.in")
    names = (f"{at}.in" for at in range(len(inputs)))
    _, said = device(
        *client, path, "run", "out", *names, options=["--strict", "--generation", chip, *options], **expected
    )
    return np.fromfile("out", np.float16), said


def errnos(device, client, chip, path, mode, *options):
    lines, _ = device(*client, path, mode, options=["--generation", chip, *options])
    pairs = (line.split(": ") for line in lines)
    return {name: errno.errorcode.get(int(value), "0") if value.isdigit() else value for name, value in pairs}


@pytest.mark.parametrize("chip", FILES)
def test_a_convolution_with_a_residual(device, ane, client, chip):
    y, _ = output_of(device, client, chip, saved(chip), X, options=["--record", "seen"])
    assert np.array_equal(y[: X.size], (correlate(X[0], WEIGHTS, padding=(1, 1)) + X + OFFSETS).ravel())
    ane("run", "seen/0001/program.hwx", "--input", "seen/0001/inputs.npz", "--expect", "seen/0001/outputs.npz")


@pytest.mark.parametrize("chip", ["m2", "m4"])
def test_a_program_with_scratch(device, client, chip):
    path = saved(chip, make=lambda net, x: net.matmul(net.transpose(x), net.add(x, 1)))
    assert anetools.load(path).scratch
    y, _ = output_of(device, client, chip, path, X)
    assert np.array_equal(y[: 8 * 32 * 32], (X.swapaxes(-1, -2) @ (X + 1)).ravel())


def test_another_compilers_file_runs_through_abi_3(device, client, shared):
    a, b = integers(128, 128), integers(128, 128, seed=1)
    y, _ = output_of(device, client, "m4", shared / "corpus/third-party/h16_add_128x128.hwx", a, b)
    assert np.array_equal(y, (a + b).ravel())


def test_a_port_table_that_swaps_the_buffers_is_a_finding(device, client):
    table = Path(saved("m2")).with_suffix(".ports.json")
    swapped = table.read_text().replace('"bar_slot": 4', "@").replace('"bar_slot": 5', '"bar_slot": 4')
    table.write_text(swapped.replace("@", '"bar_slot": 5'))
    _, said = output_of(device, client, "m2", "p.ane", X, status=1)
    assert "[read-only-write]" in said and "[unwritten-output]" in said


def test_abi_3_finds_an_output_that_the_tasks_do_not_fill(device, client):
    path = saved("m4", {"outputs.y.shape": [1, 9, 4, 32]}, make=lambda net, x: net.add(x, x))
    assert "[unwritten-output]" in output_of(device, client, "m4", path, X, status=1)[1]


ERRNOS = {
    "m1": ("32 1 13 0 0 0", 10, {}),
    "m2": (
        "32 2 14 24 24 32",
        23,
        dict.fromkeys(("free unknown", "map unknown", "map long", "unknown program"), "ENOENT")
        | dict.fromkeys(("sections pointer", "entries pointer"), "EFAULT")
        | {"all buffers": "ENOSPC", "submit": "ENOTTY", "program 250": "0", "program 251": "ENOSPC"},
    ),
    "m4": (
        "32 3 16 16 0 16",
        14,
        {"other procedure": "ENOEXEC", "file pointer": "EFAULT", "second program": "EBUSY", "buffer pointer": "EFAULT"},
    ),
}


@pytest.mark.parametrize("chip", ERRNOS)
def test_each_wrong_call_gets_its_errno(device, client, chip):
    capabilities, count, others = ERRNOS[chip]
    found = errnos(device, client, chip, saved(chip), "errors")
    assert len(found) == count
    assert found == dict.fromkeys(found, "EINVAL") | {"caps": capabilities, "core call": "ENOTTY"} | others


@pytest.mark.parametrize(
    ("chip", "mode", "options", "expected"),
    [
        ("m1", "hang", [], "ETIMEDOUT ETIMEDOUT 0 0"),
        ("m1", "hang", ["--wedge"], "ETIMEDOUT ECANCELED ENODEV ENODEV"),
        ("m2", "hang", [], "ETIMEDOUT ETIMEDOUT ETIMEDOUT"),
        ("m2", "refused", [], "EPROTO ETIMEDOUT ETIMEDOUT"),
        ("m4", "hang", [], "ETIMEDOUT"),
    ],
)
def test_the_calls_after_a_failure(device, client, chip, mode, options, expected):
    path = saved(chip, {"tasks[0].common.tile_cfg.tile_height": 0})
    assert list(errnos(device, client, chip, path, mode, *options).values()) == expected.split()


def test_a_chip_without_a_known_driver_is_refused(device):
    assert "h13, h14, h16, h17" in device("true", options=["--generation", "m3"], status=2)[1]


def test_a_shell_finds_the_node(device):
    assert device("sh", "-c", "ls /dev/accel; echo /dev/accel/*; test -c /dev/accel/accel0")[0] == [
        "accel0",
        "/dev/accel/accel0",
    ]
