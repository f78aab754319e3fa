"""What there is to run. A model is programs with the host's work between them, and a program is the simplest model."""

from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.emulator.inputs import shaped_inputs
from anetools.program.model import Program

if TYPE_CHECKING:
    from anetools.runtime.model import Model

Runnable: TypeAlias = "Program | Model"
Inputs = Mapping[str, ArrayLike]
Outputs = dict[str, Array]


def programs_of(source: Runnable) -> tuple[Program, ...]:
    """In the order that they run."""
    if isinstance(source, Program):
        return (source,)
    from anetools.runtime.model import Model  # a binary runs without importing the compiler

    if not isinstance(source, Model):
        raise AneError(f"program: found a {type(source).__name__}, expected a Program or a Model, as `load` returns")
    return source.programs


def stages(source: Runnable, inputs: Inputs, is_exact: bool) -> Generator[tuple[Program, Inputs], Outputs, Outputs]:
    """Yields each program with its inputs, is sent its outputs, and returns the outputs of the whole."""
    if isinstance(source, Program):
        return (yield source, inputs)
    from anetools.runtime.model import HostRun

    host = HostRun(source, inputs, ideal=not is_exact)
    for part, part_inputs in host.parts():
        host.accept(part, (yield part.program, part_inputs))
    return host.outputs()


def reference_outputs(source: Runnable, inputs: Inputs) -> Outputs:
    """Those of the graph itself, in float64."""
    from anetools.graph.graph import Graph
    from anetools.graph.reference import evaluate

    graph = source.graph
    if not isinstance(graph, Graph):
        raise AneError("arithmetic reference: found only tasks, expected a model or ops; try ideal arithmetic")
    if not isinstance(source, Program):
        return evaluate(graph, inputs)
    given = {tensor.name: array for tensor, array in shaped_inputs(source, inputs).items()}
    results = evaluate(graph, {name: given[name].reshape(node.shape) for name, node in graph.inputs.items()})
    return {tensor.name: np.array(results[tensor.name]).reshape(tensor.shape) for tensor in source.outputs}
