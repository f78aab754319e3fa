"""The general matrix product: lanes are positions, and each weight is broadcast to them.

A job takes 64 terms at a time. It widens their weights once, and for each vector of positions widens their inputs into
a panel that stays in the first-level cache while every tile of outputs passes over it. By Cauchy-Schwarz, the norms of
a chunk's inputs and weights bound its partial sums, and that picks the way to add it. The drop rule costs as much as
the product, so only the terms whose least exponents could trigger it get it.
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
from anetools.emulator.kernels.rounding import MAGNITUDE, widen_finite
from anetools.emulator.kernels.vectors import (
    FLOAT,
    HAS_LANE_MASKS,
    INT32,
    WORD,
    Pointer,
    Vector,
    branch,
    fma,
    larger,
    repeat,
    smaller,
    splat,
    where,
)
from anetools.emulator.replay.records import (
    BLOCK_FIELDS,
    COUNT,
    FIRST,
    MAX_BLOCK,
    MAX_JOB_OUTPUTS,
    MAX_JOB_POSITIONS,
    PITCH,
    PLUS_INFINITY,
    UNSURE,
    Multiply,
)
from anetools.numerics.fp16 import INFINITY_WORD
from anetools.numerics.mac import DROP_BELOW, GRID

_LANES = 64 if HAS_LANE_MASKS else 16  # LLVM spreads a vector over several registers; a tile still fits the CPU's
_TILE = 4  # outputs that are added at once
_STRIP = 16  # outputs whose weights are widened at once
_SPAN = 64  # terms in a panel, which are the bits of an int64
_CHUNK = 16  # terms that share a norm
_CHUNKS, _TILES = _SPAN // _CHUNK, MAX_JOB_OUTPUTS // _TILE
_WORDS_PITCH = MAX_JOB_OUTPUTS + MAX_BLOCK
_THRESHOLDS = _SPAN * _LANES  # where they follow the inputs in a panel
_KEPT_FIELDS = DROP_BELOW + 2 * 15  # the least sum of two exponent fields

_read = reader(Multiply)
_weight_rooms = (
    (FLOAT, _SPAN * MAX_JOB_OUTPUTS),  # the weights: [strip, term, output]
    (FLOAT, _CHUNKS * _TILES),  # their largest norms: [chunk, tile]
    (WORD, _TILES * _SPAN),  # their least exponent fields: [tile, term]
    (WORD, _SPAN * _WORDS_PITCH),  # their words: [term, output]
    (WORD, _SPAN * MAX_BLOCK + 64),  # one block's words
)
_input_rooms = (FLOAT, 2 * _THRESHOLDS), (FLOAT, _CHUNKS), (WORD, _SPAN)  # the panel, its norms and least fields
_total_rooms = (
    (INT32, MAX_JOB_POSITIONS * MAX_JOB_OUTPUTS),  # the accumulators: [vector, output, lane]
    (FLOAT, MAX_JOB_POSITIONS // _LANES * _TILES),  # a bound on their sizes: [vector, tile]
)
_rooms = rooms(*_weight_rooms, *_input_rooms, *_total_rooms)


def _below(words: Vector) -> Vector:
    """One less than each magnitude, and for 0 the largest, so that a minimum passes over zeros."""
    return (words - 1) & MAGNITUDE


def _field(below: Vector) -> Vector:
    return larger((smaller(below, MAGNITUDE - 1) + 1) >> 10, 1)


def _size(squares: Vector) -> Vector:
    """Bits that are in the order of the sizes, with a NaN above all."""
    return squares.view(INT32) & 0x7FFFFFFF


_no_squares = traced(lambda: splat(0.0, FLOAT, _STRIP))


@traced
def _copy_row(words: Pointer, stored: Pointer, count: Vector, ahead: Vector) -> None:
    (stored + ahead).prefetch()
    words.save(stored.load_first(count, _STRIP))


@traced
def _widen_weights(weights: Pointer, words: Pointer, below: Pointer, squares: Vector) -> Vector:
    row = words.load(_STRIP)
    weights.save(in_steps(widen_finite(row)))
    below.save(_below(row))
    return fma(widen_finite(row), widen_finite(row), squares)


@traced
def _describe_chunk(norms: Pointer, fields: Pointer, below: Pointer, squares: Vector) -> None:
    sizes, lowest = _size(squares), below.load(_CHUNK * _STRIP)
    while sizes.lanes > _STRIP // _TILE:
        sizes, lowest = larger(sizes[::2], sizes[1::2]), smaller(lowest[::2], lowest[1::2])
    norms.save(sizes.view(FLOAT).apply("sqrt") * GRID)
    lowest = _field(lowest)
    for tile in range(sizes.lanes):
        (fields + tile * _SPAN).save(lowest[tile :: sizes.lanes])


_clear_row = traced(lambda words: words.save(splat(0, WORD, _STRIP)))


@inline
def _load_weights(stored: Any, blocks: Any, count: int, term: int, terms: int, room: Any) -> None:
    weights, norms, fields, words, spare = room[0], room[1], room[2], room[3], room[4]
    outputs = 0
    for number in range(count):
        block = blocks + number * BLOCK_FIELDS
        rows, width, pitch = weight_words(stored, block, term, terms, spare), block[COUNT], block[PITCH]
        for lane in range(0, width, _STRIP):  # each store runs over, into what the next block fills
            for row in range(terms):
                place = words + (row * _WORDS_PITCH + outputs + lane)
                _copy_row(place, rows + (row * pitch + lane), width - lane, _SPAN * pitch)
        outputs += width
    if outputs % _STRIP:
        for row in range(terms):
            _clear_row(words + (row * _WORDS_PITCH + outputs))
    for first in range(0, outputs, _STRIP):
        tile = first // _TILE
        for start in range(0, terms, _CHUNK):
            squares = _no_squares()
            for row in range(start, least(start + _CHUNK, terms)):
                own = weights + (first * _SPAN + row * _STRIP)
                squares = _widen_weights(own, words + (row * _WORDS_PITCH + first), spare + row * _STRIP, squares)
            own_norms, own_fields = norms + (start // _CHUNK * _TILES + tile), fields + (tile * _SPAN + start)
            _describe_chunk(own_norms, own_fields, spare + start * _STRIP, squares)


_no_input_squares = traced(lambda: splat(0.0, FLOAT, _LANES))
_norm = traced(lambda squares: _size(squares).across("smax").view(FLOAT).apply("sqrt"))


@traced
def _widen_inputs(panel: Pointer, field: Pointer, x: Pointer, count: Vector, drops: Vector, squares: Vector) -> Vector:
    (x + _LANES).prefetch(_LANES)
    words = x.load_first(count, _LANES)
    inputs = widen_finite(words)
    panel.save(inputs)
    (panel + _THRESHOLDS).save(drop_threshold(inputs, drops, GRID))
    field.save(_below(words).across("umin"))
    return fma(inputs, inputs, squares)


@traced
def _input_fields(fields: Pointer, drops: Vector) -> None:
    """Each term's least weight field that no input of the panel drops."""
    fields.save(where(drops > 0, _field(fields.load(_SPAN)) * -1 + _KEPT_FIELDS, 0))


@inline
def _load_panel(x: Any, offsets: Any, terms: int, count: int, drops: int, room: Any) -> None:
    panel, norms, fields = room[5], room[6], room[7]
    for start in range(0, terms, _CHUNK):
        squares = _no_input_squares()
        for term in range(start, least(start + _CHUNK, terms)):
            squares = _widen_inputs(panel + term * _LANES, fields + term, x + offsets[term], count, drops, squares)
        put(norms + start // _CHUNK, _norm(squares))
    _input_fields(fields, drops)


def _operands(panel: Pointer, weights: Pointer, term: Vector, lanes: int = _LANES) -> tuple[Vector, Vector, Vector]:
    inputs, thresholds = ((panel + term * _LANES + part).load(lanes) for part in (0, _THRESHOLDS))
    weight = splat(weights[term * _STRIP], FLOAT, lanes)
    return inputs, weight, (weight.view(INT32) & 0x7FFFFFFF) > thresholds.view(INT32)


def _add_tile(totals: Pointer, panel: Pointer, weights: Pointer, guarded: Vector, plain: Vector, lanes: int) -> None:
    """The terms are two sets of bits."""

    def add(has_rule: bool, terms: Vector, *sums: Vector) -> list[Vector]:
        products = (_operands(panel, weights + output, terms.lowest_bit(), lanes) for output in range(_TILE))
        added = (add_kept(own, *x) if has_rule else fma(x[0], x[1], own) for own, x in zip(sums, products, strict=True))
        return [terms & (terms - 1), *added]

    sums = [splat(ANCHOR, FLOAT, lanes)] * _TILE
    for has_rule, terms in (True, guarded), (False, plain):
        _, *sums = repeat(lambda left, *_: left.differs(0), partial(add, has_rule), terms, *sums)
    for output, each in enumerate(sums):
        (totals + output * _LANES).save((totals + output * _LANES).load(lanes) + whole_steps(each))


@traced
def _add_small(
    totals: Pointer, panel: Pointer, weights: Pointer, guarded: Vector, plain: Vector, count: Vector
) -> None:
    add = partial(_add_tile, totals, panel, weights, guarded, plain)
    branch(count > _LANES // 2, lambda: add(_LANES), lambda: add(_LANES // 2))


_may_drop = traced(lambda weight_fields, needed: (weight_fields.load(_SPAN) < needed.load(_SPAN)).bits())
_load_totals, _save_totals = traced(lambda totals: totals.load(_LANES)), traced(Pointer.save)
_add_large = traced(lambda sums, panel, weights, term: sums + large_products(*_operands(panel, weights, term)))
_largest_total = traced(lambda totals: abs(totals.load(_TILE * _LANES)).across("smax").to(FLOAT))


@inline
def _add_panel(totals: Any, bounds: Any, outputs: int, terms: int, count: int, limit: float, room: Any) -> bool:
    """Tells whether every sum surely stayed in range."""
    weight_norms, weight_fields, panel, input_norms, input_fields = room[1], room[2], room[5], room[6], room[7]
    chunks = (terms + _CHUNK - 1) // _CHUNK
    for tile in range((outputs + _TILE - 1) // _TILE):
        first = tile * _TILE
        weights, own = room[0] + ((first & -_STRIP) * _SPAN + first % _STRIP), totals + first * _LANES
        may_drop, stop = _may_drop(weight_fields + tile * _SPAN, input_fields), 0
        while stop < chunks:
            # One chunk, and as many more as keep the sums small.
            start, reach = stop, input_norms[stop] * weight_norms[stop * _TILES + tile]
            stop += 1
            while stop < chunks and reach + input_norms[stop] * weight_norms[stop * _TILES + tile] < SMALL:
                reach += input_norms[stop] * weight_norms[stop * _TILES + tile]
                stop += 1
            end = least(stop * _CHUNK, terms)

            # A bound only grows, while real terms cancel, so look at the totals before giving up on it.
            bound = bounds[tile] + reach
            if not bound < limit:
                bound = _largest_total(own) + reach
                if not bound < limit:
                    return False
            put(bounds + tile, bound)

            if reach < SMALL:
                span = (2 << (end - 1)) - (1 << (start * _CHUNK))
                _add_small(own, panel, weights, span & may_drop, span & ~may_drop, count)
            else:
                for output in range(_TILE):
                    large = _load_totals(own + output * _LANES)
                    for term in range(start * _CHUNK, end):
                        large = _add_large(large, panel, weights + output, term)
                    _save_totals(own + output * _LANES, large)
    return True


_start_totals = traced(lambda totals, bias: totals.save(splat(bias, INT32, _LANES)))
_no_words = traced(lambda: splat(0, WORD, _LANES))
_has_infinity = traced(lambda largest: (largest >= INFINITY_WORD).any())


@traced
def _write(out: Pointer, count: Vector, totals: Pointer, scale: Vector, floor: Vector, largest: Vector) -> Vector:
    words = read_out(totals.load(_LANES), scale, floor)
    out.save_first(count, words)
    return larger(largest, words & MAGNITUDE)


@kernel(Multiply)
def multiply(record: int, first_job: int, stop_job: int, scratch: int) -> int:
    call, room, largest = _read(record), _rooms(scratch), _no_words()
    stored, ends, totals, bounds = call.weights, call.read_out, room[8], room[9]
    slices = (stored.block_count + call.job_blocks - 1) // call.job_blocks
    bands = (call.positions + call.job_positions - 1) // call.job_positions
    for job in range(first_job, stop_job):
        group, band, part = job // (slices * bands), job // slices % bands, job % slices
        blocks = stored.blocks + (group * stored.group_step + part * call.job_blocks * BLOCK_FIELDS)
        count = least(call.job_blocks, stored.block_count - part * call.job_blocks)
        last = blocks + (count - 1) * BLOCK_FIELDS
        first, outputs = blocks[FIRST], last[FIRST] + last[COUNT] - blocks[FIRST]
        position, pitch = band * call.job_positions, (outputs + _TILE - 1) & -_TILE
        positions = least(call.job_positions, call.positions - position)
        vectors, channel = (positions + _LANES - 1) // _LANES, group * ends.outputs + first

        for vector in range(vectors):
            for output in range(pitch):
                bias = ends.bias[channel + output] if output < outputs else 0
                _start_totals(totals + (vector * pitch + output) * _LANES, bias)
                put(bounds + (vector * _TILES + output // _TILE), ends.largest_bias)
        for term in range(0, stored.terms, _SPAN):
            terms = least(_SPAN, stored.terms - term)
            _load_weights(stored, blocks, count, term, terms, room)
            for vector in range(vectors):
                x = call.x + (group * call.x_group + position + vector * _LANES)
                _load_panel(x, call.offsets + term, terms, positions - vector * _LANES, stored.drops, room)
                own = totals + vector * pitch * _LANES
                if not _add_panel(
                    own, bounds + vector * _TILES, outputs, terms, positions - vector * _LANES, ends.limit, room
                ):
                    return UNSURE
        for output in range(outputs):
            out = call.out + (group * call.out_strides[0] + (first + output) * call.out_strides[1] + position)
            for vector in range(vectors):
                own, scale = totals + (vector * pitch + output) * _LANES, ends.scale[channel + output]
                largest = _write(out + vector * _LANES, positions - vector * _LANES, own, scale, ends.floor, largest)
    return PLUS_INFINITY if _has_infinity(largest) else 0
