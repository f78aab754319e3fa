"""A program's tasks with their constants as blocks. A block has no offset of its own, so any of them can grow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from mmap import ACCESS_COPY, mmap
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files.reading import release_snapshots
from anetools.base.tensors import Bytes
from anetools.isa.coefficients import packing
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.task import Task
from anetools.numerics.lut import Lut
from anetools.program.container import Patch
from anetools.specs.coefficients import STREAM_ALIGNMENT

ONE_TABLE = Layout(1, 1, 1, 1, 1, table=True, aligned=True)
"""The layout of a table that all cores read from one place, however many there are."""


class Digest(NamedTuple):
    """The hash that replaces an array in a baseline."""

    sha256: str
    shape: tuple[int, ...]


Contents = Mapping[str, Lut | Array | Digest]


@dataclass(eq=False)
class Constant:
    """A block in a constant section: packed coefficients where it has a layout, and else plain data."""

    bar: int
    pieces: tuple[Patch, ...]  # the streams, at offsets within the block; other bytes are zero
    size: int
    layout: Layout | None = None
    dtype: str = "uint8"  # how best to show plain data
    name: str | None = None  # None for a task's own coefficients
    offset: int | None = None  # where it differs from the rule
    digested: Contents | None = None  # in a baseline, in place of the pieces

    def contents(self) -> Contents:
        """Unpacked afresh each time, so that a large program never has all its arrays in memory."""
        if self.digested is not None:
            return self.digested
        if self.layout is None:
            data = (
                np.frombuffer(self.pieces[0].data, np.uint8) if self.pieces else np.broadcast_to(np.uint8(0), self.size)
            )
            return {"data": data}
        return packing.unpack(self.layout, [piece.data for piece in self.pieces]).present()

    @property
    def is_zero(self) -> bool:
        return not self.pieces and self.digested is None

    @property
    def stream_offsets(self) -> tuple[int, ...] | None:
        """None where the streams lie end to end."""
        offsets = tuple(piece.offset for piece in self.pieces)
        return None if offsets == _end_to_end([len(piece.data) for piece in self.pieces]) else offsets


def _end_to_end(sizes: Sequence[int]) -> tuple[int, ...]:
    return (0, *accumulate(sizes))[:-1]


def stored_layout(layout: Layout, offsets: Sequence[int] | None) -> Layout:
    """What a task's constant block holds. In the aligned layout that is only the table."""
    return ONE_TABLE if layout.aligned or (not layout.has_blocks and offsets is None) else layout


def _releasable(streams: list[bytes]) -> Sequence[Bytes]:
    """A large block gets pages of its own, which go back to the system once it is linked. The heap would keep them."""
    if sum(map(len, streams)) < 1 << 17:
        return streams
    release_snapshots()  # which these weights may have been read from
    pages = mmap(-1, sum(map(len, streams)), access=ACCESS_COPY)
    return [memoryview(pages)[pages.tell() :][: pages.write(stream)].toreadonly() for stream in streams]


def packed(bar: int, layout: Layout, coefficients: Coefficients, offsets: Sequence[int] | None = None) -> Constant:
    layout = stored_layout(layout, offsets)
    streams = _releasable(list(packing.pack(layout, coefficients)))
    offsets = _end_to_end([len(stream) for stream in streams]) if offsets is None else offsets
    if len(offsets) != len(streams) or any(offset % STREAM_ALIGNMENT for offset in offsets):
        raise AneError(f"streams: found {list(offsets)}, expected {len(streams)} multiples of {STREAM_ALIGNMENT}")
    pieces = tuple(map(Patch, offsets, streams))
    if not are_apart(pieces):
        raise AneError(
            "streams: found streams that overlap, expected room for each; leave the key out to lay them end to end"
        )
    return Constant(bar, pieces, max(piece.offset + len(piece.data) for piece in pieces), layout)


def are_apart(pieces: Sequence[Patch]) -> bool:
    """Whether pieces share bytes only by being the same."""
    ordered = sorted(pieces, key=lambda piece: piece.offset)
    return all(a.offset + len(a.data) <= b.offset or a == b for a, b in zip(ordered, ordered[1:], strict=False))


class Reference(NamedTuple):
    """An address field's value: a place in a block."""

    constant: Constant
    delta: int

    def __str__(self) -> str:
        name = self.constant.name or ""
        return f"{name} {'-' if self.delta < 0 else '+'} {abs(self.delta):#x}" if self.delta else name


class Entry(NamedTuple):
    """A task. The fields that locate its coefficients and references hold their defaults, unless pinned."""

    task: Task
    coefficients: Constant | None = None
    layout: Layout | None = None  # that the task reads its coefficients in
    references: Mapping[str, Reference] = {}  # by field path

    @property
    def referenced(self) -> list[Constant]:
        """The blocks that its address fields point into, in the order of those fields' paths."""
        return [self.references[path].constant for path in sorted(self.references)]


class Relocatable(NamedTuple):
    """A program before linking, as in an object file: its tasks name their constant blocks, not addresses."""

    entries: tuple[Entry, ...]
    unused: tuple[Constant, ...] = ()  # blocks that no task refers to

    def blocks(self) -> list[Constant]:
        """Every block, in the order that the rule places them: by first use, then the unused ones."""
        used = (constant for entry in self.entries for constant in (entry.coefficients, *entry.referenced))
        unused = sorted(self.unused, key=lambda constant: (constant.offset is None, constant.offset))
        return [constant for constant in dict.fromkeys((*used, *unused)) if constant]
