"""The audit of one input, for a model or for ops."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from anetools.compiler.defects import DEFECTS, MAX_SLICED_VALUE
from anetools.graph import integers
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.movement import Slice
from anetools.runtime.executable import Executable, Inputs, Outputs
from anetools.runtime.execution import Execution, Options
from anetools.runtime.model import Model
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import attribute
from anetools.tools.audit.diagnosis import Diagnosis, bad_power, diagnose
from anetools.tools.audit.losses import AuditedProgram, CodeSums, losses_of, stages_of
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, FP16_LIMIT, norm
from anetools.tools.audit.reference import Injection, ReferenceRun
from anetools.tools.audit.report import (
    Audit,
    Cause,
    Explanation,
    LayerError,
    LayerFinding,
    LayerRange,
    OutputError,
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
    source: Executable
    reference: ReferenceRun
    stored: frozenset[Node]
    diagnoses: Sequence[tuple[Diagnosis, float]]  # each with what it adds, worst first


def finding(node: Node, explanation: Explanation, adds: float = inf) -> LayerFinding:
    return LayerFinding(node.source.layer, node.source.module, *explanation, adds)


def audit_graph(source: Executable, graph: Graph, inputs: Inputs, results: Outputs, rtol: float) -> GraphAudit:
    """`results` are the chip's outputs."""
    reference = ReferenceRun(graph, source.graph_inputs(graph, inputs))
    outputs = reference.errors_of(results)
    worst = max(outputs, key=lambda name: outputs[name].error)
    error = max(norm(x) for name, metric in reference.metrics.items() for x in metric.effect(results[name]))

    stages = list(stages_of(source, graph))
    losses = losses_of(stages, reference)
    shows_infinity = any(each.not_finite for each in outputs.values())
    injection = Injection(reference, [(each.node, each.error) for each in losses], shows_infinity)
    shares = attribute([each.relative for each in losses], injection, RUNS, error, rtol)

    skips_outliers = not reference.metrics[worst].is_integer and error > 2 * outputs[worst].relative_l2
    diagnoses = {at: diagnose(losses[at], reference, skips_outliers) for at in reported(shares.adds, error, rtol)}
    findings = list(_from_true_values(source, stages, reference, outputs))
    is_unexplained = error > rtol and shares.together < min(error, 1.0) / 4
    unproven = [at for at, each in diagnoses.items() if not each.is_proven and shares.adds[at] > min(error, 1.0) / 2]
    if error > max(rtol, _MIN_MISCOMPILED) and (unproven or (is_unexplained and not reference.masks)):
        ideal = reference.errors_of(Execution(source, inputs, Options("ideal")).finish())[worst].error
        if ideal > min(error, 1.0) / 2 and not findings:
            fault, is_unexplained = wording.compiler_fault(ideal), False
            diagnoses |= {at: diagnoses[at]._replace(explanation=fault) for at in unproven}
            findings += [] if unproven else [finding(graph.outputs[worst].inputs[0], fault, error)]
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
    notes = (_UNEXPLAINED,) if is_unexplained else ()
    audit = Audit(False, rtol, "reference", outputs, tuple(findings), (), notes, layers, ranges, errors)
    return GraphAudit(audit, source, reference, stored, [(each, shares.adds[at]) for at, each in diagnoses.items()])


def _from_true_values(
    source: Executable, stages: Sequence[AuditedProgram], reference: ReferenceRun, outputs: Mapping[str, OutputError]
) -> Iterator[LayerFinding]:
    """The faults that no difference from the reference would show."""
    on_engine = [node for stage in stages for node in (*stage.inputs.values(), *stage.nodes) if node in reference.spans]
    for name, error in outputs.items():
        if error.true_not_finite:
            node = reference.first_not_finite(reference.graph.outputs[name])
            counts = (int(np.count_nonzero(test(reference.values[node]))) for test in (np.isinf, np.isnan))
            yield finding(node, (node in on_engine and bad_power(node, reference)) or wording.not_finite(*counts))
    for node in filter((integers.from_integers(reference.graph) - reference.masks).__contains__, on_engine):
        if (lost := integers.rounded_integers(reference.values[node])).size:
            yield finding(node, wording.lost_integers(integers.describe(lost)))
            break
    defect = next(each for each in DEFECTS if each.name == "column-slice")
    is_exposed = isinstance(source, Model) and source.generation in defect.seen.split()
    for node in (x for stage in stages for x in stage.nodes if is_exposed and x in reference.spans):
        is_column_slice = isinstance(node.op, Slice) and node.op.axis == node.rank - 1 and node.op.start
        if is_column_slice and (peak := reference.spans[node].peak) > MAX_SLICED_VALUE:
            message = f"{defect.name}: under Apple's compiler {defect.description}; here they reach {peak:.6g}"
            numbers = {"true_value": peak, "limit": MAX_SLICED_VALUE}
            yield finding(node, Explanation(Cause.DEFECT, message, defect.advice, numbers))


def _ranges(stages: Sequence[AuditedProgram], stored: frozenset[Node], reference: ReferenceRun) -> Iterator[LayerRange]:
    """Also puts the reference's sums in the accumulator's units. Those on the CPU, or of integers, have no limit."""
    on_engine = {node: stage for stage in stages for node in stage.nodes}
    for node in reference.graph.nodes:
        layer, module = node.source.layer, node.source.module
        if node in reference.sums:
            sums = (
                on_engine[node].code_sums.get(layer, CodeSums(reference.sums[node], 0)) if node in on_engine else None
            )
            del reference.sums[node]
            if sums:
                reference.sums[node] = sums.span
                yield sums.span.against(ACCUMULATOR_LIMIT, layer, module)
        if node in stored and node in reference.spans:
            yield reference.spans[node].against(FP16_LIMIT, layer, module)
