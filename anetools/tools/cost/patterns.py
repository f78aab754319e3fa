"""The costly patterns that `ane cost` points out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from anetools.base.tensors import ROW_ALIGNMENT
from anetools.isa.operation import View
from anetools.specs.compiler import KERNEL_MEMORY
from anetools.specs.generations import CORES
from anetools.tools.cost.rates import SLOW_SHARE, SLOW_SHARE_MARGIN
from anetools.tools.cost.survey import Survey
from anetools.tools.cost.traffic import core_loads

_NOTABLE_PADDING = 0.25  # of a task's tile DMA


@dataclass(frozen=True)
class Pattern:
    name: str
    tasks: tuple[int, ...]
    message: str


def task_list(tasks: Sequence[int], most_runs: int = 12) -> str:
    """Such as `tasks 0-3, 7`."""
    runs: list[list[int]] = []
    for task in tasks:
        if runs and runs[-1][-1] + 1 == task:
            runs[-1].append(task)
        else:
            runs.append([task])
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most_runs]]
    rest = f" and {sum(map(len, runs[most_runs:]))} more" if len(runs) > most_runs else ""
    return f"{'tasks' if len(tasks) > 1 else 'task'} {', '.join(shown)}{rest}"


def find_patterns(survey: Survey) -> list[Pattern]:
    """Among the chosen tasks. Each finder gives a pattern without tasks where it finds nothing."""
    finders = (_idle_cores, _row_padding, _dram_intermediate, _large_weights, _slow_share, _runtime_weights)
    patterns = [find(survey) for find in finders]
    return [pattern for pattern in patterns if pattern.tasks]


def _idle_cores(survey: Survey) -> Pattern:
    cores = {task.index: task.cores for task in survey.chosen_tasks if task.multiply_adds and task.cores < CORES}
    message = f"as few as {min(cores.values(), default=0)} of {CORES} cores work; cores share a task by output channel"
    return Pattern("idle-cores", tuple(cores), message)


def _row_padding(survey: Survey) -> Pattern:
    padded = [task for task in survey.chosen_tasks if task.padding_bytes > _NOTABLE_PADDING * task.tile_dma_bytes]
    lost, moved = sum(task.padding_bytes for task in padded), sum(task.tile_dma_bytes for task in padded)
    message = f"{lost:,} of {moved:,} bytes through tile DMA only pad rows to {ROW_ALIGNMENT} bytes"
    return Pattern("row-padding", tuple(task.index for task in padded), message)


def _dram_intermediate(survey: Survey) -> Pattern:
    writers, size = set(), 0
    for each in survey.transfers:
        if each.in_dram and each.writer is not None and each.writer in survey.chosen:
            writers.add(each.writer)
            size += each.size
    message = f"the result goes out to DRAM, and later tasks read {size:,} bytes back"
    return Pattern("dram-intermediate", tuple(sorted(writers)), message)


def _shares(survey: Survey) -> list[tuple[int, int]]:
    """For each core of each chosen task: the task, and the bytes that the core loads."""
    return [(index, load.size) for index in survey.chosen for load in core_loads(survey.operations[index])]


def _large_weights(survey: Survey) -> Pattern:
    large = [(task, size) for task, size in _shares(survey) if size > KERNEL_MEMORY]
    largest = max((size for _, size in large), default=0)
    message = f"a core loads up to {largest:,} bytes, but its kernel memory holds {KERNEL_MEMORY:,}"
    return Pattern("large-weights", tuple(sorted({task for task, _ in large})), message)


def _is_slow_share(size: int) -> bool:
    nearest_multiple = max(round(size / SLOW_SHARE), 1) * SLOW_SHARE
    return abs(size - nearest_multiple) <= SLOW_SHARE_MARGIN


def _layer_shares(survey: Survey) -> list[tuple[int, int]]:
    """Like `_shares`, as if each layer's constant weights were one task's. Our compiler cuts them to miss the fault."""
    loads = defaultdict[tuple[int, str], set[View]](set)
    layers: dict[int, tuple[int, str]] = {}
    for task, operation in zip(survey.tasks, survey.operations, strict=True):
        part, kernel = survey.part_of(task.index), operation.kernel
        if task.layer and kernel and kernel.layout.weights and kernel.space in part.names.constant_bars:
            layers[task.index] = part.first_task, task.layer
            loads[layers[task.index]].update(core_loads(operation))
    shares = {layer: sum(load.size for load in each) // CORES for layer, each in loads.items()}
    return [(index, shares[layers[index]]) for index in survey.chosen if index in layers]


def _slow_share(survey: Survey) -> Pattern:
    slow = {task: size for task, size in (*_layer_shares(survey), *_shares(survey)) if _is_slow_share(size)}
    message = (
        f"a core's share of the layer's weights, {max(slow.values(), default=0):,} bytes, is within 16 KiB of a"
        " multiple of 1 MiB; loaded by one task, that is reported to cut the rate to 17 to 19 GB/s on an M3"
    )
    return Pattern("slow-weight-share", tuple(sorted(slow)), message)


def _runtime_weights(survey: Survey) -> Pattern:
    loads = [each for each in survey.transfers if each.as_weights and each.reader in survey.chosen]
    runtime = [each for each in loads if each.space not in survey.part_of(each.reader).names.constant_bars]
    size = sum(each.size for each in runtime)
    message = f"{size:,} bytes of weights are runtime tensors, which kernel DMA reads from DRAM, never from L2"
    return Pattern("runtime-weights", tuple(sorted({each.reader for each in runtime})), message)
