"""A strided view of a buffer that has no address yet. Its `column` is the innermost, contiguous axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT, align
from anetools.isa.operation import CHANNEL, View
from anetools.program.declared import Declared

ONE_ROW = 1 << 48
"""One row, in an offset or a step. Rows are padded differently in L2 and in DRAM, so their pitch is known
only once a buffer is placed; until then a step is `rows * ONE_ROW + bytes`."""


@dataclass(eq=False)
class Storage:
    rows: int
    width: int
    dtype: str
    tensor: Declared | None = None  # for an input or an output
    data: Array | None = None  # for a constant
    needs_dram: bool = False  # kernel DMA cannot read L2

    def pitch(self, alignment: int) -> int:
        return align(self.width * ELEMENT_SIZES[self.dtype], alignment)


class Location(NamedTuple):
    space: int
    base: int
    pitch: int


class Region(NamedTuple):
    """Any axis but the innermost can be sliced, split or moved without a copy."""

    buffer: Storage
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    column: int  # the innermost axis
    offset: int = 0
    interleave: int = 1  # of the axis that a task takes as its channels: so many share each row
    element: str | None = None  # its type, where that is not the buffer's

    @classmethod
    def fresh(cls, shape: Sequence[int], dtype: str = "float16", column: int = -1) -> "Region":
        column %= len(shape)
        rows = [1 if axis == column else extent for axis, extent in enumerate(shape)]
        steps = [
            ELEMENT_SIZES[dtype] if axis == column else prod(rows[axis + 1 :]) * ONE_ROW for axis in range(len(shape))
        ]
        return cls(Storage(prod(rows), shape[column], dtype), tuple(shape), tuple(steps), column)

    @classmethod
    def interleaved(cls, shape: Sequence[int], lanes: int) -> "Region":
        """Matrices of which `lanes` rows lie in each row of the buffer, element by element."""
        *batch, rows, columns = shape
        blocks = cls.fresh((*batch, -(-rows // lanes), columns * lanes))
        steps = (*blocks.steps[:-2], ONE_ROW // lanes, blocks.steps[-1] * lanes)
        return blocks._replace(shape=tuple(shape), steps=steps, interleave=lanes)

    @property
    def dtype(self) -> str:
        return self.element or self.buffer.dtype

    @property
    def constant(self) -> Array | None:
        """Its elements, where they are known already."""
        data = self.buffer.data
        if data is None:
            return None
        offset, *strides = (_in_bytes(value, data[0].nbytes) for value in (self.offset, *self.steps))
        return np.ndarray(self.shape, data.dtype, data.data, offset, strides)

    @property
    def is_plain(self) -> bool:
        """Whether it is a whole buffer with the bytes of a tensor: in row-major order, each row padded to 64."""
        pitch, plain = self.buffer.pitch(ROW_ALIGNMENT), Region.fresh(self.shape, self.dtype)
        plain_pitch = plain.buffer.pitch(ROW_ALIGNMENT)
        is_whole = self.buffer.rows * self.buffer.width == prod(self.shape)
        if not is_whole or self.buffer.rows * pitch != plain.buffer.rows * plain_pitch:
            return False
        return all(
            extent == 1 or _in_bytes(step, pitch) == _in_bytes(plain_step, plain_pitch)
            for extent, step, plain_step in zip(self.shape, self.steps, plain.steps, strict=True)
        )

    def is_aligned(self, column: int) -> bool:
        """Whether DMA can start at this column."""
        return column * ELEMENT_SIZES[self.dtype] % ROW_ALIGNMENT == 0

    def runs_along(self, axis: int) -> bool:
        """Whether this axis can be the innermost. In rows of one element, any axis of extent 1 can."""
        return self.column == axis % len(self.shape) or self.shape[axis] == self.shape[self.column] == 1

    def widened(self, rank: int) -> "Region":
        """With leading axes of extent 1, up to this many axes."""
        return self.arranged((*[None] * (rank - len(self.shape)), *range(len(self.shape))))

    def part(self, axis: int, start: int, count: int, step: int = 1) -> "Region":
        shape, steps = list(self.shape), list(self.steps)
        shape[axis], steps[axis] = count, steps[axis] * step
        return self._replace(shape=tuple(shape), steps=tuple(steps), offset=self.offset + start * self.steps[axis])

    def tile(self, index: Sequence[slice]) -> "Region":
        """An axis of extent 1 is left alone, as it is broadcast."""
        region = self
        for axis, each in enumerate(index):
            if self.shape[axis] > 1:
                region = region.part(axis, each.start, min(each.stop, self.shape[axis]) - each.start)
        return region

    def arranged(self, axes: Sequence[int | None]) -> "Region":
        """The axes in this order. None adds one of extent 1, and those left out must have extent 1."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        steps = tuple(0 if axis is None else self.steps[axis] for axis in axes)
        return self._replace(
            shape=shape, steps=steps, column=axes.index(self.column) if self.column in axes else len(axes) - 1
        )

    def split(self, axis: int, inner: int) -> "Region":
        shape = (*self.shape[:axis], self.shape[axis] // inner, inner, *self.shape[axis + 1 :])
        steps = (*self.steps[:axis], self.steps[axis] * inner, *self.steps[axis:])
        return self._replace(shape=shape, steps=steps, column=self.column + (self.column >= axis))

    def merged(self, first: int, last: int) -> "Region | None":
        """Axes `first` up to `last` as one, or None where they are not evenly spaced."""
        axes = [axis for axis in range(first, last) if self.shape[axis] > 1]
        if any(self.steps[a] != self.steps[b] * self.shape[b] for a, b in pairwise(axes)):
            return None
        shape = (*self.shape[:first], prod(self.shape[first:last]), *self.shape[last:])
        steps = (*self.steps[:first], self.steps[axes[-1]] if axes else 0, *self.steps[last:])
        column = self.column if self.column < first else max(self.column - (last - first) + 1, first)
        return self._replace(shape=shape, steps=steps, column=column)

    def reshaped(self, shape: Sequence[int]) -> "Region | None":
        """The same elements, in row-major order, under another shape. None where that takes a copy."""
        element, steps = ELEMENT_SIZES[self.dtype], [0] * len(shape)
        for old, new in matching_axes(self.shape, shape):
            if any(
                self._settled(self.steps[a]) != self._settled(self.steps[b] * self.shape[b]) for a, b in pairwise(old)
            ):
                return None
            step = self.steps[old[-1]]
            for axis in reversed(new):
                steps[axis], step = step, step * shape[axis]
        if any(step != element and step % ROW_ALIGNMENT for step in steps):
            return None
        # Where each element has a row of its own, an axis of extent 1 must stand for the column.
        wanted = 0 if self.shape[self.column] == 1 else element
        columns = [axis for axis, step in enumerate(steps) if step == wanted and (step or shape[axis] == 1)]
        if not columns:
            return None
        steps[columns[-1]] = element
        return Region(self.buffer, tuple(shape), tuple(steps), columns[-1], self.offset)

    def _settled(self, step: int) -> int:
        """A step in bytes alone, if the rows need no padding wherever they are placed."""
        if not self.is_aligned(self.buffer.width):
            return step
        return _in_bytes(step, self.buffer.pitch(ROW_ALIGNMENT))

    def addressed(self, location: Location) -> tuple[int, tuple[int, ...]]:
        """The address of its first element, and the stride of each axis in bytes."""
        base, *strides = (_in_bytes(value, location.pitch) for value in (self.offset, *self.steps))
        return location.base + base, tuple(strides)

    def view(self, location: Location) -> View:
        """Of a region with a task's five axes."""
        steps = (*self.steps[:CHANNEL], self.steps[CHANNEL] * self.interleave, *self.steps[CHANNEL + 1 :])
        base, (*strides, _) = self._replace(steps=steps).addressed(location)
        interleave = self.buffer.tensor.interleave if self.buffer.tensor else self.interleave
        view = View(location.space, base, self.shape, (), self.dtype, interleave)
        return view._replace(strides=tuple(s if n > 1 else 0 for s, n in zip(strides, view.rows, strict=True)))


def _in_bytes(step: int, pitch: int) -> int:
    return step // ONE_ROW * pitch + step % ONE_ROW


def matching_axes(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in two shapes. Axes of extent 1 are left out."""
    olds, news = (iter([axis for axis, extent in enumerate(shape) if extent > 1]) for shape in (old, new))
    for first in olds:
        left, right = [first], [next(news)]
        while (excess := prod(old[axis] for axis in left) - prod(new[axis] for axis in right)) != 0:
            if excess > 0:
                right.append(next(news))
            else:
                left.append(next(olds))
        yield left, right
