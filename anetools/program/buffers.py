"""What each BAR of a program holds."""

from functools import lru_cache
from typing import NamedTuple

from anetools.base.tensors import ELEMENT_SIZES, Tensor
from anetools.isa.names import Names
from anetools.isa.operation import L2, View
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
