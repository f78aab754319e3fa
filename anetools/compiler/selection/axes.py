"""Tensors of any rank mapped onto a task's five axes."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import extents, pieces
from anetools.isa.operation import CHANNEL, COLUMN, DEPTH, GROUP, ROW
from anetools.specs.compiler import MAX_CHANNELS, MAX_EXTENT, MAX_GROUPS

_LIMITS = {GROUP: MAX_GROUPS, DEPTH: MAX_EXTENT, CHANNEL: MAX_CHANNELS, ROW: MAX_EXTENT, COLUMN: MAX_EXTENT}

Roles = Mapping[int, int | None]
"""For some of a task's axes, the axis of the tensors that it takes. None keeps it at extent 1."""


def tasks_over(
    regions: Sequence[Region], shape: Sequence[int], roles: Roles
) -> Iterator[tuple[tuple[int, ...], list[Region]]]:
    """Each task's shape and regions, for work that treats all the axes without a role alike.

    Those become the task's groups, channels and rows as far as these are free, and the rest are looped over.
    A region's axes of extent 1 are broadcast.
    """
    free = [role for role in (GROUP, CHANNEL, ROW) if role not in roles]
    runs = _fewest_runs(regions, shape, [axis for axis in range(len(shape)) if axis not in roles.values()], len(free))
    own = {role: [] if axis is None else [axis] for role, axis in roles.items()} | _assigned(runs, free, shape)
    order = [*(run for run in runs if run not in own.values()), *(own.get(role, []) for role in _LIMITS)]
    regions = [_regrouped(region, order) for region in regions]

    looped = len(order) - len(_LIMITS)
    limits = [*[1] * looped, *_LIMITS.values()]
    if any(region.column == looped + CHANNEL for region in regions):  # transposed: channels are stored as columns
        limits[looped + CHANNEL] = MAX_EXTENT
    for index in pieces([_extent(shape, run) for run in order], limits):
        size = extents(index)[looped:]
        parts = (region.tile(index).arranged(range(looped, len(order))) for region in regions)
        yield size, [_over_groups(part, size[GROUP]) for part in parts]


def _fewest_runs(regions: Sequence[Region], shape: Sequence[int], axes: list[int], room: int) -> list[list[int]]:
    """Group the axes into few enough runs: first drop those of extent 1, then merge neighbours."""
    runs = [[axis] for axis in axes if shape[axis] > 1 or len(axes) <= room]
    for at in reversed(range(1, len(runs))):
        outer, inner = runs[at - 1][-1], runs[at][0]
        if len(runs) > room and all(_can_join(region, outer, inner) for region in regions):
            runs[at - 1] += runs.pop(at)
    return runs


def _assigned(runs: list[list[int]], free: list[int], shape: Sequence[int]) -> dict[int, list[int]]:
    """Assign the longest runs to the task's free axes: in order if they fit, else the longest to the largest."""
    longest = sorted(runs, key=lambda run: _extent(shape, run), reverse=True)[: len(free)]
    in_order = dict(zip(reversed(free), sorted(longest, reverse=True), strict=False))
    if all(_extent(shape, run) <= _LIMITS[role] for role, run in in_order.items()):
        return in_order
    return dict(zip(sorted(free, key=_LIMITS.__getitem__, reverse=True), longest, strict=False))


def _extent(shape: Sequence[int], run: Sequence[int]) -> int:
    return prod(shape[axis] for axis in run)


def _can_join(region: Region, outer: int, inner: int) -> bool:
    if region.shape[outer] == 1 or region.shape[inner] == 1:
        return region.shape[outer] == region.shape[inner]
    return region.steps[outer] == region.steps[inner] * region.shape[inner]


def _regrouped(region: Region, runs: Sequence[Sequence[int]]) -> Region:
    """One axis for each run."""
    shape = tuple(_extent(region.shape, run) for run in runs)
    steps = tuple(region.steps[run[-1]] if run else 0 for run in runs)
    if shape[-1] == region.shape[region.column] == 1:
        return region._replace(shape=shape, steps=steps, column=len(runs) - 1)
    column = next(at for at, run in enumerate(runs) if region.column in run)
    return region._replace(shape=shape, steps=steps, column=column)


def _over_groups(region: Region, groups: int) -> Region:
    """No bit broadcasts a group, but a stride of 0 does it."""
    return region if region.shape[GROUP] == groups else region.part(GROUP, 0, groups, 0)


def spare_axis(shape: Sequence[int], *taken: int) -> int:
    """Of the axes that the op leaves alone, the one that wastes the least padding as the innermost."""
    return max((axis for axis in reversed(range(len(shape))) if axis not in taken), key=shape.__getitem__)


def column_beside(shape: Sequence[int], channels: int, wanted: int) -> int:
    """The innermost axis for a task that has `channels` as its channels: `wanted`, unless that is the same axis.

    It counts from the end.
    """
    channels, wanted = channels % len(shape), wanted % len(shape)
    return (spare_axis(shape, channels) if wanted == channels else wanted) - len(shape)
