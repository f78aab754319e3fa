"""The costly patterns that `ane cost` points out, each with the time that mending it would save."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anetools.base.tensors import ROW_ALIGNMENT
from anetools.isa.operation import CHAIN, View
from anetools.specs.compiler import KERNEL_MEMORY
from anetools.specs.generations import CORES
from anetools.tools.cost.counts import views_of
from anetools.tools.cost.survey import Survey
from anetools.tools.cost.timing import Work, task_times
from anetools.tools.cost.traffic import core_loads

_NOTABLE_PADDING = 0.25  # of a task's tile DMA, or of its bytes in L2
_SLOW_SHARE, _SLOW_SHARE_MARGIN = 1 << 20, 16 << 10  # kernel DMA is slow where a core's bytes are so near a multiple
_PALETTE_BITS = 4


@dataclass(frozen=True)
class Pattern:
    name: str
    tasks: tuple[int, ...]
    message: str
    seconds: float | None  # that mending it alone would save; None for a risk that the estimate does not hold


def quantity(number: float, unit: str) -> str:
    """Three digits, such as `269 MB` or `8.18 G operations`."""
    number, prefixes = float(f"{number:.3g}"), ["", *"kMGT"]
    power = sum(number >= 1000**each for each in range(1, len(prefixes)))
    return " ".join(f"{number / 1000**power:g} {prefixes[power]}{' ' * (len(unit) > 1)}{unit}".split())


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


def find_patterns(survey: Survey, call_seconds: float) -> list[Pattern]:
    """Among the chosen tasks, those that save the most first. A finder that finds nothing gives one without tasks."""
    finders = (
        _idle_cores, _row_padding, _dram_intermediate, _uncompressed_weights, _large_weights, _slow_share,
        _runtime_weights, _transposes,
    )  # fmt: skip
    patterns = [*(find(survey) for find in finders), _extra_calls(survey, call_seconds)]
    return sorted((pattern for pattern in patterns if pattern.tasks), key=lambda pattern: -(pattern.seconds or 0))


def _saving(survey: Survey, mended: Mapping[int, Work]) -> float:
    """If these tasks had this work in place of their own."""
    after = {index: sum(task_times(work, survey.rates).values()) for index, work in mended.items()}
    return sum(survey.tasks[index].seconds - seconds for index, seconds in after.items())


def _pattern(survey: Survey, name: str, mended: Mapping[int, Work], message: str) -> Pattern:
    return Pattern(name, tuple(sorted(mended)), message, _saving(survey, mended))


def _idle_cores(survey: Survey) -> Pattern:
    idle = [task for task in survey.chosen_tasks if task.multiply_adds and task.cores < CORES]
    fewest = min((task.cores for task in idle), default=0)
    message = f"as few as {fewest} of {CORES} cores work; cores share a task by output channel"
    return _pattern(survey, "idle-cores", {task.index: task.work._replace(cores=CORES) for task in idle}, message)


def _row_padding(survey: Survey) -> Pattern:
    mended, lost = {}, 0
    for task in survey.chosen_tasks:
        views = views_of(survey.operations[task.index])
        *read, written = (view.size * view.in_dram for view in views)
        work, in_l2 = task.work, sum(view.size for view in views if view.space != CHAIN)
        paddings = (task.padding_bytes, task.tile_dma_bytes), (work.l2_bytes - in_l2, work.l2_bytes)
        if any(padding > _NOTABLE_PADDING * moved for padding, moved in paddings):
            mended[task.index] = work._replace(l2_bytes=in_l2, read_bytes=sum(read), written_bytes=written)
            lost += sum(padding for padding, _ in paddings)
    message = f"{quantity(lost, 'B')} only pad short rows, to {ROW_ALIGNMENT} bytes in DRAM and 16 in L2"
    return _pattern(survey, "row-padding", mended, message)


def _dram_intermediate(survey: Survey) -> Pattern:
    writers, read, size = set(), Counter[int](), 0
    for each in survey.transfers:
        if each.in_dram and each.writer is not None and each.writer in survey.chosen:
            writers.add(each.writer)
            size += each.size
            if not each.as_weights and each.reader in survey.chosen:
                read[each.reader] += each.size
    # What later tasks take as weights, and what is an output, has to go to DRAM anyway.
    needed = {each.writer for each in survey.transfers if each.as_weights}
    mended = {}
    for index in writers | set(read):
        work, space = survey.tasks[index].work, survey.operations[index].result.space
        is_output = any(each.bar == space for each in survey.part_of(index).program.outputs)
        stays = index in writers and index not in needed and not is_output
        written = 0 if stays else work.written_bytes
        mended[index] = work._replace(read_bytes=max(work.read_bytes - read[index], 0), written_bytes=written)
    message = f"results go out to DRAM, and later tasks read {quantity(size, 'B')} back"
    return Pattern("dram-intermediate", tuple(sorted(writers)), message, _saving(survey, mended))


def _uncompressed_weights(survey: Survey) -> Pattern:
    mended, size = {}, 0
    for task in survey.chosen_tasks:
        kernel, work = survey.operations[task.index].kernel, task.work
        if kernel and task.bound == "weights" and kernel.space in survey.part_of(task.index).names.constant_bars:
            layout = kernel.layout
            smaller = layout.weight_count * _PALETTE_BITS / 8
            if layout.value_bits > _PALETTE_BITS and smaller < work.weight_bytes:
                mended[task.index], size = work._replace(weight_bytes=smaller), size + task.kernel_dma_bytes
    message = f"the cores wait for {quantity(size, 'B')} of weights that {_PALETTE_BITS}-bit palettes would shrink"
    return _pattern(survey, "uncompressed-weights", mended, message)


def _shares(survey: Survey) -> list[tuple[int, int]]:
    """For each core of each chosen task: the task, and the bytes that the core loads."""
    return [(index, load.size) for index in survey.chosen for load in core_loads(survey.operations[index])]


def _large_weights(survey: Survey) -> Pattern:
    """They stream through and are taken to load once, so it saves nothing to cut the task."""
    large = [(task, size) for task, size in _shares(survey) if size > KERNEL_MEMORY]
    largest = max((size for _, size in large), default=0)
    message = f"a core loads up to {largest:,} bytes, but its kernel memory holds {KERNEL_MEMORY:,}"
    return Pattern("large-weights", tuple(sorted({task for task, _ in large})), message, 0.0)


def _is_slow_share(size: int) -> bool:
    nearest_multiple = max(round(size / _SLOW_SHARE), 1) * _SLOW_SHARE
    return abs(size - nearest_multiple) <= _SLOW_SHARE_MARGIN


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
    return Pattern("slow-weight-share", tuple(sorted(slow)), message, None)


def _runtime_weights(survey: Survey) -> Pattern:
    loads = [each for each in survey.transfers if each.as_weights and each.reader in survey.chosen]
    runtime = [each for each in loads if each.space not in survey.part_of(each.reader).names.constant_bars]
    mended = {each.reader: survey.tasks[each.reader].work._replace(weight_bytes=0) for each in runtime}
    size = quantity(sum(each.size for each in runtime), "B")
    message = f"{size} of weights are runtime tensors, which kernel DMA reads from DRAM, never from L2"
    return _pattern(survey, "runtime-weights", mended, message)


def _transposes(survey: Survey) -> Pattern:
    tasks = [task for task in survey.chosen_tasks if task.bound == "transposes"]
    message = f"{quantity(sum(task.work.transposed for task in tasks), 'elements')} swap channel and column"
    return _pattern(survey, "transposes", {task.index: task.work._replace(transposed=0) for task in tasks}, message)


def _extra_calls(survey: Survey, call_seconds: float) -> Pattern:
    starts = tuple(part.first_task for part in survey.parts[1:] if part.first_task in survey.chosen)
    message = f"layers on the CPU cut the model into {len(survey.parts)} segments, and each is a call"
    return Pattern("extra-calls", starts, message, call_seconds * len(starts))
