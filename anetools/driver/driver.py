"""What the three emulated drivers share: the device, the dispatch of ioctls, and buffers that a client can map."""

import errno
from collections.abc import Callable, Mapping
from itertools import count
from typing import ClassVar, NamedTuple, NoReturn, Protocol

from construct import Struct

from anetools.base.errors import AneError
from anetools.base.limits import limit
from anetools.base.tensors import align
from anetools.driver.submissions import Job, Submitter
from anetools.emulator.address_space import DeviceBuffer, OutOfAddresses, Writable
from anetools.emulator.device import Device
from anetools.formats.rules import Fields
from anetools.isa.targets import target
from anetools.specs import driver
from anetools.specs.generations import KNOWN
from anetools.specs.hwx import PAGE

_FIRST_OFFSET = 1 << 32


class SharedMemory(Protocol):
    """Where an open file's buffers live, if a client in another process is to map them."""

    def map(self, offset: int, size: int) -> Writable: ...

    def discard(self, offset: int, size: int) -> None: ...


class UserMemory:
    """The caller's memory, which an argument's pointers lead into. Here every pointer is bad."""

    def read(self, address: int, size: int) -> bytes:
        refuse(f"found the pointer {address:#x}, expected one to {size} readable bytes", errno.EFAULT)

    def write(self, address: int, data: bytes) -> None:
        refuse(f"found the pointer {address:#x}, expected one to {len(data)} writable bytes", errno.EFAULT)

    def array(self, schema: Struct, address: int, length: int) -> list[Fields]:
        size = schema.sizeof()
        data = self.read(address, size * length) if length else b""
        return [dict(schema.parse(data[at : at + size])) for at in range(0, len(data), size)]


class BufferObject(NamedTuple):
    buffer: DeviceBuffer
    requested: int  # bytes, before they were rounded up to pages
    place: int  # its offset in the shared memory


def refuse(problem: str, number: int = errno.EINVAL) -> NoReturn:
    raise OSError(number, problem)


def require_zero(fields: Fields, *names: str, prefix: str = "") -> None:
    for name in names:
        if fields.get(name):
            refuse(f"{prefix}{name}: found {fields[name]}, expected 0")


def require_within(name: str, value: int, allowed: range) -> None:
    if value not in allowed:
        step = f", in steps of {allowed.step}" if allowed.step > 1 else ""
        refuse(f"{name}: found {value}, expected {allowed[0]} to {allowed[-1]}{step}")


class Driver:
    """What all open files share. A call that fails raises an OSError, whose text says why.

    With `wedges`, ABI 1 cannot recover from a hang until a file is closed.
    """

    def __init__(
        self, submitter: Submitter, generation: str = "h13", assume_idle: bool = False, wedges: bool = False
    ) -> None:
        self.chip = target(generation)
        if not self.chip.traits.driver_abi:
            known = ", ".join(name for name, traits in KNOWN.items() if traits.driver_abi)
            raise AneError(f"generation: found {self.chip.name}, expected one with a known Linux driver: {known}")
        self.abi = self.chip.traits.driver_abi
        self.device, self.submitter = Device(generation, assume_idle=assume_idle), submitter
        self.allocated = 0
        self.wedges, self.is_wedged = wedges, False
        self.handles = count(1)  # of ABI 2
        self.programs: dict[bytes, object] = {}  # that ABI 2's firmware holds, by digest

    def allocate(self, size: int, pages: Callable[[], Writable | None] = lambda: None) -> DeviceBuffer:
        over_limit = errno.ENOSPC if self.abi == 2 else errno.ENOMEM
        if size > limit("memory"):
            refuse(f"size: found {size}, over the memory limit of {limit('memory')}", over_limit)
        try:
            buffer = self.device.allocate(size, pages())
        except OutOfAddresses as error:
            refuse(str(error), errno.ENOSPC)
        except (MemoryError, OSError):
            refuse(f"size: found {size}, for which the host has no memory", errno.ENOMEM)
        self.allocated += buffer.size
        if self.allocated > limit("memory"):
            self.free(buffer)
            refuse(f"size: found {size}, which takes all buffers over the memory limit", over_limit)
        return buffer

    def filled(self, data: bytes | memoryview) -> DeviceBuffer:
        buffer = self.allocate(max(len(data), 1))
        buffer.data.data[: len(data)] = data
        return buffer

    def free(self, buffer: DeviceBuffer) -> None:
        self.allocated -= buffer.size
        self.device.free(buffer)

    def run(self, job: Job) -> bool:
        """Whether the tasks finish."""
        try:
            return self.submitter.submit(self.device, job)
        except AneError as error:
            refuse(str(error), errno.EOPNOTSUPP)


Handler = Callable[[Fields, UserMemory], None]


class DriverFile:
    """One `open` of the node. A handler leaves its results in the fields."""

    MINOR: ClassVar = 0
    ENTRY_SIZES: ClassVar = (0, 0, 0)  # of a section, a bind and an entry

    def __init__(self, owner: Driver, memory: SharedMemory | None = None) -> None:
        self._driver, self._memory = owner, memory
        self._objects: dict[int, BufferObject] = {}  # by the offset that maps each
        self._next_place = _FIRST_OFFSET  # never reused, so that a stale mapping shows no other buffer

    def _handlers(self) -> Mapping[driver.Call, Handler]:
        return {driver.VERSION: self._version, driver.GET_CAPS: self._capabilities}

    def ioctl(self, number: int, argument: bytes, user: UserMemory | None = None) -> bytes:
        """The argument as the call leaves it; nothing, if the call only reads it."""
        handlers = self._handlers()
        call = next((each for each in handlers if each.number == number), None)
        if call is None:
            problem = f"ioctl: found {number:#x}, expected one of ABI {self._driver.abi}'s"
            refuse(problem, errno.ENOTTY if driver.is_core_call(number) else errno.EINVAL)
        if len(argument) != call.argument.sizeof():
            refuse(f"{call.name}: found {len(argument)} bytes, expected {call.argument.sizeof()}", errno.EFAULT)
        fields = dict(call.argument.parse(argument))
        try:
            handlers[call](fields, user or UserMemory())
        except OSError as error:
            raise OSError(error.errno, f"{call.name}: {error.strerror}") from None
        return call.argument.build(fields) if call.has_reply else b""

    def mapped(self, offset: int, size: int, is_writable: bool = True) -> BufferObject:
        """The buffer that `mmap` shows."""
        number = errno.ENOENT if self._driver.abi == 2 else errno.EINVAL
        if offset not in self._objects:
            refuse(f"mmap: found the offset {offset:#x}, expected that of a buffer of this open file", number)
        if not 0 < size <= (pages := self._objects[offset].buffer.size):
            refuse(f"mmap: found a length of {size}, expected 1 to the buffer's {pages}", number)
        return self._objects[offset]

    def map(self, offset: int, size: int) -> memoryview:
        return self.mapped(offset, size).buffer.data.data[:size]

    def release(self) -> None:
        """When the last descriptor and the last mapping are gone."""
        for offset in list(self._objects):
            self._drop(offset)

    def _new_object(self, size: int) -> BufferObject:
        pages, place, memory = align(size, PAGE), self._next_place, self._memory
        buffer = self._driver.allocate(pages, lambda: memory.map(place, pages) if memory else None)
        self._next_place += pages
        return BufferObject(buffer, size, place)

    def _drop(self, offset: int) -> None:
        buffer, _, place = self._objects.pop(offset)
        self._driver.free(buffer)
        if self._memory:
            self._memory.discard(place, buffer.size)

    def _version(self, fields: Fields, user: UserMemory) -> None:
        for name, text in driver.VERSION_STRINGS.items():
            if fields[name] and (room := fields[f"{name}_length"]):
                user.write(fields[name], text[:room])
            fields[f"{name}_length"] = len(text)
        fields.update(major=self._driver.abi, minor=self.MINOR, patch=0)

    def _capabilities(self, fields: Fields, _: UserMemory) -> None:
        require_zero(fields, "flags", "pad")
        fields.update(zip(("section_size", "bind_size", "entry_size"), self.ENTRY_SIZES, strict=True))
        fields.update(size=driver.GET_CAPS.argument.sizeof(), abi=self._driver.abi)
        fields.update(family=int(self._driver.chip.name.removeprefix("h")))


class FileWithHandles(DriverFile):
    """In ABIs 1 and 2 the client makes the buffers."""

    def __init__(self, owner: Driver, memory: SharedMemory | None = None) -> None:
        super().__init__(owner, memory)
        self._offsets: dict[int, int] = {}  # by handle

    def _handlers(self) -> Mapping[driver.Call, Handler]:
        return {**super()._handlers(), driver.BO_INIT: self._create, driver.BO_FREE: self._free}

    def _name(self, made: BufferObject) -> tuple[int, int]:
        """A new buffer's handle, and the offset that maps it."""
        return next(each for each in count(1) if each not in self._offsets), made.place

    def _create(self, fields: Fields, _: UserMemory) -> None:
        require_zero(fields, "pad")
        if not fields["size"]:
            refuse("size: found 0, expected at least 1")
        made = self._new_object(fields["size"])
        handle, offset = self._name(made)
        self._offsets[handle], self._objects[offset] = offset, made
        fields.update(handle=handle, offset=offset)

    def _free(self, fields: Fields, _: UserMemory) -> None:
        require_zero(fields, "pad")
        self._object("handle", fields["handle"], errno.ENOENT if self._driver.abi == 2 else errno.EINVAL)
        self._drop(self._offsets.pop(fields["handle"]))

    def _object(self, name: str, handle: int, number: int = errno.EINVAL) -> BufferObject:
        if handle not in self._offsets:
            refuse(f"{name}: found {handle}, expected a handle that BO_INIT gave on this open file", number)
        return self._objects[self._offsets[handle]]
