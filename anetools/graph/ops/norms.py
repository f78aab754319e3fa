"""Normalisations that are made of other ops."""

from dataclasses import KW_ONLY, replace

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.activations import NAMED
from anetools.graph.node import Node, Op
from anetools.graph.ops.arithmetic import Activate, Add, Mul, Square, Sub
from anetools.graph.ops.attributes import Axis, channel_axis, normalise_axis
from anetools.graph.ops.movement import reshaped
from anetools.graph.ops.reductions import AxesNorm, LayerNorm, Norm, Reduce
from anetools.graph.values import shaped


def _with_affine(z: Node, gain: Array | None, offset: Array | None) -> Node:
    z = z if gain is None else Mul()(z, gain)
    return z if offset is None else Add()(z, offset)


class RmsNorm(AxesNorm, keyword="rms_norm"):
    """x over the root of its mean square, then the gain `weights` and the offset `bias`."""

    def evaluate(self, *arrays: Array) -> Array:
        return self.affine(arrays[0] / np.sqrt(np.square(arrays[0]).mean(self.axes, keepdims=True) + self.epsilon))

    def expand(self, *inputs: Node) -> Node:
        (x,) = inputs
        power = Add()(Reduce("mean", self.axes)(Square()(x)), self.epsilon)
        return _with_affine(Mul()(x, Activate(NAMED["rsqrt"])(power)), self.weights, self.bias)


class ChannelNorm(Norm):
    _: KW_ONLY
    axis: Axis | None = None  # of the channels: C, or the last axis of a tensor that has none

    def checked(self, *inputs: Node) -> Op:
        (x,) = inputs
        axis = normalise_axis(x, channel_axis(x) if self.axis is None else self.axis)
        return replace(self, axis=axis).along(x, (axis,))


class GroupNorm(ChannelNorm, keyword="group_norm"):
    """A layer norm of each group of channels with all that follows them, then a gain and an offset by channel."""

    _: KW_ONLY
    groups: int

    def checked(self, *inputs: Node) -> Op:
        op = super().checked(*inputs)
        assert isinstance(op, GroupNorm)
        channels = inputs[0].shape[op.axis or 0]
        if self.groups < 1 or channels % self.groups:
            raise AneError(f"groups: found {self.groups}, expected a divisor of {channels} channels")
        return op

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        rows = x.reshape(*x.shape[: self.axis], self.groups, -1)
        return self.affine(LayerNorm(epsilon=self.epsilon).evaluate(rows).reshape(x.shape))

    def expand(self, *inputs: Node) -> Node:
        (x,) = inputs
        rows = reshaped(x, (*x.shape[: self.axis], self.groups, -1))
        return _with_affine(reshaped(LayerNorm(epsilon=self.epsilon)(rows), x.shape), self.weights, self.bias)


class BatchNorm(ChannelNorm, keyword="batch_norm"):
    """(x - mean) / sqrt(variance + epsilon), then the gain `weights` and the offset `bias`, all by channel."""

    _: KW_ONLY
    mean: Array
    variance: Array

    def checked(self, *inputs: Node) -> Op:
        op = super().checked(*inputs)
        assert isinstance(op, BatchNorm)
        shape = tuple(extent if axis == op.axis else 1 for axis, extent in enumerate(inputs[0].shape))
        variance = shaped("variance", self.variance, shape)
        if not np.all(variance.astype(np.float64) + self.epsilon > 0):
            raise AneError(f"variance: found {variance.min():g}, expected numbers that are positive with epsilon")
        return replace(op, mean=shaped("mean", self.mean, shape), variance=variance)

    def gain_and_offset(self) -> tuple[Array, Array]:
        """Of x itself, in float64."""
        gain = 1 / np.sqrt(self.variance.astype(np.float64) + self.epsilon)
        offset = self.affine(-self.mean * gain)
        return gain if self.weights is None else gain * self.weights, offset

    def constant_factors(self, *inputs: Node) -> Array:
        return self.gain_and_offset()[0]

    def evaluate(self, *arrays: Array) -> Array:
        gain, offset = self.gain_and_offset()
        return np.asarray(arrays[0] * gain + offset)

    def expand(self, *inputs: Node) -> Node:
        return _with_affine(inputs[0], *self.gain_and_offset())


class LogSoftmax(Op, keyword="log_softmax"):
    """The logarithm of softmax, which stays finite where softmax itself rounds to 0."""

    axis: Axis = -1

    def checked(self, *inputs: Node) -> Op:
        return LogSoftmax(normalise_axis(inputs[0], self.axis))

    def evaluate(self, *arrays: Array) -> Array:
        shifted = arrays[0] - arrays[0].max(self.axis, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True)))

    def expand(self, *inputs: Node) -> Node:
        return log_softmax(inputs[0], (self.axis,))


def shifted_exponentials(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node, Node]:
    """The maximum, x less that, and the sum of its exponentials, which cannot overflow."""
    largest = Reduce("max", axes)(x)
    shifted = Sub()(x, largest)
    return largest, shifted, Reduce("sum", axes)(Activate(NAMED["exp"])(shifted))


def log_softmax(x: Node, axes: tuple[int, ...]) -> Node:
    _, shifted, total = shifted_exponentials(x, axes)
    return Sub()(shifted, Activate(NAMED["log"])(total))


def log_sum_exp(x: Node, axes: tuple[int, ...]) -> Node:
    largest, _, total = shifted_exponentials(x, axes)
    return Add()(Activate(NAMED["log"])(total), largest)
