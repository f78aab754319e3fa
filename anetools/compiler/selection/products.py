"""Matrix products, as 1x1 convolutions. The MAC sums over channels, so the reduced axis is never the innermost."""

from collections.abc import Iterator

from anetools.base.tensors import ROW_ALIGNMENT
from anetools.compiler.selection import windowed
from anetools.compiler.selection.axes import column_beside, tasks_over
from anetools.compiler.selection.convolution import add_partial_sums, convolve
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.movement import along, copied, copy, written
from anetools.compiler.selection.pointwise import activate
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for, pieces
from anetools.isa.coefficients.layout import Layout
from anetools.isa.operation import CHANNEL, COLUMN, GROUP, ROW, Kernel, Neural, NeuralMode, Window
from anetools.specs.compiler import KERNEL_MEMORY, MAX_EXTENT
from anetools.specs.generations import CORES, Feature

_LANES = 8  # rows of the left operand that a core takes at a time
_ALIGNED_ROWS = ROW_ALIGNMENT // 2  # where rows are stored as columns, DMA can start at each multiple of this


def linear(schedule: Schedule, x: Region, f: Filter, y: Region) -> None:
    """Weights act on the last axis. The result is transposed on its way out if that axis is its column."""
    last = len(x.shape) - 1
    tokens = column_beside(y.shape, last, x.column if y.column == last else y.column) % len(y.shape)
    source = _as_image(along(schedule, x, tokens), tokens) or _as_image(copied(schedule, x, tokens), tokens)
    target = _as_image(y, tokens)
    assert source
    assert target
    window = Window((source.shape[2], source.shape[3]))
    if f.activation and f.activation._after != 1:
        sums = Region.fresh(target.shape)
        convolve(schedule, source, f._replace(activation=None), window, 1, sums)
        activate(schedule, sums, f.activation, target)
    else:
        convolve(schedule, source, f, window, 1, target)


def _as_image(region: Region, tokens: int) -> Region | None:
    """[batch, the last axis, rows, tokens]. The other axes are the rows, or the batch if some lie either side."""
    last = len(region.shape) - 1
    before, after = range(tokens), range(tokens + 1, last)
    if all(region.shape[axis] == 1 for axis in after):
        before, after = after, before
    image = region.arranged((None, *before, last, None, *after, tokens)).merged(0, len(before) + 1)
    return image and image.merged(2, len(after) + 3)


def matmul(schedule: Schedule, a: Region, b: Region, y: Region, scale: float = 1.0) -> None:
    """Kernel DMA reads the rows of `a` as weights. Each output is one sum, so no tiling changes a bit."""
    rank = len(y.shape)
    a, b = a.widened(rank), along(schedule, b.widened(rank), -1)
    terms, maximum = a.shape[-1], windowed.max_reduction_length(y.shape[-1]) // _ALIGNED_ROWS * _ALIGNED_ROWS
    if terms > maximum:

        def part(inputs: slice, result: Region) -> None:
            span = inputs.start, inputs.stop - inputs.start
            matmul(schedule, a.part(-1, *span), b.part(-2, *span), result, scale)

        add_partial_sums(schedule, terms, maximum, part, None, y)
        return
    bands = list(_bands(schedule, *a.shape[-2:]))
    can_transpose = all(y.is_aligned(rows.start) for band in bands for rows in _row_tiles(schedule, *band))
    with written(schedule, y, y.runs_along(-1) or (y.column == rank - 2 and can_transpose)) as result:
        for rows, lanes in bands:
            blocks = _blocks(schedule, a.part(-2, rows.start, len(rows)), lanes)
            for weights, source, target in _matrices(schedule, blocks, b, result):
                for tile in _row_tiles(schedule, rows, lanes):
                    own = weights.part(CHANNEL, (tile.start - rows.start) // lanes, -(-len(tile) // lanes))
                    _multiply(schedule, own, source, target.part(CHANNEL, tile.start, len(tile)), scale)


def _is_aligned_layout(schedule: Schedule) -> bool:
    """From H14 on, blocks of weights lie at fixed strides, so that one task takes any number of rows and matrices."""
    return Feature.ALIGNED_LAYOUT in schedule.chip.traits.features


def _bands(schedule: Schedule, rows: int, terms: int) -> Iterator[tuple[range, int]]:
    """The left operand's rows, and how many of them a core takes at a time. On H13 every core needs as many."""
    lanes = _LANES
    while lanes > 1 and 2 * lanes * terms > KERNEL_MEMORY:
        lanes //= 2
    whole = rows if _is_aligned_layout(schedule) else rows - rows % _ALIGNED_ROWS
    if rows <= CORES or lanes == 1:
        whole = 0
    if whole:
        yield range(whole), lanes
    if whole < rows:
        yield range(whole, rows), 1


def _row_tiles(schedule: Schedule, rows: range, lanes: int) -> Iterator[range]:
    """Each task's rows. On H13 they are one block for each core, and blocks of several need 2^n cores."""
    while rows:
        count = MAX_EXTENT if _is_aligned_layout(schedule) else CORES * lanes
        while count > len(rows) and lanes > 1 and not _is_aligned_layout(schedule):
            count //= 2
        yield rows[:count]
        rows = rows[count:]


def _blocks(schedule: Schedule, a: Region, lanes: int) -> Region:
    """Matrices where kernel DMA can read them: a row for each `lanes` of theirs, element by element."""
    if lanes == 1:
        blocks = along(schedule, a, -1)
    else:
        packed = Region.interleaved(a.shape, lanes)
        rows = len(a.shape) - 2
        copy(schedule, a if a.column == rows else along(schedule, a, -1), packed, channels=rows)
        shape = (*a.shape[:-2], -(-a.shape[-2] // lanes), packed.buffer.width)
        blocks = Region.fresh(shape)._replace(buffer=packed.buffer)
    blocks.buffer.needs_dram = True
    return blocks


def _matrices(schedule: Schedule, *regions: Region) -> Iterator[list[Region]]:
    """The matrices that one task multiplies, as [group, 1, row, 1, column]. The last region is the result."""
    rank = len(regions[-1].shape)
    corners = [region.part(-2, 0, 1).part(-1, 0, 1)._replace(column=rank - 1) for region in regions]
    roles: dict[int, int | None] = {CHANNEL: rank - 2, ROW: None, COLUMN: rank - 1}
    if not _is_aligned_layout(schedule):
        roles[GROUP] = None
    for _, parts in tasks_over(corners, corners[-1].shape, roles):
        yield [
            part.part(CHANNEL, 0, region.shape[-2])
            .part(COLUMN, 0, region.shape[-1])
            ._replace(column=COLUMN if region.runs_along(-1) else CHANNEL)
            for part, region in zip(parts, regions, strict=True)
        ]


def _multiply(schedule: Schedule, blocks: Region, b: Region, y: Region, scale: float) -> None:
    groups, _, terms, _, columns = b.shape
    outputs, lanes = y.shape[CHANNEL], blocks.shape[COLUMN] // terms
    cores = cores_for(blocks.shape[CHANNEL])
    layout = Layout(groups, outputs, terms, cores, lanes, weights="float16", aligned=_is_aligned_layout(schedule))
    weights = blocks.arranged((GROUP, None, None, CHANNEL, COLUMN))
    for (span,) in pieces((columns,), (MAX_EXTENT,)):
        source, result = (region.part(COLUMN, span.start, span.stop - span.start) for region in (b, y))
        window = Window((1, source.shape[COLUMN]))
        engine = Neural(NeuralMode.CONV, outputs, terms, False, window, Kernel(layout), scale=scale, cores=cores)
        schedule.add(Draft(engine, source.shape, (source,), result, weights=weights))
