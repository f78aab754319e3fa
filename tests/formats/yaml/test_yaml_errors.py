"""Wrong YAML names its file, line and path, what was found and what is allowed."""

from pathlib import Path

import numpy as np
import pytest

from support.yaml_cases import OPS, TANH

WIDTH = "in_dim: {width: 77"
MISTAKES = [
    (TANH, "op_mode: bypass", "op_mode: bipass", "tasks[0].ne.mac_cfg.op_mode: found 'bipass'", "mean 'bypass'?"),
    (TANH, "op_mode:", "opmode:", "tasks[0].ne.mac_cfg.opmode: unknown key", "did you mean 'op_mode'?"),
    (TANH, "mac_cfg:", "mac_config:", "tasks[0].ne.mac_config: unknown key", "did you mean 'mac_cfg'?"),
    (TANH, "tile_dma_dst:", "tile_dma_dest:", "tasks[0].tile_dma_dest", "did you mean 'tile_dma_dst'?"),
    (TANH, "generation: h13", "generation: m9", "generation: found 'm9'", "h13, h14"),
    (TANH, WIDTH, "in_dim: {width: 32768", "tasks[0].common.in_dim.width: found 32768", "32767"),
    (TANH, WIDTH, "in_dim: {width: -1", "in_dim.width: found -1", "expected 0"),
    (TANH, WIDTH, "in_dim: {width: 7.5", "in_dim.width: found '7.5'", "a whole number"),
    (TANH, WIDTH, "in_dim: {width: 010", "in_dim.width: found 010", "octal"),
    (TANH, WIDTH, "in_dim: {width: [7]", "in_dim.width: found a list", "expected"),
    (TANH, WIDTH, WIDTH + ", width: 7", "tasks[0].common.in_dim.width: found the key 'width'", "second time"),
    (TANH, WIDTH, WIDTH + ", Width: 7", "tasks[0].common.in_dim.width: found the key 'Width'", "second time"),
    (TANH, WIDTH, "in_dim: {width: *w", "in_dim.width: alias: found 'w'", "expected"),
    (TANH, WIDTH, "in_dim: {width: !!python/name:os.sep 7", "in_dim.width: found the tag", "plain YAML"),
    (TANH, "addr: 0xa0", "addr: 0xa1", "tasks[0].l2.result_base.addr: found 0xa1", "multiple of 16"),
    (TANH, "rbe0: true", "rbe0: 2", "bases.rbe0: found 2", "expected"),
    (TANH, "x_high: 4.0", "x_high: 70000", "table.x_high: found 70000", "fp16's range"),
    (TANH, "x_high: 4.0", "x_high: 1e999", "table.x_high: found 1e999", "range"),
    (TANH, "x_high: 4.0", "x_high: 0x10000", "table.x_high: found 0x10000", "16 bits"),
    (TANH, "x_high: 4.0", "x_high: 4,5", "table.x_high: found '4,5'", "decimal mark"),
    (TANH, "0.9053", "0.9o53", "table.entries[12]: found '0.9o53'", "a number"),
    (TANH, "[0.0, 0.1243,", "[0.0,", "table.entries: found 32 entries", "expected 33"),
    (TANH, "    ne:", "\tne:", "found a tab", "spaces"),
    (TANH, "x: {shape: [1, 1, 1, 77]", "x: {shape: [1, 1, 1, 1, 77]", "inputs.x.shape: found 5 axes", "1 to 4"),
    (OPS, "op: conv", "op: convv", "tasks[0].op: found 'convv'", "did you mean 'conv'?"),
    (OPS, "stride: 1", "strides: 1", "tasks[0].strides: unknown key", "did you mean 'stride'?"),
    (OPS, "stride: 1", "stride: 010", "tasks[0].stride: found 010", "octal"),
    (OPS, "[1.0, 0.25]", "010", "tasks[0].bias: found 010", "octal"),
    (OPS, "[1.0, 0.25]", "b.npy", "tasks[0].bias: found no file 'b.npy'", ".npy"),
    (OPS, "[-2.0, 1024]", "[-2.0]", "tasks[0].weights: found rows of different lengths", "expected 2"),
]


@pytest.mark.parametrize(("text", "old", "new", "found", "allowed"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_mistake(ane, text, old, new, found, allowed):
    line = text[: text.index(old)].count("\n") + 1
    Path("p.yaml").write_text(text.replace(old, new, 1))
    message = ane("asm", "p.yaml", status=2).stderr
    assert message.startswith(f"error: p.yaml: line {line}: ")
    assert found in message and allowed in message
    assert not Path("p.hwx").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# nothing\n", "expected a program"),
        (b"```yaml\ntasks: []\n", "line 1: at '```yaml'"),
        (b"ane:\xc2\xa01\ntasks: []\n", "line 1: found a no-break space"),
        (b"tasks: []\n", "found no task"),
        (b"ane: 1\n", "found no 'tasks'"),
        (b"tasks:\n  - {a: 1\n  - {}\n", "from line 2"),
        (b"ane: 1\n# caf\xe9\n", "line 2: found the byte 0xe9"),
        (b"ane: 1\ntasks: \x1b\n", "line 2: found a control character"),
        (b"tasks: [{}]\n---\ntasks: [{}]\n", "line 2: found a second document"),
        (b"tasks: &a [*a]\n", "alias"),
        (b"tasks: [{<<: 1}]\n", "tasks[0]: found no mapping after <<"),
    ],
)
def test_text_that_is_no_program(ane, data, cause):
    assert cause in ane("asm", "-", stdin=data, status=2).stderr


def test_warnings_have_a_place(ane):
    Path("p.yaml").write_text(TANH.replace("nonlinear_mode: lut", "nonlinear_mode: relu"))
    line = TANH.splitlines().index("      table:") + 1
    assert f"warning: p.yaml: line {line}: tasks[0].coefficients.table: left out" in ane("asm", "p.yaml").stderr

    np.save("b.npy", [1e-9])
    Path("p.yaml").write_text(OPS.replace("[1.0, 0.25]", "b.npy"))
    assert "warning: p.yaml: line 9: tasks[0].bias: array: 1e-09 is too small" in ane("asm", "p.yaml").stderr
