"""Ops whose results are known once the shapes are fixed."""

from math import ceil

import numpy as np

from anetools.base.errors import AneError, warn
from anetools.frontends.onnx.call import Call, converts
from anetools.frontends.onnx.file import check_shape
from anetools.frontends.onnx.host import widened
from anetools.graph.node import Node, constant


@converts("Constant")
def _constant(call: Call) -> Node:
    if len(call.attributes) != 1:
        raise AneError(f"found {len(call.attributes)} attributes, expected one with the value")
    ((name, value),) = call.attributes.items()
    return constant(np.asarray(value, np.float32 if name.startswith("value_float") else None))


@converts("Shape")
def _shape(call: Call) -> Node:
    return constant(np.array(call.x.shape[call.attributes.get("start") : call.attributes.get("end")], np.int64))


@converts("Size")
def _size(call: Call) -> Node:
    return constant(np.array(call.x.size, np.int64))


@converts("ConstantOfShape")
def _constant_of_shape(call: Call) -> Node:
    shape, value = tuple(call.wholes("shape", 0) or ()), call.attributes.get("value", np.zeros(1, np.float32))
    check_shape(shape, value.dtype, "result")
    return constant(np.broadcast_to(value.reshape(()), shape))


@converts("Range")
def _range(call: Call) -> Node:
    start, limit, step = (widened(np.asarray(call.setting(at))).reshape(()) for at in range(3))
    count = max(ceil((limit.item() - start.item()) / step.item()), 0)
    check_shape((count,), np.dtype(np.float64), "result")
    return constant((start + np.arange(count) * step).astype(start.dtype))


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(call: Call) -> Node:
    """Drawn once, so that the chip and the reference see the same numbers."""
    given = call.attributes
    shape = tuple(given["shape"]) if "shape" in given else call.x.shape
    check_shape(shape, np.dtype(np.float64), "result")
    warn(f"{call.layer}: {call.op_type} is drawn once, with a fixed seed, and is the same in every run")
    rng = np.random.default_rng(list(call.layer.encode()))
    if call.op_type.startswith("RandomNormal"):
        return constant(rng.normal(given["mean"], given["scale"], shape).astype(np.float32))
    return constant(rng.uniform(given["low"], given["high"], shape).astype(np.float32))
