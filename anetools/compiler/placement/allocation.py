"""A schedule to a Listing: every buffer gets its place, and every step its registers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anetools._limits import enforce
from anetools.compiler.selection.region import Location, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.errors import AneError
from anetools.isa.decode import decode_all
from anetools.isa.encode.task import encode, staging_size
from anetools.isa.operation import L2, ROW, CoreStream, Neural, Operation, Source
from anetools.program.blocks import Constant, Entry, Listing, Reference
from anetools.program.model import Patch, Program
from anetools.specs.generations import CONSTANTS_BAR, L2_ALIGNMENT, L2_SIZE, SCRATCH_BAR, Generation
from anetools.specs.ports import PORTS
from anetools.tensors import ROW_ALIGNMENT, align

_LARGEST_L2_STRIDE = L2_SIZE // 2 - L2_ALIGNMENT  # a source's strides are signed


class _Space:
    """First fit among the buffers that are alive at the time."""

    def __init__(self, floor: int) -> None:
        self.floor = self.top = floor
        self.live: list[tuple[int, int, int]] = []  # start, end and the last step that uses it

    def take(self, size: int, first: int, last: int, ceiling: int | None = None) -> int | None:
        self.live = sorted(each for each in self.live if each[2] >= first)
        at = self.floor
        for start, end, _ in self.live:
            if at + size <= start:
                break
            at = end
        if ceiling is not None and at + size > ceiling:
            return None
        self.live.append((at, at + size, last))
        self.top = max(self.top, at + size)
        return at


def _place(frame: Program, steps: Sequence[Draft | Entry]) -> tuple[dict[Storage, Location], int]:
    """Each buffer's location, and the size of scratch. An intermediate stays in L2 when it fits."""
    bars = {tensor.name: tensor.bar for tensor in frame.tensors}
    spans: dict[Storage, tuple[int, int]] = {}
    staging, too_wide = [], set()
    for index, step in enumerate(steps):
        regions = step.regions if isinstance(step, Draft) else ()
        views = [region.view(Location(L2, 0, region.buffer.pitch(L2_ALIGNMENT))) for region in regions]
        # Nothing is known of the L2 that a task at register level uses in passing.
        staging.append(sum(map(staging_size, views)) if isinstance(step, Draft) else L2_SIZE)
        for region, view in zip(regions, views, strict=True):
            spans[region.buffer] = spans.get(region.buffer, (index,))[0], index
            too_wide |= {region.buffer} if max(view.strides) > _LARGEST_L2_STRIDE else set()

    l2 = _Space(align(_l2_in_use(frame.chip, (step for step in steps if isinstance(step, Entry))), L2_ALIGNMENT))
    scratch, locations = _Space(align(frame.scratch, ROW_ALIGNMENT)), {}
    for buffer, (first, last) in spans.items():
        narrow, wide = buffer.pitch(L2_ALIGNMENT), buffer.pitch(ROW_ALIGNMENT)
        if buffer.tensor or buffer.data is not None:
            locations[buffer] = Location(bars[buffer.tensor.name] if buffer.tensor else CONSTANTS_BAR, 0, wide)
            continue
        ceiling = 0 if buffer.needs_dram or buffer in too_wide else L2_SIZE - max(staging[first : last + 1])
        if (base := l2.take(buffer.rows * narrow, first, last, ceiling)) is not None:
            locations[buffer] = Location(L2, base, narrow)
        else:
            locations[buffer] = Location(SCRATCH_BAR, scratch.take(buffer.rows * wide, first, last) or 0, wide)
    return locations, scratch.top


def _l2_in_use(chip: Generation, entries: Iterable[Entry]) -> int:
    operations = (each for each in decode_all(chip, (entry.task for entry in entries)) if isinstance(each, Operation))
    return max((view.end for each in operations for _, view in each.ports if view.space == L2), default=0)


def _operation(step: Draft, locations: Mapping[Storage, Location]) -> Operation:
    engine = step.engine
    if step.weights and isinstance(engine, Neural) and engine.kernel:
        rows = step.weights.view(locations[step.weights.buffer])
        size = align(rows.row_bytes, ROW_ALIGNMENT)
        streams = tuple(CoreStream(core, rows.base + core * rows.strides[ROW], size) for core in range(rows.shape[ROW]))
        engine = engine._replace(kernel=engine.kernel._replace(space=rows.space, streams=streams))
    sources = tuple(Source(region.view(locations[region.buffer]), relu=step.input_relu) for region in step.sources)
    return Operation(step.shape, sources, engine, step.stored.view(locations[step.result.buffer]), step.is_transposed)


def _data(buffer: Storage) -> Constant:
    assert buffer.data is not None
    enforce("file_size", buffer.rows * buffer.pitch(ROW_ALIGNMENT), "bytes of a constant with its rows padded")
    rows = np.zeros((buffer.rows, buffer.pitch(ROW_ALIGNMENT) // buffer.data.itemsize), buffer.dtype)
    rows[:, : buffer.width] = buffer.data
    return Constant(CONSTANTS_BAR, (Patch(0, rows.tobytes()),), rows.nbytes)


def allocate(frame: Program, steps: Sequence[Draft | Entry]) -> Listing:
    locations, scratch = _place(frame, steps)
    data = {buffer: _data(buffer) for buffer in locations if buffer.data is not None}
    entries = []
    for index, step in enumerate(steps):
        if isinstance(step, Entry):
            entries.append(step)
            continue
        operation = _operation(step, locations)
        try:
            task = encode(frame.chip, operation, index == 0, index == len(steps) - 1)
        except AneError as error:
            raise AneError(f"{step.origin}: {error}") from None
        references = {
            port.dma_base: Reference(data[region.buffer], source.view.base)
            for port, region, source in zip(PORTS.values(), step.sources, operation.sources, strict=False)
            if region.buffer in data
        }
        layout = operation.kernel.layout if operation.kernel and step.coefficients else None
        entry = Entry(task._replace(origin=step.origin), step.coefficients, layout, references)
        for edit in step.edits:
            entry = edit(entry)
        entries.append(entry)
    return Listing(replace(frame, scratch=scratch), tuple(entries))
