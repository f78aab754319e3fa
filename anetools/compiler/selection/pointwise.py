"""Elementwise ops in the PE, and activations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from anetools.arrays import Array
from anetools.compiler.activations import NAMED, Activation
from anetools.compiler.selection.filters import chip_number
from anetools.compiler.selection.movement import copy
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, tasks_over
from anetools.isa.operation import GROUP, Planar


def _over_groups(region: Region, groups: int) -> Region:
    """The PE has no bit to broadcast a group, but a stride of 0 does it."""
    return region if region.shape[GROUP] == groups else region.part(GROUP, 0, groups, 0)


def combine(
    schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region, input_relu: bool = False
) -> None:
    """Regions are [group, channel, row, column]; a source's axes of extent 1 are broadcast."""
    for shape, (*operands, y) in tasks_over((*sources, target), target.shape, (0, 1, 2, 3)):
        schedule.add(
            Draft(engine, shape, tuple(_over_groups(x, shape[GROUP]) for x in operands), y, input_relu=input_relu)
        )


@contextmanager
def finishing(schedule: Schedule, activation: Activation | None, target: Region) -> Iterator[Region]:
    """Where a table's result goes, so that a factor after it can be applied on the way to the target."""
    if activation is None or activation._after == 1:
        yield target
        return
    unscaled = Region.fresh(target.shape)
    yield unscaled
    combine(schedule, Planar("elementwise", scale=activation._after), [unscaled], target)


def activate(schedule: Schedule, source: Region, activation: Activation | None, target: Region) -> None:
    with finishing(schedule, activation, target) as result:
        copy(schedule, source, result, activation, activation._before if activation else 1.0)


def arithmetic(
    schedule: Schedule,
    op: str,
    a: Region | Array,
    b: Region | Array,
    activation: Activation | None,
    input_relu: bool,
    target: Region,
) -> None:
    """add, sub, mul, max or min. A lone number goes into a register, and any other array among the constants."""
    engine = Planar("elementwise", "add" if op == "sub" else op, relu=activation == NAMED["relu"])
    sources, number = [], None
    for each in (a, b):
        if isinstance(each, Region):
            sources.append(each)
        elif each.size > 1:
            sources.append(constant_region(each))
        else:
            number = chip_number("constant", each)
    if number is None:
        engine = engine._replace(second="negated_src2" if op == "sub" else "src2")
    elif op == "mul":
        engine = engine._replace(op="add", scale=number)
    elif op == "sub" and isinstance(a, Region):
        engine = engine._replace(bias=0 - number)  # never -0
    else:
        engine = engine._replace(bias=number, negate=op == "sub")
    # The PE has a ReLU of its own, but no table.
    result = target if engine.relu or not activation else Region.fresh(target.shape)
    combine(schedule, engine, sources, result, input_relu)
    if result is not target:
        activate(schedule, result, activation, target)
