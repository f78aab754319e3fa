"""Where a program's time and data go, from its descriptors alone."""

from collections import defaultdict
from dataclasses import dataclass

from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import StrPath
from anetools.base.tensors import ELEMENT_SIZES
from anetools.runtime.executable import Executable
from anetools.runtime.storage import executable_of
from anetools.tools.cost.counts import SUMMED, Counts, TaskCost
from anetools.tools.cost.patterns import Pattern, find_patterns
from anetools.tools.cost.rates import PLATFORMS
from anetools.tools.cost.survey import Survey, survey


@dataclass(frozen=True)
class Cost(Counts):
    """A program's totals. Counts are exact; `seconds` and `times` are estimates at the M1's rates."""

    platform: str
    median_error: float  # of such estimates against published timings, as a fraction
    host_bytes: int  # that the platform copies in and out
    tasks: tuple[TaskCost, ...]
    patterns: tuple[Pattern, ...]


def cost(program: Executable | StrPath, *, platform: str = "engine") -> Cost:
    """Count the work and traffic of a program, or of a model's share on the engine, and estimate its time.

    `platform` is engine, for the tasks alone, or linux, macos-m1 or macos-m1-max, for whole calls.
    """
    if not isinstance(platform, str) or platform not in PLATFORMS:
        raise AneError(f"platform: {one_of(str(platform), PLATFORMS)}")
    return total_cost(survey(executable_of(program, "program")), platform)


def total_cost(surveyed: Survey, platform: str) -> Cost:
    """Of the chosen tasks. A program's call and copies count with its first task, so ranges add up to the whole."""
    host, tasks = PLATFORMS[platform], surveyed.chosen_tasks
    times = defaultdict[str, float](float)
    for task in tasks:
        for name, seconds in task.times.items():
            times[name] += seconds
    called = [part.program for part in surveyed.parts if part.first_task in surveyed.chosen]
    copied, copy_seconds = 0, 0.0
    if host.copy_rate:
        tensors = [tensor for program in called for tensor in program.tensors]
        copied = sum(tensor.elements * ELEMENT_SIZES.get(tensor.dtype, 1) for tensor in tensors)
        copy_seconds = copied / host.copy_rate
    return Cost(
        **{name: sum(getattr(task, name) for task in tasks) for name in SUMMED},
        cores=max(task.cores for task in tasks),
        times={**times, "call": host.floor * len(called), "copies": copy_seconds},
        platform=platform,
        median_error=host.median_error,
        host_bytes=copied,
        tasks=tuple(tasks),
        patterns=tuple(find_patterns(surveyed)),
    )
