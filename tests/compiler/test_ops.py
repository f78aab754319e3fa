"""Sizes beyond one task, memory, number formats and tables."""

import math

import numpy as np
import pytest

import anetools
from anetools import Activation, AneError, Builder
from anetools.graph.activations import NAMED
from anetools.isa.operation import L2
from support import op_reference
from support.op_models import Model, apply, execute, operations


def small(*shape, reach=2):
    return np.random.default_rng(shape).integers(-reach, reach + 1, shape).astype(np.float16)


def every_number():
    """All fp16 words but NaN and -0, which a copy on the chip is not known to keep."""
    words = np.arange(1 << 16, dtype=np.uint16)
    return words[((words & 0x7FFF) <= 0x7C00) & (words != 0x8000)].view(np.float16)


OVERSIZED = {
    "wide": ("conv", [(1, 1, 2, 40000)], {"weights": (2, 1, 2, 5), "padding": 2, "stride": 2}),
    "tall": ("conv", [(1, 1, 20000, 2)], {"weights": (2, 1, 3, 1), "padding": 1}),
    "many inputs": ("conv", [(1, 70000, 1, 2)], {"weights": (2, 70000, 1, 1), "bias": (2,), "activation": "relu"}),
    "many outputs": ("conv", [(1, 2, 1, 1)], {"weights": (70000, 2, 1, 1), "bias": (70000,)}),
    "many groups": ("conv", [(1, 18000, 1, 2)], {"weights": (18000, 2, 1, 1), "groups": 9000}),
    "patches": ("conv", [(1, 2, 64, 64)], {"weights": (3, 2, 32, 32), "stride": 32}),
    "wide kernel": ("conv", [(1, 2, 3, 50)], {"weights": (2, 2, 1, 14), "padding": [0, 35]}),
    "replicated edges": (
        "conv",
        [(1, 2, 2, 33003)],
        {"weights": (2, 2, 2, 7), "stride": 3, "padding": [1, 1, 5, 6], "padding_mode": "replicate"},
    ),
    "depthwise": ("conv", [(1, 70000, 2, 2)], {"weights": (70000, 1, 2, 2), "groups": 70000}),
    "transposed": ("conv_transpose", [(1, 2, 1, 17001)], {"weights": (2, 2, 3, 3), "stride": 2, "padding": 1}),
    "many rows": ("linear", [(20000, 2)], {"weights": (3, 2)}),
    "long rows": ("linear", [(2, 20000)], {"weights": (3, 20000)}),
    "long results": ("linear", [(2, 3)], {"weights": (40000, 3)}),
    "18 MB of weights": ("linear", [(1, 3000)], {"weights": (3000, 3000)}),
    "matmul terms": ("matmul", [(2, 70000), (70000, 2)], {}),
    "matmul columns": ("matmul", [(17, 2), (2, 20001)], {}),
    "broadcast": ("sub", [(70000, 1), (1, 3)], {}),
    "batch": ("mul", [(70000, 1, 1, 2), (2,)], {}),
    "pool": ("pool", [(1, 1, 3, 33001)], {"function": "max", "size": 3, "stride": 2, "padding": 1}),
    "upsample": ("upsample", [(1, 1, 1, 17001)], {"factor": [2, 2]}),
    "sum": ("reduce", [(2, 40000)], {"function": "sum", "axes": [1]}),
    "transpose": ("transpose", [(2, 40001)], {"axes": [1, 0]}),
    "slice": ("slice", [(2, 40001)], {"axis": 1, "start": 3}),
    "concat": ("concat", [(2, 17001), (2, 5)], {"axis": 1}),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_work_beyond_one_task_is_split_within_the_compilers_limits(case):
    op, shapes, options = OVERSIZED[case]
    model = Model()
    options = {key: small(*each, reach=1) if isinstance(each, tuple) else each for key, each in options.items()}
    y = model.op(op, *(model.input(small(*shape, reach=1)) for shape in shapes), **options)
    assert len(model.verify(y, through_text=False).descriptors) > 1


@pytest.mark.parametrize(("op", "atol"), [("softmax", 1e-6), ("layer_norm", 4e-3)])
def test_a_long_row_is_normalised_as_a_whole(op, atol):
    model = Model()
    model.verify(model.op(op, model.input(small(2, 40000))), atol=atol, through_text=False)


def test_a_global_pool_may_exceed_the_window_fields():
    model = Model()
    model.verify(model.op("pool", model.input(small(2, 3, 40, 33)), function="average", size=[40, 33]), rtol=1e-3)


@pytest.mark.parametrize(("channels", "fits"), [(4, True), (70, False)])
def test_an_intermediate_stays_in_l2_when_it_fits(channels, fits):
    model = Model()
    y = model.op("max", model.op("add", model.input(small(channels, 128, 128)), 1.0), 2.0)
    program = model.verify(y, through_text=False)
    assert (operations(program)[0].result.space == L2, program.scratch == 0) == (fits, fits)


def test_l2_spills_while_it_is_full_and_is_reused_afterwards():
    model = Model()
    x = model.input(small(20, 128, 128))  # 640 KiB
    terms = [model.op("add", x, float(number)) for number in range(4)]
    y = terms[0]
    for term in [*terms[1:], x, x]:
        y = model.op("sub", y, term)
    in_l2 = [each.result.space == L2 for each in operations(model.verify(y, through_text=False))]
    assert in_l2[0] and not all(in_l2[:4]) and in_l2[-2]


@pytest.mark.parametrize("start", [0, 1, 31, 32, 45])
def test_slice_and_concat_keep_every_bit(start):
    x = np.resize(every_number(), (2, 2, 160, 100))
    cut = apply(lambda b, x: b.slice(x, "w", start), x)
    joined = apply(lambda b, x, y: b.concat([x, y], "w"), cut, x)
    assert cut.tobytes() == x[..., start:].tobytes()
    assert joined.tobytes() == np.concatenate([cut, x], -1).tobytes()


def test_outputs_may_repeat_be_inputs_and_feed_later_ops():
    builder, x = Builder(), small(2, 5)
    value = builder.input("x", x.shape)
    doubled = builder.add(value, value)
    for name, each in {"same": value, "a": doubled, "b": doubled}.items():
        builder.output(name, each)
    builder.output("c", builder.add(doubled, 1))
    found = {name: each[0, 0].tolist() for name, each in execute(builder.build(), {"x": x}).items()}
    assert found == {"same": x.tolist(), "a": (2 * x).tolist(), "b": (2 * x).tolist(), "c": (2 * x + 1).tolist()}


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize(
    "layout", [{"interleave": 2}, {"interleave": 3}, {"interleave": 4}, {"strides": [8192, 1024, 192]}]
)
def test_tensors_keep_the_layout_that_they_declare(layout, dtype):
    model = Model()
    layout = {key: [*each, np.dtype(dtype).itemsize] if key == "strides" else each for key, each in layout.items()}
    x = model.input(small(2, 6, 3, 21), dtype=dtype, bar=9, **layout)
    model.output(model.op("conv", x, weights=small(6, 6, 1, 1), dtype=dtype), bar=7, **layout)
    program = model.verify()
    for tensor, bar in ((program.inputs[0], 9), (program.outputs[0], 7)):
        assert (tensor.bar, tensor.dtype) == (bar, dtype)
        assert all(np.array_equal(getattr(tensor, key), each) for key, each in layout.items())


@pytest.mark.parametrize("shape", [(1, 70000, 1, 1), (1, 4, 1, 17000), (1, 4, 17000, 1)])
def test_an_interleaved_tensor_may_exceed_one_task(shape):
    model = Model()
    model.output(model.op("add", model.input(small(*shape), interleave=3), 1.0), interleave=4)
    model.verify(through_text=False)


@pytest.mark.parametrize("geometry", [{"dilation": 2}, {"stride": 2}, {}])
@pytest.mark.parametrize("width", [3, 15])
def test_a_full_palette_needs_no_entry_for_the_zeros_that_are_added(width, geometry):
    model, weights = Model(), np.resize(np.arange(1, 17), (2, 3, 3, width))
    model.verify(
        model.op("conv", model.input(small(1, 3, 6, 32)), weights=weights, palette_bits=4, sparse=False, **geometry)
    )


@pytest.mark.parametrize("result", ["int8", "uint8", "float16"])
@pytest.mark.parametrize("source", ["int8", "uint8"])
def test_integer_layers_round_away_from_zero_and_saturate(source, result):
    model = Model()
    x = model.input(np.arange(256).astype(source).reshape(1, 2, 2, 64), dtype=source)
    weights = np.array([[3, -2], [-1, 0], [1, 1]]).reshape(3, 2, 1, 1)
    y = model.op("conv", x, weights=weights, weight_format="int8", bias=np.array([4, 0, 1]), scale=0.5, dtype=result)
    moved = model.op("transpose", model.op("slice", x, axis=3, start=33), axes=[0, 3, 2, 1])
    model.verify(y, moved, model.op("add", x, x, dtype=result), model.op("pool", x, function="max", size=2))


@pytest.mark.parametrize(
    ("options", "share"), [({"weight_format": "int8"}, 0.5), ({"palette_bits": 4}, 0.3), ({"sparse": True}, 0.4)]
)
def test_compressed_weights_take_less_room(options, share):
    def streamed(**options):
        model = Model()
        y = model.op(
            "conv", model.input(small(1, 256, 1, 2)), weights=small(64, 256, 1, 1, reach=4).clip(3) - 3, **options
        )
        return sum(stream.size for stream in operations(model.verify(y))[0].kernel.streams)

    assert streamed(**options) <= share * streamed()


def test_a_batch_as_depth_is_one_task():
    model = Model()
    y = model.op("conv", model.input(small(5, 2, 4, 4)), weights=small(3, 2, 3, 3), batch_as_depth=True)
    assert [each.shape[1] for each in operations(model.verify(y))] == [5]


def test_an_inferred_rule_warns_and_strict_refuses_it():
    builder, inputs = Builder(), {"x": small(4, 4)}
    builder.output("y", builder.pool(builder.input("x", (4, 4)), "average", 2))
    with pytest.warns(anetools.AneWarning, match="pool"):
        anetools.run(builder.build(), inputs)
    with pytest.raises(AneError, match="pool"):
        anetools.run(builder.build(), inputs, strict=True)


# Linear interpolation errs by up to step^2 / 8 times the second derivative; fp16 adds its own rounding.
TABLE_ERROR = {"sigmoid": 3.5e-3, "tanh": 2e-3, "gelu": 7e-3, "silu": 0.016, "log": 2e-3, "log2": 2e-3}


@pytest.mark.parametrize("name", NAMED)
def test_a_named_activation_follows_its_function_alone_and_fused(name):
    is_positive = name in ("log", "log2", "sqrt", "rsqrt", "reciprocal")
    x = (np.geomspace(0.125, 1000, 999) if is_positive else np.linspace(-8, 8, 999)).astype(np.float16)[:, None]
    expected, rtol = op_reference.FUNCTIONS[name](x.astype(float)), 5e-3 if name == "exp" else 1.5e-3
    for op in (
        lambda b, x: b.activation(x, name),
        lambda b, x: b.conv(x, [[1]], activation=name),
        lambda b, x: b.linear(x, 1, activation=name),
        lambda b, x: b.add(x, 0, activation=name),
    ):
        np.testing.assert_allclose(apply(op, x), expected, rtol, TABLE_ERROR.get(name, 1e-6))


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (Activation.leaky_relu(0.25), lambda x: np.where(x < 0, x / 4, x)),
        (Activation.leaky_relu(-1), np.abs),
        (Activation.clamp(-1, 2.5), lambda x: np.clip(x, -1, 2.5)),
        (Activation.clamp(1, 3), lambda x: np.clip(x, 1, 3)),
        (Activation.clamp(high=-2), lambda x: np.minimum(x, -2)),
    ],
)
def test_activations_made_of_lines_are_exact(activation, function):
    x = np.arange(-400, 401) / 16
    np.testing.assert_array_equal(apply(lambda b, x: b.activation(x, activation), x), function(x))


@pytest.mark.parametrize(("low", "high", "odd"), [(0, 4, False), (0, 8, True), (-2, 2, False), (-16, 0, False)])
def test_own_entries_are_interpolated_and_held_beyond_their_range(low, high, odd):
    entries, x = small(33, reach=50), np.arange(-640, 641) / 32
    entries[0] *= not odd
    expected = np.interp(np.abs(x) if odd else x, np.linspace(low, high, 33), entries) * (np.sign(x) if odd else 1)
    activation = Activation.from_entries(entries, low, high, odd=odd)
    np.testing.assert_array_equal(apply(lambda b, x: b.activation(x, activation), x), expected)


@pytest.mark.parametrize(
    ("function", "low", "high", "bound"),
    [(math.sin, -3.2, 3.2, 0.25**2 / 8), (math.erf, 0, 4, 0.125**2 / 8), (math.exp, -8, 0, 0.25**2 / 8)],
)
def test_a_fitted_table_beats_sampling_and_reports_its_true_error(function, low, high, bound):
    activation, error = Builder.fit_table(function, low, high)
    x = every_number().astype(float)
    x = x[(x >= low) & (x <= high)]
    found = apply(lambda b, x: b.activation(x, activation), x)
    assert error == np.abs(found - np.vectorize(function)(x)).max() < bound


def test_shapes_and_defaults_follow_the_declared_axes():
    b = Builder()
    image, matrix = b.input("image", (3, 8, 8)), b.input("matrix", (4, 6))
    assert b.conv(image, np.ones((5, 3, 3, 3)), padding="same", stride=np.array([2, 1])).shape == (5, 4, 8)
    assert b.conv(matrix, np.ones((1, 1, 3, 3)), padding="valid").shape == (2, 4)
    assert b.concat([image, image]).shape == (6, 8, 8)
    assert b.concat([matrix, matrix]).shape == (8, 6)
    assert b.transpose(matrix).shape == (6, 4)
    assert b.transpose(image, "cw").shape == (8, 8, 3)
    assert b.linear(matrix, 1).shape == b.linear(matrix, [1] * 6).shape == b.reduce(matrix, "sum").shape == (4, 1)


def test_set_overrides_a_register():
    def rectified(builder, x):
        y = builder.activation(x, "none")
        builder.set(y, {"ne.mac_cfg.nonlinear_mode": "relu"})
        return y

    assert apply(rectified, [-3, 5]).tolist() == [0, 5]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.conv(x, np.ones((2, 3, 1, 1))), "takes 3 input channels, expected 4"),
        (lambda b, x: b.conv(x, np.ones((4, 4)), stride=1.5), "stride: found 1.5, expected a whole number"),
        (lambda b, x: b.conv(x, np.ones((4, 4)), activaton="relu"), "did you mean 'activation'"),
        (lambda b, x: b.conv(x, np.full((4, 4), 200), weight_format="int8"), "found 200.*fit int8"),
        (lambda b, x: b.linear(x, np.arange(18).reshape(3, 6), palette_bits=4), "18 distinct weights"),
        (lambda b, x: b.activation(x, math.sin), "fit_table"),
        (lambda b, x: b.activation(x, "clamp"), r"Activation.clamp\(low, high\)"),
        (lambda b, x: b.softmax(np.ones(3)), "found ndarray, expected a value"),
        (lambda b, x: b.add(x, Builder().input("x", (1,))), "another builder"),
        (lambda b, x: b.add(1, 2), "two constants"),
        (lambda b, x: b.add(x, "x"), "expected real numbers"),
        (lambda b, x: b.input("x", (1,)), "second tensor named 'x'"),
        (lambda b, x: b.input("z", (2, 2.5)), "shape: found 2.5"),
        (lambda b, x: b.input("z", (2, 40), strides=(64, 64, 64, 2)), "strides: found"),
        (lambda b, x: b.input("z", (2,), bar=3), "bar: found 3, expected 4 to 31"),
        (lambda b, x: b.transpose(b.input("z", (2, 2)), 0), "axes: found 0"),
        (lambda b, x: b.upsample(x, 10), "products of 2 and 3"),
        (lambda b, x: b.set(x, {"ne.mac_cfg.op_mode": "bypass"}), "no task makes"),
        (lambda b, x: b.build(), "outputs: found none"),
        (lambda b, x: b.fit_table(lambda v: math.inf, 0, 1), "function: found inf"),
        (lambda b, x: b.fit_table(math.sin, 1, 0), "range: found 1 to 0"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_task(mistake, message):
    builder = Builder()
    x = builder.input("x", (1, 4, 5, 6))
    with pytest.raises(AneError, match=message):
        mistake(builder, x)
    builder.output("y", builder.activation(x, "relu"))
    assert len(builder.build().descriptors) == 1
