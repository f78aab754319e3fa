"""What differs in the arithmetic from one chip to the next: the order of the PE's sums.

The PE cuts a plane into units, and sums each through one tree of 11-bit adders. docs/accuracy.md gives the
published figures behind each unit.
"""

from typing import NamedTuple

Unit = tuple[tuple[int, ...], ...]
"""A block of rows and columns, with the lane of the tree that each of its elements enters."""

WHOLE_PATCH = 9
"""The `patch_width` of 512 columns."""

WIDE_PATCH = 8
"""From this `patch_width` on, a patch has too few rows for a unit of four, and each row is summed alone."""


def _four_runs(pitch: int) -> Unit:
    """Four rows of eight neighbours, whose lanes start `pitch` apart."""
    return tuple(tuple(range(row * pitch, row * pitch + 8)) for row in range(4))


def _side_by_side(unit: Unit) -> Unit:
    return (tuple(lane for row in unit for lane in row),)


class Arithmetic(NamedTuple):
    row_unit: Unit  # where the plane is one row
    plane_unit: Unit  # where it has several
    patch_unit: Unit | None = None  # in place of the row unit, in each whole patch of 512 columns


# A tree adds three neighbours at a time, so runs that start 9 lanes apart each have a tree to themselves.
M1_SUMS = Arithmetic(row_unit=(tuple(range(8)),), plane_unit=_four_runs(16), patch_unit=(tuple(range(32)),))
M4_SUMS = Arithmetic(row_unit=_side_by_side(_four_runs(9)), plane_unit=_four_runs(9))
