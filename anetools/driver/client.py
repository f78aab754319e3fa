"""Running programs on /dev/accel/accelN, through whichever ABI its driver has.

These calls have met only our own driver emulator.
"""

import ctypes
import errno
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from construct import Struct
from numpy.typing import ArrayLike

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.base.errors import AneError, Fault
from anetools.base.tensors import Bytes, Tensor, align
from anetools.driver.sections import Binding, abi3_bindings, build_sections
from anetools.emulator.inputs import bind_inputs, from_buffer, to_buffer
from anetools.formats.bars import Moves, rebased
from anetools.formats.convert import for_driver, in_form
from anetools.formats.driver import ZERO_PREFIX, constants_alignment, slots
from anetools.formats.driver_hwx import kernel_faults, surface_faults, surfaces_of
from anetools.formats.rules import Fields
from anetools.formats.stream import write_stream
from anetools.program.buffers import with_inferred_tensors
from anetools.program.container import Container
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.driver import abi1, abi2, abi3
from anetools.specs.generations import CONSTANTS_BAR, KNOWN, SCRATCH_BAR, TEXT_BAR
from anetools.specs.hwx import PAGE
from anetools.verify.checker import findings_of

_NEEDED = (
    "expected Linux on an M1, M2, M4 or M5 with the `ane` kernel driver loaded, and the right to open its node; "
    "without one, `ane device -- COMMAND` emulates it"
)
_HINTS = {
    errno.ETIMEDOUT: "the device hangs, and an M2 then answers no call until it restarts",
    errno.ENOSPC: f"its memory is full, or an M2 has had its {abi2.MAX_PROGRAMS} programs since it started",
}


class DeviceError(AneError):
    """A call that the driver failed."""


class OpenNode:
    """One `open` of the node. Its buffers go with it."""

    def __init__(self, path: str) -> None:
        self.path, self._fd = path, os.open(path, os.O_RDWR | os.O_CLOEXEC)
        weakref.finalize(self, os.close, self._fd)

    def ioctl(self, number: int, argument: bytes) -> bytes:
        from fcntl import ioctl  # which Windows lacks

        return ioctl(self._fd, number, argument)

    def map(self, offset: int, size: int) -> memoryview:
        return memoryview(mmap.mmap(self._fd, size, offset=offset))

    def call(self, call: driver.Call, **fields: Any) -> Fields:
        """Fields that are not given are 0."""
        zeros = call.argument.parse(bytes(call.argument.sizeof()))
        with self._naming(call.name):
            return dict(call.argument.parse(self.ioctl(call.number, call.argument.build({**zeros, **fields}))))

    def allocate(self, size: int, data: Bytes = b"") -> tuple[int, Array]:
        """A buffer's handle, and its pages, which start with `data`."""
        size = align(max(size, 1), PAGE)
        made = self.call(driver.BO_INIT, size=size)
        with self._naming("mmap"):
            pages = self.map(made["offset"], size)
        pages[: len(data)] = data
        return made["handle"], np.frombuffer(pages, np.uint8)

    @contextmanager
    def _naming(self, call: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            hint = f"; {_HINTS[error.errno]}" if error.errno in _HINTS else ""
            raise DeviceError(f"{self.path}: {call}: {error.strerror}{hint}") from None


Loaded = tuple[Mapping[str, Array], Callable[[], object]]
"""A program on the device: each tensor's bytes by name, and the call that runs it."""


class Node:
    """The first Neural Engine of this machine."""

    def __init__(self) -> None:
        self.path, self.version = _first_node()
        self.abi: int = self.version["major"]
        generations = [name for name, traits in KNOWN.items() if traits.driver_abi == max(self.abi, 1)]
        if len(generations) > 1:
            generations = [f"h{OpenNode(self.path).call(driver.GET_CAPS)['family']}"]
        if not generations or generations[0] not in KNOWN or not KNOWN[generations[0]].driver_abi:
            raise AneError(f"{self.path}: found ABI {self.abi} {''.join(generations)}, {_NEEDED}")
        self.generation = generations[0]
        self._sound = weakref.WeakSet[Program]()
        self._loaded = weakref.WeakKeyDictionary[Program, Loaded]()

    def require_sound(self, program: Program, first_task: int = 0) -> None:
        """A hang can block the device until the machine restarts."""
        if program.generation != self.generation:
            raise AneError(f"generation: found {program.generation}, expected the device's {self.generation}")
        for state in (tensor.name for tensor in program.tensors if tensor.is_state):
            raise AneError(f"{state}: found a state, expected none: no driver can point a BAR inside another's buffer")
        for each in findings_of(program, first_task) if program not in self._sound else ():
            if each.severity == "error":
                problem = Fault(each.rule, each.path, each.found, each.expected).describe()
                raise AneError(f"nothing is submitted, since `ane check` finds an error: {problem}")
        self._sound.add(program)

    def run(self, program: Program, inputs: Mapping[str, ArrayLike], fill: int = 0xFF) -> dict[str, Array]:
        """The outputs' bytes hold `fill` beforehand, which by default is a NaN."""
        self.require_sound(program)
        declared = with_inferred_tensors(program)
        bound = bind_inputs(declared, inputs)
        if program not in self._loaded:
            load = {2: _load_abi2, 3: _load_abi3}.get(self.abi, _load_abi1)
            self._loaded[program] = load(OpenNode(self.path), declared)
        buffers, execute = self._loaded[program]
        for tensor, elements in bound.items():
            buffers[tensor.name][: tensor.size] = to_buffer(tensor, elements)
        for tensor in declared.outputs:
            buffers[tensor.name][:] = fill
        execute()
        return {tensor.name: from_buffer(tensor, buffers[tensor.name].tobytes()) for tensor in declared.outputs}


def _first_node() -> tuple[str, Fields]:
    problems = []
    for path in map(str, sorted(Path(driver.FOLDER).glob("accel*")) if sys.platform == "linux" else ()):
        name = ctypes.create_string_buffer(16)
        try:
            version = OpenNode(path).call(driver.VERSION, name=ctypes.addressof(name), name_length=len(name) - 1)
        except (OSError, DeviceError) as error:
            problems.append(f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error))
            continue
        if name.value == driver.VERSION_STRINGS["name"]:
            return path, version
    raise AneError(f"found no Neural Engine in {driver.FOLDER}{''.join(f' ({each})' for each in problems)}, {_NEEDED}")


def _array(schema: Struct, entries: Sequence[Fields]) -> Array:
    """Structures for a pointer to lead to. The caller keeps them until its call returns."""
    return np.frombuffer(b"".join(map(schema.build, entries)), np.uint8)


def _address(data: bytes | Array) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)


def _load_abi1(node: OpenNode, program: Program) -> Loaded:
    """Each buffer goes on its own BAR, so none of libane's limits apply."""
    stream, handles, buffers = write_stream(program), [0] * driver.BARS, {}
    payload = stream.data.ljust(align(len(stream.data), constants_alignment(program.chip)), b"\0")
    payload += program.constants.get(CONSTANTS_BAR, b"")
    handles[TEXT_BAR], _ = node.allocate(len(payload) + 1, payload)
    for bar in program.constants.keys() - {CONSTANTS_BAR}:
        handles[bar], _ = node.allocate(len(program.constants[bar]), program.constants[bar])
    if program.scratch:
        handles[SCRATCH_BAR], _ = node.allocate(program.scratch)
    for tensor in program.tensors:
        handles[tensor.bar], buffers[tensor.name] = node.allocate(tensor.size)
    offset, size = stream.places[0]
    bootstrap, first_task = node.allocate(size, stream.data[offset : offset + size])
    first_word = first_task[:4].view("<u4")
    first_word[0] = abi1.NETWORK_FIELD.put(int(first_word[0]), abi1.NETWORK_ID)
    sizes = {"tsk_size": len(stream.data), "td_count": len(stream.places), "td_size": size}
    return buffers, lambda: node.call(abi1.SUBMIT, handles=handles, btsp_handle=bootstrap, **sizes)


def _load_abi2(node: OpenNode, given: Program) -> Loaded:
    program = in_form(replace(given, form="hwx", container=Container()), "ane")
    text = bytes(ZERO_PREFIX.data) + write_stream(program).data[len(ZERO_PREFIX.data) :]
    by_id = sorted(slots(program).items(), key=lambda each: each[1].is_output)
    listed = [Binding(tensor.bar, number, align(tensor.size, PAGE), int(tensor.is_output)) for number, tensor in by_id]
    listed += [Binding(SCRATCH_BAR, abi2.SCRATCH_ID, align(program.scratch, PAGE))] if program.scratch else []
    sections: dict[int, Bytes] = {abi2.KERNEL: program.constants[CONSTANTS_BAR], abi2.DESCRIPTOR: text}
    sections |= build_sections(listed, {CONSTANTS_BAR: abi2.CONSTANTS_ID}, len(program.descriptors), len(text))

    made = [node.allocate(each.size + PAGE) for each in listed]  # libane too adds a page
    rows = [
        each._asdict() | {"handle": handle, "flags": 0, "pad": 0}
        for each, (handle, _) in zip(listed, made, strict=True)
    ]
    stored = [
        {"id": number, "handle": node.allocate(len(data), data)[0], "size": len(data), "offset": 0}
        for number, data in sorted(sections.items())
    ]
    table, binds, entries = _array(abi2.Section, stored), _array(abi2.Bind, rows), _array(abi2.Entry, rows)
    counts = {"section_count": len(stored), "bind_count": len(rows)}
    number = node.call(abi2.PROG_LOAD, sections=_address(table), binds=_address(binds), **counts)["program"]
    ids = node.call(abi2.PROC_CREATE, program=number)
    for section in stored:
        node.call(driver.BO_FREE, handle=section["handle"])
    fields = {"program": number, "process": ids["process"], "priority": abi2.PRIORITIES[0], "count": len(rows)}
    buffers = {tensor.name: pages for (_, tensor), (_, pages) in zip(by_id, made, strict=False)}
    return buffers, lambda: node.call(abi2.EXEC, entries=_address(entries), **fields)


def _load_abi3(node: OpenNode, given: Program) -> Loaded:
    program, moves = _on_surfaces(given)
    data = containers.write(program).tobytes()
    for fault in kernel_faults(program, data):
        raise AneError(f"the driver would refuse the program: {fault.describe()}")
    surfaces = surfaces_of(program, data)
    listed, constants = abi3_bindings(program, [tensor.bar for tensor in surfaces])
    sections = build_sections(listed, constants, len(program.descriptors), len(write_stream(program).data))
    rows = [
        {"kind": kind, "size": len(sections[at]), "data": _address(sections[at])} for kind, at in abi3.KINDS.items()
    ]
    table = _array(abi3.Section, rows)
    fields = {"hwx": _address(data), "hwx_size": len(data), "sections": _address(table), "section_count": len(rows)}
    sizes = node.call(abi3.H16_LOAD, **fields)["sizes"]

    by_bar = {each.bar: np.zeros(max(each.size, size), np.uint8) for each, size in zip(surfaces, sizes, strict=False)}

    def execute() -> None:
        rows = [{"data": _address(each), "size": size} for each, size in zip(by_bar.values(), sizes, strict=False)]
        entries = _array(abi3.Buffer, rows)
        node.call(abi3.H16_EXEC, buffers=_address(entries), count=len(rows))

    places = {tensor: moves[tensor.bar] for tensor in given.tensors}
    return {tensor.name: by_bar[bar][at : at + tensor.size] for tensor, (bar, at) in places.items()}, execute


def _on_surfaces(program: Program) -> tuple[Program, Moves]:
    """The program in a container that the driver takes, with each tensor's new BAR and offset.

    Where its tensors are not such as the driver takes, one surface holds all inputs, and one all outputs.
    """
    first = program.chip.traits.first_bar
    by_bar = sorted(program.tensors, key=lambda tensor: tensor.bar)
    moves = {tensor.bar: (bar, 0) for bar, tensor in enumerate(by_bar, first)}
    tensors = [tensor._replace(name=f"bar{bar}", bar=bar) for bar, tensor in enumerate(by_bar, first)]
    if any(surface_faults(program)):
        tensors = []
        for bar, group in enumerate((program.inputs, program.outputs), first):
            end = 0
            for tensor in group:
                moves[tensor.bar], end = (bar, end), align(end + tensor.size, PAGE)
            size = max(end, PAGE)
            tensors.append(Tensor(f"bar{bar}", (1, 1, 1, 1), "float16", (size, size, size, 2), bar, bar > first, 1))
    kernels = sorted(program.constants.keys() - {CONSTANTS_BAR})
    new_bars = {bar: new for new, bar in enumerate(kernels, first + len(tensors))}
    moves |= {bar: (new, 0) for bar, new in new_bars.items()}
    constants = {new_bars.get(bar, bar): data for bar, data in program.constants.items()}
    tasks = tuple(rebased(program.chip, task, moves)._replace(offset=None) for task in program.descriptors)
    return for_driver(Program(program.chip, "hwx", tuple(tensors), tasks, constants, program.scratch)), moves
