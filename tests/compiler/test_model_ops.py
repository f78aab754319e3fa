"""The ops that whole models need, each against a formula of its own: on the chip, as YAML and as the reference."""

import json
import math
import pickle
import warnings

import numpy as np
import pytest

import anetools
from anetools import AneError, Builder
from anetools.graph.node import Op
from anetools.graph.ops import registry
from anetools.graph.ops.arithmetic import Mul
from support.op_models import apply, execute
from support.programs import bytes_of

RNG = np.random.default_rng(15)
WORDS = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = WORDS[np.isfinite(WORDS)]


def drawn(*shape, low=-2, high=2):
    return RNG.uniform(low, high, shape).astype(np.float16).astype(float)


def standardised(x, axes, centre=True):
    x = x - x.mean(axes, keepdims=True) * centre
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def interpolated(x, positions, axis):
    return np.apply_along_axis(lambda row: np.interp(positions, np.arange(len(row)), row), axis, x)


def bilinear(x, rows, columns, corners=False):
    for axis, new in ((-2, rows), (-1, columns)):
        old = x.shape[axis]
        x = interpolated(x, np.linspace(0, old - 1, new) if corners else (np.arange(new) + 0.5) * old / new - 0.5, axis)
    return x


def shuffled(x, r):
    y = np.zeros((x.shape[0], x.shape[1] // r // r, x.shape[2] * r, x.shape[3] * r))
    for c, i, j in np.ndindex(y.shape[1], r, r):
        y[:, c, i::r, j::r] = x[:, c * r * r + i * r + j]
    return y


def conv1d(x, w, stride, padding):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding)])
    starts = range(0, x.shape[-1] - w.shape[-1] + 1, stride)
    return np.stack([np.einsum("nck,ock->no", x[..., at : at + w.shape[-1]], w) for at in starts], -1)


def conv_transpose1d(x, w, stride):
    y = np.zeros((len(x), w.shape[1], (x.shape[-1] - 1) * stride + w.shape[-1]))
    for at in range(x.shape[-1]):
        y[..., at * stride : at * stride + w.shape[-1]] += np.einsum("nc,cok->nok", x[..., at], w)
    return y


X, Z, POSITIVE, SIX = drawn(2, 4, 3, 5), drawn(2, 4, 3, 5), drawn(2, 4, 3, 5, low=0.5), drawn(2, 3, 2, 2, 3, 5)
TIED, ROWS = np.rint(Z), drawn(2, 4, 9)
G, B, MEAN, VARIANCE, ROW_GAIN = drawn(4), drawn(4), drawn(4), drawn(4, low=0.5), drawn(5)
W, MATRIX = drawn(4, 4, 3), drawn(6, 3)
COLUMN = (4, 1, 1)

# The op, its operands (an array is a tensor, and a number or a list a constant), its keys and the result.
CASES = {
    "div": ("div", [X, POSITIVE], {}, X / POSITIVE),
    "div by a number": ("div", [X, 3.0], {}, X / 3),
    "a number over x": ("div", [2.0, POSITIVE], {}, 2 / POSITIVE),
    "pow": ("pow", [POSITIVE, Z], {}, POSITIVE**Z),
    "cube": ("pow", [X, 3.0], {}, X**3),
    "whole powers": ("pow", [-POSITIVE, [-2.0, -1, 0, 1, 3]], {}, (-POSITIVE) ** np.array([-2, -1, 0, 1, 3])),
    "abs": ("abs", [X], {}, abs(X)),
    "neg": ("neg", [X], {}, -X),
    "square": ("square", [X], {}, X * X),
    "prelu": ("prelu", [X], {"slope": G}, np.maximum(X, 0) + np.minimum(X, 0) * G.reshape(COLUMN)),
    "equal": ("equal", [np.rint(X), TIED], {}, np.rint(X) == TIED),
    "not_equal": ("not_equal", [TIED, 1.0], {}, TIED != 1),
    "less": ("less", [TIED, 1.0], {}, TIED < 1),
    "less_equal": ("less_equal", [TIED, 1.0], {}, TIED <= 1),
    "greater": ("greater", [X, Z], {}, X > Z),
    "greater_equal": ("greater_equal", [0.0, TIED], {}, TIED <= 0),
    "select": ("select", [TIED, X, Z], {}, np.where(TIED, X, Z)),
    "select a mask": ("select", [TIED, X, -np.inf], {}, np.where(TIED, X, -np.inf)),
    "pad": ("pad", [X], {"padding": [1, 0, 2, 3], "value": 7}, np.pad(X - 7, [(0, 0)] * 2 + [(1, 0), (2, 3)]) + 7),
    "pad channels": ("pad", [X], {"padding": [1, 2, 0, 0, 0, 0]}, np.pad(X, [(0, 0), (1, 2), (0, 0), (0, 0)])),
    "reflect": (
        "pad",
        [X],
        {"padding": 2, "mode": "reflect"},
        X[:, :, [2, 1, 0, 1, 2, 1, 0]][..., [2, 1, 0, 1, 2, 3, 4, 3, 2]],
    ),
    "replicate": ("pad", [X], {"padding": [0, 2], "mode": "replicate"}, X[..., [0, 0, 0, 1, 2, 3, 4, 4, 4]]),
    "tile": ("tile", [X], {"repeats": [2, 1, 3]}, X[:, [0, 1, 2, 3] * 2][..., [0, 1, 2, 3, 4] * 3]),
    "bilinear twice": ("resize", [X], {"factor": 2}, bilinear(X, 6, 10)),
    "bilinear": ("resize", [X], {"size": [7, 4]}, bilinear(X, 7, 4)),
    "corners": ("resize", [X], {"size": [6, 10], "align_corners": True}, bilinear(X, 6, 10, True)),
    "nearest": ("resize", [X], {"factor": [5, 1], "mode": "nearest"}, X.repeat(5, 2)),
    "pixel_shuffle": ("pixel_shuffle", [X], {"factor": 2}, shuffled(X, 2)),
    "pixel_unshuffle": ("pixel_unshuffle", [shuffled(X, 2)], {"factor": 2}, X),
    "1-D conv": ("conv", [ROWS], {"weights": W, "stride": 2, "padding": 1}, conv1d(ROWS, W, 2, 1)),
    "1-D transposed": ("conv_transpose", [ROWS], {"weights": W, "stride": 2}, conv_transpose1d(ROWS, W, 2)),
    "long stride": ("conv_transpose", [ROWS], {"weights": W, "stride": 5}, conv_transpose1d(ROWS, W, 5)),
    "rms_norm": ("rms_norm", [X], {"weights": ROW_GAIN}, standardised(X, -1, False) * ROW_GAIN),
    "group_norm": (
        "group_norm",
        [X],
        {"groups": 2, "weights": G, "bias": B},
        standardised(X.reshape(2, 2, -1), -1).reshape(X.shape) * G.reshape(COLUMN) + B.reshape(COLUMN),
    ),
    "batch_norm": (
        "batch_norm",
        [X],
        {"mean": MEAN, "variance": VARIANCE, "weights": G, "bias": B},
        np.moveaxis((np.moveaxis(X, 1, -1) - MEAN) / np.sqrt(VARIANCE + 1e-5) * G + B, -1, 1),
    ),
    "log_softmax": ("log_softmax", [X * 16], {"axis": 1}, X * 16 - np.log(np.exp(X * 16).sum(1, keepdims=True))),
    "concat a constant": ("concat", [X, Z.tolist()], {"axis": 3}, np.concatenate([X, Z], 3)),
    "constant on the left": ("matmul", [MATRIX.tolist(), X], {}, MATRIX @ X),
    "constant on the right": ("matmul", [X, Z[0, 0].T.tolist()], {}, X @ Z[0, 0].T),
    "six axes": ("transpose", [SIX], {"axes": [3, 0, 5, 1, 4, 2]}, SIX.transpose(3, 0, 5, 1, 4, 2)),
    "six axes summed": ("reduce", [SIX], {"function": "sum", "axes": [0, 2, 5]}, SIX.sum((0, 2, 5), keepdims=True)),
    "six axes broadcast": ("mul", [SIX, SIX[:, :1, :, :1]], {}, SIX * SIX[:, :1, :, :1]),
}


@pytest.mark.parametrize("case", CASES)
def test_an_op_computes_its_formula(case):
    op, operands, keys, expected = CASES[case]
    expected = expected.astype(float)
    inputs = {f"x{at}": each for at, each in enumerate(operands) if isinstance(each, np.ndarray)}
    builder = Builder()
    values = [builder.input(f"x{at}", x.shape) if f"x{at}" in inputs else x for at, x in enumerate(operands)]
    y = getattr(builder, op)(*([values] if op == "concat" else values), **keys)
    builder.output("y", y)
    program = builder.build()
    assert y.shape == expected.shape
    assert not [each for each in anetools.check(program) if each.severity == "error"]
    np.testing.assert_allclose(execute(program, inputs)["y"].reshape(y.shape), expected, rtol=4e-3, atol=6e-3)
    reference = anetools.run(program, inputs, arithmetic="reference")["y"]
    np.testing.assert_allclose(reference.reshape(y.shape), expected, rtol=1e-12, atol=1e-12)

    names = [f"x{at}" if f"x{at}" in inputs else each for at, each in enumerate(operands)]
    task = {"op": op, "inputs": names, "output": "y", **keys}
    document = {"inputs": {name: each.shape for name, each in inputs.items()}, "outputs": ["y"], "tasks": [task]}
    text = json.dumps(document, default=np.ndarray.tolist).replace("-Infinity", "-.inf")
    assert bytes_of(anetools.load(text.encode())) == bytes_of(program)


# Lines between entries err by step^2 / 8 times the bend. Fitting halves that, and fp16 adds its own.
WHOLE_RANGE = {
    "erf": (np.vectorize(math.erf), 1.6e-3),
    "softplus": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 4.5e-3),
    "elu": (lambda x: np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1), 6e-3),
    "hard_sigmoid": (lambda x: np.clip(x / 5 + 0.5, 0, 1), 6e-4),
    "hardswish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, 1.5e-3),
    "sin": (np.sin, 2.5e-3),
    "cos": (np.cos, 2.5e-3),
    "round": (np.vectorize(round), 0),
    "abs": (abs, 0),
    "neg": (np.negative, 0),
}


@pytest.mark.parametrize("name", WHOLE_RANGE)
def test_a_function_is_right_for_every_fp16_number(name):
    function, bound = WHOLE_RANGE[name]
    x = FINITE.reshape(-1, 1024)
    expected = function(x.astype(float))
    found = apply(lambda b, x: getattr(b, name)(x), x)
    np.testing.assert_allclose(found, expected, rtol=1e-3 if bound else 0, atol=bound)
    assert np.array_equal(apply(lambda b, x: b.activation(x, name), x[:1]), found[:1])


def test_a_function_of_several_tasks_can_follow_a_layer():
    x = drawn(3, 4)
    sums = x @ W[..., 0].T
    found = apply(lambda b, x: b.linear(x, W[..., 0], activation="hardswish"), x)
    np.testing.assert_allclose(found, sums * np.clip(sums + 3, 0, 6) / 6, atol=6e-3)


@pytest.mark.parametrize("divisor", [1e-6, [1e-6, 2]])
def test_a_divisor_may_have_a_reciprocal_beyond_fp16(divisor):
    x = np.float16([0.01, -0.03])
    np.testing.assert_allclose(apply(lambda b, x: b.div(x, divisor), x), x.astype(float) / divisor, rtol=1e-3)


def test_comparisons_tell_neighbouring_numbers_apart():
    ordered = np.unique(FINITE).astype(np.float16)
    below, above = ordered[:-1], ordered[1:]
    assert apply(lambda b, x, y: b.less(x, y), below, above).all()
    assert not apply(lambda b, x, y: b.equal(x, y), below, above).any()


@pytest.mark.parametrize(("parts", "sizes"), [("", [2, 2]), (", parts: [1, 3]", [1, 3])])
def test_split_names_each_part(parts, sizes):
    task = f"{{op: split, input: x, outputs: [a, b], axis: c{parts}}}"
    text = f"inputs: {{x: [2, 4, 3, 5]}}\noutputs: [a, b]\ntasks: [{task}]"
    found = execute(anetools.load(text.encode()), {"x": X})
    assert np.array_equal(found["a"], X[:, : sizes[0]]) and np.array_equal(found["b"], X[:, sizes[0] :])
    builder = Builder()
    assert [each.shape[1] for each in builder.split(builder.input("x", X.shape), sizes, "c")] == sizes


def test_an_op_with_a_float_key_is_one_definition(monkeypatch):
    class Scaled(Op, keyword="scaled"):
        factor: float = 1.0

        def evaluate(self, x):
            return x * self.factor

        def expand(self, x):
            return Mul()(x, self.factor)

    monkeypatch.setitem(registry(), "scaled", Scaled)
    program = anetools.load(b"inputs: {x: [2]}\noutputs: [y]\ntasks: [{op: scaled, input: x, output: y, factor: 2.5}]")
    for arithmetic in ("exact", "reference"):
        assert anetools.run(program, {"x": [2, -4]}, arithmetic=arithmetic)["y"].ravel().tolist() == [5, -10]


def test_a_layer_is_its_name_or_else_its_outputs():
    builder = Builder("M2")
    x = builder.activation(builder.input("x", (4,)), "tanh", name="squash")
    builder.output("y", builder.activation(builder.activation(x, "sigmoid"), "gelu"))
    program = pickle.loads(pickle.dumps(builder.build()))
    assert (program.generation, [task.layer for task in program.tasks]) == ("h14", ["squash", "activation_1", "y"])


def test_the_builder_keeps_its_own_copy_of_an_array():
    builder, c = Builder(), np.float16([1, 2])
    v = builder.add(builder.input("x", (2,)), c)
    c[:] = [10, 20]
    builder.output("y", builder.add(v, c))
    c[:] = 0
    assert execute(builder.build(), {"x": [0, 0]})["y"].ravel().tolist() == [11, 22]


def test_concat_takes_a_generator():
    assert apply(lambda b, x: b.concat(x for _ in range(2)), [1, 2]).tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.add(x, [[1, 2], [3]]), "constant: .*different lengths"),
        (lambda b, x: b.add(x, 1, input_relu="false"), "input_relu: found 'false', expected true or false"),
        (lambda b, x: b.layer_norm(x, epsilon="small"), "epsilon: .*expected real numbers"),
        (lambda b, x: b.concat(x), "expected a list"),
        (lambda b, x: b.split(x, 4), "expected a divisor of 6"),
        (lambda b, x: b.pad(x, 9, "reflect"), "less than the extents"),
        (lambda b, x: b.resize(x), "neither of size and factor"),
        (lambda b, x: b.pixel_shuffle(x, 3), "square divides the channels"),
        (lambda b, x: b.group_norm(x, groups=3), "divisor of 4 channels"),
        (lambda b, x: b.prelu(x, [1, 2]), "one for each channel"),
        (lambda b, x: b.neg(x, name=3), "name: found 3"),
        (lambda b, x: b.set(b.neg(x), {"ne.mac_cfg.op_mod": 1}), "did you mean 'op_mode'"),
        (lambda b, x: Builder("m9"), "generation: found 'm9'"),
    ],
)
def test_a_mistake_is_an_ane_error(mistake, message):
    builder = Builder()
    with pytest.raises(AneError, match=message):
        mistake(builder, builder.input("x", (1, 4, 5, 6)))


def test_a_fitted_table_says_where_it_stops_following_its_function():
    def hardswish(x):
        return x * min(max(x + 3, 0), 6) / 6

    table, _ = Builder.fit_table(hardswish, -8, 8)
    x = np.array([-1000, -20, 20, 1000.0])
    np.testing.assert_allclose(apply(lambda b, x: b.activation(x, table), x), [0, 0, 20, 1000], atol=0.02)
    with pytest.warns(anetools.AneWarning, match="holds only from -4 to 4.*off by"):
        Builder.fit_table(math.sin, -3, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Builder.fit_table(math.tanh, -8, 8)


@pytest.mark.parametrize("generation", ["h13", "h16"])
def test_an_infinite_number_is_an_operand_where_registers_have_32_bits_too(generation):
    b, x = Builder(generation), np.float16([[-2, 0, 3]])
    v = b.input("x", x.shape)
    b.output("masked", b.select(b.less(v, 0), -np.inf, v))
    b.output("kept", b.max(v, -np.inf))
    b.output("sum", b.add(b.reduce(v, "max"), np.inf))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = anetools.run(b.build(), {"x": x})
    assert [y[name].ravel().tolist() for name in ("masked", "kept", "sum")] == [[-np.inf, 0, 3], [-2, 0, 3], [np.inf]]
    assert not [each for each in caught if "overflow" in str(each.message)]
