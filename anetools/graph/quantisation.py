"""Tensors of int8 or uint8 codes between layers, and the one op that converts them."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation, activated
from anetools.graph.node import Elementwise, Node
from anetools.graph.ops.arithmetic import Add, Div, Mul, Sub

CODE_TYPES = ("int8", "uint8")
_SHIFTED: dict[tuple[float, str], str] = {(128, "uint8"): "int8", (-128, "int8"): "uint8"}  # its zero point is 0


class Quantisation(NamedTuple):
    """Of a whole tensor: a code stands for scale * (code - zero_point)."""

    scale: float
    zero_point: float  # whole, but for a sum of codes
    dtype: str

    def values(self, codes: Array) -> Array:
        return np.asarray((codes - self.zero_point) * self.scale)

    def codes(self, values: Array) -> Array:
        bounds = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(values / self.scale) + self.zero_point, bounds.min, bounds.max))


class Requantize(Elementwise, keyword="quantize"):
    """Codes to values, a function of them, and values to codes. A front end's node takes just one of these steps."""

    _: KW_ONLY
    input_codes: Quantisation | None = None
    activation: Activation | None = None
    result_codes: Quantisation | None = None

    def result_dtype(self, *inputs: Node) -> str:
        return self.result_codes.dtype if self.result_codes else super().result_dtype(*inputs)

    def evaluate(self, *arrays: Array) -> Array:
        y = activated(self.activation, self.input_codes.values(arrays[0]) if self.input_codes else arrays[0])
        return self.result_codes.codes(y) if self.result_codes else y


def is_scale(number: float) -> bool:
    """Whether the number and its reciprocal are both normal numbers of fp16."""
    return 2.0**-14 <= number <= 2.0**14


def _one_number(values: Array) -> float | None:
    return float(values.flat[0]) if (values == values.flat[0]).all() else None


def quantize(x: Node, scale: Array, zero_point: Array, dtype: str) -> Node:
    """The scale and the zero point broadcast to x.

    No task has a zero point, and so none can pad with one. Where the other type of code needs no zero point, that
    is computed first. `dequantize` reads it, so the stated type is made only if something else does.
    """
    step, zero = _one_number(scale), _one_number(zero_point)
    if step is None or not is_scale(step):
        x, step = Div()(x, scale), 1.0
    if zero is None:
        x, zero = Add()(x, zero_point.astype(np.float16)), 0
    stated = Quantisation(step, int(zero), dtype)
    if stated[1:] not in _SHIFTED:
        return Requantize(result_codes=stated)(x)
    shifted = Requantize(result_codes=Quantisation(step, 0, _SHIFTED[stated[1:]]))(x)
    return Requantize(result_codes=stated._replace(scale=1.0))(shifted)


def dequantize(codes: Node, scale: Array, zero_point: Array) -> Node:
    step, zero, op = _one_number(scale), _one_number(zero_point), codes.op
    if zero is None or codes.dtype not in CODE_TYPES:
        return Mul()(Sub()(codes, zero_point.astype(np.float32)), scale)
    if isinstance(op, Requantize) and op.result_codes and not codes.inputs[0].is_real:
        codes, zero = codes.inputs[0], zero - op.result_codes.zero_point
    if step is not None and is_scale(step):
        return Requantize(input_codes=Quantisation(step, int(zero), codes.dtype))(codes)
    return Mul()(Requantize(input_codes=Quantisation(1.0, int(zero), codes.dtype))(codes), scale)
