"""Ops that only move elements, and so keep their bits and their type."""

from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.graph.node import Elementwise, Node, Op, Shape, constant, widest_real
from anetools.graph.ops.attributes import Axes, Axis, normalise_axes, normalise_axis
from anetools.graph.values import with_extent


class Movement(Elementwise):
    def result_dtype(self, *inputs: Node) -> str:
        moved = next((each for each in inputs if each.constant is None), inputs[0])
        return widest_real(*inputs) if moved.is_real else moved.dtype

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return (1,) * len(inputs)

    def scale_power(self, *inputs: Node) -> float | None:
        return 1


class Concat(Movement, keyword="concat"):
    """By default along the channels, or the first axis of values that have no channels."""

    operands = ("values",)
    takes_constants = True
    axis: Axis | None = None

    def checked(self, *inputs: Node) -> Op:
        default = -3 if inputs[0].rank >= 3 else 0
        axis = normalise_axis(inputs[0], default if self.axis is None else self.axis)
        dtypes = {each.is_real or each.dtype for each in inputs if each.constant is None}
        if len(dtypes) > 1 or len({with_extent(each.shape, axis, 1) for each in inputs}) > 1:
            found = ", ".join(f"{each.dtype} {list(each.shape)}" for each in inputs)
            raise AneError(f"inputs: found {found}, expected one type, and shapes that differ only along axis {axis}")
        return replace(self, axis=axis)

    def result_shape(self, *inputs: Node) -> Shape:
        axis = self.axis or 0
        return with_extent(inputs[0].shape, axis, sum(each.shape[axis] for each in inputs))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


class Slice(Movement, keyword="slice"):
    """As Python's start:stop:step along one axis, with a positive step."""

    axis: Axis
    start: int = 0
    stop: int | None = None
    step: int = 1

    def checked(self, *inputs: Node) -> Op:
        axis = normalise_axis(inputs[0], self.axis)
        extent = inputs[0].shape[axis]
        stop = extent if self.stop is None else self.stop
        kept = range(extent)[self.start : stop : self.step] if self.step > 0 else range(0)
        if not kept:
            raise AneError(
                f"found {self.start}:{stop}:{self.step}, expected a step forward over some of {extent} elements"
            )
        return Slice(axis, kept.start, kept[-1] + 1, kept.step)

    @property
    def kept(self) -> range:
        return range(self.start, self.stop or 0, self.step)

    def result_shape(self, *inputs: Node) -> Shape:
        return with_extent(inputs[0].shape, self.axis, len(self.kept))

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0][(*[slice(None)] * self.axis, slice(self.start, self.stop, self.step))]


class Reverse(Movement):
    """The elements along one axis, last first."""

    axis: int

    def evaluate(self, *arrays: Array) -> Array:
        return np.flip(arrays[0], self.axis)


class Split(Op, keyword="split"):
    """Several results: `parts` equal ones along an axis, or one for each of several sizes."""

    parts: tuple[int, ...]
    axis: Axis = -1

    def results(self, x: Node) -> list[Node]:
        extent, sizes = x.shape[normalise_axis(x, self.axis)], self.parts
        if len(sizes) == 1 and 1 <= sizes[0] <= extent:
            enforce("tasks", sizes[0], "parts")
            sizes = (extent // sizes[0],) * sizes[0]
        if sum(sizes) != extent or min(sizes) < 1:
            raise AneError(f"parts: found {list(self.parts)}, expected a divisor of {extent}, or sizes with that sum")
        return [Slice(self.axis, start, stop)(x) for start, stop in pairwise(accumulate(sizes, initial=0))]


class Transpose(Movement, keyword="transpose"):
    """`axes` is the new order of all axes, as in NumPy, or two axes to swap."""

    axes: Axes = (-2, -1)

    def checked(self, *inputs: Node) -> Op:
        (x,), named = inputs, normalise_axes(inputs[0], self.axes)
        order = [*range(x.rank - len(named)), *named]
        if len(named) == 2 and (x.rank, self.axes) != (2, (0, 1)):  # which keeps a matrix, as in NumPy
            order = list(range(x.rank))
            order[named[0]], order[named[1]] = named[1], named[0]
        if sorted(order) != list(range(x.rank)):
            found = ", ".join(map(str, self.axes))
            raise AneError(f"axes: found {found}, expected all {x.rank} in their new order, or two to swap")
        return Transpose(tuple(order))

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(inputs[0].shape[axis] for axis in self.axes)

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.axes)


class Reshape(Movement, keyword="reshape"):
    """One extent may be -1."""

    shape: tuple[int, ...]

    def checked(self, *inputs: Node) -> Op:
        (x,), known = inputs, prod(extent for extent in self.shape if extent != -1)
        shape = tuple(x.size // known if extent == -1 and known > 0 else extent for extent in self.shape)
        if prod(shape) != x.size or self.shape.count(-1) > 1:
            raise AneError(f"shape: found {list(self.shape)}, expected the {x.size} elements of {list(x.shape)}")
        return Reshape(shape)

    def result_shape(self, *inputs: Node) -> Shape:
        return self.shape

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)


class Tile(Movement, keyword="tile"):
    """Repeats the whole tensor along each of its last axes, as NumPy's `tile`."""

    repeats: tuple[int, ...]

    def checked(self, *inputs: Node) -> Op:
        if min(self.repeats, default=1) < 1:
            raise AneError(f"repeats: found {list(self.repeats)}, expected numbers of 1 or more")
        return Tile((1,) * (inputs[0].rank - len(self.repeats)) + self.repeats)

    def result_shape(self, *inputs: Node) -> Shape:
        shape = (1,) * (len(self.repeats) - inputs[0].rank) + inputs[0].shape
        return tuple(extent * count for extent, count in zip(shape, self.repeats, strict=True))

    def evaluate(self, *arrays: Array) -> Array:
        return np.tile(arrays[0], self.repeats)

    def expand(self, *inputs: Node) -> Node:
        """Each repeated axis gets one of extent 1 ahead of it, unless it has that extent itself."""
        ones: list[int] = []
        counts: list[int] = []
        for extent, count in zip(with_rank(inputs[0], len(self.repeats)).shape, self.repeats, strict=True):
            is_split = extent > 1 and count > 1
            ones += [1, extent] if is_split else [extent]
            counts += [count, extent] if is_split else [count * extent]
        x = reshaped(inputs[0], tuple(ones))
        return reshaped(x if ones == counts else Broadcast(tuple(counts))(x), self.result_shape(*inputs))


class Broadcast(Movement):
    """Axes of extent 1 repeated, up to a shape."""

    shape: tuple[int, ...]

    def result_shape(self, *inputs: Node) -> Shape:
        return self.shape

    def evaluate(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.shape)


def reshaped(x: Node, shape: Shape) -> Node:
    """With no node where nothing changes, and a constant for a constant."""
    if x.shape == shape:
        return x
    node = Reshape(shape)(x)
    return node if x.constant is None else constant(x.constant.reshape(node.shape))


def with_rank(x: Node, rank: int) -> Node:
    """With leading axes of extent 1, where it has fewer axes."""
    return reshaped(x, (1,) * (rank - x.rank) + x.shape)
