"""The PE's kernels: a formula of up to three tensors, stored or reduced.

In a sum, lanes are units: a row of units is formed, and then a vector of trees is added at once.
"""

from functools import partial
from math import inf
from typing import Any

from anetools.emulator.kernels.compiler import inline, kernel, least, reader, rooms, traced
from anetools.emulator.kernels.moves import LANES, element_at, find_tile
from anetools.emulator.kernels.rounding import is_infinite, round_11_bits, store, widen
from anetools.emulator.kernels.vectors import (
    DOUBLE,
    FLOAT,
    INT64,
    WORD,
    Pointer,
    Vector,
    as_vector,
    branch,
    first_lanes,
    joined,
    larger,
    smaller,
    splat,
    switch,
    where,
)
from anetools.emulator.replay import records
from anetools.emulator.replay.records import MAX_TREE_NODES, MAX_UNIT_COLUMNS, MAX_UNIT_ROWS, RUN, Combine, Reduce
from anetools.numerics.fp16 import INFINITY, INFINITY_WORD
from anetools.numerics.masks import MASK_LEVEL

_UNITS = 16
_AHEAD = 1024  # words
_PITCH = _UNITS * MAX_UNIT_COLUMNS + LANES + RUN  # of the rows of elements

_read_combine, _read_reduce = reader(Combine), reader(Reduce)
_rooms = rooms((FLOAT, MAX_TREE_NODES * _UNITS), (FLOAT, MAX_UNIT_ROWS * _PITCH))


@traced
def _row(elements: Any, index: tuple[Vector, ...], down: Vector) -> tuple[Pointer, ...]:
    """Where each operand's row starts, so many rows below an index."""
    return tuple(element_at(each, index) + each.strides[-2] * down for each in elements[:3])


def _form(elements: Any, row: tuple[Pointer, ...], column: Vector, count: Vector, lanes: int) -> tuple[Vector, ...]:
    """`Formula.apply` from a column on, and its first two operands."""

    def operand(number: int) -> Any:
        first = row[number]
        (first + column * elements[number].strides[-1] + _AHEAD).prefetch(lanes)
        return branch(
            elements[number].strides[-1] > 0,
            lambda: widen((first + column).load_first(count, lanes)),
            lambda: widen(splat(first[0], WORD, lanes)),
        )

    def computed() -> tuple[Vector, Vector]:
        b = branch(elements.tensors > 1, lambda: operand(1), lambda: splat(1.0, FLOAT, lanes))
        x, y = (
            branch(elements.first.equals(1.0), lambda: a, lambda: round_11_bits(a * elements.first)),
            b * elements.second,
        )
        ops = {
            records.ADD: lambda: x + y,
            records.MULTIPLY: lambda: x * y,
            records.SUM_SQUARE: lambda: round_11_bits(x + y) * round_11_bits(x + y),
            records.MAXIMUM: lambda: larger(x, y),
            records.MINIMUM: lambda: smaller(x, y),
        }
        plain = round_11_bits(switch(elements.op, ops))
        scaled = branch(elements.scale.equals(1.0), lambda: plain, lambda: round_11_bits(plain * elements.scale))
        gained = branch(elements.tensors > 2, lambda: round_11_bits(scaled * operand(2)), lambda: scaled)

        def bounded() -> Vector:
            return smaller(larger(where(elements.absolute > 0, abs(gained), gained), elements.low), elements.high)

        is_bounded = (elements.absolute > 0) | (elements.low > -inf) | (elements.high < inf)
        return branch(is_bounded, bounded, lambda: gained), b

    a = operand(0)
    values, b = branch(elements.op.equals(records.COPY), lambda: (a, a), computed)
    return values, a, b


def _combine_lanes(
    elements: Any, row: tuple[Pointer, ...], out: Pointer, column: Vector, count: Vector, lanes: int
) -> Any:
    values, a, b = _form(elements, row, column, count, lanes)
    words = store(values)
    (out + column + _AHEAD).prefetch(lanes)
    (out + column).save_first(count, words)

    def flags() -> Vector:
        minus = where(smaller(a, b) > MASK_LEVEL, splat(records.MINUS_INFINITY, WORD, lanes), records.MASKED_INFINITY)
        each = where(words.equals(INFINITY_WORD), records.PLUS_INFINITY, minus)
        return where(is_infinite(words) & first_lanes(count, lanes), each, 0).across("or").to(INT64)

    return branch(is_infinite(words).any(), flags, lambda: as_vector(0))


@traced
def _combine_run(elements: Any, row: tuple[Pointer, ...], out: Pointer, column: Vector, count: Vector) -> Any:
    """The more lanes, the less the formula's branches cost, but short rows would leave them idle."""
    run = partial(_combine_lanes, elements, row, out, column, count)
    return branch(count > LANES, lambda: run(2 * LANES), lambda: run(LANES))


_find_tile, _element_at = traced(find_tile), traced(element_at)


@kernel(Combine)
def combine(record: int, first: int, stop: int, _: int) -> int:
    call, flags = _read_combine(record), 0
    elements = call.elements
    for job in range(first, stop):
        rows, columns, corner = _find_tile(call.tiling, job)
        for down in range(rows):
            row, out = _row(elements, corner, down), _element_at(call.out, corner) + down * call.out.strides[4]
            for column in range(0, columns, 2 * LANES):
                flags |= _combine_run(elements, row, out, column, columns - column)
    return flags


_zeros = traced(lambda: splat(0.0, DOUBLE, _UNITS))
_lowest = traced(lambda: splat(-inf, FLOAT, LANES))
_clear = traced(lambda numbers: numbers.save(splat(0.0, FLOAT, _UNITS)))


@traced
def _take(call: Any, row: Any, column: Vector, count: Vector, numbers: Pointer, best: Vector) -> Any:
    """Put elements among the numbers of a sum, or else hold them to the best so far."""
    values, inside = _form(call.elements, row, column, count, LANES)[0], first_lanes(count, LANES)

    def keep() -> Vector:
        numbers.save(where(inside, values, 0.0))
        return best

    return branch(call.extreme.equals(0.0), keep, lambda: where(inside, larger(values * call.extreme, best), best))


@traced
def _plant(tree: Pointer, leaves: Pointer, numbers: Pointer, width: Vector, units: Vector) -> None:
    """Put a run of each unit on its leaves."""
    runs = joined([(numbers + width * unit).load(RUN) for unit in range(_UNITS)])
    columns = [runs]
    while len(columns) < RUN:
        columns = [each[first::2] for first in (0, 1) for each in columns]
    for column, leaf in enumerate(columns):
        (tree + leaves[column] * _UNITS).save(where(first_lanes(units, _UNITS), leaf, 0.0))


@traced
def _add_children(tree: Pointer, node: Vector) -> None:
    a, b, c = ((tree + (node * 3 + child) * _UNITS).load(_UNITS) for child in (1, 2, 3))
    (tree + node * _UNITS).save(round_11_bits(round_11_bits(a + b) + c))


_add_roots = traced(lambda sums, tree: sums + tree.load(_UNITS).to(DOUBLE))


@inline
def _add_trees(tree: Any, numbers: Any, region: Any, units: int) -> None:
    leaves = region.leaves
    for down in range(region.height):
        for run in range(0, region.width, RUN):
            _plant(tree, leaves, numbers + (down * _PITCH + run), region.width, units)
            leaves = leaves + RUN
    nodes, node = region.nodes, 1
    while node:
        node, nodes = nodes[0], nodes + 1
        _add_children(tree, node)


@traced
def _finish(call: Any, index: tuple[Vector, ...], sums: Vector, best: Vector) -> Vector:
    while sums.lanes > 1:
        sums = sums[: sums.lanes // 2] + sums[sums.lanes // 2 :]
    while best.lanes > 1:
        best = larger(best[: best.lanes // 2], best[best.lanes // 2 :])
    total = where(call.extreme.equals(0.0), sums[0], best[0].to(DOUBLE) * call.extreme)
    z = round_11_bits(round_11_bits(total * call.final_scale) + call.epsilon)

    bits = abs(z).view(INT64) - (1023 << 52)  # the exponent's lowest bit and the mantissa are the index
    fours = (((bits >> 53) * call.power + 1023) << 52).view(DOUBLE)
    y = call.finish[(bits >> 42) & 2047] * fours * where(z < 0.0, call.if_negative, 1.0)
    y = round_11_bits(where(z.equals(0.0), call.at_zero, y))
    word = store(smaller(larger(y, -INFINITY), INFINITY).to(FLOAT))
    element_at(call.out, index).save(word)
    return where(is_infinite(word), where(y > 0.0, records.PLUS_INFINITY, records.MINUS_INFINITY), 0)


@kernel(Reduce)
def reduce(record: int, first: int, stop: int, scratch: int) -> int:
    call, flags, planted = _read_reduce(record), 0, -1
    tree, numbers = _rooms(scratch)
    _, _, channels, depths, height, _ = call.shape
    for job in range(first, stop):
        sums, best = _zeros(), _lowest()
        group = job // channels
        channel = job - group * channels
        for kind in range(2):
            region = call.regions[1] if kind else call.regions[0]
            if kind != planted and region.start < region.stop and call.extreme == 0:
                planted = kind  # the leaves that no element reaches are 0
                for node in range(region.size):
                    _clear(tree + node * _UNITS)
            for depth in range(depths):
                for band in range((height + region.height - 1) // region.height):
                    top, left = band * region.height, region.start
                    while left < region.stop:
                        count = least(_UNITS * region.width, region.stop - left)
                        for down in range(region.height):
                            row = _row(call.elements, (0, group, channel, depth, top, left), down)
                            own, formed = numbers + down * _PITCH, count if top + down < height else 0
                            for column in range(0, formed, LANES):
                                best = _take(call, row, column, formed - column, own + column, best)
                            if call.extreme == 0:
                                for column in range(formed, count + region.width - 1, _UNITS):
                                    _clear(own + column)
                        if call.extreme == 0:
                            _add_trees(tree, numbers, region, (count + region.width - 1) // region.width)
                            sums = _add_roots(sums, tree)
                        left += count
        flags |= _finish(call, (0, group, channel, 0, 0, 0), sums, best)
    return flags
