"""A function of one number that is a single task."""

from dataclasses import KW_ONLY

from anetools.base.arrays import Array
from anetools.graph.activations import Activation, activated
from anetools.graph.node import Elementwise, Node


class Activate(Elementwise, keyword="activation"):
    """A function of each element. `none` with a `dtype` only converts."""

    function: Activation | None
    _: KW_ONLY
    epsilon: float = 0.0  # added first, in the accumulator, whose step is 2^-16
    dtype: str | None = None

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.function, arrays[0] + self.epsilon if self.epsilon else arrays[0])


def function_name(node: Node) -> str:
    """Of the named activation that the node applies, if any."""
    return node.op.function._name if isinstance(node.op, Activate) and node.op.function else ""
