"""The rules for one task's tiles, accumulators and kernel memory."""

from collections.abc import Iterator
from math import prod

from anetools.base.faults import Fault
from anetools.base.tensors import align
from anetools.isa.modes import NeuralMode
from anetools.isa.neural import BLOCK_SIZE, CORE_COUNT, SMALL_SOURCE
from anetools.isa.operation import Neural
from anetools.isa.planar import PATCH_HEIGHT, PATCH_WIDTH
from anetools.isa.tiling import (
    DIRECT,
    DMA_DIRECT,
    SHIFTS,
    TILE_HEIGHT,
    is_small_source,
    starts_on_lines,
    strips,
    window_of,
)
from anetools.isa.window import SIZE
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
from anetools.verify.placed import Placed

_STRIP_UNIT = 64  # columns: the strips of a tile of several rows divide the width, padded to this


def tile_faults(task: Placed) -> Iterator[Fault]:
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


def _strip_faults(task: Placed, engine: Neural) -> Iterator[Fault]:
    tiling, (_, columns) = task.tiling, engine.window.positions
    for path in (PATCH_WIDTH, PATCH_HEIGHT):
        if task.registers[path]:
            yield task.fault("ne-patch", path, "0 in an NE task: an M1 hangs on a patch_cfg of 4")
    least, preferred, most = tiling.shifts
    if not least <= preferred <= most <= MAX_STRIP_SHIFT:
        path = SHIFTS[1] if most <= MAX_STRIP_SHIFT else SHIFTS[2]
        yield task.fault("strip-width", path, f"sh_min <= sh_pref <= sh_max <= {MAX_STRIP_SHIFT}")
    elif tiling.height > 1 and align(columns, _STRIP_UNIT) % strips(task.operation, tiling)[0]:
        expected = f"a strip that divides {align(columns, _STRIP_UNIT)} columns, in a tile of several rows"
        yield task.fault("strip-width", SHIFTS[2], expected)
    if tiling.small_source and not is_small_source(engine.window.positions):
        yield task.fault("small-source", SMALL_SOURCE, f"0 for over {SMALL_SOURCE_POSITIONS} output positions")
    elif tiling.small_source and engine.winograd:
        yield task.fault("small-source", SMALL_SOURCE, "0 with Winograd's form")


def _patch_faults(task: Placed) -> Iterator[Fault]:
    has_pair = len(task.operation.sources) > 1
    widest = task.registers.chip.traits.quirks.widest_pair_patch if has_pair else MAX_PATCH
    if not MIN_PATCH <= task.tiling.patch_width <= widest:
        yield task.fault("patch-width", PATCH_WIDTH, f"{MIN_PATCH} to {widest}")


def _direct_faults(task: Placed) -> Iterator[Fault]:
    operation, tiling = task.operation, task.tiling
    if task.registers[DMA_DIRECT] != tiling.direct:
        yield task.fault("buffer-mode", DMA_DIRECT, f"{tiling.direct:d}, as in {task.registers.chip.path(DIRECT)}")
    if tiling.direct and not starts_on_lines(operation, tiling):
        rule = "ne-direct-result" if isinstance(operation.engine, Neural) else "pe-direct-result"
        narrowest, _ = strips(operation, tiling)
        yield task.fault(rule, DIRECT, f"0 with strips of {narrowest} columns, or strips of at least {LINE_COLUMNS}")


def _core_faults(task: Placed, engine: Neural) -> Iterator[Fault]:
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
            most = (engine.outputs - 1).bit_length()
            yield task.fault("core-share", CORE_COUNT, f"at most {most} for {engine.outputs} output channels")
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
