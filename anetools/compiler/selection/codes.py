"""How a task reads and stores the codes of a quantised tensor. Storing rounds a half away from zero, and clamps."""

from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import numpy as np

from anetools.compiler.selection.filters import chip_number
from anetools.compiler.selection.movement import copy
from anetools.compiler.selection.pointwise import ELEMENTWISE, combine
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.activations import NAMED, Activation
from anetools.graph.quantisation import Quantisation, Requantize
from anetools.graph.values import FP16_MAX
from anetools.numerics.lut import IndexMode, Symmetry, half, half_bits

_LINEAR_MODES = (IndexMode.FROM_ZERO, IndexMode.CENTRED, IndexMode.UP_TO_ZERO)
_VALUES = Quantisation(1.0, 0, "float16")


class Storing(NamedTuple):
    """activation(value * gain + offset) is what the task stores."""

    activation: Activation | None
    gain: float = 1.0
    offset: float = 0.0


def storing(activation: Activation | None, codes: Quantisation | None) -> Storing | None:
    """How one task stores an activation's result as codes. None if it cannot."""
    if codes is None:
        return Storing(activation)
    if activation == NAMED["relu"] and codes.zero_point:
        is_clamped = codes.zero_point == np.iinfo(codes.dtype).min
        activation = None if is_clamped else Activation.clamp(0)
    if activation is None or not activation._lut:
        return Storing(activation, 1 / codes.scale, codes.zero_point)
    table = _giving_codes(activation, codes)
    return Storing(table) if table else None


def _giving_codes(activation: Activation, codes: Quantisation) -> Activation | None:
    """Nothing follows the LUT, so its own results take the scale and the zero point."""
    table = activation._lut
    assert table
    is_linear = table.index_mode in _LINEAR_MODES and (table.symmetry == Symmetry.NONE or not codes.zero_point)
    results = [half(word) / codes.scale for word in (*table.entries, table.left_slope, table.right_slope)]
    if not is_linear or activation._after != 1 or any(isfinite(y) and abs(y) > FP16_MAX / 2 for y in results):
        return None

    def coded(word: int, offset: float = codes.zero_point) -> int:
        return half_bits(half(word) / codes.scale + offset)

    table = table._replace(
        y_low=coded(table.y_low),
        y_high=coded(table.y_high),
        entries=tuple(map(coded, table.entries)),
        left_slope=coded(table.left_slope, 0),
        left_intercept=coded(table.left_intercept),
        right_slope=coded(table.right_slope, 0),
        right_intercept=coded(table.right_intercept),
    )
    return replace(activation, _lut=table, _name="", _parameters=())


def requantize(schedule: Schedule, op: Requantize, x: Region, target: Region) -> None:
    source, found = op.input_codes or _VALUES, storing(op.activation, op.result_codes)
    assert found
    activation, gain = found.activation, source.scale * found.gain
    if activation and activation._lut:
        scale = chip_number("scale", gain * activation._before)
        copy(schedule, x, target, activation, scale, float(-source.zero_point))
        return
    engine = ELEMENTWISE._replace(relu=activation is not None)
    if found.offset:
        bias = found.offset - source.zero_point * gain
        engine = engine._replace(pre_scale=chip_number("scale", gain), bias=chip_number("zero point", bias))
    else:
        engine = engine._replace(bias=float(-source.zero_point), scale=chip_number("scale", gain))
    combine(schedule, engine, [x], target)
