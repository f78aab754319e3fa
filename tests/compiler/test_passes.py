"""What is fused into one task, and what must not be."""

import numpy as np
import pytest

import anetools
from anetools.compiler.passes import fuse
from anetools.compiler.pipeline import expand
from anetools.graph import reference
from support.op_models import apply, execute

RNG = np.random.default_rng(0)
X, Z = (RNG.uniform(0.5, 2, (1, 6, 4, 40)).astype(np.float16) for _ in range(2))
WEIGHTS, VECTOR = RNG.uniform(-1, 1, (6, 6)).astype(np.float16), RNG.uniform(0.5, 2, (6, 1, 1)).astype(np.float16)


def rounded(values):
    """To 11 bits, with ties away from zero, as after each step of the PE."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.sign(fraction) * np.floor(np.abs(fraction) * 2048 + 0.5), exponent - 11)


def build(function, generation="h13"):
    b = anetools.Builder(generation)
    results = function(b, b.input("x", X.shape), b.input("z", Z.shape))
    for at, value in enumerate(results if isinstance(results, tuple) else [results]):
        b.output(f"y{at}", value)
    return b.build()


def layer_norm_spelled_out(b, x, z=None):
    centred = b.sub(x, b.reduce(x, "mean"))
    return b.mul(centred, b.activation(b.add(b.reduce(b.square(centred), "mean"), 1e-5), "rsqrt"))


TASKS = {  # a constant that is broadcast takes one more, its copy to L2
    "factor after a product": (1, lambda b, x, z: b.mul(b.mul(x, z), 0.3)),
    "factor on either operand": (1, lambda b, x, z: b.mul(x, b.mul(z, 0.3))),
    "factor on what is subtracted": (1, lambda b, x, z: b.sub(x, b.mul(z, 0.3))),
    "factor on what a number loses": (1, lambda b, x, z: b.sub(2, b.mul(z, 0.3))),
    "factor after a sum": (1, lambda b, x, z: b.mul(b.add(x, 1), 0.3)),
    "shared factor": (1, lambda b, x, z: b.add(b.mul(x, 0.3), b.mul(z, 0.3))),
    "negative product": (1, lambda b, x, z: b.neg(b.mul(x, z))),
    "relu after a difference": (1, lambda b, x, z: b.activation(b.sub(x, z), "relu")),
    "gain and offset": (2, lambda b, x, z: b.add(b.mul(x, VECTOR), VECTOR[::-1])),
    "bias, factor and table": (1, lambda b, x, z: b.activation(b.mul(b.add(b.conv(x, WEIGHTS), VECTOR), 0.3), "tanh")),
    "root of a mean square": (1, lambda b, x, z: b.activation(b.add(b.reduce(b.square(x), "mean"), 0.1), "sqrt")),
    "scaled sum of products": (1, lambda b, x, z: b.activation(b.mul(b.reduce(b.mul(x, z), "sum"), 0.3), "rsqrt")),
    "largest magnitude": (1, lambda b, x, z: b.activation(b.reduce(b.abs(x), "max"), "reciprocal")),
    "finish behind a reshape": (1, lambda b, x, z: b.activation(b.reshape(b.reduce(x, "sum"), (6, 4)), "rsqrt")),
    "spelled-out layer norm": (4, layer_norm_spelled_out),
    "activation of a broadcast": (2, lambda b, x, z: b.activation(b.tile(x, (3, 1, 1, 1)), "tanh")),
    "two factors": (2, lambda b, x, z: b.mul(b.mul(x, 0.3), 0.7)),
    "two tensor operations": (2, lambda b, x, z: b.add(b.mul(x, z), x)),
    "a number after a product": (2, lambda b, x, z: b.add(b.mul(x, z), 1)),
    "a number ahead of a table": (2, lambda b, x, z: b.activation(b.add(x, 1), "tanh")),
    "a factor after a mean": (2, lambda b, x, z: b.mul(b.reduce(x, "mean"), 0.3)),
    "a second bias": (3, lambda b, x, z: b.add(b.conv(x, WEIGHTS, 1.0), VECTOR)),
    "a scale ahead of exp": (2, lambda b, x, z: b.activation(b.conv(x, WEIGHTS, scale=0.3), "exp")),
    "a gain of 0": (4, lambda b, x, z: b.add(b.mul(x, VECTOR - VECTOR[0]), VECTOR)),
    "a quotient beyond fp16": (4, lambda b, x, z: b.add(b.mul(x, VECTOR / 1000), VECTOR * 100)),
    "an output": (2, lambda b, x, z: (p := b.mul(x, z), b.mul(p, 0.3))),
    "a product that is read twice": (3, lambda b, x, z: b.add(p := b.mul(x, z), b.reduce(p, "sum"))),
}


@pytest.mark.parametrize("generation", ["h13", "h15"])
@pytest.mark.parametrize("case", TASKS)
def test_a_fusion_has_its_tasks_and_keeps_the_meaning(case, generation):
    count, function = TASKS[case]
    program = build(function, generation)
    assert len(program.tasks) == count
    inputs = {"x": X, "z": Z}
    expected, fused = (reference.evaluate(graph, inputs) for graph in (program.graph, fuse(expand(program.graph))))
    for name, result in execute(program, inputs).items():
        np.testing.assert_allclose(fused[name], expected[name], 1e-12, 1e-12)
        np.testing.assert_allclose(result.reshape(expected[name].shape), expected[name], 3e-3, 4e-3)


def test_a_factor_after_a_product_scales_its_first_operand():
    factor = np.float16(0.3)
    result = apply(lambda b, x, z: b.mul(b.mul(x, z), factor), X, Z)
    np.testing.assert_array_equal(result, rounded(rounded(X.astype(float) * factor) * Z))
    assert (result != rounded(rounded(X.astype(float) * Z) * factor)).any()


def test_a_constant_offset_is_divided_by_the_gain_and_added_first():
    gain, offset = VECTOR.astype(float), VECTOR[::-1].astype(float)
    result = apply(lambda b, x: b.add(b.mul(x, gain), offset), X)
    np.testing.assert_array_equal(result, rounded(rounded(X + (offset / gain).astype(np.float16).astype(float)) * gain))


def test_a_layer_norm_with_a_gain_of_0_gives_its_offset():
    gain = np.arange(40) % 2
    result = apply(lambda b, x: b.layer_norm(x, gain, 3.0), X)
    assert (result[..., ::2] == 3).all() and (result[..., 1::2] != 3).any()


def test_a_spelled_out_layer_norm_never_stores_its_squares():
    x = RNG.standard_normal((4, 768))
    x[:, 100] = 3012  # as in GPT-2. Its square is far beyond fp16
    expected = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    np.testing.assert_allclose(apply(layer_norm_spelled_out, x), expected, 3e-3, 1e-3)


@pytest.mark.parametrize("columns", [20_000, 32_768])
@pytest.mark.parametrize("function", [layer_norm_spelled_out, lambda b, x: b.layer_norm(x)])
@pytest.mark.parametrize("deviation", [500, 0.1])
def test_a_row_beyond_one_task_is_normalised(function, columns, deviation):
    result = apply(function, RNG.standard_normal((2, columns)) * deviation).astype(float)
    np.testing.assert_allclose(result.std(-1), 1, 3e-3)


def test_a_fused_task_and_a_copy_take_the_layer_of_the_main_op():
    def network(b, x, z):
        dense = b.linear(x, np.ones((8, 40)), name="dense")
        return b.activation(b.add(dense, np.arange(8), name="bias"), "relu", name="relu")

    assert [task.layer for task in build(network).tasks] == ["dense", "dense"]


@pytest.mark.parametrize("pinned", [0, 1])
def test_an_op_with_settings_is_not_fused(pinned):
    def network(b, x, z):
        values = [total := b.add(x, z), b.mul(total, 0.5)]
        b.set(values[pinned], {"pe.bias_scale.scale": 4})
        return values[1]

    program = build(network)
    assert len(program.tasks) == 2
    np.testing.assert_array_equal(
        execute(program, {"x": X, "z": Z})["y0"], rounded(X + Z.astype(float)) * (2, 4)[pinned]
    )


@pytest.mark.parametrize(("generation", "count"), [("h16", 3), ("h17", 1)])
def test_a_gain_and_offset_join_the_table_after_them_from_h17_on(generation, count):
    program = build(lambda b, x, z: b.activation(b.sub(b.mul(x, VECTOR), VECTOR[::-1]), "tanh"), generation)
    assert len(program.tasks) == count
    expected = np.tanh(X.astype(float) * VECTOR - VECTOR[::-1])
    np.testing.assert_allclose(execute(program, {"x": X, "z": Z})["y0"], expected, atol=4e-3)
