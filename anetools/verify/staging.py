"""The rules for the L2 that one task's DMAs pass through."""

from collections.abc import Iterator

from anetools.base.faults import Fault
from anetools.base.tensors import align
from anetools.isa.operation import CHANNEL, L2, ROW
from anetools.isa.tiling import footprints, port_tile, window_of
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE
from anetools.specs.ports import PORTS
from anetools.verify.placed import Placed


def staging_faults(task: Placed) -> Iterator[Fault]:
    if task.tiling.height:
        yield from _stride_faults(task)
        yield from _footprint_faults(task)


def area_name(task: Placed, port: str) -> str:
    return "the ring" if port == "result" and task.tiling.direct else f"the staging area of {port}"


def _stride_faults(task: Placed) -> Iterator[Fault]:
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


def _footprint_faults(task: Placed) -> Iterator[Fault]:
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
