"""The work and the memory that nodes take, from their shapes alone, so that a refusal comes before either."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import ELEMENT_WORK, enforce, spend
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.ops.convolution import ConvTranspose
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.movement import Movement, Reshape
from anetools.graph.ops.pooling import Pool
from anetools.graph.ops.products import MatMul


def multiply_adds(node: Node) -> int:
    op = node.op
    if isinstance(op, FilterOp):
        return (node.inputs[0] if isinstance(op, ConvTranspose) else node).size * prod(op.weights.shape[1:])
    if isinstance(op, MatMul):
        return node.size * node.inputs[0].shape[-1]
    if isinstance(op, Pool):
        return node.size * prod(op.size)
    return op.multiply_adds if isinstance(op, Foreign) else 0


def _fully_read_operands(node: Node) -> Sequence[Node]:
    """A lookup reads no more of its table than it gives."""
    is_lookup = isinstance(node.op, Foreign) and node.op.name.lower().startswith("gather")
    return () if isinstance(node.op, Movement) else node.inputs[1:] if is_lookup else node.inputs


def work_of(node: Node) -> int:
    if not node.inputs or isinstance(node.op, Reshape | Output):
        return 0
    return multiply_adds(node) + ELEMENT_WORK * max(each.size for each in (node, *_fully_read_operands(node)))


def _bytes(node: Node, real_size: int) -> int:
    stored = np.dtype(node.dtype) if node.constant is None else node.constant.dtype
    return node.size * (real_size if node.is_real else stored.itemsize)


def working_bytes(node: Node, real_size: int) -> int:
    """Of its operands and its result, with `real_size` bytes to a real number."""
    return sum(_bytes(each, real_size) for each in (node, *_fully_read_operands(node)))


def spend_on_constant(node: Node, real_size: int) -> None:
    """Before a node is folded. Its result is held for as long as the model is read."""
    enforce("array_size", _bytes(node, 4), "bytes of a constant")
    enforce("memory", working_bytes(node, real_size), "bytes to compute a constant")
    spend("memory", _bytes(node, real_size), "bytes of computed constants")
    spend("work", work_of(node), "work on constants")


def _weights(node: Node) -> Array | None:
    return node.op.weights if isinstance(node.op, FilterOp) else node.constant


def weight_bytes(nodes: Iterable[Node], max_element_size: int = 8) -> int:
    """Weights that several nodes share count once."""
    arrays = [each for each in map(_weights, nodes) if each is not None]
    distinct = {(each.ctypes.data, each.size): each for each in arrays}
    return sum(each.size * min(each.itemsize, max_element_size) for each in distinct.values())


def peak_bytes(nodes: Sequence[Node], real_size: int) -> int:
    """If each result is dropped after its last reader."""
    readers = Counter(each for node in nodes for each in node.inputs)
    live = peak = 0
    for node in (each for each in nodes if each.constant is None):
        constants = [each for each in _fully_read_operands(node) if each.constant is not None]
        live += _bytes(node, real_size)
        peak = max(peak, live + sum(_bytes(each, real_size) for each in constants))
        readers.subtract(node.inputs)
        live -= sum(_bytes(each, real_size) for each in set(node.inputs) if not readers[each] and each.constant is None)
    return peak


def kept_bytes(nodes: Sequence[Node], real_size: int) -> int:
    """If every result is kept to the end of the run."""
    operands = max((working_bytes(node, real_size) - _bytes(node, real_size) for node in nodes), default=0)
    return operands + sum(_bytes(node, real_size) for node in nodes if not isinstance(node.op, Reshape | Output))


def enforce_limits(nodes: Sequence[Node], tensor_bytes: int) -> None:
    """On one run of all the nodes, on whichever device."""
    enforce("work", sum(map(work_of, nodes)), "work of the model")
    enforce("memory", weight_bytes(nodes) + tensor_bytes, "bytes of weights and tensors")
