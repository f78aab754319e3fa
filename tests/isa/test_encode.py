"""Operations to registers, for every generation, held to the words of Apple's compiler."""

import pytest

import anetools
from anetools.isa.decode import decode
from anetools.isa.encode.order import Order
from anetools.isa.encode.task import encode
from anetools.isa.operation import Neural, NeuralMode, Operation, Planar, PlanarKind, Source, View, Window
from anetools.isa.tiling import Tiling
from anetools.specs.generations import by_name
from anetools.verify.tiles import placed_tasks
from support.apple_programs import apple_programs
from support.common import needs_shared

SHAPE = (1, 1, 2, 3, 20)


def copy(engine=None):
    x, y = (View(bar, 0, SHAPE, (0, 0, 192, 64)) for bar in (6, 7))
    return Operation(SHAPE, (Source(x),), engine or Neural(NeuralMode.COPY, 2, 1, True, Window((3, 20)), cores=2), y)


def without_wide_unicast(operation):
    """Apple's transposing copies count a whole block as their fan-in, which only a table's layout shows."""
    kernel = operation.kernel
    if not kernel or kernel.layout.has_blocks:
        return operation
    kernel = kernel._replace(layout=kernel.layout._replace(fan_in=1))
    return operation._replace(engine=operation.engine._replace(kernel=kernel))


# The masks of Apple's programs: a first task, one in the middle, a last one, and an only one.
@pytest.mark.parametrize(
    ("generation", "masks"),
    [
        ("h13", [0x408, 0x400, 0x422, 0x42A]),
        ("h14", [0x8, 0, 0x22, 0x2A]),
        ("h15", [0x8, 0, 0x3000022, 0x300002A]),
        *((name, [0x68, 0, 0x4000000, 0x4000068]) for name in ("h16", "h17", "h18")),
    ],
)
def test_the_first_and_the_last_task_have_their_events(generation, masks):
    chip, orders = by_name(generation), (Order(0, False), Order(1, False), Order(2, True), Order(0, True))
    tasks = [encode(chip, copy(), Tiling(3), order) for order in orders]
    assert [task.get(chip, "header.log_events.mask") for task in tasks] == masks
    assert all(decode(chip, task) == copy() for task in tasks)


@pytest.mark.parametrize(
    ("generation", "engine", "message"),
    [
        ("h13", Planar(PlanarKind.ELEMENTWISE, relu=True, clamp=(0, 6)), "output_clamp.*h13 has no such field"),
        ("h15", Planar(PlanarKind.ELEMENTWISE, absolute=True), "condition: found abs"),
        ("h16", copy().engine._replace(winograd=True), "winograd.*h16 has no such field"),
        ("h13", copy().engine._replace(bias_shift=16), "acc_bias.shift: found 16, expected -16 to 15"),
    ],
)
def test_what_a_generation_cannot_hold_is_refused(generation, engine, message):
    with pytest.raises(anetools.AneError, match=message):
        encode(by_name(generation), copy(engine), Tiling(3), Order())


@needs_shared
def test_apples_tasks_and_the_constructed_ones_encode_to_the_same_operations(shared):
    """Their other words are compared in tests/compiler/placement/test_differences.py."""
    constructed = map(anetools.load, shared.glob("corpus/h16_*.hwx"))
    count = 0
    for program in (*apple_programs().values(), *constructed):
        for task in placed_tasks(program):
            if not (task.operation.kernel and task.operation.kernel.reuse):
                again = decode(program.chip, encode(program.chip, task.operation, task.tiling, Order()))
                assert without_wide_unicast(again) == without_wide_unicast(task.operation)
                count += 1
    assert count > 500
