"""Quantised ops, as ops on real numbers between conversions. The compiler fuses those into integer tasks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, helper

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.fusions.patterns import either_way
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.cpu import as_real, by_onnxruntime, foreign
from anetools.frontends.onnx.file import cpu_type, element_type
from anetools.frontends.onnx.windows import windows_of
from anetools.graph.composites.arithmetic import product
from anetools.graph.composites.compressed import dequantised
from anetools.graph.composites.windows import AxisWindow, convolved
from anetools.graph.node import Node, constant, with_origin
from anetools.graph.ops.arithmetic import Add, Mul, Sub
from anetools.graph.ops.attributes import normalise_axis
from anetools.graph.ops.boundary import Foreign
from anetools.graph.quantisation import CODE_TYPES, dequantize, quantize

_CODES = {f"{sign}int{bits}": f"{sign}int8" for sign in ("", "u") for bits in (2, 4, 8)}  # as the engine stores them
_DOMAIN = "com.microsoft"
_OPERANDS = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "Softmax": 1, "AveragePool": 1, "GlobalAveragePool": 1}
_OWN_ATTRIBUTES = ("channels_last", "opset")
_OPSET = 13  # the first opset with a scale for each channel


def _spread(call: Call, position: int, x: Node, axis: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts to that of x."""
    if call.optional(position) is None:
        return np.zeros((), np.float32)
    values = call.weights(position).astype(np.float32)
    if values.size == 1:
        return values.reshape(())
    axis, block = normalise_axis(x, axis), call.attributes.get("block_size")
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


def as_codes(call: Call, x: Node, position: int, axis: int) -> Node:
    """By the scale at this position among the inputs, and the zero point after it."""
    zero_point, stated = call.optional(position + 1), call.attributes.get("output_dtype")
    dtype = cpu_type(zero_point) if zero_point else element_type(stated) if stated else np.dtype(np.uint8)
    if stated and element_type(stated) != dtype:
        raise AneError(f"output_dtype: found {element_type(stated)}, expected {dtype}, the type of the zero point")
    if dtype.name not in CODE_TYPES:
        raise NoGraphOp
    parameters = _spread(call, position, x, axis), _spread(call, position + 1, x, axis), dtype.name
    if x.inputs and not isinstance(x.op, Foreign):
        return quantize(x, *parameters)
    return foreign(call, _Quantize(*parameters), [x], x.shape, dtype)  # what the CPU has, it converts exactly


def as_values(call: Call, position: int, axis: int) -> Node:
    """Of the codes at this position among the inputs, by the scale and the zero point after them."""
    x = call.input(position)
    scale, zero_point = _spread(call, position + 1, x, axis), _spread(call, position + 2, x, axis)
    if x.constant is not None and x.dtype in _CODES:
        codes = x.constant.astype(_CODES[x.dtype], copy=False)
        return dequantised(constant(codes), scale, zero_point.astype(codes.dtype))()
    if isinstance(x.op, Foreign) and isinstance(x.op.evaluator, _Quantize):  # the pair needs no step on the CPU
        with with_origin(x.source):
            x = quantize(x.inputs[0], **vars(x.op.evaluator))
    if x.constant is None and x.dtype not in _CODES:
        raise NoGraphOp
    return dequantize(x if x.constant is None and x.dtype in CODE_TYPES else as_real(call, x), scale, zero_point)


@converts("QuantizeLinear")
def _quantize(call: Call) -> Node:
    return as_codes(call, call.real(), 1, call.attributes.get("axis", 1))


@converts("DequantizeLinear")
def _dequantize(call: Call) -> Node:
    return as_values(call, 0, call.attributes.get("axis", 1))


@converts("QLinearMatMul")
def _quantised_matmul(call: Call) -> Node:
    if call.input(1).size > 1 or call.input(4).rank > 1 or call.input(6).size > 1:
        raise NoGraphOp
    return as_codes(call, product(as_values(call, 0, -1), as_values(call, 3, -1)), 6, -1)


@converts("QLinearConv")
def _quantised_conv(call: Call) -> Node:
    x, weights = as_values(call, 0, 1), as_values(call, 3, 0)
    y = convolved(x, weights, windows_of(call, weights.shape[2:]), call.attributes["group"])
    if call.optional(8) is not None:
        bias = call.weights(8) * call.weights(1).item() * call.weights(4).astype(np.float64)
        y = Add()(y, bias.reshape(-1, *[1] * (y.rank - 2)))
    return as_codes(call, y, 6, 1)


class IntegerProduct(Foreign):
    """Its sums are exact integers far beyond fp16, so it stays an op of ONNX unless scales make reals of them."""

    _: KW_ONLY
    windows: list[AxisWindow]  # none for a product of matrices
    groups: int


@converts("MatMulInteger", "ConvInteger")
def _integer_product(call: Call) -> Node:
    (y,) = filter(None, by_onnxruntime(call))
    if not isinstance(y.op, Foreign) or len(y.inputs) < 4:
        return y
    windows = windows_of(call, call.input(1).shape[2:]) if call.op_type == "ConvInteger" else []
    return replace(y, op=IntegerProduct(**vars(y.op), windows=windows, groups=call.attributes.get("group", 1)))


def scaled_product(node: Node, uses: Mapping[Node, int]) -> Node | None:
    """Cast(product) * (the input's scale * the weights' scale), as onnxruntime's dynamic quantisation writes it."""
    for cast, scales in either_way(node, Mul):
        sums = cast.inputs[0] if isinstance(cast.op, Foreign) and cast.op.name == "Cast" else cast
        for scale, of_weights in either_way(scales, Mul):
            if isinstance(sums.op, IntegerProduct) and sums.shape == node.shape and scale.size == 1:
                with with_origin(sums.source):
                    y = _on_reals(sums.op, sums.inputs, scale, of_weights)
                if y is not None:
                    return y
    return None


def _on_reals(op: IntegerProduct, operands: tuple[Node, ...], scale: Node, of_weights: Node) -> Node | None:
    x, weights, zero_point, weights_zero = operands
    if weights.constant is None or of_weights.constant is None or weights_zero.constant is None:
        return None
    max_axes = 0 if op.windows else 1  # a matrix may have a scale for each column
    if zero_point.size > 1 or any(each.size > 1 and each.rank > max_axes for each in (of_weights, weights_zero)):
        return None
    stored = dequantised(weights, of_weights.constant.astype(np.float32), weights_zero.constant)()
    values = Mul()(Sub()(x, zero_point), scale)
    return convolved(values, stored, op.windows, op.groups) if op.windows else product(values, stored)


def as_function(node: NodeProto) -> FunctionProto | None:
    """An op that onnxruntime's quantiser writes in its own domain, as a standard op between conversions.

    Each tensor comes as three inputs: codes, scale and zero point.
    """
    op_type = "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")
    if node.domain != _DOMAIN or op_type == node.op_type or op_type not in (*_OPERANDS, "Concat", "Gemm"):
        return None
    own = {each.name: each.i for each in node.attribute if each.name in _OWN_ATTRIBUTES}
    if own.get("channels_last"):
        raise AneError("channels_last: found 1, expected 0; take the model from before onnxruntime's optimiser")
    inputs = [f"input{at}" for at in range(len(node.input))]
    if op_type == "Concat":
        of_result, stored = inputs[:2], inputs[2:]
    elif op_type == "Gemm":
        stored, of_result = inputs[:6], inputs[7:]
    else:
        stored, of_result = inputs[: 3 * _OPERANDS[op_type]], inputs[3 * _OPERANDS[op_type] :]

    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute if each.name not in own}
    # The weights of a Gemm may have a scale for each output.
    by_output: dict[str, Any] = {"axis": 0} if attributes.get("transB") else {}
    nodes = [
        helper.make_node("DequantizeLinear", stored[at : at + 3], [f"real{at}"], **by_output)
        for at in range(0, len(stored), 3)
    ]
    operands = [each.output[0] for each in nodes]
    if op_type == "Gemm" and any(node.input[6:7]):  # the bias is in units of the sum, and `alpha` scales it too
        nodes.append(helper.make_node("Mul", [inputs[1], inputs[4]], ["unit"]))
        nodes.append(helper.make_node("DequantizeLinear", [inputs[6], "unit"], ["bias"], axis=-1))
        operands.append("bias")
        attributes["beta"] = attributes.get("alpha", 1.0)
    nodes.append(helper.make_node(op_type, operands, ["result"], **attributes))
    if any(node.input[inputs.index(name)] for name in of_result):
        nodes.append(helper.make_node("QuantizeLinear", ["result", *of_result], ["codes"]))
    opsets = [helper.make_opsetid("", own.get("opset", _OPSET))]  # a Softmax says which meaning of `axis` it has
    return helper.make_function(_DOMAIN, node.op_type, inputs, nodes[-1].output, nodes, opsets)
