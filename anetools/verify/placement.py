"""All the placement rules: what a device needs of a program beyond its values."""

from collections.abc import Iterator

from anetools.base.faults import Fault
from anetools.formats.driver import has_ports
from anetools.formats.stream import Stream
from anetools.program.model import Program
from anetools.specs.compiler import TEXT_BOUNDARY
from anetools.verify.order import dram_faults, first_task_faults, last_task_faults
from anetools.verify.placed import placed_tasks
from anetools.verify.residents import resident_faults
from anetools.verify.staging import staging_faults
from anetools.verify.tiles import tile_faults


def placement_faults(program: Program, stream: Stream) -> Iterator[Fault]:
    tasks = list(placed_tasks(program))
    for task in tasks:
        yield from tile_faults(task)
        yield from staging_faults(task)
        if task.number == 0:
            yield from first_task_faults(task)
        if task.number == len(program.descriptors) - 1:
            yield from last_task_faults(task)
    yield from dram_faults(tasks)
    if len(tasks) == len(program.descriptors):  # nothing is known of what an unreadable task leaves in L2
        yield from resident_faults(tasks)
    for number, (offset, size) in enumerate(stream.places):
        boundary = (offset // TEXT_BOUNDARY + 1) * TEXT_BOUNDARY
        if offset + size > boundary and not has_ports(program):  # whose loader allows no gap
            expected = f"{boundary:#x}, so that its {size:#x} bytes cross no multiple of 16 KiB"
            yield Fault("text-boundary", "offset", hex(offset), expected, number)
