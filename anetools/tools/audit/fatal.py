"""The faults that fail an audit however small its error: those that the outputs of one input may not show."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import inf

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.defects import DEFECTS, MAX_SLICED_VALUE
from anetools.graph import integers
from anetools.graph.masks import ahead_of_softmax
from anetools.graph.node import Node
from anetools.graph.ops.functions import Ceil, Floor, Round
from anetools.graph.ops.logic import Comparison
from anetools.graph.ops.movement import Slice
from anetools.graph.ops.norms import LogSoftmax
from anetools.graph.ops.reductions import Reduce, Softmax
from anetools.graph.values import FP16_MAX, FP16_OVERFLOW
from anetools.numerics.masks import LOWEST, MASK_THRESHOLD, is_infinite_mask
from anetools.runtime.executable import Executable, Outputs
from anetools.runtime.model import Model
from anetools.tools.audit import wording
from anetools.tools.audit.diagnosis import bad_power
from anetools.tools.audit.losses import AuditedProgram
from anetools.tools.audit.reference import Injection, ReferenceRun
from anetools.tools.audit.report import Cause, Explanation, LayerFinding, OutputError

_DRAWS = 64  # each tips a near tie with a chance of a quarter
_MAX_TO_BOUNDARY = 0.25  # of a number that is rounded to a whole one

Faults = Iterator[tuple[Node, Explanation]]


def finding(node: Node, explanation: Explanation, adds: float = inf) -> LayerFinding:
    return LayerFinding(node.source.layer, node.source.module, *explanation, adds)


def fatal_findings(
    source: Executable,
    stages: Sequence[AuditedProgram],
    reference: ReferenceRun,
    results: Outputs,
    outputs: Mapping[str, OutputError],
    rtol: float,
) -> list[LayerFinding]:
    computed = [node for stage in stages for node in stage.nodes if node in reference.spans]
    on_engine = [*(x for stage in stages for x in stage.inputs.values()), *computed]
    powers = {node: found for node in computed if (found := bad_power(node, reference))}
    faults = [
        *powers.items(),
        *(each for each in _not_finite(reference, outputs, on_engine, rtol) if each[0] not in powers),
        *_overflowing_scores(computed, reference),
        *_lost_integers(on_engine, reference),
        *(_defects(source, computed, reference) if isinstance(source, Model) else ()),
        *_wrong_integers(reference, results, outputs, rtol),
    ]
    return [finding(*each)._replace(is_fatal=True) for each in faults]


def _not_finite(
    reference: ReferenceRun, outputs: Mapping[str, OutputError], on_engine: Sequence[Node], rtol: float
) -> Faults:
    """In an output; or a NaN on the engine ahead of an output that is wrong, as where the model tests for it."""
    nodes = [reference.judged[name] for name, error in outputs.items() if error.true_not_finite]
    ahead = {reference.judged[name] for name, error in outputs.items() if error.error > rtol}
    for node in reversed(reference.graph.nodes):
        ahead.update(node.inputs if node in ahead else ())
    undefined = (x for x in on_engine if x in ahead and x in reference.spans and np.isnan(reference.values[x]).any())
    for node in map(reference.first_not_finite, nodes or islice(undefined, 1)):
        infinities, nans = (int(np.count_nonzero(test(reference.values[node]))) for test in (np.isinf, np.isnan))
        yield node, wording.not_finite(infinities, nans, not node.inputs)


def _overflowing_scores(computed: Sequence[Node], reference: ReferenceRun) -> Faults:
    """A softmax takes them for masked, which is right only until a row has no others."""
    graph, scores = reference.graph, set[Node]()
    for node in filter(ahead_of_softmax(graph).__contains__, reversed(graph.nodes)):
        for user in graph.users[node]:
            is_maximum = isinstance(user.op, Reduce) and user.op.function == "max"
            if user in scores or is_maximum or isinstance(user.op, Softmax | LogSoftmax):
                scores.add(node)
    for node in computed:
        if node in scores and node not in reference.masks and reference.spans[node].peak >= FP16_OVERFLOW:
            values = reference.values[node]
            lost = values[(values <= -FP16_OVERFLOW) & np.isfinite(values)]
            if lost.size and all(reference.spans[x].peak <= FP16_MAX for x in node.inputs if x in reference.spans):
                is_sum = node in reference.sums
                yield (
                    node,
                    (wording.accumulator if is_sum else wording.overflow)(lost.size, node.size, float(lost.min())),
                )


def _lost_integers(on_engine: Sequence[Node], reference: ReferenceRun) -> Faults:
    counting = integers.from_integers(reference.graph) - reference.masks
    for node in filter(counting.__contains__, on_engine):
        if node in reference.spans and (lost := integers.rounded_integers(reference.values[node])).size:
            yield node, wording.lost_integers(integers.describe(lost))
            return


def _sliced_peak(node: Node, reference: ReferenceRun) -> float:
    is_column_slice = isinstance(node.op, Slice) and node.op.axis == node.rank - 1 and node.op.start
    return peak if is_column_slice and (peak := reference.spans[node].peak) > MAX_SLICED_VALUE else 0


def _infinite_mask(node: Node, reference: ReferenceRun) -> float:
    if not (isinstance(node.op, Softmax) and node.inputs[0] in reference.masks):
        return 0
    x, axis = reference.values[node.inputs[0]], node.op.axis
    return float(x.min()) if (is_infinite_mask(x).any(axis) & (x > MASK_THRESHOLD).any(axis)).any() else 0


_TRIGGERS = {"column-slice": (_sliced_peak, MAX_SLICED_VALUE), "infinite-mask": (_infinite_mask, LOWEST)}
"""The defects that hang on values: the value by which a node triggers one, or 0; and the limit."""


def _defects(model: Model, computed: Sequence[Node], reference: ReferenceRun) -> Faults:
    """Nearly every transformer has an infinite mask, which harms it only on the way through Core ML."""
    names = _TRIGGERS if model.source and model.source.partition == "coreml" else ["column-slice"]
    for defect in (each for each in DEFECTS if each.name in names and model.generation in each.seen.split()):
        trigger, limit = _TRIGGERS[defect.name]
        for node in computed:
            if value := trigger(node, reference):
                message = f"{defect.name}: under Apple's compiler, {defect.description}; here values reach {value:.6g}"
                yield node, Explanation(Cause.DEFECT, message, defect.advice, {"true_value": value, "limit": limit})
                break


def _decided_on(reference: ReferenceRun, rtol: float) -> dict[Node, Array]:
    """The real tensors that integers are made from, each with how far its elements may be from the truth."""
    margins = {}
    for node in reference.graph.nodes:
        is_rounding = isinstance(node.op, Round | Floor | Ceil) or (integers.is_cast(node) and node.is_wide_integer)
        decides = is_rounding or isinstance(node.op, Comparison) or not node.is_real
        for x in filter(reference.spans.__contains__, node.inputs) if decides else ():
            sizes = np.abs(np.nan_to_num(reference.values[x], posinf=0, neginf=0))
            if not np.array_equal(sizes, np.rint(sizes)):  # whole numbers are exact, or have a finding of their own
                margin = rtol * np.maximum(sizes, np.median(sizes))
                margins[x] = np.minimum(margin, _MAX_TO_BOUNDARY) if is_rounding else margin
    return margins


def _wrong_integers(
    reference: ReferenceRun, results: Outputs, outputs: Mapping[str, OutputError], rtol: float
) -> Faults:
    """Among too few differences to fail by their share. One is at a near tie if an error within `rtol` can tip it."""
    wrong = {
        name: reference.metrics[name].mismatches(results[name])
        for name, each in outputs.items()
        if each.mismatches and each.error <= rtol
    }
    margins, rng = _decided_on(reference, rtol) if wrong else {}, np.random.default_rng(0)
    for _ in range(_DRAWS):
        if not margins or not any(each.any() for each in wrong.values()):
            break
        errors = [(x, margin * rng.choice([-1, 1], x.shape)) for x, margin in margins.items()]
        tipped = Injection(reference, errors, False, in_fp16=False).results(range(len(errors)))
        wrong = {name: each & ~reference.metrics[name].mismatches(tipped[name]) for name, each in wrong.items()}
    for name, each in wrong.items():
        if each.any():
            yield reference.judged[name], wording.wrong_integers(name, each)
