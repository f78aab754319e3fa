"""`ane asm --set` gives the bytes that the same edit to the source gives."""

from pathlib import Path

import numpy as np
import pytest

from support.common import FIXTURES
from support.yaml_cases import OPS, TANH

CONV = "inputs: {x: [32, 1, 1]}\noutputs: y\ntasks: [{op: conv, input: x, output: y, weights: w.npy}]"
SHARED_TABLE = FIXTURES / "format-1" / "constants.yaml"


def assembled(ane, source, *edits, status=0):
    result = ane("asm", "-", *(word for edit in edits for word in ("--set", edit)), stdin=source, status=status)
    return result.stderr if status else result.stdout_bytes


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(
    ("text", "edit", "old", "new"),
    [
        (TANH, "tasks[0].common.in_dim.width=0x20", "in_dim: {width: 77", "in_dim: {width: 32"),
        (TANH, "Tasks[-1].NE.Mac_Cfg.Nonlinear_Mode=ReLU", "mode: lut", "mode: relu"),
        (TANH, "tasks.0.coefficients.table.entries[1]=0.5", "0.1243", "0.5"),
        (TANH, "tasks[0].coefficients.table.x_high=.inf", "x_high: 4.0", "x_high: .inf"),
        (TANH, "inputs.x.shape=[1, 1, 2, 77]", "x: {shape: [1, 1, 1", "x: {shape: [1, 1, 2"),
        (TANH, 'outputs["y"].bar=6', "bar: 4", "bar: 6"),
        (TANH, "container.procedure=main", "tasks:", "container: {procedure: main}\ntasks:"),
        (OPS, "tasks[0].coefficients.weights[1][0]=3", "-2.0", "3"),
        (OPS, "tasks[0].coefficients.bias=[2, 3]", "[1.0, 0.25]", "[2, 3]"),
        (OPS, "tasks[0].ne.mac_cfg.nonlinear_mode=none", "    activation: relu\n", ""),
    ],
    ids=lambda each: each[:50] if "=" in each[:50] else "",
)
def test_equals_an_edit_of_the_source(ane, is_binary, text, edit, old, new):
    original = assembled(ane, text)
    expected = assembled(ane, text.replace(old, new))
    assert assembled(ane, original if is_binary else text, edit) == expected != original


def test_large_weights_by_element_row_and_file(ane):
    weights = np.random.default_rng(0).normal(size=(32, 32))
    np.save("w.npy", weights)
    original = assembled(ane, CONV)
    weights[3, -1], weights[5] = 0.5, np.arange(32)
    np.save("w.npy", weights)
    np.save("row.npy", weights[5])
    path = "tasks[0].coefficients.weights"
    assert assembled(ane, original, f"{path}[3][-1]=0.5", f"{path}[5]=row.npy") == assembled(ane, CONV)
    assert assembled(ane, original, f"{path}=w.npy") == assembled(ane, CONV)
    assert "found 32, expected -32 to 31" in assembled(ane, original, f"{path}[32][0]=1", status=2)
    assert "found shape [], expected [32]" in assembled(ane, original, f"{path}[0]=1", status=2)
    assert "to end before it" in assembled(ane, original, f"{path}[0][0][0]=1", status=2)


@pytest.mark.parametrize(
    ("path", "changed"), [("tasks[2].coefficients", [False, True]), ("constants.shared0", [True, True])]
)
def test_a_shared_block_changes_for_one_task_or_for_all(ane, path, changed):
    ane("asm", SHARED_TABLE, "--set", f"{path}.table.entries[0]=0.5", "-o", "p.hwx")
    ane("extract", "p.hwx", "-o", "p.npz")
    tables = [array for name, array in np.load("p.npz").items() if array.shape == (33,)]
    assert [table[0] == 0.5 for table in tables] == changed


def test_a_field_that_the_weights_no_longer_fit_changes_alone(ane):
    result = ane("asm", "-", "--set", "tasks[0].common.in_channels.channels=3", "-o", "p.hwx", stdin=OPS)
    assert "the coefficient bytes are left as they were" in result.stderr
    pairs = zip(assembled(ane, OPS), Path("p.hwx").read_bytes(), strict=True)
    assert [(old, new) for old, new in pairs if old != new] == [(2, 3)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("tasks[0].ne.mac_cfg.op_mode", "expected PATH=VALUE"),
        ("tasks[0]..ne=1", "expected one like tasks[0].ne.mac_cfg.op_mode"),
        ("tasks[1].ne.mac_cfg.op_mode=bypass", "tasks[1]: found 1, expected -1 to 0"),
        ("task[0].ne.mac_cfg.op_mode=bypass", "did you mean 'tasks'?"),
        ("ne.mac_cfg.op_mode=bypass", "ne: unknown key"),
        ("tasks[0].ne.mac_cfg.opmode=bypass", "did you mean 'op_mode'?"),
        ("tasks[0].ne.mac_cfg.op_mode=bipass", "did you mean 'bypass'?"),
        ("tasks[0].ne.mac_cfg.op_mode.x=1", "expected the path to end before it"),
        ("tasks[0].ne[0]=1", "found an index"),
        ("tasks[0].common.in_dim.width=99999", "tasks[0].common.in_dim.width: found 99999"),
        ("tasks[0].common.in_dim.width=010", "octal"),
        ("tasks[0].common.in_dim.width=[1", "--set tasks[0].common.in_dim.width: "),
        ("tasks[0].coefficients.table.entries[33]=1", "expected -33 to 32"),
        ("inputs.xx.bar=6", "did you mean 'x'?"),
    ],
)
def test_bad_edit(ane, edit, message):
    assert message in assembled(ane, TANH, edit, status=2)
