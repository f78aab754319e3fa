"""An offset and a gain for each channel, in one task: (x + offset) * gain."""

from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.selection.axes import Roles, column_beside, tasks_over
from anetools.compiler.selection.movement import along, copied
from anetools.compiler.selection.pointwise import activate
from anetools.compiler.selection.region import ONE_ROW, Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, cores_for
from anetools.graph.activations import Activation
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import (
    CHANNEL,
    COLUMN,
    GROUP,
    ROW,
    Kernel,
    Neural,
    NeuralMode,
    Nonlinear,
    Planar,
    PlanarKind,
    Second,
    Window,
)

_MAX_NEURAL_CHANNELS = 4096  # whose smallest tile always fits L2
_MAX_NEURAL_OFFSET = 2**14  # leaves x as much of the accumulator's range


class Gains(NamedTuple):
    """x * gain + offset as Apple's compiler stores it, for (x + offset / gain) * gain."""

    axis: int  # along which they vary, from the end
    quotients: Array
    gains: Array


def offset_form(gain: Array, offset: Array) -> Gains | None:
    """Of fp16 constants. None unless they vary along one axis, and every quotient is within fp16."""
    gain, offset = np.broadcast_arrays(gain, offset)
    axes = [axis - gain.ndim for axis, extent in enumerate(gain.shape) if extent > 1]
    with np.errstate(all="ignore"):
        quotients = (offset.ravel().astype(np.float64) / gain.ravel()).astype(np.float16)
    is_finite = np.isfinite(quotients).all() and np.isfinite(gain).all()
    return Gains(axes[0], quotients, gain.ravel()) if len(axes) == 1 and is_finite else None


def offset_and_gain(schedule: Schedule, second: Second, x: Region, offsets: Region, y: Region, roles: Roles) -> None:
    """(x ± offset) * gain, with one pair for each channel and group. Each gain lies one row after its offset."""
    for shape, (source, pairs, result) in tasks_over((x, offsets, y), x.shape, roles):
        steps = (*pairs.steps[:ROW], ONE_ROW, pairs.steps[COLUMN])
        pairs = pairs.part(ROW, 0, 2)._replace(steps=steps)
        schedule.add(Draft(Planar(PlanarKind.GAIN_OFFSET, second=second), shape, (source, pairs), result))


def affine(
    schedule: Schedule, x: Region, gains: Gains, target: Region, activation: Activation | None, feeds_linear: bool
) -> None:
    """Figures of the M4 and M5 show it in the NE ahead of one linear layer, and those of the M5 ahead of a LUT."""
    quirks = schedule.chip.traits.quirks
    fits = len(gains.gains) <= _MAX_NEURAL_CHANNELS and np.abs(gains.quotients).max() < _MAX_NEURAL_OFFSET
    if fits and (quirks.gain_joins_table if activation else feeds_linear and quirks.gain_joins_linear):
        _in_neural_engine(schedule, x, gains, activation, target)
        return
    result = Region.fresh(x.shape, column=target.column) if activation else target
    _in_planar_engine(schedule, x, gains, result)
    if activation:
        activate(schedule, result, activation, target)


def _in_planar_engine(schedule: Schedule, x: Region, gains: Gains, target: Region) -> None:
    """The PE takes their axis as its channels, and reads or writes transposed where that is a column."""
    rank = len(x.shape)
    axis = gains.axis % rank
    column = column_beside(x.shape, axis, x.column if target.column == axis else target.column) % rank
    if x.column != axis:
        x = along(schedule, x, column)
    # Apple's compiler copies them to L2 too, on H13.
    pairs = copied(schedule, constant_region(np.stack([gains.quotients, gains.gains])))
    offsets = pairs.arranged([3 if each == axis else None for each in range(rank)])
    offset_and_gain(schedule, Second.SRC2, x, offsets, target, {CHANNEL: axis, COLUMN: column})


def _in_neural_engine(schedule: Schedule, x: Region, gains: Gains, table: Activation | None, target: Region) -> None:
    """The quotients and gains are the biases and scales of a unity kernel, so x passes through the accumulator."""
    axis, nonlinear = gains.axis % len(x.shape), Nonlinear.LUT if table else Nonlinear.NONE
    x = along(schedule, x, column_beside(x.shape, axis, x.column if target.column == axis else target.column))
    for shape, (source, y) in tasks_over((x, target), x.shape, {CHANNEL: axis, COLUMN: x.column}):
        groups, channels = shape[GROUP], shape[CHANNEL]
        layout = Layout(groups, channels, 1, cores_for(channels), 1, table=bool(table), scale=True, bias=True)
        scale, bias = (np.tile(each, groups) for each in (gains.gains, gains.quotients))
        constant = schedule.pack(layout, Coefficients(table._lut if table else None, scale=scale, bias=bias))
        window, kernel = Window((shape[ROW], shape[COLUMN])), Kernel(layout)
        engine = Neural(NeuralMode.SUM, channels, 1, True, window, kernel, activation=nonlinear, cores=layout.cores)
        schedule.add(Draft(engine, shape, (source,), y, constant))
