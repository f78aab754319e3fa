"""What each BAR of a program holds. A raw stream has no tensor table, so its tensors are inferred from its tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT, Tensor, align, default_strides, in_order
from anetools.isa.operation import CHANNEL, GROUP, L2, ROW, Operation, Shape, View
from anetools.isa.strided import matrix_blocks
from anetools.isa.summary import Names
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR, L2_SIZE, SCRATCH_BAR


class Buffer(NamedTuple):
    name: str
    size: int
    kind: str  # input, output, constants, scratch or l2
    tensor: Tensor | None = None


@lru_cache(maxsize=4096)  # each run asks for those of all its tensors
def tensor_view(tensor: Tensor) -> View:
    batch, channels, rows, columns = tensor.shape
    strides = (tensor.strides[0], 0, *tensor.strides[1:3])
    return View(tensor.bar, 0, (batch, 1, channels, rows, columns), strides, tensor.dtype, tensor.interleave)


@lru_cache(maxsize=4096)
def is_packed(tensor: Tensor) -> bool:
    """Whether its buffer holds its elements in order and nothing else."""
    view = tensor_view(tensor)
    span = view.row_bytes
    for extent, stride in reversed(list(zip(view.rows, view.strides, strict=True))):
        if extent > 1 and stride != span:
            return False
        span *= extent
    return tensor.interleave == 1 and span == tensor.size


def is_addressable(tensor: Tensor) -> bool:
    """Whether DMA could reach its elements at all."""
    element = ELEMENT_SIZES.get(tensor.dtype)
    if not element or min(*tensor.shape, tensor.interleave) < 1:
        return False
    if max(tensor.strides) >> 63 or tensor.elements >> 40:  # beyond any array, even along an axis that is never stepped
        return False
    return tensor.strides[3] in (element, element * tensor.interleave) and tensor_view(tensor).end <= tensor.size


def buffers_of(program: Program) -> dict[int, Buffer]:
    buffers = {L2: Buffer("L2", L2_SIZE, "l2")}
    for bar, data in program.constants.items():
        buffers[bar] = Buffer("constants" if bar == CONSTANTS_BAR else f"kernel{bar}", len(data), "constants")
    if program.scratch:
        buffers[SCRATCH_BAR] = Buffer("scratch", program.scratch, "scratch")
    for tensor in program.tensors:
        buffers[tensor.bar] = Buffer(tensor.name, tensor.size, "output" if tensor.is_output else "input", tensor)
    # A BAR that the file points somewhere else than the rule has no buffer that we know of.
    spacing = hwx.BAR_SPACING[hwx.LINKED_PROGRAM if program.chip.traits.linked_tasks else hwx.SIZED_PROGRAM]
    moved = program.container.program_overrides
    return {bar: buffer for bar, buffer in buffers.items() if f"bars_{bar * spacing}" not in moved}


def names_of(program: Program) -> Names:
    return Names(program.tensors, tuple(program.constants), program.constants)


def dram_views(operation: Operation) -> list[tuple[View, bool]]:
    """Every view that DMA reaches, and whether it is written. A row of weights counts as a row."""
    views = [(view, port == "result") for port, view in operation.ports if view.in_dram]
    kernel = operation.kernel
    if kernel and kernel.layout.is_matrix and kernel.space >= SCRATCH_BAR:
        for _, _, block in matrix_blocks(kernel):
            views.append((View(block.space, block.base, (1, 1, 1, 1, block.size // 2), (0, 0, 0, 0)), False))
    return views


def with_inferred_tensors(program: Program, stated: Mapping[int, tuple[Shape, Shape | None]] | None = None) -> Program:
    """A raw program with a tensor for each BAR from 4 up that it uses, and scratch as large as it needs.

    `stated` gives shapes and perhaps strides by BAR, for what the tasks do not settle.
    """
    if program.form != "raw":
        return program
    views: dict[int, list[View]] = {}
    written = set()
    for operation in program.decoded:
        for view, is_written in dram_views(operation) if isinstance(operation, Operation) else ():
            views.setdefault(view.space, []).append(view)
            written |= {view.space} if is_written else set()
    tensors = {tensor.bar: tensor for tensor in program.tensors}
    for bar, (shape, strides) in (stated or {}).items():
        dtype, interleave = (views[bar][0].dtype, views[bar][0].interleave) if bar in views else ("float16", 1)
        strides = strides or default_strides(shape, dtype, interleave)
        tensors[bar] = Tensor(f"bar{bar}", shape, dtype, strides, bar, bar in written, interleave)
    for bar in views.keys() - tensors.keys() - program.constants.keys():
        if bar > SCRATCH_BAR:
            tensors[bar] = _tensor(bar, views[bar], bar in written)
    scratch = program.scratch or align(max((view.end for view in views.get(SCRATCH_BAR, ())), default=0), ROW_ALIGNMENT)
    return replace(program, tensors=in_order(tensors.values()), scratch=scratch)


def _tensor(bar: int, views: Sequence[View], is_output: bool) -> Tensor:
    """The smallest tensor that holds every view, with the views' own strides as its axes."""
    axis_of = {v.strides[axis]: axis for axis in range(ROW + 1) for v in views if v.strides[axis]}
    pitch = gcd(*axis_of, *(view.base for view in views))
    # Results that abut are pieces of one long row; reads that abut are rows of weights, one for each core.
    longest = max(view.row_bytes for view in views)
    if pitch > longest or (pitch == longest and not is_output):
        axis_of.setdefault(pitch, ROW)
    strides = sorted(axis_of, reverse=True)
    while not (found := _extents(views, strides)):
        del strides[0]
    extents, row_bytes = found
    axes = [(stride, extent) for stride, extent in zip(strides, extents, strict=True) if extent > 1]
    if len(axes) > 3:
        raise AneError(f"bar{bar}: the tasks do not settle its layout; state it with --layout bar{bar}=N,C,H,W")
    places = [axis_of[stride] for stride, _ in axes]
    if places != sorted(set(places) & {GROUP, CHANNEL, ROW}):
        places = [GROUP, CHANNEL, ROW][3 - len(axes) :]
    placed = dict(zip(places, axes, strict=True))

    first, element = views[0], ELEMENT_SIZES[views[0].dtype]
    shape, steps, span = [row_bytes // (element * first.interleave)], [element], align(row_bytes, ROW_ALIGNMENT)
    for axis in (ROW, CHANNEL, GROUP):
        stride, extent = placed.get(axis, (span, 1))
        span = max(span, stride * extent)
        shape.insert(0, extent)
        steps.insert(0, stride)
    if first.interleave > 1:
        shape[1] = (shape[1] - first.rows[CHANNEL]) * first.interleave + first.shape[CHANNEL]
    return Tensor(f"bar{bar}", tuple(shape), first.dtype, tuple(steps), bar, is_output, first.interleave)


def _extents(views: Sequence[View], strides: Sequence[int]) -> tuple[list[int], int] | None:
    """How far the views reach along each stride, and along a row. None if an axis runs into the one outside it."""
    extents, row_bytes = [1] * len(strides), 0
    for view in views:
        last = view.end - view.row_bytes
        reach = [0] * len(strides)
        for offset, count in ((view.base, 1), *zip(view.strides, (n - 1 for n in view.rows), strict=True)):
            for at, stride in enumerate(strides):
                steps, offset = divmod(offset, stride)
                reach[at] += steps * count
                last -= steps * count * stride
        extents = [max(extent, index + 1) for extent, index in zip(extents, reach, strict=True)]
        row_bytes = max(row_bytes, last + view.row_bytes)
    spans = [extent * stride for extent, stride in zip(extents, strides, strict=True)]
    if any(inner > outer for inner, outer in zip([*spans[1:], row_bytes], strides, strict=False)):
        return None
    return extents, row_bytes
