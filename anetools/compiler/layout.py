"""Which axis of each tensor lies along the rows of its buffer.

A task can store its result transposed for nothing, but can only read along the rows. So each tensor is laid out for
the op that reads it first, and the wish travels back through elementwise ops and views.
"""

from collections.abc import Collection

from anetools.compiler.op_lowerings import operand_column
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Output, RegisterTask


def unfused_nodes(graph: Graph) -> set[Node]:
    """The nodes that share no task with a neighbour: none is a view, or transposes for another.

    A task at register level may read or write any tensor, so beside one that is every node.
    """
    if any(isinstance(node.op, RegisterTask) for node in graph.nodes):
        return set(graph.nodes)
    return {node for node in graph.nodes if node.source.settings}


def wanted_columns(graph: Graph, unfused: Collection[Node]) -> dict[Node, int]:
    """For each node, an axis counted from the end of at least four."""
    columns: dict[Node, int] = {}
    wishes: dict[Node, int] = {}  # of each node, for its operands
    for node in reversed(graph.nodes):
        users = graph.users[node]
        is_plain = not users or any(isinstance(user.op, Output) for user in users)
        column = -1 if is_plain else wishes[users[0]]
        columns[node] = column if -column <= max(node.rank, 4) else -1
        wishes[node] = -1 if node in unfused else operand_column(node.op, columns[node], *node.inputs) or -1
    return columns
