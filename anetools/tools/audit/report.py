"""What an audit says. Every error is a relative L2 error: ||chip - reference|| / ||reference||."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

MAX_FINDINGS, _MAX_HEADROOM_ROWS = 10, 5
T = TypeVar("T")


class Cause(StrEnum):
    RANGE = "fp16 range"
    ACCUMULATOR = "accumulator overflow"
    DROPPED = "dropped products"
    TABLE_ERROR = "table error"
    TABLE_RANGE = "table range"
    EPSILON = "epsilon vanishes"
    WEIGHTS = "weights round to 0"
    ROUNDING = "rounding"
    POW = "pow through log2"
    NOT_FINITE = "true value not finite"
    QUANTISATION = "quantisation"
    COMPILER = "our fault"
    CARRIED = "carried error"
    WRONG_INTEGER = "wrong integer"
    INTEGERS = "integer overflow"
    DEFECT = "known defect"
    HAZARD = "device hazard"


class Explanation(NamedTuple):
    cause: Cause
    message: str
    advice: str  # what to change in the model's source
    numbers: Mapping[str, float]


class OutputError(NamedTuple):
    error: float  # what is judged: the worst of `relative_l2` and the same for each part
    relative_l2: float
    max_abs: float
    not_finite: int  # elements that are finite in the reference
    true_not_finite: int  # NaNs of the reference, and its infinities that the chip does not give
    mismatches: int | None  # of integers, whose `error` is the root of the share that differs
    worst_row: tuple[int, ...] | None  # its index, along the last axis with several elements
    worst_row_error: float | None
    top1_agreement: float | None  # the share of rows whose largest element is the reference's
    case: str | None = None  # of several, the worst


class LayerFinding(NamedTuple):
    layer: str
    module: str
    cause: Cause
    message: str
    advice: str
    numbers: Mapping[str, float]
    adds: float  # the worst output's error, if only this layer ran on the chip
    is_estimate: bool = False  # `adds` is then a share of what was measured for a group of layers
    local_error: float = 0.0  # of its own result, from correct operands
    fused_with: tuple[str, ...] = ()  # the other layers that run inside its tasks
    case: str | None = None
    is_fatal: bool = False  # whether it fails the audit whatever the outputs' errors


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


class KnownDefect(NamedTuple):
    name: str
    layer: str
    message: str
    source: str


class Quantisation(NamedTuple):
    """The two parts of the error against the float model."""

    error: float  # of the quantised model in float64
    chip_error: float  # of the chip, against that


class Change(NamedTuple):
    layer: str
    change: str
    function: str = ""  # where the model has several


class Repair(NamedTuple):
    path: str
    changes: tuple[Change, ...]
    function_change: float  # between the references of the two models
    audit: "Audit"  # of the model that was written; its findings are what could not be repaired
    seconds_before: float  # on the engine, by `cost`
    seconds_after: float


class Audit(NamedTuple):
    passed: bool = False  # no output's error is above `rtol`, and no finding is fatal
    rtol: float = 0.0
    against: str = "reference"  # or model, for another one; or ideal, for tasks without a graph
    outputs: Mapping[str, OutputError] = {}
    findings: tuple[LayerFinding, ...] = ()  # worst first
    headroom: tuple[LayerRange, ...] = ()  # least first
    notes: tuple[str, ...] = ()  # what it could not see
    layers: tuple[str, ...] = ()  # in order, each that has an entry in `ranges` or `errors`
    ranges: tuple[LayerRange, ...] = ()
    errors: tuple[LayerError, ...] = ()
    defects: tuple[KnownDefect, ...] = ()  # of Apple's software, whose triggers the model meets on this chip
    is_quantised: bool = False
    quantisation: Quantisation | None = None
    repair: Repair | None = None
    generation: str = ""
    grade: str = ""  # of the emulation, as `run` gives it
    rests_on: tuple[str, ...] = ()  # the rules or unknown bits that have that grade
    functions: tuple[str, ...] = ()  # of a model with several: those that were audited
    unaudited: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        return max((each.error for each in self.outputs.values()), default=0.0)


def reported(adds: Sequence[float], error: float, rtol: float) -> list[int]:
    """The layers that get a finding, worst first: those that add a tenth of the tolerance, and in a failure some."""
    ranked = sorted(range(len(adds)), key=lambda at: -adds[at])[:MAX_FINDINGS]
    least = min(rtol / 10, adds[ranked[0]] / 2) if ranked and error > rtol else rtol / 10
    return [at for at in ranked if adds[at] > least]


def _worst(items: Iterable[T], key: Callable[[T], Hashable], size: Callable[[T], float]) -> tuple[T, ...]:
    """The largest of each key, largest first."""
    found: dict[Hashable, T] = {}
    for each in sorted(items, key=size, reverse=True):
        found.setdefault(key(each), each)
    return tuple(found.values())


def merged(cases: Sequence[tuple[str | None, Audit]]) -> Audit:
    """Ranks and judges the audits of single inputs. Each figure is that of the case where it is worst."""
    audits = [audit for _, audit in cases]
    outputs: dict[str, OutputError] = {}
    for name, audit in cases:
        for key, error in audit.outputs.items():
            if key not in outputs or error.error > outputs[key].error:
                outputs[key] = error._replace(case=name)
    named = (each._replace(case=name) for name, audit in cases for each in audit.findings)
    worst = _worst(named, lambda x: (x.layer, x.cause), lambda x: x.adds)
    findings = tuple(sorted(worst, key=lambda x: (not x.is_fatal, x.cause == Cause.CARRIED)))  # causes before symptoms
    functions = tuple(dict.fromkeys(x for each in audits for x in each.functions))
    ranges = _worst((x for each in audits for x in each.ranges), lambda x: (x.layer, x.limit_of), lambda x: -x.headroom)
    is_within = all(each.error <= audits[0].rtol for each in outputs.values())
    return max(audits, key=lambda each: each.error)._replace(
        passed=is_within and not any(each.is_fatal for each in findings),
        outputs=outputs,
        functions=functions,
        unaudited=tuple(x for x in audits[0].unaudited if x not in functions),
        findings=findings[:MAX_FINDINGS],
        headroom=_worst((x for x in ranges if x.peak), lambda x: x.layer, lambda x: -x.headroom)[:_MAX_HEADROOM_ROWS],
        notes=tuple(dict.fromkeys(x for each in audits for x in each.notes)),
        layers=tuple(dict.fromkeys(x for each in audits for x in each.layers)),
        ranges=ranges,
        errors=_worst((x for each in audits for x in each.errors), lambda x: x.layer, lambda x: x.adds),
        defects=tuple(dict.fromkeys(x for each in audits for x in each.defects)),
    )
