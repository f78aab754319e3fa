"""The ops that onnxruntime's quantiser writes in its own domain: each is a standard op between conversions."""

from typing import Any

from onnx import FunctionProto, NodeProto, helper

from anetools.base.errors import AneError

_DOMAIN = "com.microsoft"
_OPERANDS = {"Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "Softmax": 1, "AveragePool": 1, "GlobalAveragePool": 1}
_OWN_ATTRIBUTES = ("channels_last", "opset")
_OPSET = 13  # the first opset with a scale for each channel


def as_function(node: NodeProto) -> FunctionProto | None:
    """Its definition by standard ops. Each tensor comes as three inputs: codes, scale and zero point."""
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
