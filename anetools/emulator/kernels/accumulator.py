"""Adding products to accumulators exactly, in three ways: the smaller the sums, the faster.

`totals` [outputs, LANES] holds accumulators as float64 counts of grid steps, infinite after an overflow.
A `panel` [2, terms, LANES] holds each term's inputs and their drop thresholds. `weights` is flat, with
the values of `as_weights`. The product of two fp16 numbers has 22 bits, so it is exact in float32.
"""

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.compiler import HAS_LANE_MASKS, LANES, inline
from anetools.emulator.kernels.memory import broadcast, load, prefetch, save
from anetools.emulator.kernels.rounding import push_half_away, round_11_bits, store_float64
from anetools.emulator.kernels.vectors import (
    Vector,
    convert,
    fma,
    lanes_where,
    larger,
    lowest_bit,
    magnitude,
    smaller,
    splat,
    truncate,
    view,
    where,
)
from anetools.numerics.mac import DROP_BELOW, GRID, OVERFLOWED, RANGE

TILE = 4
"""How many outputs `add_small` serves at once."""

INPUT, THRESHOLD = 0, 1

# Limits on a bound for sums of magnitudes. The 1% covers the rounding of the bound and of the products.
SMALL = 0.99 * 2.0**22
IN_RANGE = 0.99 * 2.0**31

_WEIGHTS_IN_A_LINE = 16  # of the cache
_SPAN = 64  # terms in a set, which is the bits of an int64
_ANCHOR = np.float32(1.5 * 2**23)  # within 2**22 of it, the float32 numbers are the integers
_SMALLEST_NORMAL = 2.0**-14
_EXPONENT_FIELD = 0xFF << 23
_NEVER_DROPPED = 2.0**DROP_BELOW / _SMALLEST_NORMAL
_THRESHOLD_OF_ONE = 2.0**DROP_BELOW * GRID


@inline
def as_weights(numbers: Vector) -> Vector:
    """fp16 numbers as float32 weights: times GRID, and with the last bit set unless they are zero.

    That bit moves a product under 2**22 away from zero by less than half of its own last place, and by
    less than half a step. So rounding to nearest sends ties away from zero, and nothing else changes.
    """
    return where(magnitude(numbers) > 0, view(view(numbers * GRID, np.int32) | 1, np.float32), 0)


@inline
def drop_threshold(inputs: Vector, drops: bool) -> Vector:
    """The least magnitude of a weight, times GRID, whose product with each input is not dropped."""
    size = larger(magnitude(inputs), _SMALLEST_NORMAL)
    exponent = view(size, np.int32) & _EXPONENT_FIELD
    reciprocal = view(splat(np.int32(254 << 23)) - exponent, np.float32)
    return where(size < np.float32(_NEVER_DROPPED * drops), reciprocal * _THRESHOLD_OF_ONE, 0)


@inline
def _add_product(sums: Vector, inputs: Vector, thresholds: Vector, weight: Vector) -> Vector:
    kept = magnitude(weight) >= thresholds
    if HAS_LANE_MASKS:
        return where(kept, fma(inputs, weight, sums), sums)
    return fma(where(kept, inputs, 0), weight, sums)  # a bitwise AND is cheaper than a blend


@inline
def _add_to_total(totals: Array, output: int, sums: Vector) -> None:
    save(totals, (output, 0), load(totals, (output, 0)) + sums)


@inline
def _may_drop(guards: Array, start: int, stop: int, weights: Array, at: int, pitch: int) -> int:
    """The set of terms, counted from `start`, in which one of a tile's weights is under the guard.

    This is the first look at the weights, so it also sends for those of the next tile.
    """
    found = 0
    for term in range(start, stop, LANES):
        least = splat(np.float32(np.inf))
        for output in range(TILE):
            least = smaller(least, magnitude(load(weights, at + output * pitch + term)))
            for line in range(0, LANES, _WEIGHTS_IN_A_LINE):
                prefetch(weights, at + (TILE + output) * pitch + term + line)
        found |= lanes_where(least < load(guards, term)) << (term - start)
    return found


@inline
def add_small(
    totals: Array, output: int, panel: Array, guards: Array, terms: range, weights: Array, at: int, pitch: int
) -> None:
    """Add terms to a tile of outputs, whose weights start at `at` and lie `pitch` apart.

    The magnitudes must add up to less than SMALL. A sum that starts at the anchor then stays where only
    integers exist, and one fused multiply-add both rounds a product and adds it, in any order. The drop rule
    costs twice as much again, so it is applied only to the terms that need it: a term's guard is the largest
    threshold of its inputs that are not zero.
    """
    first = second = third = fourth = splat(_ANCHOR)
    for start in range(terms.start, terms.stop, _SPAN):
        stop = min(start + _SPAN, terms.stop)
        span = (2 << (stop - start - 1)) - 1
        guarded = span & _may_drop(guards, start, stop, weights, at, pitch)
        plain = span & ~guarded
        while guarded:
            term, guarded = start + lowest_bit(guarded), guarded & (guarded - 1)
            inputs, thresholds = load(panel, (INPUT, term, 0)), load(panel, (THRESHOLD, term, 0))
            first = _add_product(first, inputs, thresholds, broadcast(weights, at + term))
            second = _add_product(second, inputs, thresholds, broadcast(weights, at + pitch + term))
            third = _add_product(third, inputs, thresholds, broadcast(weights, at + 2 * pitch + term))
            fourth = _add_product(fourth, inputs, thresholds, broadcast(weights, at + 3 * pitch + term))
        while plain:
            term, plain = start + lowest_bit(plain), plain & (plain - 1)
            inputs = load(panel, (INPUT, term, 0))
            first = fma(inputs, broadcast(weights, at + term), first)
            second = fma(inputs, broadcast(weights, at + pitch + term), second)
            third = fma(inputs, broadcast(weights, at + 2 * pitch + term), third)
            fourth = fma(inputs, broadcast(weights, at + 3 * pitch + term), fourth)
    _add_to_total(totals, output, convert(first - _ANCHOR, np.float64))
    _add_to_total(totals, output + 1, convert(second - _ANCHOR, np.float64))
    _add_to_total(totals, output + 2, convert(third - _ANCHOR, np.float64))
    _add_to_total(totals, output + 3, convert(fourth - _ANCHOR, np.float64))


@inline
def _products(panel: Array, term: int, weights: Array, at: int) -> Vector:
    """Numbers that truncate to a term's products, however large."""
    weight = view(view(broadcast(weights, at + term), np.int32) & ~1, np.float32)
    kept = magnitude(weight) >= load(panel, (THRESHOLD, term, 0))
    return where(kept, push_half_away(load(panel, (INPUT, term, 0)) * weight), 0)


@inline
def add_in_range(totals: Array, output: int, panel: Array, terms: range, weights: Array, at: int) -> None:
    """Add terms that cannot overflow to one output."""
    sums = splat(np.int32(0))
    for term in terms:
        sums = sums + convert(_products(panel, term, weights, at), np.int32)
    _add_to_total(totals, output, convert(sums, np.float64))


@inline
def saturate(sums: Vector) -> Vector:
    """Make the sums that have left the range infinite, which no later term can undo."""
    return where(sums >= RANGE, np.inf, where(sums < -RANGE, -np.inf, sums))


@inline
def add_any(totals: Array, output: int, panel: Array, terms: range, weights: Array, at: int) -> None:
    """Add terms to one output, watching every partial sum for overflow."""
    sums = load(totals, (output, 0))
    for term in terms:
        sums = saturate(sums + convert(truncate(_products(panel, term, weights, at)), np.float64))
    save(totals, (output, 0), sums)


@inline
def read_out(sums: Vector, scale: Vector, floor: float) -> Vector:
    """The fp16 words of max(z * scale, floor), from saturated sums that include the bias."""
    z = larger(smaller(round_11_bits(sums) * (1 / GRID), OVERFLOWED), -OVERFLOWED)
    return store_float64(larger(z * scale, floor))
