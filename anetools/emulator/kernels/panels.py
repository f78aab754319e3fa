"""The general convolution kernel: lanes are output positions, and each weight is broadcast to them.

A job is one vector of positions for a slice of one group's outputs. It gathers a block of terms into a
panel that stays in the first-level cache, and passes all its weights over it. By Cauchy-Schwarz, the
norms of a chunk's inputs and weights bound its partial sums, and that picks the way to add it.
"""

from functools import lru_cache
from math import prod
from threading import get_ident
from typing import NamedTuple

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.accumulator import (
    IN_RANGE,
    SMALL,
    TILE,
    add_any,
    add_in_range,
    add_small,
    as_weights,
    read_out,
    saturate,
)
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, inline, kernel, source, target
from anetools.emulator.kernels.memory import aligned, broadcast, lanes_between, load, read, save, write
from anetools.emulator.kernels.rounding import widen
from anetools.emulator.kernels.threads import QUEUE, THREADS, batches, claim, share
from anetools.emulator.kernels.vectors import larger, largest_lane, magnitude, splat, sum_lanes
from anetools.emulator.kernels.windows import (
    CHUNK,
    INSIDE,
    RUN_COLUMN,
    RUN_LANES,
    RUN_ROW,
    Geometry,
    Pair,
    fill_panel,
    find_runs,
)

_BLOCK = 4096 // LANES  # terms in a panel of 32 KiB
_LONGEST_SLICE = 512
_SHORTEST_SLICE = 64  # with fewer outputs, gathering the same panel again costs too much
_GATHER_COST = 16  # in outputs served


def pack(words: Array) -> tuple[Array, Array]:
    """From fp16 words [G, O, terms], weights in the order of their use, and norms [G, chunks, tiles]."""
    groups, outputs, terms = words.shape
    weights = np.empty((groups, outputs * terms + LANES), np.float32)  # a whole vector fits at every weight
    squares = np.zeros((groups, -(-terms // CHUNK), -(-outputs // TILE)), np.float32)
    _pack(words, weights, squares)
    return weights, np.sqrt(squares)


@kernel(source(3), dense("float32", 2), dense("float32", 3))
def _pack(words: Array, weights: Array, squares: Array) -> None:
    groups, outputs, terms = words.shape
    for group in range(groups):
        at = 0
        for block in range(0, terms, _BLOCK):
            for output in range(outputs):
                for start in range(block, min(block + _BLOCK, terms), CHUNK):
                    count = min(CHUNK, terms - start)
                    index, lanes = (group, output, start), lanes_between(0, count)
                    chunk = as_weights(widen(read(words, index, words.strides[2], lanes, splat(np.uint16(0)))))
                    save(weights, (group, at), chunk)
                    at += count
                    place = group, start // CHUNK, output // TILE
                    squares[place] = max(squares[place], sum_lanes(chunk * chunk))


class Division(NamedTuple):
    """How a convolution is cut into jobs."""

    jobs: int
    tiles: int  # of outputs, in a job's slice
    nanoseconds: float


@lru_cache(maxsize=1024)
def divide(shape: tuple[int, ...], terms: int) -> Division:
    """For sums [G, O, Ho, Wo] of so many terms each."""
    groups, outputs, height, width = shape
    vectors = groups * -(-height * width // LANES)
    slices = max(-(-outputs // _LONGEST_SLICE), min(-(-THREADS // vectors), outputs // _SHORTEST_SLICE))
    tiles = -(-outputs // (slices * TILE))
    nanoseconds = 0.7 * vectors * (outputs + _GATHER_COST) * (terms + CHUNK)
    return Division(vectors * -(-outputs // (tiles * TILE)), tiles, nanoseconds)


Room = tuple[Array, Array, Array, Array]
"""Bounds, panel, guards and input norms."""

SCRATCH = (dense("float64", 1), dense("float32", 3), dense("float32", 1), dense("float32", 1), dense("int64", 2))
"""The types of what `scratch` gives, after the totals."""


def scratch(sums: tuple[int, ...], tiles: int, size: Pair) -> tuple[Array, ...]:
    """The calling thread's totals [*sums, outputs, LANES], bounds, panel, guards, input norms and runs."""
    return _scratch(get_ident(), sums, tiles, size[1])


@lru_cache(maxsize=16 * THREADS)
def _scratch(thread: int, sums: tuple[int, ...], tiles: int, columns: int) -> tuple[Array, ...]:
    return (
        aligned((*sums, tiles * TILE, LANES), np.float64),
        np.empty(tiles),
        aligned((2, _BLOCK, LANES), np.float32),
        np.empty(_BLOCK + LANES, np.float32),
        np.empty(_BLOCK // CHUNK, np.float32),
        np.empty((LANES, INSIDE + columns), np.int64),
    )


def convolve(
    x: Array,
    out: Array,
    packed: tuple[Array, Array],
    bias: Array,
    scale: Array,
    floor: float,
    drops: bool,
    geometry: Geometry,
) -> Array:
    """Fill `out`, and give the flat indices that overflowed."""
    jobs, tiles, nanoseconds = divide(out.shape, x.shape[1] * prod(geometry[0]))
    overflowed = np.zeros(out.shape, np.bool_)  # costs no memory until it is written

    def work(queue: Array) -> bool:
        own = scratch((), tiles, geometry[0])
        return bool(_convolve(queue, x, out, overflowed, *packed, bias, scale, floor, drops, *geometry, *own))

    return np.flatnonzero(overflowed) if any(share(work, jobs, nanoseconds)) else np.empty(0, np.int64)


@inline
def _largest_total(totals: Array, first: int, count: int) -> float:
    largest = splat(0.0)
    for output in range(first, first + count):
        largest = larger(largest, magnitude(load(totals, (output, 0))))
    return float(largest_lane(largest))


@inline
def _add_panel(totals: Array, room: Room, pitch: int, weights: Array, weight_norms: Array) -> None:
    """Add a panel of `pitch` terms to every output. `bounds` has, for each tile, a bound on its totals' sizes."""
    bounds, panel, guards, input_norms = room
    chunks = -(-pitch // CHUNK)
    for first in range(0, len(totals), TILE):
        tile, count = first // TILE, min(TILE, len(totals) - first)
        stop = 0
        while stop < chunks:
            # One chunk, and as many more as keep the sums small.
            start, stop = stop, stop + 1
            reach = input_norms[start] * weight_norms[start, tile]
            while stop < chunks and reach + input_norms[stop] * weight_norms[stop, tile] < SMALL:
                reach += input_norms[stop] * weight_norms[stop, tile]
                stop += 1
            terms = range(start * CHUNK, min(stop * CHUNK, pitch))

            # A bound only grows, while real terms cancel, so look at the totals before giving up on it.
            bounds[tile] += reach
            if bounds[tile] >= IN_RANGE:
                bounds[tile] = _largest_total(totals, first, count) + reach
            if bounds[tile] >= IN_RANGE:
                for output in range(first, first + count):
                    add_any(totals, output, panel, terms, weights, output * pitch)
            elif reach < SMALL and count == TILE:
                add_small(totals, first, panel, guards, terms, weights, first * pitch, pitch)
            else:
                for output in range(first, first + count):
                    add_in_range(totals, output, panel, terms, weights, output * pitch)


@inline
def add_terms(
    totals: Array,
    x: Array,
    runs: Array,
    weights: Array,
    weight_norms: Array,
    first: int,
    geometry: Geometry,
    room: Room,
    drops: bool,
) -> None:
    """Add all of a group's terms to the totals of its outputs from `first` on. x is [U, H, W]."""
    (size, stride, padding), (bounds, panel, guards, input_norms) = geometry, room
    terms = len(x) * size[0] * size[1]
    outputs = (len(weights) - LANES) // terms
    bounds[:] = np.inf  # unknown, until the totals are looked at
    for block in range(0, terms, _BLOCK):
        count = min(_BLOCK, terms - block)
        fill_panel(panel, guards, input_norms, x, runs, block, count, size, stride, padding, drops)
        own_weights = weights[block * outputs + first * count :]
        own_norms = weight_norms[block // CHUNK :, first // TILE :]
        _add_panel(totals, room, count, own_weights, own_norms)


@inline
def write_results(out: Array, overflowed: Array, totals: Array, runs: Array, scale: Array, floor: float) -> bool:
    """Read saturated totals out into out [O, Ho, Wo], and tell whether any overflowed."""
    largest = splat(0.0)
    for output in range(len(totals)):
        sums = load(totals, (output, 0))
        largest = larger(largest, magnitude(sums))
        words = read_out(sums, broadcast(scale, output), floor)
        for run in range(len(runs)):
            place = output, runs[run, RUN_ROW], runs[run, RUN_COLUMN]
            write(out, place, out.strides[2], runs[run, RUN_LANES], words)
    if largest_lane(largest) < np.inf:
        return False
    for output in range(len(totals)):
        for run in range(len(runs)):
            row, column = runs[run, RUN_ROW], runs[run, RUN_COLUMN]
            for lane in range(max(0, -column), min(LANES, out.shape[2] - column)):
                overflowed[output, row, column + lane] = abs(totals[output, lane]) == np.inf
    return True


@kernel(
    *(QUEUE, source(4), target(4), dense("boolean", 4), dense("float32", 2), dense("float32", 3)),
    *(dense("float64", 2), dense("float64", 2), numba.float64, numba.boolean, PAIR, PAIR, PAIR),
    *(dense("float64", 2), *SCRATCH),
)
def _convolve(
    queue: Array,
    x: Array,
    out: Array,
    overflowed: Array,
    weights: Array,
    weight_norms: Array,
    bias: Array,
    scale: Array,
    floor: float,
    drops: bool,
    size: Pair,
    stride: Pair,
    padding: Pair,
    all_totals: Array,
    bounds: Array,
    panel: Array,
    guards: Array,
    input_norms: Array,
    all_runs: Array,
) -> bool:
    outputs, height, width = out.shape[1:]
    vectors, slices = -(-height * width // LANES), -(-outputs // len(all_totals))
    geometry, room = (size, stride, padding), (bounds, panel, guards, input_norms)
    any_overflowed = False
    for _ in batches(queue):
        for job in claim(queue):
            rest, vector = divmod(job, vectors)
            group, part = divmod(rest, slices)
            first = part * len(all_totals)
            totals = all_totals[: outputs - first]
            for output in range(len(totals)):
                save(totals, (output, 0), saturate(broadcast(bias, (group, first + output))))
            runs = all_runs[: find_runs(all_runs, vector * LANES, (height, width), x.shape[3], stride[1], padding[1])]
            add_terms(totals, x[group], runs, weights[group], weight_norms[group], first, geometry, room, drops)
            own_out, own_flags = out[group, first:], overflowed[group, first:]
            any_overflowed |= write_results(own_out, own_flags, totals, runs, scale[group, first:], floor)
    return any_overflowed
