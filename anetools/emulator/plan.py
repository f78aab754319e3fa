"""All that can be settled about a task before it runs, so that running it costs little more than its kernel."""

from typing import NamedTuple

from anetools.base.tensors import ELEMENT_SIZES
from anetools.emulator.neural_engine import NeuralEngine
from anetools.emulator.planar_engine import PlanarEngine
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHAIN, Neural, Operation, Shape, Source, View
from anetools.specs.generations import Generation

Engine = NeuralEngine | PlanarEngine


class Transfer(NamedTuple):
    """A view that a task reads or writes."""

    view: View
    strides: Shape | None  # of all five axes, where the elements can be used in place


class Operand(NamedTuple):
    source: Source
    transfer: Transfer
    is_overwritten: bool  # by the task itself, so it must be copied first


class Plan(NamedTuple):
    chip: Generation
    operation: Operation
    operands: tuple[Operand, ...]
    result: Transfer
    coefficients: Coefficients | None  # what is constant of them; None if nothing is
    engine: Engine | None  # None with the coefficients


def make_engine(chip: Generation, operation: Operation, coefficients: Coefficients) -> Engine:
    engine = operation.engine
    if isinstance(engine, Neural):
        return NeuralEngine(operation, engine, coefficients)
    return PlanarEngine(operation, engine, chip.traits.arithmetic)


def plan_task(chip: Generation, operation: Operation, coefficients: Coefficients | None = None) -> Plan:
    """`coefficients` are those that kernel DMA takes from constants: all of them, or the table alone."""
    written, kernel = operation.written_views, operation.kernel
    operands = tuple(
        Operand(source, _transfer(source.view), any(map(source.view.meets, written))) for source in operation.sources
    )
    if kernel is None or (coefficients is None and kernel.layout.is_matrix and not kernel.layout.table):
        coefficients = Coefficients()
    engine = None if coefficients is None else make_engine(chip, operation, coefficients)
    return Plan(chip, operation, operands, _transfer(operation.result), coefficients, engine)


def _transfer(view: View) -> Transfer:
    is_in_place = view.space != CHAIN and view.interleave == 1 and not view.wraps
    return Transfer(view, (*view.strides, ELEMENT_SIZES[view.dtype]) if is_in_place else None)
