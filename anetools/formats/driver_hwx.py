"""What the H16 and H17 driver demands of an .hwx. It parses the file itself, so these rules read the bytes."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from anetools import formats as containers
from anetools.base.errors import AneError, Fault
from anetools.base.tensors import Tensor, tensor_path
from anetools.formats.bars import dma_bars
from anetools.formats.hwx import macho
from anetools.formats.hwx.commands import STATE_OFFSET, descriptor_arguments
from anetools.formats.hwx.macho import Command, Segment
from anetools.formats.hwx.reader import thread_state
from anetools.formats.rules import Fields, decode
from anetools.program import records
from anetools.program.model import Program
from anetools.specs import framing, hwx
from anetools.specs.driver import abi3
from anetools.specs.fields import HEADER
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR, TEXT_BAR

_COMMANDS = (hwx.SEGMENT, hwx.SYMTAB, hwx.THREAD, hwx.WINDOW_64, hwx.IDENT, hwx.NOTE)
_SEGMENTS = ("__PAGEZERO", hwx.TEXT.segment, hwx.SCRATCH.segment, hwx.INPUT_WINDOW.segment)
_PROGRAM = {hwx.SIZED_PROGRAM: hwx.PROGRAMS[hwx.SIZED_PROGRAM]}


def has_loader(program: Program) -> bool:
    return program.form == "hwx" and program.chip.traits.driver_abi == 3


def loader_faults(program: Program) -> list[Fault]:
    """The kernel's rules, and then the one that omarchy's libane adds."""
    if not has_loader(program):
        return []
    try:
        data = containers.write(program).tobytes()
        return [*kernel_faults(program, data), *_constant_faults(program)]
    except AneError as error:
        return [_fault("container", f"no sound file ({error})", "one")]


def kernel_faults(program: Program, data: bytes) -> Iterator[Fault]:
    """Each is ENOEXEC. `data` is the program's file."""
    header = macho.parse(hwx.Header, data, 0, "header")
    commands = macho.read_commands(data, header)
    segments = list(macho.read_segments(data, commands).values())
    for name in ("cputype", "filetype", "flags"):
        if header[name] != hwx.USUAL_HEADER[name]:
            yield _fault(f"container.overrides.header.{name}", hex(header[name]), hex(hwx.USUAL_HEADER[name]))
    yield from surface_faults(program)
    if program.container.procedure != abi3.PROCEDURE:
        yield _fault("container.procedure", repr(program.container.procedure), repr(abi3.PROCEDURE))
    else:
        yield from _binding_faults(commands)
    yield from _command_faults(commands, len(program.tensors))
    yield from _segment_faults(program, segments)
    yield from _descriptor_faults(program, commands, segments)
    yield from _symbol_faults(data, commands, segments)
    yield from _stream_faults(program, segments)


def surfaces_of(program: Program, data: bytes) -> tuple[Tensor, ...]:
    """The tensors in the order of their segments, in a file without `kernel_faults`."""
    commands = macho.read_commands(data, macho.parse(hwx.Header, data, 0, "header"))
    addresses = _addresses(list(macho.read_segments(data, commands).values()), hwx.INPUT_WINDOW.segment)
    bars = _descriptor(commands)[1]["bars"][:: hwx.BAR_SPACING[hwx.SIZED_PROGRAM]]
    return tuple(sorted(program.tensors, key=lambda tensor: addresses.index(bars[tensor.bar])))


def _descriptor(commands: list[Command]) -> tuple[Command | None, Fields]:
    return next(((each, state) for each in commands if (state := thread_state(each, _PROGRAM, "name"))), (None, {}))


def _fault(path: str, found: object, expected: str, task: int | None = None) -> Fault:
    return Fault("driver-container", path, str(found), f"{expected}, for the Linux driver", task)


def is_surface(tensor: Tensor) -> bool:
    (_, channels, rows, columns), (batch, plane, row, element) = tensor.shape, tensor.strides
    is_nested = element * columns <= row and row * rows <= plane and plane * channels <= batch
    return tensor.dtype == "float16" and tensor.interleave == 1 and is_nested


def surface_faults(program: Program) -> Iterator[Fault]:
    if len(program.tensors) not in abi3.SURFACES or len(program.outputs) != 1:
        found = f"{len(program.inputs)} in and {len(program.outputs)} out"
        expected = f"1 to {abi3.SURFACES[-1] - 1} in and 1 out: the Linux driver takes {abi3.SURFACES[-1]} surfaces"
        yield Fault("driver-surfaces", "inputs" if len(program.outputs) == 1 else "outputs", found, expected)
    for tensor in program.tensors:
        if not is_surface(tensor):
            found = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
            expected = "float16, with rows inside planes inside a batch, for the Linux driver"
            yield Fault("driver-surfaces", tensor_path(tensor), found, expected)


def _constant_faults(program: Program) -> Iterator[Fault]:
    read, _ = dma_bars(program.chip, program.descriptors)
    if CONSTANTS_BAR in read or len(program.constants) > 2:
        found = "a read of BAR 1" if CONSTANTS_BAR in read else "several kernel segments"
        yield Fault(
            "driver-constants", "constants", found, "all in __KERN_0, the only ones that omarchy's libane binds"
        )


def _command_faults(commands: list[Command], surfaces: int) -> Iterator[Fault]:
    if len(commands) > abi3.MAX_COMMANDS and surfaces in abi3.SURFACES:
        yield _fault("container.commands", len(commands), f"at most {abi3.MAX_COMMANDS}")
    counts = Counter(command.cmd for command in commands)
    for cmd in sorted(counts.keys() - set(_COMMANDS)):
        yield _fault("container.commands", f"the command {cmd:#x}", "none of that kind")
    flavors = [(command.fields(hwx.Thread) or {}).get("flavor") for command in commands if command.cmd == hwx.THREAD]
    if Counter(flavors) != Counter({hwx.SIZED_PROGRAM: 1, hwx.BINDING: surfaces}):
        yield _fault(
            "container.commands", f"the thread flavors {flavors}", "one descriptor, and each surface's binding"
        )
    for cmd, name in ((hwx.IDENT, "ident"), (hwx.NOTE, "note")):
        sizes = [len(command.data) for command in commands if command.cmd == cmd]
        if len(sizes) > 1 or max(sizes, default=0) > abi3.MAX_TEXT_COMMAND:
            found = f"{len(sizes)} {name} of {max(sizes)} bytes"
            yield _fault("container.commands", found, f"at most one of {abi3.MAX_TEXT_COMMAND}")


def _binding_faults(commands: list[Command]) -> Iterator[Fault]:
    for command in commands:
        if found := thread_state(command, {hwx.BINDING: hwx.Binding}, "symbol"):
            name, stride = decode(found["symbol"]), found["strides"][0]
            if len(command.data) < abi3.MIN_BINDING:
                yield _fault("container", f"a binding of {len(command.data):#x} bytes for {name!r}", "at least 0xd48")
            if not found["size"] == found["used_size"] == stride:
                sizes = f"the sizes {found['size']:#x} and {found['used_size']:#x} in the binding of {name!r}"
                yield _fault("container", sizes, f"its batch stride, {stride:#x}")


def _segment_faults(program: Program, segments: list[Segment]) -> Iterator[Fault]:
    others = [segment for segment in segments if segment.name not in _SEGMENTS]
    for number, segment in enumerate(others):
        if segment.name != hwx.KERNEL.segment.format(number):
            yield _fault(
                "container.sections", f"the segment {segment.name!r}", f"only {', '.join(_SEGMENTS)}, __KERN_n"
            )
            return
    if any(a.fields["vmaddr"] + a.fields["vmsize"] != b.fields["vmaddr"] for a, b in pairwise(others)):
        yield _fault("container.overrides", "a gap between kernel segments", "none")
    for section in program.container.sections:
        yield _fault("container.sections", f"the further section {section.name!r} in {section.segment!r}", "none")


def _addresses(segments: list[Segment], name: str) -> list[int]:
    return [s.fields["addr"] for segment in segments if segment.name.startswith(name) for s in segment.sections]


def _descriptor_faults(program: Program, commands: list[Command], segments: list[Segment]) -> Iterator[Fault]:
    command, found = _descriptor(commands)
    if command is None:
        yield _fault("container.commands", "no descriptor that can be read", "one")
        return
    # With scratch, the descriptor says how much of it is usable.
    usable = found["cache_size"] if 0 < found["cache_size"] <= program.scratch else program.scratch
    arguments = descriptor_arguments(program.chip, usable, int.from_bytes(found["arguments"][-8:], "little"))
    size = _PROGRAM[hwx.SIZED_PROGRAM].sizeof() + len(arguments)
    if (found["arguments"], found["cache_size"], found["count"]) != (arguments, usable, size // 4):
        expected = f"{size // 4:#x} words that state {usable:#x} bytes of scratch, as in what anetools compiles"
        yield _fault("container.overrides.program.arguments", f"a descriptor of {found['count']:#x} words", expected)
    elif found["name"] == abi3.PROCEDURE.encode() and len(command.data) != STATE_OFFSET + size + 8:
        yield _fault("container.overrides.program.cmdsize", hex(len(command.data)), hex(STATE_OFFSET + size + 8))
    for name, value in abi3.DESCRIPTOR_FIELDS.items():
        if found[name] != value:
            yield _fault(f"container.overrides.program.{name}", found[name], repr(value))
    if not found["debug_event_count"]:
        yield _fault("container.overrides.program.debug_event_count", 0, "at least 1")

    spacing = hwx.BAR_SPACING[hwx.SIZED_PROGRAM]
    table = {at / spacing: address for at, address in enumerate(found["bars"]) if address}
    fixed = dict(zip((TEXT_BAR, CONSTANTS_BAR), _addresses(segments, hwx.TEXT.segment), strict=False))
    fixed |= dict(zip((SCRATCH_BAR,), _addresses(segments, hwx.SCRATCH.segment), strict=False))
    surfaces = _addresses(segments, hwx.INPUT_WINDOW.segment)
    surfaces.sort(key=lambda address: found["bars"].index(address) if address in found["bars"] else 0)
    listed, usual = surfaces + _addresses(segments, "__KERN_"), program.chip.traits.first_bar
    firsts = (usual, usual - 1) if program.generation == abi3.LENIENT else (usual,)
    if all(table != fixed | dict(enumerate(listed, first)) for first in firsts):
        bars = ", ".join(f"{bar:g}" for bar in table if bar > SCRATCH_BAR)
        expected = f"the tensors from BAR {firsts[0]} on without a gap, and then the kernel segments"
        yield _fault("inputs", f"addresses for the BARs {bars}", expected)


def _symbol_faults(data: bytes, commands: list[Command], segments: list[Segment]) -> Iterator[Fault]:
    table = next((command.fields(hwx.Symtab) for command in commands if command.cmd == hwx.SYMTAB), None)
    symbols = [each for each in (macho.read_symbols(data, table) if table else ()) if each.type == hwx.DEFINED_SYMBOL]
    sections = {section.number: section.fields for segment in segments for section in segment.sections}
    values = Counter(symbol.value for symbol in symbols)
    for address in _addresses(segments, hwx.INPUT_WINDOW.segment):
        if values[address] != 1:
            yield _fault("container.symbols", f"{values[address]} symbols for the tensor at {address:#x}", "1")
    names = Counter(symbol.name for symbol in symbols)
    for symbol in symbols:
        home = sections.get(symbol.section, {"addr": 0, "size": 0})
        if names[symbol.name] > 1 or not 0 <= symbol.value - home["addr"] < home["size"]:
            yield _fault("container.symbols", repr(decode(symbol.name)), "a name of its own, inside its section")
            return


def _stream_faults(program: Program, segments: list[Segment]) -> Iterator[Fault]:
    chip, places = program.chip, program.places
    end = max((place.offset + place.size for place in places), default=0)
    for patch in program.filler:
        is_prefix = not patch.offset and len(patch.data) == len(framing.STREAM_PREFIX)
        if any(patch.data) or (chip.name != abi3.LENIENT and (is_prefix or patch.offset >= end)):
            expected = "a first word of 1, zeros between the tasks, and on H16 nothing after the last"
            yield _fault("container.filler", f"{len(patch.data)} bytes at {patch.offset:#x}", expected)
    allowed = {address for span in abi3.REGISTERS for address in span[::4]}
    for index, task in enumerate(program.descriptors):
        if stray := min((at for at in task.words.keys() - allowed if at < HEADER), default=None):
            yield _fault(chip.register(stray).path, f"a write at {stray:#x}", "none there", index)
    for section in (each for segment in segments for each in segment.sections if each.relocations):
        values = _value_offsets(program) if section.name == hwx.TEXT.section else set()
        for at in sorted({at for at, _ in section.relocations} - values)[:1]:
            yield _fault("container.relocations", f"one at {at:#x} of {section.name}", "only those of records' values")


def _value_offsets(program: Program) -> set[int]:
    offsets = set[int]()
    for task, place in zip(program.descriptors, program.places, strict=True):
        end = place.offset + place.size
        for record in reversed(records.record_words(program.chip, task)):
            size = 4 * len(framing.targets(record, False))
            offsets.update(range(end - size, end, 4))
            end -= size + 4
    return offsets
