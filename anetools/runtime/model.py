"""A compiled model: programs for the engine, and around them the nodes that run on the CPU."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, muted, warn
from anetools.base.files.reading import release_snapshots
from anetools.base.limits import budget, enforce
from anetools.base.tensors import STATE_MARK
from anetools.compiler.partition import Subgraph, cpu_reason, partition
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.compiler.residency import refusals
from anetools.emulator.state import StateBuffer
from anetools.frontends.interface import Interface, ModelFile, Shapes
from anetools.graph import integers
from anetools.graph.graph import Graph
from anetools.graph.layers import LayerGraph
from anetools.graph.masks import ahead_of_softmax, within_fp16
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.positions import UpdateAt
from anetools.graph.reference import bound_inputs, value_of
from anetools.graph.values import to_fp16
from anetools.graph.workload import enforce_limits, kept_bytes, peak_bytes, weight_bytes, work_of
from anetools.program import model as data
from anetools.runtime.executable import Calls, CpuLayer, Executable, Inputs, Port, Program, Segment, StateArrays
from anetools.runtime.execution import Execution, Options
from anetools.runtime.prediction import input_arrays, output_values
from anetools.runtime.state import State, arrays_of
from anetools.specs.generations import Generation

Refusals = Mapping[tuple[str, str], str]
"""Why Core ML keeps a layer off the engine, by the layer's name and place."""


def _port(name: str, node: Node) -> Port:
    return Port(name, node.shape, "float16" if node.is_real else node.dtype)


@dataclass(frozen=True, eq=False)
class ModelSegment(Segment):
    subgraph: Subgraph  # the node of the model that each of its tensors holds
    compiled: Compiled  # where the values of its nodes lie

    def arguments(self, values: Mapping[Node, Array], donated: Container[Node] = ()) -> dict[str, Any]:
        """The program's inputs, from the values of the model's nodes. It may update those that are `donated`."""
        nodes, windows = self.subgraph.inputs, self.subgraph.windows
        arguments: dict[str, Any] = {}
        for tensor in (each for each in self.program.inputs if each.name in nodes):
            arguments[tensor.name] = array = values[nodes[tensor.name]].reshape(tensor.shape)
            if tensor.is_state:
                offsets = {
                    name: sum(int(values[position]) * stride for position, stride in window.strides.items())
                    for name, window in windows.items()
                    if window.state == tensor.name
                }
                arguments[tensor.name] = StateBuffer(array, nodes[tensor.name] in donated, offsets)
        return arguments


@dataclass(eq=False)
class ModelSource:
    """Compiles each function of a file once for each set of shapes."""

    file: ModelFile
    chip: Generation
    partition: str
    function: str | None
    shapes: Shapes
    _models: dict[object, "Model"] = field(default_factory=dict)

    def model(self, function: str, shapes: Shapes) -> "Model":
        key = function, frozenset(shapes.items())
        if key not in self._models:
            with budget():
                graph = self.file.graph(function, shapes)
            enforce_limits(graph.nodes, peak_bytes(graph.nodes, 2))
            self._models[key] = replace(self, _models={}).compiled(function, shapes, graph)
        return self._models[key]

    def compiled(self, function: str, shapes: Shapes, graph: Graph) -> "Model":
        refused = refusals(self.layers(function, graph), self.chip.name) if self.partition == "coreml" else {}
        reasons = {(layer.name, layer.place): verdict.message for layer, verdict in refused.items()}
        return replace(compile_model(graph, self.chip, reasons), origin=self, function=function)

    def layers(self, function: str, graph: Graph) -> LayerGraph:
        with budget(), muted():
            return self.file.layer_graph(function, {name: node.shape for name, node in graph.inputs.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Model(Executable):
    """A model that `load` compiled. It has a Program's public members, `programs`, `functions` and those of MLModel."""

    graph: Graph  # as the model has it, which is what the reference computes
    chip_graph: Graph  # with its masks within fp16; the steps are of its nodes
    chip: Generation
    steps: tuple[Node | ModelSegment, ...]  # in the order that they run; a node runs on the CPU
    refused: Refusals  # the layers that run there because Core ML would run them there
    origin: ModelSource | None = None
    function: str = "main"

    form = "hwx"

    @property
    def inputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.inputs.items())

    @property
    def outputs(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.outputs.items())

    @property
    def states(self) -> tuple[Port, ...]:
        return tuple(_port(name, node) for name, node in self.graph.states.items())

    @property
    def source(self) -> ModelSource | None:
        return self.origin

    @property
    def _interfaces(self) -> Mapping[str, Interface]:
        return self.origin.file.functions if self.origin else {self.function: Interface()}

    @property
    def functions(self) -> tuple[str, ...]:
        """The names of all that its file has, the default one first."""
        return tuple(self._interfaces)

    def by_function(self) -> Mapping[str, Executable]:
        if not self.origin or self.origin.function or len(self.functions) == 1:
            return {"": self}
        models = {}
        for name, interface in self._interfaces.items():
            shapes = {key: shape for key, shape in self.origin.shapes.items() if key in interface.open_inputs}
            models[name] = self if name == self.function else self.origin.model(name, shapes)
        return models

    @cached_property
    def layer_graph(self) -> LayerGraph | None:
        return self.origin.layers(self.function, self.graph) if self.origin else None

    @cached_property
    def segments(self) -> tuple[ModelSegment, ...]:
        return tuple(step for step in self.steps if isinstance(step, ModelSegment))

    @cached_property
    def cpu_nodes(self) -> list[Node]:
        return [step for step in self.steps if isinstance(step, Node)]

    @cached_property
    def cpu_layers(self) -> list[CpuLayer]:
        by_layer: dict[str, CpuLayer] = {}
        for node in (each for each in self.cpu_nodes if not isinstance(each.op, Output)):
            label = node.op.name if isinstance(node.op, Foreign) else node.op.keyword
            if refusal := _refusal(node, self.refused):
                layer = CpuLayer(node.source.layer, node.source.op or label, f"Core ML refuses {refusal}")
            else:
                layer = CpuLayer(node.source.layer, label, cpu_reason(node))
            by_layer.setdefault(layer.layer, layer)
        return list(by_layer.values())

    @property
    def program(self) -> Program:
        if not self.segments and self.refused:
            raise AneError(
                f"found nothing left on the engine, since Core ML refuses {next(iter(self.refused.values()))};"
                " --partition engine compiles all that can be, in float16"
            )
        return super().program

    def with_program(self, program: data.Program) -> Self:
        edited = Program.of(program)
        steps = (replace(step, program=edited) if isinstance(step, ModelSegment) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def make_state(self) -> State:
        """All 0. Every function of the file can use it."""
        return State({name: shape for each in self._interfaces.values() for name, shape in each.states.items()})

    def predict(self, data: Mapping[str, Any] | list[Mapping[str, Any]], state: State | None = None) -> Any:
        """As `MLModel.predict`: the model's own names and types, Pillow images, labels, and any declared shape."""
        if isinstance(data, list):
            return [self.predict(each, state) for each in data]
        if state is None and self.states:
            raise AneError("state: found none, expected what `make_state` gives, since the model has a state")
        interface = self._interfaces[self.function]
        inputs = input_arrays(data, self.graph, interface)
        model = self.for_shapes({name: array.shape for name, array in inputs.items()})
        execution = Execution(model, inputs, Options(), state=arrays_of(state))
        outputs = execution.finish()
        execution.issue_warnings()
        return output_values(outputs, model.graph, interface)

    def for_shapes(self, shapes: Shapes) -> "Model":
        """An open input that is left out keeps its shape."""
        if not self.origin or any(each.is_edited for each in self.programs):
            return self
        interface, nodes = self._interfaces[self.function], self.graph.inputs
        own = {name: node.shape for name, node in nodes.items() if name in interface.open_inputs}
        wanted = own | {name: interface.shape_for(name, shapes[name], own[name]) for name in own if name in shapes}
        return self if wanted == own else self.origin.model(self.function, wanted)

    def calls(self, inputs: Inputs, is_exact: bool, state: StateArrays) -> Calls:
        values = bound_inputs(self.chip_graph, inputs, state)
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
            values |= {node: results[name].reshape(node.shape) for node, name in step.subgraph.outputs.items()}
        # Only a state keeps its own buffer, which the next run changes.
        kept = {
            node: name for each in self.segments for node, name in each.subgraph.outputs.items() if STATE_MARK in name
        }
        for name, node in self.chip_graph.new_states.items():
            state[name] = values[node] if kept.get(node) == name + STATE_MARK else values[node].copy()
        return {
            name: values[node].astype(values[node].dtype if node.is_real else node.dtype, copy=node in kept)
            for name, node in self.chip_graph.outputs.items()
        }

    @cached_property
    def _workload(self) -> tuple[int, int, int]:
        """The work of a run, and its bytes in float32 and in float64."""
        nodes = self.chip_graph.nodes
        weights = weight_bytes(nodes)
        return (
            sum(map(work_of, nodes)),
            weights + kept_bytes(self.cpu_nodes, 4),
            weights + kept_bytes(self.cpu_nodes, 8),
        )

    @cached_property
    def _rounded(self) -> set[Node]:
        """The CPU's nodes that give a layer's result, where the model states float16 for it."""
        users = self.chip_graph.users
        return {
            node
            for node in self.cpu_nodes
            if node.dtype == "float16"
            and (isinstance(node.op, Output) or any(_is_outside(each, node) for each in users[node]))
        }

    @cached_property
    def _donated(self) -> set[Node]:
        """The versions of a state that a program may update where they lie: nothing reads them after it."""
        graph, donated, done = self.chip_graph, set[Node](), set[Node]()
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
        return ahead_of_softmax(self.chip_graph)

    @cached_property
    def _counting(self) -> frozenset[Node]:
        return frozenset(integers.from_integers(self.chip_graph) - self._scores)

    def _warn_of_lost_integers(self, subgraph: Subgraph, values: Mapping[Node, Array]) -> None:
        """Whole numbers, such as positions, mean something else once they are rounded."""
        for name, x in subgraph.inputs.items():
            may_count = x.is_real and STATE_MARK not in name and x not in self._scores
            if may_count and (lost := integers.rounded_integers(values[x])).size:
                return warn(f"overflow in {name}: {integers.describe(lost)}")
        for node, lost in integers.lost_integers(filter(self._counting.__contains__, subgraph.copies), values):
            return warn(f"overflow in layer {node.source.layer}: {integers.describe(lost)}")

    def __repr__(self) -> str:
        return f"<Model {self.generation}, {len(self.tasks)} tasks, {len(self.cpu_layers)} layers on the CPU>"


def _is_outside(user: Node, node: Node) -> bool:
    """Of the node's layer."""
    return user.source != node.source or isinstance(user.op, Output)


def _refusal(node: Node, refused: Refusals) -> str | None:
    layer, place = node.source.layer, node.source.place
    return next((refused[name, place] for name in (layer, *node.source.parts) if (name, place) in refused), None)


def compile_model(graph: Graph, chip: Generation, refused: Refusals = {}) -> Model:  # noqa: B006  (never changed)
    steps: list[Node | ModelSegment] = []
    tasks, chip_graph = 0, within_fp16(graph, {node for node in graph.nodes if _refusal(node, refused)})
    for step in partition(chip_graph, chip, lambda node: bool(_refusal(node, refused))):
        if isinstance(step, Subgraph):
            compiled = compile_with_places(step.graph, Program(chip, "hwx", (), (), {}))
            steps.append(ModelSegment(Program.of(compiled.program), tasks, step, compiled))
            tasks += len(compiled.program.descriptors)
        else:
            steps.append(step)
    release_snapshots()
    return Model(graph, chip_graph, chip, tuple(steps), refused)


@np.errstate(over="ignore")
def _needs_float64(values: Array) -> bool:
    return values.dtype == np.float64 and not np.array_equal(values.astype(np.float32), values, equal_nan=True)
