"""Each layer's own error, without what it inherits.

The chip runs once more, and as soon as it has stored a layer's result, the reference's takes its place. So every layer
works on correct operands, and one fault neither hides nor causes another.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.pipeline import Compiled, compile_with_places
from anetools.emulator.overflow import accumulated
from anetools.emulator.session import Run
from anetools.graph.graph import Graph
from anetools.graph.masks import ClampMask
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.ops.movement import Movement, Reshape
from anetools.graph.positions import AtPosition
from anetools.graph.reference import walk
from anetools.graph.values import FP16_MAX, to_fp16
from anetools.numerics.masks import MASK_LEVEL, MASK_THRESHOLD
from anetools.program.model import Program
from anetools.runtime.executable import Executable, StateArrays
from anetools.runtime.execution import Execution, session_for
from anetools.runtime.model import Model
from anetools.runtime.steps import ModelSegment
from anetools.tools.audit.cases import copied
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, Span, difference, finite_norm, norm, span_of
from anetools.tools.audit.metrics import changes, state_key
from anetools.tools.audit.reference import ChipRun, ReferenceRun, following_ties


class AuditedProgram(NamedTuple):
    """One program. Unless said otherwise, nodes are those of the user's graph."""

    program: Program
    first_task: int
    compiled: Compiled
    inputs: Mapping[str, Node]
    arguments: Callable[[Mapping[Node, Array]], Mapping[str, Any]]  # for a run, from the values that it reads
    nodes: Mapping[Node, Node]  # all that it computes, in order, each with its node in the program's graph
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
        arguments = partial(_arguments_of_ops, compiled.program, graph)
        yield AuditedProgram(
            compiled.program, 0, compiled, graph.inputs, arguments, copies, _stored(compiled, copies), {}
        )
        return
    assert isinstance(source, Model)
    originals = {copy: node for node, copy in source.chip_graph.successors.items()}
    originals |= {x: originals[x.inputs[0]] for x in source.chip_graph.nodes if isinstance(x.op, ClampMask)}
    for part in source.segments:
        inputs = {name: originals[node] for name, node in part.subgraph.inputs.items()}
        copies = {originals[node]: copy for node, copy in part.subgraph.copies.items()}
        arguments, stored = partial(_arguments_of_part, part, originals), _stored(part.compiled, copies)
        yield AuditedProgram(part.program, part.first_task, part.compiled, inputs, arguments, copies, stored, {})


def _arguments_of_ops(program: Program, graph: Graph, values: Mapping[Node, Array]) -> dict[str, Array]:
    return {x.name: values.get(graph.inputs[x.name], np.zeros(x.shape)).reshape(x.shape) for x in program.inputs}


def _arguments_of_part(
    part: ModelSegment, originals: Mapping[Node, Node], values: Mapping[Node, Array]
) -> dict[str, Any]:
    return part.arguments({copy: values[node] for copy, node in originals.items() if node in values})


def _stored(compiled: Compiled, copies: Mapping[Node, Node]) -> dict[Node, Node]:
    owners: dict[Node, Node] = {}
    settled = set[Node]()  # values that are stored, and whatever only rearranges those or the inputs
    for node, copy in copies.items():
        fused = compiled.graph.successors.get(copy)
        while fused is not None and fused not in compiled.places and isinstance(fused.op, Reshape):
            fused = fused.inputs[0]
        is_moved = isinstance(node.op, Movement | Output)
        if is_moved and all(each in settled or each not in copies for each in node.inputs):
            settled.add(node)
        elif fused is not None and fused in compiled.places and not isinstance(node.op, AtPosition):
            owners.setdefault(fused, node)
            settled.add(node)
    return {node: fused for fused, node in owners.items()}


def _by_task(stages: Iterable[AuditedProgram]) -> Mapping[int, list[tuple[AuditedProgram, Node]]]:
    """Each stored value, by the task that completes it."""
    found = defaultdict(list)
    for stage in stages:
        for node, fused in stage.stored.items():
            found[stage.first_task + stage.compiled.places[fused].task].append((stage, node))
    return found


def _elements(stage: AuditedProgram, node: Node, run: Run) -> Array:
    """Where a stored value lies."""
    fused = stage.stored[node]
    _, space, base, strides = stage.compiled.places[fused]
    return np.ndarray(fused.shape, fused.dtype, run.memory.spaces[space], base, strides)


def run_chip(execution: Execution, stages: Sequence[AuditedProgram] = ()) -> ChipRun:
    """As it is, with no value replaced."""
    before, by_task, codes = copied(execution.state), _by_task(stages), {}
    for task, run, _ in execution.steps():
        for stage, node in by_task.get(task, ()):
            if not node.is_real:
                codes[node] = _elements(stage, node, run).copy().reshape(node.shape)
    graph = execution.source.graph
    written = graph.new_states if isinstance(graph, Graph) else {}
    results = execution.finish() | {state_key(name): execution.state[name] for name in written}
    return ChipRun(results, changes(before, execution.state, written), codes)


class CodeSums(NamedTuple):
    """The true sums of a layer with integer weights, in the accumulator's own units."""

    span: Span
    overflows: int

    def limit(self, peak: float) -> float:
        """In the layer's own units, where its largest sum is `peak`: how far that can grow before a sum overflows."""
        return ACCUMULATOR_LIMIT * (peak / self.span.peak if peak and self.span.peak else 1)


class Loss(NamedTuple):
    node: Node
    stage: AuditedProgram | None  # None for a value that is only rounded to fp16, on its way into a program
    error: Array  # infinite where a finite value overflowed
    relative: float


def losses_of(stages: Iterable[AuditedProgram], reference: ReferenceRun, state: StateArrays) -> list[Loss]:
    """`state` is the chip's before this step. What earlier steps left wrong in it counts as its loss."""
    found: dict[Node, Loss] = {}
    for name, node in reference.graph.states.items():
        true = reference.values[node]
        found[node] = _loss(node, None, state.get(name, true), true, reference)
    for stage in stages:
        for loss in _losses(stage, reference):
            found.setdefault(loss.node, loss)
    return list(found.values())


def as_stored(node: Node, reference: ReferenceRun) -> Array:
    value = reference.values[node]
    return to_fp16(value) if node.is_real else value


def as_operand(node: Node, stored: Array, reference: ReferenceRun) -> Array:
    """What has overflowed is NaN. Nothing is then expected of any result that it reaches, so it counts only once."""
    if node not in reference.spans or reference.spans[node].peak <= FP16_MAX:
        return stored
    return np.where(stored == np.inf if node in reference.masks else np.isinf(stored), np.nan, stored)


def _losses(stage: AuditedProgram, reference: ReferenceRun) -> Iterator[Loss]:
    given = [node for node in stage.inputs.values() if reference.graph.users[node]]
    correct = {node: as_stored(node, reference) for node in (*given, *stage.stored)}
    others = {x for node in stage.nodes for x in node.inputs}.difference(stage.nodes, given)  # constants and positions
    values = {node: reference.values[node] for node in others}
    results = _results(stage, values | correct)
    for node in given:
        if node.is_real:
            yield _loss(node, None, correct[node], reference.values[node], reference)
    values |= {node: as_operand(node, correct[node], reference) for node in given}
    for node in walk(list(stage.nodes), values, reference.real):
        if node in results:
            true = following_ties(node, values, results[node])
            yield _loss(node, stage, results.pop(node), true, reference)
            values[node] = as_operand(node, correct.pop(node), reference)


def _results(stage: AuditedProgram, correct: Mapping[Node, Array]) -> dict[Node, Array]:
    run, by_task, results = Run(session_for(stage.program, True), stage.arguments(correct)), _by_task([stage]), {}
    for progress in run.steps():
        _note_code_sums(stage, run, progress.task)
        for _, node in by_task[stage.first_task + progress.task]:
            elements = _elements(stage, node, run)
            results[node] = elements.copy().reshape(node.shape)
            elements[...] = correct[node].reshape(elements.shape)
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
