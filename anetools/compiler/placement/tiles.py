"""The choice of a task's strips, its tile height and its staging areas, within the L2 that is free."""

from collections.abc import Iterator

from anetools.base.tensors import align
from anetools.isa.encode.ports import MAX_L2_STRIDE
from anetools.isa.operation import CHANNEL, COLUMN, Neural, NeuralMode, Operation, Planar, PlanarKind
from anetools.isa.tiling import (
    PLANAR_RING_CHANNELS,
    Staging,
    TileSize,
    Tiling,
    is_small_source,
    port_tile,
    ring_size,
    source_tile,
    staged_ports,
    starts_on_lines,
    whole_row,
    window_of,
)
from anetools.specs.compiler import (
    LINE_COLUMNS,
    MAX_NEURAL_STRIP,
    MAX_PATCH,
    MAX_STRIP_SHIFT,
    MIN_PATCH,
    WINDOW_MARGIN,
)
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE, Generation

_WANTED_STAGING_BYTES = 256 << 10  # the L2 that resident tensors leave free for a task that can use it
_MAX_PATCH_OF_ROWS = 6  # the order of a sum over several rows is unmeasured under the widest patches
_LINE_SHIFT, _LINE_PATCH = (MAX_NEURAL_STRIP // LINE_COLUMNS).bit_length() - 1, LINE_COLUMNS.bit_length() - 1


def wanted_staging_bytes(chip: Generation, operation: Operation) -> int:
    """The L2 that resident tensors must leave free while the task runs. It holds at least its smallest tile."""
    _, whole = _laid_out(operation, next(_strip_choices(chip, operation)), 0)
    if whole <= _WANTED_STAGING_BYTES:
        return whole
    minimum = min(_laid_out(operation, choice._replace(height=1), 0)[1] for choice in _strip_choices(chip, operation))
    return max(minimum, _WANTED_STAGING_BYTES)


def choose_tiling(chip: Generation, operation: Operation, floor: int) -> Tiling | None:
    """The widest strip, and then the tallest tile, whose areas fit between `floor` and the end of L2."""
    for choice in _strip_choices(chip, operation):
        for height in _heights(choice.height):
            tiling, end = _laid_out(operation, choice._replace(height=height), floor)
            if end <= L2_SIZE:
                return _with_patch_height(operation, tiling)
    return None


def _heights(rows: int) -> Iterator[int]:
    """All the rows, and then each power of two under that."""
    yield rows
    yield from (1 << power for power in reversed(range((rows - 1).bit_length())))


def _log2(count: int) -> int:
    """Rounded up."""
    return (count - 1).bit_length()


def _strip_choices(chip: Generation, operation: Operation) -> Iterator[Tiling]:
    """Tiles of all the rows, the widest strip first. Strips narrower than a line of DMA would save no room."""
    engine, (rows, columns) = operation.engine, window_of(operation).positions
    if isinstance(engine, Neural):
        tiling = _neural_tiling(engine)
        widest = _widest_shift(rows, columns, tiling.small_source)
        choices = (tiling._replace(shifts=(shift,) * 3) for shift in range(widest, max(widest, _LINE_SHIFT) + 1))
    else:
        choices = (Tiling(rows, patch_width=width) for width in _patch_widths(chip, operation, engine))
    for choice in choices:
        yield _with_result_mode(operation, choice)
    if operation.transposed and operation.result.in_dram and starts_on_lines(operation, choice):
        yield choice._replace(direct=True)  # where there is no room to stage it


def _neural_tiling(engine: Neural) -> Tiling:
    tiling = Tiling(engine.window.positions[0])
    if not engine.kernel:
        return tiling
    layout = engine.kernel.layout
    if layout.sparse_slots:  # the mode decides how sparse weights are packed, so it is already chosen
        is_small = layout.sparse_slots == 4
    else:
        has_constant_weights = engine.mode == NeuralMode.CONV and not engine.kernel.streams
        is_small = has_constant_weights and is_small_source(engine.window.positions) and not engine.winograd
    return tiling._replace(block_size=layout.block_size, small_source=is_small)


def _widest_shift(rows: int, columns: int, is_small: bool) -> int:
    """A core works on 128 positions at a time. Narrow rows take a narrow strip, so that several fill it."""
    if rows == 1 and not is_small:
        return 0
    if columns <= MAX_NEURAL_STRIP // 2:
        return min(_log2(MAX_NEURAL_STRIP) - _log2(columns), MAX_STRIP_SHIFT)
    is_whole = align(columns, MAX_NEURAL_STRIP // 2) % MAX_NEURAL_STRIP == 0
    return 0 if is_whole else 1


def _patch_widths(chip: Generation, operation: Operation, engine: Planar) -> range:
    if engine.patch_width:
        return range(engine.patch_width, engine.patch_width + 1)
    rows, columns = window_of(operation).positions
    widest = chip.traits.quirks.widest_pair_patch if len(operation.sources) > 1 else MAX_PATCH
    if engine.is_sum and rows > 1:
        widest = _MAX_PATCH_OF_ROWS
    width = min(max(_log2(columns), MIN_PATCH), widest)
    # The patch decides the bits of a sum, which must not depend on what else is in L2.
    narrowest = width if engine.is_sum else min(width, _LINE_PATCH)
    return range(width, narrowest - 1, -1)


def _with_patch_height(operation: Operation, tiling: Tiling) -> Tiling:
    engine = operation.engine
    if isinstance(engine, Neural):
        return tiling
    if engine.patch_width:
        return tiling._replace(patch_height=engine.patch_height)
    largest = MAX_PATCH - (len(operation.sources) - 1)  # two sources share the elements of one patch
    rows = window_of(operation).positions[0] if engine.is_sum else tiling.height
    return tiling._replace(patch_height=max(min(largest - tiling.patch_width, _log2(rows)), 0))


def _with_result_mode(operation: Operation, tiling: Tiling) -> Tiling:
    """A result leaves through a ring, unless its pieces would not fill whole lines of DMA."""
    engine, result = operation.engine, operation.result
    if not result.in_dram:
        return tiling
    is_direct = starts_on_lines(operation, tiling)
    if is_direct and operation.transposed:
        at_a_time = engine.cores * tiling.block_size if isinstance(engine, Neural) else 0
        is_direct = at_a_time * result.interleave >= LINE_COLUMNS or at_a_time >= result.shape[COLUMN]
    is_reduction = isinstance(engine, Planar) and engine.kind == PlanarKind.REDUCE
    return tiling._replace(direct=is_direct, result_variant=is_reduction and not is_direct and operation.transposed)


def _area(operation: Operation, tiling: Tiling, name: str) -> TileSize:
    """A little more than the least: room for a window's edge, and all of a transposed tensor's columns."""
    margin = WINDOW_MARGIN if window_of(operation).size[1] > 1 else 0
    tile = port_tile(operation, tiling, name, margin)
    if name == "result":
        tile = tile._replace(channels=operation.result.shape[CHANNEL], rows=max(tile.rows, tiling.height))
    elif name != "result" and (source := operation.sources[0 if name == "src1" else 1]).transposed:
        tile = tile._replace(row_bytes=whole_row(source.view))
    return tile._replace(row_bytes=align(tile.row_bytes, L2_ALIGNMENT))


def _ring_bytes(operation: Operation, tiling: Tiling) -> int:
    """No program shows the size of the PE's ring, so it also has room for rows as wide as a source's."""
    if isinstance(operation.engine, Neural):
        return ring_size(operation, tiling)
    row_bytes = max(source_tile(operation, tiling, source).row_bytes for source in operation.sources)
    channels = min(operation.shape[CHANNEL], PLANAR_RING_CHANNELS)
    return max(ring_size(operation, tiling), TileSize(channels, tiling.height, row_bytes).size)


def _laid_out(operation: Operation, tiling: Tiling, floor: int) -> tuple[Tiling, int]:
    """The tiling with its areas one after another from `floor`, the ring last as Apple has it, and their end."""
    staging, end = {}, floor
    for name in staged_ports(operation):
        base = align(end, L2_ALIGNMENT)
        if name == "result" and tiling.direct:
            staging[name], end = Staging(base), base + _ring_bytes(operation, tiling)
        else:
            tile = _area(operation, tiling, name)
            # Only an area of one row can have a stride beyond the field's, and there it is unused.
            row_stride = min(tile.channels * tile.row_bytes, MAX_L2_STRIDE)
            staging[name], end = Staging(base, tile.row_bytes, row_stride), base + tile.size
    return tiling._replace(staging=staging), end
