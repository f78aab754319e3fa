"""What libane's C library does with an H13 .ane file: it trusts the header, and never reads a task."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.tensors import align
from anetools.formats.driver import read_header
from anetools.libane.tiling import Nchw, tile, untile
from anetools.specs import driver
from anetools.specs.driver import abi1
from anetools.specs.generations import TEXT_BAR
from anetools.specs.hwx import PAGE


class OpenDevice(Protocol):
    """A call that fails raises an OSError."""

    def ioctl(self, number: int, argument: bytes) -> bytes: ...

    def map(self, offset: int, size: int) -> memoryview: ...


class Network:
    def __init__(self, device: OpenDevice, data: bytes) -> None:
        self._device, self._header = device, read_header(data)
        header = self._header
        self._handles, self._buffers = [0] * driver.BARS, [np.empty(0, np.uint8)] * driver.BARS
        for slot, tiles in enumerate(header["tiles"]):
            if tiles:
                self._handles[slot], self._buffers[slot] = self._allocate(tiles << header["tile_shift"])
        self._bootstrap_handle, bootstrap = self._allocate(header["td_size"])
        payload = np.frombuffer(data, np.uint8, offset=header["payload_offset"])
        if len(payload) > (room := len(self._buffers[TEXT_BAR])):
            raise AneError(f".ane header.tiles[0]: found room for {room} bytes, expected the payload's {len(payload)}")
        self._buffers[TEXT_BAR][: len(payload)] = payload
        bootstrap[: header["td_size"]] = payload[: header["td_size"]]
        first_word = bootstrap[:4].view("<u4")
        first_word[0] = abi1.LIBANE_CLEARED.put(abi1.NETWORK_FIELD.put(int(first_word[0]), abi1.NETWORK_ID), 0)

        first_input = driver.FIRST_SLOT + header["dst_count"]
        self._output_slots = range(driver.FIRST_SLOT, first_input)
        self._input_slots = range(first_input, first_input + header["src_count"])

    def _nchw(self, slot: int) -> Nchw:
        return tuple(self._header["nchw"][6 * slot : 6 * slot + 6])

    def _allocate(self, size: int) -> tuple[int, Array]:
        size, schema = align(size, PAGE), driver.BO_INIT.argument
        request = schema.build({"handle": 0, "pad": 0, "size": size, "offset": 0})
        reply = schema.parse(self._device.ioctl(driver.BO_INIT.number, request))
        return reply["handle"], np.frombuffer(self._device.map(reply["offset"], size), np.uint8)

    def send(self, inputs: Sequence[Array]) -> None:
        for slot, dense in zip(self._input_slots, inputs, strict=True):
            tile(dense, self._buffers[slot], self._nchw(slot))

    def execute(self) -> None:
        fields = {name: self._header[name] for name in ("tsk_size", "td_count", "td_size")}
        fields |= {"handles": self._handles, "btsp_handle": self._bootstrap_handle, "pad": 0}
        self._device.ioctl(abi1.SUBMIT.number, abi1.SUBMIT.argument.build(fields))

    def read(self) -> list[Array]:
        return [untile(self._buffers[slot], self._nchw(slot)) for slot in self._output_slots]
