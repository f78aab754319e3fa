"""The PE's reductions. A job is a band of one plane, as high as a unit.

For a sum, lanes are units: each unit's elements are moved to the leaves of a tree, and a vector of trees is added
at once. The tree is stored as a heap, with the three children of node n from 3n + 1 on.
"""

from functools import cache
from math import prod
from typing import NamedTuple

import numba
import numpy as np

from anetools.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.kernels import rows
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, inline, kernel
from anetools.emulator.kernels.memory import load, save
from anetools.emulator.kernels.rounding import round_float32
from anetools.emulator.kernels.rows import PIECE, form
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.tiling import locate
from anetools.emulator.kernels.vectors import larger, largest_lane, splat
from anetools.specs.arithmetic import Unit

_SUM, _MAXIMUM, _MINIMUM = 0, 1, -1  # a minimum is the negated maximum of negated elements
_NANOSECONDS_PER_ELEMENT = 1


class _Tree(NamedTuple):
    size: int  # in nodes
    moves: Array  # for each element of a unit: where it is formed, and where its leaf is, as flat indexes
    nodes: Array  # those with an element below them, children first


@cache
def _tree(unit: Unit) -> _Tree:
    lane_of, first_leaf = np.array(unit), 0
    while 2 * first_leaf + 1 <= lane_of.max():  # a level has one node more than twice all those above it
        first_leaf = 3 * first_leaf + 1
    moves = [(row * PIECE + column, (first_leaf + lane) * LANES) for (row, column), lane in np.ndenumerate(lane_of)]
    nodes, level = [], {first_leaf + lane for lane in lane_of.flat}
    while level != {0}:
        level = {(node - 1) // 3 for node in level}
        nodes += sorted(level)
    return _Tree(3 * first_leaf + 1, np.array(moves, np.uint64), np.array(nodes, np.int64))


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
        scratch = rows.scratch(), np.empty(block[0] * PIECE, np.float32), np.zeros(tree.size * LANES, np.float32)
        _reduce(queue, results.reshape(-1), kind, block, tree.moves, tree.nodes, *arguments, *scratch)

    share(work, prod(results.shape[:-1]), _NANOSECONDS_PER_ELEMENT * operands[0].size)
    return results


@inline
def _extreme(elements: Array, count: int, sign: int) -> float:
    for column in range(count, count + -count % LANES):
        elements[column] = elements[0]
    best = splat(np.float32(-np.inf))
    for column in range(0, count, LANES):
        best = larger(best, load(elements, column) * sign)
    return float(largest_lane(best) * sign)


@inline
def _add_trees(tree: Array, nodes: Array) -> None:
    for node in nodes:
        child = (3 * node + 1) * LANES
        two = round_float32(load(tree, child) + load(tree, child + LANES))
        save(tree, node * LANES, round_float32(two + load(tree, child + 2 * LANES)))


@kernel(
    *(QUEUE, dense("float32", 1), numba.int64, PAIR, dense("uint64", 2), dense("int64", 1), *rows.OPERANDS),
    *(dense("float32", 2), dense("float32", 1), dense("float32", 1)),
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
    elements: Array,
    tree: Array,
) -> None:
    (height, width), columns = block, a.shape[4]
    across = -(-columns // width)
    for _ in batches(queue):
        jobs = claim(queue)
        waiting = 0  # units whose trees are filled, but not yet added
        for job in jobs:
            group, depth, channel, band, _, _ = locate(job, a.shape, (height, columns))
            for start in range(0, columns, PIECE):
                count = min(PIECE, columns - start)
                units, first_unit = -(-count // width), job * across + start // width
                for row in range(height):
                    formed = count if band.start + row < band.stop else 0
                    index = group, depth, channel, band.start + row, start
                    form(elements[row * PIECE :], numbers, (a, b, gain), settings, index, formed)
                    for column in range(formed, units * width if kind == _SUM else 0):
                        elements[row * PIECE + column] = 0
                if kind != _SUM:
                    results[first_unit] = _extreme(elements, count, kind)
                    continue
                for unit in range(units):
                    left, lane = np.uint64(unit * width), np.uint64(waiting)
                    for move in range(np.uint64(len(moves))):
                        tree[moves[move, 1] + lane] = elements[moves[move, 0] + left]
                    waiting += 1
                    done = first_unit + unit + 1
                    if waiting == LANES or done == jobs.stop * across:
                        _add_trees(tree, nodes)
                        for earlier in range(waiting):
                            results[done - waiting + earlier] = tree[earlier]
                        waiting = 0
