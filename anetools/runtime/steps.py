"""A run of a model: its programs, and around them the nodes on the CPU, with the values that pass between."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import warn
from anetools.base.limits import enforce
from anetools.base.tensors import STATE_MARK
from anetools.compiler.partition import Subgraph, partition
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.emulator.state import StateBuffer
from anetools.graph import integers
from anetools.graph.graph import Graph
from anetools.graph.masks import ahead_of_softmax
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Output
from anetools.graph.positions import UpdateAt
from anetools.graph.reference import bound_inputs, value_of
from anetools.graph.values import to_fp16
from anetools.graph.workload import kept_bytes, weight_bytes, work_of
from anetools.runtime.executable import (
    Calls,
    Inputs,
    Outputs,
    Program,
    Segment,
    StateArrays,
)
from anetools.specs.generations import Generation


@dataclass(frozen=True, eq=False)
class ModelSegment(Segment):
    subgraph: Subgraph  # the node of the model that each of its tensors holds
    compiled: Compiled  # where the values of its nodes lie

    def arguments(self, values: Mapping[Node, Array], donated: Container[Node] = ()) -> dict[str, Any]:
        """The program's inputs, from the values of the model's nodes. It may update those that are `donated`."""
        nodes, pools = self.subgraph.inputs, self.subgraph.pools
        arguments: dict[str, Any] = {}
        for tensor in (each for each in self.program.inputs if each.name in nodes):
            if pool := pools.get(tensor.name):
                members = [nodes[name] for name in pool.members]
                arrays = [np.moveaxis(values[each], pool.column, -1) for each in members]
                is_donated = all(each in donated for each in members)
                arguments[tensor.name] = StateBuffer(arrays, is_donated, self._offsets(tensor.name, values))
            else:
                arguments[tensor.name] = values[nodes[tensor.name]].reshape(tensor.shape)
        return arguments

    def _offsets(self, state: str, values: Mapping[Node, Array]) -> dict[str, int]:
        return {
            name: sum(int(values[position]) * stride for position, stride in window.strides.items())
            for name, window in self.subgraph.windows.items()
            if window.state == state
        }

    def results(self, outputs: Outputs) -> Iterator[tuple[Node, Array]]:
        """The values of the model's nodes, from the program's outputs."""
        for node, name in self.subgraph.outputs.items():
            if pool := self.subgraph.pools.get(name):
                members = outputs[pool.tensor.name].reshape(-1, *pool.stored_shape)
                yield node, np.moveaxis(members[pool.members.index(name)], -1, pool.column)
            else:
                yield node, outputs[name].reshape(node.shape)


Step = Node | ModelSegment
"""A node runs on the CPU."""


def compile_steps(graph: Graph, chip: Generation, is_refused: Callable[[Node], bool]) -> Iterator[Step]:
    """In the order that they run."""
    tasks = 0
    for step in partition(graph, chip, is_refused):
        if isinstance(step, Subgraph):
            compiled = compile_with_places(step.graph, Program(chip, "hwx", (), (), {}))
            yield ModelSegment(Program.of(compiled.program), tasks, step, compiled)
            tasks += len(compiled.program.descriptors)
        else:
            yield step


@dataclass(frozen=True, eq=False)
class Runner:
    graph: Graph
    steps: Sequence[Step]

    def calls(self, inputs: Inputs, is_exact: bool, state: StateArrays) -> Calls:
        values = bound_inputs(self.graph, inputs, state)
        real = np.float64 if not is_exact or any(map(_needs_float64, values.values())) else np.float32
        enforce("work", self._workload[0], "work of the model")
        enforce("memory", self._workload[1 + (real is np.float64)], "bytes of weights and tensors")
        for step in self.steps:
            if isinstance(step, Node):
                values[step] = value_of(
                    step, [values[x] if x.constant is None else x.constant for x in step.inputs], real
                )
                if is_exact and step in self._rounded:
                    values[step] = to_fp16(values[step])
                continue
            if is_exact:
                self._warn_of_lost_integers(step.subgraph, values)
            results = yield step, step.arguments(values, self._donated)
            values.update(step.results(results))
        kept = self._in_place  # only a state keeps its own buffer, which the next run changes
        for name, node in self.graph.new_states.items():
            state[name] = values[node] if kept.get(node) == name + STATE_MARK else values[node].copy()
        return {
            name: values[node].astype(values[node].dtype if node.is_real else node.dtype, copy=node in kept)
            for name, node in self.graph.outputs.items()
        }

    @cached_property
    def cpu_nodes(self) -> list[Node]:
        return [step for step in self.steps if isinstance(step, Node)]

    @cached_property
    def _in_place(self) -> dict[Node, str]:
        subgraphs = (step.subgraph for step in self.steps if isinstance(step, ModelSegment))
        return {node: name for each in subgraphs for node, name in each.outputs.items() if name in each.pools}

    @cached_property
    def _workload(self) -> tuple[int, int, int]:
        """The work of a run, and its bytes in float32 and in float64."""
        nodes = self.graph.nodes
        weights = weight_bytes(nodes)
        return (
            sum(map(work_of, nodes)),
            weights + kept_bytes(self.cpu_nodes, 4),
            weights + kept_bytes(self.cpu_nodes, 8),
        )

    @cached_property
    def _rounded(self) -> set[Node]:
        """The CPU's nodes that give a layer's result, where the model states float16 for it."""
        users = self.graph.users
        return {
            node
            for node in self.cpu_nodes
            if node.dtype == "float16"
            and (isinstance(node.op, Output) or any(_is_outside(each, node) for each in users[node]))
        }

    @cached_property
    def _donated(self) -> set[Node]:
        """The versions of a state that a program may update where they lie: nothing reads them after it."""
        graph, donated, done = self.graph, set[Node](), set[Node]()
        owned = {graph.states[name] for name in graph.new_states}
        for step in self.steps:
            done |= {step} if isinstance(step, Node) else step.subgraph.copies.keys()
            for name, node in step.subgraph.inputs.items() if isinstance(step, ModelSegment) else ():
                is_dead = all(each in done and not isinstance(each.op, Output) for each in graph.users[node])
                if STATE_MARK in name and is_dead and (node in owned or isinstance(node.op, UpdateAt)):
                    donated.add(node)
        return donated

    @cached_property
    def _scores(self) -> set[Node]:
        return ahead_of_softmax(self.graph)

    @cached_property
    def _counting(self) -> frozenset[Node]:
        return frozenset(integers.from_integers(self.graph) - self._scores)

    def _warn_of_lost_integers(self, subgraph: Subgraph, values: Mapping[Node, Array]) -> None:
        """Whole numbers, such as positions, mean something else once they are rounded."""
        for name, x in subgraph.inputs.items():
            if not x.is_real or STATE_MARK in name:
                continue
            lost = integers.rounded_integers(values[x])
            if (lost := lost[lost > 0] if x in self._scores else lost).size:  # a mask hides, however it is rounded
                return warn(f"overflow in {name}: {integers.describe(lost)}")
        for node, lost in integers.lost_integers(filter(self._counting.__contains__, subgraph.copies), values):
            return warn(f"overflow in layer {node.source.layer}: {integers.describe(lost)}")


def _is_outside(user: Node, node: Node) -> bool:
    """Of the node's layer."""
    return user.source != node.source or isinstance(user.op, Output)


@np.errstate(over="ignore")
def _needs_float64(values: Array) -> bool:
    return values.dtype == np.float64 and not np.array_equal(values.astype(np.float32), values, equal_nan=True)
