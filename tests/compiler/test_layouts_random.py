"""Random graphs of any rank, so that every op meets every layout and fusion. ANE_SEEDS=500 draws more."""

import os
from math import prod

import numpy as np
import pytest

import anetools
from support.op_models import execute
from support.programs import moved

SEEDS = int(os.environ.get("ANE_SEEDS", 8))
GENERATIONS = ("h13", "h14", "h15", "h16", "h17", "h18")
EXTENTS = (1, 1, 2, 3, 4, 5, 8, 20, 32, 45, 64)
LARGEST = 6000  # elements


class Drawing:
    """A graph in the builder and in NumPy. All numbers are small integers, so results are exact."""

    def __init__(self, seed, generation):
        self.rng, self.b = np.random.default_rng(seed), anetools.Builder(generation)
        self.inputs, self.expected = {}, {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def array(self, *shape):
        return self.rng.integers(-1, 2, shape).astype(float)

    def made(self, value, expected):
        assert value.shape == expected.shape
        self.expected[value] = expected
        return value

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.array(*shape)
        return self.made(self.b.input(name, shape), self.inputs[name])

    def operand(self, shape):
        """A constant, an input, or an input that is stored transposed: for the builder, and for NumPy."""
        kind = self.pick("constant", "input", "transposed") if len(shape) > 2 else self.pick("constant", "input")
        if kind == "constant":
            array = self.array(*shape)
            return array, array
        if kind == "input":
            value = self.input(shape)
            return value, self.expected[value]
        reverse = self.input(shape[::-1])
        return self.b.transpose(reverse, range(len(shape))[::-1]), self.expected[reverse].T

    def axes(self, x):
        return tuple(self.rng.permutation(x.ndim)[: self.rng.integers(x.ndim) + 1].tolist())

    def arithmetic(self, value, x):
        name, function = self.pick(("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum))
        other, y = self.operand([self.pick(1, extent) for extent in x.shape][self.rng.integers(x.ndim) :])
        if self.pick(True, False):
            return getattr(self.b, name)(value, other), function(x, y)
        return getattr(self.b, name)(other, value), function(y, x)

    def factor(self, value, x):
        factor = self.pick(-1.0, 2.0)
        return self.b.mul(value, factor), x * factor

    def offset(self, value, x):
        return self.b.sub(value, 1.0), x - 1

    def affine(self, value, x):
        axis = self.axes(x)[0]
        shape = (x.shape[axis], *[1] * (x.ndim - 1 - axis))
        gain, offset = self.rng.choice(self.pick([-1.0, 2.0], [0.0, 1.0]), shape), self.array(*shape)
        return self.b.add(self.b.mul(value, gain), offset), x * gain + offset

    def unary(self, value, x):
        return self.pick((self.b.abs(value), np.abs(x)), (self.b.activation(value, "relu"), np.maximum(x, 0)))

    def square(self, value, x):
        return self.b.square(value), x * x

    def linear(self, value, x):
        weights = self.array(self.pick(*EXTENTS), x.shape[-1])
        return self.b.linear(value, weights), x @ weights.T

    def matmul(self, value, x):
        if x.ndim < 2:
            return self.linear(value, x)
        batch = [self.pick(1, extent) for extent in x.shape[:-2]]
        if self.pick(True, False):
            other, y = self.operand((*batch, x.shape[-1], self.pick(*EXTENTS)))
            return self.b.matmul(value, other), x @ y
        other, y = self.operand((*batch, self.pick(*EXTENTS, 150, 250), x.shape[-2]))
        return self.b.matmul(other, value), y @ x

    def reduce(self, value, x):
        function, axes = self.pick("sum", "max", "min"), self.axes(x)
        return self.b.reduce(value, function, axes), getattr(x, function)(axes, keepdims=True)

    def transpose(self, value, x):
        order = self.rng.permutation(x.ndim).tolist()
        return self.b.transpose(value, order), x.transpose(order)

    def reshape(self, value, x):
        axis = self.axes(x)[0]
        inner = self.pick(*(n for n in range(1, x.shape[axis] + 1) if x.shape[axis] % n == 0))
        split = (*x.shape[:axis], -1, inner, *x.shape[axis + 1 :])
        merged = (*x.shape[:axis], -1, *x.shape[axis + 2 :])
        shape = self.pick(split if x.ndim < 6 else merged, merged, merged, self.rng.permutation(x.shape).tolist())
        return self.b.reshape(value, shape), x.reshape(shape)

    def slice(self, value, x):
        axis = self.axes(x)[0]
        start = self.pick(0, x.shape[axis] // 2, x.shape[axis] // 3)
        kept = range(start, self.rng.integers(start, x.shape[axis]) + 1, self.pick(1, 1, 2))
        return self.b.slice(value, axis, kept.start, kept.stop, kept.step), x.take(kept, axis)

    def concat(self, value, x):
        axis = self.axes(x)[0]
        other, y = self.operand((*x.shape[:axis], self.pick(1, 3, 32), *x.shape[axis + 1 :]))
        return self.b.concat([value, other, value], axis), np.concatenate([x, y, x], axis)

    def tile(self, value, x):
        repeats = [self.pick(1, 1, 2, 3) for _ in x.shape]
        return self.b.tile(value, repeats), np.tile(x, repeats)

    def softmax(self, value, x):
        axis = self.axes(x)[0]
        powers = np.exp(x - x.max(axis, keepdims=True))
        return self.b.softmax(value, axis), powers / powers.sum(axis, keepdims=True)

    def layer_norm(self, value, x):
        axes = self.pick(self.axes(x), self.axes(x)[:1])
        shape = [extent if axis in axes else 1 for axis, extent in enumerate(x.shape)]
        gain, offset = self.rng.uniform(0.5, 1, shape), self.rng.uniform(-1, 1, shape)
        unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1)
        return self.b.layer_norm(value, gain, offset, axes=axes, epsilon=1), unit * gain + offset

    def first(self):
        while prod(shape := [self.pick(*EXTENTS) for _ in range(self.pick(1, 2, 3, 3, 4, 4, 5))]) > LARGEST // 4:
            pass
        return self.input(shape)

    def apply(self, op, value):
        return self.made(*getattr(self, op)(value, self.expected[value]))


ELEMENTWISE = ("arithmetic", "arithmetic", "factor", "factor", "offset", "affine", "unary", "square")
EXACT = (*ELEMENTWISE, "linear", "matmul", "matmul", "reduce")
MOVING = (*["transpose", "reshape"] * 3, "slice", "concat", "tile")


@pytest.mark.parametrize("seed", range(9 * SEEDS))
def test_a_random_graph_is_placed_soundly_and_equals_numpy(seed):
    draw = Drawing(seed, GENERATIONS[seed % 6])
    values = [draw.first()]
    for _ in range(9):
        value = draw.apply(draw.pick(*EXACT, *MOVING), draw.pick(*[values[-1]] * 4, draw.pick(*values)))
        if draw.expected[value].size <= LARGEST and np.abs(draw.expected[value]).max() <= 20:
            values.append(value)
    rounded = draw.apply(draw.pick("softmax", "layer_norm"), draw.pick(*values))
    outputs = {"last": values[-1], "other": draw.pick(*values), "rounded": draw.apply(draw.pick(*MOVING), rounded)}
    for name, value in outputs.items():
        draw.b.output(name, value)

    program = draw.b.build()
    assert not anetools.check(program, ignore="driver-surfaces")  # Linux takes one output on H16 and H17
    shapes = {tensor.name: tensor.shape for tensor in program.inputs}
    has_abs = any(getattr(each.engine, "absolute", False) for each in program.decoded)
    other = draw.pick(*(name for name in GENERATIONS if name != "h15" or not has_abs))
    for each in (program, moved(program, other)):
        results = execute(each, {name: array.reshape(shapes[name]) for name, array in draw.inputs.items()})
        for name, value in outputs.items():
            tolerance = 0.02 * (name == "rounded")
            np.testing.assert_allclose(results[name].reshape(value.shape), draw.expected[value], tolerance, tolerance)
