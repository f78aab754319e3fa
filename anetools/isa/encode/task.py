"""An Operation to the registers of an H13 task.

Fields without effect on values follow the patterns of Apple's compiler where those are known. No program
made this way has run on a device.
"""

import struct

from anetools.coefficients.table import half_bits
from anetools.errors import AneError
from anetools.isa.decode import BROADCAST_AXES, NEURAL_TRANSPOSE, PLANAR_TRANSPOSE, SHAPE
from anetools.isa.encode.engines import encode_neural, encode_planar
from anetools.isa.encode.ports import Values, encode_view
from anetools.isa.operation import CHANNEL, COLUMN, DEPTH, GROUP, ROW, Neural, Operation, View
from anetools.isa.task import Task
from anetools.specs import framing, ports
from anetools.specs.compiler import WIDEST_TILE
from anetools.specs.fields import HEADER, Field
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE, Generation
from anetools.tensors import align

_LARGEST_STAGING = 0x40000


def _staging(view: View) -> tuple[int, int, int]:
    """The channel stride, row stride and size of the L2 area that a DMA passes through."""
    channel = min(align(view.row_bytes, L2_ALIGNMENT), WIDEST_TILE)
    row = min(channel * view.rows[CHANNEL], _LARGEST_STAGING)
    return channel, row, min(row * min(view.shape[ROW], 32), _LARGEST_STAGING)


def staging_size(view: View) -> int:
    """The bytes at the top of L2 that a DMA of this view needs while its task runs."""
    return _staging(view)[2]


def field_bits(field: Field, value: float | str) -> int:
    """A value as `Field.put` takes it."""
    if isinstance(value, str):
        return next(code for code, name in field.kind.codes.items() if name == value)
    if field.kind.name == "fp16":
        return half_bits(value)
    return int.from_bytes(struct.pack("<f", value), "little") if field.kind.name == "fp32" else int(value)


def encode(chip: Generation, operation: Operation, is_first: bool, is_last: bool) -> Task:
    engine, shape = operation.engine, operation.shape
    values: Values = dict(zip(SHAPE, shape, strict=True))
    values["common.out_depth.depth"] = shape[DEPTH]
    if isinstance(engine, Neural):
        values |= encode_neural(engine) | {NEURAL_TRANSPOSE: operation.transposed}
        values["common.tile_cfg.tile_height"] = engine.window.positions[0]
        if engine.kernel and engine.kernel.layout.groups < shape[GROUP]:
            values["ne.kernel_cfg.group_kernel_reuse"] = 1
    else:
        values |= encode_planar(engine, shape) | _operand_flags(operation) | {PLANAR_TRANSPOSE: operation.transposed}
        values |= {"common.tile_cfg.tile_height": min(shape[ROW], 32), "common.task_info.nid": 0}
        values["common.patch_cfg.patch_width"] = min(max((shape[COLUMN] - 1).bit_length(), 4), 9)
    values |= _ports(operation)
    values["header.log_events.mask"] = 0x400 | 0x8 * is_first | 0x22 * is_last
    values["header.debug_log_events.mask"] = 0xFFF800 | 0x68 * is_first | 0x6A * is_last

    addresses = [*framing.header_addresses(chip, False), *(a for a in chip.registers if a < HEADER)]
    words = {address: chip.defaults[address] for address in addresses}
    for path, value in values.items():
        register, field = chip.fields[path]
        try:
            words[register.address] = field.put(words[register.address], field_bits(field, value))
        except ValueError as error:
            raise AneError(f"{path}: {error}") from None
    return Task(words)


def _operand_flags(operation: Operation) -> Values:
    values: Values = {}
    for number, source in enumerate(operation.sources, 1):
        values[f"common.pe_source_cfg.src{number}_transpose"] = source.transposed
        pairs = getattr(operation.engine, "kind", "") == "gain_offset" and number == 2
        for letter, axis in BROADCAST_AXES.items():
            broadcast = source.seen_shape[axis] < operation.shape[axis] and not (pairs and axis >= ROW)
            values[f"common.pe_source_cfg.src{number}_broadcast_{letter}"] = broadcast
    return values


def _ports(operation: Operation) -> Values:
    first, result = operation.sources[0].view, operation.result
    second_by_dma = len(operation.sources) > 1 and operation.sources[1].view.in_dram
    values: Values = {
        ports.SOURCE_TYPE: "dma" if first.in_dram else "l2_resident",
        ports.RESULT_TYPE: "dma" if result.in_dram else "l2_resident",
        ports.DUAL_SOURCE: second_by_dma,
        ports.SOURCE_ENABLE: first.in_dram or second_by_dma,
        ports.RESULT_ENABLE: result.in_dram,
        "common.cfg.source_routing": (2 + first.in_dram) if second_by_dma else 1,
        "header.flags.src_loc": first.in_dram or second_by_dma,
        "header.flags.dst_loc": result.in_dram,
        "l2.result_cfg.l2_buffer_mode": result.in_dram,
        "tile_dma_dst.dma_cfg.l2_buffer_mode": result.in_dram,
    }
    for number, source in enumerate(operation.sources, 1):
        values[f"l2.l2_cfg.src{number}_relu"] = source.relu
    for register, view in (("l2.src_cfg", first), ("l2.result_cfg", result)):
        values |= {f"{register}.dma_fmt": view.dtype == "float16", f"{register}.dma_interleave": view.interleave}
    top = L2_SIZE
    for name, view in operation.ports:
        port = ports.PORTS[name]
        values |= encode_view(port, view)
        if view.in_dram:
            channel, row, size = _staging(view)
            top -= size
            values[port.l2_base] = top
            values.update(zip(port.l2_strides, (row, row, channel, row), strict=True))
    return values
