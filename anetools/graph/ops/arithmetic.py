"""Elementwise arithmetic. Shapes broadcast as in NumPy."""

from dataclasses import KW_ONLY, replace
from typing import Annotated, ClassVar

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.node import Elementwise, Node, Op, Shape
from anetools.graph.ops.activations import Activate
from anetools.graph.ops.keys import KeyKind
from anetools.graph.values import broadcast

_MOST_FACTORS = 8  # of a power that is multiplied out


class Binary(Op):
    operands = ("a", "b")
    takes_constants = True

    def result_shape(self, *inputs: Node) -> Shape:
        return broadcast(*(each.shape for each in inputs))


class BinaryOp(Binary, Elementwise):
    function: ClassVar[np.ufunc]
    _: KW_ONLY
    activation: Activation | None = None
    input_relu: bool = False  # on every operand that is no constant
    dtype: str | None = None
    rectified: Annotated[tuple[bool, ...], KeyKind.INTERNAL] = ()  # the operands that `input_relu` acts on
    first_factor: Annotated[float, KeyKind.INTERNAL] = 1.0  # on a, which is then no constant
    factor: Annotated[float, KeyKind.INTERNAL] = 1.0  # on the result, ahead of the activation

    def checked(self, *inputs: Node) -> Op:
        return replace(self, rectified=tuple(self.input_relu and each.constant is None for each in inputs))

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (np.maximum(x, 0) if relu else x for x, relu in zip(arrays, self.rectified, strict=True))
        result: Array = self.function(a if self.first_factor == 1 else a * self.first_factor, b)
        return activated(self.activation, result if self.factor == 1 else result * self.factor)


class Add(BinaryOp, keyword="add"):
    """a + b. Either operand may be a number or an array, here and in the other elementwise ops."""

    function = np.add


class Sub(BinaryOp, keyword="sub"):
    """a - b."""

    function = np.subtract


class Mul(BinaryOp, keyword="mul"):
    """a times b."""

    function = np.multiply


class Max(BinaryOp, keyword="max"):
    """The larger of a and b."""

    function = np.maximum


class Min(BinaryOp, keyword="min"):
    """The smaller of a and b."""

    function = np.minimum


class Neg(Op, keyword="neg"):
    """-x."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.negative(arrays[0])

    def expand(self, *inputs: Node) -> Node:
        return Mul()(inputs[0], -1)


class Abs(Elementwise, keyword="abs"):
    """The absolute value."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.abs(arrays[0])


class Square(Op, keyword="square"):
    """x times x."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.square(arrays[0])

    def expand(self, *inputs: Node) -> Node:
        return Mul()(inputs[0], inputs[0])


class Div(Binary, keyword="div"):
    """a times the reciprocal of b, which is rounded first."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.divide(*arrays)

    def expand(self, *inputs: Node) -> Node:
        a, b = inputs
        if b.constant is None:
            return Mul()(a, Activate(NAMED["reciprocal"])(b))
        with np.errstate(divide="ignore"):
            factors = 1 / b.constant.astype(np.float64)
        is_beyond_fp16 = np.isfinite(factors) & (np.abs(factors) > np.finfo(np.float16).max)
        if not is_beyond_fp16.any():
            return Mul()(a, factors)
        first = np.where(is_beyond_fp16, 2.0**15, 1.0)
        return Mul()(Mul()(a, first), factors / first)


class Pow(Binary, keyword="pow"):
    """a to the power b, through log2 and 2^x. A negative a needs constant, whole exponents."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.power(*arrays)

    def expand(self, *inputs: Node) -> Node:
        a, b = inputs
        exponents = b.constant
        if exponents is None or np.any(exponents % 1):
            return _through_logarithm(a, b)
        if b.size == 1 and b.rank <= a.rank and 1 <= exponents.item() <= _MOST_FACTORS:
            return _multiplied_out(a, int(exponents.item()))
        magnitude = _through_logarithm(Abs()(a), b)
        if not np.any(exponents % 2):
            return magnitude
        is_negative = Activate(Activation._steps(1, 0, 0))(a)
        return Mul()(magnitude, Add()(Mul()(is_negative, exponents % 2 * -2.0), 1))


def _through_logarithm(a: Node, b: Node) -> Node:
    return Activate(NAMED["exp2"])(Mul()(Activate(NAMED["log2"])(a), b))


def _multiplied_out(x: Node, exponent: int) -> Node:
    if exponent == 1:
        return x
    even = Square()(_multiplied_out(x, exponent // 2))
    return Mul()(even, x) if exponent % 2 else even
