"""One task's path through the chip: kernel DMA, its operands, an engine, its result. Every run takes it."""

from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.context import Context, rectified
from anetools.emulator.memory import Memory
from anetools.emulator.neural_engine import NeuralEngine
from anetools.emulator.plan import Engine, Plan, make_engine
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHANNEL, COLUMN
from anetools.verify.validity import read_coefficients


class Executed(NamedTuple):
    """What a task read and made. The arrays may lie in memory, and are valid until the next task runs."""

    operands: list[Array]  # as the engine saw them
    coefficients: Coefficients
    result: Array
    hides_infinity: bool  # the engine made one on the way, which the result need not show

    @property
    def has_wide_bytes(self) -> bool:
        """Whether a uint8 tensor holds more than booleans."""
        return any(each.dtype == np.uint8 and each.max() > 1 for each in (*self.operands, self.result))


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def execute(plan: Plan, memory: Memory, context: Context) -> Executed:
    """Raises Refused if coefficients that are read only now do not fit their layout."""
    operation = plan.operation
    engine, coefficients = _kernel_dma(plan, memory)
    operands = _fetch_operands(plan, memory)
    if context.probe:
        for operand in operands:
            context.probe.note("input", ~np.isfinite(operand), "an operand is already infinite or NaN")

    in_place = memory.in_place(plan.result)
    result = np.empty(operation.result.shape, memory.dtype(operation.result)) if in_place is None else in_place
    hides_infinity = engine(operands, result.swapaxes(CHANNEL, COLUMN) if operation.transposed else result, context)
    if in_place is None:
        memory.store(operation.result, result)
    return Executed(operands, coefficients, result, hides_infinity)


def _fetch_operands(plan: Plan, memory: Memory) -> list[Array]:
    """A task reads all of its operands before it writes, even where they share bytes."""
    fetched = []
    for source, transfer, is_overwritten in plan.operands:
        elements = memory.in_place(transfer)
        if elements is None:
            elements = memory.load(source.view)
        fetched.append(elements.copy() if is_overwritten else elements)
    operands = []
    for source, elements in zip(plan.operation.sources, fetched, strict=True):
        if source.kept:
            memory.store(source.kept, elements)
        if source.relu:
            elements = rectified(elements)
        operands.append(elements.swapaxes(CHANNEL, COLUMN) if source.transposed else elements)
    return operands


def _kernel_dma(plan: Plan, memory: Memory) -> tuple[Engine, Coefficients]:
    """The task's engine, with whatever coefficients are not constant."""
    kernel, engine, coefficients = plan.operation.kernel, plan.engine, plan.coefficients
    if engine is None or coefficients is None:
        assert kernel
        coefficients = read_coefficients(kernel, {kernel.packed_space: memory.packed_bytes(kernel).data})
        engine = make_engine(plan.chip, plan.operation, coefficients)
    if kernel and kernel.layout.is_matrix and coefficients.weights is None:
        assert isinstance(engine, NeuralEngine)
        engine = engine.with_weights(memory.load_weights(kernel).reshape(kernel.layout.weight_shape((1, 1))))
        coefficients = engine.coefficients
    return engine, coefficients
