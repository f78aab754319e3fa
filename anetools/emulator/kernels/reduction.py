"""The PE's reductions. A job is a band of one plane, as high as a unit.

For a sum, lanes are units: elements are formed until there is a unit for each lane, and then a vector of trees is
added at once. The tree is stored as a heap, with node n's three children from 3n + 1 on.
"""

from functools import cache
from math import prod
from typing import NamedTuple

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.kernels import rows
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, inline, kernel
from anetools.emulator.kernels.memory import load, load_apart, save
from anetools.emulator.kernels.rounding import round_float32
from anetools.emulator.kernels.rows import ELEMENTS, PIECE, form
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.tiling import locate
from anetools.emulator.kernels.vectors import larger, largest_lane, splat
from anetools.specs.arithmetic import Unit

_SUM, _MAXIMUM, _MINIMUM = 0, 1, -1  # a minimum is the negated maximum of negated elements
_NANOSECONDS_PER_ELEMENT = 1
_PITCH = 33 * LANES  # of the rows of elements: the widest unit in each lane, and a vector to spare


class _Tree(NamedTuple):
    size: int  # in nodes
    moves: Array  # for each element of the first unit: where it is formed, and its leaf
    nodes: Array  # those with an element below them, children first


@cache
def _tree(unit: Unit) -> _Tree:
    lane_of, first_leaf = np.array(unit), 0
    while 2 * first_leaf + 1 <= lane_of.max():  # a level has one node more than twice all those above it
        first_leaf = 3 * first_leaf + 1
    moves = [(ELEMENTS + row * _PITCH + column, first_leaf + lane) for (row, column), lane in np.ndenumerate(lane_of)]
    nodes, level = [], {first_leaf + lane for lane in lane_of.flat}
    while level != {0}:
        level = {(node - 1) // 3 for node in level}
        nodes += sorted(level)
    return _Tree(3 * first_leaf + 1, np.array(moves, np.int64), np.array(nodes, np.int64))


def unit_sums(formula: Formula, operands: list[Array], unit: Unit) -> Array:
    """`reduction.unit_sums` of a formula's elements."""
    if operands[0].shape[-1] > 1 or len(unit) == 1:
        return _run(_SUM, formula, operands, unit, (len(unit), len(unit[0])))
    # One column is faster to read as a row.
    as_row = (tuple(lanes[0] for lanes in unit),)
    return unit_sums(formula, [each.swapaxes(-2, -1) for each in operands], as_row).swapaxes(-2, -1)


def extremes(formula: Formula, operands: list[Array], *, maximum: bool) -> Array:
    """The extremes of a formula's elements, over pieces that cover each plane."""
    if operands[0].shape[-1] == 1:
        operands = [each.swapaxes(-2, -1) for each in operands]
    return _run(_MAXIMUM if maximum else _MINIMUM, formula, operands, ((0,),), (1, PIECE))


def _run(kind: int, formula: Formula, operands: list[Array], unit: Unit, block: tuple[int, int]) -> Array:
    *planes, height, width = operands[0].shape
    results = np.empty((*planes, -(-height // block[0]), -(-width // block[1])), np.float32)
    arguments, tree = rows.arguments(formula, [each.view(np.uint16) for each in operands]), _tree(unit)

    def work(queue: Array) -> None:
        scratch = rows.scratch(block[0] * _PITCH), np.zeros((tree.size, LANES), np.float32)
        _reduce(queue, results.reshape(-1), kind, block, tree.moves, tree.nodes, *arguments, *scratch)

    share(work, prod(results.shape[:-1]), _NANOSECONDS_PER_ELEMENT * operands[0].size)
    return results


@inline
def _extreme(numbers: Array, count: int, sign: int) -> float:
    for column in range(count, count + -count % LANES):
        numbers[ELEMENTS + column] = numbers[ELEMENTS]
    best = splat(np.float32(-np.inf))
    for column in range(0, count, LANES):
        best = larger(best, load(numbers, ELEMENTS + column) * sign)
    return float(largest_lane(best) * sign)


@inline
def _add_trees(tree: Array, numbers: Array, width: int, moves: Array, nodes: Array) -> None:
    for move in range(len(moves)):
        save(tree, (moves[move, 1], 0), load_apart(numbers, moves[move, 0], width))
    for node in nodes:
        two = round_float32(load(tree, (3 * node + 1, 0)) + load(tree, (3 * node + 2, 0)))
        save(tree, (node, 0), round_float32(two + load(tree, (3 * node + 3, 0))))


@kernel(
    *(QUEUE, dense("float32", 1), numba.int64, PAIR, dense("int64", 2), dense("int64", 1), *rows.OPERANDS),
    *(dense("float32", 1), dense("float32", 2)),
)
def _reduce(
    queue: Array,
    results: Array,
    kind: int,
    block: tuple[int, int],
    moves: Array,
    nodes: Array,
    a: Array,
    b: Array,
    gain: Array,
    settings: Array,
    numbers: Array,
    tree: Array,
) -> None:
    (height, width), columns = block, a.shape[4]
    across = -(-columns // width)
    for _ in batches(queue):
        jobs = claim(queue)
        done, waiting = jobs.start * across, 0  # the units that have a result, and those that are only formed
        for job in jobs:
            group, depth, channel, band, start, _ = locate(job, a.shape, (height, columns))
            while start < columns:
                count = min(columns - start, PIECE, (LANES - waiting) * width)
                units = -(-count // width)
                for row in range(height):
                    at, formed = ELEMENTS + row * _PITCH + waiting * width, count if band.start + row < band.stop else 0
                    form(numbers, at, (a, b, gain), settings, (group, depth, channel, band.start + row, start), formed)
                    for column in range(formed, units * width if kind == _SUM else 0):
                        numbers[at + column] = 0
                start += count
                if kind != _SUM:
                    results[done] = _extreme(numbers, count, kind)
                    done += 1
                    continue
                waiting += units
                if waiting == LANES or done + waiting == jobs.stop * across:
                    _add_trees(tree, numbers, width, moves, nodes)
                    for lane in range(waiting):
                        results[done + lane] = tree[0, lane]
                    done, waiting = done + waiting, 0
