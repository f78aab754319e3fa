"""The audit of one input, for a model or for ops."""

from collections.abc import Iterator, Sequence
from math import hypot
from typing import NamedTuple

import numpy as np

from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Mul
from anetools.graph.values import FP16_MAX, is_fp16_factor
from anetools.runtime.executable import StateArrays
from anetools.runtime.execution import Basis, Execution, Options
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import attribute
from anetools.tools.audit.cases import AuditCase, copied
from anetools.tools.audit.diagnosis import Diagnosis, diagnose
from anetools.tools.audit.fatal import fatal_findings, finding
from anetools.tools.audit.losses import AuditedProgram, CodeSums, losses_of, run_chip, stages_of
from anetools.tools.audit.measures import SMALLEST_NORMAL, norm
from anetools.tools.audit.metrics import effect_of
from anetools.tools.audit.reference import ChipRun, Injection, ReferenceRun
from anetools.tools.audit.report import Audit, Cause, LayerError, LayerFinding, LayerRange, reported

RUNS = 9  # of the reference in float32, for `attribute`
_MIN_MISCOMPILED = 0.01  # tables and fp16 weights, which ideal arithmetic shares, stay under this error
_ALSO_IN_IDEAL = (Cause.TABLE_ERROR, Cause.TABLE_RANGE, Cause.WEIGHTS, Cause.EPSILON)
_UNEXPLAINED = (
    "the layers' own errors account for little of the output's: look for a row that is masked whole,"
    " or a comparison that is close"
)


class GraphAudit(NamedTuple):
    """An audit, with what a repair needs besides."""

    audit: Audit
    chip: ChipRun
    true_state: StateArrays  # before the step
    reference: ReferenceRun
    stored: frozenset[Node]
    diagnoses: Sequence[tuple[Diagnosis, float]]  # each with what it adds, worst first


def audit_graph(
    case: AuditCase, graph: Graph, state: StateArrays, true_state: StateArrays, rtol: float, basis: Basis
) -> GraphAudit:
    """Brings the chip's state and the reference's up to date."""
    source, before, true_before = case.source, copied(state), dict(true_state)
    stages = list(stages_of(source, graph))
    chip = run_chip(Execution(source, case.inputs, Options(), basis, state), stages)
    reference = ReferenceRun(graph, source.graph_inputs(graph, case.inputs), true_state, chip)
    results = chip.results
    outputs = reference.errors_of(results)
    worst = max(outputs, key=lambda name: outputs[name].error)
    error = max(map(norm, effect_of(reference.metrics, results)))

    losses = losses_of(stages, reference, before)
    shows_infinity = any(each.not_finite for each in outputs.values())
    injection = Injection(reference, [(each.node, each.error) for each in losses], shows_infinity)
    shares = attribute([each.relative for each in losses], injection, RUNS, error, rtol)

    diagnoses = {at: diagnose(losses[at], reference, shares.adds[at]) for at in reported(shares.adds, error, rtol)}
    findings = fatal_findings(source, stages, reference, results, outputs, rtol)
    is_unexplained = error > rtol and shares.together < min(error, 1.0) / 4 and not findings
    half = min(error, 1.0) / 2
    unproven = [at for at, each in diagnoses.items() if not each.is_proven and shares.adds[at] > half]
    is_suspect = unproven or (is_unexplained and not reference.masks)
    if is_suspect and error > max(rtol, _MIN_MISCOMPILED) and not findings and not reference.ties:
        in_float64 = run_chip(Execution(source, case.inputs, Options("ideal"), state=copied(true_before)))
        ideal = reference.errors_of(in_float64.results)[worst].error
        shared = (at for at, x in diagnoses.items() if not losses[at].stage or x.explanation.cause in _ALSO_IN_IDEAL)
        if ideal > max(half, 2 * hypot(*(shares.adds[at] for at in shared if at not in unproven))):
            fault, is_unexplained = wording.compiler_fault(ideal), False
            diagnoses |= {at: diagnoses[at]._replace(explanation=fault) for at in unproven}
            findings += [] if unproven else [finding(reference.judged[worst].inputs[0], fault, error)]
    findings += [
        finding(each.node, each.explanation, shares.adds[at])._replace(
            is_estimate=shares.is_estimate[at], local_error=losses[at].relative, fused_with=each.fused_with
        )
        for at, each in diagnoses.items()
    ]
    findings += _tiny_factors(graph, stages)
    errors = tuple(
        LayerError(diagnoses.get(at, loss).node.source.layer, loss.relative, shares.adds[at])
        for at, loss in enumerate(losses)
    )
    stored = frozenset(each.node for each in losses)
    ranges = tuple(_ranges(stages, stored, reference))
    listed = {each.layer for each in ranges} | {each.layer for each in errors}
    layers = tuple(node.source.layer for node in graph.nodes if node.source.layer in listed)
    notes = (_UNEXPLAINED,) * is_unexplained + (wording.followed_ties(),) * bool(reference.ties)
    audit = Audit(False, rtol, "reference", outputs, tuple(findings), (), notes, layers, ranges, errors)
    return GraphAudit(
        audit, chip, true_before, reference, stored, [(each, shares.adds[at]) for at, each in diagnoses.items()]
    )


def _tiny_factors(graph: Graph, stages: Sequence[AuditedProgram]) -> Iterator[LayerFinding]:
    """They cost no accuracy, but only because their layer has left the engine."""
    for node in graph.nodes:
        factors = node.op.constant_factors(*node.inputs) if isinstance(node.op, Mul) else None
        if factors is None or any(node in stage.nodes for stage in stages):
            continue
        if np.abs(factors).max() < SMALLEST_NORMAL and not is_fp16_factor(factors):
            found = wording.tiny_weights(factors)
            yield finding(node, found._replace(message=f"{found.message}; so it runs on the CPU, in float32"), 0.0)


def _ranges(stages: Sequence[AuditedProgram], stored: frozenset[Node], reference: ReferenceRun) -> Iterator[LayerRange]:
    """Also puts the reference's sums in the accumulator's units. Those on the CPU, or of integers, have no limit."""
    on_engine = {node: stage for stage in stages for node in stage.nodes}
    for node in reference.graph.nodes:
        layer, module = node.source.layer, node.source.module
        if node in reference.sums:
            sums = (
                on_engine[node].code_sums.get(layer, CodeSums(reference.sums[node], 0)) if node in on_engine else None
            )
            own = reference.sums.pop(node)
            if sums:
                reference.sums[node] = sums.span
                yield own.against(sums.limit(own.peak), layer, module)
        if node in stored and node in reference.spans:
            yield reference.spans[node].against(FP16_MAX, layer, module)
