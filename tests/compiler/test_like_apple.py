"""Ops against the tasks that Apple's compiler made for the same layers."""

import json

import numpy as np
import pytest

import anetools
from anetools.isa.canonical import canonical
from anetools.program.buffers import names_of
from anetools.tools.extraction import extract
from support.common import SHARED, needs_shared
from support.op_models import execute, operations

pytestmark = needs_shared

# The ops that each record computes, from its inputs and its coefficients.
SAME_TASKS = {
    "h13_conv3x3_bias": lambda b, x, weights, bias: b.conv(x, weights, bias, padding="same"),
    "h13_matvec_256": lambda b, x, weights: b.linear(x, weights[:, :, 0, 0]),
    "h13_add_c64": lambda b, x, z: b.add(x, z),
    "h13_tanh_c64": lambda b, x: b.activation(x, "tanh"),
}
SAME_OUTPUTS = {
    "h13_conv3x3_stride2_sparse": lambda b, x, weights: b.conv(x, weights, stride=2, padding="same"),
    "h13_conv1x1_stride2_bias_sparse": lambda b, x, weights, bias: b.conv(x, weights, bias, stride=2),
    "h14_depthwise3x3_stride2_bias_sparse": lambda b, x, **c: b.conv(x, **c, stride=2, padding="same", groups=64),
    "h14_conv1x1_groups4_bias": lambda b, x, **c: b.conv(x, **c, groups=4),
}


def apples_and_ours(name):
    apples, builder = anetools.load(SHARED / "samples" / "rebuilt" / f"{name}.hwx"), anetools.Builder()
    arrays = {path.split(".")[-1]: array for path, array in extract(apples) if path.endswith(("weights", "bias"))}
    values = [builder.input(tensor.name, tensor.shape, bar=tensor.bar) for tensor in apples.inputs]
    (output,) = apples.outputs
    builder.output(output.name, (SAME_TASKS | SAME_OUTPUTS)[name](builder, *values, **arrays), bar=output.bar)
    return apples, builder.build()


def consumed(program):
    """The bytes of each core's stream, for every task."""
    return [
        {
            each.core: bytes(program.constants[kernel.space][each.offset : each.offset + each.size])
            for each in kernel.streams
        }
        for kernel in (operation.kernel for operation in operations(program))
        if kernel
    ]


@pytest.mark.parametrize("name", SAME_TASKS)
def test_an_op_gives_apples_operation_and_coefficient_bytes(name):
    apples, ours = apples_and_ours(name)
    forms = [[canonical(each, names_of(program)) for each in operations(program)] for program in (apples, ours)]
    assert forms[0] == forms[1]
    assert consumed(apples) == consumed(ours)
    assert any(consumed(ours)) == (name != "h13_add_c64")
    assert not anetools.diff(apples, ours, only=["functional"])


@pytest.mark.parametrize("name", SAME_TASKS | SAME_OUTPUTS)
def test_an_op_gives_the_outputs_of_apples_program(name):
    apples, ours = apples_and_ours(name)
    rng = np.random.default_rng(0)
    inputs = {tensor.name: rng.uniform(-1, 1, tensor.shape) for tensor in apples.inputs}
    (expected,), (found,) = (execute(program, inputs).values() for program in (apples, ours))
    assert expected.any() and found.tobytes() == expected.tobytes()


def table_words(program):
    return next(array.tolist() for path, array in extract(program) if path.endswith("table_words"))


def our_words(name):
    builder = anetools.Builder()
    builder.output("y", builder.activation(builder.input("x", (1,)), name))
    return table_words(builder.build())


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "gelu", "silu", "exp2", "sqrt", "rsqrt"])
def test_a_named_table_has_the_published_words(name):
    table = json.loads((SHARED / "silicon/probes.json").read_text())["tables"][name]
    bounds = [table[key] for key in ("x_low", "x_high", "y_low", "y_high")]
    lines = [table[f"{side}_{key}"] for side in ("left", "right") for key in ("slope", "intercept")]
    words = [int(word, 16) for word in (*bounds, *table["knots"], *lines)]
    assert our_words(name) == [*words, table["R"], int(table["mode"], 16)]


@pytest.mark.parametrize(
    ("name", "sample"),
    [("reciprocal", "inv"), ("log", "log"), ("exp", "exp"), ("relu6", "relu6"), ("leaky_relu", "leakyrelu")],
)
def test_a_named_table_has_the_words_of_a_compiled_program(name, sample):
    assert our_words(name) == table_words(anetools.load(SHARED / "samples" / "h13" / f"{sample}_2560x1600.bin"))
