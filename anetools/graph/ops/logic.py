"""Comparisons, which give 1 for true and 0 for false, and the choice that they feed."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation
from anetools.graph.node import Node, Op, Shape, constant
from anetools.graph.ops.arithmetic import Activate, Add, Binary, Mul, Sub
from anetools.graph.values import broadcast, to_fp16


class Comparison(Binary):
    holds: ClassVar[Callable[..., Array]]
    _: KW_ONLY
    dtype: str | None = None

    def evaluate(self, *arrays: Array) -> Array:
        return type(self).holds(*arrays)

    def expand(self, *inputs: Node) -> Node:
        """The difference of two fp16 numbers is 0 only where they are equal, so its sign decides."""
        below, at, above = map(float, self.evaluate(np.array([-1, 0, 1]), np.array(0)))
        return Activate(Activation._steps(below, at, above), dtype=self.dtype)(Sub()(*map(_apart_from_zero, inputs)))


def _apart_from_zero(x: Node) -> Node:
    """A bound that fp16 would make 0 of keeps its side of it, so that 0 < 1e-9 holds."""
    if x.constant is None or not (is_lost := (to_fp16(x.constant) == 0) & (x.constant != 0)).any():
        return x
    return constant(np.where(is_lost, np.copysign(np.finfo(np.float16).smallest_subnormal, x.constant), x.constant))


class Equal(Comparison, keyword="equal"):
    """1 where a = b, and else 0."""

    holds = np.equal


class NotEqual(Comparison, keyword="not_equal"):
    """1 where a and b differ, and else 0."""

    holds = np.not_equal


class Less(Comparison, keyword="less"):
    """1 where a < b, and else 0."""

    holds = np.less


class LessEqual(Comparison, keyword="less_equal"):
    """1 where a <= b, and else 0."""

    holds = np.less_equal


class Greater(Comparison, keyword="greater"):
    """1 where a > b, and else 0."""

    holds = np.greater


class GreaterEqual(Comparison, keyword="greater_equal"):
    """1 where a >= b, and else 0."""

    holds = np.greater_equal


class Select(Op, keyword="select"):
    """a where the condition is not 0, and else b."""

    operands = ("condition", "a", "b")
    takes_constants = True
    is_pointwise = True

    def result_shape(self, *inputs: Node) -> Shape:
        return broadcast(*(each.shape for each in inputs))

    def evaluate(self, *arrays: Array) -> Array:
        return np.where(arrays[0] != 0, arrays[1], arrays[2])

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return 0, 1, 1

    def expand(self, *inputs: Node) -> Node:
        """Exact, infinities included, because 0 times infinity is 0 on the chip."""
        condition, a, b = inputs
        if condition.constant is None:
            chosen, other = (Activate(Activation._steps(x, 1 - x, x))(condition) for x in (1, 0))
        else:
            chosen, other = (constant(np.float16(x)) for x in (condition.constant != 0, condition.constant == 0))
        return Add()(_masked(a, chosen), _masked(b, other))


def _masked(x: Node, mask: Node) -> Node:
    if x.constant is None or mask.constant is None:
        return Mul()(mask, x)
    return constant(np.where(mask.constant, x.constant, 0.0))
