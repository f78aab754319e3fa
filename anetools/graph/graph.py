"""The graph between the front ends and the tasks, and the one way to rewrite it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from anetools.graph.node import Node, Origin, with_origin
from anetools.graph.ops.boundary import Input, Output


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    nodes: tuple[Node, ...]  # each after its inputs
    # For a node of the graph that a front end made, the one here with the same value. Empty before any pass.
    successors: Mapping[Node, Node] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> "Graph":
        """These nodes in their order, each after whatever it needs, less those that lead to no output."""
        ordered: dict[Node, None] = {}
        for node in nodes:
            waiting = [node]
            while waiting:  # no recursion: a model may be thousands of nodes deep
                missing = [each for each in waiting[-1].inputs if each not in ordered]
                if missing:
                    waiting += reversed(missing)
                else:
                    ordered[waiting.pop()] = None
        needed = {node for node in ordered if node.op.has_effect}
        for node in reversed(ordered):
            if node in needed:
                needed.update(node.inputs)
        return cls(tuple(node for node in ordered if node in needed))

    def _named(self, kind: type[Input | Output], is_state: bool) -> dict[str, Node]:
        return {x.op.tensor.name: x for x in self.nodes if isinstance(x.op, kind) and x.op.is_state == is_state}

    @cached_property
    def inputs(self) -> dict[str, Node]:
        return self._named(Input, False)

    @cached_property
    def outputs(self) -> dict[str, Node]:
        return self._named(Output, False)

    @cached_property
    def states(self) -> dict[str, Node]:
        """As they are before a run."""
        return self._named(Input, True)

    @cached_property
    def new_states(self) -> dict[str, Node]:
        """Of those that a run writes."""
        return self._named(Output, True)

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """The nodes that read each node, once for each operand. An output is a user too."""
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for each in node.inputs:
                users[each].append(node)
        return users

    def __str__(self) -> str:
        numbers = {node: at for at, node in enumerate(self.nodes)}
        return "\n".join(f"%{numbers[node]} = {node!r} {[numbers[x] for x in node.inputs]}" for node in self.nodes)


Rule = Callable[[Node, Mapping[Node, int]], Node | None]
"""From a node, whose inputs are rewritten already, and how often each of those is read: an equal node, or None."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply a rule to each node in order. The nodes that it makes take the source of the one that they replace."""
    new: dict[Node, Node] = {}
    uses: Counter[Node] = Counter()
    for node in graph.nodes:
        inputs = tuple(new[each] for each in node.inputs)
        moved = node if inputs == node.inputs else replace(node, inputs=inputs)
        with with_origin(node.source):
            new[node] = rule(moved, uses) or moved
        uses[new[node]] += len(graph.users[node])
    nodes = Graph.of(new.values()).nodes
    kept = set(nodes)
    earlier = graph.successors or {node: node for node in graph.nodes}
    return Graph(nodes, {first: new[node] for first, node in earlier.items() if new[node] in kept})


def with_sources(graph: Graph, sources: Mapping[Origin, Origin]) -> Graph:
    """The graph with some sources replaced."""
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = tuple(new[each] for each in node.inputs)
        new[node] = replace(node, inputs=inputs, source=sources.get(node.source, node.source))
    return Graph(tuple(new.values()))
