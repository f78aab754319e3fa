"""A device's DRAM: buffers side by side in one address space, so that a DMA past one reaches the next."""

from bisect import bisect, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from mmap import mmap

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.base.tensors import align
from anetools.emulator.memory import Memory
from anetools.isa import strided
from anetools.isa.operation import Kernel, View
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.driver import ADDRESS_WINDOW, FIRST_ADDRESS
from anetools.specs.hwx import PAGE
from anetools.verify import addressing

Writable = bytearray | memoryview | mmap | Array


class OutOfAddresses(AneError):
    """No free range of the address space is long enough."""


@dataclass(eq=False)
class DeviceBuffer:
    """Whole pages at a device address. The host reads and writes them through `data`, an array of bytes."""

    address: int
    size: int
    data: Array = field(repr=False)

    @property
    def end(self) -> int:
        return self.address + self.size


def _address(buffer: DeviceBuffer) -> int:
    return buffer.address


def _pages(size: int, memory: Writable | None) -> Array:
    if memory is None:
        return np.zeros(size, np.uint8)
    try:
        data = np.frombuffer(memory, np.uint8)
    except (TypeError, ValueError) as error:
        raise AneError(f"memory: {error}") from None
    if len(data) < size or not data.flags.writeable:
        kind = "writable" if data.flags.writeable else "read-only"
        raise AneError(f"memory: found {len(data)} {kind} bytes, expected {size} writable ones, which are whole pages")
    return data[:size]


def _are_equal(a: Array, b: Array) -> bool:
    """Eight bytes at a time, since a program's weights are compared at each submission."""
    whole = len(a) & -8
    return np.array_equal(a[:whole].view(np.uint64), b[:whole].view(np.uint64)) and np.array_equal(a[whole:], b[whole:])


class AddressSpace:
    def __init__(self) -> None:
        self._buffers: list[DeviceBuffer] = []  # by address

    def allocate(self, size: int, memory: Writable | None) -> DeviceBuffer:
        """At the lowest address with room."""
        size, address = align(size, PAGE), FIRST_ADDRESS
        for taken in self._buffers:
            if address + size <= taken.address:
                break
            address = taken.end
        if address + size > FIRST_ADDRESS + ADDRESS_WINDOW:
            expected = f"what still fits in {ADDRESS_WINDOW} bytes of addresses"
            raise OutOfAddresses(f"size: found {size} bytes, expected {expected}")
        buffer = DeviceBuffer(address, size, _pages(size, memory))
        insort(self._buffers, buffer, key=_address)
        return buffer

    def free(self, buffer: DeviceBuffer) -> None:
        if buffer not in self._buffers:
            raise AneError("buffer: found one that is freed or another device's, expected one of this device")
        self._buffers.remove(buffer)
        buffer.data = np.empty(0, np.uint8)  # an mmap cannot be closed while an array still views it

    def holding(self, address: int) -> DeviceBuffer | None:
        at = bisect(self._buffers, address, key=_address)
        return self._buffers[at - 1] if at and address < self._buffers[at - 1].end else None

    def read(self, address: int, size: int) -> Array:
        """A copy, with 0 wherever no buffer lies."""
        data = np.zeros(size, np.uint8)
        for place, mapped in self._pieces(address, size):
            data[place] = mapped
        return data

    def holds(self, address: int, data: Array) -> bool:
        """Whether `read` would give these bytes, and all from buffers."""
        pieces = list(self._pieces(address, len(data)))
        is_mapped = sum(len(mapped) for _, mapped in pieces) == len(data)
        return is_mapped and all(_are_equal(data[place], mapped) for place, mapped in pieces)

    def write(self, address: int, data: Array) -> None:
        """What falls outside every buffer is lost."""
        for place, mapped in self._pieces(address, len(data)):
            mapped[:] = data[place]

    def _pieces(self, address: int, size: int) -> Iterator[tuple[slice, Array]]:
        """Each buffer's share of a range: where it lies in the range, and its bytes."""
        first, last = (bisect(self._buffers, at, key=_address) for at in (address, address + size))
        for buffer in self._buffers[max(first - 1, 0) : last]:
            start, end = max(address, buffer.address), min(address + size, buffer.end)
            if start < end:
                yield slice(start - address, end - address), buffer.data[start - buffer.address : end - buffer.address]


class AddressedMemory(Memory):
    """DRAM behind a table of addresses. A DMA may leave its buffer, so nothing is used in place."""

    def __init__(self, dram: AddressSpace, bars: Mapping[int, int], on_chip: dict[int, Array]) -> None:
        super().__init__(on_chip)
        self.dram, self.bars = dram, bars

    def _read(self, bar: int, start: int, end: int) -> Array:
        if bar not in self.bars:
            return np.zeros(end - start, np.uint8)
        return self.dram.read(self.bars[bar] + start, end - start)

    def in_place(self, view: View) -> None:
        return None

    def load(self, view: View) -> Array:
        if not view.in_dram:
            return super().load(view)
        return strided.load(self._read(view.space, view.base, view.end), view._replace(base=0), view.dtype)

    def store(self, view: View, elements: Array) -> None:
        if not view.in_dram:
            super().store(view, elements)
        elif view.space in self.bars:
            span = self._read(view.space, view.base, view.end)  # the bytes between its rows stay as they were
            strided.store(span, view._replace(base=0), elements)
            self.dram.write(self.bars[view.space] + view.base, span)

    def load_weights(self, kernel: Kernel) -> Array:
        return addressing.load_weights(self._from_bar(kernel.space, *addressing.weight_span(kernel)), kernel, "float16")

    def packed_bytes(self, kernel: Kernel) -> Array:
        spans = [(stream.offset, stream.offset + stream.size) for stream in kernel.streams]
        if kernel.table_at:
            spans = [(kernel.table_at[1], kernel.table_at[1] + TABLE_SIZE)]
        return self._from_bar(kernel.packed_space, min(start for start, _ in spans), max(end for _, end in spans))

    def _from_bar(self, bar: int, start: int, end: int) -> Array:
        """A BAR's bytes at their own offsets. Those before `start` are not fetched, and take no memory."""
        enforce("memory", end - start, "bytes from the first coefficient to the last")
        data = np.zeros(end, np.uint8)
        data[start:] = self._read(bar, start, end)
        return data
