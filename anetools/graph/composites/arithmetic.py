"""A model's matrix products, attention, reductions and clips, from the graph's ops."""

from math import inf, prod, sqrt

import numpy as np

from anetools.base.errors import AneError
from anetools.graph.activations import NAMED, Activation
from anetools.graph.composites.compressed import filter_attributes
from anetools.graph.folding import fold_constants
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Abs, Activate, Add, Div, Max, Min, Mul, Square
from anetools.graph.ops.logic import Select
from anetools.graph.ops.movement import Reshape, Transpose, reshaped, with_rank
from anetools.graph.ops.norms import log_sum_exp
from anetools.graph.ops.products import Linear, MatMul
from anetools.graph.ops.reductions import Reduce
from anetools.graph.values import overflows_fp16

REDUCTIONS = ("sum", "mean", "max", "min", "l1_norm", "l2_norm", "sum_square", "log_sum", "log_sum_exp")
_MAX_MATRICES = 32
_INFINITY_THRESHOLD = 1e38  # as in coremltools


def product(a: Node, b: Node) -> Node:
    """As NumPy's matmul. One constant matrix on the right becomes the weights of a linear layer."""
    if not a.rank or not b.rank:
        raise AneError(f"found the shapes {list(a.shape)} and {list(b.shape)}, expected an axis or more in each")
    if b.rank == 1:
        return reshaped(product(a, Reshape((-1, 1))(b)), a.shape[:-1])
    if a.rank == 1:
        return reshaped(product(with_rank(a, 2), b), (*b.shape[:-2], b.shape[-1]))
    b = fold_constants(b)
    if b.constant is None or prod(b.shape[:-2]) > 1:
        return _batched_product(a, b)
    weights = fold_constants(Transpose()(reshaped(b, b.shape[-2:])))
    return with_rank(Linear(**filter_attributes(weights))(a), b.rank)


def _batched_product(a: Node, b: Node) -> Node:
    """H13 takes a task for each matrix. So many that share an operand become one, and thin ones elementwise work."""
    y = MatMul()(a, b)
    if prod(y.shape[:-2]) <= _MAX_MATRICES or not (a.is_real and b.is_real):
        return y
    if prod(b.shape[:-2]) == 1:
        return reshaped(MatMul()(reshaped(a, (-1, a.shape[-1])), reshaped(b, b.shape[-2:])), y.shape)
    if prod(a.shape[:-2]) == 1 and a.constant is None:
        return Transpose()(_batched_product(Transpose()(b), Transpose()(a)))
    if a.shape[-1] == 1:
        return Mul()(a, b)
    if y.shape[-2:] == (1, 1):
        return reduced("sum", Mul()(a, reshaped(b, (*b.shape[:-2], 1, -1))), (y.rank - 1,))
    return y


def biased(y: Node, bias: Node, axis: int) -> Node:
    """With one number added for each element of an axis."""
    return Add()(y, reshaped(bias, (y.shape[axis], *[1] * (y.rank - 1 - axis))))


def attention_scores(query: Node, key: Node, scale: float | None = None) -> Node:
    return product(Mul()(query, 1 / sqrt(query.shape[-1]) if scale is None else scale), Transpose()(key))


def masked(scores: Node, mask: Node, is_boolean: bool) -> Node:
    return Select()(mask, scores, -inf) if is_boolean else Add()(scores, mask)


def softsign(x: Node) -> Node:
    return Div()(x, Add()(Abs()(x), 1))


def reduced(function: str, x: Node, axes: tuple[int, ...]) -> Node:
    """By one of the REDUCTIONS. The axes stay, with extent 1, and there may be none."""
    match function:
        case "l1_norm":
            return reduced("sum", Abs()(x), axes)
        case "sum_square":
            return reduced("sum", Square()(x), axes)
        case "l2_norm":
            return Activate(NAMED["sqrt"])(reduced("sum_square", x, axes))
        case "log_sum":
            return Activate(NAMED["log"])(reduced("sum", x, axes))
        case "log_sum_exp":
            return log_sum_exp(x, axes) if axes else x
    return Reduce(function, axes)(x) if axes else x


def without_axes(x: Node, axes: tuple[int, ...]) -> Node:
    """Those that were reduced, counted from the first."""
    return reshaped(x, tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes))


def clipped(x: Node, low: Node, high: Node) -> Node:
    """One task where the bounds are numbers that a LUT can hold."""
    if x.is_real and x.constant is None and low.constant is not None and high.constant is not None:
        bounds = low.constant.item(), high.constant.item()
        minimum, maximum = (bound * inf if abs(bound) >= _INFINITY_THRESHOLD else bound for bound in bounds)
        if (minimum, maximum) == (-inf, inf):
            return x
        if (minimum, maximum) == (0, inf):
            return Activate(NAMED["relu"])(x)
        if minimum < maximum and not overflows_fp16(np.array([minimum, maximum])):
            return Activate(Activation.clamp(minimum, maximum))(x)
    return Min()(Max()(x, low), high)
