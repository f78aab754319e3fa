"""Nodes for the host: a function of NumPy, or else the op as the onnx package's reference implements it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, data_dependent, domain_of
from anetools.frontends.onnx.file import check_shape, element_type
from anetools.graph.node import Node, Shape, constant
from anetools.graph.ops.boundary import Foreign

REAL_TYPES = "float16", "float32", "float64", "bfloat16"
_LARGEST_SETTING = 1024  # elements of a constant that shape inference is shown


def graph_type(dtype: np.dtype[Any]) -> str:
    """The type of a tensor that exists at run time."""
    if dtype.name in REAL_TYPES:
        return "float32" if dtype.name == "bfloat16" else dtype.name
    if dtype.isbuiltin != 1 or dtype.kind not in "biu":
        found = "text" if dtype.kind in "OUS" else dtype.name
        raise AneError(f"found a tensor of {found}, expected real numbers of 16 bits or more, integers or truth values")
    return dtype.name


def host_type(node: Node) -> np.dtype[Any]:
    dtype = np.dtype(node.dtype) if node.constant is None else node.constant.dtype
    return np.dtype(np.float32) if dtype.name in REAL_TYPES else dtype


def type_proto(node: Node) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(host_type(node)), node.shape)


def widened(array: Array) -> Array:
    """The host computes in float32 at least."""
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def on_host(
    call: Call,
    function: Callable[..., Array],
    operands: Sequence[Node],
    shape: Shape,
    dtype: np.dtype[Any],
) -> Node:
    """Of constants the result is a constant, which may be empty and of any type."""
    check_shape(shape, dtype, "result")
    values = [each.constant for each in operands if each.constant is not None]
    if len(values) == len(operands):
        return constant(np.asarray(function(*map(widened, values))))
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    return Foreign("onnx", call.op_type, call.attributes, shape, graph_type(dtype), function)(*operands)


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _is_set(array: Array) -> Array:
    return np.asarray(array != 0)


def as_truth(call: Call, x: Node) -> Node:
    """The 0 and 1 of a comparison on the engine. The conversion falls away unless the host reads them."""
    return on_host(call, _is_set, [x], x.shape, np.dtype(bool))


def is_from_engine(truth: Node) -> bool:
    return isinstance(truth.op, Foreign) and truth.op.evaluator is _is_set


def as_real(call: Call, x: Node) -> Node:
    if x.is_real:
        return x
    if is_from_engine(x):
        return x.inputs[0]
    real = np.dtype(np.float32)
    return on_host(call, partial(converted, dtype=real), [x], x.shape, real)


def by_reference(call: Call, schema: onnx.defs.OpSchema) -> list[Node]:
    """A node for each output that the model names."""
    node = _alone(call)
    opsets, serialized = tuple(call.opsets.items()), _as_of_today(node, call).SerializeToString()
    _evaluator(serialized, opsets)  # an op that the package lacks is refused before any run
    types = _result_types(call, node, schema)
    values = [each.constant for each in call.operands if each.constant is not None]
    results = []
    for name in filter(None, node.output):
        if name in types and not types[name].HasField("tensor_type"):
            raise AneError("found a sequence or an optional value as the result, expected a tensor")
        shape = _fixed_shape(types.get(name))
        function = _Reference(serialized, opsets, name, shape, call.layer)
        if shape is not None:
            dtype = element_type(types[name].tensor_type.elem_type)
            results.append(on_host(call, function, call.operands, shape, dtype))
        elif len(values) == len(call.operands):
            results.append(constant(function(*map(widened, values))))
        else:
            raise data_dependent("the values of its inputs")
    return results


def _alone(call: Call) -> onnx.NodeProto:
    """The node with tensors named by position, so that equal ops share an evaluator."""
    inputs = ["" if each is None else f"input{at}" for at, each in enumerate(call.inputs)]
    outputs = [name and f"output{at}" for at, name in enumerate(call.proto.output)]
    node = helper.make_node(call.op_type, inputs, outputs, domain=domain_of(call.proto.domain))
    node.attribute.extend(call.proto.attribute)
    return node


def _as_of_today(node: onnx.NodeProto, call: Call) -> onnx.NodeProto:
    """The package implements the last version of these ops, whatever the model's opset."""
    newer = onnx.NodeProto()
    newer.CopyFrom(node)
    if node.op_type == "Scatter":
        newer.op_type = "ScatterElements"
    elif node.op_type == "RoiAlign" and call.opset < 16:
        newer.attribute.append(helper.make_attribute("coordinate_transformation_mode", "output_half_pixel"))
    return newer


def _result_types(call: Call, node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> dict[str, onnx.TypeProto]:
    operands = dict(zip(filter(None, node.input), call.operands, strict=True))
    types = {name: type_proto(each) for name, each in operands.items()}
    settings = {
        name: numpy_helper.from_array(each.constant.astype(host_type(each)))
        for name, each in operands.items()
        if each.constant is not None and each.size <= _LARGEST_SETTING
    }
    opsets = [helper.make_opsetid(*each) for each in call.opsets.items()]
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types, settings, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise AneError(_first_line(error)) from None


def _fixed_shape(inferred: onnx.TypeProto | None) -> Shape | None:
    if inferred is None or not inferred.tensor_type.HasField("shape"):
        return None
    extents = inferred.tensor_type.shape.dim
    return tuple(each.dim_value for each in extents) if all(each.HasField("dim_value") for each in extents) else None


def _first_line(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0][:300]


@lru_cache(maxsize=256)
def _evaluator(serialized: bytes, opsets: tuple[tuple[str, int], ...]) -> Any:
    from onnx.reference import ReferenceEvaluator

    # In a graph, since a node alone is taken to be of the last opset.
    node = onnx.NodeProto.FromString(serialized)
    inputs = [helper.make_empty_tensor_value_info(name) for name in node.input if name]
    try:
        return ReferenceEvaluator(helper.make_graph([node], "alone", inputs, []), opsets=dict(opsets))
    except Exception as error:  # the package raises errors of any class
        raise AneError(f"found an op that neither the engine nor the onnx package runs: {_first_line(error)}") from None


@dataclass(frozen=True)
class _Reference:
    """One output of a node."""

    node: bytes
    opsets: tuple[tuple[str, int], ...]
    output: str
    shape: Shape | None
    layer: str

    def __call__(self, *arrays: Array) -> Array:
        evaluator = _evaluator(self.node, self.opsets)
        real = np.result_type(np.float32, *(each.dtype for each in arrays if each.dtype.name in REAL_TYPES))
        operands = [each.astype(real, copy=False) if each.dtype.name in REAL_TYPES else each for each in arrays]
        try:
            with np.errstate(all="ignore"):
                feeds = dict(zip(evaluator.input_names, operands, strict=True))
                result = np.asarray(evaluator.run([self.output], feeds)[0])
        except Exception as error:  # the package raises errors of any class
            raise AneError(f"the onnx package cannot compute {self.layer!r}: {_first_line(error)}") from None
        if self.shape not in (None, result.shape):
            found, expected = list(result.shape), list(self.shape or ())
            raise AneError(f"the onnx package computes {self.layer!r} with the shape {found}, expected {expected}")
        return result
