"""Functions that take several LUTs, or one of our own. Those of `erf` and `ceil` are Apple's."""

from functools import cache
from math import pi
from typing import ClassVar

import numpy as np

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError
from anetools.graph import luts
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.node import Node, Op
from anetools.graph.ops.arithmetic import Abs, Activate, Add, Binary, Div, Min, Mul, Sub
from anetools.graph.ops.attributes import channel_axis
from anetools.graph.ops.convolution import Conv
from anetools.graph.ops.movement import Concat, reshaped
from anetools.isa.coefficients.known_luts import KNOWN_LUTS

_fraction, trunc = (Activate(Activation(KNOWN_LUTS[name])) for name in ("fraction", "trunc"))
_MAX_TANGENT = 2048  # whose angle rounds to that of infinity


class SingleLut(Op):
    """It can also be another op's `activation`, in the same task."""

    def lut(self) -> Activation:
        raise NotImplementedError

    def checked(self, *inputs: Node) -> Op:
        self.lut()
        return self

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.lut(), arrays[0])

    def expand(self, *inputs: Node) -> Node:
        return Activate(self.lut())(*inputs)


class Erf(SingleLut, keyword="erf"):
    """The error function."""

    def lut(self) -> Activation:
        return luts.erf()


class Softplus(SingleLut, keyword="softplus"):
    """log(1 + exp(x))."""

    def lut(self) -> Activation:
        return luts.softplus()


class Elu(SingleLut, keyword="elu"):
    """x, or alpha * (exp(x) - 1) where x is negative."""

    alpha: float = 1.0

    def lut(self) -> Activation:
        return luts.elu(self.alpha)


class HardSigmoid(SingleLut, keyword="hard_sigmoid"):
    """alpha * x + beta, held between 0 and 1. PyTorch's has an alpha of 1/6."""

    alpha: float = 0.2
    beta: float = 0.5

    def lut(self) -> Activation:
        return luts.hard_sigmoid(self.alpha, self.beta)


class Hardswish(Op, keyword="hardswish"):
    """x * relu6(x + 3) / 6."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] * np.clip(arrays[0] / 6 + 0.5, 0, 1))

    def expand(self, *inputs: Node) -> Node:
        return Mul()(inputs[0], HardSigmoid(1 / 6)(*inputs))


class Prelu(Op, keyword="prelu"):
    """x, times `slope` where it is negative: one number, one for each channel, or an array that broadcasts."""

    slope: Array

    def checked(self, *inputs: Node) -> Op:
        (x,), slope = inputs, self.slope
        if slope.ndim == 1 and x.rank >= 3 and len(slope) == x.shape[axis := channel_axis(x)]:
            slope = slope.reshape(-1, *[1] * (x.rank - 1 - axis))
        if slope.ndim > x.rank or any(n not in (1, m) for n, m in zip(slope.shape[::-1], x.shape[::-1], strict=False)):
            found = squeezed(slope.shape)
            raise AneError(f"slope: found shape {found}, expected one for each channel of {list(x.shape)}")
        return Prelu(slope)

    def scale_power(self, *inputs: Node) -> float | None:
        return 1

    def evaluate(self, *arrays: Array) -> Array:
        return np.where(arrays[0] < 0, arrays[0] * self.slope, arrays[0])

    def expand(self, *inputs: Node) -> Node:
        (x,) = inputs
        if self.slope.size == 1:
            return Activate(Activation.leaky_relu(self.slope.item()))(x)
        return Add()(Activate(NAMED["relu"])(x), Mul()(Min()(x, 0), self.slope))


class Round(Op, keyword="round"):
    """To the nearest whole number, and a half to the even one."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.rint(arrays[0])

    def expand(self, *inputs: Node) -> Node:
        """The whole part and the fraction both have the sign of x, and every step is exact."""
        (x,) = inputs
        whole = trunc(x)
        # Under an odd whole part a fraction has a spare last bit, which tips a half over.
        tipped = Add()(_fraction(x), Mul()(_fraction(Mul()(whole, 0.5)), 2.0**-10))
        is_over_half = Activate(Activation._steps(0, 0, 1))(Add()(Abs()(tipped), -0.5))
        return Add()(whole, Mul()(is_over_half, Activate(Activation._steps(-1, 0, 1))(x)))


class Ceil(Op, keyword="ceil"):
    """Up to a whole number."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(np.ceil(arrays[0]))

    def expand(self, *inputs: Node) -> Node:
        step = Activate(Activation._steps(0, 0, 1))(_fraction(*inputs))
        return Add()(trunc(*inputs), step)


class Floor(Op, keyword="floor"):
    """Down to a whole number."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(np.floor(arrays[0]))

    def expand(self, *inputs: Node) -> Node:
        step = Activate(Activation._steps(-1, 0, 0))(_fraction(*inputs))
        return Add()(trunc(*inputs), step)


class FloorDiv(Binary, keyword="floor_div"):
    """a / b, down to a whole number."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(np.floor(arrays[0] / arrays[1]))

    def expand(self, *inputs: Node) -> Node:
        """A rounded reciprocal puts 15 / 3 under 5. So take the nearest quotient, less 1 where its product passes a."""
        a, b = inputs
        nearest = Floor()(Add()(Div()(a, b), 0.5))
        sign = Activate(Activation._steps(-1, 0, 1))(b) if b.constant is None else np.sign(b.constant)
        excess = Mul()(Sub()(Mul()(nearest, b), a), sign)
        return Sub()(nearest, Activate(Activation._steps(0, 0, 1))(excess))


class Atan(Op, keyword="atan"):
    """The arctangent."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(np.arctan(arrays[0]))

    def expand(self, *inputs: Node) -> Node:
        """x / (1 + |x|) brings every input into the range of one LUT."""
        x = Activate(Activation.clamp(-_MAX_TANGENT, _MAX_TANGENT))(*inputs)
        return Activate(luts.atan_of_softsign())(Div()(x, Add()(Abs()(x), 1)))


@cache
def _angle_unit() -> tuple[float, float, float]:
    """An fp16 number for one radian, such that a whole turn is the sum of two more, almost exactly.

    Half a turn, and a little over, must fit the LUT's range of 1.
    """
    units = np.arange(0.27, 0.29, 2.0**-12).astype(np.float16).astype(np.float64)
    high = (2 * pi * units).astype(np.float16).astype(np.float64)
    low = (2 * pi * units - high).astype(np.float16).astype(np.float64)
    errors = np.where(np.abs(low) >= 2.0**-13, np.abs(2 * pi * units - high - low), np.inf)
    best = errors.argmin()
    return units[best], high[best], low[best]


class Wave(Op):
    phase: ClassVar[float]

    def evaluate(self, *arrays: Array) -> Array:
        return np.sin(arrays[0] + self.phase)

    def expand(self, *inputs: Node) -> Node:
        """Whole turns come off in the accumulator, which is exact enough for any fp16 angle.

        Their count does not fit fp16's 11 bits, so it is a rough one and a correction.
        """
        x = reshaped(inputs[0], (1, 1, -1, (1, *inputs[0].shape)[-1]))
        unit, high, low = _angle_unit()

        def less(*turns: Node) -> Node:
            weights = np.array([[unit, *[-high, -low] * len(turns)]])
            terms = Concat(1)(x, *(each for each in turns for _ in range(2)))
            return Conv(weights, np.array(self.phase * unit))(terms)

        rough = trunc(Mul()(x, 1 / (2 * pi)))
        rest = Mul()(less(rough), 1 / (high + low))  # under 16 turns
        correction = Add()(trunc(Add()(rest, 16.5)), -16)
        return reshaped(Activate(luts.sine(unit))(less(rough, correction)), inputs[0].shape)


class Sin(Wave, keyword="sin"):
    """The sine."""

    phase = 0.0


class Cos(Wave, keyword="cos"):
    """The cosine."""

    phase = pi / 2
