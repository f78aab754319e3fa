"""One task's exact counts, and the time that they are estimated to take."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from anetools.base.tensors import ELEMENT_SIZES
from anetools.isa.operation import CHAIN, CHANNEL, COLUMN, L2, ROW, Neural, NeuralMode, Operation, View
from anetools.isa.summary import Names, summarise
from anetools.program.model import Program
from anetools.tools.cost.timing import WINOGRAD_PRODUCTS, Work, task_times
from anetools.tools.cost.traffic import kernel_dma_bytes, moved_bytes

SUMMED = ("multiply_adds", "kernel_dma_bytes", "tile_dma_bytes", "l2_bytes", "padding_bytes")
"""The counts whose total is the sum over the tasks."""

_INTEGERS = ("int8", "uint8")


@dataclass(frozen=True)
class Counts:
    multiply_adds: int
    cores: int
    kernel_dma_bytes: int
    tile_dma_bytes: int  # read and written, row padding included
    l2_bytes: int  # every operand and result passes through L2
    padding_bytes: int
    times: Mapping[str, float]  # estimated seconds, by what they are spent on

    @property
    def seconds(self) -> float:
        """An estimate."""
        return sum(self.times.values())

    @property
    def bound(self) -> str:
        """The largest of the `times`."""
        return max(self.times, key=self.times.__getitem__)

    @property
    def operations_per_byte(self) -> float | None:
        """Two for each multiply-add, over the bytes to and from DRAM. None where there are no such bytes."""
        moved = self.kernel_dma_bytes + self.tile_dma_bytes
        return 2 * self.multiply_adds / moved if moved else None


@dataclass(frozen=True)
class TaskCost(Counts):
    index: int
    summary: str
    layer: str
    module: str
    work: Work


def views_of(operation: Operation) -> list[View]:
    return [*(source.view for source in operation.sources), operation.result]


def _multiply_adds(operation: Operation) -> int:
    """A sum of one term is how the NE copies, which is no arithmetic."""
    engine = operation.engine
    if isinstance(engine, Neural) and engine.mode == NeuralMode.SUM and engine.fan_in * prod(engine.window.size) == 1:
        return 0
    return operation.multiply_adds


def _cores(operation: Operation) -> int:
    """Those that get an output channel, or a share of its positions."""
    if operation.kernel:
        return len(operation.kernel.layout.blocks) * operation.kernel.layout.spread
    engine = operation.engine
    return min(engine.cores, engine.outputs) if isinstance(engine, Neural) else 0


def _busy_cores(operation: Operation) -> float:
    """The others wait for the core with the most channels."""
    spread = operation.kernel.layout.spread if operation.kernel else 1
    channels, sharing = operation.computed_shape[CHANNEL], max(_cores(operation) // spread, 1)
    return spread * channels / -(-channels // sharing)


def _density(operation: Operation, program: Program) -> float:
    """The share of the weights that are not 0, from the streams as they are stored: unpacking would take too long."""
    kernel = operation.kernel
    if not kernel or not kernel.layout.weights or kernel.layout.aligned or not kernel.streams:
        return 1.0
    layout, (core, offset, size) = kernel.layout, kernel.streams[0]
    lanes = layout.groups * sum(map(layout.lanes, layout.blocks[core]))
    if layout.sparse_slots:  # a bit for each weight, and the values of those that are there
        present = max(8 * size - lanes * layout.reduction_length, 0) / layout.value_bits
    elif layout.palette_bits or layout.zero_point or kernel.space not in program.constants:
        return 1.0
    else:
        stream, width = program.constants[kernel.space][offset : offset + size], ELEMENT_SIZES[kernel.layout.weights]
        values = np.frombuffer(stream, f"u{width}", len(stream) // width)
        present = int(np.count_nonzero(values & 0x7FFF if width == 2 else values))  # pruning leaves -0 too
    return min(present / (lanes * layout.fan_in * prod(layout.size)), 1.0)


def _work(operation: Operation, program: Program) -> Work:
    engine, sources, result = operation.engine, operation.sources, operation.result
    saved = WINOGRAD_PRODUCTS if isinstance(engine, Neural) and engine.winograd else 1
    has_integer_weights = operation.kernel is not None and operation.kernel.layout.weights in _INTEGERS
    transposed = [source.view for source in sources if source.transposed] + [result] * operation.transposed
    return Work(
        products=_multiply_adds(operation) * _density(operation, program) * saved,
        is_int8=has_integer_weights and sources[0].view.dtype in _INTEGERS,
        cores=_busy_cores(operation),
        positions=operation.computed_shape[ROW] * operation.computed_shape[COLUMN],
        is_planar=not isinstance(engine, Neural),
        l2_bytes=sum(moved_bytes(view._replace(space=L2)) for view in views_of(operation) if view.space != CHAIN),
        transposed=sum(prod(view.shape) for view in transposed),
        weight_bytes=kernel_dma_bytes(operation),
        read_bytes=sum(moved_bytes(source.view) for source in sources if source.view.in_dram),
        written_bytes=moved_bytes(result) if result.in_dram else 0,
    )


def task_cost(program: Program, position: int, names: Names, first_task: int = 0) -> TaskCost:
    """Of a task that decodes."""
    operation, task = program.decoded[position], program.descriptors[position]
    assert isinstance(operation, Operation)
    views, work = views_of(operation), _work(operation, program)
    tile = work.read_bytes + work.written_bytes
    return TaskCost(
        multiply_adds=_multiply_adds(operation),
        cores=_cores(operation),
        kernel_dma_bytes=int(work.weight_bytes),
        tile_dma_bytes=tile,
        l2_bytes=sum(view.size for view in views),
        padding_bytes=tile - sum(view.size for view in views if view.in_dram),
        times=task_times(work, program.chip.traits.rates),
        index=first_task + position,
        summary=summarise(operation, names),
        layer=task.layer,
        module=task.module,
        work=work,
    )
