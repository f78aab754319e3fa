"""The onnx package's own node cases, with weights and shapes bound as constants, run on the emulator."""

import re
import warnings
from enum import StrEnum
from functools import cache
from importlib import import_module

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node

import anetools
from anetools.graph.ops.boundary import Random
from support.onnx_models import saved

# Past the first, the float inputs of these ops are weights or settings. So is any input that is not a float.
WEIGHTED = {
    *("Conv", "ConvTranspose", "Gemm", "PRelu", "Clip", "Pad", "Pow", "Resize", "Upsample", "Dropout", "CastLike"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization"),
    *("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul", "Range", "OneHot"),
}
ALARMS = "infinit|overflow|float16 cannot hold"  # a warning of a rule's grade excuses nothing
TOLERANCE = 1e-2  # of the largest expected value, or of 1


class Outcome(StrEnum):
    ENGINE = "right, all on the engine"
    MIXED = "right, on the engine and the host"
    HOST = "right, on the host"
    RANDOM = "random, so not comparable"
    REFUSED = "refused"
    WARNED = "wrong, with a warning"
    WRONG = "wrong in silence"


def all_cases():
    """The package computes them all when it is asked, which takes about ten seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node.collect_testcases(None)


@cache
def cases_of(*modules):
    """Those that some modules of the package define, and any that were made before."""
    for module in modules:
        import_module(f"{node.__name__}.{module}")
    return list(node._NodeTestCases)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, np.float32 if value.dtype.name == "bfloat16" else None)
    return value


def bound(case):
    """The case's model with its constants bound, the inputs that remain, and the expected outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    values, expected = case.data_sets[0]
    weights = {name for each in graph.node if each.op_type in WEIGHTED for name in each.input[1:]}
    inputs = {}
    for position, (declared, value) in enumerate(zip(list(graph.input), map(_array, values), strict=False)):
        if position and isinstance(value, np.ndarray) and (declared.name in weights or value.dtype.kind in "iub"):
            graph.initializer.append(numpy_helper.from_array(value, declared.name))
            graph.input.remove(declared)
        else:
            inputs[declared.name] = value
    return model, inputs, {output.name: _array(value) for output, value in zip(graph.output, expected, strict=True)}


def agrees(found, expected, steps):
    """Integers are exact, but for the `steps` that fp16 may move a quantised value by."""
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind in "iub":
        return found.dtype == expected.dtype and bool(np.all(np.abs(found.astype(object) - expected) <= steps))
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)


def outcome(case, folder, arithmetic="exact"):
    model, inputs, expected = bound(case)
    shapes = {name: x.shape for name, x in inputs.items() if isinstance(x, np.ndarray)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            loaded = anetools.load(saved(model, folder), shapes=shapes)
            found = anetools.run(loaded, inputs, arithmetic=arithmetic)
        except anetools.AneError:
            return Outcome.REFUSED
    steps = int(any(each.op_type in ("QuantizeLinear", "QLinearConv", "QLinearMatMul") for each in model.graph.node))
    if any(isinstance(each.op, Random) for each in loaded.graph.nodes):
        return Outcome.RANDOM
    if not all(agrees(found[name], value, steps) for name, value in expected.items()):
        is_warned = any(re.search(ALARMS, str(each.message)) for each in caught)
        return Outcome.WARNED if is_warned else Outcome.WRONG
    if not loaded.programs:
        return Outcome.HOST
    return Outcome.MIXED if loaded.cpu_layers else Outcome.ENGINE
