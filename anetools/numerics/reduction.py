"""How the PE sums a plane and finishes the total, as their readable definition.

The plane is cut into units. Each goes through a tree of 11-bit adders, and the units' results are added exactly.
"""

from enum import StrEnum
from functools import cache

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.arithmetic import round_11_bits, round_half_away
from anetools.specs.arithmetic import WHOLE_PATCH, WIDE_PATCH, Arithmetic, Unit


class Finish(StrEnum):
    """A reduction's last step."""

    NONE = "none"
    RECIPROCAL = "reciprocal"
    RSQRT = "rsqrt"
    SQRT = "sqrt"


def regions(arithmetic: Arithmetic, rows: int, columns: int, patch_width: int) -> list[tuple[slice, Unit]]:
    """The ranges of a plane's columns, each with the unit that it is cut into."""
    if rows > 1 and patch_width < WIDE_PATCH:
        return [(slice(0, columns), arithmetic.plane_unit)]
    found, patched = [], 0
    if arithmetic.patch_unit and patch_width >= WHOLE_PATCH:
        patched = columns - columns % (1 << WHOLE_PATCH)
        found.append((slice(0, patched), arithmetic.patch_unit))
    found.append((slice(patched, columns), arithmetic.row_unit))
    return [(span, unit) for span, unit in found if span.start < span.stop]


def tree(lanes: Array) -> Array:
    """Add neighbours on the first axis three at a time, rounding after each addition, until one is left."""
    while len(lanes) > 1:
        lanes = np.concatenate([lanes, np.zeros((-len(lanes) % 3, *lanes.shape[1:]))])
        lanes = round_11_bits(round_11_bits(lanes[0::3] + lanes[1::3]) + lanes[2::3])
    return np.asarray(lanes[0])


def unit_sums(planes: Array, unit: Unit) -> Array:
    """[..., rows, columns] as the sum of each unit. Zeros fill the units at the edges."""
    lane_of = np.array(unit)
    height, width = lane_of.shape
    *outer, rows, columns = planes.shape
    lanes = np.zeros((lane_of.max() + 1, *outer, -(-rows // height), -(-columns // width)))
    for (row, column), lane in np.ndenumerate(lane_of):
        elements = planes[..., row::height, column::width]
        lanes[lane, ..., : elements.shape[-2], : elements.shape[-1]] = elements
    return tree(lanes)


@np.errstate(divide="ignore", invalid="ignore")
def true_finish(kind: Finish, z: Array) -> Array:
    """The function that a finish stands for. A root of a negative number is 0, as the tables give on the device."""
    z = z + 0.0  # so that the reciprocal of -0 is +infinity
    if kind == Finish.NONE:
        return z
    if kind == Finish.RECIPROCAL:
        return 1 / z
    return np.where(z < 0, 0.0, np.sqrt(z) if kind == Finish.SQRT else 1 / np.sqrt(z))


def finish(kind: Finish, z: Array) -> Array:
    """A finish of 11-bit numbers. The reciprocal and its root are straight lines, so rsqrt(1) is 0.99951."""
    if kind in (Finish.NONE, Finish.SQRT):
        return true_finish(kind, z)
    fraction, exponent = np.frexp(np.abs(z))
    exponent -= 1  # of the mantissa from 1 to 2
    mantissa = (fraction * 2048 - 1024).astype(np.intp)
    if kind == Finish.RECIPROCAL:
        y = np.copysign(np.ldexp(_reciprocals().take(mantissa, mode="clip"), -exponent), z)
        return np.where(z == 0, np.inf, y)
    y = np.ldexp(_reciprocal_roots().take(mantissa + 1024 * (exponent % 2), mode="clip"), -(exponent // 2))
    return np.where(z > 0, y, np.where(z == 0, np.inf, 0.0))


@cache
def _reciprocals() -> Array:
    return _lines(1, -1.0, segments=32, value_grid=2.0**-13, slope_grid=2.0**-6)


@cache
def _reciprocal_roots() -> Array:
    """For an even exponent, and then for an odd one."""
    halves = [_lines(factor, -0.5, segments=16, value_grid=2.0**-12, slope_grid=2.0**-5) for factor in (1, 2)]
    return np.concatenate(halves)


def _lines(factor: int, power: float, *, segments: int, value_grid: float, slope_grid: float) -> Array:
    """The chip's (factor * m) ** power for each 11-bit m from 1 to 2: a chord through two points of m's segment."""
    m = 1 + np.arange(1024) / 1024
    middle = (np.floor(m * segments) + 0.5) / segments
    reach = 1 / (segments * np.sqrt(8))
    left, right = (factor * (middle - reach)) ** power, (factor * (middle + reach)) ** power
    value = round_half_away((left + right) / 2 / value_grid) * value_grid
    slope = round_half_away((left - right) / (2 * reach) / slope_grid) * slope_grid
    return round_11_bits(value - slope * (m - middle))
