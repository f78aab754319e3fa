"""Where libane would put a .ane file's tensors somewhere else than its tasks expect them.

On H13 libane knows only the header. It binds by slot, and tiles fp16 from the shape and the channel and row strides;
omarchy's also reads the tasks, to order the tensors. On H14 it copies bytes, and binds by a port table or a guess.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from anetools.base.errors import AneError, Fault, Refused
from anetools.base.tensors import Tensor, align, tensor_path
from anetools.formats.driver import ZERO_PREFIX, has_ports, payload_offset, port_table, slots, stated_shapes
from anetools.formats.driver_ports import guessed_ids, port_faults, read_table
from anetools.program.model import Program
from anetools.program.task_places import Place, following_offset
from anetools.specs import driver
from anetools.specs.driver import abi2
from anetools.specs.generations import SCRATCH_BAR, Generation
from anetools.specs.hwx import PAGE
from anetools.specs.ports import FIRST, RESULT, RESULT_ENABLE, SECOND, SOURCE2_ENABLE, SOURCE_ENABLE, PortFields

_PORT_WORDS = {FIRST: SOURCE_ENABLE, SECOND: SOURCE2_ENABLE, RESULT: RESULT_ENABLE}


def libane_faults(program: Program) -> list[Fault]:
    if has_ports(program):
        return [*_payload_faults(program), *_binding_faults(program)]
    return [*_bar_faults(program), *tiling_faults(program)]


def _payload_faults(program: Program) -> Iterator[Fault]:
    if (offset := payload_offset(program)) != driver.PAYLOAD_OFFSETS[0]:
        yield Fault("driver-payload", "container.overrides.header.payload_offset", f"{offset:#x}", "0x1000")
    for patch in program.filler:
        if any(patch.data):
            expected = f"zeros in the stream's first {len(ZERO_PREFIX.data)} bytes and between tasks"
            yield Fault("driver-payload", "container.filler", f"other bytes at {patch.offset:#x}", expected)
    yield from gap_faults(program.chip, program.places)


def gap_faults(chip: Generation, places: Sequence[Place]) -> Iterator[Fault]:
    for index, (before, after) in enumerate(pairwise(places), 1):
        if after.offset != (expected := following_offset(chip, before.offset + before.size)):
            reason = f"{expected:#x}, since the H14 loader stops at an empty frame between tasks"
            yield Fault("driver-payload", "offset", f"{after.offset:#x}", reason, index)


def _binding_faults(program: Program) -> Iterator[Fault]:
    """A program that was not read from a file is judged by the table that is written with it."""
    table = port_table(program) if program.port_table is None else program.port_table
    try:
        yield from port_faults(program, read_table(table, len(program.inputs))) if table else guess_faults(program)
    except Refused as refusal:
        yield refusal.fault


def guess_faults(program: Program) -> Iterator[Fault]:
    """Where libane binds an H14 file wrongly without its port table."""
    remedy = "or a port table beside the file, which `ane asm --format ane` writes"
    counts = {"inputs": len(program.inputs), "outputs": len(program.outputs), "tasks": len(program.descriptors)}
    for key, most in abi2.GUESSED_LIMITS.items():
        if counts[key] > most:
            yield Fault("driver-binding", key, str(counts[key]), f"at most {most}, {remedy}")
            return
    try:
        guessed = guessed_ids(program)
    except AneError as error:
        yield Fault("driver-binding", "scratch", str(error), f"no scratch, {remedy}")
        return
    shapes, by_slot = stated_shapes(program), slots(program)
    for slot, tensor in by_slot.items():
        found = guessed.get(tensor.bar, slot)
        if shapes[slot] != tensor.shape:
            slot = next((each for each in by_slot if shapes[each] == tensor.shape), slot)
        if found != slot:
            problem = f"BAR {tensor.bar}, which libane binds to {_buffer_name(found)}"
            yield Fault("driver-binding", f"{tensor_path(tensor)}.bar", problem, f"{_buffer_name(slot)}, {remedy}")
    if (found := guessed.get(SCRATCH_BAR, abi2.SCRATCH_ID)) != abi2.SCRATCH_ID:
        problem = f"BAR {SCRATCH_BAR}, which libane binds to {_buffer_name(found)}"
        yield Fault("driver-binding", "scratch", problem, f"scratch, {remedy}")


def _buffer_name(number: int) -> str:
    names = {abi2.CONSTANTS_ID: "the constants", abi2.OUTPUT_ID: "the output", abi2.SCRATCH_ID: "scratch"}
    return names.get(number, f"input {number - abi2.FIRST_INPUT_ID}" if number > abi2.OUTPUT_ID else f"id {number}")


def _bar_faults(program: Program) -> Iterator[Fault]:
    chip = program.chip
    misplaced = {slot: tensor for slot, tensor in slots(program).items() if tensor.bar != slot}
    outputs = {slot: tensor for slot, tensor in misplaced.items() if tensor.is_output}
    for slot, tensor in outputs.items():
        writers = (at for at, task in enumerate(program.descriptors) if task.get(chip, RESULT.selector) == tensor.bar)
        expected = f"BAR {slot}, where the driver's library takes the output from"
        yield Fault("driver-output-bar", RESULT.selector, f"BAR {tensor.bar}", expected, next(writers, 0))
    if not outputs:  # a misplaced output displaces the inputs too
        for slot, tensor in misplaced.items():
            expected = f"BAR {slot}, where the driver's library puts this input"
            yield Fault("driver-input-bar", f"{tensor_path(tensor)}.bar", f"BAR {tensor.bar}", expected)


def tiling_faults(program: Program) -> Iterator[Fault]:
    for tensor in program.tensors:
        path = tensor_path(tensor)
        if tensor.dtype != "float16":
            yield Fault("driver-tiling", f"{path}.dtype", tensor.dtype, "float16, the only type that libane tiles")
        elif tensor.interleave != 1:
            expected = "1, since libane writes a plane for each channel, even past its buffer"
            yield Fault("driver-tiling", f"{path}.interleave", str(tensor.interleave), expected)
        elif expected := _tileable_strides(tensor):
            found = f"{list(tensor.strides)} for the shape {list(tensor.shape)}"
            yield Fault("driver-tiling", f"{path}.strides", found, f"{expected}, which libane needs to tile it")


def _tileable_strides(tensor: Tensor) -> str:
    """What an fp16 tensor's strides lack for libane to find its elements; empty if nothing."""
    (batch, channels, height, width), (batch_stride, plane, row, _) = tensor.shape, tensor.strides
    if row < max(2 * width, 1) or row % 2:
        return f"an even row stride of at least {2 * width}"
    if plane < (height - 1) * row + 2 * width:
        return "rows inside channels"
    if batch * channels > 1 and plane % row:
        return "a channel stride that is a multiple of the row stride"
    if (batch > 1 and batch_stride != channels * plane) or batch * channels * plane > align(tensor.size, PAGE):
        return f"a batch stride of {channels * plane}"
    return ""


def named_bars(program: Program, *ports: PortFields) -> set[int]:
    """The BARs that omarchy's libane finds at these ports of H13 tasks. It looks at no enable bit."""
    chip = program.chip
    return {
        task.get(chip, port.selector)
        for port in ports
        for task in program.descriptors
        if task.words.get(chip.address(_PORT_WORDS[port]), driver.IDLE_PORT) != driver.IDLE_PORT
    }


def readers(program: Program) -> str:
    """Which versions of libane load a .ane file, as a sentence."""
    offset = payload_offset(program)
    if not program.chip.traits.bars_in_header:
        return "only omarchy's libane loads H14; give it the port table: ane-run --anec FILE --ports NAME.ports.json"
    if offset == driver.PAYLOAD_OFFSETS[0]:
        return "the payload is at 0x1000, for allbilly's and omarchy's libane; eiln's needs --payload-offset 0x800"
    return "the payload is at 0x800, for eiln's and allbilly's libane; omarchy's needs --payload-offset 0x1000"
