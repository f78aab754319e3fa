"""The audit of one input, for a model or for ops."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.runtime.executable import StateArrays
from anetools.runtime.execution import Basis, Execution, Options
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import attribute
from anetools.tools.audit.cases import AuditCase, copied
from anetools.tools.audit.diagnosis import Diagnosis, diagnose
from anetools.tools.audit.fatal import fatal_findings, finding
from anetools.tools.audit.losses import AuditedProgram, CodeSums, losses_of, run_chip, stages_of
from anetools.tools.audit.measures import FP16_LIMIT, norm
from anetools.tools.audit.reference import ChipRun, Injection, ReferenceRun
from anetools.tools.audit.report import (
    Audit,
    LayerError,
    LayerRange,
    reported,
)

RUNS = 9  # of the reference in float32, for `attribute`
_MIN_MISCOMPILED = 0.01  # tables and fp16 weights, which ideal arithmetic shares, stay under this error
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
    source, stages, before, true_before = (
        case.source,
        list(stages_of(case.source, graph)),
        copied(state),
        dict(true_state),
    )
    chip = run_chip(Execution(source, case.inputs, Options(), basis, state), stages)
    reference = ReferenceRun(graph, source.graph_inputs(graph, case.inputs), true_state, chip)
    results = chip.results
    outputs = reference.errors_of(results)
    worst = max(outputs, key=lambda name: outputs[name].error)
    error = max(norm(x) for name, metric in reference.metrics.items() for x in metric.effect(results[name]))

    losses = losses_of(stages, reference, before)
    shows_infinity = any(each.not_finite for each in outputs.values())
    injection = Injection(reference, [(each.node, each.error) for each in losses], shows_infinity)
    shares = attribute([each.relative for each in losses], injection, RUNS, error, rtol)

    skips_outliers = not reference.metrics[worst].is_integer and error > 2 * outputs[worst].relative_l2
    diagnoses = {at: diagnose(losses[at], reference, skips_outliers) for at in reported(shares.adds, error, rtol)}
    findings = fatal_findings(source, stages, reference, results, outputs, rtol)
    is_unexplained = error > rtol and shares.together < min(error, 1.0) / 4
    unproven = [at for at, each in diagnoses.items() if not each.is_proven and shares.adds[at] > min(error, 1.0) / 2]
    if error > max(rtol, _MIN_MISCOMPILED) and (unproven or (is_unexplained and not reference.masks)):
        in_float64 = run_chip(Execution(source, case.inputs, Options("ideal"), state=copied(true_before)))
        ideal = reference.errors_of(in_float64.results)[worst].error
        if ideal > min(error, 1.0) / 2 and not findings and not reference.ties:
            fault, is_unexplained = wording.compiler_fault(ideal), False
            diagnoses |= {at: diagnoses[at]._replace(explanation=fault) for at in unproven}
            findings += [] if unproven else [finding(reference.judged[worst].inputs[0], fault, error)]
    findings += [
        finding(each.node, each.explanation, shares.adds[at])._replace(
            is_estimate=shares.is_estimate[at], local_error=losses[at].relative, fused_with=each.fused_with
        )
        for at, each in diagnoses.items()
    ]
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
            yield reference.spans[node].against(FP16_LIMIT, layer, module)
