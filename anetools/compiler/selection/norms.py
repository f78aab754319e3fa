"""Softmax and layer norm, in the steps that Apple's compiler gives them."""

from collections.abc import Sequence
from math import prod

from anetools.base.arrays import Array
from anetools.compiler.selection.axes import column_beside, tasks_over
from anetools.compiler.selection.gains import affine, offset_and_gain, offset_form
from anetools.compiler.selection.movement import add_unweighted, along, copy, roles_for
from anetools.compiler.selection.pointwise import ELEMENTWISE, combine
from anetools.compiler.selection.reduction import (
    SUM,
    Plane,
    as_four_rows,
    plane_for,
    planes_of,
    reduce_planes,
    result_planes,
)
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule, constant_region
from anetools.graph.activations import NAMED, Activation
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Gather, Neural, NeuralMode, PlanarOp, Second, Window
from anetools.numerics.reduction import Finish

_MAX_NEURAL_REDUCTION = 2048  # Apple's form is known at 256. Far beyond, the accumulator drops too many small terms
_EXP = NAMED["exp"]
_SHIFT = ELEMENTWISE._replace(second=Second.NEGATED_SRC2, scale=_EXP._before)
_PRODUCT = ELEMENTWISE._replace(op=PlanarOp.MUL, second=Second.SRC2)


def sums_in_neural_engine(shape: Sequence[int], axis: int) -> bool:
    """Whether a softmax leaves its axis as the channels, over which the NE finds the maximum and the sum."""
    return axis % len(shape) == len(shape) - 3 and 1 < shape[axis] <= _MAX_NEURAL_REDUCTION


def softmax(schedule: Schedule, source: Region, axis: int, target: Region) -> None:
    axis %= len(source.shape)
    if sums_in_neural_engine(source.shape, axis):
        _softmax_of_channels(schedule, source, axis, target)
        return
    plane = Plane(tuple(each for each in range(len(source.shape)) if each != axis), (), (), axis)
    x = planes_of(schedule, source, plane)
    largest, inverse = (Region.fresh((*x.shape[:-1], 1)) for _ in range(2))
    reduce_planes(schedule, SUM._replace(gather=Gather.MAX), [x], largest)
    powers = _powers(schedule, x, largest)
    terms = as_four_rows(schedule, powers) if axis == len(source.shape) - 1 else powers
    reduce_planes(schedule, SUM._replace(finish=Finish.RECIPROCAL), [terms], inverse)
    with result_planes(schedule, target, plane) as y:
        combine(schedule, _PRODUCT, [inverse, powers], y)


def _powers(schedule: Schedule, x: Region, largest: Region) -> Region:
    shifted, powers = (Region.fresh(x.shape, column=x.column) for _ in range(2))
    combine(schedule, _SHIFT, [x, largest], shifted)
    copy(schedule, shifted, powers, _EXP)
    return powers


def _softmax_of_channels(schedule: Schedule, x: Region, axis: int, target: Region) -> None:
    x = along(schedule, x, column_beside(x.shape, axis, x.column))
    powers = _powers(schedule, x, _over_channels(schedule, NeuralMode.MAX, x, axis, None))
    inverse = _over_channels(schedule, NeuralMode.SUM, powers, axis, NAMED["reciprocal"])
    combine(schedule, _PRODUCT, [inverse, powers], target)


def _over_channels(schedule: Schedule, mode: NeuralMode, x: Region, axis: int, activation: Activation | None) -> Region:
    result = Region.fresh([1 if each == axis else extent for each, extent in enumerate(x.shape)], column=x.column)
    for shape, (source, y) in tasks_over((x, result), x.shape, {CHANNEL: axis, COLUMN: x.column}):
        engine = Neural(mode, 1, shape[CHANNEL], mode == NeuralMode.MAX, Window((shape[ROW], shape[COLUMN])))
        add_unweighted(schedule, engine, source, y, activation)
    return result


def normalise(schedule: Schedule, source: Region, axes: Sequence[int], epsilon: float, target: Region) -> None:
    """Layer norm without its gain and offset. The differences from the mean and their squares are never stored."""
    plane = plane_for(schedule, source.shape, axes)
    x, kept = planes_of(schedule, source, plane), len(plane.kept)
    statistics = Region.fresh((*x.shape[:kept], 1, 2, 1))
    mean, gain = (statistics.part(kept + 1, row, 1) for row in (0, 1))
    average = SUM._replace(final_scale=1 / prod(x.shape[kept:]))
    reduce_planes(schedule, average, [x], mean)
    variance = average._replace(op=PlanarOp.SUM_SQR, second=Second.SRC2, negate=True, epsilon=epsilon)
    reduce_planes(schedule, variance._replace(finish=Finish.RSQRT), [mean, x], gain)
    with result_planes(schedule, target, plane) as y:
        roles = {ROW: kept + 1, **roles_for(kept + 2, y)}
        offset_and_gain(schedule, Second.NEGATED_SRC2, x, mean, y, roles)


def layer_norm(
    schedule: Schedule,
    source: Region,
    axes: Sequence[int],
    epsilon: float,
    gain: Array | None,
    offset: Array | None,
    target: Region,
    feeds_linear: bool,
) -> None:
    gains = None if gain is None or offset is None else offset_form(gain, offset)
    if gains:
        unit = Region.fresh(source.shape, column=target.column)
        normalise(schedule, source, axes, epsilon, unit)
        affine(schedule, unit, gains, target, None, feeds_linear)
        return
    stages = [(op, constant) for op, constant in ((PlanarOp.MUL, gain), (PlanarOp.ADD, offset)) if constant is not None]
    results = [*(Region.fresh(source.shape, column=target.column) for _ in stages), target]
    normalise(schedule, source, axes, epsilon, results[0])
    for at, (op, constant) in enumerate(stages):
        combine(
            schedule,
            ELEMENTWISE._replace(op=op, second=Second.SRC2),
            [results[at], constant_region(constant)],
            results[at + 1],
        )
