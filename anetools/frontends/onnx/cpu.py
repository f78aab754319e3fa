"""Nodes that the graph has no op for: a NumPy function where one matches exactly, else onnxruntime's kernel."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from anetools.base.arrays import Array
from anetools.base.errors import AneError, missing_extra
from anetools.frontends.onnx.call import Call, data_dependent
from anetools.frontends.onnx.file import REAL_TYPES, check_shape, cpu_type, element_type, graph_type, type_proto
from anetools.graph.node import Node, Shape, constant, current_origin
from anetools.graph.ops.boundary import Foreign
from anetools.graph.workload import spend_on_constant

_MAX_SETTING_SIZE = 1024  # elements of a constant that shape inference is shown
_IR_VERSION = 10  # onnx writes its own by default, which onnxruntime may not know yet


def widened(array: Array) -> Array:
    """The CPU computes in float32 at least."""
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    return array.astype(dtype)


def foreign(
    call: Call, function: Callable[..., Array], operands: Sequence[Node], shape: Shape, dtype: np.dtype[Any]
) -> Node:
    """Of constants the result is a constant, which may be empty and of any type."""
    check_shape(shape, dtype, "result")
    if 0 in shape:
        return constant(np.empty(shape, dtype))
    if any(each.constant is None for each in operands):
        return _op(call, function, shape, graph_type(dtype))(*operands)
    return _folded(call, function, operands, shape, dtype)


def _op(call: Call, function: Callable[..., Array], shape: Shape, dtype: str) -> Foreign:
    return Foreign("onnx", call.op_type, call.attributes, shape, dtype, function, _multiply_adds(call, shape))


def _folded(
    call: Call, function: Callable[..., Array], operands: Sequence[Node], shape: Shape, dtype: np.dtype[Any]
) -> Node:
    node = Node(_op(call, function, shape, dtype.name), tuple(operands), shape, dtype.name, current_origin())
    spend_on_constant(node, dtype.itemsize)
    return constant(np.asarray(function(*(widened(np.asarray(each.constant)) for each in operands))))


def _multiply_adds(call: Call, shape: Shape) -> int:
    """Of the ops that do more than a few steps for each element."""
    size, given, operands = prod(shape), call.attributes, call.operands
    match call.op_type:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "Gemm":
            return size * call.x.shape[0 if given.get("transA") else -1]
        case "Conv" | "ConvInteger" | "QLinearConv" | "DeformConv":
            return size * prod(operands[3 if call.op_type == "QLinearConv" else 1].shape[1:])
        case "MaxPool" | "AveragePool" | "LpPool":
            return size * prod(given["kernel_shape"])
        case "RNN" | "GRU" | "LSTM":
            return prod(call.x.shape[:2]) * (operands[1].size + operands[2].size)
        case "Einsum":
            terms = given["equation"].replace(" ", "").partition("->")[0].split(",")
            extents: dict[str, int] = {}
            for term, x in zip(terms, operands, strict=True):
                for label, extent in zip(einsum_labels(term, x.rank), x.shape, strict=True):
                    extents[label] = max(extents.get(label, 0), extent)
            return prod(extents.values())
        case "Det":
            return call.x.size * call.x.shape[-1]
        case "RoiAlign" | "MaxRoiPool":
            return size * int(given.get("sampling_ratio", 0)) ** 2 or prod(shape[:2]) * prod(call.x.shape[2:])
    return 0


def einsum_labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, so that they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise AneError(f"equation: found {term[:40]!r}, expected labels for {rank} axes")
    return [*before, *(f".{at:02}" for at in range(hidden, 0, -1)), *after]


def _is_set(array: Array) -> Array:
    return np.asarray(array != 0)


def as_bool(call: Call, x: Node) -> Node:
    """The graph's comparisons give the real numbers 0 and 1. The conversion falls away unless something reads it."""
    return foreign(call, _is_set, [x], x.shape, np.dtype(bool))


def is_comparison(truth: Node) -> bool:
    return isinstance(truth.op, Foreign) and truth.op.evaluator is _is_set


def as_real(call: Call, x: Node) -> Node:
    if x.is_real:
        return x
    if is_comparison(x):
        return x.inputs[0]
    real = np.dtype(np.float32)
    return foreign(call, partial(converted, dtype=real), [x], x.shape, real)


def by_onnxruntime(call: Call, shape: Shape | None = None) -> list[Node | None]:
    """A node for each output that the model names. A `shape` of theirs overrules the onnx package's inference."""
    inputs = ["" if each is None else f"input{at}" for at, each in enumerate(call.inputs)]
    outputs = [name and f"output{at}" for at, name in enumerate(call.proto.output)]
    # With tensors named by position, equal ops share a session.
    node = helper.make_node(call.op_type, inputs, outputs, domain=call.schema.domain)
    for name, value in call.attributes.items():  # as they were read: the file may keep a tensor as external data
        stored = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        if name in {each.name for each in call.proto.attribute} or not call.schema.attributes[name].default_value.type:
            kind: Any = call.schema.attributes[name].type
            node.attribute.append(helper.make_attribute(name, stored, attr_type=kind))
    types = _result_types(call, node)
    return [_result(call, node, name, types.get(name), shape) if name else None for name in outputs]


def _result(call: Call, node: onnx.NodeProto, name: str, inferred: onnx.TypeProto | None, shape: Shape | None) -> Node:
    if inferred is None or not inferred.HasField("tensor_type"):
        raise AneError("found a sequence or an optional value as the result, expected a tensor")
    tensor, dtype = inferred.tensor_type, element_type(inferred.tensor_type.elem_type)
    if shape is None and tensor.HasField("shape") and all(each.HasField("dim_value") for each in tensor.shape.dim):
        shape = tuple(each.dim_value for each in tensor.shape.dim)
    types = tuple(map(cpu_type, call.operands))
    kernel = _Kernel(node.SerializeToString(), call.schema.since_version, types, name, dtype, shape)
    if shape is not None:
        return foreign(call, kernel, call.operands, shape, dtype)
    if any(each.constant is None for each in call.operands):
        raise data_dependent("the values of its inputs")
    largest = max(call.x.rank, 1), sum(each.size for each in call.operands)  # which NonZero may reach
    return _folded(call, kernel, call.operands, largest, dtype)


def _result_types(call: Call, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
    operands = dict(zip(filter(None, node.input), call.operands, strict=True))
    types = {name: type_proto(each) for name, each in operands.items()}
    settings = {
        name: numpy_helper.from_array(each.constant.astype(cpu_type(each)))
        for name, each in operands.items()
        if each.constant is not None and each.size <= _MAX_SETTING_SIZE
    }
    opsets = [helper.make_opsetid(node.domain, call.opset)]
    try:
        return onnx.shape_inference.infer_node_outputs(call.schema, node, types, settings, opset_imports=opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise AneError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    """Without the status codes and the place in C++ that lead up to the cause."""
    line = (str(error) or type(error).__name__).splitlines()[0]
    return re.sub(r"^.*(Status Message: |\d : [A-Z_]+ : |was false\. |\.(h|cc):\d+ [^(]*\([^)]*\) )", "", line)[:300]


@dataclass(frozen=True)
class _Kernel:
    """One output of a node. Its session is made by the first run."""

    node: bytes
    opset: int  # the first with this version of the op: onnxruntime may not know the model's own
    types: tuple[np.dtype[Any], ...]  # of the operands
    output: str
    dtype: np.dtype[Any]
    shape: Shape | None

    def __call__(self, *arrays: Array) -> Array:
        if find_spec("onnxruntime") is None:
            raise missing_extra("this node runs on the CPU, which needs the onnxruntime package", "onnx")
        result = self._in_some_types(arrays)
        if self.shape not in (None, result.shape):
            raise AneError(f"onnxruntime gives the shape {list(result.shape)}, expected {list(self.shape or ())}")
        return result if self.dtype.name in REAL_TYPES else result.astype(self.dtype, copy=False)

    def _in_some_types(self, arrays: Sequence[Array]) -> Array:
        """onnxruntime lacks kernels for many types. float32 then serves for float64, and int64 for shorter integers.

        That is sound for the reference too: float32 still has 13 bits more than the chip.
        """
        if any(each.dtype == np.float64 for each in arrays):
            with suppress(AneError):
                return self._run(arrays, {"float32": "float64"})
        try:
            return self._run(arrays, {})
        except AneError:
            with suppress(AneError):
                return self._run(arrays, {f"{sign}int{bits}": "int64" for sign in ("", "u") for bits in (8, 16, 32)})
            raise

    def _run(self, arrays: Sequence[Array], changes: Mapping[str, str]) -> Array:
        types = [np.dtype(changes.get(each.name, each)) for each in self.types]
        try:
            operands = tuple(zip(types, (each.shape for each in arrays), strict=True))
            session = _session(self.node, self.opset, operands, self.output, _is_narrow(self.dtype))
            feeds = {
                declared.name: np.asarray(array, np.float32 if _is_narrow(dtype) else dtype, order="C")
                for declared, array, dtype in zip(session.get_inputs(), arrays, types, strict=True)
            }
            return np.asarray(session.run(None, feeds)[0])
        except MemoryError:
            raise
        except Exception as error:  # onnxruntime's errors have no base class of their own
            op_type = onnx.NodeProto.FromString(self.node).op_type
            raise AneError(f"onnxruntime cannot run {op_type} of opset {self.opset}: {_first_line(error)}") from None


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    """Types such as int4 and float8 are not NumPy's own, so they enter and leave a session as float32."""
    return dtype.isbuiltin == 2


@lru_cache(maxsize=256)
def _session(
    serialized: bytes, opset: int, operands: tuple[tuple[np.dtype[Any], Shape], ...], output: str, is_narrow: bool
) -> Any:
    import onnxruntime  # type: ignore[import-untyped]

    node, inputs = onnx.NodeProto.FromString(serialized), []
    nodes = [node]
    for name, (dtype, shape) in zip(filter(None, node.input), operands, strict=True):
        code = helper.np_dtype_to_tensor_dtype(dtype)
        if _is_narrow(dtype):
            nodes.insert(0, helper.make_node("Cast", [f"wide_{name}"], [name], to=code))
            name, code = f"wide_{name}", TensorProto.FLOAT
        inputs.append(helper.make_tensor_value_info(name, code, shape))
    if is_narrow:
        nodes.append(helper.make_node("Cast", [output], [output := "wide"], to=TensorProto.FLOAT))
    graph = helper.make_graph(nodes, "alone", inputs, [helper.make_empty_tensor_value_info(output)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)], ir_version=_IR_VERSION)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False  # a cached session holds no pool of either
    options.log_severity_level = 4  # its errors reach the user as ours
    onnxruntime.set_default_logger_severity(3)  # some kernels warn past the session's logger
    start = partial(onnxruntime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"])
    try:
        return start(model.SerializeToString())
    except Exception:
        # onnxruntime lags behind the standard. The converter refuses unless the version before means the same.
        if not node.domain and onnx.defs.has(node.op_type, opset - 1):
            with suppress(Exception):
                typed = onnx.shape_inference.infer_shapes(model)
                return start(onnx.version_converter.convert_version(typed, opset - 1).SerializeToString())
        raise
