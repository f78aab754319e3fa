"""Views in place of copies, the layout that the MAC wants, and the tasks that `set` counts."""

import numpy as np
import pytest

import anetools
from anetools.compiler.pipeline import compile_with_places
from anetools.graph import reference
from anetools.isa.operation import Neural
from support.op_models import execute

RNG = np.random.default_rng(0)


def small(*shape):
    return RNG.integers(-1, 2, shape).astype(float)


def compiled(function, *arrays, generation="h13"):
    """The program of a function of the builder, and its result."""
    b, inputs = anetools.Builder(generation), {f"x{at}": array for at, array in enumerate(arrays)}
    value = function(b, *(b.input(name, array.shape) for name, array in inputs.items()))
    b.output("y", value)
    program = b.build()
    assert not anetools.check(program)
    return program, execute(program, inputs)["y"].reshape(value.shape)


def kinds(program):
    engines = (operation.engine for operation in program.decoded)
    return [str(engine.mode if isinstance(engine, Neural) else engine.kind) for engine in engines]


VIEWS = {
    "transpositions that cancel": (lambda b, x: b.transpose(b.transpose(x, (2, 0, 1)), (1, 2, 0)), lambda x: x),
    "rows joined": (lambda b, x: b.reshape(x, (4, 384)), lambda x: x.reshape(4, 384)),
    "rows cut, at rank 5": (lambda b, x: b.reshape(x, (2, 2, 6, 2, 32)), lambda x: x.reshape(2, 2, 6, 2, 32)),
    "there and back": (lambda b, x: b.reshape(b.reshape(x, (512, 3)), (4, 6, 64)), lambda x: x),
    "every other row": (lambda b, x: b.slice(x, 1, 1, step=2), lambda x: x[:, 1::2]),
    "aligned columns": (lambda b, x: b.slice(x, 2, 32, 50), lambda x: x[..., 32:50]),
}


@pytest.mark.parametrize("case", VIEWS)
def test_a_view_takes_no_task(case):
    (move, expected), x = VIEWS[case], small(4, 6, 64)
    program, result = compiled(lambda b, x: b.add(move(b, x), 1), x)
    assert len(program.tasks) == 1
    np.testing.assert_array_equal(result, expected(x) + 1)


def test_linear_layers_stay_in_the_layout_of_the_mac():
    x, first, second = small(2, 50, 24), small(40, 24), small(24, 40)
    program, result = compiled(lambda b, x: b.linear(b.activation(b.linear(x, first), "relu"), second), x)
    assert kinds(program) == ["copy", "conv", "conv"]
    np.testing.assert_array_equal(result, np.maximum(x @ first.T, 0) @ second.T)


def encoder_layer(b, x, heads=4):
    tokens, width = x.shape

    def dense(x, outputs=width):
        return b.linear(x, RNG.standard_normal((outputs, x.shape[-1])) / x.shape[-1] ** 0.5, small(outputs) / 8)

    def split(axes):
        return b.transpose(b.reshape(dense(x), (tokens, heads, -1)), axes)

    def norm(x):
        return b.layer_norm(x, 1 + small(width) / 8, small(width) / 8)

    attention = b.softmax(b.mul(b.matmul(split((1, 0, 2)), split((1, 2, 0))), 32**-0.5))
    x = norm(b.add(x, dense(b.reshape(b.transpose(b.matmul(attention, split((1, 0, 2))), (1, 0, 2)), x.shape))))
    return norm(b.add(x, dense(b.activation(dense(x, 2 * width), "gelu"))))


@pytest.mark.parametrize(("generation", "products"), [("h13", 8), ("h14", 2)])
def test_an_encoder_layer_copies_only_its_input_its_left_operands_and_one_residual(generation, products):
    x = RNG.standard_normal((64, 128)).astype(np.float16)
    program, result = compiled(encoder_layer, x, generation=generation)
    copies, linear_layers, softmax, additions, norms = 4, 6, 5, 2, 10
    assert len(program.tasks) == copies + linear_layers + products + softmax + additions + norms
    expected = reference.evaluate(program.graph, {"x0": x})["y"]
    assert np.linalg.norm(result - expected) < 5e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("generation", "rows", "outputs"),
    [("h13", 256, [128, 128] * 3), ("h13", 197, [128, 64] * 3 + [5] * 3), ("h13", 9, [9] * 3), ("h16", 197, [197])],
)
def test_the_rows_of_a_runtime_product(generation, rows, outputs):
    a, b = small(3, rows, 20), small(3, 20, 33)
    program, result = compiled(anetools.Builder.matmul, a, b, generation=generation)
    assert [each.engine.outputs for each in program.decoded if each.multiply_adds] == outputs
    np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize("terms", [5000, 40_000])
@pytest.mark.parametrize("generation", ["h13", "h14"])
def test_long_rows_of_a_runtime_product_fit_kernel_memory(generation, terms):
    a, b = small(32, terms) * (RNG.random(terms) < 0.02), small(terms, 130 if terms < 10_000 else 40)
    np.testing.assert_array_equal(compiled(anetools.Builder.matmul, a, b, generation=generation)[1], a @ b)


NORM = ["reduce", "reduce", "gain_offset"]
SOFTMAX = ["reduce", "elementwise", "copy", "reduce", "elementwise"]
SETTINGS = {  # an op's tasks, and how many of them version 1.1 had in the same places
    "linear": (lambda b, x: b.linear(x, np.tri(40)), ["copy", "conv"], 2),
    "broadcast": (lambda b, x: b.add(x, np.arange(40.0)), ["elementwise"], 1),
    "matmul": (lambda b, x: b.matmul(x, b.transpose(x)), ["conv"] * 4, 0),
    "layer_norm": (lambda b, x: b.layer_norm(x, 2.0, 1.0), [*NORM, "copy", "gain_offset"], 3),
    "layer_norm of rows": (lambda b, x: b.layer_norm(x, axes="h"), ["copy", *NORM], 4),
    "softmax": (lambda b, x: b.softmax(x), SOFTMAX, 5),
    "softmax of channels": (lambda b, x: b.softmax(x, "c"), ["max", "elementwise", "copy", "sum", "elementwise"], 0),
    "reduce of rows": (lambda b, x: b.reduce(x, "sum", "h"), ["copy", "reduce"], 2),
    "transpose": (lambda b, x: b.transpose(x), ["copy"], 1),
    "slice": (lambda b, x: b.slice(x, "h", 1), ["copy"], 1),
    "reshape": (lambda b, x: b.reshape(x, (-1, 1)), ["copy"], 0),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_settings_change_no_bit_and_are_never_renumbered(case):
    function, expected, unmoved = SETTINGS[case]

    def network(b, x, has_settings=True):
        y = function(b, b.linear(x, np.eye(40)))
        for at in range(len(expected) * has_settings):
            path = f"tasks[{at}].header.size.exe_cycles"
            if at >= unmoved:
                with pytest.raises(anetools.AneError, match=r"another task in version 1\.1.*op_tasks\[0\]"):
                    b.set(y, {path: 1})
            b.set(y, {path if at < unmoved else f"op_{path}": 1000 + at})
        return b.linear(y, np.eye(y.shape[-1]))

    x = RNG.normal(size=(2, 20, 40))
    program, result = compiled(network, x)
    marks = [task.fields["header.size.exe_cycles"] for task in program.tasks]
    marked = [(mark - 1000, kind) for mark, kind in zip(marks, kinds(program), strict=True) if mark >= 1000]
    assert marked == list(enumerate(expected))
    np.testing.assert_array_equal(result, compiled(lambda b, x: network(b, x, False), x)[1])


def test_a_stored_node_has_its_task_and_its_address():
    b = anetools.Builder()
    hidden = b.activation(b.linear(b.input("x", (50, 24)), small(40, 24)), "relu")
    b.output("y", last := b.linear(hidden, small(8, 40)))
    program = b.build()
    _, graph, places = compile_with_places(program.graph, program)
    by_shape = {node.shape: places[fused] for node, fused in graph.successors.items() if fused in places}
    for value, task in ((hidden, 1), (last, 2)):
        place, view = by_shape[value.shape], program.decoded[task].result
        assert (place.task, place.space, place.base) == (task, view.space, view.base)
    assert (by_shape[hidden.shape].strides, by_shape[last.shape].strides) == ((2, 112), (64, 2))


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_of_patches_computes_no_position_that_it_drops(groups):
    x, weights = small(2, 4, 24, 35), small(6, 4 // groups, 8, 5)
    program, result = compiled(lambda b, x: b.conv(x, weights, stride=(8, 5), groups=groups), x)
    assert sum(each.multiply_adds for each in program.decoded) == result.size * weights[0].size
    by_group = x.reshape(2, groups, -1, 3, 8, 7, 5), weights.reshape(groups, -1, *weights.shape[1:])
    np.testing.assert_array_equal(result, np.einsum("ngcyixj,gocij->ngoyx", *by_group).reshape(result.shape))


def test_an_input_that_is_broadcast_is_copied_to_l2_once():
    x, row = small(8, 40), small(40)
    program, result = compiled(lambda b, x, row: b.mul(b.add(x, row), row), x, row)
    assert kinds(program) == ["copy", "elementwise", "elementwise"]
    assert [each.sources[1].view.in_dram for each in program.decoded[1:]] == [False, False]
    np.testing.assert_array_equal(result, (x + row) * row)


def test_the_bits_of_a_sum_do_not_depend_on_the_room_in_l2():
    x = RNG.normal(size=(4096, 1, 499))
    (crowded, y), (alone, first) = (compiled(lambda b, x: b.reduce(x, "sum"), each) for each in (x, x[:64]))
    assert {each.engine.patch_width for each in (*crowded.decoded, *alone.decoded)} == {9}
    np.testing.assert_array_equal(y[:64], first)


def test_each_image_of_a_batch_gets_the_same_gains_in_a_tables_task():
    x, gain, offset = small(2, 3, 4, 5), np.reshape([0.5, 1, 2], (3, 1, 1)), np.reshape([1, -1, 0.5], (3, 1, 1))
    program, y = compiled(lambda b, x: b.activation(b.add(b.mul(x, gain), offset), "tanh"), x, generation="h17")
    assert len(program.tasks) == 1
    np.testing.assert_allclose(y, np.tanh(x * gain + offset), atol=4e-3)


@pytest.mark.parametrize("shape", [(1, 1, 16000), (2, 3, 300), (300, 40)])
def test_a_reflection_takes_tasks_by_the_logarithm_of_its_length(shape):
    x = RNG.normal(size=shape).astype(np.float16)
    sides = [(256, 255) if extent > 256 else (0, 0) for extent in shape]
    program, y = compiled(lambda b, x: b.pad(x, np.ravel(sides), "reflect"), x)
    assert len(program.tasks) < 60
    np.testing.assert_array_equal(y, np.pad(x, sides, "reflect"))


def test_a_setting_compiles_only_its_own_op():
    b = anetools.Builder()
    y = b.input("x", (4, 8))
    with anetools.limits(tasks=2):
        for _ in range(10):
            b.set(y := b.activation(y, "relu"), {"ne.post_scale.scale": 2})
    b.output("y", y)
    assert (execute(b.build(), {"x": np.ones((4, 8))})["y"] == 1024).all()
