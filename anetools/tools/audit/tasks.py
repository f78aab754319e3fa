"""The audit of one input, for tasks without a graph. The same tasks in float64 stand in for the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES
from anetools.emulator.context import Probe
from anetools.emulator.overflow import Overflow, accumulated
from anetools.emulator.session import Progress
from anetools.graph.values import FP16_MAX
from anetools.isa.operation import Neural
from anetools.numerics.masks import MASK_LEVEL
from anetools.runtime.executable import StateArrays
from anetools.runtime.execution import Basis, Execution, Options
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import Effect, attribute, with_error
from anetools.tools.audit.cases import AuditCase, copied
from anetools.tools.audit.losses import run_chip
from anetools.tools.audit.measures import (
    ACCUMULATOR_LIMIT,
    SMALLEST_NORMAL,
    Span,
    difference,
    finite_norm,
    norm,
    span_of,
)
from anetools.tools.audit.metrics import Metric, StateMetric, changes, effect_of, state_key
from anetools.tools.audit.report import Audit, Explanation, LayerError, LayerFinding, reported

_RUNS = 6  # in ideal arithmetic, for `attribute`
_PLAIN_ROUNDING = 1e-3
_BLIND = (
    "no graph describes these tasks, so the chip is compared with them in float64. Both share the tables, and weights"
    " and epsilons as fp16, so this cannot see table error or range, an epsilon that vanishes, weights that round"
    " to 0, or a fault of the compiler. Audit the model itself for those"
)


class _Loss(NamedTuple):
    progress: Progress
    error: Array
    relative: float
    span: Span
    sums: Span | None  # what its accumulators held


def _losses(chip: Execution, ideal: Execution) -> Iterator[_Loss]:
    """The chip goes on from the ideal result of each task."""
    for (_, run, progress), other in zip(chip.steps(probed=True), ideal.steps(), strict=True):
        true, sums = other.progress.result, None
        error = difference(progress.result, true).astype(np.float32)
        is_inherited = progress.probe and any(each.stage == "input" for each in progress.probe.infinities)
        if not progress.overflow or (is_inherited and progress.overflow.stage == "table"):  # inherited, or a mask
            error = np.where(np.isfinite(error) & (not is_inherited), error, 0)
        assert run.executed
        if progress.operation.multiply_adds and run.executed.operands[0].dtype.kind == "f":
            sums = span_of(accumulated(run.session.plans[progress.task], run.executed))
            sums = sums._replace(peak=max(sums.peak, ACCUMULATOR_LIMIT)) if _in_accumulator(progress) else sums
        span = span_of(true, -inf if progress.overflow else MASK_LEVEL)
        yield _Loss(progress, error, norm(error) / finite_norm(true), span, sums)
        run.write(progress.operation.result, true)


def _in_accumulator(progress: Progress) -> bool:
    return progress.overflow is not None and progress.overflow.stage == "accumulator"


class _Injection(NamedTuple):
    start: Callable[[], Execution]
    losses: Sequence[_Loss]
    metrics: Mapping[str, Metric]
    keeps_infinity: bool

    def cost(self, layers: Sequence[int]) -> float:
        return 1.0

    def effect(self, layers: Sequence[int]) -> Effect:
        execution, erring = self.start(), set(layers)
        for task, run, (_, operation, result, *_) in execution.steps():
            if task in erring:
                run.write(operation.result, with_error(result, self.losses[task].error, self.keeps_infinity))
        results = execution.finish() | {state_key(name): x for name, x in execution.state.items()}
        return effect_of(self.metrics, results)


def audit_tasks(
    case: AuditCase, state: StateArrays, true_state: StateArrays, rtol: float, options: Options, basis: Basis
) -> Audit:
    """Brings the chip's state and the ideal one up to date."""
    source, before = case.source, dict(true_state)

    def start(arithmetic: str = "ideal") -> Execution:
        return Execution(source, case.inputs, options._replace(arithmetic=arithmetic), state=copied(before))

    results, written, _ = run_chip(Execution(source, case.inputs, options, basis, state))
    losses = list(_losses(start("exact"), ideal := start()))
    metrics = {
        name: Metric(true, results[name].dtype.kind != "f" and results[name].dtype.name not in ELEMENT_SIZES)
        for name, true in ideal.finish().items()
    }
    for name, is_written in changes(before, ideal.state, written).items():
        metrics[state_key(name)] = StateMetric(ideal.state[name], is_written | written[name])
    true_state |= ideal.state
    outputs = {name: metric.of(results[name]) for name, metric in metrics.items()}
    error = max(map(norm, effect_of(metrics, results)), default=0.0)

    injection = _Injection(start, losses, metrics, any(each.not_finite for each in outputs.values()))
    shares = attribute([each.relative for each in losses], injection, _RUNS, error, rtol)
    names = [(task.layer or f"task {task.index}", task.module) for task in source.tasks[: len(losses)]]
    findings = tuple(
        LayerFinding(
            names[at][0],
            names[at][1],
            *_explained(losses[at]),
            shares.adds[at],
            shares.is_estimate[at],
            losses[at].relative,
        )
        for at in reported(shares.adds, error, rtol)
    )
    wrong = (  # without a graph nothing shows a tie
        LayerFinding(
            name, "", *wording.wrong_integers(name, metrics[name].mismatches(results[name])), inf, is_fatal=True
        )
        for name, each in outputs.items()
        if each.mismatches and each.error <= rtol
    )
    ranges = [each.span.against(FP16_MAX, *names[at]) for at, each in enumerate(losses)]
    ranges += [each.sums.against(ACCUMULATOR_LIMIT, *names[at]) for at, each in enumerate(losses) if each.sums]
    errors = tuple(LayerError(names[at][0], each.relative, shares.adds[at]) for at, each in enumerate(losses))
    layers = tuple(each.layer for each in errors)
    return Audit(False, rtol, "ideal", outputs, (*wrong, *findings), (), (_BLIND,), layers, tuple(ranges), errors)


def _explained(loss: _Loss) -> Explanation:
    _, operation, _, probe, overflow = loss.progress
    if overflow:
        return _of_overflow(overflow, loss.error.size)
    engine = operation.engine
    if isinstance(engine, Neural) and operation.multiply_adds and loss.relative > _PLAIN_ROUNDING:
        share = min((probe or Probe()).dropped / operation.multiply_adds, 1.0)
        if share > 0.01:
            return wording.dropped(share, operation.multiply_adds // loss.error.size, loss.span.rms)
    if 0 < loss.span.peak < SMALLEST_NORMAL:
        return wording.underflow(1.0, loss.span.rms, loss.span.peak)
    return wording.rounding(*loss.span)


def _of_overflow(overflow: Overflow, size: int) -> Explanation:
    if overflow.stage == "accumulator":
        explanation = wording.accumulator(overflow.values, size, overflow.true_value)
    else:
        explanation = wording.overflow(overflow.values, size, overflow.true_value)
    return explanation._replace(message=f"{overflow.values} of {size} values become infinite; {overflow.why}")
