"""Gelu, leaky ReLU and PReLU, where a model spells them out."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from math import pi, sqrt

from anetools.frontends.fusions.patterns import (
    argument,
    beside,
    either_way,
    in_place_of,
    is_about,
    number,
    with_constant,
)
from anetools.graph.activations import GELU_TANH, NAMED, Activation
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Max, Mul, Neg, Pow
from anetools.graph.ops.functions import Erf, Prelu


def activation(node: Node, uses: Mapping[Node, int]) -> Node | None:
    return _gelu(node) or _leaky_relu(node) or _prelu(node)


def _three_factors(node: Node) -> Iterator[tuple[Node, ...]]:
    for product, last in either_way(node, Mul):
        if isinstance(product.op, Mul):
            yield from permutations((*product.inputs, last))


def _gelu(node: Node) -> Node | None:
    """0.5 * x * (1 + erf(x / sqrt(2))), or with tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) for the erf."""
    for half, x, gate in _three_factors(node):
        curve = beside(gate, Add, 1) if is_about(half, 0.5) and x.shape == node.shape else None
        if curve and isinstance(curve.op, Erf) and beside(curve.inputs[0], Mul, sqrt(0.5)) is x:
            return in_place_of(Activate(NAMED["gelu"])(x), curve, node)
        cubic = beside(argument(curve, "tanh"), Mul, sqrt(2 / pi))
        if curve and cubic and any(a is x and _is_cube(beside(b, Mul, 0.044715), x) for a, b in either_way(cubic, Add)):
            return in_place_of(Activate(GELU_TANH)(x), curve, node)
    return None


def _is_cube(node: Node | None, x: Node) -> bool:
    return node is not None and isinstance(node.op, Pow) and node.inputs[0] is x and is_about(node.inputs[1], 3)


def _leaky_relu(node: Node) -> Node | None:
    """max(x, slope * x), for a slope from 0 to 1."""
    for x, product in either_way(node, Max):
        for same, factor in either_way(product, Mul):
            slope = number(factor)
            if same is x and x.shape == node.shape and slope is not None and 0 <= slope <= 1:
                return in_place_of(Activate(Activation.leaky_relu(slope))(x), node, node)
    return None


def _prelu(node: Node) -> Node | None:
    """relu(x) + a * relu(-x), with an `a` for each channel of an image."""
    for positive, negative in either_way(node, Add):
        x, scaled = argument(positive, "relu"), with_constant(negative, Mul)
        mirrored = argument(scaled[0], "relu") if scaled else None
        if x is None or scaled is None or mirrored is None or x.rank != 4:
            continue
        slope = -scaled[1].reshape((1,) * (4 - scaled[1].ndim) + scaled[1].shape)
        is_mirror = beside(mirrored, Mul, -1) is x or (isinstance(mirrored.op, Neg) and mirrored.inputs[0] is x)
        if is_mirror and slope.size in (slope.shape[1], slope.shape[3]):
            return in_place_of(Prelu(slope)(x), node, node)
    return None
