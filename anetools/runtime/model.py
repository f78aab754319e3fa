"""A compiled model: programs for the engine, and around them the nodes that run on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import warn
from anetools.compiler.partition import Subgraph, host_reason, partition
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.graph import integers
from anetools.graph.graph import Graph
from anetools.graph.masks import ahead_of_softmax, within_fp16
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.reference import bound_inputs, value_of
from anetools.graph.workload import enforce_limits, kept_bytes
from anetools.program import model as data
from anetools.runtime.executable import Calls, CpuLayer, Executable, Inputs, Port, Program, Segment
from anetools.specs.generations import Generation


def _port(name: str, node: Node) -> Port:
    return Port(name, node.shape, "float16" if node.is_real else node.dtype)


@dataclass(frozen=True, eq=False)
class ModelSegment(Segment):
    subgraph: Subgraph  # the node of the model that each of its tensors holds
    compiled: Compiled  # where the values of its nodes lie


@dataclass(frozen=True, eq=False, repr=False)
class Model(Executable):
    """A model that `load` compiled. Its public members are those of a Program, and `programs`."""

    graph: Graph  # as the model has it, which is what the reference computes
    chip_graph: Graph  # with its masks within fp16; the steps are of its nodes
    chip: Generation
    steps: tuple[Node | ModelSegment, ...]  # in the order that they run; a node runs on the CPU

    form = "hwx"

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.inputs.items())

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.outputs.items())

    @cached_property
    def segments(self) -> tuple[ModelSegment, ...]:
        return tuple(step for step in self.steps if isinstance(step, ModelSegment))

    @cached_property
    def cpu_layers(self) -> list[CpuLayer]:
        nodes = [step for step in self.steps if isinstance(step, Node) and not isinstance(step.op, Output)]
        by_layer: dict[str, CpuLayer] = {}
        for node in nodes:
            label = node.op.name if isinstance(node.op, Foreign) else node.op.keyword
            by_layer.setdefault(node.source.layer, CpuLayer(node.source.layer, label, host_reason(node)))
        return list(by_layer.values())

    def with_program(self, program: data.Program) -> Self:
        edited = Program.of(program)
        steps = (replace(step, program=edited) if isinstance(step, ModelSegment) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def calls(self, inputs: Inputs, is_exact: bool) -> Calls:
        """Real outputs that the CPU computed keep its precision."""
        values = bound_inputs(self.chip_graph, inputs)
        real = np.float64 if not is_exact or any(map(_needs_float64, values.values())) else np.float32
        on_cpu = [step for step in self.steps if isinstance(step, Node)]
        enforce_limits(self.chip_graph.nodes, kept_bytes(on_cpu, np.dtype(real).itemsize))
        for step in self.steps:
            if isinstance(step, Node):
                operands = [values[x] if x.constant is None else x.constant for x in step.inputs]
                values[step] = value_of(step, operands, real)
                continue
            nodes = step.subgraph.inputs
            if is_exact:
                self._warn_of_lost_integers(step.subgraph, values)
            given = {each.name: values[nodes[each.name]].reshape(each.shape) for each in step.program.inputs}
            results = yield step, given
            values |= {node: results[name].reshape(node.shape) for node, name in step.subgraph.outputs.items()}
        return {
            name: values[node] if node.is_real else values[node].astype(node.dtype)
            for name, node in self.chip_graph.outputs.items()
        }

    @cached_property
    def _counting(self) -> frozenset[Node]:
        return frozenset(integers.from_integers(self.chip_graph) - ahead_of_softmax(self.chip_graph))

    def _warn_of_lost_integers(self, subgraph: Subgraph, values: Mapping[Node, Array]) -> None:
        """Whole numbers, such as positions, mean something else once they are rounded."""
        for name, x in subgraph.inputs.items():
            if x.is_real and (lost := integers.rounded_integers(values[x])).size:
                return warn(f"overflow in {name}: {integers.describe(lost)}")
        for node, lost in integers.lost_integers(filter(self._counting.__contains__, subgraph.copies), values):
            return warn(f"overflow in layer {node.source.layer}: {integers.describe(lost)}")

    def __repr__(self) -> str:
        return f"<Model {self.generation}, {len(self.tasks)} tasks, {len(self.cpu_layers)} layers on the CPU>"


def compile_model(graph: Graph, chip: Generation) -> Model:
    steps: list[Node | ModelSegment] = []
    tasks, chip_graph = 0, within_fp16(graph)
    for step in partition(chip_graph):
        if isinstance(step, Subgraph):
            compiled = compile_with_places(step.graph, Program(chip, "hwx", (), (), {}))
            steps.append(ModelSegment(Program.of(compiled.program), tasks, step, compiled))
            tasks += len(compiled.program.descriptors)
        else:
            steps.append(step)
    return Model(graph, chip_graph, chip, tuple(steps))


@np.errstate(over="ignore")
def _needs_float64(values: Array) -> bool:
    return values.dtype == np.float64 and not np.array_equal(values.astype(np.float32), values, equal_nan=True)
