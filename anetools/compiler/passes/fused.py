"""The ops that only passes make."""

from dataclasses import KW_ONLY
from enum import Enum, auto

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.selection.gains import Gains
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.node import Elementwise, Node, Op, Shape
from anetools.graph.values import broadcast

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
    folds: bool = True  # whether a chip that folds a row by 4 does so here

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


def _shape(inputs: tuple[Node, ...]) -> Shape:
    return broadcast(*(each.shape for each in inputs))


class Affine(Elementwise, keyword="affine"):
    """x * gain + offset, which the chip computes as (x + offset / gain) * gain, and then perhaps a table."""

    gain: Array
    offset: Array
    folded: Gains
    activation: Activation | None = None
    feeds_linear: bool = False  # its one reader is a linear layer

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.activation, arrays[0] * self.gain + self.offset)
