"""The rules of the Linux loaders: whether they would take a file, and bind and tile it as its tasks expect."""

from collections.abc import Iterator

from anetools.base.errors import Fault
from anetools.formats.driver import slots
from anetools.formats.driver_binding import libane_faults, named_bars
from anetools.formats.driver_hwx import loader_faults
from anetools.program.container import style_of
from anetools.program.model import Program
from anetools.specs.ports import FIRST, RESULT, SECOND


def driver_faults(program: Program) -> Iterator[Fault]:
    if program.form != "ane":
        yield from _hwx_faults(program)
        return
    faults = libane_faults(program)
    yield from faults
    if program.chip.traits.bars_in_header and all(fault.rule == "driver-tiling" for fault in faults):
        yield from _input_order(program)


def _hwx_faults(program: Program) -> Iterator[Fault]:
    """Apple's files are for macOS, and a model can go through Core ML. A file made for Linux has no other loader."""
    is_for_linux = program.graph is None and style_of(program.chip, program.container).for_linux
    for fault in loader_faults(program):
        yield fault._replace(rule="driver-load") if is_for_linux and fault.rule == "driver-container" else fault


def _input_order(program: Program) -> Iterator[Fault]:
    """omarchy's libane puts first the inputs that a tile DMA port names, and goes by position if it loses count.

    It misjudges the length of some headers, but its walk is in step again by the records that matter here.
    """
    by_slot = slots(program)
    read, written = named_bars(program, FIRST, SECOND), named_bars(program, RESULT)
    if written & by_slot.keys() != {tensor.bar for tensor in program.outputs}:
        return
    inputs = [tensor for tensor in by_slot.values() if not tensor.is_output]
    taken = sorted(inputs, key=lambda tensor: tensor.bar not in read)
    if taken != inputs:
        found, expected = (", ".join(tensor.name for tensor in each) for each in (taken, inputs))
        found = f"the order {found} in omarchy's libane, which puts last an input that no source port names"
        yield Fault("driver-input-order", "inputs", found, f"{expected}; declare such an input last")
