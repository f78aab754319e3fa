"""The emulated H14 driver. Its firmware never unloads a program, and after one failed exchange answers no other."""

import errno
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple, NoReturn, cast

from construct import ConstructError

from anetools.base.errors import AneError, Fault
from anetools.driver.driver import (
    BufferObject,
    FileWithHandles,
    Handler,
    UserMemory,
    refuse,
    require_within,
    require_zero,
)
from anetools.driver.sections import read_pairs
from anetools.driver.submissions import Job
from anetools.emulator.address_space import DeviceBuffer
from anetools.formats.driver_binding import gap_faults
from anetools.formats.rules import Fields
from anetools.formats.stream import walk
from anetools.specs import driver
from anetools.specs.driver import abi1, abi2
from anetools.specs.framing import STREAM_PREFIX
from anetools.specs.generations import SCRATCH_BAR, TEXT_BAR
from anetools.specs.hwx import PAGE

_MAX_BUFFER = 2 << 30  # the driver has such a cap; its size is our choice
_NEEDED = (abi2.GENERIC, abi2.DESCRIPTOR, abi2.OPERATION, abi2.PROCEDURE, abi2.PROPERTIES)


class _Loaded(NamedTuple):
    number: int  # of the program, and of its one process
    text: DeviceBuffer
    constants: DeviceBuffer | None
    ids: dict[int, int]  # by BAR
    task_count: int
    faults: tuple[Fault, ...]
    processes: set[int]


class Abi2File(FileWithHandles):
    ENTRY_SIZES = (abi2.Section.sizeof(), abi2.Bind.sizeof(), abi2.Entry.sizeof())

    def _handlers(self) -> Mapping[driver.Call, Handler]:
        return {
            **super()._handlers(),
            abi1.SUBMIT: lambda *_: refuse("found a call of ABI 1, expected PROG_LOAD and EXEC", errno.ENOTTY),
            abi2.PROG_LOAD: self._load,
            abi2.PROC_CREATE: self._create_process,
            abi2.EXEC: self._execute,
            abi2.PROG_LOOKUP: self._look_up,
        }

    @property
    def _programs(self) -> dict[bytes, _Loaded]:
        return cast(dict[bytes, _Loaded], self._driver.programs)

    def _name(self, made: BufferObject) -> tuple[int, int]:
        handle = next(self._driver.handles)
        return handle, handle * PAGE

    def _create(self, fields: Fields, user: UserMemory) -> None:
        require_within("size", fields["size"], range(1, _MAX_BUFFER + 1))
        super()._create(fields, user)

    def _require_firmware(self) -> None:
        if self._driver.is_wedged:
            refuse("an earlier exchange failed, so the firmware answers no call until a restart", errno.ETIMEDOUT)

    def _fail_exchange(self, problem: str, number: int) -> NoReturn:
        self._driver.is_wedged = True
        refuse(problem, number)

    def _load(self, fields: Fields, user: UserMemory) -> None:
        require_zero(fields, "pad")
        require_within("section_count", fields["section_count"], range(1, abi2.MAX_SECTIONS + 1))
        require_within("bind_count", fields["bind_count"], range(abi2.MAX_BUFFERS + 1))
        listed = user.array(abi2.Section, fields["sections"], fields["section_count"])
        for at, bind in enumerate(user.array(abi2.Bind, fields["binds"], fields["bind_count"])):
            require_zero(bind, "pad", prefix=f"binds[{at}].")
        sections, digest = dict[int, bytes](), sha256()
        for at, section in enumerate(listed):
            require_within(f"sections[{at}].id", section["id"], range(1, abi2.MAX_SECTIONS + 1))
            if section["id"] in sections:
                refuse(f"sections[{at}].id: found {section['id']} again, expected each once")
            buffer, size, _ = self._object(f"sections[{at}].handle", section["handle"])
            if (end := section["offset"] + section["size"]) > size:
                refuse(f"sections[{at}]: found its end at {end}, expected it inside the buffer's {size} bytes")
            sections[section["id"]] = buffer.data[section["offset"] : end].tobytes()
            digest.update(abi2.DigestHead.build(section) + sections[section["id"]])
        self._require_firmware()
        if digest.digest() not in self._programs:
            if len(self._programs) == abi2.MAX_PROGRAMS:
                refuse(f"found a new program after {abi2.MAX_PROGRAMS}, and none is ever unloaded", errno.ENOSPC)
            self._programs[digest.digest()] = self._loaded(sections)
        fields["program"] = self._programs[digest.digest()].number

    def _loaded(self, sections: Mapping[int, bytes]) -> _Loaded:
        if missing := [str(each) for each in _NEEDED if each not in sections]:
            self._fail_exchange(f"sections: found none with the id {', '.join(missing)}", errno.EPROTO)
        text, chip = sections[abi2.DESCRIPTOR], self._driver.chip
        try:
            ids = read_pairs(sections[abi2.OPERATION])
            count = abi2.Properties.parse(sections[abi2.PROPERTIES]).task_count
            places = [place for place, _ in walk(chip, text)]
        except (AneError, ConstructError) as error:
            self._fail_exchange(f"sections: {' '.join(str(error).split())}", errno.EPROTO)
        if not places or not count:
            self._fail_exchange("sections: found no task, expected at least one", errno.EPROTO)
        faults = list(gap_faults(chip, places))
        if count < len(places):
            faults.append(Fault("task-count", "task_count", str(count), f"{len(places)}, the tasks of section 3"))
        constants = self._driver.filled(sections[abi2.KERNEL]) if abi2.KERNEL in sections else None
        return _Loaded(len(self._programs) + 1, self._driver.filled(text), constants, ids, count, tuple(faults), set())

    def _program(self, number: int) -> _Loaded | None:
        return next((each for each in self._programs.values() if each.number == number), None)

    def _look_up(self, fields: Fields, user: UserMemory) -> None:
        require_zero(fields, "pad")
        if fields["length"] != sha256().digest_size:
            refuse(f"length: found {fields['length']}, expected {sha256().digest_size}")
        found = self._programs.get(user.read(fields["digest"], fields["length"]))
        fields.update(found=int(bool(found)), program=found.number if found else 0)

    def _create_process(self, fields: Fields, _: UserMemory) -> None:
        self._require_firmware()
        if not (loaded := self._program(fields["program"])):
            refuse(f"program: found {fields['program']}, expected an id that PROG_LOAD gave", errno.ENOENT)
        loaded.processes.add(loaded.number)
        fields["process"] = loaded.number

    def _execute(self, fields: Fields, user: UserMemory) -> None:
        require_zero(fields, "pad")
        require_within("count", fields["count"], range(1, abi2.MAX_BUFFERS + 1))
        require_within("priority", fields["priority"], abi2.PRIORITIES)
        by_id: dict[int, DeviceBuffer] = {}
        types: dict[int, int] = {}
        for at, entry in enumerate(user.array(abi2.Entry, fields["entries"], fields["count"])):
            require_zero(entry, "flags", "pad", prefix=f"entries[{at}].")
            buffer, size, _ = self._object(f"entries[{at}].handle", entry["handle"])
            if entry["size"] > size:
                refuse(f"entries[{at}].size: found {entry['size']}, expected at most the buffer's {size}")
            by_id[entry["id"]], types[entry["id"]] = buffer, entry["type"]
        self._require_firmware()
        loaded = self._program(fields["program"])
        if not loaded or fields["process"] not in loaded.processes:
            found = f"the program {fields['program']} and the process {fields['process']}"
            self._fail_exchange(f"found {found}, expected ids that the firmware gave", errno.ETIMEDOUT)

        faults = list(loaded.faults)
        for number in sorted(types.keys() & {abi2.KERNEL, abi2.DESCRIPTOR}):
            faults.append(Fault("driver-ports", "entries", f"the id {number}", "neither 2 nor 3, which are sections"))
        for number in sorted(types.keys() - set(loaded.ids.values())):
            if types[number] == abi2.OUTPUT:
                faults.append(Fault("unwritten-output", "entries", f"the output {number} on no BAR", "a pair for it"))
        by_id |= {abi2.CONSTANTS_ID: loaded.constants} if loaded.constants else {}
        buffers = {TEXT_BAR: loaded.text} | {bar: by_id[each] for bar, each in loaded.ids.items() if each in by_id}
        roles = {bar: _role(bar, number, types) for bar, number in loaded.ids.items() if number in by_id}
        job = Job(buffers, {}, loaded.text, loaded.task_count, None, len(STREAM_PREFIX), roles, tuple(faults))
        if not self._driver.run(job):
            self._fail_exchange("a task is known to hang the device, which then needs a restart", errno.ETIMEDOUT)


def _role(bar: int, number: int, types: Mapping[int, int]) -> str:
    if number == abi2.CONSTANTS_ID:
        return "constants"
    if types[number] == abi2.OUTPUT:
        return "output"
    return "scratch" if number == abi2.SCRATCH_ID or bar == SCRATCH_BAR else "input"
