"""From a graph to a Program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.process import report
from anetools.compiler.lowering import Lowering
from anetools.compiler.op_lowerings import expansion
from anetools.compiler.passes import fuse
from anetools.compiler.placement.allocation import allocate
from anetools.compiler.settings import apply_settings
from anetools.compiler.tensors import as_tensor
from anetools.compiler.verifier import verify
from anetools.formats.convert import for_driver, for_libane
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, NodeError
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.positions import AtPosition
from anetools.graph.values import in_four_axes
from anetools.program.container import style_of
from anetools.program.declared import Declared, complete
from anetools.program.model import Program


def _expanded(node: Node, uses: Mapping[Node, int]) -> Node | None:
    try:
        return expansion(node)
    except AneError as error:
        raise NodeError(node.source, str(error)) from None


def expand(graph: Graph) -> Graph:
    """Only primitives."""
    while (expanded := rewrite(graph, _expanded)).nodes != graph.nodes:
        graph = expanded
    return expanded


class StoredValue(NamedTuple):
    """Where a node's value lies just after the task that completes it. Later tasks may reuse the bytes."""

    task: int
    space: int  # a BAR, or L2
    base: int
    strides: tuple[int, ...]  # in bytes, for each of the node's axes


class Compiled(NamedTuple):
    program: Program
    graph: Graph  # after the passes; its `successors` lead here from the graph that was given
    places: Mapping[Node, StoredValue]  # of each of its nodes that tasks store: no input, constant or view


def compile_graph(graph: Graph, frame: Program, declared: Sequence[Declared] = ()) -> Program:
    """`frame` has the generation, the form and the container.

    Tensors take free BARs in the order of `declared`, which may hold some that no op touches, and else the graph's.
    """
    program = compile_with_places(graph, frame, declared).program
    # A task at register level names its BARs by number.
    if frame.form == "ane" and not any(isinstance(node.op, RegisterTask) for node in graph.nodes):
        return replace(for_libane(program), graph=graph)
    return program


def compile_with_places(graph: Graph, frame: Program, declared: Sequence[Declared] = ()) -> Compiled:
    declared = [*declared, *(x.op.window for x in graph.nodes if isinstance(x.op, AtPosition) and x.op.window)]
    if not graph.outputs and not any(each.is_output for each in declared):
        raise AneError("outputs: found none, expected at least one")
    report("fusing")
    fused = fuse(expand(graph))
    report("making tasks")
    lowering = Lowering(fused, frame.chip)
    for source, drafts in lowering.drafts.items():
        apply_settings(frame.chip, source, drafts)

    used = [as_tensor(node) for node in graph.nodes if isinstance(node.op, Input | Output)]
    bound = [tensor._replace(shape=tensor.shape and in_four_axes(tensor.shape)) for tensor in declared]
    by_name = {tensor.name: tensor for tensor in (*bound, *used)}
    entries = [node.op.entry for node in graph.nodes if isinstance(node.op, RegisterTask)]
    taken = [entry.coefficients.bar for entry in entries if entry.coefficients]
    report(f"placing {len(lowering.schedule.drafts)} tasks")
    allocation = allocate(with_tensors(frame, list(by_name.values()), taken), lowering.schedule.drafts)

    report("verifying")
    verify(allocation.program, allocation.intended)
    places = {}
    for node, (after, region) in lowering.stored.items():
        location = allocation.locations[region.buffer]
        base, strides = region.addressed(location)
        places[node] = StoredValue(
            allocation.last_tasks[after], location.space, base, strides[len(strides) - node.rank :]
        )
    program = allocation.program if entries else for_driver(allocation.program)
    final = replace(program, graph=graph)
    if final.descriptors is allocation.program.descriptors:
        vars(final)["decoded"] = allocation.program.decoded  # as the verifier left it, which a run needs next
    return Compiled(final, fused, places)


def with_tensors(frame: Program, declared: Sequence[Declared], taken: Sequence[int] = ()) -> Program:
    """On the BARs where the chip's compiler has them, other than those `taken`."""
    bars_by_name = style_of(frame.chip, frame.container).sorted_windows
    return replace(frame, tensors=complete(declared, frame.chip.traits.first_bar, bars_by_name, taken))
