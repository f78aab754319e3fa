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
    as_vector,
    first_lanes,
    fma,
    joined,
    repeat,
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
_AHEAD = 4096  # words
_ROOM = MAX_DOT_INPUTS + 16 * 3 * 64  # each position is padded to whole vectors

_read = reader(Dot)
_rooms = rooms((FLOAT, 2 * _ROOM), (WORD, _PIECE + 64), (WORD, _PIECE + 128))
_THRESHOLDS = _ROOM  # where they follow the inputs


@traced
def _widen_inputs(inputs: Pointer, x: Pointer, count: Vector, drops: Vector) -> None:
    numbers = widen_finite(x.load_first(count, _LANES))
    inputs.save(in_steps(numbers))
    (inputs + _THRESHOLDS).save(drop_threshold(numbers, drops).view(INT32) - 1)  # the bits of the largest dropped


def _loop(sums: Any, inputs: Pointer, words: Pointer, terms: Vector, pitch: Vector | None, width: int) -> Any:
    """Add terms that fill whole vectors to sums, anchored or integer, and to their magnitudes.

    Rows lie a `pitch` apart, or else the width. Spare lanes may hold anything.
    """
    step = _LANES // width

    def repeated(values: Pointer) -> Vector:
        if width >= _LANES // 4:  # whole registers, which a load can fill
            return joined([splat(values[row], FLOAT, width) for row in range(step)])
        return values.load(step).pick(lane // width for lane in range(_LANES))

    def add(term: Vector, total: Vector, reach: Vector) -> tuple[Vector, ...]:
        rows = [words + (term + row) * (width if pitch is None else pitch) for row in range(step)]
        (rows[0] + _AHEAD).prefetch(_LANES)
        weights = widen_finite(rows[0].load(_LANES) if pitch is None else joined([each.load(width) for each in rows]))
        x, thresholds = (repeated(inputs + term + at) for at in (0, _THRESHOLDS))
        is_kept = abs(weights).view(INT32) > thresholds.view(INT32)
        total = add_kept(total, weights, x, is_kept) if total.is_float else total + large_products(weights, x, is_kept)
        return term + step, total, fma(abs(weights), abs(x), reach)

    return repeat(lambda term, *_: term < terms, add, as_vector(0), *sums)[1:]


@traced
def _add_small(sums: Any, inputs: Pointer, words: Pointer, terms: Vector, pitch: Vector, width: Vector) -> Any:
    loops = {each: partial(_loop, sums, inputs, words, terms, None, each) for each in _WIDTHS}
    loops |= {-each: partial(_loop, sums, inputs, words, terms, pitch, each) for each in _WIDTHS if each > 2}
    return switch(where(pitch.equals(width), width, width * -1), loops)


@traced
def _add_large(totals: Vector, inputs: Pointer, words: Pointer, terms: Vector, width: Vector) -> Any:
    sums = totals, splat(0.0, FLOAT, _LANES)
    return switch(width, {each: partial(_loop, sums, inputs, words, terms, None, each) for each in _WIDTHS})


_start = traced(lambda: (splat(0, INT32, _LANES), splat(0.0, FLOAT, _LANES)))
_anchored = traced(lambda: (splat(ANCHOR, FLOAT, _LANES), splat(0.0, FLOAT, _LANES)))
_are_small = traced(lambda sums: (sums[1] < SMALL).across("and"))
_add_reach = traced(lambda reaches, sums: reaches + sums[1])
_add_steps = traced(lambda totals, sums: totals + whole_steps(sums[0]))
_copy_row = traced(lambda words, stored, count: words.save(stored.load_first(count, MAX_BLOCK)))
_clear = traced(lambda words: words.save(splat(0, WORD, _LANES)))


@inline
def _space_out(spaced: Any, words: Any, terms: int, block: Any, width: int) -> None:
    """Copy terms to rows of a width, with zeros to fill the last vector."""
    for row in range(terms):
        _copy_row(spaced + row * width, words + row * block[PITCH], block[COUNT])
    _clear(spaced + terms * width)


@inline
def _add_block(stored: Any, block: Any, width: int, inputs: Any, expanded: Any, spaced: Any) -> Any:
    """The sums of the products and of their magnitudes, still spread over the lanes."""
    totals, reaches = _start()
    step, pitch, term, is_small = _LANES // width, block[PITCH], 0, True  # a piece is likely to be as the last was
    while term < stored.terms:
        terms = least(_PIECE // width, stored.terms - term)
        words, own = weight_words(stored, block, term, terms, expanded), inputs + term
        term += terms

        # A row is read in the whole width, so the block's last one must not be, if that would pass its end.
        direct = (terms - (term == stored.terms and block[COUNT] < width)) & -step
        if is_small:
            sums, source, count, source_pitch = _anchored(), words, direct, pitch
            for is_rest in range(1 + (direct < terms)):
                if is_rest:
                    _space_out(spaced, words + direct * pitch, terms - direct, block, width)
                    source, count, source_pitch = spaced, terms - direct, width
                sums = _add_small(sums, own + direct * is_rest, source, count, source_pitch, width)
            if _are_small(sums):
                totals, reaches = _add_steps(totals, sums), _add_reach(reaches, sums)
                continue
        if direct < terms or pitch != width:
            _space_out(spaced, words, terms, block, width)
            words = spaced
        large = _add_large(totals, own, words, terms, width)
        totals, reaches, is_small = large[0], _add_reach(reaches, large), _are_small(large)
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
