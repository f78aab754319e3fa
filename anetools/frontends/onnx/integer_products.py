"""Products of quantised tensors. The engine does them on the real numbers that the integers stand for."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anetools.frontends.fusions.patterns import either_way
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.host import by_reference
from anetools.frontends.onnx.quantised import as_codes, as_values
from anetools.frontends.onnx.schemas import signature
from anetools.frontends.onnx.windows import windows_of
from anetools.graph.composites.arithmetic import product
from anetools.graph.composites.compressed import dequantised
from anetools.graph.composites.windows import AxisWindow, convolved
from anetools.graph.node import Node, sourced
from anetools.graph.ops.arithmetic import Add, Mul, Sub
from anetools.graph.ops.boundary import Foreign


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
    """Its sums are exact integers far beyond fp16, so it stays on the host unless scales make reals of them."""

    windows: list[AxisWindow]  # none for a product of matrices
    groups: int


@converts("MatMulInteger", "ConvInteger")
def _integer_product(call: Call) -> Node:
    (y,) = by_reference(call, signature(call.op_type, "", call.opset).schema)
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
                with sourced(sums.source):
                    y = _on_reals(sums.op, sums.inputs, scale, of_weights)
                if y is not None:
                    return y
    return None


def _on_reals(op: IntegerProduct, operands: tuple[Node, ...], scale: Node, of_weights: Node) -> Node | None:
    x, weights, zero_point, weights_zero = operands
    if weights.constant is None or of_weights.constant is None or weights_zero.constant is None:
        return None
    most_axes = 0 if op.windows else 1  # a matrix may have a scale for each column
    if zero_point.size > 1 or any(each.size > 1 and each.rank > most_axes for each in (of_weights, weights_zero)):
        return None
    stored = dequantised(weights.constant, of_weights.constant.astype(np.float32), weights_zero.constant)
    values = Mul()(Sub()(x, zero_point), scale)
    return convolved(values, stored, op.windows, op.groups) if op.windows else product(values, stored)
