"""Ops on constants, done while the model is read."""

from dataclasses import replace

import numpy as np

from anetools._limits import enforce
from anetools.compiler.frontends import folding
from anetools.compiler.frontends.compressed import Dequantised
from anetools.compiler.node import Node
from anetools.compiler.ops.filters import Filtering
from anetools.compiler.ops.movement import Transpose
from anetools.compiler.ops.products import MatMul


def folded(result: Node) -> Node:
    """The same result, with a constant for each op on constants among the nodes of the same Source object."""
    new: dict[Node, Node] = {}
    waiting = [result]
    while waiting:
        node = waiting[-1]
        missing = [each for each in node.inputs if each not in new and each.source is result.source]
        if missing:
            waiting += missing
        elif waiting.pop() not in new:
            new[node] = _on(node, tuple(new.get(each, each) for each in node.inputs))
    return new[result]


def _on(node: Node, inputs: tuple[Node, ...]) -> Node:
    node = node if inputs == node.inputs else replace(node, inputs=inputs)
    if not inputs or any(each.constant is None for each in inputs):
        return node
    enforce("work", node.size * _terms(node), "multiply-adds on constants")
    stored = inputs[0].op
    if isinstance(stored, Dequantised) and isinstance(node.op, Transpose):  # as exporters put before a MatMul
        arrays = stored.value, stored.codes, stored.scale, stored.zero_point
        return Dequantised(*(node.op.evaluate(np.array(each, ndmin=node.rank, copy=None)) for each in arrays))()
    return folding.folded(node)


def _terms(node: Node) -> int:
    if isinstance(node.op, Filtering):
        return int(node.op.weights[0].size)
    return node.inputs[0].shape[-1] if isinstance(node.op, MatMul) else 1
