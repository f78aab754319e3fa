"""Activations and elementwise arithmetic. Shapes broadcast as in NumPy."""

from dataclasses import KW_ONLY, replace
from typing import Annotated, ClassVar

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.node import Elementwise, Node, Op, Shape
from anetools.graph.ops.attributes import AttributeKind
from anetools.graph.values import FP16_MAX, broadcast, is_fp16_factor, overflows_fp16, to_fp16

_MAX_FACTORS = 8  # of a power that is multiplied out
_MAX_MASK_SCALE = 64
_SCALE_POWERS = {"relu": 1, "leaky_relu": 1, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_FIRST_FACTOR = 2.0**15  # of a reciprocal beyond fp16, which is applied in two steps
_MAX_STEP = 14  # the exponent of a power of two that is a normal fp16 number either way
MIN_DIVISOR = 1 / (_FIRST_FACTOR * FP16_MAX)
MAX_ADDEND = np.float32(2 * FP16_MAX)  # with a larger one, every sum overflows; typed, to compare with fp16 arrays
_MIN_FACTOR = 2.0**-41  # with a smaller one, every product is 0


class Activate(Elementwise, keyword="activation"):
    """A function of each element. `none` with a `dtype` only converts."""

    function: Activation | None
    _: KW_ONLY
    epsilon: float = 0.0  # added first, in the accumulator, whose step is 2^-16
    dtype: str | None = None

    def scale_power(self, *inputs: Node) -> float | None:
        return None if self.epsilon else _SCALE_POWERS.get(self.function._name) if self.function else 1

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.function, arrays[0] + self.epsilon if self.epsilon else arrays[0])


def function_name(node: Node) -> str:
    """Of the named activation that the node applies, if any."""
    return node.op.function._name if isinstance(node.op, Activate) and node.op.function else ""


def _keeps_mask(factors: Array | None) -> int:
    """1 for the scale of attention's scores, by which a clamped mask may be multiplied or divided and remain one."""
    return int(factors is not None and 1 / _MAX_MASK_SCALE <= factors.min() <= factors.max() <= _MAX_MASK_SCALE)


class Binary(Op):
    operands = ("a", "b")
    takes_constants = True
    is_pointwise = True

    def result_shape(self, *inputs: Node) -> Shape:
        return broadcast(*(each.shape for each in inputs))


class BinaryOp(Binary, Elementwise):
    function: ClassVar[np.ufunc]
    keeps_integers = True
    _: KW_ONLY
    activation: Activation | None = None
    input_relu: bool = False  # on every operand that is no constant
    dtype: str | None = None
    rectified: Annotated[tuple[bool, ...], AttributeKind.INTERNAL] = ()  # the operands that `input_relu` acts on
    first_factor: Annotated[float, AttributeKind.INTERNAL] = 1.0  # on a, which is then no constant
    factor: Annotated[float, AttributeKind.INTERNAL] = 1.0  # on the result, ahead of the activation

    def checked(self, *inputs: Node) -> Op:
        return replace(self, rectified=tuple(self.input_relu and each.constant is None for each in inputs))

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (np.maximum(x, 0) if relu else x for x, relu in zip(arrays, self.rectified, strict=True))
        result: Array = self.function(a if self.first_factor == 1 else a * self.first_factor, b)
        return activated(self.activation, result if self.factor == 1 else result * self.factor)


class Additive(BinaryOp):
    def expand(self, *inputs: Node) -> Node | None:
        """A constant beyond fp16 is applied in two steps, each of which moves the other operand toward the result."""
        at = int(inputs[1].constant is not None)
        x, values = inputs[1 - at], inputs[at].constant
        if (
            values is None
            or x.constant is not None
            or not overflows_fp16(values[np.abs(values) <= np.float32(MAX_ADDEND)])
        ):
            return None
        first = values.clip(-FP16_MAX, FP16_MAX)
        partial = replace(self, activation=None, dtype=None)(*((x, first) if at else (first, x)))
        last = type(self) if at else Add
        return last(activation=self.activation, dtype=self.dtype)(partial, values - first)


class Add(Additive, keyword="add"):
    """a + b. Either operand may be a number or an array, here and in the other elementwise ops."""

    function = np.add

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return 1, 1


class Sub(Additive, keyword="sub"):
    """a - b."""

    function = np.subtract

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return 1, -1


class Mul(BinaryOp, keyword="mul"):
    """a times b."""

    function = np.multiply
    _: KW_ONLY
    keeps_each_factor: Annotated[bool, AttributeKind.INTERNAL] = False  # a model's small ones round as in Core ML

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return _keeps_mask(inputs[1].constant), _keeps_mask(inputs[0].constant)

    def constant_factors(self, *inputs: Node) -> Array | None:
        return next((each.constant for each in inputs if each.constant is not None), None)

    def expand(self, *inputs: Node) -> Node | None:
        x, other = inputs if inputs[0].constant is None else inputs[::-1]
        if x.constant is not None or other.constant is None:
            return None
        if is_fp16_factor(other.constant) and not (self.keeps_each_factor and _loses_a_factor(other.constant)):
            return None
        x = Activate(NAMED["relu"])(x) if self.input_relu else x
        return replace(self, input_relu=False, keeps_each_factor=False)(*_in_steps(x, other.constant))


def _loses_a_factor(factors: Array) -> bool:
    sizes = np.abs(factors[np.isfinite(factors)], dtype=np.float64)
    return bool(((np.abs(to_fp16(sizes) - sizes) > sizes / 256) & (sizes > _MIN_FACTOR)).any())


def _in_steps(x: Node, factors: Array) -> tuple[Node, Array]:
    """x times powers of two, each of which moves it toward the product, and the factors within fp16 that are left."""
    fractions, exponents = np.frexp(factors.astype(np.float64))
    exponents = exponents.clip(-3 * _MAX_STEP, 3 * _MAX_STEP)  # beyond that, every product is 0 or infinite
    while (step := (exponents - exponents.clip(1 - _MAX_STEP, _MAX_STEP)).clip(-_MAX_STEP, _MAX_STEP)).any():
        x, exponents = Mul()(x, np.ldexp(1.0, step)), exponents - step
    return x, np.ldexp(fractions, exponents)


class Max(BinaryOp, keyword="max"):
    """The larger of a and b."""

    function = np.maximum

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return 1, 1


class Min(BinaryOp, keyword="min"):
    """The smaller of a and b."""

    function = np.minimum

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return 1, 1


class Neg(Elementwise, keyword="neg"):
    """-x."""

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        return np.negative(arrays[0])

    def expand(self, *inputs: Node) -> Node:
        return Mul()(inputs[0], -1)


class Abs(Elementwise, keyword="abs"):
    """The absolute value."""

    keeps_integers = True

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        return np.abs(arrays[0])


class Square(Elementwise, keyword="square"):
    """x times x."""

    keeps_integers = True

    def scale_power(self, *inputs: Node) -> float | None:
        return 2

    def evaluate(self, *arrays: Array) -> Array:
        return np.square(arrays[0])

    def expand(self, *inputs: Node) -> Node:
        return Mul()(inputs[0], inputs[0])


class Div(Binary, keyword="div"):
    """a times the reciprocal of b, which is rounded first."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.divide(*arrays)

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        return _keeps_mask(inputs[1].constant), 0

    def constant_factors(self, *inputs: Node) -> Array | None:
        dividend, divisor = (each.constant for each in inputs)
        return dividend if divisor is None else np.asarray(1 / divisor.astype(np.float64))

    def expand(self, *inputs: Node) -> Node:
        a, b = inputs
        if b.constant is None:
            return Mul()(a, Activate(NAMED["reciprocal"])(b))
        with np.errstate(divide="ignore"):
            factors = 1 / b.constant.astype(np.float64)
        if overflows_fp16(b.constant):
            return Mul()(*_in_steps(a, factors))
        is_beyond_fp16 = np.isfinite(factors) & (np.abs(factors) > FP16_MAX)
        if not is_beyond_fp16.any():
            return Mul()(a, factors)
        first = np.where(is_beyond_fp16, _FIRST_FACTOR, 1.0)
        return Mul()(Mul()(a, first), factors / first)


class Pow(Binary, keyword="pow"):
    """a to the power b, through log2 and 2^x. A negative a needs a constant, whole exponent."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.power(*arrays)

    def expand(self, *inputs: Node) -> Node:
        a, b = inputs
        if a.constant is not None and b.constant is None:
            with np.errstate(divide="ignore"):
                return Activate(NAMED["exp2"])(Mul()(b, np.log2(a.constant.astype(np.float64))))
        exponents = b.constant
        if exponents is None or not (is_integer := np.isfinite(exponents) & (exponents == np.rint(exponents))).any():
            return _through_logarithm(a, b)
        if b.size == 1 and b.rank <= a.rank and 1 <= exponents.item() <= _MAX_FACTORS:
            return _multiplied_out(a, int(exponents.item()))
        base = Abs()(a) if is_integer.all() else Max()(a, Mul()(a, np.where(is_integer, -1.0, 1.0)))
        magnitude, is_odd = _through_logarithm(base, b), np.where(is_integer, exponents, 0) % 2
        if not is_odd.any():
            return magnitude
        is_negative = Activate(Activation._steps(1, 0, 0))(a)
        return Mul()(magnitude, Add()(Mul()(is_negative, is_odd * -2.0), 1))


def _through_logarithm(a: Node, b: Node) -> Node:
    return Activate(NAMED["exp2"])(Mul()(Activate(NAMED["log2"])(a), b))


def _multiplied_out(x: Node, exponent: int) -> Node:
    if exponent == 1:
        return x
    even = Square()(_multiplied_out(x, exponent // 2))
    return Mul()(even, x) if exponent % 2 else even
