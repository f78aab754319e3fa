"""The emulated H16 and H17 driver. An open file holds one program, which the kernel reads from its .hwx."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import suppress

from anetools.base.errors import AneError, Fault
from anetools.base.limits import limit
from anetools.base.tensors import Tensor
from anetools.driver.driver import BufferObject, DriverFile, Handler, UserMemory, refuse, require_within, require_zero
from anetools.driver.sections import abi3_bindings, read_pairs
from anetools.driver.submissions import Job
from anetools.emulator.address_space import DeviceBuffer
from anetools.emulator.task_manager import task_count
from anetools.formats import MAGIC
from anetools.formats.bars import dma_bars
from anetools.formats.driver_hwx import kernel_faults, surfaces_of
from anetools.formats.hwx.reader import read_hwx
from anetools.formats.rules import Fields
from anetools.formats.stream import write_stream
from anetools.program.buffers import buffers_of
from anetools.program.model import Program
from anetools.specs import driver, hwx
from anetools.specs.driver import abi2, abi3
from anetools.specs.framing import STREAM_PREFIX
from anetools.specs.generations import SCRATCH_BAR, TEXT_BAR
from anetools.verify.validity import Validator

_UNWRITTEN = 0xFF


class Abi3File(DriverFile):
    MINOR = 1  # surfaces can be mapped
    ENTRY_SIZES = (abi3.Section.sizeof(), 0, abi3.Buffer.sizeof())

    _job: Job | None = None
    _surfaces: tuple[Tensor, ...] = ()
    _owned: tuple[DeviceBuffer, ...] = ()  # the tasks, the constants and scratch

    def _handlers(self) -> Mapping[driver.Call, Handler]:
        return {**super()._handlers(), abi3.H16_LOAD: self._load, abi3.H16_EXEC: self._execute}

    def mapped(self, offset: int, size: int, is_writable: bool = True) -> BufferObject:
        found = super().mapped(offset, size)
        if is_writable and self._surfaces[offset // abi3.MAPPING_STEP - 1].is_output:
            refuse("mmap: found a writable mapping of the output, expected a read-only one")
        return found

    def release(self) -> None:
        super().release()
        for buffer in self._owned:
            self._driver.free(buffer)
        self._job, self._owned = None, ()

    def _load(self, fields: Fields, user: UserMemory) -> None:
        require_zero(fields, "flags", "pad")
        if fields["section_count"] != len(abi3.KINDS):
            refuse(f"section_count: found {fields['section_count']}, expected {len(abi3.KINDS)}")
        require_within("hwx_size", fields["hwx_size"], range(1, limit("file_size") + 1))
        if self._job:
            refuse("found a second program, expected one for each open file", errno.EBUSY)
        sections: dict[int, bytes] = {}
        for at, section in enumerate(user.array(abi3.Section, fields["sections"], len(abi3.KINDS))):
            if section["kind"] not in abi3.KINDS or abi3.KINDS[section["kind"]] in sections:
                refuse(f"sections[{at}].kind: found {section['kind']}, expected each of 1 to 4 once")
            require_within(f"sections[{at}].size", section["size"], abi3.SECTION_SIZES)
            sections[abi3.KINDS[section["kind"]]] = user.read(section["data"], section["size"])
        program, self._surfaces = self._parsed(user.read(fields["hwx"], fields["hwx_size"]))
        try:
            self._job = self._bound(program, sections)
        except OSError:
            self.release()
            raise
        spare = [0] * (abi3.SURFACES[-1] - len(self._surfaces))
        fields["surface_count"], fields["sizes"] = len(self._surfaces), [each.size for each in self._surfaces] + spare
        fields["directions"] = [hwx.OUTPUT if each.is_output else hwx.INPUT for each in self._surfaces] + spare

    def _parsed(self, data: bytes) -> tuple[Program, tuple[Tensor, ...]]:
        if not data.startswith(MAGIC):
            refuse(f"hwx: found {data[:4].hex(' ')}, expected the magic number {MAGIC.hex(' ')}", errno.ENOEXEC)
        try:
            program = read_hwx(data)
            if program.chip is not self._driver.chip:
                raise AneError(f"found a program for {program.generation}, expected {self._driver.chip.name}")
            for fault in kernel_faults(program, data):
                raise AneError(fault.describe())
            return program, surfaces_of(program, data)
        except AneError as error:
            refuse(f"hwx: {error}", errno.ENOEXEC)

    def _bound(self, program: Program, sections: Mapping[int, bytes]) -> Job:
        """The kernel gives each buffer an id, and the client's sections say which id each BAR gets."""
        buffers = {}
        for number, tensor in enumerate(self._surfaces, 1):
            self._objects[number * abi3.MAPPING_STEP] = made = self._new_object(max(tensor.size, 1))
            buffers[tensor.bar] = made.buffer
        for bar, data in {TEXT_BAR: write_stream(program).data, **program.constants}.items():
            buffers[bar] = self._driver.filled(data)
            self._owned += (buffers[bar],)
        if program.scratch:
            buffers[SCRATCH_BAR] = self._driver.allocate(program.scratch)
            self._owned += (buffers[SCRATCH_BAR],)

        listed, constants = abi3_bindings(program, [tensor.bar for tensor in self._surfaces])
        ids, faults = {**constants, **{each.bar: each.id for each in listed}}, list(_output_faults(program))
        try:
            stated = read_pairs(sections[abi2.OPERATION])
        except AneError as error:
            stated = ids
            faults.append(Fault("driver-ports", "sections", f"no operation section ({error})", f"the pairs {ids}"))
        for bar in sorted(ids.keys() & set.union(*dma_bars(program.chip, program.descriptors))):
            if stated.get(bar) != ids[bar]:
                found = f"the id {stated.get(bar)} for BAR {bar}"
                faults.append(Fault("driver-ports", "sections", found, str(ids[bar])))
        if (count := abi2.Properties.parse(sections[abi2.PROPERTIES]).task_count) != task_count(program):
            faults.append(Fault("task-count", "sections", f"a task count of {count}", str(task_count(program))))

        homes, kinds = {number: bar for bar, number in ids.items()}, buffers_of(program)
        bound = {bar: homes[number] for bar, number in stated.items() if number in homes}
        roles = {bar: kinds[home].kind for bar, home in bound.items() if home in kinds}
        bars = {TEXT_BAR: buffers[TEXT_BAR]} | {bar: buffers[home] for bar, home in bound.items()}
        count = max(task_count(program), 1)
        return Job(bars, {}, buffers[TEXT_BAR], count, None, len(STREAM_PREFIX), roles, tuple(faults))

    def _execute(self, fields: Fields, user: UserMemory) -> None:
        if fields["flags"] not in (0, abi3.IN_PLACE):
            refuse(f"flags: found {fields['flags']}, expected 0 or {abi3.IN_PLACE}")
        if not self._job:
            refuse("found no program on this open file, expected H16_LOAD first")
        if fields["count"] != len(self._surfaces):
            refuse(f"count: found {fields['count']}, expected the {len(self._surfaces)} surfaces that were loaded")
        by_copy = not fields["flags"]
        given = user.array(abi3.Buffer, fields["buffers"], fields["count"]) if by_copy or fields["buffers"] else []
        for at, (each, tensor) in enumerate(zip(given, self._surfaces, strict=False)):
            if each["size"] != tensor.size:
                refuse(f"buffers[{at}].size: found {each['size']}, expected {tensor.size}")
            require_zero({} if by_copy else each, "data", prefix=f"buffers[{at}].")
        pages = [each.buffer.data for each in self._objects.values()]
        copies = list(zip(given, self._surfaces, pages, strict=True)) if by_copy else []
        for each, tensor, data in copies:
            if tensor.is_output:
                data[:] = _UNWRITTEN
            else:
                data.data[: tensor.size] = user.read(each["data"], tensor.size)
        if not self._driver.run(self._job):
            refuse("a task is known to hang the device", errno.ETIMEDOUT)
        for each, tensor, data in copies:
            if tensor.is_output:
                user.write(each["data"], data[: tensor.size].tobytes())


def _output_faults(program: Program) -> Iterator[Fault]:
    """Only here does the driver know the output's shape, and so whether the tasks fill it."""
    with suppress(AneError):  # the submission says why
        faults = Validator(program, program.decoded, lambda *_: None).faults()
        yield from (fault for fault in faults if fault.rule == "unwritten-output")
