"""The tensors of a .ane file. Its header has only shapes and strides; BARs and types come from the tasks."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from anetools.base.errors import DamagedFile
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT, Tensor, align, default_strides, in_order
from anetools.formats.bars import port_bars
from anetools.formats.driver_ports import Port
from anetools.formats.rules import Fields
from anetools.isa.operation import Operation
from anetools.program.buffers import dram_views
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.generations import SCRATCH_BAR
from anetools.specs.ports import RESULT

MAX_TENSORS = driver.BARS - driver.FIRST_SLOT


class _Format(NamedTuple):
    dtype: str = "float16"
    interleave: int = 1


def batch_stride(channels: int, interleave: int, plane: int) -> int:
    """The only one that a header can imply."""
    return -(-channels // max(interleave, 1)) * plane


def _reaches(program: Program) -> dict[int, int]:
    """How many bytes of each BAR the tasks use, as far as they can be decoded."""
    ends: dict[int, int] = {}
    for operation in program.decoded:
        for view, _ in dram_views(operation) if isinstance(operation, Operation) else ():
            ends[view.space] = max(ends.get(view.space, 0), view.end)
    return ends


def scratch_reach(program: Program) -> int:
    """The size of scratch, which an H14 header does not state."""
    return align(_reaches(program).get(SCRATCH_BAR, 0), ROW_ALIGNMENT)


def _port_uses(program: Program) -> tuple[dict[int, _Format], set[int]]:
    """The format in which tile DMA sees each BAR, and the BARs that it writes. Undecodable tasks count too."""
    chip, formats, written = program.chip, {}, set()
    for task in program.descriptors:
        for port, bar in port_bars(chip, task):
            dtype = chip.field(port.dtype).kind.codes.get(task.get(chip, port.dtype), "float16")
            interleave = max(task.get(chip, f"{port.dma_format}.interleave"), 1)
            formats[bar] = _Format(dtype if dtype in ELEMENT_SIZES else "float16", interleave)
            if port is RESULT:
                written.add(bar)
    return formats, written


def _slots(header: Fields, is_h13: bool) -> tuple[list[int], list[int]]:
    """Those of the outputs, and those of the inputs. H14 does not count its outputs, so `tiles` has to tell."""
    leading = header["dst_count"] if is_h13 else 1
    if (count := leading + header["src_count"]) > MAX_TENSORS:
        raise DamagedFile(0x20, ".ane header.src_count", f"found {count} tensors, expected at most {MAX_TENSORS}")
    first_input, end = driver.FIRST_SLOT + leading, driver.FIRST_SLOT + count
    further = () if is_h13 else takewhile(lambda slot: header["tiles"][slot], range(end, driver.BARS))
    return [*range(driver.FIRST_SLOT, first_input), *further], list(range(first_input, end))


def _tensor(header: Fields, slot: int, bar: int, is_output: bool, seen: _Format) -> Tensor:
    *shape, plane, row = header["nchw"][6 * slot : 6 * slot + 6]
    strides = (batch_stride(shape[1], seen.interleave, plane), plane, row, ELEMENT_SIZES[seen.dtype])
    if max(shape) >> 32 or strides[0] >> 64:
        problem = f"found the shape {shape} with planes of {plane:#x} bytes, expected 32-bit extents and a 64-bit size"
        raise DamagedFile(driver.SHAPES_OFFSET + 6 * 8 * slot, f".ane header.nchw of slot {slot}", problem)
    return Tensor(f"bar{bar}", tuple(shape), seen.dtype, strides, bar, is_output, seen.interleave)


def _by_size(header: Fields, slots: Sequence[int], bars: list[int], reaches: dict[int, int]) -> list[int]:
    """The BAR of each H14 slot: in rising order where the tasks then stay inside the tensors, else size by size."""
    sizes = [_tensor(header, slot, slot, False, _Format()).size for slot in slots]
    if all(reaches.get(bar, 0) <= size for bar, size in zip(bars, sizes, strict=True)):
        return bars
    smallest_first = sorted(range(len(slots)), key=sizes.__getitem__)
    paired = dict(zip(smallest_first, sorted(bars, key=lambda bar: reaches.get(bar, 0)), strict=True))
    return [paired[at] for at in range(len(slots))]


def read_tensors(program: Program, header: Fields) -> tuple[Tensor, ...]:
    """The written BARs are the outputs: H14 states no BARs, and the public converter's are wrong for many H13 files."""
    is_h13 = program.chip.traits.bars_in_header
    output_slots, input_slots = _slots(header, is_h13)
    formats, written = _port_uses(program)
    bars = sorted(output_slots + input_slots)
    output_bars = [bar for bar in bars if bar in written]
    if len(output_bars) != len(output_slots):
        output_bars = output_slots
    input_bars = [bar for bar in bars if bar not in output_bars]
    if not is_h13:
        input_bars = _by_size(header, input_slots, input_bars, _reaches(program))
    return in_order(
        _tensor(header, slot, bar, slot in output_slots, formats.get(bar, _Format()))
        for slot, bar in zip(output_slots + input_slots, output_bars + input_bars, strict=True)
    )


def listed_tensors(program: Program, header: Fields, ports: Sequence[Port]) -> tuple[Tensor, ...]:
    """Those of an H14 port table. Each is laid out as the header's slot says, unless its port states otherwise."""
    formats, tensors = _port_uses(program)[0], []
    for port in (each for each in ports if each.direction != "scratch"):
        is_output, seen = port.direction == "output", formats.get(port.bar, _Format())
        seen = seen._replace(dtype=port.dtype) if port.dtype and port.bar not in formats else seen
        tensor = _tensor(header, port.buffer_id, port.bar, is_output, seen)._replace(name=port.name)
        if port.shape and port.strides and port.strides[3] == tensor.strides[3]:
            tensor = tensor._replace(shape=port.shape, strides=port.strides)
        elif port.shape and port.shape != tensor.shape:
            tensor = tensor._replace(shape=port.shape, strides=default_strides(port.shape, *seen))
        tensors.append(tensor)
    return in_order(tensors)
