"""Recording the PE's work. Tensors are fp16 views with any strides, and an output overlaps no input."""

from collections.abc import Sequence
from functools import cache
from math import inf, prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.replay import records
from anetools.emulator.replay.moves import by_axis, move, padded, tiled, vectors_in
from anetools.emulator.replay.records import RUN, Combine, Elements, Reduce, Region, Tensor
from anetools.emulator.replay.tape import Tape
from anetools.isa.operation import COLUMN, ROW, Gather, PlanarOp, Window
from anetools.numerics import reduction
from anetools.numerics.reduction import Finish
from anetools.specs.arithmetic import Unit

_WORD = 2
_COPY = Formula(PlanarOp.ADD, second=0.0)
_OPS = {
    PlanarOp.ADD: records.ADD,
    PlanarOp.MUL: records.MULTIPLY,
    PlanarOp.MAX: records.MAXIMUM,
    PlanarOp.MIN: records.MINIMUM,
    PlanarOp.SUM_SQR: records.SUM_SQUARE,
}
# The last three fields of `Reduce`.
_FINISHES = {
    Finish.NONE: (2, 0.0, -1.0),
    Finish.RECIPROCAL: (-2, inf, -1.0),
    Finish.RSQRT: (-1, inf, 0.0),
    Finish.SQRT: (1, 0.0, 0.0),
}
_NOTHING = np.zeros(1, np.int64)


def _elements(formula: Formula, tensors: Sequence[Tensor]) -> Elements:
    op = records.COPY if formula == _COPY and len(tensors) == 1 else _OPS[formula.op]
    a, b, gain = (*tensors, tensors[0], tensors[0])[:3]
    return Elements(a, b, gain, len(tensors), op, *formula[1:])


def _is_along(tensor: Array, axis: int) -> bool:
    """Whether a vector can hold neighbours on this axis."""
    return tensor.shape[axis] == 1 or tensor.strides[axis] in (0, _WORD)


def _empty_along(tape: Tape, shape: tuple[int, ...], axis: int) -> Array:
    order = [*range(len(shape))]
    order[axis], order[-1] = order[-1], order[axis]
    return tape.temporary(tuple(shape[each] for each in order)).transpose(order)


def _along(tape: Tape, tensor: Array, axis: int) -> Array:
    if _is_along(tensor, axis):
        return tensor
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.strides)]
    copy = _empty_along(tape, distinct.shape, axis)
    move(tape, distinct, copy)
    return np.broadcast_to(copy, tensor.shape)


def combine(tape: Tape, formula: Formula, operands: Sequence[Array], out: Array) -> None:
    """Store a formula's elements. All tensors have one shape."""
    tensors = (*operands, out)
    long_axes = [axis for axis, extent in enumerate(out.shape) if extent > 1] or [0]
    axis = max(long_axes, key=lambda axis: (sum(each.strides[axis] == _WORD for each in tensors), out.shape[axis]))
    results = out if _is_along(out, axis) else _empty_along(tape, out.shape, axis)
    tiling, (to, *sources), jobs = tiled(results, *(_along(tape, each, axis) for each in operands))
    tape.add(Combine(tiling, to, _elements(formula, sources)), jobs, 4 * vectors_in(tiling))
    if results is not out:
        move(tape, results, out)


def pool_extreme(tape: Tape, x: Array, window: Window, gather: Gather, out: Array) -> None:
    """Padding never wins. The rows of a window are gathered first, and then its columns."""
    (rows, columns), (down, across) = window.positions, window.stride
    op, loser = (PlanarOp.MAX, -inf) if gather == Gather.MAX else (PlanarOp.MIN, inf)
    size = (rows - 1) * down + window.size[0], (columns - 1) * across + window.size[1]

    def extreme(parts: list[Array], result: Array) -> None:
        """Each pair is a tensor's own, so that no kernel writes what it reads."""
        best, spares = parts[0], [tape.temporary(result.shape) for _ in parts[2:4]]
        for number, part in enumerate(parts[1:] or parts, 2):
            target = result if number >= len(parts) else spares[number % 2]
            combine(tape, Formula(op), [best, part], target)
            best = target

    x = padded(tape, x, window.padding, size, loser)
    bands = tape.temporary((*x.shape[:-2], rows, size[1]))
    extreme([x[..., row::down, :][..., :rows, :] for row in range(window.size[0])], bands)
    extreme([bands[..., column::across][..., :columns] for column in range(window.size[1])], out)


class Total(NamedTuple):
    """What a reduction makes of its elements."""

    gather: Gather
    regions: Sequence[tuple[slice, Unit]]  # of a sum
    final_scale: float = 1.0
    epsilon: float = 0.0
    finish: Finish = Finish.NONE

    @property
    def fits(self) -> bool:
        """Whether the kernel has room for its units."""
        return len(self.regions) <= 2 and all(
            len(unit) <= records.MAX_UNIT_ROWS
            and len(unit[0]) <= records.MAX_UNIT_COLUMNS
            and _tree(unit)[2] < records.MAX_TREE_NODES
            for _, unit in self.regions
        )


def reduce(tape: Tape, formula: Formula, operands: Sequence[Array], total: Total, out: Array) -> None:
    """From operands with five axes, out [group, 1, channel, 1, 1]."""
    regions = total.regions
    if operands[0].shape[COLUMN] == 1:  # one column is faster to read as a row
        operands = [each.swapaxes(ROW, COLUMN) for each in operands]
        regions = [(slice(0, operands[0].shape[COLUMN]), (tuple(row[0] for row in unit),)) for _, unit in regions]
    tensors = [each.swapaxes(1, 2) for each in (out, *(_along(tape, each, COLUMN) for each in operands))]
    to, *sources = (Tensor(each, by_axis([stride // _WORD for stride in each.strides], 0)) for each in tensors)
    shape, extreme = tensors[1].shape, {Gather.MAX: 1.0, Gather.MIN: -1.0}.get(total.gather, 0.0)

    whole = Region(0, shape[COLUMN], 1, records.MAX_UNIT_COLUMNS, 0, _NOTHING, _NOTHING)
    found = [Region(span.start, span.stop, *_tree(unit)) for span, unit in regions] or [whole]
    both = found[0], found[1] if found[1:] else whole._replace(stop=0)
    ends = total.final_scale, total.epsilon, _finished(total.finish), *_FINISHES[total.finish]
    record = Reduce(by_axis(shape, 1), to, _elements(formula, sources), extreme, both, *ends)
    tape.add(record, out.size, 20 * out.size + 0.15 * prod(shape[:-1]) * max(shape[-1], 64))


@cache
def _tree(unit: Unit) -> tuple[int, int, int, Array, Array]:
    """The fields of a `Region` after its columns."""
    lane_of, first_leaf = np.array(unit, np.int64), 1
    while 2 * first_leaf + 1 <= lane_of.max():  # a level has one node more than twice all those above it
        first_leaf = 3 * first_leaf + 1
    nodes, level, size = [], {first_leaf + int(lane) for lane in lane_of.flat}, 3 * first_leaf + 1
    while level != {0}:
        level = {(node - 1) // 3 for node in level}
        nodes += sorted(level)
    height, width = lane_of.shape
    leaves = np.pad(first_leaf + lane_of, [(0, 0), (0, -width % RUN)], constant_values=size)  # a node that is spare
    return height, width, size, leaves, np.array(nodes, np.int64)


@cache
def _finished(kind: Finish) -> Array:
    mantissas = 1 + np.arange(1024) / 1024
    return reduction.finish(kind, np.concatenate([mantissas, 2 * mantissas]))
