"""What every tool works on: programs for the engine, with any CPU steps around them. A Program is the simplest one.

The compiler and the YAML schema are imported where they are needed, so that a binary runs without them.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.tensors import Tensor
from anetools.emulator.inputs import shaped_inputs
from anetools.program import model as data
from anetools.runtime.task_view import TaskView
from anetools.specs.generations import Generation

if TYPE_CHECKING:
    from anetools.frontends.interface import ModelFile
    from anetools.graph.graph import Graph
    from anetools.graph.layers import LayerGraph
    from anetools.graph.node import Node

Inputs = Mapping[str, ArrayLike]
Outputs = dict[str, Array]
StateArrays = dict[str, Array]
"""By name. A run brings them up to date, and may write into them. One that is missing is 0."""
Calls = Generator[tuple["Segment", Mapping[str, Any]], Outputs, Outputs]
"""Yields each segment with its inputs, is sent its outputs, and returns the outputs of the whole."""


class Port(NamedTuple):
    """An input, an output or a state, with the model's own name and rank. Real numbers are float16."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class CpuLayer(NamedTuple):
    layer: str
    op: str
    reason: str


@dataclass(frozen=True, eq=False)
class Segment:
    """One call of the engine. Task indices are global across a model's programs."""

    program: "Program"
    first_task: int


class Source(Protocol):
    """The file that a model was compiled from, and what the user chose."""

    file: "ModelFile"
    partition: str
    function: str | None  # None stands for the default one; and for all, where a tool covers all
    shapes: Mapping[str, tuple[int, ...]]


class Executable(ABC):
    chip: Generation
    form: str
    graph: object | None  # a Graph, where it was compiled from one
    function = ""  # which of its file's, for a model

    @property
    def generation(self) -> str:
        return self.chip.name

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Tensor | Port]: ...

    @property
    @abstractmethod
    def outputs(self) -> Sequence[Tensor | Port]: ...

    @property
    @abstractmethod
    def segments(self) -> Sequence[Segment]:
        """In the order that they run."""

    @property
    def cpu_layers(self) -> Sequence[CpuLayer]:
        return ()

    @property
    def cpu_nodes(self) -> "Sequence[Node]":
        return ()

    @property
    def states(self) -> Sequence[Port]:
        return ()

    @property
    def source(self) -> Source | None:
        return None

    @property
    def layer_graph(self) -> "LayerGraph | None":
        """A model's layers as Core ML sees them."""
        return None

    @property
    def other_functions(self) -> list[str]:
        """Those of its file, unless the user chose this one."""
        if not self.source or self.source.function:
            return []
        return [name for name in self.source.file.functions if name != self.function]

    def by_function(self) -> Mapping[str, "Executable"]:
        """Each function of its file, compiled, unless the user chose one. The only one has no name."""
        return {"": self}

    @property
    def programs(self) -> tuple["Program", ...]:
        """What runs on the engine, in order. The CPU works before, between and after them."""
        return tuple(segment.program for segment in self.segments)

    @property
    def program(self) -> "Program":
        """For work that takes exactly one."""
        if len(self.segments) != 1:
            between = "the CPU works between them" if self.segments else "nothing runs on the engine"
            raise AneError(
                f"found a model of {len(self.segments)} programs, expected one: {between};"
                " `ane info` says why, and `ane asm MODEL -o FOLDER` writes each to a file"
            )
        return self.segments[0].program

    @cached_property
    def tasks(self) -> tuple[TaskView, ...]:
        """In the order that they run. Each has `index`, `summary`, `layer`, `module` and `fields`."""
        return tuple(
            TaskView(segment.program, position, segment.first_task)
            for segment in self.segments
            for position in range(len(segment.program.descriptors))
        )

    def get(self, path: str) -> Any:
        """A field, an array or an element, by a path such as `tasks[0].ne.mac_cfg.op_mode`. A mode is its name."""
        from anetools.formats.yaml.lookup import value_at

        return value_at(self.program, path)

    def set(self, edits: Mapping[str, object]) -> Self:
        """A new one with these values at these paths, applied in order. This one is unchanged."""
        from anetools.formats.yaml.edits import changes_of, edited

        return self.with_program(edited(self.program, changes_of(edits)))

    @abstractmethod
    def with_program(self, program: data.Program) -> Self:
        """With another in place of its only program."""

    @abstractmethod
    def calls(self, inputs: Inputs, is_exact: bool, state: StateArrays) -> Calls:
        """One run. It does the CPU's steps, and leaves the engine's to the caller."""

    def graph_inputs(self, graph: "Graph", inputs: Inputs) -> Inputs:
        """What `calls` takes, in the shapes of the graph's nodes."""
        return inputs

    def reference(self, inputs: Inputs, state: StateArrays | None = None) -> Outputs:
        """The outputs of the graph itself, in float64."""
        from anetools.graph.graph import Graph
        from anetools.graph.reference import evaluate

        if not isinstance(self.graph, Graph) or any(each.is_edited for each in self.programs):
            found = "only tasks" if self.graph is None else "tasks that were edited"
            raise AneError(f"arithmetic reference: found {found}, expected a model or ops; try ideal arithmetic")
        results = evaluate(self.graph, self.graph_inputs(self.graph, inputs), state)
        return {port.name: np.array(results[port.name]).reshape(port.shape) for port in self.outputs}


class Program(data.Program, Executable):
    """An ANE program. Public are `generation`, `form`, `inputs`, `outputs`, `tasks`, `get` and `set`."""

    @classmethod
    def of(cls, program: data.Program) -> Self:
        if isinstance(program, cls):
            return program
        made = cls(*(getattr(program, each.name) for each in fields(program)))
        vars(made).update(vars(program))  # with what it has worked out already
        return made

    @property
    def segments(self) -> Sequence[Segment]:
        return (Segment(self, 0),)

    def with_program(self, program: data.Program) -> Self:
        return self.of(program)

    def calls(self, inputs: Inputs, is_exact: bool, state: StateArrays) -> Calls:
        return (yield self.segments[0], inputs)

    def graph_inputs(self, graph: "Graph", inputs: Inputs) -> Inputs:
        given = {tensor.name: array for tensor, array in shaped_inputs(self, inputs).items()}
        return {name: given[name].reshape(node.shape) for name, node in graph.inputs.items()}
