"""The audit of one input, for a model or for ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from anetools.base.arrays import Array
from anetools.graph.node import Node
from anetools.runtime.executable import Executable, Inputs
from anetools.tools.audit.attribution import attribute
from anetools.tools.audit.diagnosis import Diagnosis, diagnose
from anetools.tools.audit.injection import Injection
from anetools.tools.audit.losses import Loss, losses_of
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, FP16_LIMIT, output_error
from anetools.tools.audit.report import CaseAudit, LayerError, LayerFinding, LayerRange, reported
from anetools.tools.audit.stages import graph_of, stages_of
from anetools.tools.audit.truth import Truth

_RUNS = 9  # of the reference in float32, for `attribute`


class GraphAudit(NamedTuple):
    """An audit, with what a repair needs besides."""

    audit: CaseAudit
    truth: Truth
    stored: frozenset[Node]
    diagnoses: Sequence[Diagnosis]


def audit_graph(source: Executable, inputs: Inputs, results: Mapping[str, Array], rtol: float) -> GraphAudit:
    """`results` are the chip's outputs."""
    graph = graph_of(source)
    assert graph
    truth = Truth(graph, source.graph_inputs(graph, inputs))
    outputs = {name: output_error(results[name], true) for name, true in truth.outputs.items()}
    error = max(each.relative_l2 for each in outputs.values())

    losses = losses_of(stages_of(source, graph), truth)
    shows_infinity = any(each.not_finite for each in outputs.values())
    injection = Injection(truth, [(each.node, each.error) for each in losses], shows_infinity)
    shares = attribute([each.relative for each in losses], injection, _RUNS, negligible=min(rtol, error) / 10)

    diagnoses = {at: diagnose(losses[at], truth) for at in reported(shares.adds, error, rtol)}
    findings = [
        LayerFinding(
            each.node.source.layer,
            each.node.source.module,
            *each.explanation,
            adds=shares.adds[at],
            is_estimate=shares.is_estimate[at],
            local_error=losses[at].relative,
            fused_with=each.fused_with,
        )
        for at, each in diagnoses.items()
    ]
    errors = [
        LayerError(diagnoses.get(at, loss).node.source.layer, loss.relative, shares.adds[at])
        for at, loss in enumerate(losses)
    ]
    notes = []
    if error > rtol and shares.together < min(error, 1.0) / 4:
        notes.append(
            "the layers' own errors account for little of the output's: look for a row that is masked whole,"
            " a comparison that is close, or tasks that were edited"
        )
    ranges = list(_ranges(losses, truth))
    listed = {each.layer for each in ranges} | {each.layer for each in errors}
    layers = [node.source.layer for node in graph.nodes if node.source.layer in listed]
    audit = CaseAudit("reference", outputs, findings, layers, ranges, errors, notes)
    return GraphAudit(audit, truth, frozenset(each.node for each in losses), list(diagnoses.values()))


def _ranges(losses: Sequence[Loss], truth: Truth) -> Iterator[LayerRange]:
    stored = {each.node for each in losses}
    for node in truth.graph.nodes:
        if node in truth.sums:
            yield truth.sums[node].against(ACCUMULATOR_LIMIT, node.source.layer, node.source.module)
        if node in stored and node in truth.spans:
            yield truth.spans[node].against(FP16_LIMIT, node.source.layer, node.source.module)
