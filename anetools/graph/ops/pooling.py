"""A window over each channel alone."""

from dataclasses import KW_ONLY, replace
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.attributes import Padding
from anetools.graph.ops.movement import Movement
from anetools.graph.values import choice, image_shape, like, pair, sides, window_over
from anetools.isa.operation import Window

_GATHERS = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf), "average": (np.add, 0), "sum": (np.add, 0)}


class Pool(Op, keyword="pool"):
    """`function` is max, min, average or sum. The stride is the size by default."""

    function: str
    size: tuple[int, ...]
    _: KW_ONLY
    stride: tuple[int, ...] | None = None
    padding: Padding = (0,)  # canonically top, bottom, left and right
    count_padding: bool = True
    dtype: str | None = None

    def checked(self, *inputs: Node) -> Op:
        function = choice("function", self.function, list(_GATHERS))
        size, (_, _, *extent) = pair("size", self.size), image_shape(inputs[0].shape)
        stride = pair("stride", self.stride or size)
        rows, columns = sides(self.padding, (extent[0], extent[1]), size, stride)
        if max(rows) >= size[0] or max(columns) >= size[1]:
            raise AneError(
                f"padding: found {[*rows, *columns]}, expected less than the size, so that every window meets the input"
            )
        return replace(self, function=function, size=size, stride=stride, padding=(*rows, *columns))

    def window(self, shape: Shape) -> Window:
        size, stride = pair("size", self.size), pair("stride", self.stride or self.size)
        return window_over((shape[2], shape[3]), size, stride, self.padding)

    def result_shape(self, *inputs: Node) -> Shape:
        shape = image_shape(inputs[0].shape)
        return like(inputs[0].shape, (*shape[:2], *self.window(shape).positions))

    def reduction_length(self, node: Node) -> int:
        return prod(self.size) if self.function in ("average", "sum") else 0

    def bare_sum(self) -> Op:
        return replace(self, function="sum") if self.function == "average" else self

    def _gathered(self, x: Array) -> Array:
        (gather, outside), window = _GATHERS[self.function], self.window(x.shape)
        (rows, columns), (down, across) = window.positions, window.stride
        padded = np.pad(x, np.reshape((0, 0, 0, 0, *self.padding), (4, 2)), constant_values=outside)
        y = np.full((*x.shape[:2], rows, columns), outside, x.dtype)
        for row, column in np.ndindex(*self.size):
            gather(y, padded[..., row::down, column::across][..., :rows, :columns], out=y)
        return y

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].reshape(image_shape(arrays[0].shape))
        if self.function != "average":
            return self._gathered(x)
        counts = prod(self.size) if self.count_padding else self._gathered(np.ones_like(x[:1, :1]))
        return self._gathered(x) / counts


class Upsample(Movement, keyword="upsample"):
    """Nearest-neighbour, by products of 2 and 3."""

    factor: tuple[int, ...]

    def checked(self, *inputs: Node) -> Op:
        return Upsample(pair("factor", self.factor))

    def result_shape(self, *inputs: Node) -> Shape:
        (batch, channels, rows, columns), (down, across) = image_shape(inputs[0].shape), self.factor
        return like(inputs[0].shape, (batch, channels, rows * down, columns * across))

    def evaluate(self, *arrays: Array) -> Array:
        return np.atleast_2d(arrays[0]).repeat(self.factor[0], -2).repeat(self.factor[1], -1)


def is_upsampling_factor(factor: int) -> bool:
    """A product of 2s and 3s divides a large enough power of 6."""
    return pow(6, factor.bit_length(), factor) == 0
