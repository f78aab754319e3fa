"""An ONNX model's layers as coremltools would convert them: in float16 and int32, with its constants folded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, helper

from anetools.base.errors import AneError
from anetools.frontends.fusions import fused_functions
from anetools.frontends.interface import Shapes
from anetools.frontends.onnx.file import MAX_PLANNED, element_type, graph_type
from anetools.frontends.onnx.reader import Reader, Scope, Value, input_extents
from anetools.graph.graph import Graph
from anetools.graph.layers import Compression, Layer, LayerGraph, Variable
from anetools.graph.node import Node, Origin, constant
from anetools.graph.ops.arithmetic import function_name
from anetools.graph.ops.boundary import Input, Output, Random
from anetools.program.declared import Declared

_SAME_NAME = """Abs Acos Add Asin Atan Atanh Cast Ceil Clip Concat Conv Cos Cosh CumSum Einsum Elu Equal Erf Exp Floor
    Gather Gelu Greater GRU Less Log LSTM MatMul Mod Mul Pad Pow PRelu Relu Reshape Resize RNN Round Sigmoid Sign Sin
    Sinh Softmax Softplus Softsign Split Sqrt Squeeze Sub Tan Tanh Tile TopK Transpose"""
_OTHER_NAMES = """And:logical_and ArgMax:reduce_argmax ArgMin:reduce_argmin Attention:scaled_dot_product_attention
    AveragePool:avg_pool BatchNormalization:batch_norm Bernoulli:random_bernoulli CastLike:cast Celu:elu
    ConvTranspose:conv_transpose DepthToSpace:depth_to_space DequantizeLinear:dequantize Div:real_div Dropout:identity
    Expand:tile Flatten:reshape GatherElements:gather_along_axis GatherND:gather_nd Gemm:linear
    GlobalAveragePool:reduce_mean GlobalMaxPool:reduce_max GreaterOrEqual:greater_equal GridSample:resample
    GroupNormalization:reduce_mean HardSigmoid:sigmoid_hard HardSwish:sigmoid_hard Identity:identity If:cond
    InstanceNormalization:instance_norm IsNaN:not_equal LayerNormalization:layer_norm LeakyRelu:leaky_relu
    LessOrEqual:less_equal LogSoftmax:softmax Loop:while_loop LpNormalization:l2_norm LpPool:l2_pool
    LRN:local_response_norm MatMulNBits:linear Max:maximum MaxPool:max_pool Mean:add Min:minimum Mish:softplus
    Multinomial:random_categorical Neg:mul NonMaxSuppression:non_maximum_suppression NonZero:non_zero Not:logical_not
    OneHot:one_hot Or:logical_or QLinearConv:conv QLinearMatMul:matmul QuantizeLinear:quantize
    RandomNormal:random_normal RandomNormalLike:random_normal RandomUniform:random_uniform
    RandomUniformLike:random_uniform Range:range_1d Reciprocal:inverse ReduceL1:reduce_l1_norm ReduceL2:reduce_l2_norm
    ReduceLogSum:reduce_log_sum ReduceLogSumExp:reduce_log_sum_exp ReduceMax:reduce_max ReduceMean:reduce_mean
    ReduceMin:reduce_min ReduceProd:reduce_prod ReduceSum:reduce_sum ReduceSumSquare:reduce_sum_square
    ReverseSequence:reverse_sequence RMSNormalization:rsqrt RoiAlign:crop_resize RotaryEmbedding:mul Scan:while_loop
    Scatter:scatter_along_axis ScatterElements:scatter_along_axis ScatterND:scatter_nd Selu:elu Slice:slice_by_index
    SpaceToDepth:space_to_depth Sum:add Swish:silu ThresholdedRelu:thresholded_relu Trilu:band_part
    Unsqueeze:expand_dims Upsample:resize Where:select Xor:logical_xor"""
_MIL_OPS = {name: name.lower() for name in _SAME_NAME.split()} | dict(x.split(":") for x in _OTHER_NAMES.split())

# The keys of an op's inputs, where the rules ask for them. The others go by position.
_KEYS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMulNBits"), "x weight"),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), "x weight_ih weight_hh"),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), "input scale"),
    "Attention": "query key value attn_mask",
    "Gather": "x indices",
    "QLinearConv": "x 1 2 weight",
    "QLinearMatMul": "x 1 2 y",
    "RoiAlign": "x boxes box_indices",
}
_ATTRIBUTES = {"strides": "strides", "dilations": "dilations", "pads": "pad", "kernel_shape": "kernel_sizes"}
_FINITE_IN_FLOAT32 = 1e38  # coremltools makes a larger constant infinite
_OPEN = (None,)


class LayerReader(Reader):
    """A reader that notes each layer, and goes on past one that it cannot translate."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, unpack=False)
        self._layers: list[Layer] = []
        self._variables: dict[Node, Variable] = {}
        self._untranslated: dict[str, Variable] = {}  # the tensors that have no node

    def layer_graph(self, shapes: Shapes) -> LayerGraph:
        assumed = self._assumed_shapes(shapes)
        scope, inputs = self.begin({**shapes, **assumed})
        for each in (x for x in self.file.model.graph.input if x.name in inputs):  # for ONNX's own inference
            for dimension, extent in zip(each.type.tensor_type.shape.dim, inputs[each.name].shape, strict=False):
                dimension.dim_value = extent
        made = self.read_graph(scope)
        read = {scope.values[x].node for layer in self.file.model.graph.node for x in layer.input if x in scope.values}
        ends = [Output(Declared(str(at), True))(node) for at, node in enumerate(made) if node.size and node not in read]
        functions: dict[str, str] = {}  # such as gelu, for each layer of its spelled-out form
        for node in fused_functions(Graph.of([*made, *ends])).nodes:
            name = function_name(node) or node.op.keyword
            if node.source.fused_layers and name.startswith(("gelu", "layer_norm")):
                functions |= dict.fromkeys((node.source.layer, *node.source.fused_layers), name.removesuffix("_tanh"))
        layers = tuple(replace(each, mil_op=functions.get(each.name, each.mil_op)) for each in self._layers)
        variables = {name: self._variable(node) for name, node in inputs.items()}
        return LayerGraph("main", variables, layers, assumed_shapes=assumed)

    def _assumed_shapes(self, shapes: Shapes) -> dict[str, tuple[int, ...]]:
        graph = self.file.model.graph
        weights = {each.name for each in graph.initializer}
        outlines = {each.name: input_extents(each, shapes) for each in graph.input if each.name not in weights}
        named = {
            x: n for name in shapes for x, n in zip(outlines.get(name, ()), shapes[name], strict=False) if x != "?"
        }
        return {
            name: tuple(each if isinstance(each, int) else named.get(each, 1) for each in extents)
            for name, extents in outlines.items()
            if name not in shapes and "" not in shapes and any(isinstance(x, str) and x not in named for x in extents)
        }

    def read_node(self, node: NodeProto, scope: Scope, source: Origin) -> list[Node]:
        if scope.depth and source.op != node.op_type:  # a part of an op's definition
            return super().read_node(node, scope, source)
        operands = [self._operand(name, scope) if name and name not in scope.absent else None for name in node.input]
        before, made = len(self._layers), []
        first = next(iter(operands), None)
        try:
            if node.op_type == "DequantizeLinear" and first and first.is_constant and first.size > MAX_PLANNED:
                outline = np.broadcast_to(np.float32(1), scope.value(node.input[0]).node.shape)
                scope.values.update(dict.fromkeys(node.output, Value(constant(outline), "float32")))
            elif self._untranslated.keys().isdisjoint(node.input):
                made = super().read_node(node, scope, source)
        except AneError:
            if scope.depth:
                raise
        if len(self._layers) == before:  # else it is a function or a branch, whose own nodes are the layers
            self._note(node, operands, scope, source)
        return made

    def _operand(self, name: str, scope: Scope) -> Variable:
        return self._untranslated.get(name) or self._variable(scope.value(name).node)

    def _variable(self, node: Node) -> Variable:
        if node not in self._variables:
            value = node.constant
            self._variables[node] = Variable(_mil_type(node.dtype), node.shape, value is not None, value)
        return self._variables[node]

    def _note(self, node: NodeProto, operands: Sequence[Variable | None], scope: Scope, source: Origin) -> None:
        names = list(filter(None, node.output))
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute if x.type != AttributeProto.TENSOR}
        present = [each for each in operands if each]
        for name in (each for each in names if each not in scope.values):
            if node.op_type == "MatMulNBits" and present and isinstance(width := attributes.get("N"), int):
                kind = helper.make_tensor_type_proto(TensorProto.FLOAT, (*present[0].shape[:-1], max(width, 0)))
            else:
                kind = self._inferred.get(name, TypeProto())
            self._add_placeholder(name, kind.tensor_type, scope)
        results = [self._operand(name, scope) for name in names]
        is_random = any(isinstance(scope.values[name].node.op, Random) for name in names if name in scope.values)
        if present and all(each.is_constant for each in present) and not is_random:
            compression = _compression(node, attributes, present)
            for name, each in zip(names, results, strict=True):
                self._replace(name, replace(each, is_constant=True, compression=compression), scope)
        elif not all(each.is_constant or each in present for each in results):  # as a cast between reals is
            keyed = dict(_operands(node, operands, attributes))
            layer = Layer(source.layer, node.op_type, _mil_op(node.op_type, attributes), keyed, tuple(results))
            self._layers.append(replace(layer, module=source.module, keeps_float32=any(map(_needs_float32, present))))

    def _replace(self, name: str, variable: Variable, scope: Scope) -> None:
        if name in scope.values:
            self._variables[scope.values[name].node] = variable
        else:
            self._untranslated[name] = variable

    def _add_placeholder(self, name: str, tensor: TypeProto.Tensor, scope: Scope) -> None:
        """A result that we could not compute has the type that ONNX infers. With a shape, its readers go on."""
        extents = tuple(each.dim_value if each.HasField("dim_value") else None for each in tensor.shape.dim)
        dtype = "float32"
        with suppress(AneError):
            dtype = graph_type(element_type(tensor.elem_type))
        shape = tuple(filter(None, extents))
        if tensor.HasField("shape") and shape == extents:
            node = Node(Input(Declared(name, False, shape, dtype)), (), shape, dtype, Origin(name))
            scope.values[name] = Value(node, dtype)
        else:
            self._untranslated[name] = Variable(_mil_type(dtype), extents or _OPEN)

    @cached_property
    def _inferred(self) -> Mapping[str, TypeProto]:
        graph = self.file.model.graph
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(self.file.model).graph
        return {each.name: each.type for each in (*graph.value_info, *graph.output)}


def _mil_type(dtype: str) -> str:
    return "fp16" if "float" in dtype else "int32" if dtype[-2:] in ("32", "64") else dtype


def _mil_op(op_type: str, attributes: Mapping[str, Any]) -> str:
    if op_type in ("Resize", "Upsample"):
        modes = {b"nearest": "upsample_nearest_neighbor", b"linear": "upsample_bilinear"}
        return modes.get(attributes.get("mode", b"nearest"), "")
    return _MIL_OPS.get(op_type, "")


def _needs_float32(operand: Variable) -> bool:
    """coremltools leaves an op in float32 for such a constant. No trained matrix has one, so those are not read."""
    value = operand.value
    if value is None or value.dtype not in (np.float32, np.float64) or value.size > 1 << 20:
        return False
    return bool(((np.abs(value) > 65504) & (np.abs(value) < _FINITE_IN_FLOAT32)).any())


def _compression(node: NodeProto, attributes: Mapping[str, Any], operands: Sequence[Variable]) -> Compression:
    data = operands[0]
    if node.op_type == "DequantizeLinear":
        scale = operands[1]
        axes = {attributes.get("axis", 1) % max(len(data.shape), 1)} if scale.size > 1 else set()
        if attributes.get("block_size"):
            axes = {axis for axis, extent in enumerate(scale.shape) if extent != 1}
        return Compression(8, frozenset(axes))
    if node.op_type == "Transpose":
        order = attributes.get("perm") or range(len(data.shape))[::-1]
        return data.compression._replace(scales=frozenset(map(list(order).index, data.compression.scales)))
    return data.compression if node.op_type in ("Cast", "Identity") else Compression()


def _integers(values: Any) -> tuple[Variable]:
    return (Variable("int32", is_constant=True, value=np.array(values)),)


def _operands(
    node: NodeProto, operands: Sequence[Variable | None], attributes: Mapping[str, Any]
) -> Iterator[tuple[str, tuple[Variable, ...]]]:
    keys = _KEYS.get(node.op_type, "x y").split()
    for position, each in enumerate(operands):
        if each:
            yield keys[position] if position < len(keys) else str(position), (each,)
    yield from ((key, _integers(attributes[name])) for name, key in _ATTRIBUTES.items() if name in attributes)
    yield "axis", _integers(attributes.get("axis", 0))
    x, second, _, axes = (*operands, None, None, None, None)[:4]
    if node.op_type == "Gemm" and second and not attributes.get("transB"):
        scales = frozenset(1 - axis for axis in second.compression.scales)
        if second.is_constant:
            yield "weight", (replace(second, shape=second.shape[::-1], compression=Compression(16, scales)),)
    elif node.op_type == "MatMulNBits":
        shape, block = (attributes.get("N", 1), attributes.get("K", 1)), attributes.get("block_size", 0)
        compression = Compression(attributes.get("bits", 4), frozenset({0, 1} if block < shape[1] else {0}))
        yield "weight", (Variable("fp16", shape, True, None, compression),)
    elif node.op_type == "Slice" and x and second and second.value is not None:
        listed = range(second.size) if axes is None or axes.value is None else axes.value.ravel()
        starts = dict(zip((axis % max(len(x.shape), 1) for axis in listed), second.value.ravel(), strict=False))
        yield "begin", _integers([starts.get(axis, 0) for axis in range(len(x.shape))])
