"""Apple's activation LUTs by name, and the name of a LUT."""

from math import inf

import numpy as np

from anetools.numerics.lut import ONLY_LINES, IndexMode, Lut, Symmetry, half
from anetools.specs.coefficients import ENTRIES
from anetools.specs.tables import TABLE_WORDS


def _lut(text: str) -> Lut:
    x_low, x_high, y_low, y_high, *rest = (int(word, 16) for word in text.split())
    left_slope, left_intercept, right_slope, right_intercept, index_scale, control = rest[ENTRIES:]
    lines = left_slope, left_intercept, right_slope, right_intercept
    index_scale = int(np.uint16(index_scale).view(np.int16))
    return Lut(x_low, x_high, y_low, y_high, tuple(rest[:ENTRIES]), *lines, index_scale, control)


KNOWN_LUTS = {name: _lut(words) for name, words in TABLE_WORDS.items()}
_NAMES = {table: name for name, table in KNOWN_LUTS.items()}


def lut_name(table: Lut) -> str | None:
    """For one of Apple's LUTs, word for word, and for any clamp or leaky ReLU."""
    return _NAMES.get(table) or _name_of_lines(table)


def _name_of_lines(table: Lut) -> str | None:
    if (table.index_scale, table.index_mode, table.symmetry) != (ONLY_LINES, IndexMode.CENTRED, Symmetry.NONE):
        return None
    low, high, slope = half(table.x_low), half(table.x_high), half(table.left_slope)
    if half(table.left_intercept) or half(table.right_intercept) or half(table.right_slope) != 1:
        return None
    at_zero = half(table.entries[len(table.entries) // 2])
    if low >= high or half(table.y_high) != high or (low < 0 < high and at_zero):
        return None
    if slope == 1 and half(table.y_low) == low:
        return "relu6" if (low, high) == (0, 6) else f"clamp({low:.4g}, {high:.4g})"
    return f"leaky_relu({slope:.4g})" if (low, high) == (-inf, inf) else None
