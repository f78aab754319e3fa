"""The product for few positions, such as a matrix times a vector. Fetching the weights is most of the work.

So they are read once and in their stored order: a vector holds some terms of all of a block's outputs, and each input
is repeated to match. Terms are added out of order, so the sum of their magnitudes must stay in the accumulator's range.
"""

from functools import partial
from typing import Any

from anetools.emulator.kernels.compiler import inline, kernel, least, put, reader, rooms, traced
from anetools.emulator.kernels.mac import (
    ANCHOR,
    SMALL,
    add_kept,
    drop_threshold,
    in_steps,
    large_products,
    read_out,
    weight_words,
    whole_steps,
)
from anetools.emulator.kernels.rounding import is_infinite, widen_finite
from anetools.emulator.kernels.vectors import (
    FLOAT,
    HAS_LANE_MASKS,
    INT32,
    WORD,
    Pointer,
    Vector,
    first_lanes,
    fma,
    splat,
    switch,
    where,
)
from anetools.emulator.replay.records import (
    BLOCK_FIELDS,
    COUNT,
    FIRST,
    MAX_BLOCK,
    MAX_DOT_INPUTS,
    PITCH,
    PLUS_INFINITY,
    UNSURE,
    Dot,
)

_LANES = 64 if HAS_LANE_MASKS else MAX_BLOCK
_WIDTHS = 32, 16, 4, 8, 2, 1  # the usual ones first
_PIECE = 32 * _LANES  # weights whose sums are anchored together
_AHEAD = 1024  # words
_ROOM = MAX_DOT_INPUTS + 16 * 3 * 64  # each position is padded to whole vectors

_read = reader(Dot)
_rooms = rooms((FLOAT, 3 * _ROOM), (WORD, _PIECE + 64), (WORD, _PIECE + 64))
_SIZES, _THRESHOLDS = _ROOM, 2 * _ROOM


@traced
def _widen_inputs(inputs: Pointer, x: Pointer, count: Vector, drops: Vector) -> None:
    numbers = widen_finite(x.load_first(count, _LANES))
    inputs.save(in_steps(numbers))
    (inputs + _SIZES).save(abs(in_steps(numbers)))
    (inputs + _THRESHOLDS).save(drop_threshold(numbers, drops))


def _repeated(inputs: Pointer, width: int) -> tuple[Vector, ...]:
    order = [lane // width for lane in range(_LANES)]
    return tuple((inputs + part).load(_LANES // width).pick(order) for part in (0, _SIZES, _THRESHOLDS))


def _operands(inputs: Pointer, words: Vector, width: Vector) -> tuple[Vector, ...]:
    """The weights, their inputs, where the products are kept, and the sizes of both."""
    x, sizes, thresholds = switch(width, {each: partial(_repeated, inputs, each) for each in _WIDTHS})
    weights = widen_finite(words)
    return weights, x, abs(weights).view(INT32) >= thresholds.view(INT32), abs(weights), sizes


_start = traced(lambda: (splat(0, INT32, _LANES), splat(0.0, FLOAT, _LANES)))
_anchored = traced(lambda: (splat(ANCHOR, FLOAT, _LANES), splat(0.0, FLOAT, _LANES)))
_last_words = traced(lambda words, count: words.load_first(count, _LANES))
_are_small = traced(lambda reach: (reach < SMALL).across("and"))
_joined = traced(lambda total, more: total + more)
_whole_steps = traced(whole_steps)
_copy_row = traced(lambda words, stored, count: words.save(stored.load_first(count, MAX_BLOCK)))


@traced
def _next_words(words: Pointer) -> Vector:
    for line in range(0, _LANES, 32):
        (words + _AHEAD + line).prefetch()
    return words.load(_LANES)


@traced
def _add_small(sums: Vector, reach: Vector, inputs: Pointer, words: Vector, width: Vector) -> tuple[Vector, Vector]:
    weights, x, is_kept, weight_sizes, sizes = _operands(inputs, words, width)
    return add_kept(sums, weights, x, is_kept), fma(weight_sizes, sizes, reach)


@traced
def _add_large(totals: Vector, inputs: Pointer, words: Vector, width: Vector) -> Vector:
    weights, x, is_kept, weight_sizes, sizes = _operands(inputs, words, width)
    return totals + large_products(weights, x, is_kept & (weight_sizes * sizes < 2.0**31))


@inline
def _add_block(stored: Any, block: Any, width: int, inputs: Any, expanded: Any, spaced: Any) -> Any:
    """The sums of the products and of their magnitudes, still spread over the lanes."""
    totals, reaches = _start()
    step, count, pitch = _LANES // width, block[COUNT], block[PITCH]
    terms = term = 0
    while term + terms < stored.terms:
        term += terms
        terms = least(_PIECE // width, stored.terms - term)
        words, length = weight_words(stored, block, term, terms, expanded), (terms - 1) * width + count
        if pitch != width:
            for row in range(terms):
                _copy_row(spaced + row * width, words + row * pitch, count)
            words = spaced
        sums, reach = _anchored()
        own = inputs + term
        for at in range(0, length, _LANES):
            weights = _next_words(words + at) if at + _LANES <= length else _last_words(words + at, length - at)
            sums, reach = _add_small(sums, reach, own, weights, width)
            own = own + step
        reaches = _joined(reaches, reach)
        if _are_small(reach):
            totals = _joined(totals, _whole_steps(sums))
            continue
        own = inputs + term
        for at in range(0, length, _LANES):
            totals = _add_large(totals, own, _last_words(words + at, length - at), width)
            own = own + step
    return totals, reaches


def _by_output(lanes: Vector, width: Vector) -> Vector:
    if lanes.lanes > MAX_BLOCK:
        lanes = lanes[:MAX_BLOCK] + lanes[MAX_BLOCK:]
    for half in 16, 8, 4, 2, 1:
        lanes = where(width <= half, lanes + lanes.pick(lane ^ half for lane in range(MAX_BLOCK)), lanes)
    return lanes


@traced
def _finish(ends: Any, channel: Vector, count: Vector, width: Vector, sums: Any, words: Pointer) -> Vector:
    totals, reaches = (_by_output(each, width) for each in sums)
    bias, scale = ((each + channel).load_first(count, MAX_BLOCK) for each in (ends.bias, ends.scale))
    results, inside = read_out(totals + bias, scale, ends.floor), first_lanes(count, MAX_BLOCK)
    words.save(results)
    is_sure = (where(inside, reaches, 0.0) + ends.largest_bias < ends.limit).across("and")
    return where(is_sure, where((is_infinite(results) & inside).any(), PLUS_INFINITY, 0), UNSURE)


@kernel(Dot)
def dot(record: int, first_job: int, stop_job: int, scratch: int) -> int:
    call, flags, widened = _read(record), 0, -1
    inputs, expanded, spaced = _rooms(scratch)
    stored, padded = call.weights, (call.weights.terms + _LANES - 1) & -_LANES
    for job in range(first_job, stop_job):
        group = job // stored.block_count
        if group != widened:
            widened = group
            for position in range(call.positions):
                x = call.x + (group * call.x_strides[0] + position * call.x_strides[1])
                for term in range(0, stored.terms, _LANES):
                    _widen_inputs(inputs + (position * padded + term), x + term, stored.terms - term, stored.drops)
        block = stored.blocks + (group * stored.group_step + (job - group * stored.block_count) * BLOCK_FIELDS)
        first, count, width = block[FIRST], block[COUNT], 1
        while width < least(block[PITCH], MAX_BLOCK):
            width *= 2
        for position in range(call.positions):
            sums = _add_block(stored, block, width, inputs + position * padded, expanded, spaced)
            flags |= _finish(call.read_out, group * call.read_out.outputs + first, count, width, sums, spaced)
            out = call.out + (group * call.out_strides[0] + position * call.out_strides[2])
            for output in range(count):
                put(out + (first + output) * call.out_strides[1], spaced[output])
    return flags
