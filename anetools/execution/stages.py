"""What there is to run. A model is programs with the host's work between them, and a program is the simplest model."""

from collections.abc import Generator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from anetools.arrays import Array
from anetools.emulator.inputs import shaped_inputs
from anetools.errors import AneError
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors

Inputs = Mapping[str, ArrayLike]
Outputs = dict[str, Array]
Stages = Generator[tuple[Program, Inputs], Outputs, Outputs]
"""Yields each program with its inputs, is sent its outputs, and returns the outputs of the whole."""


@runtime_checkable
class Runnable(Protocol):
    @property
    def input_names(self) -> Sequence[str]: ...

    @property
    def output_names(self) -> Sequence[str]: ...

    @property
    def programs(self) -> Sequence[Program]: ...

    @property
    def host_nodes(self) -> int: ...

    def for_inputs(self, inputs: Inputs) -> "Runnable":
        """With any open extents taken from these arrays."""

    def execute(self, inputs: Inputs) -> Stages: ...

    def reference(self, inputs: Inputs) -> Outputs:
        """The outputs of the graph itself, in float64."""


class _OneProgram:
    host_nodes = 0

    def __init__(self, program: Program) -> None:
        self.program, self.programs = program, (program,)

    @property
    def input_names(self) -> list[str]:
        return [tensor.name for tensor in with_inferred_tensors(self.program).inputs]

    @property
    def output_names(self) -> list[str]:
        return [tensor.name for tensor in with_inferred_tensors(self.program).outputs]

    def for_inputs(self, inputs: Inputs) -> "_OneProgram":
        return self

    def execute(self, inputs: Inputs) -> Stages:
        return (yield self.program, inputs)

    def reference(self, inputs: Inputs) -> Outputs:
        from anetools.compiler.graph import Graph
        from anetools.compiler.reference import evaluate

        graph = self.program.graph
        if not isinstance(graph, Graph):
            raise AneError("arithmetic reference: found only tasks, expected a model or ops; try ideal arithmetic")
        given = {tensor.name: array for tensor, array in shaped_inputs(self.program, inputs).items()}
        results = evaluate(graph, {name: given[name].reshape(node.shape) for name, node in graph.inputs.items()})
        return {tensor.name: np.array(results[tensor.name]).reshape(tensor.shape) for tensor in self.program.outputs}


def runnable(source: Program | Runnable) -> Runnable:
    if isinstance(source, Program):
        return _OneProgram(source)
    if not isinstance(source, Runnable):
        raise AneError(f"program: found a {type(source).__name__}, expected a Program, such as `load` returns")
    return source
