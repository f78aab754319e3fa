"""Sums of products with constant weights: convolutions and linear layers."""

from dataclasses import KW_ONLY, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from anetools.base.arrays import Array, chip_array
from anetools.base.errors import AneError
from anetools.graph.activations import Activation, activated
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.attributes import AttributeKind
from anetools.graph.quantisation import Quantisation
from anetools.graph.values import known_dtype, shaped, to_fp16
from anetools.isa.coefficients.packing import bits_of
from anetools.specs.coefficients import PALETTE_BITS


class Quantised(NamedTuple):
    """How a model stores weights: scale * (codes - zero_point), with one scale and zero point for each output."""

    codes: Array  # int8, uint8 or the entries of palettes, in the shape of the weights
    scale: Array
    zero_point: Array


class FilterOp(Op):
    """The result is activation((sum + bias * 2**bias_shift) * scale * 2**-right_shift)."""

    accumulates = True
    weights: Array
    bias: Array | None = None  # one number, or one for each output channel; so too `scale`
    _: KW_ONLY
    activation: Activation | None = None
    scale: Array | None = None
    bias_shift: int = 0
    right_shift: int = 0
    input_relu: bool = False
    weight_format: str = "float16"
    palette_bits: int = 0  # store each weight as an index among the weights' distinct values
    sparse: bool | None = None  # by default under a stride, as Apple's compiler chooses
    dtype: str | None = None
    quantised: Annotated[Quantised | None, AttributeKind.INTERNAL] = None  # the same weights, compressed
    # The model's own, for equal groups of outputs: [group, entry]. They hold the codes, if there are such.
    palettes: Annotated[Array | None, AttributeKind.INTERNAL] = None
    input_codes: Annotated[Quantisation | None, AttributeKind.INTERNAL] = None  # what an integer operand stands for
    result_codes: Annotated[Quantisation | None, AttributeKind.INTERNAL] = None

    def with_weights(self, weights: Array, outputs: int) -> Self:
        """The op with these weights, once the attributes that depend on them are checked."""
        for name, shift, minimum in (("bias_shift", self.bias_shift, -16), ("right_shift", self.right_shift, 0)):
            if not minimum <= shift <= 15:
                raise AneError(f"{name}: found {shift}, expected {minimum} to 15")
        if known_dtype("weight_format", self.weight_format) != "float16":
            weights = chip_array("weights", weights, self.weight_format)
        bias = None if self.bias is None else shaped("bias", self.bias, (outputs,))
        scale = self.scale if self.scale is None or not self.scale.ndim else shaped("scale", self.scale, (outputs,))
        op = replace(self, weights=weights, bias=bias, scale=scale)
        if self.palette_bits and self.palettes is None:
            palette_of(op.chip_weights(), self.palette_bits)
        return op

    def reduction_length(self, node: Node) -> int:
        return int(self.weights[0].size)

    def bare_sum(self) -> Op:
        is_bare = not (self.activation or self.right_shift or self.dtype) and self.scale is None
        return self if is_bare else replace(self, activation=None, scale=None, right_shift=0, dtype=None)

    def constant_factors(self, *inputs: Node) -> Array:
        return self.weights

    def operand(self, x: Array) -> Array:
        x = self.input_codes.values(x) if self.input_codes else x
        return np.maximum(x, 0) if self.input_relu else x

    def finished(self, sums: Array, axes_after_channel: int) -> Array:
        """The result, from sums that may be overwritten."""
        column = (-1, *[1] * axes_after_channel)
        if self.bias is not None:
            sums += self.bias.astype(sums.dtype).reshape(column) * 2.0**self.bias_shift
        if self.scale is not None:
            sums *= self.scale.reshape(column)
        if self.right_shift:
            sums *= 2.0**-self.right_shift
        y = activated(self.activation, sums)
        return self.result_codes.codes(y) if self.result_codes else y

    def by_output(self, values: Array) -> Array:
        """One value for each output channel, shaped to broadcast against the weights."""
        return values.reshape(-1, *[1] * (self.weights.ndim - 1))

    def chip_weights(self) -> Array:
        """Quantised weights are their codes less the zero point."""
        if self.quantised:
            codes = self.quantised.codes.reshape(self.weights.shape)
            if codes.dtype.kind == "f":
                return to_fp16(codes)
            return np.asarray(codes.astype(np.int16) - self.by_output(self.quantised.zero_point).astype(np.int16))
        return to_fp16(self.weights) if self.weight_format == "float16" else self.weights


def require_channels(weights: Shape, found: int, expected: int, what: str) -> None:
    if found != expected:
        raise AneError(f"weights: found shape {list(weights)}, which takes {found} {what}, expected {expected}")


def palette_of(weights: Array, bits: int) -> Array:
    distinct = np.unique(bits_of(weights))
    if bits in PALETTE_BITS and len(distinct) == (1 << bits) + 1 and distinct[0] == 0:
        distinct = distinct[1:]  # sparse weights need no entry for zero
    if bits not in PALETTE_BITS or len(distinct) > 1 << bits:
        expected = f"{PALETTE_BITS[0]} to {PALETTE_BITS[-1]} bits that can tell them apart"
        raise AneError(f"palette_bits: found {bits} for {len(distinct)} distinct weights, expected {expected}")
    return np.pad(distinct, (0, (1 << bits) - len(distinct)), "edge").view(weights.dtype)
