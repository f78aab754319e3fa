"""Constants that a model stores compressed. They stay so where they become the weights of a layer."""

from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import spend
from anetools.graph.node import ConstantOp, Node
from anetools.graph.ops.filters import Quantised


class Dequantised(ConstantOp):
    """`value` is scale * (codes - zero_point). The last two broadcast to the codes."""

    codes: Array
    scale: Array
    zero_point: Array


class Palettised(ConstantOp):
    """`value` has at most 2^bits distinct numbers."""

    bits: int


def dequantised(codes: Array, scale: Array, zero_point: Array) -> Node:
    """The values take the type of the scale."""
    spend("memory", codes.size * scale.itemsize, "bytes of computed constants")
    value = ((codes.astype(np.float32) - zero_point) * scale).astype(scale.dtype)
    return Dequantised(value, codes, scale, zero_point)()


def filter_keys(weights: Node, shape: tuple[int, ...] | None = None, transposed: bool = False) -> dict[str, Any]:
    """The keys of a Conv or a Linear that hold these constant weights, transposed or in another shape.

    Integers stay integers where each output channel has one scale and one zero point.
    """

    def arranged(array: Array) -> Array:
        array = array.T if transposed else array
        return array.reshape(shape or array.shape)

    op = weights.op
    assert isinstance(op, ConstantOp)
    keys: dict[str, Any] = {"weights": arranged(op.value)}
    if isinstance(op, Palettised):
        keys["palette_bits"] = op.bits
    elif isinstance(op, Dequantised) and op.codes.dtype in (np.int8, np.uint8):
        by_output = [_by_output(each, op.codes.shape, transposed) for each in (op.scale, op.zero_point)]
        if by_output[0] is not None and by_output[1] is not None:
            keys["quantised"] = Quantised(arranged(op.codes), by_output[0], by_output[1])
    return keys


def _by_output(array: Array, shape: tuple[int, ...], transposed: bool) -> Array | None:
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    array, outputs = (array.T, shape[-1]) if transposed else (array, shape[0])
    return np.broadcast_to(array.ravel(), outputs) if array.size == len(array) else None
