"""Finite values that become infinite inside a task.

The kernels raise a flag for one, and a task that is stepped gets a look at its result. Only a task that shows an
infinity is run again, stage by stage and beside float64: whatever is infinite there too came from an infinite
operand or constant, and is no alarm.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator import lookups, masks
from anetools.emulator.context import Context
from anetools.emulator.executor import Executed, Plan, make_engine
from anetools.emulator.messages import layer_text
from anetools.emulator.replay.records import ANY_INFINITY, MINUS_INFINITY, PLUS_INFINITY, UNSURE
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHANNEL, COLUMN, DEPTH, Neural, NeuralMode, Nonlinear, Operation, Planar
from anetools.isa.planar import CONSTANTS
from anetools.isa.task import Task
from anetools.numerics import lut_unit, mac
from anetools.numerics.fp16 import INFINITY, INFINITY_WORD
from anetools.numerics.lut import IndexMode, Lut, half_bits
from anetools.numerics.precision import EXACT, IDEAL
from anetools.numerics.reduction import Finish

_RANGE = "beyond fp16's range, which ends at 65504"


class Overflow(NamedTuple):
    """The finite values that became infinite in one task, and the largest of them."""

    task: int
    layer: str
    module: str
    values: int  # how many
    stage: str  # accumulator, scale, table or pe
    element: tuple[int, ...]  # group, channel, row and column, with depth second if above 1
    true_value: float  # in float64, from the same operands
    cause: str

    @property
    def why(self) -> str:
        return f"the true value is {self.true_value:+.6g}: {self.cause}"

    def describe(self) -> str:
        where = f"layer {layer_text(self.layer, self.module)} (task {self.task})" if self.layer else f"task {self.task}"
        many = "1 finite value" if self.values == 1 else f"{self.values} finite values"
        lost = f"{many} became infinite" if "log2" not in self.cause else f"{many.replace('finite ', '')} went wrong"
        return f"overflow in {where}: {lost}; at {list(self.element)} {self.why}"


class _Stage(NamedTuple):
    name: str
    found: Array  # in the chip's arithmetic
    argument: Array  # in float64: the stage's value, or for a function what goes into it
    function: Lut | Finish | None = None
    unscaled: Array | None = None  # the sums, where they are over integer weights and `argument` has their scale


class OverflowWatch:
    def __init__(self, plans: Sequence[Plan], tasks: Sequence[Task]) -> None:
        self._plans, self._tasks = plans, tasks
        self._is_scanned = [_may_show_overflow(plan.operation, plan.coefficients) for plan in plans]
        self._scores: dict[int, tuple[bool, bool]] = {}  # `feeds_exponential` and `ends_in_zero`, once they are needed
        self.flags = np.full(len(plans), UNSURE | ANY_INFINITY)  # those of each task that are worth a `check`

    def check(self, index: int, executed: Executed, context: Context) -> Overflow | None:
        if not self._is_suspect(index, executed):
            return None
        if index not in self._scores:
            is_score = masks.feeds_exponential(self._plans, index)
            self._scores[index] = is_score, is_score and masks.ends_in_zero(self._plans, index)
            if is_score:
                self.flags[index] = UNSURE | PLUS_INFINITY | (0 if self._scores[index][1] else MINUS_INFINITY)
            return self.check(index, executed, context)
        with np.errstate(all="ignore"):
            return self._diagnose(index, executed, context._replace(probe=None))

    def _is_suspect(self, index: int, executed: Executed) -> bool:
        (is_score, ends_in_zero), result = self._scores.get(index, (False, False)), executed.result
        if executed.hides_infinity and not ends_in_zero:
            return True
        if _is_logarithm(executed.coefficients.table) and (
            self._plans[index].operation.multiply_adds or any(map(np.any, map(_has_no_logarithm, executed.operands)))
        ):
            return True
        may_show_one = self._is_scanned[index] or (executed.hides_infinity and result.dtype == np.float16)
        if not may_show_one:
            return False
        if is_score and result.view(np.int16).max() < INFINITY_WORD:  # as a signed word, plus infinity is the largest
            masked = ends_in_zero or masks.is_masked(self._plans[index].operation, executed.operands, is_score)
            return not (np.isfinite(_as_computed(self._plans[index].operation, result)) | masked).all()
        return lookups.reaches(result, INFINITY_WORD)

    def _diagnose(self, index: int, executed: Executed, context: Context) -> Overflow | None:
        operation, task = self._plans[index].operation, self._tasks[index]
        engine, (is_score, ends_in_zero) = operation.engine, self._scores[index]
        drops_negatives = ends_in_zero or (isinstance(engine, Neural) and engine.activation == Nonlinear.RELU)
        is_harmless = masks.is_masked(operation, executed.operands, is_score) | drops_negatives
        for stage in _stages(self._plans[index], executed, context):
            is_new = np.isinf(stage.found) & np.isfinite(stage.argument)
            is_new &= ~(is_harmless & (stage.found < 0) & (stage.argument < 0))
            if _is_logarithm(stage.function):  # a power of 0 passes through minus infinity, and is right
                is_new = (is_new & ~(is_score & (stage.argument == 0))) | _has_no_logarithm(stage.argument)
            if not is_new.any():
                continue
            true = _true_values(stage, is_new)
            largest = int(np.abs(true).argmax())
            element = _stored_position(operation, int(np.flatnonzero(is_new)[largest]))
            if stage.name == "accumulator":
                sums = stage.argument if stage.unscaled is None else stage.unscaled
                cause = _accumulator_cause(float(sums[is_new][largest]), float(true[largest]))
            else:
                cause = _cause(stage, float(stage.argument[is_new][largest]), float(true[largest]))
            if stage.name == "table" and operation.multiply_adds:  # the layer's name is that of the sums
                cause += ", in the activation that follows this layer"
            return Overflow(index, task.layer, task.module, len(true), stage.name, element, float(true[largest]), cause)
        return None


def _is_logarithm(function: Lut | Finish | None) -> bool:
    return isinstance(function, Lut) and function.index_mode == IndexMode.LOG2


def _has_no_logarithm(x: Array) -> Array:
    return np.asarray((x < 0) | (x == np.inf))


def _as_computed(operation: Operation, result: Array) -> Array:
    return result.swapaxes(CHANNEL, COLUMN) if operation.transposed else result


def _may_show_overflow(operation: Operation, coefficients: Coefficients | None) -> bool:
    """Whether the result has to be looked at. Values that are only moved stay finite, and the NE reports its sums."""
    engine, kernel = operation.engine, operation.kernel
    if operation.result.dtype != "float16":
        return False
    if not isinstance(engine, Neural) or engine.mode == NeuralMode.PRODUCT or engine.winograd:
        return True
    if coefficients and coefficients.tables:  # the NE also reports an infinity ahead of its table
        return any(map(lut_unit.can_overflow, coefficients.tables))
    if abs(engine.scale) > 1 or (kernel and (kernel.layout.table or kernel.layout.scale)):
        return True
    if operation.multiply_adds:
        return operation.sources[0].view.dtype != "float16"  # a sum of integers has a wider range
    return bool(kernel or engine.acc_bias)


def _rerun(plan: Plan, executed: Executed, engine: Neural | Planar, kept: Coefficients, context: Context) -> Array:
    """The task on the same operands, with another engine."""
    operation, is_exact = plan.operation, context.precision is EXACT
    operands = [x if is_exact or x.dtype.kind != "f" else IDEAL.widen(x) for x in executed.operands]
    out = np.empty(operation.computed_shape, np.float16 if is_exact else np.float64)
    changed = operation._replace(engine=engine, result=operation.result._replace(dtype="float16"))
    make_engine(plan.chip, changed, kept)(operands, out, context)
    return out


def accumulated(plan: Plan, executed: Executed, context: Context | None = None) -> Array:
    """The sums of a task that has just run, in the accumulator's own units. By default in float64."""
    engine = plan.operation.engine
    assert isinstance(engine, Neural)
    bare = engine._replace(activation=Nonlinear.NONE, scale=1.0, right_shift=0)
    kept = executed.coefficients._replace(table=None, core_tables=(), scale=None)
    return _rerun(plan, executed, bare, kept, context or Context(IDEAL))


def _stages(plan: Plan, executed: Executed, context: Context) -> Iterator[_Stage]:
    """Each is the task cut short after that stage."""
    operation, engine, coefficients = plan.operation, plan.operation.engine, executed.coefficients
    result, ideal, rerun = _as_computed(operation, executed.result), Context(IDEAL), partial(_rerun, plan, executed)
    if isinstance(engine, Planar):
        argument = rerun(_with_infinities(engine)._replace(finish=Finish.NONE), coefficients, ideal)
        yield _Stage("pe", result, argument, None if engine.finish == Finish.NONE else engine.finish)
        return
    linear, without_table = (
        engine._replace(activation=Nonlinear.NONE),
        coefficients._replace(table=None, core_tables=()),
    )
    scaled = rerun(linear, without_table, ideal)
    if operation.multiply_adds:
        found, sums = accumulated(plan, executed, context), accumulated(plan, executed)
        has_codes = coefficients.weights is not None and coefficients.weights.dtype.kind != "f"
        yield _Stage("accumulator", found, scaled, unscaled=sums) if has_codes else _Stage("accumulator", found, sums)
    if result.dtype == np.float16:  # an integer result saturates instead
        yield _Stage("scale", rerun(linear, without_table, context), scaled)
    if engine.activation == Nonlinear.LUT:
        yield _Stage("table", result, scaled, coefficients.table)


def _with_infinities(engine: Planar) -> Planar:
    """In an fp32 register, 65536 stands for an infinite constant."""
    constants = {name: getattr(engine, name) for name in CONSTANTS}
    return engine._replace(**{name: value * np.inf for name, value in constants.items() if abs(value) == INFINITY})


def _true_values(stage: _Stage, where: Array) -> Array:
    argument, function = stage.argument[where], stage.function
    if function is None:
        return np.asarray(argument)
    if isinstance(function, Finish):
        value = argument if function == Finish.RECIPROCAL else np.sqrt(argument)
        return np.asarray(value if function == Finish.SQRT else 1 / value)
    if _is_logarithm(function):
        return np.log2(argument)
    # A table's bounds stand for what fp16 cannot hold, so without them it gives the function's own value.
    unbounded = function._replace(x_low=half_bits(-np.inf), x_high=half_bits(np.inf))
    value = lut_unit.evaluate(unbounded, argument, IDEAL)
    is_known = (argument != 0) & (np.abs(value) > np.finfo(np.float16).max)
    return np.where(is_known, value, stage.found[where])


def _accumulator_cause(held: float, true: float) -> str:
    """The limit is given in the units of the true value."""
    limit = mac.RANGE / mac.GRID
    cause = f"the sum leaves the accumulator's range, which ends at {limit * abs(true / held if held else 1):.5g}"
    return cause if abs(held) >= limit else f"on the way there, {cause}"


def _cause(stage: _Stage, argument: float, true: float) -> str:
    if isinstance(stage.function, Finish) and argument == 0:
        return "a division by 0"
    if _is_logarithm(stage.function) and argument != 0:
        return f"the log2 table, which pow goes through too, has no right value for {argument:.6g}"
    if isinstance(stage.function, Lut) and not np.isfinite(true):
        return f"the activation table has no finite value for {argument:.6g}"
    return _RANGE


def _stored_position(operation: Operation, flat: int) -> tuple[int, ...]:
    """A computed element's position in the result, as `--dump` saves it."""
    position = [int(at) for at in np.unravel_index(flat, operation.computed_shape)]
    if operation.transposed:
        position[CHANNEL], position[COLUMN] = position[COLUMN], position[CHANNEL]
    if operation.result.shape[DEPTH] == 1:
        del position[DEPTH]
    return tuple(position)
