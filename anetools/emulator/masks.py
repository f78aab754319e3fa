"""Attention masks. They reach minus infinity on purpose, on the way to an exponential that makes 0 of it."""

from collections.abc import Sequence

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.executor import Plan
from anetools.isa.operation import Gather, Neural, NeuralMode, Operation, Planar, PlanarKind, PlanarOp, View
from anetools.numerics.lut import IndexMode
from anetools.numerics.masks import LOWEST, MASK_LEVEL, MASK_THRESHOLD, holds_mask

_FURTHEST = 4096  # tasks that a result is followed through


def is_masked(operation: Operation, operands: Sequence[Array], is_score: bool) -> Array:
    """Where a task adds fp16's lowest number; or, ahead of an exponential, works on a mask in any way."""
    engine, masked = operation.engine, np.zeros((), bool)
    is_sum = isinstance(engine, Planar) and (engine.kind, engine.op) == (PlanarKind.ELEMENTWISE, PlanarOp.ADD)
    if is_sum or is_score:
        level = MASK_LEVEL if is_score else LOWEST
        constants = (engine.bias, engine.scale, engine.pre_scale) if isinstance(engine, Planar) else (engine.scale,)
        masked = np.asarray(min(constants) <= level or (is_score and _is_level(operation, operands)))
        for operand in operands:
            fits = all(
                extent in (1, full) for extent, full in zip(operand.shape, operation.computed_shape, strict=True)
            )
            is_low = operand <= (MASK_THRESHOLD if is_score and holds_mask(operand) else level)
            masked = masked | (is_low if fits else is_low.any())
    return masked


def _is_level(operation: Operation, operands: Sequence[Array]) -> bool:
    """Whether the task multiplies flags, or their sum, by a mask's level."""
    engine = operation.engine
    factor = min(engine.scale, engine.pre_scale) if isinstance(engine, Planar) else engine.scale
    return factor <= MASK_THRESHOLD and np.array_equal(operands[0], np.rint(operands[0]))


def ends_in_zero(plans: Sequence[Plan], index: int) -> bool:
    """Of a task that feeds an exponential: whether it is that, or subtracts a row's maximum, so that 0 is right."""
    if _is_exponential(plans[index]):
        return True
    earlier = [plan.operation for plan in reversed(plans[max(index - _FURTHEST, 0) : index])]
    writers = (next((x for x in earlier if x.result.meets(each.view)), None) for each in plans[index].operation.sources)
    return any(map(_is_maximum, filter(None, writers)))


def feeds_exponential(plans: Sequence[Plan], index: int) -> bool:
    """Whether a pointwise task's values reach an exponential, through nothing but other pointwise tasks."""
    if not _is_pointwise(plans[index].operation):
        return False
    if _is_exponential(plans[index]):
        return True
    carriers = [plans[index].operation.result]
    for plan in plans[index + 1 : index + _FURTHEST]:
        operation = plan.operation
        reads_them = any(source.view.meets(carrier) for source in operation.sources for carrier in carriers)
        carriers = [carrier for carrier in carriers if not _replaces(operation.result, carrier)]
        if reads_them and _is_pointwise(operation):
            if _is_exponential(plan):
                return True
            carriers.append(operation.result)
        elif not carriers or (reads_them and not _is_maximum(operation)):  # a softmax takes each row's maximum
            return False
    return False


def _is_pointwise(operation: Operation) -> bool:
    engine = operation.engine
    if isinstance(engine, Neural):
        return engine.fan_in == 1 and engine.window.size == (1, 1)
    return engine.kind in (PlanarKind.ELEMENTWISE, PlanarKind.GAIN_OFFSET)


def _is_maximum(operation: Operation) -> bool:
    engine = operation.engine
    return engine.mode == NeuralMode.MAX if isinstance(engine, Neural) else engine.gather == Gather.MAX


def _is_exponential(plan: Plan) -> bool:
    table = plan.coefficients.table if plan.coefficients else None
    return table is not None and table.index_mode == IndexMode.EXP2


def _replaces(written: View, old: View) -> bool:
    """In DRAM the pieces of one tensor may lie between each other's rows, so there it takes a whole cover."""
    return written.meets(old) and (not old.in_dram or (written.base <= old.base and old.end <= written.end))
