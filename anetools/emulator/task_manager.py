"""The task manager: given the first descriptor and a count, it follows the links through the task stream."""

from itertools import islice

from anetools.containers.stream import walk, write_stream
from anetools.errors import AneError
from anetools.faults import Refused
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.verify.links import link_faults, require_described, stated_value


def fetch_tasks(program: Program) -> list[Task]:
    """The tasks that run, read from the assembled bytes. As on a device, a low count skips the rest."""
    require_described(program)
    stream = write_stream(program)
    for fault in link_faults(program, stream):
        if fault.rule != "task-count":
            raise Refused(fault)
    if not stream.places:
        raise AneError("tasks: found none, expected at least one")
    count = stated_value(program, "task_count", len(program.descriptors))
    return [task for _, task in islice(walk(program.chip, stream.data, *stream.places[0]), count)]
