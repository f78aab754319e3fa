"""Reductions, and the two ops that Apple's compiler builds from them."""

from dataclasses import KW_ONLY, replace
from typing import Annotated

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.attributes import AttributeKind, Axes, Axis, normalise_axes, normalise_axis
from anetools.graph.values import choice, shaped


class Reduce(Op, keyword="reduce"):
    """`function` is sum, mean, max or min. The reduced axes stay, with extent 1."""

    keeps_integers = True
    function: str
    axes: Axes = (-1,)

    def checked(self, *inputs: Node) -> Op:
        axes = tuple(sorted(normalise_axes(inputs[0], self.axes)))
        return Reduce(choice("function", self.function, ("sum", "mean", "max", "min")), axes)

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(inputs[0].shape))

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(getattr(np, self.function)(arrays[0], self.axes, keepdims=True))


class Softmax(Op, keyword="softmax"):
    """Subtracts the maximum first, so that large inputs do not overflow."""

    axis: Axis = -1

    def checked(self, *inputs: Node) -> Op:
        return Softmax(normalise_axis(inputs[0], self.axis))

    def evaluate(self, *arrays: Array) -> Array:
        powers = np.exp(arrays[0] - arrays[0].max(self.axis, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))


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

    def constant_factors(self, *inputs: Node) -> Array | None:
        return self.weights

    def affine(self, z: Array) -> Array:
        z = z if self.weights is None else z * self.weights
        return z if self.bias is None else z + self.bias


class AxesNorm(Norm):
    _: KW_ONLY
    axes: Axes = (-1,)

    def checked(self, *inputs: Node) -> Op:
        axes = tuple(sorted(normalise_axes(inputs[0], self.axes)))
        return replace(self, axes=axes).along(inputs[0], axes)


class LayerNorm(AxesNorm, keyword="layer_norm"):
    """`weights` and `bias` are the gain and the offset, each with the shape of the normalised axes."""

    _: KW_ONLY
    feeds_linear: Annotated[bool, AttributeKind.INTERNAL] = False  # its one reader is a linear layer

    def evaluate(self, *arrays: Array) -> Array:
        centred = arrays[0] - arrays[0].mean(self.axes, keepdims=True)
        return self.affine(centred / np.sqrt(np.square(centred).mean(self.axes, keepdims=True) + self.epsilon))
