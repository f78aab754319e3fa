"""From a graph to a Program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anetools.compiler.graph import Graph, rewrite
from anetools.compiler.lowering import Lowering
from anetools.compiler.node import Node, NodeError
from anetools.compiler.ops.boundary import Input, Output, RegisterTask
from anetools.compiler.placement.allocation import allocate
from anetools.compiler.settings import apply_settings
from anetools.compiler.tensors import as_tensor
from anetools.containers.convert import for_libane
from anetools.containers.hwx.ident import style_of
from anetools.errors import AneError
from anetools.program.declared import Declared, complete
from anetools.program.link import link
from anetools.program.model import Program


def _expanded(node: Node, uses: Mapping[Node, int]) -> Node | None:
    try:
        return node.op.expand(*node.inputs)
    except AneError as error:
        raise NodeError(node.source, str(error)) from None


def expand(graph: Graph) -> Graph:
    """Only ops that lower themselves."""
    while (expanded := rewrite(graph, _expanded)).nodes != graph.nodes:
        graph = expanded
    return expanded


def compile_graph(graph: Graph, frame: Program, declared: Sequence[Declared] = ()) -> Program:
    """`frame` has the generation, the form and the container.

    Tensors take free BARs in the order of `declared`, which may hold some that no op touches, and else the graph's.
    """
    if not graph.outputs and not any(each.is_output for each in declared):
        raise AneError("outputs: found none, expected at least one")
    lowering = Lowering(expand(graph), frame.chip)
    for source, drafts in lowering.drafts.items():
        apply_settings(frame.chip, source, drafts)

    used = [as_tensor(node) for node in graph.nodes if isinstance(node.op, Input | Output)]
    by_name = {tensor.name: tensor for tensor in (*declared, *used)}
    entries = [node.op.entry for node in graph.nodes if isinstance(node.op, RegisterTask)]
    taken = [entry.coefficients.bar for entry in entries if entry.coefficients]
    bars_by_name = style_of(frame.chip, frame.container).sorted_windows
    tensors = complete(list(by_name.values()), frame.chip.traits.first_bar, bars_by_name, taken)
    program = link(allocate(replace(frame, tensors=tensors), lowering.schedule.drafts))
    if frame.form == "ane" and not entries:  # a task at register level names its BARs by number
        program = for_libane(program)
    return replace(program, graph=graph)
