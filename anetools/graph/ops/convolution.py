"""Convolutions over two axes, or over one as a single row."""

from dataclasses import KW_ONLY, replace
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.attributes import Padding
from anetools.graph.ops.filters import FilterOp, require_channels
from anetools.graph.ops.movement import Reshape
from anetools.graph.values import choice, image_shape, like, pair, sides, window_over
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import Window


class ConvOp(FilterOp):
    """With weights of three axes, x is [N, C, L] or [C, L], and each attribute that is a pair has one number."""

    _: KW_ONLY
    stride: tuple[int, ...] = (1,)
    groups: int = 1

    def __call__(self, *operands: Node | np.typing.ArrayLike) -> Node:
        (x,) = operands
        if self.weights.ndim != 3 or not isinstance(x, Node):
            return super().__call__(x)
        if x.rank not in (2, 3):
            raise AneError(f"found shape {list(x.shape)}, expected [N, C, L] or [C, L] for weights of three axes")
        quantised = self.quantised and self.quantised._replace(codes=self.quantised.codes[:, :, None])
        op = replace(self, weights=self.weights[:, :, None], stride=(1, *self.stride), quantised=quantised)
        y = op.over_one_row()(Reshape((*x.shape[:-1], 1, x.shape[-1]))(x))
        return Reshape((*y.shape[:-2], y.shape[-1]))(y)

    def over_one_row(self) -> Op:
        raise NotImplementedError

    def kernel(self, axes: str) -> Array:
        """A 1x1 kernel's two axes may be left off."""
        weights = self.weights[..., None, None] if self.weights.ndim == 2 else self.weights
        if weights.ndim != 4:
            raise AneError(f"weights: found shape {list(weights.shape)}, expected [{axes}, kh, kw]")
        return weights

    def require_groups(self, *channels: int) -> None:
        if self.groups < 1 or any(count % self.groups for count in channels):
            counts = " and ".join(map(str, channels))
            raise AneError(f"groups: found {self.groups}, expected a divisor of {counts} channels")


class Conv(ConvOp, keyword="conv"):
    """Weights are [out, in / groups, kh, kw], as in PyTorch, or [out, in / groups, k] over one axis."""

    _: KW_ONLY
    padding: Padding = (0,)  # canonically top, bottom, left and right
    dilation: tuple[int, ...] = (1,)
    padding_mode: str = "zero"
    batch_as_depth: bool = False

    def over_one_row(self) -> Op:
        padding = self.padding if isinstance(self.padding, str) else (0,) * len(self.padding) + self.padding
        return replace(self, padding=padding, dilation=(1, *self.dilation))

    @property
    def size(self) -> Pair:
        """Of the window, with its dilation."""
        rows, columns = ((n - 1) * step + 1 for n, step in zip(self.weights.shape[2:], self.dilation, strict=True))
        return rows, columns

    def window(self, shape: Shape) -> Window:
        extent = shape[2], shape[3]
        return window_over(extent, self.size, pair("stride", self.stride), self.padding)

    def checked(self, *inputs: Node) -> Op:
        _, channels, rows, columns = image_shape(inputs[0].shape)
        kernel = self.kernel("out, in / groups")
        self.require_groups(channels, len(kernel))
        require_channels(kernel.shape, kernel.shape[1] * self.groups, channels, "input channels")
        choice("padding_mode", self.padding_mode, ("zero", "replicate"))
        op = replace(self.with_weights(kernel, len(kernel)), dilation=pair("dilation", self.dilation))
        if op.dilation != (1, 1):
            enforce("array_size", 2 * prod(kernel.shape[:2]) * prod(op.size), "bytes of dilated weights")
        stride = pair("stride", self.stride)
        above_and_below, beside = sides(self.padding, (rows, columns), op.size, stride)
        return replace(op, stride=stride, padding=(*above_and_below, *beside))

    def result_shape(self, *inputs: Node) -> Shape:
        shape = image_shape(inputs[0].shape)
        return like(inputs[0].shape, (shape[0], len(self.weights), *self.window(shape).positions))

    def evaluate(self, *arrays: Array) -> Array:
        x = self.operand(arrays[0]).reshape(image_shape(arrays[0].shape))
        (rows, columns), (down, across) = self.window(x.shape).positions, self.stride
        padding = np.reshape((0, 0, 0, 0, *self.padding), (4, 2))
        x = np.pad(x, padding, "constant" if self.padding_mode == "zero" else "edge")
        outputs, fan_in, high, wide = self.weights.shape
        sums = np.zeros((len(x), self.groups, outputs // self.groups, rows * columns), x.dtype)
        for row, column in np.ndindex(high, wide):
            taps = x[..., row * self.dilation[0] :: down, column * self.dilation[1] :: across][..., :rows, :columns]
            taps = taps.reshape(len(x), self.groups, fan_in, -1)
            weights = self.weights[..., row, column].astype(x.dtype).reshape(self.groups, -1, fan_in)
            sums += weights * taps if fan_in == 1 else weights @ taps
        return self.finished(sums.reshape(len(x), outputs, rows, columns), 2)


class ConvTranspose(ConvOp, keyword="conv_transpose"):
    """Weights are [in, out / groups, kh, kw], as in PyTorch, or [in, out / groups, k] over one axis."""

    _: KW_ONLY
    padding: tuple[int, ...] = (0,)
    output_padding: tuple[int, ...] = (0,)

    def reduction_length(self, node: Node) -> int:
        return len(self.weights) // self.groups * int(self.weights[0, 0].size)

    def over_one_row(self) -> Op:
        return replace(self, padding=(0, *self.padding), output_padding=(0, *self.output_padding))

    def checked(self, *inputs: Node) -> Op:
        channels, kernel = image_shape(inputs[0].shape)[1], self.kernel("in, out / groups")
        require_channels(kernel.shape, len(kernel), channels, "input channels")
        self.require_groups(channels)
        return replace(
            self.with_weights(kernel, kernel.shape[1] * self.groups),
            stride=pair("stride", self.stride),
            padding=pair("padding", self.padding, 0),
            output_padding=pair("output_padding", self.output_padding, 0),
        )

    def image_result_shape(self, shape: Shape) -> Shape:
        batch, _, *extent = image_shape(shape)
        axes = zip(extent, self.stride, self.padding, self.weights.shape[2:], self.output_padding, strict=True)
        size = [(n - 1) * stride - 2 * cut + taps + added for n, stride, cut, taps, added in axes]
        return (batch, self.weights.shape[1] * self.groups, *size)

    def result_shape(self, *inputs: Node) -> Shape:
        return like(inputs[0].shape, self.image_result_shape(inputs[0].shape))

    def evaluate(self, *arrays: Array) -> Array:
        x = self.operand(arrays[0]).reshape(image_shape(arrays[0].shape))
        (batch, outputs, rows, columns), (top, left), (down, across) = (
            self.image_result_shape(x.shape),
            self.padding,
            self.stride,
        )
        sums = np.zeros((batch, outputs, rows + 2 * top, columns + 2 * left), x.dtype)
        grouped = x.reshape(batch, self.groups, x.shape[1] // self.groups, -1)
        for row, column in np.ndindex(*self.weights.shape[2:]):
            weights = self.weights[..., row, column].astype(x.dtype).reshape(self.groups, -1, outputs // self.groups)
            reached = sums[..., row::down, column::across][..., : x.shape[2], : x.shape[3]]
            reached += (weights.swapaxes(1, 2) @ grouped).reshape(reached.shape)
        return self.finished(sums[..., top : top + rows, left : left + columns], 2)

    def by_output(self, values: Array) -> Array:
        return values.reshape(self.groups, -1).repeat(len(self.weights) // self.groups, 0)[..., None, None]
