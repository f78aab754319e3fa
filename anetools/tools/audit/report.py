"""What an audit says. Every error is a relative L2 error: ||chip - reference|| / ||reference||."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

_MOST_FINDINGS, _MOST_HEADROOM = 10, 5


class Cause(StrEnum):
    RANGE = "fp16 range"
    ACCUMULATOR = "accumulator overflow"
    DROPPED = "dropped products"
    TABLE_ERROR = "table error"
    TABLE_RANGE = "table range"
    EPSILON = "epsilon vanishes"
    WEIGHTS = "weights round to 0"
    ROUNDING = "rounding"


class Explanation(NamedTuple):
    cause: Cause
    message: str
    advice: str  # what to change in the model's source
    numbers: Mapping[str, float]


class OutputError(NamedTuple):
    relative_l2: float
    max_abs: float
    not_finite: int  # elements that are finite in the reference
    case: str | None = None  # of several, the worst


class LayerFinding(NamedTuple):
    layer: str
    module: str
    cause: Cause
    message: str
    advice: str
    numbers: Mapping[str, float]
    adds: float  # the worst output's error, if only this layer ran on the chip
    is_estimate: bool  # `adds` is then a share of what was measured for a group of layers
    local_error: float  # of its own result, from correct operands
    fused_with: tuple[str, ...] = ()  # the other layers that run inside its tasks
    case: str | None = None


class LayerRange(NamedTuple):
    layer: str
    module: str
    limit_of: str  # fp16 or accumulator
    limit: float
    peak: float  # the largest true magnitude, apart from masks
    rms: float
    headroom: float  # limit / peak


class LayerError(NamedTuple):
    layer: str
    local_error: float
    adds: float


class Change(NamedTuple):
    layer: str
    change: str


class Repair(NamedTuple):
    path: str
    changes: tuple[Change, ...]
    function_change: float  # between the references of the two models
    audit: "Audit"  # of the model that was written; its findings are what could not be repaired


class Audit(NamedTuple):
    passed: bool  # no output's error is above `rtol`
    rtol: float
    against: str  # reference; or ideal, for tasks without a graph
    outputs: Mapping[str, OutputError]
    findings: tuple[LayerFinding, ...]  # worst first
    headroom: tuple[LayerRange, ...]  # least first
    notes: tuple[str, ...]  # what it could not see
    layers: tuple[str, ...]  # in order, each that has an entry in `ranges` or `errors`
    ranges: tuple[LayerRange, ...]
    errors: tuple[LayerError, ...]
    repair: Repair | None = None

    @property
    def error(self) -> float:
        return max((each.relative_l2 for each in self.outputs.values()), default=0.0)


class CaseAudit(NamedTuple):
    """Of one input."""

    against: str
    outputs: Mapping[str, OutputError]
    findings: Sequence[LayerFinding]
    layers: Sequence[str]
    ranges: Sequence[LayerRange]
    errors: Sequence[LayerError]
    notes: Sequence[str]


def reported(adds: Sequence[float], error: float, rtol: float) -> list[int]:
    """The layers that get a finding, worst first: those that add a tenth of the tolerance, and in a failure some."""
    ranked = sorted(range(len(adds)), key=lambda at: -adds[at])[:_MOST_FINDINGS]
    least = min(rtol / 10, adds[ranked[0]] / 2) if ranked and error > rtol else rtol / 10
    return [at for at in ranked if adds[at] > least]


def merged(cases: Iterable[tuple[str | None, CaseAudit]], rtol: float) -> Audit:
    """Each figure is that of the case where it is worst."""
    outputs: dict[str, OutputError] = {}
    findings: dict[tuple[str, Cause], LayerFinding] = {}
    ranges: dict[tuple[str, str], LayerRange] = {}
    errors: dict[str, LayerError] = {}
    notes: dict[str, None] = {}
    layers: dict[str, None] = {}
    against = ""
    for name, case in cases:
        against, notes = case.against, notes | dict.fromkeys(case.notes)
        layers |= dict.fromkeys(case.layers)
        for output, error in case.outputs.items():
            if output not in outputs or error.relative_l2 > outputs[output].relative_l2:
                outputs[output] = error._replace(case=name)
        for finding in case.findings:
            key = finding.layer, finding.cause
            if key not in findings or finding.adds > findings[key].adds:
                findings[key] = finding._replace(case=name)
        for span in case.ranges:
            if span.peak >= ranges.get((span.layer, span.limit_of), span).peak:
                ranges[span.layer, span.limit_of] = span
        for each in case.errors:
            if each.adds >= errors.get(each.layer, each).adds:
                errors[each.layer] = each
    return Audit(
        passed=all(each.relative_l2 <= rtol for each in outputs.values()),
        rtol=rtol,
        against=against,
        outputs=outputs,
        findings=tuple(sorted(findings.values(), key=lambda each: -each.adds)[:_MOST_FINDINGS]),
        headroom=_tightest(ranges.values()),
        notes=tuple(notes),
        layers=tuple(layers),
        ranges=tuple(ranges.values()),
        errors=tuple(errors.values()),
    )


def _tightest(ranges: Iterable[LayerRange]) -> tuple[LayerRange, ...]:
    by_layer: dict[str, LayerRange] = {}
    for each in sorted(ranges, key=lambda each: each.headroom):
        by_layer.setdefault(each.layer, each)
    return tuple(by_layer.values())[:_MOST_HEADROOM]
