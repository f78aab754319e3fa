"""A compiled model: programs for the engine, and around them the nodes that run on the host."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn
from anetools.compiler.partition import Subgraph, host_reason, partition
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.graph.graph import Graph
from anetools.graph.masks import within_fp16
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.reference import bound_inputs, value_of
from anetools.graph.values import Shape, to_fp16
from anetools.graph.workload import enforce_limits, kept_bytes
from anetools.program.model import Program
from anetools.program.task_view import TaskView
from anetools.specs.generations import Generation

_LAST_WHOLE = 2048  # fp16 has every whole number up to here


class Port(NamedTuple):
    """An input or an output, with the model's own name and rank. Real numbers are float16."""

    name: str
    shape: Shape
    dtype: str


def _port(name: str, node: Node) -> Port:
    return Port(name, node.shape, "float16" if node.is_real else node.dtype)


class HostNode(NamedTuple):
    layer: str
    op: str
    reason: str


class Part(NamedTuple):
    """A program, with the node of the model that each of its tensors holds."""

    program: Program
    share: Subgraph
    first_task: int  # among the tasks of all parts
    compiled: Compiled  # where the values of its nodes lie


@dataclass(frozen=True)
class ModelTask:
    """A task of one of the programs, under its number in the model."""

    index: int
    _task: TaskView

    @property
    def layer(self) -> str:
        return self._task.layer

    @property
    def module(self) -> str:
        return self._task.module

    @property
    def summary(self) -> str:
        return self._task.summary

    @property
    def fields(self) -> Mapping[str, Any]:
        return self._task.fields


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model that `load` compiled. Its public members are those of a Program, and `programs`."""

    graph: Graph  # as the model has it, which is what the reference computes
    chip_graph: Graph  # with its masks within fp16; the steps are of its nodes
    chip: Generation
    steps: tuple[Node | Part, ...]  # in the order that they run; a node runs on the host

    form = "hwx"

    @property
    def generation(self) -> str:
        return self.chip.name

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.inputs.items())

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.outputs.items())

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(step for step in self.steps if isinstance(step, Part))

    @property
    def programs(self) -> tuple[Program, ...]:
        """What runs on the engine, in order. The host works before, between and after them."""
        return tuple(part.program for part in self.parts)

    @property
    def host_nodes(self) -> list[HostNode]:
        """One for each layer that runs in NumPy."""
        nodes = [step for step in self.steps if isinstance(step, Node) and not isinstance(step.op, Output)]
        by_layer: dict[str, HostNode] = {}
        for node in nodes:
            label = node.op.name if isinstance(node.op, Foreign) else node.op.keyword
            by_layer.setdefault(node.source.layer, HostNode(node.source.layer, label, host_reason(node)))
        return list(by_layer.values())

    @property
    def program(self) -> Program:
        """The engine's share, for work that takes one program."""
        if len(self.parts) != 1:
            between = "nothing runs on the engine" if not self.parts else "the host works between them"
            raise AneError(
                f"found a model of {len(self.parts)} programs, expected one: {between};"
                " `ane info` says why, and `ane asm MODEL -o FOLDER` writes each to a file"
            )
        return self.parts[0].program

    @property
    def tasks(self) -> Sequence[ModelTask]:
        """Of all the programs, numbered through."""
        return [ModelTask(part.first_task + task.index, task) for part in self.parts for task in part.program.tasks]

    def get(self, path: str) -> Any:
        return self.program.get(path)

    def set(self, edits: Mapping[str, Any]) -> "Model":
        return self.with_program(self.program.set(edits))

    def with_program(self, program: Program) -> "Model":
        steps = (step._replace(program=program) if isinstance(step, Part) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def __repr__(self) -> str:
        tasks = sum(len(program.descriptors) for program in self.programs)
        return f"<Model {self.generation}, {tasks} tasks, {len(self.host_nodes)} layers on the host>"


def compile_model(graph: Graph, chip: Generation) -> Model:
    steps: list[Node | Part] = []
    tasks, chip_graph = 0, within_fp16(graph)
    for step in partition(chip_graph):
        if isinstance(step, Subgraph):
            compiled = compile_with_places(step.graph, Program(chip, "hwx", (), (), {}))
            steps.append(Part(compiled.program, step, tasks, compiled))
            tasks += len(compiled.program.descriptors)
        else:
            steps.append(step)
    return Model(graph, chip_graph, chip, tuple(steps))


@np.errstate(over="ignore")
def _needs_float64(values: Array) -> bool:
    return values.dtype == np.float64 and not np.array_equal(values.astype(np.float32), values, equal_nan=True)


def _note_lost_units(name: str, values: Array) -> None:
    """Whole numbers, such as positions, mean something else once they are rounded."""
    if values.dtype == np.float16 or -_LAST_WHOLE <= values.min() <= values.max() <= _LAST_WHOLE:
        return
    rounded = to_fp16(values)
    lost = values[(rounded != values) & np.isfinite(rounded)]
    if lost.size and np.array_equal(values, np.round(values)):
        warn(f"{name}: {lost.size} whole numbers that float16 cannot hold: {lost[0]:g} becomes {to_fp16(lost[0]):g}")


class HostRun:
    """The host's side of one run. Whoever runs each part on the engine gives its outputs to `accept`."""

    def __init__(self, model: Model, inputs: Mapping[str, ArrayLike], ideal: bool = False) -> None:
        self.model, self.ideal = model, ideal
        self.values = bound_inputs(model.chip_graph, inputs)
        self.real = np.float64 if ideal or any(map(_needs_float64, self.values.values())) else np.float32
        on_cpu = [step for step in model.steps if isinstance(step, Node)]
        enforce_limits(model.chip_graph.nodes, kept_bytes(on_cpu, np.dtype(self.real).itemsize))

    def parts(self) -> Iterator[tuple[Part, dict[str, Array]]]:
        """Each part with its inputs, once the host has computed them."""
        for step in self.model.steps:
            if isinstance(step, Part):
                shapes = {tensor.name: tensor.shape for tensor in step.program.inputs}
                for name, x in step.share.inputs.items():
                    if x.is_real and not self.ideal:
                        _note_lost_units(name, self.values[x])
                yield step, {name: self.values[x].reshape(shapes[name]) for name, x in step.share.inputs.items()}
            else:
                operands = [self.values[x] if x.constant is None else x.constant for x in step.inputs]
                self.values[step] = value_of(step, operands, self.real)

    def accept(self, part: Part, outputs: Mapping[str, Array]) -> None:
        for node, name in part.share.outputs.items():
            self.values[node] = outputs[name].reshape(node.shape)

    def outputs(self) -> dict[str, Array]:
        """Real numbers that the host computed keep its precision."""
        return {
            name: self.values[node] if node.is_real else self.values[node].astype(node.dtype)
            for name, node in self.model.chip_graph.outputs.items()
        }
