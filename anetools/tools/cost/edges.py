"""The dataflow as a graph: what each task reads of other tasks and of tensors, and the tensors that it writes."""

from enum import StrEnum
from typing import NamedTuple

from anetools.base.tensors import Tensor
from anetools.isa.operation import CHAIN, L2
from anetools.tools.cost.survey import Survey
from anetools.tools.cost.traffic import Handover, moved_bytes

Node = int | str  # a task, or the caption of a tensor


class Route(StrEnum):
    L2 = "in L2"
    CHAIN = "chained"
    DRAM = "through DRAM"
    WEIGHTS = "through DRAM, as weights"


class Edge(NamedTuple):
    start: Node
    end: Node
    route: Route
    size: int


def edges_of(survey: Survey) -> list[Edge]:
    """Those that touch a chosen task. Constants are left out: nearly every task reads some."""
    captions = _captions(survey)
    edges = []
    for each in survey.transfers:
        tensors = captions[survey.part_of(each.reader).first_task]
        source = tensors.get(each.space) if each.writer is None else each.writer
        if source is not None:
            edges.append(Edge(source, each.reader, _route(each), each.size))
    for index, operation in enumerate(survey.operations):
        if target := captions[survey.part_of(index).first_task].get(operation.result.space):
            edges.append(Edge(index, target, Route.DRAM, moved_bytes(operation.result)))
    chosen = set(survey.chosen)
    return [edge for edge in edges if edge.start in chosen or edge.end in chosen]


def _route(transfer: Handover) -> Route:
    if transfer.space == L2:
        return Route.L2
    if transfer.space == CHAIN:
        return Route.CHAIN
    return Route.WEIGHTS if transfer.as_weights else Route.DRAM


def _captions(survey: Survey) -> dict[int, dict[int, str]]:
    """By each program's first task, then by BAR. A tensor that one program hands to another has one caption."""
    subject = survey.subject
    known = {port.name: f"input {port.name}" for port in subject.inputs}
    known |= {port.name: f"output {port.name}" for port in subject.outputs}

    def caption(tensor: Tensor) -> str:
        if len(subject.segments) == 1 and not subject.cpu_layers:
            return f"{'output' if tensor.is_output else 'input'} {tensor.name}"
        return known.setdefault(tensor.name, f"{'to' if tensor.is_output else 'from'} the CPU: {tensor.name}")

    return {part.first_task: {each.bar: caption(each) for each in part.program.tensors} for part in survey.parts}
