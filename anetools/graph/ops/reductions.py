"""Reductions, and the two ops that Apple's compiler builds from them."""

from dataclasses import KW_ONLY, replace

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.compiler.selection import norms, reduction
from anetools.compiler.selection.axes import column_beside
from anetools.compiler.selection.planes import plane_axes
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.keys import Axes, Axis, own_axes, own_axis
from anetools.graph.values import choice, shaped, to_fp16
from anetools.program.declared import four_axes


def plane_column(shape: Shape, axes: tuple[int, ...]) -> int:
    """The axis, from the end, that a reduction takes as its columns."""
    return plane_axes(four_axes(shape), [axis - len(shape) for axis in axes])[-1]


class Reduce(Op, keyword="reduce"):
    """`function` is sum, mean, max or min. The reduced axes stay, with extent 1."""

    function: str
    axes: Axes = (-1,)

    def checked(self, *inputs: Node) -> Op:
        axes = tuple(sorted(own_axes(inputs[0], self.axes)))
        return Reduce(choice("function", self.function, ("sum", "mean", "max", "min")), axes)

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(inputs[0].shape))

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(getattr(np, self.function)(arrays[0], self.axes, keepdims=True))

    def operand_column(self, column: int, *inputs: Node) -> int:
        return plane_column(inputs[0].shape, self.axes)

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        axes = [axis + schedule.added_axes for axis in self.axes]
        reduction.reduce(schedule, sources[0], self.function, axes, target)


class Softmax(Op, keyword="softmax"):
    """Subtracts the maximum first, so that large inputs do not overflow."""

    axis: Axis = -1

    def checked(self, *inputs: Node) -> Op:
        return Softmax(own_axis(inputs[0], self.axis))

    def evaluate(self, *arrays: Array) -> Array:
        powers = np.exp(arrays[0] - arrays[0].max(self.axis, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))

    def operand_column(self, column: int, *inputs: Node) -> int:
        shape, axis = four_axes(inputs[0].shape), self.axis - inputs[0].rank
        return column_beside(shape, axis, column) if norms.sums_in_neural_engine(shape, axis) else axis

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        norms.softmax(schedule, sources[0], self.axis + schedule.added_axes, target)


class Norm(Op):
    """`weights` and `bias` are the gain and the offset. Canonically they have the rank of x, and broadcast to it."""

    weights: Array | None = None
    bias: Array | None = None
    _: KW_ONLY
    epsilon: float = 1e-5

    def along(self, x: Node, axes: tuple[int, ...]) -> "Norm":
        """The op with a gain and an offset for each element of these axes."""
        if not self.epsilon >= 0:
            raise AneError(f"epsilon: found {self.epsilon:g}, expected 0 or more")
        shape = tuple(extent if axis in axes else 1 for axis, extent in enumerate(x.shape))
        gain = None if self.weights is None else shaped("weights", self.weights, shape)
        return replace(self, weights=gain, bias=None if self.bias is None else shaped("bias", self.bias, shape))

    def affine(self, z: Array) -> Array:
        z = z if self.weights is None else z * self.weights
        return z if self.bias is None else z + self.bias


class AxesNorm(Norm):
    _: KW_ONLY
    axes: Axes = (-1,)

    def checked(self, *inputs: Node) -> Op:
        axes = tuple(sorted(own_axes(inputs[0], self.axes)))
        return replace(self, axes=axes).along(inputs[0], axes)


class LayerNorm(AxesNorm, keyword="layer_norm"):
    """`weights` and `bias` are the gain and the offset, each with the shape of the normalised axes."""

    def evaluate(self, *arrays: Array) -> Array:
        centred = arrays[0] - arrays[0].mean(self.axes, keepdims=True)
        return self.affine(centred / np.sqrt(np.square(centred).mean(self.axes, keepdims=True) + self.epsilon))

    def operand_column(self, column: int, *inputs: Node) -> int:
        return plane_column(inputs[0].shape, self.axes)

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        gain, offset = (None if each is None else to_fp16(each) for each in (self.weights, self.bias))
        axes, epsilon = [axis + schedule.added_axes for axis in self.axes], float(to_fp16(self.epsilon))
        norms.layer_norm(schedule, sources[0], axes, epsilon, gain, offset, target)
