"""How a task is cut into tiles, and the L2 that a tile takes on its way to or from DRAM.

A tile is `height` output rows of one strip of columns, with all channels. None of this changes a value, but a
device hangs or corrupts its result where an area is too small. The compiler and `check` share these sizes.
"""

from collections.abc import Mapping
from typing import NamedTuple

from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.isa.coefficients.layout import Pair
from anetools.isa.neural import BLOCK_SIZE, FAT_TILE, SMALL_SOURCE, STACK
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Neural, Operation, PlanarKind, Source, View, Window
from anetools.isa.planar import PATCH_HEIGHT, PATCH_WIDTH
from anetools.isa.ports import PortType
from anetools.isa.registers import Registers
from anetools.specs.compiler import (
    COLUMN_UNIT,
    LINE_COLUMNS,
    MAX_NEURAL_STRIP,
    SMALL_SOURCE_POSITIONS,
    UNWRITTEN_TILE_HEIGHT,
)
from anetools.specs.generations import L2_ALIGNMENT
from anetools.specs.ports import PORTS, RESULT_TYPE

TILE_HEIGHT = "common.tile_cfg.tile_height"
SHIFTS = ("common.cfg.sh_min", "common.cfg.sh_pref", "common.cfg.sh_max")
DIRECT, DMA_DIRECT = "l2.result_cfg.l2_buffer_mode", "tile_dma_dst.dma_cfg.l2_buffer_mode"

_NEURAL_RING, _MIN_PLANAR_RING = 512, 2048  # bytes: for each channel of a round, and in all
PLANAR_RING_CHANNELS = 4


class Staging(NamedTuple):
    """The L2 area that a DMA passes through. A direct result's ring has only a base."""

    base: int
    channel_stride: int = 0
    row_stride: int = 0


class Tiling(NamedTuple):
    height: int
    shifts: tuple[int, ...] = (0, 0, 0)  # the least, the preferred and the most halvings of an NE's strip
    patch_width: int = 0  # the log2 of a PE's strip
    patch_height: int = 0
    block_size: int = 1  # the channels that a core takes in a round
    small_source: bool = False
    fat: bool = False  # strips are twice as wide
    stack: int = 0  # the log2 of the cores that share a strip
    direct: bool = False  # the result leaves through a ring, and is not staged
    result_variant: bool = False  # result type 1
    staging: Mapping[str, Staging] = {}  # by port


class TileSize(NamedTuple):
    """What a staging area has to hold."""

    channels: int
    rows: int
    row_bytes: int

    @property
    def size(self) -> int:
        return self.channels * self.rows * self.row_bytes


def decode_tiling(r: Registers, operation: Operation) -> Tiling:
    staging, unwritten_height = {}, r[TILE_HEIGHT] if r.chip.traits.writes_every_register else UNWRITTEN_TILE_HEIGHT
    for name in staged_ports(operation):
        port = PORTS[name]
        staging[name] = Staging(r[port.l2_base], r[port.l2_strides[CHANNEL]], r[port.l2_strides[ROW]])
    return Tiling(
        height=r[TILE_HEIGHT] if r.chip.address(TILE_HEIGHT) in r.task.words else unwritten_height,
        shifts=tuple(r[path] for path in SHIFTS),
        patch_width=r[PATCH_WIDTH],
        patch_height=r[PATCH_HEIGHT],
        block_size=1 << r[BLOCK_SIZE],
        small_source=bool(r[SMALL_SOURCE]),
        fat=bool(r.get(FAT_TILE)),
        stack=r.get(STACK),
        direct=bool(r[DIRECT]),
        result_variant=r.holds(RESULT_TYPE, PortType.VARIANT),
        staging=staging,
    )


def staged_ports(operation: Operation) -> dict[str, View]:
    """The ports whose tensor only passes through L2."""
    sources = enumerate(operation.sources, 1)
    ports = {f"src{number}": source.view for number, source in sources if source.view.in_dram and not source.kept}
    if operation.result.in_dram:
        ports["result"] = operation.result
    return ports


def weights_span(operation: Operation) -> View | None:
    """From the first byte that the cores' streams read to the last."""
    kernel = operation.kernel
    if not kernel or not kernel.streams:
        return None
    start = min(stream.offset for stream in kernel.streams)
    end = max(stream.offset + stream.size for stream in kernel.streams)
    rounds = len(kernel.layout.blocks[0])
    end += (kernel.layout.groups - 1) * kernel.group_stride + (rounds - 1) * kernel.round_stride
    return View(kernel.space, start, (1, 1, 1, 1, end - start), (0, 0, 0, 0), "uint8")


def window_of(operation: Operation) -> Window:
    """A task without a window has one position for each element of its input."""
    return operation.engine.window or Window(operation.extent)


def is_small_source(positions: Pair) -> bool:
    """Whether an output is small enough for small source mode."""
    return positions[0] * align(positions[1], COLUMN_UNIT) <= SMALL_SOURCE_POSITIONS


def strips(operation: Operation, tiling: Tiling) -> Pair:
    """The columns of the narrowest and of the widest strip."""
    if isinstance(operation.engine, Neural):
        widest = MAX_NEURAL_STRIP * (2 if tiling.fat else 1)
        return max(widest >> tiling.shifts[-1], 1), max(widest >> tiling.shifts[0], 1)
    return 1 << tiling.patch_width, 1 << tiling.patch_width


def starts_on_lines(operation: Operation, tiling: Tiling) -> bool:
    """Whether every strip of the result starts a line of DMA, as those of a direct result must."""
    narrowest, _ = strips(operation, tiling)
    columns = operation.computed_shape[COLUMN] // window_of(operation).phases[1]
    return columns <= narrowest or narrowest * operation.result.interleave >= LINE_COLUMNS


def _row_bytes(view: View, strip: int, margin: int) -> int:
    columns = max(strip, LINE_COLUMNS // view.interleave) + margin
    return ELEMENT_SIZES[view.dtype] * min(align(view.shape[COLUMN], COLUMN_UNIT), columns)


def source_tile(operation: Operation, tiling: Tiling, source: Source, margin: int = 0) -> TileSize:
    """`margin` is the columns beside the strip's own that a window reaches."""
    window, view = window_of(operation), source.view
    _, strip = strips(operation, tiling)
    rows = _rows_read(window, tiling.height, view.shape[ROW])
    is_pair = not isinstance(operation.engine, Neural) and operation.engine.kind == PlanarKind.GAIN_OFFSET
    if is_pair and source is operation.sources[-1]:
        rows = view.shape[ROW]  # every output row reads the offsets and the gains
    channels = min(view.shape[CHANNEL], strip) if source.transposed else view.shape[CHANNEL]
    return TileSize(channels, min(rows, view.shape[ROW]), _row_bytes(view, strip * window.stride[1], margin))


def _rows_read(window: Window, height: int, extent: int) -> int:
    """The most that one tile reads. Padding takes no room, so the first and the last tile may read fewer."""
    step, reach = height * window.stride[0], (height - 1) * window.stride[0] + align(window.size[0], window.stride[0])
    if step < 1 or window.positions[0] > 2 * height:
        return reach
    top = -window.padding[0]
    return max(1, *(min(start + reach, extent) - max(start, 0) for start in (top, top + step)))


def result_tile(operation: Operation, tiling: Tiling) -> TileSize:
    view, (up, across) = operation.result, window_of(operation).phases
    _, strip = strips(operation, tiling)
    rows = min(tiling.height * up, view.shape[ROW])
    if operation.transposed:  # a strip is some of the stored channels, and has all their columns
        return TileSize(min(view.shape[CHANNEL], strip), rows, whole_row(view))
    return TileSize(view.shape[CHANNEL], rows, _row_bytes(view, strip * across, 0))


def whole_row(view: View) -> int:
    return align(view.shape[COLUMN] * ELEMENT_SIZES[view.dtype], L2_ALIGNMENT)


def ring_size(operation: Operation, tiling: Tiling) -> int:
    """The bytes through which a direct result leaves."""
    if isinstance(operation.engine, Neural):
        return _NEURAL_RING * operation.engine.cores * tiling.block_size << (tiling.fat + tiling.stack)
    tile = result_tile(operation, tiling)
    return max(tile._replace(channels=min(tile.channels, PLANAR_RING_CHANNELS)).size, _MIN_PLANAR_RING)


def footprints(operation: Operation, tiling: Tiling) -> dict[str, Pair]:
    """By port, the start and the end of each staging area and of the ring."""
    spans = {}
    for name, area in tiling.staging.items():
        if name == "result" and tiling.direct:
            size = ring_size(operation, tiling)
        else:
            tile = port_tile(operation, tiling, name)
            last_row = (tile.channels - 1) * area.channel_stride + tile.row_bytes
            size = (tile.rows - 1) * area.row_stride + max(area.row_stride, last_row)
        spans[name] = area.base, area.base + size
    return spans


def port_tile(operation: Operation, tiling: Tiling, name: str, margin: int = 0) -> TileSize:
    if name == "result":
        return result_tile(operation, tiling)
    return source_tile(operation, tiling, operation.sources[0 if name == "src1" else 1], margin)
