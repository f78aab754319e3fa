"""What each layer's quantisation costs: the error of the float model when only that layer is quantised.

Tools rename and regroup layers, so the two models' layers are paired by their weights.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.composites.compressed import Compressed
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.functions import Round
from anetools.graph.quantisation import Requantize
from anetools.graph.reference import value_of
from anetools.runtime.executable import Inputs, StateArrays
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import attribute
from anetools.tools.audit.fatal import finding
from anetools.tools.audit.graphs import RUNS, GraphAudit
from anetools.tools.audit.measures import difference, finite_norm, norm, relative
from anetools.tools.audit.reference import Injection, ReferenceRun
from anetools.tools.audit.report import Audit, Cause, LayerError, Quantisation, reported

_SAMPLE = 4096
_MIN_COSINE = 0.5  # weights of 1 bit have 0.8
_MAX_QUANTISER_NODES = 12
_UNPAIRED = "the layers that have twins in the float model account for little of the difference between the two"


def _rounds(node: Node) -> bool:
    return isinstance(node.op, Round) or (node.dtype in ("int8", "uint8") and any(x.is_real for x in node.inputs))


def is_quantised(graph: Graph) -> bool:
    return any(
        isinstance(node.op, Compressed | Requantize)
        or (isinstance(node.op, FilterOp) and bool(node.op.quantised or node.op.palette_bits))
        for node in graph.nodes
    )


def _weights(graph: Graph) -> Iterator[tuple[Node, Array]]:
    """Each layer with its filters, or with a constant operand such as an embedding table."""
    for node in graph.nodes:
        tables = [x.constant for x in node.inputs if x.constant is not None and x.is_real and x.rank > 1]
        if isinstance(node.op, FilterOp):
            yield node, node.op.weights
        elif len(tables) == 1 and tables[0].size > 1:
            yield node, tables[0]


def _direction(weights: Array) -> Array:
    sample = weights.flat[:: max(weights.size // _SAMPLE, 1) | 1].astype(np.float64)
    return np.asarray(sample / finite_norm(sample))


def _twins(quantised: Graph, source: Graph) -> Iterator[tuple[Node, Array, Node, Array]]:
    """Shared weights are paired in order."""
    unpaired = {node: (weights, _direction(weights)) for node, weights in _weights(source)}
    for node, weights in _weights(quantised):
        ours = _direction(weights)
        fitting = [x for x, (theirs, _) in unpaired.items() if (theirs.size, x.size) == (weights.size, node.size)]
        twin = max(fitting, key=lambda x: ours @ unpaired[x][1], default=None)
        if twin and ours @ unpaired[twin][1] > _MIN_COSINE:
            true = unpaired.pop(twin)[0]
            yield node, _with_folded_gains(weights.reshape(true.shape), true), twin, true


def _with_folded_gains(weights: Array, true: Array) -> Array:
    """A norm or a factor after the layer is folded only into weights that are not quantised."""
    ours, theirs = (x.reshape(len(x), -1).astype(np.float32) for x in (weights, true))
    fitted = ours * np.nan_to_num((ours * theirs).sum(1, keepdims=True) / np.square(ours).sum(1, keepdims=True))
    return fitted.reshape(true.shape) if norm(fitted - theirs) < norm(ours - theirs) / 2 else weights


def _quantised_input(node: Node, x: Array) -> Array | None:
    """x after the quantise and dequantise steps ahead of the node. Together those change it least."""
    chain: list[Node] = []
    best, least = None, inf
    while len(chain) < _MAX_QUANTISER_NODES:
        variables = [each for each in node.inputs if each.constant is None]
        if len(variables) != 1 or variables[0].size != x.size or (chain and node.op.accumulates):
            break
        if chain and variables[0].is_real and any(map(_rounds, chain)):
            y = x.reshape(variables[0].shape)
            for step in reversed(chain):
                y = value_of(step, [y if each.constant is None else each.constant for each in step.inputs], np.float32)
            if (error := relative(y.reshape(x.shape), x)) < least:
                best, least = y.reshape(x.shape), error
        chain.append(node := variables[0])
    return best


def with_changed_codes(audit: Audit, graph: Graph) -> Audit:
    """Says why a rounding grows so much, where activations are quantised."""
    if not any(map(_rounds, graph.nodes)):
        return audit
    _, message, advice, _ = wording.changed_codes()
    findings = (
        x._replace(message=message, advice=advice) if x.cause == Cause.ROUNDING and x.adds > 4 * x.local_error else x
        for x in audit.findings
    )
    return audit._replace(findings=tuple(findings))


def audit_against(audited: GraphAudit, graph: Graph, inputs: Inputs, state: StateArrays) -> Audit:
    """The audit of a quantised model, with the float model `graph` for its truth. `state` is that model's own."""
    audit, ours = audited.audit, audited.reference
    reference = ReferenceRun(graph, inputs, state, audited.chip._replace(changes={}))
    found, expected = ({name: x.size for name, x in each.results.items()} for each in (reference, ours))
    if found != expected:
        raise AneError(f"against: found outputs of the sizes {found}, expected those of the audited model, {expected}")
    quantised = reference.errors_of(ours.results)
    error = max(each.error for each in quantised.values())

    layers, errors = [], []
    for node, weights, twin, true in _twins(ours.graph, graph):
        operands = [weights if x.constant is true else reference.values[x] for x in twin.inputs]
        changed, rounded = twin, None
        if isinstance(twin.op, FilterOp):
            changed, rounded = replace(twin, op=replace(twin.op, weights=weights)), _quantised_input(node, operands[0])
        result = value_of(changed, operands if rounded is None else [rounded], reference.real)
        errors.append(
            (twin, difference(result, value_of(twin, [reference.values[x] for x in twin.inputs], reference.real)))
        )
        explanation = wording.quantisation(relative(weights, true), len(np.unique(weights[0])), rounded is not None)
        layers.append(finding(node, explanation)._replace(local_error=norm(errors[-1][1]) / finite_norm(result)))
    local_errors = [each.local_error for each in layers]
    shares = attribute(local_errors, Injection(reference, errors, False), 3 * RUNS, error, audit.rtol)
    layers = [x._replace(adds=shares.adds[at], is_estimate=shares.is_estimate[at]) for at, x in enumerate(layers)]
    outputs = reference.errors_of(audited.chip.results)
    total = max(each.error for each in outputs.values())  # under its parts, where those cancel
    findings = (*audit.findings, *(layers[at] for at in reported(shares.adds, error, audit.rtol)))
    return audit._replace(
        against="model",
        outputs=outputs,
        findings=tuple(x if x.is_fatal else x._replace(adds=min(x.adds, total)) for x in findings),
        errors=(*audit.errors, *(LayerError(x.layer, x.local_error, x.adds) for x in layers)),
        layers=(*audit.layers, *(x.layer for x in layers)),
        notes=(*audit.notes, *[_UNPAIRED] * (error > audit.rtol and shares.together < error / 2)),
        quantisation=Quantisation(error, audit.error),
    )
