"""The ops that only passes make."""

from dataclasses import KW_ONLY
from enum import Enum, auto
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.selection import pointwise, reduction
from anetools.compiler.selection.gains import Gains, affine, affine_with_table
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.node import Elementwise, Node, Op, Shape
from anetools.graph.ops.reductions import plane_column
from anetools.graph.values import broadcast, to_fp16
from anetools.isa.modes import Finish, PlanarOp, Second

FINISHES = ("reciprocal", "rsqrt", "sqrt")


class Element(Enum):
    """What a reduction makes of its operands first."""

    PLAIN = auto()
    ABSOLUTE = auto()
    SQUARE = auto()
    PRODUCT = auto()  # of two operands


class FusedReduce(Op, keyword="reduce"):
    """finish(reduce(element(a * first_factor, b)) * factor + epsilon)."""

    function: str
    axes: tuple[int, ...]
    _: KW_ONLY
    element: Element = Element.PLAIN
    first_factor: float = 1.0
    factor: float = 1.0
    epsilon: float = 0.0
    finish: str | None = None

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(_shape(inputs)))

    def evaluate(self, *arrays: Array) -> Array:
        values = arrays[0] * self.first_factor
        if self.element == Element.ABSOLUTE:
            values = np.abs(values)
        elif self.element != Element.PLAIN:
            values = values * arrays[-1]
        total = getattr(np, self.function)(values, self.axes, keepdims=True) * self.factor + self.epsilon
        return activated(NAMED[self.finish] if self.finish else None, total)

    def operand_column(self, column: int, *inputs: Node) -> int:
        return plane_column(_shape(inputs), self.axes)

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        shape = np.broadcast_shapes(*(source.shape for source in sources))
        axes, operands = [axis + schedule.added_axes for axis in self.axes], list(sources)
        engine = reduction.reducer(self.function, prod(shape[axis] for axis in axes))
        engine = engine._replace(
            pre_scale=float(to_fp16(self.first_factor)),
            final_scale=engine.final_scale * float(to_fp16(self.factor)),
            epsilon=float(to_fp16(self.epsilon)),
            finish=Finish(self.finish or "none"),
        )
        if self.element == Element.ABSOLUTE:
            engine, operands = pointwise.absolute(schedule, engine, sources[0])
        elif self.element == Element.SQUARE:
            engine = engine._replace(op=PlanarOp.SUM_SQR)
        elif self.element == Element.PRODUCT:
            engine = engine._replace(op=PlanarOp.MUL, second=Second.SRC2)
        reduction.gather(schedule, engine, operands, axes, target)


def _shape(inputs: tuple[Node, ...]) -> Shape:
    return broadcast(*(each.shape for each in inputs))


class Affine(Elementwise, keyword="affine"):
    """x * gain + offset, which the chip computes as (x + offset / gain) * gain, and then perhaps a table."""

    gain: Array
    offset: Array
    folded: Gains
    activation: Activation | None = None

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.activation, arrays[0] * self.gain + self.offset)

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        if self.activation:
            affine_with_table(schedule, sources[0], self.folded, self.activation, target)
        else:
            affine(schedule, sources[0], self.folded, target)
