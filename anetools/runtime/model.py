"""A compiled model: programs for the engine, and around them the nodes that run on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from anetools.base.errors import AneError, muted
from anetools.base.files.reading import release_snapshots
from anetools.base.limits import budget
from anetools.compiler.partition import cpu_reason
from anetools.compiler.residency import refusals
from anetools.frontends.interface import Interface, ModelFile, Shapes
from anetools.graph.graph import Graph
from anetools.graph.layers import LayerGraph
from anetools.graph.masks import within_fp16
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.positions import AtPosition
from anetools.graph.workload import enforce_limits, peak_bytes
from anetools.program import model as data
from anetools.runtime.executable import Calls, CpuLayer, Executable, Inputs, Port, Program, StateArrays
from anetools.runtime.execution import Execution, Options
from anetools.runtime.prediction import input_arrays, output_values
from anetools.runtime.state import State, arrays_of
from anetools.runtime.steps import ModelSegment, Runner, Step, compile_steps
from anetools.specs.generations import Generation

MAX_KEPT_BYTES = 1 << 31  # of the weights in the programs for other shapes
_ALWAYS_KEPT = 2  # such as prefill and decode

Refusals = Mapping[tuple[str, str], str]
"""Why Core ML keeps a layer off the engine, by the layer's name and place."""


def _port(name: str, node: Node) -> Port:
    return Port(name, node.shape, "float16" if node.is_real else node.dtype)


@dataclass(eq=False)
class ModelSource:
    """Compiles each function of a file once for each set of shapes, as far as memory allows."""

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
            self._forget_oldest()
        self._models[key] = self._models.pop(key)
        return self._models[key]

    def _forget_oldest(self) -> None:
        """A decoder whose mask grows has new shapes for each token, and each program packs all the weights."""
        kept = 0
        for age, (key, model) in enumerate(reversed(list(self._models.items()))):
            kept += sum(len(block) for program in model.programs for block in program.constants.values())
            if kept > MAX_KEPT_BYTES and age >= _ALWAYS_KEPT:
                del self._models[key]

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
    steps: tuple[Step, ...]
    refused: Refusals  # the layers that run on the CPU because Core ML would run them there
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
        if not self.origin or not self.other_functions:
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

    @property
    def cpu_nodes(self) -> list[Node]:
        return self._runner.cpu_nodes

    @cached_property
    def cpu_layers(self) -> list[CpuLayer]:
        by_layer: dict[str, CpuLayer] = {}
        addressed = {x.source for each in self.segments for x in each.subgraph.copies if isinstance(x.op, AtPosition)}
        for node in (each for each in self.cpu_nodes if not isinstance(each.op, Output)):
            label = node.op.name if isinstance(node.op, Foreign) else node.op.keyword
            if refusal := _refusal(node, self.refused):
                layer = CpuLayer(node.source.layer, node.source.op or label, f"Core ML refuses {refusal}")
            elif node.source in addressed and not node.is_real:
                layer = CpuLayer(node.source.layer, "position", "only its position, which becomes an address")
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

    def get_spec(self) -> Any:
        """As `MLModel.get_spec`: a copy of the package's protobuf."""
        specification = self.origin and self.origin.file.specification()
        if not specification:
            raise AneError("get_spec: found a model without a Core ML specification, expected an .mlpackage")
        return specification

    @property
    def user_defined_metadata(self) -> dict[str, str]:
        return dict(self.get_spec().description.metadata.userDefined)

    def make_state(self) -> State:
        """All 0. Every function of the file can use it."""
        return State(self._interfaces)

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
        return self._runner.calls(inputs, is_exact, state)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.chip_graph, self.steps)

    def __repr__(self) -> str:
        return f"<Model {self.generation}, {len(self.tasks)} tasks, {len(self.cpu_layers)} layers on the CPU>"


def _refusal(node: Node, refused: Refusals) -> str | None:
    layer, place = node.source.layer, node.source.place
    return next((refused[name, place] for name in (layer, *node.source.fused_layers) if (name, place) in refused), None)


def compile_model(graph: Graph, chip: Generation, refused: Refusals = {}) -> Model:  # noqa: B006  (never changed)
    chip_graph = within_fp16(graph, {node for node in graph.nodes if _refusal(node, refused)})
    steps = tuple(compile_steps(chip_graph, chip, lambda node: bool(_refusal(node, refused))))
    release_snapshots()
    return Model(graph, chip_graph, chip, steps, refused)
