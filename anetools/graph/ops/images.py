"""Ops that change the extents of an image, made of other ops."""

from dataclasses import KW_ONLY, replace
from math import floor, isfinite

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.convolution import Conv
from anetools.graph.ops.movement import Concat, Movement, Reverse, Slice, Tile, Transpose, reshaped
from anetools.graph.ops.pooling import Upsample, is_upsampling_factor
from anetools.graph.ops.products import Linear
from anetools.graph.values import choice, image_shape, like, pair, with_extent


class Pad(Movement, keyword="pad"):
    """`padding` is as for `conv`, or the elements before and after each of the last axes, in their order."""

    padding: tuple[int, ...]  # canonically two for every axis
    mode: str = "constant"
    value: float = 0.0

    def checked(self, *inputs: Node) -> Op:
        (x,), given = inputs, self.padding
        if len(given) == 1 or (len(given) == 2 and x.rank > 1):
            given = (given[0], given[0], given[-1], given[-1])[-2 * x.rank :]
        if len(given) % 2 or len(given) > 2 * x.rank or min(given, default=0) < 0:
            raise AneError(
                f"padding: found {list(self.padding)}, expected a number, [rows, columns],"
                f" or the counts before and after each of up to {x.rank} last axes"
            )
        mode = choice("mode", self.mode, ("constant", "reflect", "replicate"))
        op = replace(self, padding=(0,) * (2 * x.rank - len(given)) + given, mode=mode)
        if mode == "reflect" and any(max(sides) >= n for sides, n in zip(op.sides, x.shape, strict=True)):
            raise AneError(f"padding: found {list(given)}, expected less than the extents {list(x.shape)} to reflect")
        return op

    @property
    def sides(self) -> list[tuple[int, int]]:
        return list(zip(self.padding[::2], self.padding[1::2], strict=True))

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(extent + sum(sides) for extent, sides in zip(inputs[0].shape, self.sides, strict=True))

    def scale_power(self, *inputs: Node) -> float | None:
        return None if self.value else 1

    def evaluate(self, *arrays: Array) -> Array:
        if self.mode == "constant":
            return np.pad(arrays[0], self.sides, constant_values=self.value)
        return np.pad(arrays[0], self.sides, "reflect" if self.mode == "reflect" else "edge")

    def _border(self, x: Node, axis: int, count: int, is_after: bool) -> list[Node | Array]:
        if not count:
            return []
        if self.mode == "constant":
            return [np.broadcast_to(self.value, with_extent(x.shape, axis, count))]
        last = x.shape[axis] - 1
        if self.mode == "replicate":
            edge = last if is_after else 0
            return [Tile(with_extent((1,) * x.rank, axis, count))(Slice(axis, edge, edge + 1)(x))]
        first = last - count if is_after else 1
        border = Slice(axis, first, first + count)(x)
        return [Reverse(axis)(border) if count > 1 else border]

    def expand(self, *inputs: Node) -> Node:
        (x,) = inputs
        for axis, (before, after) in enumerate(self.sides):
            if before or after:
                x = Concat(axis)(*self._border(x, axis, before, False), x, *self._border(x, axis, after, True))
        return x


class Shuffle(Movement):
    """Moves blocks of `factor` by `factor` pixels between the channels and the plane."""

    factor: int

    def plan(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """The six axes that x is split into, their new order, and the shape that they are merged to."""
        raise NotImplementedError

    def require_multiples(self, divisor: int, what: str, *extents: int) -> None:
        if self.factor < 1 or any(extent % divisor for extent in extents):
            raise AneError(f"factor: found {self.factor}, expected one {what} {list(extents)}")

    def result_shape(self, *inputs: Node) -> Shape:
        return like(inputs[0].shape, self.plan(image_shape(inputs[0].shape))[2])

    def evaluate(self, *arrays: Array) -> Array:
        split, order, merged = self.plan(image_shape(arrays[0].shape))
        return arrays[0].reshape(split).transpose(order).reshape(merged)

    def expand(self, *inputs: Node) -> Node:
        split, order, _ = self.plan(image_shape(inputs[0].shape))
        return reshaped(Transpose(order)(reshaped(inputs[0], split)), self.result_shape(*inputs))


class PixelShuffle(Shuffle, keyword="pixel_shuffle"):
    """[N, C * r * r, H, W] to [N, C, H * r, W * r], as in PyTorch."""

    def plan(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        (n, c, h, w), r = shape, self.factor
        self.require_multiples(r * r, "whose square divides the channels", c)
        return (n, c // r**2, r, r, h, w), (0, 1, 4, 2, 5, 3), (n, c // r**2, h * r, w * r)


class PixelUnshuffle(Shuffle, keyword="pixel_unshuffle"):
    """[N, C, H * r, W * r] to [N, C * r * r, H, W], as in PyTorch."""

    def plan(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        (n, c, h, w), r = shape, self.factor
        self.require_multiples(r, "that divides the rows and columns", h, w)
        return (n, c, h // r, r, w // r, r), (0, 1, 3, 5, 2, 4), (n, c * r * r, h // r, w // r)


class Resize(Op, keyword="resize"):
    """To `size`, or by `factor`, each a pair. `mode` is bilinear or nearest, as in PyTorch's `interpolate`."""

    size: tuple[int, ...] | None = None
    _: KW_ONLY
    factor: Array | None = None
    mode: str = "bilinear"
    align_corners: bool = False

    def checked(self, *inputs: Node) -> Op:
        size, extent = self.size, image_shape(inputs[0].shape)[2:]
        if (size is None) == (self.factor is None):
            raise AneError(f"found {'neither' if size is None else 'both'} of size and factor, expected one")
        if self.factor is not None:
            factors = self.factor.ravel().tolist()
            if len(factors) > 2 or not all(map(isfinite, factors)):
                raise AneError(f"factor: found {factors}, expected a number, or one for rows and one for columns")
            size = floor(extent[0] * factors[0]), floor(extent[1] * factors[-1])
        mode = choice("mode", self.mode, ("bilinear", "nearest"))
        return replace(self, size=pair("size", size or ()), factor=None, mode=mode)

    def result_shape(self, *inputs: Node) -> Shape:
        return like(inputs[0].shape, (*image_shape(inputs[0].shape)[:2], *(self.size or ())))

    def _matrices(self, shape: Shape) -> list[Array]:
        """For the rows and for the columns, the weight of each input in each result."""
        matrices = []
        for old, new in zip(shape[2:], self.size or (), strict=True):
            if self.mode == "nearest":
                positions = (np.arange(new) * old // new).astype(np.float64)
            elif self.align_corners:
                positions = np.linspace(0, old - 1, new)
            else:
                positions = (np.arange(new) + 0.5) * old / new - 0.5
            matrices.append(interpolation_matrix(positions, old))
        return matrices

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].reshape(image_shape(arrays[0].shape))
        rows, columns = self._matrices(x.shape)
        return np.asarray(rows @ x @ columns.T)

    def expand(self, *inputs: Node) -> Node:
        x = reshaped(inputs[0], image_shape(inputs[0].shape))
        shape = self.result_shape(*inputs)
        (down, spare_rows), (across, spare_columns) = map(divmod, self.size or (), x.shape[2:])
        is_whole = not spare_rows and not spare_columns
        if is_whole and self.mode == "nearest" and is_upsampling_factor(down * across) and x.is_real:
            return reshaped(Upsample((down, across))(x), shape)
        if is_whole and self.mode == "bilinear" and (down, across) == (2, 2) and not self.align_corners:
            # On a nearest-neighbour image the four weights of a pixel are one 3x3 filter, summed in one go.
            weights = np.broadcast_to(np.outer([1, 2, 1], [1, 2, 1]) / 16, (x.shape[1], 1, 3, 3))
            blur = Conv(weights, groups=x.shape[1], padding=(1,), padding_mode="replicate")
            return reshaped(blur(Upsample((2, 2))(x)), shape)
        return reshaped(resampled(x, *self._matrices(x.shape)), shape)


def interpolation_matrix(positions: Array, extent: int) -> Array:
    """[result, input] for linear interpolation at these positions, which are held inside the input."""
    enforce("array_size", len(positions) * extent * 8, "bytes of interpolation weights")
    return np.asarray(np.maximum(1 - np.abs(positions.clip(0, extent - 1)[:, None] - np.arange(extent)), 0))


def resampled(x: Node, rows: Array, columns: Array) -> Node:
    """The last two axes, each through a matrix of [result, input]."""
    return Transpose()(Linear(rows)(Transpose()(Linear(columns)(x))))
