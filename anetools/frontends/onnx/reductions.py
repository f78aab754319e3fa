"""Reductions, softmax and the norms."""

from dataclasses import replace
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, converts
from anetools.graph.activations import NAMED
from anetools.graph.composites.arithmetic import REDUCTIONS, reduced, without_axes
from anetools.graph.composites.windows import local_response_norm
from anetools.graph.node import Node, constant
from anetools.graph.ops.arithmetic import Activate, Add, Mul, Square, Sub
from anetools.graph.ops.attributes import normalise_axes, normalise_axis
from anetools.graph.ops.movement import reshaped
from anetools.graph.ops.norms import BatchNorm, GroupNorm, LogSoftmax, RmsNorm
from anetools.graph.ops.reductions import LayerNorm, Norm, Reduce, Softmax

_Axes = tuple[int, ...]


_REDUCTIONS = {"Reduce" + name.removesuffix("_norm").title().replace("_", ""): name for name in REDUCTIONS}


@converts(*_REDUCTIONS)
def _reduce(call: Call) -> Node:
    named, x = call.integers("axes", 1), call.real()
    every = () if call.attributes.get("noop_with_empty_axes") else tuple(range(x.rank))
    axes = normalise_axes(x, tuple(named)) if named else every
    y = reduced(_REDUCTIONS[call.op_type], x, axes)
    return y if call.attributes["keepdims"] else without_axes(y, axes)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Node:
    return reduced("max" if call.op_type == "GlobalMaxPool" else "mean", call.real(), tuple(range(2, call.x.rank)))


@converts("Softmax", "LogSoftmax")
def _softmax(call: Call) -> Node:
    x = call.real()
    axis = normalise_axis(x, call.attributes["axis"])
    if call.opset < 13 and prod(x.shape[axis + 1 :]) > 1:  # these take all axes from `axis` on as one
        x = reshaped(x, (*x.shape[:axis], -1))
    return reshaped((Softmax if call.op_type == "Softmax" else LogSoftmax)(axis)(x), call.x.shape)


def _normalised(norm: Norm, x: Node, axes: _Axes, gain: Node | None, offset: Node | None) -> Node:
    """The op takes the gain and the offset if they are constants that change only along these axes."""
    shape = tuple(extent if axis in axes else 1 for axis, extent in enumerate(x.shape))

    def fitted(factor: Node | None) -> Array | None:
        if factor is None or factor.constant is None or np.broadcast_shapes(factor.shape, shape) != shape:
            return None
        return np.broadcast_to(factor.constant, shape)

    weights = fitted(gain)
    bias = fitted(offset) if gain is None or weights is not None else None
    y = replace(norm, weights=weights, bias=bias)(x)
    y = Mul()(y, gain) if gain is not None and weights is None else y
    return Add()(y, offset) if offset is not None and bias is None else y


def _last_axes(call: Call) -> _Axes:
    return tuple(range(normalise_axis(call.x, call.attributes["axis"]), call.x.rank))


@converts("LayerNormalization")
def _layer_norm(call: Call) -> list[Node]:
    x, axes, epsilon = call.real(), _last_axes(call), call.attributes["epsilon"]
    y = _normalised(LayerNorm(axes=axes, epsilon=epsilon), x, axes, call.input(1), call.optional(2))
    mean = Reduce("mean", axes)(x)
    variance = Reduce("mean", axes)(Square()(Sub()(x, mean)))
    return [y, mean, Activate(NAMED["rsqrt"])(Add()(variance, epsilon))]


@converts("RMSNormalization")
def _rms_norm(call: Call) -> Node:
    axes = _last_axes(call)
    return _normalised(RmsNorm(axes=axes, epsilon=call.attributes["epsilon"]), call.real(), axes, call.input(1), None)


@converts("InstanceNormalization", "GroupNormalization")
def _group_norm(call: Call) -> Node:
    x = call.real()
    channels, gain, offset = x.shape[1], call.input(1), call.input(2)
    if call.op_type == "GroupNormalization" and call.opset < 21:  # one of each for a group
        gain, offset = (constant(call.weights(at).repeat(channels // gain.size)) for at in (1, 2))
    column = (1, channels, *[1] * (x.rank - 2))
    norm = GroupNorm(groups=call.attributes.get("num_groups", channels), axis=1, epsilon=call.attributes["epsilon"])
    return _normalised(norm, x, (1,), reshaped(gain, column), reshaped(offset, column))


@converts("LRN")
def _local_response_norm(call: Call) -> Node:
    size, alpha, beta, bias = (call.attributes[name] for name in ("size", "alpha", "beta", "bias"))
    return local_response_norm(call.real(), (size - 1) // 2, size // 2, alpha, beta, bias)


@converts("BatchNormalization")
def _batch_norm(call: Call) -> Node:
    if call.attributes.get("training_mode") or any(call.proto.output[1:]):
        raise AneError("found training mode, whose statistics are state; expected a model exported for inference")
    x = call.real()
    gain, offset, mean, variance = map(call.weights, range(1, 5))
    norm = BatchNorm(gain, offset, mean=mean, variance=variance, axis=1, epsilon=call.attributes["epsilon"])
    return norm(x) if x.rank > 1 else reshaped(norm(reshaped(x, (-1, 1))), x.shape)
