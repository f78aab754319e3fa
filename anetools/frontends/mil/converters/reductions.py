"""Reductions and normalisations."""

from functools import partial

import numpy as np

from anetools.frontends.mil.call import Call, converts
from anetools.graph.activations import NAMED
from anetools.graph.composites.arithmetic import REDUCTIONS, reduced, without_axes
from anetools.graph.composites.windows import local_response_norm
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Mul
from anetools.graph.ops.attributes import normalise_axes
from anetools.graph.ops.movement import reshaped
from anetools.graph.ops.norms import BatchNorm, GroupNorm
from anetools.graph.ops.reductions import LayerNorm, Softmax


@converts(*(f"reduce_{function}" for function in (*REDUCTIONS, "prod")))
def _reduce(call: Call) -> Node:
    x, function = call.node(), call.op.removeprefix("reduce_")
    x = x if x.rank else reshaped(x, (1,))
    axes = normalise_axes(x, call.integers("axes", range(x.rank)))
    y = call.on_cpu(partial(np.prod, axis=axes, keepdims=True), x) if function == "prod" else reduced(function, x, axes)
    return y if call.flag("keep_dims") else without_axes(y, axes)


@converts("softmax")
def _softmax(call: Call) -> Node:
    return Softmax(call.integer("axis", -1))(call.node())


@converts("layer_norm")
def _layer_norm(call: Call) -> Node:
    x, epsilon = call.node(), call.number("epsilon", 1e-5)
    axes = call.integers("axes", range(x.rank))
    return LayerNorm(call.optional("gamma"), call.optional("beta"), axes=axes, epsilon=epsilon)(x)


@converts("instance_norm")
def _instance_norm(call: Call) -> Node:
    x, epsilon = call.node(), call.number("epsilon", 1e-5)
    return GroupNorm(call.optional("gamma"), call.optional("beta"), groups=x.shape[1], axis=1, epsilon=epsilon)(x)


@converts("batch_norm")
def _batch_norm(call: Call) -> Node:
    return BatchNorm(
        call.optional("gamma"),
        call.optional("beta"),
        mean=call.array("mean"),
        variance=call.array("variance"),
        epsilon=call.number("epsilon", 1e-5),
        axis=1,
    )(call.node())


@converts("l2_norm")
def _l2_norm(call: Call) -> Node:
    x = call.node()
    squares = Add()(reduced("sum_square", x, (-3, -2, -1)), call.number("epsilon", 1e-6))
    return Mul()(x, Activate(NAMED["rsqrt"])(squares))


@converts("local_response_norm")
def _local_response_norm(call: Call) -> Node:
    size, numbers = call.integer("size"), (call.number("alpha", 1e-4), call.number("beta", 0.75), call.number("k", 1.0))
    return local_response_norm(call.node(), size // 2, (size - 1) // 2, *numbers)
