"""The placement rules for one task: its tiles, accumulators and kernel memory, and the L2 that its DMAs stage in."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from anetools.base.errors import Fault
from anetools.base.tensors import align
from anetools.isa.neural import BLOCK_SIZE, CORE_COUNT, SMALL_SOURCE
from anetools.isa.operation import CHANNEL, L2, ROW, Neural, NeuralMode, Operation
from anetools.isa.planar import PATCH_HEIGHT, PATCH_WIDTH
from anetools.isa.registers import Registers
from anetools.isa.tiling import (
    DIRECT,
    DMA_DIRECT,
    SHIFTS,
    TILE_HEIGHT,
    Tiling,
    decode_tiling,
    footprints,
    is_small_source,
    port_tile,
    starts_on_lines,
    strips,
    window_of,
)
from anetools.isa.window import SIZE
from anetools.program.model import Program
from anetools.specs.compiler import (
    KERNEL_MEMORY,
    LINE_COLUMNS,
    MAX_LANES,
    MAX_PATCH,
    MAX_STREAMED_POSITIONS,
    MAX_STRIP_SHIFT,
    MAX_UNSTRIDED_WIDTH,
    MIN_PATCH,
    SMALL_SOURCE_POSITIONS,
)
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE
from anetools.specs.ports import PORTS


class PlacedTask(NamedTuple):
    number: int
    registers: Registers
    operation: Operation
    tiling: Tiling

    def fault(self, rule: str, path: str, expected: str) -> Fault:
        """A finding about the value of one field."""
        return self.registers.fault(path, expected, rule)._replace(task=self.number)


def placed_tasks(program: Program) -> Iterator[PlacedTask]:
    """The tasks that can be decoded."""
    for number, (task, operation) in enumerate(zip(program.descriptors, program.decoded, strict=True)):
        if isinstance(operation, Operation):
            registers = Registers(program.chip, task)
            yield PlacedTask(number, registers, operation, decode_tiling(registers, operation))


_STRIP_UNIT = 64  # columns: the strips of a tile of several rows divide the width, padded to this


def tile_faults(task: PlacedTask) -> Iterator[Fault]:
    operation, tiling = task.operation, task.tiling
    rows, _ = window_of(operation).positions
    if tiling.height == 0:
        yield task.fault("zero-tile", TILE_HEIGHT, "at least 1: an M1 hangs on 0")
    elif tiling.height > rows:
        yield task.fault("tile-height", TILE_HEIGHT, f"at most the output's {rows} rows")
    if isinstance(operation.engine, Neural):
        yield from _strip_faults(task, operation.engine)
        yield from _core_faults(task, operation.engine)
    else:
        yield from _patch_faults(task)
    if operation.result.in_dram:
        yield from _direct_faults(task)


def _strip_faults(task: PlacedTask, engine: Neural) -> Iterator[Fault]:
    tiling, (_, columns) = task.tiling, engine.window.positions
    for path in (PATCH_WIDTH, PATCH_HEIGHT):
        if task.registers[path]:
            yield task.fault("ne-patch", path, "0 in an NE task: an M1 hangs on a patch_cfg of 4")
    minimum, preferred, maximum = tiling.shifts
    if not minimum <= preferred <= maximum <= MAX_STRIP_SHIFT:
        path = SHIFTS[1] if maximum <= MAX_STRIP_SHIFT else SHIFTS[2]
        yield task.fault("strip-width", path, f"sh_min <= sh_pref <= sh_max <= {MAX_STRIP_SHIFT}")
    elif tiling.height > 1 and align(columns, _STRIP_UNIT) % strips(task.operation, tiling)[0]:
        expected = f"a strip that divides {align(columns, _STRIP_UNIT)} columns, in a tile of several rows"
        yield task.fault("strip-width", SHIFTS[2], expected)
    if tiling.small_source and not is_small_source(engine.window.positions):
        yield task.fault("small-source", SMALL_SOURCE, f"0 for over {SMALL_SOURCE_POSITIONS} output positions")
    elif tiling.small_source and engine.winograd:
        yield task.fault("small-source", SMALL_SOURCE, "0 with Winograd's form")


def _patch_faults(task: PlacedTask) -> Iterator[Fault]:
    has_pair = len(task.operation.sources) > 1
    widest = task.registers.chip.traits.quirks.widest_pair_patch if has_pair else MAX_PATCH
    if not MIN_PATCH <= task.tiling.patch_width <= widest:
        yield task.fault("patch-width", PATCH_WIDTH, f"{MIN_PATCH} to {widest}")


def _direct_faults(task: PlacedTask) -> Iterator[Fault]:
    operation, tiling = task.operation, task.tiling
    if task.registers[DMA_DIRECT] != tiling.direct:
        yield task.fault("buffer-mode", DMA_DIRECT, f"{tiling.direct:d}, as in {task.registers.chip.path(DIRECT)}")
    if tiling.direct and not starts_on_lines(operation, tiling):
        rule = "ne-direct-result" if isinstance(operation.engine, Neural) else "pe-direct-result"
        narrowest, _ = strips(operation, tiling)
        yield task.fault(rule, DIRECT, f"0 with strips of {narrowest} columns, or strips of at least {LINE_COLUMNS}")


def _core_faults(task: PlacedTask, engine: Neural) -> Iterator[Fault]:
    tiling, window = task.tiling, engine.window
    lanes = MAX_LANES * (2 if tiling.small_source else 1)
    if task.registers.get("common.cfg.acc_double_buf_en"):
        lanes //= 2
    if tiling.block_size > lanes:
        yield task.fault("accumulators", BLOCK_SIZE, f"at most {lanes.bit_length() - 1}, for {lanes} channels a core")
    if not task.operation.transposed:
        if engine.unicast and tiling.block_size > 1 and window.size == (1, 1):
            yield task.fault("core-share", BLOCK_SIZE, "0 with unicast and no transposition")
        if engine.cores >= 2 * engine.outputs:
            maximum = (engine.outputs - 1).bit_length()
            yield task.fault("core-share", CORE_COUNT, f"at most {maximum} for {engine.outputs} output channels")
    if engine.mode == NeuralMode.CONV and window.stride[1] == 1 and window.size[1] > MAX_UNSTRIDED_WIDTH:
        yield task.fault("kernel-width", SIZE[1], f"at most {MAX_UNSTRIDED_WIDTH} at stride 1")
    if engine.kernel and prod(window.positions) > MAX_STREAMED_POSITIONS:
        for core, _, size in engine.kernel.streams:
            if size > KERNEL_MEMORY:
                expected = f"at most {KERNEL_MEMORY:#x} for over {MAX_STREAMED_POSITIONS} output positions"
                yield task.fault(
                    "kernel-memory", f"kernel_dma_src.coeff_size_{core * engine.kernel.layout.spread}.size", expected
                )
                break


def staging_faults(task: PlacedTask) -> Iterator[Fault]:
    if task.tiling.height:
        yield from _stride_faults(task)
        yield from _footprint_faults(task)


def area_name(task: PlacedTask, port: str) -> str:
    return "the ring" if port == "result" and task.tiling.direct else f"the staging area of {port}"


def _stride_faults(task: PlacedTask) -> Iterator[Fault]:
    operation, tiling = task.operation, task.tiling
    for port, area in tiling.staging.items():
        if port == "result":
            continue
        paths, tile = PORTS[port].l2_strides, port_tile(operation, tiling, port)
        with_edge = port_tile(operation, tiling, port, margin=window_of(operation).size[1] - 1)
        if area.channel_stride < tile.row_bytes:
            yield task.fault("l2-stride", paths[CHANNEL], _at_least(tile.row_bytes, "a strip's row"))
        elif area.channel_stride < with_edge.row_bytes:
            expected = _at_least(with_edge.row_bytes, "a strip's row and the window's edge")
            yield task.fault("staging-stride", paths[CHANNEL], expected)
        elif tile.rows > 1 and area.row_stride < tile.channels * area.channel_stride:
            expected = _at_least(tile.channels * area.channel_stride, f"{tile.channels} channels")
            yield task.fault("staging-stride", paths[ROW], expected)


def _at_least(size: int, purpose: str) -> str:
    return f"at least {align(size, L2_ALIGNMENT):#x}, for {purpose}"


def _footprint_faults(task: PlacedTask) -> Iterator[Fault]:
    others = [(f"{port} in L2", span) for port, view in task.operation.ports if view.space == L2 for span in view.spans]
    for port, (start, end) in footprints(task.operation, task.tiling).items():
        name, path = area_name(task, port), PORTS[port].l2_base
        if end > L2_SIZE:
            expected = f"room for the {end - start} bytes of {name} before the end of L2, {L2_SIZE:#x}"
            yield task.fault("staging-bounds", path, expected)
        for other, (first, stop) in others:
            if start < stop and first < end:
                expected = f"{name}, which ends at {end:#x}, to be clear of {other}, {first:#x} to {stop:#x}"
                yield task.fault("staging-overlap", path, expected)
                break
        others.append((name, (start, end)))
