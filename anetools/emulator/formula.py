"""What the PE makes of one element of each operand, as its readable definition."""

from collections.abc import Callable
from math import frexp, inf
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.isa.operation import Planar, PlanarOp, Second
from anetools.numerics.precision import Precision

_OPERATIONS = {
    PlanarOp.ADD: np.add,
    PlanarOp.MUL: np.multiply,
    PlanarOp.MAX: np.maximum,
    PlanarOp.MIN: np.minimum,
    PlanarOp.SUM_SQR: np.add,  # and then the square
}


class Formula(NamedTuple):
    """op(a * first, b * second) * scale * gain, between two bounds. Without a tensor b, `second` stands alone."""

    op: PlanarOp
    first: float = 1.0
    second: float = 1.0
    scale: float = 1.0
    absolute: bool = False
    low: float = -inf
    high: float = inf

    def apply(self, operands: list[Array], rounded: Callable[[Array], Array]) -> Array:
        """The elements for a; for a and b; or for a, b and a gain. `rounded` follows every step."""
        a = rounded(operands[0] * self.first)
        b = operands[1] * self.second if len(operands) > 1 else self.second
        values = rounded(_OPERATIONS[self.op](a, b))
        if self.op == PlanarOp.SUM_SQR:
            values = rounded(values * values)
        values = rounded(values * self.scale)
        if len(operands) > 2:
            values = rounded(values * operands[2])
        return np.clip(np.abs(values) if self.absolute else values, self.low, self.high)

    @property
    def fits_float32(self) -> bool:
        """Whether the constants are like fp16 numbers, so that float32 steps round as float64 steps do."""
        return all(map(_is_like_fp16, (self.first, self.second, self.scale)))


def _is_like_fp16(number: float) -> bool:
    fraction, exponent = frexp(number)
    return (fraction * 2**11).is_integer() and -23 <= exponent <= 17


def of(engine: Planar, precision: Precision) -> Formula:
    first = precision.number(engine.pre_scale)
    second = {Second.BIAS: precision.number(engine.bias), Second.SRC2: 1.0, Second.NEGATED_SRC2: -1.0}[engine.second]
    low, high = (engine.clamp or (0.0, inf)) if engine.relu else (-inf, inf)
    return Formula(
        engine.op,
        first=-first if engine.negate else first,
        second=second,
        scale=precision.number(engine.scale),
        absolute=engine.absolute,
        low=low,
        high=high,
    )
