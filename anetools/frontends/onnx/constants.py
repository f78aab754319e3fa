"""Ops that make a tensor from attributes alone: constants, and random numbers."""

from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import spend
from anetools.frontends.onnx.call import Call, converts
from anetools.frontends.onnx.cpu import widened
from anetools.frontends.onnx.file import check_shape, element_type, graph_type
from anetools.graph.node import Node, constant, current_origin
from anetools.graph.ops.boundary import Random
from anetools.graph.scatters import counting_from, distance


@converts("Constant")
def _constant(call: Call) -> Node:
    if len(call.attributes) != 1:
        raise AneError(f"found {len(call.attributes)} attributes, expected one with the value")
    ((name, value),) = call.attributes.items()
    dtype = np.float32 if name.startswith("value_float") else np.int64 if name.startswith("value_int") else None
    return constant(np.asarray(value, dtype))


@converts("Shape")
def _shape(call: Call) -> Node:
    return constant(np.array(call.x.shape[call.attributes.get("start") : call.attributes.get("end")], np.int64))


@converts("Size")
def _size(call: Call) -> Node:
    return constant(np.array(call.x.size, np.int64))


@converts("ConstantOfShape")
def _constant_of_shape(call: Call) -> Node:
    shape, value = tuple(call.integers("shape", 0) or ()), call.attributes.get("value", np.zeros(1, np.float32))
    check_shape(shape, value.dtype, "result")
    return constant(np.broadcast_to(value.reshape(()), shape))


@converts("Range")
def _range(call: Call) -> Node:
    first = call.input(0)
    if first.constant is None and call.setting(2) == 1 and (count := distance(first, call.input(1)) or 0) > 0:
        check_shape((count,), np.dtype(np.int64), "result")
        return counting_from(first, count)
    start, limit, step = (widened(np.asarray(call.setting(at))).reshape(()) for at in range(3))
    count = max(ceil((limit.item() - start.item()) / step.item()), 0)
    check_shape((count,), np.dtype(np.float64), "result")
    spend("memory", count * start.itemsize, "bytes of computed constants")
    return constant((start + np.arange(count) * step).astype(start.dtype))


def _normal(rng: "np.random.Generator", x: Array, given: Mapping[str, Any]) -> Array:
    return rng.normal(given["mean"], given["scale"], x.shape)


def _uniform(rng: "np.random.Generator", x: Array, given: Mapping[str, Any]) -> Array:
    return rng.uniform(given["low"], given["high"], x.shape)


def _bernoulli(rng: "np.random.Generator", x: Array, given: Mapping[str, Any]) -> Array:
    return np.asarray(rng.random(x.shape) < x)


def _multinomial(rng: "np.random.Generator", x: Array, given: Mapping[str, Any]) -> Array:
    odds = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return np.stack([rng.choice(len(row), given["sample_size"], p=row / row.sum()) for row in odds])


_DRAWS = {"RandomNormal": _normal, "RandomUniform": _uniform, "Bernoulli": _bernoulli, "Multinomial": _multinomial}


@converts(*_DRAWS, "RandomNormalLike", "RandomUniformLike")
def _random(call: Call) -> Node:
    given = call.attributes
    shape = tuple(given["shape"]) if "shape" in given else call.x.shape
    shape = (shape[0], given["sample_size"]) if call.op_type == "Multinomial" else shape
    check_shape(shape, np.dtype(np.float64), "result")
    x = constant(np.broadcast_to(np.float32(0), shape)) if call.op_type.startswith("Random") else call.x
    dtype = graph_type(element_type(given["dtype"])) if "dtype" in given else "float32"
    seed = int(np.float32(given["seed"]).view(np.uint32)) if "seed" in given else None
    draw = partial(_DRAWS[call.op_type.removesuffix("Like")], given=given)
    return Random("onnx", call.op_type, given, shape, dtype, draw, seed=seed, stream=current_origin().layer)(x)
