"""Graphs whose tensors and weights are far beyond L2 and kernel memory, each with its value in NumPy."""

import warnings
from functools import reduce
from math import prod

import numpy as np

import anetools
from anetools.verify.rules import PLACEMENT
from support import op_reference

GENERATIONS = ("h13", "h14", "h15", "h16", "h17", "h18")
_COMPILER_LIMITS = ("extent-limit", "weight-limit", "runtime-batch", "pool-scale", "stray-coefficients")


class Net:
    """Ops go to a Builder at once, and to NumPy only if the values are asked for."""

    def __init__(self, generation="h13", seed=0):
        self.builder, self.rng = anetools.Builder(generation=generation), np.random.default_rng(seed)
        self.inputs, self.steps = {}, []

    def input(self, *shape):
        value = self.builder.input(f"x{len(self.inputs)}", shape)
        self.inputs[f"x{len(self.inputs)}"] = value
        return value

    def weights(self, *shape):
        """Of a size that keeps the deviation of a layer's input."""
        uniform = self.rng.random(shape, np.float32) * 2 - 1
        return (uniform * (3 / prod(shape[1:])) ** 0.5).astype(np.float16)

    def op(self, name, *operands, **options):
        value = getattr(self.builder, name)(*([operands] if name == "concat" else operands), **options)
        self.steps.append((value, name, operands, options))
        return value

    def program(self, result):
        """It must have no error and no placement finding."""
        self.builder.output("y", result)
        program = self.builder.build()
        ours = (*PLACEMENT, *_COMPILER_LIMITS)
        findings = [each for each in anetools.check(program) if each.severity == "error" or each.rule in ours]
        assert not findings, findings[:3]
        return program

    def verify(self, result, tolerance=0.004):
        """Build it, run it, and hold its worst error to a share of the largest value."""
        program = self.program(result)
        arrays = {name: self.rng.uniform(-1, 1, x.shape).astype(np.float16) for name, x in self.inputs.items()}
        known = {id(self.inputs[name]): array.astype(float) for name, array in arrays.items()}
        for value, name, operands, options in self.steps:
            known[id(value)] = _FORMULAS[name](*(known[id(each)] for each in operands), **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", anetools.AneWarning)  # of inferred rules
            found = anetools.run(program, arrays)["y"].astype(float).ravel()
        expected = known[id(result)].ravel()
        assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
        return program


def same(*size):
    """The padding that keeps an image's size at stride 1."""
    return tuple(side for taps in size for side in ((taps - 1) // 2, taps // 2))


def _taps(x, size, stride, padding, fill):
    """What each tap of a window reads. All windows at once would take too much memory."""
    top, bottom, left, right = np.repeat(padding, 4 // np.size(padding))
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    (high, wide), (down, across) = np.broadcast_to(size, 2), np.broadcast_to(stride, 2)
    for row, column in np.ndindex(high, wide):
        yield (
            row,
            column,
            x[..., row : x.shape[2] - high + row + 1 : down, column : x.shape[3] - wide + column + 1 : across],
        )


def _convolved(x, weights, bias=0, stride=1, padding=0, groups=1):
    sums = 0
    for row, column, taps in _taps(x, weights.shape[2:], stride, padding, 0):
        matrices = weights[..., row, column].astype(float).reshape(groups, -1, weights.shape[1])
        sums += matrices @ taps.reshape(len(x), groups, weights.shape[1], -1)
    return sums.reshape(len(x), -1, *taps.shape[2:]) + np.reshape(bias, (-1, 1, 1))


def _pooled(x, function, size, stride=None, padding=0, count_padding=True):
    def gathered(values, gather, fill):
        return reduce(gather, (taps for *_, taps in _taps(values, size, stride or size, padding, fill)))

    if function in ("max", "min"):
        return gathered(x, np.fmax if function == "max" else np.fmin, np.nan)
    counts = 1 if function == "sum" else gathered(np.ones_like(x[:1, :1]), np.add, int(count_padding))
    return gathered(x, np.add, 0) / counts


_FORMULAS = op_reference.OPS | {"conv": _convolved, "pool": _pooled}


def random_graph(net, elements, most_weights):
    """A few layers over an image of about so many elements, with branches that keep tensors alive."""
    rng = net.rng
    channels = int(rng.choice([3, 24, 96, 250, 512, 1100, 5000]))
    columns = int(min(rng.choice([1, 7, 20, 33, 56, 130, 300, 1500]), max(elements // channels, 1)))
    values = [net.input(1, channels, min(max(elements // (channels * columns), 1), 4000), columns)]
    for _ in range(rng.integers(3, 7)):
        layer = _LAYERS[rng.integers(len(_LAYERS))]
        values.append(layer(net, values, elements, most_weights))
    return values[-1]


def _conv(net, values, elements, most_weights):
    x, rng = values[-1], net.rng
    _, channels, rows, columns = x.shape
    size = [min(int(rng.choice(sizes)), extent) for sizes, extent in (([1, 3, 5], rows), ([1, 3, 3, 7, 10], columns))]
    groups = int(rng.choice([1, 1, 1, channels, 2 - channels % 2]))
    most = min(2 * elements // (rows * columns), most_weights // (channels // groups * prod(size)))
    outputs = channels if groups == channels > 1 else max(int(rng.uniform(0.3, 1) * most) // groups, 1) * groups
    weights = net.weights(outputs, channels // groups, *size)
    options = {"stride": int(rng.choice([1, 1, 2])), "groups": groups, "padding": same(*size)}
    return net.op("conv", x, weights=weights, bias=net.weights(outputs, 100)[:, 0], **options)


def _linear(net, values, elements, most_weights):
    x = values[-1]
    most = min(2 * elements // prod(x.shape[:-1]), most_weights // x.shape[-1], 3000)
    return net.op("linear", x, weights=net.weights(max(int(net.rng.uniform(0.3, 1) * most), 1), x.shape[-1]))


def _pool(net, values, *_):
    x, rng = values[-1], net.rng
    size = [min(int(rng.choice([2, 3, 5, 7, 12])), extent) for extent in x.shape[2:]]
    options = {"stride": int(rng.choice([1, 2, 3])), "padding": same(*size), "count_padding": bool(rng.integers(2))}
    function = str(rng.choice(["max", "min", "average"]))
    if function == "min" and net.steps and net.steps[-1][1] == "activation":
        function = "max"  # the least after a ReLU is nearly all zeros, which would leave only rounding to compare
    return net.op("pool", x, function=function, size=size, **options)


def _residual(net, values, *_):
    alike = [each for each in values[:-1] if each.shape == values[-1].shape]
    other = alike[0] if alike else net.input(*values[-1].shape)
    return net.op(str(net.rng.choice(["add", "mul"])), values[-1], other)


def _product(net, values, *_):
    x = values[-1]
    if x.shape[1] > 32:
        return _relu(net, values)
    return net.op("matmul", x, net.input(*x.shape[:2], x.shape[3], min(x.shape[3] + 5, 200)))


def _norm(net, values, *_):
    x = values[-1]
    return net.op("layer_norm", x, epsilon=0.05) if x.shape[-1] > 16 else _relu(net, values)


def _relu(net, values, *_):
    return net.op("activation", values[-1], function="relu")


def _transpose(net, values, *_):
    return net.op("transpose", values[-1], axes=[(0, 3, 2, 1), (0, 2, 1, 3), (0, 1, 3, 2)][net.rng.integers(3)])


_LAYERS = (_conv, _conv, _conv, _linear, _pool, _residual, _residual, _product, _norm, _relu, _transpose)
