"""What a trace says of the MAC: how many products it dropped, and why a sum overflowed."""

from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.context import TILE
from anetools.isa.strided import tiles
from anetools.numerics import mac
from anetools.numerics.fp16 import every_fp16, widen

_LOWEST = -14
_CLASSES = 32  # one for each exponent, and the last for zero


def _histograms(operands: Array, classes: Array) -> Array:
    """[..., term axes] as [term, class]: how many operands of each term have each exponent."""
    terms = prod(operands.shape[-3:])
    counts = np.zeros(terms * _CLASSES, np.int64)
    for tile in tiles(operands.shape[:-3], max(16 * TILE // terms, 1)):
        bins = classes[operands[tile].view(np.uint16)].reshape(-1, terms) + np.arange(terms) * _CLASSES
        counts += np.bincount(bins.reshape(-1), minlength=len(counts))
    return counts.reshape(terms, _CLASSES)


def dropped_products(windows: Array, weights: Array) -> int:
    """How many products of two non-zero operands the drop rule removes. Both arrays lead with the unit."""
    numbers = widen(every_fp16())
    classes = np.where(numbers == 0, _CLASSES - 1, mac.exponents(numbers) - _LOWEST)
    exponent = np.append(np.arange(_CLASSES - 1) + _LOWEST, np.inf)
    drops = (exponent[:, None] + exponent < mac.DROP_BELOW).astype(np.int64)
    pairs = zip(windows, weights, strict=True)
    return sum(int((_histograms(x, classes) @ drops * _histograms(w, classes)).sum()) for x, w in pairs)


def explain_overflow(inputs: Array, weights: Array, bias: float, drops: bool) -> str:
    terms = mac.products(widen(inputs).reshape(-1), widen(weights).reshape(-1), drops)
    partial = np.cumsum(np.append(bias * mac.GRID, terms))
    outside = (partial < -mac.RANGE) | (partial >= mac.RANGE)
    at = int(outside.argmax()) if outside.any() else len(terms)
    step = f"at term {at} of {len(terms)}" if at else "with the bias"
    total = partial[at] / mac.GRID
    return f"the sum reaches {total:g} {step}, and the Q16.16 accumulator holds only -32768 to just under 32768"
