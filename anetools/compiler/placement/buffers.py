"""Where each buffer lies. An intermediate stays in L2 if it leaves room for the staging of every task it outlives."""

from bisect import bisect
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.compiler.selection.region import Location, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.isa.encode.ports import MAX_L2_STRIDE
from anetools.isa.operation import L2
from anetools.program.model import Program
from anetools.specs.compiler import LIVE_OUT_BYTES
from anetools.specs.generations import CONSTANTS_BAR, L2_ALIGNMENT, L2_SIZE, SCRATCH_BAR

_NO_END = 1 << 62


class Space:
    """First fit among the buffers that are alive at the time. Steps must come in order."""

    def __init__(self, floor: int) -> None:
        self.highest = floor  # the end of any buffer so far
        self._gaps = [(floor, _NO_END)]  # sorted, and none touches the next
        self._live: list[tuple[int, int, int]] = []  # a heap of each buffer's last step, start and end

    @property
    def top(self) -> int:
        """The end of the highest live buffer."""
        return self._gaps[-1][0]

    def advance(self, step: int) -> None:
        """Free what earlier steps used last. A step's own sources stay, or its result would overwrite them."""
        while self._live and self._live[0][0] < step:
            _, start, end = heappop(self._live)
            at = bisect(self._gaps, (start, end))
            if self._gaps[at][0] == end:
                end = self._gaps.pop(at)[1]
            if at and self._gaps[at - 1][1] == start:
                at -= 1
                start = self._gaps.pop(at)[0]
            self._gaps.insert(at, (start, end))

    def take(self, size: int, last_step: int, ceiling: int = _NO_END) -> int | None:
        """A buffer's address, or None if it would pass the ceiling."""
        at = next(at for at, (start, end) in enumerate(self._gaps) if start + size <= end)
        start, end = self._gaps[at]
        if start + size > ceiling:
            return None
        self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        heappush(self._live, (last_step, start, start + size))
        self.highest = max(self.highest, start + size)
        return start


class Buffers(NamedTuple):
    locations: dict[Storage, Location]
    scratch: int  # its size
    free_from: list[int]  # for each step, where the free L2 above its live buffers starts
    live_outs: list[int]  # for each step, a bit for each piece of L2 that a later step reads


class _Life(NamedTuple):
    first: int
    last: int
    fits_strides: bool  # every view of it has strides that L2's fields hold


def _lives(drafts: Sequence[Draft | None]) -> dict[Storage, _Life]:
    lives: dict[Storage, _Life] = {}
    for index, draft in enumerate(drafts):
        for region in draft.regions if draft else ():
            buffer = region.buffer
            first, _, fits = lives.get(buffer, _Life(index, index, True))
            strides = region.view(Location(L2, 0, buffer.pitch(L2_ALIGNMENT))).strides
            lives[buffer] = _Life(first, index, fits and max(strides) <= MAX_L2_STRIDE)
    return lives


def locate(frame: Program, drafts: Sequence[Draft | None], staging_sizes: Sequence[int], l2_floor: int) -> Buffers:
    """`staging_sizes` is the L2 that each step needs for staging. A step without a Draft uses no buffer of ours."""
    bars = {tensor.name: tensor.bar for tensor in frame.tensors}
    lives, reserves = _lives(drafts), np.array(staging_sizes)
    born: dict[int, list[Storage]] = {}
    for buffer, life in lives.items():
        born.setdefault(life.first, []).append(buffer)

    l2, scratch = Space(align(l2_floor, L2_ALIGNMENT)), Space(align(frame.scratch, ROW_ALIGNMENT))
    is_live = np.zeros((len(drafts), L2_SIZE // LIVE_OUT_BYTES), bool)

    def location(buffer: Storage, life: _Life) -> Location:
        narrow, wide = buffer.pitch(L2_ALIGNMENT), buffer.pitch(ROW_ALIGNMENT)
        if buffer.tensor:
            return Location(bars[buffer.tensor.name], 0, wide)
        if buffer.data is not None:
            return Location(CONSTANTS_BAR, 0, wide)
        if life.fits_strides and not buffer.needs_dram:
            size, ceiling = buffer.rows * narrow, L2_SIZE - int(reserves[life.first : life.last + 1].max())
            if (base := l2.take(size, life.last, ceiling)) is not None:
                is_live[life.first : life.last, base // LIVE_OUT_BYTES : (base + size - 1) // LIVE_OUT_BYTES + 1] = True
                return Location(L2, base, narrow)
        base = scratch.take(buffer.rows * wide, life.last)
        assert base is not None
        return Location(SCRATCH_BAR, base, wide)

    locations, free_from = {}, []
    for index in range(len(drafts)):
        l2.advance(index)
        scratch.advance(index)
        for buffer in born.get(index, ()):
            locations[buffer] = location(buffer, lives[buffer])
        free_from.append(l2.top)
    live_outs = np.packbits(is_live, axis=1, bitorder="little").view("<u4").ravel().tolist()
    return Buffers(locations, scratch.highest, free_from, live_outs)
