"""Why a stored value is wrong, and which of the user's layers is to blame."""

from collections.abc import Callable, Container
from math import sqrt
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Div, Mul
from anetools.graph.ops.functions import OneTable
from anetools.graph.ops.movement import Movement
from anetools.graph.reference import value_of
from anetools.tools.audit import wording
from anetools.tools.audit.defects import Defect, FusedPart, Suspect
from anetools.tools.audit.losses import Loss, as_operand, as_stored
from anetools.tools.audit.measures import span_of
from anetools.tools.audit.report import Cause, Explanation
from anetools.tools.audit.stages import AuditedProgram
from anetools.tools.audit.truth import Truth

_OPS_OF = {
    FusedPart.MAIN: (),
    FusedPart.FACTOR: (Mul, Div),
    FusedPart.EPSILON: (Add,),
    FusedPart.FUNCTION: (Activate, OneTable),
}


class Diagnosis(NamedTuple):
    node: Node  # of the user's graph
    explanation: Explanation
    fused_with: tuple[str, ...]


def diagnose(loss: Loss, truth: Truth) -> Diagnosis:
    with np.errstate(all="ignore"):
        return _on_entry(loss, truth) if loss.stage is None else _in_tasks(loss, loss.stage, truth)


def _back_to(known: Container[Node], last: Node) -> list[Node]:
    """The nodes that compute `last` from known ones and constants, in order."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for each in node.inputs:
            if each.inputs and each not in known and each not in found:
                visit(each)
        found[node] = None

    visit(last)
    return list(found)


def _on_entry(loss: Loss, truth: Truth) -> Diagnosis:
    """An input, or what the host made, is only converted."""
    conversion = Activate(None)(loss.node)
    defects = Suspect(conversion, [truth.values[loss.node]], loss.node in truth.scores).defects()
    explanation = max(defects, key=lambda each: each.size).explanation
    if not loss.node.inputs and explanation.cause == Cause.RANGE:
        advice = "scale this input by a power of two before it reaches the model, and undo that in the first weights"
        explanation = explanation._replace(advice=advice)
    return Diagnosis(loss.node, explanation, ())


def _in_tasks(loss: Loss, stage: AuditedProgram, truth: Truth) -> Diagnosis:
    owners = {fused: node for node, fused in stage.stored.items()}
    owners |= {fused: stage.inputs[name] for name, fused in stage.compiled.graph.inputs.items()}
    values: dict[Node, Array] = {}

    def operand(node: Node) -> Array:
        if node.constant is not None:
            return node.constant
        if node in values:
            return values[node]
        return as_operand(owners[node], as_stored(owners[node], truth), truth).reshape(node.shape)

    suspects: dict[Node, Suspect] = {}
    for node in _back_to(owners, stage.stored[loss.node]):
        operands = [operand(each) for each in node.inputs]
        if isinstance(node.op, Movement):
            values[node] = value_of(node, operands)
        else:
            suspects[node] = Suspect(node, operands, loss.node in truth.scores)
            values[node] = suspects[node].result
    defect, fused = _likeliest(suspects, loss, truth)

    members = _back_to({*stage.stored, *stage.inputs.values()}, loss.node)
    members = [each for each in members if not isinstance(each.op, Movement)] or members
    blamed = (
        _last(members, lambda each: isinstance(each.op, _OPS_OF[defect.part]))
        or _last(members, lambda each: each.source.layer == fused.source.layer)
        or members[-1]
    )
    layers = dict.fromkeys(layer for each in members for layer in (each.source.layer, *each.source.parts))
    return Diagnosis(blamed, defect.explanation, tuple(layer for layer in layers if layer != blamed.source.layer))


def _last(nodes: list[Node], fits: Callable[[Node], bool]) -> Node | None:
    return next(filter(fits, reversed(nodes)), None)


def _likeliest(suspects: dict[Node, Suspect], loss: Loss, truth: Truth) -> tuple[Defect, Node]:
    """The accumulator cannot be tried cheaply, so it gets what the other defects leave of the error."""
    found = [(defect, node) for node, suspect in suspects.items() for defect in suspect.defects()]
    explained = sum(min(defect.size, 1e30) ** 2 for defect, _ in found)
    if loss.relative**2 > 2 * explained and explained < 1e6:
        left = sqrt(loss.relative**2 - explained)
        found += [(defect, node) for node, each in suspects.items() if (defect := each.inside_accumulator(left))]
    found.append((Defect(0.0, wording.rounding(*span_of(truth.values[loss.node]))), loss.node))
    return max(found, key=lambda each: each[0].size)
