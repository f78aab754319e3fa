"""How the nodes of a model, or of ops, lie in the compiled programs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.ops.movement import Movement, Reshape
from anetools.program.model import Program
from anetools.runtime.executable import Executable
from anetools.runtime.model import Model


class AuditedProgram(NamedTuple):
    """One program. Unless said otherwise, nodes are those of the user's graph."""

    program: Program
    compiled: Compiled
    inputs: Mapping[str, Node]
    nodes: tuple[Node, ...]  # all that it computes, in order
    stored: Mapping[Node, Node]  # those whose values tasks compute and store, each with its compiled node


def graph_of(source: Executable) -> Graph | None:
    """None where some task has no op to say what it means."""
    graph = source.graph
    if not isinstance(graph, Graph):
        return None
    for node in graph.nodes:
        if isinstance(node.op, RegisterTask) or (isinstance(node.op, Input) and node.op.tensor.is_output):
            return None
    return graph


_compiled_ops: WeakKeyDictionary[Program, Compiled] = WeakKeyDictionary()


def stages_of(source: Executable, graph: Graph) -> Iterator[AuditedProgram]:
    if isinstance(source, Program):
        if source not in _compiled_ops:  # a Program does not keep the places of its values
            _compiled_ops[source] = compile_with_places(graph, Program(source.chip, "hwx", (), (), {}))
        compiled = _compiled_ops[source]
        copies = {node: node for node in graph.nodes if node.inputs}
        yield _stage(compiled.program, compiled, graph.inputs, copies)
        return
    assert isinstance(source, Model)
    originals = {copy: node for node, copy in source.chip_graph.successors.items()}
    for part in source.segments:
        inputs = {name: originals[node] for name, node in part.subgraph.inputs.items()}
        copies = {originals[node]: copy for node, copy in part.subgraph.copies.items()}
        yield _stage(part.program, part.compiled, inputs, copies)


def _stage(
    program: Program, compiled: Compiled, inputs: Mapping[str, Node], copies: Mapping[Node, Node]
) -> AuditedProgram:
    owners: dict[Node, Node] = {}
    settled = set(inputs.values())  # values that are stored, and whatever only rearranges those
    for node, copy in copies.items():
        fused = compiled.graph.successors.get(copy)
        while fused is not None and fused not in compiled.places and isinstance(fused.op, Reshape):
            fused = fused.inputs[0]
        is_moved = isinstance(node.op, Movement | Output)
        if is_moved and all(each in settled or each.constant is not None for each in node.inputs):
            settled.add(node)
        elif fused is not None and fused in compiled.places:
            owners.setdefault(fused, node)
            settled.add(node)
    return AuditedProgram(program, compiled, inputs, tuple(copies), {node: fused for fused, node in owners.items()})
