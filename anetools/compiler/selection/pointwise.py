"""Elementwise work in the PE, and activations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import copysign, inf, isfinite, isnan, prod

from anetools.compiler.selection.axes import tasks_over
from anetools.compiler.selection.movement import along, copy, for_broadcast, roles_for
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule
from anetools.graph.activations import NAMED, Activation
from anetools.graph.values import to_fp16
from anetools.isa.operation import Planar, PlanarKind, PlanarOp, Second
from anetools.isa.planar import CONDITION

ELEMENTWISE = Planar(PlanarKind.ELEMENTWISE)


def register_value(number: float) -> float:
    """In fp16. The chip has no NaN, and reads one as infinite."""
    return copysign(inf, number) if isnan(number) else float(to_fp16(number))


def combine(
    schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region, input_relu: bool = False
) -> None:
    """Sources broadcast as in NumPy, and may lie in any layout."""
    rank = len(target.shape)
    column = _cheapest_column(sources, target)
    regions = [along(schedule, source.widened(rank), column) for source in sources]
    regions = [for_broadcast(schedule, region, target.shape) for region in regions]
    for shape, (*operands, y) in tasks_over((*regions, target), target.shape, roles_for(column, target)):
        schedule.add(Draft(engine, shape, tuple(operands), y, input_relu=input_relu))


def _cheapest_column(sources: Sequence[Region], target: Region) -> int:
    """The axis to work along, so that the fewest elements have to be copied first."""
    regions = [source.widened(len(target.shape)) for source in sources if source.buffer.data is None]
    return min(
        [target.column, *(region.column for region in regions)],
        key=lambda column: sum(prod(region.shape) for region in regions if not region.runs_along(column)),
    )


@contextmanager
def finishing(schedule: Schedule, activation: Activation | None, target: Region) -> Iterator[Region]:
    """Where a LUT's result goes, so that a factor after it can be applied on the way to the target."""
    if activation is None or activation._after == 1:
        yield target
        return
    unscaled = Region.fresh(target.shape, column=target.column)
    yield unscaled
    combine(schedule, ELEMENTWISE._replace(scale=activation._after), [unscaled], target)


def activate(
    schedule: Schedule, source: Region, activation: Activation | None, target: Region, epsilon: float = 0.0
) -> None:
    with finishing(schedule, activation, target) as result:
        copy(schedule, source, result, activation, activation._before if activation else 1.0, epsilon)


def arithmetic(
    schedule: Schedule,
    op: str,
    a: Region,
    b: Region,
    activation: Activation | None,
    input_relu: bool,
    target: Region,
    factors: tuple[float, float] = (1.0, 1.0),
) -> None:
    """add, sub, mul, max or min, with one factor on the first tensor and another on the result.

    A lone number goes into a register, and any other array among the constants.
    """
    engine = ELEMENTWISE._replace(
        op=PlanarOp("add" if op == "sub" else op),
        pre_scale=factors[0],
        scale=factors[1],
        relu=activation == NAMED["relu"],
    )
    sources, number = [a, b], None
    for at in (1, 0):
        if number is None and (values := sources[at].constant) is not None and values.size == 1:
            if op == "mul" and not isfinite(values.item()):  # no rule is known for an infinite scale
                continue
            number = register_value(values.item())
            del sources[at]
    if number is not None:
        if op == "mul":
            engine = engine._replace(op=PlanarOp.ADD, scale=number)
        elif op == "sub" and sources[0] is a:
            engine = engine._replace(bias=0 - number)  # never -0
        else:
            engine = engine._replace(bias=number, negate=op == "sub")
    else:
        engine = engine._replace(second=Second.NEGATED_SRC2 if op == "sub" else Second.SRC2)
    # The PE has a ReLU of its own, but no LUT.
    result = target if engine.relu or not activation else Region.fresh(target.shape, column=target.column)
    combine(schedule, engine, sources, result, input_relu)
    if result is not target:
        activate(schedule, result, activation, target)


def absolute(schedule: Schedule, engine: Planar, x: Region) -> tuple[Planar, list[Region]]:
    """An engine and its sources that take |x|. Where the code for that is unknown, it is max(x, -x)."""
    _, condition = schedule.chip.fields[CONDITION]
    if "abs" not in condition.kind.codes.values():
        return engine._replace(op=PlanarOp.MAX, second=Second.NEGATED_SRC2), [x, x]
    return engine._replace(absolute=True), [x]
