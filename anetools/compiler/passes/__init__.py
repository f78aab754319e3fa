"""Passes from graph to graph: the fusions that Apple's compiler makes, and no other that changes a bit."""

from collections.abc import Mapping

from anetools.compiler.passes import neural, planar, quantised, reductions, simplify
from anetools.compiler.passes.matching import through_reshape
from anetools.compiler.passes.reductions import by_readers
from anetools.graph.graph import Graph, Rule, rewrite
from anetools.graph.node import Node
from anetools.graph.ops.boundary import RegisterTask

# In each pass, the first rule that fits a node replaces it. A factor is fused into its producer rather than its
# consumer, since nodes are visited in order; only a factor that two operands share is hoisted earlier.
_PASSES: tuple[tuple[Rule, ...], ...] = (
    (
        simplify.moved_constant,
        simplify.two_reshapes,
        simplify.activation_before_broadcast,
        simplify.constant_weights,
        simplify.patches,
        planar.shared_factor,
        quantised.two_conversions,
    ),
    (
        quantised.operand,
        quantised.result,
        neural.bias,
        through_reshape(neural.factor),
        through_reshape(neural.activation),
        reductions.elements,
        through_reshape(reductions.factor),
        through_reshape(reductions.epsilon),
        through_reshape(reductions.finish),
        planar.result_factor,
        planar.operand_factor,
        planar.gain_and_offset,
        planar.lut_after_gain,
        planar.relu,
    ),
)


def fuse(graph: Graph) -> Graph:
    """Of a graph whose ops all lower themselves. An output counts as a use, so no fusion hides one."""
    if any(isinstance(node.op, RegisterTask) for node in graph.nodes):
        return graph  # such a task may read or write any tensor, so nothing can move past it
    for rules in _PASSES:
        graph = rewrite(graph, _first_of(rules))
    return by_readers(graph)


def _first_of(rules: tuple[Rule, ...]) -> Rule:
    def rule(node: Node, uses: Mapping[Node, int]) -> Node | None:
        if node.source.settings:
            return None
        return next(filter(None, (each(node, uses) for each in rules)), None)

    return rule
