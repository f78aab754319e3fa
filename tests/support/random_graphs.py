"""Seeded graphs around one op: its operands come through views, and its result goes on through more.

Each op is spelt for ONNX and for MIL. onnxruntime computes the expected values, node by node, in float32; an op that
only MIL has takes the formula of its definition. The ops are the table in `random_ops.py`.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.mil import mil_text
from support.onnx_models import by_onnxruntime

GENERATIONS = ("h13", "h14", "h15", "h16", "h17", "h18")
_EXTENTS = (1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 48, 64, 65, 100, 129)
_BEYOND_A_TASK = (8193, 16385, 16896, 65537)
_MIL_TYPES = {"f": "fp16", "i": "int32", "u": "uint32", "b": "bool"}


class Tensor(NamedTuple):
    name: str
    value: np.ndarray
    error: float = 0.0  # how far the chip may be from the value, by the tables and roundings so far

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim


class Onnx:
    def __init__(self, op, *inputs, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes


class Mil:
    def __init__(self, op, **arguments):
        self.op, self.arguments = op, arguments


class NotInFormatError(Exception):
    pass


def _array(given):
    array = given.value if isinstance(given, Tensor) else np.asarray(given)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _element(array):
    return array.dtype.name if array.dtype.name in ("int8", "uint8") else _MIL_TYPES[array.dtype.kind]


def _mil_type(array):
    return f"tensor<{_element(array)}, {list(array.shape)}>"


def _mil_value(given):
    if isinstance(given, Tensor):
        return given.name
    if isinstance(given, str):
        return f'string("{given}")'
    if isinstance(given, tuple) and isinstance(given[0], Tensor):
        return f"({', '.join(each.name for each in given)})"
    array = np.asarray(given)
    numbers = str(array.tolist()).lower()
    return f"{_mil_type(array)}({numbers})" if array.ndim else f"{_element(array)}({numbers})"


def _declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _onnx_model(nodes, inputs, outputs, constants):
    inputs = [_declared(name, array) for name, array in inputs.items()]
    constants = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 23)])


class RandomGraph:
    def __init__(self, seed, form, view):
        self.rng, self.form, self.view = np.random.default_rng(seed), form, view
        self.inputs, self.constants, self.nodes = {}, {}, []
        self.mil_ops = []  # each with its result

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def integer(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def shape(self, rank=None, most=4000):
        shape = [self.pick(*_EXTENTS) for _ in range(rank or self.pick(1, 2, 3, 3, 4, 4, 4, 5))]
        while prod(shape) > most:
            shape[self.integer(0, len(shape) - 1)] = self.pick(1, 2, 3)
        if not rank and len(shape) <= 3 and self.rng.random() < 0.03:
            shape = [min(extent, 2) for extent in shape]
            shape[self.integer(0, len(shape) - 1)] = self.pick(*_BEYOND_A_TASK)
        return tuple(shape)

    def broadcasting(self, shape):
        return tuple(
            self.pick(extent, extent, 1) for extent in shape[self.pick(0, 0, self.integer(0, len(shape) - 1)) :]
        )

    def axes(self, x):
        return sorted(self.rng.choice(x.rank, self.integer(1, x.rank), replace=False).tolist())

    def axis(self, x):
        return self.integer(0, x.rank - 1)

    def numbers(self, shape, kind="any", scale=1.0):
        """fp16 holds them exactly. Halves make ties and whole quotients likely."""
        values = self.rng.normal(size=shape) * scale
        if kind in ("halves", "divisors"):
            values = np.rint(values * 6) / 2
        if kind == "no ties":
            values = np.rint(values * 6) / 2 + 0.25
        if kind in ("positive", "divisors"):
            values = (np.abs(values) + 0.5) * (1 if kind == "positive" else self.rng.choice((-1, 1), shape))
        return np.asarray(values, np.float16).astype(np.float32)

    def weights(self, *shape):
        return self.numbers(shape, scale=prod(shape[1:]) ** -0.5)

    def input(self, values):
        self.inputs[name := f"x{len(self.inputs)}"] = values
        return Tensor(name, values)

    def tensor(self, shape=None, kind="any"):
        """An operand: this graph's kind of view of an input, of a task's result or of another view."""

        def source(shape, views=self.integer(0, 3) // 2):  # noqa: B008
            if views:
                return self.pick(*VIEWS.values())(self, shape, lambda shape: source(shape, 0))
            x = self.input(self.numbers(shape, kind))
            return self.pick(lambda: x, lambda: self.op(Onnx("Max", x, -9.0), Mil("maximum", x=x, y=-9.0)))()

        return VIEWS[self.view](self, tuple(shape or self.shape()), source)

    def operand(self, shape, kind="any"):
        return self.tensor(shape, kind) if self.pick(True, False) else self.numbers(shape, kind)

    def op(self, in_onnx, in_mil, error=None, value=None):
        """`error` is for an op that rounds: how far off its tables may be, beyond the rounding."""
        if (in_onnx if self.form == "onnx" else in_mil) is None:
            raise NotInFormatError
        name = f"t{len(self.nodes)}"
        if in_onnx:
            given = {getattr(x, "name", f"{name}_{at}"): x for at, x in enumerate(in_onnx.inputs) if x is not None}
            names = ["" if x is None else getattr(x, "name", f"{name}_{at}") for at, x in enumerate(in_onnx.inputs)]
            node = helper.make_node(in_onnx.op, names, [name], **in_onnx.attributes)
            arrays = {key: _array(x) for key, x in given.items()}
            self.constants |= {key: arrays[key] for key, x in given.items() if not isinstance(x, Tensor)}
            value = by_onnxruntime(_onnx_model([node], arrays, [onnx.ValueInfoProto(name=name)], {}), arrays)[name]
        operands = in_onnx.inputs if in_onnx else in_mil.arguments.values()
        so_far = max((x.error for x in operands if isinstance(x, Tensor)), default=0)
        if error is not None:
            so_far = 2 * so_far + error + 2e-4 + 5e-3 * np.abs(value).max()
        result = Tensor(name, _array(value), so_far)
        if self.form == "mil":
            arguments = ", ".join(f"{key} = {_mil_value(x)}" for key, x in in_mil.arguments.items())
            node = f"{_mil_type(result.value)} {name} = {in_mil.op}({arguments})"
            self.mil_ops.append((in_mil, result))
        self.nodes.append(node)
        return result

    def save(self, folder, outputs):
        path = folder / f"random.{self.form}"
        if self.form == "onnx":
            declared = [_declared(each.name, each.value) for each in outputs]
            onnx.save(_onnx_model(self.nodes, self.inputs, declared, self.constants), path)
        else:
            inputs = ", ".join(f"{_mil_type(array)} {name}" for name, array in self.inputs.items())
            path.write_text(mil_text(inputs, *self.nodes, outputs=", ".join(each.name for each in outputs)))
        return path

    def reshape(self, x, shape):
        return self.op(Onnx("Reshape", x, shape), Mil("reshape", x=x, shape=shape))

    def transpose(self, x, order):
        return self.op(Onnx("Transpose", x, perm=order), Mil("transpose", x=x, perm=order))

    def slice(self, x, axis, kept):
        to_the_end = kept.stop < 0
        ends = [kept.start], [-(1 << 30) if to_the_end else kept.stop]
        begin, end, stride = (
            _with(default, axis, each)
            for default, each in (([0] * x.rank, kept.start), (x.shape, kept.stop), ([1] * x.rank, kept.step))
        )
        mask = _with([False] * x.rank, axis, to_the_end)
        in_mil = Mil("slice_by_index", x=x, begin=begin, end=end, stride=stride, end_mask=mask)
        return self.op(Onnx("Slice", x, *ends, [axis], [kept.step]), in_mil)

    def concat(self, parts, axis):
        return self.op(Onnx("Concat", *parts, axis=axis), Mil("concat", values=tuple(parts), axis=axis))

    def tile(self, x, repeats):
        return self.op(Onnx("Tile", x, repeats), Mil("tile", x=x, reps=repeats))

    def regrouped(self, shape):
        """Another shape of as many elements."""
        size, extents = prod(shape), []
        for _ in range(self.integer(0, 3)):
            extents.append(self.pick(*(n for n in range(1, min(size, 130) + 1) if size % n == 0)))
            size //= extents[-1]
        return tuple(self.rng.permutation([*extents, size]).tolist())


def _with(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _transposed(g, shape, source):
    order = g.rng.permutation(len(shape)).tolist()
    return g.transpose(source(tuple(shape[order.index(axis)] for axis in range(len(shape)))), order)


def _sliced(g, shape, source, step=1):
    axis, start = g.integer(0, len(shape) - 1), g.pick(0, 1, 3, 32 if prod(shape) < 2000 else 2)
    kept = range(start, start + shape[axis] * abs(step), abs(step))
    x = source(_with(shape, axis, kept.stop + g.pick(0, 1, 5)))
    return g.slice(x, axis, kept if step > 0 else kept[::-1])


def _joined(g, shape, source):
    axis = g.pick(*(axis for axis, extent in enumerate(shape) if extent > 1 or prod(shape) == 1))
    first = g.integer(1, max(shape[axis] - 1, 1))
    return g.concat([source(_with(shape, axis, n)) for n in (first, shape[axis] - first) if n], axis)


def _tiled(g, shape, source):
    repeats = [g.pick(1, extent, 2 - extent % 2) for extent in shape]
    return g.tile(source(tuple(extent // count for extent, count in zip(shape, repeats, strict=True))), repeats)


def _tokens_to_map(g, shape, source):
    """The last axis but two comes from the last, as where a transformer's tokens become an image."""
    *batch, channels, rows, columns = (1, 1, *shape)[-max(len(shape), 3) :]
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    return g.reshape(g.transpose(source((*batch, rows * columns, channels)), order), shape)


VIEWS = {  # each gives a tensor of a shape, from a source of any shape that it asks for
    "plain": lambda g, shape, source: source(shape),
    "transpose": _transposed,
    "slice": _sliced,
    "stride": lambda g, shape, source: _sliced(g, shape, source, g.pick(2, 3)),
    "reverse": lambda g, shape, source: _sliced(g, shape, source, g.pick(-1, -1, -2)),
    "reshape": lambda g, shape, source: g.reshape(source(g.regrouped(shape)), shape),
    "tokens": _tokens_to_map,
    "concat": _joined,
    "tile": _tiled,
}
