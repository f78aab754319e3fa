"""The H13 driver's ioctls over an emulated device: handles, the BAR table, and each refusal's errno."""

import errno
from collections.abc import Callable
from itertools import count
from typing import NamedTuple, NoReturn, Protocol

from anetools.base.errors import AneError
from anetools.base.limits import limit
from anetools.base.tensors import align
from anetools.driver.submissions import Job, Submitter
from anetools.emulator.address_space import DeviceBuffer, OutOfAddresses, Writable
from anetools.emulator.device import Device
from anetools.formats.driver import constants_alignment
from anetools.formats.rules import Fields
from anetools.specs import driver
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR, by_name
from anetools.specs.hwx import PAGE

_FIRST_OFFSET = 1 << 32
_NAMES = {driver.BO_INIT: "BO_INIT", driver.BO_FREE: "BO_FREE", driver.SUBMIT: "SUBMIT"}


class SharedMemory(Protocol):
    """Where an open file's buffers live, if a client in another process is to map them."""

    def map(self, offset: int, size: int) -> Writable: ...

    def discard(self, offset: int, size: int) -> None: ...


class _Object(NamedTuple):
    buffer: DeviceBuffer
    offset: int  # its token for mmap


def _refuse(problem: str, number: int = errno.EINVAL) -> NoReturn:
    raise OSError(number, problem)


class Driver:
    """What all open files share. A call that fails raises an OSError, whose text says why."""

    def __init__(self, submitter: Submitter, assume_idle: bool = False) -> None:
        self.device, self.submitter = Device("h13", assume_idle=assume_idle), submitter
        self.allocated = 0

    def allocate(self, size: int, pages: Callable[[], Writable | None]) -> DeviceBuffer:
        if size > limit("memory"):
            _refuse(f"size: found {size}, over the memory limit of {limit('memory')}", errno.ENOMEM)
        try:
            buffer = self.device.allocate(size, pages())
        except OutOfAddresses as error:
            _refuse(str(error), errno.ENOSPC)
        except (MemoryError, OSError):
            _refuse(f"size: found {size}, for which the host has no memory", errno.ENOMEM)
        self.allocated += size
        if self.allocated > limit("memory"):
            self.free(buffer)
            _refuse(f"size: found {size}, which takes all buffers over the memory limit", errno.ENOMEM)
        return buffer

    def free(self, buffer: DeviceBuffer) -> None:
        self.allocated -= buffer.size
        self.device.free(buffer)


class DriverFile:
    """One `open` of the node."""

    def __init__(self, owner: Driver, memory: SharedMemory | None = None) -> None:
        self._driver, self._memory = owner, memory
        self._objects: dict[int, _Object] = {}  # by handle
        self._next_offset = _FIRST_OFFSET  # never reused, so that a stale mapping shows no other buffer

    def ioctl(self, number: int, argument: bytes) -> bytes:
        """The argument as the call leaves it. The version's strings follow their structure."""
        if number not in driver.ARGUMENTS:
            _refuse(f"ioctl: found {number:#x}, expected the DRM version, {', '.join(_NAMES.values())}")
        schema = driver.ARGUMENTS[number]
        if len(argument) != schema.sizeof():
            _refuse(f"ioctl {number:#x}: found {len(argument)} bytes, expected {schema.sizeof()}", errno.EFAULT)
        fields = dict(schema.parse(argument))
        if number == driver.VERSION:
            lengths = {f"{name}_length": len(text) for name, text in driver.VERSION_STRINGS.items()}
            return schema.build(fields | lengths | {"version": [0, 0, 0]}) + b"".join(driver.VERSION_STRINGS.values())
        handlers = {driver.BO_INIT: self._create, driver.BO_FREE: self._free, driver.SUBMIT: self._submit}
        try:
            if fields["pad"]:
                _refuse(f"pad: found {fields['pad']}, expected 0")
            handlers[number](fields)
        except OSError as error:
            raise OSError(error.errno, f"{_NAMES[number]}: {error.strerror}") from None
        return schema.build(fields)

    def map(self, offset: int, size: int) -> memoryview:
        """The bytes that `mmap` shows."""
        for buffer, start in self._objects.values():
            if start == offset:
                if not 0 < size <= buffer.size:
                    _refuse(f"mmap: found a length of {size}, expected 1 to the buffer's {buffer.size}")
                return buffer.data.data[:size]
        _refuse(f"mmap: found the offset {offset:#x}, expected one that BO_INIT gave on this open file")

    def release(self) -> None:
        """When the last descriptor and the last mapping are gone."""
        while self._objects:
            self._driver.free(self._objects.popitem()[1].buffer)

    def _create(self, fields: Fields) -> None:
        if not fields["size"]:
            _refuse("size: found 0, expected at least 1")
        size, offset, memory = align(fields["size"], PAGE), self._next_offset, self._memory
        buffer = self._driver.allocate(size, lambda: memory.map(offset, size) if memory else None)
        handle = next(each for each in count(1) if each not in self._objects)
        self._objects[handle] = _Object(buffer, offset)
        self._next_offset += size
        fields.update(handle=handle, offset=offset)

    def _free(self, fields: Fields) -> None:
        self._driver.free(buffer := self._buffer("handle", fields["handle"]))
        offset = self._objects.pop(fields["handle"]).offset
        if self._memory:
            self._memory.discard(offset, buffer.size)

    def _buffer(self, name: str, handle: int) -> DeviceBuffer:
        if handle not in self._objects:
            _refuse(f"{name}: found {handle}, expected a handle that BO_INIT gave on this open file")
        return self._objects[handle].buffer

    def _submit(self, fields: Fields) -> None:
        handles = fields["handles"]
        for name in ("tsk_size", "td_count", "td_size"):
            if not fields[name]:
                _refuse(f"{name}: found 0, expected at least 1")
        if handles[CONSTANTS_BAR]:
            _refuse(f"handles[1]: found {handles[CONSTANTS_BAR]}, expected 0, since the driver sets BAR 1")
        tasks = self._buffer("handles[0]", handles[TEXT_BAR])
        bootstrap = self._buffer("btsp_handle", fields["btsp_handle"])
        buffers = {bar: self._buffer(f"handles[{bar}]", handle) for bar, handle in enumerate(handles) if handle}
        if fields["tsk_size"] >= tasks.size:
            _refuse(f"tsk_size: found {fields['tsk_size']:#x}, expected less than the {tasks.size:#x} of handles[0]")
        job = Job(
            buffers=buffers,
            constants_at=align(fields["tsk_size"], constants_alignment(by_name("h13"))),
            bootstrap=bootstrap,
            task_count=fields["td_count"],
            first_size=fields["td_size"] // 4 * 4,  # the hardware gets it in words
        )
        try:
            has_finished = self._driver.submitter.submit(self._driver.device, job)
        except AneError as error:
            _refuse(str(error), errno.EOPNOTSUPP)
        if not has_finished:
            _refuse("a task is known to hang the device", errno.ETIMEDOUT)
