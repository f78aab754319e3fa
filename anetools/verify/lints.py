"""The rules that do not stop the emulator: what hangs a device, and the limits of Apple's compiler."""

from collections.abc import Iterator, Mapping

import numpy as np

from anetools.base.errors import Fault
from anetools.base.tensors import ROW_ALIGNMENT, Tensor, align, tensor_path
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.decode import SHAPE
from anetools.isa.neural import OUTPUTS
from anetools.isa.operation import (
    CHANNEL,
    COLUMN,
    DEPTH,
    GROUP,
    L2,
    ROW,
    Neural,
    NeuralMode,
    Nonlinear,
    Operation,
    Planar,
    PlanarKind,
    View,
)
from anetools.isa.planar import CONSTANTS
from anetools.isa.window import POSITIONS, SIZE
from anetools.numerics.fp16 import widen
from anetools.program.buffers import Buffer
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.compiler import MAX_CHANNELS, MAX_EXTENT, MAX_KERNEL_HEIGHT, MAX_KERNEL_WIDTH, MAX_WEIGHT_BYTES
from anetools.specs.generations import L2_ALIGNMENT, Feature, Generation
from anetools.specs.ports import PORTS, PortFields

_ACCUMULATOR = 32768


def program_faults(program: Program) -> Iterator[Fault]:
    yield from _cut_link(program)
    for tensor in program.tensors:
        path = tensor_path(tensor)
        if program.chip.traits.bars_in_header and tensor.bar >= driver.BARS:
            yield Fault("bar-slots", f"{path}.bar", str(tensor.bar), f"under {driver.BARS}")
        for extent, stride in zip(tensor.shape[:3], tensor.strides, strict=False):
            if extent > 1 and stride % ROW_ALIGNMENT:
                yield Fault("tensor-layout", f"{path}.strides", str(stride), f"a multiple of {ROW_ALIGNMENT}")
    total = program.scratch + sum(tensor.size for tensor in program.tensors) + sum(map(len, program.constants.values()))
    if total > driver.ADDRESS_WINDOW:
        yield Fault("address-window", "scratch", f"{total} bytes of buffers", f"at most {driver.ADDRESS_WINDOW}")


def _cut_link(program: Program) -> Iterator[Fault]:
    """A link of 0 ends an H13 program, so the tasks after it are read as mere bytes."""
    if not program.chip.traits.linked_tasks or not program.descriptors:
        return
    last, (register, end_flag) = program.descriptors[-1], program.chip.fields["header.id.eon"]
    says_more_follow = last.pinned.get(register.address, 0) & ~last.words[register.address] & end_flag.mask
    leftovers = program.constants.values() if program.form == "raw" else [patch.data for patch in program.filler]
    if says_more_follow and any(map(any, leftovers)):
        expected = "the offset of the next task, since header.id.eon says that one follows"
        yield Fault("broken-link", "header.next_pointer.offset", "0x0", expected, len(program.descriptors) - 1)


def task_faults(program: Program, operation: Operation, buffers: Mapping[int, Buffer]) -> Iterator[Fault]:
    engine = operation.engine
    for name, view in operation.ports:
        tensor = buffers[view.space].tensor if view.space in buffers else None
        if tensor and program.form != "raw":
            yield from _row_stride(PORTS[name], view, tensor)
            yield from element_type_faults(program.chip.path(PORTS[name].dtype), view, tensor, engine)
        channels_overlap = view.shape[CHANNEL] > 1 and 0 < view.strides[CHANNEL] < view.row_bytes
        if view.space == L2 and name != "result" and channels_overlap:
            yield _l2_stride(PORTS[name], view.strides[CHANNEL], view.row_bytes)
    yield from _compiler_limits(program.chip, operation)
    if isinstance(engine, Planar):
        if engine.kind == PlanarKind.POOL and engine.final_scale != 1:
            path, found = program.chip.path(CONSTANTS["final_scale"]), f"{engine.final_scale:g}"
            yield Fault("pool-scale", path, found, "1: it is not known to act outside a reduction")
        return
    is_runtime = engine.kernel and engine.kernel.streams and engine.kernel.space not in program.constants
    batch = operation.shape[GROUP] * operation.shape[DEPTH]
    if is_runtime and batch > 1 and Feature.ALIGNED_LAYOUT not in program.chip.traits.features:
        yield Fault("runtime-batch", SHAPE[GROUP], str(batch), "1 with runtime weights")
    if engine.mode == NeuralMode.COPY and engine.scale == 16 and engine.activation == Nonlinear.NONE:
        yield Fault("slice-gain", "ne.post_scale.scale", "16", "1, or inputs of magnitude at most 4094")


def _l2_stride(port: PortFields, stride: int, row: int) -> Fault:
    expected = f"at least the row's {align(row, L2_ALIGNMENT)} bytes"
    return Fault("l2-stride", port.l2_strides[CHANNEL], str(stride), expected)


def element_type_faults(path: str, view: View, tensor: Tensor, engine: Neural | Planar) -> Iterator[Fault]:
    """A copy may move signed bytes as unsigned ones."""
    is_copy = isinstance(engine, Neural) and engine.mode == NeuralMode.COPY
    if view.dtype != tensor.dtype and not (is_copy and {view.dtype, tensor.dtype} == {"int8", "uint8"}):
        yield Fault("format-mismatch", path, view.dtype, f"{tensor.dtype}, as {tensor.name} has")


def _row_stride(port: PortFields, view: View, tensor: Tensor) -> Iterator[Fault]:
    """A view may take rows as channels, skip rows or cut them up. Whole rows must still start where the tensor's do."""
    _, _, rows, columns = tensor.shape
    pitch = tensor.strides[2]
    own_strides = view.strides[GROUP] in (0, tensor.strides[0]) and view.strides[CHANNEL] in (0, tensor.strides[1])
    has_its_planes = own_strides and (view.shape[GROUP], *view.shape[CHANNEL:]) == tensor.shape
    for axis in (ROW, CHANNEL, DEPTH, GROUP):
        stride = view.strides[axis]
        overlaps = 0 < stride < view.row_bytes
        is_foreign = stride not in (0, *tensor.strides[:3])
        is_between_rows = pitch and view.shape[COLUMN] == columns and stride % pitch
        skips_rows = axis == ROW and has_its_planes and rows > 1
        if overlaps or (is_foreign and (is_between_rows or skips_rows)):
            expected = f"{pitch}, as {tensor.name} has for its width of {columns}"
            yield Fault("row-stride", port.dma_strides[axis], str(stride), expected)
            return


def _compiler_limits(chip: Generation, operation: Operation) -> Iterator[Fault]:
    engine, shape = operation.engine, operation.shape
    extents = {
        SHAPE[axis]: (shape[axis], MAX_CHANNELS if axis == CHANNEL else MAX_EXTENT) for axis in range(DEPTH, COLUMN + 1)
    }
    if isinstance(engine, Neural):
        extents[OUTPUTS] = engine.outputs, MAX_CHANNELS
        extents |= {path: (found, MAX_EXTENT) for path, found in zip(POSITIONS, engine.window.positions, strict=True)}
    for path, (found, maximum) in extents.items():
        if found > maximum:
            yield Fault("extent-limit", chip.path(path), str(found), f"at most {maximum}")
    kernel = operation.kernel
    if not kernel or not kernel.layout.weights or not engine.window:
        return
    (height, width), window = engine.window.size, engine.window
    # The bottom padding is the top's, or one more where the total is odd.
    tallest = min(MAX_KERNEL_HEIGHT, shape[ROW] + 2 * window.padding[0] + 1)
    if height > tallest:
        yield Fault("kernel-limit", SIZE[0], str(height), f"at most {tallest}")
    if width > MAX_KERNEL_WIDTH and kernel.layout.weights == "float16":
        yield Fault("kernel-limit", SIZE[1], str(width), f"at most {MAX_KERNEL_WIDTH}")
    if (size := sum(stream.size for stream in kernel.streams)) > MAX_WEIGHT_BYTES:
        yield Fault("weight-limit", "coefficients.weights", f"{size} bytes", f"at most {MAX_WEIGHT_BYTES}")


def numeric_faults(index: int, operation: Operation, coefficients: Coefficients) -> Iterator[Fault]:
    weights = coefficients.weights
    if weights is None or weights.dtype != np.float16 or operation.sources[0].view.dtype != "float16":
        return
    magnitudes = (weights.view(np.uint16) & 0x7FFF).reshape(len(weights), -1)
    # Only a channel whose largest weight could do it is summed.
    suspects = magnitudes[widen(magnitudes.max(axis=1).view(np.float16)) * magnitudes.shape[1] >= _ACCUMULATOR]
    largest = max((float(widen(row.view(np.float16)).sum()) for row in suspects), default=0)
    if largest >= _ACCUMULATOR:
        found = f"weights whose magnitudes add up to {largest:g}"
        yield Fault("accumulator-range", "coefficients.weights", found, f"under {_ACCUMULATOR}, or small inputs", index)
    non_zero = np.count_nonzero(magnitudes)
    subnormal = non_zero - np.count_nonzero(magnitudes >= 0x400)
    if 2 * subnormal > non_zero:
        found = f"{subnormal} weights under 2^-14"
        yield Fault("tiny-weights", "coefficients.weights", found, f"at most half of the {non_zero}", index)
