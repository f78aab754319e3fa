"""An activation LUT as a curve: where its knots lie, what range shows it best, and its values there."""

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.lut import IndexMode, Lut, Symmetry, half
from anetools.numerics.lut_unit import evaluate
from anetools.numerics.precision import EXACT
from anetools.specs.coefficients import ENTRIES

_FP16_MAX = float(np.finfo(np.float16).max)
# Where entry 0 lies, in steps of one entry. The other modes have it at 0.
_FIRST_KNOTS = {IndexMode.CENTRED: -16, IndexMode.UP_TO_ZERO: -32, IndexMode.RECIPROCAL: 32, IndexMode.LOG2: 32}
# These modes split off an exponent or an integer part, so their entries serve again and again.
REPEATING = {
    IndexMode.SQRT: (0, 4),
    IndexMode.RSQRT: (0.125, 4),
    IndexMode.RECIPROCAL: (0.25, 2),
    IndexMode.LOG2: (0.125, 2),
    IndexMode.EXP2: (-2, 2),
}
_WITHOUT_ENTRIES = (IndexMode.FRACTION, IndexMode.INTEGER_PART)


def knots(table: Lut) -> Array:
    """The inputs that fall on an entry, within the LUT's bounds. Where entries repeat, those next to 1."""
    mode = table.index_mode or IndexMode.FROM_ZERO
    x = np.ldexp(np.arange(ENTRIES) + float(_FIRST_KNOTS.get(mode, 0)), -max(table.index_scale, -64))
    used = (x >= half(table.x_low)) & (x <= half(table.x_high)) & (np.abs(x) <= _FP16_MAX)
    if mode in (IndexMode.SQRT, IndexMode.RSQRT):
        used &= x >= 0.5
    elif table.symmetry != Symmetry.NONE:
        used &= x >= 0
    # A LUT of two straight lines has its entries so close to 0 that they are one fp16.
    x = np.unique(x[used & (mode not in _WITHOUT_ENTRIES)].astype(np.float16)).astype(np.float64)
    return np.union1d(-x, x) if table.symmetry == Symmetry.ODD and mode not in REPEATING else x


def domain(table: Lut) -> tuple[float, float]:
    """The knots and the bounds near them, with a margin that shows what happens beyond."""
    if table.index_mode in REPEATING:
        return REPEATING[table.index_mode]
    marks = knots(table).tolist() or [0.0]
    reach = 8 * max(-marks[0], marks[-1], 1)
    marks += [bound for bound in map(half, (table.x_low, table.x_high)) if abs(bound) <= reach]
    margin = (max(marks) - min(marks)) / 5 or 3.0
    return max(min(marks) - margin, -_FP16_MAX), min(max(marks) + margin, _FP16_MAX)


def curve(table: Lut, x: Array) -> Array:
    """What the emulator's LUT unit gives, with gaps where that is infinite."""
    y = EXACT.store(evaluate(table, x.astype(np.float16).astype(np.float64), EXACT), "float16").astype(np.float64)
    return np.where(np.isfinite(y), y, np.nan)
