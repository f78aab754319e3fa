"""Each layer's own error, without what it inherits.

The chip runs once more, and as soon as it has stored a layer's result, the reference's takes its place. So every layer
works on correct operands, and one fault neither hides nor causes another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.emulator.masks import MASK_LEVEL
from anetools.emulator.overflow import accumulated
from anetools.emulator.session import Run
from anetools.graph.graph import Graph
from anetools.graph.masks import MASK_THRESHOLD, ClampMask
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.ops.movement import Movement, Reshape
from anetools.graph.reference import walk
from anetools.program.model import Program
from anetools.runtime.executable import Executable
from anetools.runtime.execution import session_for
from anetools.runtime.model import Model
from anetools.tools.audit.measures import (
    ACCUMULATOR_LIMIT,
    FP16_LIMIT,
    Span,
    as_fp16,
    difference,
    finite_norm,
    norm,
    span_of,
)
from anetools.tools.audit.reference import ReferenceRun


class AuditedProgram(NamedTuple):
    """One program. Unless said otherwise, nodes are those of the user's graph."""

    program: Program
    compiled: Compiled
    inputs: Mapping[str, Node]
    nodes: tuple[Node, ...]  # all that it computes, in order
    stored: Mapping[Node, Node]  # those whose values tasks compute and store, each with its compiled node
    code_sums: dict[str, "CodeSums | None"]  # by layer, once it has run. None where its operands are integers too


def graph_of(source: Executable) -> Graph | None:
    """None where some task has no op to say what it means, or was changed by `set`."""
    graph = source.graph
    if not isinstance(graph, Graph) or any(each.is_edited for each in source.programs):
        return None
    for node in graph.nodes:
        if node.source.settings:
            return None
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
    originals |= {x: originals[x.inputs[0]] for x in source.chip_graph.nodes if isinstance(x.op, ClampMask)}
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
    return AuditedProgram(program, compiled, inputs, tuple(copies), {node: fused for fused, node in owners.items()}, {})


class CodeSums(NamedTuple):
    """The true sums of a layer with integer weights, in the accumulator's own units."""

    span: Span
    overflows: int


class Loss(NamedTuple):
    node: Node
    stage: AuditedProgram | None  # None for a value that is only rounded to fp16, on its way into a program
    error: Array  # infinite where a finite value overflowed
    relative: float


def losses_of(stages: Iterable[AuditedProgram], reference: ReferenceRun) -> list[Loss]:
    found: dict[Node, Loss] = {}
    for stage in stages:
        for loss in _losses(stage, reference):
            found.setdefault(loss.node, loss)
    return list(found.values())


def as_stored(node: Node, reference: ReferenceRun) -> Array:
    value = reference.values[node]
    return as_fp16(value) if node.is_real else value


def as_operand(node: Node, stored: Array, reference: ReferenceRun) -> Array:
    """What has overflowed is NaN. Nothing is then expected of any result that it reaches, so it counts only once."""
    if node not in reference.spans or reference.spans[node].peak <= FP16_LIMIT:
        return stored
    return np.where(stored == np.inf if node in reference.masks else np.isinf(stored), np.nan, stored)


def _losses(stage: AuditedProgram, reference: ReferenceRun) -> Iterator[Loss]:
    given = [node for node in stage.inputs.values() if node in reference.values]
    correct = {node: as_stored(node, reference) for node in (*given, *stage.stored)}
    results = _results(stage, correct)
    for node in given:
        if node.is_real:
            yield _loss(node, None, correct[node], reference.values[node], reference)
    values = {node: as_operand(node, correct[node], reference) for node in given}
    values |= {each: each.constant for node in stage.nodes for each in node.inputs if each.constant is not None}
    for node in walk(stage.nodes, values, reference.real):
        if node in results:
            yield _loss(node, stage, results.pop(node), values[node], reference)
            values[node] = as_operand(node, correct.pop(node), reference)


def _results(stage: AuditedProgram, correct: dict[Node, Array]) -> dict[Node, Array]:
    places, by_task = stage.compiled.places, defaultdict(list)
    for node, fused in stage.stored.items():
        by_task[places[fused].task].append(node)
    inputs = {}
    for tensor in stage.program.inputs:
        node = stage.inputs[tensor.name]
        inputs[tensor.name] = correct[node].reshape(tensor.shape) if node in correct else np.zeros(tensor.shape)
    run, results = Run(session_for(stage.program, assume_idle=True), inputs), {}
    for progress in run.steps():
        _note_code_sums(stage, run, progress.task)
        for node in by_task[progress.task]:
            fused = stage.stored[node]
            _, space, base, strides = places[fused]
            elements: Array = np.ndarray(fused.shape, fused.dtype, run.memory.spaces[space], base, strides)
            results[node] = elements.copy().reshape(node.shape)
            elements[...] = correct[node].reshape(fused.shape)
    return results


def _note_code_sums(stage: AuditedProgram, run: Run, task: int) -> None:
    plan, executed, layer = run.session.plans[task], run.executed, stage.program.descriptors[task].layer
    assert executed
    if not plan.operation.multiply_adds:
        return
    if executed.operands[0].dtype.kind != "f":
        stage.code_sums[layer] = None
    elif executed.coefficients.weights is not None and executed.coefficients.weights.dtype.kind != "f":
        sums, (earlier, count) = accumulated(plan, executed), stage.code_sums.get(layer) or (Span(0, 0), 0)
        count += int(np.count_nonzero(np.isfinite(sums) & (np.abs(sums) >= ACCUMULATOR_LIMIT)))
        stage.code_sums[layer] = CodeSums(max(earlier, span_of(sums)), count)


def _loss(node: Node, stage: AuditedProgram | None, found: Array, true: Array, reference: ReferenceRun) -> Loss:
    error = difference(found, true)
    if node in reference.masks:
        # Under a mask the chip has another number, to the same effect.
        error, true = np.where(true > MASK_LEVEL, error, 0), true[true > MASK_THRESHOLD]
    return Loss(node, stage, error, norm(error) / finite_norm(true))
