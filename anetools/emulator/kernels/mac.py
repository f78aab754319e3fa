"""What the NE's kernels share: exact products in float32, stored weights, and the read-out.

The product of two fp16 numbers has 22 bits, so it is exact in float32. While the magnitudes of some products add up to
less than SMALL, a sum that starts at the ANCHOR stays where the float32 numbers are the integers. One fused
multiply-add then both rounds a product to the grid and adds it, in any order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from anetools.emulator.kernels.compiler import kernel, reader, traced
from anetools.emulator.kernels.rounding import SMALLEST_NORMAL, push_half_away, round_11_bits, store, store_exact
from anetools.emulator.kernels.vectors import (
    DOUBLE,
    FLOAT,
    HAS_LANE_MASKS,
    INT32,
    INT64,
    WORD,
    Pointer,
    Vector,
    as_vector,
    fma,
    larger,
    repeat,
    splat,
    switch,
    where,
)
from anetools.emulator.replay.records import FP16, INT8, OFFSET, PALETTE, PALETTE4, PITCH, UINT8, AddInOrder
from anetools.numerics.mac import DROP_BELOW, GRID, RANGE

ANCHOR = 1.5 * 2**23
SMALL = 0.99 * 2.0**22  # the 1% covers the rounding of a bound and of the products

_NEVER_DROPPED = 2.0**DROP_BELOW / SMALLEST_NORMAL
_EXPANDED = 32 if HAS_LANE_MASKS else 16  # weights at once
_AHEAD = 4096  # bytes
_IN_ORDER = 32 if HAS_LANE_MASKS else 16  # positions at once


def in_steps(numbers: Vector) -> Vector:
    """fp16 numbers as one factor of the products: times GRID, and with the last bit set unless they are zero.

    That bit moves a product under 2**22 away from zero by less than half of its own last place, and by
    less than half a step. So rounding to nearest sends ties away from zero, and nothing else changes.
    """
    return where(numbers.equals(0.0), 0.0, ((numbers * GRID).view(INT32) | 1).view(FLOAT))


def drop_threshold(numbers: Vector, drops: Vector, unit: float = 1.0) -> Vector:
    """The least magnitude, in that unit, whose product with each number is not dropped."""
    integers, shift, bias = (INT32, 23, 127) if numbers.element == FLOAT else (INT64, 52, 1023)
    size = larger(abs(numbers), SMALLEST_NORMAL)
    # The threshold's exponent is a constant less the number's.
    of_one = splat(2.0**DROP_BELOW * unit, numbers.element, numbers.lanes).view(integers)
    threshold = of_one - ((size.view(integers) & -(1 << shift)) - (bias << shift))
    return where(size < drops.to(DOUBLE) * _NEVER_DROPPED, threshold.view(numbers.element), 0.0)


def add_kept(sums: Vector, a: Vector, b: Vector, is_kept: Vector) -> Vector:
    if HAS_LANE_MASKS:
        return where(is_kept, fma(a, b, sums), sums)
    return fma(where(is_kept, a, 0.0), b, sums)  # a bitwise AND is cheaper than a blend


def whole_steps(anchored: Vector) -> Vector:
    return anchored.view(INT32) - splat(ANCHOR, FLOAT, anchored.lanes).view(INT32)


def large_products(number: Vector, stepped: Vector, is_kept: Vector) -> Vector:
    """Rounded products of any size within the accumulator's range, at several times the cost."""
    return where(is_kept, push_half_away(number * (stepped.view(INT32) & ~1).view(FLOAT)), 0.0).to(INT32)


def read_out(totals: Vector, scale: Vector, floor: Vector) -> Vector:
    """The words of accumulators that include the bias."""
    size = abs(totals)
    exact = where(size >= 1 << 24, size & -128, size).to(FLOAT)  # what float32 would round cannot change 11 bits
    z = round_11_bits(exact).apply("copysign", totals.view(FLOAT))
    return store(round_11_bits(larger(z * scale, floor)))


def _expand(stored: Pointer, per_byte: int, count: Vector, room: Pointer, words_of: Callable[[Vector], Vector]) -> None:
    def whole_vector(at: Vector) -> list[Vector]:
        (stored + at // per_byte + _AHEAD).prefetch()
        (room + at).save(words_of((stored + at // per_byte).load(_EXPANDED // per_byte)))
        return [at + _EXPANDED]

    (last,) = repeat(lambda at: at + _EXPANDED < count, whole_vector, as_vector(0))
    rest = (stored + last // per_byte).load_first((count - last + per_byte - 1) // per_byte, _EXPANDED // per_byte)
    (room + last).save(words_of(rest))


@traced
def weight_words(weights: Any, block: Pointer, term: Vector, terms: Vector, room: Pointer) -> Pointer:
    """Some terms of a block as fp16 words: where they are stored, or else expanded in the room."""
    stored, first, count = weights.data + block[OFFSET], term * block[PITCH], terms * block[PITCH]

    def from_palette() -> None:
        palette = (weights.palettes + block[PALETTE]).load(16).pick(lane % 16 for lane in range(_EXPANDED))

        def entries(data: Vector) -> Any:
            pairs = data.to(INT32, signed=False)
            return palette.look_up(((pairs | pairs << 12) & 0x000F000F).view(WORD))

        _expand(stored + first // 2, 2, count, room, entries)

    def from_integers(signed: bool) -> None:
        _expand(
            stored + first, 1, count, room, lambda codes: store_exact(codes.to(INT32, signed).to(FLOAT) * weights.step)
        )

    ways = {INT8: partial(from_integers, True), UINT8: partial(from_integers, False)}
    switch(weights.format, {FP16: lambda: None, PALETTE4: from_palette, **ways})
    return Pointer.at(where(weights.format.equals(FP16), (stored.view(WORD) + first).address, room.address), WORD)


_read_in_order = reader(AddInOrder)
_load_sums = traced(lambda sums, count: _saturated(sums.load_first(count, _IN_ORDER)))
_save_sums = traced(Pointer.save_first)


def _saturated(sums: Vector) -> Vector:
    """Make the sums that have left the range infinite, which no later term can undo."""
    return where(sums >= RANGE, float("inf"), where(sums < -RANGE, float("-inf"), sums))


@traced
def _add_term(sums: Vector, inputs: Pointer, count: Vector, weight: Vector, drops: Vector) -> Vector:
    x = inputs.load_first(count, _IN_ORDER)
    products = push_half_away(x * (weight * GRID)).apply("trunc")
    return _saturated(sums + where(abs(x) >= drop_threshold(weight, drops), products, 0.0))


@kernel(AddInOrder)
def add_in_order(record: int, first: int, stop: int, _: int) -> int:
    call = _read_in_order(record)
    for position in range(0, call.positions, _IN_ORDER):
        count = call.positions - position
        for job in range(first, stop):
            inputs = call.inputs + (job // call.outputs * call.terms * call.positions + position)
            own = call.sums + (job * call.positions + position)
            sums = _load_sums(own, count)
            for term in range(call.terms):
                weight = call.weights[job * call.terms + term]
                sums = _add_term(sums, inputs + term * call.positions, count, weight, call.drops)
            _save_sums(own, count, sums)
    return 0
