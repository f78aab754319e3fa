"""One task's exact counts, and the time that they are estimated to take."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from anetools.isa.modes import NeuralMode
from anetools.isa.names import Names
from anetools.isa.operation import Neural, Operation
from anetools.isa.summary import summarise
from anetools.tools.cost.rates import KERNEL_DMA_RATE, PEAK_RATE, TASK_SECONDS, TILE_DMA_RATE, WINOGRAD_PRODUCTS
from anetools.tools.cost.traffic import kernel_dma_bytes, moved_bytes

SUMMED = ("multiply_adds", "kernel_dma_bytes", "tile_dma_bytes", "l2_bytes", "padding_bytes")
"""The counts whose total is the sum over the tasks."""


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
    layer: str = ""
    module: str = ""


def _multiply_adds(operation: Operation) -> int:
    """A sum of one term is how the NE copies, which is no arithmetic."""
    engine = operation.engine
    if isinstance(engine, Neural) and engine.mode == NeuralMode.SUM and engine.fan_in * prod(engine.window.size) == 1:
        return 0
    return operation.multiply_adds


def _compute_seconds(operation: Operation) -> float:
    is_winograd = isinstance(operation.engine, Neural) and operation.engine.winograd
    products = _multiply_adds(operation) * (WINOGRAD_PRODUCTS if is_winograd else 1)
    return 2 * products / PEAK_RATE


def _cores(operation: Operation) -> int:
    """Those that get an output channel."""
    if operation.kernel:
        return len(operation.kernel.layout.blocks) * operation.kernel.layout.spread
    engine = operation.engine
    return min(engine.cores, engine.outputs) if isinstance(engine, Neural) else 0


def task_cost(index: int, operation: Operation, names: Names, layer: str = "", module: str = "") -> TaskCost:
    views = [*(source.view for source in operation.sources), operation.result]
    in_dram = [view for view in views if view.in_dram]
    kernel, tile = kernel_dma_bytes(operation), sum(map(moved_bytes, in_dram))
    return TaskCost(
        multiply_adds=_multiply_adds(operation),
        cores=_cores(operation),
        kernel_dma_bytes=kernel,
        tile_dma_bytes=tile,
        l2_bytes=sum(view.size for view in views),
        padding_bytes=tile - sum(view.size for view in in_dram),
        times={
            "compute": _compute_seconds(operation),
            "weights": kernel / KERNEL_DMA_RATE,
            "activations": tile / TILE_DMA_RATE,
            "overhead": TASK_SECONDS,
        },
        index=index,
        summary=summarise(operation, names),
        layer=layer,
        module=module,
    )
