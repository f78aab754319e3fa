"""The costly patterns that `ane cost` points out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from anetools.isa.names import Names
from anetools.isa.operation import Operation
from anetools.specs.generations import CORES
from anetools.tensors import ROW_ALIGNMENT
from anetools.tools.cost.counts import TaskCost
from anetools.tools.cost.rates import KERNEL_MEMORY
from anetools.tools.cost.traffic import Transfer, core_loads

_NOTABLE_PADDING = 0.25  # of a task's tile DMA


@dataclass(frozen=True)
class Pattern:
    name: str
    tasks: tuple[int, ...]
    message: str


def task_list(tasks: Sequence[int], most_runs: int = 12) -> str:
    """Such as `tasks 0-3, 7`."""
    runs = [[task for _, task in run] for _, run in groupby(enumerate(tasks), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most_runs]]
    rest = f" and {sum(map(len, runs[most_runs:]))} more" if len(runs) > most_runs else ""
    return f"{'tasks' if len(tasks) > 1 else 'task'} {', '.join(shown)}{rest}"


def find_patterns(
    operations: Sequence[Operation], tasks: Sequence[TaskCost], transfers: Sequence[Transfer], names: Names
) -> Iterator[Pattern]:
    if cores := {task.index: task.cores for task in tasks if task.multiply_adds and task.cores < CORES}:
        message = f"as few as {min(cores.values())} of {CORES} cores work; cores share a task by output channel"
        yield Pattern("idle-cores", tuple(cores), message)

    if padded := [task for task in tasks if task.padding_bytes > _NOTABLE_PADDING * task.tile_dma_bytes]:
        lost, moved = sum(task.padding_bytes for task in padded), sum(task.tile_dma_bytes for task in padded)
        message = f"{lost:,} of {moved:,} bytes through tile DMA only pad rows to {ROW_ALIGNMENT} bytes"
        yield Pattern("row-padding", tuple(task.index for task in padded), message)

    if trips := [(each.writer, each.size) for each in transfers if each.writer is not None and each.space >= 0]:
        message = f"the result goes out to DRAM, and later tasks read {sum(size for _, size in trips):,} bytes back"
        yield Pattern("dram-intermediate", tuple(sorted({writer for writer, _ in trips})), message)

    loads = (max((load.size for load in core_loads(each)), default=0) for each in operations)
    if large := {index: size for index, size in enumerate(loads) if size > KERNEL_MEMORY}:
        message = f"a core loads up to {max(large.values()):,} bytes, but its kernel memory holds {KERNEL_MEMORY:,}"
        yield Pattern("large-weights", tuple(large), message)

    if runtime := [each for each in transfers if each.as_weights and each.space not in names.constant_bars]:
        size = sum(each.size for each in runtime)
        message = f"{size:,} bytes of weights are runtime tensors, which kernel DMA reads from DRAM, never from L2"
        yield Pattern("runtime-weights", tuple(sorted({each.reader for each in runtime})), message)
