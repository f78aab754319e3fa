"""The tasks that ops have asked for so far, before any buffer has an address."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from anetools._limits import enforce
from anetools.arrays import Array
from anetools.coefficients.layout import Layout
from anetools.coefficients.packing import Coefficients
from anetools.compiler.selection.region import Region
from anetools.isa.operation import CHANNEL, COLUMN, Neural, Planar
from anetools.program.blocks import Constant, Entry, packed
from anetools.program.declared import four_axes
from anetools.specs.compiler import MOST_CHANNELS, MOST_GROUPS, MOST_PIXELS
from anetools.specs.generations import CONSTANTS_BAR, CORES, Generation


@dataclass
class Draft:
    """One task. Its regions have the five axes of a view, as the engine sees them."""

    engine: Neural | Planar
    shape: tuple[int, ...]
    sources: tuple[Region, ...]
    result: Region  # one whose rows run along the channels is stored transposed
    coefficients: Constant | None = None
    weights: Region | None = None  # [out, in] rows of a runtime tensor
    input_relu: bool = False
    origin: str = ""
    layer: str = ""
    module: str = ""
    edits: tuple[Callable[[Entry], Entry], ...] = ()

    @property
    def is_transposed(self) -> bool:
        return self.result.column == CHANNEL

    @property
    def stored(self) -> Region:
        return self.result.arranged((0, 1, COLUMN, 3, CHANNEL)) if self.is_transposed else self.result

    @property
    def regions(self) -> tuple[Region, ...]:
        return (*self.sources, self.stored, *([self.weights] if self.weights else []))


class Schedule:
    def __init__(self, chip: Generation) -> None:
        self.chip = chip
        self.layer = self.module = ""
        self.added_axes = 0  # of extent 1, ahead of the operand's own, in the regions of the op at hand
        self.drafts: list[Draft | Entry] = []  # an Entry is a task given at register level
        self.origin = ""
        self._constants: dict[object, Constant] = {}

    def add(self, step: Draft) -> None:
        enforce("tasks", len(self.drafts) + 1, "tasks")
        step.origin, step.layer, step.module = self.origin, self.layer, self.module
        self.drafts.append(step)

    def pack(self, layout: Layout, coefficients: Coefficients) -> Constant:
        """Equal coefficients are stored once."""
        constant = packed(CONSTANTS_BAR, layout, coefficients)
        return self._constants.setdefault((constant.layout, constant.pieces), constant)


def constant_region(array: Array) -> Region:
    region = Region.fresh(four_axes(array.shape))
    region.buffer.data = np.ascontiguousarray(array).reshape(region.buffer.rows, -1)
    return region


def cores_for(channels: int) -> int:
    return min(1 << (channels - 1).bit_length(), CORES)


def pieces(shape: Sequence[int], limits: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Indexes that cut a shape down to its limits."""
    starts = [range(0, extent, limit) for extent, limit in zip(shape, limits, strict=True)]
    enforce("tasks", prod(map(len, starts)), "tasks")  # before the time goes into making them
    for corner in product(*starts):
        yield tuple(slice(at, min(at + limit, extent)) for at, limit, extent in zip(corner, limits, shape, strict=True))


def extents(index: Sequence[slice]) -> tuple[int, ...]:
    return tuple(each.stop - each.start for each in index)


def tasks_over(
    regions: Sequence[Region], shape: Sequence[int], axes: Sequence[int | None]
) -> Iterator[tuple[tuple[int, ...], list[Region]]]:
    """Each task's shape and regions, for work that treats every element alike.

    `axes` names the ones that become a task's groups, channels, rows and columns; any other is looped over.
    """
    task_axes = (axes[0], None, *axes[1:])
    is_transposed = any(region.column == axes[1] for region in regions)
    most_channels = MOST_PIXELS if is_transposed else MOST_CHANNELS
    limits = dict(zip(axes, (MOST_GROUPS, most_channels, MOST_PIXELS, MOST_PIXELS), strict=True))
    for index in pieces(shape, [limits.get(axis, 1) for axis in range(len(shape))]):
        size = extents(index)
        yield (
            tuple(1 if axis is None else size[axis] for axis in task_axes),
            [r.tile(index).arranged(task_axes) for r in regions],
        )
