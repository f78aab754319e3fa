"""The audit of one input, for tasks without a graph. The same tasks in float64 stand in for the reference."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.context import Probe
from anetools.emulator.overflow import Overflow
from anetools.emulator.session import Progress, Run, Session
from anetools.isa.operation import Neural
from anetools.runtime.executable import Inputs
from anetools.tools.audit import wording
from anetools.tools.audit.attribution import Effect, attribute, with_error
from anetools.tools.audit.measures import (
    ACCUMULATOR_LIMIT,
    FP16_LIMIT,
    SMALLEST_NORMAL,
    Span,
    difference,
    finite_norm,
    norm,
    output_error,
    span_of,
)
from anetools.tools.audit.report import CaseAudit, Explanation, LayerError, LayerFinding, reported

_RUNS = 6  # in ideal arithmetic, for `attribute`
_PLAIN_ROUNDING = 1e-3
_MASK = -60000.0
BLIND = (
    "there is no graph, so the chip is compared with the same tasks in float64. Both share the tables, and the weights"
    " and epsilons as fp16, so this cannot see table error or range, an epsilon that vanishes, weights that round"
    " to 0, or a fault of the compiler. Audit the model itself for those"
)


class _Loss(NamedTuple):
    progress: Progress
    error: Array
    relative: float
    span: Span


def _losses(chip: Run, ideal: Run) -> Iterator[_Loss]:
    """The chip goes on from the ideal result of each task."""
    for progress, other in zip(chip.steps(probed=True), ideal.steps(), strict=True):
        true, error = other.result, difference(progress.result, other.result).astype(np.float32)
        if not progress.overflow:  # any infinity is inherited, or a mask
            is_inherited = progress.probe and any(each.stage == "input" for each in progress.probe.infinities)
            error = np.where(np.isfinite(error) & (not is_inherited), error, 0)
        span = span_of(true, -inf if progress.overflow else _MASK)
        yield _Loss(progress, error, norm(error) / finite_norm(true), span)
        chip.write(progress.operation.result, true)


class _Injection:
    def __init__(self, session: Session, inputs: Inputs, losses: Sequence[_Loss], true: Mapping[str, Array]) -> None:
        self._session, self._inputs, self._losses, self._true = session, inputs, losses, true
        self.keeps_infinity = False

    def cost(self, layers: Sequence[int]) -> float:
        return 1.0

    def effect(self, layers: Sequence[int]) -> Effect:
        run, erring = Run(self._session, self._inputs, "ideal"), set(layers)
        for task, operation, result, *_ in run.steps():
            if task in erring:
                run.write(operation.result, with_error(result, self._losses[task].error, self.keeps_infinity))
        results = run.finish()
        return [difference(results[name], true) / finite_norm(true) for name, true in self._true.items()]


def audit_tasks(session: Session, inputs: Inputs, results: Mapping[str, Array], rtol: float) -> CaseAudit:
    """`results` are the chip's outputs."""
    ideal = Run(session, inputs, "ideal")
    losses = list(_losses(Run(session, inputs), ideal))
    true = ideal.finish()
    outputs = {name: output_error(results[name], each) for name, each in true.items()}
    error = max((each.relative_l2 for each in outputs.values()), default=0.0)

    injection = _Injection(session, inputs, losses, true)
    injection.keeps_infinity = any(each.not_finite for each in outputs.values())
    shares = attribute([each.relative for each in losses], injection, _RUNS, negligible=min(rtol, error) / 10)
    names = [(task.layer or f"task {at}", task.module) for at, task in enumerate(session.program.descriptors)]
    findings = [
        LayerFinding(
            names[at][0],
            names[at][1],
            *_explained(losses[at]),
            adds=shares.adds[at],
            is_estimate=shares.is_estimate[at],
            local_error=losses[at].relative,
        )
        for at in reported(shares.adds, error, rtol)
    ]
    ranges = [each.span.against(FP16_LIMIT, *names[at]) for at, each in enumerate(losses)]
    for name, loss in zip(names, losses, strict=True):
        if sums := _sums(loss):
            ranges.append(sums.against(ACCUMULATOR_LIMIT, *name))
    errors = [LayerError(names[at][0], each.relative, shares.adds[at]) for at, each in enumerate(losses)]
    return CaseAudit("ideal", outputs, findings, [each.layer for each in errors], ranges, errors, [BLIND])


def _sums(loss: _Loss) -> Span | None:
    """What a task's accumulators held, as far as an overflow or its result shows that."""
    _, operation, _, _, overflow = loss.progress
    engine, kernel = operation.engine, operation.kernel
    if overflow and overflow.stage == "accumulator":
        return loss.span._replace(peak=max(abs(overflow.true_value), ACCUMULATOR_LIMIT))
    if not (isinstance(engine, Neural) and operation.multiply_adds and operation.sources[0].view.dtype == "float16"):
        return None
    is_hidden = engine.right_shift or not engine.scale or (kernel and (kernel.layout.table or kernel.layout.scale))
    return None if is_hidden else Span(*(each / abs(engine.scale) for each in loss.span))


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
        return wording.underflow(1.0, loss.span.rms)
    return wording.rounding(*loss.span)


def _of_overflow(overflow: Overflow, size: int) -> Explanation:
    if overflow.stage == "accumulator":
        explanation = wording.accumulator(overflow.values, size, overflow.true_value)
    else:
        explanation = wording.overflow(overflow.values, size, overflow.true_value)
    return explanation._replace(message=f"{overflow.values} of {size} values become infinite; {overflow.why}")
