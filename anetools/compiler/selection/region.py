"""A strided view of a buffer that has no address yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from anetools.arrays import Array
from anetools.isa.operation import View
from anetools.program.declared import Declared
from anetools.tensors import ELEMENT_SIZES, ROW_ALIGNMENT, align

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
    """Any axis can be sliced, split or moved for nothing, except the one that runs along the buffer's rows."""

    buffer: Storage
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    column: int  # the axis that runs along the rows
    offset: int = 0

    @classmethod
    def fresh(cls, shape: Sequence[int], dtype: str = "float16", column: int = -1) -> "Region":
        column %= len(shape)
        rows = [1 if axis == column else extent for axis, extent in enumerate(shape)]
        steps = [
            ELEMENT_SIZES[dtype] if axis == column else prod(rows[axis + 1 :]) * ONE_ROW for axis in range(len(shape))
        ]
        return cls(Storage(prod(rows), shape[column], dtype), tuple(shape), tuple(steps), column)

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def is_aligned(self, column: int) -> bool:
        """Whether DMA can start at this column."""
        return column * ELEMENT_SIZES[self.dtype] % ROW_ALIGNMENT == 0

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
        if any(self.steps[a] != self.steps[b] * self.shape[b] for a, b in zip(axes, axes[1:], strict=False)):
            return None
        shape = (*self.shape[:first], prod(self.shape[first:last]), *self.shape[last:])
        steps = (*self.steps[:first], self.steps[axes[-1]] if axes else 0, *self.steps[last:])
        column = self.column if self.column < first else max(self.column - (last - first) + 1, first)
        return self._replace(shape=shape, steps=steps, column=column)

    def rows(self) -> "Region":
        """A whole buffer with all but its last axis as one."""
        merged = self.merged(0, len(self.shape) - 1)
        assert merged is not None
        return merged

    def view(self, location: Location) -> View:
        """Of a region with a task's five axes."""
        base, *strides = (
            value // ONE_ROW * location.pitch + value % ONE_ROW for value in (self.offset, *self.steps[:-1])
        )
        interleave = self.buffer.tensor.interleave if self.buffer.tensor else 1
        view = View(location.space, location.base + base, self.shape, (), self.dtype, interleave)
        return view._replace(strides=tuple(s if n > 1 else 0 for s, n in zip(strides, view.rows, strict=True)))
