"""Reductions in the PE, and softmax and layer norm, which are built on them as Apple's compiler builds them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

from anetools.arrays import Array
from anetools.compiler.activations import NAMED
from anetools.compiler.selection.movement import copied, copy
from anetools.compiler.selection.pointwise import combine
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, extents, pieces
from anetools.isa.operation import Planar
from anetools.specs.compiler import MOST_CHANNELS, MOST_GROUPS, MOST_PIXELS

_PLANES = (None, 0, 1, 2)  # [plane, row, column] as a region of four axes


def _order(axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(4) if axis not in axes), *axes]


def _as_planes(region: Region, axes: Sequence[int]) -> Region | None:
    """[plane, row, column], with one plane for each result. None where it takes a copy."""
    region, kept = region.arranged(_order(axes)), 4 - len(axes)
    rows = region.merged(kept, 3) if region.column == 3 else None
    return rows and rows.merged(0, kept)


def _planes(schedule: Schedule, region: Region, axes: Sequence[int]) -> Region:
    if planes := _as_planes(region, axes):
        return planes
    planes = _as_planes(copied(schedule, region.arranged(_order(axes))), range(4 - len(axes), 4))
    assert planes is not None
    return planes


@contextmanager
def _result_planes(schedule: Schedule, target: Region, axes: Sequence[int]) -> Iterator[Region]:
    if planes := _as_planes(target, axes):
        yield planes
        return
    arranged = target.arranged(_order(axes))
    result = Region.fresh(arranged.shape, target.dtype)
    yield _planes(schedule, result, range(4 - len(axes), 4))
    copy(schedule, result, arranged)


def _reduce_planes(schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region) -> None:
    """Sources are [plane, row, column], and the target [group, plane of the group, 1, 1]."""
    planes, *extent = sources[-1].shape
    parts = list(pieces(extent, (MOST_PIXELS, MOST_PIXELS)))
    if len(parts) > 1:  # each part's result is rounded to fp16, then those are reduced
        partial = Region.fresh((planes, len(parts), 1))
        for at, part in enumerate(parts):
            operands = [source.tile((slice(0, planes), *part)) for source in sources]
            _reduce_planes(
                schedule,
                engine._replace(epsilon=0.0, finish="none"),
                operands,
                partial.part(1, at, 1).arranged(_PLANES),
            )
        last = Planar("reduce", gather=engine.gather, epsilon=engine.epsilon, finish=engine.finish)
        _reduce_planes(schedule, last, [partial], target)
        return
    sources = [source.split(0, target.shape[1]) for source in sources]
    for index in pieces(target.shape[:2], (MOST_GROUPS, MOST_PIXELS if target.column == 1 else MOST_CHANNELS)):
        *operands, y = (region.tile(index).arranged((0, None, 1, 2, 3)) for region in (*sources, target))
        groups, channels = extents(index)
        schedule.add(Draft(engine, (groups, 1, channels, *extent), tuple(operands), y))


def reduce(schedule: Schedule, source: Region, function: str, axes: Sequence[int], target: Region) -> None:
    scale = 1 / prod(source.shape[axis] for axis in axes) if function == "mean" else 1.0
    engine = Planar("reduce", gather="sum" if function == "mean" else function, final_scale=scale)
    # Where the target's columns are kept, each row of them is one group's results, stored transposed.
    results = target.rows().arranged((None, 0, None, 1) if 3 in axes else (0, 1, None, None))
    _reduce_planes(schedule, engine, [_planes(schedule, source, axes)], results)


def _each_plane(schedule: Schedule, engine: Planar, *regions: Region) -> None:
    *sources, target = (region.arranged(_PLANES) for region in regions)
    combine(schedule, engine, sources, target)


def softmax(schedule: Schedule, source: Region, axis: int, target: Region) -> None:
    x, exp = _planes(schedule, source, [axis]), NAMED["exp"]
    largest, inverse = (Region.fresh((x.shape[0], 1, 1)) for _ in range(2))
    shifted, powers = Region.fresh(x.shape), Region.fresh(x.shape)
    _reduce_planes(schedule, Planar("reduce", gather="max"), [x], largest.arranged(_PLANES))
    _each_plane(schedule, Planar("elementwise", second="negated_src2", scale=exp._before), x, largest, shifted)
    copy(schedule, shifted, powers, exp)
    _reduce_planes(schedule, Planar("reduce", finish="reciprocal"), [powers], inverse.arranged(_PLANES))
    with _result_planes(schedule, target, [axis]) as y:
        _each_plane(schedule, Planar("elementwise", "mul", "src2"), inverse, powers, y)


def _normalise(schedule: Schedule, source: Region, axes: Sequence[int], epsilon: float, target: Region) -> None:
    """Layer norm without its gain and offset."""
    x = _planes(schedule, source, axes)
    statistics, share = Region.fresh((x.shape[0], 2, 1)), 1 / prod(x.shape[1:])
    mean, gain = statistics.part(1, 0, 1), statistics.part(1, 1, 1)
    _reduce_planes(schedule, Planar("reduce", final_scale=share), [x], mean.arranged(_PLANES))
    variance = Planar("reduce", "sum_sqr", "src2", negate=True, final_scale=share, epsilon=epsilon, finish="rsqrt")
    _reduce_planes(schedule, variance, [mean, x], gain.arranged(_PLANES))
    with _result_planes(schedule, target, axes) as y:
        for index in pieces(x.shape, (MOST_CHANNELS, MOST_PIXELS, MOST_PIXELS)):
            a, b, result = (
                r.arranged((None, *_PLANES)) for r in (x.tile(index), statistics.tile(index[:1]), y.tile(index))
            )
            schedule.add(Draft(Planar("gain_offset", second="negated_src2"), a.shape, (a, b), result))


def layer_norm(
    schedule: Schedule,
    source: Region,
    axes: Sequence[int],
    epsilon: float,
    gain: Array | None,
    offset: Array | None,
    target: Region,
) -> None:
    stages = [(op, constant) for op, constant in (("mul", gain), ("add", offset)) if constant is not None]
    results = [*(Region.fresh(source.shape) for _ in stages), target]
    _normalise(schedule, source, axes, epsilon, results[0])
    for at, (op, constant) in enumerate(stages):
        combine(schedule, Planar("elementwise", op, "src2"), [results[at], constant_region(constant)], results[at + 1])
