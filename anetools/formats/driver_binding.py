"""Where libane would put a .ane file's tensors somewhere else than its tasks expect them.

libane knows only the header. It binds by slot, and tiles fp16 from the shape and the channel and row strides.
omarchy's also reads the tasks, to order the tensors.
"""

from collections.abc import Iterator

from anetools.base.faults import Fault
from anetools.base.tensors import Tensor, align, tensor_path
from anetools.formats.driver import payload_offset, slots
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.hwx import PAGE
from anetools.specs.ports import FIRST, RESULT, RESULT_ENABLE, SECOND, SOURCE2_ENABLE, SOURCE_ENABLE, PortFields

_PORT_WORDS = {FIRST: SOURCE_ENABLE, SECOND: SOURCE2_ENABLE, RESULT: RESULT_ENABLE}


def libane_faults(program: Program) -> list[Fault]:
    return [*_bar_faults(program), *tiling_faults(program)]


def _bar_faults(program: Program) -> Iterator[Fault]:
    chip = program.chip
    if not chip.traits.bars_in_header:
        bars = sorted(tensor.bar for tensor in program.tensors)
        if bars != sorted(slots(program)):
            expected = f"BARs from {driver.FIRST_SLOT} without a gap, since the header does not state them"
            yield Fault("driver-input-bar", "inputs", f"tensors on BARs {bars}", expected)
        return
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
        return f"the payload is at {offset:#x}; only omarchy's libane loads H14, and it reads 0x1000"
    if offset == driver.PAYLOAD_OFFSETS[0]:
        return "the payload is at 0x1000, for allbilly's and omarchy's libane; eiln's needs --payload-offset 0x800"
    return "the payload is at 0x800, for eiln's and allbilly's libane; omarchy's needs --payload-offset 0x1000"
