"""QuantizeLinear and DequantizeLinear. Compressed weights keep their codes beside their values."""

from dataclasses import dataclass

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.file import element_type
from anetools.frontends.onnx.host import as_real, host_type, on_host
from anetools.graph.activations import Activation
from anetools.graph.composites.compressed import dequantised
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Mul, Sub
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.functions import Round
from anetools.graph.ops.keys import own_axis

_CODES = {f"{sign}int{bits}": f"{sign}int8" for sign in ("", "u") for bits in (2, 4, 8)}  # as the engine stores them


def _spread(call: Call, position: int, x: Node, axis: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts to that of x."""
    if call.optional(position) is None:
        return np.zeros((), np.float32)
    values = call.weights(position).astype(np.float32)
    if values.size == 1:
        return values.reshape(())
    axis, block = own_axis(x, axis), call.attributes.get("block_size")
    if block:
        values = values.take(np.arange(x.shape[axis]) // block, axis)
    else:
        values = values.reshape([-1 if each == axis else 1 for each in range(x.rank)])
    if np.broadcast_shapes(values.shape, x.shape) != x.shape:
        raise AneError(f"input {position}: found shape {list(values.shape)}, expected one that fits {list(x.shape)}")
    return values


@dataclass(frozen=True, eq=False)
class _Quantize:
    scale: Array
    zero_point: Array
    dtype: str

    def __call__(self, x: Array) -> Array:
        bounds = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(x / self.scale) + self.zero_point, bounds.min, bounds.max), self.dtype)

    def on_engine(self, x: Node) -> Node:
        """The codes as real numbers."""
        bounds = np.iinfo(self.dtype)
        codes = Add()(Round()(Mul()(x, 1 / self.scale)), self.zero_point)
        return Activate(Activation.clamp(bounds.min, bounds.max))(codes)


def as_codes(call: Call, x: Node, position: int, axis: int) -> Node:
    """By the scale at this position among the inputs, and the zero point after it."""
    zero_point, stated = call.optional(position + 1), call.attributes.get("output_dtype")
    dtype = host_type(zero_point) if zero_point else element_type(stated) if stated else np.dtype(np.uint8)
    if dtype.name not in ("int8", "uint8"):
        raise NoGraphOp
    function = _Quantize(_spread(call, position, x, axis), _spread(call, position + 1, x, axis), dtype.name)
    return on_host(call, function, [x], x.shape, dtype)


def as_values(call: Call, position: int, axis: int) -> Node:
    """Of the codes at this position among the inputs, by the scale and the zero point after them."""
    x = call.input(position)
    scale, zero_point = _spread(call, position + 1, x, axis), _spread(call, position + 2, x, axis)
    if x.constant is not None and x.dtype in _CODES:
        codes = x.constant.astype(_CODES[x.dtype], copy=False)
        return dequantised(codes, scale, zero_point.astype(codes.dtype))
    if isinstance(x.op, Foreign) and isinstance(x.op.evaluator, _Quantize):  # the pair never leaves the engine
        return Mul()(Sub()(x.op.evaluator.on_engine(x.inputs[0]), zero_point), scale)
    if x.constant is None and x.dtype not in _CODES:
        raise NoGraphOp
    return Mul()(Sub()(as_real(call, x), zero_point), scale)


@converts("QuantizeLinear")
def _quantize(call: Call) -> Node:
    return as_codes(call, call.real(), 1, call.attributes.get("axis", 1))


@converts("DequantizeLinear")
def _dequantize(call: Call) -> Node:
    return as_values(call, 0, call.attributes.get("axis", 1))
