"""Where a program's time and data go, from its descriptors alone."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from anetools.errors import AneError, one_of
from anetools.faults import Fault, Refused
from anetools.isa.names import Names
from anetools.isa.operation import Operation
from anetools.program.buffers import names_of
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.tensors import ELEMENT_SIZES
from anetools.tools.cost.counts import SUMMED, Counts, TaskCost, task_cost
from anetools.tools.cost.patterns import Pattern, find_patterns
from anetools.tools.cost.rates import PLATFORMS
from anetools.tools.cost.traffic import Transfer, transfers
from anetools.verify.links import require_described


@dataclass(frozen=True)
class Cost(Counts):
    """A program's totals. Counts are exact; `seconds` and `times` are estimates at the M1's rates."""

    platform: str
    median_error: float  # of such estimates against published timings, as a fraction
    host_bytes: int  # that the platform copies in and out
    tasks: tuple[TaskCost, ...]
    patterns: tuple[Pattern, ...]


class Survey(NamedTuple):
    """What the totals and the plots are both made from."""

    program: Program
    names: Names
    operations: list[Operation]
    tasks: list[TaskCost]
    transfers: list[Transfer]


def survey(program: Program) -> Survey:
    """Refuses a program with any task that is not understood: a total without it would mislead."""
    require_described(program)
    if not program.descriptors:
        raise AneError("tasks: found none, expected at least one")
    operations = []
    for task, decoded in zip(program.descriptors, program.decoded, strict=True):
        if isinstance(decoded, Fault):
            raise Refused(decoded, task.origin)
        operations.append(decoded)
    program = with_inferred_tensors(program)
    names = names_of(program)
    tasks = [task_cost(index, operation, names) for index, operation in enumerate(operations)]
    return Survey(program, names, operations, tasks, list(transfers(operations)))


def cost(program: Program, *, platform: str = "engine") -> Cost:
    """Count a program's work and traffic, and estimate its time.

    `platform` is engine, for the tasks alone, or linux, macos-m1 or macos-m1-max, for a whole call.
    """
    if platform not in PLATFORMS:
        raise AneError(f"platform: {one_of(str(platform), PLATFORMS)}")
    host = PLATFORMS[platform]
    program, names, operations, tasks, moved = survey(program)
    times = defaultdict[str, float](float)
    for task in tasks:
        for name, seconds in task.times.items():
            times[name] += seconds
    copied = sum(each.elements * ELEMENT_SIZES.get(each.dtype, 1) for each in program.tensors) if host.copy_rate else 0
    return Cost(
        **{name: sum(getattr(task, name) for task in tasks) for name in SUMMED},
        cores=max(task.cores for task in tasks),
        times={**times, "call": host.floor, "copies": copied / host.copy_rate if host.copy_rate else 0.0},
        platform=platform,
        median_error=host.median_error,
        host_bytes=copied,
        tasks=tuple(tasks),
        patterns=tuple(find_patterns(operations, tasks, moved, names)),
    )
