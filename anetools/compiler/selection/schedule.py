"""The tasks selected so far, before any buffer has an address."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import enforce
from anetools.compiler.selection.region import Region, Storage
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHANNEL, COLUMN, Neural, Planar
from anetools.program.blocks import Constant, Entry, packed
from anetools.program.declared import four_axes
from anetools.specs.generations import CONSTANTS_BAR, CORES, Generation


@dataclass
class Draft:
    """One task. Its regions have the five axes of a view, as the engine sees them."""

    engine: Neural | Planar
    shape: tuple[int, ...]
    sources: tuple[Region, ...]
    result: Region  # a region whose rows run along the channels is stored transposed
    coefficients: Constant | None = None
    weights: Region | None = None  # of a runtime tensor: for each group, a row for each block of output channels
    input_relu: bool = False
    rectified: tuple[bool, ...] = (False, False)  # the same for each source alone
    origin: str = ""
    layer: str = ""
    module: str = ""
    continues: bool = False  # a later piece of the job of the task before it; `set` counts jobs
    edits: tuple[Callable[[Entry], Entry], ...] = ()

    @property
    def is_transposed(self) -> bool:
        return self.result.column == CHANNEL

    @property
    def stored(self) -> Region:
        return _as_stored(self.result)

    @property
    def stored_sources(self) -> tuple[Region, ...]:
        return tuple(map(_as_stored, self.sources))

    @property
    def regions(self) -> tuple[Region, ...]:
        return (*self.stored_sources, self.stored, *([self.weights] if self.weights else []))


def _as_stored(region: Region) -> Region:
    return region.arranged((0, 1, COLUMN, 3, CHANNEL)) if region.column == CHANNEL else region


class Schedule:
    def __init__(self, chip: Generation) -> None:
        self.chip = chip
        self.drafts: list[Draft | Entry] = []  # an Entry is a task given at register level
        self.origin = self.layer = self.module = ""
        self.added_axes = 0  # of extent 1, ahead of the operand's own, in the regions of the op at hand
        self.copies: dict[tuple[Region, int], Region] = {}  # of a region, by their innermost axis
        self.broadcast_buffers: set[Storage] = set()  # the copies that only bring a broadcast operand to L2
        self._constants: dict[object, Constant] = {}

    def add(self, step: Draft) -> None:
        enforce("tasks", len(self.drafts) + 1, "tasks")
        step.origin, step.layer, step.module = self.origin, self.layer, self.module
        self.drafts.append(step)

    def pack(self, layout: Layout, coefficients: Coefficients) -> Constant:
        """Equal coefficients are stored once."""
        constant = packed(CONSTANTS_BAR, layout, coefficients)
        # By hash, since a key that held the pieces would keep them in memory after they are linked.
        known = self._constants.setdefault((constant.layout, hash(constant.pieces)), constant)
        return known if known.pieces == constant.pieces else constant


def constant_region(array: Array, column: int = -1) -> Region:
    array = array.reshape(four_axes(array.shape))
    region = Region.fresh(array.shape, array.dtype.name, column)
    region.buffer.data = np.ascontiguousarray(np.moveaxis(array, column, -1)).reshape(region.buffer.rows, -1)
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
