"""Matrix products."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.graph.node import Node, Op, Shape
from anetools.graph.ops.attributes import AttributeKind
from anetools.graph.ops.filters import FilterOp, require_channels
from anetools.graph.values import broadcast
from anetools.numerics.fp16 import converted


class Linear(FilterOp, keyword="linear"):
    """Weights are [out, in], and act on the last axis. One row, or one number for every term, gives one output."""

    def result_dtype(self, *inputs: Node) -> str:
        is_exact = inputs[0].is_wide_integer and self.weights.dtype.kind in "iu"
        return inputs[0].dtype if is_exact else super().result_dtype(*inputs)

    def checked(self, *inputs: Node) -> Op:
        terms, matrix = (1, *inputs[0].shape)[-1], np.atleast_2d(self.weights)
        if not self.weights.ndim:
            enforce("array_size", terms * 2, "bytes of weights")
            matrix = np.broadcast_to(matrix, (1, terms))
        if matrix.ndim != 2:
            raise AneError(f"weights: found shape {list(matrix.shape)}, expected [out, in]")
        require_channels(matrix.shape, matrix.shape[1], terms, "columns")
        return self.with_weights(matrix, len(matrix))

    def result_shape(self, *inputs: Node) -> Shape:
        return (*inputs[0].shape[:-1], len(self.weights))

    def evaluate(self, *arrays: Array) -> Array:
        rows = self.operand(arrays[0]).reshape(-1, self.weights.shape[1])
        return self.finished(rows @ converted(self.weights, rows.dtype).T, 0)


class MatMul(Op, keyword="matmul"):
    """[..., M, K] times [..., K, N]. Leading axes broadcast, and an operand of one axis is a row."""

    operands = ("a", "b")
    takes_constants = True
    keeps_integers = True
    accumulates = True
    _: KW_ONLY
    factor: Annotated[float, AttributeKind.INTERNAL] = 1.0  # on the result

    def result_shape(self, *inputs: Node) -> Shape:
        a, b = inputs
        left, right = (1, 1, *a.shape)[-2:], (1, 1, *b.shape)[-2:]
        if left[1] != right[0] or a.dtype in ("int8", "uint8"):
            raise AneError(
                f"found {a.dtype} {list(a.shape)} and {list(b.shape)}, expected real [..., M, K] and [..., K, N]"
            )
        batch = broadcast(a.shape[:-2], b.shape[:-2])
        rows = left[:1] if batch or a.rank > 1 else ()
        return (*batch, *rows, right[1])

    def reduction_length(self, node: Node) -> int:
        return node.inputs[0].shape[-1]

    def bare_sum(self) -> Op:
        return self if self.factor == 1 else MatMul()

    def constant_factors(self, *inputs: Node) -> Array | None:
        return next((each.constant for each in inputs if each.constant is not None), None)

    def evaluate(self, *arrays: Array) -> Array:
        product = np.asarray(np.atleast_2d(arrays[0]) @ np.atleast_2d(arrays[1]))
        return product if self.factor == 1 else product * self.factor
