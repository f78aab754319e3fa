"""Ops as people type them. That each op equals the builder's is tested on the random models."""

import re

import numpy as np
import pytest
import yaml

import anetools
from anetools.frontends.ops_yaml import FUNCTION_KEYS
from anetools.graph.activations import NAMED
from anetools.graph.ops.attributes import attributes_of
from anetools.graph.ops.filters import FilterOp
from support import op_reference
from support.common import ROOT, blocks
from support.op_models import execute, operations
from support.programs import bytes_of, text_of

MANUAL = ROOT / "docs" / "ops.md"


def program(*tasks, x="[4]", outputs="[y]"):
    """The first task is on line 4."""
    return anetools.load("\n- ".join([f"inputs: {{x: {x}}}\noutputs: {outputs}\ntasks:", *tasks]).encode())


def result(*tasks, x=(-2, -1, 0.5, 3)):
    return execute(program(*tasks, x=list(np.shape(x))), {"x": x})["y"].ravel().tolist()


def check_residual_layer(text, ane, folder):
    rng = np.random.default_rng(0)
    x, w, b = (rng.uniform(-0.5, 0.5, shape).astype(np.float16) for shape in ((1, 16, 32, 32), (16, 16, 3, 3), 16))
    for name, array in {"x": x, "w": w, "b": b}.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "layer.yaml").write_text(text)
    ane("asm", "layer.yaml")
    ane("check", "layer.hwx")
    ane("run", "layer.hwx", "--input", "x.npy", "-o", "y.npy")
    expected = np.tanh(op_reference.conv(x.astype(float), w, bias=b, padding=1, activation="relu") + x)
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected, atol=3e-3)


def test_the_manuals_program_runs_as_printed(ane, tmp_path):
    check_residual_layer(blocks(MANUAL, "yaml")[0], ane, tmp_path)


def test_the_manuals_builder_gives_the_same_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", np.arange(2304).reshape(16, 16, 3, 3) / 4096)
    np.save("b.npy", np.arange(16))
    exec(blocks(MANUAL, "python")[0], {})
    assert not anetools.diff(anetools.load("layer.hwx"), anetools.load(blocks(MANUAL, "yaml")[0].encode()))


def test_the_manuals_single_ops_assemble():
    lines = [line[2:] for block in blocks(MANUAL, "yaml")[1:] for line in block.splitlines()]
    assert len(lines) > 3 and all(program(line).descriptors for line in lines)


def test_the_manual_explains_what_its_generated_table_leaves_out():
    names = {*NAMED, *FUNCTION_KEYS, *attributes_of(FilterOp)}
    assert not [name for name in names if not re.search(rf"`{name}[`:]", MANUAL.read_text())]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("op: linear, input: x, weights: 1", [0.5]),
        ("op: linear, input: x, weights: [1, 2, 4, 1], bias: 10", [11]),
        ("op: linear, input: x, weights: [[1, 0, 0, 0], [0, 0, 0, 2]], bias: [1, 2], scale: ~", [-1, 8]),
        ("op: linear, input: x, weights: [0x3c00, 0x4000, 0, 0]", [-4]),
        ("op: linear, input: x, weights: [1, 1, 0, 0], activation: {function: leaky_relu, slope: 0.5}", [-1.5]),
        ("op: conv, input: x, weights: [[[[1, 1]]]], padding: Same", [-3, -0.5, 3.5, 3]),
        ("op: sub, inputs: [1, x]", [3, 2, 0.5, -2]),
        ("op: max, inputs: [x, -1.5]", [-1.5, -1, 0.5, 3]),
        ("op: mul, inputs: [x, [1, 2, 3, 4]]", [-2, -2, 1.5, 12]),
        ("OP: Activation, Input: x, function: Leaky_ReLU, slope: 0.25", [-0.5, -0.25, 0.5, 3]),
        ("op: activation, inputs: x, function: clamp, min: -1, max: 1", [-1, -1, 0.5, 1]),
        (f"op: activation, input: x, entries: {list(range(33))}, range: [0, 4], odd: true", [-16, -8, 4, 24]),
        ("op: reduce, input: x, function: mean, axis: W", [0.125]),
        ("op: slice, input: x, axis: -1, start: -3, end: -1", [-1, 0.5]),
        ("op: concat, inputs: [x, x]", [-2, -1, 0.5, 3] * 2),
        ("op: reshape, input: x, shape: [2, -1]", [-2, -1, 0.5, 3]),
        ("op: activation, input: x, function: none, set: {ne.mac_cfg.nonlinear_mode: relu}", [0, 0, 0.5, 3]),
        ("op: activation, input: x, function: relu, set: {ne: {post_scale: {scale: 2}}}", [0, 0, 1, 6]),
        ("op: activation, input: x, function: tanh, set: {ne.mac_cfg.nonlinear_mode: none}", [-2, -1, 0.5, 3]),
        ("op: linear, input: x, weights: 1, set: {'tasks[1].ne.post_scale.scale': 4}", [2]),
        ("op: linear, input: x, weights: 1, set: {'tasks[0].ne.mac_cfg.nonlinear_mode': relu}", [3.5]),
    ],
)
def test_an_op_reads_naturally(keys, expected):
    assert result(f"{{output: y, {keys}}}") == expected


def test_a_layout_that_is_set_repacks_the_weights():
    weights = np.arange(-64, 64).reshape(32, 4)
    task = (
        f"{{op: linear, input: x, output: y, weights: {weights.tolist()}, set: {{'tasks[1].common.cfg.active_ne': 2}}}}"
    )
    assert operations(program(task))[1].kernel.layout.cores == 4
    assert result(task) == (weights @ [-2, -1, 0.5, 3]).tolist()


def test_a_disassembled_table_can_be_pasted_into_an_op():
    named = program("{op: activation, input: x, output: y, function: sigmoid}")
    table = yaml.safe_load(text_of(named))["tasks"][0]["coefficients"]["table"]
    table = yaml.safe_dump(table, default_flow_style=True, width=10**6).strip()
    assert bytes_of(program(f"{{op: activation, input: x, output: y, table: {table}}}")) == bytes_of(named)


def test_ops_and_register_level_tasks_mix():
    rectifier = program("{op: activation, input: x, output: y, function: relu}")
    document = yaml.safe_load(text_of(rectifier))
    document["outputs"]["z"] = {"shape": [4], "bar": 9}
    document["tasks"] = [
        {"op": "mul", "inputs": ["x", 10], "output": "tens"},
        *document["tasks"],
        {"op": "add", "inputs": ["tens", "y"], "output": "z"},
    ]
    for side in ("inputs", "outputs"):  # the task at register level names its BARs by number
        for tensor in getattr(rectifier, side):
            document[side][tensor.name] = {"shape": [4], "bar": tensor.bar}
    outputs = execute(anetools.load(yaml.safe_dump(document).encode()), {"x": [-2, -1, 1, 3]})
    assert {name: y.ravel().tolist() for name, y in outputs.items()} == {"y": [0, 0, 1, 3], "z": [-20, -10, 11, 33]}


def test_format_ane_gives_a_driver_file(ane, tmp_path):
    text = "format: ane\ninputs: {x: [3]}\noutputs: [y]\ntasks: [{op: linear, input: x, output: y, weights: [1, 2, 3]}]"
    (tmp_path / "dot.yaml").write_text(text)
    ane("asm", "dot.yaml")
    ane("check", "dot.ane")
    assert anetools.load("dot.ane").form == "ane"
    assert anetools.libane.model("dot.ane").predict([[1, 10, 100]])[0].item() == 321


@pytest.mark.parametrize(
    ("keys", "path", "message"),
    [
        ("op: convv, input: x", ".op", "did you mean 'conv'"),
        ("op: relu, input: x", ".op", "expected `op: activation` with `function: relu`"),
        ("op: mul, input: x, scalar: 2", "", "as in `inputs: [x, 2]`"),
        ("op: layer_norm, input: x, epsilon: -1", "", "epsilon: found -1, expected 0 or more"),
        ("op: activation, input: x, function: leaky_relu, slope: 1e6", "", "slope: found 1e+06, expected a number"),
        ("op: activation, input: x, function: clamp, max: 1e6", "", "clamp: found 1e+06, expected a number"),
        ("op: conv, input: x", "", "found no 'weights'"),
        ("op: conv, input: x, weights: ~", "", "found no 'weights'"),
        ("op: conv, input: x, weights: [[1]], strid: 2", ".strid", "did you mean 'stride'"),
        ("op: conv, input: x, weights: [[1]], stride: 0", "", "stride: found 0, expected a number of 1 or more"),
        ("op: conv, input: x, weights: [[1]], stride: 1.5", ".stride", "expected a whole number"),
        ("op: conv, input: x, weights: [[1]], padding: full", "", "padding: found 'full', expected same, valid"),
        ("op: conv, input: x, weights: [[1]], groups: 2", "", "groups: found 2, expected a divisor"),
        ("op: conv, input: x, weights: [[1]], bias: [1, 2]", "", "bias: found shape [2], expected [1]"),
        ("op: conv, input: x, weights: [[1]], right_shift: 99", "", "right_shift: found 99"),
        ("op: conv, input: x, weights: [[1]], bias_shift: -99", "", "bias_shift: found -99"),
        ("op: conv, input: x, weights: [1, 2]", "", "found shape [2], expected [out, in / groups, kh, kw]"),
        ("op: conv, input: x, weights: [[[[1], [1]]]]", "", "window of [2, 1]"),
        ("op: conv, input: x, weights: w.npy", ".weights", "found no file 'w.npy'"),
        ("op: linear, input: x, weights: [1, 2]", "", "takes 2 columns, expected 4"),
        ("op: linear, input: x, weights: 1, dtype: int4", "", "dtype: found 'int4'"),
        ("op: add, input: x", "", "found 1 operands, expected `inputs: [a, b]`"),
        ("op: add, inputs: [x, xx]", ".inputs[1]", "did you mean 'x'"),
        ("op: add, inputs: [x, [1, 2]]", "", "[4] and [2], expected ones that broadcast"),
        ("op: matmul, inputs: [x, x]", "", "[..., M, K] and [..., K, N]"),
        ("op: activation, input: x, function: tahn", ".function", "did you mean 'tanh'"),
        ("op: activation, input: x, function: tanh, slope: 2", ".slope", "expected only function"),
        ("op: activation, input: x, entries: [1, 2], range: [0, 4]", "", "entries: found 2, expected 33"),
        (f"op: activation, input: x, entries: {[0] * 33}, range: [0, 5]", "", "range: found 0 to 5"),
        ("op: softmax, input: x, axis: 1", "", "axis: found 1, expected -1 to 0 for shape [4]"),
        ("op: reduce, input: x, function: sum, axis: w, axes: w", "", "found both axis and axes"),
        ("op: slice, input: x, axis: w, start: 4", "", "some of 4 elements"),
        ("op: pool, input: x, function: max, size: 1, padding: 1", "", "less than the size"),
        ("op: reshape, input: x, shape: [3]", "", "expected the 4 elements"),
        (
            "op: linear, input: x, weights: 1, set: {ne.post_scale.scale: 2}",
            ".set.ne.post_scale.scale",
            "tasks[0] to tasks[1]",
        ),
        ("op: add, inputs: [x, 1], set: {ne.mac_cfg.op_mod: 2}", ".set.ne.mac_cfg.op_mod", "did you mean 'op_mode'"),
    ],
)
def test_a_mistake_has_its_file_line_and_path(keys, path, message, ane, tmp_path):
    (tmp_path / "bad.yaml").write_text(f"inputs: {{x: [4]}}\noutputs: [y]\ntasks:\n- {{output: y, {keys}}}\n")
    error = " ".join(ane("asm", "bad.yaml", status=2).stderr.split())
    assert f"bad.yaml: line 4: tasks[0]{path}: " in error and message in error


@pytest.mark.parametrize(
    "keys",
    [
        "op: add, inputs: [x, 1e-12]",
        "op: layer_norm, input: x, epsilon: 1e-12",
        "op: activation, input: x, function: leaky_relu, slope: 1e-12",
    ],
)
def test_a_number_that_vanishes_in_fp16_is_noted(keys):
    with pytest.warns(anetools.AneWarning, match="line 4.*1e-12 is too small for float16"):
        program(f"{{output: y, {keys}}}")


def test_names_are_written_once_and_every_output_is():
    with pytest.raises(anetools.AneError, match="'y', which already has a value"):
        program("{op: add, inputs: [x, y], output: y}", outputs="{y: [4]}")
    with pytest.raises(anetools.AneError, match="'x', which already has a value"):
        program("{op: add, inputs: [x, 1], output: x}")
    with pytest.raises(anetools.AneError, match="line 2.*no op writes this output"):
        program("{op: add, inputs: [x, 1], output: z}")
    with pytest.raises(anetools.AneError, match=r"found shape \[5\], expected \[4\]"):
        program("{op: add, inputs: [x, 1], output: y}", outputs="{y: [5]}")


@pytest.mark.parametrize(
    ("x", "keys"),
    [
        ("[65536, 65536, 2]", "op: softmax"),
        ("[4000000000]", "op: softmax"),
        ("[4000000000]", "op: linear, weights: 1"),
        ("[4000000000]", "op: conv, weights: [[1]]"),
        ("[100000000, 1, 1, 1]", "op: conv, weights: [[1]]"),
        ("[30000, 1, 30000, 1]", "op: conv, weights: [[1]]"),
        ("[4]", "op: conv, weights: [[1]], padding: 100000"),
        ("[4]", "op: conv, weights: [[[[1, 1]]]], dilation: 4000000000"),
        ("[4]", "op: conv, weights: [[[[1, 1], [1, 1]]]], dilation: 20000, padding: same"),
        ("[4]", "op: conv, weights: [[1]], padding: 100000000, stride: 100000000"),
        ("[4]", "op: upsample, factor: 1073741824"),
    ],
)
def test_a_huge_op_is_refused_before_its_tasks_are_made(x, keys, monkeypatch):
    made = []
    monkeypatch.setattr("anetools.compiler.selection.schedule.Schedule.add", lambda _, step: made.append(step))
    with pytest.raises(anetools.AneError, match=r"limit|under 2\^32"):
        program(f"{{input: x, output: y, {keys}}}", x=x)
    assert len(made) < 100


def test_an_unread_input_may_have_five_axes():
    text = "inputs: {x: [4], z: [2, 3, 4, 5, 6]}\noutputs: [y]\ntasks: [{op: abs, input: x, output: y}]"
    assert [tuple(each.shape) for each in anetools.load(text.encode()).inputs] == [(1, 1, 1, 4), (6, 4, 5, 6)]


def test_the_channels_of_a_single_sequence_are_its_second_axis():
    x = [[[-1, -2, -3], [-1, -2, -3]]]
    assert result("{op: prelu, input: x, output: y, slope: [1, 2]}", x=x) == [-1, -2, -3, -2, -4, -6]
    assert result("{op: batch_norm, input: x, output: y, mean: [0, -3], var: 1}", x=x) == [-1, -2, -3, 2, 1, 0]
    assert result("{op: batch_norm, input: x, output: y, mean: [-3], var: [1]}", x=x) == [2, 1, 0, 2, 1, 0]


def test_tensors_beyond_4_gib_of_addresses_are_named():
    text = "scratch: 0xf0000000\ninputs: {x: [4]}\noutputs: [y]\ntasks: [{op: abs, input: x, output: y}]"
    with pytest.raises(anetools.AneError, match="behind the scratch"):
        bytes_of(anetools.load(text.encode()))
