"""Each layer's own error, without what it inherits.

The chip runs once more, and as soon as it has stored a layer's result, the reference's takes its place. So every layer
works on correct operands, and one fault neither hides nor causes another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.session import Run
from anetools.graph.node import Node
from anetools.graph.reference import walk
from anetools.runtime.execution import session_for
from anetools.tools.audit.measures import FP16_LIMIT, as_fp16, difference, finite_norm, norm
from anetools.tools.audit.stages import AuditedProgram
from anetools.tools.audit.truth import MASK_BELOW, Truth

_MASK_BEYOND_FP16 = -60000.0  # the chip has another number there, to the same effect


class Loss(NamedTuple):
    node: Node
    stage: AuditedProgram | None  # None for a value that is only rounded to fp16, on its way into a program
    error: Array  # infinite where a finite value overflowed
    relative: float


def losses_of(stages: Iterable[AuditedProgram], truth: Truth) -> list[Loss]:
    found: dict[Node, Loss] = {}
    for stage in stages:
        for loss in _losses(stage, truth):
            found.setdefault(loss.node, loss)
    return list(found.values())


def as_stored(node: Node, truth: Truth) -> Array:
    value = truth.values[node]
    return as_fp16(value) if node.is_real else value


def as_operand(node: Node, stored: Array, truth: Truth) -> Array:
    """What has overflowed is NaN. Nothing is then expected of any result that it reaches, so it counts only once."""
    if node not in truth.spans or truth.spans[node].peak <= FP16_LIMIT:
        return stored
    return np.where(stored == np.inf if node in truth.scores else np.isinf(stored), np.nan, stored)


def _losses(stage: AuditedProgram, truth: Truth) -> Iterator[Loss]:
    given = [node for node in stage.inputs.values() if node in truth.values]
    correct = {node: as_stored(node, truth) for node in (*given, *stage.stored)}
    results = _results(stage, correct)
    for node in given:
        if node.is_real:
            yield _loss(node, None, correct[node], truth.values[node], truth)
    values = {node: as_operand(node, correct[node], truth) for node in given}
    values |= {each: each.constant for node in stage.nodes for each in node.inputs if each.constant is not None}
    for node in walk(stage.nodes, values, truth.real):
        if node in results:
            yield _loss(node, stage, results.pop(node), values[node], truth)
            values[node] = as_operand(node, correct.pop(node), truth)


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
        for node in by_task[progress.task]:
            fused = stage.stored[node]
            _, space, base, strides = places[fused]
            elements: Array = np.ndarray(fused.shape, fused.dtype, run.memory.spaces[space], base, strides)
            results[node] = elements.copy().reshape(node.shape)
            elements[...] = correct[node].reshape(fused.shape)
    return results


def _loss(node: Node, stage: AuditedProgram | None, found: Array, true: Array, truth: Truth) -> Loss:
    error = difference(found, true)
    if node in truth.scores:
        error, true = np.where(true > _MASK_BEYOND_FP16, error, 0), true[true > MASK_BELOW]
    return Loss(node, stage, error, norm(error) / finite_norm(true))
